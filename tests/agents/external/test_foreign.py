from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toys import POINT

import smerl
from smerl import InputError
from smerl.agents.external.policies import open_external
from smerl.agents.external.sb3_zips import statistics_of
from smerl.agents.networks.layout import unflatten
from smerl.cli import main
from smerl.envs import Obstacle
from smerl.envs.guards.guarded import CutShort

SMALL = {"task": POINT, "shifts": {}, "episodes": 2, "budget": 2, "progress": False}


class Steady:
    def __init__(self, speed, state=None):
        self.speed, self.state, self.steps = speed, state, 0

    def predict(self, observation, state=None, deterministic=True):
        assert observation.shape == (2,)
        self.steps += 1
        return np.full(2, self.speed, np.float32), self.state


def chosen(rows):
    return {(row.method, row.candidate) for row in rows if row.selector == "contenders"}


def test_any_objects_with_predict_are_evaluated_beside_a_run(runs, tmp_path, monkeypatch):
    rows = smerl.evaluate([runs["sac"], [Steady(-1), Steady(1)]], out="out", **SMALL)
    assert chosen(rows) == {("sac", 0), ("Steady", 1)}
    Path("own_policies.py").write_text(
        "class Still:\n    def predict(self, x, deterministic):\n        return x * 0, None"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert main(f"evaluate own_policies:Still --task {POINT} --shift none --episodes 1 --out cli".split()) == 0


@pytest.mark.parametrize("kind", [sb3.SAC, sb3.PPO, sb3.A2C, sb3.TD3])
def test_a_zip_opens_only_when_asked_and_acts_behind_its_statistics(kind):
    envs = VecNormalize(make_vec_env(lambda: Obstacle(gym.make(POINT), height=0.5)))
    small = {"buffer_size": 50} if kind in (sb3.SAC, sb3.TD3) else {"n_steps": 64}
    model = kind("MlpPolicy", envs, policy_kwargs={"net_arch": [8]}, device="cpu", **small).learn(10)
    model.save("model.zip"), envs.save("model.pkl")
    with pytest.raises(InputError, match="--unpickle"):
        smerl.evaluate("model.zip", out="out", **SMALL)
    x = np.float32([[1, 2], [0.1, 0]])
    expected = model.predict(envs.normalize_obs(x), deterministic=True)[0]
    assert not np.allclose(expected, model.predict(x, deterministic=True)[0])
    for source in ("model.zip", [model]):
        np.testing.assert_allclose(open_external(source, unpickle=True).act(x, np.zeros(2)), expected, atol=1e-6)


def test_a_folder_of_zips_is_selected_from(capsys):
    for name in "ab":
        sb3.PPO("MlpPolicy", POINT, policy_kwargs={"net_arch": [8]}, device="cpu").save(f"models/{name}.zip")
    assert main(f"select models --task {POINT} --unpickle --budget 2 --out out".split()) == 0
    assert ".zip, without VecNormalize" in capsys.readouterr().out
    assert main(["select", "models", "--task", "Pendulum-v1", "--unpickle", "--out", "other"]) == 2
    assert "observation_space" in capsys.readouterr().err


def test_a_lost_probe_is_cut_short_and_still_ranks_last():
    steps = []
    for cut_short in (False, True):
        candidates = [Steady(1), Steady(0), Steady(0.9)]
        evidence = smerl.select(candidates, gym.make(POINT), 3, selector="equal", cut_short=cut_short).evidence
        steps.append([candidate.steps for candidate in candidates])
        assert (evidence.chosen, evidence.means[1]) == (0, pytest.approx(-495, abs=15))
    assert steps[1][::2] == steps[0][::2] and steps[1][1] < steps[0][1] / 2
    with pytest.raises(InputError, match="time limit"):
        CutShort(gym.make("EndlessCounter-v0"))


def test_a_model_of_dict_observations_gets_dicts():
    class Beacon(gym.Env):
        observation_space = gym.spaces.Dict({"a": gym.spaces.Box(-1, 1, (2,)), "b": gym.spaces.Box(-1, 1, (1,))})
        action_space = gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            return {"a": np.float32([0.5, -0.5]), "b": np.float32([1])}, {}

        def step(self, action):
            return self.reset()[0], float(action[0]), True, False, {}

    gym.register("Beacon-v0", Beacon, max_episode_steps=1)
    model = sb3.PPO("MultiInputPolicy", Beacon(), device="cpu")
    rows = smerl.evaluate([model], out="out", **SMALL | {"task": "Beacon-v0"})
    assert rows[0].value == pytest.approx(model.predict(Beacon().reset()[0], deterministic=True)[0][0])


def test_blurred_discrete_entries_come_back_as_their_nearest_values():
    space = gym.spaces.Dict(a=gym.spaces.Discrete(3, start=1), b=gym.spaces.MultiBinary(2))
    found = unflatten(space, np.array([0.01, -0.02, 0.97, 0.9, 0.1]))
    assert (found["a"], found["b"].tolist()) == (3, [1, 0])


@pytest.mark.parametrize("action", [[1.0], [np.nan, 0.0]])
def test_an_action_that_the_task_cannot_take_is_refused(action):
    candidate = Steady(0)
    candidate.predict = lambda *_, **__: (np.float32(action), None)
    for attempt in (
        lambda: smerl.evaluate([candidate], out="out", **SMALL),
        lambda: smerl.select([candidate], gym.make(POINT)),
    ):
        with pytest.raises(InputError, match=r"finite action of shape \(2,\)"):
            attempt()


def test_sets_of_one_class_are_told_apart_and_never_replace_results_unasked():
    rows = smerl.evaluate([[Steady(1)], [Steady(0)]], out="out", **SMALL)
    assert {row.variant for row in rows} == {"set=0", "set=1"}
    with pytest.raises(InputError, match="--overwrite"):
        smerl.evaluate([[Steady(-1)], [Steady(0)]], out="out", **SMALL)


def test_a_checkpoints_statistics_are_found_and_anothers_are_not_taken():
    for name in ("m_8_steps.zip", "m_vecnormalize_8_steps.pkl", "other.zip", "vecnormalize.pkl"):
        Path(name).touch()
    assert statistics_of(Path("m_8_steps.zip")).name == "m_vecnormalize_8_steps.pkl"
    with pytest.raises(InputError, match="unclear"):
        statistics_of(Path("other.zip"))


def test_nothing_is_cut_while_a_final_bonus_may_be_unseen():
    class Rocking(Steady):
        def predict(self, observation, **_):
            return np.float32([self.speed * (1 if observation[1] >= 0 else -1)]), None

    env = gym.make("MountainCarContinuous-v0")
    assert smerl.select([Rocking(0.01), Rocking(1)], env, 2, cut_short=True).index == 1
