"""Evaluating runs of either domain: every run in every shifted world, then the table and the report."""

import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from smerl.agents.foreign import is_foreign
from smerl.errors import InputError
from smerl.harness.folder import Assessment, ResultsFolder
from smerl.harness.probes import Rule
from smerl.harness.report import write_report
from smerl.harness.results import Row
from smerl.runs.files import plain, read_json, reading, write_json, writing_to
from smerl.runs.folder import RunRecord, library_versions
from smerl.runs.monitor import Reporter, progress_bars
from smerl.settings import as_list
from smerl.studies.loading import open_record
from smerl.studies.protocol import Protocol
from smerl.studies.training import method_named


class Job(typing.Protocol):
    """One run under one protocol. Building it checks everything, and `run` does the work."""

    key: Row
    rules: list[Rule]

    def run(self, report: Reporter) -> Assessment: ...


def _is_own_classifier(run: Any, protocol: Protocol) -> bool:
    named = isinstance(run, str | Path) and is_foreign(run) and ":" in Path(run).name
    return not protocol.task and (isinstance(run, nn.Module) or (named and bool(protocol.data)))


def make_job(run: Any, protocol: Protocol) -> Job:
    if _is_own_classifier(run, protocol):
        from smerl.studies.supervised.own_model import own_job

        return own_job(run, protocol)
    if is_foreign(run):
        from smerl.studies.control.evaluation import foreign_job

        return foreign_job(run, protocol)
    record = open_record(run, protocol.allow)
    if record.supervised:
        from smerl.studies.supervised.evaluation import run_job as classifier_job

        return classifier_job(run, record, protocol)
    from smerl.studies.control.evaluation import run_job

    return run_job(run, record, protocol)


def check_protocol(record: RunRecord, protocol: Protocol) -> None:
    """What can be checked before the run exists."""
    if record.supervised:
        from smerl.studies.supervised import evaluation as supervised

        supervised.check_protocol(record, protocol)
    else:
        from smerl.studies.control import evaluation as control

        candidates = method_named(record.method).Config(**record.config).policies
        task = control.task_for(record, protocol.task)
        control.check_alike(record.task or task, task)
        control.check_protocol(task, candidates, protocol)


def _request(runs: Sequence[Any], protocol: Protocol, jobs: Sequence[Job]) -> dict[str, Any]:
    """With defaults spelt out, where the runs agree on them."""
    settings = {
        name: value
        for name, value in vars(protocol).items()
        if name not in ("allow", "unpickle", "data", "data_options", "outliers", "trained_on")
        and not (value is None and name in ("detect", "attributes", "text_model", "translator"))
    }
    if len(rules := {rule for job in jobs for rule in job.rules}) == 1:
        settings["selector"], settings["budget"] = rules.pop()
    if any(map(is_foreign, runs)):  # they may have changed under the same name
        settings["unsaved"] = True
    for name, sources in [("data", protocol.data), ("outliers", protocol.outliers)]:
        if sources:
            names = [str(data) if isinstance(data, str | Path) else type(data).__name__ for data in sources]
            settings |= {name: names, "data_options": protocol.data_options}
    names = [str(run) if isinstance(run, str | Path) else jobs[number].key.method for number, run in enumerate(runs)]
    return plain({"runs": names, **settings})


@contextmanager
def results_folder(out: str | Path, request: Mapping[str, Any], overwrite: bool = False) -> Iterator[ResultsFolder]:
    """Hold `out` for writing. Results of another request are replaced only when that is asked for."""
    folder = ResultsFolder(out)
    with writing_to(folder.path, folder.request.name):
        with reading(folder.request):
            held = read_json(folder.request)["request"] if folder.request.exists() else None
        if not folder.table.exists():
            write_json(folder.request, {"request": request})  # claims the folder, should the work be cut short
        elif (held != request or request.get("unsaved")) and not overwrite:
            raise InputError(
                f"{folder.path} holds the results of another evaluation. Choose another folder, or pass --overwrite."
            )
        yield folder
        write_json(folder.request, {"request": request, "versions": library_versions()})


def evaluate(
    runs: Any,
    *,
    out: str | Path,
    shifts: Mapping[str, Any] | None = None,
    shift_options: Mapping[str, Mapping[str, Any]] | None = None,
    data: Any = None,
    budget: int | Sequence[int] | None = None,
    selector: str | Sequence[str] | None = None,
    pool: bool = False,
    detect: bool | str | Sequence[str] | None = None,
    outliers: Any = None,
    attributes: str | Path | None = None,
    text_model: str | None = None,
    translator: str | Path | None = None,
    trained_on: Any = None,
    episodes: int = Protocol.episodes,
    seed: int = Protocol.seed,
    task: str | None = None,
    data_options: Mapping[str, Any] | None = None,
    allow: Collection[str] = (),
    unpickle: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> list[Row]:
    """Select and score every run at every shift level; write `results.csv` and `report.html`; return the rows.

    Args:
        runs: Run folders; and with a `task`, other policies: a Stable-Baselines3 zip, a folder of them, `module:Name`,
            or a list of objects with `predict`. Each item is one set of candidates. With `data`, also a torch module
            from inputs to logits.
        out: The folder for the results.
        shifts: Levels by shift, as in `{"obstacle": [0.1, 0.2]}`. By default, the problem's own.
        shift_options: A shift's other parameters, as in `{"motor": {"motors": ["bthigh"]}}`.
        data: For classifiers, labelled data from elsewhere, or a list of such. Each is a shifted world.
        budget: What the selector may spend in each world, or a list to compare: by default 10 episodes or 16 labels.
        selector: A name, or a list to compare: by default `contenders` or `disagreement`.
        pool: For classifiers, select among all the heads and snapshots of the runs that share a problem and a seed.
        detect: For classifiers, also measure calibration and how well mistakes are found: by the default detectors,
            by those named, or by `all`.
        outliers: Inputs of no class for the detectors to find, or a list of such: data, or a built-in name.
        attributes: For the detector `prime`, a table with the columns class and attribute.
        text_model: The image-text model that reads those, by default SigLIP.
        translator: A translator's run. The report then shows which of its styles flip each classifier's predictions.
        trained_on: The run's training data again, if that was in memory or has moved. Corruptions, attacks and
            detectors read its held-out rows.
        episodes: Fresh episodes on which each policy is scored at each level.
        seed: Fixes the probes and what is scored, which are the same for every method.
        task: Another task than the one the policies were trained on.
        data_options: How to read `data` where it differs from the training data, as in `{"separator": ";"}`.
        allow: Modules that the runs may name.
        unpickle: Open Stable-Baselines3 files, which runs any code in them.
        overwrite: Replace the results of another evaluation in `out`.
        progress: Show progress bars.
    """
    if hasattr(runs, "summary"):
        raise InputError("evaluate takes the folders of runs, not loaded candidates.")
    runs = [runs] if isinstance(runs, nn.Module) else as_list(runs)
    if runs and task and all(hasattr(run, "predict") for run in runs):
        runs = [runs]
    if not runs:
        raise InputError("There is no run to evaluate.")
    protocol = Protocol(
        shifts=shifts, shift_options=shift_options, budget=budget, selector=selector, episodes=episodes, seed=seed,
        task=task, data=_sources(data), data_options=data_options, detect=detect, outliers=_sources(outliers),
        attributes=str(attributes) if attributes else None, text_model=text_model, trained_on=trained_on,
        translator=str(translator) if translator else None, allow=allow, unpickle=unpickle,
    )  # fmt: skip
    if pool:
        from smerl.studies.supervised.pooled_evaluation import pools_of

        if any(map(is_foreign, runs)):
            raise InputError("Only runs of classifiers can be pooled.")
        jobs: Sequence[Job] = pools_of(runs, protocol)
    else:
        jobs = _jobs(runs, protocol)
    request = _request(runs, protocol, jobs) | ({"pool": True} if pool else {})
    with results_folder(out, request, overwrite) as folder, progress_bars(progress) as report:
        rows = folder.write([job.run(report) for job in jobs])
        write_report(folder.path)
    return rows


def _sources(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


def _jobs(runs: Sequence[Any], protocol: Protocol) -> list[Job]:
    jobs = [make_job(run, protocol) for run in runs]
    for number, job in enumerate(jobs):  # objects go by their class's name, which sets of them may share
        if not isinstance(runs[number], str | Path) and sum(other.key[:1] == job.key[:1] for other in jobs) > 1:
            job.key = job.key._replace(variant=f"set={number}")
    seen: dict[Row, int] = {}
    for number, job in enumerate(jobs):
        if (twin := seen.setdefault(job.key, number)) != number:
            raise InputError(
                f"{runs[twin]} and {runs[number]} have the same method, settings and seed, and would count twice."
            )
    return jobs
