"""The trainers of policies. Online, each round steps every robot once and then learns."""

from abc import abstractmethod
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim

from smerl.agents.config import AgentConfig, ConstrainedConfig, LatentConfig
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import play, returns_of
from smerl.agents.method import Method, Reference
from smerl.agents.networks.actor import Actor, load_tensors
from smerl.agents.networks.stored_reach import with_reach
from smerl.agents.training.collector import Collector, require_finite
from smerl.agents.training.history import History, RewardRange
from smerl.agents.training.kept_actors import VALIDATION_EPISODES, LastFeasible, is_feasible
from smerl.agents.training.replay import Replay
from smerl.agents.training.starting_point import adopt, levels_of, read_start
from smerl.learning.devices import arrays_of
from smerl.learning.graphs import graphed
from smerl.runs.fit import Checkpoint, Trainer, TrainerState, cannot_be_cut
from smerl.runs.folder import RunFolder
from smerl.seeds import Use, episode_seeds


class PolicyTrainer(Trainer):
    """A trainer of policies, online or offline, whose run can be opened from its first checkpoint on."""

    log_every = 1000

    @abstractmethod
    def policies(self) -> Policies:
        """Return a copy, on the CPU, of the run's candidates so far."""

    def save_weights(self, folder: RunFolder) -> None:
        self.policies().save(folder.weights)

    def upgraded(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return with_reach(arrays)


@dataclass
class OnlineTrainerState(TrainerState):
    updates: int = 0
    validation_steps: int = 0
    validated_at: int = 0
    warmup_cut: bool = False
    """Whether the warm-up ran into its limit before the return had levelled off."""


class OnlineTrainer(PolicyTrainer):
    """Trains one instance of the class `method` on `task`. `reference` is R*, if the warm-up need not find it."""

    state: OnlineTrainerState

    def __init__(
        self,
        method: type[Method],
        config: AgentConfig,
        task: str,
        seed: int,
        device: torch.device,
        reference: Reference | None = None,
    ) -> None:
        self.config, self.task, self.seed, self.device = config, task, seed, device
        self.budget = config.steps
        self.checkpoint_every = config.checkpoint_every
        self.given_reference = reference
        self._torch_seed, *env_seeds = episode_seeds(Use.TRAIN, seed, 1 + config.envs)
        self.shifts = [shift for _, shift in levels_of(task, config).values()]
        self.collector = Collector(task, env_seeds, config.actor_latents, [*self.shifts, *config.method_shifts()])
        features, motors = map(flatdim, (self.collector.observation_space, self.collector.action_space))
        self.generator = torch.Generator(device).manual_seed(self._torch_seed)
        self.method = method(config, features, motors, self.generator)
        if config.start_from:
            adopt(self.method.actor, read_start(config.start_from, config.start_latent))
        self.feasible = LastFeasible(self.method.actor)
        self.replay = Replay(config.replay_size, config.envs, features, motors + self.method.disturbances, device)
        self.history = History()
        self.state = OnlineTrainerState()

    @property
    def step(self) -> int:
        """The number of environment steps that have had a say in the result, those of validation too."""
        return self.replay.written * self.config.envs + self.state.validation_steps

    @property
    def spent(self) -> int:
        return self.step

    def policies(self) -> Policies:
        policies = self._policies_of(self.method.actor if self.feasible.step is None else self.feasible.actor)
        policies.feasible_at = self.feasible.step
        return policies

    def _policies_of(self, actor: Actor) -> Policies:
        """Return a copy on the CPU, where playing episodes does not wait for a GPU at every step."""
        collector = self.collector
        shape = collector.observation_space.shape or ()
        policies = Policies(actor.copy_to("cpu"), shape, collector.action_space, self.step, layout=collector.layout)
        policies.task_statistics = collector.task_statistics
        return policies

    def scalars(self) -> dict[str, float]:
        scalars = {f"train/{name}": x.float().mean().item() for name, x in self.method.learner.logged.items()}
        if self.history.returns:
            scalars["rollout/ep_rew_mean"] = fmean(self.history.returns)
            scalars["rollout/ep_len_mean"] = fmean(self.history.lengths)
        return scalars

    def note(self) -> str:
        return f"return {self.history.typical:.0f}" if self.history.returns else ""

    def advance(self) -> None:
        # Seeding each round leaves no generator state to save, so a run can continue on another device.
        self.generator.manual_seed(self._torch_seed + 1 + self.replay.written)
        config = self.config
        self._collect()
        gathered = self.replay.written * config.envs - config.random_steps
        if gathered > 0:
            self._fit_rewards()
        while (due := int(gathered * config.updates_per_step) - self.state.updates) > 0:
            if self.replay.written < config.n_step:
                break
            count = min(due, 16)  # drawing for several updates at once is faster
            self.method.update(self.replay, count, self.state.updates)
            self.state.updates += count
        if isinstance(config, LatentConfig) and not self.method.latents_active:
            self._watch_warmup(config)
        elif isinstance(config, ConstrainedConfig):
            self._watch_constraint(config)

    def _fit_rewards(self) -> None:
        rewards = self.collector.reward_range
        if (change := rewards.rescale()) < 1 and self.state.updates:
            self.method.rescale_values(change)
        self.replay.set_rewards(rewards.scale, rewards.worst_value(self.config.gamma))

    def _collect(self) -> None:
        actor = self.method.actor
        shape = self.config.envs, actor.motors + self.method.disturbances
        observation = self._upload(self.collector.observations)
        actor.normaliser.update(observation)
        fresh = not self.config.start_from  # a trained policy acts from the first step
        if fresh and self.step < self.config.random_steps:
            actions = torch.rand(shape, generator=self.generator, device=self.device) * 2 - 1
        else:
            noise = torch.randn(shape, generator=self.generator, device=self.device)
            actions = self._explore(observation, self._upload(self.collector.latents), noise)
        chosen = actions.cpu().numpy()
        self.method.disturb(self.collector.envs, chosen[:, actor.motors :])
        rewards, episodes = self.collector.step(chosen, self.replay, self.history, self.step)
        self.method.learner.reward_normaliser.update(self._upload(rewards[:, None]))
        for episode in episodes:
            self.method.end_episode(episode, self.replay)

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)  # the last update may still be running

    @graphed
    def _explore(self, observation: torch.Tensor, latent: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        return self.method.explore(observation, latent, noise)

    def _watch_warmup(self, config: LatentConfig) -> None:
        limit, reference = config.warmup * config.steps, self.given_reference
        levelled = self.history.levelled_off(self.step, patience=round(limit / 6))
        if self.step < limit and not levelled:
            return
        if reference is None and isinstance(config, ConstrainedConfig):
            if not self.history.returns:
                return
            affordable = int((config.steps - self.step) / 4 / fmean(self.history.lengths))
            mean_return = self._validate(1, max(1, min(affordable, 2 * VALIDATION_EPISODES))).mean()
            reference = Reference(training=self.history.typical, evaluation=float(mean_return))
        self.method.activate_latents(reference, config.latent_scale)
        self.state.warmup_cut = bool(limit) and not levelled
        self.state.validated_at = self.step

    def _watch_constraint(self, config: ConstrainedConfig) -> None:
        every, reference = config.validate_every, self.method.reference
        if not (every and reference and self.history.returns and self.step >= self.state.validated_at + every):
            return
        cost = config.latents * VALIDATION_EPISODES * fmean(self.history.lengths)
        promising = self.history.typical >= config.threshold(reference.training)
        if promising and self.step + cost <= config.steps:
            if is_feasible(self._validate(config.latents, VALIDATION_EPISODES), config.threshold(reference.evaluation)):
                self.feasible.keep(self.step)
            self.state.validated_at = self.step

    def _validate(self, latents: int, count: int) -> np.ndarray:
        """Play deterministic episodes and give their returns. Their steps come out of the training budget."""
        seeds = episode_seeds(Use.VALIDATE, self.seed, count)
        episodes = play(self.task, self.shifts, self._policies_of(self.method.actor).act, latents, seeds)
        self.state.validation_steps += sum(episode.steps for row in episodes for episode in row)
        return returns_of(episodes)

    def close(self) -> None:
        self.collector.envs.close()

    def _tensors(self) -> dict[str, torch.Tensor]:
        return self.method.tensors() | self.feasible.tensors() | {"replay": self.replay.table[: self.replay.filled]}

    def checkpoint(self) -> Checkpoint:
        arrays = arrays_of(self._tensors())
        for name in self.method.tensors():
            require_finite(arrays[name], "the networks' weights")
        return arrays | self.collector.arrays(), {
            "steps": self.config.steps,
            "rounds": self.replay.written,
            "course": asdict(self.state),
            "history": asdict(self.history),
            "rewards": asdict(self.collector.reward_range),
            "parted": self.method.latents_active,
            "reference": self.method.reference and asdict(self.method.reference),
            "feasible_at": self.feasible.step,
            "streams": [stream.bit_generator.state for stream in self.collector.streams()],
        }

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        self.replay.written = notes["rounds"]
        self.feasible.step = notes["feasible_at"]
        self.state = OnlineTrainerState(**notes["course"])
        self.history = History(**notes["history"])
        self.collector.reward_range = RewardRange(**notes.get("rewards", {}))
        if self.config.steps < notes["steps"] and self.step - self.config.steps >= self.config.envs:
            raise cannot_be_cut(self.step)
        if isinstance(self.config, LatentConfig) and notes["steps"] != self.config.steps:
            self.state.extended = True  # the length of the warm-up depends on the steps
            if self.state.warmup_cut and self.step < self.config.warmup * self.config.steps:
                notes, self.feasible.step = notes | {"parted": False}, None  # there is now time to finish the warm-up
        if notes["parted"]:
            self.method.activate_latents(notes["reference"] and Reference(**notes["reference"]))
        load_tensors(self._tensors(), arrays)
        for name, array in self.collector.arrays().items():
            array[...] = arrays[name]
        for stream, state in zip(self.collector.streams(), notes["streams"], strict=True):
            stream.bit_generator.state = state
        if not self.collector.resumable:
            self.replay.cut()
            self.collector.reset(episode_seeds(Use.TRAIN, self._torch_seed + self.step, self.config.envs))
