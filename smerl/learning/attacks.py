"""Projected gradient ascent on inputs, for attacking classifiers and policies and for training against that."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]
"""A function that gives each row's loss to climb, and the merit by which its best point is kept."""


def per_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


def _lengths(x: Tensor) -> Tensor:
    return per_row(x.flatten(1).double().norm(dim=1).clamp(min=1e-300), x)  # a float's square can underflow


@dataclass(frozen=True)
class Ball:
    """The region in which an attacker may move each row, in the inputs' own units."""

    radius: float
    norm: float = math.inf
    bounds: tuple[float, float] | None = None

    def project(self, origin: Tensor, x: Tensor) -> Tensor:
        move = x - origin
        if self.norm == 2:
            move = move * (self.radius / _lengths(move)).clamp(max=1).to(x.dtype)
        else:
            move = move.clamp(-self.radius, self.radius)
        return origin + move if self.bounds is None else (origin + move).clamp(*self.bounds)

    def steepest(self, gradient: Tensor) -> Tensor:
        """Return the move of length 1 that gains most along `gradient`."""
        return (gradient / _lengths(gradient)).to(gradient.dtype) if self.norm == 2 else gradient.sign()

    def random_move(self, like: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Draw a move for each row of `like`, uniformly over the ball."""
        device = generator.device if generator else like.device
        if self.norm != 2:
            return (self.radius * (2 * torch.rand(like.shape, generator=generator, device=device) - 1)).to(like)
        direction = self.steepest(torch.randn(like.shape, generator=generator, device=device))
        reach = torch.rand(len(like), generator=generator, device=device) ** (1 / like[0].numel())
        return (self.radius * per_row(reach, like) * direction).to(like)


def ascend(
    objective: Objective,
    x: Tensor,
    ball: Ball,
    starts: Iterable[Tensor],
    steps: int,
    step_size: float | None = None,
    falling: bool = False,
) -> Tensor:
    """Climb `objective` within `ball` from `x` plus each move in `starts`, and return each row's best point.

    By default the steps add up to 2.5 radii, so that they can cross the ball (Madry et al., 2018). If they are
    `falling`, they shrink from that size to 0 along a cosine.
    """
    x = x.detach()
    size = 2.5 * ball.radius / steps if step_size is None else step_size
    with torch.no_grad():
        best, highest = x, objective(x)[1]
    for start in starts:
        point = ball.project(x, x + start)
        for step in range(steps + 1):
            with torch.set_grad_enabled(step < steps):
                loss, merit = objective(point.requires_grad_())
                [gradient] = torch.autograd.grad(loss.sum(), point) if step < steps else [None]
            point, merit = point.detach(), merit.detach()
            best, highest = torch.where(per_row(merit > highest, x), point, best), torch.fmax(merit, highest)
            if gradient is not None:
                share = (1 + math.cos(math.pi * step / steps)) / 2 if falling else 1
                point = ball.project(x, point + share * size * ball.steepest(gradient.nan_to_num()))
    return best
