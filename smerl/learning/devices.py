"""Choosing a device and a number of threads."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from smerl.errors import InputError, check_number, unknown


def choose_device(name: str) -> torch.device:
    """Return the device that `name` stands for: `auto` (a GPU if there is one), `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"Device {name!r} was asked for, but torch finds no CUDA GPU. Use 'cpu' or 'auto'.")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in ("cpu", "cuda", *gpus):
        raise unknown("device", name, ["auto", "cpu", "cuda", *gpus])
    return torch.device(name)


def arrays_of(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Convert `tensors` on any device to arrays that can be saved."""
    return {name: x.cpu().numpy() for name, x in tensors.items()}


def release_memory(device: torch.device) -> None:
    """Empty the CUDA cache, without which a dead graph's memory is not reused."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for the length of the block, and then restore the caller's random state."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    check_number("threads", count, 1, 1024, whole=True)
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
