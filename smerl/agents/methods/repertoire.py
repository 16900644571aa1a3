"""Repertoire: plain learners, specialists that fork from them in imagined worlds, and screening down to a few.

Training comes in waves. The first is of independent plain learners. Each later one gives a learner to each of the
shifts under which the set so far is weakest, and that learner goes on from the candidate that does best there. After
a wave, the best snapshot of each learner is screened under every shift, and becomes a candidate.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch

from smerl.agents.config import MOST_POLICIES
from smerl.agents.evaluation.policies import Policies
from smerl.agents.method import Method
from smerl.agents.methods.rehearsal import (
    RUNGS,
    next_levels,
    practice,
    rehearsed_sweeps,
    shifts_and_options,
)
from smerl.agents.methods.sac_set import SetConfig, SetTrainer, member_seeds
from smerl.agents.methods.screener import WORKS, Screener, ScreenerState, Snapshot
from smerl.agents.networks.actor import Actor, ActorSet, load_tensors, under
from smerl.agents.training.history import RewardRange
from smerl.agents.training.member import MemberPlan
from smerl.envs.batched import BatchedEnv
from smerl.envs.shift_control import set_episode
from smerl.envs.shifts.base import Shift
from smerl.envs.sweeps import guessed_levels
from smerl.harness.results import UNSHIFTED
from smerl.harness.shift_requests import shift_fingerprints
from smerl.learning.devices import arrays_of
from smerl.runs.fit import Checkpoint, cannot_be_cut
from smerl.seeds import Use, episode_seeds
from smerl.settings import within

WAVE = 6
SNAPSHOTS = (0.7, 0.85, 1.0)
"""The shares of its steps after which a learner is copied."""
INHERITED_SHARE = 0.6
"""The transitions that a specialist inherits, as a share of those that it will gather."""
TURN_STEPS = 500
"""Robots that are too few to meet all levels at once move on to the next after this many steps."""
NO_SPECIALISTS = "No steps were left for specialists, so these are plain learners. Give more steps, or rehearse less."
UNRELIABLE = (
    "Even the best candidate fails in some episodes without a shift, so none is safe to try on hardware. "
    "If the task is not yet learnt, train with more steps into a new folder."
)


@dataclass(frozen=True, kw_only=True)
class RepertoireConfig(SetConfig):
    rehearse: tuple[str, ...] = ()
    """The shifts to prepare for, each as NAME, NAME=LEVELS or module:Name, with any options as NAME.KEY=VALUE. By
    default: each dead leg, obstacle, push, motor, friction, weak-motors, payload, slope and observation-noise, as far
    as they apply. With none, the world is never changed, and specialists practise recovering from stumbles."""
    learners: int = within(3, 1, MOST_POLICIES)
    """How many plain learners start from scratch."""
    plain_share: float = within(0.35, 0.01, 1)
    """The share of --steps that the plain learners divide among them. Each must get enough to learn the task."""
    specialists: int = within(12, 1, MOST_POLICIES)
    """How many specialists divide the other steps, those of screening included."""
    keep: int = within(12, 1, MOST_POLICIES)
    """The most candidates to keep."""

    task_defaults: ClassVar = {
        "smerl/HalfCheetahGoal-v0": {"steps": 750_000, "learners": 4, "plain_share": 0.28, "updates_per_step": 0.375},
        "smerl/HopperVelocity-v0": {"steps": 1_200_000},
        # Its gait improves for a million steps, so one learner with them all beats two with half.
        "smerl/Walker2dVelocity-v0": {"steps": 1_700_000, "learners": 1, "plain_share": 0.56},
    }

    @classmethod
    def adapt_defaults(cls, shared: dict[str, Any]) -> dict[str, Any]:
        """Each plain learner gets 60% of the steps that `sac` does."""
        settings = {"steps": cls.steps, "learners": cls.learners, "plain_share": cls.plain_share} | shared
        steps = 0.6 * settings["steps"] * settings["learners"] / settings["plain_share"]
        return shared | {"steps": math.ceil(steps / 10_000) * 10_000}

    @property
    def learner_count(self) -> int:
        return max(self.learners, min(self.specialists, WAVE))

    def check_task(self, task: str) -> dict[str, str]:
        labels = rehearsed_sweeps(task, self.rehearse)
        return {f"rehearsed shift {name}": value for name, value in shift_fingerprints(labels).items()}


class Repertoire(Method[RepertoireConfig]):
    """Specialists for the worlds in which a plain policy breaks, screened in simulation: the method to try first."""

    Config = RepertoireConfig

    @classmethod
    def trainer(cls, config: RepertoireConfig, task: str, seed: int, device: torch.device, _: Any = None) -> SetTrainer:
        return RepertoireTrainer(cls, config, task, seed, device)


@dataclass
class Fork:
    """What one specialist practises, and which candidate it goes on from."""

    shift: str
    parent: int
    levels: list[float]


@dataclass
class Progress:
    """All of a repertoire's state that JSON can hold."""

    steps: int = 0
    """The environment steps of the waves that have ended."""
    updates: int = 0
    forks: list[Fork] = field(default_factory=list)
    """Every specialist so far. Those of a running wave are last."""
    wave_steps: int = 0
    """The steps of each specialist in the running wave."""


class RepertoireTrainer(SetTrainer):
    """Its own learners are the plain ones. Each wave of specialists has a trainer of its own."""

    check_episodes = 10
    hinted = 1
    """How many shifts a learner may practise at once."""

    def __init__(
        self, method: type[Method], config: RepertoireConfig, task: str, seed: int, device: torch.device
    ) -> None:
        plans = [MemberPlan(seed=number, hinted=self.hinted) for number in member_seeds(seed, config.learners)]
        plain_steps = math.ceil(config.steps * config.plain_share / config.learners)
        super().__init__(method, replace(config, steps=plain_steps), task, seed, device, plans=plans)
        self.run_config = config
        self.budget = config.steps
        self.checkpoint_every = config.checkpoint_every * config.learner_count
        self.progress = Progress()
        self.screener = Screener(task, self.shifts, rehearsed_sweeps(task, config.rehearse), seed, self._as_policies)
        self.wave: SetTrainer | None = self
        """The trainer of the running wave, or None once the steps are spent."""
        self.snapshots: list[Snapshot] = []  # of the running wave: each of its learners, moment by moment

    @property
    def steps_taken(self) -> int:
        return self.progress.steps + self.screener.state.steps + (self._steps_of(self.wave) if self.wave else 0)

    def _inherited(self, wave: SetTrainer) -> int:
        return 0 if wave is self else wave.config.random_steps

    def _steps_of(self, wave: SetTrainer) -> int:
        return (wave.step - self._inherited(wave)) * len(wave.members)

    @property
    def spent(self) -> int:
        """Screening takes a varying number of steps, so a run ends a little short of its budget."""
        return min(self.steps_taken, self.budget - 1) if self.wave else self.budget

    def note(self) -> str:
        return f"candidates: {len(self.screener.candidates)}" if self.screener.candidates else super().note()

    def warnings(self) -> list[str]:
        warnings = [] if self.progress.forks else [NO_SPECIALISTS]
        return warnings + ([UNRELIABLE] if self.screener.candidates and not self.screener.reliable().any() else [])

    def advance(self) -> None:
        wave = self.wave
        assert wave, "the steps are spent"
        if wave is not self:
            _assign_levels(wave)
        SetTrainer.advance(wave)
        inherited = self._inherited(wave)
        due = sum(wave.step - inherited >= share * (wave.config.steps - inherited) for share in SNAPSHOTS)
        while len(self.snapshots) < due * len(wave.members):
            origins = range(len(wave.members)) if wave is self else [parent.origin for parent in self._parents()]
            self.snapshots += map(Snapshot.of, wave.members, origins)
        if due == len(SNAPSHOTS):
            self._end_wave(wave)
            self._go_on()

    def _end_wave(self, wave: SetTrainer) -> None:
        """Make a candidate of each learner's snapshot that does best without a shift and under its own."""
        progress, screener, learners = self.progress, self.screener, len(wave.members)
        progress.steps += self._steps_of(wave)
        progress.updates += wave.state.updates * learners
        if wave is not self:
            wave.close()
        snapshots, self.snapshots = self.snapshots, []
        screener.screen_unshifted(snapshots)
        for number in range(learners):
            versions = snapshots[number::learners][::-1]  # of equals, the latest is taken
            label = UNSHIFTED if wave is self else progress.forks[number - learners].shift
            if wave is not self:
                screener.screen(versions, label)
            screener.candidates.append(versions[screener.scores([UNSHIFTED, label], versions).mean(axis=1).argmax()])

    def _go_on(self) -> None:
        """Screen the new candidates, and start another wave. Both go only as far as the steps allow."""
        config, progress, screener = self.run_config, self.progress, self.screener
        self.wave = None
        for label in screener.sweeps:
            waiting = [candidate for candidate in screener.candidates if label not in candidate.results]
            if len(waiting) * screener.cost(label) > self.budget - self.steps_taken:
                return
            if waiting:
                screener.screen(waiting, label)
        if screener.state.levels is None and not progress.forks:
            guessed = guessed_levels(self.task, shifts_and_options(config.rehearse)[0], screener.sweeps)
            screener.find_breaks(guessed, most_steps=(self.budget - self.steps_taken) / 3)
        costs = list(map(screener.cost, screener.sweeps))
        screening = sum(costs) + (len(SNAPSHOTS) - 1) * max(costs) + len(SNAPSHOTS) * screener.cost(UNSHIFTED)
        allotment = max(config.steps * (1 - config.plain_share) / config.specialists, 2 * screening)
        left = self.budget - self.steps_taken
        if (affordable := int(left / allotment + 0.3)) > 0:
            progress.wave_steps = left // affordable - screening - config.envs
            progress.forks += self._weakest(math.ceil(affordable / math.ceil(affordable / WAVE)))
            self._start_wave()

    def _weakest(self, count: int) -> list[Fork]:
        """Plan `count` specialists for the shifts that cost the set most. Each earlier try halves a shift's claim."""
        sweeps, safe, forks = self.screener.sweeps, self.screener.safe().tolist(), list(self.progress.forks)
        scores = {label: self.screener.scores([label]).clip(0, 1) for label in sweeps}
        shortfalls = {label: 1 - scores[label][safe].max(axis=0).mean() for label in scores}
        for _ in range(count):
            parents = {label: [fork.parent for fork in forks if fork.shift == label] for label in scores}
            label = max(scores, key=lambda label: (shortfalls[label] + 0.01) / 2 ** len(parents[label]))
            parent = max(safe, key=lambda index: scores[label][index].mean() - parents[label].count(index))
            forks.append(Fork(label, parent, next_levels(sweeps[label], scores[label][parent] >= WORKS)))
        return forks[-count:]

    def _running_forks(self) -> list[Fork]:
        return self.progress.forks[len(self.screener.candidates) - self.run_config.learners :]

    def _parents(self) -> list[Snapshot]:
        return [self.screener.candidates[fork.parent] for fork in self._running_forks()]

    def _start_wave(self) -> None:
        worlds = [practice(self.screener.sweeps[fork.shift], fork.levels) for fork in self._running_forks()]
        self.wave = self.forked(self._parents(), worlds)

    def forked(self, parents: Sequence[Snapshot], worlds: Sequence[Sequence[Shift]]) -> SetTrainer:
        """Return a trainer whose learners go on from `parents`, each under its shifts in `worlds`.

        Each starts with some of the replay memory of its plain ancestor. With an empty one, the critics forget what
        they knew, and the policy soon follows.
        """
        seeds = np.random.SeedSequence(self.seed, spawn_key=[len(self.screener.candidates)]).generate_state(
            len(parents)
        )
        plans = [MemberPlan(seed=n, shifts=x, hinted=self.hinted) for n, x in zip(seeds.tolist(), worlds, strict=True)]
        envs, steps = self.config.envs, self.progress.wave_steps
        rows = min(math.ceil(INHERITED_SHARE * steps / envs), self.replay.filled)
        config = replace(self.run_config, start_from=None, start_latent=None, old_world_share=None)
        config = replace(config, steps=rows * envs + steps, random_steps=rows * envs)  # those earn no updates
        wave = SetTrainer(type(self.method), config, self.task, self.seed, self.device, plans=plans)
        wave.starts_trained = True
        _assign_levels(wave)
        for member, parent in zip(wave.members, parents, strict=True):
            collector = member.collector
            load_tensors(member.method.tensors(), parent.learner)
            member.replay.inherit(self.members[parent.origin].replay, rows)
            collector.reward_ranges[member.place] = replace(parent.rewards)
            if member.place == 0:  # neighbours in one world share a simulator
                collector.reset(episode_seeds(Use.TRAIN, member.plan.seed, collector.envs.num_envs))
                if self.screener.state.horizon and isinstance(collector.envs, BatchedEnv):
                    collector.envs.max_episode_steps = self.screener.state.horizon
        return wave

    def _as_policies(self, actors: Sequence[Actor]) -> Policies:
        return replace(super().policies(), actor=ActorSet(actors), latents=(), steps=self.steps_taken, cost=1)

    def policies(self) -> Policies:
        if not self.screener.candidates:
            return self._as_policies(self.actors())
        return self.screener.best_set(self.run_config.keep)

    def close(self) -> None:
        if self.wave not in (self, None):
            self.wave.close()
        super().close()

    def checkpoint(self) -> Checkpoint:
        arrays, notes = super().checkpoint()
        copies = [*self.screener.candidates, *self.snapshots]
        for number, snapshot in enumerate(copies):
            arrays |= {f"copy{number}.actor.{name}": x for name, x in arrays_of(snapshot.actor.tensors()).items()}
            arrays |= {f"copy{number}.learner.{name}": x for name, x in snapshot.learner.items()}
        notes |= {"steps": self.budget, "progress": asdict(self.progress), "candidates": len(self.screener.candidates)}
        notes["screener"] = asdict(self.screener.state)
        notes["copies"] = [{"rewards": asdict(x.rewards), "origin": x.origin, "results": x.results} for x in copies]
        if self.wave not in (self, None):
            wave_arrays, notes["wave"] = self.wave.checkpoint()
            arrays |= {f"wave.{name}": x for name, x in wave_arrays.items()}
        return arrays, notes

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        if self.budget < notes["steps"]:
            raise cannot_be_cut(notes["steps"])
        super().restore(arrays, notes)
        self.state.extended |= self.budget != notes["steps"]
        self.progress = Progress(**notes["progress"] | {"forks": [Fork(**x) for x in notes["progress"]["forks"]]})
        self.screener.state = ScreenerState(**notes["screener"])
        copies = []
        for number, saved in enumerate(notes["copies"]):
            actor = self.method.actor.blank("cpu").load(under(arrays, f"copy{number}.actor."))
            learner = under(arrays, f"copy{number}.learner.")
            copies.append(Snapshot(actor, learner, RewardRange(**saved["rewards"]), saved["origin"], saved["results"]))
        self.screener.candidates, self.snapshots = copies[: notes["candidates"]], copies[notes["candidates"] :]
        if "wave" in notes:
            self._start_wave()
            assert self.wave
            self.wave.restore(under(arrays, "wave."), notes["wave"])
        elif self.screener.candidates:
            self._go_on()


def _assign_levels(wave: SetTrainer) -> None:
    """Give each robot of `wave` the same turn of its shift's levels in its next episode too.

    Each level then has an equal share of the steps. With equal episodes, a level that ends them early would get few.
    """
    first = wave.replay.written // TURN_STEPS if wave.config.envs < RUNGS else 0
    for collector in wave.collectors:
        set_episode(collector.envs, first + np.arange(collector.envs.num_envs))
