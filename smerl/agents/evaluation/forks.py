"""Spreading episodes over cores, in forked copies of this process.

A copy has the user's registered tasks and loaded policies without importing or unpickling anything, so a script needs
no main guard. Unlike a thread, it has its own global generators and its own interpreter lock.
"""

import gc
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Lock, Thread
from typing import Any, TypeVar

from smerl.cores import allowed_cores, using_cores

T = TypeVar("T")

_inherited: list[Callable[[], Any]] = []
_between_works = Lock()
"""A worker holds it while it may be sending a result. The pool would wait for ever for the rest of half a result."""


def can_fork() -> bool:
    """Whether a fork is safe. It is not beside macOS's libraries, nor beside the threads of JAX or TensorFlow."""
    has_threads = "jax" in sys.modules or "tensorflow" in sys.modules
    return sys.platform == "linux" and not has_threads and not multiprocessing.current_process().daemon


@contextmanager
def in_forks(works: Sequence[Callable[[], T]]) -> Iterator[list[Callable[[], T]]]:
    """Start `works`, in order, on the allowed cores. For each, give a function that waits for its result."""
    workers = min(allowed_cores(), len(works))
    lifeline = os.pipe()
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (works, *lifeline))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)  # a progress bar has a thread
            futures = [pool.submit(_work, index, allowed_cores() // workers) for index in range(len(works))]
        yield [partial(_result, future, work) for future, work in zip(futures, works, strict=True)]
    finally:
        os.close(lifeline[1])
        pool.shutdown()
        os.close(lifeline[0])


def _result(future: Future[T], work: Callable[[], T]) -> T:
    """Work that failed, or whose worker died, is done again here, where an error keeps its type and its traceback."""
    return work() if future.exception() else future.result()


def _start_worker(works: Sequence[Callable[[], Any]], reading_end: int, writing_end: int) -> None:
    """The worker ends as soon as its parent closes the pipe or is killed. An orphan would keep the results locked."""

    def end_with_parent() -> None:
        os.read(reading_end, 1)
        _between_works.acquire(timeout=1)
        os._exit(0)

    gc.freeze()  # a collection would touch, and so copy, every object of the parent's
    _inherited[:] = works
    _between_works.acquire()
    os.close(writing_end)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()


def _work(index: int, threads: int) -> Any:
    _between_works.release()
    try:
        with using_cores(threads):
            return _inherited[index]()
    finally:
        _between_works.acquire()
