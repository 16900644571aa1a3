"""The trainers of policies. Online, each round steps every robot once and then learns."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np
import torch

from smerl.agents.config import AgentConfig, ConstrainedConfig, LatentConfig
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import play, returns_of
from smerl.agents.evaluation.summary import CHECK_EPISODES
from smerl.agents.method import Method, Reference
from smerl.agents.networks.actor import Actor
from smerl.agents.networks.stored_reach import with_reach
from smerl.agents.training.collector import Collector
from smerl.agents.training.groups import Groups, overrides
from smerl.agents.training.history import History
from smerl.agents.training.kept_actors import VALIDATION_EPISODES, is_feasible
from smerl.agents.training.member import MemberPlan, SetMember
from smerl.agents.training.starting_point import adopt, levels_of, read_start, start_collector
from smerl.cores import allowed_cores
from smerl.envs.making import is_built_in
from smerl.learning.graphs import uses_graphs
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
    """Trains independent instances of the class `method` on `task`, in step with each other.

    The attributes `method`, `replay`, `history` and the like are those of the first, and so is the log.

    Args:
        method: The class of each learner.
        config: Each learner's settings.
        task: The task's id.
        seed: The run's seed.
        device: Where the networks and the replay memories live.
        reference: R*, if the warm-up need not find it.
        plans: Each learner's seed and world. By default there is one learner, with the run's seed.
    """

    state: OnlineTrainerState
    check_episodes = CHECK_EPISODES
    """How many episodes each candidate plays for the run's summary."""

    def __init__(
        self,
        method: type[Method],
        config: AgentConfig,
        task: str,
        seed: int,
        device: torch.device,
        reference: Reference | None = None,
        plans: Sequence[MemberPlan] = (),
    ) -> None:
        self.config, self.task, self.seed, self.device = config, task, seed, device
        self.budget = config.steps
        self.checkpoint_every = config.checkpoint_every
        self.given_reference = reference
        self.starts_trained = bool(config.start_from)
        """Whether the policies act from the first step. Otherwise the `random_steps` are uniformly random."""
        self.shifts = [shift for _, shift in levels_of(task, config).values()]
        self.collectors: list[Collector] = []
        self.members: list[SetMember] = []
        for sharing in _by_simulator(plans or [MemberPlan(seed=seed)], method, task):
            collector = start_collector(task, sharing, config, self.shifts)
            self.collectors.append(collector)
            self.members += [SetMember(method, config, plan, collector, i, device) for i, plan in enumerate(sharing)]
        if config.start_from:
            start = read_start(config.start_from, config.start_latent)
            for member in self.members:
                adopt(member.method.actor, start)
        self.groups = Groups(self.members, device, allowed_cores())
        first = self.members[0]
        self.method, self.replay, self.generator = first.method, first.replay, first.generator
        self.collector, self.feasible = first.collector, first.feasible
        self.state = OnlineTrainerState()

    @property
    def history(self) -> History:
        return self.members[0].history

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

    def warnings(self) -> list[str]:
        """Return what a subclass has to tell the user of the finished run."""
        return []

    def advance(self) -> None:
        for member in self.members:
            member.seed_round()
        actions = self._act()
        if uses_graphs(self.device):
            self._learn()  # from the steps before this one, so that the GPU learns while the CPU simulates
            self._collect(actions)
        else:
            self._collect(actions)
            self._learn()
        config = self.config
        if isinstance(config, LatentConfig) and not self.method.latents_active:
            self._watch_warmup(config)
        elif isinstance(config, ConstrainedConfig):
            self._watch_constraint(config)

    def _act(self) -> np.ndarray:
        """Return training actions, as (learners, robots, columns). This is a round's only wait for a GPU."""
        by_learner = len(self.members), self.config.envs
        observations = np.concatenate([collector.observations for collector in self.collectors])
        latents = np.concatenate([collector.latents for collector in self.collectors])
        at_random = self.step < self.config.random_steps and not self.starts_trained
        inputs = self._upload(observations.reshape(*by_learner, -1)), self._upload(latents.reshape(by_learner))
        actions = self.groups.act(*inputs, at_random).cpu().numpy()
        return actions if at_random else self.perturbed(actions)

    def perturbed(self, actions: np.ndarray) -> np.ndarray:
        """Return what the robots do, and the replay memories store, when their policies choose these `actions`."""
        return actions

    def _collect(self, actions: np.ndarray) -> None:
        for member, chosen in zip(self.members, actions, strict=True):
            member.method.disturb(member.collector.envs, chosen[:, self.method.actor.motors :])
        steps, first = [], 0
        for collector in self.collectors:
            chosen = actions[first : first + collector.learners].reshape(-1, actions.shape[-1])
            steps.append(collector.step(chosen, self.replay.written, self.step))
            first += collector.learners
        transitions = np.concatenate([step.transitions for step in steps])
        rewards = np.concatenate([step.rewards for step in steps])
        self.groups.store(self._upload(transitions), self._upload(rewards[..., None]))
        for member, episodes in zip(self.members, (x for step in steps for x in step.episodes), strict=True):
            for episode in episodes:
                member.replay.close_episode(episode.env, episode.length, episode.total)
            for episode in episodes:
                member.method.end_episode(episode, member.replay)

    def _learn(self) -> None:
        config = self.config
        gathered = self.replay.written * config.envs - config.random_steps
        if gathered <= 0:
            return
        for member in self.members:
            member.fit_rewards(has_learned=self.state.updates > 0)
            member.replay.longest_episode = max(member.history.lengths, default=0)
        if self.replay.written < config.n_step:
            return
        while (due := int(gathered * config.updates_per_step) - self.state.updates) >= self.method.least_updates:
            count = min(due, 16)  # drawing for several updates at once is faster
            self.groups.update(count, self.state.updates)
            self.state.updates += count

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)  # the last update may still be running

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
        self.groups.close()
        for collector in self.collectors:
            collector.envs.close()

    def checkpoint(self) -> Checkpoint:
        return self._checkpoint_of(self.members[0])

    def _checkpoint_of(self, member: SetMember) -> Checkpoint:
        arrays, notes = member.checkpoint()
        return arrays, {"steps": self.config.steps, "course": asdict(self.state)} | notes

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        self.replay.written = notes["rounds"]
        self.state = OnlineTrainerState(**notes["course"])
        if self.config.steps < notes["steps"] and self.step - self.config.steps >= self.config.envs:
            raise cannot_be_cut(self.step)
        if self.config.is_scheduled and notes["steps"] != self.config.steps:
            self.state.extended = True
            warmup_steps = self.config.warmup * self.config.steps if isinstance(self.config, LatentConfig) else 0
            if self.state.warmup_cut and self.step < warmup_steps:
                notes = notes | {"parted": False, "feasible_at": None}  # there is now time to finish the warm-up
        self.members[0].restore(arrays, notes, self.step)


def _by_simulator(plans: Sequence[MemberPlan], method: type[Method], task: str) -> list[list[MemberPlan]]:
    """Group neighbours whose robots can share a simulator, which holds one world.

    A user's task may have state or randomness that all its robots share, and `disturb` is given a whole simulator.
    """
    if not is_built_in(task) or overrides(method, "disturb"):
        return [[plan] for plan in plans]
    return [list(sharing) for _, sharing in groupby(plans, key=lambda plan: list(plan.shifts))]
