"""Observations that hardly vary in training."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import QUICK

import smerl
from smerl.agents.networks.stored_reach import with_reach
from smerl.learning.normaliser import Normaliser
from smerl.runs.files import read_arrays, write_arrays
from smerl.runs.folder import RunFolder


class Gauge(gym.Env):
    """Pays for the sign of column 0, which is in small units. Column 1 is `level`, and column 2 jitters."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, levels=(0.45,)):
        self.levels = levels

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.seen = np.float32([rng.uniform(-1e-4, 1e-4), rng.choice(self.levels), rng.normal(-0.3, 1e-6)])
        return self.seen.copy(), {}

    def step(self, action):
        cue = self.seen[0] if len(self.levels) == 1 else self.seen[1] - 0.45
        return self.seen, float(action[0] * np.sign(cue)), True, False, {}


gym.register("Gauge-v0", Gauge, max_episode_steps=1)
gym.register("MovingGauge-v0", Gauge, max_episode_steps=1, kwargs={"levels": (0.44, 0.46)})
SEEN = np.float32([[-8e-5, 0.45, -0.300001], [8e-5, 0.45, -0.299999]])
MOVED = SEEN + np.float32([0, 1e-3, 1e-3])
SETTINGS = QUICK | {"gamma": 0.0, "learning_rate": 0.01, "temperature": 0.01}


@pytest.fixture(scope="module")
def gauge_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gauge") / "run"
    smerl.train("sac", task="Gauge-v0", out=folder, steps=800, **SETTINGS)
    return folder


def fitted(column):
    normaliser = Normaliser(1)
    normaliser.update(torch.tensor(column, dtype=torch.float32)[:, None])
    return normaliser


@given(st.sampled_from([0, -0.05, 0.45, 9.81, 101_325]), st.sampled_from([0, 1e-12, 1e-7, 1e-5]), st.floats(1e-3, 10))
def test_a_constant_or_jittering_column_reads_as_its_mean_when_it_moves(level, jitter, move):
    normaliser = fitted(level + jitter * np.random.default_rng(0).normal(size=200))
    assert normaliser(torch.tensor([[level + move], [level - move]])).tolist() == [[0], [0]]


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1e-4), (0, 1e-3), (1.25, 0.003), (300, 0.1), (101_325, 50)])
def test_a_column_that_really_varies_is_standardised(mean, deviation):
    normaliser = fitted([mean - deviation, mean + deviation])
    assert normaliser(torch.tensor([[mean + 3 * deviation]], dtype=torch.float32)).item() == pytest.approx(3, rel=0.01)


def test_a_policy_uses_small_units_and_ignores_constants_also_when_exported(gauge_run):
    policies = smerl.load(gauge_run)
    actions = policies[0].predict(SEEN)[0]
    assert actions[0] < -0.5 < 0.5 < actions[1]
    np.testing.assert_array_equal(policies[0].predict(MOVED)[0], actions)
    assert "columns [2]" in policies.summary.warnings[0]
    smerl.export(gauge_run, out="policy.onnx")
    [exported] = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": MOVED})
    np.testing.assert_allclose(exported, actions, atol=1e-5)


def test_fine_tuning_learns_from_a_column_that_has_begun_to_vary(gauge_run):
    settings = SETTINGS | {"start_from": gauge_run, "settle_steps": 200}
    [policy] = smerl.train("sac", task="MovingGauge-v0", out="run", steps=1600, **settings)
    low, high = policy.predict(np.float32([[0, 0.44, -0.3], [0, 0.46, -0.3]]))[0]
    assert low < -0.5 < 0.5 < high


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_weights_without_a_reach_act_as_they_did_and_ignore_a_moved_constant(gauge_run, tmp_path, has_checkpoint):
    source, old = RunFolder(gauge_run), RunFolder(tmp_path)
    old.record.write_bytes(source.record.read_bytes())
    for name in ["weights", "checkpoint"] if has_checkpoint else ["weights"]:
        arrays, notes = read_arrays(getattr(source, name))
        write_arrays(getattr(old, name), {key: x for key, x in arrays.items() if not key.endswith("reach")}, notes)
    policies = smerl.load(old.path)
    actions, moved = (policies[0].predict(x)[0] for x in (SEEN, MOVED))
    policies.actor.normaliser.reach.fill_(np.inf)
    np.testing.assert_array_equal(actions, policies[0].predict(SEEN)[0])
    np.testing.assert_allclose(moved, actions, atol=0.01)


def test_a_stored_column_whose_spread_is_unknown_keeps_all_that_it_can_have_had():
    stored = {"mean": np.float32([0.45, 0.4500012, 2e-6, 1.0]), "scale": np.float32([1e4, 1e4, 1e4, 2])}
    assert with_reach(stored)["reach"].clip(max=100).tolist() == pytest.approx([0.2, 8, 8, 100])
