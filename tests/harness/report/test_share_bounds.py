import numpy as np
import pytest
from scipy.stats import binom

from smerl.harness.report.statistics import share_bounds


@pytest.mark.parametrize("rows", [20, 100, 2000])
def test_an_accuracys_interval_holds_even_where_errors_are_few(rows):
    right = np.arange(rows + 1)
    low, high = np.array([share_bounds(count / rows, rows) for count in right]).T
    truths = 1 - np.linspace(0.02, 10, 500)[:, None] / rows
    coverage = (binom.pmf(right, rows, truths) * ((low <= truths) & (truths <= high))).sum(1)
    assert coverage.min() > 0.92
