"""What an attacker wants of a classifier."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


def together(logits: Tensor) -> Tensor:
    """The logits of the heads' mean prediction, from `logits` as (heads, rows, classes)."""
    return logits.log_softmax(-1).logsumexp(0)


@dataclass(frozen=True)
class Goal:
    """The mistake that an attacker wants `model` to make."""

    model: Callable[[Tensor], Tensor]
    """The function from a batch to its logits, as (rows, classes)."""
    target: int | None = None
    """The class to bring about. Without one, any but the label will do."""

    def __call__(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The log odds of success, and its margin, which is positive once it has succeeded.

        The odds' gradient points where the cross-entropy's does, but never rounds to 0 on a confident model.
        """
        logits = self.model(x)
        aim = (labels if self.target is None else torch.full_like(labels, self.target))[:, None]
        aimed, others = logits.gather(1, aim)[:, 0], logits.scatter(1, aim, -torch.inf)
        sign = 1 if self.target is None else -1
        return sign * (others.logsumexp(1) - aimed), sign * (others.amax(1) - aimed)
