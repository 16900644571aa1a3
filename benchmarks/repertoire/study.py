"""`repertoire` beside its rivals at equal CPU time, under rehearsed shifts and under three that are kept out.

Each row is saved as it arrives, and the same command goes on from there. `tables.py` prints the tables. All of it takes
about ten core-hours. Go1 comes from MuJoCo Menagerie, by name or as `--go1 FOLDER`.
"""

import shutil
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
import tyro
from generalist import train_generalist, with_history
from rows import RESULTS, save, saved
from scoring import BUDGET, EPISODES, KEPT_OUT, outcome, score, worlds

import smerl
from smerl.agents.defaults import default_config
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import at_random, play
from smerl.agents.methods.rehearsal import rehearsed_sweeps
from smerl.envs import Locomotion, register_task
from smerl.harness.results import UNSHIFTED
from smerl.registry import METHODS
from smerl.runs.files import read_arrays
from smerl.runs.folder import RunFolder

ROBOTS = {
    "go1": ("Go1-v0", 5),
    "cheetah": ("smerl/HalfCheetahGoal-v0", 8),
    "hopper": ("smerl/HopperVelocity-v0", 5),
    "walker": ("smerl/Walker2dVelocity-v0", 5),
}
"""Each robot's task and number of seeds."""
FIRST_SEED = 111
"""No earlier seed counts: the recipe was developed on some of those."""
RIVALS = ("sac", "generalist", "restarts", "smerl", "sac-latent", "unrehearsed")
PAPERS_ONLY = ("sac-latent",)
"""It is there to test the SMERL paper's claim, on that paper's robots."""
PILOT_SECONDS = 2


def rival_settings(method: str, task: str, cpu_seconds: float) -> dict[str, object]:
    """Return settings with the repertoire's updates for each step, and the steps that a pilot says fill the time."""
    ours = default_config(METHODS["repertoire"], task)
    settings: dict[str, object] = {"updates_per_step": ours.updates_per_step}
    if method == "restarts":  # as many learners as can each have the steps of one of the repertoire's plain ones
        learners = min(BUDGET, max(2, int(ours.learners / ours.plain_share)))
        settings |= {"learners": learners, "snapshots": BUDGET // learners}
    config = replace(default_config(METHODS[method], task), **settings, random_steps=0)
    pilot = METHODS[method].trainer(config, task, 0, torch.device("cpu"))
    began = time.process_time()
    while time.process_time() < began + PILOT_SECONDS:
        pilot.advance()
    pilot.close()
    steps = int(round(pilot.spent * cpu_seconds / PILOT_SECONDS, -4))
    return settings | {"steps": steps, "checkpoint_every": steps // 4}  # the pilot wrote none, and they take time


def train(method: str, task: str, seed: int, folder: Path, spent: dict[str, dict]) -> tuple[int, int, float]:
    """Train one method in `folder`, given what others have `spent`. Return its steps, updates and CPU seconds."""
    cpu_seconds = float(spent["repertoire"]["cpu_seconds"]) if spent else 0
    if method == "generalist":
        if not folder.with_name("repertoire").exists():
            train("repertoire", task, seed, folder.with_name("repertoire"), {})
        policies, *costs = train_generalist(folder.with_name("repertoire"), history_task(task), cpu_seconds)
        folder.mkdir(exist_ok=True)
        policies.save(RunFolder(folder).weights)
        return tuple(costs)
    shutil.rmtree(folder, ignore_errors=True)  # the CPU time of an interrupted run is unknown
    if method == "unrehearsed":
        method, settings = "repertoire", {"rehearse": ["none"]}
    elif method == "sac-latent":  # SMERL's control has its steps, though they take less time without a discriminator
        settings = rival_settings(method, task, cpu_seconds) | {"steps": int(spent["smerl"]["steps"])}
    else:
        settings = {} if method == "repertoire" else rival_settings(method, task, cpu_seconds)
    began = time.process_time()
    policies = smerl.train(
        method, task=task, seed=seed, out=folder, threads=1, device="cpu", progress=False, **settings
    )
    seconds = time.process_time() - began
    _, notes = read_arrays(RunFolder(folder).checkpoint)
    updates = sum(member["course"]["updates"] for member in notes.get("members", [notes]))
    return policies.steps, notes["progress"]["updates"] if "progress" in notes else updates, seconds


history_task = cache(with_history)


def main(
    robots: tuple[str, ...] = tuple(ROBOTS),
    rivals: tuple[str, ...] = RIVALS,
    seeds: tuple[int, ...] = (),
    shifts: tuple[str, ...] = (),
    go1: str = "unitree_go1",
    runs: Path = Path("results/repertoire"),
    out: Path = RESULTS,
) -> None:
    """Train and score, seed by seed. `seeds` and `shifts` narrow the study, and `runs` keeps the trained policies."""
    torch.set_num_threads(1)
    if "go1" in robots:
        register_task("Go1-v0", Locomotion(xml=go1), max_episode_steps=250)
    costs, scores = out / "costs.csv", out / "scores.csv"
    for robot in robots:
        task, count = ROBOTS.get(robot, (robot, 1))
        sweeps = rehearsed_sweeps(task, []) | rehearsed_sweeps(task, KEPT_OUT)
        wanted = worlds({label: sweep for label, sweep in sweeps.items() if not shifts or sweep.name in shifts})
        for seed in seeds or range(FIRST_SEED, FIRST_SEED + count):
            for method in ("repertoire", *rivals):
                key, folder = {"robot": robot, "seed": seed, "method": method}, runs / robot / str(seed) / method
                if method in PAPERS_ONLY and robot == "go1":
                    continue
                missing = [x for x in wanted if not saved(scores, **key, shift=x[0], level=x[1])]
                if missing and saved(costs, **key) and not folder.exists():
                    if method != "repertoire":
                        raise SystemExit(f"Rows of {folder} are missing, and so is that run. Delete its other rows.")
                    train(method, task, seed, folder, {})  # its seed alone decides it
                if not saved(costs, **key):
                    spent = {row["method"]: row for row in saved(costs, robot=robot, seed=seed)}
                    steps, updates, seconds = train(method, task, seed, folder, spent)
                    save(costs, [key | {"steps": steps, "updates": updates, "cpu_seconds": round(seconds, 1)}])
                if not missing:
                    continue
                policies = Policies.read(RunFolder(folder).weights)
                for shift, level in missing:
                    rows = score(
                        policies, history_task(task) if method == "generalist" else task, wanted[shift, level], seed
                    )
                    rows = [key | {"shift": shift, "level": level} | row for row in rows]
                    if (method, shift) == ("sac", UNSHIFTED):
                        [random] = play(task, [], at_random(policies.action_space, seed), 1, range(5 * EPISODES))
                        rows.append(rows[0] | {"method": "random"} | outcome(random))
                    save(scores, rows)


if __name__ == "__main__":
    tyro.cli(main)
