"""SMERL on HalfCheetahGoal, from our defaults to its paper's protocol, beside the same latents without a bonus.

Each row is saved as it arrives, and the same command goes on from there. A run takes about 35 CPU seconds, or 20
minutes with the paper's learner. These are development seeds: the defaults were tuned on some of them.
"""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import tyro
from rows import RESULTS, print_table, save, saved
from scoring import EPISODES, PAPERS_SHIFTS, score, worlds

import smerl
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import play, returns_of
from smerl.agents.methods.rehearsal import rehearsed_sweeps
from smerl.harness.report.statistics import estimate
from smerl.runs.files import read_json
from smerl.runs.folder import RunFolder
from smerl.seeds import Use, episode_seeds

TASK = "smerl/HalfCheetahGoal-v0"
AUTHORS_THRESHOLD = {"reference": -100 / 1.1, "epsilon": 0.1}
COLD = {"warmup": 0.0}
WHOLE_MEMORY = {"recent_share": 1.0}
UNCENTRED = {"centred_bonus": False}
PAPERS_BONUS = WHOLE_MEMORY | UNCENTRED | {"alpha": 10.0, "validate_every": 0, "gated_discriminator": False}
PAPERS_LEARNER = {
    "steps": 200_000,
    "envs": 5,
    "hidden": (300, 300),
    "batch_size": 256,
    "updates_per_step": 1.0,
    "actor_every": 1,
    "learning_rate": 3e-4,
    "tau": 0.005,
    "n_step": 1,
    "critic_sees_reward": False,
    "latent_scale": 0.12,  # that of any other weight in a new network
}
PROTOCOLS: dict[str, tuple[str, dict[str, object]]] = {
    "no bonus": ("sac-latent", {}),
    "defaults": ("smerl", {}),
    "whole memory": ("smerl", WHOLE_MEMORY),
    "uncentred": ("smerl", UNCENTRED),
    "cold, paper's bonus": ("smerl", AUTHORS_THRESHOLD | COLD | PAPERS_BONUS),
    "paper": ("smerl", AUTHORS_THRESHOLD | COLD | PAPERS_BONUS | PAPERS_LEARNER),
}


def latent_returns(policies: Policies, shifts: list, seed: int) -> np.ndarray:
    seeds = episode_seeds(Use.SCORE, seed, EPISODES)
    return returns_of(play(TASK, shifts, policies.act, len(policies), seeds)).mean(1)


def measured(run: RunFolder, seed: int) -> dict[str, float]:
    """Return the latents' unshifted returns, the choice's under each shift, and how far apart the latents are.

    `recognised` is the percentage of states whose latent can be told, from the run's summary.
    `spread` is the best latent's lead over the median one at the higher obstacle, which only some gaits pass.
    """
    policies = Policies.read(run.weights)
    unshifted, sweeps = latent_returns(policies, [], seed), rehearsed_sweeps(TASK, PAPERS_SHIFTS)
    shifted = {name: [x for x in worlds({name: sweep}).values() if x] for name, sweep in sweeps.items()}
    at_obstacle = latent_returns(policies, shifted["obstacle"][-1], seed)
    row = {"best latent": unshifted.max(), "worst latent": unshifted.min()}
    row |= {name: fmean(score(policies, TASK, x, seed)[0]["return"] for x in shifted[name]) for name in shifted}
    row["recognised"] = 100 * fmean(read_json(run.summary)["recognised"])
    row["spread"] = at_obstacle.max() - np.median(at_obstacle)
    return {name: round(float(value), 1) for name, value in row.items()}


def main(
    protocols: tuple[str, ...] = tuple(PROTOCOLS),
    seeds: tuple[int, ...] = tuple(range(2, 7)),
    runs: Path = Path("results/smerl-protocol"),
    out: Path = RESULTS / "smerl-protocol.csv",
) -> None:
    """Train and score, seed by seed, and print the table of all saved rows."""
    torch.set_num_threads(1)
    for seed in seeds:
        for protocol in protocols:
            if not saved(out, protocol=protocol, seed=seed):
                (method, settings), folder = PROTOCOLS[protocol], runs / protocol / str(seed)
                smerl.train(
                    method, task=TASK, seed=seed, out=folder, threads=1, device="cpu", progress=False, **settings
                )
                save(out, [{"protocol": protocol, "seed": seed} | measured(RunFolder(folder), seed)])
    columns = ["best latent", "worst latent", *PAPERS_SHIFTS, "recognised", "spread"]
    lines = [["protocol", "seeds", *columns]]
    for protocol in PROTOCOLS:
        if rows := saved(out, protocol=protocol):
            figures = ([float(row[column]) for row in rows if row[column]] for column in columns)
            lines.append([protocol, str(len(rows)), *(estimate(x).text(0) if x else "" for x in figures)])
    print_table(lines)


if __name__ == "__main__":
    tyro.cli(main)
