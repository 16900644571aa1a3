"""From a study to its jobs. Everything is checked here, before any work starts."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from itertools import chain, combinations, product
from pathlib import Path
from typing import Any

from smerl.api import training
from smerl.api.conditions import ConditionsReader
from smerl.api.kinds import kind_of_run
from smerl.classifiers.config import ARCHITECTURE
from smerl.classifiers.data.examples import Problem
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.data.sources import Reader
from smerl.classifiers.data.spec import FEATURE_FLAGS, DataSpec
from smerl.classifiers.evaluation.job import has_shifts
from smerl.classifiers.evaluation.pool import PooledRun, check_unspent
from smerl.classifiers.evaluation.pooled_evaluation import pooled_key
from smerl.classifiers.generators.use import generator_settings
from smerl.classifiers.loading import open_finished
from smerl.classifiers.method import Need
from smerl.classifiers.shifts.stresses import STRESSES
from smerl.classifiers.training.assembly import check_needs
from smerl.classifiers.training.run import RUN_SETTINGS
from smerl.errors import InputError, unknown
from smerl.harness.config import EvaluationConfig, shift_names
from smerl.imports import search_in
from smerl.registry import METHODS
from smerl.runs.checksums import digest, fingerprint
from smerl.runs.folder import RunFolder
from smerl.runs.record import Kind, RunRecord
from smerl.runs.variants import changed_parts, is_off, variant_text
from smerl.settings import names_of, updated
from smerl.studies import studyfile
from smerl.studies.domains import Domains, holding_out
from smerl.studies.entries import Entry, Point, pools
from smerl.studies.jobs import EvaluationJob, Move, TrainingJob, with_files_moved
from smerl.studies.layers import check_layer, points_of, settings_for, with_paths
from smerl.studies.studyfile import LEAVE_ONE_OUT, Experiment, Study, located

MAX_JOBS = 100_000


def plan_study(study: Study, out: Path, device: str = "auto", threads: int = 1) -> list[Entry]:
    search_in(study.path.resolve().parent)
    for number, experiment in enumerate(study.experiments, 1):
        with located(f"{study.path}, experiment {number}"):
            for layer in (experiment.layer, *(problem.layer for problem in experiment.problems)):
                check_layer(layer, experiment.methods)
    with located(study.path):
        check_layer(study.layer, list(dict.fromkeys(m for e in study.experiments for m in e.methods)))
        _check_size(study)

    planner, entries = _Planner(study, out.resolve() / "runs", device, threads), []
    for number, experiment in enumerate(study.experiments, 1):
        for problem, method in product(experiment.problems, experiment.methods):
            with located(f"{study.path}, experiment {number}, {method}"):
                rivals = planner.rivals(experiment, problem, method)
            entries += [Entry(number, experiment, key, points) for key, points in rivals.items()]
    with located(study.path):
        _check_distinct(entries)
    return entries


class _Planner:
    def __init__(self, study: Study, runs: Path, device: str, threads: int) -> None:
        self._study, self._base = study, study.path.resolve().parent
        self._job = partial(TrainingJob, runs=runs, device=device, threads=threads)
        self._checksum, self._check_data, self._domains = cache(fingerprint), _DataCheck(), Domains()
        self._count, self._read_conditions = 0, ConditionsReader()
        self._existing: dict[str, list[RunFolder]] = {}
        for path in runs.glob("*_seed*"):
            self._existing.setdefault(path.name.split("_")[-2], []).append(RunFolder(path))

    def rivals(self, experiment: Experiment, problem: studyfile.StudyProblem, method: str) -> dict[str, list[Point]]:
        """By problem: a grid over a flag such as `correlation` makes several, whose scores must not compete."""
        source: dict[str, Any] = {"task": problem.task} if problem.data is None else {"data": problem.data}
        fixed, grid = settings_for(method, [self._study.layer, experiment.layer, problem.layer])
        rivals: dict[str, dict[str, Point]] = {}
        for point in points_of(grid):
            given = with_paths(fixed | point, self._base)
            turns = self._domains.to_hold_out(method, problem.data, given) if experiment.rotate else ()
            for settings in [holding_out(given, domain) for domain in turns] or [given]:
                job = self._training(experiment, method, source, settings)
                protocol = _checked(experiment, job, grid)
                self._check_data(job, protocol)
                stand_ins = []
                if experiment.decide == LEAVE_ONE_OUT and any(values[1:] for values in grid.values()):
                    inside = EvaluationConfig(
                        budget=protocol.budget, selector=protocol.selector, seed=protocol.seed, allow=protocol.allow
                    )
                    for domain in self._domains.to_leave_out(method, problem.data, settings):
                        other = self._training(experiment, method, source, settings | {"leave_out": domain})
                        self._check_data(other, inside)
                        stand_ins.append(self._evaluation(other, inside))
                own = Point(variant_text(point), self._evaluation(job, protocol), stand_ins)
                rivals.setdefault(_problem_key(job.record), {}).setdefault(job.key, own)
        return {key: list(points.values()) for key, points in rivals.items()}

    def _training(
        self, experiment: Experiment, method: str, source: dict[str, Any], settings: dict[str, Any]
    ) -> TrainingJob:
        self._count += len(experiment.tuning_seeds)
        if self._count > MAX_JOBS:  # domains and starts multiply the jobs that the file shows
            raise InputError(f"It asks for more than {MAX_JOBS:,} jobs, which is the limit. Shrink its grids.")
        kind, origins = METHODS[method], {}
        if isinstance(start := settings.get("start_from"), dict):
            with located("start_from"):
                origins["start_from"] = self._origin(experiment, method, source, settings, dict(start))
        if kind.kind is Kind.SUPERVISED and kind.generator and not settings.get("generator"):  # so that runs share it
            origins["generator"] = self._training(experiment, kind.generator, source, generator_settings(settings))
            settings = settings | {"generator_steps": None}
        settings = settings | {name: str(job.folder.path) for name, job in origins.items()}
        planned = {name: job.record for name, job in origins.items()}
        record = training.plan(method, planned, seed=experiment.seeds[0], **source | settings)
        if record.kind is Kind.OFFLINE:  # an id in this machine's store must travel as a path
            source = {"data": record.data.paths["data"][0]}
        key = self._key(record, origins)
        return self._job(record=record, source=source, settings=settings, key=key, origins=origins)

    def _key(self, record: RunRecord, origins: Mapping[str, TrainingJob]) -> str:
        """It covers the user's task, code and images. Runs named without those stay in use until those change."""
        plain_key = _training_key(record, origins)
        parts = ["method", "model", "data", *(["task"] if ":" in record.problem else [])]
        fingerprints = {name: value for name, value in record.fingerprints.items() if name in parts}
        if not fingerprints:
            return plain_key
        key, older = digest([plain_key, fingerprints]), self._existing.get(plain_key, [])
        if key in self._existing or not older:
            return key
        records = (folder.read_record() for folder in older if folder.record.exists())
        return key if any(changed_parts(held, record) for held in records) else plain_key

    def _origin(
        self, experiment: Experiment, method: str, source: dict[str, Any], settings: dict[str, Any], own: dict[str, Any]
    ) -> TrainingJob:
        """It has the data's flags and the architecture of the run that starts from it."""
        if not isinstance(first := own.pop("method", None), str):
            raise InputError('As a table it names a method, as in start_from = { method = "rfc", steps = 1000 }.')
        if not all(METHODS[name].kind is Kind.SUPERVISED for name in (first, method)):
            raise InputError("Only classifiers can start from a run of the same study. Give a run's folder.")
        check_layer(studyfile.Layer(own, {}), [first])
        shared = {name: x for name, x in settings.items() if name in (*ARCHITECTURE, *names_of(DataSpec))}
        if Need.TARGET not in METHODS[first].needs:
            shared.pop("target_corruption", None)
        job = self._training(experiment, first, source, shared | with_paths(own, self._base))
        self._check_data(job, EvaluationConfig())
        return job

    def _evaluation(self, job: TrainingJob, protocol: EvaluationConfig) -> EvaluationJob:
        key, conditions = _protocol_key(protocol, self._checksum), self._read_conditions(protocol, job.record)
        return EvaluationJob(training=job, protocol=protocol, key=key, conditions=conditions)


def _check_size(study: Study) -> None:
    """By counting alone, since listing a billion points would never end."""
    jobs = 0
    for experiment in study.experiments:
        seeds, tuning = len(experiment.seeds), len(experiment.tuning_seeds)
        for problem, method in product(experiment.problems, experiment.methods):
            _, grid = settings_for(method, [study.layer, experiment.layer, problem.layer])
            rivals = math.prod(map(len, grid.values())) - 1
            jobs += 2 * seeds + rivals * {"none": 2 * seeds, "labels": seeds, "shifts": 2 * tuning}.get(
                experiment.decide, tuning
            )
            if jobs > MAX_JOBS:
                raise InputError(f"It asks for {jobs:,} jobs or more, and the limit is {MAX_JOBS:,}. Shrink its grids.")


def _check_poolable(job: TrainingJob) -> None:
    if job.record.kind is not Kind.SUPERVISED or job.record.data.flags.get("regression"):
        raise InputError('decide = "labels" is for classifiers.')
    if Need.TARGET_LABELS in METHODS[job.record.method].needs:
        raise InputError(f"{job.record.method} has spent target labels already, so it cannot be pooled.")
    if "start_from" in job.origins:
        _check_poolable(job.origins["start_from"])
    elif start := job.record.config["start_from"]:
        origin = PooledRun(RunFolder(start), RunFolder(start).read_record())
        check_unspent(origin, open_finished(*origin))


def _checked(experiment: Experiment, job: TrainingJob, grid: Collection[str]) -> EvaluationConfig:
    record = job.record
    protocol = experiment.protocol.allowing(record.modules)
    kind_of_run(record).check_evaluation(record, protocol)
    lacks_shifts = protocol.shifts == {} or (record.kind is Kind.SUPERVISED and not has_shifts(record))
    if experiment.decide == "labels":
        _check_poolable(job)
        if lacks_shifts and not protocol.data:
            raise InputError('decide = "labels" needs target labels: hold a domain out, or give evaluate_on.')
    if grid and experiment.decide == "shifts" and lacks_shifts and not protocol.data:
        raise InputError('decide = "shifts" needs at least one shift.')
    if record.kind is Kind.OFFLINE and grid and experiment.decide == "validation":
        raise InputError(
            "An offline run has no return to decide a grid by. To choose on the budget of episodes, move the grid "
            'to config.over; to report every point, use decide = "none".'
        )
    if {"shifts", "shift_options"} & {*grid} and experiment.decide == "validation":
        raise InputError('Runs in different worlds cannot compete on their own returns. Use decide = "none".')
    if "checkpoint" in grid and experiment.decide == "validation":
        raise InputError('Checkpoint rules score on different scales, so they cannot compete. Use decide = "none".')
    return protocol


class _DataCheck:
    """Reads the user's own data, so that a misspelt column stops the study and not each of its jobs."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[Problem, DataSpec]] = {}  # one at a time, since it may be large
        self._read: set[str] = set()

    def __call__(self, job: TrainingJob, protocol: EvaluationConfig) -> None:
        record = job.record
        if record.kind is not Kind.SUPERVISED or record.data.builtin or job.done():
            return
        request = DataRequest(job.source["data"], {k: x for k, x in job.settings.items() if k not in record.config})
        if (key := digest(record.data.to_json())) not in self._latest:
            self._latest = {key: request.load()}
        problem, spec = self._latest[key]
        needs = METHODS[record.method].needs
        check_needs(record.method, needs, record.config["checkpoint"], problem, request.offered)
        for name in (name for name in protocol.shifts or () if name not in (*problem.shifts, *STRESSES)):
            raise unknown("shift", name, problem.shifts)
        for source in protocol.data:
            if (seen := digest([key, source, protocol.data_options])) not in self._read:
                Reader(updated(spec, protocol.data_options or {}), getattr(problem.train.inputs, "names", [])).labelled(
                    source
                )
                self._read.add(seen)


def _problem_key(record: RunRecord) -> str:
    """By all that changes the scored rows, which a `name` can hide."""
    others = *FEATURE_FLAGS, "paths", "checksums", "contents", "origin", "generator_weights"
    return digest(
        [record.problem, {name: value for name, value in record.data.to_json().items() if name not in others}]
    )


def _training_key(record: RunRecord, origins: Mapping[str, TrainingJob]) -> str:
    """A setting that is off does not count, so a later version can add one and still find its jobs done."""
    config = _in_use(record.config, "checkpoint_every")
    if isinstance(config.get("reference"), str):
        config["reference"] = fingerprint(RunFolder(config["reference"]).summary)
    for name in filter(config.get, RUN_SETTINGS):
        config[name] = origins[name].key if name in origins else fingerprint(RunFolder(config[name]).weights)
    return digest([record.method, record.problem, config, _in_use(record.data.to_json(), "paths", "contents")])


def _in_use(table: Mapping[str, Any], *ignored: str) -> dict[str, Any]:
    return {name: x for name, x in table.items() if name not in ignored and not is_off(x)}


def _protocol_key(protocol: EvaluationConfig, checksum: Move) -> str:
    """The order of the shifts counts, since it is the order of the rows."""
    return digest([_in_use(vars(with_files_moved(protocol, checksum))), list(protocol.shifts or ())])


def _check_distinct(entries: Sequence[Entry]) -> None:
    """A problem's lines are compared, so all must be scored alike; and lines of one name must be one training."""
    scorings: dict[str, dict[int, EvaluationConfig]] = {}
    trainings: dict[tuple[str, ...], tuple[Entry, str]] = {}
    for entry, job in [(own, point.job) for own in entries for point in own.points]:
        record = job.training.record
        scored_on = job.protocol.task or record.problem
        scorings.setdefault(scored_on, {})[entry.number] = job.protocol
        line = record.method, record.problem, scored_on, record.variant, entry.tag
        first, key = trainings.setdefault(line, (entry, job.training.key))
        if key != job.training.key and not (first is entry and entry.contested) and not entry.pooled:
            raise InputError(
                f"Runs of {record.method} on {record.problem} in experiments {first.number} and {entry.number} are "
                "trained on different data, and the table could not tell them apart. Give each a `name` or a `tag`."
            )
    _check_pools_distinct(entries)
    for problem, protocols in scorings.items():
        for (first_number, ours), (second_number, theirs) in combinations(protocols.items(), 2):
            if not _scored_alike(ours, theirs):
                raise InputError(
                    f"Experiments {first_number} and {second_number} score {problem} with different episodes, seeds, "
                    "options or files of one name, and the table would compare them. Make them separate studies."
                )


def _check_pools_distinct(entries: Sequence[Entry]) -> None:
    lines: dict[tuple[Any, ...], tuple[int, list[str]]] = {}
    for group in chain.from_iterable(pools(entries).values()):
        jobs, entry = [point.job.training for own in group for point in own.points], group[0]
        line, keys = (*pooled_key([job.record for job in jobs])[:3], entry.tag), [job.key for job in jobs]
        if (first := lines.setdefault(line, (entry.number, keys)))[1] != keys:
            raise InputError(
                f"Experiments {first[0]} and {entry.number} pool different runs of {line[0]} on {line[2]}, and the "
                "table could not tell them apart. Give each a `tag`."
            )


def _scored_alike(ours: EvaluationConfig, theirs: EvaluationConfig) -> bool:
    options = [protocol.shift_options or {} for protocol in (ours, theirs)]
    names = *options[0], *options[1]
    shared = [name for name in names if all(p.shifts is None or name in shift_names(p.shifts) for p in (ours, theirs))]
    namesakes = any(a != b and Path(a).stem == Path(b).stem for a, b in product(ours.data, theirs.data))
    return (
        (ours.episodes, ours.seed) == (theirs.episodes, theirs.seed)
        and all(options[0].get(name) == options[1].get(name) for name in shared)
        and not namesakes
        and (ours.data_options == theirs.data_options or not set(ours.data) & set(theirs.data))
    )
