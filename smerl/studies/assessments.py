"""Keeping one job's assessment on disk, and joining several of one run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from smerl.harness.folder import Assessment, RunDetails, RunKey
from smerl.harness.panels import panel_to_json, shareable_panels
from smerl.harness.results import FIXED, ORACLE, Row
from smerl.harness.trial import Outcome
from smerl.runs.files import plain, read_arrays, reading, write_arrays


def write_assessment(path: Path, assessment: Assessment) -> None:
    """Save `assessment` as one safetensors file."""
    outcomes, details = assessment.outcomes, assessment.details
    arrays = {f"{n}.{part}": getattr(o, part) for n, o in enumerate(outcomes) for part in ("probes", "scores")}
    described = vars(details) | {"panels": list(map(panel_to_json, details.panels))}
    write_arrays(path, arrays, plain({"rows": [outcome.rows for outcome in outcomes], "details": described}))


def read_assessment(path: Path) -> Assessment:
    """Read a file that `write_assessment` wrote."""
    arrays, notes = read_arrays(path)
    with reading(path):
        outcomes = [
            Outcome(list(map(Row._make, rows)), arrays[f"{n}.probes"], arrays[f"{n}.scores"])
            for n, rows in enumerate(notes["rows"])
        ]
        panels = shareable_panels(notes["details"]["panels"])
        return Assessment(outcomes, RunDetails(**notes["details"] | {"panels": panels}))


def annotated(assessment: Assessment, tag: str, notes: Sequence[str], problem: str) -> Assessment:
    """`assessment` with `tag` after its variant, `notes` after its notes, and the name `problem` if that is given."""
    names: dict[str, Any] = {"variant": f"{assessment.key[1]} {tag}".strip(), "problem": problem or assessment.key[2]}
    outcomes = [replace(o, rows=[row._replace(**names) for row in o.rows]) for o in assessment.outcomes]
    return Assessment(outcomes, replace(assessment.details, notes=[*assessment.details.notes, *notes]))


def joined(assessments: Iterable[Assessment]) -> list[Assessment]:
    """Join the assessments of each run into one. Rows that two experiments both scored count once."""
    runs: dict[RunKey, Assessment] = {}
    for assessment in assessments:
        earlier = runs.get(assessment.key)
        runs[assessment.key] = _join(earlier, assessment) if earlier else assessment
    return list(runs.values())


def _join(first: Assessment, second: Assessment) -> Assessment:
    worlds: dict[tuple[Any, ...], Outcome] = {}
    for outcome in (*first.outcomes, *second.outcomes):
        earlier = worlds.setdefault(world := outcome.rows[0][:6], outcome)
        seen = set(map(_cell, earlier.rows))
        new = [row for row in outcome.rows if _cell(row) not in seen]
        worlds[world] = replace(earlier, rows=earlier.rows + new)
    return Assessment(list(worlds.values()), first.details.joined(second.details))


def _cell(row: Row) -> tuple[Any, ...]:
    """The oracle's budget grows with the selectors', and a world keeps the first oracle that it met."""
    return row.selector, row.metric, {FIXED: row.candidate, ORACLE: None}.get(row.selector, row.budget)
