"""ERM on batches in which every class, or every group, is as likely as any other."""

from dataclasses import dataclass

from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Method, Need, balanced


@dataclass(frozen=True, kw_only=True)
class GroupConfig(TrainConfig):
    checkpoint: str = "val-worst-group"
    """The rule that picks the weights to keep: val-worst-group, val-accuracy, val-balanced, val-loss or last."""


@dataclass(frozen=True, kw_only=True)
class ClassConfig(TrainConfig):
    checkpoint: str = "val-balanced"
    """The rule that picks the weights to keep: val-balanced, val-accuracy, val-worst-group, val-loss or last."""


class ClassResampling(Method[ClassConfig]):
    """ERM with classes drawn equally often."""

    def sampling(self) -> Tensor:
        return balanced(self.data.train.y)


class GroupResampling(Method[GroupConfig]):
    """ERM with groups drawn equally often."""

    regresses = True
    needs = (Need.GROUPS_OR_DOMAINS,)

    def sampling(self) -> Tensor:
        return balanced(self.data.train.group)
