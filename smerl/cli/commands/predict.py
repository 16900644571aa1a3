"""`smerl predict`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import DataOptions, Flag, Modules, parse


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Write each row's predicted class and a calibrated confidence, or its number, in the input's row order."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A supervised run, or the folder that `select` made."""
    data: str
    """A table, a folder of images or an array, like the training data. It needs no labels."""
    out: Path
    """The CSV file to write."""
    head: int | None = None
    """Which head, if the run has several."""
    prior: Annotated[str | None, tyro.conf.arg(metavar="em | confusion | uniform | A=0.9,B=0.1 | PATH")] = None
    """Correct for another class mix: estimated from these rows, given, or from a table of shares or labelled rows."""
    context: Annotated[str | None, tyro.conf.arg(metavar="COLUMN")] = None
    """A column, such as a place or a season, each of whose values has a mix of its own."""
    abstain: Annotated[float | None, tyro.conf.arg(metavar="ACCURACY")] = None
    """Answer only so much as reaches this accuracy on the validation rows, such as 0.99."""
    detector: str | None = None
    """Add how suspect each row is by this detector, and abstain by that. vim finds unfamiliar inputs."""
    attributes: Path | None = None
    """For the detector prime: a table with the columns class and attribute."""
    text_model: str | None = None
    """The image-text model that reads those, by default SigLIP."""
    trained_on: Annotated[tuple[str, ...], tyro.conf.arg(metavar="PATH [PATH ...]")] = ()
    """Where the run's training data is now, if it has moved. A detector reads it."""
    overwrite: Flag = False
    """Replace that file even if it does not hold predictions. An input is never replaced."""
    allow: Modules = field(default_factory=list)
    """A module of yours that the run may name."""
    reading: DataOptions = field(default_factory=DataOptions)


def run(argv: Sequence[str]) -> None:
    given = parse("predict", Arguments, argv)

    from smerl.classifiers.evaluation.prediction import predict

    names = "out", "head", "prior", "context", "abstain", "detector", "attributes", "text_model", "overwrite", "allow"
    options = {name: getattr(given, name) for name in names}
    options["trained_on"] = list(given.trained_on) or None
    found = predict(given.run, given.data, data_options=given.reading.given(), **options)
    for note in found.notes:
        print(f"Note: {note}")
    print(f"Wrote {len(found.labels):,} predictions to {given.out}.")
