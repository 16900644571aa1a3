"""What a few labels say about classifiers: which to take, whether it is the best, and whether any works.

The verdict is about the candidates as they were trained, before any refit.

- `none-works` means that, with 95% confidence, no candidate reaches `--minimum` accuracy over all rows. By default that
  is halfway from a guess to the validation accuracy or, for models that smerl did not train, to their own confidence.
  Rows of a kind that was not asked for count as right in this bound, so `disagreement` seldom gives the verdict. The
  choice is still saved, with a note.
- `clear` means that the choice beats every rival in a one-sided sign test at 2.5%, divided by the number of rivals. A
  candidate that is not the best is then called clear in at most 2.5% of selections. The rows of `active` are not a
  random sample, so they never give this verdict.
- `too-close` means neither.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from smerl.harness.selection.evidence import SURE, Evidence, Verdict
from smerl.harness.selection.metrics import METRICS, OF_NUMBERS
from smerl.harness.selection.outlook import COVERAGE, half_width
from smerl.harness.selection.refit import Refit

CHANCE_OF_LEAVING = 0.25
"""The most often that luck alone may take a selection off its default, shared among at least two rivals."""
CEILING_CONFIDENCE = 0.95
MOST_LISTED = 12
REFITS = {
    "offset": "It is refitted on the labels, mostly by an offset.",
    "head": "It is refitted on the labels, mostly by a head on its features.",
    "blend": "It is refitted on the labels, mostly by new weights for it and its run's other candidates.",
    "threshold": "Its threshold is moved in favour of rare classes.",
}


def sign_test(leads: np.ndarray) -> np.ndarray:
    """Return a one-sided p value for each pair. `leads` is (pairs, labels): 1 for a win, -1 a loss, 0 a tie."""
    from scipy.special import bdtr  # late, since the command line imports this module

    wins, losses = (leads > 0).sum(1), (leads < 0).sum(1)
    return bdtr(losses, wins + losses, 0.5)


def beating_default(right: np.ndarray, default: int) -> np.ndarray:
    """Return which candidates lead the default by more than luck explains. `right` is (candidates, labels).

    With two rivals it takes 3 wins to none, or 11 to 5. That is less than a clear verdict takes, because a rival that
    passes by luck is seldom much worse.
    """
    leads = right.astype(int) - right[default]
    rivals = len({row.tobytes() for row in leads if row.any()})
    return sign_test(leads) <= CHANCE_OF_LEAVING / max(2, rivals) + 1e-12


def most_often_right(probabilities: np.ndarray, labels: np.ndarray, default: int | None) -> int:
    """Choose among those that beat the `default`, by hits and then by likelihood. A label of -1 is no class."""
    right = probabilities.argmax(-1) == labels
    likelihood = np.log(probabilities[:, np.arange(len(labels)), labels][:, labels >= 0] + 1e-9).sum(1)
    ranking = np.lexsort((-likelihood, -right.sum(1))).tolist()
    if default is None:
        return ranking[0]
    better = beating_default(right, default)
    return next((candidate for candidate in ranking if better[candidate]), default)


def accuracy_ceiling(right: np.ndarray, sampled: np.ndarray, share: float) -> float:
    """Return an upper confidence bound on the best candidate's accuracy over all rows, whether asked for or not.

    The rows fall into two strata: the `share` of them that the selector favours, and the rest. `sampled` says which
    labels are from the first. Each stratum has a Clopper-Pearson bound, which is 1 if it has no label.
    """
    from scipy.special import betaincinv

    strata = [(weight, right[:, rows]) for weight, rows in [(share, sampled), (1 - share, ~sampled)] if rows.any()]
    confidence = 1 - (1 - CEILING_CONFIDENCE) / len(strata)
    ceilings = np.ones(len(right))
    for weight, outcomes in strata:
        hits, misses = outcomes.sum(1), (~outcomes).sum(1)
        ceilings -= weight * np.where(misses, 1 - betaincinv(hits + 1, misses.clip(1), confidence), 0)
    return float(ceilings.max())


def working_accuracy(probabilities: np.ndarray, expected: float | None = None) -> float:
    """Return the accuracy below which a classifier does not work: halfway from a guess to what is `expected` of it.

    That is its validation accuracy or, if unknown, the mean confidence of the least confident candidate.
    """
    if expected is None:
        expected = float(probabilities.max(-1).mean(1).min())
    return (1 / probabilities.shape[2] + expected) / 2


class Outlook(NamedTuple):
    """How good a choice probably is, judged on labels that were left out, in turn, of choosing and refitting."""

    held_out: float
    """The metric on those labels."""
    estimate: tuple[float, float, float]
    """The low end, middle and high end of a 90% interval for the accuracy, or the RMSE, on all the target's rows."""
    more_labels: int
    gain: float | None
    """By how much `more_labels` in all would improve the metric, in simulations of targets that fit the labels."""
    errors: list[float] | None = None
    """In a regression, the absolute errors on those labels, from which the prediction intervals follow."""
    has_negative_label: bool = False
    """In a regression, whether any of those labels is below zero."""


@dataclass(frozen=True)
class LabelEvidence(Evidence):
    """Evidence from labels: 1 for right and 0 for wrong. All candidates met the same rows, so tests are paired."""

    default: int | None = None
    """The candidate that is kept unless the labels speak against it."""
    ceiling: float = 1.0
    """An upper 95% confidence bound on the best candidate's accuracy over all rows. It is compared with `minimum`."""
    coverage: float = 1.0
    """The share of all rows from which the labelled ones were drawn."""
    unbiased: bool = True
    """Whether the labelled rows are a random sample of those on which the candidates' accuracies can differ."""
    refit: Refit | None = field(default=None, compare=False)
    """What the labels changed in the chosen candidate. `outcomes` and `verdict` are of the candidates before that."""
    outlook: Outlook | None = None
    metric: str = "accuracy"
    rows: list[int] = field(default_factory=list)
    """The numbers of the rows that were labelled, from 0."""

    @property
    def estimate(self) -> tuple[float, float, float] | None:
        """The `estimate` of the outlook, which every choice of `smerl.select` has."""
        return self.outlook and self.outlook.estimate

    @property
    def labels(self) -> int:
        return len(self.outcomes[0])

    @property
    def confidence(self) -> float:
        """One minus the p value of a one-sided sign test against the closest rival, and never below 0.5.

        Any candidate but the best could have won by luck, so p is multiplied by their number (Bonferroni).
        """
        leads = self.outcomes[self.chosen] - np.delete(self.outcomes, self.chosen, axis=0)
        if len(leads) and not self.unbiased:
            return 0.5
        return max(0.5, 1 - len(leads) * float(sign_test(leads).max(initial=0)))

    @property
    def verdict(self) -> Verdict:
        if self.minimum is not None and self.ceiling < self.minimum:
            return "none-works"
        return "clear" if self.confidence >= SURE else "too-close"

    def table(self, names: Mapping[int, str]) -> list[list[str]]:
        hits = list(map(sum, self.outcomes))
        best = sorted(range(len(hits)), key=lambda index: (index != self.chosen, -hits[index]))[:MOST_LISTED]
        lines = [[names.get(index, str(index)), f"{hits[index]:.0f} of {self.labels}"] for index in sorted(best)]
        return [["candidate" if len(best) == len(hits) else f"the best of {len(hits):,}", "right"], *lines]

    def __str__(self) -> str:
        return "\n".join(filter(None, [self._choice(), self._prospects()]))

    def _prospects(self) -> str:
        sentences = [REFITS[self.refit.kind]] if self.refit else []
        if (outlook := self.outlook) is None:
            return " ".join(sentences)
        name, form = ("RMSE", ".4g") if self.metric in OF_NUMBERS else ("accuracy", ".0%")
        low, middle, high = (format(value, form) for value in outlook.estimate)
        sentences.append(f"Its {name} on rows like these is probably {middle} ({low} to {high}).")
        if self.coverage < 1:
            sentences.append("For rows of a kind that was not asked for, that rests partly on its own confidence.")
        if outlook.errors:
            sentences.append(f"Its {COVERAGE:.0%} intervals are ±{half_width(outlook.errors):.4g}.")
        if outlook.gain is not None:
            in_points = self.metric == "accuracy"
            gain = f"{100 * outlook.gain:.1f} points" if in_points else f"{outlook.gain:.2g}"
            is_slight = outlook.gain < 0.002 * (1 if in_points else abs(outlook.held_out)) or not outlook.gain
            effect = f"hardly improve its {self.metric}" if is_slight else f"improve its {self.metric} by about {gain}"
            sentences.append(f"In simulation, {outlook.more_labels} labels in all would {effect}.")
        return " ".join(sentences)

    def _choice(self) -> str:
        lead = f"Candidate {self.chosen} was right on {sum(self.outcomes[self.chosen]):.0f} of {self.labels} labels"
        if self.verdict == "none-works":
            when = " without a refit" if self.refit else ""
            return (
                f"No candidate works{when}: with {CEILING_CONFIDENCE:.0%} confidence none is right on more than "
                f"{self.ceiling:.0%} of all rows, and the minimum is {self.minimum:.0%}. {lead}."
            )
        sentences = [self._comparison(lead)]
        if self.chosen == self.default and self.verdict == "too-close":
            sentences.append("It is the default, which is kept without evidence against it.")
        if self.coverage < 1:
            sentences.append(
                f"The labels come from the {100 * self.coverage:.2g}% of rows that the selector favours, so they "
                "cannot show that it works. The selector random can."
            )
        return " ".join(sentences)

    def _comparison(self, lead: str) -> str:
        if len(self.outcomes) == 1:
            return f"{lead}; it is the only one."
        if self.metric == "accuracy" and all(outcomes == self.outcomes[0] for outcomes in self.outcomes):
            return f"Too close to call. {lead}, and so was every other."
        if not self.unbiased:
            return f"{lead}. They are not a random sample, so they cannot show that it is the best."
        if self.verdict == "too-close":
            return f"Too close to call. {lead}, which does not show that it is the best."
        return f"{lead}, clearly the best."


@dataclass(frozen=True, kw_only=True)
class MetricEvidence(LabelEvidence):
    """Evidence from labels, by another metric than accuracy. In a regression, `outcomes` are minus the errors."""

    scores: list[float]
    """Each candidate's metric on the labels."""
    offset: bool
    """Whether, for `scores`, each number was first moved by the candidate's mean error on the other labels."""
    p_value: float
    """That of a one-sided permutation test of the choice against its closest rival."""

    @property
    def confidence(self) -> float:
        rivals = len(self.scores) - 1
        return 0.5 if rivals and not self.unbiased else max(0.5, 1 - rivals * self.p_value)

    @property
    def _measured(self) -> str:
        return f"{self.metric} after an offset" if self.offset else self.metric

    def table(self, names: Mapping[int, str]) -> list[list[str]]:
        losses = -METRICS[self.metric].sign * np.array(self.scores)
        best = sorted(range(len(losses)), key=lambda index: (index != self.chosen, losses[index]))[:MOST_LISTED]
        lines = [[names.get(index, str(index)), f"{self.scores[index]:.4g}"] for index in sorted(best)]
        return [["candidate" if len(best) == len(losses) else f"the best of {len(losses):,}", self._measured], *lines]

    def _choice(self) -> str:
        if self.verdict == "none-works":
            return super()._choice()
        if np.isnan(score := self.scores[self.chosen]):
            return f"The {self.labels} labels lack the second class or group that {self.metric} needs. Label more rows."
        kept = self.chosen == self.default and self.verdict == "too-close"
        lead = self._comparison(
            f"Candidate {self.chosen} had {score:.4g} as its {self._measured} on {self.labels} labels"
        )
        return f"{lead} It is the default, which is kept without evidence against it." if kept else lead
