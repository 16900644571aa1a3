"""TD3 on logs, whose actor minimises -Q(s, π(s)); and TD3+BC's, -λ Q(s, π(s)) + (π(s) - a)² with λ = α / mean |Q|."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from smerl.agents.offline.config import CriticConfig
from smerl.agents.offline.datasets.dataset import OfflineDataset
from smerl.agents.offline.method import Batch, WithCritics, min_q
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class Td3Config(CriticConfig):
    target_noise: float = within(0.2, 0, 10)
    """The standard deviation of the noise on the next action in a critic's target."""
    noise_limit: float = within(0.5, 0, 10)
    """The size at which the noise on the target's action is clipped."""
    actor_every: int = within(2, 1, 1000)
    """Critic updates for each update of the actor and the targets."""


@dataclass(frozen=True, kw_only=True)
class Td3BcConfig(Td3Config):
    alpha: float = within(2.5, 0, 10**6)
    """The weight of the value against imitation. With 0 it is behaviour cloning."""


C = TypeVar("C", bound=Td3Config)


class Td3(WithCritics[C]):
    """TD3 (Fujimoto et al., 2018) with nothing to keep it near the logs: the failure that the others prevent."""

    Config = Td3Config

    def __init__(self, config: C, logs: OfflineDataset, generator: torch.Generator) -> None:
        super().__init__(config, logs, generator)
        self.target_actor = self.target_network("target_actor", self.actor.network)

    def draw_noise(self, rows: int) -> tuple[Tensor, ...]:
        return (torch.randn(rows, self.motors, generator=self.generator, device=self.device),)

    def phase(self, number: int) -> int:
        return min(number % self.config.actor_every, 1)

    def update(self, batch: Batch, number: int, *drawn: Tensor) -> None:
        config = self.config
        [noise] = drawn or self.draw_noise(len(batch.action))
        noise = noise.mul(config.target_noise).clamp_(-config.noise_limit, config.noise_limit)
        next_action = self.action(batch.next_state, self.target_actor).add_(noise).clamp_(-1, 1)
        next_value = min_q(self.targets, batch.next_state, next_action)
        self.fit_critics(batch.state, batch.action, batch.reward.addcmul(batch.alive, next_value, value=config.gamma))
        if number % config.actor_every == 0:
            self.update_actor(batch)
            self.targets.parameters.lerp_(self.critics.parameters, config.tau)
            self.target_actor.parameters.lerp_(self.actor.network.parameters, config.tau)

    def update_actor(self, batch: Batch) -> None:
        trace = self.actor.network.forward(self.actor.observed(batch.state))
        action = trace[-1][0, :, : self.motors].tanh()
        first = self.critics.first()
        q_trace = first.forward(torch.cat([batch.state, action], -1))
        dq_da = first.input_gradient(q_trace, torch.ones_like(q_trace[-1]), slice(self.inputs, None))
        self.step_actor(trace, action, self.action_gradient(q_trace[-1], dq_da, action - batch.action) / len(action))

    def action_gradient(self, q: Tensor, dq_da: Tensor, error: Tensor) -> Tensor:
        return -dq_da


class Td3Bc(Td3[Td3BcConfig]):
    """TD3+BC (Fujimoto and Gu, 2021): TD3, whose actor also imitates the logs.

    The actor minimises `-λ Q(s, π(s)) + (π(s) - a)²`, with `λ = α / mean |Q|`.

    The paper's α is 2.5. Ours is 6 on the logs of the cheetah and Hopper, and 0.5 on Walker's, so try several with
    `--over alpha=0.5,2.5,6` and select among them. A higher `--alpha`, a higher `--tau` or many more steps can make the
    values diverge. The run warns once they exceed what the logged rewards allow.
    """

    Config = Td3BcConfig

    def action_gradient(self, q: Tensor, dq_da: Tensor, error: Tensor) -> Tensor:
        """The squared error is a mean over motors, as in the authors' code."""
        return error * (2 / self.motors) - dq_da * (self.config.alpha / q.abs().mean().clamp(min=1e-8))
