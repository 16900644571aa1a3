"""SPHInX beside direct optimisation at equal steps, on test digits unlike any that the generator learnt; and AdvIN.

smerl run classifiers/one-shot.toml --out one-shot && python classifiers/inversion.py one-shot/runs/*style-gan*
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import tyro
from scipy.linalg import sqrtm
from torch import Tensor
from torch.nn.functional import avg_pool2d

import smerl
from smerl.api.inverting import Inversions
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.generators.inversion import EDITS, WAYS, psnr
from smerl.harness.report.statistics import estimate

IMAGES, EDITED, INVERTED, SAMPLES = 16, 8, 200, 2000


def as_bytes(x: Tensor) -> np.ndarray:
    return (255 * x).round().byte().numpy()


def frechet(first: Tensor, second: Tensor) -> float:
    """Between Gaussians fitted to two sets of images, at half their resolution."""
    ours, theirs = (avg_pool2d(x, 2).flatten(1).double().numpy() for x in (first, second))
    own, other = (np.cov(x.T) + 1e-6 * np.eye(x.shape[1]) for x in (ours, theirs))
    return float(np.sum((ours.mean(0) - theirs.mean(0)) ** 2) + np.trace(own + other - 2 * sqrtm(own @ other).real))


def figures(run: Path, seed: int) -> Iterator[tuple[str, float]]:
    def invert(x: Tensor, **options: object) -> Inversions:
        return smerl.invert(run, as_bytes(x), seed=seed, progress=False, **options)

    problem = DataRequest("mnist-usps", {}).load()[0]
    usps = problem.shifts["usps"].world(1)
    digits, few, scored = (
        torch.tensor(own.inputs.read(range(len(own)))) / 255
        for own in (problem.test.some(IMAGES, seed), usps.probe.some(INVERTED, seed), usps.score)
    )
    for way in WAYS:
        for name in ("rotate", "translate", "zoom"):
            yield f"PSNR, {name}, {way}", invert(EDITS[name](digits, 1), way=way).psnr.mean()
        yield f"PSNR, half of the pixels, {way}", invert(digits, way=way, mask=0.5).psnr.mean()
        yield f"PSNR, a quarter as many projections, {way}", invert(digits, way=way, compress=0.25).psnr.mean()
    for way in ("sphinx", "styles"):
        yield f"PSNR, turned by an edit, {way}", invert(digits[:EDITED], way=way, edit="rotate").psnr.mean()
    turned = torch.stack([EDITS["rotate"](digits[:EDITED], amount) for amount in np.linspace(0, 1, 5).tolist()])
    yield "PSNR, turned by an edit, the nearest given version", psnr(turned[1::2], turned[:-1:2]).mean()
    torch.manual_seed(seed)
    yield "distance to USPS, the generator", frechet(smerl.load(run).sample(SAMPLES), scored)
    yield "distance to USPS, AdvIN", frechet(torch.tensor(invert(few, samples=SAMPLES).samples), scored)
    yield "distance to USPS, the images that it inverted", frechet(few, scored)


def main(runs: tyro.conf.Positional[list[Path]]) -> None:
    torch.set_num_threads(1)
    found = defaultdict(list)
    for seed, run in enumerate(runs, 20):
        for name, value in figures(run, seed):
            found[name].append(float(value))
    for name, values in sorted(found.items()):
        print(f"{name:60} {estimate(values).text(1)}")


if __name__ == "__main__":
    tyro.cli(main)
