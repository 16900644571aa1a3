"""What the results say, in plain sentences. The page opens with them and the terminal ends with them.

Methods are ranked by their mean over the shifted worlds that every run met, less those that affected no run. Runs count
as seeds of one method when their other settings are equal.

| results | ranked by | broken |
|---|---|---|
| policies | success, if the task has it and some episode succeeded | below 50% |
| other policies | normalised return, in which a score under a random policy's counts as 0 | below 50% |
| classifiers | accuracy; with groups and no shift, worst-group accuracy | a fifth under the best unshifted score |
| regressors | R², in which a negative score counts as 0 | likewise |
| either, with `--metric` | that metric | where the findings say |

"Use X" needs three seeds, and an interval for the lead that excludes zero after Bonferroni's correction for the number
of rivals. Without a baseline, the runner-up takes its place. A lone set is compared with keeping the candidate that it
picks without a shift. Settings that were tuned on the scored shifts are never recommended.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from textwrap import shorten

from smerl.harness.report.comparison import PLAIN, Comparison, Runs, Series, World
from smerl.harness.report.domains import Finding, Measure
from smerl.harness.report.statistics import TAIL, Estimate, difference, estimate
from smerl.harness.report.tables import capital
from smerl.harness.results import TUNED_ON_SHIFTS

TIE = 0.005
"""A difference below this is no gain and no loss."""
NOTABLE = 0.05
"""A difference in one world must be this large to be named."""
FEW_RUNS, MOST_NAMED = 3, 4


@dataclass(eq=False)
class Verdict:
    """The methods of a `comparison`, ranked in one `measure`."""

    comparison: Comparison
    measure: Measure

    @cached_property
    def worlds(self) -> list[World]:
        """The worlds that the ranking is over."""
        return self.comparison.scored(self.measure.metric)

    def by_seed(self, series: Series, worlds: Sequence[World]) -> dict[int, float]:
        return series.runs.by_seed(series.spec, self.measure.metric, worlds, self.measure.of)

    def score(self, series: Series, worlds: Sequence[World]) -> float | None:
        return fmean(scores.values()) if (scores := self.by_seed(series, worlds)) else None

    @cached_property
    def means(self) -> dict[Series, float]:
        """Each series' score, the highest first. Of two that tie, the one with the smaller budget comes first."""
        everyone = [*self.comparison.series, *filter(None, [self.unchanged])]
        means = {series: mean for series in everyone if (mean := self.score(series, self.worlds)) is not None}
        return dict(sorted(means.items(), key=lambda item: (-round(item[1], 9), item[0].spec.budget)))

    @cached_property
    def unchanged(self) -> Series | None:
        """What stands in for a baseline beside a lone set: the candidate that it picks without a shift, kept always."""
        runs, spec = self.comparison.series[0]
        if len(self.comparison.runs) > 1 or not runs.chooses or self.worlds == [PLAIN]:
            return None
        kept = Runs(f"{runs.method} without reselecting", runs.variant, checkpoints=runs.checkpoints)
        for seed, pick in runs.rows(spec, self.measure.metric, PLAIN).items():
            for world in self.comparison.worlds if pick.candidate is not None else ():
                for by_seed in runs.cells.get((pick.candidate or 0, world), {}).values():
                    if seed in by_seed:
                        kept.add(by_seed[seed]._replace(selector=spec.selector, budget=0))
        return Series(kept, spec._replace(budget=0))

    @cached_property
    def ranked(self) -> list[Series]:
        """The series that may be recommended. Settings that were tuned on these very scores prove nothing."""
        return [series for series in self.means if TUNED_ON_SHIFTS not in series.runs.variant] or list(self.means)

    @cached_property
    def reference(self) -> Series | None:
        """What a gain is measured from: the baseline or, without one, the runner-up."""
        for series in (self.comparison.baseline, self.unchanged):
            if series in self.means:
                return series
        return next((series for series in self.ranked if series.runs is not self.ranked[0].runs), None)

    @cached_property
    def rivals(self) -> list[Series]:
        return [series for series in self.ranked if not self.reference or series.runs is not self.reference.runs]

    @cached_property
    def pair(self) -> tuple[Series, Series] | None:
        """The best rival and the reference, if there are both."""
        return (self.rivals[0], self.reference) if self.rivals and self.reference else None

    @cached_property
    def choice(self) -> Series:
        """What to use. The baseline keeps its place unless a rival gains on it."""
        if self.pair and self.reference in (self.comparison.baseline, self.unchanged):
            return self.pair[self.gain(*self.pair).mean < TIE]
        return self.ranked[0]

    def gain(self, first: Series, second: Series, tail: float = TAIL) -> Estimate:
        return difference(self.by_seed(first, self.worlds), self.by_seed(second, self.worlds), tail)

    def gaps(self, first: Series, second: Series) -> dict[World, float]:
        """By how much `first` is ahead of `second` in each of the `worlds`, the largest lead first."""
        gaps = {world: (self.score(first, [world]) or 0) - (self.score(second, [world]) or 0) for world in self.worlds}
        return dict(sorted(gaps.items(), key=lambda item: -item[1]))

    def name(self, series: Series) -> str:
        """The method, with only those settings that tell it from its other variants."""
        runs, spec = series
        variants = [other.variant.split() for other in self.comparison.runs.values() if other.method == runs.method]
        settings = [
            word for word in runs.variant.split() if word == TUNED_ON_SHIFTS or not all(word in v for v in variants)
        ]
        selection = f"{spec.selector} {spec.budget}" if len(runs.specs) > 1 else ""
        apart = ", ".join(filter(None, [" ".join(settings), selection]))
        return f"{runs.method} ({apart})" if apart else runs.method

    @cached_property
    def _runs(self) -> int:
        return min(len(self.by_seed(series, self.worlds)) for series in self.pair or [self.choice])

    @cached_property
    def is_sure(self) -> bool:
        """Whether the best rival differs from the reference, allowing for its being picked among all (Bonferroni)."""
        if not self.pair or self._runs < FEW_RUNS:
            return False
        gain = self.gain(*self.pair, TAIL / len(self.rivals) if self.choice == self.pair[0] else TAIL)
        return abs(gain.mean) > max(gain.margin or 0, TIE)

    @cached_property
    def _works(self) -> bool:
        """Whether any method holds up anywhere."""
        return any(self._holds(series, world) for series in self.means for world in [PLAIN, *self.worlds])

    def _holds(self, series: Series, world: World) -> bool:
        return (score := self.score(series, [world])) is not None and score >= self.measure.bar - 1e-9

    @property
    def headline(self) -> str:
        choice, measure = self.name(self.choice), self.measure
        if not self._works:
            return "No method works here yet."
        if not self.pair:
            return f"{choice} has {measure.text(self.means[self.choice])} {measure.name} {self.where}."
        gain, reference = self.gain(*self.pair), self.name(self.pair[1])
        if self.reference == self.unchanged:
            doubt = "" if self.is_sure else ", on one run" if gain.margin is None else ", but that may be chance"
            gained = "nothing" if gain.mean < TIE else measure.points(gain.mean) + doubt
            return f"Selecting anew {self.where} gains {self.name(self.pair[0])} {gained}."
        if self.choice == self.reference:
            if won := [v.measure.name for v in self._others if v.is_sure and v.choice == v.rivals[0]]:
                return f"Stay with {choice}, unless {won[0]} matters more."
            return f"Stay with {choice}: nothing beats it{', on one run' if gain.margin is None else ' here'}."
        if self.is_sure:
            return f"Use {choice}."
        if gain.mean < TIE:
            return "No method stands out."
        if gain.margin is None:
            return f"Try {choice}: it leads {reference}, on one run."
        if gain.mean > gain.margin:
            return f"Try {choice}: it probably beats {reference}."
        return f"{choice} leads {reference}, but that may be chance."

    @property
    def setting(self) -> str:
        """What was tested, for a reader who does not know what a shift or a world is."""
        shifts = list(dict.fromkeys(shift for shift, _ in self.worlds))
        if self.worlds == [PLAIN]:
            return ""
        tested = f"{len(shifts)} shifts (changes" if shifts[1:] else "one shift (a change"
        worlds = " Each level of a shift is a world." if self.worlds[1:] else ""
        unit = f" (level: {unit})" if not shifts[1:] and (unit := self.comparison.units.get(shifts[0])) else ""
        return f"Tested under {tested} after training): {_listed(shifts, most=2 * MOST_NAMED)}{unit}.{worlds}"

    def place(self, world: World) -> str:
        """The name of `world`, with the unit of its level if that is short, as in "push 200 N"."""
        _, comma, unit = (measured := self.comparison.units.get(world[0], "")).rpartition(", ")
        return self.comparison.name(world) + (f" {unit}" if comma or measured.startswith("steps") else "")

    @cached_property
    def _others(self) -> list["Verdict"]:
        """The verdicts in the domain's other measures."""
        return [verdict for verdict in _verdicts(self.comparison) if verdict.measure != self.measure]

    @property
    def where(self) -> str:
        if self.worlds == [PLAIN]:
            return "without a shift"
        if self.worlds[1:]:
            return "under shift"
        return f"{'on' if self.comparison.is_data_set(self.worlds[0][0]) else 'under'} {self.place(self.worlds[0])}"

    @cached_property
    def findings(self) -> list[Finding]:
        topics = {
            "What it gains" if self.pair and self.choice != self.reference else "The scores": self._scores(),
            "How sure": self._certainty(),
            **{capital(other.measure.name): self._in_measure_of(other) for other in self._others},
            "Where it breaks": self._breaks(),
            "What nothing survives": self._beyond_all(),
        }
        return [Finding(topic, text) for topic, sentences in topics.items() if (text := " ".join(sentences))]

    def _scores(self) -> Iterator[str]:
        measure, choice, text = self.measure, self.choice, self.measure.text
        where = self.where if len(self.worlds) == 1 else f"on average over {len(self.worlds)} shifted worlds"
        opening = f"{capital(where)}, {self.name(choice)} has {text(self.means[choice])} {measure.name}"
        other = self.pair and self.pair[choice == self.pair[0]]
        if not other:
            yield f"{opening}."
        else:
            role = (
                "the baseline, " if other == self.comparison.baseline else "the next best, " if self.rivals[1:] else ""
            )
            gain = self.gain(choice, other).mean
            outcome = "no gain for either" if abs(gain) < TIE else f"a lead of {measure.points(gain)}"
            yield f"{opening}, against {text(self.means[other])} for {role}{self.name(other)}: {outcome}."
        if other and len(self.worlds) > 1:
            gaps = list(self.gaps(choice, other).items())
            for (world, gap), sign, words in [(gaps[0], 1, "leads most"), (gaps[-1], -1, "trails most")]:
                if sign * gap >= NOTABLE:
                    yield f"It {words} at {self.place(world)} ({self._against(choice, other, [world])})."
        if self.worlds != [PLAIN] and self.by_seed(choice, [PLAIN]):
            first, _, second = (plain := self._against(choice, other, [PLAIN])).partition(" against ")
            yield f"Without a shift {f'both have {first}' if first == second else f'it has {plain}'}."
        if choice.picks:
            each = " in each world" if self.worlds[1:] else ""
            yield f"It spends up to {choice.spec.budget} {self.comparison.domain.cost}{each} to pick a candidate."
        # A method that was given more steps or data must not be recommended without a word on that.
        unsaid = [s.runs for s in (choice, other) if s and s.runs.settings not in self.name(s) and s != self.unchanged]
        if other and unsaid and choice.runs.settings != other.runs.settings:
            said = (f"{runs.method} has {shorten(runs.readable_settings, 80, placeholder=' …')}" for runs in unsaid)
            yield f"Their settings differ: {' and '.join(said)}."

    def _against(self, first: Series, second: Series | None, worlds: Sequence[World]) -> str:
        scores = (self.score(series, worlds) for series in (first, second) if series)
        return " against ".join(self.measure.text(score) for score in scores if score is not None)

    def _certainty(self) -> Iterator[str]:
        if self._runs == 1:
            yield "One training run gives no interval, and another seed may give a very different result."
            yield f"Train {FEW_RUNS} or more seeds of each method, and evaluate them together."
        elif not self.pair:
            margin = estimate(self.by_seed(self.choice, self.worlds).values()).margin or 0
            yield f"Over {self._runs} runs, the score's 95% interval is ± {self.measure.points(margin)}."
        if not self.pair:
            baseline = self.comparison.domain.baseline
            yield "There is no other method to compare with."
            yield from [f"Evaluate a run of {baseline} beside it."] if self.choice.runs.method != baseline else []
        if not self.pair or self._runs == 1:
            return
        other = self.pair[self.choice == self.pair[0]]
        gain = self.gain(self.choice, other)
        counts = dict.fromkeys(str(len(self.by_seed(series, self.worlds))) for series in (self.choice, other))
        interval = f"Over {' and '.join(counts)} runs of each, the lead's 95% interval is {self.measure.span(gain)}"
        if self.is_sure:
            yield f"{interval}, so chance is an unlikely cause."
        elif gain.mean <= max(gain.margin or 0, TIE):
            yield f"{interval}, so {self.name(other)} may be as good."
        elif self._runs < FEW_RUNS:
            yield f"{interval}, but two runs are too few to rely on."
        else:
            yield f"{interval}. But it is the best of {len(self.rivals)} on these same scores, so that may be luck."
        gains = {s: self.gain(self.choice, s) for s in self.rivals if s.runs not in (self.choice.runs, other.runs)}
        if close := [self.name(s) for s, gain in gains.items() if gain.margin is None or gain.mean <= gain.margin]:
            yield f"These runs do not tell it from {_listed(close, 'or')}{'' if self.is_sure else ' either'}."

    def _in_measure_of(self, other: "Verdict") -> Iterator[str]:
        """How the same methods do in the measure of the `other` verdict. A normalised one is given if it disagrees."""
        if other.measure.scale and other.choice == self.choice:
            return
        shown = [self.choice, *(series for series in self.pair or () if series != self.choice)]
        if scores := [f"{self.name(s)} has {other.measure.text(other.means[s])}" for s in shown if s in other.means]:
            yield f"{' and '.join(scores)}{'' if other.where == self.where else f', {other.where}'}."
        if (best := other.ranked[0]) not in shown:
            yield f"The best is {self.name(best)}, with {other.measure.text(other.means[best])}."
        yield other.measure.meaning

    @cached_property
    def _failed(self) -> dict[World, list[Series]]:
        """The shifted worlds in which the choice fails, each with the methods that hold up there."""
        met = (world for world in self.comparison.shifted if self.by_seed(self.choice, [world]))
        failed = (world for world in met if not self._holds(self.choice, world))
        return {world: [series for series in self.means if self._holds(series, world)] for world in failed}

    def _breaks(self) -> Iterator[str]:
        choice, failing = self.name(self.choice), self.measure.failing
        if not self._works:
            yield f"Every method {failing}, even without a shift. Look at the training first."
        elif self._failed:
            yield f"{choice} {failing} at {self._levels(list(self._failed))}."
            if rescuers := Counter(series for holding in self._failed.values() for series in holding):
                [(rescuer, _)] = rescuers.most_common(1)
                rescued = [world for world, holding in self._failed.items() if rescuer in holding]
                yield f"But {self.name(rescuer)} holds up at {self._levels(rescued)}."
        elif self.worlds != [PLAIN]:
            yield f"In none of these tests: {choice} never {failing}."

    def _beyond_all(self) -> Iterator[str]:
        lost = [world for world, holding in self._failed.items() if not holding]
        if lost and self._works and len(self.means) > 1:
            same = "in any of those worlds" if lost[1:] else "in that world"
            yield f"No method holds up {f'at {self._levels(lost)}' if len(lost) < len(self._failed) else same}."

    def _levels(self, worlds: Sequence[World]) -> str:
        """The `worlds` by shift, as in "obstacle 0.2 to 0.5 m; push -8 and 8 N"."""
        parts = []
        for shift, sweep in self.comparison.shifts.items():
            among = [world for world in sweep if world in worlds]
            if not among:
                continue
            name = self.comparison.name(among[-1])
            unit = self.place(among[-1]).removeprefix(name)
            if len(among) > 2 and among == sweep[-len(among) :]:
                name = f"{self.comparison.name(among[0])} to {among[-1][1]:g}"
            elif among[1:]:
                name = f"{shift} {_listed([f'{level:g}' for _, level in among], most=2 * MOST_NAMED)}"
            parts.append(name + unit)
        more = f"; and under {len(parts) - 2 * MOST_NAMED} more" if len(parts) > 2 * MOST_NAMED else ""
        return "; ".join(parts[: 2 * MOST_NAMED]) + more


def _listed(names: Sequence[str], joint: str = "and", most: int = MOST_NAMED) -> str:
    *first, last = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} others"]
    return f"{', '.join(first)} {joint} {last}" if first else last


def _verdicts(comparison: Comparison) -> list[Verdict]:
    verdicts = (Verdict(comparison, measure) for measure in comparison.domain.measures(comparison))
    return [verdict for verdict in verdicts if verdict.means]


def verdict_of(comparison: Comparison) -> Verdict | None:
    """The verdict on `comparison` in its domain's leading measure, or None if no selector's choice has a score."""
    if comparison.margins and not comparison.shifted:
        return None  # a search for breaking levels is not about the unshifted scores
    return next(iter(_verdicts(comparison)), None)


def findings_of(verdict: Verdict | None, comparison: Comparison) -> tuple[str, list[Finding]]:
    """The headline and the findings of the `verdict` on `comparison`, with those that its domain adds."""
    headline, findings = comparison.domain.headline(comparison), comparison.domain.findings(comparison)
    return (headline or verdict.headline, verdict.findings + findings) if verdict else (headline, findings)
