"""The Square attack (Andriushchenko et al., 2020): a random search on the corners of an L∞ ball, with no gradient."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.shifts.attacks import Attack, AttackContext
from smerl.learning.attacks import Ball
from smerl.settings import within

FIRST_SHARE = 0.8
HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
"""The shares of the queries after which the square's area halves."""


@dataclass(frozen=True, kw_only=True)
class Square(Attack):
    """A random search that sees only the logits (Andriushchenko et al., 2020)."""

    needs_gradients = False

    queries: int = within(1000, 1, 1_000_000)

    def move(self, context: AttackContext, ball: Ball, x: Tensor, labels: Tensor) -> Tensor:
        def margin(points: Tensor, rows: Tensor) -> Tensor:
            return context.goal(context.space.moved(x[rows], points), labels[rows])[1]

        return search(margin, context.space.coordinates(x), ball, self.queries, context.generator)


@torch.no_grad()
def search(
    margin: Callable[[Tensor, Tensor], Tensor], x: Tensor, ball: Ball, queries: int, generator: torch.Generator
) -> Tensor:
    """Maximise `margin`, which takes points and their row numbers. A vector counts as an image one pixel high."""
    channels, height, width = x.shape[1:] if x.ndim == 4 else (1, 1, x[0].numel())

    def corners(*shape: int) -> Tensor:
        return ball.radius * (2 * torch.randint(2, shape, generator=generator) - 1).to(x)

    def band(length: int, side: int, count: int) -> Tensor:
        offset = torch.arange(length) - torch.randint(length - side + 1, (count, 1), generator=generator)
        return ((offset >= 0) & (offset < side)).to(x.device)

    def points(rows: Tensor, moves: Tensor) -> Tensor:
        return ball.project(x[rows], x[rows] + moves.reshape(-1, *x.shape[1:]))

    all_rows = torch.arange(len(x), device=x.device)
    moves = corners(len(x), channels, 1, width).repeat(1, 1, height, 1)  # it starts from upright stripes
    highest, untouched = margin(points(all_rows, moves), all_rows), margin(x, all_rows)
    for query in range(1, queries):
        if not len(rows := ((highest <= 0) & (untouched <= 0)).nonzero()[:, 0]):
            break
        area = FIRST_SHARE / 2 ** bisect(HALVINGS, query / queries) * height * width
        tall, wide = (min(side, max(1, round(area**0.5 if height > 1 else area))) for side in (height, width))
        inside = band(height, tall, len(rows))[:, None, :, None] & band(width, wide, len(rows))[:, None, None]
        fresh = corners(len(rows), channels, 1, 1)
        idle = ((moves[rows] == fresh) | ~inside).flatten(1).all(1)  # it would waste a query
        tried = torch.where(inside, torch.where(idle[:, None, None, None], -fresh, fresh), moves[rows])
        margins = margin(points(rows, tried), rows)
        better = margins > highest[rows]
        moves[rows[better]], highest[rows[better]] = tried[better], margins[better]
    moves[untouched > highest] = 0
    return points(all_rows, moves)
