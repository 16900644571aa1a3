"""The base class of online control methods: a config, and what the method changes in soft actor-critic."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor, nn

from smerl.agents.config import AgentConfig, BonusConfig, LatentConfig
from smerl.agents.networks.actor import Actor
from smerl.agents.networks.discriminator import Discriminator
from smerl.agents.training.learner import AutogradLearner, Learner
from smerl.agents.training.replay import Ended, NStepBatch, Replay
from smerl.runs.record import Kind

if TYPE_CHECKING:
    from smerl.agents.training.trainer import OnlineTrainer

C = TypeVar("C", bound=AgentConfig)


@dataclass(frozen=True, kw_only=True)
class Reference:
    """R*, the return of one good policy. Training episodes are noisier, so it is known for both kinds of episode."""

    training: float
    evaluation: float


class Method(Generic[C]):
    """Soft actor-critic, of which a subclass changes the reward, the losses, the networks or the trainer.

    The config's bases decide what else a method gets. `LatentConfig` brings latents and their warm-up, `BonusConfig`
    a `discriminator`, and `ConstrainedConfig` a `reference` and checks of the constraint. A method that overrides a
    loss or a network learns by autograd. The others use the faster, hand-written gradients.

    Any built-in method can be the base class. In a subclass of `Restarts` or `SacSet`, each learner is an instance of
    your class, and its config's `steps` is that learner's own. A set keeps its batched updates if you override only
    `reward`, which then runs on the main thread. With any other override, its learners take turns. To give each learner
    a world of its own, override `trainer` as `Restarts` does, with a `MemberPlan` for each.

    A state is the latent's code, the normalised observation and, for the critics alone, any previous reward. In a loss,
    `self.learner.q_values(state, action)` is (2, batch), and `self.learner.sample(state, noise)` gives actions and
    their log π. Autograd gives the same updates up to rounding, and is never captured in a CUDA graph. In `reward`,
    make new tensors on `batch.reward.device`.

    Your own network is in training mode only inside its own loss. Its buffers are saved, and dropout is seeded. Loading
    a run calls `actor_network` again, so keep that code as it was: a change of shape is refused, but a change of
    activation is not noticed. `--latent-scale` has no effect on your own actor, and `--start-from` neither reads nor
    fills one.

    Args:
        config: The settings, an instance of the class's `Config`.
        features: The size of a flattened observation.
        motors: The size of an action.
        generator: The source of random numbers, on the training device. It is seeded anew in each round.
    """

    kind: ClassVar[Kind] = Kind.ONLINE
    Config: ClassVar[type[AgentConfig]]
    actor_network: ClassVar[Callable[[Any, int, int], nn.Module] | None] = None
    """A static method `(config, inputs, outputs)` that builds the actor. It outputs the means, then each log σ."""
    critic_network: ClassVar[Callable[[Any, int, int], nn.Module] | None] = None
    """A static method `(config, inputs, outputs)` that builds one critic. Its inputs are a state, then an action."""
    disturbances = 0
    """How many columns follow the motors' in a training action. They go to `disturb`, and into the replay memory."""

    def __init__(self, config: C, features: int, motors: int, generator: torch.Generator) -> None:
        self.config, self.generator = config, generator
        cls = type(self)
        actor_factory, critic_factory = (
            partial(build, config) if build else None for build in (cls.actor_network, cls.critic_network)
        )
        self.actor = Actor(features, motors, config.actor_latents, config.hidden, generator.device, actor_factory)
        has_sac_losses = cls.critic_loss is Method.critic_loss and cls.actor_loss is Method.actor_loss
        if has_sac_losses and not (actor_factory or critic_factory):
            self.learner = Learner(config, self.actor, generator)
        else:
            self.learner = AutogradLearner(self, critic_factory)
        self.optimisers = dict(self.learner.optimisers)
        self.reference: Reference | None = None
        self.latents_active = False
        if isinstance(config, BonusConfig):
            self.discriminator = Discriminator(config, self.actor, generator)
            self.optimisers["discriminator"] = self.discriminator.optimiser

    @classmethod
    def trainer(
        cls, config: C, task: str, seed: int, device: torch.device, reference: Reference | None = None
    ) -> "OnlineTrainer":
        """Build the trainer that runs this method on `task`. `reference` is R*, if the user has given one."""
        from smerl.agents.training.trainer import OnlineTrainer

        return OnlineTrainer(cls, config, task, seed, device, reference)

    def see_privileged(self, columns: int) -> None:
        """Let the critics see these `columns` of a task's `info["privileged"]`. This precedes any learning."""
        self.learner.see_privileged(columns)
        self.optimisers["critics"] = self.learner.optimisers["critics"]

    def reward(self, batch: NStepBatch) -> Tensor:
        """Return what the learner maximises for each transition of `batch`, as (n, batch).

        A method with latents learns from the task reward until its warm-up ends. This never runs inside a CUDA
        graph, so it may be any Python.
        """
        return batch.reward

    def critic_loss(self, state: Tensor, action: Tensor, target: Tensor) -> Tensor:
        """Return the critics' loss for a batch of states, the actions taken in them, and their n-step targets."""
        return 0.5 * (self.learner.q_values(state, action) - target).square().mean(1).sum()

    def actor_loss(self, state: Tensor, noise: Tensor) -> Tensor:
        """Return the actor's loss for a batch of states, given standard normal `noise` to sample actions with."""
        action, log_prob = self.learner.sample(state, noise)
        return (self.learner.temperature * log_prob - self.learner.q_values(state, action).amin(0)).mean()

    def explore(self, observation: Tensor, latent: Tensor, noise: Tensor) -> Tensor:
        """Return training actions in [-1, 1], given standard normal `noise`. This may run inside a CUDA graph."""
        return self.actor.act(observation, latent, noise)

    def disturb(self, envs: VectorEnv, actions: np.ndarray) -> None:
        """Apply `actions`, which are the `disturbances` columns, to `envs` just before they step."""

    def end_episode(self, episode: Ended, replay: Replay) -> None:
        """Hear of each training `episode`, those of the warm-up too. Its transitions are the newest in `replay`."""

    def activate_latents(self, reference: Reference | None, scale: float = 0.0) -> None:
        """End the warm-up. From now on the networks see the latent, and our actor's weights on it have size `scale`."""
        self.reference = reference
        self.latents_active = True
        self.actor.codes.fill_diagonal_(1.0)
        if not self.actor.factory:
            self.actor.network.layers[0][0][:, : self.actor.latents].normal_(std=scale, generator=self.generator)

    def update(self, replay: Replay, count: int, updates_done: int) -> None:
        """Make `count` updates from `replay`, after `updates_done` earlier ones."""
        config = self.config
        warming_up = isinstance(config, LatentConfig) and not self.latents_active
        window = config.recent_steps if isinstance(config, LatentConfig) and not warming_up else None
        batch = replay.sample(count * config.batch_size, config.n_step, config.gamma, self.generator, window)
        if isinstance(config, BonusConfig) and not warming_up:
            self.learner.logged["discriminator_loss"] = self.update_discriminator(batch, replay)
        self.learner.learn(batch, batch.reward if warming_up else self.reward(batch), updates_done)

    def update_discriminator(self, batch: NStepBatch, replay: Replay) -> Tensor:
        """Take one step, before the bonus of `batch` is computed, and return the loss."""
        return self.discriminator.update(replay)

    @property
    def least_updates(self) -> int:
        """Updates wait until so many are due, up to 16."""
        return 1

    def rescale_values(self, factor: float) -> None:
        """Multiply the critics' values by `factor`, as the rewards have been. A user's critics must learn it anew."""
        if not self.critic_network:
            for parameters in (*self.learner.critics.layers[-1], *self.learner.targets.layers[-1]):
                parameters.mul_(factor)

    def tensors(self) -> dict[str, Tensor]:
        """Return live views of everything that is learned, by name. A checkpoint saves and restores these."""
        tensors = self.learner.tensors()
        normalisers = {"observations": self.actor.normaliser, "rewards": self.learner.reward_normaliser}
        if self.learner.privileged:
            normalisers["privileged"] = self.learner.privileged_normaliser
        for owner, part in (self.optimisers | normalisers).items():
            tensors |= {f"{owner}.{name}": tensor for name, tensor in part.tensors().items()}
        return tensors
