from pathlib import Path

import duckdb
import numpy as np
from tiny_studies import TABLE, in_process

import smerl
from smerl.studies.assessments import read_assessment


def test_runs_with_different_columns_are_scored_on_the_same_rows(without_workers):
    old, new = np.random.default_rng(0).normal(size=(2, 200, 4))
    new[:60, :3] = old[:60, :3]  # copies, to a run without d
    for name, x in ("old.csv", old), ("new.csv", new):
        np.savetxt(name, np.c_[x, x[:, 0] > 0], "%.5f", ",", header="a,b,c,d,label", comments="")
    experiment = '[[experiment]]\ndata="old.csv"\nevaluate_on="new.csv"\nmethods=["erm"]\nconfig={steps=5,drop=%s}\n'
    Path("s.toml").write_text("seeds=[0]\n" + experiment % "[]" + experiment % '["d"]')
    smerl.run_study("s.toml", out="out", workers=1, device="cpu", progress=False)
    assessments = map(read_assessment, Path("out/runs").glob("*/assessment-*"))
    first, second = (assessment.outcomes[-1].scores.shape[1] for assessment in assessments)
    assert first == second < 120


def test_one_table_as_csv_and_as_parquet_is_one_problem(monkeypatch):
    in_process(monkeypatch)
    Path("a.csv").write_text(TABLE)
    duckdb.read_csv("a.csv").write_parquet("b.parquet")
    experiment = '[[experiment]]\ndata="%s"\nlabel="y"\nmethods=["%s"]\n'
    Path("s.toml").write_text("seeds=[0]\n" + experiment % ("a.csv", "linear") + experiment % ("b.parquet", "boosting"))
    rows = smerl.run_study("s.toml", out="out", device="cpu", progress=False).rows
    assert len({row.method for row in rows}) == 2 and len({row.problem for row in rows}) == 1
