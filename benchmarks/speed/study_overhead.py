"""`smerl run --workers 2` against two bare processes that each train and evaluate half of the same seeds.

The bare ones write no table and no report, so planning and reporting count as overhead. Use two idle cores.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import tyro

TASK = "smerl/PointGoal-v0"

BARE = """
import sys
from smerl.api.evaluation import make_evaluation
from smerl.api.training import train
from smerl.harness.config import EvaluationConfig

out, task, steps, *seeds = sys.argv[1:]
for seed in seeds:
    train("sac", task=task, out=f"{out}/{seed}", seed=int(seed), steps=int(steps), device="cpu", progress=False)
    make_evaluation(f"{out}/{seed}", EvaluationConfig()).run(lambda *_: None)
"""


def seconds(*commands: list[str]) -> float:
    began, variables = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": "1"}
    processes = [subprocess.Popen([sys.executable, *c], env=variables, stdout=subprocess.DEVNULL) for c in commands]
    if any([process.wait() for process in processes]):
        sys.exit("A process failed.")
    return time.perf_counter() - began


def main(seeds: int = 8, steps: int = 30_000, repeats: int = 3) -> None:
    ratios, numbers = [], list(range(seeds))
    for _ in range(repeats):
        with TemporaryDirectory() as scratch:
            study = Path(scratch, "study.toml")
            study.write_text(
                f'[[experiment]]\ntask = "{TASK}"\nmethods = ["sac"]\nseeds = {numbers}\nconfig.steps = {steps}'
            )
            bare = seconds(*(["-c", BARE, scratch, TASK, str(steps), *map(str, numbers[half::2])] for half in (0, 1)))
            ours = seconds(["-m", "smerl", "run", str(study), "--out", f"{scratch}/out", "--workers=2", "--device=cpu"])
        ratios.append(bare / ours)
        print(f"bare {bare:.1f} s, study {ours:.1f} s", flush=True)
    print(
        f"The study runs at {median(ratios):.2f}× the speed of bare processes ({min(ratios):.2f} to {max(ratios):.2f})."
    )


if __name__ == "__main__":
    tyro.cli(main)
