"""Inputs of no known class: built-in sets of images, which are fitted to a run's size, or the user's own."""

from collections.abc import Callable, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch.nn.functional import interpolate

from smerl.classifiers.data.builtin import downloads
from smerl.classifiers.data.checksums import checksum
from smerl.classifiers.data.examples import Arrays, Raw
from smerl.classifiers.data.sources import Reader
from smerl.classifiers.data.spec import Source
from smerl.classifiers.training.preprocessing import Preparation
from smerl.errors import InputError, unknown

TEST_IMAGES = "t10k-images-idx3-ubyte.gz"
FASHION = (
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    "md5:bef4ecab320f06d8554ea6380940ec79",
)
MOST_BYTES = 2**28
SCORED_ON = {"cifar10": ("dominoes", "framed-cifar"), "kmnist": ("long-tail-background", "long-tail-dilation")}
_SHARED: WeakValueDictionary[tuple[object, ...], Arrays] = WeakValueDictionary()
"""The resized built-in sets, kept so that the runs of one evaluation share one copy."""


def _most_rows(shape: Sequence[int]) -> int:
    return max(100, MOST_BYTES // int(np.prod(shape)))


def kmnist(shape: Sequence[int]) -> np.ndarray:
    """Kuzushiji-MNIST's test images (Clanuwat et al., 2018)."""
    return downloads.kmnist_images()


def fashion_mnist(shape: Sequence[int]) -> np.ndarray:
    """Fashion-MNIST's test images (Xiao et al., 2017)."""
    return downloads.unzipped("fashion-mnist", TEST_IMAGES, *FASHION)[16:].reshape(-1, 1, 28, 28)


def cifar10(shape: Sequence[int]) -> np.ndarray:
    """CIFAR-10's test images (Krizhevsky, 2009)."""
    return downloads.cifar()[1].x


def uniform_noise(shape: Sequence[int]) -> np.ndarray:
    """Independent pixels."""
    return np.random.default_rng(0).integers(256, size=(min(2000, _most_rows(shape)), *shape), dtype=np.uint8)


OUTLIERS: dict[str, Callable[[Sequence[int]], np.ndarray]] = {
    "kmnist": kmnist,
    "fashion-mnist": fashion_mnist,
    "cifar10": cifar10,
    "uniform-noise": uniform_noise,
}


def is_builtin(source: Source) -> bool:
    return isinstance(source, str) and source in OUTLIERS


def identity(source: Source, problem: str | None) -> str:
    """A built-in set's name, or a checksum. `problem` is the built-in one that is scored, if any."""
    if is_builtin(source) and problem in SCORED_ON.get(source, ()):
        raise InputError(f"{problem} is scored on the images of {source}, so they cannot be its outliers.")
    if isinstance(source, str) and not (is_builtin(source) or Path(source).exists() or set(source) & set("./\\")):
        hint = unknown("built-in set of outliers", source, OUTLIERS)
        raise InputError(f"There is no file or folder {source}. {hint}")
    return source if is_builtin(source) else checksum(source)


def read_outliers(source: Source, reader: Reader, preparation: Preparation) -> Raw:
    if not is_builtin(source):
        return reader.read(source).inputs
    if preparation.divisor != 255:
        raise InputError(f"{source} holds images, and the run does not take images as bytes. Give your own outliers.")
    if (shared := _SHARED.get(key := (source, *preparation.shape))) is not None:
        return shared
    channels, *size = preparation.shape
    resized = []
    for x in torch.tensor(OUTLIERS[source](preparation.shape)[: _most_rows(preparation.shape)]).split(256):
        x = x.float() if x.shape[1] == channels else x.float().mean(1, keepdim=True).expand(-1, channels, -1, -1)
        resized.append(interpolate(x, size, mode="bilinear", antialias=True).round().byte())
    return _SHARED.setdefault(key, Arrays.of(torch.cat(resized).numpy()))
