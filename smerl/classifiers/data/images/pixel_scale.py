"""The black level, white level and backdrop of images, which are fitted on the training rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from smerl.classifiers.data.images.decoding import Decoded, decode, is_plain, is_tiff
from smerl.errors import InputError

MOST_FITTED = 500
"""The scale is learnt from at most this many images."""
BACKDROPS = (255, 0, 128)
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_ALIKE = 25
"""Colours that differ by less than this, of 255, are hard to tell apart."""


@dataclass(frozen=True)
class PixelScale:
    levels: list[float] | None = None
    """Black and white in images of more than 8 bits, if training had such. Bytes always run from 0 to 255."""
    backdrop: int = 255
    """The grey that shows where an image is transparent."""

    @classmethod
    def fit(cls, paths: Sequence[str]) -> tuple["PixelScale", int]:
        """Return the scale of these images, and the number of bands to read, which is 3 for grey and colour."""
        unusual = [path for path in paths if not is_plain(path)]
        mostly_plain = 2 * len(unusual) < len(paths)
        unusual = unusual[:: len(unusual) // MOST_FITTED + 1]
        extremes, thumbnails, cut_out = [], [], []
        for path in unusual:
            image = decode(path)
            if image.samples.dtype != np.uint8:
                extremes.append(extremes_of(image.colours))
            step = max(image.samples.shape[:2]) // 64 + 1
            thumbnails.append(image._replace(samples=image.samples[::step, ::step].copy()))
            if image.transparent:
                cut_out.append(not is_tiff(path) or np.isin(thumbnails[-1].opacity, (0, 1)).mean() > 0.1)
        # Programs mark a TIFF's fourth band as opacity unasked. A measurement is seldom at either end of its range.
        measured = not mostly_plain and len(cut_out) == len(unusual) > 0 and np.mean(cut_out) < 0.5
        counts = [(image.samples if measured else image.colours).shape[2] for image in thumbnails]
        counts = [3 if count == 1 or mostly_plain else count for count in counts]
        scale = cls(levels_of(extremes) if extremes else None)
        hidden = scale._hidden_shares([] if measured else thumbnails)
        backdrop = BACKDROPS[int(np.maximum(hidden, 0.05).argmin())]
        return cls(scale.levels, backdrop), max(counts, key=counts.count, default=3)

    def _hidden_shares(self, images: Iterable[Decoded]) -> np.ndarray:
        """Return, for each backdrop, the share of what is drawn in transparent images that it would hide."""
        shares = []
        for image in images:
            if image.transparent and (opacity := image.opacity[..., 0]).min() < 1 and opacity.any():
                colours = self.scaled(image.colours).astype(np.float32)
                hidden = (np.abs(colours - backdrop).max(2) < _ALIKE for backdrop in BACKDROPS)
                shares.append([np.average(pixels, weights=opacity) for pixels in hidden])
        return np.mean(shares, axis=0) if shares else np.zeros(len(BACKDROPS))

    def scaled(self, samples: np.ndarray) -> np.ndarray:
        """Scale samples so that black is 0 and white is 255. Those of over 8 bits become floats."""
        if samples.dtype == np.uint8 or self.levels is None:
            return samples
        black, white = self.levels
        return ((samples.astype(np.float64) - black) * (255 / (white - black))).astype(np.float32)

    def pixels(self, path: str, bands: int, enough: int | None = None) -> np.ndarray:
        """Read an image scaled and opaque, with its bands last. A JPEG may shrink until its sides are `enough`."""
        image = decode(path, enough)
        if image.samples.shape[2] == bands and bands not in (1, 3):
            image = Decoded(image.samples)
        count = image.colours.shape[2]
        if count != bands and not {count, bands} <= {1, 3}:
            raise InputError(f"The image {path} has {count} bands or pages, and most training images have {bands}.")
        if self.levels is None and image.samples.dtype != np.uint8:
            image = image._replace(samples=_top_bytes(image, path))
        colours = self.scaled(image.colours)
        if not np.isfinite(colours).all():
            raise InputError(f"The image {path} has pixels that are NaN or infinite. Mend or remove it.")
        if not image.transparent or (opacity := image.opacity).min() == 1:
            return colours
        vanishes = (np.abs(colours.astype(np.float32) - self.backdrop) * opacity).max() < 1 and np.ptp(opacity) > 0
        composite = colours * opacity + (255 * (self.backdrop < 128) if vanishes else self.backdrop) * (1 - opacity)
        return composite.round().astype(np.uint8) if colours.dtype == np.uint8 else composite.astype(np.float32)


def unfitted_pixels(path: str, enough: int | None = None) -> np.ndarray:
    """Read an image as runs without a saved scale do, such as 0.3.0's: the first page and top 8 bits, on white."""
    image = decode(path, enough, as_pillow=True)
    if image.samples.dtype.itemsize > 2:
        raise InputError(f"The image {path} has 32 bits a pixel, and the run has no scale for such. Train it again.")
    if image.transparent:
        drawn = Image.fromarray(image.samples)
        return np.asarray(Image.alpha_composite(Image.new("RGBA", drawn.size, "white"), drawn))[..., :3]
    return image.samples if image.samples.dtype == np.uint8 else (image.samples >> 8).astype(np.uint8)


def _top_bytes(image: Decoded, path: str) -> np.ndarray:
    """Reduce a deep image for a run trained on bytes. Its white is known only if it clearly spans 16 bits."""
    colours, in_16_bits = image.colours, image.samples.dtype.str[1:] == "u2"
    if not (in_16_bits and (colours.max() >= 2**14 or not (colours % 257).any() or not (colours % 256).any())):
        raise InputError(
            f"The image {path} has {8 * colours.itemsize} bits a sample, from {colours.min():g} to {colours.max():g}, "
            "and the run was trained on 8 bits, so its white is unknown. Convert it as the training images were."
        )
    return (image.samples >> 8).astype(np.uint8)


def extremes_of(samples: np.ndarray) -> tuple[float, float]:
    """Return the darkest and the brightest value, but for a few hot pixels."""
    finite = np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0)
    low, high = np.quantile(finite, [1e-4, 1 - 1e-4], method="nearest")
    return float(low), float(high)


def levels_of(extremes: Sequence[tuple[float, float]]) -> list[float]:
    """Return black and white: those of the least bit depth that fits, or the extremes if they fill little of it."""
    low, high = min(low for low, _ in extremes), max(high for _, high in extremes)
    white = next((white for white in _WHITES if high <= white), None)
    if white is not None and low >= 0 and (high - low >= white / 8 or high == low):
        return [0.0, float(white)]
    return [low, high if high > low else low + 1]
