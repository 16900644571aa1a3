"""`smerl collect`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Annotated

import tyro

from smerl.cli.arguments import Modules, Repeatable, parse, parse_options, parse_shifts
from smerl.cli.printing import print_table


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Log episodes as a Minari data set, for the offline methods to train on."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run with policies. Its best is the expert."""
    out: Path
    """A new folder."""
    quality: tuple[str, ...] = ("expert",)
    """expert, medium, random, mixed (those three) or latents (each of the run's). Several share the steps equally."""
    steps: int = 100_000
    """Transitions to log, rounded up to whole episodes."""
    shift: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=LEVEL")] = field(default_factory=list)
    """A shift to collect under, as in obstacle=0.2. Several apply at once."""
    shift_option: Annotated[Repeatable, tyro.conf.arg(metavar="NAME.KEY=VALUE")] = field(default_factory=list)
    """Another parameter of a shift."""
    seed: int = 0
    """The same seed gives the same episodes."""
    task: str | None = None
    """Another task than the one trained on."""
    allow: Modules = field(default_factory=list)
    """A module of yours that the run may name."""


def run(argv: Sequence[str]) -> None:
    given = parse("collect", Arguments, argv)

    from smerl.api.collecting import collect

    plain = {name: value for name, value in vars(given).items() if not name.startswith("shift")}
    plain["quality"] = [name for text in given.quality for name in text.split(",")]
    found = collect(**plain, shifts=parse_shifts(given.shift), shift_options=parse_options(given.shift_option))
    lines = [
        [name, f"{len(own):,}", f"{sum(steps for steps, _ in own):,}", f"{fmean(total for _, total in own):.1f}"]
        for name, own in found.episodes.items()
    ]
    print_table([["behaviour", "episodes", "steps", "mean return"], *lines])
    print(f"Reference returns, without a shift: {found.random_return:.1f} at random, {found.expert_return:.1f} expert.")
    print(f"Wrote {given.out}.")
