"""Deep CORAL: cross-entropy + λ ‖C_source - C_target‖² / 4d², on the covariances of the d features."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from smerl.classifiers.method import Batch, Method, Need
from smerl.classifiers.methods.adaptation import AdaptingConfig
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class CoralConfig(AdaptingConfig):
    penalty: float = within(100.0, 0, 10**9)
    """The weight λ of the distance between covariances. The paper sets it so that both terms end about equal."""


def covariance(features: Tensor) -> Tensor:
    centred = features - features.mean(0)
    return centred.T @ centred / max(1, len(features) - 1)


class Coral(Method[CoralConfig]):
    """Correlation alignment (Sun and Saenko, 2016): the same covariance of features on the source and the target."""

    needs = (Need.TARGET,)
    works_through_trunk = True

    def loss(self, batch: Batch) -> Tensor:
        features = self.member.features(torch.cat([batch.x, self.target_batch()]))
        source, target = features.tensor_split([len(batch.index)])
        distance = (covariance(source) - covariance(target)).square().mean() / 4
        self.logged = {"penalty": distance.detach()}
        return cross_entropy(self.member.heads(source), batch.y) + self.config.penalty * distance
