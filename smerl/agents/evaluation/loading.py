"""Opening a run's policies."""

from dataclasses import replace

from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.summary import OnlineSummary
from smerl.agents.offline.summary import Candidate, OfflineSummary
from smerl.errors import InputError, check_number
from smerl.runs.files import read_json, reading
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord


def open_policies(folder: RunFolder, task: str) -> Policies:
    """Open the policies of the run in `folder`, whose modules the user has allowed."""
    record = folder.read_record()
    policies = replace(Policies.read(folder.weights, record), task=task, folder=folder.path.resolve(), record=record)
    if folder.summary.exists():
        with reading(folder.summary):
            content = read_json(folder.summary)
            if "candidates" in content:
                candidates = [Candidate(**fields) for fields in content["candidates"]]
                policies.summary = OfflineSummary(**content | {"candidates": candidates})
            else:
                policies.summary = OnlineSummary(**content)
                check_number(f"The returns in {folder.summary}", policies.summary.minimum)
    return policies


def task_for(record: RunRecord, requested: str | None) -> str:
    """Return the task to play: the one `requested`, or else the run's own."""
    if not (task := requested or record.task):
        raise InputError(
            f"The logs {record.problem} name no registered task. Give one with --task, or in a study, evaluate_task."
        )
    return task
