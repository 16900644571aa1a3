import shutil

import numpy as np
import pytest
from toys import POINT, QUICK

import smerl
from smerl import InputError
from smerl.harness.folder import ResultsFolder
from smerl.harness.report import write_report
from smerl.harness.results import read_results

SMALL = {"episodes": 3, "progress": False}


def test_an_evaluation_saves_all_that_its_table_and_report_need(runs, tmp_path):
    rows = smerl.evaluate(list(runs.values()), out="out", shifts={"obstacle": [0.5, 2], "motor": 20}, **SMALL)
    folder = ResultsFolder("out")
    assert read_results(folder.table) == rows
    assert {(row.shift, row.level) for row in rows} == {("none", 0), ("obstacle", 0.5), ("obstacle", 2), ("motor", 20)}
    episodes = folder.read_episodes()
    for row in rows:
        if row.metric == "return":
            probes, scores = episodes[row[:6]]
            assert row.value == pytest.approx((scores if row.selector == "blind" else scores[row.candidate]).mean())
            assert not np.isin(probes, scores).any()

    page = folder.report.read_text(encoding="utf-8")
    assert all(words in page for words in ("touched the obstacle", "Paths, unshifted", "Mean actions", "shifted − sac"))
    shutil.copytree("out", "moved", ignore=shutil.ignore_patterns("report.html"))
    write_report("moved")
    assert (tmp_path / "moved" / "report.html").read_text(encoding="utf-8") == page


def test_a_runs_scores_do_not_depend_on_its_company(runs):
    alone = smerl.evaluate(runs["smerl"], out="a", shifts={"push": [50]}, **SMALL)
    together = smerl.evaluate([runs["sac"], runs["smerl"]], out="b", shifts={"motor": [5], "push": [50]}, **SMALL)
    assert set(alone) < set(together)


def test_a_shift_that_does_nothing_is_pointed_out(runs, tmp_path):
    options = {"obstacle": {"x": 30}}
    smerl.evaluate(runs["sac"], out="out", shifts={"obstacle": [1], "push": [50]}, shift_options=options, **SMALL)
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "obstacle at 1 changed no episode" in page
    assert "push at" not in page


def test_unstable_episodes_are_counted(runs, tmp_path):
    rows = smerl.evaluate(runs["sac"], out="out", shifts={"push": [1e14]}, **SMALL)
    assert {(row.shift, row.value) for row in rows if row.metric == "unstable"} == {("none", 0), ("push", 1)}
    assert "blew up in 50%" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_stock_robot_gets_default_shifts():
    smerl.train("sac", task="Hopper-v5", out="run", steps=300, **QUICK)
    rows = smerl.evaluate("run", out="out", episodes=1, budget=1, progress=False)
    assert {row.shift for row in rows} == {"none", "obstacle", "push", "motor", "friction"}


def test_an_unfinished_run_is_marked(own_run, tmp_path):
    (own_run / "summary.json").unlink()
    rows = smerl.evaluate(own_run, out="out", shifts={}, **SMALL)
    assert rows[0].variant.endswith("unfinished")
    assert "Training stopped at step" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_other_results_are_replaced_only_when_asked(runs):
    first = smerl.evaluate(runs["sac"], out="out", shifts={}, **SMALL)
    assert smerl.evaluate(runs["sac"], out="out", shifts={}, **SMALL) == first
    with pytest.raises(InputError, match="--overwrite"):
        smerl.evaluate(runs["smerl"], out="out", shifts={}, **SMALL)
    assert read_results(ResultsFolder("out").table) == first
    assert smerl.evaluate(runs["smerl"], out="out", shifts={}, overwrite=True, **SMALL)[0].problem == POINT


def test_a_run_cannot_count_twice(runs, own_run):
    with pytest.raises(InputError, match="count twice"):
        smerl.evaluate([runs["smerl"], own_run], out="out")


def test_a_drifting_shift_reaches_each_episode_alike_for_every_candidate(runs):
    def scores(out, **options):
        smerl.evaluate(
            runs["smerl"], out=out, shifts={"weak-motors": [0.1]}, shift_options={"weak-motors": options}, **SMALL
        )
        return [own for _, own in ResultsFolder(out).read_episodes().values()]

    (plain, late), (_, always) = scores("late", start_episode=2), scores("always")
    # A network's rounding depends on how many other episodes are still running.
    assert late[:, :2] == pytest.approx(plain[:, :2])
    assert late[:, 2] == pytest.approx(always[:, 2])
    assert (abs(always - plain) > 0.01).all()
