"""The robots that gather experience, and their running episodes."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from smerl.agents.evaluation.policies import scale_actions
from smerl.agents.networks.layout import layout_of
from smerl.agents.training.history import History, RewardRange
from smerl.agents.training.replay import BLOWN_UP, Ended, Replay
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


class Collector:
    """Steps a copy of `task` for each of the `seeds`, and gives each new episode one of the `latents` in turn."""

    def __init__(self, task: str, seeds: list[int], latents: int, shifts: Sequence[Shift] = ()) -> None:
        self._built_in = is_built_in(task)
        with self._seeded(seeds[0]):
            self.envs = make_training_envs(task, len(seeds), shifts)
        self._singles: list[Any] = getattr(self.envs, "envs", [])
        self.action_space: gym.spaces.Box = self.envs.single_action_space  # type: ignore[assignment]
        self.observation_space = self.envs.single_observation_space
        self.layout = layout_of(self._singles[0]) if self._singles else ()
        self.task_statistics = statistics_of(self._singles[0]) if self._singles else []
        self.reward_range = RewardRange()
        self._seed = seeds[0]
        self._failed_rounds = 0
        self.resumable = isinstance(self.envs, BatchedEnv)
        """Whether running episodes can be saved. Other simulators' states are out of our reach."""
        self._latent_count = latents
        self.latents = np.arange(len(seeds)) % latents
        self.returns, self.rewards, self.first_rewards = np.zeros((3, len(seeds)))
        self.lengths = np.zeros(len(seeds), np.int64)
        self.reset(seeds)

    def _seeded(self, seed: int) -> AbstractContextManager[None]:
        return nullcontext() if self._built_in else seeded_globals(seed)

    def reset(self, seeds: list[int]) -> None:
        for env, seed in zip(self._singles or [self.envs], seeds, strict=False):
            seed_generators(env, seed)
        with self._seeded(seeds[0]):
            self.observations = _flat(self.envs.reset(seed=seeds)[0])  # type: ignore[arg-type]
        require_finite(self.observations, "the environment's observations")

    def step(self, actions: np.ndarray, replay: Replay, history: History, step: int) -> tuple[np.ndarray, list[Ended]]:
        """Take `actions`, in [-1, 1], and store the transitions. Returns the rewards and the episodes that ended."""
        require_finite(actions, "the policy's actions")
        commands = scale_actions(actions[:, : self.action_space.low.size], self.action_space)
        with self._seeded(self._seed + 1 + replay.written):
            observations, rewards, terminated, truncated, info = self.envs.step(commands)
        # A SyncVectorEnv moves the info of an episode's last step aside.
        blown_up = info.get("final_info", info)["unstable"]
        self._failed_rounds = self._failed_rounds + 1 if blown_up.all() else 0
        if self._failed_rounds == MOST_FAILED_ROUNDS:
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
        row = np.column_stack(
            [self.observations, actions, reached, self.rewards, rewards, ending, ended, self.latents]
        ).astype(np.float32)
        require_finite(row, "the environment's observations or rewards")
        replay.add(torch.from_numpy(row))
        self.reward_range.add(rewards, terminated)

        # An episode's first step has no previous reward. The last episode's first reward stands in.
        np.copyto(self.first_rewards, rewards, where=self.lengths == 0)
        self.observations, self.rewards = observations, np.where(ended, self.first_rewards, rewards)
        self.returns += rewards
        self.lengths += 1
        episodes = []
        for env in finished:
            total, length = float(self.returns[env]), int(self.lengths[env])
            if blown_up[env]:  # cut short, so its return means nothing
                history.blow_ups += 1
            else:
                replay.close_episode(int(env), length, total)
                history.add(total, length, step)
                episodes.append(Ended(int(env), int(self.latents[env]), length, total))
            self.returns[env], self.lengths[env] = 0.0, 0
            self.latents[env] = history.episodes % self._latent_count  # in turn, so p(z) is uniform
        return rewards, episodes

    def arrays(self) -> dict[str, np.ndarray]:
        """Return live views of the running episodes."""
        if not isinstance(self.envs, BatchedEnv):
            return {}
        names = "observations", "latents", "returns", "lengths", "rewards", "first_rewards"
        arrays = {name: getattr(self, name) for name in names} | self.envs.arrays()
        return {f"episode.{name}": array for name, array in arrays.items()}

    def streams(self) -> list[np.random.Generator]:
        return self.envs.streams() if isinstance(self.envs, BatchedEnv) else []


def _flat(observations: Any) -> np.ndarray:
    return np.array(observations, np.float32).reshape(len(observations), -1)
