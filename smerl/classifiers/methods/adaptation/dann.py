"""DANN: an adversary tells source features from target features, and the trunk gets its gradient reversed."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus
from torch.optim import Optimizer

from smerl.classifiers.method import Batch, Method, Need
from smerl.classifiers.methods.adaptation import AdaptingConfig
from smerl.settings import within

RATE_SCALE, ADVERSARY_SPEED, BETAS = 0.3, 10, (0.5, 0.999)
"""After the warm-up: the factor on the learning rate, the adversary's steps as a multiple of that, and Adam's βs."""


@dataclass(frozen=True, kw_only=True)
class DannConfig(AdaptingConfig):
    adversary_weight: float = within(1.0, 0, 1000)
    """The weight λ of the reversed gradient. As in the paper, it is scaled by 2 / (1 + exp(-10 · progress)) - 1."""
    adversary_width: int = within(100, 1, 8192)
    """The width of the adversary's hidden layer."""
    gradient_penalty: float = within(1.0, 0, 1000)
    """The weight of the adversary's squared gradient to the features, which keeps it smooth."""
    warmup: int | None = within(None, 0, 10**9)
    """The number of updates on the source alone, by default half. An earlier alignment matches the wrong classes."""


class Dann(Method[DannConfig]):
    """Domain-adversarial training (Ganin et al., 2016): features that do not say whether a row is from the target.

    The paper trains by SGD. Under Adam, the trunk outruns the adversary and scrambles the classes to fool it. So the
    game begins after a warm-up, and the adversary reads rescaled features and learns faster than the trunk. As in
    DomainBed, it has a gradient penalty, and Adam has little momentum. Aligning features also aligns the predicted
    class mixes, so DANN can do harm on a target whose mix is very different. On a table of a few hundred rows, its
    last weights have also overfitted: give `--checkpoint val-loss`.
    """

    needs = (Need.TARGET,)
    works_through_trunk = True
    graph_safe = False

    def setup(self) -> None:
        features, width = self.member.heads.in_features, self.config.adversary_width
        self.adversary = nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, 1), nn.Flatten(0))

    def warmup(self) -> int:
        return self.total // 2 if self.config.warmup is None else self.config.warmup

    def stages(self) -> tuple[int, ...]:
        return (self.warmup(),) if self.warmup() else ()

    def lr_scale(self) -> float:
        return 1.0 if self.step < self.warmup() else RATE_SCALE

    def steepness(self, features: Tensor) -> Tensor:
        """Return the mean squared gradient of the adversary's logit to `features`. Only the adversary learns by it."""
        features = features.detach().requires_grad_()
        [slopes] = torch.autograd.grad(self.adversary(features).sum(), features, create_graph=True)
        return slopes.square().sum(1).mean()

    def loss(self, batch: Batch) -> Tensor:
        if self.step < self.warmup():
            return super().loss(batch)
        size, progress = len(batch.index), (self.step - self.warmup()) / (self.total - self.warmup())
        features = self.member.features(torch.cat([batch.x, self.target_batch()]))
        scaled = (features - features.mean(0)) / (features.var(0).mean() + 1e-8).sqrt()
        weight = self.config.adversary_weight * math.tanh(5 * progress)
        gradient_reversed = scaled.detach() - weight * (scaled - scaled.detach())
        source, target = self.adversary(gradient_reversed).tensor_split([size])
        domain_loss = (softplus(source).mean() + softplus(-target).mean()) / 2
        self.logged = {"domain_accuracy": ((source < 0).float().mean() + (target > 0).float().mean()) / 2}
        label_loss = cross_entropy(self.member.heads(features[:size]), batch.y)
        return label_loss + domain_loss + self.config.gradient_penalty * self.steepness(scaled)

    def update(self, batch: Batch, optimiser: Optimizer) -> Tensor:
        if self.step < self.warmup():
            return super().update(batch, optimiser)
        for group in optimiser.param_groups:
            group["betas"] = BETAS
        before = [weight.detach().clone() for weight in self.adversary.parameters()]
        loss = super().update(batch, optimiser)
        for weight, start in zip(self.adversary.parameters(), before, strict=True):
            weight.detach().lerp_(start, 1 - ADVERSARY_SPEED)
        return loss
