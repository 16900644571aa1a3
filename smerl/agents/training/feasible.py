"""The newest weights with which every latent met its threshold.

A gated bonus pushes each latent up to the threshold and at times past it, so the last weights of a run often
break the constraint that the method is defined by.
"""

import numpy as np
from torch import Tensor

from smerl.agents.networks.actor import Actor

VALIDATION_EPISODES = 10


def is_feasible(returns: np.ndarray, threshold: float) -> bool:
    """Whether each latent's mean is above the threshold by a standard error. `returns` is (latents, episodes)."""
    error = returns.std(axis=1, ddof=1) / np.sqrt(returns.shape[1])
    return bool((returns.mean(axis=1) - error >= threshold).all())


class LastFeasible:
    def __init__(self, live: Actor) -> None:
        self._live = live
        self.actor = Actor(live.features, live.motors, live.latents, live.hidden, live.codes.device)
        self.step: int | None = None

    def keep(self, step: int) -> None:
        self.actor.copy_from(self._live)
        self.step = step

    def tensors(self) -> dict[str, Tensor]:
        return {f"feasible.{name}": tensor for name, tensor in self.actor.tensors().items()}
