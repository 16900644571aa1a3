"""Running a study file: plan, work, then write the table and the report."""

import math
import os
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from smerl.api.clips import add_clips
from smerl.api.evaluation import make_evaluation
from smerl.api.fingerprints import add_missing_fingerprints
from smerl.cores import usable_cores
from smerl.errors import InputError, check_number
from smerl.harness.folder import Assessment, ResultsFolder
from smerl.harness.report import write_report
from smerl.harness.results import Row
from smerl.learning.devices import choose_device, on_device
from smerl.runs.files import check_replaceable, write_json, write_text, writing_to
from smerl.runs.monitor import Reporter, progress_bars
from smerl.runs.record import library_versions
from smerl.runs.upgrades import FORMAT
from smerl.studies.assessments import annotated, joined
from smerl.studies.entries import pools
from smerl.studies.executors.executor import Executor, Failure
from smerl.studies.executors.local import LocalExecutor
from smerl.studies.grids import pooled_assessments, write_decisions
from smerl.studies.jobs import EvaluationJob, align
from smerl.studies.planning import plan_study
from smerl.studies.schedule import Schedule
from smerl.studies.studyfile import read_study

MARKER, GRIDS, FAILURES = "study.json", "grids.csv", "failures.txt"
_SIGNATURES = {GRIDS: rb"\A\W*experiment\W+method\W+problem", FAILURES: rb"\A(train|evaluate|the grid of) \S+.*: "}


@dataclass(frozen=True)
class StudyResult:
    """What `run_study` returns."""

    rows: list[Row]
    """The rows of `results.csv`."""
    ran: list[str]
    """The jobs that this call worked on, in the plan's order."""
    failures: dict[str, str]
    """The cause of each failure, by the job's name."""


class JobsFailed(ChildProcessError):
    """Some of a study's jobs failed. `result` holds what the others gave, and that is written too."""

    def __init__(self, result: StudyResult, out: Path, kept_earlier: bool = False) -> None:
        causes = [f"  {job}: {cause}" for job, cause in result.failures.items()]
        shown = "\n".join(causes[:10]) + (f"\n  and {len(causes) - 10:,} more" if len(causes) > 10 else "")
        details = f" Tracebacks are in {out / FAILURES}." if (out / FAILURES).exists() else ""
        if kept_earlier:
            details += f" The table and the report in {out} are still those of an earlier command."
        super().__init__(f"{len(causes):,} of the jobs failed:\n{shown}\nThe same command tries them again.{details}")
        self.result = result


def preview_study(study: str | Path, *, out: str | Path) -> Schedule:
    """Check the study, and find which of its jobs remain. Nothing is written."""
    return Schedule(plan_study(read_study(study), Path(out)))


def run_study(
    study: str | Path,
    *,
    out: str | Path,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    cpus: int = 1,
    gpus: float | None = None,
    progress: bool | Reporter = True,
) -> StudyResult:
    """Run the jobs of a study file that `out` does not hold yet, and write `results.csv` and `report.html`.

    | after this change | these jobs run |
    |---|---|
    | another seed, method or grid point | its own |
    | a setting, `steps` too; the data; your robot, task, method or model | those trainings anew, and their scoring |
    | a run named in `reference` or `start_from` | the same |
    | shifts, budgets, selectors, episodes, `evaluate_on` or `evaluate_task` | the evaluations |
    | the code of your shift, selector or detector | the evaluations |
    | `checkpoint_every`, a comment, or the place of the code, data or results | none |
    | a library's version | none: delete the runs that it affects, or their `assessment-*` files to score again |

    A training that two experiments share runs once. `results.csv` holds what the file now asks for, in the file's
    order. On one kind of CPU and compiler, and with the same `cpus`, it is the same byte for byte whatever the
    executor, the number of workers or the interruptions. The exception is an interrupted run on a task that is not
    ours, which restarts its episodes. `benchmarks/speed/study_survival.py` checks this, killing workers and a Ray node.

    A job that raises, or whose worker dies, fails alone. If a job cannot write, or none gives a result, an earlier
    table and report stay as they are. A second command into a folder in use is refused.

    Workers are processes that end when the command does, even after `kill -9`. They do not run your script, so a task
    that you register must be named `module:Id`. Each worker on a GPU holds its own copy of its model there.

    | in `out`, beside the results | holds |
    |---|---|
    | `runs/PROBLEM_METHOD_SETTINGS_KEY_seedN/` | an ordinary run, with an `assessment-*` file for each evaluation |
    | `pools/` | the evaluations of `decide = "labels"` |
    | `grids.csv` | each point's score on each tuning seed |
    | `failures.txt` | the causes and tracebacks of the last command's failed jobs |
    | `study.json` | the study file's name, and library versions |

    Args:
        study: The TOML file.
        out: The folder for the runs and the results.
        workers: Most jobs at once. By default, as many as the cores and `gpus`, or the cluster, have room for.
        ray: The address of a Ray cluster. By default, jobs run in processes on this machine.
        device: `cpu`, `cuda` or `cuda:N`. With `auto`, a local job takes a GPU if it is large enough to gain.
        cpus: Cores, and so threads, for each job.
        gpus: The share of a GPU for each job, which limits how many run at once.
        progress: Whether to show a progress bar, or a function that receives the progress.

    Raises:
        JobsFailed: Once every other job has finished and its results are written.
    """
    check_number("cpus", cpus, 1, 1024, whole=True)
    if workers is not None:
        check_number("workers", workers, 1, 1024 if ray is None else 100_000, whole=True)
    if gpus is not None:
        check_number("gpus", gpus, 0.001, 1)
        if device == "cpu":
            raise InputError("gpus was given, but the device is cpu.")
        device = "cuda" if device == "auto" else device
    if ray is None:
        gpu_names = _gpu_names(device)
        room = usable_cores() // cpus
        if gpus:
            room = min(room, len(gpu_names) * math.floor(1 / gpus))
        workers = workers or max(1, room)
        own_device = str(device)  # for what this process evaluates itself
        device = own_device.partition(":")[0]  # a worker sees one GPU
    else:
        from smerl.studies.executors import cluster

        own_device = "cpu"
        device, gpus = cluster.check_request(ray, device, gpus)

    out = Path(out)
    study_file = read_study(study)
    entries = plan_study(study_file, out, device, cpus)
    with on_device(own_device), writing_to(out, MARKER):
        ResultsFolder(out).check_report_is_ours()
        for name, signature in _SIGNATURES.items():
            check_replaceable(out / name, signature)
        write_json(out / MARKER, {"format": FORMAT, "study": study_file.path.name, "versions": library_versions()})
        schedule = Schedule(entries)
        for name, job in schedule.jobs.items():
            if name not in schedule.unfinished and job.training is job:
                add_missing_fingerprints(job.training.folder, job.training.record)
        with progress_bars(progress) as report:
            bar = _StudyProgress(schedule, report)
            if schedule.unfinished:
                executor: Executor
                if ray is None:
                    executor = LocalExecutor(workers or 1, bar, cpus, gpu_names)
                else:
                    executor = cluster.RayExecutor(ray, workers, bar, cpus, gpus or 0, study_file.include)
                with closing(executor):
                    bar.show()
                    schedule.run(executor, bar.ended)
        failures = {name: schedule.failures[name] for name in sorted(schedule.failures)}
        unscored = [entry.number for entry, decision in schedule.decisions.items() if not decision.winner]
        if unscored and not failures:
            failures[f"the grid of experiment {unscored[0]}"] = Failure("No point has a score. Is there a shift?")
        (out / FAILURES).unlink(missing_ok=True)
        if failures:
            with suppress(OSError):  # on a full disk, the causes still reach the user
                write_text(out / FAILURES, "\n".join(f"{job}: {f.cause}\n{f.trace}" for job, f in failures.items()))
        ran = [name for name in schedule.jobs if name in bar.ran]
        has_table = ResultsFolder(out).table.exists()
        cannot_write = any(failure.kind is OSError for failure in failures.values())
        rows = [] if has_table and cannot_write else _publish(schedule, out)
        result = StudyResult(rows, ran, {job: failure.cause for job, failure in failures.items()})
    if failures:
        raise JobsFailed(result, out, kept_earlier=has_table and not rows)
    return result


def _gpu_names(device: str) -> list[str]:
    """The GPUs that local workers share out, as `CUDA_VISIBLE_DEVICES` names them."""
    if (chosen := choose_device(str(device))).type == "cpu":
        return []
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    return names if chosen.index is None else [names[chosen.index]]


class _StudyProgress:
    """One bar for the whole study, since it may have thousands of jobs. Its note says how far the running ones are."""

    def __init__(self, schedule: Schedule, report: Reporter) -> None:
        self._schedule = schedule
        self._report = report
        self._total = len(schedule.unfinished) + sum(schedule.undecided().values())
        self._running: dict[str, float] = {}
        self.ran: set[str] = set()

    def __call__(self, label: str, done: int, total: int, note: str = "") -> None:
        self._running[label] = done / max(total, 1)
        self.show()

    def ended(self, job: str) -> None:
        self._running.pop(job, None)
        self.ran.add(job)
        self.show()

    def show(self) -> None:
        schedule = self._schedule
        done = min(len(self.ran), self._total - 1) if schedule.unfinished else self._total
        shares = " ".join(f"{share:.0%}" for share in list(self._running.values())[:8])
        notes = f"{len(schedule.failures)} failed" if schedule.failures else "", f"running: {shares}" if shares else ""
        self._report("jobs", done, self._total, ", ".join(filter(None, notes)))


def _publish(schedule: Schedule, out: Path) -> list[Row]:
    """Write the table and the report in the study file's order. If no job gave a result, earlier ones stay."""
    folder = ResultsFolder(out)
    pools_by_entry = pools(schedule.entries)
    decisions = [schedule.decisions[entry] for entry in schedule.entries if entry in schedule.decisions]
    align([job for entry in schedule.entries for job in schedule.reported(entry)])
    assessments: list[Assessment] = []
    jobs: dict[int, EvaluationJob] = {}  # by the places of their assessments
    for entry in schedule.entries:
        decision = schedule.decisions.get(entry)
        notes = [decision.note()] if decision and decision.winner else []
        jobs.update(enumerate(schedule.reported(entry), len(assessments)))
        assessments += [
            annotated(job.assessment(), entry.tag, notes, job.table_name) for job in schedule.reported(entry)
        ]
        for pool in pools_by_entry.get(entry, ()):
            name = pool[0].points[0].job.table_name
            assessments += [annotated(x, entry.tag, (), name) for x in pooled_assessments(pool, schedule.lost, out)]
    if not assessments and folder.table.exists():
        return []
    add_clips(assessments, lambda place: make_evaluation(jobs[place].training.folder.path, jobs[place].config))
    rows = folder.write(joined(assessments)) if assessments else []
    if decisions:
        write_decisions(out / GRIDS, decisions)
    else:
        (out / GRIDS).unlink(missing_ok=True)
    if rows:
        write_report(out)
    return rows
