"""A network whose passes run in the compiled kernels, for updates that are otherwise written in torch."""

from collections.abc import Sequence
from ctypes import CDLL, byref, c_int64, c_void_p

import torch
from torch import Tensor

from smerl.agents.kernels.bindings import MOST_LAYERS, _Mlp
from smerl.agents.kernels.building import kernels_for
from smerl.learning.networks import Mlp

CHUNK = 256
"""The rows that a pass without a trace takes at a time, to stay in the cache."""


def fastest_mlp(sizes: Sequence[int], members: int, device: torch.device) -> Mlp:
    """Return a `CompiledMlp` where the kernels can run one, and otherwise an `Mlp`."""
    library = kernels_for(device) if len(sizes) - 1 <= MOST_LAYERS else None
    return Mlp(sizes, members, device) if library is None else CompiledMlp(library, sizes, members)


class CompiledMlp(Mlp):
    """An `Mlp` whose trace is the kernels' memory and then the output. Its parameters must stay where they are."""

    def __init__(self, library: CDLL, sizes: Sequence[int], members: int) -> None:
        super().__init__(sizes, members)
        self._library = library
        library.passes_size.restype = c_int64
        addresses = self.parameters.data_ptr(), self.gradient.data_ptr()
        self._description = byref(_Mlp(members, len(sizes) - 1, self.sizes, *addresses))

    def __call__(self, x: Tensor) -> Tensor:
        return self._forward(x, CHUNK)[-1]

    def forward(self, x: Tensor) -> list[Tensor]:
        return self._forward(x, max(x.shape[-2], 1))

    def _forward(self, x: Tensor, chunk: int) -> list[Tensor]:
        x, rows = x.float().contiguous(), x.shape[-2]
        if x.shape not in ((rows, self.sizes[0]), (self.members, rows, self.sizes[0])):
            raise ValueError(f"The network takes rows of {self.sizes[0]} features, not the shape {tuple(x.shape)}.")
        memory = x.new_empty(self._library.passes_size(self._description, c_int64(chunk)))
        output = x.new_empty(self.members, self.sizes[-1], rows)
        member_step = c_int64(rows * self.sizes[0] if x.ndim == 3 else 0)
        self._library.pass_forward(*self._start(memory, rows), c_int64(chunk), _at(x), member_step, _at(output))
        return [memory, output.mT]

    def backward(self, trace: list[Tensor], d_output: Tensor) -> None:
        self._backward(trace, d_output, None)

    def input_gradient(self, trace: list[Tensor], d_output: Tensor, columns: slice) -> Tensor:
        d_input = trace[0].new_zeros(self.sizes[0], trace[-1].shape[1])
        self._backward(trace, d_output, _at(d_input))
        return d_input[columns].T

    def _backward(self, trace: list[Tensor], d_output: Tensor, d_input: c_void_p | None) -> None:
        memory, output = trace
        d_output = d_output.expand_as(output).float().contiguous()
        self._library.pass_backward(*self._start(memory, output.shape[1]), _at(d_output), d_input)

    def _start(self, memory: Tensor, rows: int) -> tuple[object, ...]:
        return self._description, c_int64(self.members), c_int64(rows), _at(memory)


def _at(tensor: Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())
