import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from toys import POINT, QUICK

import smerl
from smerl import InputError
from smerl.agents.methods.sac import Sac
from smerl.agents.training.trainer import OnlineTrainer
from smerl.runs.fit import resume
from smerl.runs.folder import RunFolder


def test_a_new_process_gives_the_actions_of_the_trained_network(runs):
    folder = RunFolder(runs["sac"])
    trainer = OnlineTrainer(Sac, Sac.Config(**folder.read_record().config), POINT, 0, torch.device("cpu"))
    resume(trainer, folder)
    code = (
        f"import smerl; p = smerl.load({str(runs['sac'])!r})[0];"
        "[p.predict([50.0, 9.0]) for _ in range(9)]; print(p.predict([1.0, 2.0])[0].tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout
    np.testing.assert_allclose(json.loads(printed), trainer.policies()[0].predict([1.0, 2.0])[0], atol=1e-6)


def test_a_run_is_a_sequence_of_candidates(runs):
    policies = smerl.load(runs["smerl"])
    assert len(list(policies)) == 5
    batch = np.ones((3, 2))
    np.testing.assert_array_equal(policies[3:][1].predict(batch)[0], policies[-1].predict(batch)[0])
    assert (policies[0].predict(batch)[0] != policies[1].predict(batch)[0]).all()
    assert len(np.unique(policies[0].predict(batch, deterministic=False)[0], axis=0)) == 3
    with pytest.raises(InputError, match=r"shape \(2,\)"):
        policies[0].predict(np.ones(3))


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors", "summary.json"])
@pytest.mark.parametrize("content", [b"", b"{}", b"[1]", b"\xff\xfe junk", pytest.param(b"[" * 100_000, id="deep")])
def test_a_damaged_file_is_named(own_run, name, content):
    (own_run / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        smerl.load(own_run)


def edit_record(run, **changes):
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | changes))


def test_a_run_of_a_later_format_asks_for_an_upgrade(own_run):
    edit_record(own_run, format=99)
    with pytest.raises(InputError, match="Upgrade smerl"):
        smerl.load(own_run)


@pytest.mark.parametrize("field", ["problem", "method"])
def test_a_run_cannot_choose_what_gets_imported(own_run, tmp_path, monkeypatch, field):
    (tmp_path / "planted.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    edit_record(own_run, **{field: "planted:Thing-v0"})
    with pytest.raises(InputError, match="--allow planted"):
        smerl.evaluate(own_run, out="results", allow=["other"])
    assert not (tmp_path / "imported").exists()


def test_a_users_own_method_and_task_train_and_open_when_allowed():
    smerl.train("toys:OwnMethod", task="toys:Lopsided-v0", out="run", steps=300, flavour=2.0, **QUICK)
    rows = smerl.evaluate("run", out="results", allow=["toys"], progress=False)
    assert {(row.method, row.shift) for row in rows} == {("toys:OwnMethod", "none")}
    assert "flavour=2" in rows[0].variant
