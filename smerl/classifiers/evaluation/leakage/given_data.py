"""Labelled data that is given to an evaluation: divided into probes and scored rows, less those that are not new."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from smerl.classifiers.data.checksums import checksum
from smerl.classifiers.data.examples import Examples, WorldData
from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.privacy import without_rare_names
from smerl.classifiers.data.request import recorded_repeats
from smerl.classifiers.data.sources import concat
from smerl.classifiers.data.spec import Source
from smerl.classifiers.data.splitting.layout import LabelledRows
from smerl.classifiers.data.splitting.sketch import Sketch
from smerl.classifiers.data.splitting.splits import split_world_rows
from smerl.classifiers.data.table import Table
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun
from smerl.classifiers.evaluation.leakage.rounded_copies import equally_rounded
from smerl.classifiers.evaluation.leakage.seen_rows import (
    LABELLED,
    TRAINING,
    SeenRows,
    learnt_parts,
    old_rows,
    old_subjects,
    seen_file,
)
from smerl.errors import InputError

_FOR_OTHERS = "Rows that another run in this comparison has learnt from are left out too."


@dataclass
class GivenData:
    name: str
    examples: Examples
    probe: np.ndarray
    score: np.ndarray
    table: Table | None
    """The rows with all their columns, if they are a table's."""
    left_out: np.ndarray
    """Whether each row is left out. That happens after the division, so the others keep their side for every run."""
    notes: list[str]

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the probe rows and of the scored rows, less those left out."""
        probe, score = (rows[~self.left_out[rows]] for rows in (self.probe, self.score))
        if not (len(probe) and len(score)):
            raise InputError(f"{self.name} has too few rows that the runs have not learnt from.")
        return probe, score

    def world(self) -> WorldData:
        return WorldData(*map(self.examples.take, self.rows()))

    def also_leave_out(self, other: "GivenData") -> bool:
        """Leave out the rows that `other` does, and return whether that adds any."""
        if len(other.left_out) != len(self.left_out) or not (other.left_out & ~self.left_out).any():
            return False
        self.left_out = self.left_out | other.left_out
        if _FOR_OTHERS not in self.notes:
            self.notes.append(_FOR_OTHERS)
        return True


def read_given(
    run: EvaluatedRun, source: Source, name: str, options: Mapping[str, Any], seen: Sequence[SeenRows]
) -> GivenData:
    """Read `source` as the run's data was read, but for `options`. `seen` has the rows that the run learnt from."""
    heads, sums = run.heads, run.record.data.checksums
    reader = heads.reader(dict(options))
    examples, notes = reader.labelled(source), reader.notes
    labels = examples.labels.among(heads.names)
    if (labels.codes >= len(heads.names)).all():
        raise InputError(
            f"No label in {name} is one of the run's classes: it has {labels.present()[:5]}, "
            f"and the run {heads.names[:5]}. Map them with --rename OLD NEW."
        )
    together = LabelledRows.of(examples, [reader.table], reader).together()
    if checksum(source) in sums.get("labelled", ()) and run.record.config.get("labels"):  # it drew among the probes
        seen = [rows for rows in seen if rows.use != LABELLED]
        if run.folder and not seen_file(run.folder).exists():  # it drew them without regard to repeats
            together = None
    left_out = old_rows(seen, examples, name, notes) | _of_old_subjects(run, examples, reader.table, name, notes)
    left_out |= _old_if_rounded(run, examples, left_out, name, notes)
    if heads.summary and "target" in heads.summary.rows and checksum(source) in sums.get("target", ()):
        notes.append("They were the unlabelled target in training, so new rows from there may score lower.")
    score, probe, _ = split_world_rows(examples, 0, together=together)
    return GivenData(name, without_rare_names(examples), probe, score, reader.table, left_out, notes)


def _learnt_rows(run: EvaluatedRun) -> Examples:
    return concat(learnt_parts(run.problem, run.heads.learnt_test))


def _old_if_rounded(
    run: EvaluatedRun, examples: Examples, known: np.ndarray, name: str, notes: list[str]
) -> np.ndarray:
    """Whether each row is a training row but for rounding. A sketch cannot tell, so the data must be at hand."""
    pair, columns = None, run.heads.preparation.columns
    if isinstance(examples.inputs, Table):
        with suppress(InputError):
            pair = equally_rounded(_learnt_rows(run), examples, columns)
    if pair is None or (sketch := Sketch.of([pair[0]], columns)) is None:
        return known
    remarks: list[str] = []
    copies = old_rows([SeenRows(TRAINING, sketch)], pair[1], f"{name}, but for rounding,", remarks)
    notes += remarks if (copies & ~known).any() else []
    return copies


def _of_old_subjects(
    run: EvaluatedRun, examples: Examples, table: Table | None, name: str, notes: list[str]
) -> np.ndarray:
    """Whether each row is of a subject from training. A run stores no ids, so its training data must be at hand."""
    column = run.record.data.flags.get("subject") or recorded_repeats(run.record).subject
    learnt = None
    if column and table is not None and table.has(column):
        with suppress(InputError):
            learnt = _learnt_rows(run)
        if learnt is not None:
            return old_subjects(learnt, examples, Names(*table.spellings(column)), name, notes)
    return np.zeros(len(examples), bool)
