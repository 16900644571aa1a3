"""Small supervised data, and a model and a method of a user's own."""

import csv
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.special import log_softmax
from torch import nn

import smerl
from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.inputs import InMemory
from smerl.classifiers.method import Batch, Method, Rows, TrainingData
from smerl.classifiers.training.models.networks import make_network
from smerl.registry import METHODS

FAST = {"hidden": (16,), "steps": 60, "learning_rate": 0.01, "batch_size": 32, "progress": False, "device": "cpu"}


def train(method="erm", out="run", **settings):
    first = {"first_steps": 15} if method in ("jtt", "rfc", "importance-weighting") else {}
    return smerl.train(method, out=out, **FAST | first | settings)


def weights(heads):
    return torch.cat([tensor.flatten().cpu() for tensor in heads.network.state_dict().values()])


def patients(count=240, correlation=1.0, seed=0, classes=("well", "ill")):
    """Columns in which `marker` decides the label, and `scanner` is a shortcut."""
    rng = np.random.default_rng(seed)
    ill = rng.random(count) < 0.5
    scanner = ill ^ (rng.random(count) >= correlation)
    return {
        "marker": np.round(np.where(ill, 1, -1) * rng.uniform(0.1, 2, count), 2).tolist(),
        "scanner": np.where(scanner, "new", "old").tolist(),
        "noise": np.round(rng.normal(size=count), 2).tolist(),
        "state": [classes[int(x)] for x in ill],
    }


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def write_table(path, columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return str(path)


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def picture(path, bright, seed=0, size=(12, 10)):
    pixels = np.random.default_rng(seed).integers(0, 60, (size[1], size[0], 3)) + 150 * bright
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def photos(folder="photos", count=20):
    for number in range(count):
        picture(f"{folder}/day/{number}.png", 1, number)
        picture(f"{folder}/night/{number}.JPG", 0, number)
    return folder


def bars(count=300, seed=0):
    """Grey images as bytes, with an upright or a level bar, and which of the two."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 80, (count, 1, 8, 8)), np.arange(count) % 2
    x[y == 0, :, 3:5] += 150
    x[y == 1, :, :, 3:5] += 150
    return x.astype(np.uint8), y


def metric(rows, name, shift="none", selector="blind"):
    """Its values in a results table, by level."""
    return {row.level: row.value for row in rows if (row.metric, row.shift, row.selector) == (name, shift, selector)}


def tensors(count=200, device="cpu"):
    """Training data with two classes, two attributes and a target."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(count, 3, generator=generator)
    y, attribute = (x[:, 0] > 0).long(), (x[:, 1] + x[:, 0] > 0).long()
    rows = Rows(InMemory(x.to(device)), *(ids.to(device) for ids in (y, attribute, 2 * y + attribute, attribute)))
    return TrainingData(rows, rows, 2, 4, InMemory(x.flip(1).to(device)), rows, InMemory(3 * x.to(device)))


def networks(config, classes=2, device="cpu"):
    return lambda *size: make_network(config, lambda: (nn.Identity(), [3]), classes, *size).to(device)


DATA = tensors()
BATCH = Batch(DATA.train, torch.arange(40))


def made(name, data=DATA, **settings):
    torch.manual_seed(0)
    kind = METHODS[name]
    config = kind.Config(**{"hidden": (5,)} | settings)
    return kind(config, data, networks(config))


def logits(network, x):
    return network(x).detach().double().numpy()


def nll(own, y):
    return -log_softmax(own, -1)[np.arange(len(y)), y]


def normalised_trunk(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.ReLU())


def attending_trunk(shape):
    layer = nn.TransformerEncoderLayer(4, 1, 8, dropout=0, batch_first=True)
    return nn.Sequential(nn.Linear(shape[0], 8), nn.Unflatten(1, (2, 4)), layer, nn.Flatten())


class Squared(Method[TrainConfig]):
    """Minimises the squared loss."""

    def loss(self, batch):
        return self.losses(batch).square().mean()


def stop_at(step):
    def report(label, done, total, note=""):
        if done >= step:
            raise KeyboardInterrupt

    return report


def strokes(sizes=(120, 24, 8), seed=0):
    """Grey images as bytes with a level, an upright or a slanted stroke, so many of each."""
    rng, y = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    shapes = np.zeros((3, 1, 8, 10))
    shapes[0, 0, 4], shapes[1, 0, :, 4], shapes[2, 0] = 1, 1, np.eye(8, 10)
    return (shapes[y] * rng.integers(200, 256, (len(y), 1, 1, 1))).astype(np.uint8), y
