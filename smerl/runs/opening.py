"""Reading a run's record for a command, which refuses a run that names code the user has not allowed."""

from collections.abc import Collection
from pathlib import Path

from smerl.errors import InputError
from smerl.imports import allow_modules
from smerl.runs.folder import RunFolder, RunRecord


def open_record(run: str | Path, allow: Collection[str] = ()) -> RunRecord:
    folder = RunFolder(run)
    record = folder.read_record()
    if record.generative:
        raise InputError(f"{folder.path} holds a generator, which is for --generator, --translator or smerl invert.")
    allowed = {allow} if isinstance(allow, str) else set(allow)
    allow_modules(allowed)
    for module in sorted(record.modules - allowed):
        raise InputError(
            f"{folder.path} names the module {module!r}, and importing a module runs its code. "
            f"If you trust it, pass --allow {module} (in Python, allow=[{module!r}])."
        )
    if not folder.weights.exists():
        raise InputError(f"{folder.weights} is missing. If training was cut short, the same command continues it.")
    return record
