"""DIAYN: log q(z | s′) - log p(z)."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from smerl.agents.config import BonusConfig
from smerl.agents.defaults import SHARED
from smerl.agents.method import Method
from smerl.agents.training.replay import NStepBatch
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class DiaynConfig(BonusConfig):
    warmup: float = within(0.0, 0, 0)
    """Always 0: a warm-up would learn from the task reward."""

    task_defaults: ClassVar = {task: {"warmup": 0.0} for task in SHARED}


class Diayn(Method[DiaynConfig]):
    """Diversity is all you need (Eysenbach et al., 2019): the diversity bonus alone, no task reward."""

    Config = DiaynConfig

    def reward(self, batch: NStepBatch) -> Tensor:
        return self.config.alpha * self.discriminator.bonus(batch)
