"""Correcting predictions for a class mix that is given, or estimated from unlabelled rows.

It holds if only the mix has changed: p_new(y | x) ∝ p(x | y) · p_new(y).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from smerl.classifiers.detection.calibration import MOST_FACTOR, logits_of
from smerl.errors import InputError

BIAS_DEVIATION, MOST_ROUNDS, MOST_CONFUSED = 1.0, 1000, 1000
FALSE_ALARMS, DOUBTED_ROWS = 0.05, 3


def smoothed(counts: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Shares, after one more row for each class, in the usual mix. A few rows then cannot rule a class out."""
    return (counts + len(usual) * usual) / (counts.sum() + len(usual))


@dataclass(frozen=True)
class Likelihood:
    """log p(x | y) up to a term in x: logits at a temperature, plus a bias for each class (Alexandari et al., 2020)."""

    temperature: float
    bias: np.ndarray
    usual: np.ndarray
    """The mix of the validation rows."""
    held: np.ndarray
    """The model's probabilities for those rows."""
    labels: np.ndarray

    @classmethod
    def fit(cls, probabilities: np.ndarray, labels: np.ndarray, trained: np.ndarray | None = None) -> "Likelihood":
        """On validation rows. `trained` is the mix that training drew, from which the biases do not stray far."""
        held, labels = probabilities[labels >= 0], labels[labels >= 0]
        logits = logits_of(held)
        counts = np.bincount(labels, minlength=logits.shape[1])
        usual = (counts + 0.5) / (counts + 0.5).sum()
        start, rows = -np.log(usual if trained is None else trained), np.arange(len(labels))

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = logits / np.exp(point[0])
            own = log_softmax(scaled + start + point[1:] + np.log(usual), 1)
            slope = np.exp(own)
            slope[rows, labels] -= 1
            pull = point / BIAS_DEVIATION**2
            return pull @ point / 2 - own[rows, labels].sum(), pull + np.r_[-(slope * scaled).sum(), slope.sum(0)]

        bounds = [np.log([1 / MOST_FACTOR, MOST_FACTOR]), *[(None, None)] * len(usual)]
        point = minimize(loss, np.zeros(1 + len(usual)), jac=True, bounds=bounds).x
        temperature, bias = float(np.exp(point[0])), start + point[1:]
        # So that a class is on average as probable in these rows as it is common. Otherwise EM runs away with it.
        mean = softmax(logits / temperature + bias + np.log(usual), 1).mean(0).clip(1e-6 * usual)
        return cls(temperature, bias + np.log(usual / mean), usual, held, labels)

    @cached_property
    def calibrated(self) -> np.ndarray:
        """The validation rows' probabilities in their own mix."""
        return self.posterior(self.held, self.usual)

    def posterior(self, probabilities: np.ndarray, prior: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return softmax(logits_of(probabilities) / self.temperature + self.bias + np.log(prior), 1)


def em(likelihood: Likelihood, probabilities: np.ndarray) -> np.ndarray:
    """The mix under which the rows are likeliest (Saerens et al., 2002).

    A class with few validation rows is calibrated poorly, so it needs more evidence to grow.
    """
    prior = usual = likelihood.usual
    ratios = likelihood.posterior(probabilities, usual) / usual
    doubt = DOUBTED_ROWS / (len(likelihood.labels) * usual)
    for _ in range(MOST_ROUNDS):
        counts = prior * ((1 / (ratios @ prior)) @ ratios) / (1 + doubt * (1 - usual / prior).clip(0))
        before, prior = prior, smoothed(counts * len(ratios) / counts.sum(), usual)
        if np.abs(prior - before).max() < 1e-6:
            break
    return prior


def confusion(likelihood: Likelihood, probabilities: np.ndarray) -> np.ndarray:
    """The mix that, through the validation rows' confusion matrix, gives the predicted one (Lipton et al., 2018)."""
    if (count := len(usual := likelihood.usual)) > MOST_CONFUSED:
        raise InputError(f"A confusion matrix takes at most {MOST_CONFUSED:,} classes. Use em.")
    joint, labels = np.zeros((count, count)), likelihood.labels
    np.add.at(joint, (likelihood.calibrated.argmax(1), labels), 1 / len(labels))
    seen = np.bincount(likelihood.posterior(probabilities, usual).argmax(1), minlength=count) / len(probabilities)
    ridge = np.full(count, DOUBTED_ROWS / len(labels))  # so that a class that is never predicted keeps its share
    weights = nnls(np.vstack([joint, np.diag(ridge)]), np.r_[seen, ridge], maxiter=100 * count)[0]
    return smoothed(len(probabilities) * weights * usual / (weights @ usual), usual)


ESTIMATORS: dict[str, Callable[[Likelihood, np.ndarray], np.ndarray]] = {"em": em, "confusion": confusion}


def estimate(name: str, likelihood: Likelihood, probabilities: np.ndarray) -> np.ndarray:
    """The usual mix, unless some class's mean probability has moved by more than chance would move it."""
    old, new = likelihood.calibrated, likelihood.posterior(probabilities, likelihood.usual)
    error = np.concatenate([old, new]).std(0) * np.sqrt(1 / len(old) + 1 / len(new))
    moved = np.abs(new.mean(0) - old.mean(0)) > error * norm.isf(FALSE_ALARMS / 2 / len(error))
    return ESTIMATORS[name](likelihood, probabilities) if moved.any() else likelihood.usual


def accuracies(likelihood: Likelihood, probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """With no correction, with each estimate, and with the true mix. Only the last reads the labels to correct."""
    count = len(likelihood.usual)
    able = (name for name in ESTIMATORS if name != "confusion" or count <= MOST_CONFUSED)
    priors = {name: estimate(name, likelihood, probabilities) for name in able}
    priors["true"] = np.bincount(labels, minlength=count)[:count]
    found = {"none": probabilities} | {name: likelihood.posterior(probabilities, own) for name, own in priors.items()}
    return {name: float((own.argmax(1) == labels).mean()) for name, own in found.items()}
