"""An encoder's own image processor, in a form that gradients, GPUs and ONNX can pass through.

The processor itself resizes and crops image files. What it does to colours, and to arrays of one size, is measured by
running it on test images, and is checked against its output. None of its settings is interpreted here but its filter.
"""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from smerl.errors import InputError

_TEST_SIDE = 224


class ImageProcessing(nn.Module):
    """The processor's rescaling, normalising and channel order, for pixels from 0 to 1."""

    gain: Tensor
    offset: Tensor

    def __init__(self, processor: Any, channels: int) -> None:
        super().__init__()
        if channels not in (1, 3):
            raise ValueError(f"it takes images of {channels} channels, and only grey and RGB encoders are supported")
        self.processor, self.channels = processor, channels
        colours = np.vstack([np.zeros(channels), 255 * np.eye(channels), [200, 90, 40][:channels]]).astype(np.uint8)
        flat = np.stack([self._processed(np.tile(colour, (_TEST_SIDE, _TEST_SIDE, 1))) for colour in colours])
        self.size: tuple[int, int] = flat.shape[1:3]
        black, *primaries, mixture = flat[:, self.size[0] // 2, self.size[1] // 2].astype(np.float64)
        self._gain, self._offset = np.array(primaries) - black, black  # (from, to) and (to,)
        if not np.allclose(colours[-1] / 255 @ self._gain + black, mixture, atol=1e-3 * np.abs(self._gain).max()):
            raise ValueError("its processor changes colours in a way that gradients cannot pass through")
        self._inverse = (255 * np.linalg.inv(self._gain)).astype(np.float32)
        self.register_buffer("gain", torch.tensor(self._gain).float()[..., None, None], persistent=False)
        self.register_buffer("offset", torch.tensor(black).float()[:, None, None], persistent=False)
        diagonal = self._processed(_noise(37, 53, channels))[:: self.size[0] // 4 + 1, :: self.size[1] // 4 + 1]
        self.fingerprint: list[float] = [round(float(value), 4) for value in diagonal.diagonal().ravel()]
        """Some of the processor's outputs for a fixed image, by which a change in its settings shows."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.mean(1, keepdim=True) if self.channels == 1 else x
        return (x[:, :, None] * self.gain).sum(1) + self.offset

    def resized(self, pixels: np.ndarray) -> np.ndarray:
        """Resize and crop one image as the processor does. Input and output are bytes, (height, width, channels)."""
        if self.channels == 1:
            pixels = pixels.mean(2, keepdims=True).round().astype(np.uint8)
        colours = (self._processed(pixels) - self._offset.astype(np.float32)) @ self._inverse
        return colours.round().clip(0, 255).astype(np.uint8)

    def _processed(self, pixels: np.ndarray) -> np.ndarray:
        image = Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels)
        values = self.processor(images=[image], return_tensors="np")["pixel_values"]
        if values.ndim != 4 or values.shape[1] != self.channels:
            raise ValueError(f"its processor makes an array of shape {values.shape[1:]} of an image")
        return values[0].transpose(1, 2, 0)


class Resize(nn.Module):
    """What the processor does to the rows and columns of an image of one size, as two matrices."""

    rows: Tensor
    columns: Tensor

    def __init__(self, processing: ImageProcessing, size: tuple[int, int]) -> None:
        super().__init__()
        noise = _noise(*size, 3)
        resample = getattr(processing.processor, "resample", None)
        resample = Image.Resampling.BILINEAR if resample is None else Image.Resampling(resample)
        for name, stripes, axis in (("rows", noise[:, :1, :1], 0), ("columns", noise[:1, :, :1], 1)):
            result = processing.resized(np.broadcast_to(stripes, noise.shape).copy())
            line = result[..., 0].take(result.shape[1 - axis] // 2, 1 - axis)
            self.register_buffer(name, torch.tensor(_weights(stripes.ravel(), line, resample)), persistent=False)
        self.changes = not all(np.array_equal(matrix, np.eye(len(matrix))) for matrix in (self.rows, self.columns))
        grey = noise[..., :1].repeat(3, 2)
        by_matrices = 255 * self(torch.tensor(grey[..., 0] / 255).float()).numpy()
        if np.abs(by_matrices - processing.resized(grey)[..., 0]).mean() > 1:
            raise InputError("The encoder's processor resizes in a way that arrays cannot follow. Give image files.")

    def forward(self, x: Tensor) -> Tensor:
        if not self.changes:
            return x
        # The processor resizes bytes, across and then down, and rounds after each. In doubles these sums are exact.
        across = _rounded(_rounded(255 * x).double() @ self.columns.T)
        return _rounded(self.rows @ across).float() / 255


def _rounded(x: Tensor) -> Tensor:
    """Round to bytes, with a straight-through gradient."""
    return (x.detach() + 0.5).floor().clamp(0, 255) + (x - x.detach())


def _noise(*shape: int) -> np.ndarray:
    return np.random.RandomState(0).randint(0, 256, shape).astype(np.uint8)  # its stream never changes


def _weights(line: np.ndarray, result: np.ndarray, resample: Image.Resampling) -> np.ndarray:
    """Return the matrix of the resizing and the centre crop or padding that turn `line` into `result`."""

    def moved(lines: np.ndarray, length: int) -> np.ndarray:
        resized = np.asarray(Image.fromarray(lines).resize((length, len(lines)), resample))
        padded, start = np.pad(resized, ((0, 0), (len(result),) * 2)), len(result) + (length - len(result)) // 2
        return padded[:, start : start + len(result)]

    lengths = (len(result), len(line), *range(1, max(len(line), 16 * len(result))))
    length = next((length for length in lengths if np.array_equal(moved(line[None], length)[0], result)), len(result))
    weights = moved(2**30 * np.eye(len(line), dtype=np.int32), length).T
    return np.ascontiguousarray(weights / 2**8).round() / 2**22  # Pillow keeps 22 bits of a weight
