"""Steps a second for 16 robots under all four shifts, beside Gymnasium's vector environments."""

import time
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from smerl.envs import FrictionShift, MotorShift, ObstacleShift, PushShift
from smerl.envs.making import make_env

ROBOTS, STEPS, TURNS = 16, 250, 5
SHIFTS = [ObstacleShift(height=0.1, x=1.5), PushShift(force=50), MotorShift(motors=[0]), FrictionShift(scale=0.5)]
STOCK = {
    "smerl/HalfCheetahGoal-v0": "HalfCheetah-v5",
    "smerl/HopperVelocity-v0": "Hopper-v5",
    "smerl/Walker2dVelocity-v0": "Walker2d-v5",
}


def rate(envs: VectorEnv) -> float:
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, *envs.action_space.shape)).astype(np.float32)
    envs.reset(seed=0)
    start = time.perf_counter()
    for action in actions:
        envs.step(action)
    return ROBOTS * STEPS / (time.perf_counter() - start)


def main() -> None:
    for task, stock in STOCK.items():
        shifted = [partial(make_env, task, SHIFTS)] * ROBOTS
        entries = {
            "sync": SyncVectorEnv(shifted),
            "async": AsyncVectorEnv(shifted),
            "sync, stock robot, no shifts": SyncVectorEnv([partial(gym.make, stock, frame_skip=5)] * ROBOTS),
            "smerl, 1 thread": gym.make_vec(task, ROBOTS, shifts=SHIFTS),
            "smerl, 2 threads": gym.make_vec(task, ROBOTS, shifts=SHIFTS, threads=2),
        }
        turns = [[rate(envs) for envs in entries.values()] for _ in range(TURNS)]
        rates = dict(zip(entries, map(median, zip(*turns, strict=True)), strict=True))
        print(task)
        for name, envs in entries.items():
            print(f"  {name:30} {rates[name]:7.0f} steps/s {rates[name] / rates['sync']:5.2f}× sync")
            envs.close()


if __name__ == "__main__":
    main()
