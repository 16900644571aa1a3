"""Refitting a chosen candidate on a few labels, shrunk towards leaving it as it is.

A refit is linear in the outputs (logits, or a number): an offset, a slope, a share of each sibling candidate, and a
head on features. Several Gaussian priors on these compete with no change at all. Each is weighed by its marginal
likelihood, which scores every label by a fit to the labels before it, so no label judges a fit that it took part in.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Prior(NamedTuple):
    """One belief about what the shift has done: its `chance`, and the deviation of each part of the refit."""

    chance: float
    offset: float = 0.0
    slope: float = 0.0
    siblings: float = 0.0
    head: float = 0.0


CLASS_PRIORS = (Prior(0.2), Prior(0.3, 0.2, 0.3, 0.7, 0.4), Prior(0.35, 0.3, 0.2, 0.7, 1), Prior(0.15, 0.9, 0.4, 1, 1))
"""Offsets are in logits. A head is relative to the variance of the candidate's own logits, up to `LARGEST_HEAD`: where
classes lie far apart, one label says much about its neighbours, and where they overlap it is mostly noise."""
LARGEST_HEAD = 6.0
FARTHEST_SIBLING = 0.5
"""In logits. A sibling that lies further from the candidate gets a narrower prior."""
NUMBER_PRIORS = (
    Prior(0.3),
    Prior(0.2, 0.2, 0.05, 0.7, 0.1),
    Prior(0.3, 0.7, 0.15, 0.7, 0.5),
    Prior(0.2, 2, 0.3, 1.5, 1.5),
)
"""All are relative to the noise that no refit explains."""
LEAST_EVIDENCE = 1.1
"""How many times likelier the labels must be under some refit than under none, for a candidate to be refitted."""
FEWEST_LABELS = 4
MOST_WEIGHTS, WEIGHTS_PER_LABEL = (400, 1000), 8
"""A head reads fewer features if there are many classes, since a fit takes time in the cube of its weights."""
MOST_CLASSES = 20
"""Of more classes, only those that the labelled rows have, or are taken for, are refitted."""
FEATURES_PER_LABEL = 2
NEWTON_STEPS = 30


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def predictions_of(outputs: np.ndarray) -> np.ndarray:
    """Turn logits into probabilities. A regression's numbers stay as they are."""
    return outputs if outputs.shape[-1] == 1 else np.exp(log_softmax(outputs))


@dataclass(frozen=True)
class Basis:
    """What a refit reads of some rows."""

    outputs: np.ndarray
    """The logits or numbers of candidates that can be mixed, as (candidates, rows, classes or 1)."""
    features: np.ndarray
    """Principal components of the target's rows, largest first, whose variances add up to 1: (rows, width)."""

    def take(self, rows: np.ndarray) -> "Basis":
        return Basis(self.outputs[:, rows], self.features[rows])


@dataclass(frozen=True, eq=False)
class Refit:
    """A prediction of `mix` · outputs + features · `weight` + `bias`."""

    mix: np.ndarray  # (candidates,)
    weight: np.ndarray  # (leading features, classes)
    bias: np.ndarray  # (classes,)
    kind: str = "offset"
    """Its largest part: `offset`, `head`, `blend` of the outputs, or a `threshold` that only the metric asks for."""

    def __call__(self, rows: Basis) -> np.ndarray:
        head = rows.features[:, : len(self.weight)] @ self.weight
        return np.tensordot(self.mix, rows.outputs, 1) + head + self.bias


class Fit(NamedTuple):
    """The Gaussian posterior under one prior. Its `mean` and `precision` are in units of that prior's `scales`."""

    log_evidence: float
    mean: np.ndarray
    precision: np.ndarray
    scales: np.ndarray
    noise: float = 1.0


class Refitter:
    """Refits the `candidate` among those of `unlabelled`, the target's rows, from which labels are then given."""

    def __init__(self, unlabelled: Basis, candidate: int) -> None:
        self.unlabelled = unlabelled
        self.candidate = candidate
        count, _, self.classes = unlabelled.outputs.shape
        self.is_regression = self.classes == 1
        self.priors = NUMBER_PRIORS if self.is_regression else CLASS_PRIORS
        # Each column is a mix of the outputs: the candidate itself for the slope, and each sibling's lead over it.
        self._mixes = np.eye(count)
        self._mixes[:, candidate] = -1
        self._mixes[candidate, candidate] = 1
        self._mixes[np.arange(count) != candidate] /= np.sqrt(max(1, count - 1))
        columns = np.tensordot(self._mixes, unlabelled.outputs[:, :: len(unlabelled.features) // 1000 + 1], 1)
        self._centres = columns.mean((1, 2)) * (np.arange(count) == candidate) * self.is_regression
        own = columns[candidate] - columns[candidate].mean(0)
        self.spread = float(own.std() if self.is_regression else own.std(1).mean())
        if not self.is_regression:  # a sibling that disagrees wildly would let a few labels move the choice too far
            distances = np.sqrt(columns.var(-1).mean(1) * max(1, count - 1))
            distances[candidate] = 0
            self._mixes /= np.maximum(1, distances / FARTHEST_SIBLING)[:, None]

    def posterior(self, rows: np.ndarray, labels: np.ndarray) -> "Posterior":
        """Fit every prior to the `labels` of `rows`."""
        labelled = self.unlabelled.take(rows)
        start, classes = labelled.outputs[self.candidate].astype(float), np.arange(self.classes)
        if self.classes > MOST_CLASSES:
            classes = np.union1d(labels, start.argmax(-1))
            start, labels = start[:, classes], np.searchsorted(classes, labels)
        most_weights = int(np.clip(WEIGHTS_PER_LABEL * len(rows), *MOST_WEIGHTS))
        width = min(labelled.features.shape[1], FEATURES_PER_LABEL * len(rows), most_weights // len(classes))
        shared = np.tensordot(self._mixes, labelled.outputs[..., classes], 1).transpose(1, 2, 0) - self._centres
        each, fits = np.c_[np.ones(len(rows)), labelled.features[:, :width]], []
        unit = float(np.std(labels - start[:, 0])) + 1e-6 * self.spread + 1e-12 if self.is_regression else 1.0
        for prior in self.priors:
            of_shared = np.where(np.arange(len(self._mixes)) == self.candidate, prior.slope, prior.siblings) / unit
            head = prior.head * (1 if self.is_regression else min(self.spread**2, LARGEST_HEAD))
            of_each = np.array([prior.offset, *[head] * (width if head else 0)])
            design = shared * of_shared, each[:, : len(of_each)] * of_each
            scales = np.r_[of_shared, of_each.repeat(len(classes))]
            fits.append((_fit_numbers if self.is_regression else fit_classes)(start, *design, labels, scales))
        return Posterior(self, fits, classes)

    @property
    def unchanged(self) -> Refit:
        return self.refit_of(np.zeros(len(self._mixes) + 1), np.arange(1))

    def largest_part(self, refit: Refit) -> str:
        """Name the part of `refit` that changes the target's outputs most."""
        rows = self.unlabelled
        head = rows.features[:, : len(refit.weight)] @ refit.weight
        change = refit(rows) - rows.outputs[self.candidate]
        if not self.is_regression:
            change -= change.mean(-1, keepdims=True)
        sizes = {"offset": change.mean(0), "head": head, "blend": change - change.mean(0) - head}
        return max(sizes, key=lambda part: np.square(sizes[part]).mean())

    def refit_of(self, weights: np.ndarray, classes: np.ndarray) -> Refit:
        """Turn the weights of the shared columns, and then those of each of `classes`, into a refit."""
        count = len(self._mixes)
        shared, each = weights[:count], np.zeros(((len(weights) - count) // len(classes), self.classes))
        each[:, classes] = weights[count:].reshape(-1, len(classes))
        mix = shared @ self._mixes + (np.arange(count) == self.candidate)
        return Refit(mix, each[1:], each[0] - shared @ self._centres)


@dataclass(frozen=True)
class Posterior:
    """What some labels say about the refit of one candidate."""

    refitter: Refitter
    fits: list[Fit]
    classes: np.ndarray
    """Those that have weights of their own."""

    @cached_property
    def chances(self) -> np.ndarray:
        """The posterior probability of each prior. The first is that nothing should change."""
        priors = np.log([prior.chance for prior in self.refitter.priors])
        return np.exp(log_softmax(priors + [fit.log_evidence for fit in self.fits]))

    def refit(self) -> Refit | None:
        """Return the posterior mean, or None without enough evidence for a change."""
        if max(fit.log_evidence for fit in self.fits) < self.fits[0].log_evidence + np.log(LEAST_EVIDENCE):
            return None
        weights = np.zeros(max(len(fit.mean) for fit in self.fits))
        for chance, fit in zip(self.chances, self.fits, strict=True):
            weights[: len(fit.mean)] += chance * fit.mean * fit.scales
        refit = self.refitter.refit_of(weights, self.classes)
        return replace(refit, kind=self.refitter.largest_part(refit))

    def draw(self, rng: np.random.Generator) -> tuple[Refit, float]:
        """Draw one account of the target: its true outputs, and in a regression the deviation of its noise."""
        fit = self.fits[rng.choice(len(self.fits), p=self.chances)]
        jitter = np.linalg.solve(np.linalg.cholesky(fit.precision).T, rng.standard_normal(len(fit.mean)))
        return self.refitter.refit_of((fit.mean + fit.noise * jitter) * fit.scales, self.classes), fit.noise


def _fit_numbers(
    start: np.ndarray, shared: np.ndarray, each: np.ndarray, labels: np.ndarray, scales: np.ndarray
) -> Fit:
    """Ridge regression of the residuals, with the noise's variance integrated out."""
    design, residuals = np.c_[shared[:, 0], each], labels - start[:, 0]
    precision = design.T @ design + np.eye(len(scales))
    mean = np.linalg.solve(precision, design.T @ residuals)
    variance = max(residuals @ (residuals - design @ mean) / len(labels), 1e-30)
    log_evidence = -(len(labels) * np.log(variance) + np.linalg.slogdet(precision)[1]) / 2
    return Fit(log_evidence, mean, precision, scales, np.sqrt(variance))


def fit_classes(start: np.ndarray, shared: np.ndarray, each: np.ndarray, labels: np.ndarray, scales: np.ndarray) -> Fit:
    """Logistic regression from the logits `start` on, by Newton's method, with Laplace's approximation.

    `shared`, (rows, classes, columns), has one weight for all classes, and `each`, (rows, columns), one for each.
    """
    rows, classes, count = shared.shape
    wanted, diagonal = np.eye(classes)[labels], np.arange(classes)

    def change(weights: np.ndarray) -> np.ndarray:
        return shared @ weights[:count] + each @ weights[count:].reshape(-1, classes)

    def objective(weights: np.ndarray) -> float:
        return (log_softmax(start + change(weights)) * wanted).sum() - weights @ weights / 2

    mean = np.zeros(len(scales))
    for _ in range(NEWTON_STEPS):
        p = np.exp(log_softmax(start + change(mean)))
        centred = shared - np.einsum("rc,rcs->rs", p, shared)[:, None]
        weighted = centred * p[..., None]
        by_class = (each[..., None] * p[:, None]).reshape(rows, -1)
        within = -(by_class.T @ by_class).reshape(-1, classes, each.shape[1], classes)
        within[:, diagonal, :, diagonal] += (by_class.T @ each).reshape(-1, classes, each.shape[1]).swapaxes(0, 1)
        precision = np.eye(len(mean))
        precision[:count, :count] += weighted.reshape(-1, count).T @ centred.reshape(-1, count)
        precision[count:, :count] = (each.T @ weighted.reshape(rows, -1)).reshape(-1, count)
        precision[:count, count:] = precision[count:, :count].T
        precision[count:, count:] += within.reshape(len(mean) - count, -1)
        gradient = np.r_[np.tensordot(wanted - p, shared, 2), (each.T @ (wanted - p)).ravel()] - mean
        step, before = np.linalg.solve(precision, gradient), objective(mean)
        if gradient @ step < 1e-3:
            break
        while objective(mean + step) < before:
            step /= 2
        mean = mean + step
    return Fit(objective(mean) - np.linalg.slogdet(precision)[1] / 2, mean, precision, scales)
