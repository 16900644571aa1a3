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

from smerl.classifiers.detection.calibration import MOST_FACTOR, in_chunks, logits_of
from smerl.errors import InputError

BIAS_DEVIATION, MOST_ROUNDS, MOST_CONFUSED = 0.3, 1000, 1000
FALSE_ALARMS, DOUBTED_ROWS = 0.05, 3


def smoothed(counts: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The shares of `counts` after a few rows in the `usual` mix are added, so that no class is ruled out."""
    return (counts + len(usual) * usual) / (counts.sum() + len(usual))


@dataclass(frozen=True)
class Likelihood:
    """log p(x | y) up to a term in x: logits at a temperature, plus a bias for each class (Alexandari et al., 2020)."""

    temperature: float
    bias: np.ndarray
    usual: np.ndarray
    """The mix of the validation rows."""
    validation: np.ndarray
    """The model's probabilities for those rows."""
    labels: np.ndarray

    @classmethod
    def fit(cls, probabilities: np.ndarray, labels: np.ndarray, trained: np.ndarray | None = None) -> "Likelihood":
        """Fit to validation rows. The biases stay near those of `trained`, the mix that training drew."""
        validation, labels = probabilities[labels >= 0], labels[labels >= 0]
        logits = logits_of(validation)
        counts = np.bincount(labels, minlength=logits.shape[1])
        usual = (counts + 0.5) / (counts + 0.5).sum()
        start, rows = -np.log(usual if trained is None else trained), np.arange(len(labels))

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = logits / np.exp(point[0])
            log_posterior = log_softmax(scaled + start + point[1:] + np.log(usual), 1)
            slope = np.exp(log_posterior)
            slope[rows, labels] -= 1
            pull = point / BIAS_DEVIATION**2
            gradient = pull + np.r_[-(slope * scaled).sum(), slope.sum(0)]
            return pull @ point / 2 - log_posterior[rows, labels].sum(), gradient

        bounds = [np.log([1 / MOST_FACTOR, MOST_FACTOR]), *[(None, None)] * len(usual)]
        point = minimize(loss, np.zeros(1 + len(usual)), jac=True, bounds=bounds).x
        temperature, bias = float(np.exp(point[0])), start + point[1:]
        # So that a class is on average as probable in these rows as it is common. Otherwise EM runs away with it.
        mean = softmax(logits / temperature + bias + np.log(usual), 1).mean(0).clip(1e-6 * usual)
        return cls(temperature, bias + np.log(usual / mean), usual, validation, labels)

    @cached_property
    def calibrated(self) -> np.ndarray:
        """The validation rows' probabilities in their own mix."""
        return self.posterior(self.validation, self.usual)

    def posterior(self, probabilities: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """The rows' probabilities under the class mix `prior`, in the precision that they came in."""
        with np.errstate(divide="ignore"):
            offset = self.bias + np.log(prior)

        def corrected(chunk: np.ndarray) -> np.ndarray:
            return softmax(logits_of(chunk) / self.temperature + offset, 1).astype(chunk.dtype)

        return in_chunks(corrected, probabilities)


def em(likelihood: Likelihood, probabilities: np.ndarray) -> np.ndarray:
    """The mix under which the rows are likeliest (Saerens et al., 2002).

    A class with few validation rows is calibrated poorly, so it needs more evidence to grow.
    """
    prior = usual = likelihood.usual
    ratios = likelihood.posterior(probabilities, usual)
    ratios /= usual
    doubt = DOUBTED_ROWS / (len(likelihood.labels) * usual)
    for _ in range(MOST_ROUNDS):
        evidence = ratios @ prior.astype(ratios.dtype)  # or NumPy would copy the ratios in double precision
        counts = prior * ((1 / evidence) @ ratios) / (1 + doubt * (1 - usual / prior).clip(0))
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


def has_moved(likelihood: Likelihood, probabilities: np.ndarray) -> bool:
    """Whether some class's mean probability has moved by more than chance would move it."""
    samples = likelihood.calibrated, likelihood.posterior(probabilities, likelihood.usual)
    old_rows, new_rows = map(len, samples)
    old_sum, new_sum = (sample.sum(0, dtype=float) for sample in samples)
    squares = sum(np.einsum("ij,ij->j", sample, sample, dtype=float) for sample in samples)
    variance = squares / (old_rows + new_rows) - ((old_sum + new_sum) / (old_rows + new_rows)) ** 2
    error = np.sqrt(variance.clip(1e-12) * (1 / old_rows + 1 / new_rows))
    change = np.abs(new_sum / new_rows - old_sum / old_rows)
    return bool((change > error * norm.isf(FALSE_ALARMS / 2 / len(error))).any())
