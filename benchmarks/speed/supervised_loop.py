"""Our supervised loop beside a bare torch loop: the same model, optimiser, batches and number of updates.

Ours also validates, keeps the best weights, logs and writes its checkpoint. The two take turns.
"""

import argparse
import tempfile
import time
from statistics import median

import torch
from torch import nn

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.inputs import InMemory
from smerl.classifiers.method import Rows, TrainingData
from smerl.classifiers.methods.baselines import Erm
from smerl.classifiers.training.models.networks import make_network, make_trunk
from smerl.classifiers.training.trainer import SupervisedTrainer
from smerl.runs.fit import fit
from smerl.runs.folder import RunFolder
from smerl.runs.record import Kind, RunRecord

ROWS, VALIDATION_ROWS, TURNS = 20_000, 4000, 5
CASES = {"mlp, 100 features": ((100,), 1560), "cnn, 28×28": ((1, 28, 28), 250)}


def rows(count: int, shape: tuple[int, ...], device: str) -> Rows:
    y = torch.randint(10, (count,), device=device)
    return Rows(InMemory(torch.randn(count, *shape, device=device)), y, y * 0, y, y * 0)


def ours(config: TrainConfig, data: TrainingData, shape: tuple[int, ...]) -> None:
    trainer = SupervisedTrainer(
        Erm, config, data, lambda *size: make_network(config, lambda: (nn.Identity(), shape), 10, *size), 0
    )
    with tempfile.TemporaryDirectory() as folder:
        record = RunRecord(kind=Kind.SUPERVISED, method="erm", problem="noise", seed=0, config={}, variant="")
        fit(trainer, RunFolder(folder), record, lambda *_: None)


def bare(config: TrainConfig, data: TrainingData, shape: tuple[int, ...], fused: bool) -> None:
    x, y = data.train.x[:], data.train.y
    trunk, width = make_trunk(config, shape)
    model = nn.Sequential(trunk, nn.Linear(width, 10)).to(y.device)
    optimiser = torch.optim.AdamW(model.parameters(), fused=fused or None)
    for batch in torch.randint(len(y), (config.total_steps(len(y)), config.batch_size), device=y.device):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(x[batch]), y[batch])
        loss.backward()
        optimiser.step()
    loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    for name, (shape, steps) in CASES.items():
        data = TrainingData(rows(ROWS, shape, device), rows(VALIDATION_ROWS, shape, device), 10, 10)
        config = TrainConfig(steps=steps)
        contestants = {"smerl": (ours,), "bare": (bare, False), "bare, fused AdamW": (bare, True)}
        seconds: dict[str, list[float]] = {who: [] for who in contestants}
        for _ in range(TURNS):
            for who, (train, *more) in contestants.items():
                start = time.perf_counter()
                train(config, data, shape, *more)
                seconds[who].append(time.perf_counter() - start)
        for who, own in seconds.items():
            ratio = median(a / b for a, b in zip(seconds["smerl"], own, strict=True))
            print(f"{name:18} {who:18} {steps / median(own):7.0f} updates/s   smerl takes {ratio:.2f}× its time")


if __name__ == "__main__":
    main()
