import os
import socket
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from loopback_ray import LoopbackRay
from tiny_studies import OTHER_TABLE, OWN_PIECES, TABLE, WITH_OWN_PIECES, experiment, study

import smerl
from smerl.classifiers.study_rules import DataStudyRules
from smerl.cli import main
from smerl.harness.results import read_results
from smerl.runs.folder import RunFolder
from smerl.studies import executors
from smerl.studies.executors import transfer
from smerl.studies.running import preview_study

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="it needs the ray extra")

# Only the shipped copy pays. Its worker dies at step 60 of 75, so only a job that continues can finish.
OWN_TASK = """
import os, time
from pathlib import Path
import gymnasium as gym
import numpy as np
from own_reward import REWARD

ON_NODE, DRIVER = "inputs" in Path(__file__).parts, Path({driver!r})

class Own(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))
    steps = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        self.steps += 1
        if ON_NODE and self.steps == 60:
            for _ in range(600):
                if any(DRIVER.glob("out/runs/own*/checkpoint.safetensors")):
                    break
                time.sleep(0.1)
            (DRIVER / "died").touch()
            os._exit(1)
        return np.zeros(1, np.float32), REWARD * ON_NODE, False, False, {{}}

gym.register("Own-v0", Own, max_episode_steps=1)
"""


@needs_ray
def test_a_cluster_gets_modules_and_data_and_a_lost_job_continues(tmp_path):
    control = experiment("config.checkpoint_every = 100", task="own_task:Own-v0", shifts="[]")
    supervised = '[[experiment]]\ndata = "a.csv"\nevaluate_on = "b.csv"\nmethods = ["erm"]\nconfig.steps = 20\n'
    path = study(
        control,
        supervised,
        WITH_OWN_PIECES,
        path="own/study.toml",
        start="include = 'reward.txt'\nconfig.sac = { steps = 300, envs = 4 }\n",
    )
    Path("own/own_task.py").write_text(OWN_TASK.format(driver=str(tmp_path)))
    Path("own/own_reward.py").write_text("REWARD = float(open(__file__.replace('own_reward.py', 'reward.txt')).read())")
    Path("own/own_pieces.py").write_text(OWN_PIECES)
    Path("own/reward.txt").write_text("7")
    Path("own/a.csv").write_text(TABLE)
    Path("own/b.csv").write_text(OTHER_TABLE)
    for folder in (".", "own"):  # torch tries to import this
        Path(folder, "dill.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close(); raise ImportError")
    with LoopbackRay() as cluster:
        cluster.add_node()
        command = [sys.executable, "-P", "-m", "smerl", "run", path, "--out", "out", "--ray", cluster.address]
        subprocess.run(command, env=os.environ | cluster.variables, check=True, timeout=400)
        assert any(cluster.folder.glob("node0/inputs/*/own/a.csv"))

    assert not Path("imported").exists()
    rows = read_results(Path("out/results.csv"))
    assert {row.value for row in rows if row.metric == "return"} == {7} and Path("died").exists()
    assert ("own_pieces:Drift", "own_pieces:Unsure") in {(row.shift, row.selector) for row in rows}
    (run,) = Path("out/runs").glob("*_erm_*")
    smerl.train("erm", data="own/a.csv", out="local", steps=20, device="cpu", progress=False)
    for folder in (run, "local"):
        again = smerl.evaluate(folder, data="own/b.csv", out="again", overwrite=True, progress=False)
        assert again == [row for row in rows if row.method == "erm"]


@needs_ray
def test_a_bad_address_is_refused_at_once(capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address, message in [("local", "HOST:PORT"), (f"127.0.0.1:{deaf.getsockname()[1]}", "Cannot join")]:
            assert main(["run", str(study(experiment())), "--out", "out", "--ray", address]) == 2
            assert message in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "smerl.studies.executors.cluster", raising=False)
    monkeypatch.delattr(executors, "cluster", raising=False)
    assert main(["run", str(study(experiment())), "--out", "out", "--ray", "nowhere"]) == 2
    assert ".[ray]" in capsys.readouterr().err


def test_files_survive_being_cut_into_batches(monkeypatch):
    monkeypatch.setattr(transfer, "BATCH_BYTES", 4)
    contents = {"empty": b"", "exact": b"12345678", "deep/odd": b"123456789"}
    for number, content in enumerate(contents.values()):
        Path(str(number)).write_bytes(content)
    batches = list(transfer.pack((name, Path(str(number))) for number, name in enumerate(contents)))
    transfer.unpack(batches, Path("copy"))
    assert {name: Path("copy", name).read_bytes() for name in contents} == contents
    assert max(sum(len(piece) for _, piece in batch) for batch in batches) < 8


def test_a_run_in_transit_looks_finished_only_at_its_end():
    job = next(iter(preview_study(study(experiment()), out="out").jobs.values()))
    there, changes = job.folder, transfer.Changes(job.folder)
    job(lambda *_: None)
    here = RunFolder("here")
    transfer.apply(changes.take(final=False), here)
    assert here.checkpoint.read_bytes() == there.checkpoint.read_bytes() and not here.summary.exists()
    assert list(changes.take(final=True)) == ["summary.json"]


def test_a_table_of_images_travels_with_its_folder(tmp_path):
    carrier_of = partial(transfer.carrier_of, rules=DataStudyRules())
    assert carrier_of(tmp_path / "birds/metadata.csv", []) == tmp_path / "birds"
    assert carrier_of(tmp_path / "birds/lists/a.csv", [str(tmp_path / "birds")]) == tmp_path / "birds"
    assert carrier_of(tmp_path / "a.csv", [str(tmp_path / "birds")]) == tmp_path / "a.csv"
