"""`smerl diagnose`"""

from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from smerl.cli.arguments import parse, peek, unchecked, with_lists_split
from smerl.cli.printing import print_table

if TYPE_CHECKING:
    from smerl.api.diagnosing import Contrast

LEVEL, MOST_LINES = 0.01, 8
PURPOSE = "Can --data be told from --target, and by what? Have the labels moved? How much does a random split flatter?"


@dataclass(frozen=True, kw_only=True)
class Data:
    data: Annotated[list[str], tyro.conf.arg(metavar="NAME | PATH [PATH ...]")]
    """The training data, as smerl train takes it."""


def run(argv: Sequence[str]) -> None:
    from smerl.api.diagnosing import diagnose
    from smerl.classifiers.data.request import builtin_named, default_spec

    rows = unchecked(default_spec(builtin_named(peek(argv).data)))
    kind = make_dataclass("Arguments", [("source", Data), ("rows", type(rows))])
    given: Any = parse("diagnose", kind, argv, default=kind(Data(data=tyro.MISSING), rows), description=PURPOSE)
    found = diagnose(given.source.data, **with_lists_split(vars(given.rows)))
    for name, contrast in found.others.items():
        print(f"{name}: {contrast.rows:,} rows, beside {found.rows:,} of the training data")
        _print_contrast(contrast)
    if found.splits:
        lines = [
            [s.split, f"{s.honest:.1%}", f"{s.random:.1%}", f"{100 * (s.random - s.honest):.1f}"] for s in found.splits
        ]
        print("A random forest's accuracy:")
        print_table([["split by", "that split", "a random split", "points of flattery"], *lines])
    for note in found.notes:
        print(f"Note: {note}")


def _print_contrast(contrast: "Contrast") -> None:
    apart, mix = contrast.separation, contrast.labels
    verdict = "can be told apart" if apart.p < LEVEL else "could not be told apart"
    print(f"The inputs {verdict}: AUC {apart.auc:.2f}, where 0.5 is chance (p {_shown(apart.p)}).")
    if apart.p < LEVEL and apart.by_column:
        print_table(
            [["by this alone", "AUC"], *([name, f"{x:.2f}"] for name, x in [*apart.by_column.items()][:MOST_LINES])]
        )
    what = "There are no new labels. The shares of a forest's predictions" if mix.predicted else "The labels' shares"
    print(f"{what} {'have moved' if mix.p < LEVEL else 'show no clear move'} (p {_shown(mix.p)}).")
    moved = sorted(zip(mix.classes, mix.old, mix.new, strict=True), key=lambda line: -round(abs(line[1] - line[2]), 9))
    print_table(
        [["class", "old", "new"], *([name, f"{old:.1%}", f"{new:.1%}"] for name, old, new in moved[:MOST_LINES])]
    )
    print()


def _shown(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"= {p:.2g}"
