"""Memory taken by loading ten million transitions, over their raw size. Each load has a process of its own.

Raw is what a Minari set holds: each observation once, with an action, a reward and two flags. Linux only.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

EPISODES, STEPS, FEATURES, MOTORS = 10_000, 1000, 17, 6
RAW_BYTES = EPISODES * STEPS * (4 * (FEATURES + MOTORS + 1) + 2)

LOAD = """
import sys, time, minari, torch
from smerl.agents.offline.methods.bc import Bc
from smerl.agents.offline.datasets.dataset import open_source
from smerl.agents.offline.trainer import OfflineTrainer

def held(field):
    return 1024 * int(open("/proc/self/status").read().partition(field + ":")[2].split()[0])

before, start = held("VmRSS"), time.process_time()
OfflineTrainer(Bc, Bc.Config(), open_source(sys.argv[1]), 0, torch.device("cpu")).advance()
print(held("VmHWM") - before, before, time.process_time() - start)
"""


def write(folder: Path) -> dict[str, Path]:
    rng, last = np.random.default_rng(0), np.arange(STEPS) == STEPS - 1
    seen, done = rng.random((STEPS + 1, FEATURES), np.float32), rng.random((STEPS, MOTORS), np.float32)
    steps = {"actions": done, "rewards": rng.random(STEPS, np.float32)}
    spaces = gym.spaces.Box(-np.inf, np.inf, (FEATURES,)), gym.spaces.Box(-1, 1, (MOTORS,))
    (folder / "set").mkdir()
    storage = MinariStorage.new(folder / "set" / "data", *spaces)
    episode = {"observations": seen, "terminations": last & False, "truncations": last, "infos": {}}
    storage.update_episodes(EpisodeBuffer(**episode, **steps) for _ in range(EPISODES))
    storage.update_metadata({"dataset_id": "large-v0", "minari_version": "0.6.0"})
    rows = {"observations": seen[:-1], "next_observations": seen[1:], "terminals": last & False, "timeouts": last}
    with h5py.File(folder / "logs.hdf5", "w") as file:
        for name, values in (rows | steps).items():
            file[name] = np.concatenate([values] * EPISODES)
    return {"Minari": folder / "set", "D4RL": folder / "logs.hdf5"}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write(Path(folder)).items():
            added, libraries, seconds = map(float, subprocess.check_output([sys.executable, "-c", LOAD, path]).split())
            print(
                f"{name:7} {added / RAW_BYTES:.2f}× the raw {RAW_BYTES / 1e9:.2f} GB, in {seconds:.0f} s; "
                f"{(added + libraries) / RAW_BYTES:.2f}× with the libraries"
            )


if __name__ == "__main__":
    main()
