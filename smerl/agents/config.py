"""Settings that online methods share. Flags and the settings reference derive from these fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from smerl.envs.shifts.base import Shift
from smerl.errors import InputError, check_number
from smerl.settings import SettingGroup, within

MOST_POLICIES = 256


@dataclass(frozen=True, kw_only=True)
class AgentOptimisation(SettingGroup, title="optimisation", everyday=["steps", "envs", "hidden", "learning_rate"]):
    steps: int = within(200_000, 1, 10**10)
    """Environment steps to train for, summed over all robots."""
    envs: int = within(16, 1, 4096)
    """How many robots collect experience side by side."""
    hidden: tuple[int, ...] = within((128, 128), 1, 8192)
    """Widths of the hidden layers of the actor and the critics."""
    batch_size: int = within(128, 1, 65_536)
    """How many transitions one update learns from."""
    updates_per_step: float = within(0.25, 0.001, 32)
    """Critic updates for each environment step."""
    actor_every: int = within(2, 1, 1000)
    """Critic updates for each update of the actor."""
    learning_rate: float = within(2e-3, 0, 1000)
    """The step size of the Adam optimiser."""


@dataclass(frozen=True, kw_only=True)
class SacSettings(SettingGroup, title="soft actor-critic"):
    gamma: float = within(0.99, 0, 1)
    """The discount factor on future rewards."""
    tau: float = within(0.02, 0, 1)
    """How far the target critics move towards the critics in each update."""
    n_step: int = within(3, 1, 100)
    """How many rewards are summed before a critic's target bootstraps."""
    critic_sees_reward: bool = True
    """Show the critics, but never the actor, the previous reward. It tells them of state that is not observed."""
    temperature: float = within(0.2, 1e-8, 1000)
    """The initial weight of the entropy term. It is then tuned to hold the entropy at its target."""
    target_entropy: float = within(-1.0, -100, 0.69)
    """The policy's entropy to hold, for each action dimension."""
    initial_value: float | None = within(None, -(10**6), 10**6)
    """What new critics predict. Where rewards are positive, the highest value that is possible can speed learning."""


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(SettingGroup, title="replay and checkpoints"):
    random_steps: int = within(2000, 0, 10**10)
    """Steps of uniformly random actions before learning starts."""
    replay_size: int = within(1_000_000, 1, 10**8)
    """The largest number of transitions that the replay memory keeps."""
    checkpoint_every: int = within(20_000, 1, 10**10)
    """Environment steps between checkpoints."""


@dataclass(frozen=True, kw_only=True)
class TrainingShifts(SettingGroup, title="training world"):
    shifts: dict[str, Any] | None = None
    """Train in the world with these shifts, each at one level."""
    shift_options: dict[str, dict[str, Any]] | None = None
    """The other parameters of those shifts, by each shift's name."""


@dataclass(frozen=True, kw_only=True)
class FineTuning(SettingGroup, title="warm start", everyday=["start_from"]):
    start_from: str | None = None
    """Fine-tune: start from the policy in this run's folder, such as the one that smerl select chose."""
    start_latent: int | None = within(None, 0, 255)
    """Which policy to start from, if that run has several."""
    settle_steps: int = within(5000, 0, 10**10)
    """In fine-tuning, steps of learning for which the policy is frozen, while new critics learn its value."""
    old_world_share: float | None = within(None, 0, 0.9)
    """In fine-tuning under shifts, the share of robots that stay unshifted, so that the policy keeps its old skill.

    The default is a quarter, or 0 for a method with latents.
    """


@dataclass(frozen=True, kw_only=True)
class AgentConfig(FineTuning, TrainingShifts, ReplaySettings, SacSettings, AgentOptimisation):
    """The settings of soft actor-critic, which every online method's config extends."""

    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """By task id, this config's defaults on that task. They are laid over those of its bases."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay_size < (least := 2 * self.envs * self.n_step):
            raise InputError(f"replay_size must be at least {least}: twice envs × n_step.")
        if self.start_latent is not None and self.start_from is None:
            raise InputError("start_latent names a policy of the run in start_from, which was not given.")
        options = {} if self.shift_options is None else self.shift_options
        if not (isinstance(options, Mapping) and all(isinstance(value, Mapping) for value in options.values())):
            raise InputError(f"shift_options is written as in {{'obstacle': {{'x': 2}}}}, not {options!r}.")

    @classmethod
    def adapt_defaults(cls, shared: dict[str, Any]) -> dict[str, Any]:
        """Return this config's defaults on a task where all methods share the settings in `shared`."""
        return shared

    @property
    def actor_latents(self) -> int:
        """The number of policies that one actor holds."""
        return 1

    @property
    def learner_count(self) -> int:
        """The number of independent learners that the run trains."""
        return 1

    @property
    def policies(self) -> int:
        """The number of candidates that the run offers."""
        return self.actor_latents

    @property
    def is_scheduled(self) -> bool:
        """Whether what happens at a step depends on the number of all steps, as the length of a warm-up does."""
        return False

    def method_shifts(self) -> list[Shift]:
        """Return the shifts that the method itself puts on the robots that gather experience, and on no others."""
        return []

    def check_task(self, task: str) -> dict[str, str]:
        """Refuse settings that do not suit `task`. Return fingerprints of any of the user's code that they name."""
        return {}

    def variant_terms(self, changed: dict[str, Any]) -> dict[str, Any]:
        """Return the terms that name the run's variant in results, given the settings `changed` from the defaults."""
        return changed


@dataclass(frozen=True, kw_only=True)
class LatentConfig(AgentConfig):
    latents: int = within(5, 2, MOST_POLICIES)
    """How many policies to train, as values of one latent input."""
    warmup: float = within(0.6, 0, 0.9)
    """The largest share of the steps spent on one policy before the latents become active. 0 starts them cold."""
    latent_scale: float = within(1.5, 0, 100)
    """The size of the actor's random weights on the latent, drawn when the warm-up ends to set the latents apart."""
    recent_share: float | None = within(None, 0.01, 1)
    """If set, active latents learn only from the newest transitions, as many as this share of the steps.

    They always cover two episodes of each robot. `smerl` and `sac-latent` set 0.2, unless the task's own replay memory
    holds no more than a quarter of its steps.
    """

    @property
    def actor_latents(self) -> int:
        return self.latents

    @property
    def recent_steps(self) -> int | None:
        """The number of transitions that active latents learn from, if not from all."""
        return None if self.recent_share is None else round(self.recent_share * self.steps)

    @property
    def is_scheduled(self) -> bool:
        return True


def forgetting_warmup(shared: dict[str, Any]) -> dict[str, Any]:
    """Return the `shared` defaults, with a memory so short that the warm-up's transitions soon leave it.

    All latents acted alike in those, so a discriminator that keeps learning from them stays at chance.
    """
    is_short = shared.get("replay_size", AgentConfig.replay_size) <= shared.get("steps", AgentConfig.steps) / 4
    return shared if is_short else {"recent_share": 0.2} | shared


@dataclass(frozen=True, kw_only=True)
class DiversityConfig(LatentConfig):
    diversity_features: tuple[int, ...] = within((), 0, 10**8)
    """The columns of the flattened observation that diversity is measured on, counting from 0. By default, all."""


@dataclass(frozen=True, kw_only=True)
class BonusConfig(DiversityConfig):
    """The settings of a method with latents and a diversity bonus. Such a method has a `discriminator`."""

    alpha: float = within(1.0, 0, 10**6)
    """The weight of the diversity bonus."""
    discriminator_noise: float = within(0.0, 0, 100)
    """Noise on what the discriminator sees, in standard deviations. It hides differences too small to matter."""
    discriminator_window: int = within(20_000, 1, 10**8)
    """The discriminator learns from this many of the newest transitions."""


@dataclass(frozen=True, kw_only=True)
class ConstrainedConfig(LatentConfig):
    epsilon: float = within(0.1, 0, 10)
    """How far a latent's return may fall below the reference R*, as a share of |R*|."""
    reference: float | str | None = None
    """R*: a number, or the folder of a SAC run. By default the warm-up finds it."""
    validate_every: int = within(20_000, 0, 10**10)
    """Steps between checks of the constraint. The run keeps the last weights that pass; with 0, just the last."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference is None and self.warmup == 0:
            raise InputError("With no warm-up to find the reference return, give a reference: a number or a run.")
        if not isinstance(self.reference, str | None):
            check_number("reference", self.reference)

    def threshold(self, reference: float, share: float = 1.0) -> float:
        """Return R* - ε|R*| for the `reference` R*, with only this `share` of ε."""
        return reference - share * self.epsilon * abs(reference)
