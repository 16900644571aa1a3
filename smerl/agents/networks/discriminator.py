"""The features φ(s) that diversity is measured on, and the discriminator q(z | s) (Eysenbach et al., 2019)."""

import math

import torch
from torch import Tensor

from smerl.agents.config import BonusConfig, DiversityConfig
from smerl.agents.networks.actor import Actor
from smerl.agents.training.replay import NStepBatch, Replay
from smerl.learning.graphs import graphed
from smerl.learning.networks import Adam, Mlp

HIDDEN = (64, 64)


class Features:
    """The chosen columns of an observation, in standard deviations from their means."""

    def __init__(self, config: DiversityConfig, actor: Actor) -> None:
        self._actor = actor
        self.size = len(config.diversity_features) or actor.features
        self._columns = torch.tensor(config.diversity_features, device="cpu").to(actor.codes.device, non_blocking=True)

    def __call__(self, observation: Tensor) -> Tensor:
        x = self._actor.normaliser(observation)
        return x.index_select(-1, self._columns) if len(self._columns) else x


class Discriminator:
    """A classifier that tells from an observation which latent reached it."""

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

    def bonus(self, batch: NStepBatch) -> Tensor:
        """Return the diversity bonus log q(z | s′) - log p(z) for each transition of `batch`, as (n, batch)."""
        return self._bonus(self._view(batch.next_observation.flatten(0, 1)), batch.latent)

    @graphed
    def _bonus(self, view: Tensor, latent: Tensor) -> Tensor:
        log_q = self.network(view)[0].T.log_softmax(0)  # a softmax over a short last axis is slow on CPUs
        of_latent = log_q.gather(0, latent.repeat(len(view) // len(latent))[None])
        return of_latent.view(-1, len(latent)) + math.log(self.actor.latents)

    def update(self, replay: Replay) -> Tensor:
        """Minimise -log q(z | s′) on recent transitions, and return that loss for each."""
        config = self.config
        observation, latent = replay.sample_recent(config.batch_size, config.discriminator_window, self.generator)
        return self._descend(self._view(observation), latent)

    def update_where(self, counted: Tensor, batch: NStepBatch) -> Tensor:
        """Minimise -log q(z | s′) on the rows of `batch` that are `counted`, and return that loss for all rows."""
        weight = counted / counted.float().mean().clamp(min=1e-6)
        return self._descend(self._view(batch.last_observation), batch.latent, weight[:, None])

    @graphed
    def _descend(self, view: Tensor, latent: Tensor, weight: Tensor | None = None) -> Tensor:
        trace = self.network.forward(view)
        log_q = trace[-1][0].log_softmax(-1)
        truth = torch.zeros_like(log_q).scatter_(1, latent[:, None], 1.0)
        error = log_q.exp() - truth
        self.network.backward(trace, (error if weight is None else error * weight)[None] / len(latent))
        self.optimiser.step()
        return -log_q.gather(1, latent[:, None])
