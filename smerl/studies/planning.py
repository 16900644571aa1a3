"""Turning a study into jobs. Everything is checked here, before any work starts."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from itertools import chain, combinations, product
from pathlib import Path
from typing import Any

from smerl.api import training
from smerl.api.conditions import ConditionsReader
from smerl.api.fingerprints import with_fingerprints
from smerl.api.kinds import kind_of_method
from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import TABLE
from smerl.harness.shift_requests import shift_names
from smerl.harness.study_rules import NO_WARM_START, StudyRules
from smerl.harness.suites import located
from smerl.imports import search_in
from smerl.runs.checksums import digest, fingerprint
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord
from smerl.runs.variants import changed_parts, is_off, variant_text
from smerl.studies.entries import Entry, Point, pools
from smerl.studies.jobs import EvaluationJob, TrainingJob, with_files_moved
from smerl.studies.layers import check_layer, points_of, settings_for, with_paths
from smerl.studies.studyfile import LEAVE_ONE_OUT, Experiment, Layer, Study, StudyProblem

MAX_JOBS = 100_000


def plan_study(study: Study, out: Path, device: str = "auto", threads: int = 1) -> list[Entry]:
    """Check `study`, and return an entry for each of its methods and problems, with jobs that write under `out`."""
    search_in(study.path.resolve().parent)
    for number, experiment in enumerate(study.experiments, 1):
        with located(f"{study.path}, experiment {number}"):
            for layer in (experiment.layer, *(problem.layer for problem in experiment.problems)):
                check_layer(layer, experiment.methods)
    with located(study.path):
        check_layer(study.layer, [method for experiment in study.experiments for method in experiment.methods])
        _check_size(study)

    planner = _Planner(study, out.resolve() / "runs", device, threads)
    entries = []
    for number, experiment in enumerate(study.experiments, 1):
        for problem, method in product(experiment.problems, experiment.methods):
            with located(f"{study.path}, experiment {number}, {method}"):
                points_by_problem = planner.points(experiment, problem, method)
            entries += [Entry(number, experiment, key, points) for key, points in points_by_problem.items()]
    with located(study.path):
        _check_distinct_names(entries)
        _check_distinct_pools(entries)
        _check_scored_alike(entries)
    return entries


class _Planner:
    def __init__(self, study: Study, runs: Path, device: str, threads: int) -> None:
        self._study = study
        self._base = study.path.resolve().parent
        self._job = partial(TrainingJob, runs=runs, device=device, threads=threads)
        self._job_count = 0
        self._table_names: dict[str, str] = {}
        self._checksum = cache(fingerprint)
        self._read_conditions = ConditionsReader()
        self._rules_of_kind = cache(lambda kind: kind.study_rules())
        self._folders_by_key: dict[str, list[RunFolder]] = {}
        for path in runs.glob("*_seed*"):
            self._folders_by_key.setdefault(path.name.split("_")[-2], []).append(RunFolder(path))

    def points(self, experiment: Experiment, problem: StudyProblem, method: str) -> dict[str, list[Point]]:
        """The grid's points by problem. A grid over a flag such as `correlation` makes several problems."""
        rules = self._rules(method)
        source: dict[str, Any] = {"task": problem.task} if problem.data is None else {"data": problem.data}
        fixed, grid = settings_for(method, [self._study.layer, experiment.layer, problem.layer])
        leaves_out = experiment.decide == LEAVE_ONE_OUT and any(len(values) > 1 for values in grid.values())
        points: dict[str, dict[str, Point]] = {}
        for values in points_of(grid):
            requested = with_paths(fixed | values, self._base, rules)
            for settings in rules.rotation(problem.data, requested) if experiment.rotate else [requested]:
                job = self._training(experiment, method, source, settings)
                config = experiment.evaluation.allowing([*job.record.modules, *job.allow])
                kind_of_method(method).check_evaluation(job.record, config)
                _check_decision(experiment.decide, job, config, grid)
                evaluation = self._evaluation(job, config)
                left_out_config = EvaluationConfig(
                    budget=config.budget, selector=config.selector, seed=config.seed, allow=config.allow
                )
                left_out = [
                    self._evaluation(self._training(experiment, method, source, fold), left_out_config)
                    for fold in (rules.leave_one_out(method, problem.data, settings) if leaves_out else ())
                ]
                point = Point(variant_text(values), evaluation, left_out)
                points.setdefault(rules.problem_key(job.record), {}).setdefault(job.key, point)
        return {key: list(points_by_job.values()) for key, points_by_job in points.items()}

    def _rules(self, method: str) -> StudyRules:
        return self._rules_of_kind(kind_of_method(method))

    def _training(
        self, experiment: Experiment, method: str, source: dict[str, Any], settings: dict[str, Any]
    ) -> TrainingJob:
        self._job_count += len(experiment.tuning_seeds)
        if self._job_count > MAX_JOBS:  # domains and warm starts multiply the jobs that the file shows
            raise InputError(f"It asks for more than {MAX_JOBS:,} jobs, which is the limit. Shrink its grids.")
        rules = self._rules(method)
        origins = {}
        if isinstance(settings.get("start_from"), dict):
            with located("start_from"):
                origins["start_from"] = self._warm_start(experiment, method, source, settings)
        prerequisites, settings = rules.prerequisites(method, settings)
        for name, prerequisite in prerequisites.items():
            origins[name] = self._training(experiment, prerequisite.method, source, prerequisite.settings)
        settings |= {name: str(job.folder.path) for name, job in origins.items()}
        planned = {name: job.record for name, job in origins.items()}
        allow = experiment.evaluation.allow
        record = training.plan(method, planned, seed=experiment.seeds[0], allow=allow, **source | settings)
        source = rules.source(record, source)
        key = self._key(record, origins)
        return self._job(record=record, source=source, settings=settings, key=key, origins=origins, allow=allow)

    def _key(self, record: RunRecord, origins: Mapping[str, TrainingJob]) -> str:
        """The key covers the user's task, code and images. A run keyed without those stays in use until they change."""
        plain_key = _training_key(record, origins)
        parts = ["method", "model", "data", "shift", *(["task"] if ":" in record.problem else [])]
        fingerprints = {name: value for name, value in record.fingerprints.items() if name.split()[0] in parts}
        if not fingerprints:
            return plain_key
        key = digest([plain_key, fingerprints])
        if key in self._folders_by_key or plain_key not in self._folders_by_key:
            return key
        stored_records = (folder.read_record() for folder in self._folders_by_key[plain_key] if folder.record.exists())
        return key if any(changed_parts(stored, record) for stored in stored_records) else plain_key

    def _warm_start(
        self, experiment: Experiment, method: str, source: dict[str, Any], settings: dict[str, Any]
    ) -> TrainingJob:
        first_settings = dict(settings["start_from"])
        if not isinstance(first_method := first_settings.pop("method", None), str):
            raise InputError('As a table it names a method, as in start_from = { method = "rfc", steps = 1000 }.')
        rules = self._rules(first_method)
        if rules is not self._rules(method):
            raise InputError(NO_WARM_START)
        shared = rules.warm_start_settings(first_method, settings)
        check_layer(Layer(first_settings, {}), [first_method])
        job = self._training(experiment, first_method, source, shared | with_paths(first_settings, self._base, rules))
        self._check_data(job, EvaluationConfig())
        return job

    def _evaluation(self, job: TrainingJob, config: EvaluationConfig) -> EvaluationJob:
        self._check_data(job, config)
        # The order of the shifts counts, since it is the order of the rows.
        parts: list[Any] = [_in_use(vars(with_files_moved(config, self._checksum))), list(config.shifts or ())]
        if config.refit is False:  # unlike other settings that are off, it is not the default
            parts.append("no refit")
        if config.translator and (translator := RunFolder(config.translator).read_record()).modules:
            parts.append(with_fingerprints(translator).fingerprints)  # as the user's generator is written now
        key = digest(parts)
        table = job.record.fingerprints.get(TABLE)
        name = self._table_names.setdefault(table, job.record.problem) if table else ""
        conditions = self._read_conditions(config, job.record)
        return EvaluationJob(training=job, config=config, key=key, conditions=conditions, table_name=name)

    def _check_data(self, job: TrainingJob, config: EvaluationConfig) -> None:
        """Read the user's data now, so that a misspelt column stops the study and not each of its jobs."""
        if not job.done():
            self._rules(job.record.method).check_data(job.record, job.source.get("data"), job.settings, config)


def _check_size(study: Study) -> None:
    """Count the jobs without listing them, since listing a billion points would never end."""
    jobs = 0
    for experiment in study.experiments:
        seeds, tuning_seeds = len(experiment.seeds), len(experiment.tuning_seeds)
        per_point = {"none": 2 * seeds, "labels": seeds, "shifts": 2 * tuning_seeds}.get(
            experiment.decide, tuning_seeds
        )
        for problem, method in product(experiment.problems, experiment.methods):
            _, grid = settings_for(method, [study.layer, experiment.layer, problem.layer])
            jobs += 2 * seeds + (math.prod(map(len, grid.values())) - 1) * per_point
            if jobs > MAX_JOBS:
                raise InputError(f"It asks for {jobs:,} jobs or more, and the limit is {MAX_JOBS:,}. Shrink its grids.")


def _check_decision(decide: str, job: TrainingJob, config: EvaluationConfig, grid: Collection[str]) -> None:
    has_shifted_world = config.data or (config.shifts != {} and job.rules.has_shifts(job.record))
    if decide == "labels":
        _check_poolable(job)
        if not has_shifted_world:
            raise InputError('decide = "labels" needs target labels: hold a domain out, or give evaluate_on.')
    if grid and decide == "shifts" and not has_shifted_world:
        raise InputError('decide = "shifts" needs at least one shift.')
    if grid and decide == "validation":
        job.rules.check_validation_grid(grid)


def _check_poolable(job: TrainingJob) -> None:
    job.rules.check_poolable(job.record, start_is_planned="start_from" in job.origins)
    if "start_from" in job.origins:
        _check_poolable(job.origins["start_from"])


def _training_key(record: RunRecord, origins: Mapping[str, TrainingJob]) -> str:
    """A setting that is off does not count, so a later version can add one and still find its jobs done."""
    config = _in_use(record.config, "checkpoint_every")
    for name, file in kind_of_method(record.method).study_rules().run_files(config).items():
        config[name] = origins[name].key if name in origins else fingerprint(file)
    return digest([record.method, record.problem, config, _in_use(record.data.to_json(), "paths", "contents")])


def _in_use(table: Mapping[str, Any], *ignored: str) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in ignored and not is_off(value)}


def _check_distinct_names(entries: Sequence[Entry]) -> None:
    """Lines of the table that have one name must come from one training."""
    first_by_name: dict[tuple[str, ...], tuple[Entry, str]] = {}
    for entry in entries:
        for job in (point.job for point in entry.points):
            record = job.training.record
            name = record.method, record.problem, job.scored_on, record.variant, entry.tag
            first, key = first_by_name.setdefault(name, (entry, job.training.key))
            if key != job.training.key and not (first is entry and entry.contested) and not entry.pooled:
                raise InputError(
                    f"Runs of {record.method} on {record.problem} in experiments {first.number} and {entry.number} are "
                    "trained on different data, and the table could not tell them apart. Give each a `name` or a `tag`."
                )


def _check_distinct_pools(entries: Sequence[Entry]) -> None:
    first_by_name: dict[tuple[Any, ...], tuple[int, list[str]]] = {}
    for pool in chain.from_iterable(pools(entries).values()):
        jobs = [point.job.training for entry in pool for point in entry.points]
        keys = [job.key for job in jobs]
        row = jobs[0].rules.pool_key([job.record for job in jobs])
        first_number, first_keys = first_by_name.setdefault((*row[:3], pool[0].tag), (pool[0].number, keys))
        if first_keys != keys:
            raise InputError(
                f"Experiments {first_number} and {pool[0].number} pool different runs of {row.method} on "
                f"{row.problem}, and the table could not tell them apart. Give each a `tag`."
            )


def _check_scored_alike(entries: Sequence[Entry]) -> None:
    """The table compares all the lines of a problem, so every experiment must score it in the same way."""
    configs_by_problem: dict[str, dict[int, EvaluationConfig]] = {}
    for entry in entries:
        for point in entry.points:
            configs_by_problem.setdefault(point.job.scored_on, {})[entry.number] = point.job.config
    for problem, configs in configs_by_problem.items():
        for first, second in combinations(configs, 2):
            if not _scored_alike(configs[first], configs[second]):
                raise InputError(
                    f"Experiments {first} and {second} score {problem} with different episodes, seeds, "
                    "options or files of one name, and the table would compare them. Make them separate studies."
                )


def _scored_alike(first: EvaluationConfig, second: EvaluationConfig) -> bool:
    first_options, second_options = first.shift_options or {}, second.shift_options or {}
    shared_shifts = [
        name
        for name in (*first_options, *second_options)
        if all(config.shifts is None or name in shift_names(config.shifts) for config in (first, second))
    ]
    has_namesakes = any(a != b and Path(a).stem == Path(b).stem for a, b in product(first.data, second.data))
    return (
        (first.episodes, first.seed) == (second.episodes, second.seed)
        and all(first_options.get(name) == second_options.get(name) for name in shared_shifts)
        and not has_namesakes
        and (first.data_options == second.data_options or not set(first.data) & set(second.data))
    )
