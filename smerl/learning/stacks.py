"""The networks and optimisers of independent learners, along a leading dimension.

Each learner keeps its own objects, whose tensors become rows of the stack's. One batched product then serves all
learners, and none of them reads another's row.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from smerl.learning.networks import Adam, Mlp, adam_step

ALIGNMENT = 16
"""Rows start at multiples of this many values, as a tensor of its own does. MKL's rounding depends on that."""


def stack_in_place(tensors: Sequence[Tensor]) -> Tensor:
    """Stack `tensors`, and turn each into a view of its row. Views that were taken of them earlier go stale."""
    if len(tensors) == 1:
        return tensors[0][None]
    first = tensors[0]
    padded = first.new_empty(len(tensors), math.ceil(first.numel() / ALIGNMENT) * ALIGNMENT)
    stacked = padded[:, : first.numel()].view(len(tensors), *first.shape)
    for tensor, row in zip(tensors, stacked, strict=True):
        tensor.data = row.copy_(tensor)
    return stacked


class MlpStack:
    """One `Mlp` for each learner. A layer's weight is (members, learners, in, out), where members are twin networks."""

    def __init__(self, networks: Sequence[Mlp]) -> None:
        first = networks[0]
        self.sizes, self.members, self.learners = first.sizes, first.members, len(networks)
        self.parameters = stack_in_place([network.parameters for network in networks])
        self.gradient = stack_in_place([network.gradient for network in networks])
        for network in networks:
            network.renew_views()
        self.layers, self.layer_gradients = (
            [(weight.transpose(0, 1), bias.transpose(0, 1)) for weight, bias in first.split(flat)]
            for flat in (self.parameters, self.gradient)
        )

    def hidden_buffers(self, rows: int) -> list[Tensor]:
        """Allocate room for each hidden layer's values on `rows` inputs."""
        return [self.parameters.new_empty(self.members, self.learners, rows, width) for width in self.sizes[1:-1]]


class Passes:
    """The forward and backward passes of a `stack`, planned once on fixed buffers.

    At these sizes, taking a view or allocating a result costs as much as an operation. So each pass is a list of
    calls whose arguments are bound beforehand. They compute what the methods of `Mlp` do.

    Args:
        stack: The networks.
        inputs: The buffer that `forward` reads, as (learners, rows, features).
        hidden: Buffers from `hidden_buffers`, if those of other passes can be reused.
    """

    def __init__(self, stack: MlpStack, inputs: Tensor, hidden: Sequence[Tensor] = ()) -> None:
        self.stack = stack
        rows = inputs.shape[1]
        self.hidden = list(hidden) or stack.hidden_buffers(rows)
        self.outputs = inputs.new_empty(stack.members, stack.learners, stack.sizes[-1], rows).mT
        """What `forward` writes, as (members, learners, rows, outputs)."""
        self._layer_inputs = [inputs.expand(stack.members, -1, -1, -1), *self.hidden]
        self._forward: list[Callable[[], Any]] = []
        for (weight, bias), x, y in zip(stack.layers, self._layer_inputs, self.hidden, strict=False):
            self._forward += [*self._products(torch.baddbmm, bias, x, weight, out=y), y.relu_]
        weight, bias = stack.layers[-1]
        self._forward += self._products(
            torch.baddbmm, bias.mT, weight.mT, self._layer_inputs[-1].mT, out=self.outputs.mT
        )

    def _products(self, product: Callable[..., Tensor], *factors: Tensor, out: Tensor) -> list[Callable[[], Any]]:
        """A product has one batch dimension: the members of a lone learner, or else the learners, member by member."""
        if self.stack.learners == 1:
            return [partial(product, *(x[:, 0] for x in factors), out=out[:, 0])]
        return [partial(product, *(x[member] for x in factors), out=out[member]) for member in range(len(out))]

    def forward(self) -> None:
        for call in self._forward:
            call()

    def _through(self, layer: int, d_output: Tensor, d_input: Tensor) -> list[Callable[[], Any]]:
        """Plan the way back through a layer and the ReLU before it."""
        weight = self.stack.layers[layer][0].mT
        if weight.shape[-2] == 1:
            calls: list[Callable[[], Any]] = [partial(torch.mul, d_output, weight, out=d_input)]
        else:
            calls = self._products(torch.bmm, d_output, weight, out=d_input)
        relu_backward = torch.ops.aten.threshold_backward.grad_input
        return [*calls, partial(relu_backward, d_input, self._layer_inputs[layer], 0, grad_input=d_input)]

    def plan_backward(self, d_outputs: Tensor, d_hidden: Sequence[Tensor]) -> Callable[[], None]:
        """Return a function that sets the stack's `gradient` after `forward`, from the loss's gradient in `d_outputs`.

        `d_hidden` are buffers from `hidden_buffers`, for it to work in.
        """
        calls = []
        deltas = [*d_hidden, d_outputs]
        for layer in reversed(range(len(deltas))):
            d_weight, d_bias = self.stack.layer_gradients[layer]
            x, delta = self._layer_inputs[layer], deltas[layer]
            if delta is d_outputs:
                calls += self._products(torch.bmm, delta.mT, x, out=d_weight.mT)
            else:
                calls += self._products(torch.bmm, x.mT, delta, out=d_weight)
            calls.append(partial(torch.sum, delta, -2, keepdim=True, out=d_bias))
            if layer:
                calls += self._through(layer, delta, deltas[layer - 1])
        return partial(_call_all, calls)

    def plan_input_gradient(
        self, d_outputs: Tensor, d_hidden: Sequence[Tensor], columns: slice
    ) -> Callable[[], Tensor]:
        """As `plan_backward`, but the function returns the gradient for some input `columns`, summed over members."""
        calls = []
        deltas = [*d_hidden, d_outputs]
        for layer in reversed(range(1, len(deltas))):
            calls += self._through(layer, deltas[layer], deltas[layer - 1])
        weight = self.stack.layers[0][0][:, :, columns]
        by_member = weight.new_empty(*weight.shape[:-1], d_outputs.shape[-2])
        calls += self._products(torch.bmm, weight, deltas[0].mT, out=by_member)

        def input_gradient() -> Tensor:
            _call_all(calls)
            return by_member.sum(0).mT

        return input_gradient


def _call_all(calls: Sequence[Callable[[], Any]]) -> None:
    for call in calls:
        call()


class AdamStack:
    """Steps the `optimisers` of several learners in one call. They have the same learning rate."""

    def __init__(self, optimisers: Sequence[Adam]) -> None:
        self._steps = stack_in_place([optimiser.steps for optimiser in optimisers])
        self._one = self._steps.new_ones(())
        self._learning_rate = optimisers[0].learning_rate
        names = "parameters", "gradient", "mean", "square", "steps"
        self._state = [[getattr(optimiser, name) for optimiser in optimisers] for name in names]

    def step(self) -> None:
        self._steps.add_(self._one)
        adam_step(*self._state, learning_rate=self._learning_rate)
