"""The demo: SAC beside SMERL on a cheetah, and ERM beside DivDis on coloured digits, in two processes."""

from functools import partial
from pathlib import Path
from typing import Any

from smerl.api.conditions import ConditionsReader, with_conditions
from smerl.api.evaluation import make_job, results_folder
from smerl.api.training import plan, train
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment, ResultsFolder
from smerl.runs.files import read_json, reading, short_path
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter, progress_bars
from smerl.studies.executors.local import LocalExecutor

TASK, DATA = "smerl/HalfCheetahGoal-v0", "colored-digits"
PROTOCOL = EvaluationConfig(episodes=10)


def demo(out: Path, seed: int = 0, steps: int | None = None) -> dict[str, Path]:
    """Write the runs and their results under `out`, and return each method's run."""
    control = {"task": TASK} | ({} if steps is None else {"steps": steps})
    requests: dict[str, dict[str, Any]] = {
        "sac": control,
        "smerl": control,
        "erm": {"data": DATA},
        "divdis": {"data": DATA},
    }
    for method, settings in requests.items():
        plan(method, seed=seed, **settings)  # refuses bad settings before any worker starts
    runs = {method: out / "runs" / method for method in requests}
    request = {"runs": list(map(str, runs.values()))}
    with (
        results_folder(out, request, overwrite=_holds_demo(out)) as write,
        progress_bars() as report,
        LocalExecutor(2, report) as pool,
    ):
        write(pool.map(partial(_work, method, runs[method], seed, requests[method]) for method in requests))
    return runs


def _holds_demo(out: Path) -> bool:
    """Whether any results in `out` are of the demo's own runs, and so may be replaced."""
    path = ResultsFolder(out).request
    with reading(path):
        held = read_json(path)["request"].get("runs", []) if path.exists() else []
    return list(map(short_path, held[:2])) == [short_path(out / "runs" / method) for method in ("sac", "smerl")]


def _work(method: str, run: Path, seed: int, settings: dict[str, Any], report: Reporter) -> Assessment:
    train(method, out=run, seed=seed, progress=report, **settings)
    conditions = ConditionsReader()(PROTOCOL, RunFolder(run).read_record())
    return with_conditions(make_job(run, PROTOCOL).run(report), conditions)
