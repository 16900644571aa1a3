"""Our offline methods beside d3rlpy's, with the same logs, settings and one thread: speed, and IQL's score.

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

from smerl.agents.evaluation.rollouts import Act, play, returns_of
from smerl.agents.offline.datasets.dataset import open_source, read_logs
from smerl.agents.offline.datasets.source import LogSource
from smerl.agents.offline.trainer import OfflineTrainer
from smerl.harness.report.statistics import estimate
from smerl.registry import METHODS

TIMED_STEPS = {"bc": 1000, "td3-bc": 500, "iql": 500, "cql": 150}
TURNS, SEEDS, EPISODES, SCORED_STEPS = 3, (20, 21, 22), 20, 25_000


def write_for_peer(source: LogSource, path: Path) -> None:
    """Without each episode's last observation, for which d3rlpy has no place."""
    logs = read_logs(source)
    rows = torch.cat([first + torch.arange(steps) for first, steps in zip(logs.first_rows, logs.lengths, strict=True)])
    terminals, last = logs.terminated[rows].numpy(), np.isin(np.arange(len(rows)), logs.ends.numpy() - 1)
    columns = {name: getattr(logs, name)[rows].numpy() for name in ("observations", "actions", "rewards")}
    np.savez(path, **columns, terminals=terminals, timeouts=last & ~terminals)


def ours(source: LogSource, method: str, seed: int, **settings: int) -> tuple[float, Act]:
    kind = METHODS[method]
    trainer = OfflineTrainer(kind, kind.Config(**settings), source, seed, torch.device("cpu"))
    start = time.process_time()
    while trainer.spent < trainer.budget:
        trainer.advance()
    return trainer.spent / (time.process_time() - start), trainer.policies().act


def theirs(python: Path, logs: Path, method: str, seed: int, **settings: int) -> tuple[float, Act]:
    config, saved = json.dumps(asdict(METHODS[method].Config(**settings))), logs.with_name("policy.pt")
    command = [python, Path(__file__).with_name("d3rlpy_side.py"), logs, method, config, str(seed), saved]
    rate, policy = float(subprocess.check_output(command).split()[-1]), torch.jit.load(saved)
    return rate, lambda seen, _: policy(torch.tensor(seen, dtype=torch.float32)).numpy()


def score(source: LogSource, act: Act) -> float:
    assert source.task and source.random_return is not None and source.expert_return is not None
    found = returns_of(play(source.task, (), act, 1, range(10**6, 10**6 + EPISODES))).mean()
    return 100 * (found - source.random_return) / (source.expert_return - source.random_return)


def main(python: tyro.conf.Positional[Path], data: tyro.conf.Positional[Path]) -> None:
    """`data` is from smerl collect, on a task whose actions lie in ±1."""
    torch.set_num_threads(1)
    source = open_source(data)
    with tempfile.TemporaryDirectory() as folder:
        write_for_peer(source, logs := Path(folder) / "logs.npz")
        for method, steps in TIMED_STEPS.items():
            turns = [
                (ours(source, method, 0, steps=steps)[0], theirs(python, logs, method, 0, steps=steps)[0])
                for _ in range(TURNS)
            ]
            (own, peer), ratio = np.median(turns, axis=0), median(a / b for a, b in turns)
            print(f"{method:7} {own:5.0f} updates/s, d3rlpy {peer:4.0f}: {ratio:.1f}×", flush=True)
        for name, train in [
            ("smerl", lambda s: ours(source, "iql", s, steps=SCORED_STEPS)),
            ("d3rlpy", lambda s: theirs(python, logs, "iql", s, steps=SCORED_STEPS)),
        ]:
            scores = [score(source, train(seed)[1]) for seed in SEEDS]
            print(f"IQL by {name}: {estimate(scores).text(1)}; by seed", *(f"{x:.1f}" for x in scores), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
