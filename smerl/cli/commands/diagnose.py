"""`smerl diagnose`"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import tyro

import smerl
from smerl.cli.arguments import api_keywords
from smerl.cli.parsing import parse_configs, peek
from smerl.cli.printing import print_table

if TYPE_CHECKING:
    from smerl.api.diagnosing import DatasetComparison

SIGNIFICANCE, MOST_LINES = 0.01, 8


@dataclass(frozen=True, kw_only=True)
class DiagnoseArguments:
    """Test --data against --target for shift, find label leaks, and measure how optimistic a random split is."""

    data: Annotated[list[str], tyro.conf.arg(metavar="NAME | PATH [...]")]
    """Diagnose this training data, given as to `smerl train`."""


def run(argv: Sequence[str]) -> None:
    from smerl.classifiers.data.request import builtin_named, default_spec

    configs = [("diagnose", DiagnoseArguments), ("data", default_spec(builtin_named(peek(argv).data)))]
    values = parse_configs("diagnose", DiagnoseArguments.__doc__, configs, argv, everyday=["subject", "time"])
    diagnosis = smerl.diagnose(**api_keywords(values))
    for name, comparison in diagnosis.others.items():
        print(f"{name}: {comparison.rows:,} rows, beside {diagnosis.rows:,} of the training data")
        _print_comparison(comparison)
    if diagnosis.splits:
        lines = [
            [split.split, f"{split.honest:.1%}", f"{split.random:.1%}", f"{100 * (split.random - split.honest):.1f}"]
            for split in diagnosis.splits
        ]
        print("A random forest's accuracy:")
        print_table([["split by", "that split", "a random split", "points of flattery"], *lines])
    for note in diagnosis.notes:
        print(f"Note: {note}")


def _print_comparison(comparison: "DatasetComparison") -> None:
    inputs, mix = comparison.separation, comparison.labels
    verdict = "can be told apart" if inputs.p < SIGNIFICANCE else "could not be told apart"
    print(f"The inputs {verdict}: AUC {inputs.auc:.2f}, where 0.5 is chance (p {_shown(inputs.p)}).")
    if inputs.p < SIGNIFICANCE and inputs.by_column:
        lines = [[column, f"{auc:.2f}"] for column, auc in inputs.by_column.items()]
        print_table([["by this alone", "AUC"], *lines[:MOST_LINES]])
    what = "There are no new labels. The shares of a forest's predictions" if mix.predicted else "The labels' shares"
    print(f"{what} {'have moved' if mix.p < SIGNIFICANCE else 'show no clear move'} (p {_shown(mix.p)}).")
    moved = sorted(zip(mix.classes, mix.old, mix.new, strict=True), key=lambda line: -round(abs(line[1] - line[2]), 9))
    lines = [[name, f"{old:.1%}", f"{new:.1%}"] for name, old, new in moved]
    print_table([["class", "old", "new"], *lines[:MOST_LINES]])
    print()


def _shown(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"= {p:.2g}"
