"""Soft actor-critic (Haarnoja et al., 2018) with twin critics and a tuned temperature: every method's learner."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from smerl.agents.config import AgentConfig
from smerl.agents.networks.actor import LOG_STD_RANGE, Actor, draw
from smerl.agents.networks.modules import ModuleFactory, ModuleNetwork, build_network
from smerl.agents.training.learner_stack import LearnerStack, Logged
from smerl.agents.training.replay import NStepBatch
from smerl.learning.devices import seeded
from smerl.learning.networks import Adam, Mlp
from smerl.learning.normaliser import Normaliser

if TYPE_CHECKING:
    from smerl.agents.method import Method


class Learner:
    """One learner's networks and optimisers. A `LearnerStack` updates them, alone or with those of others."""

    def __init__(
        self, config: AgentConfig, actor: Actor, generator: torch.Generator, critic_factory: ModuleFactory | None = None
    ) -> None:
        self.config, self.actor, self.generator = config, actor, generator
        self._critic_factory = critic_factory
        device = actor.codes.device
        self._build_critics(privileged=0)
        # With silent inputs, one seed starts every method from the same policy, however many latents it has.
        actor.network.initialise(generator, silent_inputs=actor.latents)
        self._initialise_critics()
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

    def _build_critics(self, privileged: int) -> None:
        actor, device = self.actor, self.actor.codes.device
        self.privileged = privileged
        """How many columns of the simulator's state the critics see, and the actor does not."""
        self.privileged_normaliser = Normaliser(privileged, device)
        sizes = [actor.latents + actor.features + 1 + privileged + actor.motors, *self.config.hidden, 1]
        self.critics, self.targets = (build_network(sizes, 2, device, self._critic_factory) for _ in range(2))

    def _initialise_critics(self) -> None:
        self.critics.initialise(self.generator, silent_inputs=self.actor.latents)
        if self.config.initial_value and not isinstance(self.critics, ModuleNetwork):
            self.critics.layers[-1][1].add_(self.config.initial_value)
        self.targets.parameters.copy_(self.critics.parameters)
        if isinstance(self.critics, ModuleNetwork):
            self.targets.modules.load_state_dict(self.critics.modules.state_dict())

    def see_privileged(self, columns: int) -> None:
        """Before any learning, replace the critics by ones that also see this many `columns` of privileged state."""
        self._build_critics(columns)
        self._initialise_critics()
        self.optimisers["critics"] = Adam(self.critics.parameters, self.critics.gradient, self.config.learning_rate)

    @property
    def temperature(self) -> Tensor:
        """The present weight of the entropy term."""
        return self.log_temperature.exp()

    def q_values(self, state: Tensor, action: Tensor) -> Tensor:
        """Return both critics' values of taking each `action` in its `state`, as (2, batch)."""
        return self.critics(torch.cat([state, action], -1))[..., 0]

    def sample(self, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return a = tanh(μ + σ·noise) in each `state`, and log π(a | s), in a form that autograd can follow."""
        mean, log_std = self.actor.network(self.actor.observed(state))[0].chunk(2, -1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        u = mean + log_std.exp() * noise
        log_gaussian = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
        return u.tanh(), (log_gaussian - 2 * (math.log(2) - u - softplus(-2 * u))).sum(-1)

    def state(
        self, observation: Tensor, latent: Tensor, previous_reward: Tensor, privileged: Tensor | None = None
    ) -> Tensor:
        """Return what the critics see: the actor's inputs, the reward just received, and any `privileged` state."""
        hint = self.reward_normaliser(previous_reward[:, None]) * self.config.critic_sees_reward
        if privileged is None:
            privileged = self.privileged_normaliser.mean.expand(len(hint), -1)
        unobserved = self.privileged_normaliser(privileged[:, : self.privileged])
        return torch.cat([self.actor.inputs(observation, latent), hint, unobserved], -1)

    def actor_turns(self, updates_done: int, count: int) -> tuple[bool, ...]:
        """Return whether the actor takes part in each of the `count` updates that follow `updates_done`."""
        numbers = range(updates_done, updates_done + count)
        return tuple(number >= self.actor_delay and number % self.config.actor_every == 0 for number in numbers)

    @cached_property
    def stack(self) -> LearnerStack:
        """This learner alone. It is built on first use, since a method may replace the normalisers before that."""
        return LearnerStack([self])

    def learn(self, batch: NStepBatch, reward: Tensor, updates_done: int) -> None:
        """Make one update for each `batch_size` rows of `batch`. `reward` is (n, rows)."""
        self.stack.learn(batch, reward, updates_done)

    def update_actor(self, state: Tensor, noise: Tensor) -> Logged:
        """Update the actor and the temperature alone, for a method that trains the critics in its own way."""
        space, temperature = self.stack.workspace(len(state)), self.temperature
        space.inputs[..., : state.shape[1]].copy_(state)
        return {"actor_loss": self.stack.update_actor(space, noise[None], temperature[None]), "ent_coef": temperature}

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

    def learn(self, batch: NStepBatch, reward: Tensor, updates_done: int) -> None:
        # Dropout and a user's loss draw from torch's global generator, and a resumed run must draw the same.
        seed = np.random.SeedSequence([self.generator.initial_seed(), updates_done]).generate_state(1).item()
        with seeded(seed, self.generator.device):
            self._updates(batch, reward, updates_done)

    def _updates(self, batch: NStepBatch, reward: Tensor, updates_done: int) -> None:
        noise = torch.randn(2, *batch.action.shape, generator=self.generator, device=batch.action.device)
        actor_turns = self.actor_turns(updates_done, math.ceil(len(batch.action) / self.config.batch_size))
        state = self.state(batch.observation, batch.latent, batch.previous_reward, batch.privileged)
        last_state = self.state(batch.last_observation, batch.latent, batch.last_reward, batch.last_privileged)
        columns = (state, batch.action, (reward * batch.weight).sum(0), batch.discount, last_state, *noise)
        minibatches = zip(*(column.split(self.config.batch_size) for column in columns), actor_turns, strict=True)
        for s, action, reward_sum, discount, s_last, last_noise, actor_noise, actor_turn in minibatches:
            self.logged |= self.update_critics(s, action, reward_sum + discount * self.soft_value(s_last, last_noise))
            if actor_turn:
                self.logged |= self.update_actor(s, actor_noise)

    def soft_value(self, state: Tensor, noise: Tensor) -> Tensor:
        """Return V(s) = min Q_target(s, a) - T log π(a | s), with a ~ π."""
        drawn = draw(self.actor.network(self.actor.observed(state))[0], noise)
        first, second = self.targets(torch.cat([state, drawn.action], -1))[..., 0]
        return torch.minimum(first, second).addcmul_(self.temperature, drawn.log_prob, value=-1)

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
        tuner = self.optimisers["temperature"]  # it minimises log T · (entropy - target)
        tuner.gradient.copy_(-log_prob.mean() - self.config.target_entropy * self.actor.motors)
        tuner.step()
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
