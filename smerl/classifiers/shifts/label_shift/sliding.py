"""The rival to a new class mix: all rows have slid alike. It is tested by sliding them back, through the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.inputs import InMemory, Inputs
from smerl.classifiers.data.table import Table
from smerl.classifiers.method import outputs

MOST_ROWS, MOST_CELLS = 5000, 10_000_000
MOST_STEP = 4
"""The rows slide back at most this many times as far as a linear model would need."""


@dataclass(frozen=True)
class Slidable:
    """Rows as the numbers in them, in linear units."""

    values: np.ndarray
    """Of shape (rows, numbers), with NaN where missing."""
    predict: Callable[[np.ndarray], np.ndarray]
    """The model's probabilities for these rows if they held other values."""

    def slid_to(self, mean: np.ndarray, scores_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The rows' scores once all have moved alike, along the line between the classes, to have this `mean`."""
        scores = scores_of(self.predict(self.values))
        start, step = scores.mean(0), 1.0
        gap = mean - start
        # Regressing the values on the scores gives the direction in which the classes' means differ.
        centred = np.ma.masked_invalid(self.values).anom(0).filled(0)
        direction = np.linalg.lstsq((scores - start).T, gap, rcond=1e-4)[0] @ centred
        for _ in range(4):
            scores = scores_of(self.predict(self.values + step * direction))
            covered = (scores.mean(0) - start) @ gap / max(gap @ gap, 1e-12)
            step = min(step / max(covered, 0.1), MOST_STEP)
        return scores


def slidable(heads: Classifiers, raw: Raw, inputs: Inputs, rows: np.ndarray) -> Slidable | None:
    """A sample of these `rows` of `raw`, whose `inputs` the heads read. Images and texts have no numbers to slide."""
    features, first = heads.preparation.table, inputs[:1]
    most = min(MOST_ROWS, max(100, MOST_CELLS // first.numel()))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])

    def predict(batch: Tensor) -> np.ndarray:
        network, moved = heads.network, InMemory(batch).to(heads.device)
        return outputs(network, moved, lambda x: network(x)[list(heads.heads)].softmax(-1).mean(0).cpu(), 0).numpy()

    if features is None and first.ndim == 2:
        values = inputs[torch.from_numpy(rows).to(first.device)].cpu().numpy()
        return Slidable(values, lambda values: predict(torch.from_numpy(values).float()))
    if features is None or heads.preparation.texts or not isinstance(raw, Table):
        return None
    if not (compact := features.compact(raw.take(rows), [])).values.shape[1]:
        return None

    def predict_table(values: np.ndarray) -> np.ndarray:
        squashed = torch.from_numpy(3 * np.arcsinh(values / 3)).float()
        return predict(replace(compact, values=squashed).expand(torch.arange(len(rows))))

    return Slidable(3 * np.sinh(compact.values.numpy() / 3), predict_table)  # as `Number` squashes them
