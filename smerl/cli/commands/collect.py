"""`smerl collect`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from smerl.cli.arguments import Modules, RunPath, ShiftArguments, api_keywords
from smerl.cli.parsing import parse
from smerl.cli.printing import print_table


@dataclass(frozen=True, kw_only=True)
class Arguments(ShiftArguments):
    """Log episodes as a Minari data set, for the offline methods to train on."""

    run: RunPath
    """Collect with this run's policies. The best of them is the expert."""
    out: Path
    """Write the data set to this new folder."""
    quality: tuple[str, ...] = ("expert",)
    """Log expert, medium, random, mixed (those three) or latents (every policy). Several share the steps equally."""
    steps: int = 100_000
    """Log this many transitions, rounded up to whole episodes."""
    seed: int = 0
    """Seed the episodes."""
    task: str | None = None
    """Run the policies on this Gymnasium task instead of the one that they were trained on."""
    allow: Modules = field(default_factory=list)
    """Let the run import this module of yours, which executes its code. The flag can be repeated."""


def run(argv: Sequence[str]) -> None:
    arguments = parse("collect", Arguments, argv)

    from smerl.api.collecting import collect

    qualities = [name for text in arguments.quality for name in text.split(",")]
    logs = collect(**api_keywords(vars(arguments)) | {"quality": qualities})
    lines = [["behaviour", "episodes", "steps", "mean return"]]
    for behaviour, episodes in logs.episodes.items():
        lengths, returns = zip(*episodes, strict=True)
        lines.append([behaviour, f"{len(episodes):,}", f"{sum(lengths):,}", f"{fmean(returns):.1f}"])
    print_table(lines)
    print(f"Reference returns, without a shift: {logs.random_return:.1f} at random, {logs.expert_return:.1f} expert.")
    print(f"Wrote {arguments.out}.")
