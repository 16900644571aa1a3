"""What an evaluation's scores depend on, in the form that `smerl.harness.conditions` compares."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from smerl.api.fingerprints import task_fingerprint
from smerl.api.kinds import kind_of_run
from smerl.classifiers.data.problems import names_of_sources
from smerl.classifiers.data.splitting.contents import content_checksum
from smerl.classifiers.detection.outliers import is_builtin
from smerl.harness.conditions import EPISODES, SEED, Conditions
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment
from smerl.runs.checksums import digest, fingerprint
from smerl.runs.files import plain, short_path
from smerl.runs.record import RunRecord

TASK = "versions of the task (its robot, reward or registration)"


class ConditionsReader:
    """It reads each task and each data set once, however many runs are scored on it."""

    def __init__(self) -> None:
        self._known: dict[tuple[Callable[[Any], str], Any], str] = {}

    def __call__(self, protocol: EvaluationConfig, record: RunRecord | None) -> Conditions:
        """`record` is None for candidates that are not a run of smerl's."""
        common: dict[str, Any] = {SEED: protocol.seed}
        if task := protocol.task or (record.task if record else None):
            common |= {EPISODES: protocol.episodes, TASK: self._once(task_fingerprint, task)}
        if record:
            common |= _of_training(record)
        elif protocol.data:
            common["held-out rows"] = self._once(content_checksum, protocol.data[0])
        for source in (source for source in protocol.outliers if not is_builtin(source)):
            common[f"outliers named {names_of_sources([source])[0]}"] = self._once(content_checksum, source)
        if protocol.attributes:
            common["attributes"] = digest([self._once(fingerprint, protocol.attributes), protocol.text_model])
        data = {
            name: {
                "contents": self._once(content_checksum, source),
                "path": short_path(Path(source).resolve()) if _is_path(source) else None,
                "options": protocol.data_options or {},
            }
            for name, source in zip(names_of_sources(protocol.data), protocol.data, strict=True)
        }
        return plain({"common": common, "options": protocol.shift_options or {}, "data": data})

    def _once(self, read: Callable[[Any], str], source: Any) -> str:
        key = read, str(source) if _is_path(source) else id(source)
        if key not in self._known:
            self._known[key] = read(source)
        return self._known[key]


def _is_path(source: Any) -> bool:
    return isinstance(source, str | Path)


def _of_training(record: RunRecord) -> dict[str, str]:
    """What a run's names leave open, so that runs which differ in it would count as seeds of one method."""
    found = {}
    for part, name in (("method", record.method), ("model", record.config.get("model"))):
        if part in record.fingerprints:
            found[f"code of {name}"] = record.fingerprints[part]
    return found | kind_of_run(record).conditions(record)


def inputs_of(conditions: Conditions) -> str:
    """A checksum of the tasks and data behind `conditions`, wherever those lie."""
    common = {name: value for name, value in conditions["common"].items() if name.startswith((TASK, "outliers"))}
    return digest([common, [data["contents"] for data in conditions["data"].values()]])


def with_conditions(assessment: Assessment, conditions: Conditions) -> Assessment:
    return replace(assessment, details=replace(assessment.details, conditions=conditions))
