"""Evaluating a choice on a few target labels, in which every head and snapshot of several runs is a candidate."""

from collections.abc import Sequence
from pathlib import Path

from smerl.classifiers.evaluation.job import TARGET_LABELS, assessed, check_protocol, run_job
from smerl.classifiers.evaluation.pool import Defaults, candidate_names, check_unspent, members_of
from smerl.classifiers.evaluation.trial import pooled
from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment, RunDetails
from smerl.harness.results import Row
from smerl.runs.monitor import Reporter
from smerl.runs.opening import open_record
from smerl.runs.record import RunRecord

ANY_METHOD, POOLED = "any-method", "pooled"


def pooled_key(records: Sequence[RunRecord]) -> Row:
    """Named by what the runs have in common."""
    first = records[0]
    shared = [word for word in first.variant.split() if all(word in record.variant.split() for record in records)]
    method = first.method if len({record.method for record in records}) == 1 else ANY_METHOD
    return Row(method, " ".join([*shared, POOLED]), first.problem, first.seed, checkpoint_rule=TARGET_LABELS)


def pools_of(runs: Sequence[str | Path], protocol: EvaluationConfig) -> list["PooledJob"]:
    """One for each problem and seed."""
    groups: dict[tuple[str, int], list[str | Path]] = {}
    for run in runs:
        record = open_record(run, protocol.allow)
        groups.setdefault((record.problem, record.seed), []).append(run)
    return [PooledJob(own, protocol) for own in groups.values()]


class PooledJob:
    def __init__(self, runs: Sequence[str | Path], protocol: EvaluationConfig) -> None:
        members, trials = members_of(runs, protocol.allow), []
        records = [open_record(run, protocol.allow) for run in runs]
        self.rules = check_protocol(records[0], protocol)
        self.key, self.protocol, self.names, self.notes = pooled_key(records), protocol, list[str](), list[str]()
        defaults = Defaults()
        for member in members:
            job = run_job(member.folder.path, member.record, protocol)
            check_unspent(member, job.heads)
            trials.append(job.trials(lambda *_, **__: None))
            self.names += candidate_names(member.record, job.heads)
            defaults.add(member.record, job.heads)
            self.notes += job.notes
        self.trials = pooled(trials, defaults.index)
        if not self.trials[1:]:
            raise InputError("A pool is chosen from on target labels. Give labelled --data, or hold a domain out.")

    def run(self, report: Reporter) -> Assessment:
        details = RunDetails(notes=list(dict.fromkeys(self.notes)), names=self.names)
        return assessed(self.trials, self.rules, self.key, self.protocol, details, report)
