"""The heads of several runs, and of their snapshots, as one list of candidates."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.sources import Reader
from smerl.classifiers.data.spec import Source
from smerl.classifiers.evaluation.leakage.related_runs import labels_spent
from smerl.classifiers.loading import open_finished
from smerl.errors import InputError
from smerl.runs.checksums import digest
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record
from smerl.runs.record import Kind, RunRecord


class PooledRun(NamedTuple):
    folder: RunFolder
    record: RunRecord


def members_of(runs: Sequence[str | Path], allow: Collection[str]) -> list[PooledRun]:
    """Each run, and after it its snapshots."""
    folders = [own for run in map(RunFolder, runs) for own in (run, *run.snapshots().values())]
    distinct = {folder.path.resolve(): folder for folder in folders}.values()
    members = [PooledRun(folder, open_record(folder.path, allow)) for folder in distinct]
    for folder, record in members:
        record.require(Kind.SUPERVISED, otherwise=f"{folder.path} holds policies, and only classifiers can be pooled.")
        if record.data.flags.get("regression"):
            raise InputError(f"{folder.path} predicts numbers, so it has no heads to choose among.")
    return members


def check_unspent(member: PooledRun, heads: Classifiers) -> None:
    """The selector would judge it on labels that it has seen, and the budget would leave them out."""
    assert heads.summary is not None
    if labels_spent(member.record, heads.summary):
        raise InputError(f"{member.folder.path} has spent target labels already, so it cannot be pooled.")


def candidate_names(record: RunRecord, heads: Classifiers) -> list[str]:
    name = f"{record.method} {record.variant}".strip()
    if len(heads) == 1:
        return [name]
    return [f"{name} {title or f'head={head}'}" for head, title in enumerate(heads.titles)]


class Defaults:
    """It finds a pool's default candidate, as the members are added in order."""

    def __init__(self) -> None:
        self._offers: list[tuple[bool, int, int]] = []
        self._count = 0

    def add(self, record: RunRecord, heads: Classifiers) -> None:
        if heads.default is not None:
            self._offers.append((record.method != "erm", len(record.variant.split()), self._count + heads.default))
        self._count += len(heads)

    @property
    def index(self) -> int | None:
        """The ERM run with the fewest changed settings or, without one, a run's plain model or mean."""
        return min(self._offers)[-1] if self._offers else None


class CandidatePool:
    """It holds one member's weights at a time."""

    def __init__(self, runs: Sequence[str | Path], allow: Collection[str] = ()) -> None:
        self.members = members_of(runs, allow)
        self.open = lru_cache(1)(lambda number: open_finished(*self.members[number]))
        self.first: Classifiers = self.open(0)
        self.places: list[tuple[int, int]] = []
        """For each candidate: its member, and its head there."""
        self.names: list[str] = []
        defaults, accuracies = Defaults(), []
        for number, ((folder, record), heads) in enumerate(self):
            if record.data.selection:
                raise InputError(f"{folder.path} is a choice already. Select from the runs that it was chosen from.")
            if self.members[1:]:
                check_unspent(self.members[number], heads)
            if heads.names != self.first.names:
                raise InputError(f"{folder.path} has the classes {heads.names[:10]}, not {self.first.names[:10]}.")
            self.places += [(number, head) for head in range(len(heads))]
            self.names += candidate_names(record, heads)
            defaults.add(record, heads)
            accuracies.append(heads.validation_accuracy)
        self.default = defaults.index
        self.validation_accuracy = max(filter(None, accuracies), default=None)

    def __iter__(self) -> Iterator[tuple[PooledRun, Classifiers]]:
        return ((member, self.open(number)) for number, member in enumerate(self.members))

    def probabilities(self, data: Source, options: Mapping[str, Any]) -> tuple[np.ndarray, list[Examples], Reader]:
        """(candidates, rows, classes); the rows as each member reads them; and the first member's reader."""
        read: dict[str, tuple[Examples, Reader]] = {}
        found, examples = [], []
        for _, heads in self:
            if (way := digest([asdict(heads.spec), heads.preparation.columns])) not in read:
                reader = heads.reader(dict(options))
                read[way] = reader.read(data), reader
            _, reader = next(iter(read.values()))
            examples.append(read[way][0])
            found.append(heads.probabilities(read[way][0].inputs, reader.notes))
        if len({own.shape[1] for own in found}) > 1:
            raise InputError("The runs read the data under other flags, and find different rows in it.")
        reader.notes = list(dict.fromkeys(reader.notes))
        return np.concatenate(found), examples, reader
