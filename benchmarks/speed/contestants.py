"""Our SAC and its peers behind one function, so that every benchmark drives them alike. Ours uses the public API."""

import json
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import smerl

TASK = "smerl/HalfCheetahGoal-v0"
SB3_DEFAULTS = {
    "envs": 1, "hidden": (256, 256), "batch_size": 256, "updates_per_step": 1, "actor_every": 1, "learning_rate": 3e-4,
    "tau": 0.005, "n_step": 1, "temperature": 1.0, "random_steps": 100, "critic_sees_reward": False,
}  # fmt: skip

Settings = dict[str, Any]
"""Keywords of `smerl.train`. A peer needs them all, as `complete` gives them."""
Act = Callable[[np.ndarray], np.ndarray]
Watch = Callable[[int, Callable[[], Act]], bool]
"""Hears the steps so far, with a function that gives the policy, and says whether to stop."""


class Stop(Exception):
    """Ends our training from inside its report of progress."""


def complete(changes: Settings, task: str = TASK) -> Settings:
    """Return every setting of our SAC on `task`, with these `changes`."""
    from smerl.api.training import plan

    return json.loads(json.dumps(plan("sac", task=task, **changes).config))


def train(contestant: str, settings: Settings, seed: int, every: int, watch: Watch, task: str = TASK) -> None:
    """Train `smerl`, `sbx` or `sb3` until `watch` has had enough. It is called after each `every` steps.

    Ours reports its progress only at multiples of 1,000 steps.
    """
    if contestant != "smerl":
        import peers

        model = peers.build(contestant, settings, seed, task)
        for steps in range(every, 10**9, every):
            model.learn(steps - model.num_timesteps, reset_num_timesteps=False, log_interval=None)
            if watch(model.num_timesteps, lambda: peers.policy_of(model)):
                return
    watched = 0

    def report(label: str, steps: int, *_: Any) -> None:
        nonlocal watched
        if steps // every > watched:
            watched = steps // every
            if watch(steps, lambda: policy_at(steps)):
                raise Stop

    def policy_at(steps: int) -> Act:
        policies = smerl.load(out)
        if policies.steps != steps:
            raise RuntimeError(f"The weights are from step {policies.steps}, not {steps}. Set checkpoint_every.")
        return lambda observations: policies[0].predict(observations)[0]

    with tempfile.TemporaryDirectory() as out, suppress(Stop):
        smerl.train("sac", task=task, out=out, seed=seed, device="cpu", progress=report, **settings | {"steps": 10**8})


def mean_return(act: Act, episodes: int, task: str = TASK) -> float:
    """Every contestant meets the same episodes, on which none has trained."""
    envs = gym.make_vec(task, episodes)
    observations, _ = envs.reset(seed=10**6)
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        observations, rewards, terminated, truncated, _ = envs.step(act(observations))
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    envs.close()
    return round(float(returns.mean()), 1)


def returns_of_run(run: str, episodes: int) -> list[float]:
    """Return the mean return of each candidate of our `run`."""
    return [mean_return(lambda x, policy=policy: policy.predict(x)[0], episodes) for policy in smerl.load(Path(run))]


def learning_curve(
    contestant: str,
    settings: Settings,
    seed: int,
    every: int,
    is_over: Callable[[list[dict[str, float]]], bool],
    task: str = TASK,
) -> list[dict[str, float]]:
    """Train, and play 10 episodes after each `every` steps, until the curve `is_over`.

    The clock starts once the libraries are imported, so it counts setting up and compiling. It stops for episodes.
    """
    __import__("smerl.api.training" if contestant == "smerl" else "peers")
    if contestant == "sbx":
        __import__("sbx")
    curve: list[dict[str, float]] = []
    seconds, resumed = 0.0, time.perf_counter()

    def watch(steps: int, policy: Callable[[], Act]) -> bool:
        nonlocal seconds, resumed
        seconds += time.perf_counter() - resumed
        curve.append({"steps": steps, "seconds": round(seconds, 1), "return": mean_return(policy(), 10, task)})
        resumed = time.perf_counter()
        return is_over(curve)

    train(contestant, settings | {"checkpoint_every": every}, seed, every, watch, task)
    return curve
