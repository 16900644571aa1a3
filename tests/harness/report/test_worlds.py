"""Which worlds a figure is from."""

from smerl.classifiers.report import long_tail
from smerl.harness.report import tables
from smerl.harness.report.comparison import compare
from smerl.harness.report.scales import PooledScores
from smerl.harness.results import BLIND, Row


def rows(method, shift, level, **metrics):
    return [
        Row(method, "", "problem", 0, shift, level, selector, metric=name.replace("__", "/"), value=value)
        for name, value in metrics.items()
        for selector in ("equal", BLIND)
    ]


def robot(method, changed_at_2):
    return [
        *rows(method, "none", 0, **{"return": 100}),
        *rows(method, "push", 1, **{"return": 100, "changed": 0}),
        *rows(method, "push", 2, **{"return": 100 - 40 * changed_at_2, "changed": changed_at_2}),
        *rows(method, "obstacle", 1, **{"return": 99, "changed": 1, "touched": 0}),
        *rows(method, "obstacle", 2, **{"return": 20, "changed": 1, "touched": 1}),
    ]


def test_levels_that_no_run_met_stay_out_of_every_methods_mean_and_are_named():
    [comparison] = compare(robot("sac", 1) + robot("smerl", 0))
    header, *lines = comparison.table()
    assert [line[header.index("shifted")] for line in lines] == ["40.0", "60.0"]
    assert [warning.partition(",")[0] for warning in comparison.warnings()] == [
        "push at 1 changed no episode's return",
        "obstacle at 1 was touched in no episode",
    ]


def test_with_only_such_levels_there_is_no_shifted_score():
    [comparison] = compare(row for row in robot("sac", 0) if row.shift != "obstacle")
    assert "shifted" not in comparison.table()[0] and len(comparison.warnings()) == 1


def test_each_figure_names_its_world():
    plain = rows("erm", "none", 0, accuracy=0.9, worst_group_accuracy=0.8, by_size__5__accuracy=0.7)
    [comparison] = compare(plain + rows("erm", "noise", 1, accuracy=0.5, by_size__5__accuracy=0.2))
    [table] = long_tail.size_tables(comparison)
    assert [(line[0], line[-1]) for line in table.lines[1:]] == [("shifted", "20.0"), ("in-distribution", "70.0")]
    assert "Worst-group accuracy is in-distribution." in tables.summary(PooledScores.of(comparison), "").note
