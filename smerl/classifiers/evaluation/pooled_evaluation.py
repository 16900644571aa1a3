"""Evaluating a choice on a few target labels, in which every head and snapshot of several runs is a candidate."""

from collections.abc import Sequence
from pathlib import Path

from smerl.classifiers.evaluation.job import TARGET_LABELS, check_protocol, run_job
from smerl.classifiers.evaluation.pool import Defaults, candidate_names, check_unspent, members_of
from smerl.classifiers.evaluation.trial import SupervisedTrial, pooled
from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.evaluation import Evaluation
from smerl.harness.folder import RunDetails
from smerl.harness.results import Row
from smerl.runs.monitor import Reporter
from smerl.runs.opening import open_record
from smerl.runs.record import RunRecord

ANY_METHOD = "any-method"
POOLED = "pooled"


def pooled_key(records: Sequence[RunRecord]) -> Row:
    """Return the name of a pool in the results, made of what its runs have in common."""
    first = records[0]
    shared = [word for word in first.variant.split() if all(word in record.variant.split() for record in records)]
    method = first.method if len({record.method for record in records}) == 1 else ANY_METHOD
    return Row(method, " ".join([*shared, POOLED]), first.problem, first.seed, checkpoint_rule=TARGET_LABELS)


def pooled_evaluations(runs: Sequence[str | Path], config: EvaluationConfig) -> list["PooledJob"]:
    """Return an evaluation for each problem and seed among `runs`."""
    groups: dict[tuple[str, int], list[str | Path]] = {}
    for run in runs:
        record = open_record(run, config.allow)
        groups.setdefault((record.problem, record.seed), []).append(run)
    return [PooledJob(group, config) for group in groups.values()]


class PooledJob(Evaluation):
    """The heads and snapshots of `runs`, which share a problem and a seed, as one set of candidates."""

    def __init__(self, runs: Sequence[str | Path], config: EvaluationConfig) -> None:
        members = members_of(runs, config.allow)
        records = [open_record(run, config.allow) for run in runs]
        self.specs = check_protocol(records[0], config)
        self.key = pooled_key(records)
        self.names: list[str] = []
        self.notes = []
        defaults, trials = Defaults(), []
        for member in members:
            evaluation = run_job(member.folder.path, member.record, config)
            check_unspent(member, evaluation.heads)
            trials.append(evaluation.trials(lambda *_, **__: None))
            self.names += candidate_names(member.record, evaluation.heads)
            defaults.add(member.record, evaluation.heads)
            self.notes += evaluation.notes
        self._trials = pooled(trials, defaults.index)
        if not self._trials[1:]:
            raise InputError("A pool is chosen from on target labels. Give labelled --data, or hold a domain out.")

    def trials(self, report: Reporter) -> list[SupervisedTrial]:
        return self._trials

    def details(self) -> RunDetails:
        return RunDetails(notes=list(dict.fromkeys(self.notes)), names=self.names)
