"""Generative invariance transfer: late in training, images of small classes come in styles learnt from all classes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from smerl.classifiers.generators.base import GenerativeConfig
from smerl.classifiers.generators.styles import style_panels
from smerl.classifiers.generators.translator import Translator
from smerl.classifiers.method import Batch
from smerl.classifiers.methods.long_tail.losses import Drs, FocalConfig, LdamConfig, focal, ldam
from smerl.errors import InputError, unknown
from smerl.harness.panels import Panel
from smerl.settings import within

LOSSES = ("cross-entropy", "focal", "ldam")


@dataclass(frozen=True, kw_only=True)
class GitConfig(FocalConfig, LdamConfig, GenerativeConfig):
    loss: str = LOSSES[0]
    """The loss to train with: cross-entropy, focal or ldam."""
    restyled: float = within(0.5, 0, 1)
    """The share of a small class's images that get a random style, after the delay."""
    small: int | None = within(None, 1, 10**12)
    """The most rows that a class can have and count as small. By default, the mean over the classes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss not in LOSSES:
            raise unknown("loss", self.loss, LOSSES)
        if self.delay == 1:
            raise InputError("git restyles images after the delay, so with a delay of 1 it would do nothing.")


class Git(Drs[GitConfig]):
    """Generative invariance transfer (Zhou et al., 2022): lend rare classes the variety of common ones.

    After the delay, images of the small classes get a random style from a `translator`. That helps if the large classes
    vary in a way that keeps the class, such as stroke width or lighting. Under every loss, the learning rate stays as
    it is after the delay.
    """

    generator = "translator"
    graph_safe = False

    def setup(self) -> None:
        super().setup()
        if self.config.loss == "ldam":
            self.member.use_cosines()

    @property
    def translator(self) -> Translator:
        assert isinstance(self.data.generator, Translator)
        return self.data.generator

    def inputs(self, batch: Batch) -> Tensor:
        x = batch.x
        if self.step < self.switch:
            return x
        small = self.sizes <= (self.config.small or self.sizes.mean())
        chosen = small[batch.y] & (torch.rand(len(x), device=x.device) < self.config.restyled)
        return x.index_put((chosen,), self.translator.translate(x[chosen])) if chosen.any() else x

    def loss(self, batch: Batch) -> Tensor:
        logits, config = self.model(self.inputs(batch))[0], self.config
        if config.loss == "ldam":
            return ldam(logits, batch.y, self.sizes, config.margin)
        return focal(logits, batch.y, config.focus) if config.loss == "focal" else cross_entropy(logits, batch.y)

    def panels(self, classes: list[str]) -> list[Panel]:
        return style_panels(self.model, self.translator, self.data.validation.x, self.data.validation.y, classes)
