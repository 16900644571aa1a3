import csv
import errno
import itertools
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from tiny_studies import OTHER_TABLE, OWN_PIECES, TABLE, WITH_OWN_PIECES, experiment, in_process, study
from toys import POINT, QUICK

import smerl
from smerl.cli import main
from smerl.harness.folder import ResultsFolder
from smerl.harness.report import write_report
from smerl.harness.report.comparison import compare
from smerl.harness.results import read_results
from smerl.runs.files import writing_to
from smerl.studies import running
from smerl.studies.executors.local import LocalExecutor

GRID = "grid.learning_rate = [0.0, 0.01]\nconfig.steps = 400\n"


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    in_process(monkeypatch)


def run(*parts, out="out", **more):
    return smerl.run_study(study(*parts, **more), out=out, device="cpu", progress=False)


def kinds(result):
    return [name.split()[0] for name in result.ran]


def table(out="out"):
    return Path(out, "results.csv").read_bytes()


def grid_lines():
    return list(csv.DictReader(Path("out/grids.csv").read_text().splitlines()))


def notes():
    return " ".join(note for details in ResultsFolder("out").read_details().values() for note in details.notes)


@pytest.mark.usefixtures("shared_kernels")
def test_real_workers_give_the_same_table_and_a_failure_leaves_the_rest_reported(monkeypatch, capsys):
    good = experiment("seeds = [0, 1]")
    run(good, out="expected")
    monkeypatch.setattr(running, "LocalExecutor", LocalExecutor)
    monkeypatch.setattr(running, "write_report", write_report)
    path = study(
        experiment("config.envs = 1", task="toys:BreakingCounter-v0", methods=["toys:OwnMethod"], shifts="[]"), good
    )
    assert main(["run", str(path), "--out", "out", "--workers", "2", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert "1 of the jobs failed" in printed.err and "Training stopped at step" in printed.err
    assert "Traceback (most" in Path("out/failures.txt").read_text() and "Traceback (most" not in printed.err
    assert table() == table("expected") and Path("out/report.html").exists() and "PointGoal" in printed.out


def test_a_study_gives_what_train_and_evaluate_give():
    rows = run(experiment("budgets = [5, 6]", ["smerl"])).rows
    smerl.train("smerl", task=POINT, out="run", steps=300, **QUICK)
    assert rows == smerl.evaluate("run", out="own", shifts={"motor": [10]}, budget=[5, 6], episodes=2, progress=False)


def test_a_study_grows_by_only_the_jobs_that_are_new(capsys):
    assert kinds(run(experiment())) == ["train", "evaluate"]
    first = table()
    assert (run(experiment()).ran, table()) == ([], first)
    assert main(["run", str(study(experiment("seeds = [0, 1]"))), "--out", "out", "--dry-run"]) == 0
    assert [line[:5] for line in capsys.readouterr().out.splitlines()[:4]] == ["done ", "done ", "to do", "to do"]
    assert ["seed1" in name for name in run(experiment("seeds = [0, 1]")).ran] == [True, True]
    assert kinds(run(experiment(shifts="{ push = [50] }"))) == ["evaluate"]
    assert (run(experiment()).ran, table()) == ([], first)


def test_a_run_in_two_experiments_trains_once_and_no_row_counts_twice():
    second = experiment("budget = 30", ["smerl"], shifts="{ motor = [10], push = [50] }")
    result = run(experiment(methods=["smerl"]), second)
    assert kinds(result) == ["train", "evaluate", "evaluate"]
    assert len({row[:-1] for row in result.rows}) == len(result.rows)
    chosen = {(r.shift, r.budget) for r in result.rows if (r.selector, r.metric) == ("contenders", "return")}
    assert chosen == {("none", 10), ("none", 30), ("motor", 10), ("motor", 30), ("push", 30)}
    assert compare(read_results(Path("out/results.csv")))[0].table()


def test_a_grid_is_decided_without_the_shifts_unless_the_study_asks_and_the_report_says_which():
    result = run(experiment(GRID + "tuning_seeds = [7]"))
    winner = max(grid_lines(), key=lambda line: float(line["score"]))
    assert kinds(result) == ["train", "train", "train", "evaluate"]
    assert [line for line in grid_lines() if line["chosen"] == "1"] == [winner]
    assert all(row.seed == 0 and winner["point"] in row.variant for row in result.rows)
    assert "mean unshifted return over seeds 7, among 2 points" in notes()

    every = run(experiment(GRID + 'decide = "none"')).rows
    shifted = {
        r.variant: r.value for r in every if (r.shift, r.selector, r.metric) == ("motor", "contenders", "return")
    }
    assert len(set(shifted.values())) == 2 and not Path("out/grids.csv").exists()

    peeked = run(experiment(GRID + 'decide = "shifts"'))
    assert {row.variant for row in peeked.rows} == {f"{max(shifted, key=shifted.get)} tuned-on-scored-shifts"}
    assert "ON THE SCORED SHIFTS" in notes() and not peeked.ran


def test_a_damaged_or_deleted_output_is_made_again():
    run(experiment())
    expected, (file,) = table(), Path("out/runs").glob("*/assessment-*")
    file.write_bytes(file.read_bytes()[:-9])
    assert (kinds(run(experiment())), table()) == (["evaluate"], expected)
    shutil.rmtree(file.parent)
    assert (kinds(run(experiment())), table()) == (["train", "evaluate"], expected)


def test_a_disk_that_fills_at_any_write_corrupts_nothing(monkeypatch):
    text = experiment("config = { steps = 24, random_steps = 8 }", task="Lopsided-v0", shifts="[]")
    run(text, out="expected")
    for room in itertools.count():
        writes = itertools.count()

        def fsync(descriptor, writes=writes, room=room):
            if next(writes) >= room:
                os.ftruncate(descriptor, 3)
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                run(text, out=f"out{room}")
                break
            except OSError as error:
                assert "No space left" in str(error)
        run(text, out=f"out{room}")
        assert table(f"out{room}") == table("expected")
    assert room > 8


def test_a_supervised_study_follows_its_data_to_another_folder():
    lines = '[[experiment]]\ndata = "a.csv"\nmethods = ["erm"]\nconfig.steps = 20\n'
    Path("old").mkdir()
    Path("old/a.csv").write_text(TABLE)
    Path("old/b.csv").write_text(OTHER_TABLE)
    assert kinds(run(lines, path="old/study.toml", start="")) == ["train", "evaluate"]
    Path("old").rename("new")
    result = run(lines, 'evaluate_on = "b.csv"', path="new/study.toml", start="")
    assert kinds(result) == ["evaluate"] and len({row.shift for row in result.rows}) == 2


def test_a_folder_in_use_or_with_other_files_is_refused():
    with writing_to(Path("out"), "study.json"), pytest.raises(smerl.InputError, match="Another process"):
        run(experiment())
    with pytest.raises(smerl.InputError, match="holds other files"):
        run(experiment(), out=".")


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--workers 0", "workers must be"), ("--gpus 2", "gpus must be"), ("--device cpu --gpus 0.5", "device is cpu")],
)
def test_bad_resources_exit_with_2(flags, message, capsys):
    assert main(["run", str(study(experiment())), "--out", "out", *flags.split()]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.parametrize("name", ["study.json", "grids.csv", "failures.txt", "report.html"])
def test_a_users_file_with_the_name_of_one_of_ours_is_kept(name):
    text = experiment("config = { steps = 24, random_steps = 8 }", task="Lopsided-v0", shifts="[]")
    run(text)
    Path("out", name).write_text('{"mine": 1}')
    with pytest.raises(smerl.InputError, match=name):
        run(text)
    assert Path("out", name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize("other", ["", experiment("config.steps = 16", task="Lopsided-v0", shifts="[]")])
def test_finished_results_outlive_a_later_write_that_fails(monkeypatch, other):
    def text(steps):
        return experiment(f"config.steps = {steps}", task="Lopsided-v0", shifts="[]") + other

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run(text(24))
    before = table()
    monkeypatch.setattr("smerl.runs.fit.write_arrays", no_room)
    with pytest.raises(running.JobsFailed, match="still those of an earlier command"):
        run(text(32))
    assert table() == before


def test_an_edit_to_a_users_shift_selector_or_detector_evaluates_again(monkeypatch):
    def run_with(source):
        Path("own_pieces.py").write_text(source)
        sys.modules.pop("own_pieces", None)
        return run(WITH_OWN_PIECES, start="")

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("a.csv").write_text(TABLE)
    rows = run_with(source := OWN_PIECES).rows
    assert ("own_pieces:Drift", "own_pieces:Unsure") in {(row.shift, row.selector) for row in rows}
    assert any("own_pieces:Small" in row.metric for row in rows)
    assert kinds(run_with(f"{source}# a comment\n")) == []
    for old, new in [("x + self", "x - self"), ("mean(0)", "min(0)"), ("sum(-1)", "max(-1)")]:
        assert kinds(run_with(source := source.replace(old, new))) == ["evaluate"]


def test_a_users_generator_is_trained_for_their_method_and_opens_as_a_translator_once_allowed(monkeypatch):
    def run_with(source, lines=""):
        Path("own_generator.py").write_text(source)
        sys.modules.pop("own_generator", None)
        return run(f'[[experiment]]\ndata = "a.npz"\nconfig.steps = 2\nconfig.hidden = [4]\n{lines}', start="")

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    np.savez("a.npz", x=np.random.default_rng(0).integers(0, 255, (60, 8, 8), dtype=np.uint8), y=np.arange(60) % 2)
    source = (
        "from smerl.classifiers.generators.translator import Translator\n"
        "from smerl.classifiers.methods.long_tail.git import Git\n"
        "class Mine(Translator):\n    VERSION = 1\n"
        "class MyGit(Git):\n    generator = 'own_generator:Mine'\n"
    )
    own_method = 'methods = "own_generator:MyGit"\nconfig.generator_steps = 1'
    assert kinds(run_with(source, own_method)) == ["train", "train", "evaluate"]
    (generator,) = Path("out/runs").glob("*_own_generator-Mine_*")
    stored = f'methods = "erm"\ntranslator = "{generator}"\n'
    with pytest.raises(smerl.InputError, match="names the module"):
        run_with(source, stored)
    stored += 'allow = "own_generator"'
    assert kinds(run_with(source, stored)) == ["train", "evaluate"]
    assert kinds(run_with(source.replace("= 1", "= 2"), stored)) == ["evaluate"]
