"""What the commands print."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from textwrap import fill
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

if TYPE_CHECKING:
    from smerl.agents.evaluation.policies import Policies
    from smerl.classifiers.candidates import Classifiers, SupervisedSummary
    from smerl.harness.report.comparison import Comparison

MOST_CLASSES, MOST_NOTES, WIDEST_TEXT = 12, 3, 120


def wrapped(text: str, label: str = "") -> str:
    """`text` after `label`, wrapped to the terminal's width, with its lines aligned."""
    width = min(shutil.get_terminal_size().columns, WIDEST_TEXT)
    return fill(text, width, initial_indent=label, subsequent_indent=" " * len(label), break_on_hyphens=False) or label


def print_entries(title: str, entries: Mapping[str, str]) -> None:
    """Print names and their descriptions in two columns, under a `title`."""
    print(wrapped(title))
    width = max(map(len, entries))
    for name, description in entries.items():
        print(wrapped(description, f"  {name:<{width}}  "))
    print()


def print_names(families: Mapping[str, Iterable[str]]) -> None:
    """Print the names in each family, under its title."""
    for title, names in families.items():
        print(title)
        print(wrapped(", ".join(names), "  "))
    print()


def print_table(lines: Sequence[Sequence[str]]) -> None:
    """Print `lines` under the first as a header. All columns but the first are aligned right."""
    columns = [
        Column(name, justify="right" if place else "left", overflow="fold") for place, name in enumerate(lines[0])
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for line in lines[1:]:
        table.add_row(*line)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def print_comparisons(comparisons: Iterable["Comparison"], folder: Path) -> None:
    """Print the main tables of the report in `folder`, then its findings and its path."""
    from smerl.harness.folder import ResultsFolder
    from smerl.harness.report.sections import run_notes, run_views
    from smerl.harness.report.tables import TERMS
    from smerl.harness.results import BLIND, ORACLE

    comparisons, details = list(comparisons), ResultsFolder(folder).read_details()
    for comparison in comparisons:
        comparison.take_details(details)
        for metric in comparison.metrics:
            scores = comparison.table(metric)
            interval = ", ± a 95% interval over seeds" if any("±" in cell for line in scores for cell in line) else ""
            print(f"\n{comparison.problem}: {comparison.domain.axis(metric)} after selection{interval}")
            if not comparison.in_plain(metric):
                print(wrapped(f"Shifted is {comparison.where(metric)}; the columns after it are shifted too."))
            print_table(_narrowed(scores))
            if ORACLE in scores[0] and metric == comparison.metrics[-1]:
                print(wrapped(f"Blind is {TERMS[BLIND]} Oracle is {TERMS[ORACLE]}"))
        for table in comparison.domain.printed_tables(comparison):
            header, *lines = table.lines
            if table.names == 1:  # the methods head the columns
                header = [fill(name, 22) for name in header]
            else:
                lines = [[world, fill(method, 32), *rest] for world, method, *rest in lines]
            print(f"\n{table.title}:")
            print_table([header, *lines])
        if comparison.settings:
            print(comparison.settings)
        for warning in comparison.warnings():
            print(f"Note: {warning}")
        notes = run_notes(run_views(comparison, details))
        for note in notes if len(notes) <= MOST_NOTES else [*notes[:MOST_NOTES], "The report has more notes."]:
            print(wrapped(note, "Note: "))
    for comparison in comparisons:
        _print_findings(comparison)
    print(f"\nReport: {(folder / 'report.html').resolve()}")


def _print_findings(comparison: "Comparison") -> None:
    from smerl.harness.report.findings import findings_of, verdict_of

    verdict = verdict_of(comparison)
    headline, findings = findings_of(verdict, comparison)
    if findings:
        headline = f"{comparison.problem}: {headline}"
        Console(markup=False, highlight=False, emoji=False).print(
            f"\n{wrapped(headline)}", style="bold", soft_wrap=True
        )
        width = max(len(finding.topic) for finding in findings)
        for topic, group in groupby(findings, key=lambda finding: finding.topic):
            print(wrapped(" ".join(finding.text for finding in group), f"  {topic:<{width}}  "))
        if verdict and verdict.measure.scale:
            print(wrapped(verdict.measure.meaning, "  "))


def _narrowed(table: list[list[str]]) -> list[list[str]]:
    """The table with its cells wrapped to fit about 120 columns."""
    header = [name.replace("in-", "in-\n").replace(" − ", "\n− ") for name in table[0]]
    lines = [header, *([fill(method, 24, break_on_hyphens=False), *rest] for method, *rest in table[1:])]
    widths = [max(len(part) for cell in column for part in cell.split("\n")) for column in zip(*lines, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) <= 120:
        return lines
    return [[cell.replace(" ± ", "±") for cell in line] for line in lines]


def print_summary(policies: "Policies") -> None:
    """Print how the policies of a finished online run did without a shift."""
    summary: Any = policies.summary
    noun = policies.noun
    columns = {noun: list(map(str, range(len(summary.returns))))}
    if summary.successes:
        columns["success"] = [f"{share:.0%}" for share in summary.successes]
    columns["return"] = [f"{x:.1f}" for x in summary.returns]
    if summary.threshold is not None:
        columns["threshold"] = ["MISSED" if i in summary.missed else "met" for i in range(len(summary.returns))]
    if policies.screening:
        columns["best in screening at"] = policies.screening.strengths()
    elif summary.recognised:
        columns["recognised"] = [f"{share:.0%}" for share in summary.recognised]
    if summary.distances and not policies.screening:
        columns["distance"] = [f"{distance:.2f}" for distance in summary.distances]
    print_table([list(columns), *zip(*columns.values(), strict=True)])
    if summary.world:
        print(f"These returns are from the world that it trained in: {summary.world}.")
    if policies.cost > 1:
        print(f"Each member took {policies.steps:,} steps, so the set cost {policies.cost * policies.steps:,}.")
    if policies.feasible_at is not None:
        print(f"These weights are from step {policies.feasible_at:,}, the last that passed a check of the constraint.")
    print(f"A random policy's return is {summary.random_return:.1f}.")
    if policies.screening:
        print(f"Training and screening took {policies.steps:,} steps.")
        print("Candidate 0 is the best all-rounder: use it until smerl select has chosen.")
    elif summary.recognised and summary.distances:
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


def print_offline_summary(policies: "Policies") -> None:
    """Print what is known of a finished offline run's policies without playing an episode."""
    summary: Any = policies.summary
    print(f"Logs: {summary.episodes:,} episodes, {summary.transitions:,} transitions.")
    lines = [["candidate", "settings", "share of episodes", "their return", "predicted value"]]
    for number, policy in enumerate(summary.candidates):
        value = "" if policy.value is None else f"{policy.value:.4g}"
        lines.append([str(number), policy.settings, f"{policy.share:.0%}", f"{policy.logged_return:.1f}", value])
    print_table(list(zip(*(column for column in zip(*lines, strict=True) if any(column[1:])), strict=True)))
    for warning in summary.warnings:
        print(f"Warning: {warning}")
    print("No episode was played. smerl evaluate or smerl select finds out what these policies really get.")


def print_classifiers(heads: "Classifiers") -> None:
    """Print how a finished supervised run did on its validation rows."""
    summary = heads.summary
    assert summary is not None, "only a finished run has one"
    print("Rows: " + ", ".join(f"{count:,} {part}" for part, count in summary.rows.items()) + ".")
    if heads.units and len(heads) > 1:
        errors = (f"{heads.units[1] * loss**0.5:.4g}" for loss in summary.validation["loss"])
        lines = [[f"{head} {heads.titles[head]}", error] for head, error in enumerate(errors)]
        print("On validation rows:")
        print_table([["candidate", "RMSE"], *lines])
        print(f"The label's deviation is {heads.units[1]:.4g}.")
    elif heads.units:
        rmse = {name: heads.units[1] * fmean(losses) ** 0.5 for name, losses in summary.validation.items()}
        worst = f", and {rmse['worst_group_loss']:.4g} in the worst group" if "worst_group_loss" in rmse else ""
        print(f"RMSE on validation rows: {rmse['loss']:.4g}{worst}. The label's deviation is {heads.units[1]:.4g}.")
    else:
        _print_accuracies(heads, summary)
    if summary.step:
        print(f"These weights are from step {summary.step:,}, by the rule {heads.preparation.config.checkpoint}.")
    if summary.disagreement is not None:
        print(f"The heads disagree on {summary.disagreement:.0%} of the target rows. Choose one with smerl select.")
    for note in summary.notes:
        print(f"Note: {note}")


def _print_accuracies(heads: "Classifiers", summary: "SupervisedSummary") -> None:
    counts = [f"{name} ({count:,})" for name, count in zip(heads.names, summary.class_rows, strict=True)]
    print(f"Classes: {', '.join(counts[:MOST_CLASSES])}{', …' if len(counts) > MOST_CLASSES else ''}.")
    columns = {name.replace("_", " "): scores for name, scores in summary.validation.items() if name != "loss"}
    lines = [
        [f"{head} {heads.titles[head]}".strip(), *(f"{scores[head]:.1%}" for scores in columns.values())]
        for head in range(len(heads))
    ]
    print("On validation rows:")
    print_table([["candidate", *columns], *lines])
