"""MMD DRO: the largest Σ w · loss over weights that sum to 1 and lie within ε of even ones, by a kernel's distance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, row_losses
from smerl.errors import InputError
from smerl.settings import within

RIDGE, MAX_ROWS = 0.01, 4096


@dataclass(frozen=True, kw_only=True)
class MmdDroConfig(TrainConfig):
    radius: float = within(0.01, 0, 100)
    """The radius ε of the ball, by maximum mean discrepancy. At 0 this is ERM."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.full_batch or self.batch_size > MAX_ROWS:
            raise InputError(f"mmd-dro inverts a matrix over each batch, so that holds at most {MAX_ROWS:,} rows.")


def kernel(x: Tensor, y: Tensor) -> Tensor:
    """Return the Gram matrix: Gaussian within a class, as wide as the mean squared distance, and 0 between classes."""
    squared = torch.cdist(x, x).square()
    same_label = (-(y[:, None] - y).square()).exp() if y.is_floating_point() else y[:, None] == y
    similar = (-squared / squared.mean().clamp(min=1e-12)).exp() * same_label
    return similar + RIDGE * torch.eye(len(x), device=x.device)


def mmd_risk(losses: Tensor, gram: Tensor, radius: float) -> Tensor:
    """Return mean + ε √(lᵀK⁻¹l - (lᵀK⁻¹1)² / 1ᵀK⁻¹1). As in the paper, weights may be negative."""
    sides = torch.stack([losses - losses.mean(), torch.ones_like(losses)], 1).double()
    products = sides.T @ torch.linalg.solve_ex(gram.double(), sides).result
    room = products[0, 0] - products[0, 1].square() / products[1, 1]
    return losses.mean() + radius * room.clamp(min=1e-12).sqrt().to(losses.dtype)


class MmdDro(Method[MmdDroConfig]):
    """DRO by maximum mean discrepancy (Staib and Jegelka, 2019): a smooth loss. We measured no clear gain.

    It minimises the worst reweighting within a kernel distance. Ours reweights each batch, with a ridge of 0.01.
    The paper bounds the error on the training distribution, and claims nothing for a new domain.
    """

    regresses = True
    graph_safe = False

    def loss(self, batch: Batch) -> Tensor:
        x, y = self.member.stem(batch.x), batch.y
        losses = row_losses(self.member.after_stem(x), y)
        return mmd_risk(losses, kernel(x.detach().flatten(1), y), self.config.radius)
