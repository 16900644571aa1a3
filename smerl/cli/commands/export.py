"""`smerl export`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import Flag, Modules, parse


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Write a policy or a classifier, with its normaliser or preprocessing, as one ONNX file."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run, or the folder that `select` made."""
    out: Path
    """The .onnx file to write."""
    candidate: Annotated[int | None, tyro.conf.arg(aliases=["--latent", "--head"])] = None
    """One latent or head. Without it, all latents go in, and the latent is an input."""
    overwrite: Flag = False
    """Replace that file."""
    allow: Modules = field(default_factory=list)
    """A module of yours that the run may name."""


def run(argv: Sequence[str]) -> None:
    given = parse("export", Arguments, argv)

    from smerl.api.exporting import export

    print(f"Wrote {given.out}. Its inputs: {', '.join(export(**vars(given)))}.")
