"""Outlier exposure: cross-entropy + λ · the cross-entropy from the uniform distribution, on rows of no class."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, Need
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class OutlierExposureConfig(TrainConfig):
    outlier_weight: float = within(0.5, 0, 1000)
    """λ."""


class OutlierExposure(Method[OutlierExposureConfig]):
    """Outlier exposure (Hendrycks et al., 2019): be unsure on some unrelated inputs, so as to be unsure on others."""

    Config = OutlierExposureConfig
    needs: ClassVar[tuple[Need, ...]] = (Need.OUTLIERS,)

    def loss(self, batch: Batch) -> Tensor:
        assert self.data.outliers is not None
        x = torch.cat([batch.x, self.data.outliers[self.draw(self.data.outliers)]])
        own, strange = self.model(x)[0].tensor_split([len(batch.index)])
        return cross_entropy(own, batch.y) - self.config.outlier_weight * strange.log_softmax(-1).mean()
