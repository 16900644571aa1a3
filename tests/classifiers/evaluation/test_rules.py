"""Ways to choose among classifiers: target labels over a pool, a domain left out; and rotating domains and periods."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from samples import patients, read_rows, train, without, write_table
from tiny_studies import study

import smerl
from smerl import InputError
from smerl.classifiers.data.request import DataRequest
from smerl.cli import main
from smerl.runs.folder import RunFolder
from smerl.studies.running import JobsFailed, preview_study

WARDS = {"a": 1.0, "b": 0.98, "c": 0.95, "new": 0.0}
TOP = 'label = "state"\ndomain = "ward"\nconfig = { steps = 40, hidden = [8], learning_rate = 0.02 }\n'


def wards(names=WARDS):
    parts = [patients(160, WARDS[name], seed) | {"ward": [name] * 160} for seed, name in enumerate(names)]
    return write_table("wards.csv", {name: [x for part in parts for x in part[name]] for name in parts[0]})


def experiment(lines, methods=("erm",)):
    return f'[[experiment]]\ndata = "wards.csv"\nmethods = {list(methods)}\n{lines}\n'


def accuracy(rows, selector="disagreement", **cells):
    wanted = {"metric": "accuracy", "selector": selector, "shift": "new", **cells}
    return [row.value for row in rows if all(getattr(row, name) == x for name, x in wanted.items())]


@pytest.fixture
def rivals():
    """One run that can see only the shortcut, and one that cannot see it."""
    flags = {"data": wards(), "label": "state", "domain": "ward", "hold_out": "new"}
    train(out="wrong", **flags, drop=("marker",), snapshot_every=30)
    train("sd", out="right", **flags, drop=("scanner",))
    return flags


def test_select_finds_the_one_good_run_among_runs_and_snapshots(rivals, capsys):
    new = patients(80, 0.0, seed=9)
    write_table("new.csv", without(new, "state"))
    line = ["select", "wrong", "right", "--data", "new.csv", "--out", "chosen"]
    assert main(line) == 0
    rows = [int(row["smerl_row"]) for row in read_rows("chosen/to-label.csv")]
    write_table("chosen/to-label.csv", {"smerl_row": rows, "state": [new["state"][row - 1] for row in rows]})
    assert main(line) == main(["select", "wrong", "right", "--out", "held"]) == 0
    assert capsys.readouterr().out.count("Saved candidate 3 (sd ") == 2
    assert np.mean(smerl.load("chosen").predict(new) == new["state"]) > 0.9
    rows = smerl.evaluate("chosen", out="results", progress=False)
    assert {(row.checkpoint_rule, row.budget) for row in rows if row.selector == "disagreement"} == {
        ("target-labels", 16)
    }
    assert main(["select", "chosen", "--out", "again"]) == 2


def test_a_pool_is_scored_as_its_chosen_member_and_names_its_rule(rivals):
    rows = smerl.evaluate(["wrong", "right"], pool=True, out="pooled", progress=False)
    assert {(row.method, row.checkpoint_rule) for row in rows} == {("any-method", "target-labels")}
    assert accuracy(rows) == accuracy(rows, "oracle") == accuracy(smerl.evaluate("right", out="one", progress=False))
    assert len(accuracy(rows, "fixed")) == 4 and accuracy(rows, "blind") < [0.4]
    assert '"row">3 sd ' in Path("pooled/report.html").read_text()


def test_runs_that_have_spent_labels_or_hold_out_other_rows_are_not_pooled(rivals, capsys):
    train("erm-labels", "spent", **rivals)
    train(out="heir", **rivals, start_from="spent")
    for run in ("spent", "heir"):
        rows = smerl.evaluate(run, out=f"{run}-alone", progress=False)
        assert {row.budget for row in rows if row.selector == "disagreement"} == {16}
        with pytest.raises(InputError, match=f"{run} has spent target labels"):
            smerl.evaluate(["right", run], pool=True, out="results")
        assert main(["select", "right", run, "--out", "chosen"]) == 2
    with pytest.raises(InputError, match="on target labels"):
        smerl.evaluate("right", pool=True, shifts={}, out="results")
    train(out="other", **rivals, split_seed=1)
    assert main(["select", "right", "other", "--out", "chosen"]) == 2
    assert "hold out different rows" in capsys.readouterr().err


def test_a_pool_keeps_its_runs_warnings_and_probes_the_adapted_model_that_is_scored():
    rng, new = np.random.default_rng(0), np.arange(560) >= 400
    x = rng.normal(size=560)
    table = {"x": x + 3 * new, "y": x > 0, "ward": np.where(new, "new", "old"), "who": np.arange(560) // 2}
    flags = {
        "data": table,
        "domain": "ward",
        "hold_out": "new",
        "subject": "who",
        "split": "random",
        "batch_norm": True,
    }
    for way in (None, "batch-norm"):
        train(out=str(way), **flags, adapt=way)
    rows = smerl.evaluate(["None", "batch-norm"], pool=True, out="results", progress=False)
    assert accuracy(rows) == [max(accuracy(rows, "fixed"))] > [min(accuracy(rows, "fixed")) + 0.1]
    assert "flatters the scores" in Path("results/report.html").read_text()


@pytest.mark.usefixtures("without_workers")
def test_a_study_reports_one_grid_under_each_rule_and_shares_its_runs():
    wards()
    grid = 'hold_out = "new"\ngrid.drop = [["marker"], ["marker", "scanner"], ["scanner"]]\n'
    ways = "validation", "leave-one-domain-out", "labels"
    path = study(
        *(experiment(f'{grid}decide = "{way}"', ["erm", "sd"][: 1 + (way == "labels")]) for way in ways), start=TOP
    )
    rows = smerl.run_study(path, out="out", workers=1, progress=False).rows
    assert len(list(Path("out/runs").iterdir())) == 3 + 3 * 3 + 3
    pooled = {row.method for row in rows if row.checkpoint_rule == "target-labels"}
    assert pooled == {"erm", "sd", "any-method"}
    assert min(accuracy(rows, checkpoint_rule="target-labels")) > 0.85
    assert sum(variant.endswith(ways[1]) for variant in {row.variant for row in rows}) == 1

    # The score that decided is the mean over the domains left out, and those runs never met the held-out one.
    [first, *_] = (line for line in read_rows("out/grids.csv") if line["decided_on"] == ways[1])
    scores = []
    for folder in map(RunFolder, Path("out/runs").iterdir()):
        if (data := folder.read_record().data.flags)["leave_out"] and data["drop"] == ["marker"]:
            own = smerl.evaluate(folder.path, out=data["leave_out"], progress=False)
            shift = f"left out: {data['leave_out']}"
            assert {row.shift for row in own} == {"none", shift}
            scores += accuracy(own, shift=shift)
    assert len(scores) == 3 and float(first["score"]) == pytest.approx(np.mean(scores))

    again = smerl.run_study(path, out="out", progress=False)
    assert (again.ran, again.rows) == ([], rows)


def test_a_domain_that_is_left_out_is_in_no_part_but_its_own():
    flags = {"label": "state", "domain": "ward", "hold_out": "new", "leave_out": "b"}
    problem, _ = DataRequest(wards(), flags).load()
    assert all(part.domain.present() == ["a", "c"] for part in (problem.train, problem.validation, problem.test))
    [world] = (own.world(1) for own in problem.shifts.values())
    assert world.score.domain.present() == world.probe.domain.present() == ["b"]


@pytest.mark.parametrize(
    ("lines", "method", "message"),
    [
        ('hold_out = "new"\ndecide = "leave-one-domain-out"\ngrid.penalty = [1, 2]', "irm", "leaves one"),
        ('hold_out = ["b", "new"]\ndecide = "leave-one-domain-out"\ngrid.l2 = [1, 2]', "erm", "two training domains"),
        ('hold_out = "new"\nrotate = true', "erm", "give no hold_out"),
        ('rotate = "yes"', "erm", "true or false"),
        ('hold_out = "new"\ndecide = "labels"', "erm-labels", "spent target labels"),
        ('hold_out = "new"\ndecide = "labels"\nconfig.start_from.method = "erm-labels"', "erm", "spent target labels"),
        ('decide = "labels"', "erm", "needs target labels"),
        ('hold_out = "new"\nconfig = { start_from.method = "erm", freeze_trunk = true }', "dann", "plain ERM"),
        ("config.start_from = { steps = 5 }", "erm", "names a method"),
        ('config.start_from = { method = "rfc", round = 3 }', "erm", "'rounds'"),
        ('config.start_from = { method = "rfc", split_seed = 3 }', "erm", "another --split-seed"),
        ("periods = 2", "erm", "needs a --time column"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_before_any_job(lines, method, message):
    wards(["a", "b", "new"])
    with pytest.raises(InputError, match=message):
        preview_study(study(experiment(lines, [method]), start=TOP), out="out")


@pytest.mark.parametrize("more", ["", 'split = "domain"', 'name = "wards"'])
def test_rotating_holds_out_each_domain_as_a_problem_of_its_own(more):
    wards()
    jobs = preview_study(study(experiment(f"rotate = true\n{more}"), start=TOP), out="out").jobs.values()
    problems = {job.training.record.problem: job.training.record.data.flags["hold_out"] for job in jobs}
    assert sorted(problems.values()) == [[name] for name in WARDS]
    assert all(f"hold_out={name}" in problem for problem, [name] in problems.items())


@pytest.mark.usefixtures("without_workers")
def test_runs_start_from_one_run_of_the_study_for_each_seed_and_are_lost_with_it():
    wards()
    lines = "seeds = [0, 1]\nconfig.freeze_trunk = true\n"
    lines += 'config.start_from = { method = "rfc", steps = 30, first_steps = 9 }'
    result = smerl.run_study(study(experiment(lines, ["erm", "irm"]), start=TOP), out="out", workers=1, progress=False)
    assert sum("_rfc_" in job for job in result.ran) == 2 and len(result.ran) == 2 + 4 + 4
    assert {row.method for row in result.rows} == {"erm", "irm"} and len({row.variant for row in result.rows}) == 1
    for record in (RunFolder(path).read_record() for path in Path("out/runs").glob("*_irm_*")):
        assert RunFolder(record.config["start_from"]).read_record().seed == record.seed
    assert not preview_study("study.toml", out="out").unfinished
    with pytest.raises(JobsFailed, match="first stages") as caught:
        smerl.run_study(study(experiment(lines.replace("30", "5")), start=TOP), out="out", workers=1, progress=False)
    assert len(caught.value.result.ran) == 2


def test_periods_follow_the_training_rows_and_each_other():
    days = np.random.default_rng(0).permutation(600) // 3
    data = {"data": patients(600) | {"day": days.tolist()}, "label": "state", "time": "day", "periods": 4}
    problem, _ = DataRequest(data["data"], without(data, "data")).load()
    worlds = [problem.shifts["period"].world(level) for level in (1, 2, 3, 4)]
    spans = [problem.train.time, problem.validation.time, problem.test.time]
    spans += [np.r_[world.probe.time, world.score.time] for world in worlds]
    assert [own.max() < later.min() for own, later in pairwise(spans)] == [True] * 6
    assert (spans[2].max(), spans[-1].min(), spans[-1].max()) == (99, 175, 199)
    assert np.bincount(problem.train.domain.codes).tolist() == pytest.approx([len(problem.train) / 4] * 4, abs=3)
    train("vrex", "stand-in", **data, leave_out="past 4")
    train("vrex", **data)
    assert len(accuracy(smerl.evaluate("run", out="results", progress=False), shift="period")) == 4
    with pytest.raises(InputError, match="levels of period are 1, 2, 3, 4"):
        smerl.evaluate("run", shifts={"period": 5}, out="other")


def test_the_order_in_the_file_serves_as_time_unless_a_column_is_named_row():
    def times(**more):
        problem, _ = DataRequest(patients(200) | more, {"label": "state", "time": "Row"}).load()
        return problem.train.time, problem.test.time

    assert np.sort(np.concatenate(times())).tolist() == [*range(140), *range(170, 200)]
    assert times(row=list(range(1000, 1200)))[1].min() == 1170
