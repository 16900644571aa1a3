"""Whether new rows look like the validation rows' classes in another mix, as a correction of the prior assumes.

If only the mix has changed, the mean of any function of a row is the same mix of that function's means in each class.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import nnls
from scipy.special import chdtrc

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.method import evaluating, outputs

MOST_DIRECTIONS = 32
MOST_DEVIATIONS = 4
"""Standardised values are clipped there, so that a few outliers decide nothing."""
FEWEST_ROWS = 10
"""A profile holds no mean of fewer rows, so it gives no row away."""
RIDGE = 0.1
"""This is added to each variance, so that a value which happens not to vary in the new rows decides nothing."""

Profile = dict[str, Any]
"""The classes' mean inputs, as JSON.

`groups` has each class's row in `means` and `counts`. Small classes share a row, or have -1 if they are too few even
together. `centre` and `scale` standardise a sketch.
"""


def directions(width: int, most: int = MOST_DIRECTIONS) -> np.ndarray:
    """A fixed random projection, (width, at most `most`). Narrow rows are kept as they are."""
    if width <= most:
        return np.eye(width, dtype=np.float32)
    generator = np.random.RandomState(0)  # its stream is the same in every version of NumPy
    return (generator.standard_normal((width, most)) / np.sqrt(width)).astype(np.float32)


def sketch_of(heads: Classifiers, inputs: Inputs) -> np.ndarray:
    """A few numbers for each row, from what the model's trunk is fed."""
    stem = heads.network.members[0].stem
    with evaluating(stem):
        width = stem(inputs[:1]).numel()
    projection = torch.from_numpy(directions(width)).to(heads.device)
    return outputs(stem, inputs, lambda x: (stem(x).flatten(1).float() @ projection).cpu(), dim=0).numpy()


def moments(sketch: np.ndarray, profile: Profile) -> np.ndarray:
    """Standardised values, whose means show a move, and their sizes, whose means show a change of spread."""
    values = ((sketch - profile["centre"]) / profile["scale"]).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
    return np.hstack([values, np.abs(values)])


def profile_of(sketch: np.ndarray, labels: np.ndarray, classes: int) -> Profile | None:
    """The profile of validation rows with these class codes, or None if they are too few."""
    sizes = np.bincount(labels[(labels >= 0) & (labels < classes)], minlength=classes)
    large = sizes >= FEWEST_ROWS
    shared = large.sum() if sizes[~large].sum() >= FEWEST_ROWS else -1
    groups = np.where(large, large.cumsum() - 1, shared)
    row_groups = np.append(groups, -1)[labels.clip(-1, classes)]
    sketch, row_groups = sketch[row_groups >= 0].astype(float), row_groups[row_groups >= 0]
    if not len(sketch):
        return None
    spread = sketch.std(0)
    profile = {
        "groups": groups.tolist(),
        "counts": np.bincount(row_groups).tolist(),
        "centre": sketch.mean(0).tolist(),
        "scale": np.maximum(spread, 0.1 * spread.mean() or 1).tolist(),
    }
    values = moments(sketch, profile)
    return profile | {"means": [values[row_groups == n].mean(0).round(4).tolist() for n in range(groups.max() + 1)]}


def input_profile(heads: Classifiers, validation: Examples) -> Profile | None:
    """What a run stores of its `validation` rows' inputs."""
    inputs = heads.preparation.transform(validation.inputs, heads.device, reused=True)
    return profile_of(sketch_of(heads, inputs), validation.labels.among(heads.names).codes, len(heads.names))


def remix_p_value(parts: Sequence[tuple[Profile, np.ndarray]], predicted: np.ndarray) -> float:
    """The p value of new rows being some mix of the profiled classes, by Hansen's (1982) J test.

    Each of `parts` is a profile of the same validation rows, with the matching sketch of the new rows.
    `predicted` has the model's class for each new row.
    """
    means = np.hstack([profile["means"] for profile, _ in parts])  # (groups, moments)
    values = np.hstack([moments(sketch, profile) for profile, sketch in parts])
    rows, width = values.shape
    mean, identity = values.mean(0), np.eye(width)
    covariance = ((values - mean).T @ (values - mean) + width * identity) / (rows + width)  # shrunk if rows are few
    steadied, drift = covariance + RIDGE * identity, _drift(values, predicted, np.array(parts[0][0]["groups"]))
    gaps, shares = (means - mean).T, np.zeros(len(means))  # (moments, groups)
    for _ in range(2):  # the noise of the class means depends on the shares, so those are found twice
        noise = 1 / rows + np.sum(shares**2 / parts[0][0]["counts"])
        whitening = np.linalg.inv(np.linalg.cholesky(steadied + drift / noise))
        # Scaled to add up to 1, this solution is the mix whose mean lies nearest to the new rows'.
        system = np.vstack([whitening @ gaps, np.ones(len(means))])
        shares = nnls(system, np.r_[np.zeros(width), 1], maxiter=100 * len(means))[0]
        shares /= shares.sum()
    noise = 1 / rows + np.sum(shares**2 / parts[0][0]["counts"])
    freedom = np.trace(whitening @ covariance @ whitening.T)
    return float(chdtrc(freedom, np.sum((whitening @ gaps @ shares) ** 2) / noise))


def _drift(values: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The covariance allowed to the mean of `values` for classes that have no mean of their own in the profile."""
    small = (groups < 0) | (np.bincount(groups + 1)[groups + 1] > 1)
    drift = np.zeros((values.shape[1],) * 2)
    centre = values.mean(0)
    for label in np.unique(predicted[small[predicted]]):
        rows = values[predicted == label]
        gap = rows.mean(0) - centre
        drift += np.outer(gap, gap) * len(rows) / len(values)
    return drift


def evidence_of_a_slide(old: np.ndarray, weights: np.ndarray, new: np.ndarray, slid_back: np.ndarray) -> float:
    """How much better `slid_back` fits the `old` scores than `new` fits them reweighted by `weights`, as a chi-square.

    `slid_back` has the new rows' scores once a slide is undone. Both explain the new mean. They differ in the spread
    and skew along the line from the old mean to the new.
    """
    line = new.mean(0) - old.mean(0)
    before, after = old @ line, new @ line
    if not (scale := np.hypot(before.std(), after.std()) / np.sqrt(2)):
        return 0.0

    def shape(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        gaps = ((values - shares @ values) / scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        return np.c_[gaps**2, gaps**3 - 3 * gaps]  # (rows, 2); the second hardly depends on the error of the mean

    def misfit(shares: np.ndarray, after: np.ndarray) -> float:
        old_shape, new_shape = shape(before, shares), shape(after, np.full(len(after), 1 / len(after)))
        gap = new_shape.mean(0) - shares @ old_shape
        # Both sets say how much a row varies, since a few old rows may carry all the weight.
        old_covariance = np.cov(old_shape.T, aweights=shares, ddof=0)
        covariance = (old_covariance + np.cov(new_shape.T, ddof=0)) / 2 + RIDGE * np.eye(2)
        return float(gap @ np.linalg.solve(covariance, gap) / (shares @ shares + 1 / len(after)))

    return misfit(weights / weights.sum(), after) - misfit(np.full(len(old), 1 / len(old)), slid_back @ line)
