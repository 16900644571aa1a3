import gc
import os
import shutil

import pytest
import torch
from hypothesis import settings
from tiny_studies import InProcess
from toys import POINT, QUICK

import smerl
from smerl.studies import running

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
gc.set_threshold(20_000)
os.fsync = lambda _: None  # it waits for the disk, and only a power cut could tell


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through every library that the tests import


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """The cache of the fixtures that outlive a test, which would otherwise write to the user's."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SMERL_CACHE", str(folder))
        yield folder


@pytest.fixture(autouse=True)
def scratch_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SMERL_CUDA_GRAPHS", "1")
    monkeypatch.setenv("SMERL_CLIPS", "0")
    monkeypatch.setenv("SMERL_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def shared_kernels(monkeypatch, session_cache):
    """For a test that starts processes, each of which would compile the kernels into the test's empty cache."""
    monkeypatch.setenv("SMERL_CACHE", str(session_cache))


@pytest.fixture
def without_workers(monkeypatch):
    """Run a study's jobs in this process. A worker takes seconds to import torch."""
    monkeypatch.setattr(running, "LocalExecutor", InProcess)


@pytest.fixture
def without_kernels(monkeypatch):
    """Learn in torch, as on a GPU or without a compiler."""
    monkeypatch.setenv("SMERL_COMPILE", "0")


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Short runs on PointGoal, by name. Tests must not change them."""
    root = tmp_path_factory.mktemp("runs")
    for name, method, seed in [("sac", "sac", 0), ("sac1", "sac", 1), ("smerl", "smerl", 0), ("smerl1", "smerl", 1)]:
        smerl.train(method, task=POINT, out=root / name, seed=seed, steps=1200, **QUICK)
    return {path.name: path for path in root.iterdir()}


@pytest.fixture
def own_run(runs, tmp_path):
    """A SMERL run that the test may damage."""
    return shutil.copytree(runs["smerl"], tmp_path / "own")
