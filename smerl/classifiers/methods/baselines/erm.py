"""Empirical risk minimisation: the mean cross-entropy."""

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Method


class Erm(Method[TrainConfig]):
    """Plain training, the baseline."""

    is_plain = True
    regresses = True
