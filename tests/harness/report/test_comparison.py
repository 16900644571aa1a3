import pytest
from made_up_results import classifier_rows, control_rows

from smerl import InputError
from smerl.classifiers.report import slices
from smerl.cli.printing import print_comparisons
from smerl.harness.report import tables
from smerl.harness.report.comparison import compare
from smerl.harness.report.domains import Scale
from smerl.harness.report.scales import PooledScores, scale_of, shared_pools

ERM = classifier_rows("erm", [[0.1], [0.2], [0.3]], checkpoint="val-accuracy")
HEADS = [[0.2, 0.6], [0.2, 0.71], [0.2, 0.82]]
DIVDIS = classifier_rows("divdis", HEADS)


def records(lines):
    return [dict(zip(lines[0], line, strict=True)) for line in lines[1:]]


def only(rows):
    [comparison] = compare(rows)
    return comparison


def test_the_table_has_intervals_over_runs_and_a_paired_difference():
    sac, smerl = records(only(control_rows("sac", [10, 20, 30]) + control_rows("smerl", [15, 26, 37])).table())
    assert sac["shifted"] == "20 ± 25"  # 4.303 × 10 / √3, however far apart the levels are
    assert smerl["shifted − sac"] == "6.00 ± 2.48"  # 4.303 × 1 / √3


def test_one_seed_gives_no_interval():
    comparison = only(control_rows("sac", [10]) + control_rows("smerl", [12]))
    assert records(comparison.table())[1]["shifted"] == "12.0"
    summary = tables.summary(PooledScores.of(comparison, Scale()), "").lines
    assert summary[2][-2:] == ("12.0", "1.00")


def test_two_results_for_one_run_are_refused():
    with pytest.raises(InputError, match="sac on task, seed 0, has two results"):
        compare(control_rows("sac", [1]) + control_rows("sac", [2]))


def test_classifiers_are_compared_with_erm_in_percent():
    comparison = only(ERM + DIVDIS)
    erm, divdis = records(comparison.table("worst_group_accuracy"))
    assert (erm["labels"], erm["checkpoint"], erm["blind"]) == ("0", "val-accuracy", "")
    assert divdis == {
        "method": "divdis",
        "labels": "16",
        "seeds": "3",
        "checkpoint": "last",
        "in-distribution": "90.0 ± 0.0",
        "shifted": "71.0 ± 27.3",
        "blind": "45.5 ± 13.7",
        "oracle": "71.0 ± 27.3",
        "shifted − erm": "51.0 ± 2.5",
    }
    assert records(comparison.table())[1]["macro-F1"] == "80.5 ± 13.7"


def test_without_a_shift_methods_are_compared_in_distribution():
    divdis = records(only(row for row in ERM + DIVDIS if row.shift == "none").table())[1]
    assert "shifted" not in divdis
    assert (divdis["oracle"], divdis["score − erm"]) == ("90.0 ± 0.0", "0.0 ± 0.0")


def test_each_rule_is_a_line_but_a_replay_is_not():
    rules = [("disagreement", 16), ("random", 4), ("random", 16)]
    rows = classifier_rows("erm", [[0.1]], rules=rules[:2]) + classifier_rows("divdis", HEADS, rules=rules)
    assert [line["labels"] for line in records(only(rows).table())] == ["0", "disagreement 16", "random 4", "random 16"]


def test_the_shifted_score_is_over_worlds_that_every_run_met():
    comparison = only(control_rows("sac", [10]) + [row for row in control_rows("smerl", [10]) if row.level != 1])
    assert [line["shifted"] for line in records(comparison.table())] == ["-90.0", "-90.0"]
    assert "Not every run met push 1," in comparison.warnings()[0]


def test_a_data_set_is_named_without_a_level():
    comparison = only(ERM)
    assert list(map(comparison.name, comparison.shifted)) == ["correlation 0.5", "hospital b"]
    comparison.units["hospital b"] = "years later"
    assert comparison.name(("hospital b", 1)) == "hospital b 1"


def test_groups_have_sizes_and_one_run_has_wilson_intervals():
    comparison = only(classifier_rows("erm", [[0.25]]) + DIVDIS)
    erm, divdis = records(slices.worst_groups(comparison).lines)[:2]
    assert (erm["worst group"], erm["its rows"], divdis["accuracy"]) == ("red/1", "20", "71.0 ± 27.3")
    assert erm["accuracy"].startswith("25.0 [11.2, ")
    assert records(slices.by_slice(comparison, "group").lines)[1] == {
        "world": "correlation 0.5",
        "group": "red/1",
        "rows": "20",
        "erm · last": "25.0 [11.2, 46.9]",  # Wilson's, for 5 of 20
        "divdis · last": "71.0 ± 27.3",
    }


def test_regret_is_the_oracles_score_minus_the_replayed_one():
    [line] = records(tables.regret(PooledScores.of(only(ERM + DIVDIS), Scale()), "accuracy").lines)
    assert [line[budget] for budget in ("2", "4", "16")] == ["20.0 ± 0.0", "10.0 ± 0.0", "2.5 ± 0.0"]


@pytest.mark.parametrize(
    ("rows", "scale"),
    [
        (control_rows("sac", [40, 60], random_return=-100), Scale(-100, 100)),
        (control_rows("sac", [40, 60]), "these results hold no random policy's return"),
        (control_rows("smerl", [40], random_return=0), "these results hold no unshifted SAC run"),
        (control_rows("sac", [40], random_return=90), "SAC did no better than a random policy"),
        (ERM, Scale(0, 1)),
    ],
)
def test_returns_are_normalised_between_a_random_policy_and_unshifted_sac(rows, scale):
    assert scale_of(only(rows)) == scale


def test_methods_are_pooled_over_the_problems_they_share_in_one_domain():
    rows = ERM + control_rows("sac", [1], "no random return") + control_rows("lone", [1], "a", random_return=-100)
    for problem, random in [("a", -100), ("b", 0)]:
        rows += control_rows("sac", [40, 60], problem, random_return=random)
        rows += [row._replace(variant=f"tuned for {problem}") for row in control_rows("smerl", [80, 100], problem)]
    [pool] = shared_pools(compare(rows))
    assert [comparison.problem for comparison in pool.problems] == ["a", "b"]
    sac, smerl = records(tables.summary(pool, "").lines)
    assert sac["IQM of normalised return"].startswith("0.65 [")  # of 0.7, 0.8, 0.4 and 0.6
    assert smerl["IQM of normalised return"].startswith("0.95 [")  # of 0.9, 1.0, 0.8 and 1.0
    assert smerl["P(beats sac)"].startswith("1.00 [")


def test_the_printed_table_fits_120_columns(tmp_path, capsys):
    dro = classifier_rows("group-dro", [[0.1], [0.5], [0.8]], checkpoint="val-worst-group")
    print_comparisons(
        compare(ERM + dro + classifier_rows("divdis", HEADS, rules=[("disagreement", 16), ("random", 4)])), tmp_path
    )
    lines = capsys.readouterr().out.splitlines()[:-1]
    assert sum("val-worst-group" in line for line in lines) == 2
    assert max(map(len, lines)) <= 120
