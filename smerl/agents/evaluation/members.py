"""The members of a set, each acting on its own robots, in one batched product."""

from collections.abc import Sequence

import numpy as np
import torch

from smerl.agents.networks.actor import Actor
from smerl.learning.networks import Mlp
from smerl.learning.normaliser import Normaliser

FEW_ROWS = 16
"""MKL rounds differently in a product of fewer rows. With this many, actions are those of `ActorSet.act`."""


class SideBySide:
    """A copy, on the CPU, of `actors` that are MLPs of one shape with one policy each."""

    def __init__(self, actors: Sequence[Actor]) -> None:
        self.network = Mlp(actors[0].network.sizes, len(actors))
        for member, actor in enumerate(actors):
            for layer, source in zip(self.network.layers, actor.network.layers, strict=True):
                for tensor, values in zip(layer, source, strict=True):
                    tensor[member].copy_(values[0])
        self.codes = torch.stack([actor.codes for actor in actors]).cpu()  # (members, 1, 1)
        self.normaliser = Normaliser(0)
        for name in ("mean", "scale", "reach"):
            setattr(self.normaliser, name, torch.stack([getattr(x.normaliser, name) for x in actors])[:, None].cpu())

    @torch.inference_mode()
    def act(self, observations: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Return the deterministic action in [-1, 1] for each of `observations`, by its entry in `members`."""
        count = len(observations)
        places = np.arange(count)
        if count > FEW_ROWS:
            places = (members == np.arange(len(self.codes))[:, None]).cumsum(axis=1)[members, places] - 1
        rows = max(places.max() + 1, min(count, FEW_ROWS))
        padded = np.zeros((len(self.codes), rows, observations[0].size), np.float32)
        padded[members, places] = observations.reshape(count, -1)
        inputs = torch.cat([self.codes.expand(-1, rows, -1), self.normaliser(torch.from_numpy(padded))], -1)
        return self.network(inputs).chunk(2, -1)[0].tanh().numpy()[members, places]
