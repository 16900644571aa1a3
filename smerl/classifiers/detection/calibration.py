"""Calibration: how well confidence matches accuracy, and temperature scaling."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

BINS, ROWS_A_BIN, MOST_FACTOR = 15, 100, 100
CHUNK_CELLS = 2**20


def reliability(confidence: np.ndarray, right: np.ndarray, bins: int = BINS) -> np.ndarray:
    """Mean confidence, accuracy and share of the rows, for each of the equally wide bins that has any."""
    place = np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)
    counts = np.bincount(place)
    means = (np.bincount(place, values)[counts > 0] / counts[counts > 0] for values in (confidence, right))
    return np.array([*means, counts[counts > 0] / len(place)])


def expected_error(confidence: np.ndarray, right: np.ndarray, bins: int = BINS) -> float:
    """The expected calibration error, ECE (Guo et al., 2017)."""
    stated, real, share = reliability(confidence, right, bins)
    return float(share @ np.abs(stated - real))


def rms_error(confidence: np.ndarray, right: np.ndarray, rows: int = ROWS_A_BIN) -> float:
    """The RMS calibration error over bins of about `rows` rows (Hendrycks et al., 2019). Ties share a bin."""
    place = np.searchsorted(np.sort(confidence), confidence) * max(1, len(right) // rows) // len(right)
    counts, gaps = np.bincount(place), np.bincount(place, confidence - right)
    return float(np.sqrt((gaps[counts > 0] ** 2 / counts[counts > 0]).sum() / len(right)))


def in_chunks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Apply a row-wise `function` to (rows, classes), a few rows at a time, so that its temporaries stay small."""
    size = max(1, CHUNK_CELLS // rows.shape[1])
    first = function(rows[:size])
    result = np.empty((len(rows), *first.shape[1:]), first.dtype)
    result[:size] = first
    for start in range(size, len(rows), size):
        result[start : start + size] = function(rows[start : start + size])
    return result


def logits_of(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo(np.float32).smallest_subnormal), dtype=float)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature that minimises the cross-entropy, or 1 if no row is wrong, which would drive it to 0."""
    logits, labels = logits[labels >= 0].astype(float), labels[labels >= 0]
    if (logits.argmax(1) == labels).all():
        return 1.0

    def loss(exponent: float) -> float:
        return float(-log_softmax(logits / np.exp(exponent), 1)[np.arange(len(labels)), labels].mean())

    best = minimize_scalar(loss, bounds=np.log([1 / MOST_FACTOR, MOST_FACTOR]), method="bounded")
    return float(np.exp(best.x)) if best.fun < loss(0) else 1.0


def confidence_at(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    return softmax(logits.astype(float) / temperature, -1).max(-1)
