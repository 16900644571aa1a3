"""StyleGAN2's networks (Karras et al., 2020), small, and for images of any size."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, leaky_relu, linear, normalize

from smerl.classifiers.generators.base import pyramid

STYLE, SLOPE, PACE = 64, 0.2, 0.1
Tap = Callable[[int, Tensor], Tensor]
"""From a layer's number and its activations, to those that go on."""


class Equalised(nn.Module):
    """A dense layer or a convolution whose weights are scaled when used, so that Adam moves all at one pace."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 0, stride: int = 1, pace: float = 1) -> None:
        super().__init__()
        self.raw = nn.Parameter(torch.randn(outputs, inputs, *[kernel] * (2 if kernel else 0)) / pace)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.gain, self.stride, self.pace = pace * math.sqrt(2 / self.raw[0].numel()), stride, pace

    def forward(self, x: Tensor) -> Tensor:
        if self.raw.ndim == 2:
            return linear(x, self.raw * self.gain, self.bias * self.pace)
        return conv2d(x, self.raw * self.gain, self.bias, self.stride, self.raw.shape[-1] // 2)


class Styled(nn.Module):
    """A convolution whose input channels a style scales, and whose outputs are scaled back. It may double the size."""

    def __init__(self, inputs: int, outputs: int, size: Sequence[int], doubles: bool) -> None:
        super().__init__()
        self.affine, self.size, self.doubles = Equalised(STYLE, inputs), tuple(size), doubles
        self.weight = nn.Parameter(torch.randn((inputs, outputs, 4, 4) if doubles else (outputs, inputs, 3, 3)))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))

    def forward(self, x: Tensor, style: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        scales, energy = 1 + self.affine(style), self.weight.square().sum((2, 3))
        x = (x * scales[..., None, None]).contiguous(memory_format=torch.channels_last)
        if self.doubles:  # a quarter of the kernel meets each pixel
            x, energy = conv_transpose2d(x, self.weight, None, 2, 1)[..., : self.size[0], : self.size[1]], energy / 4
        else:
            x, energy = conv2d(x, self.weight, padding=1), energy.T
        back = (scales.square() @ energy / 2 + 1e-8).rsqrt()
        return leaky_relu((x * back[..., None, None]).add_(self.bias).add_(noise), SLOPE, inplace=True)


class Pixels(nn.Module):
    """A 1×1 convolution whose input channels a style scales."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.affine, self.weight = Equalised(STYLE, inputs), nn.Parameter(torch.randn(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        weights = (1 + self.affine(style))[..., None] * self.weight / (4 * math.sqrt(x.shape[1]))
        made = x.permute(0, 2, 3, 1).flatten(1, 2) @ weights + self.bias + 0.5
        return made.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


def _widths(width: int, count: int) -> list[int]:
    return [width * min(4, 2**number) for number in reversed(range(count))]


class Synthesis(nn.Module):
    """Styles are (batch, layers + 1, STYLE). The last is for the pixels."""

    def __init__(self, shape: Sequence[int], width: int, depth: int) -> None:
        super().__init__()
        sizes = pyramid(shape[1:])
        plan = [own for own in zip(_widths(width, len(sizes)), sizes, strict=True) for _ in range(depth)]
        self.mapping = nn.Sequential(
            *(layer for _ in range(2) for layer in (Equalised(STYLE, STYLE, pace=PACE), nn.LeakyReLU(SLOPE)))
        )
        self.content = nn.Parameter(torch.randn(plan[0][0], *sizes[0]))
        layers = [Styled(before[0], *own, own[1] != before[1]) for before, own in pairwise([plan[0], *plan])]
        self.layers: Sequence[Styled] = nn.ModuleList(layers)  # type: ignore[assignment]
        self.noisiness = nn.Parameter(torch.zeros(len(layers)))
        self.pixels = Pixels(width, shape[0])

    def random_styles(self, count: int) -> Tensor:
        z = normalize(torch.randn(count, STYLE, device=self.content.device)) * math.sqrt(STYLE)
        return self.mapping(z)[:, None].expand(-1, len(self.layers) + 1, -1)

    def random_noise(self, count: int) -> list[Tensor]:
        pairs = zip(self.noisiness, self.layers, strict=True)
        return [strength * torch.randn(count, 1, *layer.size, device=strength.device) for strength, layer in pairs]

    def forward(
        self, styles: Tensor, noise: Sequence[Tensor] = (), content: Tensor | None = None, tap: Tap | None = None
    ) -> Tensor:
        """Not yet clipped to 0 and 1."""
        x = self.content if content is None else content
        for number, layer in enumerate(self.layers):
            x = layer(x, styles[:, number], *noise[number : number + 1])
            x = tap(number, x) if tap else x
        return self.pixels(x, styles[:, -1])


class Critic(nn.Module):
    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()
        sizes = pyramid(shape[1:])
        widths = [shape[0], *reversed(_widths(width, len(sizes) - 1))]
        self.layers = nn.ModuleList(
            Equalised(before, after, 3 if number else 5, stride=2)
            for number, (before, after) in enumerate(pairwise(widths))
        )
        self.dense, self.verdict = Equalised(widths[-1] * math.prod(sizes[0]), 8 * width), Equalised(8 * width, 1)
        self.variety = nn.Parameter(torch.zeros(8 * width))

    def features(self, x: Tensor) -> list[Tensor]:
        found = [2 * x.contiguous(memory_format=torch.channels_last) - 1]
        for layer in self.layers:
            found.append(leaky_relu(layer(found[-1]), SLOPE))
        return found[1:]

    def forward(self, x: Tensor) -> Tensor:
        """It also sees how much the batch varies, which gives a collapse away."""
        x = self.features(x)[-1].flatten(1)
        spread = ((x - x.mean(0)).square().mean(0) + 1e-8).sqrt().mean()
        return self.verdict(leaky_relu(self.dense(x) + self.variety * spread, SLOPE))
