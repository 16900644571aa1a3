"""SMERL: r + α · 1[R ≥ R* - ε|R*|] · (log q(z | s′) - log p(z))."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from smerl.agents.config import BonusConfig, ConstrainedConfig, forgetting_warmup
from smerl.agents.method import Method
from smerl.agents.training.replay import NStepBatch, Replay
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class SmerlConfig(ConstrainedConfig, BonusConfig):
    gate_share: float = within(1.0, 0, 1)
    """The share of ε that the gate allows. Latents hover around the gate, so a share below 1 leaves them room."""
    gated_discriminator: bool = False
    """Fit the discriminator to the transitions whose gate is open, not to the newest. Every task turns this on."""
    centred_bonus: bool = False
    """If R* < 0, subtract the bonus's mean, so that it does not pay to put off the end. Every task turns this on."""

    task_defaults: ClassVar = {
        # The diagonal is the only fast route, so any detour needs a wide ε.
        "smerl/PointGoal-v0": {"alpha": 2.0, "epsilon": 0.6, "gate_share": 0.6, "validate_every": 8000},
        "smerl/HalfCheetahGoal-v0": {"alpha": 3.0, "validate_every": 10_000},
        "smerl/HopperVelocity-v0": {"alpha": 10.0, "validate_every": 30_000},
        "smerl/Walker2dVelocity-v0": {"alpha": 5.0, "validate_every": 30_000},
    }

    @classmethod
    def adapt_defaults(cls, shared: dict[str, Any]) -> dict[str, Any]:
        return forgetting_warmup(shared) | {"gated_discriminator": True, "centred_bonus": True}


class Smerl(Method[SmerlConfig]):
    """Structured maximum-entropy RL (Kumar et al., 2020): latents as diverse as a near-best return allows.

    One network holds all the policies, which a latent z tells apart. It is fixed for an episode. The reward is

        r + α · 1[R ≥ R* - ε|R*|] · (log q(z | s′) - log p(z))

    where q is a learned discriminator and R is the undiscounted return of the transition's own episode. Until that
    episode ends, the gate is shut. The bonus is computed afresh whenever a transition is sampled.

    1. **Warm-up.** The latent is hidden and one policy trains, as in `sac`, until its return levels off or `--warmup`
       of the steps are spent.
    2. **Reference.** That policy's return is `R*`. The gate takes it from training episodes, which are noisy, and the
       constraint from deterministic ones. It is usually lower than what SAC reaches with all the steps.
    3. **Diversity.** The latents get random weights in the actor, and the bonus starts. From here on, learning draws on
       the newest transitions alone (`--recent-share`), since no discriminator can tell the warm-up's apart.
    4. **Checks.** Every `--validate-every` steps, each latent plays 10 episodes. The run keeps the last weights with
       which all were above the threshold by a standard error, or else its last weights.

    All of these count towards `--steps`. The warm-up depends on `--steps`, so a run that was given more afterwards is
    labelled `extended` in results.

    The latents are easy to tell apart, but they are variations on the warm-up's gait. To recover from a shift, try
    `repertoire` first.

    **Departures from the paper.** It starts the latents cold, takes `R*` from a SAC run and keeps the last weights, as
    `--warmup 0 --recent-share 1 --reference RUN --validate-every 0` does. Our warm-up leaves no threshold to find by
    hand, and our checks are there because the bonus drives latents past the gate. It has networks of 300-300, an update
    for each step and an α of 10; ours is 1 to 10. On PointGoal, Hopper and Walker our discriminator sees noise. On
    PointGoal, where any detour costs more than 10%, ε is 0.6 and the gate allows 60% of it. Two more keep a large α
    safe:

    - The discriminator learns from the transitions that earn the bonus. Fitted to others, it makes the bonus negative
      on average, and then it pays to shut the gate. `--no-gated-discriminator` fits it to the newest.
    - Where R* is negative, ending is what the task wants, and a positive bonus would pay latents to wait beside the
      goal. So the bonus's mean over the near-optimal transitions of each batch is subtracted from it, unless you give
      `--no-centred-bonus`. Where R* is positive, an end may be a fall, and the bonus is the paper's.
    """

    Config = SmerlConfig

    def gate(self, batch: NStepBatch) -> Tensor:
        """Return whether each transition's own episode was near-optimal. Until it ends, its return is NaN."""
        assert self.reference is not None
        return batch.episode_return >= self.config.threshold(self.reference.training, self.config.gate_share)

    def reward(self, batch: NStepBatch) -> Tensor:
        config, bonus = self.config, self.discriminator.bonus(batch)
        gate = self.learner.logged["gate_open"] = self.gate(batch)
        assert self.reference is not None
        if config.centred_bonus and self.reference.training < 0:
            bonus = bonus - (bonus[0] * gate).sum() / gate.sum().clamp(min=1)
        return batch.reward + config.alpha * gate * bonus

    def update_discriminator(self, batch: NStepBatch, replay: Replay) -> Tensor:
        if not self.config.gated_discriminator:
            return super().update_discriminator(batch, replay)
        return self.discriminator.update_where(self.gate(batch), batch)

    @property
    def least_updates(self) -> int:
        """A discriminator's step needs a large batch, and costs as much as several updates."""
        return 8 if self.config.gated_discriminator and self.latents_active else 1
