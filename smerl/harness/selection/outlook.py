"""What labels that a choice was not fitted to say of the rows to come: its accuracy, its error, and its intervals."""

from collections.abc import Sequence

import numpy as np

from smerl.harness.selection.refit import fit_classes

QUANTILES = (0.05, 0.5, 0.95)
PRIOR_MEANS, PRIOR_DEVIATIONS = np.array([(0.95, 0, 0, 0), (0.35, 0.3, 0.7, 1)])
"""The weights of the four causes in `accuracy_estimate`, in the log-odds that a prediction is right."""
DRAWS, MOST_ROWS = 2000, 1000
SUREST = 0.995
"""Confidence beyond this is not believed: networks are that sure of many of their mistakes."""
COVERAGE = 0.9


def accuracy_estimate(
    probabilities: np.ndarray, agreed: np.ndarray, rows: np.ndarray, held_out: np.ndarray, labels: np.ndarray
) -> tuple[float, float, float]:
    """Return the `QUANTILES` of a choice's accuracy on all rows, from labels that need be no random sample.

    A Bayesian logistic regression tells whether a prediction is right from four causes: its confidence, which is taken
    to be a little too high; a constant; whether it is the commonest prediction, since a new class mix harms one side
    of the threshold and helps the other; and whether all candidates agree, since such rows may never be asked about.

    Args:
        probabilities: The choice's, on all rows: (rows, classes).
        agreed: Whether all candidates predict the same class, for each row.
        rows: The numbers of the labelled rows.
        held_out: The probabilities on those, each from a choice that was made without its label.
        labels: Their classes.
    """
    from scipy.special import expit, logit

    commonest = np.bincount(probabilities.argmax(-1)).argmax()

    def causes(predictions: np.ndarray, is_agreed: np.ndarray) -> np.ndarray:
        claimed = logit(predictions.max(-1).clip(1 - SUREST, SUREST))
        return np.c_[claimed, np.ones(len(claimed)), np.where(predictions.argmax(-1) == commonest, 1, -1), is_agreed]

    if_right = causes(held_out, agreed[rows])
    outcomes = np.stack([0 * if_right, if_right], 1)  # (labels, wrong or right, causes)
    right, count = (held_out.argmax(-1) == labels).astype(int), len(PRIOR_MEANS)
    fit = fit_classes(
        outcomes @ PRIOR_MEANS, outcomes * PRIOR_DEVIATIONS, np.zeros((len(rows), 1)), right, np.ones(count + 2)
    )
    rng = np.random.default_rng(0)
    draws = rng.multivariate_normal(fit.mean, np.linalg.inv(fit.precision), DRAWS, method="cholesky")[:, :count]
    everywhere = rng.permutation(causes(probabilities, agreed))[:MOST_ROWS]
    accuracies = expit((PRIOR_MEANS + PRIOR_DEVIATIONS * draws) @ everywhere.T).mean(1)
    low, middle, high = np.quantile(accuracies, QUANTILES).tolist()
    return low, middle, high


def rmse_estimate(errors: np.ndarray) -> tuple[float, float, float]:
    """Return the `QUANTILES` of the RMSE, from a random sample of `errors`.

    They count for a third of their number, since a few large errors make up most of a real RMSE.
    """
    from scipy.special import chdtri

    freedom = len(errors) / 3
    low, middle, high = np.sqrt(np.mean(errors**2) * freedom / chdtri(freedom, QUANTILES)).tolist()
    return low, middle, high


def half_width(errors: Sequence[float] | np.ndarray, coverage: float = COVERAGE) -> float:
    """Return how far from a prediction the share `coverage` of labels lies, given absolute `errors` on other rows.

    It is the conformal quantile, which needs no assumption but varies much on a few rows. There it is averaged with
    the quantile of Student's t, whose weight falls as the rows grow in number.
    """
    from scipy.special import stdtrit

    count = len(errors)
    student = float(np.sqrt(np.mean(np.square(errors))) * stdtrit(count, (1 + coverage) / 2))
    conformal = float(np.quantile(errors, coverage, method="weibull"))
    rows_beyond = (1 - coverage) * (count + 1)
    if rows_beyond < 1:  # no error is so far out
        return max(student, conformal)
    weight = 1 / (1 + (rows_beyond / 3) ** 2)
    return weight * student + (1 - weight) * conformal
