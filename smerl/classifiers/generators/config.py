"""The settings of a method that works with a generator."""

from dataclasses import dataclass

from smerl.classifiers.config import TrainConfig
from smerl.errors import InputError
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class GenerativeConfig(TrainConfig):
    generator: str | None = None
    """A generator's run. Without it, one is first trained on the training images, in the run's folder."""
    generator_steps: int | None = within(None, 1, 10**9)
    """Updates of that one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.generator and self.generator_steps:
            raise InputError("generator_steps is for training a generator, and generator names one that is trained.")
        if self.encoder or self.freeze_trunk:
            raise InputError("A generator makes small images, so it goes with neither an encoder nor a frozen trunk.")
