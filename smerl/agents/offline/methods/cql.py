"""CQL(H): SAC, whose critics minimise α (log Σₐ exp Q(s, a) - Q(s, a_logged)) + ½ (Q(s, a_logged) - target)²."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from smerl.agents.networks.actor import draw, output_gradient
from smerl.agents.offline.config import CriticConfig
from smerl.agents.offline.datasets.dataset import OfflineDataset
from smerl.agents.offline.method import Batch, WithCritics, min_q
from smerl.learning.networks import Adam
from smerl.settings import within

GRADIENT_DRAWS = 4


@dataclass(frozen=True, kw_only=True)
class CqlConfig(CriticConfig):
    learning_rate: float = within(1e-3, 0, 1000)
    """Adam's step size for the critics."""
    alpha: float = within(5.0, 0, 10**6)
    """The weight of the penalty on the values of actions that were not logged."""
    action_samples: int = within(10, 1, 1000)
    """Actions drawn for the penalty from each of: the uniform distribution, π(s) and π(s′). They set its cost."""
    actor_rate_share: float = within(0.3, 0, 1)
    """The actor's step size, as a share of the critics'."""

    def multiply_adds(self, inputs: int) -> int:
        return (1 + 3 * self.action_samples) * super().multiply_adds(inputs)


class Cql(WithCritics[CqlConfig]):
    """Conservative Q-learning (Kumar et al., 2020): SAC, with the values of unlogged actions pushed down.

    The critics also minimise `α (log Σₐ exp Q(s, a) - Q(s, a_logged))`. As in the authors' runs on D4RL, the targets
    have no entropy term, and the actor learns more slowly than the critics.

    **Departures from the paper.** α is fixed, there is no cloning at the start, and the critics' step size is 0.001,
    not 0.0003. The gradient of the log Σ exp comes from 4 draws of its softmax, which is unbiased, and not from all the
    sampled actions. The squared error has the paper's factor of a half, so our α of 5 is 10 in CORL or d3rlpy.
    """

    Config = CqlConfig

    def __init__(self, config: CqlConfig, logs: OfflineDataset, generator: torch.Generator) -> None:
        super().__init__(config, logs, generator)
        network, rate = self.actor.network, config.actor_rate_share * config.learning_rate
        self.optimisers["actor"] = Adam(network.parameters, network.gradient, rate)
        self.log_temperature = torch.zeros(1, device=self.device)
        self.optimisers["temperature"] = Adam(
            self.log_temperature, torch.zeros(1, device=self.device), config.learning_rate
        )

    def draw_noise(self, rows: int) -> tuple[Tensor, ...]:
        count, shape = self.config.action_samples, (rows, self.motors)
        noise = torch.randn(2 * count + 2, *shape, generator=self.generator, device=self.device)
        uniform = torch.rand(count, *shape, generator=self.generator, device=self.device).mul_(2).sub_(1)
        return noise, uniform, torch.rand(rows, generator=self.generator, device=self.device)

    def update(self, batch: Batch, number: int, *drawn: Tensor) -> None:
        noise, uniform, offsets = drawn or self.draw_noise(len(batch.action))
        trace = self.actor.network.forward(self.actor.observed(batch.state))
        self.update_critics(batch, trace[-1], uniform, noise[:-1], offsets)
        self.update_actor(batch.state, trace, noise[-1])

    def update_critics(self, batch: Batch, policy: Tensor, uniform: Tensor, noise: Tensor, offsets: Tensor) -> None:
        config, critics = self.config, self.critics
        count, size, _ = uniform.shape
        here = draw(policy.expand(count, -1, -1), noise[:count])
        there = draw(self.actor.network(self.actor.observed(batch.next_state)).expand(count + 1, -1, -1), noise[count:])
        next_value = min_q(self.targets, batch.next_state, there.action[-1])  # the extra draw
        target = batch.reward.addcmul(batch.alive, next_value, value=config.gamma)

        actions = torch.cat([batch.action[None], uniform, here.action, there.action[:-1]])
        inputs = torch.cat([batch.state.expand(len(actions), -1, -1), actions], -1).flatten(0, 1)
        sampled = critics(inputs[size:]).reshape(2, -1, size)
        # The sum over actions is estimated by importance sampling, and the gradient of its log is a softmax.
        flat = torch.full_like(here.log_prob, -self.motors * math.log(2))
        shares = (sampled - torch.cat([flat, here.log_prob, there.log_prob[:-1]])).softmax(1)
        chosen = pad(1 + _systematic(shares, offsets), (0, 0, 1, 0))  # the logged action, then each critic's draws
        rows = chosen * size + torch.arange(size, device=self.device)
        trace = critics.forward(inputs.index_select(0, rows.flatten()).unflatten(0, (2, -1)))
        logged = trace[-1][:, :size]
        error = logged - target[:, None]
        d_output = pad(error - config.alpha, (0, 0, 0, GRADIENT_DRAWS * size), value=config.alpha / GRADIENT_DRAWS)
        critics.backward(trace, d_output / size)
        self.optimisers["critics"].step()
        self.targets.parameters.lerp_(critics.parameters, config.tau)
        self.logged |= {"critic_loss": error.square_(), "value": logged}

    def update_actor(self, state: Tensor, trace: list[Tensor], noise: Tensor) -> None:
        """Minimise T log π(a | s) - min Q(s, a), with a = tanh u and u = μ + σ·noise, and tune T."""
        action, log_prob, *_ = drawn = draw(trace[-1][0], noise)
        q_trace = self.critics.forward(torch.cat([state, action], -1))
        first_is_lower = torch.le(*q_trace[-1])
        d_q = torch.stack([first_is_lower, ~first_is_lower]).float()
        dq_da = self.critics.input_gradient(q_trace, d_q, slice(self.inputs, None))
        temperature = self.log_temperature.exp()
        self.actor.network.backward(trace, torch.cat(output_gradient(drawn, dq_da, temperature), -1)[None] / len(state))
        self.optimisers["actor"].step()
        tuner = self.optimisers["temperature"]  # it minimises log T · (entropy - target), with a target of -1 a motor
        tuner.gradient.copy_(self.motors - log_prob.mean())
        tuner.step()
        self.logged["ent_coef"] = temperature


def _systematic(shares: Tensor, offsets: Tensor) -> Tensor:
    """Draw from (critics, actions, states), at evenly spaced points of each state's cumulative shares.

    The penalty's gradient is a mean under those shares. The mean over a few draws from them is unbiased, and spares
    most of the backward pass.
    """
    points = (torch.arange(GRADIENT_DRAWS, device=shares.device)[:, None] + offsets) / GRADIENT_DRAWS
    return (shares[:, None, :-1].cumsum(2) < points[:, None]).sum(2)
