"""IQL: V is an upper expectile of Q over logged actions, Q regresses on r + γ V(s′), and the policy imitates logged
actions with the weight exp(β (Q - V)). No value is ever asked of an action that was not logged.
"""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from smerl.agents.offline.config import CriticConfig
from smerl.agents.offline.datasets.dataset import OfflineDataset
from smerl.agents.offline.method import Batch, WithCritics, min_q
from smerl.settings import within

MOST_WEIGHT = 100.0


@dataclass(frozen=True, kw_only=True)
class IqlConfig(CriticConfig):
    expectile: float = within(0.7, 0.5, 1)
    """At 0.5, V is the value of the logged behaviour. Towards 1, it is that of the best logged actions."""
    beta: float = within(3.0, 0, 1000)
    """The inverse temperature of the weights. With 0 it is behaviour cloning."""


C = TypeVar("C", bound=IqlConfig)


class Iql(WithCritics[C]):
    """Implicit Q-learning (Kostrikov et al., 2022): imitate the logged actions that did better than the rest.

    V is an expectile of Q, and the policy imitates with the weight exp(β (Q - V)).

    **Departures from the paper.** Its policy is Gaussian, with a cosine schedule; ours is deterministic, with a
    constant step size and averaged weights. It scales the rewards of locomotion by 1,000 over the range of returns; we
    scale every task's by the longest episode over that range.
    """

    Config = IqlConfig

    def __init__(self, config: C, logs: OfflineDataset, generator: torch.Generator) -> None:
        super().__init__(config, logs, generator)
        self.values = self.value_network(self.inputs, members=1)
        self.optimisers["values"] = self.adam(self.values)
        # As in the paper, so that β means the same on any task: the best and worst returns differ by 1 a step.
        spread = logs.returns.max() - logs.returns.min()
        self.reward_scale = torch.where(spread > 0, logs.lengths.max() / spread, 1).float()

    def update(self, batch: Batch, number: int) -> None:
        config = self.config
        trace = self.values.forward(batch.state)
        advantage = min_q(self.targets, batch.state, batch.action)[:, None] - trace[-1][0]
        # Minimise |τ - 1[A < 0]| · A².
        side = torch.where(advantage < 0, 1 - config.expectile, config.expectile)
        self.values.backward(trace, (side * advantage)[None] * (-2 / len(advantage)))
        self.optimisers["values"].step()

        self.imitate(batch.state, batch.action, (config.beta * advantage).exp_().clamp_(max=MOST_WEIGHT))

        next_value = self.values(batch.next_state)[0, :, 0]
        target = (batch.reward * self.reward_scale).addcmul_(batch.alive, next_value, value=config.gamma)
        self.fit_critics(batch.state, batch.action, target)
        self.targets.parameters.lerp_(self.critics.parameters, config.tau)

    def value(self, state: Tensor) -> Tensor:
        return self.values(state)[0, :, 0] / self.reward_scale
