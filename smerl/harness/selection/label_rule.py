"""How a few labels are spent: on choosing a candidate, on refitting it, and on saying how good that probably is.

The default candidate is that of `auto`, or an `erm` run, DivDis's `plain` model or an ensemble's `mean`. A rival
replaces it only by beating it in a one-sided sign test at 25%, divided by the number of rivals and by at least two.
With two rivals that takes 3 labels to none, or 11 to 5. Among the rivals that pass, the one that is right most often
wins. Rows that a candidate learnt from are never asked for.

The refit changes the choice's logits or number by an offset, which moves the threshold; by a share of its run's other
candidates; and by a linear head on its features. Priors of several widths shrink it towards no change. Each is weighed
by its marginal likelihood, which scores every label by a fit without it. Nothing is refitted on under four labels, or
unless they are likelier with a refit than without, or if the choice differs from the default on over a quarter of the
rows. Different runs are not blended. `evaluate` gives labels to a run of one candidate only with `--refit`, or if there
is a `--budget` and no run has a choice to spend it on.

The estimate of accuracy or RMSE has a 90% interval, and comes from labels that were left out of the choice and the
refit in turn. What four times the labels would add is simulated. It is a rough guide, and often too low in a
regression.

With a `--metric` other than accuracy, the selector asks for random rows, and a paired permutation test replaces the
sign test. A regression always asks for random rows.

- `auroc`, `average_precision`, `log_loss`, `rmse` and `mae` are the usual metrics.
- `balanced_accuracy`, `macro_f1` and `worst_group_accuracy` may also move the threshold towards rare classes.
- `accuracy_gap`, `selection_rate_gap`, `equalised_odds_gap` and `rmse_gap` are the largest difference between the
  `--group` column's groups, or between domains. They never refit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from smerl.errors import InputError
from smerl.harness.selection.label_evidence import (
    CHANCE_OF_LEAVING,
    LabelEvidence,
    MetricEvidence,
    Outlook,
    most_often_right,
    working_accuracy,
)
from smerl.harness.selection.labels import LabelSelector, RandomNumbers
from smerl.harness.selection.metrics import METRICS, OF_NUMBERS, SMALLEST_PROBABILITY
from smerl.harness.selection.outlook import accuracy_estimate, rmse_estimate
from smerl.harness.selection.probes import SelectorSpec
from smerl.harness.selection.refit import FEWEST_LABELS, MOST_CLASSES, Basis, Refit, Refitter, predictions_of
from smerl.harness.selection.selector import selector_class
from smerl.harness.trial import REPLAYS
from smerl.registry import LABEL_SELECTORS

SHUFFLES = 400
MOST_LEFT_OUT, FOLDS = 32, 8
"""Up to so many labels, each is left out in turn. More are divided into folds."""
FORECASTS, MORE_LABELS, MOST_FORECAST = 24, 4, 1024
"""The number of simulated targets, the factor by which their labels grow, and the most labels simulated."""
ANOTHER_RULE = 0.25
"""A choice that differs from the default on more of the rows follows another rule, and is not refitted. Its labels come
from where the default's shortcut fails, so a refit would learn the shortcut in reverse, and spoil the other rows."""


class Decision(NamedTuple):
    chosen: int
    refit: Refit | None


@dataclass(frozen=True)
class LabelRule:
    """Turns the labels of some of the target's rows into a choice, and perhaps a refit of it."""

    predictions: np.ndarray
    """The candidates' probabilities on the target's rows, (candidates, rows, classes), or numbers, (…, 1)."""
    default: int | None = None
    metric: str = "accuracy"
    groups: np.ndarray | None = None
    refitter: Callable[[int], Refitter | None] = lambda candidate: None
    """Gives what refits a candidate on those rows, or None if it may not be refitted."""

    def __post_init__(self) -> None:
        if METRICS[self.metric].needs_groups and (self.groups is None or (self.groups < 0).all()):
            raise InputError(
                f"{self.metric} compares groups, and these rows have none. Name their column with --group."
            )

    @property
    def is_regression(self) -> bool:
        return self.metric in OF_NUMBERS

    def conclude(self, selector: LabelSelector, among: np.ndarray, detail: int) -> LabelEvidence:
        """Return the evidence of the `selector`'s answers.

        Args:
            selector: It has asked for its labels.
            among: For each row of the selector's, its index among the rows of `predictions`.
            detail: 0 for the choice alone, 1 for a regression's intervals too, 2 for its whole outlook.
        """
        rows, labels = among[list(selector.answers)], np.array(list(selector.answers.values()))
        if not len(rows):
            raise InputError("No row has a label.")
        evidence: LabelEvidence
        if self.is_regression:
            evidence = self._by_metric(rows, labels)
        else:
            evidence = selector.evidence()
            labels = (labels - (selector.classes[0] is None)).clip(-1)
            if self.metric != "accuracy":
                bounds = {name: getattr(evidence, name) for name in ("minimum", "ceiling", "coverage")}
                unbiased = evidence.unbiased and evidence.coverage == 1
                evidence = replace(self._by_metric(rows, labels), unbiased=unbiased, **bounds)
        evidence = replace(evidence, refit=self._refit(evidence.chosen, rows, labels), rows=rows.tolist())
        if detail == 2 or (detail and self.is_regression):
            outlook = self._outlook(Decision(evidence.chosen, evidence.refit), rows, labels, forecast=detail == 2)
            evidence = replace(evidence, outlook=outlook)
        return evidence

    def _measure(self, predictions: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return METRICS[self.metric].measure(predictions, labels, None if self.groups is None else self.groups[rows])

    def _removes_offsets(self, labels: np.ndarray) -> bool:
        may_refit = self.is_regression and METRICS[self.metric].refits and len(labels) >= FEWEST_LABELS
        return may_refit and self.refitter(self.default or 0) is not None

    def _compared(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the candidates' predictions on `rows`, without what would only blur their comparison."""
        predictions = self.predictions[:, rows]
        if self._removes_offsets(labels):  # a refit would remove them. Each row gets the offset of the other rows
            residuals = labels[:, None] - predictions
            return predictions + (residuals.sum(1, keepdims=True) - residuals) / (len(rows) - 1)
        if METRICS[self.metric].ranks:  # so that candidates on different scales can swap predictions
            from scipy.stats import rankdata

            return rankdata(predictions, axis=1)
        return predictions

    def _p_values(self, leader: int, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Test each candidate against `leader` by swapping their predictions on random rows.

        Returns the one-sided p values that it is better, and that it is worse. For accuracy this is the sign test.
        """
        predictions = self._compared(rows, labels)
        shuffles = int(np.clip(4e6 // predictions[0].size, 50, SHUFFLES))
        swapped = np.random.default_rng(0).random((shuffles, len(rows), 1)) < 0.5
        swapped[0] = False
        better, worse = np.ones((2, len(predictions)))
        for rival in set(range(len(predictions))) - {leader}:
            pair = predictions[leader], predictions[rival]
            first, second = (self._measure(np.where(swapped, *order), rows, labels) for order in (pair, pair[::-1]))
            leads = METRICS[self.metric].sign * (first - second)
            rounding = 1e-9 * abs(first[0])
            better[rival], worse[rival] = (
                1 - (leads < leads[0] - rounding).mean(),
                1 - (leads > leads[0] + rounding).mean(),
            )
        return better, worse

    def _choose(self, rows: np.ndarray, labels: np.ndarray) -> int:
        if len(self.predictions) == 1 or not len(rows):
            return self.default or 0
        if self.metric == "accuracy":
            return most_often_right(self.predictions[:, rows], labels, self.default)
        scores = METRICS[self.metric].sign * self._measure(self._compared(rows, labels), rows, labels)
        if self.default is None:
            return int(np.nan_to_num(scores, nan=-np.inf).argmax())
        passes = self._p_values(self.default, rows, labels)[0] <= CHANCE_OF_LEAVING / max(2, len(scores) - 1)
        return int(np.where(passes, scores, -np.inf).argmax()) if passes.any() else self.default

    def _by_metric(self, rows: np.ndarray, labels: np.ndarray) -> MetricEvidence:
        predictions, chosen = self._compared(rows, labels), self._choose(rows, labels)
        as_trained = self.predictions[:, rows]
        outcomes = -np.abs(as_trained[..., 0] - labels) if self.is_regression else as_trained.argmax(-1) == labels
        return MetricEvidence(
            outcomes.astype(float).tolist(), chosen, default=self.default, metric=self.metric,
            scores=self._measure(predictions, rows, labels).tolist(), offset=self._removes_offsets(labels),
            p_value=float(np.delete(self._p_values(chosen, rows, labels)[1], chosen).max(initial=0)),
        )  # fmt: skip

    def _refit(self, chosen: int, rows: np.ndarray, labels: np.ndarray) -> Refit | None:
        known, metric = self.is_regression | (labels >= 0), METRICS[self.metric]
        if self.metric == "accuracy" and (self.predictions[chosen, rows].argmax(-1) == labels)[known].all():
            return None  # it could only grow surer
        if self.metric == "accuracy" and self.default is not None:
            first, second = self.predictions[[chosen, self.default]].argmax(-1)
            if np.mean(first != second) > ANOTHER_RULE:
                return None
        if known.sum() < FEWEST_LABELS or not metric.refits or (refitter := self.refitter(chosen)) is None:
            return None
        refit = refitter.posterior(rows[known], labels[known]).refit()
        return self._with_threshold(refitter, refit) if metric.moves_threshold else refit

    def _with_threshold(self, refitter: Refitter, refit: Refit | None) -> Refit | None:
        """Favour rare classes as far as the metric gains by it, on labels drawn from the choice's probabilities."""
        start = refit or replace(refitter.unchanged, kind="threshold")
        rows = np.resize(np.arange(self.predictions.shape[1]), 4000)
        logits = start(refitter.unlabelled)[rows]
        labels = (logits + np.random.default_rng(0).gumbel(size=logits.shape)).argmax(-1)
        rarity = -np.log(predictions_of(logits).mean(0).clip(1e-3))
        offsets = np.linspace(0, 1, 5)[:, None] * (rarity - rarity.mean())
        scores = np.concatenate([self._measure((logits + offset)[None], rows, labels) for offset in offsets])
        return replace(start, bias=start.bias + offsets[scores.argmax()]) if scores.max() > scores[0] + 0.01 else refit

    def _decide(self, rows: np.ndarray, labels: np.ndarray) -> Decision:
        return Decision(chosen := self._choose(rows, labels), self._refit(chosen, rows, labels))

    def _predict(self, decision: Decision, rows: np.ndarray) -> np.ndarray:
        if decision.refit is None or (refitter := self.refitter(decision.chosen)) is None:
            return self.predictions[decision.chosen, rows]
        return predictions_of(decision.refit(refitter.unlabelled.take(rows)))

    @cached_property
    def _all_rows(self) -> np.ndarray:
        return np.arange(self.predictions.shape[1])

    @cached_property
    def _agreed(self) -> np.ndarray:
        """Whether all candidates predict the same class, for each row."""
        classes = self.predictions.argmax(-1)
        return (classes == classes[0]).all(0)

    def _outlook(self, decision: Decision, rows: np.ndarray, labels: np.ndarray, forecast: bool) -> Outlook:
        """Cross-validate the whole rule, so that each label meets a choice and a refit that were made without it."""
        folds = np.arange(len(rows)) % (len(rows) if len(rows) <= MOST_LEFT_OUT else FOLDS)
        held_out = np.empty((len(rows), self.predictions.shape[2]))
        for fold in range(folds.max() + 1):
            out = folds == fold
            held_out[out] = self._predict(self._decide(rows[~out], labels[~out]), rows[out])
        score = float(self._measure(held_out[None], rows, labels)[0])
        more = MORE_LABELS * len(rows)
        gain = self._gain(decision, rows, labels, more) if forecast and more <= MOST_FORECAST else None
        if self.is_regression:
            errors = np.sort(np.abs(held_out[:, 0] - labels))
            for_intervals = errors.tolist() if len(rows) >= FEWEST_LABELS else None
            return Outlook(score, rmse_estimate(errors), more, gain, for_intervals, bool((labels < 0).any()))
        estimate = accuracy_estimate(self._predict(decision, self._all_rows), self._agreed, rows, held_out, labels)
        if gain and self.metric == "accuracy":
            gain *= 1 - estimate[1]
        return Outlook(score, estimate, more, gain)

    def _gain(self, decision: Decision, rows: np.ndarray, labels: np.ndarray, budget: int) -> float | None:
        """Return what `budget` labels in all would add to the metric, on targets that are drawn from the posterior.

        For accuracy it is the share of the mistakes that would go, since such targets are harder than the real one.
        """
        known, rng = self.is_regression | (labels >= 0), np.random.default_rng(0)
        if known.sum() < FEWEST_LABELS:
            return None
        outputs = self.predictions if self.is_regression else np.log(self.predictions + SMALLEST_PROBABILITY)
        refitter = self.refitter(decision.chosen) or Refitter(Basis(outputs, outputs[0, :, :0]), decision.chosen)
        posterior, now = refitter.posterior(rows[known], labels[known]), self._predict(decision, self._all_rows)
        agree = self._agreed & (self.metric == "accuracy")
        scores = []
        for _ in range(FORECASTS if refitter.classes <= MOST_CLASSES else FORECASTS // 4):
            truth, noise = posterior.draw(rng)
            true = truth(refitter.unlabelled)
            if self.is_regression:
                drawn = rng.normal(true[:, 0], noise, (2, len(true)))
            else:
                drawn = (true + rng.gumbel(size=(2, *true.shape))).argmax(-1)
            others = rng.permutation(len(true))
            asked = np.resize(others[np.argsort(agree[others], kind="stable")], budget - len(rows))
            later = self._predict(self._decide(np.r_[rows, asked], np.r_[labels, drawn[0, asked]]), self._all_rows)
            scores.append(self._measure(np.stack([now, later]), self._all_rows, drawn[1]))
        before, after = np.nan_to_num(scores).mean(0).tolist()
        gain = max(0.0, METRICS[self.metric].sign * (after - before))
        return gain / max(1 - before, 1e-9) if self.metric == "accuracy" else gain


def make_selector(name: str, rule_metric: str, predictions: np.ndarray, budget: int, **options: Any) -> LabelSelector:
    """Build the selector called `name`, with the `options` of `LabelSelector`. A regression's asks for random rows."""
    if rule_metric in OF_NUMBERS:
        return RandomNumbers(predictions, budget, seed=options["seed"], default=options["default"])
    return selector_class(name, LABEL_SELECTORS)(predictions, budget, **options)


@dataclass(frozen=True)
class LabelProbes:
    """The `rule`'s predictions are free. A unit of budget buys one of `labels`, of which -1 is an unknown class."""

    rule: LabelRule
    labels: np.ndarray
    seed: Sequence[int] = (0,)
    expected: float | None = None
    """The accuracy without a shift, from which the accuracy that counts as working follows."""
    minimum: float | None = None
    """The accuracy that counts as working, if it is given."""
    replays_less: bool = False
    """Whether candidates can be refitted, which makes each point of a curve against the budget dear."""
    budgets = (1, 2, 4, 8, 16, 32, 64)

    @property
    def replays(self) -> int:
        return 12 if self.replays_less else REPLAYS

    @property
    def outcomes(self) -> np.ndarray:
        if self.rule.is_regression:
            return -np.square(self.rule.predictions[..., 0] - self.labels)
        return self.rule.predictions.argmax(-1) == self.labels

    @property
    def cost(self) -> int:
        return len(self.labels)

    def select(self, spec: SelectorSpec, rng: np.random.Generator | None = None, detail: int = 1) -> LabelEvidence:
        """Run the selector of `spec`, with `rng` on another draw of the probes. `detail` is as in `conclude`."""
        rule, rows = self.rule, np.arange(len(self.labels))
        if rng is not None:  # half of the pool, or a selector without chance would repeat itself
            rows = rng.permutation(rows)[: max(spec.budget, min(len(rows) // 2, 1000))]
        predictions, labels = rule.predictions[:, rows], self.labels[rows].tolist()
        minimum = working_accuracy(predictions, self.expected) if self.minimum is None else self.minimum
        classes = [None, *range(predictions.shape[2])]  # None stands for -1, a class new to every candidate
        if not rule.is_regression:
            predictions = np.pad(predictions, ((0, 0), (0, 0), (1, 0)))
            labels = [None if label < 0 else label for label in labels]
        options = {"classes": classes, "seed": self.seed, "default": rule.default, "minimum": minimum}
        selector = make_selector(spec.selector, rule.metric, predictions, max(1, spec.budget), **options)
        for row in selector.questions:
            selector.tell(row, labels[row])
        return rule.conclude(selector, rows, detail if rng is None else 0)
