"""How many CPU cores a command may spread its work over. The number changes how soon it ends, never its result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from smerl.errors import check_number

_allowed = ContextVar("cores", default=1)


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed_cores() -> int:
    """Return the count of the innermost `using_cores`, or 1 outside any."""
    return _allowed.get()


@contextmanager
def using_cores(threads: int | None) -> Iterator[None]:
    """Let the simulators and trainers that are built in the block use this many `threads`, or with None every core."""
    if threads is not None:
        check_number("threads", threads, 1, 1024, whole=True)
    token = _allowed.set(threads or usable_cores())
    try:
        yield
    finally:
        _allowed.reset(token)
