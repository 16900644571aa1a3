"""Sheets of images, for looking at what a generator has made."""

from pathlib import Path

from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from smerl.runs.files import replacing


def write_sheet(path: Path, images: Tensor, gap: int = 1) -> None:
    """Write `images`, (rows, columns, channels, height, width), as one PNG. It is grey unless there are 3 channels."""
    images = images if images.shape[2] == 3 else images.mean(2, keepdim=True)
    tiles = pad(images.detach().cpu().clamp(0, 1), [gap] * 4, value=0.5).permute(0, 3, 1, 4, 2)
    with replacing(path) as scratch:
        pixels = (255 * tiles.flatten(2, 3).flatten(0, 1).squeeze(-1)).round().byte()
        Image.fromarray(pixels.numpy()).save(scratch, "PNG")
