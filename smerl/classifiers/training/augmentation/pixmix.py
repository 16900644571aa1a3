"""PixMix (Hendrycks et al., 2022): up to four times, add or multiply in a fractal or a changed copy of the image."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import interpolate

from smerl.classifiers.training.augmentation.augmix import randomly_changed

ROUNDS, BETA = 4, 3.0
FRACTALS, SIDE, ITERATIONS = 256, 64, 24


@cache
def fractals() -> Tensor:
    """Draw Julia sets in random colours, (count, 3, side, side), in place of the paper's collection of pictures."""
    rng, line = np.random.default_rng(0), np.linspace(-1, 1, SIDE)
    angle, turn = 2 * np.pi * rng.random((2, FRACTALS, 1, 1))
    constant = np.exp(1j * angle) / 2 - np.exp(2j * angle) / 4  # on the edge of the Mandelbrot set, they are intricate
    z = (line + 1j * line[:, None]) * rng.uniform(0.3, 1.5, turn.shape) * np.exp(1j * turn)
    z, stayed = z + 0.4 * rng.normal(size=turn.shape), np.zeros(z.shape)
    for _ in range(ITERATIONS):
        stayed += np.exp(-abs(z))
        z = np.where(abs(z) < 100, z * z + constant, z)
    frequency, phase = rng.uniform(0.3, 2, (FRACTALS, 3, 1, 1)), rng.uniform(0, 2 * np.pi, (FRACTALS, 3, 1, 1))
    return torch.tensor(0.5 + 0.5 * np.sin(frequency * stayed[:, None] + phase)).float()


def mixed(x: Tensor, other: Tensor, a: Tensor, b: Tensor, additive: Tensor) -> Tensor:
    """Add or multiply two images about mid-grey, which counts as 0 in a sum and as 1 in a product."""
    total = (a * (2 * x - 1) + b * (2 * other - 1) + 1) / 2
    return torch.where(additive, total, (2 * x) ** a * (2 * other).clamp(min=1e-37) ** b / 2).clamp(0, 1)


def pixmix(x: Tensor) -> Tensor:
    def coin() -> Tensor:
        return torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5

    pictures = fractals()[torch.randint(FRACTALS, (len(x),))][:, torch.arange(x.shape[1]) % 3].to(x.device)
    pictures = interpolate(pictures, x.shape[2:], mode="bilinear", antialias=True)
    result, rounds = randomly_changed(x, coin().flatten()), torch.randint(ROUNDS + 1, coin().shape, device=x.device)
    for number in range(ROUNDS):
        fractal, convex = coin(), coin()
        other = torch.where(fractal, pictures, randomly_changed(x, ((rounds > number) & ~fractal).flatten()))
        first, second = Beta(x.new_ones(()), x.new_tensor(BETA)).sample((2, *coin().shape))
        a, b = torch.where(convex, 1 - first, 1 + first), torch.where(convex, second, -second)
        result = torch.where(rounds > number, mixed(result, other, a, b, coin()), result)
    return result
