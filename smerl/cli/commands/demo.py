"""`smerl demo`: SAC beside SMERL on a cheetah, and ERM beside DivDis on coloured digits, in two processes."""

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
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment, ResultsFolder
from smerl.harness.report import write_report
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
    with (
        results_folder(out, {"runs": list(map(str, runs.values()))}, overwrite=_holds_demo(out)) as write,
        progress_bars() as report,
        LocalExecutor(2, report) as pool,
    ):
        write(pool.map(partial(_train_and_evaluate, method, runs[method], seed, requests[method]) for method in runs))
    return runs


def _holds_demo(out: Path) -> bool:
    """Whether any results in `out` are of the demo's own runs, and so may be replaced."""
    path = ResultsFolder(out).request
    with reading(path):
        evaluated = read_json(path)["request"].get("runs", []) if path.exists() else []
    return list(map(short_path, evaluated[:2])) == [short_path(out / "runs" / method) for method in ("sac", "smerl")]


def _train_and_evaluate(method: str, run: Path, seed: int, settings: dict[str, Any], report: Reporter) -> Assessment:
    train(method, out=run, seed=seed, progress=report, **settings)
    conditions = ConditionsReader()(EVALUATION, RunFolder(run).read_record())
    return with_conditions(make_evaluation(run, EVALUATION).run(report), conditions)
