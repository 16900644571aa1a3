"""SMERL: r + α · 1[R ≥ R* - ε|R*|] · (log q(z | s′) - log p(z))."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from smerl.agents.config import BonusConfig, ConstrainedConfig
from smerl.agents.method import Method
from smerl.agents.training.replay import NStepBatch
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class SmerlConfig(ConstrainedConfig, BonusConfig):
    gate_share: float = within(1.0, 0, 1)
    """The share of ε that the gate allows. Latents hover around the gate, so a share below 1 leaves them room."""

    task_defaults: ClassVar = {
        # The diagonal is the only fast route, so any detour needs a wide ε.
        "smerl/PointGoal-v0": {"alpha": 2.0, "epsilon": 0.6, "gate_share": 0.6, "validate_every": 8000},
        # Arriving ends the bonus, so with a larger α the latents learn to linger.
        "smerl/HalfCheetahGoal-v0": {"alpha": 0.8, "validate_every": 10_000},
        "smerl/HopperVelocity-v0": {"alpha": 2.0, "validate_every": 30_000},
        "smerl/Walker2dVelocity-v0": {"alpha": 2.0, "validate_every": 30_000},
    }


class Smerl(Method[SmerlConfig]):
    """Structured maximum-entropy RL (Kumar et al., 2020): latents as diverse as a near-best return allows."""

    Config = SmerlConfig

    def reward(self, batch: NStepBatch) -> Tensor:
        assert self.reference is not None
        # R is the return of the transition's own episode. Until that ends it is NaN, and the gate is shut.
        gate = batch.episode_return >= self.config.threshold(self.reference.training, self.config.gate_share)
        self.learner.logged["gate_open"] = gate
        return batch.reward + self.config.alpha * gate * self.discriminator.bonus(batch)
