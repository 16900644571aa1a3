"""Playing whole episodes with deterministic policies, and scoring those whose simulation blows up."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from smerl.agents.external.policies import for_episodes
from smerl.envs.guards.guarded import LARGEST, Guarded, declared_limit, is_finite
from smerl.envs.guards.repeatable import Memory, seeded, seeded_globals
from smerl.envs.guards.running_normalisers import Statistics, fix_normalisers
from smerl.envs.making import MAX_EPISODE_STEPS, imposed_limit, is_batched, is_built_in, make_env, task_spec
from smerl.envs.shift_control import set_episode
from smerl.envs.shifts.base import Shift
from smerl.errors import InputError

MAX_ROBOTS = 256
RANDOM_EPISODES = 5
BLOW_UP_MARGIN = 0.1

Act = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A function from a batch of observations, and the index of the candidate that sees each, to actions."""

_Start = tuple[int, int, int]
"""An episode to play: its candidate, its seed and its number."""


@dataclass
class Episode:
    """One episode's return and how it ended; and, if it was recorded, each of its steps."""

    total: float = 0.0
    steps: int = 0
    touched: bool = False
    unstable: bool = False
    observations: list[np.ndarray] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)
    path: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    reached: np.ndarray | None = None
    """The observation after the last step."""
    terminated: bool = False
    """Whether it ended by the task's own rule, not by a time limit."""

    @property
    def was_paid(self) -> bool:
        """Whether `total` says anything. It does not after a blow-up in the first step."""
        return not self.unstable or self.steps > 1


def at_random(space: gym.spaces.Box, seed: int) -> Act:
    """Return a policy that acts uniformly at random in `space`."""
    rng = np.random.default_rng(seed)
    return lambda seen, _: rng.uniform(space.low, space.high, (len(seen), *space.shape)).astype(space.dtype)


def play_one(
    env: gym.Env, policy: Callable[[np.ndarray], np.ndarray], seed: int, record: bool = False, limit: int | None = None
) -> Episode:
    """Play one episode, of at most `limit` steps if `env` has no time limit. A blow-up pays only its `forfeit`."""
    horizon = declared_limit(env)
    guarded = Guarded(env, horizon or limit or MAX_EPISODE_STEPS)
    episode = Episode()
    last_reward, ended = 0.0, False
    with seeded(env, seed):
        observation, _ = guarded.reset(seed=seed)
        while not ended:
            if record:
                episode.observations.append(np.array(observation).ravel())
            action = policy(observation)
            observation, reward, terminated, truncated, info = guarded.step(action)
            if info["unstable"]:
                episode.unstable = True
                reward = float(forfeit(last_reward, horizon - episode.steps if horizon else 0))
            episode.steps += 1
            episode.touched |= bool(np.any(info.get("touched")))
            episode.total += reward
            last_reward, ended = reward, terminated or truncated
            if record:
                episode.actions.append(np.array(action).ravel())
                episode.rewards.append(reward)
                episode.reached, episode.terminated = np.array(observation).ravel(), terminated
    return episode


def play(
    task: str,
    shifts: Sequence[Shift],
    act: Act,
    candidates: int,
    seeds: Sequence[int],
    record: bool = False,
    statistics: Sequence[Statistics] = (),
) -> list[list[Episode]]:
    """Play as `roll_out` does, and give the episodes that blew up a return by which they can be compared.

    A blow-up scores below every episode of these candidates and of random actions, with the shifts and without.
    """
    episodes = roll_out(task, shifts, act, candidates, seeds, record, statistics)
    if not (blown_up := [episode for row in episodes for episode in row if episode.unstable]):
        return episodes
    with make_env(task) as env:
        random = at_random(cast(gym.spaces.Box, env.action_space), seed=0)
    others = roll_out(task, (), random, 1, seeds[:RANDOM_EPISODES])
    if shifts:
        others += roll_out(task, shifts, random, 1, seeds[:RANDOM_EPISODES])
        others += roll_out(task, (), act, candidates, seeds, statistics=statistics)
    if not (returns := [episode.total for row in episodes + others for episode in row if episode.was_paid]):
        raise InputError(f"{task} blows up, or gives NaN or infinite values, in the first step of every episode.")
    charged = blow_up_return(returns)
    for episode in blown_up:
        if record:
            episode.rewards[-1] += charged - episode.total
        episode.total = charged
    return episodes


def roll_out(
    task: str,
    shifts: Sequence[Shift],
    act: Act,
    candidates: int,
    seeds: Sequence[int],
    record: bool = False,
    statistics: Sequence[Statistics] = (),
) -> list[list[Episode]]:
    """Play an episode for each candidate (outer list) and seed (inner list).

    Args:
        task: The task's id. Unless it is built in, each candidate gets a new copy, since it may have a memory.
        shifts: All apply at once.
        act: The candidates' actions.
        candidates: How many there are.
        seeds: One for each episode.
        record: Whether to keep each step's observation, action and reward.
        statistics: For each candidate, those of the task's running normalisers. By default, as in training.
    """
    starts = [[(candidate, seed, number) for number, seed in enumerate(seeds)] for candidate in range(candidates)]
    episodes: list[Episode] = []
    if is_batched(task):
        for group in [[start for row in starts for start in row]] if is_built_in(task) else starts:
            for first in range(0, len(group), MAX_ROBOTS):
                episodes += _play_batch(task, shifts, act, group[first : first + MAX_ROBOTS], record)
    else:
        for candidate, row in enumerate(starts):
            episodes += _play_in_turn(task, shifts, act, row, record, statistics[candidate] if statistics else [])
    return [episodes[first : first + len(seeds)] for first in range(0, len(episodes), len(seeds))]


def _play_in_turn(
    task: str, shifts: Sequence[Shift], act: Act, starts: Sequence[_Start], record: bool, statistics: Statistics
) -> list[Episode]:
    with seeded_globals(0):
        env = make_env(task, shifts)
    with env:
        if statistics:
            fix_normalisers(env, statistics)
        memory, episodes = Memory(env), []
        for candidate, seed, number in starts:
            set_episode(env, number)
            policy = partial(_act_alone, *for_episodes(act, np.array([candidate])))
            episodes.append(play_one(env, policy, seed, record, imposed_limit(task)))
        memory.restore()  # what its class or module remembers would outlive it
    return episodes


def _act_alone(act: Act, candidate: np.ndarray, observation: np.ndarray) -> np.ndarray:
    return act(np.asarray(observation)[None], candidate)[0]


def returns_of(episodes: list[list[Episode]]) -> np.ndarray:
    """Return each episode's return, as (candidates, episodes)."""
    return np.array([[episode.total for episode in row] for row in episodes])


def _play_batch(task: str, shifts: Sequence[Shift], act: Act, starts: Sequence[_Start], record: bool) -> list[Episode]:
    envs: Any = gym.make_vec(task_spec(task), len(starts), shifts=shifts, autoreset_mode=AutoresetMode.DISABLED)
    memory = Memory(envs)
    with nullcontext() if is_built_in(task) else seeded(envs, starts[0][1]):
        episodes = _step_batch(envs, act, starts, record)
    memory.restore()
    return episodes


def _step_batch(envs: Any, act: Act, starts: Sequence[_Start], record: bool) -> list[Episode]:
    count = len(starts)
    candidates, seeds, numbers = np.array(starts).T
    act, candidates = for_episodes(act, candidates)
    set_episode(envs, numbers)
    observations, _ = envs.reset(seed=seeds.tolist())
    if not is_finite(observations):
        raise InputError("The task started an episode with a NaN or infinite observation.")
    episodes, steps = [Episode() for _ in starts], np.zeros(count, int)
    actions = np.zeros(envs.action_space.shape, np.float32)
    totals, last_rewards = np.zeros(count), np.zeros(count)
    running, touched, unstable = np.ones(count, bool), np.zeros(count, bool), np.zeros(count, bool)
    for step in range(envs.max_episode_steps):
        actions[running] = act(observations[running], candidates[running])
        for robot in running.nonzero()[0] if record else ():
            episodes[robot].observations.append(observations[robot].copy())
            episodes[robot].actions.append(actions[robot].copy())
            episodes[robot].path.append(envs.qpos[robot, :2].copy())
        observations, rewards, terminated, truncated, info = envs.step(actions)
        finite = (np.abs(observations).reshape(count, -1).max(axis=1) <= LARGEST) & (np.abs(rewards) <= LARGEST)
        blown_up = running & (info["unstable"] | ~finite)
        paid = np.where(blown_up, forfeit(last_rewards, envs.max_episode_steps - step), np.where(running, rewards, 0))
        for robot in running.nonzero()[0] if record else ():
            episodes[robot].rewards.append(float(paid[robot]))
            episodes[robot].reached, episodes[robot].terminated = observations[robot].copy(), bool(terminated[robot])
        totals += paid
        last_rewards = rewards
        steps += running
        touched |= info.get("touched", False)
        unstable |= blown_up
        running &= ~(terminated | truncated | blown_up)
        if not running.any():
            break
    for episode, *outcome in zip(episodes, *(x.tolist() for x in (totals, steps, touched, unstable)), strict=True):
        episode.total, episode.steps, episode.touched, episode.unstable = outcome
    return episodes


def forfeit(last_reward: np.ndarray | float, steps_left: int) -> np.ndarray:
    """Return what the steps that a blow-up has cut off would have cost, had they all been like the last."""
    return np.minimum(last_reward, 0.0) * steps_left


def blow_up_return(returns: Iterable[float]) -> float:
    """Return the score of a blow-up, which is below all of `returns`, and never above 0."""
    worst = min(returns, default=0.0)
    return 0.0 if worst > 0 else min(worst * (1 + BLOW_UP_MARGIN), -1e-6)
