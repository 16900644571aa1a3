"""A problem with a long tail, or a nuisance; and a world whose class mix has changed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Examples, Problem, ProblemShift, Raw, WorldData
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.table import Table
from smerl.classifiers.shifts.nuisances import NUISANCES, varied
from smerl.classifiers.training.preprocessing import Preparation
from smerl.errors import InputError


def thinned(examples: Examples, classes: Sequence[str], shares: np.ndarray, seed: int) -> Examples:
    """Keep its share of each class's rows, and at least one. A smaller share keeps some of the same rows."""
    codes = examples.labels.among(classes).codes
    sizes = np.bincount(codes, minlength=len(classes))
    order = np.lexsort((np.random.default_rng(seed).random(len(codes)), codes))
    rank = np.arange(len(codes)) - (sizes.cumsum() - sizes)[codes[order]]
    kept = np.maximum(1, np.round(sizes * np.pad(shares, (0, len(sizes) - len(shares)), constant_values=1)))
    return examples.take(np.sort(order[rank < kept[codes[order]]]))


def long_tailed(problem: Problem, ratio: float, seed: int) -> Problem:
    """Thin the training and validation rows by Zipf's law, from the largest class down to 1/`ratio` of it."""
    classes = problem.train.labels.present()
    sizes = np.bincount(problem.train.labels.among(classes).codes)
    ranks = 1 + np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes)).argsort()
    shares = np.minimum(1, sizes.max() * ratio ** -(np.log(ranks) / np.log(max(2, len(sizes)))) / sizes)
    train, validation = (thinned(part, classes, shares, seed) for part in (problem.train, problem.validation))
    return replace(problem, train=train, validation=validation)


def label_shifted(world: WorldData, classes: Sequence[str], ratio: float, seed: int) -> WorldData:
    """Thin the classes evenly on a log scale, in an order that `seed` draws. A `ratio` under 1 reverses it."""
    weights = ratio ** -np.random.default_rng(seed).permutation(np.linspace(0, 1, len(classes)))
    return WorldData(*(thinned(part, classes, weights / weights.max(), seed) for part in (world.probe, world.score)))


def with_nuisance(problem: Problem, spec: DataSpec, config: TrainConfig | None = None) -> Problem:
    """Apply the nuisance in `spec` to all of `problem`. Each image keeps one draw, unless `spec` asks to redraw."""
    nuisance = NUISANCES[str(spec.nuisance)]
    preparation = image_preparation(problem.train.inputs, spec, "--nuisance", config)

    def raw(inputs: Raw, part: int | None) -> Raw:
        return varied(preparation.pixels(inputs), nuisance, None if part is None else [spec.split_seed, part])

    def changed(examples: Examples, part: int | None) -> Examples:
        return replace(examples, inputs=raw(examples.inputs, part))

    def world(shift: ProblemShift, level: float) -> WorldData:
        clean = shift.world(level)
        return WorldData(changed(clean.probe, 4), changed(clean.score, 5))

    return replace(
        problem,
        train=changed(problem.train, None if spec.redraw_nuisance else 0),
        validation=changed(problem.validation, 1),
        test=changed(problem.test, 2),
        target=None if problem.target is None else raw(problem.target, 3),
        shifts={name: replace(shift, world=partial(world, shift)) for name, shift in problem.shifts.items()},
    )


def image_preparation(raw: Raw, spec: DataSpec, what: str, config: TrainConfig | None = None) -> Preparation:
    if isinstance(raw, Table) or (preparation := Preparation.fit(raw, spec, config or TrainConfig())).divisor != 255:
        raise InputError(f"{what} is for images: files, or arrays of bytes.")
    return preparation
