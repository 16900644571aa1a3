"""What a study's plan is made of: for each method and problem, the points that compete and the jobs that they need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from smerl.harness.results import TUNED_ON_SHIFTS
from smerl.studies.jobs import EvaluationJob, Job
from smerl.studies.studyfile import LEAVE_ONE_OUT, Experiment


@dataclass(frozen=True)
class Point:
    """One setting of a grid, ready for any seed."""

    label: str
    job: EvaluationJob
    stand_ins: Sequence[EvaluationJob] = ()
    """The same setting with each training domain left out, and scored on that."""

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
        return len(self.points) > 1 and self.experiment.decide not in ("none", "labels")

    @property
    def tag(self) -> str:
        marks = {"shifts": TUNED_ON_SHIFTS, LEAVE_ONE_OUT: LEAVE_ONE_OUT} if self.contested else {}
        return f"{self.experiment.tag} {marks.get(self.experiment.decide, '')}".strip()

    def trials(self, point: Point, seed: int) -> list[Job]:
        """The jobs whose mean score speaks for `point`."""
        if point.stand_ins:
            return [_with_seed(job, seed) for job in point.stand_ins]
        job = point.evaluation(seed)
        return [job if self.experiment.decide == "shifts" else job.training]

    def reported(self, points: Sequence[Point]) -> list[EvaluationJob]:
        return [point.evaluation(seed) for point in points for seed in self.experiment.seeds]

    def opening(self) -> list[Job]:
        """The jobs that wait for no decision."""
        if self.contested:
            seeds = self.experiment.tuning_seeds
            return [job for point in self.points for seed in seeds for job in self.trials(point, seed)]
        return [job.training if self.pooled else job for job in self.reported(self.points)]


def pools(entries: Sequence[Entry]) -> dict[Entry, list[list[Entry]]]:
    """Each pooled entry's own; and with the last method of an experiment on a problem, that of all its methods."""
    found = {entry: [[entry]] for entry in entries if entry.pooled}
    peers: dict[tuple[int, str], list[Entry]] = {}
    for entry in found:
        peers.setdefault((entry.number, entry.problem), []).append(entry)
    for group in (group for group in peers.values() if group[1:]):
        found[group[-1]].append(group)
    return found


def with_trainings(jobs: Sequence[Job]) -> list[Job]:
    """Each job once, after the trainings that it needs."""
    return list({str(own): own for job in jobs for own in _after_needs(job)}.values())


def _after_needs(job: Job) -> Iterator[Job]:
    for need in job.needs:
        yield from _after_needs(need)
    yield job
