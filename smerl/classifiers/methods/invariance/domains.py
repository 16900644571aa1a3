"""A batch from each training domain, and a warm-up before the method proper."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, Need
from smerl.settings import within

FEWEST_ROWS = 8
"""Of one domain in a batch. With too many domains for that, each update takes some of them."""


@dataclass(frozen=True, kw_only=True)
class WarmupConfig(TrainConfig):
    warmup: int | None = within(None, 0, 10**9)
    """Updates of plain training first. By default a fifth of the steps."""


C = TypeVar("C", bound=WarmupConfig)


class ByDomain(Method[C]):
    needs: ClassVar[tuple[Need, ...]] = (Need.DOMAINS,)
    graph_safe = False

    def setup(self) -> None:
        domain = self.data.train.domain
        self.order, self.sizes = domain.argsort(stable=True), torch.bincount(domain)
        self.counts: list[int] = self.sizes.tolist()

    def warmup(self) -> int:
        return self.total // 5 if self.config.warmup is None else self.config.warmup

    @property
    def warming(self) -> bool:
        return self.step < self.warmup()

    def domain_batches(self, every: bool = False) -> list[Batch]:
        """Of equal sizes, which add up to a batch. With `every`, one for each domain in order, however many."""
        size, device = self.config.batch_size, self.order.device
        if self.config.full_batch:
            return [Batch(self.data.train, rows) for rows in self.order.split(self.counts)]
        count = len(self.counts) if every else min(len(self.counts), max(2, size // FEWEST_ROWS))
        chosen = torch.rand(len(self.counts), device=device).argsort()[:count].sort().values
        spots = torch.rand(count, max(2, size // count), device=device, dtype=torch.float64)
        starts = self.sizes.cumsum(0) - self.sizes
        places: Tensor = starts[chosen, None] + (spots * self.sizes[chosen, None]).long()
        return [Batch(self.data.train, rows) for rows in self.order[places]]
