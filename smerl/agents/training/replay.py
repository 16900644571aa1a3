"""Replay memory on the learner's device, with n-step sampling and each transition's episode return."""

from collections.abc import Sequence
from ctypes import CDLL
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from smerl.agents.kernels.bindings import call
from smerl.agents.kernels.building import kernels_for
from smerl.learning.draws import draw_for_each
from smerl.learning.graphs import graphed
from smerl.learning.stacks import stack_in_place

BLOWN_UP = 2
"""The value that is stored as `terminated` for the step in which a simulation blew up."""


class NStepBatch(NamedTuple):
    """A batch of sequences of up to n consecutive transitions, each inside one episode.

    `reward` and `next_observation` cover the n steps, as (n, batch, …). `observation` and `action` are those of the
    first.
    """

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
    privileged: Tensor  # (batch, columns): what only the critics see beside `observation`
    last_privileged: Tensor  # (batch, columns)

    def split(self, parts: int) -> list["NStepBatch"]:
        """Split the batch into this many equal `parts`."""
        axes = (1 if name in ("reward", "next_observation", "weight") else 0 for name in self._fields)
        columns = (column.chunk(parts, axis) for column, axis in zip(self, axes, strict=True))
        return [NStepBatch(*part) for part in zip(*columns, strict=True)]


class Ended(NamedTuple):
    """An episode whose last transition is the newest of its `env`."""

    env: int
    latent: int
    length: int
    total: float


class Replay:
    """A ring of rows, one for each step of a vector environment."""

    def __init__(
        self, capacity: int, envs: int, features: int, motors: int, device: torch.device | str, privileged: int = 0
    ) -> None:
        self.rows, self.envs = capacity // envs, envs
        self.widths = [features, motors, features, privileged, privileged, 1, 1, 1, 1, 1, 1]
        """The widths of the columns of `add`, and then of the episode's return."""
        self.table = torch.empty(self.rows, envs, sum(self.widths), device=device)  # pages are touched on use
        self.written = 0
        self.longest_episode = 0
        """The length of the longest recent episode, which the trainer keeps up to date."""
        self.reward_terms = torch.ones(2, 1, device=device)
        """The factor on rewards, and the reward for a blow-up."""
        self.reward_terms[1].zero_()
        self._set_terms = 1.0, 0.0

    def set_rewards(self, scale: float, blow_up: float) -> None:
        """From now on, batches pay `blow_up` for a blow-up, which ends all value, and multiply rewards by `scale`."""
        if (scale, blow_up) != self._set_terms:
            self._set_terms = scale, blow_up
            self.reward_terms[0].fill_(scale)
            self.reward_terms[1].fill_(blow_up)

    @property
    def filled(self) -> int:
        return min(self.written, self.rows)

    def add(self, row: Tensor) -> None:
        """Store a transition of each env.

        Its columns are the observation, the action, the next observation, the privileged state before and after, the
        previous reward, the reward, terminated, ended and the latent.
        """
        _fill(self.table[self.written % self.rows], row)
        self.written += 1

    def close_episode(self, env: int, length: int, episode_return: float) -> None:
        """Give the last `length` transitions of `env`, as far as they are still stored, their episode's return."""
        self.table[:, env, -1].index_fill_(0, self._newest(length), episode_return)

    def reached(self, env: int, length: int) -> Tensor:
        """Return the next observations of the last `length` transitions of `env`, as far as they are still stored."""
        return self.table[:, env].index_select(0, self._newest(length)).split(self.widths, -1)[2]

    def _newest(self, count: int) -> Tensor:
        return torch.arange(self.written - min(count, self.rows), self.written, device=self.table.device) % self.rows

    def inherit(self, source: "Replay", rows: int) -> None:
        """Start this empty memory with the newest `rows` of `source`, whose running episodes end there."""
        self.table[:rows], self.written = source.table[source._newest(rows)], rows
        self.cut()

    def cut(self) -> None:
        """End every running episode at its newest transition, as a time limit would."""
        self.table[(self.written - 1) % self.rows, :, -3] = 1.0

    def sample(
        self, count: int, n: int, gamma: float, generator: torch.Generator | None, window: int | None = None
    ) -> NStepBatch:
        """Draw `count` sequences of up to `n` transitions uniformly, with weights for the discount `gamma`.

        With a `window`, they come from among so many of the newest transitions. It always spans two episodes of each
        env, because the newest is unfinished and has no return yet.
        """
        least = max(n, 2 * self.longest_episode)
        rows = self.filled if window is None else min(self.filled, max(least, window // self.envs))
        return self._batch(self._draw(count, rows, n, generator), n, gamma)

    @graphed
    def _batch(self, starts: Tensor, n: int, gamma: float) -> NStepBatch:
        return _sequences(
            self.table[None], self.widths, self.reward_terms[None], starts[None], n, gamma, with_path=True
        )

    def sample_recent(self, count: int, window: int, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """Draw next observations and latents from among the newest `window` transitions."""
        rows = min(self.filled, max(1, window // self.envs))
        columns = self._gather(self._draw(count, rows, 1, generator)).split(self.widths, -1)
        return columns[2], columns[-2][:, 0].long()

    def span(self, rows: int, n: int) -> tuple[int, int]:
        """Return the range of the numbers of transitions in the newest `rows` rows that have n - 1 more after them."""
        return (self.written - rows) * self.envs, (self.written - n + 1) * self.envs

    def _draw(self, count: int, rows: int, n: int, generator: torch.Generator | None) -> Tensor:
        return torch.randint(*self.span(rows, n), (count,), generator=generator, device=self.table.device)

    def _gather(self, numbers: Tensor) -> Tensor:
        flat = self.table.flatten(0, 1)
        return flat.index_select(0, numbers.flatten() % len(flat)).unflatten(0, numbers.shape)


class ReplayStack:
    """The `replays` of several learners, which are still empty and fill in step, as rows of one table."""

    def __init__(self, replays: Sequence[Replay]) -> None:
        self._replays, first = replays, replays[0]
        self._table = first.table.new_empty(len(replays), *first.table.shape)
        for replay, table in zip(replays, self._table, strict=True):
            replay.table = table
        self._reward_terms = stack_in_place([replay.reward_terms for replay in replays])

    def add(self, rows: Tensor) -> None:
        """Give each memory its one of `rows`, as `Replay.add` does."""
        first = self._replays[0]
        _fill(self._table[:, first.written % first.rows], rows)
        for replay in self._replays:
            replay.written += 1

    def sample(
        self, count: int, n: int, gamma: float, generators: Sequence[torch.Generator], with_path: bool
    ) -> NStepBatch:
        """Draw `count` sequences from each memory in turn, as `Replay.sample` does, and return them as one batch.

        Without `with_path`, its `next_observation` has no columns. Only rewards need that, and it is most of the work.
        """
        first = self._replays[0]
        starts = draw_for_each(partial(torch.randint, *first.span(first.filled, n)), (count,), generators)
        return self._batch(starts, n, gamma, with_path)

    @graphed
    def _batch(self, starts: Tensor, n: int, gamma: float, with_path: bool) -> NStepBatch:
        return _sequences(self._table, self._replays[0].widths, self._reward_terms, starts, n, gamma, with_path)


def _fill(slot: Tensor, transitions: Tensor) -> None:
    slot[..., :-1].copy_(transitions, non_blocking=True)
    slot[..., -1].fill_(torch.nan)


def _sequences(
    tables: Tensor, widths: list[int], reward_terms: Tensor, starts: Tensor, n: int, gamma: float, with_path: bool
) -> NStepBatch:
    """Gather the sequences that begin at the numbers in `starts`. Each of the tensors has a row for each learner."""
    if (kernels := kernels_for(tables.device)) is not None:
        return _compiled_sequences(kernels, tables, widths, reward_terms, starts, n, gamma, with_path)
    learners, rows, envs, width = tables.shape
    steps = torch.arange(n, device=tables.device)[:, None]
    table_starts = torch.arange(0, learners * rows * envs, rows * envs, device=tables.device)[:, None]
    numbers = ((starts + steps[..., None] * envs) % (rows * envs) + table_starts).flatten(1)  # (n, batch)

    # Picking single values is several times faster than picking rows, of which most columns would go unused.
    values, ends = tables.view(-1), ((numbers + 1) * width).flatten()
    reward, terminated, ended = (values.index_select(0, ends - back).view(n, -1) for back in (5, 4, 3))
    inside = ended.cumsum(0) == ended  # no earlier transition of the sequence ended the episode
    length = inside.sum(0)

    transitions = tables.view(-1, width)
    first = transitions.index_select(0, numbers[0]).split_with_sizes(widths, -1)
    last = transitions.index_select(0, numbers.gather(0, length[None] - 1)[0]).split_with_sizes(widths, -1)
    observation, action, _, privileged, _, previous_reward, *_, latent, episode_return = first
    _, _, last_observation, _, last_privileged, _, last_reward, last_terminated, *_ = last
    if with_path:
        path = transitions.split_with_sizes(widths, -1)[2].index_select(0, numbers.flatten()).view(*numbers.shape, -1)
    else:
        path = tables.new_empty(*numbers.shape, 0)
    scale, blow_up = reward_terms.unbind(1)
    paid = torch.where(terminated.view(n, learners, -1) == BLOWN_UP, blow_up, reward.view(n, learners, -1)) * scale
    return NStepBatch(
        observation=observation,
        previous_reward=previous_reward[:, 0],
        action=action,
        latent=latent[:, 0].long(),
        episode_return=episode_return[:, 0],
        reward=paid.view(n, -1),
        next_observation=path,
        weight=inside * gamma**steps,
        last_observation=last_observation,
        last_reward=last_reward[:, 0],
        discount=(last_terminated[:, 0] == 0) * gamma**length,  # a time limit is not a death: it bootstraps
        privileged=privileged,
        last_privileged=last_privileged,
    )


def _compiled_sequences(
    kernels: CDLL,
    tables: Tensor,
    widths: list[int],
    reward_terms: Tensor,
    starts: Tensor,
    n: int,
    gamma: float,
    with_path: bool,
) -> NStepBatch:
    learners, rows, envs, _ = tables.shape
    features, motors, _, privileged, *_ = widths
    count, empty = starts.numel(), tables.new_empty
    batch = NStepBatch(
        observation=empty(count, features),
        previous_reward=empty(count),
        action=empty(count, motors),
        latent=empty(count, dtype=torch.int64),
        episode_return=empty(count),
        reward=empty(n, count),
        next_observation=empty(n, count, features * with_path),
        weight=empty(n, count),
        last_observation=empty(count, features),
        last_reward=empty(count),
        discount=empty(count),
        privileged=empty(count, privileged),
        last_privileged=empty(count, privileged),
    )
    sizes = learners, rows * envs, envs, features, motors, privileged
    call(kernels.gather, tables, *sizes, reward_terms.contiguous(), starts, starts.shape[1], n, float(gamma), batch)
    return batch
