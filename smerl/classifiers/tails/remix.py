"""Whether new rows look like the validation rows' classes in another mix, as a correction of the prior assumes.

If only the mix has changed, the mean of any function of a row is the same mix of that function's means in each class.
"""

from typing import Any

import numpy as np
import torch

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
