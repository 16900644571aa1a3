"""The local executor: worker processes that are reused, replaced when they die, and end with their parent.

`multiprocessing`'s pools would fail every job when one worker dies, and run the user's script again in each worker.
loky's also fail every job, their busy workers outlive a killed parent, and they carry no progress.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any, Self

from smerl.imports import python_command
from smerl.runs.monitor import Reporter
from smerl.studies.executors.executor import Failure, Work, attempt

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class LocalExecutor:
    """Runs work in up to `workers` processes of `threads` each, which share the `gpus` and send `report` progress."""

    def __init__(self, workers: int, report: Reporter, threads: int = 1, gpus: Sequence[str] = ()) -> None:
        self._workers = workers
        self._report = report
        self._gpus = gpus
        self._variables = dict.fromkeys(THREAD_VARIABLES, str(threads))
        self._waiting: deque[Work] = deque()
        self._busy: dict[int, Work] = {}
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._messages: SimpleQueue[tuple[int, str, Any]] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, work: Work) -> None:
        self._waiting.append(work)

    def finished(self) -> Iterator[tuple[Any, Any]]:
        fatal_failures: dict[int, Failure] = {}
        while self._waiting or self._busy:
            self._dispatch()
            slot, kind, content = self._messages.get()
            if kind == "progress":
                self._report(*content)
                continue
            if kind == "died":
                content = fatal_failures.pop(slot, None) or Failure(_cause_of_exit(self._processes[slot].wait()))
                self._end(slot)
            elif self._gpus and isinstance(content, Failure) and content.kind is ChildProcessError:
                fatal_failures[slot] = content  # after a CUDA error, every later job in that process would fail too
                self._processes[slot].kill()
                continue
            if slot in self._busy:
                work = self._busy.pop(slot)
                self._dispatch()
                yield work, content

    def map(self, works: Iterable[Work]) -> list[Any]:
        """Run all `works`, and return their results in order. The first failure is raised."""
        works = list(works)
        results = {}
        self._waiting.extend(works)
        for work, result in self.finished():
            if isinstance(result, Failure):
                error = result.kind(result.cause)
                error.add_note(result.trace)
                raise error
            results[id(work)] = result
        return [results[id(work)] for work in works]

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
        for slot in list(self._processes):
            self._end(slot)

    def _dispatch(self) -> None:
        for slot in range(self._workers):
            if self._waiting and slot not in self._busy:
                self._busy[slot] = self._waiting.popleft()
                process = self._processes.get(slot) or self._start(slot)
                assert process.stdin
                with suppress(OSError):  # its listener reports the death
                    _send(process.stdin, pickle.dumps(self._busy[slot]))

    def _start(self, slot: int) -> subprocess.Popen[bytes]:
        variables = os.environ | self._variables
        if self._gpus:
            variables["CUDA_VISIBLE_DEVICES"] = self._gpus[slot % len(self._gpus)]
        process = subprocess.Popen(python_command(serve), stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)
        self._processes[slot] = process
        Thread(target=self._listen, args=(slot, process.stdout), daemon=True).start()
        return process

    def _listen(self, slot: int, pipe: IO[bytes]) -> None:
        with pipe, suppress(Exception):
            while True:
                kind, content = pickle.load(pipe)
                self._messages.put((slot, kind, content))
        self._messages.put((slot, "died", None))

    def _end(self, slot: int) -> None:
        process = self._processes.pop(slot)
        assert process.stdin
        with suppress(OSError):
            process.stdin.close()
        process.wait()


def _cause_of_exit(status: int) -> str:
    if status >= 0:
        return f"Its worker exited with status {status}."
    hint = " The usual cause is a lack of memory; try fewer --workers." if status == -9 else ""
    return f"Its worker was ended by signal {-status} ({signal.strsignal(-status)}).{hint}"


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """Run a worker. It takes over stdin and stdout for its messages, so that a job's `print` cannot garble them."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(1)  # the parent is gone, and an orphan would keep its run locked

    def report(label: str, done: int, total: int, note: str = "") -> None:
        _send(replies, ("progress", (label, done, total, note)))

    Thread(target=listen, daemon=True).start()
    while True:
        # Unpacking imports modules, which can fail like the work itself.
        result = attempt(lambda report: pickle.loads(inbox.get())(report), report)
        sys.stdout.flush()
        _send(replies, ("result", result))
