"""Noisy Student: a teacher labels the clean target rows; a fresh, noised student learns both, and teaches the next."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout

from smerl.classifiers.method import Batch, Method, Need, outputs
from smerl.classifiers.methods.adaptation.config import AdaptingConfig
from smerl.classifiers.methods.adaptation.noise import strongly
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class NoisyStudentConfig(AdaptingConfig):
    students: int = within(2, 1, 100)
    """Generations after the first teacher. All share the steps equally."""
    dropout: float = within(0.2, 0, 0.99)
    """On the features."""


class NoisyStudent(Method[NoisyStudentConfig]):
    """Self-training by generations (Xie et al., 2020): each must match its teacher under noise."""

    Config = NoisyStudentConfig
    needs = (Need.TARGET,)
    taught: Tensor

    def setup(self) -> None:
        assert self.data.target is not None
        self.register_buffer("taught", torch.zeros(len(self.data.target), self.data.classes))

    def stages(self) -> tuple[int, ...]:
        return tuple((n + 1) * max(1, self.total // (self.config.students + 1)) for n in range(self.config.students))

    def next_stage(self) -> None:
        assert self.data.target is not None
        self.taught.copy_(outputs(self.model, self.data.target)[0].softmax(-1))
        self.restart()

    def noised(self, x: Tensor) -> Tensor:
        return self.member.heads(dropout(self.member.trunk(strongly(self.member.stem(x))), self.config.dropout))

    def loss(self, batch: Batch) -> Tensor:
        if self.step < self.stages()[0]:
            return cross_entropy(self.noised(batch.x), batch.y)
        assert self.data.target is not None
        rows = self.draw(self.data.target)
        source, target = self.noised(torch.cat([batch.x, self.data.target[rows]])).tensor_split([len(batch.index)])
        return cross_entropy(source, batch.y) + cross_entropy(target, self.taught[rows])
