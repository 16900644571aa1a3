"""Soft actor-critic (Haarnoja et al., 2018) with twin critics and a tuned temperature: every method's learner."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from smerl.agents.config import AgentConfig
from smerl.agents.networks.actor import LOG_STD_RANGE, Actor, draw
from smerl.agents.networks.modules import ModuleFactory, ModuleNetwork, build_network
from smerl.agents.training.replay import NStepBatch
from smerl.learning.devices import seeded
from smerl.learning.graphs import graphed
from smerl.learning.networks import Adam, Mlp
from smerl.learning.normaliser import Normaliser

if TYPE_CHECKING:
    from smerl.agents.method import Method

Logged = dict[str, Tensor]
"""Values whose means go to the log. They stay on their device until it is written."""


class Learner:
    """Each update states its loss and then that loss's hand-written gradient. The tests check it against autograd."""

    def __init__(
        self, config: AgentConfig, actor: Actor, generator: torch.Generator, critic_factory: ModuleFactory | None = None
    ) -> None:
        self.config, self.actor, self.generator = config, actor, generator
        device = actor.codes.device
        sizes = [actor.latents + actor.features + 1 + actor.motors, *config.hidden, 1]
        self.critics, self.targets = (build_network(sizes, 2, device, critic_factory) for _ in range(2))
        for network in (actor.network, self.critics):
            # One seed then starts every method from the same policy, however many latents it has.
            network.initialise(generator, silent_inputs=actor.latents)
        self.targets.parameters.copy_(self.critics.parameters)
        self.log_temperature = torch.full((1,), math.log(config.temperature), device=device)
        self.optimisers = {
            "actor": Adam(actor.network.parameters, actor.network.gradient, config.learning_rate),
            "critics": Adam(self.critics.parameters, self.critics.gradient, config.learning_rate),
            "temperature": Adam(self.log_temperature, torch.zeros(1, device=device), config.learning_rate),
        }
        self.reward_normaliser = Normaliser(1, device)
        self.actor_delay = config.settle_steps * config.updates_per_step if config.start_from else 0
        """How many updates come before the actor's first. Critics that know nothing yet would ruin a trained actor."""
        self.logged: Logged = {}

    @property
    def temperature(self) -> Tensor:
        """The present weight of the entropy term."""
        return self.log_temperature.exp()

    def q_values(self, state: Tensor, action: Tensor) -> Tensor:
        """Return both critics' values of taking each `action` in its `state`, as (2, batch)."""
        return self.critics(torch.cat([state, action], -1))[..., 0]

    def sample(self, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return a = tanh(μ + σ·noise) in each `state`, and log π(a | s), in a form that autograd can follow."""
        mean, log_std = self.actor.network(state[:, :-1])[0].chunk(2, -1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        u = mean + log_std.exp() * noise
        log_gaussian = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
        return u.tanh(), (log_gaussian - 2 * (math.log(2) - u - softplus(-2 * u))).sum(-1)

    def state(self, observation: Tensor, latent: Tensor, previous_reward: Tensor) -> Tensor:
        """Return what the critics see: the actor's inputs and, in one more column, the reward just received."""
        hint = self.reward_normaliser(previous_reward[:, None]) * self.config.critic_sees_reward
        return torch.cat([self.actor.inputs(observation, latent), hint], -1)

    def learn(self, batch: NStepBatch, reward: Tensor, updates_done: int) -> None:
        """Make one update for each `batch_size` rows of `batch`. `reward` is (n, rows)."""
        noise = torch.randn(2, *batch.action.shape, generator=self.generator, device=batch.action.device)
        count = math.ceil(len(batch.action) / self.config.batch_size)
        numbers = range(updates_done, updates_done + count)
        actor_turns = tuple(number >= self.actor_delay and number % self.config.actor_every == 0 for number in numbers)
        self.logged |= self._learn(batch, reward, noise, actor_turns)

    def _updates(self, batch: NStepBatch, reward: Tensor, noise: Tensor, actor_turns: tuple[bool, ...]) -> Logged:
        state = self.state(batch.observation, batch.latent, batch.previous_reward)
        last_state = self.state(batch.last_observation, batch.latent, batch.last_reward)
        columns = (state, batch.action, (reward * batch.weight).sum(0), batch.discount, last_state, *noise)
        minibatches = zip(*(column.split(self.config.batch_size) for column in columns), actor_turns, strict=True)
        logged: Logged = {}
        for s, action, reward_sum, discount, s_last, last_noise, actor_noise, actor_turn in minibatches:
            logged |= self.update_critics(s, action, reward_sum + discount * self.soft_value(s_last, last_noise))
            if actor_turn:
                logged |= self.update_actor(s, actor_noise)
        return logged

    _learn = graphed(_updates)

    def soft_value(self, state: Tensor, noise: Tensor) -> Tensor:
        """Return V(s) = min Q_target(s, a) - T log π(a | s), with a ~ π."""
        drawn = draw(self.actor.network(state[:, :-1])[0], noise)
        first, second = self.targets(torch.cat([state, drawn.action], -1))[..., 0]
        return torch.minimum(first, second).addcmul_(self.temperature, drawn.log_prob, value=-1)

    def update_critics(self, state: Tensor, action: Tensor, target: Tensor) -> Logged:
        """Minimise ½ (Q(s, a) - target)², for each critic."""
        trace = self.critics.forward(torch.cat([state, action], -1))
        error = trace[-1] - target[:, None]
        self.critics.backward(trace, error / len(state))
        self.optimisers["critics"].step()
        self.targets.parameters.lerp_(self.critics.parameters, self.config.tau)
        return {"critic_loss": error.square_()}

    def update_actor(self, state: Tensor, noise: Tensor) -> Logged:
        """Minimise T log π(a | s) - min Q(s, a), with a = tanh u and u = μ + σ·noise; then tune T."""
        temperature = self.temperature
        trace = self.actor.network.forward(state[:, :-1])
        action, log_prob, offset, unclipped = draw(trace[-1][0], noise)
        q_trace = self.critics.forward(torch.cat([state, action], -1))
        q = q_trace[-1]
        first_is_lower = q[0] <= q[1]
        is_lower = torch.stack([first_is_lower, ~first_is_lower]).float()
        dq_da = self.critics.input_gradient(q_trace, is_lower, slice(state.shape[-1], None))

        # With the noise fixed, ∂log π/∂u = 2a and ∂log π/∂log σ = -1; also ∂a/∂u = 1 - a².
        d_u = 2 * temperature * action - dq_da * (1 - action * action)
        d_log_std = (d_u * offset - temperature) * unclipped
        self.actor.network.backward(trace, torch.cat([d_u, d_log_std], -1)[None] / len(state))
        self.optimisers["actor"].step()
        loss = temperature * log_prob - torch.minimum(q[0], q[1])[:, 0]
        self.update_temperature(log_prob)
        return {"actor_loss": loss, "ent_coef": temperature}

    def update_temperature(self, log_prob: Tensor) -> None:
        """Minimise log T · (entropy - target)."""
        tuner = self.optimisers["temperature"]
        tuner.gradient.copy_(-log_prob.mean() - self.config.target_entropy * self.actor.motors)
        tuner.step()

    def tensors(self) -> dict[str, Tensor]:
        """Return live views of what changes in training and is held by no optimiser or normaliser."""
        tensors = {"targets": self.targets.parameters}
        for name, network in (("actor", self.actor.network), ("critics", self.critics), ("targets", self.targets)):
            if isinstance(network, ModuleNetwork):
                tensors |= network.tensors(name)
        return tensors


class AutogradLearner(Learner):
    """Descends a method's `critic_loss` and `actor_loss` by autograd. It is never captured in a CUDA graph."""

    def __init__(self, method: "Method", critic_factory: ModuleFactory | None) -> None:
        super().__init__(method.config, method.actor, method.generator, critic_factory)
        self.method = method
        if critic_factory:
            self.targets.modules.load_state_dict(self.critics.modules.state_dict())

    _learn = Learner._updates

    def learn(self, batch: NStepBatch, reward: Tensor, updates_done: int) -> None:
        # Dropout and a user's loss draw from torch's global generator, and a resumed run must draw the same.
        seed = np.random.SeedSequence([self.generator.initial_seed(), updates_done]).generate_state(1).item()
        with seeded(seed, self.generator.device):
            super().learn(batch, reward, updates_done)

    def update_critics(self, state: Tensor, action: Tensor, target: Tensor) -> Logged:
        loss = _descend(
            self.critics, self.optimisers["critics"], lambda: self.method.critic_loss(state, action, target)
        )
        self.targets.parameters.lerp_(self.critics.parameters, self.config.tau)
        if isinstance(self.critics, ModuleNetwork):
            for buffer, latest in zip(self.targets.modules.buffers(), self.critics.modules.buffers(), strict=True):
                buffer.copy_(latest)
        return {"critic_loss": loss}

    def update_actor(self, state: Tensor, noise: Tensor) -> Logged:
        _, log_prob = self.sample(state, noise)
        loss = _descend(self.actor.network, self.optimisers["actor"], lambda: self.method.actor_loss(state, noise))
        self.update_temperature(log_prob)
        return {"actor_loss": loss, "ent_coef": self.temperature}


def _descend(network: Mlp | ModuleNetwork, optimiser: Adam, compute_loss: Callable[[], Tensor]) -> Tensor:
    with _training(network) as weights:
        loss = compute_loss().mean()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    torch.cat([gradient.flatten() for gradient in gradients], out=optimiser.gradient)
    optimiser.step()
    return loss.detach()


@contextmanager
def _training(network: Mlp | ModuleNetwork) -> Iterator[list[Tensor]]:
    """Yield the network's weights, which autograd tracks only inside this block. A module is in training mode there."""
    if isinstance(network, ModuleNetwork):
        network.modules.train()
        yield [weight.requires_grad_() for weight in network.trainable]
        network.modules.eval().requires_grad_(False)
    else:
        layers = network.layers
        tracked = network.parameters.detach().requires_grad_()
        network.layers = network.split(tracked)
        yield [tracked]
        network.layers = layers
