"""Copies of actors from along the way: the last one that met a constraint, and snapshots that become candidates."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from smerl.agents.networks.actor import Actor, ActorSet, under

VALIDATION_EPISODES = 10


def is_feasible(returns: np.ndarray, threshold: float) -> bool:
    """Whether each latent's mean is above the threshold by a standard error. `returns` is (latents, episodes)."""
    error = returns.std(axis=1, ddof=1) / np.sqrt(returns.shape[1])
    return bool((returns.mean(axis=1) - error >= threshold).all())


class LastFeasible:
    """The newest weights with which every latent met its threshold. A gated bonus often pushes the last past it."""

    def __init__(self, live: Actor) -> None:
        self._live = live
        self.actor = live.blank(live.codes.device)
        self.step: int | None = None

    def keep(self, step: int) -> None:
        self.actor.copy_from(self._live)
        self.step = step

    def tensors(self) -> dict[str, Tensor]:
        return {f"feasible.{name}": tensor for name, tensor in self.actor.tensors().items()}


class Snapshots:
    """Several actors on the CPU, each at `count` moments. The last moment is the present."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.kept: list[list[Actor]] = []  # (moments, actors)

    def as_set(self, present: list[Actor]) -> ActorSet:
        """Return all of them, actor by actor. In an unfinished run, the present stands in for moments yet to come."""
        moments = self.kept + [present] * (self.count - len(self.kept))
        return ActorSet([actor for versions in zip(*moments, strict=True) for actor in versions])

    def arrays(self) -> dict[str, np.ndarray]:
        actors = [actor for moment in self.kept for actor in moment]
        tensors = ActorSet(actors).tensors() if actors else {}
        return {f"snapshot.{name}": tensor.numpy() for name, tensor in tensors.items()}

    def restore(self, arrays: Mapping[str, np.ndarray], moments: int, present: list[Actor]) -> None:
        """Load the first `moments` from a checkpoint's `arrays`, into actors like the `present` ones."""
        self.kept = [[actor.blank("cpu") for actor in present] for _ in range(moments)]
        for number, actor in enumerate(actor for moment in self.kept for actor in moment):
            actor.load(under(arrays, f"snapshot.member{number}."))
