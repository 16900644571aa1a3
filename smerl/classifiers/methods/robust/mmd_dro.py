"""MMD DRO: the largest Σ w · loss over weights that sum to 1 and lie within ε of even ones, by a kernel's distance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, row_losses
from smerl.errors import InputError
from smerl.settings import within

RIDGE, MOST_ROWS = 0.01, 4096


@dataclass(frozen=True, kw_only=True)
class MmdDroConfig(TrainConfig):
    radius: float = within(0.01, 0, 100)
    """ε. At 0 this is ERM."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.full_batch or self.batch_size > MOST_ROWS:
            raise InputError(f"mmd-dro inverts a matrix over each batch, so that holds at most {MOST_ROWS:,} rows.")


def kernel(x: Tensor, y: Tensor) -> Tensor:
    """Gaussian within a class, as wide as the batch's mean squared distance, and 0 between classes."""
    squared = torch.cdist(x, x).square()
    alike = (-(y[:, None] - y).square()).exp() if y.is_floating_point() else y[:, None] == y
    similar = (-squared / squared.mean().clamp(min=1e-12)).exp() * alike
    return similar + RIDGE * torch.eye(len(x), device=x.device)


def mmd_risk(losses: Tensor, gram: Tensor, radius: float) -> Tensor:
    """mean + ε √(lᵀK⁻¹l - (lᵀK⁻¹1)² / 1ᵀK⁻¹1). As in the paper, weights may be negative."""
    sides = torch.stack([losses - losses.mean(), torch.ones_like(losses)], 1).double()
    products = sides.T @ torch.linalg.solve_ex(gram.double(), sides).result
    room = products[0, 0] - products[0, 1].square() / products[1, 1]
    return losses.mean() + radius * room.clamp(min=1e-12).sqrt().to(losses.dtype)


class MmdDro(Method[MmdDroConfig]):
    """DRO by maximum mean discrepancy (Staib and Jegelka, 2019): a loss that is smooth in the inputs."""

    Config = MmdDroConfig
    regresses = True
    graph_safe = False

    def loss(self, batch: Batch) -> Tensor:
        x, y = self.member.stem(batch.x), batch.y
        losses = row_losses(self.member.after_stem(x), y)
        return mmd_risk(losses, kernel(x.detach().flatten(1), y), self.config.radius)
