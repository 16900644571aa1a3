"""CUDA graphs. A small network's update is hundreds of tiny kernels, which take longer to launch than to run."""

import gc
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def graphed(method: F) -> F:
    """Run a method as one CUDA graph whenever its first tensor argument is on a device that `uses_graphs`.

    Arguments are positional: tensors, hashable constants, or tuples of these. There is a graph for each set of
    shapes and constants, so they should take few values. Results are the caller's to keep.

    A graph repeats kernels and runs no Python. So the method must take all that varies as arguments (random numbers
    too), change its object's tensors only in place, leave its arguments unchanged and read nothing back.
    """
    graphs: WeakKeyDictionary[object, _Graphs] = WeakKeyDictionary()  # they go with their object, and no copy has them

    @wraps(method)
    def call(owner: object, *arguments: Any) -> Any:
        device = next(_tensors(arguments)).device
        if not _can_capture(device):
            return method(owner, *arguments)
        if owner not in graphs:
            graphs[owner] = _Graphs(device)
        return graphs[owner].run(lambda *inputs: method(owner, *inputs), arguments)

    return cast(F, call)


def uses_graphs(device: torch.device) -> bool:
    """Whether to use CUDA graphs on `device`. They are off unless asked for, until they have been measured."""
    return device.type == "cuda" and os.environ.get("SMERL_CUDA_GRAPHS") == "1"


def _can_capture(device: torch.device) -> bool:
    """Inside another capture, the kernels simply join that graph."""
    return uses_graphs(device) and not torch.cuda.is_current_stream_capturing()


class _Graphs:
    """The graphs of one method of one object. They share their working memory, since results are copied out."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.pool = device, torch.cuda.graph_pool_handle()
        self.captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        key = signature(arguments)
        if key not in self.captured:
            return self._run_and_capture(function, arguments, key)
        graph, inputs, outputs = self.captured[key]
        for fixed, argument in zip(inputs, _tensors(arguments), strict=True):
            fixed.copy_(argument)
        graph.replay()
        return _mapped(Tensor.clone, outputs)

    def _run_and_capture(self, function: Callable[..., Any], arguments: tuple[Any, ...], key: Hashable) -> Any:
        """A capture executes nothing and needs the libraries warmed up, so the first call also runs as it is."""
        inputs = _mapped(lambda tensor: tensor.to(self.device, copy=True), arguments)
        graph = torch.cuda.CUDAGraph()
        with _on_side_stream(self.device):
            results = function(*inputs)
            with _capturing(graph, self.pool):
                outputs = function(*inputs)
        self.captured[key] = graph, list(_tensors(inputs)), outputs
        return _mapped(Tensor.clone, results)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # one for all, because freed memory is reused only on its own stream


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    """The default stream cannot be captured."""
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """Unlike `torch.cuda.graph`, this does not wait for the device."""
    collecting = gc.isenabled()
    gc.disable()  # freeing an old graph now would spoil the capture
    # Each graph gets a cuBLAS workspace in its own memory. A shared one would be freed with the first graph to go.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            yield
        finally:
            graph.capture_end()
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()


def signature(arguments: tuple[Any, ...]) -> Hashable:
    """Calls with equal signatures share a graph."""
    return _mapped(lambda tensor: (tensor.shape, tensor.dtype), arguments)


def _tensors(arguments: tuple[Any, ...]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, tuple):
            yield from _tensors(argument)


def _mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `function` to each tensor in a nested `value`."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {name: _mapped(function, item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_mapped(function, item) for item in value])
    return value
