"""Model inputs that hand out batches: from memory, or read when asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from smerl.classifiers.data.columns.encoded import EncodedTable

MEMORY_LIMIT = 2**29
"""Images and arrays of more bytes than this are read a batch at a time."""


class Inputs(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor | slice, /) -> Tensor:
        """A float32 batch."""

    def to(self, device: torch.device, /) -> "Inputs": ...


@dataclass(frozen=True)
class InMemory:
    """Held in its own type, so that pixels take a byte each."""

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
    """Vectors side by side."""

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


def resident(inputs: Inputs) -> bool:
    """Whether a batch is made on the device alone, by the same kernels each time."""
    if isinstance(inputs, Joined):
        return all(map(resident, inputs.parts))
    if isinstance(inputs, EncodedTable):
        return isinstance(inputs.data, Tensor) or not len(inputs.data.words)
    return isinstance(inputs, InMemory)


def batches(inputs: Inputs, most: int = 1024) -> Iterator[Tensor]:
    """In order, and few enough at a time to stay in a CPU's cache."""
    size = min(most, max(8, 2**18 // max(1, inputs[:1].numel())))
    return (inputs[start : start + size] for start in range(0, len(inputs), size))
