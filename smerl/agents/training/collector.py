"""The robots that gather experience, and their running episodes."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from smerl.agents.evaluation.policies import scale_actions
from smerl.agents.networks.layout import layout_of
from smerl.agents.training.history import History, RewardRange
from smerl.agents.training.level_hints import hint_columns, level_hints
from smerl.agents.training.replay import BLOWN_UP, Ended
from smerl.envs.batched import BatchedEnv
from smerl.envs.guards.repeatable import seed_generators, seeded_globals
from smerl.envs.guards.running_normalisers import statistics_of
from smerl.envs.making import is_built_in, make_training_envs
from smerl.envs.shifts.base import Shift
from smerl.errors import TrainingDiverged

MOST_FAILED_ROUNDS = 20


def require_finite(values: np.ndarray, what: str) -> None:
    if not np.isfinite(values).all():
        raise TrainingDiverged(f"{what} turned NaN or infinite.")


class CollectedStep(NamedTuple):
    """One step of all of a collector's robots."""

    transitions: np.ndarray  # (learners, robots, columns), as `Replay.add` takes them
    rewards: np.ndarray  # (learners, robots)
    episodes: list[list[Ended]]  # those that ended, by learner


class Collector:
    """Steps the robots of one or more learners in one simulator, and keeps each learner's statistics.

    Args:
        task: The task's id. Only a built-in task is known to keep robots apart, as several learners need.
        seeds: For each learner, a seed for each of its robots.
        latents: How many latents a learner has. Each new episode gets the next in turn.
        shifts: The world of all these robots.
        hinted: For how many of those the critics see each robot's level, after the task's own privileged state.
    """

    def __init__(
        self, task: str, seeds: Sequence[Sequence[int]], latents: int, shifts: Sequence[Shift] = (), hinted: int = 0
    ) -> None:
        self.learners, self._robots = len(seeds), len(seeds[0])
        count = self.learners * self._robots
        self._seed = seeds[0][0]
        self._built_in = is_built_in(task)
        with self._seeded(self._seed):
            self.envs = make_training_envs(task, count, shifts)
        self._singles: list[Any] = getattr(self.envs, "envs", [])
        self.action_space: gym.spaces.Box = self.envs.single_action_space  # type: ignore[assignment]
        self.observation_space = self.envs.single_observation_space
        self.layout = layout_of(self._singles[0]) if self._singles else ()
        self.task_statistics = statistics_of(self._singles[0]) if self._singles else []
        self.histories = [History() for _ in seeds]
        self.reward_ranges = [RewardRange() for _ in seeds]
        self._failed_rounds = np.zeros(self.learners, np.int64)
        self.resumable = isinstance(self.envs, BatchedEnv)
        """Whether running episodes can be saved. Other simulators' states are out of our reach."""
        self._latent_count = latents
        self.latents = np.tile(np.arange(self._robots) % latents, self.learners)
        self.returns, self.rewards, self.first_rewards = np.zeros((3, count))
        self._hinted, self._task_is_privileged = hinted, getattr(self.envs, "privileged_size", 0) > 0
        self.privileged_size: int = getattr(self.envs, "privileged_size", 0) + hint_columns(hinted)
        self.lengths = np.zeros(count, np.int64)
        self.reset([seed for of_learner in seeds for seed in of_learner])

    def _seeded(self, seed: int) -> AbstractContextManager[None]:
        return nullcontext() if self._built_in else seeded_globals(seed)

    def reset(self, seeds: list[int]) -> None:
        for env, seed in zip(self._singles or [self.envs], seeds, strict=False):
            seed_generators(env, seed)
        with self._seeded(seeds[0]):
            self.observations = _flat(self.envs.reset(seed=seeds)[0])  # type: ignore[arg-type]
        require_finite(self.observations, "the environment's observations")

    def step(self, actions: np.ndarray, round_number: int, step: int) -> CollectedStep:
        """Take `actions`, (robots, motors) in [-1, 1], in this round and at this `step` of each learner's training."""
        require_finite(actions, "the policy's actions")
        commands = scale_actions(actions[:, : self.action_space.low.size], self.action_space)
        before = [self.envs.privileged()] if self._task_is_privileged else []  # type: ignore[attr-defined]
        told = level_hints(self.envs, self._hinted, self.lengths) if self._hinted else ()
        with self._seeded(self._seed + 1 + round_number):
            observations, rewards, terminated, truncated, info = self.envs.step(commands)
        # A SyncVectorEnv moves the info of an episode's last step aside.
        blown_up = info.get("final_info", info)["unstable"]
        by_learner = self.learners, self._robots
        self._failed_rounds = (self._failed_rounds + 1) * blown_up.reshape(by_learner).all(axis=1)
        if self._failed_rounds.max() == MOST_FAILED_ROUNDS:
            raise TrainingDiverged(
                "the environment's simulation blows up, or its observations or rewards are NaN or infinite, "
                "in every step."
            )
        observations, ended = _flat(observations), terminated | truncated
        finished = ended.nonzero()[0]
        reached = observations.copy()
        for env in finished:
            reached[env] = np.ravel(info["final_obs"][env])  # `observations` holds the next episode's first
        ending = np.where(blown_up, BLOWN_UP, terminated)
        after = [info["privileged"]] if self._task_is_privileged else []
        hints = *before, *told[:1], *after, *told[1:], self.rewards
        row = np.column_stack([self.observations, actions, reached, *hints, rewards, ending, ended, self.latents])
        row = row.astype(np.float32)
        require_finite(row, "the environment's observations or rewards")
        for learner, reward_range in enumerate(self.reward_ranges):
            reward_range.add(rewards[self._robots_of(learner)], terminated[self._robots_of(learner)])

        # An episode's first step has no previous reward. The last episode's first reward stands in.
        np.copyto(self.first_rewards, rewards, where=self.lengths == 0)
        self.observations, self.rewards = observations, np.where(ended, self.first_rewards, rewards)
        self.returns += rewards
        self.lengths += 1
        episodes: list[list[Ended]] = [[] for _ in self.histories]
        for env in finished.tolist():
            learner, robot = divmod(env, self._robots)
            history = self.histories[learner]
            total, length = float(self.returns[env]), int(self.lengths[env])
            if blown_up[env]:  # cut short, so its return means nothing
                history.blow_ups += 1
            else:
                history.add(total, length, step)
                episodes[learner].append(Ended(robot, int(self.latents[env]), length, total))
            self.returns[env], self.lengths[env] = 0.0, 0
            self.latents[env] = history.episodes % self._latent_count  # in turn, so p(z) is uniform
        return CollectedStep(row.reshape(*by_learner, -1), rewards.reshape(by_learner), episodes)

    def _robots_of(self, learner: int) -> slice:
        return slice(learner * self._robots, (learner + 1) * self._robots)

    def arrays(self, learner: int) -> dict[str, np.ndarray]:
        """Return live views of the running episodes of one `learner`."""
        if not isinstance(self.envs, BatchedEnv):
            return {}
        names = ["observations", "latents", "returns", "lengths", "rewards", "first_rewards"]
        arrays = {name: getattr(self, name) for name in names} | self.envs.arrays()
        return {f"episode.{name}": array[self._robots_of(learner)] for name, array in arrays.items()}

    def streams(self, learner: int) -> list[np.random.Generator]:
        """Return the live random streams of one `learner`'s robots."""
        streams = self.envs.streams() if isinstance(self.envs, BatchedEnv) else []
        count = len(streams) // self.learners
        return streams[learner * count : (learner + 1) * count]


def _flat(observations: Any) -> np.ndarray:
    return np.array(observations, np.float32).reshape(len(observations), -1)
