"""Weights from along the way, kept as candidates."""

from collections.abc import Mapping

import numpy as np

from smerl.agents.networks.actor import Actor, ActorSet, read_actor, under


class Snapshots:
    """`count` moments of several actors on the CPU. The last moment is the present."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.kept: list[list[Actor]] = []  # (moments, actors)

    def as_set(self, present: list[Actor]) -> ActorSet:
        """Actor by actor. In an unfinished run, the present stands in for moments yet to come."""
        moments = self.kept + [present] * (self.count - len(self.kept))
        return ActorSet([actor for own in zip(*moments, strict=True) for actor in own])

    def arrays(self) -> dict[str, np.ndarray]:
        actors = [actor for moment in self.kept for actor in moment]
        return {
            f"snapshot.member{i}.{name}": x.numpy() for i, own in enumerate(actors) for name, x in own.tensors().items()
        }

    def restore(self, arrays: Mapping[str, np.ndarray], moments: int, actors: int) -> None:
        self.kept = [
            [read_actor(under(arrays, f"snapshot.member{moment * actors + i}.")) for i in range(actors)]
            for moment in range(moments)
        ]
