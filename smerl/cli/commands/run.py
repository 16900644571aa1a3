"""`smerl run`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from smerl.cli.arguments import Flag
from smerl.cli.parsing import parse
from smerl.cli.printing import print_comparisons

if TYPE_CHECKING:
    from smerl.studies.running import StudyResult
    from smerl.studies.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Train and evaluate what a study file asks for. The same command again does only what is missing."""

    study: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="STUDY.toml")]
    """Run the study that this file describes."""
    out: Path
    """Save the runs, results.csv and report.html in this folder."""
    workers: int | None = None
    """Run at most this many jobs at once. The default is as many as there is room for."""
    ray: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS")] = None
    """Run the jobs on the Ray cluster at HOST:PORT, or on the one that auto finds."""
    device: str = "auto"
    """Train on cpu, cuda or cuda:N. With auto, this machine's GPUs are used if it has any."""
    cpus: int = 1
    """Give each job this many cores, and as many threads."""
    gpus: float | None = None
    """Give each job this share of a GPU, as in 0.25."""
    dry_run: Flag = False
    """Check the study and list its jobs, without running or writing anything."""


def run(argv: Sequence[str]) -> None:
    arguments = parse("run", Arguments, argv)

    from smerl.studies.running import JobsFailed, preview_study, run_study

    if arguments.dry_run:
        return _print_jobs(preview_study(arguments.study, out=arguments.out))
    try:
        result = run_study(**{name: value for name, value in vars(arguments).items() if name != "dry_run"})
    except JobsFailed as error:
        _print_result(error.result, arguments.out)
        raise
    _print_result(result, arguments.out)


def _print_jobs(schedule: "Schedule") -> None:
    for name in schedule.jobs:
        print(f"{'to do' if name in schedule.unfinished else 'done ':<7}{name}")
    undecided = schedule.undecided()
    for entry, count in undecided.items():
        record = entry.points[0].job.training.record
        print(f"{'later':<7}{count} jobs for the winner of the grid of {record.method} on {record.problem}")
    remaining = len(schedule.unfinished)
    print(f"\n{remaining + sum(undecided.values()):,} jobs to do, {len(schedule.jobs) - remaining:,} done.")


def _print_result(result: "StudyResult", out: Path) -> None:
    from smerl.harness.report.comparison import compare

    print(f"Ran {len(result.ran):,} jobs." if result.ran else "Every job was already done.")
    if result.rows:
        print_comparisons(compare(result.rows), out)
