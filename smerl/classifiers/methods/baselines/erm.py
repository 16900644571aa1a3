"""Empirical risk minimisation: the mean loss over the training rows."""

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Method


class Erm(Method[TrainConfig]):
    """Empirical risk minimisation: plain training, which is the baseline."""

    is_plain = True
    regresses = True
