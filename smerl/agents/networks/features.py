"""φ(s): what diversity is measured on."""

import torch
from torch import Tensor

from smerl.agents.config import DiversityConfig
from smerl.agents.networks.actor import Actor


class Features:
    """The chosen columns of an observation, in standard deviations from their means."""

    def __init__(self, config: DiversityConfig, actor: Actor) -> None:
        self._actor, self.size = actor, len(config.diversity_features) or actor.features
        self._columns = None
        if config.diversity_features:
            self._columns = torch.tensor(config.diversity_features, device="cpu").to(
                actor.codes.device, non_blocking=True
            )

    def __call__(self, observation: Tensor) -> Tensor:
        x = self._actor.normaliser(observation)
        return x if self._columns is None else x.index_select(-1, self._columns)
