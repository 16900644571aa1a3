"""Twin critics Q(s, a), and their slowly following targets."""

from typing import TypeVar

import torch
from torch import Tensor

from smerl.agents.offline.config import CriticConfig
from smerl.agents.offline.datasets.dataset import OfflineDataset
from smerl.agents.offline.method import OfflineMethod
from smerl.learning.networks import Mlp

C = TypeVar("C", bound=CriticConfig)


def lower(critics: Mlp, state: Tensor, action: Tensor) -> Tensor:
    first, second = critics(torch.cat([state, action], -1))[..., 0]
    return torch.minimum(first, second)


class WithCritics(OfflineMethod[C]):
    def __init__(self, config: C, logs: OfflineDataset, generator: torch.Generator) -> None:
        super().__init__(config, logs, generator)
        self.critics = self.network(self.inputs + self.motors, members=2)
        self.targets = self.follower("targets", self.critics)
        self.optimisers["critics"] = self.adam(self.critics)

    def network(self, inputs: int, members: int) -> Mlp:
        network = Mlp([inputs, *self.config.hidden, 1], members, self.device)
        return network.initialise(self.generator, silent_inputs=self.actor.latents)

    def follower(self, name: str, network: Mlp) -> Mlp:
        copy = Mlp(network.sizes, network.members, self.device)
        self.held[name] = copy.parameters.copy_(network.parameters)
        return copy

    def fit_critics(self, state: Tensor, action: Tensor, target: Tensor) -> None:
        """Minimise ½ (Q(s, a) - target)², for each critic."""
        trace = self.critics.forward(torch.cat([state, action], -1))
        error = trace[-1] - target[:, None]
        self.critics.backward(trace, error / len(state))
        self.optimisers["critics"].step()
        self.logged |= {"critic_loss": error.square_(), "value": trace[-1]}

    def value(self, state: Tensor) -> Tensor:
        return lower(self.critics, state, self.action(state))
