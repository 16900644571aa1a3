"""Opening a run of either domain."""

from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import Any

from smerl.errors import InputError
from smerl.imports import allow_modules
from smerl.runs.files import read_json, reading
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


def load(run: str | Path, *, allow: Collection[str] = ()) -> Any:
    """A run's candidates, policies or classifiers, or its generator, on the CPU.

    A run that names a module of the user's opens only if `allow` lists it.
    """
    if RunFolder(run).read_record().generative:
        from smerl.studies.supervised.generating import open_generator

        return open_generator(run)
    record = open_record(run, allow)
    if record.supervised:
        from smerl.studies.supervised.loading import open_classifiers

        return open_classifiers(RunFolder(run), record)
    from smerl.studies.control.loading import open_policies

    return open_policies(RunFolder(run), record.problem)


def validation_score(run: str | Path, allow: Collection[str] = ()) -> float:
    """How a run did on data that is never scored: its mean unshifted return, or its checkpoint rule's score."""
    record, path = open_record(run, allow), RunFolder(run).summary
    with reading(path):
        summary = read_json(path)
        return float(summary["validation_score"]) if record.supervised else fmean(summary["returns"])
