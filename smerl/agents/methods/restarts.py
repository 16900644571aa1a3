"""Restarts: the steps of one run, divided among SAC learners that share nothing and stumble by different amounts.

Latents of one network stay near the gait that they parted from, and so do learners that share their experience.
A fresh start finds another gait.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from smerl.agents.config import MOST_POLICIES, AgentConfig, within
from smerl.agents.evaluation.policies import Policies
from smerl.agents.method import Method
from smerl.agents.methods.sac import Sac
from smerl.agents.methods.sac_set import SetTrainer, each_of, member_seeds
from smerl.agents.training.snapshots import Snapshots
from smerl.agents.training.trainer import OnlineTrainer
from smerl.errors import InputError


@dataclass(frozen=True, kw_only=True)
class RestartsConfig(AgentConfig):
    learners: int = within(4, 1, MOST_POLICIES)
    """How many learners divide --steps among them. Each must get enough to learn the task."""
    snapshots: int = within(2, 1, MOST_POLICIES)
    """Candidates from each learner: its last weights, and others spaced evenly over the second half of its steps."""
    stumbling: float = within(0.25, 0, 0.9)
    """The share of its steps in which the last learner stumbles. It rises evenly from 0 for the first."""
    stumble_steps: int = within(8, 1, 10_000)
    """For how long a stumble holds one random action."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policies > MOST_POLICIES:
            raise InputError(f"learners × snapshots must be at most {MOST_POLICIES}, not {self.policies}.")

    @property
    def policies(self) -> int:
        return self.learners * self.snapshots

    def snapshots_due(self, step: int) -> int:
        """How many snapshots before its last weights a learner has taken, after `step` steps of its own."""
        taken = 2 * self.snapshots * self.learners * step // self.steps - self.snapshots
        return min(max(taken, 0), self.snapshots - 1)


class Restarts(Method[RestartsConfig]):
    """Several short SAC runs for the steps of one. Each finds a gait of its own: the set to try first."""

    Config = RestartsConfig


class StumblingTrainer(OnlineTrainer):
    """At times a robot holds a random action. The replay memory has that action, so the learner learns to recover."""

    share: float
    length: int

    def _explore(self, seen: torch.Tensor, latent: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        rng = np.random.default_rng([self.seed, self.replay.written // self.length])  # so there is no state to save
        stumbles, held = rng.random((len(noise), 1)) < self.share, rng.uniform(-1, 1, noise.shape).astype(np.float32)
        return torch.where(self._upload(stumbles), self._upload(held), super()._explore(seen, latent, noise))


class RestartsTrainer(SetTrainer):
    def __init__(self, config: RestartsConfig, task: str, seed: int, device: torch.device) -> None:
        each = replace(each_of(config), steps=math.ceil(config.steps / config.learners))
        others = [StumblingTrainer(Sac, each, task, own, device) for own in member_seeds(seed, config.learners)[1:]]
        for number, other in enumerate(others, 1):
            other.share, other.length = config.stumbling * number / len(others), config.stumble_steps
        super().__init__(each, task, seed, device, others)
        self.whole = config
        self.snapshots = Snapshots(config.snapshots)

    @property
    def spent(self) -> int:
        return self.step * self.whole.learners

    @property
    def budget(self) -> int:
        return self.whole.steps

    def advance(self) -> None:
        super().advance()
        while len(self.snapshots.kept) < self.whole.snapshots_due(self.step):
            self.snapshots.kept.append(self.actors())

    def policies(self) -> Policies:
        actors, count = self.snapshots.as_set(self.actors()), self.whole.snapshots
        return replace(super().policies(), actor=actors, latents=(), steps=self.spent, cost=1, snapshots=count)

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, notes = super().state()
        return arrays | self.snapshots.arrays(), notes | {"snapshots": len(self.snapshots.kept), "steps": self.budget}

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        spent = notes["members"][0]["rounds"] * self.config.envs * self.whole.learners
        if self.budget < notes["steps"] and spent - self.budget >= self.config.envs * self.whole.learners:
            raise InputError(f"The run has trained for {spent:,} steps. It can be extended, not cut.")
        super().restore(arrays, notes)
        # With other steps, snapshots fall due at other times.
        self.course.extended |= notes["steps"] != self.budget and self.whole.snapshots_due(self.step) > 0
        self.snapshots.restore(
            arrays, min(notes["snapshots"], self.whole.snapshots_due(self.step)), self.whole.learners
        )
