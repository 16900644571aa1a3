"""A study's two kinds of job. Each is named by what decides its result, and keeps its output in its run's folder."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from smerl.api.conditions import CODE, TASK, ConditionsReader, inputs_of, with_conditions
from smerl.api.evaluation import make_evaluation
from smerl.api.kinds import kind_of_run
from smerl.api.training import plan, train
from smerl.cores import using_cores
from smerl.errors import InputError
from smerl.harness.conditions import Conditions
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment
from smerl.harness.study_rules import StudyRules
from smerl.learning.devices import on_device
from smerl.runs.checksums import digest
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import RunRecord
from smerl.runs.variants import changed_parts, differences
from smerl.studies.assessments import read_assessment, write_assessment

Move = Callable[[str], str]
"""Maps an input's absolute path to another place that holds the same contents."""


def moved(content: Any, move: Move) -> Any:
    """`content` with every absolute path in it moved."""
    if isinstance(content, Mapping):
        return {key: moved(value, move) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [moved(value, move) for value in content]
    return move(content) if isinstance(content, str) and Path(content).is_absolute() else content


def with_files_moved(config: EvaluationConfig, move: Move) -> EvaluationConfig:
    """`config` with the path of every file that it reads moved."""
    names = "data", "outliers", "attributes", "text_model", "translator", "shift_options"
    return replace(config, **{name: moved(getattr(config, name), move) for name in names})


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.=_]+", "-", text.replace("[", ""))[:50].strip("-.")


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """Trains one run, in the folder `runs / name`."""

    record: RunRecord
    source: dict[str, Any]
    """`task` or `data`, as `train` takes it."""
    settings: dict[str, Any]
    key: str
    """A digest of everything that decides the result, except the seed."""
    runs: Path
    device: str = "auto"
    threads: int = 1
    origins: Mapping[str, "TrainingJob"] = field(default_factory=dict)
    """The jobs whose runs it uses, by the setting that names each."""
    allow: Collection[str] = ()
    """The user's modules that the stored runs in its settings may name."""

    def __str__(self) -> str:
        return f"train {self.name}"

    @cached_property
    def name(self) -> str:
        record = self.record
        # A config ends with the method's settings, which say the most.
        settings = [_slug(setting) for setting in reversed(record.variant.split())]
        shown = "_".join(settings[: sum(length <= 50 for length in accumulate(len(s) + 1 for s in settings))])
        words = record.problem.rpartition("/")[2], record.method, shown, self.key, f"seed{record.seed}"
        return "_".join(filter(None, map(_slug, words)))

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.runs / self.name)

    @property
    def rules(self) -> StudyRules:
        return kind_of_run(self.record).study_rules()

    @property
    def needs(self) -> list["TrainingJob"]:
        return list(self.origins.values())

    @property
    def training(self) -> "TrainingJob":
        return self

    @property
    def modules(self) -> set[str]:
        """The user's modules that a worker must import, including those of the runs that this one uses."""
        return self.record.modules.union(self.allow, *(job.modules for job in self.needs))

    def done(self) -> bool:
        if not all(path.exists() for path in (self.folder.record, self.folder.weights, self.folder.summary)):
            return False
        try:  # someone may have extended it by hand
            return self.folder.read_record().config.get("steps") == self.record.config["steps"]
        except InputError:  # the job will say so
            return False

    def with_seed(self, seed: int) -> "TrainingJob":
        origins = {name: job.with_seed(seed) for name, job in self.origins.items()}
        paths = {name: str(job.folder.path) for name, job in origins.items()}
        record = replace(self.record, seed=seed, config=self.record.config | paths)
        return replace(self, origins=origins, record=record, settings=self.settings | paths)

    def moved(self, runs: Path, move: Move) -> "TrainingJob":
        """The same job on another machine, which keeps runs in `runs` and inputs where `move` says."""
        config, settings = (
            {name: moved(value, move) if name in self.rules.path_settings else value for name, value in table.items()}
            for table in (self.record.config, self.settings)
        )
        data = replace(self.record.data, paths=moved(self.record.data.paths, move))
        record = replace(self.record, config=config, data=data)
        return replace(self, runs=runs, record=record, source=moved(self.source, move), settings=settings, origins={})

    def restate_paths(self) -> None:
        """Make the stored record say where the run's inputs are now, since they or the run may have moved."""
        if self.folder.record.exists():
            stored = self.folder.read_record()
            paths = {name: value for name, value in self.record.config.items() if name in self.rules.path_settings}
            data = replace(stored.data, paths=self.record.data.paths)
            if (restated := replace(stored, config=stored.config | paths, data=data)) != stored:
                self.folder.write_record(restated)

    def __call__(self, report: Reporter) -> None:
        request = {"seed": self.record.seed, "allow": self.allow, **self.source, **self.settings}
        now = plan(self.record.method, **request)  # the folder's name must not promise another run than it gets
        if now.data.checksums != self.record.data.checksums:
            raise InputError("Its data changed after the study had started.")
        if changed := changed_parts(self.record, now):
            raise InputError(f"Its {changed[0]} changed after the study had started.")
        if changed := sorted(differences(now.config, self.record.config).keys() - set(self.rules.path_settings)):
            raise InputError(f"Its worker has another default for {changed[0]}, so its code is not as planned.")
        self.restate_paths()
        report = _labelled(self, report)
        train(now.method, out=self.folder.path, device=self.device, threads=self.threads, progress=report, **request)


@dataclass(frozen=True, kw_only=True)
class EvaluationJob:
    """Evaluates the run of one training job, and keeps the assessment in that run's folder."""

    training: TrainingJob
    config: EvaluationConfig
    key: str
    conditions: Conditions = field(default_factory=dict)
    """What the scores depend on, as it was when the study was planned."""
    table_name: str = ""
    """If the run's data is a table, the study's one name for it, in whichever formats the study has it."""

    def __str__(self) -> str:
        return f"evaluate {self.training.name} ({self.key[:6]})"

    @property
    def needs(self) -> list[TrainingJob]:
        return [self.training]

    @property
    def scored_on(self) -> str:
        """The problem that its results name."""
        return self.config.task or self.table_name or self.training.record.problem

    @property
    def planned_fingerprints(self) -> dict[str, str]:
        """The fingerprints of the task that it plays and of the user's shifts, selectors and detectors, by name."""
        common = self.conditions["common"]
        code = {label.split()[-1]: value for label, value in common.items() if label.startswith(f"{CODE} ")}
        task = self.config.task or self.training.record.task
        return (code | {task: common[TASK]}) if task else code

    @property
    def file(self) -> Path:
        return self.training.folder.path / f"assessment-{self.key}.safetensors"

    @property
    def modules(self) -> set[str]:
        return self.training.modules | self.config.modules

    def done(self) -> bool:
        try:
            stored = read_assessment(self.file).details.conditions
        except InputError:  # absent; or damaged, and cheap to make again
            return False
        return not stored or inputs_of(stored) == inputs_of(self.conditions)

    def assessment(self) -> Assessment:
        """The saved assessment. If it has no conditions it gets today's, so that a later change is noticed."""
        saved = read_assessment(self.file)
        assessment = with_conditions(saved, self.conditions)
        if not saved.details.conditions and (self.config.data or self.modules):
            write_assessment(self.file, assessment)
        return assessment

    def moved(self, runs: Path, move: Move) -> "EvaluationJob":
        return replace(self, training=self.training.moved(runs, move), config=with_files_moved(self.config, move))

    def __call__(self, report: Reporter) -> None:
        self.training.restate_paths()
        if inputs_of(ConditionsReader()(self.config, self.training.record)) != inputs_of(self.conditions):
            raise InputError("Its task, data or code changed after the study had started.")
        with on_device(self.training.device), using_cores(self.training.threads):
            assessment = make_evaluation(self.training.folder.path, self.config).run(_labelled(self, report))
        write_assessment(self.file, with_conditions(assessment, self.conditions))


Job = TrainingJob | EvaluationJob


def align(jobs: list[EvaluationJob]) -> None:
    """Evaluate again, together, the runs of a problem that have left out different rows of the given data."""
    rivals: dict[str, dict[str, EvaluationJob]] = {}
    for job in jobs:
        if job.config.data:
            rivals.setdefault(digest([job.scored_on, job.config.data, job.config.data_options]), {})[str(job)] = job
    for group in (list(by_name.values()) for by_name in rivals.values()):
        outcomes = (outcome for job in group for outcome in job.assessment().outcomes)
        sizes = {(x.rows[0].shift, x.rows[0].level, x.scores.shape[1]) for x in outcomes}
        if len(sizes) > len({size[:2] for size in sizes}):
            with on_device(group[0].training.device):
                evaluations = [make_evaluation(job.training.folder.path, job.config) for job in group]
                for job, evaluation in zip(group, evaluations, strict=True):
                    evaluation.share_rows(evaluations)
                    write_assessment(job.file, with_conditions(evaluation.run(lambda *_, **__: None), job.conditions))


def input_paths(job: Job) -> set[str]:
    """The files and folders that `job` reads, which are those that it would move."""
    paths: dict[str, str] = {}
    job.moved(Path(), lambda path: paths.setdefault(path, path))
    return set(paths)


def _labelled(job: Job, report: Reporter) -> Reporter:
    return lambda label, done, total, note="": report(str(job), done, total, note)
