import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from made_up_results import classifier_rows, control_rows

from smerl.cli import main
from smerl.harness.folder import ResultsFolder
from smerl.harness.merging import merge_folders, merge_rows
from smerl.harness.report.drawing import Chart
from smerl.harness.results import read_results, write_results

SAC, SMERL = control_rows("sac", [1, 2]), control_rows("smerl", [3, 4])


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr(Chart, "svg", lambda chart: "")


def save(**folders):
    for name, rows in folders.items():
        Path(name).mkdir(exist_ok=True)
        write_results(Path(name, "results.csv"), rows)


def test_folders_merge_and_duplicates_count_once(capsys):
    save(a=SAC, b=[row._replace(value=row.value * (1 + 1e-14)) for row in SAC] + SMERL)
    assert main(["report", "a", "b", "--out", "both"]) == 0
    assert read_results(Path("both/results.csv")) == SAC + SMERL
    printed = capsys.readouterr().out
    assert main(["report", "both"]) == 0
    assert capsys.readouterr().out == printed


def test_a_conflict_is_refused_by_name_before_anything_is_written(capsys):
    save(a=SAC, b=control_rows("sac", [1, 7]))
    assert main(["report", "a", "b", "--out", "both"]) == 2
    assert "a and b disagree on sac, task, seed 1: at none 0, equal's return is 52 " in capsys.readouterr().err
    assert not Path("both").exists()


def test_a_merge_can_grow_but_overwrites_no_other_results(capsys):
    save(a=SAC, b=SMERL, changed=control_rows("sac", [1, 7]))
    assert main(["report", "a", "--out", "both"]) == 0
    assert main(["report", "both", "b", "--out", "both"]) == 0
    for command, words in [
        ("a b --out a", "holds other files"),
        ("a --out both", "holds results that these folders lack"),
        ("changed b --out both", "changed and both disagree"),
        ("a b", "needs --out"),
        ("a nowhere --out both", "is missing"),
    ]:
        assert main(["report", *command.split()]) == 2
        assert words in capsys.readouterr().err
    assert (read_results(Path("a/results.csv")), read_results(Path("both/results.csv"))) == (SAC, SAC + SMERL)


@pytest.mark.parametrize("order", [1, -1])
def test_one_run_at_two_budgets_keeps_both_rules_and_the_better_informed_oracle(order):
    def better_informed(row):
        if row.selector == "oracle":
            return row._replace(budget=900, value=row.value + 0.01)
        return row._replace(value=row.value + 0.01) if row.metric.startswith("replayed") else row

    small, large = (classifier_rows("divdis", [[0.2, 0.6]], rules=[("random", budget)]) for budget in (8, 64))
    large = list(map(better_informed, large))
    merged = merge_rows([(Path("a"), small), (Path("b"), large)][::order])
    assert set(merged) == set(large) | {row for row in small if row.budget == 8}


def test_pictures_and_units_come_along_once():
    for name in "ab":
        shutil.copytree(Path(__file__).parents[1] / "stored/format1/results", name)
    merge_folders(["a", "b"], "both")
    merged = {run: replace(details, conditions={}) for run, details in ResultsFolder("both").read_details().items()}
    assert merged == ResultsFolder("a").read_details() != {}
