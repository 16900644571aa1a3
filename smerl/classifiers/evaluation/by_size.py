"""Accuracy and invariance against the size of a class."""

from collections.abc import Sequence

import numpy as np

from smerl.classifiers.detection.calibration import logits_of

BANDS, LEAST_RATIO = 5, 5


def divergence(probabilities: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The KL divergence from the prediction for each row to that for its changed twin."""
    return (probabilities * (logits_of(probabilities) - logits_of(changed))).sum(-1)


def by_size(name: str, values: np.ndarray, labels: np.ndarray, sizes: Sequence[int]) -> dict[str, np.ndarray]:
    """Average `values`, (heads, rows), over the classes in each band of `sizes`, unless the sizes are about even."""
    if max(sizes) < LEAST_RATIO * min(sizes):
        return {}
    counts = np.bincount(labels, minlength=len(sizes))[: len(sizes)]
    means = np.array([np.bincount(labels, head, len(sizes))[: len(sizes)] for head in values]) / counts.clip(1)
    bands = np.searchsorted(np.sort(sizes), sizes) * BANDS // len(sizes)
    return {
        f"by_size/{np.median(np.compress(bands == band, sizes)):.0f}/{name}": means[:, members].mean(1)
        for band in range(BANDS)
        if (members := (bands == band) & (counts > 0)).any()
    }
