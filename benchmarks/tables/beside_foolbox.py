"""Our PGD beside foolbox's, on the same models and 1,000 digits: L∞ 0.3, 40 steps of one size, one random start.

smerl run classifiers/attacks.toml --out attacks && python benchmarks/tables/beside_foolbox.py attacks/runs/*
"""

import time
from pathlib import Path

import foolbox
import torch
import tyro
from torch import nn

import smerl
from smerl.classifiers.data.examples import WorldData
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.shifts.attacks import Pgd

RADIUS, STEPS = 0.3, 40


def main(runs: tyro.conf.Positional[list[Path]]) -> None:
    torch.set_num_threads(1)
    test = DataRequest("mnist", {}).load()[0].test.some(Pgd.rows)
    labels = torch.tensor(test.labels.codes)
    for run in runs:
        heads, start = smerl.load(run), time.process_time()
        ours = Pgd(size=RADIUS, steps=STEPS).shifted(WorldData(test.some(1), test), heads, 0).score.inputs.inputs[:]
        middle, model = time.process_time(), nn.Sequential(heads.network, nn.Flatten(0, 1)).eval()
        torch.manual_seed(0)
        attack = foolbox.attacks.LinfPGD(rel_stepsize=2.5 / STEPS, steps=STEPS)
        wrapped = foolbox.PyTorchModel(model, (0, 1), "cpu")
        parts = zip(heads.preparation.pixels(test.inputs)[:].split(256), labels.split(256), strict=True)
        theirs = torch.cat([attack(wrapped, *part, epsilons=RADIUS)[1] for part in parts])
        ratio = (middle - start) / (time.process_time() - middle)
        left = [100 * (model(x).argmax(1) == labels).float().mean() for x in (ours, theirs)]
        print(f"{run.name}: {left[0]:.1f}% right under ours, in {ratio:.2f}× the time; {left[1]:.1f}% under foolbox's.")


if __name__ == "__main__":
    tyro.cli(main)
