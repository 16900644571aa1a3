"""What a method is: a config, and the reward that it hands to the shared learner."""

from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from smerl.agents.config import AgentConfig, BonusConfig
from smerl.agents.networks.actor import Actor
from smerl.agents.networks.discriminator import Discriminator
from smerl.agents.training.learner import Learner
from smerl.agents.training.replay import Ended, NStepBatch, Replay
from smerl.runs.record import Kind

C = TypeVar("C", bound=AgentConfig)


@dataclass(frozen=True, kw_only=True)
class Reference:
    """R*, the return of one good policy. Training episodes are noisier, so it is held for both kinds."""

    training: float
    evaluation: float


class Method(Generic[C]):
    """The config's bases decide what a method gets.

    `LatentConfig` brings latents and their warm-up, `BonusConfig` a `discriminator`, and `ConstrainedConfig`
    a `reference` and checks of the constraint.
    """

    kind: ClassVar[Kind] = Kind.ONLINE
    Config: ClassVar[type[AgentConfig]]
    disturbances = 0
    """Columns that follow the motors' in a training action. They go to `disturb`, and into the replay memory."""

    def __init__(self, config: C, features: int, motors: int, generator: torch.Generator) -> None:
        self.config, self.generator = config, generator
        self.actor = Actor(features, motors, config.policies, config.hidden, generator.device)
        self.learner = Learner(config, self.actor, generator)
        self.optimisers = dict(self.learner.optimisers)
        self.reference: Reference | None = None
        self.latents_active = False
        if isinstance(config, BonusConfig):
            self.discriminator = Discriminator(config, self.actor, generator)
            self.optimisers["discriminator"] = self.discriminator.optimiser

    def reward(self, windows: NStepBatch) -> Tensor:
        """What the learner maximises once the latents have parted, (n, windows). Before, it is the task reward.

        It runs between the CUDA graphs of an update, never inside one, so it may be any Python.
        """
        return windows.reward

    def explore(self, observation: Tensor, latent: Tensor, noise: Tensor) -> Tensor:
        """Training actions in [-1, 1]. It runs inside a CUDA graph."""
        return self.actor.act(observation, latent, noise)

    def disturb(self, envs: VectorEnv, actions: np.ndarray) -> None:
        """Apply the `disturbances` columns of the actions, just before the robots step."""

    def end_episode(self, episode: Ended, replay: Replay) -> None:
        """Hear of each training episode, those of the warm-up too."""

    def activate_latents(self, reference: Reference | None, scale: float = 0.0) -> None:
        """End the warm-up: from now on the networks see the latent, the actor through weights of size `scale`."""
        self.reference, self.latents_active = reference, True
        self.actor.codes.fill_diagonal_(1.0)
        self.actor.network.layers[0][0][:, : self.actor.latents].normal_(std=scale, generator=self.generator)

    def update(self, replay: Replay, count: int, updates_done: int) -> None:
        config = self.config
        windows = replay.sample(count * config.batch_size, config.n_step, config.gamma, self.generator)
        if self.latents_active and isinstance(config, BonusConfig):
            self.learner.logged["discriminator_loss"] = self.discriminator.update(replay)
        self.learner.learn(windows, self.reward(windows) if self.latents_active else windows.reward, updates_done)

    def rescale_values(self, factor: float) -> None:
        """From now on the rewards are `factor` times what they were, and so must the critics' values be."""
        for critics in (self.learner.critics, self.learner.targets):
            for parameters in critics.layers[-1]:
                parameters.mul_(factor)

    def tensors(self) -> dict[str, Tensor]:
        """Live views of everything that is learned."""
        tensors = {"targets": self.learner.targets.parameters}
        normalisers = {"observations": self.actor.normaliser, "rewards": self.learner.reward_normaliser}
        for owner, part in (self.optimisers | normalisers).items():
            tensors |= {f"{owner}.{name}": tensor for name, tensor in part.tensors().items()}
        return tensors
