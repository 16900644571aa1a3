"""Screening a repertoire's candidates in simulation, with every step counted."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from smerl.agents.evaluation.batches import Episode
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import Act, at_random, play, returns_of
from smerl.agents.methods.rehearsal import RUNGS, cover, extrapolated, in_turn, ladder, levels_reaching, takes_turns
from smerl.agents.networks.actor import Actor
from smerl.agents.stress import rough
from smerl.agents.training.history import RewardRange
from smerl.agents.training.member import SetMember
from smerl.envs.making import imposed_limit, task_spec
from smerl.envs.shifts.base import Shift
from smerl.envs.sweeps import Sweep
from smerl.harness.results import UNSHIFTED
from smerl.harness.selection.screening import Screening
from smerl.learning.devices import arrays_of
from smerl.seeds import Use, episode_seeds

SEARCH_EPISODES = 9
HORIZON = 200
"""Shifted episodes of a much longer task are cut after this many steps, if that predicts its unshifted returns."""
SUCCESS_MARGIN = 0.1
WORKS, BREAKS = 0.75, 0.5
"""The scores above which a candidate works, and below which it breaks. Random actions score 0, and the best 1."""


@dataclass
class Snapshot:
    """A copy of one learner, from which another can go on."""

    actor: Actor
    learner: dict[str, np.ndarray]
    """The values of its method's `tensors`."""
    rewards: RewardRange
    origin: int
    """The plain learner that it is, or descends from."""
    results: dict[str, list[tuple[float, bool]]] = field(default_factory=dict)
    """For each shift that it has been screened under, the return and the success of each episode."""

    @classmethod
    def of(cls, member: SetMember, origin: int) -> "Snapshot":
        learner = {name: array.copy() for name, array in arrays_of(member.method.tensors()).items()}
        return cls(member.method.actor.copy_to("cpu"), learner, replace(member.reward_range), origin)

    def under(self, labels: Sequence[str]) -> list[tuple[float, bool]]:
        return [result for label in labels for result in self.results[label]]


@dataclass
class ScreenerState:
    steps: int = 0
    """The environment steps that screening has taken."""
    longest_episode: int = 0
    random_return: float = 0.0
    horizon: int | None = None
    """The steps after which shifted episodes are cut, if they are."""
    levels: dict[str, tuple[float, ...]] | None = None
    """The levels of the shifts whose usual ones missed where the plain learners break, once that has been checked."""


class Screener:
    """Holds a repertoire's candidates, and finds out how they do under each rehearsed shift.

    Args:
        task: The task's id.
        shifts: Those of the world that the run trains in, which count as none.
        sweeps: The rehearsed shifts, by label.
        seed: The run's seed. It fixes episodes that are none of those that an evaluation plays.
        as_policies: Makes candidates of actors.
    """

    def __init__(
        self,
        task: str,
        shifts: Sequence[Shift],
        sweeps: Mapping[str, Sweep],
        seed: int,
        as_policies: Callable[[Sequence[Actor]], Policies],
    ) -> None:
        self.task, self.shifts, self.requested, self.seed = task, shifts, sweeps, seed
        self._as_policies = as_policies
        self._time_limit = task_spec(task).max_episode_steps or imposed_limit(task)
        self.state = ScreenerState()
        self.candidates: list[Snapshot] = []

    @property
    def sweeps(self) -> dict[str, Sweep]:
        """The rehearsed shifts, by label, with any levels that `find_breaks` has found."""
        levels = self.state.levels or {}
        return {label: replace(x, levels=levels.get(label, x.levels)) for label, x in self.requested.items()}

    def cost(self, label: str) -> int:
        """Return the most steps that screening one snapshot under the shift with this `label`, or none, can take."""
        if label == UNSHIFTED:
            return RUNGS * self.state.longest_episode
        return len(ladder(self.sweeps[label])) * (self.state.horizon or self.state.longest_episode)

    def _policies_of(self, snapshots: Sequence[Snapshot]) -> Policies:
        return self._as_policies([snapshot.actor for snapshot in snapshots])

    def _play(self, act: Act, count: int, shifts: list[Shift], first: int, episodes: int) -> list[list[Episode]]:
        """Play so many `episodes`, from the `first` seed of screening on, with each of `count` candidates."""
        seeds = episode_seeds(Use.VALIDATE, self.seed, first + episodes)[first:]
        limit = self.state.horizon if shifts else None
        played = play(self.task, [*self.shifts, *shifts], act, count, seeds, record=True, limit=limit)
        self.state.steps += sum(episode.steps for row in played for episode in row)
        return played

    def screen_unshifted(self, snapshots: Sequence[Snapshot]) -> None:
        """Give each of `snapshots` its results without a shift. The first ones also show what the task is like."""
        policies, state = self._policies_of(snapshots), self.state
        played = self._play(policies.act, len(snapshots), [], 0, RUNGS)
        for snapshot, row in zip(snapshots, played, strict=True):
            snapshot.results[UNSHIFTED] = [(episode.total, bool(episode.success)) for episode in row]
        if self.candidates:
            return
        state.longest_episode = self._time_limit or max(episode.steps for row in played for episode in row)
        random = self._play(at_random(policies.action_space, self.seed), 1, [], 0, RUNGS)
        state.random_return = float(returns_of(random).mean())
        if self._time_limit and self._time_limit >= 2 * HORIZON:
            returns = returns_of(played).mean(axis=1)
            guess = np.mean([extrapolated(episode, HORIZON, self._time_limit) for episode in played[returns.argmax()]])
            if abs(guess - returns.max()) < 0.1 * (returns.max() - state.random_return):
                state.horizon = HORIZON

    def screen(self, snapshots: Sequence[Snapshot], label: str) -> None:
        """Give each of `snapshots` its results on the ladder of the shift with this `label`."""
        sweep, horizon = self.sweeps[label], self.state.horizon
        levels, first = ladder(sweep), (1 + list(self.sweeps).index(label)) * RUNGS
        playing = self._policies_of(snapshots).act, len(snapshots)
        if takes_turns(sweep):
            played = self._play(*playing, [in_turn(sweep, levels)], first, len(levels))
        else:
            by_level = [self._play(*playing, [sweep.at(level)], first + n, 1) for n, level in enumerate(levels)]
            played = [[episode for [episode] in row] for row in zip(*by_level, strict=True)]
        for snapshot, row in zip(snapshots, played, strict=True):
            totals = (extrapolated(e, horizon, self.state.longest_episode) if horizon else e.total for e in row)
            snapshot.results[label] = [(total, bool(e.success)) for total, e in zip(totals, row, strict=True)]

    def find_breaks(self, labels: Collection[str], most_steps: float) -> None:
        """Search for new levels of those of `labels` whose levels the candidates all master, or all fail at.

        Nothing is done if that might take over `most_steps`.
        """
        safe, state = self.safe(), self.state
        missed = {
            label: replace(sweep, fixed=(*self.shifts, *sweep.fixed))
            for label, sweep in self.sweeps.items()
            if label in labels
            and ((scores := self.scores([label])[safe].mean(axis=0)).min() >= WORKS or scores.max() < BREAKS)
        }
        episodes = len(missed) * (SEARCH_EPISODES + RUNGS * len(self.candidates)) + 2 * rough.UNSHIFTED_EPISODES
        if missed and episodes * state.longest_episode > most_steps:
            return
        state.levels = {}
        if missed:
            act = self._policies_of([self.candidates[index] for index in safe]).act
            breaks = rough.rough_breaks(self.task, missed, act, len(safe), seed=self.seed, episodes=SEARCH_EPISODES)
            state.steps += breaks.steps
            for label in (label for label in missed if label not in breaks.unbroken):
                state.levels[label] = levels_reaching(missed[label], breaks.levels[label])
                self.screen(self.candidates, label)

    def scores(self, labels: Sequence[str], snapshots: Sequence[Snapshot] = (), by_success: bool = True) -> np.ndarray:
        """Score the episodes under `labels` of `snapshots`, or else of the candidates, as (snapshots, episodes).

        Random actions score 0, and the best unshifted 1. With `by_success`, if that one usually succeeds, half of a
        score is success.
        """
        unshifted = [snapshot.results[UNSHIFTED] for snapshot in (*self.candidates, *snapshots)]
        best, best_success = np.mean(unshifted, axis=1).max(axis=0)
        returns, successes = np.array([snapshot.under(labels) for snapshot in snapshots or self.candidates]).T
        scores = 1 - (best - returns) / max(abs(best - self.state.random_return), 1e-9)
        return ((scores + successes) / 2 if by_success and best_success >= WORKS else scores).T

    def reliable(self) -> np.ndarray:
        """Return whether each candidate works without a shift, and never broke there."""
        scores = self.scores([UNSHIFTED], by_success=False)
        return (scores.mean(axis=1) >= WORKS) & (scores.min(axis=1) >= BREAKS)

    def safe(self) -> np.ndarray:
        """Return the indices of the reliable candidates, and of the best.

        If none is reliable, the best may owe its place to luck. Then it is enough to come within a standard error of
        working, and to match random actions, so that the set does not shrink to that one.
        """
        scores, reliable = self.scores([UNSHIFTED], by_success=False), self.reliable()
        means, best = scores.mean(axis=1), scores[scores.mean(axis=1).argmax()]
        if reliable.any():
            return (reliable | (means == means.max())).nonzero()[0]
        error_of_difference = best.std(ddof=1) * np.sqrt(2 / len(best))
        return (means >= max(WORKS - error_of_difference, 0)).nonzero()[0]

    def best_set(self, count: int) -> Policies:
        """Return up to `count` safe candidates that cover the most, with the best all-rounder first."""
        screened = [label for label in self.sweeps if all(label in each.results for each in self.candidates)]
        labels, safe = [UNSHIFTED, *screened], self.safe()
        kept = [self.candidates[index] for index in safe[cover(self.scores(labels)[safe].clip(0), count)]]
        worlds = [(UNSHIFTED, 0.0)] * RUNGS
        worlds += [(label, level) for label in screened for level in ladder(self.sweeps[label])]
        results = [candidate.under(labels) for candidate in kept]
        least_success = min((total for row in results for total, success in row if success), default=None)
        if least_success is not None:  # so few episodes seldom hold the worst return that can succeed
            least_success -= SUCCESS_MARGIN * max(least_success - self.state.random_return, 0)
        screening = Screening([[total for total, _ in row] for row in results], worlds, least_success)
        return replace(self._policies_of(kept), screening=screening if screened else None)
