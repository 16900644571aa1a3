from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import bars, patients, train, weights, write_table
from sklearn.ensemble import HistGradientBoostingClassifier

import smerl
from smerl import InputError
from smerl.classifiers.data.inputs import InMemory
from smerl.classifiers.evaluation.trial import read_trials
from smerl.classifiers.methods.auto.learners import BoostingLearner, LinearLearner, NetworkLearner, trees_of
from smerl.classifiers.methods.auto.methods import Auto
from smerl.classifiers.methods.auto.training import Trained, _wary_of_networks
from smerl.classifiers.training.models.portfolio import DEPTH
from smerl.cli import main
from smerl.runs.folder import RunFolder


def shops(count=300, seed=0, shortcut=True, warmer=0.0):
    """Two columns decide the label. `code` gives it away if `shortcut`, and has the same distribution either way."""
    rng = np.random.default_rng(seed)
    price, size, heat = rng.normal(size=(3, count)).round(2)
    sold = price + size + rng.normal(0, 0.3, count) > 0
    code = (sold if shortcut else rng.permutation(sold)) + rng.normal(0, 0.1, count).round(2)
    town = rng.choice(list("abcdefghijklmn"), count)
    return {"price": price, "size": size, "heat": heat + warmer, "code": code, "town": town, "label": sold.astype(int)}


@settings(max_examples=5)
@given(st.integers(2, 4), st.integers(0, 1000))
def test_stored_trees_give_scikit_learns_scores(classes, seed):
    rng = np.random.default_rng(seed)
    x, new = rng.integers(-400, 400, (2, 400, 3)).astype(np.float32)
    model = HistGradientBoostingClassifier(max_iter=4, max_depth=DEPTH, min_samples_leaf=2)
    model.fit(x, rng.integers(classes, size=400))
    scores = trees_of(model, 4)(torch.tensor(new)).numpy() + model._baseline_prediction
    assert scores.squeeze() == pytest.approx(model.decision_function(new), abs=1e-5)


def test_auto_drops_a_shortcut_and_a_displaced_column_and_gives_the_same_run_on_any_cores():
    target = shops(seed=1, shortcut=False, warmer=3)
    run = train("auto", data=shops(250), target=target, threads=1)
    assert run.titles[:6] == ["linear", "boosting", "erm", "average", "without code", "without heat"]
    accuracy = [np.mean(candidate.predict(target) == target["label"]) for candidate in run]
    assert accuracy[4] > 0.85 and accuracy[1] < 0.6
    assert (run.predict_proba(target) == run[run.default].predict_proba(target)).all()
    assert weights(run).equal(weights(train("auto", "again", data=shops(250), target=target, threads=3)))


def test_nothing_is_dropped_without_a_shift():
    run = train("auto", data=shops(250), target=shops(seed=1))
    assert not [title for title in run.titles if title.startswith("without")]


def test_groups_and_domains_add_their_methods_and_the_default_resists_the_attribute():
    source = patients(400, 0.95) | {"ward": ["a", "b"] * 200}
    source["marker"] = np.add(source["marker"], np.random.default_rng(0).normal(0, 1, 400)).round(2)
    run = train("auto", data=source, label="state", group="scanner", domain="ward")
    assert run.titles[4:] == ["reweighted", "group-dro", "vrex"]
    assert "Judged by domains left out of training" in run.summary.notes[-1]
    assert run.titles[run.default] in ("reweighted", "group-dro")


def test_validation_rows_are_learnt_from_but_never_flatter():
    rng = np.random.default_rng(0)
    run = train(
        "boosting", data=(rng.normal(size=(240, 4)), rng.integers(2, size=240)), rounds=60, shrinkage=1, leaves=16
    )
    [trial] = read_trials(Path("run/held-out.safetensors"))
    assert run.summary.validation["accuracy"] == [np.mean(trial.probabilities.argmax(-1) == trial.probe_labels)]
    assert run.summary.validation["accuracy"][0] < 0.7
    x, y = (rng := np.random.default_rng(0)).normal(size=(240, 4)), rng.integers(2, size=240)
    assert np.mean(run.predict(x) == y) > np.mean(run.before_refit.predict(x) == y) + 0.03


@pytest.mark.parametrize("regression", [False, True])
def test_auto_learns_from_its_test_rows_and_is_never_scored_on_what_it_learnt(regression, monkeypatch):
    def noise(count, seed):
        rng = np.random.default_rng(seed)
        return dict(zip("abcd", rng.normal(size=(4, count)).round(4), strict=True), label=rng.integers(2, size=count))

    def plan(cls, config, task):
        return {"boosting": [BoostingLearner(task, rounds=100, shrinkage=1, leaves=16)]}

    monkeypatch.setattr(Auto, "plan", classmethod(plan))
    old, new = noise(400, 0), noise(200, 1)
    run = train("auto", data=write_table("old.csv", old), label="label", time="row", regression=regression)
    latest = {name: column[-60:] for name, column in old.items()}
    assert np.abs(run.predict(latest).astype(float) - latest["label"]).mean() < 0.05
    with pytest.raises(InputError, match="not new data"):
        smerl.evaluate("run", data=latest, out="refused")
    assert smerl.select("run", data=new | {"label": (new["a"] > -1).astype(int)}, out="chosen").evidence.refit
    further = {"data": noise(200, 2), **({} if regression else {"detect": True})}
    for number, (folder, options) in enumerate(product(["run", "chosen"], [{"shifts": {"noise": [1]}}, further])):
        rows = smerl.evaluate(folder, out=f"results-{number}", progress=False, **options)
        errors = [row.value for row in rows if row.metric == "error/mae"]
        errors += [1 - row.value for row in rows if row.metric == "accuracy"]
        assert min(errors) > 0.35


@pytest.mark.parametrize("runs", [["auto", "linear"], ["linear", "auto"]])
def test_a_pool_leaves_out_the_test_rows_that_only_auto_has_learnt(runs, monkeypatch):
    monkeypatch.setattr(Auto, "plan", classmethod(lambda cls, config, task: {"linear": [LinearLearner(task)]}))
    old, new = shops(100), shops(100, seed=1)
    for method in runs:
        train(method, method, data=write_table("old.csv", old), label="label", time="row")
    overlapping = {name: np.r_[old[name][-10:], new[name]] for name in old}
    smerl.evaluate(runs, data=overlapping, pool=True, out="results", progress=False)
    assert "10 of the 110 rows" in Path("results/report.html").read_text(encoding="utf-8")


def test_test_rows_that_the_data_names_stay_unlearnt():
    source = shops(120) | {"part": ["train", "train", "val", "test"] * 30}
    assert not train("auto", data=source, label="label", split="part").learnt_test


def test_a_network_that_strays_on_the_target_loses_its_share_of_the_average():
    def trained(slope):
        model = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), torch.nn.Unflatten(0, (1, -1)))
        torch.nn.init.constant_(model[0].weight, slope)
        return Trained(model, model, None)

    def shares(target):
        data = SimpleNamespace(validation=SimpleNamespace(x=InMemory(torch.ones(5, 1))), target=InMemory(target))
        task = SimpleNamespace(spec=SimpleNamespace(regression=True), data=data)
        models = {BoostingLearner(task): trained(1), NetworkLearner(task, None, None): trained(2)}
        return _wary_of_networks(torch.tensor([0.5, 0.5]), models, task).tolist()

    assert shares(torch.ones(5, 1) / 2) == pytest.approx([0.5, 0.5])
    assert shares(torch.ones(5, 1) * 3) == pytest.approx([0.9, 0.1])


def test_a_linear_model_follows_a_line_beyond_the_training_range():
    x = np.random.default_rng(0).normal(size=200).round(3)
    run = train("linear", data={"x1": x, "label": 3 * x + 1}, regression=True)
    assert run.predict({"x1": [8.0, -6.5]}) == pytest.approx([25, -18.5], rel=0.01)


def test_a_target_beyond_a_columns_range_is_met_by_the_model_that_extrapolates():
    def sales(days):
        return {"day": days, "label": days / 10 + 3 * np.sin(days / 2)}

    later = sales(np.arange(120, 160) + 0.5)
    run = train("auto", data=sales(np.arange(0, 100, 0.4).round(1)), target=later, regression=True)
    assert "nearest the target in 'day'" in run.summary.notes[-1]
    default, trees = (abs(np.mean(model.predict(later) - later["label"])) for model in (run, run[1]))
    assert default < 0.6 * trees


@pytest.mark.parametrize("method", ["linear", "boosting"])
def test_sample_weights_count(method):
    y = np.arange(200) % 2
    run = train(method, data={"x": np.random.default_rng(0).normal(size=(200, 1)), "y": y, "sample_weight": 1 + 3 * y})
    assert run.predict_proba(np.linspace(-1, 1, 50)[:, None])[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def test_the_export_predicts_as_the_run_does():
    run, new = train("auto", data=shops(250)), shops(40, seed=2)
    smerl.export("run", out="model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {each.name: new[each.name].astype(object if each.name == "town" else float) for each in session.get_inputs()}
    assert session.run(None, feed)[0] == pytest.approx(run.predict_proba(new), abs=1e-4)


def test_with_no_time_the_first_candidate_is_still_trained_and_the_rest_are_named():
    run = train("auto", data=shops(250), time_budget=0)
    assert len(run) == 1 and np.mean(run.predict(shops(seed=1)) == shops(seed=1)["label"]) > 0.9
    assert "left out boosting, erm" in " ".join(run.summary.notes)


def test_small_images_are_learnt_and_ten_rows_are_enough():
    x, y = bars(100)
    for method in ("auto", "linear", "boosting"):
        assert np.mean(train(method, method, data=(x, y)).predict(x) == y) > 0.9
    x, y = np.arange(10.0)[:, None], np.array([0, 0, 0, 0, 1, 1, 1, 1, 1, 2])
    assert train("auto", "tiny", data=(x, y)).predict(x[[0, 6]]).tolist() == [0, 1]


def test_settings_that_need_one_network_are_refused():
    with pytest.raises(InputError, match="--adapt is for methods that train networks alone"):
        train("auto", data=shops(), adapt="entropy")
    train("linear", data=shops())
    with pytest.raises(InputError, match="no one trunk"):
        train("erm", "next", data=shops(), start_from="run")


def test_the_command_line_has_the_defaults_of_python():
    assert main(["train", "linear", "--data", write_table("shops.csv", shops()), "--out", "run"]) == 0
    assert RunFolder("run").read_record().variant == ""
