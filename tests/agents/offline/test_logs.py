import json
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_logs import episode, load, some_episodes, write_d4rl, write_minari

from smerl.agents.offline.datasets.dataset import open_source
from smerl.errors import InputError


def held(logs):
    """Every transition that can be drawn, as a set."""
    rows, _ = logs.draw(3000, torch.Generator().manual_seed(0))
    columns = logs.observations[rows], logs.actions[rows], logs.rewards[rows], logs.observations[rows + 1]
    return set(map(tuple, np.column_stack([*columns, logs.terminated[rows]]).tolist()))


def transitions(episodes):
    tables = (
        np.column_stack([e["observations"][:-1], e["actions"], e["rewards"], e["observations"][1:], e["terminations"]])
        for e in episodes
    )
    return set(map(tuple, np.concatenate(list(tables)).astype(np.float32).tolist()))


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=5))
def test_every_transition_survives_and_none_crosses_an_episodes_end(shapes):
    episodes = [episode(length, seed, dies) for seed, (length, dies) in enumerate(shapes)]
    with tempfile.TemporaryDirectory() as folder:
        for path in write_minari(Path(folder, "set"), episodes), write_d4rl(Path(folder, "set.hdf5"), episodes):
            logs = load(path)
            assert held(logs) == transitions(episodes)
            assert logs.returns.tolist() == pytest.approx([own["rewards"].sum() for own in episodes], abs=1e-5)
            assert np.array_equal(logs.observations[logs.first_rows], [own["observations"][0] for own in episodes])


def test_d4rl_rows_that_are_shuffled_or_lack_timeouts_keep_their_own_next_observations(tmp_path):
    episodes, order = some_episodes(), np.random.default_rng(0).permutation(68)
    assert held(load(write_d4rl(tmp_path / "a.hdf5", episodes, order=order))) == transitions(episodes)
    assert held(load(write_d4rl(tmp_path / "b.hdf5", episodes, without=["timeouts"]))) == transitions(episodes)


def test_without_next_observations_a_death_is_kept_and_the_step_before_a_time_limit_is_not(tmp_path):
    episodes = [episode(4, 0, dies=True), episode(4, 1)]
    logs = load(write_d4rl(tmp_path / "logs.hdf5", episodes, without=["next_observations"]))
    assert logs.lengths.tolist() == [4, 3]
    assert logs.terminated.nonzero().tolist() == [[3]]
    assert {row for row in held(logs) if not row[-1]} < transitions(episodes)


def spoilt(field, value, step=2):
    own = episode(6)
    own[field][step] = value
    return own


@pytest.mark.parametrize("write", [write_minari, write_d4rl])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (spoilt("observations", np.nan), "observations is nan at step"),
        (spoilt("rewards", np.inf), "rewards is inf at step 2"),
        (spoilt("rewards", 1e300), "rewards is inf at step 2"),
        (spoilt("actions", np.nan), "actions is nan at step 2"),
        (spoilt("actions", 1.5), r"actions\[2, 0\] is 1.5, outside \[-1, 1\]"),
    ],
)
def test_a_bad_value_is_refused_with_its_episode_and_field(write, bad, message, tmp_path):
    with pytest.raises(InputError, match=f"episode 1.*: {message}"):
        load(write(tmp_path / "logs", [episode(3), bad]))


def test_mismatched_shapes_and_missing_fields_are_refused(tmp_path):
    short = episode(6, observations=np.zeros((6, 2), np.float32))
    with pytest.raises(InputError, match=r"episode 1: observations has shape \(6, 2\), not \(7, 2\)"):
        load(write_minari(tmp_path / "set", [episode(3), short]))
    with pytest.raises(InputError, match=r"actions has shape \(6, 2\), and observations has \(5, 2\)"):
        load(write_d4rl(tmp_path / "a.hdf5", [short]))
    with pytest.raises(InputError, match="has no 'rewards'"):
        load(write_d4rl(tmp_path / "b.hdf5", some_episodes(), without=["rewards"]))
    with pytest.raises(InputError, match="cannot be told apart"):
        load(write_d4rl(tmp_path / "c.hdf5", some_episodes(), without=["timeouts", "next_observations"]))


def test_a_file_that_is_cut_off_is_refused(tmp_path):
    folder, file = write_minari(tmp_path / "set", some_episodes()), write_d4rl(tmp_path / "a.hdf5", some_episodes())
    for source, path in (folder, folder / "data/main_data.hdf5"), (file, file):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.raises(InputError, match="cut off"):
            load(source)


@pytest.mark.parametrize(("steps", "message"), [(67, "metadata says"), (69, "metadata says"), (10**12, "needs 1 to")])
def test_metadata_that_does_not_match_the_episodes_is_refused(steps, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(write_minari(tmp_path / "set", some_episodes(), total_steps=steps))


def test_a_set_is_found_by_its_id_its_folder_or_its_files(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    folder = write_minari(tmp_path / "store/lab/made-up-v0", some_episodes())
    for given_as in "lab/made-up-v0", folder, folder / "data", folder / "data/main_data.hdf5":
        assert open_source(given_as).path == folder / "data"
    with pytest.raises(InputError, match="minari download lab/other-v0"):
        open_source("lab/other-v0")


def test_actions_are_scaled_to_their_bounds_and_dict_observations_are_flattened(tmp_path):
    space = gym.spaces.Dict({"at": gym.spaces.Box(-9, 9, (2,)), "gear": gym.spaces.Discrete(3)})
    seen = {"gear": np.array([0, 2, 1]), "at": np.arange(6, dtype=np.float32).reshape(3, 2)}
    own = episode(2, observations=seen, actions=np.float32([[0, 4], [1, 2]]))
    logs = load(write_minari(tmp_path / "set", [own], space, gym.spaces.Box(0, 4, (2,))))
    assert logs.observations.tolist() == [[0, 1, 1, 0, 0], [2, 3, 0, 0, 1], [4, 5, 0, 1, 0]]
    assert logs.actions[:2].tolist() == [[-1, 1], [-0.5, 0]]


def test_a_set_names_its_task_only_if_that_is_the_registered_one_and_imports_nothing(tmp_path, monkeypatch):
    spec = json.loads(gym.spec("Pendulum-v1").to_json())
    specs = {"same": spec, "other": spec | {"kwargs": {"g": 3}}, "own": spec | {"id": "A-v0", "entry_point": "own:A"}}
    folders = [write_minari(tmp_path / name, some_episodes(), env_spec=json.dumps(own)) for name, own in specs.items()]
    assert [open_source(folder).task for folder in folders] == ["Pendulum-v1", None, None]

    (tmp_path / "own.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    metadata = json.loads((file := folders[-1] / "data/metadata.json").read_text())
    file.write_text(json.dumps({key: x for key, x in metadata.items() if not key.endswith("_space")}))
    with pytest.raises(InputError, match="--task"):
        open_source(folders[-1])
    assert "own" not in sys.modules


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_minaris_data_collector_writes_opens(tmp_path, monkeypatch):
    pytest.importorskip("jax", reason="needs jax, as Minari's DataCollector does")
    from minari import DataCollector

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    env, seen = DataCollector(gym.make("Pendulum-v1")), []
    for seed in range(2):
        seen.append(env.reset(seed=seed)[0])
        seen += [env.step(np.float32([1.0]))[0] for _ in range(200)]
    env.create_dataset("pendulum/made-up-v0")
    logs = load("pendulum/made-up-v0")
    assert open_source("pendulum/made-up-v0").task == "Pendulum-v1"
    assert np.array_equal(logs.observations, seen)
    assert logs.actions[:200].unique().tolist() == [0.5] and not logs.terminated.any()


def test_next_observations_of_another_precision_do_not_break_episodes_and_a_nan_is_found_at_its_step(tmp_path):
    episodes = [episode(20, seed, observations=np.random.default_rng(seed).normal(size=(21, 2))) for seed in range(2)]
    with h5py.File(path := write_d4rl(tmp_path / "logs.hdf5", episodes), "a") as file:
        file["next_observations"] = file.pop("next_observations")[:].astype(np.float32)
    assert load(path).lengths.tolist() == [20, 20]
    episodes[1]["observations"][7] = np.nan
    with pytest.raises(InputError, match=r"episode 1 \(rows 20 to 39\): observations is nan at step 7"):
        load(write_d4rl(path, episodes))


def test_reference_scores_hold_only_on_the_task_that_they_were_measured_on(tmp_path):
    scores = {"ref_min_score": -1200, "ref_max_score": -150, "env_spec": gym.spec("Pendulum-v1").to_json()}
    folder = write_minari(tmp_path / "set", some_episodes(), **scores)
    assert [open_source(folder, task).expert_return for task in (None, "Pendulum-v1", "Hopper-v5")] == [
        -150,
        -150,
        None,
    ]
