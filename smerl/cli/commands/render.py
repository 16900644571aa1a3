"""`smerl render`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import Flag, Modules, Repeatable, parse, parse_options, parse_shifts


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Write a video of a run's latents side by side, in a world where every --shift holds. It needs no display."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run on a MuJoCo task."""
    out: Path
    """A .gif or .mp4 file. `smerl report` shows the GIFs that lie in its folder."""
    shift: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=LEVEL")] = field(default_factory=list)
    """A shift and its level, as in obstacle=0.2."""
    shift_option: Annotated[Repeatable, tyro.conf.arg(metavar="NAME.KEY=VALUE")] = field(default_factory=list)
    """Another parameter of a shift."""
    seed: int = 0
    """Fixes the start: that of the first episode that `evaluate` scores with this seed."""
    width: int = 256
    """Pixels across, for each latent."""
    task: str | None = None
    """Another task than the one trained on."""
    overwrite: Flag = False
    """Replace that file."""
    allow: Modules = field(default_factory=list)
    """A module of yours that the run may name."""


def run(argv: Sequence[str]) -> None:
    given = parse("render", Arguments, argv)

    from smerl.api.rendering import render

    plain = {name: value for name, value in vars(given).items() if not name.startswith("shift")}
    render(**plain, shifts=parse_shifts(given.shift), shift_options=parse_options(given.shift_option))
    print(f"Wrote {given.out}.")
