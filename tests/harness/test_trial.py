from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smerl.harness import Equal
from smerl.harness.results import Row
from smerl.harness.selection.probes import EpisodeProbes, SelectorSpec
from smerl.harness.trial import Scores, assess, replay
from smerl.seeds import Use, episode_seeds

KEY = Row("m", "", "p", 0)


@dataclass
class Noisy:
    probe_means: list
    score_means: list
    rng: np.random.Generator
    noise: float = 1.0

    def draw(self, means):
        return self.rng.normal(means, self.noise, (4, len(means))).T

    def probe(self, budget):
        return EpisodeProbes(self.draw(self.probe_means))

    def score(self):
        return Scores({"return": self.draw(self.score_means)})


def returns(outcome):
    return {row.selector: row.value for row in outcome.rows if row.metric == "return"}


def test_selecting_among_identical_candidates_gains_nothing():
    trial = Noisy([0] * 5, [0] * 5, np.random.default_rng(0))
    found = [returns(assess(trial, [SelectorSpec("contenders", 10)], KEY)) for _ in range(600)]
    for name in ("contenders", "oracle"):  # reporting the best of the five scores would gain 0.58
        assert np.mean([f[name] - f["blind"] for f in found]) == pytest.approx(0, abs=0.06)


def test_neither_the_selector_nor_the_oracle_sees_the_scores():
    found = returns(
        assess(Noisy([0, 9], [100, -20], np.random.default_rng(0), noise=0), [SelectorSpec("equal", 4)], KEY)
    )
    assert (found["equal"], found["oracle"], found["blind"]) == (-20, -20, 40)


def test_saved_probes_give_other_draws_of_a_selection():
    probes, rng = np.array([[0.0, 0, 0, 9], [1, 1, 1, 1]]), np.random.default_rng(0)
    assert np.mean([replay(Equal(2, 2), probes, rng) for _ in range(1000)]) == pytest.approx(0.75, abs=0.04)


@given(st.integers(0, 2**32 - 1), st.integers(0, 2**32 - 1))
def test_no_two_uses_share_an_episode(seed, other):
    for use in Use:
        others = {s for rest in Use if rest != use for s in episode_seeds(rest, other, 50)}
        assert others.isdisjoint(episode_seeds(use, seed, 50))
        assert episode_seeds(use, seed, 50)[:5] == episode_seeds(use, seed, 5)
