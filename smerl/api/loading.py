"""Opening a run of either domain."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from smerl.api.kinds import kind_of_run
from smerl.runs.files import read_json, reading
from smerl.runs.folder import RunFolder
from smerl.runs.opening import allowed_record, open_record


def load(run: str | Path, *, allow: Collection[str] = ()) -> Any:
    """A run's candidates, policies or classifiers, or its generator, on the CPU.

    A run that names a module of the user's opens only if `allow` lists it.
    """
    record = allowed_record(run, allow)
    return kind_of_run(record).load(RunFolder(run), record)


def validation_score(run: str | Path, allow: Collection[str] = ()) -> float:
    """How a run did on data that is never scored: its mean unshifted return, or its checkpoint rule's score."""
    record, path = open_record(run, allow), RunFolder(run).summary
    with reading(path):
        return kind_of_run(record).validation_score(read_json(path))
