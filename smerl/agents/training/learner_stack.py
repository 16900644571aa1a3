"""The updates of soft actor-critic, for any number of independent learners in one set of batched products.

Each update states its loss and then that loss's hand-written gradient. The tests check it against autograd.
"""

import math
from collections.abc import Sequence
from ctypes import CDLL
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from smerl.agents.kernels.bindings import MOST_LAYERS, CompiledLearners
from smerl.agents.kernels.building import kernels_for
from smerl.agents.networks.actor import ActorStack, draw, output_gradient
from smerl.agents.training.replay import NStepBatch
from smerl.learning.draws import draw_for_each
from smerl.learning.graphs import graphed
from smerl.learning.normaliser import Normaliser
from smerl.learning.stacks import AdamStack, MlpStack, Passes, stack_in_place

if TYPE_CHECKING:
    from smerl.agents.training.learner import Learner

Logged = dict[str, Tensor]
"""Values whose means go to the log. They stay on their device until it is written."""


def kernels_of(learner: "Learner") -> CDLL | None:
    """Return the compiled kernels, if there are any that can update this `learner`."""
    return kernels_for(learner.generator.device) if len(learner.config.hidden) < MOST_LAYERS else None


class _Workspace:
    """The buffers and planned passes for minibatches of `rows` transitions. They share memory, to stay in the cache."""

    def __init__(self, actors: MlpStack, critics: MlpStack, targets: MlpStack, rows: int) -> None:
        motors = actors.sizes[-1] // 2
        self.inputs = critics.parameters.new_empty(critics.learners, rows, critics.sizes[0])
        """A state and then an action. The actor reads the state's first columns only."""
        self.action = self.inputs[..., -motors:]
        self.rows = self.inputs.new_full((), rows)

        self.actor = Passes(actors, self.inputs[..., : actors.sizes[0]])
        self.critics = Passes(critics, self.inputs)
        self.targets = Passes(targets, self.inputs, self.critics.hidden)
        self.policy = self.actor.outputs[0]  # (learners, rows, 2 · motors)
        self.q = self.critics.outputs[..., 0]  # (2, learners, rows)
        self.twin_q, self.twin_target_q = self.q.unbind(), self.targets.outputs[..., 0].unbind()

        d_hidden = critics.hidden_buffers(rows)
        self.d_q = self.inputs.new_empty(self.q.shape)
        self.twin_d_q = self.d_q.unbind()
        self.d_policy = self.inputs.new_empty(self.policy.shape)
        self.critics_backward = self.critics.plan_backward(self.d_q[..., None], d_hidden)
        self.action_gradient = self.critics.plan_input_gradient(self.d_q[..., None], d_hidden, slice(-motors, None))
        self.actor_backward = self.actor.plan_backward(self.d_policy[None], [buffer[:1] for buffer in d_hidden])


class LearnerStack:
    """Updates `learners`, which have one config and our own networks. Tensors are (learners, rows, …).

    A learner may be in one stack only, since its tensors become rows of that stack's.
    """

    def __init__(self, learners: Sequence["Learner"]) -> None:
        first = learners[0]
        self.config, self.actor_turns, self.logged = first.config, first.actor_turns, first.logged
        self.generators = [learner.generator for learner in learners]
        self.actors = ActorStack([learner.actor for learner in learners])
        self.critics = MlpStack([learner.critics for learner in learners])
        self.targets = MlpStack([learner.targets for learner in learners])
        self.reward_normaliser = Normaliser.stack([learner.reward_normaliser for learner in learners])
        self.privileged = first.privileged
        self.privileged_normaliser = Normaliser.stack([learner.privileged_normaliser for learner in learners])
        self.log_temperature = stack_in_place([learner.log_temperature for learner in learners])
        self._d_log_temperature = stack_in_place([learner.optimisers["temperature"].gradient for learner in learners])
        self.optimisers = {name: AdamStack([x.optimisers[name] for x in learners]) for name in first.optimisers}
        self._critic_rows = [learner.critics.parameters for learner in learners]
        self._target_rows = [learner.targets.parameters for learner in learners]
        self._target_entropy = self.log_temperature.new_full((), self.config.target_entropy * first.actor.motors)
        self._workspaces: dict[int, _Workspace] = {}
        kernels = kernels_of(first)
        self.compiled = None if kernels is None else CompiledLearners(kernels, learners)
        if self.compiled is None:
            self.workspace(self.config.batch_size)

    def workspace(self, rows: int) -> _Workspace:
        if rows not in self._workspaces:
            self._workspaces[rows] = _Workspace(self.actors.networks, self.critics, self.targets, rows)
        return self._workspaces[rows]

    def learn(self, batch: NStepBatch, reward: Tensor, updates_done: int) -> None:
        """Make one update for each `batch_size` rows of a learner. The log is the first learner's.

        Args:
            batch: The first learner's transitions, then as many of the second's, and so on.
            reward: What to maximise for each of them, as (n, transitions).
            updates_done: How many updates each learner has made so far.
        """
        rows = len(batch.action) // len(self.generators)
        noise = draw_for_each(torch.randn, (2, rows, batch.action.shape[1]), self.generators)
        actor_turns = self.actor_turns(updates_done, math.ceil(rows / self.config.batch_size))
        updates = self.compiled.learn if self.compiled else self._updates
        self.logged |= updates(batch, reward, noise, actor_turns)

    def _inputs(self, batch: NStepBatch, observation: Tensor, previous_reward: Tensor, privileged: Tensor) -> Tensor:
        """Return each `Learner.state`, followed by the action in `batch`."""
        columns = observation, batch.latent, previous_reward[:, None], privileged[:, : self.privileged], batch.action
        observation, latent, previous_reward, privileged, action = (
            column.unflatten(0, (len(self.generators), -1)) for column in columns
        )
        hint = self.reward_normaliser(previous_reward) * self.config.critic_sees_reward
        hints = [hint, self.privileged_normaliser(privileged)] if self.privileged else [hint]
        return torch.cat([self.actors.codes_of(latent), self.actors.normaliser(observation), *hints, action], -1)

    @graphed
    @torch.inference_mode()
    def _updates(self, batch: NStepBatch, reward: Tensor, noise: Tensor, actor_turns: tuple[bool, ...]) -> Logged:
        learners = len(self.generators)
        columns = (
            self._inputs(batch, batch.observation, batch.previous_reward, batch.privileged),
            self._inputs(batch, batch.last_observation, batch.last_reward, batch.last_privileged),
            (reward * batch.weight).sum(0).view(learners, -1),
            batch.discount.view(learners, -1),
            *noise.unbind(1),
        )
        minibatches = zip(*(column.split(self.config.batch_size, 1) for column in columns), actor_turns, strict=True)
        logged: Logged = {}
        for inputs, last_inputs, reward_sum, discount, last_noise, actor_noise, actor_turn in minibatches:
            space = self.workspace(inputs.shape[1])
            temperature = self.log_temperature.exp()
            space.inputs.copy_(last_inputs)
            target = self.soft_value(space, last_noise, temperature).mul_(discount).add_(reward_sum)
            space.inputs.copy_(inputs)
            error = self.update_critics(space, target)
            if actor_turn:
                logged = {"actor_loss": self.update_actor(space, actor_noise, temperature), "ent_coef": temperature}
        return {"critic_loss": error[:, 0].square()} | {name: values[0] for name, values in logged.items()}

    def soft_value(self, space: _Workspace, noise: Tensor, temperature: Tensor) -> Tensor:
        """Return V(s) = min Q_target(s, a) - T log π(a | s), with a ~ π, for the states in `space`."""
        space.actor.forward()
        drawn = draw(space.policy, noise)
        space.action.copy_(drawn.action)
        space.targets.forward()
        return torch.minimum(*space.twin_target_q).addcmul_(temperature, drawn.log_prob, value=-1)

    def update_critics(self, space: _Workspace, target: Tensor) -> Tensor:
        """Minimise ½ (Q(s, a) - target)² for each critic, on the states and actions in `space`. Return the errors."""
        space.critics.forward()
        error = space.q - target
        torch.div(error, space.rows, out=space.d_q)
        space.critics_backward()
        self.optimisers["critics"].step()
        torch._foreach_lerp_(self._target_rows, self._critic_rows, self.config.tau)
        return error

    def update_actor(self, space: _Workspace, noise: Tensor, temperature: Tensor) -> Tensor:
        """Minimise T log π(a | s) - min Q(s, a), with a = tanh u and u = μ + σ·noise; tune T; and return that loss."""
        space.actor.forward()
        action, log_prob, *_ = drawn = draw(space.policy, noise)
        space.action.copy_(action)
        space.critics.forward()
        first_is_lower, second_is_lower = space.twin_d_q
        torch.le(*space.twin_q, out=first_is_lower)
        torch.logical_not(first_is_lower, out=second_is_lower)
        gradients = output_gradient(drawn, space.action_gradient(), temperature[..., None])
        torch.cat(gradients, -1, out=space.d_policy).div_(space.rows)
        space.actor_backward()
        self.optimisers["actor"].step()

        # T minimises log T · (entropy - target).
        torch.sub(log_prob.mean(1, keepdim=True).neg_(), self._target_entropy, out=self._d_log_temperature)
        self.optimisers["temperature"].step()
        return (temperature * log_prob).sub_(torch.minimum(*space.twin_q))
