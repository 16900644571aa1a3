"""StyleGAN2's networks (Karras et al., 2020), small, and for images of any size."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, leaky_relu, linear, normalize

from smerl.classifiers.generators.base import pyramid

STYLE, SLOPE, MAPPING_LR_SCALE = 64, 0.2, 0.1
Tap = Callable[[int, Tensor], Tensor]
"""A hook that takes a layer's number and its activations, and returns the activations to go on with."""


class Equalised(nn.Module):
    """A dense layer or a convolution with an equalised learning rate: its weights are scaled when they are used."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 0, stride: int = 1, lr_scale: float = 1) -> None:
        super().__init__()
        self.raw = nn.Parameter(torch.randn(outputs, inputs, *[kernel] * (2 if kernel else 0)) / lr_scale)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.gain = lr_scale * math.sqrt(2 / self.raw[0].numel())
        self.stride, self.lr_scale = stride, lr_scale

    def forward(self, x: Tensor) -> Tensor:
        if self.raw.ndim == 2:
            return linear(x, self.raw * self.gain, self.bias * self.lr_scale)
        return conv2d(x, self.raw * self.gain, self.bias, self.stride, self.raw.shape[-1] // 2)


class Styled(nn.Module):
    """A convolution with modulated and demodulated weights, which may double the resolution."""

    def __init__(self, inputs: int, outputs: int, size: Sequence[int], doubles: bool) -> None:
        super().__init__()
        self.affine = Equalised(STYLE, inputs)
        self.size, self.doubles = tuple(size), doubles
        self.weight = nn.Parameter(torch.randn((inputs, outputs, 4, 4) if doubles else (outputs, inputs, 3, 3)))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))

    def forward(self, x: Tensor, style: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        scales, energy = 1 + self.affine(style), self.weight.square().sum((2, 3))
        x = (x * scales[..., None, None]).contiguous(memory_format=torch.channels_last)
        if self.doubles:  # a quarter of the kernel meets each pixel
            x, energy = conv_transpose2d(x, self.weight, None, 2, 1)[..., : self.size[0], : self.size[1]], energy / 4
        else:
            x, energy = conv2d(x, self.weight, padding=1), energy.T
        demodulation = (scales.square() @ energy / 2 + 1e-8).rsqrt()
        return leaky_relu((x * demodulation[..., None, None]).add_(self.bias).add_(noise), SLOPE, inplace=True)


class Pixels(nn.Module):
    """The modulated 1×1 convolution that turns features into pixels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.affine = Equalised(STYLE, inputs)
        self.weight = nn.Parameter(torch.randn(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        weights = (1 + self.affine(style))[..., None] * self.weight / (4 * math.sqrt(x.shape[1]))
        pixels = x.permute(0, 2, 3, 1).flatten(1, 2) @ weights + self.bias + 0.5
        return pixels.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


def _widths(width: int, count: int) -> list[int]:
    return [width * min(4, 2**number) for number in reversed(range(count))]


class Synthesis(nn.Module):
    """The mapping and synthesis networks. Styles are (batch, layers + 1, STYLE), and the last is for the pixels."""

    def __init__(self, shape: Sequence[int], width: int, depth: int) -> None:
        super().__init__()
        sizes = pyramid(shape[1:])
        plan = [stage for stage in zip(_widths(width, len(sizes)), sizes, strict=True) for _ in range(depth)]
        first, second = (Equalised(STYLE, STYLE, lr_scale=MAPPING_LR_SCALE) for _ in range(2))
        self.mapping = nn.Sequential(first, nn.LeakyReLU(SLOPE), second, nn.LeakyReLU(SLOPE))
        self.content = nn.Parameter(torch.randn(plan[0][0], *sizes[0]))
        layers = [Styled(before[0], *after, after[1] != before[1]) for before, after in pairwise([plan[0], *plan])]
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
        """Make images, which are not yet clipped to 0 and 1. `content` replaces the learnt constant input."""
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
        self.dense = Equalised(widths[-1] * math.prod(sizes[0]), 8 * width)
        self.verdict = Equalised(8 * width, 1)
        self.variety = nn.Parameter(torch.zeros(8 * width))

    def features(self, x: Tensor) -> list[Tensor]:
        activations = [2 * x.contiguous(memory_format=torch.channels_last) - 1]
        for layer in self.layers:
            activations.append(leaky_relu(layer(activations[-1]), SLOPE))
        return activations[1:]

    def forward(self, x: Tensor) -> Tensor:
        """Score images. The minibatch standard deviation is an input too, since it gives a collapse away."""
        x = self.features(x)[-1].flatten(1)
        spread = ((x - x.mean(0)).square().mean(0) + 1e-8).sqrt().mean()
        return self.verdict(leaky_relu(self.dense(x) + self.variety * spread, SLOPE))
