"""Features that hardly varied in training, and rows unlike any of training."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import train

import smerl
from smerl.classifiers.data.features import TableFeatures
from smerl.classifiers.data.table import Table
from smerl.classifiers.training.models.standardise import Standardise

RNG = np.random.default_rng(5)
NEARLY_CONSTANT = {
    "rounding": (RNG.dirichlet(np.ones(5), 400).astype(np.float32).sum(1), 1.001),
    "jitter": (1 + RNG.normal(0, 1e-5, 400), 1.01),
    "jitter about 0": (RNG.normal(0, 1e-8, 400), 0.001),
    "one exception": (0.001 * (np.arange(400) == 7), 1.0),
    "constant": (np.zeros(400), 500.0),
}
"""Training values, and a later one."""


def as_table(x):
    return {f"c{n}": column for n, column in enumerate(np.asarray(x, float).T)}


def as_released(x):
    """The stem that 0.3.0 fitted to `x`, loaded from its weights."""
    spread, mean = torch.std_mean(x.double(), 0, correction=0)
    stem = Standardise(x.shape[1:])
    stem.load_state_dict({"mean": mean.float(), "scale": (1 / spread.where(spread > 0, 1)).float()})
    return stem


@pytest.mark.parametrize("kind", NEARLY_CONSTANT)
@pytest.mark.parametrize("shape", [(1,), (1, 1, 1)])
def test_a_nearly_constant_feature_or_channel_is_not_magnified(kind, shape):
    values, later = NEARLY_CONSTANT[kind]
    stem = Standardise(shape, torch.tensor(values).float().view(-1, *shape))
    assert stem(torch.full((1, *shape), later)).abs().item() <= 4


@pytest.mark.parametrize("kind", NEARLY_CONSTANT)
def test_a_released_run_gets_the_guard_and_keeps_its_outputs(kind):
    values, later = NEARLY_CONSTANT[kind]
    stem = as_released(x := torch.tensor(np.column_stack([values, np.arange(400)])).float())
    assert stem(x).equal((x - stem.mean) * stem.scale)
    assert stem(torch.tensor([[later, 5]]))[0, 0] == 0


@given(power=st.integers(-20, 20), offset=st.sampled_from([0, 3, 1000]))
def test_a_feature_is_as_usable_in_any_unit(power, offset):
    values = (offset + np.linspace(-1.7, 1.7, 50)) * 10.0**power
    x, table = torch.tensor(values).float()[:, None], Table.of({"x": values})
    for scores in (
        Standardise([1], x)(x),
        as_released(x)(x),
        TableFeatures.fit(table, numeric=["x"]).transform(table)[:],
    ):
        assert scores.std().item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("form", [np.float32, as_table])
def test_predictions_and_the_export_survive_a_change_in_nearly_constant_features(form):
    signal = np.random.default_rng(1).normal(size=400)
    old, later = zip(*NEARLY_CONSTANT.values(), strict=True)
    model = train(data=(form(np.column_stack([1e-9 * signal, *old])), signal > 0), steps=100)
    rows = form(np.column_stack([1e-9 * signal, np.tile(later, (400, 1))]))
    assert (model.predict(rows) == (signal > 0)).mean() > 0.9
    names = smerl.export("run", out="model.onnx")
    feed = {name: rows[name] for name in names} if isinstance(rows, dict) else {"x": rows}
    [exported] = onnxruntime.InferenceSession("model.onnx").run(None, feed)
    assert exported == pytest.approx(model.predict_proba(rows), abs=1e-4)


def test_a_date_that_hardly_varied_counts_as_its_median_when_it_is_far():
    features = TableFeatures.fit(Table.of({"day": [f"2024-03-01 10:00:{second:02}" for second in range(60)]}))
    later = features.transform(Table.of({"day": ["2024-03-02 10:00:00"]}))
    assert later[:].tolist() == [[0]]
    assert "hardly varied" in later.notes[0]


def mixtures(count, total, seed):
    """Three parts with nearly the same sum in every row, and a label that two of them decide."""
    rng = np.random.default_rng(10 + seed)
    a, b = rng.uniform(0, 1, (2, count))
    return np.column_stack([a, b, total - a - b + rng.normal(0, 0.01, count)]), np.sin(4 * a) + b


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def test_off_the_slab_of_training_rows_a_regression_turns_to_its_additive_model():
    x, y = mixtures(400, 2, seed=0)
    model = train(data=(as_table(x), y), regression=True, steps=300, hidden=(32, 32))
    (near, near_y), (far, far_y) = mixtures(200, 2, seed=1), mixtures(200, 2.3, seed=2)
    assert smerl.load("run").predict(as_table(far)) == pytest.approx(model.predict(as_table(far)))

    before = [model.predict(as_table(rows)) for rows in (near, far)]
    assert rmse(model, as_table(near), near_y) < 0.2 * y.std() and rmse(model, as_table(far), far_y) < 0.5 * y.std()
    model.network.members[0].heads.bias.data += 1 / model.units[1]
    shares = [model.predict(as_table(rows)) - old for rows, old in zip((near, far), before, strict=True)]
    assert np.median(shares[0]) == pytest.approx(1, abs=1e-4) and shares[1].max() < 0.01


def test_a_straight_effect_goes_on_beyond_the_training_range_and_a_bent_one_levels_off():
    x = np.random.default_rng(3).uniform(0, 1, (400, 2))
    model = train(data=(x, 2 * x[:, 0] + np.minimum(x[:, 1], 0.5)), regression=True)
    assert model.predict(np.array([[2, 0.5], [0.5, 3]])) == pytest.approx([4.5, 1.5], abs=0.25)
