"""Settings that offline methods share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any, Self

from smerl.agents.config import MOST_POLICIES
from smerl.errors import InputError
from smerl.settings import SettingGroup, updated, within

_FIXED_FOR_THE_RUN = ("steps", "snapshots", "over", "checkpoint_every", "hidden", "latents", "cluster_steps")


@dataclass(frozen=True, kw_only=True)
class OfflineOptimisation(SettingGroup, title="optimisation", everyday=["steps", "hidden", "learning_rate"]):
    steps: int = within(50_000, 1, 10**10)
    """How many updates to train for."""
    hidden: tuple[int, ...] = within((128, 128), 1, 8192)
    """Widths of the hidden layers of every network."""
    batch_size: int = within(256, 1, 65_536)
    """How many transitions one update learns from."""
    learning_rate: float = within(3e-4, 0, 1000)
    """The step size of the Adam optimiser."""


@dataclass(frozen=True, kw_only=True)
class OfflineCandidates(SettingGroup, title="candidates and checkpoints", everyday=["snapshots", "over"]):
    snapshots: int = within(1, 1, MOST_POLICIES)
    """Checkpoints, evenly spaced up to the last, to keep as candidates. Choosing among them costs episodes."""
    over: dict[str, Any] | None = None
    """Values to try for other settings. Each combination trains for all of --steps, and gives candidates."""
    checkpoint_every: int = within(10_000, 1, 10**10)
    """Updates between checkpoints."""


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(OfflineCandidates, OfflineOptimisation):
    """The settings that every offline method's config extends."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.over is not None and not isinstance(self.over, Mapping):
            raise InputError(f"over is written as in {{'learning_rate': [0.0003, 0.001]}}, not {self.over!r}.")
        if self.over:  # a saved run's learners go by their places
            object.__setattr__(self, "over", {name: self.over[name] for name in sorted(self.over, key=str)})
        for name, values in (self.over or {}).items():
            if name in _FIXED_FOR_THE_RUN:
                raise InputError(f"{name} is the same for all of a run's candidates, so it cannot be in over.")
            if not (isinstance(values, list | tuple) and values):
                raise InputError(f"over lists the values to try, and {name} is {values!r}.")
        if self.policies > MOST_POLICIES:
            raise InputError(f"That makes {self.policies:,} candidates, and the limit is {MOST_POLICIES}.")
        if self.snapshots > self.steps:
            raise InputError(f"{self.steps} steps cannot give {self.snapshots} snapshots.")
        if self.over:
            self.points()  # refuses a bad name or value

    @property
    def behaviours(self) -> int:
        """The number of policies that one learner holds."""
        return 1

    @property
    def policies(self) -> int:
        return self.behaviours * self.snapshots * math.prod(map(len, (self.over or {}).values()))

    def multiply_adds(self, inputs: int) -> int:
        """Estimate the work of an update's largest forward pass, as that of twin critics with so many `inputs`."""
        return 2 * self.batch_size * sum(a * b for a, b in pairwise((inputs, *self.hidden)))

    def points(self) -> list[Self]:
        """Return the config of each learner: one for each combination of the values in `over`."""
        over, alone = self.over or {}, replace(self, over=None)
        return [updated(alone, dict(zip(over, values, strict=True))) for values in product(*over.values())]


@dataclass(frozen=True, kw_only=True)
class CriticConfig(OfflineConfig):
    gamma: float = within(0.99, 0, 1)
    """The discount factor on future rewards."""
    tau: float = within(0.005, 0, 1)
    """How far the target networks move towards the others in each of their updates."""
    critic_sees_reward: bool = False
    """Show the critics the previous reward, for a task whose reward depends on something that is not observed."""
    n_step: int = within(1, 1, 100)
    """How many logged rewards a critic's target sums. More give steadier values, nearer to the logged behaviour's."""
