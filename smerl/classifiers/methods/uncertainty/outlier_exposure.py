"""Outlier exposure: cross-entropy + λ · cross-entropy to the uniform distribution on out-of-distribution examples."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, Need
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class OutlierExposureConfig(TrainConfig):
    outlier_weight: float = within(0.5, 0, 1000)
    """The weight λ of the loss on the out-of-distribution examples."""


class OutlierExposure(Method[OutlierExposureConfig]):
    """Outlier exposure (Hendrycks et al., 2019): be unsure on some unrelated inputs, so as to be unsure on others."""

    needs = (Need.OUTLIERS,)

    def loss(self, batch: Batch) -> Tensor:
        assert self.data.outliers is not None
        x = torch.cat([batch.x, self.data.outliers[self.draw(self.data.outliers)]])
        inliers, outliers = self.model(x)[0].tensor_split([len(batch.index)])
        return cross_entropy(inliers, batch.y) - self.config.outlier_weight * outliers.log_softmax(-1).mean()
