"""Made-up studies with known true values, to count how often an interval holds them. Run it for the docs' table."""

import numpy as np
from scipy import stats

from smerl.harness.report import statistics
from smerl.harness.report.statistics import difference, estimate

PROBLEMS = {1: ([0], [1]), 3: ([0, 1, 3], [1, 0.5, 2])}
"""By their number: each one's mean score, and its spread."""
LEVELS = 5


def humps(apart, upper=0.5):
    """Two normal humps, `apart` of their standard deviations from each other."""
    spread = np.sqrt(1 + apart**2 * upper * (1 - upper))
    return lambda rng, size: (rng.normal(size=size) + apart * ((rng.random(size) < upper) - upper)) / spread


def skewed(skew):
    return lambda rng, size: (rng.gamma(4 / skew**2, size=size) - 4 / skew**2) * skew / 2


SHAPES = {"normal": humps(0), "skewed": skewed(1), "two humps": humps(2.5)}
"""How the quality of runs is spread, with mean 0 and variance 1."""


def draw(rng, shape, problems, studies, seeds):
    """Runs' scores, (studies, problems, seeds). A run's levels share its quality, and correlate by 0.8."""
    means, spreads = (np.array(own)[:, None] for own in problems)
    size = (studies, len(means), seeds)
    levels = shape(rng, size)[..., None] + 0.5 * rng.normal(size=(*size, LEVELS))
    return means + spreads * levels.mean(axis=-1)


def coverage(shape, problems, seeds, studies, slow_studies):
    """By interval, the share of studies in which it held the true value. The slower intervals see fewer studies."""
    rng = np.random.default_rng(0)
    many, others = draw(rng, shape, problems, 2, 50_000)
    ours, theirs = (draw(rng, shape, problems, studies, seeds) for _ in range(2))

    def within(found, truth):
        return np.mean([abs(mean - truth) <= margin for mean, margin in found])

    def between(found, truth):
        return np.mean([low <= truth <= high for _, (low, high) in found])

    if len(many) > 1:
        held = {"mean": within(map(statistics.mean, ours[:slow_studies]), np.mean(problems[0]))}
    else:
        pairs = [(dict(enumerate(a)), b) for a, b in zip(ours[:, 0].tolist(), theirs[:, 0].tolist(), strict=True)]
        held = {"mean": within((estimate(a.values()) for a, _ in pairs), problems[0][0])}
        for name, first_seed in [("paired", 0), ("Welch", seeds)]:
            held[name] = within((difference(a, dict(enumerate(b, first_seed))) for a, b in pairs[:slow_studies]), 0)
    held["IQM"] = between(map(statistics.iqm, ours[:slow_studies]), stats.trim_mean(many, 0.25, axis=None))
    chances = map(statistics.improvement, ours[:slow_studies] + 0.5, theirs)
    return held | {"improvement": between(chances, np.mean(many + 0.5 > others))}


if __name__ == "__main__":
    cases = [(name, shape, problems) for name, shape in SHAPES.items() for problems in PROBLEMS.values()]
    cases += [(f"humps {apart} apart", humps(apart), PROBLEMS[1]) for apart in (3, 8)]
    cases += [("skew 2", skewed(2), PROBLEMS[1]), ("one in five fails", humps(8, upper=0.8), PROBLEMS[1])]
    cases += [("skewed, far apart", skewed(1), ([0, 10], [1, 0.3]))]
    for name, shape, problems in cases:
        found = [coverage(shape, problems, seeds, 10_000, 10_000 if seeds < 30 else 1000) for seeds in (3, 5, 10, 30)]
        cells = (f"{kind} " + " ".join(f"{100 * own[kind]:.1f}" for own in found) for kind in found[0])
        print(f"{name}, {len(problems[0])} problems:", " | ".join(cells), flush=True)
