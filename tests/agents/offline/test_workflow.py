from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from interrupting import interrupted
from made_up_logs import SMALL, episode, some_episodes, write_d4rl, write_minari
from toys import POINT, QUICK, Counter

import smerl
from smerl.agents.offline.trainer import OfflineTrainer
from smerl.api.training import plan
from smerl.cli import main
from smerl.envs import WeakMotors
from smerl.errors import InputError
from smerl.harness.report.comparison import compare
from smerl.harness.report.scales import scale_of
from smerl.registry import OFFLINE_METHODS
from smerl.runs.revisions import REVISIONS

SEEN = np.random.default_rng(0).normal(size=(4, 2))


@pytest.fixture(scope="module")
def logs(runs, tmp_path_factory):
    out = tmp_path_factory.mktemp("logs") / "point"
    smerl.collect(runs["smerl"], out=out, quality=["latents", "random"], steps=1200, progress=False)
    return out


def actions(policies):
    return np.array([policy.predict(SEEN)[0] for policy in policies])


def test_minari_opens_what_collect_writes_and_its_task_replays_the_episodes(logs, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(logs.parent))
    dataset = minari.load_dataset("point")
    assert dataset.total_steps >= 1200 and dataset.spec.dataset_id == "point-v0"
    names = [own["behaviour"] for own in dataset.storage.get_episode_metadata(range(len(dataset)))]
    assert set(names) == {"random", *(f"latent {i}" for i in range(5))}
    assert minari.get_normalized_score(dataset, np.array(dataset.storage.metadata["ref_max_score"])) == 1

    env, first = dataset.recover_environment(), dataset[0]
    env.reset()
    env.unwrapped.set_state(first.observations[0].astype(float), np.zeros(2))
    steps = [env.step(action) for action in first.actions]
    stored = first.observations[1:], first.rewards, first.terminations, first.truncations
    for column, replayed in zip(stored, zip(*steps, strict=True), strict=False):
        np.testing.assert_allclose(column, replayed, atol=1e-5)


def test_collecting_repeats_keeps_both_flags_and_overwrites_nothing(tmp_path):
    smerl.train("sac", task="toys:DyingCounter-v0", out="run", steps=20, **QUICK)
    for out in "ab":
        smerl.collect("run", out=out, steps=20, allow=["toys"], progress=False)
    first, second = (minari.MinariDataset(f"{out}/data") for out in "ab")
    assert len(first) == 4 and np.array_equal(first[3].actions, second[3].actions)
    assert first[0].observations.ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert first[0].terminations.tolist() == [False] * 4 + [True] and not first[0].truncations.any()
    with pytest.raises(InputError, match="already exists"):
        smerl.collect("run", out="a", allow=["toys"])
    with pytest.raises(InputError, match="Did you mean 'medium'"):
        smerl.collect("run", out="c", quality="meduim", allow=["toys"])


def test_logs_under_a_shift_are_of_that_world_and_evaluate_in_the_plain_one(runs, capsys):
    assert main(["collect", str(runs["sac"]), "--out", "weak", "--steps", "100", "--shift", "weak-motors=0"]) == 0
    dataset = minari.MinariDataset("weak/data")
    assert np.ptp(dataset[0].observations, axis=0).max() == 0
    assert dataset.env_spec is None and smerl.train("bc", data="weak", out="run", steps=10, **SMALL).task == POINT


@pytest.mark.parametrize("name", OFFLINE_METHODS)
def test_training_builds_no_environment_and_continues_bit_for_bit(name, logs, tmp_path, monkeypatch):
    monkeypatch.setattr(gym, "make", None)
    monkeypatch.setattr(gym, "make_vec", None)
    more = {"iql-mixture": {"cluster_steps": 90, "latents": 2}, "cql": {"action_samples": 1}}.get(name, {})
    settings = {"data": logs, "steps": 125, "snapshots": 2, "checkpoint_every": 7, **SMALL, **more}
    smerl.train(name, out="whole", **settings)
    for stop in (40, 63, 100):
        with interrupted(OfflineTrainer, "spent", stop):
            smerl.train(name, out="broken", **settings)
    smerl.train(name, out="broken", **settings)
    for file in "weights.safetensors", "summary.json":
        assert (tmp_path / "broken" / file).read_bytes() == (tmp_path / "whole" / file).read_bytes()


def test_candidates_over_settings_and_checkpoints_are_the_runs_that_they_stand_for(logs, capsys):
    flags = ["--steps", "50", "--snapshots", "2", "--over", "alpha=0,2.5", "--hidden", "16", "16", "--batch-size", "32"]
    assert main(["train", "td3-bc", "--data", str(logs), "--out", "all", "--device", "cpu", *flags]) == 0
    assert "alpha=2.5 step=25" in capsys.readouterr().out
    alone = [
        smerl.train("td3-bc", data=logs, out=f"alpha{alpha}", alpha=alpha, steps=steps, **SMALL)[0]
        for alpha in (0, 2.5)
        for steps in (25, 50)  # the second extends the first
    ]
    assert np.array_equal(actions(smerl.load("all")), actions(alone))
    with pytest.raises(InputError, match="cannot try each of 4"):
        smerl.evaluate("all", out="out", budget=3)
    choice = smerl.select("all", out="chosen", budget=4)
    assert smerl.load("chosen").summary.candidates == smerl.load("all").summary.candidates[choice.index :][:1]


def test_the_report_has_predicted_values_real_ones_and_the_logs_own_scale(logs):
    for name in "bc", "iql":
        smerl.train(name, data=logs, out=name, steps=20, **SMALL)
    rows = smerl.evaluate(["bc", "iql"], out="out", shifts={"push": 50}, episodes=2, progress=False)
    [predicted] = [row for row in rows if row.metric == "predicted_value"]
    assert (predicted.method, predicted.value) == ("iql", smerl.load("iql").summary.candidates[0].value)
    metadata = minari.MinariDataset(logs / "data").storage.metadata
    assert scale_of(*compare(rows)) == (metadata["ref_min_score"], metadata["ref_max_score"])
    assert "Predicted value against real return" in Path("out/report.html").read_text()


def test_the_real_value_is_the_discounted_sum_of_rewards(tmp_path):
    own = episode(3, observations=np.zeros((4, 1)), actions=np.zeros((3, 1)))
    file = write_d4rl(tmp_path / "count.hdf5", [own])
    smerl.train("iql", data=file, task="toys:TimedCounter-v0", out="run", steps=10, gamma=0.5, **SMALL)
    rows = smerl.evaluate("run", out="out", episodes=1, allow=["toys"], progress=False)
    assert [row.value for row in rows if row.metric == "discounted_return"] == [1 + 1 / 2 + 1 / 4 + 1 / 8 + 1 / 16]


def test_logs_of_no_known_task_train_and_are_selected_by_hand_or_on_a_named_task(tmp_path):
    write_minari(tmp_path / "robot", some_episodes())
    policies = smerl.train("bc", data="robot", out="run", steps=10, snapshots=2, **SMALL)
    assert smerl.select("run", out="chosen", budget=2, by_hand=lambda candidate, _: float(candidate)).index == 1
    assert smerl.select(policies, WeakMotors(gym.make(POINT), scale=0.5), budget=2).evidence.minimum is None
    with pytest.raises(InputError, match="name no registered task"):
        smerl.evaluate("run", out="out")
    assert smerl.evaluate("run", out="out", task=POINT, shifts={}, episodes=1, progress=False)[0].problem == POINT
    with pytest.raises(InputError, match="observations of 2 numbers, and Pendulum-v1 of 3"):
        smerl.train("bc", data="robot", task="Pendulum-v1", out="other")


def test_a_robots_logs_have_its_defaults_in_python_and_on_the_command_line_and_earlier_runs_only_open(monkeypatch):
    cheetah = "smerl/HalfCheetahGoal-v0"
    write_d4rl(Path("a.hdf5"), [episode(5, observations=np.ones((6, 17)), actions=np.zeros((5, 6)))])
    assert main(["train", "td3-bc", "--data", "a.hdf5", "--task", cheetah, "--steps", "2", "--out", "run"]) == 0
    record = smerl.load("run").record
    assert (record.config["alpha"], record.config["critic_sees_reward"]) == (6, True)
    assert record.variant == "logs=a steps=2"
    assert plan("td3-bc", data="a.hdf5", task=cheetah, steps=2).config == record.config
    assert plan("td3-bc", data="a.hdf5").config["alpha"] == 2.5
    assert plan("td3-bc", data="a.hdf5", task="smerl/Walker2dVelocity-v0").config["alpha"] == 0.5

    with monkeypatch.context() as earlier:
        earlier.delitem(REVISIONS, "bc")
        smerl.train("bc", data="a.hdf5", out="old", steps=2, **SMALL)
    assert smerl.load("old")[0].predict(np.ones(17))[0].shape == (6,)
    with pytest.raises(InputError, match="earlier version of its method"):
        smerl.train("bc", data="a.hdf5", out="old", steps=4, **SMALL)


def test_other_logs_or_bad_settings_are_refused(tmp_path):
    write_d4rl(tmp_path / "a.hdf5", some_episodes())
    smerl.train("bc", data="a.hdf5", out="run", steps=10, **SMALL)
    write_d4rl(tmp_path / "a.hdf5", some_episodes()[1:])
    with pytest.raises(InputError, match="on other data"):
        smerl.train("bc", data="a.hdf5", out="run", steps=20, **SMALL)
    for over, message in [
        ({"bta": [1]}, "Did you mean 'beta'"),
        ({"beta": [-1]}, "beta must"),
        ({"steps": [1]}, "over"),
    ]:
        with pytest.raises(InputError, match=message):
            smerl.train("iql", data="a.hdf5", out="new", over=over)
    with pytest.raises(InputError, match="give it logs"):
        smerl.train("iql", task=POINT, out="new")


def test_a_study_trains_on_logs_and_will_not_decide_a_grid_on_free_episodes(logs, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    write_minari(tmp_path / "store/lab/made-up-v0", some_episodes())
    text = f"""
        methods = ["iql"]
        shifts = []
        episodes = 1
        config = {{ steps = 10, hidden = [8], over = {{ beta = [1, 3] }} }}
        [[experiment]]
        data = "{logs.as_posix()}"
        [[experiment]]
        data = "lab/made-up-v0"
        config = {{ task = "{POINT}" }}
    """
    (tmp_path / "study.toml").write_text(text)
    assert main(["run", "study.toml", "--out", "out", "--workers", "1"]) == 0
    assert len(list(Path("out/runs").glob("*/summary.json"))) == 2
    (tmp_path / "study.toml").write_text(text + "grid = { expectile = [0.7, 0.9] }")
    with pytest.raises(InputError, match="no return to decide"):
        smerl.run_study("study.toml", out="out")


def test_the_order_of_the_settings_in_over_does_not_matter(logs):
    over = {"alpha": [0, 2.5], "tau": [0.1, 0.5]}
    smerl.train("td3-bc", data=logs, out="grown", steps=10, over=over, **SMALL)
    grown = smerl.train("td3-bc", data=logs, out="grown", steps=20, over=dict(reversed(over.items())), **SMALL)
    assert np.array_equal(
        actions(grown), actions(smerl.train("td3-bc", data=logs, out="whole", steps=20, over=over, **SMALL))
    )


class Nested(Counter):
    observation_space = gym.spaces.Dict({"count": Counter.observation_space, "odd": gym.spaces.Discrete(2)})

    def reset(self, *, seed=None, options=None):
        return {"count": super().reset(seed=seed)[0], "odd": 0}, {}

    def step(self, action):
        count, *rest = super().step(action)
        return {"count": count, "odd": self.count % 2}, *rest


def test_dict_observations_stay_dicts_from_collecting_to_selecting(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Nested-v0", gym.envs.registration.EnvSpec("Nested-v0", Nested, max_episode_steps=3)
    )
    smerl.train("sac", task="Nested-v0", out="run", steps=20, **QUICK)
    smerl.collect("run", out="logs", steps=6, progress=False)
    assert minari.MinariDataset("logs/data")[0].observations["odd"].tolist() == [0, 1, 0, 1]
    policies = smerl.train("bc", data="logs", task="Nested-v0", out="cloned", steps=10, **SMALL)
    assert smerl.select(policies, gym.make("Nested-v0"), budget=1).evidence.means == [3]
