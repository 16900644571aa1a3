"""Small logs, as D4RL files and as Minari data sets."""

import gymnasium as gym
import h5py
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from smerl.agents.offline.datasets.dataset import open_source, read_logs

SEEN, ACTIONS = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(-1, 1, (2,))
SMALL = {"hidden": (16, 16), "batch_size": 32, "progress": False, "device": "cpu"}


def episode(length, seed=0, dies=False, **changes):
    rng, last = np.random.default_rng(seed), np.arange(length) == length - 1
    return {
        "observations": rng.normal(size=(length + 1, 2)).astype(np.float32),
        "actions": rng.uniform(-1, 1, (length, 2)).astype(np.float32),
        "rewards": rng.normal(size=length),
        "terminations": last & dies,
        "truncations": last & (not dies),
    } | changes


def some_episodes():
    return [episode(5 + number, number, dies=number % 2 == 0) for number in range(8)]


def write_minari(folder, episodes, observations=SEEN, actions=ACTIONS, **metadata):
    folder.mkdir(parents=True)
    storage = MinariStorage.new(folder / "data", observations, actions)
    storage.update_episodes(EpisodeBuffer(**own, infos={}) for own in episodes)
    storage.update_metadata({"dataset_id": "made-up-v0", "minari_version": "0.6.0"} | metadata)
    return folder


def write_d4rl(path, episodes, without=(), order=slice(None)):
    def joined(field, part=slice(None)):
        return np.concatenate([own[field][part] for own in episodes])[order]

    fields = {
        "observations": joined("observations", slice(-1)),
        "next_observations": joined("observations", slice(1, None)),
        "actions": joined("actions"),
        "rewards": joined("rewards"),
        "terminals": joined("terminations"),
        "timeouts": joined("truncations"),
    }
    with h5py.File(path, "w") as file:
        for name in fields.keys() - set(without):
            file[name] = fields[name]
    return path


def load(path, task=None):
    return read_logs(open_source(path, task))
