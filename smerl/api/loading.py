"""Opening a run of any kind."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from smerl.api.kinds import kind_of_run
from smerl.runs.files import read_json, reading
from smerl.runs.folder import RunFolder
from smerl.runs.opening import allowed_record, open_record


def load(run: str | Path, *, allow: Collection[str] = ()) -> Any:
    """Open a run's policies, classifiers or generator, on the CPU.

    Args:
        run: The run's folder.
        allow: The user's modules that the run may name. Importing one runs its code, so any other is refused.
    """
    record = allowed_record(run, allow)
    return kind_of_run(record).load(RunFolder(run), record)


def validation_score(run: str | Path, allow: Collection[str] = ()) -> float:
    """How a run did on data that is never scored: its mean unshifted return, or its checkpoint rule's score."""
    record, path = open_record(run, allow), RunFolder(run).summary
    with reading(path):
        return kind_of_run(record).validation_score(read_json(path))
