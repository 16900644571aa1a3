"""Building the built-in problems, whose training, validation, test, unlabelled and probe rows are fixed.

No image is in two of them, except that a test image is scored both unshifted and shifted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from smerl.classifiers.data.builtin import downloads
from smerl.classifiers.data.builtin.downloads import Images
from smerl.classifiers.data.examples import Arrays, Examples, Problem, ProblemShift, WorldData
from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.problems import problem_from_rows, read_rows
from smerl.classifiers.data.sources import Reader, concat
from smerl.classifiers.data.spec import DataSpec
from smerl.errors import InputError, unknown

Paint = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""A function of images, their attributes (0 or 1) and their part's number, which draws the attribute on them."""

TRAIN, VALIDATION, TARGET, PROBE, TEST = range(5)
DIGITS = list(map(str, range(10)))
HEART_COLUMNS = tuple("age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num".split())  # noqa: SIM905
ANGLES = ("0", "15", "30", "45", "60", "75")
KANA = [f"kana {sound}" for sound in ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")]
HALVES, COLOURS = ["0-4", "5-9"], ["red", "green"]


def _split(images: Images, *sizes: int) -> list[Images]:
    """Shuffle the images, and cut them into parts of these sizes and a rest."""
    order = np.random.default_rng(0).permutation(len(images.y))
    return [images.take(rows) for rows in np.split(order, np.cumsum(sizes))]


def _examples(images: Images, classes: Sequence[str] = DIGITS, domain: str | None = None) -> Examples:
    domains = Names.constant(len(images.y), domain) if domain else None
    return Examples(Arrays.of(images.x), Names(images.y.astype(int), list(classes)), domain=domains)


@dataclass(frozen=True)
class Shortcut:
    """Two classes, and an attribute that agrees with the class in a chosen share of rows."""

    parts: Sequence[Images]
    paint: Paint
    classes: Sequence[str]
    attributes: Sequence[str]

    def examples(self, part: int, correlation: float) -> Examples:
        x, y = self.parts[part]
        attribute = y.astype(int)
        for rows in ((y == 0).nonzero()[0], (y == 1).nonzero()[0]):
            attribute[np.random.default_rng(part).permutation(rows)[: round((1 - correlation) * len(rows))]] ^= 1
        examples = _examples(Images(self.paint(x, attribute, part), y), self.classes)
        return replace(examples, attribute=Names(attribute, list(self.attributes)))

    def sweep(self, level: float) -> dict[str, ProblemShift]:
        def world(correlation: float) -> WorldData:
            return WorldData(self.examples(PROBE, correlation), self.examples(TEST, correlation))

        return {"correlation": ProblemShift(world, (level,), "share of rows whose shortcut agrees with the label")}

    def problem(self, spec: DataSpec) -> Problem:
        assert spec.correlation is not None and spec.target_correlation is not None
        train, validation, test = (self.examples(part, spec.correlation) for part in (TRAIN, VALIDATION, TEST))
        return Problem(train, validation, test, self.examples(TARGET, spec.target_correlation).inputs, self.sweep(0.5))


def _colour(x: np.ndarray, attribute: np.ndarray, part: int) -> np.ndarray:
    return x * np.eye(2, dtype=np.uint8)[attribute, :, None, None]


def toy(spec: DataSpec) -> Problem:
    rng = np.random.default_rng(0)
    points = [rng.uniform(-1, 1, (count, 2)).astype(np.float32) for count in (500, 200, 5000, 1000, 2000)]

    def paint(x: np.ndarray, attribute: np.ndarray, part: int) -> np.ndarray:
        return np.column_stack([x[:, 0], np.abs(x[:, 1]) * (1 - 2 * attribute)]).astype(np.float32)

    return Shortcut([Images(x, x[:, 0] > 0) for x in points], paint, ["left", "right"], ["up", "down"]).problem(spec)


def colored_digits(spec: DataSpec) -> Problem:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = Images((digits.images[:, None] * 255 / 16).round().astype(np.uint8), digits.target >= 5)
    return Shortcut(_split(images, 700, 100, 500, 100), _colour, HALVES, COLOURS).problem(spec)


def correlated_mnist(spec: DataSpec) -> Problem:
    train, test = (Images(_resized(x, 14), y >= 5) for x, y in downloads.mnist())
    return Shortcut([*_split(train, 35_000, 5000, 19_000), test], _colour, HALVES, COLOURS).problem(spec)


def shortcut_mnist(spec: DataSpec) -> Problem:

    def paint(x: np.ndarray, attribute: np.ndarray, part: int) -> np.ndarray:
        x = x.copy()
        x[:, 0, 0, 0] = 255 * attribute
        return x

    train, test = (Images(x, y == 9).take(np.isin(y, (4, 9))) for x, y in downloads.mnist())
    return Shortcut([*_split(train, 6000, 1000, 3800), test], paint, ["4", "9"], ["dark", "lit"]).problem(spec)


def dominoes(spec: DataSpec) -> Problem:
    train, test = (Images(x, y == 9).take(np.isin(y, (1, 9))) for x, y in downloads.cifar())
    vehicles = [*_split(train, *(round(share * len(train.y)) for share in (0.5, 0.1, 0.35))), test]
    train, test = (images.take(images.y < 2) for images in downloads.mnist())
    digits = [*_split(train, 6000, 1500, 4000), test]

    def paint(x: np.ndarray, attribute: np.ndarray, part: int) -> np.ndarray:
        top = np.zeros_like(x)
        for digit in (0, 1):
            pool = digits[part].x[digits[part].y == digit]
            top[attribute == digit, :, 2:-2, 2:-2] = pool[np.arange((attribute == digit).sum()) % len(pool)]
        return np.concatenate([top, x], axis=2)

    problem = Shortcut(vehicles, paint, ["car", "truck"], ["0", "1"]).problem(spec)
    return _noting_copy(problem, "CIFAR-10", downloads.cifar_copy())


def _noting_copy(problem: Problem, name: str, copy: Path | None) -> Problem:
    if copy:
        problem.notes.append(f"{name} is the local copy {copy.name}, not the publisher's file.")
    return problem


def framed_cifar(spec: DataSpec) -> Problem:

    def paint(x: np.ndarray, attribute: np.ndarray, part: int) -> np.ndarray:
        framed = np.broadcast_to(255 * np.eye(3, dtype=np.uint8)[attribute, :, None, None], x.shape).copy()
        framed[..., 1:-1, 1:-1] = x[..., 1:-1, 1:-1]
        return framed

    train, test = (Images(x, np.isin(y, (0, 1, 8, 9))) for x, y in downloads.cifar())
    parts = [*_split(train, *(round(share * len(train.y)) for share in (0.7, 0.1, 0.1))), test]
    problem = Shortcut(parts, paint, ["animal", "vehicle"], COLOURS).problem(spec)
    return _noting_copy(problem, "CIFAR-10", downloads.cifar_copy())


def colored_mnist(spec: DataSpec) -> Problem:
    """IRM's Colored MNIST: a quarter of the labels are flipped, and the colour's meaning reverses at test time."""
    rng = np.random.default_rng(0)
    train, spare = (Images(x[..., ::2, ::2], (y >= 5) ^ (rng.random(len(y)) < 0.25)) for x, y in downloads.mnist())
    validation, target, probe, inside = _split(spare, 3000, 3000, 1000)
    shifted = Shortcut([train, validation, target, probe, train.take(slice(50_000, None))], _colour, HALVES, COLOURS)

    def domains(images: Images) -> Examples:
        parts = []
        for half, level in zip(_split(images, len(images.y) // 2), (0.8, 0.9), strict=True):
            part = replace(shifted, parts=[half]).examples(0, level if spec.correlation is None else spec.correlation)
            parts.append(replace(part, domain=Names.constant(len(part), f"{level:.0%}")))
        return concat(parts)

    parts = domains(train.take(slice(50_000))), domains(validation), domains(inside)
    return Problem(*parts, shifted.examples(TARGET, 0.1).inputs, shifted.sweep(0.1))


def _resized(x: np.ndarray, side: int) -> np.ndarray:
    return functional.interpolate(torch.tensor(x).float(), side, mode="bilinear").round().byte().numpy()


def _rotated(images: Images, degrees: float) -> Images:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    x = torch.tensor(images.x).float().transpose(0, 1)  # as the channels of one image, they share one grid
    grid = functional.affine_grid(torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]]).float(), list(x.shape), False)
    return Images(functional.grid_sample(x, grid, align_corners=False).transpose(0, 1).round().byte().numpy(), images.y)


def _rotations(probe: Images, test: Images, *levels: float) -> dict[str, ProblemShift]:
    def world(degrees: float) -> WorldData:
        return WorldData(_examples(_rotated(probe, degrees)), _examples(_rotated(test, degrees)))

    return {"rotation": ProblemShift(world, levels, "degrees")}


def mnist(spec: DataSpec) -> Problem:
    train, test = downloads.mnist()
    validation, probe, train = _split(train, 5000, 1000)
    return Problem(_examples(train), _examples(validation), _examples(test), None, _rotations(probe, test, 15, 30, 45))


def rotated_mnist(spec: DataSpec) -> Problem:
    if misspelt := [name for name in spec.hold_out if name not in ANGLES]:
        raise unknown("domain", misspelt[0], ANGLES)
    if len(spec.hold_out) > 1:
        raise InputError("rotated-mnist holds out one domain at a time.")
    kept = [angle for angle in ANGLES if angle not in spec.hold_out]

    def domains(images: Images) -> Examples:
        parts = zip(kept, _split(images, *[len(images.y) // len(kept)] * (len(kept) - 1)), strict=True)
        return concat([_examples(_rotated(part, int(angle)), domain=angle) for angle, part in parts])

    train, test = downloads.mnist()
    validation, target, probe, train = _split(train, 5000, 9000, 1000)
    problem = Problem(domains(train), domains(validation), domains(test))
    for angle in map(int, spec.hold_out):
        problem = replace(problem, target=Arrays.of(_rotated(target, angle).x), shifts=_rotations(probe, test, angle))
    return problem


def mnist_usps(spec: DataSpec) -> Problem:
    train, test = downloads.mnist()
    validation, train = _split(train, 5000)
    pool, scored = (Images(_resized(x, 28), y) for x, y in downloads.usps())
    probe, target = _split(pool, 1000)
    shifts = {"usps": ProblemShift(lambda _: WorldData(_examples(probe), _examples(scored)))}
    return Problem(_examples(train), _examples(validation), _examples(test), Arrays.of(target.x), shifts)


def characters(spec: DataSpec) -> Problem:
    (digits, spare), kana = downloads.mnist(), downloads.kmnist()
    parts: list[list[Examples]] = []
    for number in range(20):
        if number < 10:
            x, test = digits.x[digits.y == number], spare.x[spare.y == number]
        else:
            x = test = kana.x[kana.y == number - 10]
        unit = 800 if number in (2, 5) else 100  # KMNIST's test part has too few for the two largest classes
        images = x[: 6 * unit], x[6 * unit : 7 * unit], test[-300:]
        parts.append([_examples(Images(part, np.full(len(part), number)), DIGITS + KANA) for part in images])
    train, validation, test = (concat(by_class) for by_class in zip(*parts, strict=True))
    return _noting_copy(Problem(train, validation, test), "KMNIST", downloads.kmnist_copy())


def heart(spec: DataSpec) -> Problem:
    files = downloads.heart()
    classes = {"0": "healthy", **dict.fromkeys("1234", "ill")}
    spec = replace(spec, columns=HEART_COLUMNS, label="num", rename=classes, missing=("chol=0", "trestbps=0"))
    return problem_from_rows(read_rows(list(files.values()), Reader(spec), list(files)))
