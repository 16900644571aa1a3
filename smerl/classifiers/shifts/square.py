"""The Square attack (Andriushchenko et al., 2020): a random search on the corners of an L∞ ball, with no gradient."""

from bisect import bisect
from collections.abc import Callable

import torch
from torch import Tensor

from smerl.learning.attacks import Ball

FIRST_SHARE = 0.8
HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
"""The shares of the queries after which the square's area halves."""


@torch.no_grad()
def search(
    margin: Callable[[Tensor, Tensor], Tensor], x: Tensor, ball: Ball, queries: int, generator: torch.Generator
) -> Tensor:
    """`margin` takes points and their row numbers. A vector counts as an image one pixel high."""
    channels, height, width = x.shape[1:] if x.ndim == 4 else (1, 1, x[0].numel())

    def corners(*shape: int) -> Tensor:
        return ball.radius * (2 * torch.randint(2, shape, generator=generator) - 1).to(x)

    def band(length: int, side: int, count: int) -> Tensor:
        offset = torch.arange(length) - torch.randint(length - side + 1, (count, 1), generator=generator)
        return ((offset >= 0) & (offset < side)).to(x.device)

    def points(rows: Tensor, moves: Tensor) -> Tensor:
        return ball.project(x[rows], x[rows] + moves.reshape(-1, *x.shape[1:]))

    everyone = torch.arange(len(x), device=x.device)
    moves = corners(len(x), channels, 1, width).repeat(1, 1, height, 1)  # it starts from upright stripes
    highest, untouched = margin(points(everyone, moves), everyone), margin(x, everyone)
    for query in range(1, queries):
        if not len(rows := ((highest <= 0) & (untouched <= 0)).nonzero()[:, 0]):
            break
        area = FIRST_SHARE / 2 ** bisect(HALVINGS, query / queries) * height * width
        tall, wide = (min(own, max(1, round(area**0.5 if height > 1 else area))) for own in (height, width))
        inside = band(height, tall, len(rows))[:, None, :, None] & band(width, wide, len(rows))[:, None, None]
        fresh = corners(len(rows), channels, 1, 1)
        idle = ((moves[rows] == fresh) | ~inside).flatten(1).all(1)  # it would waste a query
        tried = torch.where(inside, torch.where(idle[:, None, None, None], -fresh, fresh), moves[rows])
        found = margin(points(rows, tried), rows)
        better = found > highest[rows]
        moves[rows[better]], highest[rows[better]] = tried[better], found[better]
    moves[untouched > highest] = 0
    return points(everyone, moves)
