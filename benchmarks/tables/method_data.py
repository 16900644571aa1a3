"""The problems of `method_claims.py` that are not built in. Each writes its data to a folder, and returns its flags."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import interpolate

from smerl.classifiers.data.builtin import downloads
from smerl.classifiers.data.builtin.downloads import Images

DATA = Path(os.environ.get("SMERL_DATA", ""))
Flags = dict[str, Any]


def _saved(folder: Path, **parts: Images) -> Path:
    arrays = {f"{name}_{part}": x for part, images in parts.items() for name, x in images._asdict().items()}
    np.savez(folder / "digits.npz", **arrays)
    return folder / "digits.npz"


def few_labels(folder: Path) -> Flags:
    """MNIST with ten training and ten validation images of each digit, and 20,000 unlabelled ones."""
    train, test = downloads.mnist()
    first = np.stack([(train.y == digit).nonzero()[0][:20] for digit in range(10)])
    data = _saved(folder, train=train.take(first[:, :10].ravel()), val=train.take(first[:, 10:].ravel()), test=test)
    return {"data": data, "target": train.x[-20_000:]}


def rare_digits(folder: Path) -> Flags:
    """MNIST at 16×16, among which one image in a hundred is from USPS. Other USPS images are target and test."""
    (mnist, _), (usps, test) = downloads.mnist(), downloads.usps()
    small = interpolate(torch.tensor(mnist.x[:29_700]).float(), 16, mode="area").round().byte().numpy()
    x, y = np.concatenate([small, usps.x[:300]]), np.concatenate([mnist.y[:29_700], usps.y[:300]])
    return {"data": _saved(folder, train=Images(x, y), test=test), "target": usps.x[300:3300]}


def office_cameras(folder: Path) -> Flags:
    """Office-Caltech-10's objects in two classes of five. In the source, the camera gives the class away.

    One class is all shop photographs there, and the other all webcam ones. The target has both of each, and
    all its images are given without labels.
    """
    paths = sorted(path.resolve() for path in (DATA / "natural/office").glob("*/*/*"))
    rows = pd.DataFrame({"image": map(str, paths), "camera": [path.parts[-3] for path in paths]})
    rows["label"] = pd.factorize(np.array([path.parts[-2] for path in paths]))[0] % 2
    rows["part"] = np.where(np.random.default_rng(0).random(len(rows)) < 0.5, "source", "target")
    rows = rows[(rows.part == "target") | ((rows.camera == "webcam") == rows.label)]
    rows.to_csv(folder / "photographs.csv", index=False)
    rows.loc[rows.part == "target", ["image"]].to_csv(folder / "target.csv", index=False)
    roles = {"group": "camera", "drop": ["camera"], "domain": "part", "hold_out": ["target"]}
    return {"data": folder / "photographs.csv", "target": folder / "target.csv", **roles}


def stamped_cifar(folder: Path) -> Flags:
    """CIFAR-10's cars and trucks under a small red or green square, whose colour gives the class away in the source."""
    images = downloads.cifar()[0]
    x, y = images.take(np.isin(images.y, (1, 9))).take(slice(2000))
    rng, y = np.random.default_rng(0), (y == 9).astype(int)
    is_source = rng.random(len(y)) < 0.4
    colour, x = np.where(is_source, y, rng.integers(2, size=len(y))), x.copy()
    x[..., 4:12, 4:12] = 255 * np.eye(3, dtype=np.uint8)[colour, :, None, None]
    np.savez(folder / "stamped.npz", x=x, y=y, group=colour, domain=np.where(is_source, "source", "target"))
    return {"data": folder / "stamped.npz", "hold_out": ["target"]}


def concrete_with_ash(folder: Path) -> Flags:
    """The strength of concrete. The source's mixes have no fly ash, and the target's have some."""
    rows = pd.read_csv(DATA / "natural/concrete.csv")
    rows.assign(part=np.where(rows.ash > 0, "target", "source")).to_csv(folder / "concrete.csv", index=False)
    return {"data": folder / "concrete.csv", "label": "strength", "domain": "part", "hold_out": ["target"]}
