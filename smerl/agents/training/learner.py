"""Soft actor-critic (Haarnoja et al., 2018) with twin critics and a tuned temperature: every method's learner.

Each update states its loss and then that loss's gradient. The tests hold the two together with autograd.
"""

import math

import torch
from torch import Tensor

from smerl.agents.config import AgentConfig
from smerl.agents.networks.actor import Actor, draw
from smerl.agents.training.replay import NStepBatch
from smerl.learning.graphs import graphed
from smerl.learning.networks import Adam, Mlp
from smerl.learning.normaliser import Normaliser

Logged = dict[str, Tensor]
"""Values whose means go to the log. They stay on their device until it is written."""


class Learner:
    def __init__(self, config: AgentConfig, actor: Actor, generator: torch.Generator) -> None:
        self.config, self.actor, self.generator = config, actor, generator
        device = actor.codes.device
        sizes = [actor.latents + actor.features + 1 + actor.motors, *config.hidden, 1]
        self.critics, self.targets = Mlp(sizes, 2, device), Mlp(sizes, 2, device)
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
        self.held_for = config.settle_steps * config.updates_per_step if config.start_from else 0
        """Updates before the actor's first. Critics that know nothing yet would ruin a trained one."""
        self.logged: Logged = {}

    def state(self, observation: Tensor, latent: Tensor, previous_reward: Tensor) -> Tensor:
        """What the critics see: the actor's inputs and, in one more column, the reward just received."""
        hint = self.reward_normaliser(previous_reward[:, None]) * self.config.critic_sees_reward
        return torch.cat([self.actor.inputs(observation, latent), hint], -1)

    def learn(self, windows: NStepBatch, reward: Tensor, updates_done: int) -> None:
        """One update for each `batch_size` windows. `reward` is (n, windows)."""
        noise = torch.randn(2, *windows.action.shape, generator=self.generator, device=windows.action.device)
        count = math.ceil(len(windows.action) / self.config.batch_size)
        numbers = range(updates_done, updates_done + count)
        actor_turns = tuple(number >= self.held_for and number % self.config.actor_every == 0 for number in numbers)
        self.logged |= self._learn(windows, reward, noise, actor_turns)

    @graphed
    def _learn(self, windows: NStepBatch, reward: Tensor, noise: Tensor, actor_turns: tuple[bool, ...]) -> Logged:
        state = self.state(windows.observation, windows.latent, windows.previous_reward)
        last_state = self.state(windows.last_observation, windows.latent, windows.last_reward)
        columns = (state, windows.action, (reward * windows.weight).sum(0), windows.discount, last_state, *noise)
        batches = zip(*(column.split(self.config.batch_size) for column in columns), actor_turns, strict=True)
        logged: Logged = {}
        for s, action, reward_sum, discount, s_last, last_noise, own_noise, actor_turn in batches:
            logged |= self.update_critics(s, action, reward_sum + discount * self.soft_value(s_last, last_noise))
            if actor_turn:
                logged |= self.update_actor(s, own_noise)
        return logged

    def soft_value(self, state: Tensor, noise: Tensor) -> Tensor:
        """V(s) = min Q_target(s, a) - T log π(a | s), with a ~ π."""
        drawn = draw(self.actor.network(state[:, :-1])[0], noise)
        first, second = self.targets(torch.cat([state, drawn.action], -1))[..., 0]
        return torch.minimum(first, second).addcmul_(self.log_temperature.exp(), drawn.log_prob, value=-1)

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
        temperature = self.log_temperature.exp()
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

        # Minimise log T · (entropy - target).
        tuner = self.optimisers["temperature"]
        tuner.gradient.copy_(-log_prob.mean() - self.config.target_entropy * self.actor.motors)
        tuner.step()
        return {"actor_loss": loss, "ent_coef": temperature}
