"""The rows that a run has learnt from, known by their content so that they are never scored as new."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from smerl.classifiers.data.examples import Examples, Problem
from smerl.classifiers.data.labels import Names, key_of
from smerl.classifiers.data.request import DataRequest, recorded_request
from smerl.classifiers.data.spec import Source
from smerl.classifiers.data.splitting.sketch import FALSE_MATCH_RATE, Sketch
from smerl.classifiers.loading import open_classifiers
from smerl.errors import InputError
from smerl.runs.checksums import digest
from smerl.runs.files import read_arrays, reading, write_arrays
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord

SEEN_ROWS = "seen-rows.safetensors"
TRAINING, LABELLED, SELECTION, ORIGIN, EXPOSURE = "training", "labelled", "selection", "origin", "exposure"
MOST_SHARED = 0.01
"""The share of a run's scored rows that its start or generator may have learnt from."""

_USES = {
    TRAINING: "the run was trained or validated on",
    LABELLED: "the run was trained on as --labelled",
    SELECTION: "this head was chosen on",
    EXPOSURE: "the run was trained against as outliers",
    ORIGIN: "its start or generator learnt from",
}
_latest: dict[str, Sketch | None] = {}
"""The runs of one evaluation mostly share their training data, which is then read once."""


class SeenRows(NamedTuple):
    use: str
    sketch: Sketch


def learnt_parts(problem: Problem, with_test: bool) -> list[Examples]:
    """The training rows, the validation rows, which chose the checkpoint and may be fitted on, and perhaps the rest."""
    return [problem.train, problem.validation, problem.test][: 3 if with_test else 2]


def training_sketch(problem: Problem, columns: Sequence[str], with_test: bool = False) -> Sketch | None:
    """A sketch of the `learnt_parts`."""
    return Sketch.of(learnt_parts(problem, with_test), columns, [] if with_test else [problem.test])


def write_seen(folder: RunFolder, seen: Iterable[tuple[str, Sketch | None]]) -> None:
    """Store the sketches in `seen`, each with its use. They are blurred first, since a run may be handed on."""
    blurred = [SeenRows(use, sketch.blurred()) for use, sketch in seen if sketch]
    arrays = {str(n): x.hashes.astype(np.min_scalar_type(x.buckets or 0)) for n, (_, x) in enumerate(blurred)}
    write_arrays(folder.path / SEEN_ROWS, arrays, [[use, asdict(x) | {"hashes": None}] for use, x in blurred])


def seen_file(folder: RunFolder) -> Path:
    """The path of the run's sketches. A snapshot shares those of its run."""
    path = folder.path.resolve()
    return (path.parent.parent if path.parent.name == "snapshots" and path.name.isdecimal() else path) / SEEN_ROWS


def _stored(folder: RunFolder) -> list[SeenRows]:
    if not (path := seen_file(folder)).exists():
        return []
    arrays, notes = read_arrays(path)
    with reading(path):
        return [
            SeenRows(use if use in _USES else ORIGIN, Sketch(**fields | {"hashes": arrays[str(n)].astype(np.uint64)}))
            for n, (use, fields) in enumerate(notes)
        ]


def seen_by(folder: RunFolder, trained_on: Source = None) -> list[SeenRows]:
    """The sketches that the run stored, with an exact one of its training data if that is at hand and unchanged."""
    stored, record = _stored(folder), folder.read_record()
    if stored and record.data.builtin:
        return stored
    try:
        exact = _read_again(folder, record, recorded_request(folder, record, trained_on))
    except InputError:
        return stored
    return [SeenRows(TRAINING, exact), *(seen for seen in stored if seen.use != TRAINING)] if exact else stored


def _read_again(folder: RunFolder, record: RunRecord, request: DataRequest) -> Sketch | None:
    heads = open_classifiers(folder, record) if folder.held_out.exists() else None  # a generator holds no rows out
    columns, with_test = (heads.preparation.columns, heads.learnt_test) if heads else ([], False)
    if (key := digest([record.data.to_json(), columns, with_test, request.contents])) not in _latest:
        if heads:
            sketch = training_sketch(request.clean[0], columns, with_test)
        else:
            sketch = Sketch.of([request.unlabelled or request.clean[0].train], None)
        _latest.clear()
        _latest[key] = sketch
    return _latest[key]


def new_rows(runs: Iterable[RunFolder], examples: Examples, name: str, notes: list[str]) -> np.ndarray:
    """The numbers of the rows that none of the `runs` has learnt from. See `old_rows`."""
    return np.flatnonzero(~old_rows((seen for run in runs for seen in seen_by(run)), examples, name, notes))


def old_rows(seen: Iterable[SeenRows], examples: Examples, name: str, notes: list[str]) -> np.ndarray:
    """Whether each row was learnt from. Data named `name` that mostly was is refused, and otherwise gets a note."""
    old, uses, blurred = np.zeros(len(examples), bool), [], False
    for use, sketch in {(use, sketch.salt): SeenRows(use, sketch) for use, sketch in seen}.values():
        if (matched := sketch.matches(examples)).any():
            old |= matched
            uses.append(_USES[use])
            blurred = blurred or sketch.buckets is not None
    if not old.any():
        return old
    cause = f"rows of {name} are rows that {' or '.join(dict.fromkeys(uses))}"
    if old.mean() > 0.5:
        raise InputError(
            f"{'All' if old.all() else f'{old.sum():,} of the'} {len(old):,} {cause}, so it is not new data. Give rows "
            "that the run has not seen. Without further data, its own held-out rows are scored."
        )
    doubt = f" About one new row in {1 / FALSE_MATCH_RATE:.0f} is among them by chance." if blurred else ""
    notes.append(f"{old.sum():,} of the {len(old):,} {cause}, and are left out.{doubt}")
    return old


def old_subjects(old: Examples, examples: Examples, subjects: Names, name: str, notes: list[str]) -> np.ndarray:
    """Whether each row is of a subject among the `old` rows, under a label that it still has.

    Another place may give the same ids to other people, and then their labels do not agree with the old ones.
    """
    none = np.zeros(len(examples), bool)
    if old.subject is None or old.value is not None:
        return none
    keys = [key_of(value) or None for value in [*old.subject.values, ""]]
    label_of = {keys[code]: label for code, label in zip(old.subject.codes, old.labels.codes, strict=True)}
    label_of.pop(None, None)
    before = np.array([*(label_of.get(key_of(value), -1) for value in subjects.values), -1])[subjects.codes]
    if not (shared := before >= 0).any():
        return none
    before, now = before[shared], examples.labels.among(old.labels.values).codes[shared]
    size = max(before.max(), now.max()) + 1
    by_chance = np.bincount(before, minlength=size) @ np.bincount(now, minlength=size) / len(now) ** 2
    cause = f"{shared.sum():,} of the {len(shared):,} rows of {name} are of subjects that the run was trained on"
    if (before == now).mean() <= 0.8 + 0.2 * by_chance or by_chance ** len(np.unique(subjects.codes[shared])) > 0.01:
        notes.append(f"By their ids, {cause}. If they are the same subjects, new ones may score lower.")
        return none
    if shared.mean() > 0.5:
        raise InputError(f"{cause}, with the same labels, so it is not new data. Give rows of other subjects.")
    notes.append(f"{cause}, and are left out.")
    return shared


def check_not_scored(seen: Iterable[SeenRows], scored: Sequence[Examples], role: str) -> list[str]:
    """Refuse a start or generator that has learnt from rows which a run is scored on. Returns notes on a few such."""
    notes, sketches = [], [replace(sketch, whole=None) for _, sketch in seen]
    for examples in scored if sketches else ():
        shared = np.any([sketch.matches(examples) for sketch in sketches], axis=0)
        cause = f"The {role} learnt from {shared.sum():,} of the {len(shared):,} rows of a set that is scored"
        if shared.mean() > MOST_SHARED:
            raise InputError(f"{cause}. Train it on other rows, or on the same data with the same flags.")
        if shared.any():
            notes.append(f"{cause}.")
    return notes


def pass_on(source: RunFolder, chosen: RunFolder, chosen_on: Examples | None) -> None:
    """Record that the head `chosen` from the run `source` has seen that run's rows, and those it was `chosen_on`."""
    seen: list[tuple[str, Sketch | None]] = list(_stored(source) or seen_by(source))
    if chosen_on is not None:
        columns = open_classifiers(source, source.read_record()).preparation.columns
        seen.append((SELECTION, Sketch.of([chosen_on], columns)))
    write_seen(chosen, seen)
