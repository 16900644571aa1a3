"""What screening in simulation has learnt about a set of candidates, and what that implies in a new world.

A return is graded by minus the logarithm of its loss from the best, so that a few ruinous episodes do not drown the
differences among good ones. The new world is either like one of the rehearsed worlds, or like none. Under each of these
hypotheses the candidates' grades are jointly Gaussian, and candidates that did alike in screening stay alike. So one
episode tells about them all. Choices go by expected return, not grade, which shuns a candidate that may be ruinous.
Cully et al. (2015) and Pautrat et al. (2018) search simulated repertoires in this spirit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from smerl.errors import InputError, check_number
from smerl.harness.results import UNSHIFTED

UNREHEARSED = 0.2
"""The prior probability that the new world is like none of the rehearsed."""
SHARED_ERROR = 0.15
"""How far grades stray together from those of a similar world, as a share of their covariance over all worlds."""
OWN_ERROR, NOISE = 0.15, 0.3
"""The variance of one candidate's own straying, and of one episode, as shares of the variance of all grades."""
NEIGHBOUR = 0.15
"""The weight of the next level of a shift. Screening plays one episode at each, which may have been a fluke."""
SMALL_LOSS = 1.5
"""Grades are about linear in losses up to this multiple of the lower quartile of all screened losses."""
CAUTION = 0.01
"""The weight of a probe's own return. Of candidates that would tell about as much, the better is tried."""
OUTCOMES = 17


class Belief(NamedTuple):
    """The posterior after some episodes. The hypotheses are each rehearsed world and, last, none of them."""

    chances: np.ndarray  # (hypotheses,)
    grades: np.ndarray  # (hypotheses, candidates): the means
    covariances: np.ndarray  # (hypotheses, candidates, candidates)
    noise: float
    """The variance of one episode's grade."""

    @property
    def losses(self) -> np.ndarray:
        """Each candidate's expected loss of return, up to a scale and an offset that all share."""
        return self.chances @ _loss(self.grades, self.covariances.diagonal(axis1=1, axis2=2))

    def most_telling(self) -> int:
        """Return the candidate whose next episode most lowers the least expected loss: the knowledge gradient."""
        likely = self.chances > 1e-3 * self.chances.max()
        chances, grades, covariances = self.chances[likely], self.grades[likely], self.covariances[likely]
        variances = covariances.diagonal(axis1=1, axis2=2)
        reach = 2 * np.sqrt(variances.max() + self.noise)
        outcomes = np.linspace(grades.min() - reach, grades.max() + reach, OUTCOMES)
        least_after = []
        for tried in range(grades.shape[1]):
            surprises, spread = outcomes - grades[:, tried, None], variances[:, tried, None] + self.noise
            log_weights = -np.square(surprises) / 2 / spread  # (hypotheses, outcomes)
            weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
            weights *= chances[:, None] / weights.sum(axis=1, keepdims=True)
            gains = covariances[:, tried] / spread  # (hypotheses, candidates)
            grades_after = grades[:, None] + gains[:, None] * surprises[..., None]
            losses_after = _loss(grades_after, (variances - gains * covariances[:, tried])[:, None])
            least_after.append(np.einsum("ho,hoc->oc", weights, losses_after).min(axis=1).sum())
        return int((least_after + CAUTION * self.losses).argmin())


def _loss(grade: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The mean of exp(-g) for a Gaussian grade g."""
    return np.exp(variance / 2 - grade)


@dataclass(frozen=True)
class Screening:
    """Each candidate's return in each of the worlds that were rehearsed in simulation.

    Args:
        returns: A row for each candidate, with a return for each world. The first is the best all-rounder.
        worlds: Each world's shift and level.
        least_success: About the lowest return with which the task reports success, if it ever did.
    """

    returns: Sequence[Sequence[float]]
    worlds: Sequence[tuple[str, float]]
    least_success: float | None = None

    def __post_init__(self) -> None:
        if not (len(self.returns) and len(self.worlds) and all(len(row) == len(self.worlds) for row in self.returns)):
            raise InputError("A screening needs a row for each candidate, with a return for each of its worlds.")
        check_number("Each return of a screening", float(np.sum(self.returns)))

    def of(self, candidates: Sequence[int]) -> "Screening":
        """Return the screening of these `candidates` alone."""
        return Screening([self.returns[index] for index in candidates], self.worlds, self.least_success)

    @cached_property
    def _shifts(self) -> np.ndarray:
        return np.array([shift for shift, _ in self.worlds])

    def strengths(self) -> list[str]:
        """Return, for each candidate, the shifts under which it had the best mean return."""
        returns = np.array(self.returns)
        strengths: list[list[str]] = [[] for _ in returns]
        strengths[0].append("all-rounder")
        for shift in dict.fromkeys(self._shifts[self._shifts != UNSHIFTED].tolist()):
            strengths[returns[:, self._shifts == shift].mean(axis=1).argmax()].append(shift)
        return [", ".join(names) for names in strengths]

    @cached_property
    def _loss_scale(self) -> tuple[float, float]:
        """The best screened return, and the size of a small loss from it."""
        returns = np.array(self.returns, float)
        losses = returns.max() - returns
        least = 0.01 * losses.mean() + 1e-3 * np.abs(returns).mean() + 1e-9  # most returns may be one capped value
        return returns.max(), max(SMALL_LOSS * np.quantile(losses, 0.25), least)

    def _graded(self, returns: np.ndarray) -> np.ndarray:
        best, small = self._loss_scale
        return np.sign(returns - best) * np.log1p(np.abs(returns - best) / small)

    @cached_property
    def _prior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Each hypothesis's grades and log probability, the two kinds of covariance, and an episode's variance."""
        candidates, worlds = np.shape(self.returns)
        apart = np.abs(np.arange(worlds)[:, None] - np.arange(worlds)) * (self._shifts != UNSHIFTED)
        nearness = (self._shifts[:, None] == self._shifts) * NEIGHBOUR**apart
        grades = self._graded(np.array(self.returns, float)) @ (nearness / nearness.sum(axis=0))
        variance = grades.var() + 1e-3
        centred = grades - grades.mean(axis=1, keepdims=True)
        shared = centred @ centred.T / worlds
        covariances = np.stack([SHARED_ERROR * shared, shared]) + OWN_ERROR * variance * np.eye(candidates)
        chances = np.append(np.full(worlds, (1 - UNREHEARSED) / worlds), UNREHEARSED)
        return np.vstack([grades.T, grades.mean(axis=1)]), np.log(chances), covariances, NOISE * variance

    def belief(self, counts: np.ndarray, means: np.ndarray) -> Belief:
        """Return the posterior, given each candidate's number of episodes and, if it has had any, their mean."""
        centres, log_chances, covariances, noise = self._prior
        tried = counts.nonzero()[0]
        kind = (np.arange(len(centres)) == len(centres) - 1).astype(int)  # which covariance each hypothesis has
        observed = covariances[:, tried[:, None], tried] + np.diag(noise / counts[tried])
        precision = np.linalg.inv(observed)
        gains = covariances[:, :, tried] @ precision  # (kinds, candidates, tried)
        surprises = self._graded(means[tried]) - centres[:, tried]  # (hypotheses, tried)
        distances = np.einsum("ht,htu,hu->h", surprises, precision[kind], surprises)
        log_chances = log_chances - (distances + np.linalg.slogdet(observed)[1][kind]) / 2
        chances = np.exp(log_chances - log_chances.max())
        grades = centres + np.einsum("hct,ht->hc", gains[kind], surprises)
        return Belief(chances / chances.sum(), grades, (covariances - gains @ covariances[:, tried])[kind], noise)

    def resemblance(self, chances: np.ndarray) -> tuple[str, float, float]:
        """Return the likeliest shift under a belief's `chances`, its likeliest level, and the shift's probability."""
        by_shift = np.array([chances[:-1][self._shifts == shift].sum() for shift in self._shifts])
        world = int(np.lexsort([chances[:-1], by_shift])[-1])
        return *self.worlds[world], float(by_shift[world])
