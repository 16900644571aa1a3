"""GAN inversion: finding the inputs from which a frozen generator makes given images, or fits measurements of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

from smerl.classifiers.generators.style_networks import SLOPE, STYLE, Synthesis
from smerl.classifiers.shifts.corruptions import warp
from smerl.errors import InputError, TrainingDiverged

Measure = Callable[[Tensor], Tensor]
"""A differentiable function from images to what is known of them."""
BOTTLENECK, CONTENT_INPUTS, MIN_STEP = 16, 8, 2.0


class Code(NamedTuple):
    """The arguments from which `Synthesis` makes each image."""

    styles: Tensor
    noise: Sequence[Tensor] = ()
    content: Tensor | None = None


class Styles(nn.Module):
    """Each layer's style is optimised directly, from the mean (Abdal et al., 2019)."""

    rate, noise_rate = 1.0, 0.0

    def __init__(self, synthesis: Synthesis, count: int) -> None:
        super().__init__()
        self.start = synthesis.random_styles(1024).detach().mean(0).repeat(count, 1, 1)
        sizes = [layer.size for layer in synthesis.layers if self.noise_rate]
        self.noise = nn.ParameterList(torch.zeros(count, 1, *size) for size in sizes)
        self.setup(synthesis, count)

    def setup(self, synthesis: Synthesis, count: int) -> None:
        self.moves = nn.Parameter(torch.zeros_like(self.start))

    def forward(self) -> Code:
        return Code(self.start + self.moves, list(self.noise))


class NearStyles(Styles):
    """Styles are optimised in small steps, which keep them among those that the generator knows."""

    rate = 0.1


class StylesAndNoise(Styles):
    """Each layer's style and noise are optimised (Abdal et al., 2020)."""

    rate, noise_rate = 0.1, 0.1


class Dense(nn.Module):
    """Separate dense layers along the leading dimensions: (…, rows, inputs) to (…, rows, outputs)."""

    def __init__(self, leading: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        pairs = list(pairwise(widths))
        self.weights = nn.ParameterList(torch.randn(*leading, *pair) for pair in pairs)
        self.biases = nn.ParameterList(torch.zeros(*leading, 1, outputs) for _, outputs in pairs)
        nn.init.zeros_(self.weights[-1])

    def forward(self, x: Tensor) -> Tensor:
        for number, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (leaky_relu(x, SLOPE) if number else x) @ weight / weight.shape[-2] + bias
        return x


class Sphinx(Styles):
    """SPHInX (Subramanyam et al., 2022): heads map fresh random inputs to the styles and the content, with noise."""

    rate, noise_rate = 0.1, 0.1

    def setup(self, synthesis: Synthesis, count: int) -> None:
        self.constant = synthesis.content.detach()
        self.shared = Dense([count], [STYLE, BOTTLENECK])
        nn.init.normal_(self.shared.weights[0])
        self.to_styles = Dense(self.start.shape[:2], [BOTTLENECK, 2 * BOTTLENECK, STYLE])
        self.to_content = Dense([count], [CONTENT_INPUTS, 4 * CONTENT_INPUTS, len(self.constant)])
        self.places = nn.Parameter(torch.zeros(count, *self.constant.shape))

    def forward(self) -> Code:
        styles = self.to_styles(self.shared(torch.randn_like(self.start))[:, :, None])[:, :, 0]
        inputs = torch.randn(len(styles), self.constant[0].numel(), CONTENT_INPUTS, device=styles.device)
        content = self.to_content(inputs).transpose(1, 2).reshape(self.places.shape)
        return Code(self.start + styles, list(self.noise), self.constant + self.places + content)


WAYS: dict[str, type[Styles]] = {"sphinx": Sphinx, "styles": Styles, "styles-and-noise": StylesAndNoise}


class Direction(nn.Module):
    """For each image, a unit direction in each layer's style, and how far along it each further version lies."""

    def __init__(self, styles: Tensor, versions: int) -> None:
        super().__init__()
        self.raw = nn.Parameter(torch.randn_like(styles))
        self.distances = nn.Parameter(MIN_STEP * torch.arange(1.0, versions).repeat(len(styles), 1))

    @property
    def places(self) -> Tensor:
        """Each version's distance along the direction: (versions, images)."""
        return nn.functional.pad(self.distances, [1, 0]).T

    def disorder(self) -> Tensor:
        """Return a penalty on versions that do not follow one another by `MIN_STEP`."""
        return (MIN_STEP - self.places.diff(dim=0)).relu().sum()

    def walk(self, synthesis: Synthesis, code: Code, places: Tensor) -> Tensor:
        """Make the images at `places` along the direction: (places, images, *shape)."""
        unit = normalize(self.raw, dim=-1)
        return torch.stack([synthesis(code.styles + place[:, None, None] * unit, *code[1:]) for place in places])


@dataclass(frozen=True)
class Search:
    """Adam on each image's squared error, with a learning rate that warms up and then falls to 0."""

    synthesis: Synthesis
    way: type[Styles] = Sphinx
    steps: int = 300

    def _minimise(self, guess: Styles, loss: Callable[[], Tensor], others: Sequence[Tensor] = ()) -> None:
        weights = [weight for name, weight in guess.named_parameters() if not name.startswith("noise.")] + list(others)
        groups = [{"params": weights, "lr": guess.rate}, {"params": list(guess.noise), "lr": guess.noise_rate}]
        optimiser = torch.optim.Adam(groups, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min(1, 20 * (step + 1) / self.steps, 4 * (1 - step / self.steps))
        )
        with torch.enable_grad():
            for _ in range(self.steps):
                optimiser.zero_grad()
                (value := loss()).backward()
                optimiser.step()
                schedule.step()
        if not value.isfinite():
            raise TrainingDiverged("The inversion's loss turned NaN or infinite.")

    @torch.no_grad()
    def invert(self, known: Tensor, measure: Measure = lambda x: x) -> Code:
        """Find the codes of the images for which `measure` gives `known`."""
        guess = self.way(self.synthesis, len(known)).to(known.device)
        self._minimise(guess, lambda: (measure(self.synthesis(*guess())) - known).square().sum())
        return guess()

    @torch.no_grad()
    def edit(self, versions: Tensor) -> Tensor:
        """Remake `versions`, (versions, images, *shape), along one direction, and add one between each two."""
        guess = self.way(self.synthesis, versions.shape[1]).to(versions.device)
        line = Direction(guess.start, len(versions)).to(versions.device)

        def loss() -> Tensor:
            return (line.walk(self.synthesis, guess(), line.places) - versions).square().sum() + line.disorder()

        self._minimise(guess, loss, list(line.parameters()))
        count = 2 * len(versions) - 1
        places = nn.functional.interpolate(line.places.T[None], count, mode="linear", align_corners=True)[0].T
        return line.walk(self.synthesis, guess(), places).clamp(0, 1)


def psnr(x: Tensor, truth: Tensor) -> Tensor:
    """Return each image's peak signal-to-noise ratio in decibels, up to 100."""
    return -10 * (x - truth).square().mean((-3, -2, -1)).clamp(min=1e-10).log10()


MAX_ENTRIES = 2**26


def masked(known: Tensor) -> Measure:
    """Measure the pixels where `known` is 1."""
    return lambda x: x * known.to(x)


def compressed(shape: Sequence[int], share: float, device: torch.device | str = "cpu") -> Measure:
    """Measure random Gaussian projections, `share` times as many as an image of `shape` has values."""
    size = math.prod(shape)
    if size * (count := max(1, round(share * size))) > MAX_ENTRIES:
        raise InputError(f"Projecting {size:,} values onto {count:,} takes more than {MAX_ENTRIES:,} numbers.")
    matrix = torch.randn(size, count).to(device) / math.sqrt(count)
    return lambda x: x.flatten(1) @ matrix


def _warped(x: Tensor, degrees: float = 0, right: float = 0, scale: float = 1) -> Tensor:
    return warp(x, x.new_full([len(x)], math.radians(degrees)), x.new_tensor([[right, 0]] * len(x)), scale)


EDITS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "rotate": lambda x, amount: _warped(x, degrees=30 * amount),
    "translate": lambda x, amount: _warped(x, right=0.15 * amount),
    "zoom": lambda x, amount: _warped(x, scale=1 + 0.4 * amount),
    "brightness": lambda x, amount: (x + 0.4 * amount).clamp(0, 1),
}
"""Each edit takes images and an amount from 0 to 1."""


DIRECTIONS, ROWS_PER_CLUSTER, MAX_CLUSTERS = 48, 20, 32


def styles_like(styles: Tensor, count: int, seed: int) -> Tensor:
    """Sample as AdvIN does (Mitra et al., 2023), from a Gaussian mixture fitted to inverted `styles` after PCA."""
    from sklearn.decomposition import PCA
    from sklearn.mixture import GaussianMixture

    flat = styles.flatten(1).cpu().double().numpy()
    rng = np.random.RandomState(seed % 2**32)
    basis = PCA(min(DIRECTIONS, len(flat) - 1, flat.shape[1]), svd_solver="full").fit(flat)
    clusters = int(np.clip(len(flat) // ROWS_PER_CLUSTER, 1, MAX_CLUSTERS))
    drawn = GaussianMixture(clusters, random_state=rng).fit(basis.transform(flat)).sample(count)[0]
    return torch.tensor(basis.inverse_transform(rng.permutation(drawn))).to(styles).view(count, *styles.shape[1:])
