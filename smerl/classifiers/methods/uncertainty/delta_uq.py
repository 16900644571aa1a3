"""Δ-UQ: ERM on [c, x - c], for a random anchor c. The trunk `Anchored`, in `training/models`, implements it."""

from dataclasses import dataclass

from smerl.classifiers.config import MOST_ANCHORS, TrainConfig
from smerl.classifiers.method import Method
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class DeltaUqConfig(TrainConfig):
    anchors: int | None = within(20, 2, MOST_ANCHORS)
    """The number of anchors over which predictions are averaged. Each is a blend of many training rows."""


class DeltaUq(Method[DeltaUqConfig]):
    """Δ-UQ (Thiagarajan et al., 2022): one network whose spread over anchors matches an ensemble's, and no more.

    The spread and the regimes of risk see only what the network reads. A column that was constant in training is not
    read, so they cannot warn of a shift in it, however large the errors that it causes.

    It is ERM with `--anchors 20`: the network reads [c, x − c] for an anchor c. The flag works with any network, and
    for classes too, where the logits are averaged. A prediction never depends on the other rows of its batch. The
    paper's anchors are training rows, which would ship with the weights. Ours are drawn from the normal distribution
    with the mean and covariance of up to 512 training rows. In training, half of the anchors are such draws.
    """

    regresses = True
