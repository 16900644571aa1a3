"""`smerl predict`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import DataOptions, Flag, Modules, Paths, RunPath, api_keywords
from smerl.cli.parsing import parse


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Write each row's predicted class and calibrated confidence, or its predicted number, in the input's order."""

    run: RunPath
    """Predict with this supervised run, or with the folder that `smerl select` wrote."""
    data: str
    """Predict for this table, image folder or array, which is like the training data but needs no labels."""
    out: Path
    """Write the predictions to this CSV file."""
    head: int | None = None
    """Predict with this head, if the run has several."""
    prior: Annotated[str | None, tyro.conf.arg(metavar="em | confusion | uniform | A=0.9,B=0.1 | PATH")] = None
    """Correct for label shift. Estimate the class prior from the data (em, confusion), state it, or read it from a
    table of shares or of labelled rows."""
    context: Annotated[str | None, tyro.conf.arg(metavar="COLUMN")] = None
    """Use a separate class prior for each value of this column, such as a place or a season."""
    abstain: Annotated[float | None, tyro.conf.arg(metavar="ACCURACY")] = None
    """Abstain on the least confident rows, so that the rest reach this validation accuracy, such as 0.99."""
    detector: str | None = None
    """Add each row's score from this detector or your module:Name, and abstain by it. vim finds unfamiliar inputs."""
    attributes: Path | None = None
    """Give the detector prime this table, which has the columns class and attribute."""
    text_model: str | None = None
    """Match those attributes to images with this image-text model. The default is SigLIP."""
    trained_on: Paths = ()
    """Look for the run's training data here, if it has moved. Detectors need it."""
    overwrite: Flag = False
    """Replace the output file even if it does not hold predictions. An input is never replaced."""
    allow: Modules = field(default_factory=list)
    """Let the run import this module of yours, which executes its code. The flag can be repeated."""
    reading: DataOptions = field(default_factory=DataOptions)


def run(argv: Sequence[str]) -> None:
    arguments = parse("predict", Arguments, argv)

    from smerl.classifiers.evaluation.prediction import predict

    predictions = predict(**api_keywords(vars(arguments)) | {"trained_on": list(arguments.trained_on) or None})
    for note in predictions.notes:
        print(f"Note: {note}")
    print(f"Wrote {len(predictions.labels):,} predictions to {arguments.out}.")
