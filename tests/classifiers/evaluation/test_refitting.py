"""Refitted choices, a regression's selection and intervals, and scikit-learn's models beside runs."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from samples import read_rows, train, write_table
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import smerl
from smerl import InputError
from smerl.api.conditions import ConditionsReader
from smerl.classifiers.data.splitting.splits import split_world
from smerl.classifiers.evaluation.evaluating import evaluation_of_run
from smerl.cli import main
from smerl.harness.conditions import METRIC
from smerl.harness.config import EvaluationConfig
from smerl.runs.opening import open_record
from smerl.studies.studyfile import read_study


def loans(count, shift=0.0, seed=0):
    """Rows whose `loss` is higher by `shift` than their columns say, and which are `late` if it is positive."""
    rng = np.random.default_rng(seed)
    debt, town = rng.normal(size=count).round(4), rng.choice(["north", "south"], count)
    loss = (2 * debt + (town == "north") - 0.5 + shift + rng.normal(0, 0.3 + shift / 5, count)).round(4)
    return pd.DataFrame({"debt": debt, "town": town, "loss": 100 + loss, "late": np.where(loss > 0, "yes", "no")})


OLD, NEW, FRESH = loans(300), loans(300, 2.0, seed=1), loans(500, 2.0, seed=2)
CLASSES = {"label": "late", "drop": ["loss"]}
NUMBERS = {"label": "loss", "drop": ["late"], "regression": True}


def value(rows, metric, selector, shift="new", **cells):
    wanted = {"metric": metric, "selector": selector, "shift": shift, **cells}
    [only] = [row.value for row in rows if all(getattr(row, name) == x for name, x in wanted.items())]
    return only


def exported(run, rows):
    smerl.export(run, out="model.onnx")
    inputs = {"debt": rows["debt"].to_numpy(), "town": rows["town"].to_numpy(object)}
    return onnxruntime.InferenceSession("model.onnx").run(None, inputs)[0]


@pytest.fixture(autouse=True)
def files():
    for name, frame in {"old": OLD, "new": NEW}.items():
        frame.to_csv(f"{name}.csv", index=False)


def test_a_refitted_choice_predicts_loads_and_exports_alike_and_leaves_its_run_alone():
    heads = smerl.train("linear", data="old.csv", out="run", progress=False, **CLASSES)
    before = heads.predict_proba(FRESH)
    choice = smerl.select("run", data="new.csv", out="chosen")
    after = choice.candidate.predict_proba(FRESH)
    accuracy = (choice.candidate.predict(FRESH) == FRESH["late"]).mean()
    assert accuracy > (heads.predict(FRESH) == FRESH["late"]).mean() + 0.1
    assert choice.evidence.estimate[0] < accuracy < choice.evidence.estimate[2] and "64 labels" in str(choice.evidence)
    assert smerl.predict("chosen", FRESH).probabilities == pytest.approx(after)
    assert exported("chosen", FRESH) == pytest.approx(after, abs=1e-4)
    assert smerl.select(heads, data="new.csv").candidate.predict_proba(FRESH) == pytest.approx(after)
    assert smerl.select(heads, data="new.csv", refit=False).candidate.predict_proba(FRESH) == pytest.approx(before)
    assert (heads.predict_proba(FRESH) == before).all()
    scored = [smerl.evaluate(run, out=f"of-{run}", progress=False) for run in ("run", "chosen")]
    assert value(scored[1], "accuracy", "fixed", "none") < value(scored[0], "accuracy", "fixed", "none") - 0.05


def test_a_class_mix_is_not_corrected_for_twice():
    smerl.train("linear", data="old.csv", out="run", progress=False, **CLASSES)
    assert smerl.select("run", data="new.csv", out="chosen").evidence.refit
    trained, chosen = (smerl.predict(run, FRESH, prior={"yes": 0.8, "no": 0.2}) for run in ("run", "chosen"))
    assert chosen.probabilities == pytest.approx(trained.probabilities)
    assert "takes the place of the selection's refit" in chosen.notes[-1]
    trained, chosen = (
        smerl.evaluate(run, shifts={"label-shift": [10]}, out=f"of-{run}", progress=False) for run in ("run", "chosen")
    )
    for metric in ("prior/true", "prior/em"):
        assert value(chosen, metric, "fixed", "label-shift") == value(trained, metric, "fixed", "label-shift")


def test_intervals_end_at_zero_until_a_label_is_negative():
    old, new = (rows.assign(loss=(rows["loss"] - 100).clip(lower=0)) for rows in (OLD, NEW))
    heads = smerl.train("linear", data=old, out="run", progress=False, **NUMBERS)
    assert heads.predict_interval(FRESH).min() == smerl.predict("run", FRESH).interval.min() == 0
    smerl.select("run", data=new, out="chosen")
    assert smerl.predict("chosen", FRESH).interval.min() == 0
    smerl.select("run", data=new.assign(loss=new["loss"] - 3), out="lower")
    assert smerl.predict("lower", FRESH).interval.min() < -1


def test_accuracy_by_class_size_is_that_of_the_refitted_choice():
    smerl.train("linear", data=loans(600, 3.0), out="run", progress=False, **CLASSES)
    rows = smerl.evaluate("run", data=loans(300), budget=16, out="results", progress=False)
    chosen = {row.metric: row.value for row in rows if row.selector == "disagreement" and row.shift != "none"}
    by_size = [x for metric, x in chosen.items() if metric.startswith("by_size/")]
    assert chosen["refitted"] and np.mean(by_size) == pytest.approx(chosen["balanced_accuracy"])


@pytest.mark.parametrize("regression", [False, True])
def test_corrupted_validation_rows_are_not_predicted_by_trees_that_learnt_them(regression):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd")).assign(y=rng.integers(2, size=400))
    noise.to_csv("noise.csv", index=False)
    trees = {"rounds": 100, "shrinkage": 1, "leaves": 16, "regression": regression}
    smerl.train("boosting", data="noise.csv", label="y", out="run", progress=False, **trees)
    config = EvaluationConfig(shifts={"noise": [1]}, refit=True)
    _, corrupted = evaluation_of_run("run", open_record("run"), config).trials(lambda *_: None)
    outputs = corrupted.refit_rows[0].probes.outputs[0]
    if regression:
        assert min(corrupted.probe_errors.mean(), np.abs(outputs[:, 0] - corrupted.labels[0]).mean()) > 0.45
    else:
        assert max(corrupted.probe(0).outcomes.mean(), np.mean(outputs.argmax(1) == corrupted.probe_labels)) < 0.6


def test_a_selection_says_how_many_labels_are_of_no_class():
    smerl.train("linear", data="old.csv", out="run", progress=False, **CLASSES)
    NEW[:16].assign(late=["Y"] * 5 + ["no"] * 11).to_csv("misspelt.csv", index=False)
    assert "the class of 5 of the 16 labels" in smerl.select("run", data="misspelt.csv").notes[-1]


def test_a_larger_budget_keeps_the_labels_so_far_and_the_saved_choice_shows_its_refit():
    def fill_in():
        rows = [int(row["smerl_row"]) for row in read_rows("chosen/to-label.csv")]
        write_table("chosen/to-label.csv", {"smerl_row": rows, "late": [NEW["late"][row - 1] for row in rows]})

    smerl.train("linear", data="old.csv", out="run", progress=False, **CLASSES)
    unlabelled, asked = NEW.drop(columns="late"), []
    for budget, missing in [(8, 8), (20, 12)]:
        with pytest.raises(InputError, match=f"^{missing} rows in .* need a label"):
            smerl.select("run", data=unlabelled, budget=budget, out="chosen")
        fill_in()
        assert smerl.select("run", data=unlabelled, budget=budget, out="chosen").evidence.labels == budget
        smerl.select(
            "run", data=unlabelled, labels=lambda row: asked.append(row) or NEW["late"][row], budget=budget, out="asked"
        )
        assert len(asked) == budget
    assert open_record("chosen").variant.endswith("refitted") and "refitted" in smerl.load("chosen").summary.notes[-1]
    with pytest.raises(InputError, match="other settings"):
        smerl.select("run", data=unlabelled, budget=8, out="chosen")


def test_only_the_labels_asked_for_shape_the_choice():
    heads = smerl.train("linear", data="old.csv", out="run", progress=False, **CLASSES)
    choice = smerl.select(heads, data=NEW)
    others = NEW.assign(late=NEW["late"].where(NEW.index.isin(choice.evidence.rows), "no"))
    assert len(choice.evidence.rows) == 16
    assert (
        smerl.select(heads, data=others).candidate.predict_proba(FRESH) == choice.candidate.predict_proba(FRESH)
    ).all()


def test_a_regression_is_chosen_among_runs_and_its_intervals_recalibrated_by_a_sheet_of_labels(capsys):
    def coverage(run, rows):
        low, high = smerl.load(run).predict_interval(rows).T
        return ((low <= rows["loss"]) & (rows["loss"] <= high)).mean()

    train(out="blind", data="old.csv", **NUMBERS | {"drop": ["late", "debt"]})
    smerl.train("linear", data="old.csv", out="run", progress=False, **NUMBERS)
    assert coverage("run", loans(500, seed=3)) > 0.8 and coverage("run", FRESH) < 0.1
    NEW.drop(columns="loss").to_csv("unlabelled.csv", index=False)
    line = ["select", "blind", "run", "--data", "unlabelled.csv", "--budget", "32", "--out", "chosen"]
    assert main(line) == 0
    rows = [int(row["smerl_row"]) for row in read_rows("chosen/to-label.csv")]
    write_table("chosen/to-label.csv", {"smerl_row": rows, "loss": ["much"] * 32})
    assert main(line) == 2
    write_table("chosen/to-label.csv", {"smerl_row": rows, "loss": [NEW["loss"][row - 1] for row in rows]})
    assert main(line) == 0 and "Saved candidate 1" in capsys.readouterr().out
    assert 0.8 < coverage("chosen", FRESH) < 0.98
    result = smerl.predict("chosen", FRESH, out="predicted.csv")
    assert np.std(result.labels - FRESH["loss"]) < 0.8 and abs(np.mean(result.labels - FRESH["loss"])) < 0.4
    assert exported("chosen", FRESH) == pytest.approx(result.labels, abs=1e-3)
    assert [float(row["high"]) for row in read_rows("predicted.csv")] == pytest.approx(result.interval[:, 1])
    with pytest.raises(InputError, match="between 0 and 1"):
        smerl.predict("chosen", FRESH, coverage=1)


def test_evaluate_reports_coverage_before_and_after_the_labels_and_scores_a_regressor_beside_the_run():
    smerl.train("linear", data="old.csv", out="run", progress=False, **NUMBERS)
    rival = LinearRegression().fit(OLD[["debt"]], OLD["loss"])
    rows = smerl.evaluate(["run", rival], data="new.csv", budget=32, out="results", progress=False)
    ours = [row for row in rows if row.method == "linear"]
    assert value(ours, "interval/coverage", "fixed") < 0.1 and 0.8 < value(ours, "interval/coverage", "random") < 0.99
    for method in ("linear", "LinearRegression"):
        before, after = (value(rows, "error/rmse", selector, method=method) for selector in ("fixed", "random"))
        assert after < before / 2


def test_scikit_learns_classifiers_are_scored_on_the_same_rows_as_a_run():
    heads = smerl.train("linear", data="old.csv", out="run", progress=False, group="town", **CLASSES)
    encode = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    pipeline = make_pipeline(encode, LogisticRegression()).fit(OLD[["town", "debt"]], OLD["late"])
    margins = LinearSVC().fit(OLD[["debt"]], OLD["late"])
    rows = smerl.evaluate(["run", pipeline, margins], data="new.csv", out="results", progress=False)
    scored = NEW[NEW["debt"].isin(split_world(heads.reader().labelled("new.csv"), 0)[1].score.inputs.numbers("debt"))]
    right = pipeline.predict(scored[["town", "debt"]]) == scored["late"]
    expected = {
        "accuracy": right.mean(),
        "accuracy_gap": np.ptp(right.groupby(scored["town"]).mean()),
        "auroc": roc_auc_score(scored["late"], pipeline.predict_proba(scored[["town", "debt"]])[:, 1]),
    }
    assert {name: value(rows, name, "fixed", method="LogisticRegression") for name in expected} == pytest.approx(
        expected
    )
    assert len({row.problem for row in rows}) == 1 and value(rows, "auroc", "fixed", method="LinearSVC") > 0.9
    assert "LinearSVC" in Path("results/report.html").read_text(encoding="utf-8")
    alone = smerl.evaluate(pipeline, data="new.csv", data_options={"label": "late"}, out="alone", progress=False)
    assert value(alone, "accuracy", "fixed") == pytest.approx(right.mean())
    with pytest.raises(InputError, match="fails on new"):
        smerl.evaluate(["run", LogisticRegression().fit(np.eye(3), [0, 1, 1])], data="new.csv", out="other")


def test_a_held_out_domain_is_refitted_while_the_data_is_at_hand():
    pd.concat([OLD.assign(year="old"), NEW.assign(year="new")]).to_csv("both.csv", index=False)
    smerl.train("linear", data="both.csv", domain="year", hold_out="new", out="run", progress=False, **CLASSES)
    rows = smerl.evaluate("run", refit=True, out="results", progress=False)
    assert value(rows, "accuracy", "disagreement") > value(rows, "accuracy", "fixed") + 0.1
    assert smerl.select("run", out="chosen").evidence.refit is not None
    Path("both.csv").unlink()
    choice = smerl.select("run", out="later")
    assert choice.evidence.refit is None and "not refitted" in choice.notes[0]
    with pytest.raises(InputError, match="--trained-on"):  # the stored scores are from before the refit
        smerl.evaluate("chosen", out="outdated")
    FRESH.to_csv("fresh.csv", index=False)
    assert {row.shift for row in smerl.evaluate("chosen", data="fresh.csv", out="fresh", progress=False)} == {"fresh"}


def test_a_study_says_what_labels_choose_by_and_whether_they_refit():
    experiment = 'data = "old.csv"\nlabel = "late"\nmethods = ["linear"]\nmetric = "auroc"\nrefit = false'
    Path("study.toml").write_text(f"[[experiment]]\n{experiment}\n")
    config = read_study(Path("study.toml")).experiments[0].evaluation
    assert (config.metric, config.refit) == ("auroc", False)
    assert ConditionsReader()(config, None)["common"][METRIC] == "auroc"  # by which the report ranks
