import subprocess
import sys
from functools import partial
from importlib import import_module

import pytest
from filelock import FileLock

from smerl.errors import InputError
from smerl.studies.executors.executor import Failure
from smerl.studies.executors.local import LocalExecutor

CHORES = """
import os, signal, time
from filelock import FileLock
from smerl.errors import InputError

def describe(number, report):
    print("noise")
    report("chore", number, 9)
    return number, os.getpid(), os.environ["OMP_NUM_THREADS"], os.environ.get("CUDA_VISIBLE_DEVICES")

def die(report):
    os.kill(os.getpid(), signal.SIGKILL)

def divide(report):
    return 1 / 0

def refuse(report):
    raise InputError("No.")

def hold(report):
    with FileLock("lock"):
        report("held", 0, 1)
        time.sleep(120)
"""


@pytest.fixture
def chores(tmp_path, monkeypatch):
    (tmp_path / "chores.py").write_text(CHORES)
    monkeypatch.syspath_prepend(tmp_path)
    return import_module("chores")


def test_workers_are_reused_and_get_their_share_of_threads_and_gpus(chores):
    heard = []
    with LocalExecutor(2, lambda *update: heard.append(update), threads=3, gpus=["4", "7"]) as pool:
        numbers, workers, threads, gpus = zip(*pool.map(partial(chores.describe, n) for n in range(6)), strict=True)
    assert (numbers, len(set(workers)), set(threads), set(gpus)) == (tuple(range(6)), 2, {"3"}, {"4", "7"})
    assert sorted(heard) == [("chore", n, 9, "") for n in range(6)]


def test_a_death_or_an_error_fails_only_its_own_work(chores):
    with LocalExecutor(1, lambda *_: None) as pool:
        for work in (chores.die, chores.divide, partial(chores.describe, 5)):
            pool.submit(work)
        death, error, result = (result for _, result in pool.finished())
        with pytest.raises(InputError, match="No"):
            pool.map([chores.refuse])
    assert isinstance(death, Failure) and "memory" in death.cause
    assert error.cause == "ZeroDivisionError: division by zero" and "in divide" in error.trace
    assert result[0] == 5


def test_a_worker_lets_go_of_its_lock_when_its_parent_is_killed(chores):
    code = "import chores, smerl.studies.executors.local as x; "
    code += "x.LocalExecutor(1, lambda *_: chores.die(_)).map([chores.hold])"
    assert subprocess.run([sys.executable, "-c", code], timeout=100).returncode == -9
    with FileLock("lock", timeout=30) as lock:
        assert lock.is_locked
