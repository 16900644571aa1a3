"""A run's learners, in groups that act and learn together. Tensors are (learners, robots, …)."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from smerl.agents.config import AgentConfig, LatentConfig
from smerl.agents.method import Method
from smerl.agents.training.learner import Learner
from smerl.agents.training.learner_stack import LearnerStack, kernels_of
from smerl.agents.training.member import SetMember
from smerl.agents.training.replay import NStepBatch, ReplayStack
from smerl.learning.draws import draw_for_each
from smerl.learning.graphs import graphed

GROUP_VALUES = 4 * 128 * (64 + 64)
"""On a CPU, the most hidden values in one pass over a group's minibatches. Larger groups fall out of the cache."""


def overrides(method: type[Method], *hooks: str) -> bool:
    """Whether the class `method` overrides any of these `hooks`."""
    return any(getattr(method, hook) is not getattr(Method, hook) for hook in hooks)


def group_sizes(learners: int, config: AgentConfig, device: torch.device) -> list[int]:
    """Divide `learners` evenly into groups. They depend on the work alone, so results do not depend on the cores."""
    if device.type != "cpu":
        return [learners]
    largest = max(1, GROUP_VALUES // (config.batch_size * max(1, sum(config.hidden))))
    return _shares(learners, 2 * math.ceil(learners / largest / 2))  # even, as the number of cores is


def _shares(learners: int, count: int) -> list[int]:
    count = min(learners, count)
    return [len(range(first, learners, count)) for first in range(count)]


class Group:
    """One learner, which acts and learns through its method's hooks."""

    def __init__(self, members: Sequence[SetMember]) -> None:
        self.members = members
        self.method = members[0].method
        self.replays = ReplayStack([member.replay for member in members])
        self.generators = [member.generator for member in members]

    def act(self, observation: Tensor, latent: Tensor, at_random: bool) -> Tensor:
        """Note each `observation` in the normalisers, and return training actions in [-1, 1]."""
        self._note_observations(observation)
        shape = observation.shape[1], self.method.actor.motors + self.method.disturbances
        if at_random:
            return draw_for_each(torch.rand, shape, self.generators) * 2 - 1
        return self._explore(observation, latent, draw_for_each(torch.randn, shape, self.generators))

    def _note_observations(self, observation: Tensor) -> None:
        self.method.actor.normaliser.update(observation[0])

    @graphed
    def _explore(self, observation: Tensor, latent: Tensor, noise: Tensor) -> Tensor:
        return self.method.explore(observation[0], latent[0], noise[0])[None]

    def store(self, transitions: Tensor, rewards: Tensor) -> None:
        """Add one step's `transitions` to the replay memories, and what only critics see to their normalisers."""
        self.replays.add(transitions)
        widths = self.members[0].replay.widths
        self._note_hints(rewards, transitions.narrow(-1, sum(widths[:4]), widths[4]))  # the privileged state after

    def _note_hints(self, rewards: Tensor, privileged: Tensor) -> None:
        learner = self.method.learner
        learner.reward_normaliser.update(rewards[0])
        if learner.privileged:
            learner.privileged_normaliser.update(privileged[0])


class StackedGroup(Group):
    """Learners whose method changes nothing in acting or learning but the reward, in one set of batched products."""

    def __init__(self, members: Sequence[SetMember]) -> None:
        super().__init__(members)
        learners = [member.method.learner for member in members]
        self.learners = LearnerStack(learners) if len(learners) > 1 else learners[0].stack

    def _note_observations(self, observation: Tensor) -> None:
        self.learners.actors.normaliser.update(observation)

    @graphed
    def _explore(self, observation: Tensor, latent: Tensor, noise: Tensor) -> Tensor:
        return self.learners.actors.act(observation, latent, noise)

    def _note_hints(self, rewards: Tensor, privileged: Tensor) -> None:
        self.learners.reward_normaliser.update(rewards)
        if self.learners.privileged:
            self.learners.privileged_normaliser.update(privileged)

    def sample(self, count: int, with_path: bool = True) -> NStepBatch:
        """Draw the transitions for `count` updates of each learner, from its own replay memory."""
        config = self.method.config
        return self.replays.sample(count * config.batch_size, config.n_step, config.gamma, self.generators, with_path)

    def reward(self, batch: NStepBatch) -> Tensor:
        """Ask each learner's method for the reward of its own transitions in `batch`."""
        parts = zip(self.members, batch.split(len(self.members)), strict=True)
        return torch.cat([member.method.reward(part).expand_as(part.reward) for member, part in parts], 1)

    def update(self, count: int, updates_done: int) -> None:
        """Make `count` updates of each learner on the task's reward."""
        batch = self.sample(count, with_path=False)
        self.learners.learn(batch, batch.reward, updates_done)


class CompiledGroup(StackedGroup):
    """A stacked group that acts through the compiled kernels too. They give each learner what it would get alone."""

    def act(self, observation: Tensor, latent: Tensor, at_random: bool) -> Tensor:
        if at_random:
            return super().act(observation, latent, at_random)
        assert self.learners.compiled is not None
        noise = draw_for_each(torch.randn, (observation.shape[1], self.method.actor.motors), self.generators)
        return self.learners.compiled.act(observation, latent, noise)

    def _note_hints(self, rewards: Tensor, privileged: Tensor) -> None:
        assert self.learners.compiled is not None
        self.learners.compiled.note_hints(rewards, privileged)


class Groups:
    """All `members` of a run. Stacked groups learn side by side on up to `cores` threads, which run no user's code."""

    def __init__(self, members: Sequence[SetMember], device: torch.device, cores: int) -> None:
        method = members[0].method
        self._has_own_reward = overrides(type(method), "reward")
        plain = type(method.learner) is Learner and not overrides(type(method), "explore")
        stacked = plain and not (isinstance(method.config, LatentConfig) or overrides(type(method), "update"))
        group: type[Group]
        if not stacked:
            compiled = plain and not method.disturbances and kernels_of(method.learner) is not None
            group, self._sizes = CompiledGroup if compiled else Group, [1] * len(members)
        elif kernels_of(method.learner) is None:
            group, self._sizes = StackedGroup, group_sizes(len(members), method.config, device)
        else:
            group, self._sizes = CompiledGroup, _shares(len(members), cores)
        waiting = iter(members)
        self.groups = [group([next(waiting) for _ in range(size)]) for size in self._sizes]
        self._stacked = [group for group in self.groups if stacked and isinstance(group, StackedGroup)]
        threads = min(cores, len(self._stacked))
        self._pool = ThreadPoolExecutor(threads, "smerl-learners", torch.init_num_threads) if threads > 1 else None

    def _split(self, *tensors: Tensor) -> Any:
        if len(self.groups) == 1:
            return [(self.groups[0], *tensors)]
        return zip(self.groups, *(x.split(self._sizes) for x in tensors), strict=True)

    def act(self, observation: Tensor, latent: Tensor, at_random: bool) -> Tensor:
        """Return every learner's training actions, as `Group.act` does."""
        return torch.cat([group.act(*inputs, at_random) for group, *inputs in self._split(observation, latent)])

    def store(self, transitions: Tensor, rewards: Tensor) -> None:
        """Give every learner its part of one step, as `Group.store` does."""
        for group, *inputs in self._split(transitions, rewards):
            group.store(*inputs)

    def update(self, count: int, updates_done: int) -> None:
        """Make `count` updates of every learner, after `updates_done` earlier ones."""
        spread = self._pool.map if self._pool else map
        if not self._stacked:
            for group in self.groups:
                group.method.update(group.members[0].replay, count, updates_done)
        elif self._has_own_reward:
            batches = list(spread(lambda group: group.sample(count), self._stacked))
            rewards = [group.reward(batch) for group, batch in zip(self._stacked, batches, strict=True)]
            list(
                spread(lambda group, *data: group.learners.learn(*data, updates_done), self._stacked, batches, rewards)
            )
        else:
            list(spread(lambda group: group.update(count, updates_done), self._stacked))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
