"""`smerl export`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import Flag, Modules, RunPath
from smerl.cli.parsing import parse


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Write a policy or a classifier, with its normaliser or preprocessing, as one ONNX file."""

    run: RunPath
    """Export this run, or the folder that `smerl select` wrote."""
    out: Path
    """Write this .onnx file."""
    candidate: Annotated[int | None, tyro.conf.arg(aliases=["--latent", "--head"])] = None
    """Export only this policy or head. Otherwise all policies are exported, and the latent is an input."""
    overwrite: Flag = False
    """Replace the output file if it exists."""
    allow: Modules = field(default_factory=list)
    """Let the run import this module of yours, which executes its code. The flag can be repeated."""


def run(argv: Sequence[str]) -> None:
    arguments = parse("export", Arguments, argv)

    from smerl.api.exporting import export

    print(f"Wrote {arguments.out}. Its inputs: {', '.join(export(**vars(arguments)))}.")
