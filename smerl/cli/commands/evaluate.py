"""`smerl evaluate`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import Flag, WorldArguments, parse
from smerl.cli.printing import print_comparisons


@dataclass(frozen=True, kw_only=True)
class Arguments(WorldArguments):
    """Select and score runs across shift levels. Each --shift is a sweep; with none, the problem's defaults."""

    runs: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="RUN [RUN ...]")]
    """Run folders; or module:Name, a policy or a torch classifier; or Stable-Baselines3 zips, or folders of them."""
    out: Path
    """The folder for results.csv and report.html."""
    data: Annotated[tuple[str, ...], tyro.conf.arg(metavar="PATH [PATH ...]")] = ()
    """For classifiers: labelled data from elsewhere. Each path is a shifted world."""
    pool: Flag = False
    """For classifiers: select among all the heads and snapshots of the runs that share a problem and a seed."""
    detect: Annotated[tuple[str, ...] | None, tyro.conf.arg(metavar="[DETECTOR ...]")] = None
    """For classifiers: measure calibration, and how well the default detectors, those named or all find mistakes."""
    outliers: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME | PATH [...]")] = ()
    """Inputs of no class, for the detectors to find."""
    attributes: Path | None = None
    """For the detector prime: a table with the columns class and attribute."""
    text_model: str | None = None
    """The image-text model that reads those, by default SigLIP."""
    translator: Path | None = None
    """A translator's run, to show which of its styles flip each classifier's predictions."""
    trained_on: Annotated[tuple[str, ...], tyro.conf.arg(metavar="PATH [PATH ...]")] = ()
    """Where the run's training data is now, if it has moved."""
    show_examples: Flag = False
    """For classifiers: put a few of the data's images, and the names of misjudged files and rows, into the report."""
    episodes: int = 20
    """Fresh episodes on which each policy is scored at each level."""
    overwrite: Flag = False
    """Replace the results of another evaluation in that folder."""


def run(argv: Sequence[str]) -> None:
    given = parse("evaluate", Arguments, argv)

    from smerl.api.evaluation import evaluate
    from smerl.harness.report.comparison import compare

    rows = evaluate(
        given.runs,
        out=given.out,
        data=list(given.data),
        pool=given.pool,
        detect=None if given.detect is None else [name for text in given.detect for name in text.split(",")],
        outliers=list(given.outliers),
        attributes=given.attributes,
        text_model=given.text_model,
        translator=given.translator,
        trained_on=list(given.trained_on) or None,
        show_examples=given.show_examples,
        episodes=given.episodes,
        overwrite=given.overwrite,
        **given.keywords(),
    )
    print_comparisons(compare(rows), given.out)
