"""Restarts: the steps of one run, divided among SAC learners that share nothing and stumble by different amounts.

Latents of one network stay near the gait that they parted from, and so do learners that share their experience.
A fresh start finds another gait.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from smerl.agents.config import MOST_POLICIES
from smerl.agents.evaluation.policies import Policies
from smerl.agents.method import Method
from smerl.agents.methods.sac_set import SetConfig, SetTrainer, member_seeds
from smerl.agents.training.kept_actors import Snapshots
from smerl.agents.training.member import MemberPlan
from smerl.errors import InputError
from smerl.runs.fit import Checkpoint, cannot_be_cut
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class RestartsConfig(SetConfig):
    learners: int = within(4, 1, MOST_POLICIES)
    """How many learners divide --steps among them. Each must get enough to learn the task."""
    snapshots: int = within(2, 1, MOST_POLICIES)
    """Candidates from each learner: its last weights, and others spaced evenly over the second half of its steps."""
    stumbling: float = within(0.25, 0, 0.9)
    """The share of its steps in which the last learner stumbles. It rises evenly from 0 for the first."""
    stumble_steps: int = within(8, 1, 10_000)
    """For how many steps a stumble holds one random action."""

    # As many learners as can each learn the task. They have few steps, so they make more of each.
    task_defaults: ClassVar = {
        "smerl/HalfCheetahGoal-v0": {"learners": 5, "snapshots": 1, "updates_per_step": 0.375},
        "smerl/HopperVelocity-v0": {"learners": 5, "stumbling": 0.1},
        "smerl/Walker2dVelocity-v0": {"learners": 2, "snapshots": 4, "stumbling": 0.1},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policies > MOST_POLICIES:
            raise InputError(f"learners × snapshots must be at most {MOST_POLICIES}, not {self.policies}.")

    @property
    def learner_count(self) -> int:
        return self.learners

    @property
    def policies(self) -> int:
        return self.learners * self.snapshots

    def snapshots_due(self, step: int) -> int:
        """Return how many snapshots before its last weights a learner has taken, after `step` steps of its own."""
        taken = 2 * self.snapshots * self.learners * step // self.steps - self.snapshots
        return min(max(taken, 0), self.snapshots - 1)


class Restarts(Method[RestartsConfig]):
    """Several short SAC runs for the steps of one. Each finds a gait of its own.

    The latents of one network stay near the gait that they parted from, so they tend to fail together. These learners
    share nothing. At times a robot stumbles by holding one random action, and learns to recover. That needs nothing
    from the simulator, and is none of the shifts that it is scored under.

    Each learner needs enough steps to learn the task: see how many `sac` takes, and divide. Nothing holds the
    candidates to a threshold, so some may be poor, and **the set is of use only with a selection**. On the cheetah,
    its defaults make more updates for each step than those of `sac`.

    The progress bar and TensorBoard show the first learner. `--checkpoint-every` is multiplied by the number of
    learners over eight, rounded up.
    """

    Config = RestartsConfig

    @classmethod
    def trainer(cls, config: RestartsConfig, task: str, seed: int, device: torch.device, _: Any = None) -> SetTrainer:
        """Each learner is an instance of this class, whose config has that learner's share of the steps."""
        plans = [MemberPlan(seed=member_seed) for member_seed in member_seeds(seed, config.learners)]
        return RestartsTrainer(cls, config, task, seed, device, plans)


class RestartsTrainer(SetTrainer):
    """Divides the steps in `config` among its learners, which have a seed and a world each in `plans`."""

    def __init__(
        self,
        method: type[Method],
        config: RestartsConfig,
        task: str,
        seed: int,
        device: torch.device,
        plans: Sequence[MemberPlan],
    ) -> None:
        learner_config = replace(config, steps=math.ceil(config.steps / config.learners))
        super().__init__(method, learner_config, task, seed, device, plans=plans)
        self.run_config = config
        self.budget = config.steps
        self.checkpoint_every = config.checkpoint_every * math.ceil(config.learners / 8)  # each holds every memory
        self.snapshots = Snapshots(config.snapshots)
        self._stumbles: tuple[int, np.ndarray, np.ndarray] | None = None

    def perturbed(self, actions: np.ndarray) -> np.ndarray:
        """At times a robot holds a random action. The replay memory has that action, so the learner can recover."""
        block = self.replay.written // self.run_config.stumble_steps
        if self._stumbles is None or self._stumbles[0] != block:
            self._stumbles = block, *self._draw_stumbles(block, actions.shape)
        _, stumbling, random_actions = self._stumbles
        return np.where(stumbling, random_actions, actions)

    def _draw_stumbles(self, block: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return which robots stumble in this `block` of steps, and the actions of this `shape` that they hold."""
        learners, robots, _ = shape
        stumbling, random_actions = np.zeros((learners, robots, 1), bool), np.zeros(shape, np.float32)
        for number in range(1, learners):
            rng = np.random.default_rng([self.members[number].plan.seed, block])  # so there is no state to save
            stumbling[number] = rng.random((robots, 1)) < self.run_config.stumbling * number / (learners - 1)
            random_actions[number] = rng.uniform(-1, 1, shape[1:])
        return stumbling, random_actions

    @property
    def spent(self) -> int:
        return self.step * self.run_config.learners

    def advance(self) -> None:
        super().advance()
        while len(self.snapshots.kept) < self.run_config.snapshots_due(self.step):
            self.snapshots.kept.append(self.actors())

    def policies(self) -> Policies:
        actors, count = self.snapshots.as_set(self.actors()), self.snapshots.count
        return replace(super().policies(), actor=actors, latents=(), steps=self.spent, cost=1, snapshots=count)

    def checkpoint(self) -> Checkpoint:
        arrays, notes = super().checkpoint()
        return arrays | self.snapshots.arrays(), notes | {"snapshots": len(self.snapshots.kept), "steps": self.budget}

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        steps_per_round = self.config.envs * self.run_config.learners
        spent = notes["members"][0]["rounds"] * steps_per_round
        if self.budget < notes["steps"] and spent - self.budget >= steps_per_round:
            raise cannot_be_cut(spent)
        super().restore(arrays, notes)
        due = self.run_config.snapshots_due(self.step)
        self.state.extended |= notes["steps"] != self.budget and due > 0  # snapshots now fall due at other times
        self.snapshots.restore(arrays, min(notes["snapshots"], due), self.actors())
