"""The kinds of run that train policies: online, on a task, and offline, from logged episodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.evaluation import Evaluation
from smerl.harness.kind import RunKind, TrainingPlan, TrainingRequest
from smerl.harness.selection.saved import Selection, SelectionRequest
from smerl.harness.study_rules import StudyRules
from smerl.registry import METHODS
from smerl.runs.checksums import digest
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord


class PolicyKind(RunKind):
    """However policies were trained, they load, play and export alike."""

    def load(self, folder: RunFolder, record: RunRecord) -> Any:
        from smerl.agents.evaluation.policies import open_policies

        return open_policies(folder, record)

    def check_evaluation(self, record: RunRecord, config: EvaluationConfig) -> None:
        from smerl.agents.evaluation.evaluating import check_alike, check_config, task_for

        task = task_for(record, config.task)
        check_alike(record.task or task, task)
        check_config(task, METHODS[record.method].Config(**record.config).policies, config)

    def evaluation(self, folder: RunFolder, record: RunRecord, config: EvaluationConfig) -> Evaluation:
        from smerl.agents.evaluation.evaluating import evaluation_of_run

        return evaluation_of_run(folder.path, record, config)

    def pooled_evaluations(self, runs: Sequence[Any], config: EvaluationConfig) -> Sequence[Evaluation]:
        from smerl.agents.external.pool import pooled_evaluation

        return [pooled_evaluation(runs, config)]

    def selection(self, runs: Sequence[Path], request: SelectionRequest) -> Selection:
        from smerl.agents.evaluation.selection import PolicySelection

        return PolicySelection(runs, request)

    def export(self, candidates: Any, folder: RunFolder, path: Path) -> list[str]:
        from smerl.agents.export import export_policies

        return export_policies(candidates, path)


class OnlineKind(PolicyKind):
    """Policies that learn by playing a task."""

    def plan(self, request: TrainingRequest) -> TrainingPlan:
        from smerl.agents.training.run import OnlineTraining

        if request.task is None or request.data is not None:
            raise InputError(f"{request.name} is a control method: give it a --task, and no --data.")
        return OnlineTraining(request.name, request.method, request.task, request.seed, request.settings)

    def default_configs(self, method: Any, task: str | None = None, data: Any = None) -> list[Any]:
        from smerl.agents.defaults import default_config

        return [default_config(method, task or "")]

    def study_rules(self) -> StudyRules:
        from smerl.agents.study_rules import PolicyStudyRules

        return PolicyStudyRules()

    def validation_score(self, summary: Mapping[str, Any]) -> float:
        return fmean(summary["returns"])


class OfflineKind(PolicyKind):
    """Policies that learn from logged episodes, and play none."""

    def plan(self, request: TrainingRequest) -> TrainingPlan:
        from smerl.agents.offline.run import OfflineTraining

        if request.data is None:
            raise InputError(f"{request.name} is an offline method: give it logs with --data.")
        return OfflineTraining(request.name, request.method, request.data, request.task, request.seed, request.settings)

    def default_configs(self, method: Any, task: str | None = None, data: Any = None) -> list[Any]:
        from smerl.agents.offline.defaults import default_config, task_of_logs

        return [default_config(method, task_of_logs(data, task))]

    def setting_names(self, method: Any) -> list[str]:
        return [*super().setting_names(method), "task"]

    def study_rules(self) -> StudyRules:
        from smerl.agents.study_rules import OfflineStudyRules

        return OfflineStudyRules()

    def conditions(self, record: RunRecord) -> dict[str, str]:
        return {f"logs named {record.data.logs}": digest(record.data.checksums["data"])}
