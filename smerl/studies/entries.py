"""What a study's plan is made of: for each method and problem, the points that compete and the jobs that they need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from smerl.harness.results import TUNED_ON_SHIFTS
from smerl.studies.jobs import EvaluationJob, Job
from smerl.studies.studyfile import LEAVE_ONE_OUT, Experiment


@dataclass(frozen=True)
class Point:
    """One combination of a grid's values, whose jobs can be given any seed."""

    label: str
    job: EvaluationJob
    left_out: Sequence[EvaluationJob] = ()
    """For each training domain, the same setting trained without that domain and scored on it."""

    def evaluation(self, seed: int) -> EvaluationJob:
        return _with_seed(self.job, seed)


def _with_seed(job: EvaluationJob, seed: int) -> EvaluationJob:
    return replace(job, training=job.training.with_seed(seed))


@dataclass(frozen=True, eq=False)
class Entry:
    """One method on one problem in one experiment. If it has several points, they compete for its place."""

    number: int
    experiment: Experiment
    problem: str
    points: list[Point]

    @property
    def pooled(self) -> bool:
        """Whether all its points are candidates for the selector."""
        return self.experiment.decide == "labels"

    @property
    def contested(self) -> bool:
        """Whether it has several points, of which only the best is reported."""
        return len(self.points) > 1 and self.experiment.decide not in ("none", "labels")

    @property
    def tag(self) -> str:
        marks = {"shifts": TUNED_ON_SHIFTS, LEAVE_ONE_OUT: LEAVE_ONE_OUT} if self.contested else {}
        return f"{self.experiment.tag} {marks.get(self.experiment.decide, '')}".strip()

    def deciding_jobs(self, point: Point, seed: int) -> list[Job]:
        """The jobs whose mean score is the score of `point` on `seed`."""
        if point.left_out:
            return [_with_seed(job, seed) for job in point.left_out]
        job = point.evaluation(seed)
        return [job if self.experiment.decide == "shifts" else job.training]

    def reported(self, points: Sequence[Point]) -> list[EvaluationJob]:
        return [point.evaluation(seed) for point in points for seed in self.experiment.seeds]

    def first_jobs(self) -> list[Job]:
        """The jobs that wait for no decision."""
        if self.contested:
            seeds = self.experiment.tuning_seeds
            return [job for point in self.points for seed in seeds for job in self.deciding_jobs(point, seed)]
        return [job.training if self.pooled else job for job in self.reported(self.points)]


def pools(entries: Sequence[Entry]) -> dict[Entry, list[list[Entry]]]:
    """The pools to report after each entry: that of its points and, after a problem's last method, that of them all."""
    pools_by_entry = {entry: [[entry]] for entry in entries if entry.pooled}
    peers: dict[tuple[int, str], list[Entry]] = {}
    for entry in pools_by_entry:
        peers.setdefault((entry.number, entry.problem), []).append(entry)
    for group in peers.values():
        if len(group) > 1:
            pools_by_entry[group[-1]].append(group)
    return pools_by_entry


def with_trainings(jobs: Sequence[Job]) -> list[Job]:
    """List each of `jobs` once, after the trainings that it needs."""
    return list({str(step): step for job in jobs for step in (*with_trainings(job.needs), job)}.values())
