"""What trees, linear models and networks learn from when they are trained side by side, and how they are validated."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import torch
from sklearn.model_selection import GroupKFold
from torch import Tensor, nn

from smerl.classifiers.data.examples import Examples, Problem
from smerl.classifiers.data.inputs import Subset, batches
from smerl.classifiers.data.sources import concat
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.splitting.repeats import copies_in, merge_units
from smerl.classifiers.method import Rows, TrainingData
from smerl.classifiers.training.assembly import prepared_rows, validation_examples
from smerl.classifiers.training.models.networks import Network
from smerl.classifiers.training.models.standardise import Standardise
from smerl.classifiers.training.preprocessing import Preparation

DOMAIN_FOLDS, RANDOM_FOLDS, NEAREST_SHARE = 3, 4, 0.2
FEWEST_TUNING_ROWS = 20
"""On fewer validation rows than this, tuning is mostly noise, and a model keeps its usual setting."""
FEWEST_VALIDATION_ROWS = 300
"""Fewer rows than this are too noisy to validate on, so a smaller table is cross-validated."""
FEWEST_FOLDED_ROWS = 200
"""Below this, even a fold says too little to be worth its time."""


class Fold(NamedTuple):
    """The numbers of the rows to learn from, and of those to validate on."""

    train: np.ndarray
    validation: np.ndarray


class Folds(NamedTuple):
    """A way to validate."""

    description: str
    each: list[Fold]
    are_shifted: bool
    """Whether the rows to validate on come from another place, time or range than those to learn from."""


class Column(NamedTuple):
    """One column of the user's data, among the prepared features."""

    name: str
    kind: str
    """number, category, text, or dense for an encoder's features and for pixels."""
    features: np.ndarray
    """Its features, without the pieces into which a number is cut for networks."""
    span: slice


@dataclass
class Task:
    """A run's training and validation rows, numbered in that order, and all else that its models share."""

    problem: Problem
    spec: DataSpec
    classes: list[str]
    preparation: Preparation
    data: TrainingData
    new_network: Callable[[int, int], Network]
    seed: int
    deadline: float
    learns_test: bool = False
    """Whether the last fit of a tree or linear model takes in the test rows."""

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @property
    def has_pixels(self) -> bool:
        """Whether the inputs are images, or other arrays with a shape, that no encoder has read."""
        return len(self.preparation.shape) > 1 and not self.preparation.source

    @cached_property
    def stem(self) -> Standardise:
        return cast(Standardise, self.new_network(1, 1).members[0].stem)

    @cached_property
    def examples(self) -> Examples:
        return concat([self.problem.train, validation_examples(self.problem, self.classes)])

    @cached_property
    def rows(self) -> Rows:
        return prepared_rows(self.examples, self.problem, self.classes, self.preparation, self.data.train.y.device)

    @cached_property
    def final_rows(self) -> Rows:
        """The rows that trees and linear models learn from once they are tuned."""
        if not self.learns_test:
            return self.rows
        test = self.problem.test
        known = test.take(np.flatnonzero(test.labels.among(self.classes).codes < len(self.classes)))
        examples = concat([self.examples, known]) if len(known) else self.examples
        return prepared_rows(examples, self.problem, self.classes, self.preparation, self.data.train.y.device)

    @cached_property
    def split(self) -> Fold:
        """The run's own split."""
        count = len(self.data.train)
        return Fold(np.arange(count), count + np.arange(len(self.data.validation)))

    @cached_property
    def folds(self) -> Folds:
        """The most honest way to validate that the data allows."""
        train, validation, count = self.problem.train, self.problem.validation, len(self.data.train)
        if len(train.domains()) > 1 and validation.domain and self.spec.split in (None, "domain"):
            folds = _folds(self.rows.domain.cpu().numpy(), DOMAIN_FOLDS)
            return Folds("domains left out of training", [fold for fold in folds if len(fold.train) > count / 3], True)
        if train.time is not None and self.spec.split in (None, "time"):
            return Folds("later rows", [self.split], True)
        if self.spec.split is None and (towards_target := self._towards_target()):
            return towards_target
        is_small = len(self.data.validation) < FEWEST_VALIDATION_ROWS and count >= FEWEST_FOLDED_ROWS
        if is_small and train.part is None and self.spec.split is None and not self.has_pixels:
            subjects = self.examples.subject
            units = merge_units(subjects.codes if subjects else None, copies_in(self.examples))
            units = np.arange(len(self.examples)) if units is None else np.unique(units, return_inverse=True)[1]
            if units.max() >= RANDOM_FOLDS:
                shuffled = np.random.default_rng(self.seed).permutation(units.max() + 1)[units]
                return Folds("cross-validation", _folds(shuffled, RANDOM_FOLDS), False)
        return Folds("the validation rows", [self.split], False)

    def _towards_target(self) -> Folds | None:
        """If most target rows lie beyond a column's range, as later dates do, validate on that end of the column.

        A random split rewards a model for filling gaps, and here it will have to extrapolate.
        """
        columns = [column for column in self.columns if column.kind == "number"]
        if self.data.target is None or not columns:
            return None
        features = [column.span.start for column in columns]
        old, new = (
            torch.cat([x[:, features].cpu() for x in batches(rows)]) for rows in (self.rows.x, self.data.target)
        )
        for column, values, usual in zip(columns, old.T.numpy(), new.median(0).values.numpy(), strict=True):
            if values.min() <= usual <= values.max():
                continue
            nearness = -np.abs(values - usual)
            is_near = nearness >= np.quantile(nearness, 1 - NEAREST_SHARE)
            if is_near.sum() >= FEWEST_TUNING_ROWS and is_near.mean() < 1 / 2:
                fold = Fold(np.flatnonzero(~is_near), np.flatnonzero(is_near))
                return Folds(f"the rows nearest the target in {column.name!r}", [fold], True)
        return None

    def take(self, numbers: np.ndarray) -> Rows:
        """Return the rows with these `numbers`."""
        if numbers is self.split.train or numbers is self.split.validation:
            return self.data.train if numbers is self.split.train else self.data.validation
        rows, index = self.rows, torch.from_numpy(numbers).to(self.rows.y.device)
        ids = {
            name: getattr(rows, name)[index].unique(return_inverse=True)[1] for name in ("attribute", "group", "domain")
        }
        weight = None if rows.weight is None else rows.weight[index] / rows.weight[index].mean()
        return Rows(Subset(rows.x, index), rows.y[index], weight=weight, **ids)

    def data_of(self, fold: Fold) -> TrainingData:
        train, validation = map(self.take, fold)
        return replace(self.data, train=train, validation=validation, groups=int(train.group.max()) + 1)

    @cached_property
    def columns(self) -> list[Column]:
        preparation, width = self.preparation, self.data.train.x[:1].numel()
        if preparation.table is None and len(preparation.shape) == 1:
            return [Column(f"input {n}", "number", np.array([n]), slice(n, n + 1)) for n in range(width)]
        start = preparation.encoded if preparation.table else width
        columns = [Column("", "dense", np.arange(start), slice(start))] if start else []
        for encoder in preparation.table.encoders if preparation.table else ():
            features = np.arange(start, start + encoder.width)
            features = np.delete(features, slice(1, len(getattr(encoder, "knots", ()))))
            kind = type(encoder).__name__.lower().replace("date", "number")
            columns.append(Column(encoder.name, kind, features, slice(start, start + encoder.width)))
            start += encoder.width
        return columns


def _folds(units: np.ndarray, most: int) -> list[Fold]:
    return [Fold(*fold) for fold in GroupKFold(min(most, len(np.unique(units)))).split(units, groups=units)]


def targets_of(rows: Rows, classes: int) -> Tensor:
    """Return the labels as centred columns of numbers: one for each class or, in a regression, the label itself."""
    targets = rows.y[:, None] if classes == 1 else nn.functional.one_hot(rows.y, classes).float()
    return targets - targets.mean(0)


def weights_of(rows: Rows, fair: bool = False) -> Tensor:
    """Return the rows' weights, with mean 1. If `fair`, they make the label independent of the rows' attribute."""
    weights = torch.ones(len(rows), dtype=torch.float64, device=rows.y.device) if rows.weight is None else rows.weight
    if fair:  # Kamiran and Calders (2012): P(attribute) P(label) / P(attribute, label)
        attribute, label, group = (ids.bincount(weights)[ids] for ids in (rows.attribute, rows.y, rows.group))
        weights = weights * attribute * label / group
    return weights / weights.mean()
