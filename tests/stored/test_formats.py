"""Folders saved in each released format must open whole in every later version. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import metric, strokes

import smerl
from smerl.agents.defaults import SHARED
from smerl.agents.methods.restarts import Restarts
from smerl.cli import main
from smerl.errors import InputError
from smerl.harness.folder import ResultsFolder
from smerl.harness.merging import merge_folders
from smerl.harness.report import write_report
from smerl.harness.results import read_results
from smerl.runs.files import read_arrays
from smerl.runs.fit import resume
from smerl.runs.folder import RunFolder
from smerl.runs.revisions import REVISED_ON_TASK, REVISIONS


@pytest.fixture(autouse=True)
def format1(tmp_path):
    for name in ("format1", "format1-supervised", "format1-generative"):
        shutil.copytree(Path(__file__).parent / name, tmp_path, dirs_exist_ok=True)


def test_a_format_1_run_acts_as_it_did():
    actions = [policy.predict([1.0, 2.0])[0] for policy in smerl.load("run")]
    np.testing.assert_allclose(actions, [[0.87801, -0.43993], [0.85132, -0.76215]], atol=1e-4)


def test_a_format_1_run_can_be_extended():
    record = RunFolder("run").read_record()
    settings = record.config | {"steps": 800}
    assert smerl.train(record.method, task=record.problem, out="run", progress=False, **settings).steps >= 800


def test_a_format_1_set_is_restored_whole_and_can_be_extended():
    shutil.copytree(Path(__file__).parent / "format1-set", "set")
    record = RunFolder("set").read_record()
    trainer = Restarts.trainer(Restarts.Config(**record.config), record.problem, record.seed, torch.device("cpu"))
    resume(trainer, RunFolder("set"))
    stored, restored = read_arrays(RunFolder("set").checkpoint)[0], trainer.checkpoint()[0]
    np.testing.assert_equal({name: restored[name] for name in stored}, stored)
    settings = record.config | {"steps": 192}
    assert smerl.train(record.method, task=record.problem, out="set", progress=False, **settings).steps == 192


def test_format_1_results_give_their_report_and_their_episodes():
    [comparison] = write_report("results")
    assert comparison.shifted == [("motor", 5.0)]
    assert "Paths, unshifted" in Path("results/report.html").read_text(encoding="utf-8")
    assert [scores.shape for _, scores in ResultsFolder("results").read_episodes().values()] == [(2, 2)] * 2


def test_a_format_1_classifier_predicts_as_it_did():
    found = [head.predict_proba("new.csv")[:3, 0] for head in smerl.load("heads")]
    np.testing.assert_allclose(found, [[0.00002, 0.27619, 0.8785], [0.00054, 0.47496, 0.70066]], atol=1e-4)


def test_a_format_1_classifier_is_evaluated_as_it_was_and_can_be_extended():
    def accuracies(rows):
        return [row for row in rows if (row.metric, row.selector) == ("accuracy", "fixed")]

    rows = smerl.evaluate("heads", data="new.csv", budget=2, out="again", progress=False)
    assert accuracies(rows) == accuracies(read_results(ResultsFolder("head-results").table)) != []
    assert write_report("head-results")[0].metrics == ["accuracy", "worst_group_accuracy"]
    flags = {"target": "new.csv", "label": "state", "group": "scanner", "text": "remark"}
    settings = RunFolder("heads").read_record().config | {"steps": 50}
    smerl.train("divdis", data="ward.csv", out="heads", progress=False, **flags, **settings)
    assert RunFolder("heads").read_record().variant.endswith("extended")


def test_format_1_generators_draw_as_they_did():
    made = smerl.load("style-gan").synthesis(torch.ones(1, 4, 64))
    assert made[0, 0, 0, :3].tolist() == pytest.approx([0.1245, 0.1319, 0.1232], abs=1e-3)
    made = smerl.load("translator").translate(torch.linspace(0, 1, 80).view(1, 1, 8, 10), torch.ones(1, 2))
    assert made[0, 0, 1, :3].tolist() == pytest.approx([1.0, 1.0, 0.839], abs=1e-3)


def test_a_format_1_long_tailed_run_keeps_its_cosines_and_its_measures():
    assert smerl.load("ldam").predict_proba(strokes()[0][-1:])[0] == pytest.approx([0, 0.026, 0.974], abs=1e-3)
    assert metric(smerl.evaluate("ldam", out="by-size", progress=False), "by_size/84/nuisance_kl")


@pytest.mark.parametrize(("method", "task"), [("rarl", "smerl/PointGoal-v0"), ("sac", "smerl/HopperVelocity-v0")])
def test_a_run_from_before_its_defaults_changed_continues_but_is_no_seed_of_todays_method(method, task, monkeypatch):
    settings = {"task": task, "envs": 4, "hidden": (4,), "progress": False}
    brief = {"shifts": {"push": [10]}, "episodes": 1, "progress": False}
    with monkeypatch.context() as earlier:
        earlier.delitem(REVISIONS, "rarl")
        earlier.delitem(REVISED_ON_TASK, "smerl/HopperVelocity-v0")
        smerl.train(method, out="old", steps=40, **settings)
        smerl.evaluate("old", out="old-results", **brief)
    smerl.train(method, out="new", steps=40, seed=1, **settings)
    with pytest.raises(InputError, match=f"different versions of {method}"):
        smerl.evaluate(["old", "new"], out="both", **brief)
    smerl.evaluate("new", out="new-results", **brief)
    with pytest.raises(InputError, match=f"different code of {method}"):
        merge_folders(["old-results", "new-results"], "merged")
    assert smerl.evaluate(["old", "new"], out="pooled", pool=True, budget=2, **brief)
    assert smerl.train(method, out="old", steps=80, **settings).steps == 80
    assert RunFolder("old").read_record().fingerprints["method"] == "revision 1"


def test_a_run_keeps_the_defaults_that_it_began_with_but_not_the_settings_that_were_left_out(monkeypatch):
    task, settings = "smerl/PointGoal-v0", {"out": "old", "envs": 4, "progress": False}
    monkeypatch.setitem(SHARED, task, {"steps": 40, "hidden": (4,), "gamma": 0.5})
    smerl.train("sac", task=task, **settings)
    monkeypatch.setitem(SHARED, task, {"steps": 400, "hidden": (8,), "gamma": 0.9, "envs": 4})
    assert not main(["train", "sac", "--task", task, "--out", "old", "--envs", "4"])
    assert smerl.load("old").steps == 40
    assert smerl.train("sac", task=task, steps=80, **settings).steps == 80
    record = RunFolder("old").read_record()
    assert (record.config["gamma"], record.variant) == (0.5, "steps=80 envs=4")
    monkeypatch.setitem(SHARED, task, {"steps": 400, "hidden": (8,), "gamma": 0.9})
    with pytest.raises(InputError, match="envs = 4"):
        smerl.train("sac", task=task, out="old", steps=80)
    with pytest.raises(InputError, match=r"gamma = 0\.5"):
        smerl.train("sac", task=task, steps=80, gamma=0.9, **settings)
