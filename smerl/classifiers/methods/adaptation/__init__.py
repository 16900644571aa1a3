"""Methods that learn from unlabelled target data."""

from dataclasses import dataclass

from smerl.classifiers.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class AdaptingConfig(TrainConfig):
    checkpoint: str = "last"
    """The rule that picks the weights to keep. Validation rows are from the source, so they cannot judge adaptation."""
