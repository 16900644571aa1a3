"""Pseudo-Label: source cross-entropy + λ · cross-entropy on the model's own confident labels for target rows."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from smerl.classifiers.method import Batch, Method, Need
from smerl.classifiers.methods.adaptation import AdaptingConfig
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class PseudoLabelConfig(AdaptingConfig):
    target_weight: float = within(1.0, 0, 1000)
    """The weight λ of the target loss. Pseudo-Label ramps up to it over half of the steps after the warm-up."""
    warmup: int | None = within(None, 0, 10**9)
    """The number of updates on the source alone, by default a third. Earlier labels can collapse to one class."""
    threshold: float = within(0.95, 0, 1)
    """The least confidence at which a prediction on a target row becomes its label."""
    unweighted: bool = False
    """Count confident rows alike, as FixMatch always does, and not in the source's class mix."""


C = TypeVar("C", bound=PseudoLabelConfig)


class PseudoLabel(Method[C]):
    """Self-training (Lee, 2013): take confident predictions on the target for labels.

    Unlike in the paper, only confident rows count, and each class of them weighs as much as it does in the source.
    Otherwise a class that is predicted too often gets the most labels, and can swallow the others. That weighting
    leans towards the source's class mix, and `unweighted` turns it off.

    The run keeps its last weights. On a table of a few hundred rows they have overfitted, and can lose to ERM, which
    keeps its best. There, give `--checkpoint val-loss`.
    """

    Config = PseudoLabelConfig
    needs = (Need.TARGET,)
    graph_safe = False

    def setup(self) -> None:
        self.class_mix = self.data.train.y.bincount(minlength=self.data.classes) / len(self.data.train)

    def row_weights(self, labels: Tensor, confident: Tensor) -> Tensor:
        """Weigh the `confident` rows so that their `labels` have the source's class mix. The others get 0."""
        if self.config.unweighted:
            return confident
        counts = torch.zeros_like(self.class_mix).index_add_(0, labels, confident.float())
        return confident * (self.class_mix * confident.sum() / counts.clamp(min=1))[labels]

    def warmup(self) -> int:
        return self.total // 3 if self.config.warmup is None else self.config.warmup

    def agreement(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return the cross-entropy of the `student` logits on the `teacher`'s labels. Unsure rows add 0 to the mean."""
        confidence, labels = teacher.detach().softmax(-1).max(-1)
        confident = confidence >= self.config.threshold
        self.logged = {"confident_share": confident.float().mean()}
        return (cross_entropy(student, labels, reduction="none") * self.row_weights(labels, confident)).mean()

    def loss(self, batch: Batch) -> Tensor:
        if self.step < self.warmup():
            return super().loss(batch)
        source, target = self.model(torch.cat([batch.x, self.target_batch()]))[0].tensor_split([len(batch.index)])
        weight = self.config.target_weight * min(1, 2 * (self.step - self.warmup()) / (self.total - self.warmup()))
        return cross_entropy(source, batch.y) + weight * self.agreement(target, target)
