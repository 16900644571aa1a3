"""Collecting logged episodes of a stated quality from a run's policies."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import count
from statistics import fmean

import numpy as np
import torch

from smerl.agents.defaults import default_config
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import Act, Episode, at_random, play, returns_of, roll_out
from smerl.agents.methods.sac import Sac
from smerl.envs.shifts.base import Shift
from smerl.errors import InputError
from smerl.runs.monitor import Reporter
from smerl.seeds import Use, episode_seeds

REFERENCE_EPISODES = 20
CHECK_EVERY = 2000
AT_ONCE = 64
MOST_BLOW_UPS = 30


def exploring(policies: Policies, index: int) -> Act:
    """Act as one of the `policies` does, with the noise that it had in training."""
    return lambda observations, _: policies.act(observations, np.full(len(observations), index), deterministic=False)


def mean_return(task: str, act: Act, seed: int, episodes: int = REFERENCE_EPISODES) -> float:
    return float(returns_of(play(task, (), act, 1, episode_seeds(Use.VALIDATE, seed, episodes))).mean())


def halfway(task: str, random: float, expert: float, seed: int, report: Reporter) -> Act:
    """Train SAC to nearest halfway from `random` to `expert`. Cloning would undo mere noise on an expert."""
    config = default_config(Sac, task)
    goal = (random + expert) / 2
    tried: list[tuple[float, Act]] = []
    with closing(Sac.trainer(config, task, seed, torch.device("cpu"))) as trainer:
        while not tried or tried[-1][0] < goal:
            if trainer.step >= config.steps:
                raise InputError(
                    f"In {config.steps:,} steps SAC did not reach {goal:.0f}, so there is no medium policy."
                )
            while trainer.step < config.random_steps + CHECK_EVERY * (len(tried) + 1):
                trainer.advance()
            act = exploring(trainer.policies(), 0)
            tried.append((mean_return(task, act, seed, episodes=8), act))
            report("training a medium policy", trainer.step, config.steps, f"return {tried[-1][0]:.0f} of {goal:.0f}")
    return min(tried[-2:], key=lambda pair: abs(pair[0] - goal))[1]


def behaviours(
    policies: Policies, qualities: Sequence[str], task: str, seed: int, report: Reporter
) -> tuple[dict[str, Act], float, float]:
    """Return the behaviours of these `qualities` by name, then the unshifted returns of random and best actions."""
    means = [mean_return(task, exploring(policies, i), seed) for i in range(len(policies))]
    best = int(np.argmax(means))
    random = at_random(policies.action_space, seed)
    # Other starts than it was chosen on, or the best of several would flatter itself.
    low, high = (mean_return(task, act, (seed + 1) % 2**32) for act in (random, exploring(policies, best)))
    acts: dict[str, Act] = {}
    for quality in qualities:
        if quality == "latents":
            acts |= {f"latent {i}": exploring(policies, i) for i in range(len(policies))}
        elif quality == "medium":
            acts[quality] = halfway(task, low, high, seed, report)
        else:
            acts[quality] = random if quality == "random" else exploring(policies, best)
    return acts, low, high


def logged_episodes(
    acts: Mapping[str, Act], task: str, shifts: Sequence[Shift], steps: int, seed: int, report: Reporter
) -> Iterator[tuple[str, Episode]]:
    """Yield whole episodes until they hold at least `steps`. The behaviour with the fewest steps so far plays next."""
    streams = {
        name: _episodes(act, task, shifts, steps / len(acts), [seed, n]) for n, (name, act) in enumerate(acts.items())
    }
    spent = dict.fromkeys(acts, 0)
    while spent[name := min(spent, key=spent.__getitem__)] < steps / len(acts):
        episode = next(streams[name])
        spent[name] += len(episode.rewards)
        report("collecting", min(sum(spent.values()), steps), steps)
        yield name, episode


def _episodes(act: Act, task: str, shifts: Sequence[Shift], steps: float, key: list[int]) -> Iterator[Episode]:
    lengths: list[int] = []
    failures = 0
    for batch in count():
        size = min(AT_ONCE, math.ceil((steps - sum(lengths)) / fmean(lengths))) if lengths else 2
        [seed] = np.random.SeedSequence([*key, batch]).generate_state(1).tolist()
        [episodes] = roll_out(task, shifts, act, 1, episode_seeds(Use.COLLECT, seed, size), record=True)
        sound = [episode for episode in episodes if not episode.unstable]
        failures = 0 if sound else failures + size
        if failures >= MOST_BLOW_UPS:
            raise InputError(
                f"The simulation blew up, or gave NaN or infinite values, in {failures} episodes in a row."
                + (" Collect under a milder shift." if shifts else "")
            )
        lengths += [episode.steps for episode in sound]
        yield from sound
