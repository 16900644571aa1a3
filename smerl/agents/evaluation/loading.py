"""Opening a run's policies."""

from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.summary import OnlineSummary
from smerl.agents.offline.summary import Candidate, OfflineSummary
from smerl.errors import InputError, check_number
from smerl.runs.files import read_json, reading
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord


def open_policies(folder: RunFolder, task: str) -> Policies:
    policies = Policies.read(folder.weights)
    policies.task = task
    if folder.summary.exists():
        with reading(folder.summary):
            content = read_json(folder.summary)
            if "candidates" in content:
                candidates = [Candidate(**own) for own in content["candidates"]]
                policies.summary = OfflineSummary(**content | {"candidates": candidates})
            else:
                policies.summary = OnlineSummary(**content)
                check_number(f"The returns in {folder.summary}", policies.summary.minimum)
    return policies


def task_for(record: RunRecord, given: str | None) -> str:
    """The task to play: the one given, or else the run's own."""
    if not (task := given or record.task):
        raise InputError(
            f"The logs {record.problem} name no registered task. Give one with --task, or in a study, evaluate_task."
        )
    return task
