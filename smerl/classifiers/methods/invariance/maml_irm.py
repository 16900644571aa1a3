"""MAML-IRM: adapt to one domain, θ′ = θ - α ∇ risk, and take the risk of θ′ on another. Minimise mean + λ · std."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from smerl.classifiers.method import Batch
from smerl.classifiers.methods.invariance.domains import ByDomain, WarmupConfig, on_colored_mnist
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class MamlIrmConfig(WarmupConfig):
    penalty: float = within(10.0, 0, 10**9)
    """The weight λ of the standard deviation of the adapted risks."""
    inner_rate: float = within(0.05, 0, 1000)
    """The size α of the inner step, which adapts to one domain."""


class MamlIrm(ByDomain[MamlIrmConfig]):
    """Meta-learned IRM (Bae et al., 2021): weights from which a step on one domain serves the others.

    It minimises the risks after a step on another domain, and λ times their standard deviation. On Colored MNIST it
    goes past the invariant rule, and uses the colour in reverse.
    """

    tuned = on_colored_mnist()

    def adapted_risk(self, support: Batch, query: Batch) -> Tensor:
        weights: dict[str, Tensor] = {name: w for name, w in self.model.named_parameters() if w.requires_grad}
        grads = torch.autograd.grad(self.losses(support).mean(), weights, create_graph=True, materialize_grads=True)
        adapted = {name: weight - self.config.inner_rate * grads[name] for name, weight in weights.items()}
        return cross_entropy(functional_call(self.model, adapted, query.x)[0], query.y)

    @sdpa_kernel(SDPBackend.MATH)  # fused attention has no second derivative
    def loss(self, batch: Batch) -> Tensor:
        if self.warming:
            return super().loss(batch)
        batches = self.domain_batches()
        offset = int(torch.randint(1, len(batches), ()))
        risks = torch.stack([self.adapted_risk(support, batches[n - offset]) for n, support in enumerate(batches)])
        return risks.mean() + self.config.penalty * (risks.var(correction=0) + 1e-12).sqrt()
