"""ERM on batches in which every class, or every group, is as likely as any other."""

from dataclasses import dataclass

from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Method, Need, balanced


@dataclass(frozen=True, kw_only=True)
class GroupConfig(TrainConfig):
    checkpoint: str = "val-worst-group"
    """The weights to keep: best val-accuracy, val-worst-group or val-loss, or the last."""


@dataclass(frozen=True, kw_only=True)
class ClassConfig(TrainConfig):
    checkpoint: str = "val-balanced"
    """The weights to keep: best val-balanced (accuracy), val-accuracy, val-worst-group or val-loss, or the last."""


class ClassResampling(Method[ClassConfig]):
    """ERM with classes drawn equally often."""

    Config = ClassConfig

    def sampling(self) -> Tensor:
        return balanced(self.data.train.y)


class GroupResampling(Method[GroupConfig]):
    """ERM with groups drawn equally often."""

    Config = GroupConfig
    regresses = True
    needs = (Need.GROUPS_OR_DOMAINS,)

    def sampling(self) -> Tensor:
        return balanced(self.data.train.group)
