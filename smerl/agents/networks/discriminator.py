"""q(z | s), and the diversity bonus that it gives (Eysenbach et al., 2019)."""

import math

import torch
from torch import Tensor

from smerl.agents.config import BonusConfig
from smerl.agents.networks.actor import Actor
from smerl.agents.networks.features import Features
from smerl.agents.training.replay import NStepBatch, Replay
from smerl.learning.graphs import graphed
from smerl.learning.networks import Adam, Mlp

HIDDEN = (64, 64)


class Discriminator:
    def __init__(self, config: BonusConfig, actor: Actor, generator: torch.Generator) -> None:
        self.config, self.actor, self.generator = config, actor, generator
        self.features = Features(config, actor)
        self.network = Mlp([self.features.size, *HIDDEN, actor.latents], device=actor.codes.device)
        self.network.initialise(generator)
        self.optimiser = Adam(self.network.parameters, self.network.gradient, config.learning_rate)

    def _view(self, observation: Tensor) -> Tensor:
        x = self.features(observation)
        if self.config.discriminator_noise:
            noise = torch.randn(x.shape, generator=self.generator, device=x.device)
            x.add_(noise, alpha=self.config.discriminator_noise)
        return x

    def bonus(self, windows: NStepBatch) -> Tensor:
        """log q(z | s′) - log p(z) for each transition, (n, windows), from the discriminator as it is now."""
        return self._bonus(self._view(windows.next_observation.flatten(0, 1)), windows.latent)

    @graphed
    def _bonus(self, view: Tensor, latent: Tensor) -> Tensor:
        log_q = self.network(view)[0].T.log_softmax(0)  # a softmax over a short last axis is slow on CPUs
        own = log_q.gather(0, latent.repeat(len(view) // len(latent))[None])
        return own.view(-1, len(latent)) + math.log(self.actor.latents)

    def update(self, replay: Replay) -> Tensor:
        """Minimise -log q(z | s′) on recent transitions, and return that loss for each."""
        observation, latent = replay.sample_recent(
            self.config.batch_size, self.config.discriminator_window, self.generator
        )
        return self._descend(self._view(observation), latent)

    @graphed
    def _descend(self, view: Tensor, latent: Tensor) -> Tensor:
        trace = self.network.forward(view)
        log_q = trace[-1][0].log_softmax(-1)
        truth = torch.zeros_like(log_q).scatter_(1, latent[:, None], 1.0)
        self.network.backward(trace, (log_q.exp() - truth)[None] / len(latent))
        self.optimiser.step()
        return -log_q.gather(1, latent[:, None])
