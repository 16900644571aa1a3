"""Summaries across problems, as Agarwal et al. (2021) define them for rliable.

Scores come as one array for each problem, with one score for each run. Problems weigh the same, however many runs
they have.
"""

from collections.abc import Sequence

import numpy as np

from smerl.harness.report.statistics import TAIL, Estimate, Interval, means_margin, t_margin, wilson

Scores = Sequence[np.ndarray]

BOOTSTRAP_FROM = 30
"""The number of runs on each problem below which a bootstrap's interval is too narrow."""
RESAMPLES = 2000


def mean(scores: Scores) -> Estimate:
    margin = means_margin([(runs / len(scores)).tolist() for runs in scores])
    return Estimate(float(np.mean([runs.mean() for runs in scores])), margin)


def iqm(scores: Scores, resamples: int = RESAMPLES) -> Interval:
    """The interquartile mean: the mean of all scores but the lowest and the highest quarter, rounded down."""
    pooled = np.concatenate(scores)
    weights = np.concatenate([np.full(len(runs), 1 / len(runs) / len(scores)) for runs in scores])
    cut = len(pooled) // 4 / len(pooled)
    value = float(_trimmed_mean(pooled, weights, cut))
    if min(map(len, scores)) >= BOOTSTRAP_FROM:
        rng = np.random.default_rng(0)
        redrawn = np.hstack([rng.choice(runs, (resamples, len(runs))) for runs in scores])
        low, high = np.quantile(_trimmed_mean(redrawn, weights, cut), [TAIL, 1 - TAIL])
        return Interval(value, (float(low), float(high)))
    if (margin := mean(scores).margin) is None:
        return Interval(value, None)
    margin = max(margin, _yuen_margin(scores, weights, cut))  # alone, it is too narrow when the few kept runs lie close
    return Interval(value, (value - margin, value + margin))


def _trimmed_mean(scores: np.ndarray, weights: np.ndarray, cut: float) -> np.ndarray:
    """The weighted mean along the last axis, with `cut` of the weight taken from each end."""
    order = scores.argsort()
    kept = np.diff(np.clip(weights[order].cumsum(axis=-1), cut, 1 - cut), prepend=cut)
    return (np.take_along_axis(scores, order, axis=-1) * kept).sum(axis=-1) / (1 - 2 * cut)


def _yuen_margin(scores: Scores, weights: np.ndarray, cut: float) -> float:
    """A t margin for a trimmed mean: the spread of scores clipped to the kept range, over the runs that are kept."""
    pooled, kept = np.concatenate(scores), 1 - 2 * cut
    order = pooled.argsort()
    ends = pooled[order][weights[order].cumsum().searchsorted([cut + 1e-9, 1 - cut - 1e-9])]
    parts = []
    for runs in scores:
        count = max(kept * len(runs), 2 if len(runs) < 4 else 3)  # or four runs would say less than three
        variance = runs.clip(*ends).var() / len(runs) * count / (count - 1)
        parts.append((variance / (kept * len(scores)) ** 2, count - 1))
    return t_margin(parts)


def improvement(scores: Scores, baseline: Scores) -> Interval:
    """The chance that a run in `scores` beats one in `baseline` on a random problem. A tie counts half.

    Whatever the scores' distribution, the share of pairs won varies no more than a share of as many trials as the
    smaller side has runs. So Wilson's interval holds, also when every pair is won and a bootstrap's has no width.
    """
    shares, runs = [], []
    for a, b in zip(scores, map(np.sort, baseline), strict=True):
        shares.append((b.searchsorted(a, "left") + b.searchsorted(a, "right")).mean() / (2 * len(b)))
        runs.append(min(len(a), len(b)))
    share, trials = float(np.mean(shares)), len(runs) ** 2 / sum(1 / count for count in runs)
    return Interval(share, wilson(share, trials) if min(runs) > 1 else None)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold."""
    return np.mean([1 - np.sort(runs).searchsorted(thresholds, "right") / len(runs) for runs in scores], axis=0)
