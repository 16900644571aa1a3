"""Δ-UQ: ERM on [c, x - c], for a random anchor c. `Anchored` in the models does the work."""

from dataclasses import dataclass

from smerl.classifiers.config import MOST_ANCHORS, TrainConfig
from smerl.classifiers.method import Method
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class DeltaUqConfig(TrainConfig):
    anchors: int | None = within(20, 2, MOST_ANCHORS)
    """Anchors over which predictions and their spread are taken. Each is a blend of many training rows."""


class DeltaUq(Method[DeltaUqConfig]):
    """Anchoring (Thiagarajan et al., 2022): one network whose spread over anchors is an ensemble's uncertainty."""

    Config = DeltaUqConfig
    regresses = True
