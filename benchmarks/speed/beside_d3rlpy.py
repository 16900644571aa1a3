"""The speed of our offline methods beside d3rlpy's, with the same logs, settings and one thread.

d3rlpy pins another Gymnasium, so it needs an environment of its own:

    python -m venv /tmp/d3rlpy && /tmp/d3rlpy/bin/pip install d3rlpy==2.8.1 torch==2.13.0
    python benchmarks/speed/beside_d3rlpy.py /tmp/d3rlpy/bin/python logs/hopper-mixed
"""

import json
import subprocess
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from statistics import median

import numpy as np
import torch
import tyro

from smerl.agents.evaluation.rollouts import Act
from smerl.agents.offline.datasets.dataset import open_source, read_logs
from smerl.agents.offline.datasets.source import LogSource
from smerl.agents.offline.trainer import OfflineTrainer
from smerl.registry import METHODS

TIMED_STEPS = {"bc": 1000, "td3-bc": 500, "iql": 500, "cql": 150}
TURNS = 3


def write_for_peer(source: LogSource, path: Path) -> None:
    """Without each episode's last observation, for which d3rlpy has no place."""
    logs = read_logs(source)
    rows = torch.cat([first + torch.arange(steps) for first, steps in zip(logs.first_rows, logs.lengths, strict=True)])
    terminals, last = logs.terminated[rows].numpy(), np.isin(np.arange(len(rows)), logs.ends.numpy() - 1)
    columns = {name: getattr(logs, name)[rows].numpy() for name in ("observations", "actions", "rewards")}
    np.savez(path, **columns, terminals=terminals, timeouts=last & ~terminals)


def ours(source: LogSource, method: str, steps: int) -> float:
    kind = METHODS[method]
    trainer = OfflineTrainer(kind, kind.Config(steps=steps), source, 0, torch.device("cpu"))
    start = time.process_time()
    while trainer.spent < trainer.budget:
        trainer.advance()
    return trainer.spent / (time.process_time() - start)


def theirs(python: Path, logs: Path, method: str, seed: int, **settings: int) -> tuple[float, Act]:
    config, saved = json.dumps(asdict(METHODS[method].Config(**settings))), logs.with_name("policy.pt")
    command = [python, Path(__file__).with_name("d3rlpy_side.py"), logs, method, config, str(seed), saved]
    rate, policy = float(subprocess.check_output(command).split()[-1]), torch.jit.load(saved)
    return rate, lambda seen, _: policy(torch.tensor(seen, dtype=torch.float32)).numpy()


def main(python: tyro.conf.Positional[Path], data: tyro.conf.Positional[Path]) -> None:
    """`data` is from smerl collect, on a task whose actions lie in ±1."""
    torch.set_num_threads(1)
    source = open_source(data)
    with tempfile.TemporaryDirectory() as folder:
        write_for_peer(source, logs := Path(folder) / "logs.npz")
        for method, steps in TIMED_STEPS.items():
            turns = [
                (ours(source, method, steps), theirs(python, logs, method, 0, steps=steps)[0]) for _ in range(TURNS)
            ]
            (own, peer), ratio = np.median(turns, axis=0), median(a / b for a, b in turns)
            print(f"{method:7} {own:5.0f} updates/s, d3rlpy {peer:4.0f}: {ratio:.1f}×", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
