"""`smerl demo`: SAC beside SMERL on a cheetah, and ERM beside DivDis on coloured digits, on every core."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import smerl
from smerl.api.conditions import ConditionsReader, with_conditions
from smerl.api.evaluation import make_evaluation, results_folder
from smerl.api.training import plan, train
from smerl.cli.parsing import parse
from smerl.cli.printing import print_comparisons, print_summary
from smerl.cores import usable_cores, using_cores
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment, ResultsFolder
from smerl.harness.report import write_report
from smerl.learning.devices import cpu_threads
from smerl.runs.files import read_json, reading, short_path
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter, progress_bars
from smerl.studies.executors.local import LocalExecutor

TASK, DATA = "smerl/HalfCheetahGoal-v0", "colored-digits"
EVALUATION = EvaluationConfig(episodes=10)


@dataclass(frozen=True)
class DemoArguments:
    """Train SAC and SMERL on a cheetah, and ERM and DivDis on coloured digits; shift, select, and write a report."""

    out: Path = Path("smerl-demo")
    """Save the runs and the report in this folder."""
    seed: int = 0
    """Seed the training."""
    steps: int | None = None
    """Train each control method for this many environment steps. The default is the task's."""


def run(argv: Sequence[str]) -> None:
    arguments = parse("demo", DemoArguments, argv)
    runs = demo(**vars(arguments))
    for method in ("sac", "smerl"):
        print(f"\n{method}, without a shift")
        print_summary(smerl.load(runs[method]))
    print_comparisons(write_report(arguments.out), arguments.out)


def demo(out: Path, seed: int = 0, steps: int | None = None) -> dict[str, Path]:
    """Train and evaluate the four methods under the folder `out`, and return each method's run."""
    control = {"task": TASK} if steps is None else {"task": TASK, "steps": steps}
    requests: dict[str, Any] = {"sac": control, "smerl": control, "erm": {"data": DATA}, "divdis": {"data": DATA}}
    for method, settings in requests.items():
        plan(method, seed=seed, **settings)  # refuses bad settings before any worker starts
    runs = {method: out / "runs" / method for method in requests}
    threads = max(1, usable_cores() // 2)
    with (
        results_folder(out, {"runs": list(map(str, runs.values()))}, overwrite=_holds_demo(out)) as write,
        progress_bars() as report,
        LocalExecutor(min(2, usable_cores()), report, threads) as pool,
    ):
        work = partial(_train_and_evaluate, seed=seed, threads=threads)
        write(pool.map(partial(work, method, runs[method], requests[method]) for method in runs))
    return runs


def _holds_demo(out: Path) -> bool:
    """Whether any results in `out` are of the demo's own runs, and so may be replaced."""
    path = ResultsFolder(out).request
    with reading(path):
        evaluated = read_json(path)["request"].get("runs", []) if path.exists() else []
    return list(map(short_path, evaluated[:2])) == [short_path(out / "runs" / method) for method in ("sac", "smerl")]


def _train_and_evaluate(
    method: str, run: Path, settings: dict[str, Any], report: Reporter, *, seed: int, threads: int
) -> Assessment:
    # A classifier's rounding would depend on its threads, and a policy's does not.
    train(method, out=run, seed=seed, threads=threads if "task" in settings else 1, progress=report, **settings)
    conditions = ConditionsReader()(EVALUATION, RunFolder(run).read_record())
    with using_cores(threads), cpu_threads(1):
        return with_conditions(make_evaluation(run, EVALUATION).run(report), conditions)
