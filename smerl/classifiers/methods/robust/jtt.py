"""JTT: short ERM; then a fresh model on data in which the first one's mistakes are repeated."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Method, outputs
from smerl.errors import InputError
from smerl.settings import within

MOST_UPWEIGHT = 100.0


@dataclass(frozen=True, kw_only=True)
class JttConfig(TrainConfig):
    first_steps: int = within(100, 1, 10**9)
    """The number of updates of the first model. They count towards steps."""
    upweight: float | None = within(None, 1, 10**6)
    """How many times more often the first model's mistakes are drawn. By default, to match the rest, up to 100."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.first_steps >= (self.steps or 1000):
            raise InputError(f"first_steps is {self.first_steps}, so give more steps than that.")


class Jtt(Method[JttConfig]):
    """Just train twice (Liu et al., 2021): upweight what a short ERM run gets wrong. It needs no groups."""

    mistakes: Tensor

    def setup(self) -> None:
        self.register_buffer("mistakes", torch.zeros(len(self.data.train), dtype=torch.bool))

    def stages(self) -> tuple[int, ...]:
        return (self.config.first_steps,)

    def next_stage(self) -> None:
        self.mistakes.copy_(outputs(self.model, self.data.train.x)[0].argmax(-1) != self.data.train.y)
        self.restart()

    def sampling(self) -> Tensor:
        mistakes = int(self.mistakes.sum())
        even = min(MOST_UPWEIGHT, max(1.0, (len(self.mistakes) - mistakes) / max(1, mistakes)))
        return torch.where(self.mistakes, self.config.upweight or even, 1.0)

    def notes(self) -> list[str]:
        return [] if self.mistakes.any() else ["JTT's first model made no mistake, so the second is plain ERM."]
