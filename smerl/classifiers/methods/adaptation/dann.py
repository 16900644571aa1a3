"""DANN: an adversary tells source features from target features, and the trunk gets its gradient reversed."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from smerl.classifiers.method import Batch, Method, Need
from smerl.classifiers.methods.adaptation import AdaptingConfig
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class DannConfig(AdaptingConfig):
    adversary_weight: float = within(1.0, 0, 1000)
    """The weight λ of the reversed gradient. As in the paper, it is scaled by 2 / (1 + exp(-10 · progress)) - 1."""
    adversary_width: int = within(100, 1, 8192)
    """The width of the adversary's hidden layer."""


class Dann(Method[DannConfig]):
    """Domain-adversarial training (Ganin et al., 2016): features that do not say whether a row is from the target."""

    needs = (Need.TARGET,)
    works_through_trunk = True
    graph_safe = False

    def setup(self) -> None:
        features, width = self.member.heads.in_features, self.config.adversary_width
        self.adversary = nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, 1), nn.Flatten(0))

    def loss(self, batch: Batch) -> Tensor:
        size = len(batch.index)
        features = self.member.features(torch.cat([batch.x, self.target_batch()]))
        weight = self.config.adversary_weight * math.tanh(5 * self.step / self.total)
        gradient_reversed = features.detach() - weight * (features - features.detach())
        source, target = self.adversary(gradient_reversed).tensor_split([size])
        source_loss = binary_cross_entropy_with_logits(source, torch.zeros_like(source))
        target_loss = binary_cross_entropy_with_logits(target, torch.ones_like(target))
        self.logged = {"domain_accuracy": ((source < 0).float().mean() + (target > 0).float().mean()) / 2}
        return cross_entropy(self.member.heads(features[:size]), batch.y) + (source_loss + target_loss) / 2
