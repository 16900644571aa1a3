"""Features held compactly, and expanded a batch at a time."""

from dataclasses import dataclass, field, fields, replace

import torch
from torch import Tensor

EXPAND_UP_TO = 16_000_000
"""Rows × width up to which the whole matrix is expanded once."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Compact:
    """Features of numbers come first, each a clamped linear function of one stored value."""

    width: int
    values: Tensor  # (rows, stored values), NaN where missing
    source: Tensor  # (features of numbers,): which value each reads
    ramps: Tensor  # (gain | bias | limit | stand-in for NaN, features of numbers)
    hot: Tensor  # (rows, categorical columns): the feature that is 1, or -1
    starts: Tensor  # (rows + 1,): where each row's words begin in the next two
    words: Tensor
    weights: Tensor

    def expand(self, rows: Tensor) -> Tensor:
        out = self.values.new_zeros(len(rows), self.width)
        if len(self.source):
            gain, bias, limit, stand_in = self.ramps
            values = self.values[rows].gather(1, self.source.expand(len(rows), -1))
            values = torch.addcmul(bias, values, gain).clamp_(-limit, limit)
            out[:, : len(self.source)] = torch.where(values.isnan(), stand_in, values)
        if self.hot.shape[1]:
            hot = self.hot[rows].long()
            out.scatter_add_(1, hot.clamp(min=0), (hot >= 0).float())
        if len(self.words):
            starts, ends = self.starts[:-1][rows], self.starts[1:][rows]
            owner = torch.repeat_interleave(ends - starts)
            entry = torch.arange(len(owner), device=owner.device) + (ends - (ends - starts).cumsum(0))[owner]
            out[owner, self.words[entry].long()] = self.weights[entry]
        return out

    def to(self, device: torch.device | str) -> "Compact":
        tensors = {f.name: getattr(self, f.name).to(device) for f in fields(self) if f.name != "width"}
        return replace(self, **tensors)


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """Indexed like a float32 matrix of `shape`."""

    data: Compact | Tensor
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, compact: Compact, notes: list[str]) -> "EncodedTable":
        rows = len(compact.values)
        return cls(compact.expand(torch.arange(rows)) if rows * compact.width <= EXPAND_UP_TO else compact, notes)

    @property
    def shape(self) -> tuple[int, int]:
        if isinstance(self.data, Tensor):
            return self.data.shape[0], self.data.shape[1]
        return len(self.data.values), self.data.width

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Tensor | slice) -> Tensor:
        """A new tensor, which the caller may change."""
        if isinstance(index, slice):
            rows = range(len(self))[index]
            index = rows.start + rows.step * torch.arange(len(rows))
        if isinstance(self.data, Tensor):
            return self.data[index]
        return self.data.expand(index.to(self.data.values.device))

    def to(self, device: torch.device | str) -> "EncodedTable":
        return EncodedTable(self.data.to(device), self.notes)
