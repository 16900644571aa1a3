"""Training one run of any kind."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from smerl.api.fingerprints import add_missing_fingerprints, with_fingerprints
from smerl.api.kinds import kind_of_method
from smerl.api.loading import load
from smerl.cores import using_cores
from smerl.harness.kind import TrainingPlan, TrainingRequest
from smerl.learning.devices import choose_device, cpu_threads, honours_device, release_memory
from smerl.registry import METHODS
from smerl.runs.files import writing_to
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter, progress_bars
from smerl.runs.record import RunRecord
from smerl.runs.variants import work_remains
from smerl.seeds import check_seed


def setting_names(method: str) -> list[str]:
    """The keywords that `train` takes for `method`, beside those that every method has."""
    return kind_of_method(method).setting_names(METHODS[method])


def _training_plan(name: str, seed: int, **request: Any) -> TrainingPlan:
    kind = kind_of_method(name)
    check_seed(seed)
    training = kind.plan(TrainingRequest(name=name, method=METHODS[name], seed=int(seed), **request))
    training.record = with_fingerprints(training.record)
    return training


def plan(
    method: str,
    planned: Mapping[str, RunRecord] | None = None,
    /,
    *,
    task: str | None = None,
    data: Any = None,
    seed: int = 0,
    allow: Collection[str] = (),
    **settings: Any,
) -> RunRecord:
    """Check a request as `train` would, and return the record of the run that it would make.

    `planned` has the records of runs that its settings name, and that do not exist yet.
    """
    return _training_plan(
        method, seed, task=task, data=data, settings=settings, planned=planned or {}, allow=allow
    ).record


@honours_device
def train(
    method: str,
    *,
    task: str | None = None,
    data: Any = None,
    out: str | Path,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    allow: Collection[str] = (),
    progress: bool | Reporter = True,
    **settings: Any,
) -> Any:
    """Train `method` on a `task` or on `data` into the folder `out`, and return its candidates.

    The same call again continues an interrupted run, and one with more `steps` extends a finished one.

    Args:
        method: A name that `smerl list` shows, or `module:Name`.
        task: A Gymnasium id, or `module:Id`. For an offline method, the task that the logs come from.
        data: A built-in name, a path or several, arrays as `(x, y)`, a data frame or a torch `Dataset`. For an offline
            method, a Minari data set or a D4RL file.
        out: The run's folder.
        seed: The same seed gives the same run on a CPU.
        device: `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU only for work that is large enough to gain.
        threads: The CPU cores to use. By default, simulation and a set's learners use all, which changes no result.
            One network's products use several only if this is given, since their rounding may depend on it.
        allow: The user's modules that the run in `generator` may name.
        progress: Show a progress bar; or a function that takes a label, the steps done, their total and a note.
        **settings: Fields of the method's config, such as `steps`, and flags of the data, such as `label`.
    """
    training = _training_plan(method, seed, task=task, data=data, settings=settings, allow=allow)
    torch_device = choose_device(str(device))
    folder = RunFolder(out)
    with (
        using_cores(threads),
        cpu_threads(threads or 1),
        writing_to(folder.path, folder.record.name),
        progress_bars(progress) as report,
    ):
        training.continue_in(folder)
        if work_remains(folder, training.record):
            training.run(folder, torch_device, report)
            release_memory(torch_device)
        add_missing_fingerprints(folder, training.record)
    return load(out, allow=training.record.modules)
