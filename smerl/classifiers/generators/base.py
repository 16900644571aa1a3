"""What a generator is: a config, networks that play against a critic, and a sheet of pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from smerl.errors import InputError
from smerl.runs.record import Kind
from smerl.settings import check_fields, within

LEAST_SIDE, MOST_SIDE = 8, 256


@dataclass(frozen=True, kw_only=True)
class GeneratorConfig:
    steps: int = within(6000, 1, 10**9)
    """Updates."""
    batch_size: int = within(32, 2, 10**4)
    """Images in one update, drawn with replacement."""
    learning_rate: float = within(1e-3, 0, 1000)
    """Adam's step size."""
    width: int = within(16, 2, 256)
    """Channels at the full resolution. Coarser ones have up to four times as many."""

    def __post_init__(self) -> None:
        check_fields(self)


C = TypeVar("C", bound=GeneratorConfig)


class Generator(nn.Module, Generic[C]):
    """Images are (batch, channels, height, width), from 0 to 1."""

    kind: ClassVar[Kind] = Kind.GENERATOR
    Config: ClassVar[type[GeneratorConfig]]
    betas: ClassVar[tuple[float, float]]

    def __init__(self, config: C, shape: Sequence[int]) -> None:
        super().__init__()
        if not LEAST_SIDE <= min(shape[1:]) <= max(shape[1:]) <= MOST_SIDE:
            raise InputError(
                f"A generator takes sides from {LEAST_SIDE} to {MOST_SIDE}, and the images are {shape[1]}×{shape[2]}. "
                "Image files are resized by --image-size."
            )
        self.config, self.shape = config, list(shape)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def losses(self, x: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The maker's and the critic's."""
        raise NotImplementedError

    def players(self) -> tuple[nn.Module, nn.Module]:
        """The maker and the critic."""
        raise NotImplementedError

    def sheet(self, x: Tensor) -> Tensor:
        """(rows, columns, *shape): what it has learnt, given some training images."""
        raise NotImplementedError

    def optimiser(self) -> Optimizer:
        weights = [weight for player in self.players() for weight in player.parameters()]
        return torch.optim.Adam(weights, self.config.learning_rate, self.betas, fused=True)

    def update(self, x: Tensor, step: int, optimiser: Optimizer) -> Tensor:
        """Both players move at once, so the critic reads each made image once. Returns their losses."""
        losses = self.losses(x, step)
        optimiser.zero_grad()
        for loss, player in zip(losses, self.players(), strict=True):
            loss.backward(inputs=list(player.parameters()), retain_graph=loss is losses[0])
        optimiser.step()
        return torch.stack(losses).detach()


def pyramid(size: Sequence[int], coarsest: int = 4) -> list[tuple[int, int]]:
    """Halved until the longer side is at most `coarsest`. The coarsest comes first."""
    sizes = [(size[0], size[1])]
    while max(sizes[0]) > coarsest:
        sizes.insert(0, (-(-sizes[0][0] // 2), -(-sizes[0][1] // 2)))
    return sizes
