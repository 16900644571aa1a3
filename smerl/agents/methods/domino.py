"""DOMiNO: latent i maximises σ(μᵢ) · r + (1 - σ(μᵢ)) · c · φ(s′) · (ψᵢ - ψⱼ), and latent 0 maximises r.

ψᵢ is latent i's mean of the features φ, and j is the latent whose mean lies nearest, at a distance d.
c is α/d, times 1 - (d/ℓ₀)³ if there is a target ℓ₀. The multiplier μᵢ descends σ(μᵢ) · (vᵢ - (v₀ - ε|v₀|)),
where vᵢ is latent i's mean return.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from smerl.agents.config import ConstrainedConfig, DiversityConfig
from smerl.agents.method import Method
from smerl.agents.networks.discriminator import Features
from smerl.agents.training.replay import Ended, NStepBatch, Replay
from smerl.learning.networks import Adam
from smerl.settings import within

MULTIPLIER_LIMIT = 4.0  # beyond it the sigmoid is flat, and a multiplier would be slow to come back


@dataclass(frozen=True, kw_only=True)
class DominoConfig(ConstrainedConfig, DiversityConfig):
    epsilon: float = within(0.1, 0, 10)
    """How far a latent's return may fall below that of latent 0, as a share of its size."""
    alpha: float = within(0.5, 0, 10**6)
    """The scale of the diversity reward. The multipliers start it at this weight, and then adjust it."""
    target_distance: float | None = within(None, 0.001, 1000)
    """ℓ₀, in standard deviations: latents further apart than this attract each other. By default they only repel."""
    multiplier_rate: float = within(1e-3, 0, 1)
    """Adam's step size for the multipliers."""
    return_decay: float = within(0.9, 0, 1)
    """The share of a latent's mean return that outlasts each of its episodes."""
    feature_decay: float = within(0.9, 0, 1)
    """The share of a latent's mean features that outlasts each of its episodes."""

    task_defaults: ClassVar = {
        "smerl/PointGoal-v0": {"epsilon": 0.6, "validate_every": 8000},
        # Posture, without the velocities. Latents that only repel end up on their backs.
        "smerl/HalfCheetahGoal-v0": {
            "epsilon": 0.5,
            "diversity_features": tuple(range(8)),
            "target_distance": 1.5,
            "validate_every": 10_000,
        },
        "smerl/HopperVelocity-v0": {"validate_every": 30_000},
        "smerl/Walker2dVelocity-v0": {"validate_every": 30_000},
    }


class Domino(Method[DominoConfig]):
    """Diversity maintaining near optimality (Zahavy et al., 2023): mean features far apart. We measured no clear gain.

    Latent 0 maximises the task reward r, and latent i maximises

        r + (1 - σ(μᵢ)) / σ(μᵢ) · α · (1 - (d/ℓ₀)³) · (φ(s′) - ψᵢ) · (ψᵢ - ψⱼ) / d

    φ is the standardised features, ψᵢ is latent i's running mean of them, and ψⱼ is the nearest other mean, at a
    distance d. The factor with ℓ₀ is left out unless `--target-distance` is set. The multiplier μᵢ descends `σ(μᵢ) ·
    (vᵢ - (v₀ - ε|v₀|))`, where vᵢ is latent i's running mean return. So a latent below the threshold turns to the task,
    and one above it to diversity. The warm-up, the reference and the checks are those of `smerl`. With a short warm-up,
    most latents never learn the task. Nothing is tuned on Hopper or Walker. On the cheetah, the latents change their
    posture but keep the warm-up's gait, and do no better under shift than those of `sac-latent`.

    **Departures from the paper.** The formulas were checked against the DOMiNO baseline in the repository
    adaptive-intelligent-robotics/QDAC.

    - One pair of critics learns the mixed reward, divided by σ(μᵢ), where the paper has a critic for each reward. The
      best policy for a given μ is the same, and the warm-up's critics stay valid.
    - The direction ψᵢ - ψⱼ has length 1. Otherwise the reward grows with the distance that it causes.
    - ψᵢ is subtracted from φ(s′), because a constant pays for lingering or for falling where episodes can end.
    - v is an episode's return, and the threshold is no ratio, because returns can be negative. v₀ counts as no less
      than the reference, so that latents cannot drag their own threshold down.
    - ψ decays by 0.9 an episode, not 0.99, and μ stays within ±4, because a latent gets only some hundreds of episodes.
    - ε is 0.5 on the cheetah and 0.6 on PointGoal, which leaves room for another posture or route.
    """

    Config = DominoConfig

    def __init__(self, config: DominoConfig, features: int, motors: int, generator: torch.Generator) -> None:
        super().__init__(config, features, motors, generator)
        self.features = Features(config, self.actor)
        zeros = torch.zeros(4, config.latents, device=generator.device)
        self.episodes, self.returns, self.multipliers, gradient = zeros
        # In the task's own units, since the normaliser moves.
        self.mean_observations = torch.zeros(config.latents, features, device=generator.device)
        self.optimisers["multipliers"] = Adam(self.multipliers, gradient, config.multiplier_rate)

    def reward(self, batch: NStepBatch) -> Tensor:
        # Divided by σ(μ), so that the task reward keeps the scale on which the warm-up's critics learned it.
        odds = self.multipliers.neg().exp()  # (1 - σ(μ)) / σ(μ)
        return batch.reward + self.config.alpha * odds[batch.latent] * (batch.latent > 0) * self.diversity(batch)

    def diversity(self, batch: NStepBatch) -> Tensor:
        psi = self.features(self.mean_observations)
        gaps = psi[:, None] - psi
        distance, nearest = gaps.norm(dim=-1).fill_diagonal_(torch.inf).min(1)
        self.learner.logged["distance"] = distance
        # Of length 1, or the reward would grow with the distance that it causes, faster than a multiplier can follow.
        away = (psi - psi[nearest]) / (distance[:, None] + 1e-6)
        if self.config.target_distance is not None:
            away *= 1 - (distance[:, None] / self.config.target_distance) ** 3
        # Less its mean, ψᵢ · away, so that it pays neither for lingering nor for ending an episode.
        return ((self.features(batch.next_observation) - psi[batch.latent]) * away[batch.latent]).sum(-1)

    def update(self, replay: Replay, count: int, updates_done: int) -> None:
        if self.latents_active:
            self.update_multipliers()
        super().update(replay, count, updates_done)

    def update_multipliers(self) -> None:
        share = self.multipliers.sigmoid()
        optimiser = self.optimisers["multipliers"]
        assert self.reference is not None
        # Latent 0 shares its network with the others. If they drag it down, the threshold must not follow.
        best = self.returns[0].clamp(min=self.reference.training)
        slack = self.returns[1:] - (best - self.config.epsilon * best.abs())
        optimiser.gradient[1:] = (share * (1 - share))[1:] * slack
        optimiser.step()
        self.multipliers.clamp_(-MULTIPLIER_LIMIT, MULTIPLIER_LIMIT)
        self.learner.logged["task_share"] = share[1:]

    def end_episode(self, episode: Ended, replay: Replay) -> None:
        """Update the latent's running means, which are plain means until there are enough episodes to forget some."""
        latent, config = episode.latent, self.config
        even = 1 / self.episodes[latent].add_(1)
        observation = replay.reached(episode.env, episode.length).mean(0)
        self.mean_observations[latent].lerp_(observation, even.clamp(min=1 - config.feature_decay))
        self.returns[latent].add_((episode.total - self.returns[latent]) * even.clamp(min=1 - config.return_decay))

    def tensors(self) -> dict[str, Tensor]:
        means = {"episodes": self.episodes, "returns": self.returns, "observations": self.mean_observations}
        return super().tensors() | {f"latents.{name}": tensor for name, tensor in means.items()}
