"""DivDis beside its plain model, an ensemble's mean, and DFR's calibration."""

from pathlib import Path

import numpy as np
import pytest
import torch
from samples import metric, patients, photos, picture, train, weights, without, write_table

import smerl
from smerl.classifiers.evaluation.pool import CandidatePool
from smerl.classifiers.methods.diversity.head_checks import are_different_rules
from smerl.cli import main

SOURCE, TARGET = patients(300), patients(200, 0.5, seed=1)
PLANTED = {"data": SOURCE, "label": "state"}


def blobs(count, seed, place):
    """Three classes with one rule, and a last input that says where a row is from."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, count, p=[0.5, 0.25, 0.25])
    return np.c_[2.5 * np.eye(3)[y] + rng.normal(size=(count, 3)), rng.normal(place, 1, count)], y


def test_heads_that_can_recognise_the_target_do_not_answer_with_the_prior():
    source, (x, y) = blobs(400, 0, 0), blobs(200, 1, 5)
    settings = {"data": source, "target": x, "steps": 250, "hidden": (32, 32)}
    as_trained, heads = train("divdis", "last", checkpoint="last", **settings), train("divdis", **settings)
    plain = np.mean(heads[-1].predict(x) == y)
    assert np.mean([head.predict(x) == y for head in as_trained[:2]]) < plain - 0.15
    assert min(np.mean(head.predict(x) == y) for head in heads) >= plain - 0.02
    assert "no second rule" in " ".join(heads.summary.notes)


def test_which_heads_count_as_different_rules():
    def sure(*heads):
        return torch.eye(2)[torch.tensor(heads)] * 0.98 + 0.01

    first, second = [0, 0, 1, 1] * 25, [0, 1, 0, 1] * 25
    alike, apart = sure(first, first), sure(first, second)
    assert are_different_rules(alike, apart, apart)
    assert not are_different_rules(alike, 0.45 + apart / 10, apart)  # at the prior
    assert not are_different_rules(alike, apart, alike)  # learnt by heart
    assert not are_different_rules(apart, apart, apart)  # no better on the source


def test_the_plain_candidate_is_erms_own_model_and_the_default_everywhere(capsys):
    erm, heads = train(out="erm", **PLANTED), train("divdis", target=TARGET, **PLANTED)
    assert (heads.titles, heads.default, heads[1:].default, heads[:2].default) == (["", "", "plain"], 2, 1, None)
    assert (heads[2].predict_proba(TARGET) == erm.predict_proba(TARGET)).all()
    assert smerl.select(heads, data=TARGET, budget=2).index == 2
    assert smerl.select([*heads, erm], data=TARGET, labels=TARGET["state"], budget=2).index == 3
    assert (CandidatePool(["run"]).default, CandidatePool(["run", "erm"]).default) == (2, 3)
    write_table("new.csv", TARGET)
    assert main(["select", "run", "--data", "new.csv", "--budget", "2", "--out", "chosen"]) == 0
    assert "Saved candidate 2 (plain)" in capsys.readouterr().out
    assert (smerl.load("chosen").predict_proba(TARGET) == erm.predict_proba(TARGET)).all()
    rows = smerl.evaluate("run", data="new.csv", budget=2, out="out", progress=False)
    assert {row.candidate for row in rows if (row.selector, row.metric) == ("disagreement", "accuracy")} == {2}


def test_an_extended_run_extends_its_plain_model_too():
    train("divdis", target=TARGET, steps=30, **PLANTED)
    extended, whole = (train("divdis", out, target=TARGET, **PLANTED) for out in ("run", "whole"))
    assert weights(extended).equal(weights(whole))


def test_a_selection_says_that_none_works():
    heads = train("divdis", target=TARGET, **PLANTED)
    new = patients(100, seed=2)
    swapped = ["ill" if state == "well" else "well" for state in new["state"]]
    assert smerl.select(heads, data=new, labels=swapped, selector="random").evidence.verdict == "none-works"
    assert smerl.select(heads, data=new, selector="random").evidence.verdict != "none-works"


@pytest.mark.parametrize("change", ["weights", "data"])
def test_answers_are_not_applied_after_a_change(change, capsys):
    train("divdis", target=TARGET, steps=20, **PLANTED)
    command = ["select", "run", "--data", write_table("new.csv", without(TARGET, "state")), "--out", "chosen"]
    assert main(command) == 0
    if change == "weights":
        train("divdis", target=TARGET, steps=60, **PLANTED)
    else:
        write_table("new.csv", {name: values[::-1] for name, values in without(TARGET, "state").items()})
    assert main(command) == 2
    assert "Choose another folder" in capsys.readouterr().err
    assert not Path("chosen/weights.safetensors").exists()


def test_answers_are_not_applied_to_other_images_of_the_same_names_and_sizes(capsys):
    train("divdis", data=photos(), target="photos", steps=10, model="mlp")
    command = ["select", "run", "--data", "new", "--out", "chosen"]
    for bright, status in [(0, 0), (1, 2)]:
        for number in range(4):
            picture(f"new/{number}.bmp", bright, 100 + number)
        assert main(command) == status
    assert "Choose another folder" in capsys.readouterr().err


def test_no_label_is_asked_for_a_row_that_was_trained_on():
    heads, asked = train("divdis", target=TARGET, steps=10, **PLANTED), []
    mixed = {name: SOURCE[name][:100] + TARGET[name] for name in SOURCE}
    with pytest.warns(UserWarning, match="left out"):
        smerl.select(heads, data=mixed, labels=lambda row: asked.append(row) or mixed["state"][row], budget=300)
    assert sum(row < 100 for row in asked) < 30  # those of the run's test rows
    assert sum(row >= 100 for row in asked) > 180


def test_an_ensemble_is_scored_attacked_and_watched_as_it_predicts():
    data = blobs(300, 0, 0)
    heads, (x, y) = train("ensemble", data=data, members=3, steps=10), blobs(100, 1, 0)
    assert heads.titles == ["", "", "", "mean"]
    mean = np.mean([member.predict_proba(x) for member in heads[:3]], axis=0)
    np.testing.assert_allclose(heads[3].predict_proba(x), mean, atol=1e-6)
    np.testing.assert_allclose(heads.predict_proba(x), mean, atol=1e-6)
    assert smerl.select(heads, data=x, labels=y, budget=2).index == 3
    options = {"shifts": {"fgsm": 0.3}, "detect": ["vim", "energy"], "trained_on": data, "progress": False}
    rows = smerl.evaluate("run", out="out", **options)
    scored = [row for row in rows if row.selector == "disagreement" and not row.metric.startswith("replayed")]
    assert {(row.candidate, row.budget) for row in scored} == {(3, 0)}
    assert (
        metric(scored, "accuracy", "fgsm", "disagreement")[0.3] < metric(scored, "accuracy", "none", "disagreement")[0]
    )
    assert any(row.metric.startswith("mistakes/vim") for row in scored)


def test_dfr_is_not_confident_of_labels_that_are_noise():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(600, 60)), *rng.integers(0, 2, (2, 600))
    train("dfr", data=data, hidden=(128,), subsets=2, steps=10)
    new = rng.normal(size=(200, 60))
    assert smerl.predict("run", new).confidence.mean() < 0.62
    rows = smerl.evaluate("run", detect=["max-softmax"], trained_on=data, out="out", progress=False)
    assert metric(rows, "calibration/temperature")[0] > 1
