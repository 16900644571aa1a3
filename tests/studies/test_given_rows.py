from pathlib import Path

import numpy as np

import smerl
from smerl.studies.assessments import read_assessment


def test_runs_with_different_columns_are_scored_on_the_same_rows():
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
