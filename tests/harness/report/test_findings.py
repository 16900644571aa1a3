"""The sentences that a report opens with."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import classifier_rows

from smerl.cli.printing import print_comparisons
from smerl.harness.conditions import METRIC
from smerl.harness.folder import ResultsFolder, RunDetails
from smerl.harness.report import write_report
from smerl.harness.report.comparison import compare
from smerl.harness.report.findings import findings_of, verdict_of
from smerl.harness.report.overview import overview, ranking
from smerl.harness.results import TUNED_ON_SHIFTS, Row, write_results


def robot(method, *seeds, metric="return", plain=100, variant=""):
    """Each of `seeds` has the scores at push 1, 2 and so on. A random policy's return is 0."""
    rows = [Row(method, variant, "task", 0, selector="blind", metric="random_return")]
    for seed, scores in enumerate(seeds):
        for level, score in enumerate([plain, *scores]):
            key = Row(method, variant, "task", seed, "push" if level else "none", level, candidate=0, metric=metric)
            rows += [key._replace(selector=selector, value=score) for selector in ("equal", "fixed")]
    return rows


def read(rows):
    [comparison] = compare(rows)
    headline, findings = findings_of(verdict_of(comparison), comparison)
    return headline, dict(findings)


SAC = robot("sac", [40], [50], [60])


@pytest.mark.parametrize(
    ("rivals", "headline", "certainty"),
    [
        (robot("new", [69], [80], [91]), "Use new.", "Over 3 runs of each, the lead's 95% interval is 28 to 32 points"),
        (robot("new", [30], [60], [90]), "new leads sac, but that may be chance.", "−40 to 60 points, so sac may be"),
        (robot("new", [90]), "Try new: it leads sac, on one run.", "One training run gives no interval"),
        (robot("new", [19], [30], [41]), "Stay with sac: nothing beats it here.", "18 to 22 points, so chance is"),
        (robot("new", [40], [50], [61]), "Stay with sac: nothing beats it here.", "so new may be as good"),
        (robot("new", [90]) + robot("sac", [9], variant="x=1"), "Try new: it leads sac, on one run.", "no interval"),
        (robot("new", [99], [99], [99], variant=TUNED_ON_SHIFTS), "sac has 50% normalised return under push 1.", "no"),
    ],
)
def test_the_headline_claims_no_more_than_the_runs_show(rivals, headline, certainty):
    said, findings = read(SAC + rivals)
    assert said == headline and certainty in findings["How sure"]


def test_the_best_of_many_needs_a_clearer_lead_than_a_lone_rival():
    rows = SAC + robot("new", [47], [60], [73])
    assert read(rows)[0] == "Use new."
    headline, findings = read(rows + [row for number in range(5) for row in robot(f"m{number}", [1], [2], [3])])
    assert headline == "Try new: it probably beats sac." and "the best of 6" in findings["How sure"]


def test_a_method_that_was_given_more_is_not_recommended_without_saying_so():
    _, findings = read(SAC + robot("new", [69], [80], [91], variant="cost=5x-steps rehearse=['push','mass']"))
    assert findings["What it gains"].endswith("Their settings differ: new has cost=5x-steps rehearse=push,mass.")


def test_two_runs_that_agree_exactly_prove_nothing():
    headline, findings = read(robot("sac", [0], [0]) + robot("new", [100], [100]))
    assert not headline.startswith("Use") and "too few" in findings["How sure"]


def test_a_violent_shift_does_not_decide_the_headline():
    headline, findings = read(robot("sac", [20, 20, -100]) + robot("new", [90, 40, -1e6]))
    assert headline.startswith("Try new")
    assert "new has 43% normalised return, against 13% for the baseline, sac: a lead of 30" in findings["What it gains"]
    assert findings["Where it breaks"] == "new falls below 50% at push 2 and 3."


def test_where_it_breaks_is_told_from_what_nothing_survives():
    _, findings = read(robot("sac", [0, 60, 0, 0]) + robot("new", [100, 45, 45, 0]))
    assert findings["Where it breaks"] == "new falls below 50% at push 2 to 4. But sac holds up at push 2."
    assert findings["What nothing survives"] == "No method holds up at push 3 and 4."
    assert "leads most at push 1 (100% against 0%). It trails most at push 2" in findings["What it gains"]


@pytest.mark.parametrize(
    ("plain", "shares", "headline"),
    [(1, (0.2, 0.9), "Try new"), (0, (0, 0), "No episode succeeded"), (0.1, (0, 0.2), "No method works")],
)
def test_success_leads_unless_no_episode_succeeded(plain, shares, headline):
    rows = robot("sac", [90]) + robot("new", [60])
    for method, share in zip(("sac", "new"), shares, strict=True):
        rows += robot(method, [share], metric="success", plain=plain)
    assert read(rows)[0].startswith(headline)


def test_a_lone_set_is_compared_with_its_own_unshifted_choice():
    rows = [row._replace(budget=10 * (row.selector == "equal")) for row in robot("set", [20])]
    rows = [row for row in rows if (row.shift, row.selector) != ("push", "equal")]
    better = Row("set", "", "task", 0, "push", 1, "equal", 10, 1, metric="return", value=80)
    headline, findings = read([*rows, better, better._replace(selector="fixed", budget=0)])
    assert headline == "Selecting anew under push 1 gains set 60 points, on one run."
    assert "80% normalised return, against 20% for set without reselecting" in findings["What it gains"]


def test_a_win_in_the_worst_group_qualifies_the_baselines():
    rows = classifier_rows("erm", [[0.2], [0.21], [0.22]]) + classifier_rows("dro", [[0.7], [0.72], [0.71]])
    rows = [row._replace(value=0.7) if (row.method, row.metric) == ("dro", "accuracy") else row for row in rows]
    headline, findings = read(rows)
    assert headline == "Stay with erm, unless worst-group accuracy matters more."
    assert findings["Worst-group accuracy"].startswith("erm has 21.0% and dro has 71.0%.")


def test_a_class_that_is_mostly_missed_is_named():
    key = Row("erm", "", "table", 0, "germany", 1, "random", 0, 0)
    shares = {"accuracy": 0.9, "accuracy/class/stays": 0.99, "accuracy/class/leaves": 0.2}
    _, findings = read([key._replace(metric=metric, value=share) for metric, share in shares.items()])
    assert findings["Weakest class"] == "erm gets only 20% of the rows of class leaves right on germany."
    assert findings["Where it breaks"].endswith("never falls below 72.0% (a fifth under the best score).")


def test_a_regression_states_its_coverage_before_and_after_the_labels():
    key = Row("auto", "", "table", 0, "new", 1, "random", 32, 1, metric="interval/coverage", value=0.88)
    rows = [key, key._replace(selector="fixed", budget=0, value=0.6), key._replace(metric="r2", value=0.5)]
    assert read(rows)[1]["Its intervals"].endswith("hold 60% as trained and 88% after 32 labels.")


@pytest.mark.parametrize(
    ("chosen", "metric", "values", "scores", "bar"),
    [
        ("auroc", "auroc", (0.7, 0.8), "0.800 AUROC, against 0.700 for the baseline, erm: a lead of 0.100", "0.6"),
        ("macro_f1", "macro_f1", (0.7, 0.8), "80.0% macro-F1, against 70.0% for the baseline, erm", "below 64.0%"),
        ("log_loss", "log_loss", (0.9, 0.4), "0.400 log-loss, against 0.900 for the baseline, erm", "above 0.600"),
        ("accuracy_gap", "accuracy_gap", (0.3, 0.1), "against 30.0% for the baseline, erm: a lead of 20.0", "30.0%"),
        ("mae", "error/mae", (3e-4, 2e-4), "0.0002000 MAE, against 0.0003000", "rises above 0.0006000"),
    ],
)
def test_methods_are_ranked_by_the_metric_that_the_user_chose(chosen, metric, values, scores, bar):
    usual, rows = "r2" if chosen == "mae" else "accuracy", []
    for method, value, usual_value in zip(("erm", "new"), values, (0.9, 0.8), strict=True):
        key = Row(method, "", "table", 0, "germany", 1, "random", 0, 0)
        measured = {usual: usual_value, metric: value, "error/rmse": 2 * value}
        rows += [key._replace(metric=name, value=value) for name, value in measured.items()]
    assert read(rows)[0].startswith("Stay with erm")
    ResultsFolder(".").write_table(rows, {rows[0][:4]: RunDetails(conditions={"common": {METRIC: chosen}})})
    [comparison] = write_report(".")
    headline, findings = findings_of(verdict := verdict_of(comparison), comparison)
    assert headline == "Try new: it leads erm, on one run."
    assert scores in dict(findings)["What it gains"] and bar in dict(findings)["Where it breaks"]
    assert (overview(verdict).bars[0].end > overview(verdict).bars[1].end) == (values[1] > values[0])
    assert not any(cell.startswith(("-", "−")) for line in ranking(verdict).lines for cell in line)


@pytest.mark.parametrize(("level", "headline"), [(0, "Every policy fails even without a shift"), (5, "new has the")])
def test_a_stress_test_says_when_every_policy_fails_unshifted(level, headline):
    rows = robot("sac", []) + robot("new", [])
    for method, breaks_at in (("sac", 0), ("new", level)):
        key = Row(method, "", "task", 0, "push", 0, "equal")
        rows += [key._replace(metric=f"breaking_{name}", value=x) for name, x in (("level", breaks_at), ("found", 1))]
    assert read(rows)[0].startswith(headline)


def test_the_terminal_ends_with_the_pages_findings(capsys):
    write_results(Path("results.csv"), rows := SAC + robot("new", [69], [80], [91]))
    print_comparisons(write_report("."), Path())
    headline, findings = read(rows)
    ending = " ".join(capsys.readouterr().out.partition(f"task: {headline}")[2].split())
    page = Path("report.html").read_text(encoding="utf-8").replace("&#39;", "'").partition("<table")[0]
    assert all(text in ending and text in page for text in findings.values())


@given(st.data())
def test_any_part_of_a_table_gives_findings_and_a_picture(data):
    scores = st.lists(st.lists(st.integers(-300, 300), min_size=2, max_size=2), min_size=1, max_size=3)
    methods = data.draw(st.lists(st.sampled_from(["sac", "a", "b"]), min_size=1, unique=True))
    rows = [row for method in methods for row in robot(method, *data.draw(scores), plain=data.draw(st.integers(-9, 9)))]
    lost = data.draw(st.sets(st.integers(1, len(rows) - 1), max_size=8))
    [comparison] = compare(row for place, row in enumerate(rows) if place not in lost)
    if verdict := verdict_of(comparison):
        assert all(text.endswith(".") for text in [verdict.headline, *dict(verdict.findings).values()])
        assert verdict.choice in overview(verdict).methods and ranking(verdict)
        assert verdict.means[verdict.choice] >= max(verdict.means.values()) - 0.005


def test_a_task_that_every_method_trained_on_is_no_difference_between_them():
    origin = "trained on Other-v0"
    rows = robot("sac", [40], variant=origin) + robot("new", [90], variant=f"rehearse=['push'] {origin}")
    assert read(rows)[1]["What it gains"].endswith("Their settings differ: new has rehearse=push.")
    [comparison] = compare(rows)
    assert [series.label for series in comparison.series] == ["sac", "new (rehearse=push)"]
    assert comparison.settings == f"Every method has {origin}."
