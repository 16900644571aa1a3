"""Where work goes on a machine that pretends to have two GPUs. Nothing is really moved."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from made_up_logs import some_episodes, write_d4rl
from samples import FAST, patients, train, write_table
from tiny_studies import TABLE, study

import smerl
from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.training.models.networks import Network
from smerl.cli import main
from smerl.learning import devices
from smerl.studies import running

IMAGES = np.zeros((40, 8, 8), np.uint8) + np.arange(40, dtype=np.uint8)[:, None, None], np.arange(40) % 2
VECTORS = IMAGES[0][:, 0], IMAGES[1]
ERM = '[[experiment]]\ndata = "a.csv"\nmethods = ["erm"]\nconfig = { steps = 2, hidden = [4] }\n'


class Reached(Exception):
    """Stops a command once it has shown its choice."""


def reach(*arguments):
    raise Reached(*arguments)


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch):
    class Torch:
        cuda = SimpleNamespace(is_available=lambda: True, device_count=lambda: 2)

        def __getattr__(self, name):
            return getattr(torch, name)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for module in (devices, running):
        monkeypatch.setattr(module, "torch", Torch())


@pytest.fixture
def moves(monkeypatch):
    """The devices that trained models were sent to."""
    targets = set()
    monkeypatch.setattr(Classifiers, "to", lambda self, device: targets.add(str(device)) or self)
    return targets


@pytest.mark.parametrize("command", ["predict --out a.csv", "select --out chosen", "evaluate --out results"])
@pytest.mark.parametrize(("device", "expected"), [("auto", "cpu"), ("cuda:1", "cuda:1")])
def test_commands_open_a_run_on_their_device(command, device, expected, moves, monkeypatch):
    train(data=patients(60), label="state", steps=2)
    monkeypatch.setattr("smerl.api.evaluation.write_report", lambda out: None)
    name, *flags = command.split()
    assert main([name, "run", "--data", write_table("new.csv", patients(80, seed=1)), "--device", device, *flags]) == 0
    assert moves == {expected}


@pytest.mark.parametrize(("device", "expected"), [("auto", "cuda"), ("cpu", "cpu"), ("cuda:1", "cuda:1")])
def test_a_users_model_is_evaluated_on_the_device(device, expected, monkeypatch):
    monkeypatch.setattr(Network, "to", lambda _, target: reach(str(target)))
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2))
    with pytest.raises(Reached, match=f"^{expected}$"):
        smerl.evaluate(model, data=IMAGES, out="results", device=device)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "cpu"),
        ({"device": "cuda"}, "cuda"),
        ({"hidden": (1024, 1024)}, "cuda"),
        ({"data": IMAGES}, "cuda"),
        ({"data": IMAGES, "device": "cpu"}, "cpu"),
    ],
)
def test_auto_trains_only_large_classifiers_on_a_gpu(settings, expected, monkeypatch):
    monkeypatch.setattr("smerl.classifiers.training.run.seeded", lambda _, device: reach(str(device)))
    with pytest.raises(Reached, match=f"^{expected}$"):
        smerl.train("erm", out="run", **FAST | {"data": VECTORS, "device": "auto"} | settings)


@pytest.mark.parametrize(
    ("method", "device", "expected"), [("iql", "auto", "cpu"), ("iql", "cuda", "cuda"), ("cql", "auto", "cuda")]
)
def test_auto_makes_only_large_offline_updates_on_a_gpu(method, device, expected, monkeypatch):
    monkeypatch.setattr("smerl.agents.offline.run.OfflineTrainer", lambda *arguments: reach(str(arguments[-1])))
    with pytest.raises(Reached, match=f"^{expected}$"):
        smerl.train(method, data=write_d4rl(Path("logs.hdf5"), some_episodes()), out="run", device=device)


@pytest.mark.parametrize(
    ("options", "workers", "gpus"),
    [
        ({}, 32, ["0", "1"]),
        ({"device": "cuda:1"}, 32, ["1"]),
        ({"gpus": 0.5}, 4, ["0", "1"]),
        ({"device": "cpu"}, 32, []),
    ],
)
def test_gpus_limit_a_studys_workers_only_by_a_stated_share(options, workers, gpus, monkeypatch):
    Path("a.csv").write_text(TABLE)
    monkeypatch.setattr(running, "usable_cores", lambda: 32)
    monkeypatch.setattr(running, "LocalExecutor", reach)
    with pytest.raises(Reached) as reached:
        smerl.run_study(study(ERM, start=""), out="out", progress=False, **options)
    assert (reached.value.args[0], reached.value.args[-1]) == (workers, gpus)


def test_a_worker_evaluates_on_the_studys_device(monkeypatch):
    Path("a.csv").write_text(TABLE)
    _, evaluation = running.Schedule(
        running.plan_study(running.read_study(study(ERM, start="")), Path("out"), "cpu")
    ).jobs.values()
    monkeypatch.setattr("smerl.studies.jobs.make_evaluation", lambda *_: reach(str(devices.choose_device())))
    with pytest.raises(Reached, match=r"^cpu$"):
        evaluation(None)
