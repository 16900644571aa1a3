"""Detectors that read only the logits."""

import numpy as np
from scipy.special import entr, logsumexp, softmax

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.detection.detector import Detector, View


def doubt(logits: np.ndarray) -> np.ndarray:
    """The log odds against the prediction. It ranks as 1 - the highest probability, which would round to 0."""
    ordered = np.sort(logits, -1)
    return logsumexp(ordered[..., :-1], -1) - ordered[..., -1]


class MaxSoftmax(Detector):
    """A low highest probability (Hendrycks and Gimpel, 2017)."""

    def __call__(self, view: View) -> np.ndarray:
        return doubt(view.logits)


class MaxLogit(Detector):
    """A low highest logit (Hendrycks et al., 2022)."""

    def __call__(self, view: View) -> np.ndarray:
        return -view.logits.max(-1)


class Energy(Detector):
    """A low log Σ exp of the logits (Liu et al., 2020)."""

    def __call__(self, view: View) -> np.ndarray:
        return -logsumexp(view.logits, -1)


class DisagreementDetector(Detector):
    """Members, heads or anchors that differ: the entropy of their mean, less their mean entropy."""

    @classmethod
    def obstacle(cls, heads: Classifiers, attributes: object) -> str | None:
        several = heads.network.size != (1, 1) or heads.preparation.config.anchors
        return None if several else "it needs an ensemble, several heads or --anchors"

    def __call__(self, view: View) -> np.ndarray:
        beliefs = softmax(view.opinions().astype(float), -1)
        return (entr(beliefs.mean(0)).sum(-1) - entr(beliefs).sum(-1).mean(0))[None]
