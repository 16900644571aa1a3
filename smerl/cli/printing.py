"""What the commands print."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from textwrap import fill
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from smerl.agents.offline.summary import OfflineSummary

if TYPE_CHECKING:
    from smerl.agents.evaluation.policies import Policies
    from smerl.harness.report.comparison import Comparison

MOST_COLUMNS = 4


def print_table(lines: Sequence[Sequence[str]], numbers: bool = True) -> None:
    """The first line is the header. With `numbers`, all columns but the first are aligned right."""
    columns = [
        Column(name, justify="right" if numbers and place else "left", overflow="fold")
        for place, name in enumerate(lines[0])
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for line in lines[1:]:
        table.add_row(*line)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def print_comparisons(comparisons: Iterable["Comparison"], folder: Path) -> None:
    from smerl.harness.report import failures, tables
    from smerl.harness.report import long_tail as tails
    from smerl.harness.report.domains import CONTROL

    for comparison in comparisons:
        for metric in comparison.metrics:
            print(
                f"\n{comparison.problem}: {comparison.domain.axis(metric)} after selection, ± a 95% interval over seeds"
            )
            if not comparison.in_plain(metric):
                print(f"Shifted is {comparison.where(metric)}; the columns after it are shifted too.")
            print_table(_narrowed(comparison.table(metric)))
        if comparison.domain is not CONTROL and comparison.shifted[1:] and not comparison.series[MOST_COLUMNS:]:
            print("\nIn each world:")
            header, *lines = tables.by_world(comparison, comparison.metric).lines
            print_table([[header[0], *(fill(series.label, 22) for series in comparison.series)], *lines])
        for table in failures.tables(comparison) + tails.tables(comparison):
            print(f"\n{table.title}:")
            print_table([[world, fill(method, 32), *rest] for world, method, *rest in table.lines])
        if comparison.settings:
            print(comparison.settings)
        if len(comparison.runs) > 1 and any(len(runs.checkpoints) == 1 for runs in comparison.runs.values()):
            print("Note: one seed gives no interval, and seeds can differ by more than methods do.")
        for warning in comparison.warnings():
            print(f"Note: {warning}")
    print(f"\nReport: {(folder / 'report.html').resolve()}")


def _narrowed(table: list[list[str]]) -> list[list[str]]:
    """To fit about 120 columns."""
    header = [name.replace("in-", "in-\n").replace(" − ", "\n− ") for name in table[0]]
    lines = [header, *([fill(method, 24, break_on_hyphens=False), *rest] for method, *rest in table[1:])]
    widths = [max(len(part) for cell in column for part in cell.split("\n")) for column in zip(*lines, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) <= 120:
        return lines
    return [[cell.replace(" ± ", "±") for cell in line] for line in lines]


def print_summary(policies: "Policies") -> None:
    summary = policies.summary
    assert summary is not None, "only a finished run has one"
    if isinstance(summary, OfflineSummary):
        return _print_offline(summary)
    noun = policies.noun
    columns = {noun: list(map(str, range(len(summary.returns)))), "return": [f"{x:.1f}" for x in summary.returns]}
    if summary.threshold is not None:
        columns["threshold"] = ["MISSED" if i in summary.missed else "met" for i in range(len(summary.returns))]
    if summary.recognised:
        columns["recognised"] = [f"{share:.0%}" for share in summary.recognised]
    if summary.distances:
        columns["distance"] = [f"{distance:.2f}" for distance in summary.distances]
    print_table([list(columns), *zip(*columns.values(), strict=True)])
    if summary.world:
        print(f"These returns are from the world that it trained in: {summary.world}.")
    if policies.cost > 1:
        print(f"Each member took {policies.steps:,} steps, so the set cost {policies.cost * policies.steps:,}.")
    if policies.feasible_at is not None:
        print(f"These weights are from step {policies.feasible_at:,}, the last that passed a check of the constraint.")
    print(f"A random policy's return is {summary.random_return:.1f}.")
    if summary.recognised and summary.distances:
        print(
            f"Distinctness: {fmean(summary.recognised):.0%} of states reveal their {noun}; "
            f"identical {noun}s give {1 / len(summary.recognised):.0%}.\n"
            f"A {noun}'s mean state is {fmean(summary.distances):.2f} standard deviations from the nearest other's."
        )
    if summary.threshold is not None:
        bar = f"the threshold of {summary.threshold:.1f} (reference {summary.reference:.1f})"
        if summary.missed:
            print(
                f"The constraint was MISSED: {len(summary.missed)} of {len(summary.returns)} latents are below {bar}."
            )
            print("Train for more --steps, or lower --alpha.")
        else:
            print(f"The constraint was met: every latent reaches {bar}.")
    for warning in summary.warnings:
        print(f"Warning: {warning}")


def _print_offline(summary: OfflineSummary) -> None:
    print(f"Logs: {summary.episodes:,} episodes, {summary.transitions:,} transitions.")
    lines = [["candidate", "settings", "share of episodes", "their return", "predicted value"]]
    for number, own in enumerate(summary.candidates):
        value = "" if own.value is None else f"{own.value:.4g}"
        lines.append([str(number), own.settings, f"{own.share:.0%}", f"{own.logged_return:.1f}", value])
    print_table(list(zip(*(column for column in zip(*lines, strict=True) if any(column[1:])), strict=True)))
    for warning in summary.warnings:
        print(f"Warning: {warning}")
    print("No episode was played. smerl evaluate or smerl select finds out what these policies really get.")
