"""Working through a plan: each job once, after the training that it needs, and grids decided as they complete."""

from collections.abc import Callable, Sequence

from smerl.studies.entries import Entry, with_trainings
from smerl.studies.executors.executor import Executor, Failure
from smerl.studies.grids import Decision, decide
from smerl.studies.jobs import EvaluationJob, Job


class Schedule:
    """The state of a study's jobs. Those that are done are never submitted, and a dry run only builds the schedule."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.jobs: dict[str, Job] = {}
        self.unfinished: set[str] = set()
        self.failures: dict[str, Failure] = {}
        self.lost: set[str] = set()
        """The jobs that failed, and those that needed them."""
        self.decisions: dict[Entry, Decision] = {}
        self._ready: list[Job] = []
        self._followers: dict[str, list[Job]] = {}
        self._deciding_jobs: dict[Entry, set[str]] = {}
        for entry in entries:
            self._add(jobs := entry.first_jobs())
            if entry.contested:
                self._deciding_jobs[entry] = set(map(str, jobs))
        self._decide()

    def undecided(self) -> dict[Entry, int]:
        """The grids that are still open, each with the most jobs that its winner will add."""
        return {
            entry: sum(str(job) not in self.jobs for job in with_trainings(entry.reported(entry.points[:1])))
            for entry in self._deciding_jobs
        }

    def reported(self, entry: Entry) -> list[EvaluationJob]:
        """Those of the entry's evaluations that belong in the table."""
        points = [] if entry.pooled else entry.points
        if entry.contested:
            points = [winner] if (winner := self.decisions[entry].winner) else []
        return [job for job in entry.reported(points) if str(job) not in self.lost]

    def run(self, executor: Executor, ended: Callable[[str], None]) -> None:
        """Run every unfinished job on `executor`, and call `ended` with the name of each as it ends."""
        self._submit(executor)
        for job, result in executor.finished():
            name = str(job)
            if isinstance(result, Failure):
                self.failures[name] = result
                self._lose(name)
            else:
                self.unfinished.remove(name)
                self._ready += filter(self._is_ready, self._followers.pop(name, []))
            self._decide()
            self._submit(executor)
            ended(name)

    def _is_ready(self, job: Job) -> bool:
        return str(job) in self.unfinished and self.unfinished.isdisjoint(map(str, job.needs))

    def _lose(self, name: str) -> None:
        self.lost.add(name)
        self.unfinished.discard(name)
        for follower in self._followers.pop(name, []):
            self._lose(str(follower))

    def _submit(self, executor: Executor) -> None:
        for job in self._ready:
            executor.submit(job)
        self._ready.clear()

    def _add(self, jobs: Sequence[Job]) -> None:
        for job in with_trainings(jobs):
            name = str(job)
            needs = list(map(str, job.needs))
            if self.jobs.setdefault(name, job) is not job or job.done():
                continue
            if self.lost.intersection(needs):
                self.lost.add(name)
                continue
            self.unfinished.add(name)
            for need in self.unfinished.intersection(needs):
                self._followers.setdefault(need, []).append(job)
            if self._is_ready(job):
                self._ready.append(job)

    def _decide(self) -> None:
        for entry in [entry for entry, jobs in self._deciding_jobs.items() if jobs.isdisjoint(self.unfinished)]:
            del self._deciding_jobs[entry]
            self.decisions[entry] = decide(entry, self.lost)
            self._add(self.reported(entry))
