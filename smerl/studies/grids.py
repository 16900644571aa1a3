"""Deciding a grid, and saying how it was decided."""

import csv
import io
import math
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from smerl.api.loading import validation_score
from smerl.harness.report.comparison import compare
from smerl.runs.files import write_text
from smerl.runs.record import Kind
from smerl.studies.assessments import read_assessment
from smerl.studies.entries import Entry, Point
from smerl.studies.jobs import EvaluationJob, Job


@dataclass(frozen=True)
class Decision:
    entry: Entry
    scores: list[list[float]]
    """(points, tuning seeds). A failed job's is NaN."""

    @property
    def means(self) -> list[float]:
        return [fmean(own) for own in self.scores]

    @property
    def winner(self) -> Point | None:
        """The best point that has every seed's score; of equals, the first."""
        scored = [
            (mean, point) for mean, point in zip(self.means, self.entry.points, strict=True) if math.isfinite(mean)
        ]
        return max(scored, key=lambda pair: pair[0])[1] if scored else None

    def note(self) -> str:
        experiment, points, winner = self.entry.experiment, self.entry.points, self.winner
        assert winner, "only a winner is reported"
        among = "; ".join(point.label for point in points[:12]) + ("; …" if len(points) > 12 else "")
        basis = "validation score" if winner.job.training.record.kind is Kind.SUPERVISED else "unshifted return"
        if winner.job.training.record.config.get("shifts"):
            basis = "return in its training world"
        if experiment.decide == "shifts":
            basis = "score ON THE SCORED SHIFTS, which flatters it,"
        if winner.stand_ins:
            basis = f"score on each of {len(winner.stand_ins)} training domains, when that was left out,"
        seeds = ", ".join(map(str, experiment.tuning_seeds))
        note = (
            f"{winner.label} was chosen by its mean {basis} over seeds {seeds}, among {len(points)} points ({among})."
        )
        if failed := sum(not math.isfinite(mean) for mean in self.means):
            note += f" {failed} of them had no score on some seed, and could not win."
        return note


def decide(entry: Entry, failed: Container[str]) -> Decision:
    def score(point: Point, seed: int) -> float:
        return fmean(math.nan if str(job) in failed else _score(job) for job in entry.trials(point, seed))

    return Decision(entry, [[score(point, seed) for seed in entry.experiment.tuning_seeds] for point in entry.points])


def _score(job: Job) -> float:
    if not isinstance(job, EvaluationJob):
        return validation_score(job.folder.path, job.record.modules)
    (comparison,) = compare(row for outcome in read_assessment(job.file).outcomes for row in outcome.rows)
    scores = [x for series in comparison.series for x in series.by_seed(comparison.metric, comparison.shifted).values()]
    return fmean(scores) if scores else math.nan


def write_decisions(path: Path, decisions: Sequence[Decision]) -> None:
    """A line for each point and tuning seed."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["experiment", "method", "problem", "point", "decided_on", "seed", "score", "mean", "chosen"])
    for decision in decisions:
        entry, winner = decision.entry, decision.winner
        for point, scores, mean in zip(entry.points, decision.scores, decision.means, strict=True):
            record = point.job.training.record
            problem = re.sub(r"^(?=[=+\-@\t\r])", "'", record.problem)  # a file's name must not run as a formula
            start = [entry.number, record.method, problem, point.label, entry.experiment.decide]
            for seed, score in zip(entry.experiment.tuning_seeds, scores, strict=True):
                writer.writerow(
                    [*start, seed, *("" if math.isnan(x) else x for x in (score, mean)), int(point is winner)]
                )
    write_text(path, text.getvalue())
