"""SMERL: r + α · 1[R ≥ R* - ε|R*|] · (log q(z | s′) - log p(z))."""

from dataclasses import dataclass

from torch import Tensor

from smerl.agents.config import BonusConfig, ConstrainedConfig, within
from smerl.agents.method import Method
from smerl.agents.training.replay import NStepBatch


@dataclass(frozen=True, kw_only=True)
class SmerlConfig(ConstrainedConfig, BonusConfig):
    gate_share: float = within(1.0, 0, 1)
    """The share of ε that the gate allows. Latents hover around the gate, so a share below 1 leaves them room."""


class Smerl(Method[SmerlConfig]):
    """Structured maximum-entropy RL (Kumar et al., 2020): latents as diverse as a near-best return allows."""

    Config = SmerlConfig

    def reward(self, windows: NStepBatch) -> Tensor:
        assert self.reference is not None
        # R is the return of the transition's own episode. Until that ends it is NaN, and the gate is shut.
        gate = windows.episode_return >= self.config.threshold(self.reference.training, self.config.gate_share)
        self.learner.logged["gate_open"] = gate
        return windows.reward + self.config.alpha * gate * self.discriminator.bonus(windows)
