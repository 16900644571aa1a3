"""Common corruptions, at severities 1 to 5. A row's chance comes from its own generator, whatever batch it is in."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.shifts.space import InputSpace, range_of, sample_of

Chances = Sequence[np.random.Generator]
Change = Callable[[Tensor, Chances], Tensor]


def _normal(like: Tensor, chances: Chances) -> Tensor:
    return torch.from_numpy(np.stack([own.standard_normal(like.shape[1:], np.float32) for own in chances]))


def _uniform(chances: Chances, *shape: int) -> Tensor:
    return torch.from_numpy(np.stack([own.random(shape, np.float32) for own in chances]))


def noise(x: Tensor, deviation: float, chances: Chances) -> Tensor:
    return x + deviation * _normal(x, chances)


def blur(x: Tensor, share: float, chances: Chances) -> Tensor:
    return torch.from_numpy(gaussian_filter(x.numpy(), share * max(x.shape[2:]), axes=(2, 3)))


def contrast(x: Tensor, factor: float, chances: Chances) -> Tensor:
    return x.mean((2, 3), keepdim=True).lerp(x, factor)


def brightness(x: Tensor, added: float, chances: Chances) -> Tensor:
    return x + added


def pixelate(x: Tensor, factor: float, chances: Chances) -> Tensor:
    small = interpolate(x, [max(1, round(side * factor)) for side in x.shape[2:]], mode="bilinear", antialias=True)
    return interpolate(small, x.shape[2:], mode="nearest-exact")


def jpeg(x: Tensor, quality: float, chances: Chances) -> Tensor:
    def coded(pixels: np.ndarray) -> np.ndarray:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=int(quality))
        return np.asarray(Image.open(file))

    pixels = (255 * x).round().byte()
    if x.shape[1] == 3:
        return (
            torch.from_numpy(np.stack(list(map(coded, pixels.permute(0, 2, 3, 1).numpy())))).permute(0, 3, 1, 2) / 255
        )
    return torch.from_numpy(np.stack(list(map(coded, pixels.flatten(0, 1).numpy())))).view_as(x) / 255


def warp(x: Tensor, angle: Tensor, move: Tensor, scale: Tensor | float = 1.0, padding: str = "border") -> Tensor:
    """Turned by radians and scaled about the middle, then moved by shares of the width and height."""
    cos, sin, aspect = angle.cos() / scale, angle.sin() / scale, x.shape[2] / x.shape[3]
    turn = torch.stack([cos, -sin * aspect, sin / aspect, cos], 1).view(-1, 2, 2)
    grid = affine_grid(torch.cat([turn, -2 * turn @ move[..., None]], 2), list(x.shape), align_corners=False)
    return grid_sample(x, grid, padding_mode=padding, align_corners=False)


def rotate(x: Tensor, degrees: float, chances: Chances) -> Tensor:
    return warp(x, torch.where(_uniform(chances) < 0.5, degrees, -degrees).deg2rad(), torch.zeros(len(x), 2))


def translate(x: Tensor, share: float, chances: Chances) -> Tensor:
    heading = 2 * torch.pi * _uniform(chances)
    return warp(x, torch.zeros(len(x)), share * torch.stack([heading.cos(), heading.sin()], 1))


class Corruption(NamedTuple):
    apply: Callable[[Tensor, float, Chances], Tensor]
    strengths: tuple[float, ...]


# Noise, contrast, brightness, pixelation and JPEG have ImageNet-C's strengths (Hendrycks and Dietterich, 2019).
OF_IMAGES = {
    "noise": Corruption(noise, (0.08, 0.12, 0.18, 0.26, 0.38)),
    "blur": Corruption(blur, (0.015, 0.025, 0.035, 0.05, 0.065)),
    "contrast": Corruption(contrast, (0.4, 0.3, 0.2, 0.1, 0.05)),
    "brightness": Corruption(brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "pixelate": Corruption(pixelate, (0.6, 0.5, 0.4, 0.3, 0.25)),
    "jpeg": Corruption(jpeg, (25, 18, 15, 10, 7)),
    "rotate": Corruption(rotate, (5, 10, 20, 30, 45)),
    "translate": Corruption(translate, (0.04, 0.08, 0.12, 0.16, 0.2)),
}
OF_TABLES = {"noise": (0.1, 0.25, 0.5, 1, 2), "missing": (0.05, 0.1, 0.2, 0.35, 0.5)}


def corruptions_of(space: InputSpace) -> list[str]:
    if space.images:
        return list(OF_IMAGES)
    return ["noise"] * space.movable + ["missing"] * (space.movable or bool(space.columns))


def change_for(name: str, severity: int, space: InputSpace, inputs: Inputs) -> Change:
    """`inputs` say what is usual, where training has not: an image's range, an array's means and deviations."""
    if not severity:
        return lambda x, _: x
    if space.images:
        (apply, strengths), (low, high) = OF_IMAGES[name], range_of(space, inputs)
        return lambda x, chances: (
            low + (high - low) * apply((x - low) / (high - low), strengths[severity - 1], chances).clamp(0, 1)
        )
    strength, sample = OF_TABLES[name][severity - 1], sample_of(inputs, 4096)
    if name == "noise":
        deviation = strength * (1.0 if space.columns else sample.std(0, correction=0))
        return lambda x, chances: space.moved(x, (own := space.coordinates(x)) + deviation * _normal(own, chances))
    if not space.columns:
        return lambda x, chances: torch.where(_uniform(chances, *x.shape[1:]) < strength, sample.mean(0), x)
    blank, owner = space.blank_row(sample.shape[1]), torch.zeros(sample.shape[1], dtype=torch.long)
    for number, (column, first) in enumerate(space.columns):
        owner[first : first + column.width] = number
    ours = torch.arange(len(owner)) >= space.preparation.encoded
    return lambda x, chances: torch.where((_uniform(chances, len(space.columns)) < strength)[:, owner] & ours, blank, x)


@dataclass(frozen=True)
class Changed:
    """Inputs that are changed a batch at a time, so that none need be held."""

    clean: Inputs
    change: Change
    seed: Sequence[int]
    device: torch.device | str = "cpu"

    def __len__(self) -> int:
        return len(self.clean)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        rows = torch.tensor(range(len(self))[rows]) if isinstance(rows, slice) else rows.cpu()
        chances = [np.random.default_rng([*self.seed, row]) for row in rows.tolist()]
        return self.change(self.clean[rows], chances).contiguous().to(self.device)

    def to(self, device: torch.device) -> "Changed":
        return Changed(self.clean, self.change, self.seed, device)
