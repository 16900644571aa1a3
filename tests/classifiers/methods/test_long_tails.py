"""Long-tailed data, its nuisances, and the losses for it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import DATA, logits, made, metric, nll, patients, photos, stop_at, strokes, train, weights
from scipy.ndimage import maximum_filter, minimum_filter
from scipy.stats import entropy

import smerl
from smerl import InputError
from smerl.classifiers.data.examples import Arrays, Examples, WorldData
from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.evaluation.trial import by_size, divergence
from smerl.classifiers.method import Batch
from smerl.classifiers.shifts.long_tail import label_shifted
from smerl.classifiers.shifts.nuisances import background, dilation, rotation

IMAGES = torch.rand(5, 2, 7, 7, generator=torch.Generator().manual_seed(0))
SKEWED = replace(DATA, train=replace(DATA.train, y=(torch.arange(200) % 25 == 0).long()))
BATCH = Batch(SKEWED.train, torch.arange(60))


def test_the_nuisances_against_scipy_and_numpy():
    found, x = dilation(IMAGES, torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9])).numpy(), IMAGES.numpy()
    assert (found[0] == minimum_filter(x[0], 2, axes=(1, 2))).all()
    assert all((found[side] == maximum_filter(x[side], side, axes=(1, 2))).all() for side in range(1, 5))
    assert background(IMAGES, torch.full([5], 0.51)).numpy() == pytest.approx(x.clip(0.4))
    assert rotation(IMAGES, torch.full([5], 0.5)).numpy() == pytest.approx(x[..., ::-1, ::-1], abs=1e-5)


@given(st.lists(st.integers(1, 300), min_size=2, max_size=6), st.floats(1, 1000), st.integers(0, 9))
def test_label_shift_tilts_by_its_ratio_and_repeats_no_row(sizes, ratio, seed):
    y = np.repeat(range(len(sizes)), sizes)
    examples = Examples(Arrays.of(y[:, None]), Names.of(y))
    plain, tilted, back = (
        label_shifted(WorldData(examples, examples), examples.labels.values, own, seed).score
        for own in (1, ratio, 1 / ratio)
    )
    assert plain.inputs.rows.tolist() == list(range(len(y))) and (np.diff(tilted.inputs.rows) > 0).all()
    kept, reversed_kept = (np.bincount(own.labels.codes) for own in (tilted, back))
    ends = (kept == sizes) & (reversed_kept == np.maximum(1, np.round(np.divide(sizes, ratio))))
    assert ends.any() and kept.min() >= 1


def test_any_data_gets_a_long_tail_in_all_but_its_test_rows():
    x, y = strokes((200, 200, 200))
    x |= np.random.default_rng(0).integers(0, 32, x.shape, np.uint8)  # a split keeps exact copies together
    whole, thin = (DataRequest((x, y), flags).load()[0] for flags in ({}, {"long_tail": 10}))
    assert sorted(np.bincount(thin.train.labels.codes)) == [14, round(140 * 10 ** -(np.log(2) / np.log(3))), 140]
    assert sorted(np.bincount(thin.validation.labels.codes)) == [3, 7, 30]
    assert (thin.test.inputs.rows == whole.test.inputs.rows).all()


def test_a_nuisance_is_fixed_unless_it_is_redrawn_and_then_only_in_training():
    def twice(examples):
        return (examples.inputs.read([0, 1, 2]) == examples.inputs.read([0, 1, 2])).all()

    fixed, redrawn = (
        DataRequest(photos(), {"nuisance": "rotation", "redraw_nuisance": own}).load()[0] for own in (False, True)
    )
    assert twice(fixed.train) and twice(redrawn.test) and not twice(redrawn.train)
    assert (fixed.test.inputs.read([0, 1]) == redrawn.test.inputs.read([0, 1])).all()


def test_a_redrawn_nuisance_resumes(monkeypatch):
    settings = {"data": strokes(), "nuisance": "background", "redraw_nuisance": True}
    monkeypatch.setattr("smerl.runs.fit.CHECKPOINT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        train("drs", **settings, progress=stop_at(40))
    assert weights(train("drs", **settings)).equal(weights(train("drs", "whole", **settings)))


def test_focal_loss_by_hand():
    method = made("focal", SKEWED, focus=2)
    own = nll(logits(method.model, BATCH.x)[0], BATCH.y)
    assert method.loss(BATCH).item() == pytest.approx(np.mean((1 - np.exp(-own)) ** 2 * own), rel=1e-5)


def test_ldam_by_hand():
    method = made("ldam", SKEWED, hidden=(32,))
    features, weight = logits(method.member.features, BATCH.x), method.member.heads.weight.detach().numpy()
    cosines = features @ weight.T / np.outer(np.linalg.norm(features, axis=1), np.linalg.norm(weight, axis=1))
    cosines[range(60), BATCH.y] -= np.array([0.5 * (8 / 192) ** 0.25, 0.5])[BATCH.y]
    assert method.loss(BATCH).item() == pytest.approx(nll(30 * cosines, BATCH.y).mean(), rel=1e-5)


def test_ldam_opens_with_its_cosines():
    train("ldam", data=(data := strokes()))
    scale = smerl.load("run").network.members[0].heads
    assert scale(torch.ones(1, 16)).allclose(scale(torch.full((1, 16), 9.0)), atol=1e-4)
    assert np.mean(smerl.load("run").predict(data[0]) == data[1]) == 1


def test_resampling_waits_for_the_delay():
    method = made("drs", SKEWED, steps=100)
    assert method.stages() == (60,) and method.sampling() is None
    method.step = 60
    assert SKEWED.train.y.bincount(method.sampling()).tolist() == pytest.approx([1, 1])
    assert weights(train("drs", "a", data=strokes(), delay=1)).equal(
        weights(train("erm", "b", data=strokes(), checkpoint="val-balanced"))
    )
    assert train("drs", "c", data=strokes()).summary.mix == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(("name", "factor"), [("drs", 1), ("focal", 0.1), ("ldam", 0.01)])
def test_the_learning_rate_falls_only_at_a_switch_to_resampling(name, factor):
    delayed, at_once = (made(name, SKEWED, steps=100, delay=delay) for delay in (0.6, 0))
    delayed.step = 59
    assert delayed.lr_scale() == 1
    delayed.step = at_once.step = 60
    assert (delayed.lr_scale(), at_once.lr_scale()) == (factor, 1)


def test_bands_of_size_by_hand():
    labels, right = np.array([0, 0, 1, 2, 3, 3, 3, 4]), np.array([[1, 0, 1, 0, 1, 1, 0, 1]])
    found = by_size("accuracy", right, labels, [100, 5, 5, 20])
    assert {name: own.item() for name, own in found.items()} == pytest.approx(
        {"by_size/5/accuracy": 0.5, "by_size/20/accuracy": 2 / 3, "by_size/100/accuracy": 0.5}
    )
    assert not by_size("accuracy", right, labels, [9, 5, 5, 20])
    assert divergence(np.array([0.9, 0.1]), np.array([0.3, 0.7])) == pytest.approx(entropy([0.9, 0.1], [0.3, 0.7]))


def test_the_report_has_accuracy_and_invariance_by_size_without_the_data(tmp_path):
    sizes = train(data=strokes(), nuisance="rotation").summary.class_rows
    rows = smerl.evaluate("run", out="results", progress=False)
    assert metric(rows, f"by_size/{sizes[2]}/accuracy") == metric(rows, "accuracy/class/2")
    assert metric(rows, f"by_size/{sizes[2]}/nuisance_kl")[0] > 0
    page = (tmp_path / "results/report.html").read_text()
    assert "KL under the nuisance by class size" in page and "Against class size" in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nuisance": "dilate"}, "dilation"),
        ({"redraw_nuisance": True}, "needs a --nuisance"),
        ({"long_tail": 0.5}, "long_tail"),
        ({"nuisance": "rotation", "data": patients(), "label": "state"}, "is for images"),
        ({"target_corruption": "blur"}, "severity"),
        ({"target_corruption": "fog=1"}, "noise"),
        ({"target_corruption": "blur=1", "target": strokes()[0]}, "not both"),
    ],
)
def test_bad_flags_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        train(**{"data": strokes()} | settings)
