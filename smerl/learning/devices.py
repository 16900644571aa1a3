"""Choosing a device and a number of threads."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch

from smerl.errors import InputError, check_number, unknown

F = TypeVar("F", bound=Callable[..., Any])

LEAST_GPU_WORK = 20_000_000
"""The multiply-adds of a forward pass from which `auto` takes a GPU. It is an estimate: with its backward pass, that
keeps one core busy for about as long as a GPU takes to launch an update's kernels."""

_requested: ContextVar[str] = ContextVar("device", default="auto")


def choose_device(name: str | None = None) -> torch.device:
    """Return the device that `name` stands for: `auto` (a GPU if there is one), `cpu`, `cuda` or `cuda:N`.

    By default, the name is the one that the command in progress was given.
    """
    name = _requested.get() if name is None else name
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"Device {name!r} was asked for, but torch finds no CUDA GPU. Use 'cpu' or 'auto'.")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in ("cpu", "cuda", *gpus):
        raise unknown("device", name, ["auto", "cpu", "cuda", *gpus])
    return torch.device(name)


def worthwhile(device: torch.device, multiply_adds: float) -> torch.device:
    """Return `device`, or the CPU if the command left the choice to `auto` and a GPU would gain nothing.

    `multiply_adds` are those of one forward pass: a batch's rows times the weights of the networks that run at once.
    """
    return torch.device("cpu") if _requested.get() == "auto" and multiply_adds < LEAST_GPU_WORK else device


@contextmanager
def on_device(name: str) -> Iterator[None]:
    """Check `name`, and make it the device of the command for the length of the block."""
    choose_device(str(name))
    token = _requested.set(str(name))
    try:
        yield
    finally:
        _requested.reset(token)


def honours_device(command: F) -> F:
    """Run `command` under `on_device` with its keyword `device`, which then reaches every model that it opens."""

    @wraps(command)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with on_device(keywords.get("device", "auto")):
            return command(*arguments, **keywords)

    return cast(F, call)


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
