"""Small ReLU networks, built for speed.

At these sizes autograd's bookkeeping costs about as much as the arithmetic, so the backward pass is written
out. All parameters lie in one vector: an optimiser step or a target update is a single kernel. Products with
a narrow result are taken transposed, which is several times faster in MKL.
"""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import Final

import torch
from torch import Tensor


class Mlp:
    """`members` networks of one shape, run in one batched product. Outputs are (members, batch, features)."""

    def __init__(self, sizes: Sequence[int], members: int = 1, device: torch.device | str = "cpu") -> None:
        self.sizes, self.members = tuple(sizes), members
        self.parameters = torch.zeros(members * sum((a + 1) * b for a, b in pairwise(sizes)), device=device)
        self.gradient = torch.zeros_like(self.parameters)
        self.renew_views()

    def renew_views(self) -> None:
        """Take each layer's views of `parameters` and `gradient`, as is needed after those have moved in memory."""
        self.layers, self._layer_gradients = self.split(self.parameters), self.split(self.gradient)

    def split(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Split `flat`'s last axis into views of each layer's weight (members, in, out) and bias (members, 1, out)."""
        shapes = [(self.members, rows, b) for a, b in pairwise(self.sizes) for rows in (a, 1)]
        parts = flat.split([m * rows * b for m, rows, b in shapes], -1)
        views = [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]
        views[-2] = parts[-2].unflatten(-1, (self.members, self.sizes[-1], self.sizes[-2])).mT
        return list(zip(views[::2], views[1::2], strict=True))

    def initialise(self, generator: torch.Generator, silent_inputs: int = 0) -> "Mlp":
        """Draw weights as `torch.nn.Linear` does, as if the first `silent_inputs` were not there."""
        (first, first_bias), *rest = self.layers
        for weight, bias in [(first[:, silent_inputs:], first_bias), *rest]:
            bound = weight.shape[1] ** -0.5
            weight.uniform_(-bound, bound, generator=generator)
            bias.uniform_(-bound, bound, generator=generator)
        return self

    def first(self) -> "Mlp":
        """Return the first member alone, on the same weights. It has no gradient of its own."""
        alone = copy(self)
        alone.members, alone.layers = 1, [(weight[:1], bias[:1]) for weight, bias in self.layers]
        return alone

    def __call__(self, x: Tensor) -> Tensor:
        return self.forward(x)[-1]

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the input of every layer, and then the output. `x` is (batch, features)."""
        trace = [x.expand(self.members, -1, -1)]
        for weight, bias in self.layers[:-1]:
            trace.append(torch.baddbmm(bias, trace[-1], weight).relu_())
        weight, bias = self.layers[-1]
        return [*trace, torch.baddbmm(bias.mT, weight.mT, trace[-1].mT).mT]

    def backward(self, trace: list[Tensor], d_output: Tensor) -> None:
        """Set `gradient`, given `forward`'s trace and the loss's gradient with respect to the output."""
        for layer in reversed(range(len(self.layers))):
            d_weight, d_bias = self._layer_gradients[layer]
            if layer == len(self.layers) - 1:
                torch.bmm(d_output.mT, trace[layer], out=d_weight.mT)
            else:
                torch.bmm(trace[layer].mT, d_output, out=d_weight)
            torch.sum(d_output, 1, keepdim=True, out=d_bias)
            if layer:
                d_output = self._through(layer, trace, d_output)

    def input_gradient(self, trace: list[Tensor], d_output: Tensor, columns: slice) -> Tensor:
        """Return the loss's gradient with respect to some `columns` of the input, summed over members."""
        for layer in reversed(range(1, len(self.layers))):
            d_output = self._through(layer, trace, d_output)
        return torch.bmm(self.layers[0][0][:, columns], d_output.mT).sum(0).T

    def _through(self, layer: int, trace: list[Tensor], d_output: Tensor) -> Tensor:
        """Backpropagate through a layer and the ReLU before it."""
        weight = self.layers[layer][0].mT
        d_input = d_output * weight if weight.shape[1] == 1 else torch.bmm(d_output, weight)
        return torch.ops.aten.threshold_backward.grad_input(d_input, trace[layer], 0, grad_input=d_input)


def adam_step(*state: list[Tensor], learning_rate: float) -> None:
    """Run torch's fused kernel, without the sorting of tensors that takes `torch.optim` longer than the step itself.

    `state` is a list each of parameters, gradients, means, squares, and step counts that include this step.
    """
    parameters, gradients, means, squares, steps = state
    torch._fused_adam_(
        parameters, gradients, means, squares, [], steps,
        lr=learning_rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
    )  # fmt: skip


class Adam:
    """Torch's fused Adam on one vector, with its state in plain tensors that a checkpoint can hold."""

    def __init__(self, parameters: Tensor, gradient: Tensor, learning_rate: float) -> None:
        self.parameters, self.gradient = parameters, gradient
        self.learning_rate: Final = learning_rate  # a CUDA graph would not see it change
        self.mean, self.square = torch.zeros_like(parameters), torch.zeros_like(parameters)
        self.steps = parameters.new_zeros(())

    def step(self) -> None:
        self.steps.add_(1)
        state = [self.parameters], [self.gradient], [self.mean], [self.square], [self.steps]
        adam_step(*state, learning_rate=self.learning_rate)

    def tensors(self) -> dict[str, Tensor]:
        return {"parameters": self.parameters, "mean": self.mean, "square": self.square, "steps": self.steps}
