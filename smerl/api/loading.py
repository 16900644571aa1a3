"""Opening a run of either domain."""

from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import Any

from smerl.runs.files import read_json, reading
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record


def load(run: str | Path, *, allow: Collection[str] = ()) -> Any:
    """A run's candidates, policies or classifiers, or its generator, on the CPU.

    A run that names a module of the user's opens only if `allow` lists it.
    """
    if RunFolder(run).read_record().generative:
        from smerl.classifiers.generators.run import open_generator

        return open_generator(run)
    record = open_record(run, allow)
    if record.supervised:
        from smerl.classifiers.loading import open_classifiers

        return open_classifiers(RunFolder(run), record)
    from smerl.agents.evaluation.loading import open_policies

    return open_policies(RunFolder(run), record.problem)


def validation_score(run: str | Path, allow: Collection[str] = ()) -> float:
    """How a run did on data that is never scored: its mean unshifted return, or its checkpoint rule's score."""
    record, path = open_record(run, allow), RunFolder(run).summary
    with reading(path):
        summary = read_json(path)
        return float(summary["validation_score"]) if record.supervised else fmean(summary["returns"])
