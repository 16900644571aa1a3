"""The setting that methods share when they train on the source and the target together."""

from dataclasses import dataclass

from smerl.classifiers.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class AdaptingConfig(TrainConfig):
    checkpoint: str = "last"
    """The weights to keep. Validation rows are from the source, and cannot see the adaptation."""
