"""Steps a second for 16 robots under random actions, beside EnvPool and Gymnasium. Use an idle machine.

A step is five steps of physics for everyone. EnvPool has the stock robots, and cannot shift them.
"""

import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import envpool
import gymnasium as gym
import numpy as np
import tyro
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from measuring import CORES, RESULTS, Table

from smerl.envs import FrictionShift, MotorShift, ObstacleShift, PushShift
from smerl.envs.making import make_env

ROBOTS = 16
SHIFTS = [ObstacleShift(height=0.1, x=1.5), PushShift(force=50), MotorShift(motors=[0]), FrictionShift(scale=0.5)]
STOCK = {
    "smerl/HalfCheetahGoal-v0": "HalfCheetah-v5",
    "smerl/HopperVelocity-v0": "Hopper-v5",
    "smerl/Walker2dVelocity-v0": "Walker2d-v5",
}


def simulators(task: str) -> dict[tuple[str, int], Any]:
    """By name and number of threads."""
    shifted = [partial(make_env, task, SHIFTS)] * ROBOTS
    entries: dict[tuple[str, int], Any] = {
        ("AsyncVectorEnv, four shifts", len(CORES)): AsyncVectorEnv(shifted),  # it forks, so before any threads start
        ("SyncVectorEnv, four shifts", 1): SyncVectorEnv(shifted),
        ("SyncVectorEnv", 1): SyncVectorEnv([partial(gym.make, STOCK[task], frame_skip=5)] * ROBOTS),
    }
    for threads in sorted({1, len(CORES)}):
        entries["EnvPool", threads] = envpool.make_gymnasium(
            STOCK[task], num_envs=ROBOTS, num_threads=threads, frame_skip=5
        )
        entries["smerl", threads] = gym.make_vec(task, ROBOTS, threads=threads)
        entries["smerl, four shifts", threads] = gym.make_vec(task, ROBOTS, shifts=SHIFTS, threads=threads)
    return entries


def rate(envs: Any, actions: np.ndarray) -> int:
    envs.reset()
    start = time.perf_counter()
    for action in actions:
        envs.step(action)
    return round(ROBOTS * len(actions) / (time.perf_counter() - start))


def main(turns: int = 5, steps: int = 250, out: Path = RESULTS) -> None:
    """Time the tasks that the table in `out` lacks, with the simulators taking `turns`, and print the medians."""
    table = Table(out / "simulation.csv")
    for task in STOCK:
        if not table.rows(task=task):
            entries = simulators(task)
            shape = steps, *entries["smerl", 1].action_space.shape
            actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
            rates = [[rate(envs, actions) for envs in entries.values()] for _ in range(turns)]
            rows = []
            for ((name, threads), envs), by_turn in zip(entries.items(), zip(*rates, strict=True), strict=True):
                rows.append({"task": task, "simulator": name, "threads": threads, "steps_a_second": median(by_turn)})
                envs.close()
            table.add(*rows)
        best = max(table.values("steps_a_second", task=task, simulator="EnvPool"))
        for row in table.rows(task=task):
            speed = float(row["steps_a_second"])
            print(f"{task} {row['simulator']:28} {row['threads']} threads {speed:7.0f} {speed / best:5.2f}× EnvPool")


if __name__ == "__main__":
    tyro.cli(main)
