"""A study's two kinds of job. Each is named by what decides its result, and keeps its output in its run's folder."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from smerl.api.conditions import TASK, ConditionsReader, inputs_of, with_conditions
from smerl.api.evaluation import make_job
from smerl.api.training import PATH_SETTINGS, plan, train
from smerl.errors import InputError
from smerl.harness.conditions import Conditions
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import DataOrigin, RunRecord
from smerl.runs.variants import changed_parts, differences
from smerl.studies.assessments import read_assessment, write_assessment

Move = Callable[[str], str]
"""From an input's absolute path to another place that holds it."""


def moved(content: Any, move: Move) -> Any:
    """`content` with every absolute path in it moved."""
    if isinstance(content, Mapping):
        return {key: moved(value, move) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [moved(value, move) for value in content]
    return move(content) if isinstance(content, str) and Path(content).is_absolute() else content


def _with_moved(table: Mapping[str, Any], move: Move) -> dict[str, Any]:
    return {name: moved(x, move) if name in (*PATH_SETTINGS, "paths") else x for name, x in table.items()}


def with_files_moved(protocol: EvaluationConfig, move: Move) -> EvaluationConfig:
    names = "data", "outliers", "attributes", "text_model", "translator", "shift_options"
    return replace(protocol, **{name: moved(getattr(protocol, name), move) for name in names})


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.=_]+", "-", text.replace("[", ""))[:50].strip("-.")


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    record: RunRecord
    source: dict[str, Any]
    """`task` or `data`, as `train` takes it."""
    settings: dict[str, Any]
    key: str
    """Of all that decides the result, except the seed."""
    runs: Path
    device: str = "auto"
    threads: int = 1
    origins: Mapping[str, "TrainingJob"] = field(default_factory=dict)
    """The jobs whose runs it uses, by the setting that names each."""

    def __str__(self) -> str:
        return f"train {self.name}"

    @cached_property
    def name(self) -> str:
        record = self.record
        # A config ends with the method's own settings, which say the most.
        settings = [_slug(setting) for setting in reversed(record.variant.split())]
        shown = "_".join(settings[: sum(length <= 50 for length in accumulate(len(x) + 1 for x in settings))])
        words = record.problem.rpartition("/")[2], record.method, shown, self.key, f"seed{record.seed}"
        return "_".join(filter(None, map(_slug, words)))

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.runs / self.name)

    @property
    def needs(self) -> list["TrainingJob"]:
        return list(self.origins.values())

    @property
    def training(self) -> "TrainingJob":
        return self

    @property
    def modules(self) -> set[str]:
        return self.record.modules

    def inputs(self) -> set[str]:
        return _inputs(self)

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
        """The same job on another machine."""
        config, data = (_with_moved(table, move) for table in (self.record.config, self.record.data.to_json()))
        record, source = replace(self.record, config=config, data=DataOrigin.from_json(data)), moved(self.source, move)
        settings = _with_moved(self.settings, move)
        return replace(self, runs=runs, record=record, source=source, settings=settings, origins={})

    def restate_paths(self) -> None:
        """A run's record must say where its inputs are now: they, or the run, may have moved."""
        if self.folder.record.exists():
            held, ours = self.folder.read_record(), self.record
            config = held.config | {name: ours.config[name] for name in PATH_SETTINGS if name in ours.config}
            data = replace(held.data, paths=ours.data.paths)
            if (config, data) != (held.config, held.data):
                self.folder.write_record(replace(held, config=config, data=data))

    def __call__(self, report: Reporter) -> None:
        method, request = self.record.method, {"seed": self.record.seed, **self.source, **self.settings}
        now = plan(method, **request)  # the folder's name must not promise another run than it gets
        if now.data.checksums != self.record.data.checksums:
            raise InputError("Its data changed after the study had started.")
        if changed := changed_parts(self.record, now):
            raise InputError(f"Its {changed[0]} changed after the study had started.")
        for name in sorted(differences(now.config, self.record.config).keys() - set(PATH_SETTINGS)):
            raise InputError(f"Its worker has another default for {name}: the code differs from what was planned.")
        self.restate_paths()
        train(
            method,
            out=self.folder.path,
            device=self.device,
            threads=self.threads,
            progress=_as(self, report),
            **request,
        )


@dataclass(frozen=True, kw_only=True)
class EvaluationJob:
    training: TrainingJob
    protocol: EvaluationConfig
    key: str
    conditions: Conditions = field(default_factory=dict)
    """As they were when the study was planned."""

    def __str__(self) -> str:
        return f"evaluate {self.training.name} ({self.key[:6]})"

    @property
    def needs(self) -> list[TrainingJob]:
        return [self.training]

    @property
    def scored_tasks(self) -> dict[str, str]:
        """The planned fingerprint of the task that it plays, by its id. Empty for a classifier."""
        task = self.protocol.task or self.training.record.task
        return {task: self.conditions["common"][TASK]} if task else {}

    @property
    def file(self) -> Path:
        return self.training.folder.path / f"assessment-{self.key}.safetensors"

    @property
    def modules(self) -> set[str]:
        task = self.protocol.task or ""
        return self.training.modules | ({task.partition(":")[0]} if ":" in task else set())

    def inputs(self) -> set[str]:
        return _inputs(self)

    def done(self) -> bool:
        try:
            held = read_assessment(self.file).details.conditions
        except InputError:  # absent; or damaged, and cheap to make again
            return False
        return not held or inputs_of(held) == inputs_of(self.conditions)

    def assessment(self) -> Assessment:
        """The finished job's. One that was saved without its conditions gets today's, so that a change is noticed."""
        saved = read_assessment(self.file)
        assessment = with_conditions(saved, self.conditions)
        if not saved.details.conditions and (self.protocol.data or self.modules):
            write_assessment(self.file, assessment)
        return assessment

    def moved(self, runs: Path, move: Move) -> "EvaluationJob":
        return replace(self, training=self.training.moved(runs, move), protocol=with_files_moved(self.protocol, move))

    def __call__(self, report: Reporter) -> None:
        self.training.restate_paths()
        if inputs_of(ConditionsReader()(self.protocol, self.training.record)) != inputs_of(self.conditions):
            raise InputError("Its task or data changed after the study had started.")
        assessment = make_job(self.training.folder.path, self.protocol).run(_as(self, report))
        write_assessment(self.file, with_conditions(assessment, self.conditions))


Job = TrainingJob | EvaluationJob


def _inputs(job: Job) -> set[str]:
    """The files and folders that it reads, which are those that `moved` meets."""
    met: dict[str, str] = {}
    job.moved(Path(), lambda path: met.setdefault(path, path))
    return set(met)


def _as(job: Job, report: Reporter) -> Reporter:
    def relabelled(label: str, done: int, total: int, note: str = "") -> None:
        report(str(job), done, total, note)

    return relabelled
