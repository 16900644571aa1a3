"""Replay memory on the learner's device, with n-step sampling and each transition's episode return."""

from typing import NamedTuple

import torch
from torch import Tensor

from smerl.learning.graphs import graphed

BLOWN_UP = 2
"""The value that is stored as `terminated` for the step in which a simulation blew up."""


class NStepBatch(NamedTuple):
    """A batch of sequences of up to n consecutive transitions, each inside one episode."""

    observation: Tensor  # (batch, features)
    previous_reward: Tensor  # (batch,), received on arriving at `observation`
    action: Tensor  # (batch, motors)
    latent: Tensor  # (batch,)
    episode_return: Tensor  # (batch,), NaN while the episode is unfinished
    reward: Tensor  # (n, batch)
    next_observation: Tensor  # (n, batch, features)
    weight: Tensor  # (n, batch): γ^k, and 0 past the episode's end
    last_observation: Tensor  # (batch, features), where the sequence ends
    last_reward: Tensor  # (batch,), received on arriving there
    discount: Tensor  # (batch,): what the value there counts for


class Ended(NamedTuple):
    """An episode whose last transition is the newest of its `env`."""

    env: int
    latent: int
    length: int
    total: float


class Replay:
    """A ring of rows, one for each step of a vector environment."""

    def __init__(self, capacity: int, envs: int, features: int, motors: int, device: torch.device | str) -> None:
        self.rows, self.envs = capacity // envs, envs
        self._widths = [features, motors, features, 1, 1, 1, 1, 1, 1]  # those of `add`, then the episode's return
        self.table = torch.empty(self.rows, envs, sum(self._widths), device=device)  # pages are touched on use
        self.written = 0
        self._reward_scale = torch.ones((), device=device)
        self._blow_up_reward = torch.zeros((), device=device)

    def set_rewards(self, scale: float, blow_up: float) -> None:
        """From now on, batches pay `blow_up` for a blow-up, which ends all value, and multiply rewards by `scale`."""
        self._reward_scale.fill_(scale)
        self._blow_up_reward.fill_(blow_up)

    @property
    def filled(self) -> int:
        return min(self.written, self.rows)

    def add(self, row: Tensor) -> None:
        """Store, by env: observation, action, next observation, previous reward, reward, terminated, ended, latent."""
        slot = self.table[self.written % self.rows]
        slot[:, :-1].copy_(row, non_blocking=True)
        slot[:, -1].fill_(torch.nan)
        self.written += 1

    def close_episode(self, env: int, length: int, episode_return: float) -> None:
        """Give the last `length` transitions of `env`, as far as they are still stored, their episode's return."""
        self.table[:, env, -1].index_fill_(0, self._newest(length), episode_return)

    def reached(self, env: int, length: int) -> Tensor:
        """Return the next observations of the last `length` transitions of `env`, as far as they are still stored."""
        return self.table[:, env].index_select(0, self._newest(length)).split(self._widths, -1)[2]

    def _newest(self, count: int) -> Tensor:
        return torch.arange(self.written - min(count, self.rows), self.written, device=self.table.device) % self.rows

    def cut(self) -> None:
        """End every running episode at its newest transition, as a time limit would."""
        self.table[(self.written - 1) % self.rows, :, -3] = 1.0

    def sample(self, count: int, n: int, gamma: float, generator: torch.Generator | None) -> NStepBatch:
        """Draw `count` sequences of up to `n` transitions uniformly, with weights for the discount `gamma`."""
        return self._batch(self._draw(count, self.filled, n, generator), n, gamma)

    @graphed
    def _batch(self, starts: Tensor, n: int, gamma: float) -> NStepBatch:
        steps = torch.arange(n, device=self.table.device)[:, None]
        picked = self._gather(starts + steps * self.envs)
        observation, action, next_observation, *scalars = picked.split(self._widths, -1)
        previous_reward, reward, terminated, ended, latent, episode_return = (column[..., 0] for column in scalars)
        inside = ended.cumsum(0) == ended  # no earlier transition of the sequence ended the episode
        length = inside.sum(0)
        last = length - 1, torch.arange(len(starts), device=self.table.device)
        return NStepBatch(
            observation=observation[0],
            previous_reward=previous_reward[0],
            action=action[0],
            latent=latent[0].long(),
            episode_return=episode_return[0],
            reward=torch.where(terminated == BLOWN_UP, self._blow_up_reward, reward) * self._reward_scale,
            next_observation=next_observation,
            weight=inside * gamma**steps,
            last_observation=next_observation[last],
            last_reward=reward[last],
            discount=(terminated[last] == 0) * gamma**length,  # a time limit is not a death: it bootstraps
        )

    def sample_recent(self, count: int, window: int, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """Draw next observations and latents from among the newest `window` transitions."""
        rows = min(self.filled, max(1, window // self.envs))
        columns = self._gather(self._draw(count, rows, 1, generator)).split(self._widths, -1)
        return columns[2], columns[-2][:, 0].long()

    def _draw(self, count: int, rows: int, n: int, generator: torch.Generator | None) -> Tensor:
        """Draw the numbers of transitions in the newest `rows` rows that have n - 1 more after them."""
        low, high = (self.written - rows) * self.envs, (self.written - n + 1) * self.envs
        return torch.randint(low, high, (count,), generator=generator, device=self.table.device)

    def _gather(self, numbers: Tensor) -> Tensor:
        flat = self.table.flatten(0, 1)
        return flat.index_select(0, numbers.flatten() % len(flat)).unflatten(0, numbers.shape)
