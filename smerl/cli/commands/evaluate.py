"""`smerl evaluate`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import Flag, Paths, Repeatable, WorldArguments, api_keywords
from smerl.cli.parsing import parse
from smerl.cli.printing import print_comparisons
from smerl.settings import SettingGroup


@dataclass(frozen=True, kw_only=True)
class ClassifierArguments(SettingGroup, title="classifier", everyday=["data", "pool", "detect", "outliers"]):
    data: Paths = ()
    """Score classifiers on this labelled data from elsewhere. Each path counts as one shifted world."""
    pool: Flag = False
    """Select among all the heads and snapshots of the runs that share a problem and a seed."""
    detect: Annotated[tuple[str, ...] | None, tyro.conf.arg(metavar="[DETECTOR ...]")] = None
    """Measure calibration, and how well detectors find mistakes. Name detectors, all, or your own as module:Name."""
    outliers: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME | PATH [...]")] = ()
    """Measure how well the detectors find these out-of-distribution examples."""
    attributes: Path | None = None
    """Give the detector prime this table, which has the columns class and attribute."""
    text_model: str | None = None
    """Match those attributes to images with this image-text model. The default is SigLIP."""
    translator: Path | None = None
    """Show which styles of this trained translator flip each classifier's predictions."""
    trained_on: Paths = ()
    """Look for the run's training data here, if it has moved."""
    show_examples: Flag = False
    """Put a few of the data's images, and the names of misclassified files and rows, into the report."""


@dataclass(frozen=True, kw_only=True)
class Arguments(ClassifierArguments, WorldArguments):
    """At each level of each shift, select among a run's candidates on a small budget, and score on fresh data."""

    runs: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="RUN [RUN ...]")]
    """Evaluate these run folders, Stable-Baselines3 zips or folders of them, or models given as module:Name."""
    out: Path
    """Write results.csv and report.html to this folder."""
    shift: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=LEVELS")] = field(default_factory=list)
    """Sweep a shift, as in obstacle=0.1,0.2, or your own as module:Name=LEVELS. Repeat the flag for more sweeps.
    Without it, the problem's default shifts are swept; see `smerl list shifts`."""
    episodes: int = 20
    """Score each policy on this many fresh episodes at each level."""
    overwrite: Flag = False
    """Replace the results of another evaluation in that folder."""


def run(argv: Sequence[str]) -> None:
    arguments = parse("evaluate", Arguments, argv)

    from smerl.api.evaluation import evaluate
    from smerl.harness.report.comparison import compare

    keywords = api_keywords(vars(arguments))
    keywords |= {"data": list(arguments.data), "outliers": list(arguments.outliers)}
    keywords["trained_on"] = list(arguments.trained_on) or None
    if arguments.detect is not None:
        keywords["detect"] = [name for text in arguments.detect for name in text.split(",")]
    print_comparisons(compare(evaluate(keywords.pop("runs"), **keywords)), arguments.out)
