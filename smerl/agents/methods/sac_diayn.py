"""SAC+DIAYN: r + α · (log q(z | s′) - log p(z))."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from smerl.agents.config import BonusConfig
from smerl.agents.method import Method
from smerl.agents.training.replay import NStepBatch
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class SacDiaynConfig(BonusConfig):
    alpha: float = within(0.5, 0, 10**6)
    """The weight of the diversity bonus."""

    # A step beside the goal costs 0.5. Were the bonus of α · log 5 larger, latents would wait there and never arrive.
    task_defaults: ClassVar = {task: {"alpha": 0.25} for task in ("smerl/PointGoal-v0", "smerl/HalfCheetahGoal-v0")}


class SacDiayn(Method[SacDiaynConfig]):
    """The task reward plus the diversity bonus, whatever the return: SMERL without its gate.

    It has the warm-up of `smerl`, but the paper's plain bonus and the whole replay memory. It keeps its last weights.
    """

    Config = SacDiaynConfig

    def reward(self, batch: NStepBatch) -> Tensor:
        return batch.reward + self.config.alpha * self.discriminator.bonus(batch)
