"""Reading a run's record for a command, which refuses a run that names code the user has not allowed."""

from collections.abc import Collection
from pathlib import Path

from smerl.errors import InputError
from smerl.imports import allow_modules
from smerl.runs.folder import RunFolder
from smerl.runs.record import POLICY_KINDS, Kind, RunRecord


def allowed_record(run: str | Path, allow: Collection[str] = ()) -> RunRecord:
    """The record of the run in the folder `run`, if `allow` lists every module that it names."""
    record = RunFolder(run).read_record()
    allowed = {allow} if isinstance(allow, str) else set(allow)
    allow_modules(allowed)
    if refused := sorted(record.modules - allowed):
        raise InputError(
            f"{run} names the module {refused[0]!r}, and importing a module runs its code. "
            f"If you trust it, pass --allow {refused[0]} (in Python, allow=[{refused[0]!r}])."
        )
    return record


def open_record(run: str | Path, allow: Collection[str] = ()) -> RunRecord:
    """Like `allowed_record`, for a command that needs trained candidates: policies or classifiers."""
    record, weights = allowed_record(run, allow), RunFolder(run).weights
    misuse = f"{run} holds a generator, which is for --generator, --translator or smerl invert."
    record.require(*POLICY_KINDS, Kind.SUPERVISED, otherwise=misuse)
    if not weights.exists():
        raise InputError(f"{weights} is missing. If training was cut short, the same command continues it.")
    return record
