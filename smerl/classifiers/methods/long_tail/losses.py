"""Delayed resampling under three losses: cross-entropy, focal and LDAM."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from smerl.classifiers.method import Batch, Method, balanced
from smerl.classifiers.methods.baselines import ClassConfig
from smerl.classifiers.training.models.networks import Cosine
from smerl.errors import InputError
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class DrsConfig(ClassConfig):
    delay: float = within(0.6, 0, 1)
    """The share of the steps after which classes are drawn equally often. At 1 they never are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.full_batch and self.delay < 1:
            raise InputError("Resampling works by how it draws rows, so full_batch needs a delay of 1.")


@dataclass(frozen=True, kw_only=True)
class FocalConfig(DrsConfig):
    focus: float = within(1.0, 0, 100)
    """Focal loss's exponent γ. The higher it is, the less easy rows count."""


@dataclass(frozen=True, kw_only=True)
class LdamConfig(DrsConfig):
    margin: float = within(0.5, 0, 2)
    """LDAM's margin for the smallest class, in units of the cosine."""


def focal(logits: Tensor, y: Tensor, focus: float) -> Tensor:
    """Return the mean of -(1 - p)^γ log p, where p is the true class's probability and γ is `focus`."""
    losses = cross_entropy(logits, y, reduction="none")
    return ((-torch.expm1(-losses)).clamp(min=1e-12) ** focus * losses).mean()


def ldam(logits: Tensor, y: Tensor, sizes: Tensor, margin: float) -> Tensor:
    """Return the cross-entropy after the true class's cosine has lost a margin in proportion to its size^(-1/4)."""
    margins = margin * (sizes.min() / sizes) ** 0.25
    return cross_entropy(logits - Cosine.SCALE * margins * one_hot(y, len(sizes)), y)


C = TypeVar("C", bound=DrsConfig)


class Drs(Method[C]):
    """Delayed resampling (Cao et al., 2019): learn features from the rows as they are, then draw classes evenly.

    Unlike in the paper, the learning rate does not fall when resampling begins. On a table, a hundredth of it was
    too little to even out the classes.
    """

    Config = DrsConfig
    resampling_rate = 1.0
    """The factor on the learning rate after the delay."""
    sizes: Tensor

    def setup(self) -> None:
        self.register_buffer("sizes", torch.bincount(self.data.train.y).float())
        self.switch = int(self.config.delay * self.total)

    def stages(self) -> tuple[int, ...]:
        return (self.switch,) if 0 < self.switch < self.total else ()

    def lr_scale(self) -> float:
        return self.resampling_rate if self.stages() and self.step >= self.switch else 1.0

    def sampling(self) -> Tensor | None:
        return balanced(self.data.train.y) if self.switch <= self.step and self.switch < self.total else None


class Focal(Drs[FocalConfig]):
    """Focal loss (Lin et al., 2017), in which easy rows count for less, with delayed resampling.

    The loss is −(1 − p)^γ log p. Our γ is 1, as in GIT's paper, and there is no α. The learning rate falls tenfold when
    resampling begins.
    """

    resampling_rate = 0.1

    def loss(self, batch: Batch) -> Tensor:
        return focal(self.model(batch.x)[0], batch.y, self.config.focus)


class Ldam(Drs[LdamConfig]):
    """LDAM (Cao et al., 2019): wider margins for rarer classes, with delayed resampling.

    The logits are cosines × 30, of which the true class's loses a margin in proportion to its size^(−1/4). As in the
    authors' code, the learning rate falls a hundredfold when resampling begins. At the full rate, the accuracy on the
    small classes falls again as their few rows are learnt by heart.
    """

    resampling_rate = 0.01

    def setup(self) -> None:
        super().setup()
        self.member.use_cosines()

    def loss(self, batch: Batch) -> Tensor:
        return ldam(self.model(batch.x)[0], batch.y, self.sizes, self.config.margin)
