"""`smerl render`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from smerl.cli.arguments import Flag, Modules, RunPath, ShiftArguments, api_keywords
from smerl.cli.parsing import parse


@dataclass(frozen=True, kw_only=True)
class Arguments(ShiftArguments):
    """Write a video of a run's policies side by side, under any shifts that you give. It needs no display."""

    run: RunPath
    """Render this run, which must be on a MuJoCo task."""
    out: Path
    """Write this .gif or .mp4 file. `smerl report` shows the GIFs that are in its folder."""
    seed: int = 0
    """Start from the state of the first episode that `smerl evaluate` scores with this seed."""
    width: int = 256
    """Make each policy's picture this many pixels wide."""
    task: str | None = None
    """Run the policies on this Gymnasium task instead of the one that they were trained on."""
    overwrite: Flag = False
    """Replace the output file if it exists."""
    allow: Modules = field(default_factory=list)
    """Let the run import this module of yours, which executes its code. The flag can be repeated."""


def run(argv: Sequence[str]) -> None:
    arguments = parse("render", Arguments, argv)

    from smerl.api.rendering import render

    render(**api_keywords(vars(arguments)))
    print(f"Wrote {arguments.out}.")
