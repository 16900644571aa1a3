"""IGA: the trace of the variance, across domains, of the risk's gradient."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from smerl.classifiers.method import Batch
from smerl.classifiers.methods.invariance.penalty import Domain, Penalised, PenaltyConfig, spread


class Iga(Penalised[PenaltyConfig]):
    """Inter-environment gradient alignment (Koyama and Yamaguchi, 2020): every domain should pull the same way."""

    Config = PenaltyConfig

    @sdpa_kernel(SDPBackend.MATH)  # fused attention has no second derivative
    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch)

    def penalty(self, domains: list[Domain]) -> Tensor:
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        gradients = [
            torch.autograd.grad(own.risk, weights, create_graph=True, materialize_grads=True) for own in domains
        ]
        return spread(torch.stack([torch.cat([part.flatten() for part in own]) for own in gradients]))
