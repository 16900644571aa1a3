"""Every online method beside its baseline, at default settings, under the shifts that its paper is about.

Rows are saved as they arrive, and the same command goes on from them. All of it takes about an hour of one core. Sets
choose on 10 episodes in each world, and every choice is scored on 10 others. A row's remark says if its defaults
were changed after these seeds had been seen.
"""

import csv
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import study
import torch
import tyro
from rows import save, saved
from scoring import BUDGET, PAPERS_SHIFTS, score, worlds

from smerl.agents.defaults import default_config
from smerl.agents.methods.rehearsal import rehearsed_sweeps
from smerl.harness.report.statistics import estimate
from smerl.harness.results import UNSHIFTED
from smerl.registry import METHODS

RESULTS = study.RESULTS.with_name("online")
TASKS = {"point": "smerl/PointGoal-v0"} | {robot: task for robot, (task, _) in study.ROBOTS.items()}
PHYSICS = ("mass", "friction")
SHORT_SAC = "sac --replay-size 50000"
RECIPES = {"diayn --alpha 0": ("diayn", {"alpha": 0.0}), SHORT_SAC: ("sac", {"replay_size": 50_000})}
"""The runs that take more than a method's name."""
BORROWED = " (repertoire study)"
"""A run whose name ends so is not trained here. Its rows are those of `study.py`, at the CPU time of `repertoire`."""
HEADER = "method,robot,shifts,baseline,its return,ours,gain,clear,seeds,unshifted gain,remark"


@dataclass(frozen=True)
class Claim:
    method: str
    robot: str = "cheetah"
    shifts: tuple[str, ...] = PAPERS_SHIFTS
    baseline: str = "sac"
    seeds: int = 10
    remark: str = ""


ONE_GAIT = "Its latents keep the warm-up's gait, which decides what obstacles they pass."
MENDED = "Its memory and bonus were changed after these seeds had been seen. Its latents vary one gait."
HALVED = "Its α was halved after the latents waited beside the goal on these seeds. They too keep one gait."
CLAIMS = [
    Claim("repertoire" + BORROWED, baseline="sac" + BORROWED, seeds=8),
    Claim("restarts" + BORROWED, baseline="sac" + BORROWED, seeds=8, remark="Its gain is clear over more shifts."),
    Claim("sac-set", seeds=6),
    Claim("smerl", remark=MENDED),
    Claim("sac-latent", remark="It was given the short memory of smerl after these seeds had been seen."),
    Claim("sac-diayn", remark=HALVED),
    Claim("domino", remark=ONE_GAIT),
    Claim(
        "diayn", "point", (UNSHIFTED,), "diayn --alpha 0", 6, "Its skills spread out, but none need end near the goal."
    ),
    Claim("rarl", shifts=PHYSICS, remark="It learnt on every seed. A few runaway episodes of SAC widen the interval."),
    Claim("domain-randomization", "hopper", PHYSICS, "sac" + BORROWED, 5, "SAC had a tenth to a fifth more steps."),
]
CHECKS = [
    Claim("smerl", baseline="sac-latent"),
    Claim("domino", baseline="sac-latent", remark="Only the baseline has the short memory."),
    Claim("sac-latent", baseline=SHORT_SAC, remark="Both have the short memory."),
    *(Claim(method, "point", ("obstacle",), seeds=6) for method in ("smerl", "sac-latent", "sac-diayn", "domino")),
]
"""Further rows: what a diversity reward adds to latents, what latents add to SAC, and the SMERL paper's own problem."""


def measure(robot: str, run: str, seed: int) -> list[dict[str, object]]:
    """Train one run, and score it under every shift that a row has for it."""
    name, settings = RECIPES.get(run, (run, {}))
    method, task, began = METHODS[name], TASKS[robot], time.process_time()
    config = replace(default_config(method, task), **settings)
    with closing(method.trainer(config, task, seed, torch.device("cpu"))) as trainer:
        while trainer.spent < trainer.budget:
            trainer.advance()
        policies = trainer.policies()
    key = {"robot": robot, "seed": seed, "method": run, "cpu_seconds": round(time.process_time() - began)}
    shifts = {
        x for row in CLAIMS + CHECKS if row.robot == robot and run in (row.method, row.baseline) for x in row.shifts
    }
    names = sorted(shifts - {UNSHIFTED})
    return [
        key | {"shift": shift, "level": level} | row
        for (shift, level), world in worlds(rehearsed_sweeps(task, names) if names else {}).items()
        for row in score(policies, task, world, seed)
    ]


def returns(claim: Claim, run: str, shifts: tuple[str, ...], out: Path) -> dict[int, float]:
    """Return each seed's mean return under `shifts`, after any selection."""
    folder = study.RESULTS if run.endswith(BORROWED) else out
    rows = saved(folder / "scores.csv", robot=claim.robot, method=run.removesuffix(BORROWED))
    budget, by_seed = str(BUDGET) if any(row["budget"] != "0" for row in rows) else "0", defaultdict(list)
    for row in rows:
        if row["shift"] in shifts and row["budget"] == budget:
            by_seed[int(row["seed"])].append(float(row["return"]))
    return {seed: fmean(values) for seed, values in by_seed.items()}


def table_row(claim: Claim, out: Path) -> list[object]:
    """Return the cells under `HEADER`. Gains are paired by seed."""
    runs = claim.method, claim.baseline
    ours, baseline, *unshifted = (returns(claim, run, x, out) for x in (claim.shifts, (UNSHIFTED,)) for run in runs)
    figures = ["", "not measured", "", "", "", ""]
    if seeds := ours.keys() & baseline.keys():
        gain, unshifted_gain = (estimate([a[x] - b[x] for x in seeds]) for a, b in ((ours, baseline), unshifted))
        means = [estimate([scores[seed] for seed in seeds]).text(0) for scores in (baseline, ours)]
        is_clear = gain.margin is not None and gain.mean > gain.margin
        figures = [*means, gain.text(0), "yes" if is_clear else "no", str(len(seeds)), unshifted_gain.text(0)]
    return [claim.method, claim.robot, " ".join(claim.shifts), claim.baseline, *figures, claim.remark]


def main(methods: tuple[str, ...] = (), table_only: bool = False, out: Path = RESULTS) -> None:
    """Train and score the rows of `methods`, by default all. Then write claims.csv and checks.csv."""
    torch.set_num_threads(1)
    out.mkdir(parents=True, exist_ok=True)
    wanted = [] if table_only else [row for row in CLAIMS + CHECKS if not methods or row.method in methods]
    for claim in wanted:
        for seed in range(study.FIRST_SEED, study.FIRST_SEED + claim.seeds):
            for run in (claim.baseline, claim.method):
                if not (run.endswith(BORROWED) or saved(out / "scores.csv", robot=claim.robot, seed=seed, method=run)):
                    save(out / "scores.csv", measure(claim.robot, run, seed))
    for name, claims in {"claims.csv": CLAIMS, "checks.csv": CHECKS}.items():
        with (out / name).open("w", newline="", encoding="utf-8") as file:
            table = [HEADER.split(","), *(table_row(claim, out) for claim in claims)]
            csv.writer(file, lineterminator="\n").writerows(table)


if __name__ == "__main__":
    tyro.cli(main)
