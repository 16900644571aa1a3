"""Fingerprints of what a run depends on and its settings only name: its task, and the user's method and model."""

from collections.abc import Mapping
from dataclasses import replace

from smerl.harness.shift_requests import shift_fingerprints, user_shifts
from smerl.registry import resolve
from smerl.runs.checksums import PLANNED_FINGERPRINTS, digest
from smerl.runs.code import code_fingerprint
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord


def take_as_planned(record: RunRecord, tasks: Mapping[str, str]) -> None:
    """From now on, this process gives the fingerprints in `record`, and those in `tasks` by id, without looking.

    A cluster's worker gets its code from the planner, but values in that code may depend on the machine.
    """
    names = {"task": record.problem, "method": record.method, "model": record.config.get("model")}
    names |= {f"shift {name}": name for name in user_shifts(record.config.get("shifts"))}
    PLANNED_FINGERPRINTS.update(
        {str(names[part]): value for part, value in record.fingerprints.items() if part in names}
    )
    PLANNED_FINGERPRINTS.update(tasks)


def _fingerprint_of(noun: str, name: str | None) -> str | None:
    if not (name and ":" in name):
        return None
    return PLANNED_FINGERPRINTS.get(name) or code_fingerprint(resolve(noun, name))


def task_fingerprint(task: str) -> str:
    """See `smerl.envs.fingerprints`, which is imported late because classifiers need no simulator."""
    from smerl.envs import fingerprints

    return fingerprints.task_fingerprint(task)


def model_fingerprint(record: RunRecord) -> str | None:
    """The fingerprint of the run's model as its code is now, if that is the user's. This imports its module."""
    return _fingerprint_of("model", record.config.get("model"))


def with_fingerprints(record: RunRecord) -> RunRecord:
    """Add the fingerprints of the user's code, and of the data's contents, to `record`."""
    added = {
        "method": _fingerprint_of("method", record.method),
        "model": model_fingerprint(record),
        "data": digest(record.data.contents) if record.data.contents else None,
    }
    added |= {f"shift {name}": value for name, value in shift_fingerprints(record.config.get("shifts")).items()}
    return replace(record, fingerprints=record.fingerprints | {name: value for name, value in added.items() if value})


def add_missing_fingerprints(folder: RunFolder, wanted: RunRecord) -> None:
    """Give a run that has none the fingerprints of today, so that a change from now on is noticed."""
    stored = folder.read_record()
    missing = wanted.fingerprints.keys() - stored.fingerprints.keys()
    if missing and not (missing == {"task"} and stored.problem.startswith("smerl/")):
        folder.write_record(replace(stored, fingerprints=wanted.fingerprints | stored.fingerprints))
