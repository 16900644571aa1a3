"""Decoding an image file at the bit depth and with the bands that it has."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from smerl.errors import InputError

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
MAX_SAMPLES = 2**29
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Decoded(NamedTuple):
    samples: np.ndarray
    """The samples, of shape (height, width, bands)."""
    transparent: bool = False
    """Whether the last band is marked as opacity."""

    @property
    def colours(self) -> np.ndarray:
        return self.samples[..., :-1] if self.transparent else self.samples

    @property
    def opacity(self) -> np.ndarray:
        """The opacity from 0 to 1, of shape (height, width, 1)."""
        opaque = 1 if self.samples.dtype.kind == "f" else np.iinfo(self.samples.dtype).max
        return (self.samples[..., -1:] / np.float32(opaque)).clip(0, 1)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, RuntimeError, IndexError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Mend or remove it.") from None


def is_tiff(path: str) -> bool:
    with _reading(path), Path(path).open("rb") as file:
        return file.read(4) in _TIFF_MARKS


def is_plain(path: str) -> bool:
    """Return whether the header alone shows the image to be opaque, in 8 bits, and grey or in colour."""
    if is_tiff(path):
        return False
    with _reading(path), Image.open(path, formats=FORMATS) as file:
        return not (file.has_transparency_data or _is_deep(file) or _has_deep_colours(file))


def decode(path: str, enough: int | None = None, as_pillow: bool = False) -> Decoded:
    """Decode an image upright. A JPEG may shrink until its sides are `enough`. `as_pillow` keeps one 8-bit page."""
    with _reading(path):
        if not as_pillow and is_tiff(path) and (decoded := _scientific_tiff(path)):
            return decoded
        with Image.open(path, formats=FORMATS) as file:
            if not as_pillow and _has_deep_colours(file):
                return _deep_colours(path, file)
            if enough:
                file.draft(None, (enough, enough))
            return samples_of(ImageOps.exif_transpose(file))


def samples_of(image: Image.Image) -> Decoded:
    """Return a Pillow image's samples, with palettes, inks and single bits as the colours that they stand for."""
    if _is_deep(image):
        return Decoded(np.atleast_3d(np.asarray(image)))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return Decoded(np.atleast_3d(np.asarray(image.convert(mode))), mode == "RGBA")


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _has_deep_colours(file: Any) -> bool:
    """Return whether Pillow would drop the low byte of the file's colours, or its transparency."""
    if file.format == "PNG":
        return ";16" in file.tile[0].args and (file.has_transparency_data or not _is_deep(file))
    return file.format == "PPM" and file.mode == "RGB" and file.tile[0][0] == "ppm" and file.tile[0].args[-1] > 255


def _deep_colours(path: str, file: Any) -> Decoded:
    if file.format == "PPM":
        samples = np.fromfile(path, ">u2", 3 * file.width * file.height, offset=file.tile[0].offset)
        return Decoded(samples.reshape(file.height, file.width, 3))
    import imagecodecs  # most images do without it

    samples = np.atleast_3d(imagecodecs.png_decode(Path(path).read_bytes()))
    return Decoded(samples, samples.shape[2] in (2, 4))


def _scientific_tiff(path: str) -> Decoded | None:
    """Decode a TIFF with its pages as bands. Return None for one picture of up to 8 bits, which Pillow reads best."""
    import tifffile  # most images do without it

    with tifffile.TiffFile(path) as file:
        stacks = [series for series in file.series if not series.keyframe.is_reduced] or file.series
        page: Any = stacks[0].keyframe
        transparent = bool(page.extrasamples) and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED
        one_page = len(stacks) == 1 and math.prod(stacks[0].shape) == math.prod(page.shape)
        in_bytes = page.dtype in (np.uint8, np.bool_)
        if one_page and in_bytes and len(page.extrasamples) == transparent and _pillow_opens(path, page):
            return None
        if len({(series.keyframe.shape, series.dtype) for series in stacks}) > 1:
            raise ValueError("its pages differ in size or depth, so they are not the bands of one image")
        if sum(math.prod(series.shape) for series in stacks) > MAX_SAMPLES:
            raise ValueError(f"it has over {MAX_SAMPLES:,} samples, which is the limit")
        parts = [np.moveaxis(x.asarray(), (x.axes.index("Y"), x.axes.index("X")), (0, 1)) for x in stacks]
    samples = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)
    if samples.dtype == bool:
        samples = 255 * samples.astype(np.uint8)
    if samples.dtype.kind not in "uif" or not np.isfinite(samples).all():
        raise ValueError("it has pixels that are NaN, infinite or complex")
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
        samples = ~samples
    return Decoded(samples, transparent and one_page)


def _pillow_opens(path: str, page: Any) -> bool:
    """Return whether Pillow reads every band of a TIFF. Of several grey bands it sometimes reads only the first."""
    try:
        with Image.open(path, formats=["TIFF"]) as file:
            return len(file.getbands()) == page.samplesperpixel
    except Image.UnidentifiedImageError:
        return False
