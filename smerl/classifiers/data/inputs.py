"""Model inputs that hand out batches, from memory or by reading them on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Protocol

import torch
from torch import Tensor

MEMORY_LIMIT = 2**29
"""Images and arrays of more bytes than this are read a batch at a time."""
EXPAND_UP_TO = 16_000_000
"""A table with up to this many rows × features is expanded once, and a larger one a batch at a time."""


class Inputs(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor | slice, /) -> Tensor:
        """Return these rows as a float32 batch."""

    def to(self, device: torch.device, /) -> "Inputs": ...


@dataclass(frozen=True)
class InMemory:
    """Inputs that are stored in their own dtype, so that pixels take a byte each."""

    values: Tensor
    divisor: float = 1.0

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        batch = self.values[rows] if isinstance(rows, slice) else self.values.index_select(0, rows)
        return batch.float() if self.divisor == 1 else batch / self.divisor

    def to(self, device: torch.device) -> "InMemory":
        return replace(self, values=self.values.to(device))


@dataclass(frozen=True)
class Streamed:
    read: Callable[[Sequence[int]], Tensor]
    count: int
    divisor: float = 1.0
    device: torch.device | str = "cpu"

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        batch = self.read(range(self.count)[rows] if isinstance(rows, slice) else rows.tolist())
        return batch.to(self.device).float() / self.divisor

    def to(self, device: torch.device) -> "Streamed":
        return replace(self, device=device)


@dataclass(frozen=True)
class Joined:
    """Several vector inputs, concatenated feature-wise."""

    parts: Sequence[Inputs]

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        return torch.cat([part[rows] for part in self.parts], dim=1)

    def to(self, device: torch.device) -> "Joined":
        return Joined([part.to(device) for part in self.parts])


@dataclass(frozen=True)
class Subset:
    whole: Inputs
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        return self.whole[self.rows[rows]]

    def to(self, device: torch.device) -> "Subset":
        return Subset(self.whole.to(device), self.rows.to(device))


@dataclass(frozen=True, kw_only=True, eq=False)
class Compact:
    """A table's features, stored compactly. Numeric ones come first, each a clamped linear function of one value."""

    width: int
    values: Tensor  # (rows, stored values), NaN where missing
    source: Tensor  # (features of numbers,): which value each reads
    ramps: Tensor  # (gain | bias | limit | stand-in for NaN, features of numbers)
    hot: Tensor  # (rows, categorical columns): the feature that is 1, or -1
    starts: Tensor  # (rows + 1,): where each row's words begin in the next two
    words: Tensor
    weights: Tensor

    def expand(self, rows: Tensor) -> Tensor:
        features = self.values.new_zeros(len(rows), self.width)
        if len(self.source):
            gain, bias, limit, stand_in = self.ramps
            values = self.values[rows].gather(1, self.source.expand(len(rows), -1))
            values = torch.addcmul(bias, values, gain).clamp_(-limit, limit)
            features[:, : len(self.source)] = torch.where(values.isnan(), stand_in, values)
        if self.hot.shape[1]:
            hot = self.hot[rows].long()
            features.scatter_add_(1, hot.clamp(min=0), (hot >= 0).float())
        if len(self.words):
            starts, ends = self.starts[:-1][rows], self.starts[1:][rows]
            owner = torch.repeat_interleave(ends - starts)
            entry = torch.arange(len(owner), device=owner.device) + (ends - (ends - starts).cumsum(0))[owner]
            features[owner, self.words[entry].long()] = self.weights[entry]
        return features

    def to(self, device: torch.device | str) -> "Compact":
        tensors = {f.name: getattr(self, f.name).to(device) for f in fields(self) if f.name != "width"}
        return replace(self, **tensors)


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """An encoded table, which is indexed like a float32 matrix of `shape`."""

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
        """Return a new tensor, which the caller may change."""
        if isinstance(index, slice):
            rows = range(len(self))[index]
            index = rows.start + rows.step * torch.arange(len(rows))
        if isinstance(self.data, Tensor):
            return self.data[index]
        return self.data.expand(index.to(self.data.values.device))

    def to(self, device: torch.device | str) -> "EncodedTable":
        return EncodedTable(self.data.to(device), self.notes)


def is_resident(inputs: Inputs) -> bool:
    """Return whether a batch is made on the device alone, by the same kernels each time."""
    if isinstance(inputs, Joined):
        return all(map(is_resident, inputs.parts))
    if isinstance(inputs, EncodedTable):
        return isinstance(inputs.data, Tensor) or not len(inputs.data.words)
    return isinstance(inputs, InMemory)


def batches(inputs: Inputs, most: int = 1024) -> Iterator[Tensor]:
    """Yield the inputs in order, in batches of up to `most` rows that are small enough for a CPU's cache."""
    size = min(most, max(8, 2**18 // max(1, inputs[:1].numel())))
    return (inputs[start : start + size] for start in range(0, len(inputs), size))
