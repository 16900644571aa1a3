"""Training one run of either domain."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import torch

from smerl import classifiers
from smerl.api.fingerprints import add_missing_fingerprints, with_fingerprints
from smerl.api.loading import load
from smerl.classifiers.generators.base import Generator
from smerl.classifiers.method import Method as SupervisedMethod
from smerl.errors import InputError
from smerl.learning.devices import choose_device, cpu_threads, release_memory
from smerl.runs.files import writing_to
from smerl.runs.folder import RunFolder, RunRecord
from smerl.runs.monitor import Reporter, progress_bars
from smerl.runs.variants import METHODS, work_remains
from smerl.seeds import check_seed
from smerl.settings import names_of, resolve

PATH_SETTINGS = ("reference", "start_from", "generator", "target", "labelled", "exposure")
"""Settings whose text may be a path."""


class Training(Protocol):
    record: RunRecord

    def run(self, folder: RunFolder, device: torch.device, report: Reporter) -> None: ...


def method_named(name: str) -> Any:
    method = resolve("method", name, METHODS)
    if isinstance(method, type) and (is_supervised(method) or (name in classifiers.GENERATORS)):
        return method
    from smerl.agents.method import Method

    if isinstance(method, type) and (issubclass(method, Method) or is_offline(method)):
        return method
    raise InputError(
        f"{name} is not a subclass of smerl.agents.method.Method, smerl.agents.offline.method.OfflineMethod "
        "or smerl.classifiers.method.Method."
    )


def is_offline(method: type) -> bool:
    from smerl.agents.offline.method import OfflineMethod

    return issubclass(method, OfflineMethod)


def is_supervised(method: type) -> bool:
    return issubclass(method, SupervisedMethod)


def is_generator(method: type) -> bool:
    return issubclass(method, Generator)


def setting_names(method: str) -> list[str]:
    kind = method_named(method)
    if not (is_supervised(kind) or is_generator(kind)):
        return names_of(kind.Config) + ["task"] * is_offline(kind)
    from smerl.classifiers.data.spec import DataSpec

    return names_of(kind.Config) + names_of(DataSpec)


def _training(
    method: str, task: str | None, data: Any, seed: int, settings: Mapping[str, Any], planned: Mapping[str, RunRecord]
) -> Training:
    training = _training_of_domain(method, task, data, seed, settings, planned)
    training.record = with_fingerprints(training.record)
    return training


def _training_of_domain(
    method: str, task: str | None, data: Any, seed: int, settings: Mapping[str, Any], planned: Mapping[str, RunRecord]
) -> Training:
    kind = method_named(method)
    check_seed(seed)
    if (is_supervised(kind) or is_generator(kind)) and (data is None or task is not None):
        role = "generator" if is_generator(kind) else "supervised method"
        raise InputError(f"{method} is a {role}: give it --data, and no --task.")
    if is_generator(kind):
        from smerl.classifiers.generators.run import GeneratorTraining

        return GeneratorTraining(method, kind, data, int(seed), settings)
    if is_supervised(kind):
        from smerl.classifiers.training.run import SupervisedTraining

        return SupervisedTraining(method, kind, data, int(seed), settings, planned)
    if is_offline(kind):
        if data is None:
            raise InputError(f"{method} is an offline method: give it logs with --data.")
        from smerl.agents.offline.run import OfflineTraining

        return OfflineTraining(method, kind, data, task, int(seed), settings)
    if task is None or data is not None:
        raise InputError(f"{method} is a control method: give it a --task, and no --data.")
    from smerl.agents.training.run import ControlTraining

    return ControlTraining(method, kind, task, int(seed), settings)


def plan(
    method: str,
    planned: Mapping[str, RunRecord] | None = None,
    /,
    *,
    task: str | None = None,
    data: Any = None,
    seed: int = 0,
    **settings: Any,
) -> RunRecord:
    """Check a request as `train` would, and return the record of the run that it would make.

    `planned` has the records of runs that its settings name, and that do not exist yet.
    """
    return _training(method, task, data, seed, settings, planned or {}).record


def train(
    method: str,
    *,
    task: str | None = None,
    data: Any = None,
    out: str | Path,
    seed: int = 0,
    device: str = "auto",
    threads: int = 1,
    progress: bool | Reporter = True,
    **settings: Any,
) -> Any:
    """Train `method` on a `task` or on `data` into the folder `out`, and return its candidates.

    `data` is a built-in name, a path or several, arrays as `(x, y)`, a data frame or a torch `Dataset`; for an offline
    method, a Minari data set or a D4RL file, and `task` then says where it was logged. `settings` are
    the fields of the method's config, such as `steps`, and of `DataSpec`, such as `label`. The same call again
    continues an interrupted run, and one with more `steps` extends a finished one.
    """
    training, where = _training(method, task, data, seed, settings, {}), choose_device(str(device))
    folder = RunFolder(out)
    with cpu_threads(threads), writing_to(folder.path, folder.record.name), progress_bars(progress) as report:
        if continue_in := getattr(training, "continue_in", None):
            continue_in(folder)  # an older run keeps the split that it was trained under
        if work_remains(folder, training.record):
            training.run(folder, where, report)
            release_memory(where)
        add_missing_fingerprints(folder, training.record)
    return load(out, allow=training.record.modules)
