"""From a file to predictions, as a user goes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import patients, read_rows, train, weights, without, write_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score

import smerl
from smerl import InputError
from smerl.classifiers.data.labels import Names
from smerl.classifiers.evaluation.trial import SupervisedTrial
from smerl.cli import main
from smerl.harness.results import read_results

SOURCE, TARGET = patients(400), patients(300, 0.5, seed=1)
STATE = {"label": "state"}


def cli(line):
    return main(line.split())


def value(rows, metric, selector="disagreement", shift="new"):
    [found] = [row.value for row in rows if (row.metric, row.selector, row.shift) == (metric, selector, shift)]
    return found


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    old, new = write_table(root / "old.csv", SOURCE), write_table(root / "new.csv", without(TARGET, "state"))
    train("divdis", root / "run", data=old, target=new, **STATE, group="scanner", steps=400, batch_size=64)
    return root


@pytest.fixture
def here(trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)


def fill_in(path="chosen/to-label.csv", spell=str):
    rows = read_rows(path)
    answers = {name: [row[name] for row in rows] for name in rows[0]}
    return answers | {"state": [spell(TARGET["state"][int(row) - 1]) for row in answers["smerl_row"]]}


def test_sixteen_labels_find_the_head_that_ignores_the_shortcut(here, capsys):
    assert cli("predict run --data new.csv --out out.csv") == 2
    assert "smerl select" in capsys.readouterr().err
    for _ in range(2):
        assert cli("select run --data new.csv --out chosen") == 0
        assert "16 rows in chosen/to-label.csv need a label" in capsys.readouterr().out
    assert list(read_rows("chosen/to-label.csv")[0]) == ["smerl_row", "state", "marker", "scanner", "noise"]
    write_table("chosen/to-label.csv", fill_in())
    assert cli("select run --data new.csv --out chosen") == 0
    assert "clearly the best" in capsys.readouterr().out
    assert cli("select run --data new.csv --out chosen") == 0
    assert list(read_rows("chosen/to-label.csv")[0]) == ["smerl_row", "state"]
    [kept] = Path().glob("chosen-labelled*")
    assert list(read_rows(kept)[0]) == ["smerl_row", "state", "marker", "scanner", "noise"]
    assert cli("predict chosen --data new.csv --out out.csv") == 0
    assert np.mean(np.array([row["prediction"] for row in read_rows("out.csv")]) == TARGET["state"]) > 0.9


def test_answers_may_come_back_sorted_shortened_recased_and_with_semicolons(here, capsys):
    cli("select run --data new.csv --out chosen")
    answers = fill_in(spell=str.upper)
    lines = [";".join(map(str, line)) for line in zip(*answers.values(), strict=True)]
    Path("chosen/to-label.csv").write_text("\r\n".join([";".join(answers), *reversed(lines[2:]), ";;;;"]))
    assert cli("select run --data new.csv --out chosen") == 0
    assert "of 14 labels" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [("state", "wel", "line 2: Unknown class 'wel'. Did you mean 'well'?"), ("smerl_row", "9999", "line 2: smerl_row")],
)
def test_a_bad_answer_is_named_and_no_answer_is_lost(here, capsys, column, cell, message):
    cli("select run --data new.csv --out chosen")
    answers = fill_in()
    answers[column][0] = cell
    before = Path(write_table("chosen/to-label.csv", answers)).read_bytes()
    assert cli("select run --data new.csv --out chosen") == 2
    assert message in capsys.readouterr().err
    assert cli("select run --data old.csv --out chosen") == 2
    assert Path("chosen/to-label.csv").read_bytes() == before


def test_evaluation_shows_the_gain_slices_budgets_and_what_each_head_looks_at(here):
    write_table("labelled/new.csv", TARGET)
    train(data="old.csv", out="erm", **STATE, group="scanner")
    Path("old.csv").unlink()  # a run holds what it needs of its own data
    assert cli("evaluate run erm --data labelled/new.csv --out out") == 0
    rows = read_results(Path("out/results.csv"))
    ours, erm = ([row for row in rows if row.method == method] for method in ("divdis", "erm"))
    assert value(ours, "worst_group_accuracy") > 0.8 > value(erm, "worst_group_accuracy")
    assert sum(row.value for row in erm if row[4:7] == ("new", 1, "blind") and row.metric.startswith("size/")) == 200
    assert {row.budget for row in ours if row.metric == "replayed_accuracy"} >= {1, 4, 16}
    assert len({row.problem for row in rows}) == 1
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("ill / old", "val-accuracy-mi", "column is shuffled"))


def test_a_head_can_be_chosen_by_eye_and_then_evaluated(here):
    assert cli("select run --head 1 --out chosen") == 0
    assert (smerl.load("chosen").predict_proba("new.csv") == smerl.load("run")[1].predict_proba("new.csv")).all()
    assert {row.variant.split()[-1] for row in smerl.evaluate("chosen", out="out", progress=False)} == {"head=1"}


def test_metrics_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels, predicted, groups = rng.integers(0, 3, (3, 90))
    slices = {"class": Names.of(labels), "group": Names.of(groups)}
    found = SupervisedTrial("s", 1, "", [], None, None, predicted[None], slices).score().overall
    assert found["balanced_accuracy"][0] == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert found["macro_f1"][0] == pytest.approx(f1_score(labels, predicted, average="macro"))
    assert found["worst_group_accuracy"][0] == min((labels == predicted)[groups == g].mean() for g in range(3))


def test_scrambling_target_labels_changes_no_weight():
    scrambled = TARGET | {"state": np.random.default_rng(0).permutation(TARGET["state"]).tolist()}
    found = []
    for name, target in {"true": TARGET, "scrambled": scrambled}.items():
        files = [write_table(f"{name}/a.csv", SOURCE), write_table(f"{name}/b.csv", target)]
        found.append(weights(train("divdis", f"{name}/given", data=files[0], target=files[1], **STATE)))
        found.append(weights(train("divdis", f"{name}/held", data=files, hold_out="b", **STATE)))
    assert found[0].equal(found[2]) and found[1].equal(found[3])


def test_preprocessing_sees_only_training_rows():
    parts = ["train"] * 300 + ["val"] * 50 + ["test"] * 50
    odd = {name: SOURCE[name][:350] + [cell] * 50 for name, cell in [("marker", 1e6), ("scanner", "other")]}
    usual, changed = (train(out=n, data=SOURCE | own | {"split": parts}, **STATE) for n, own in [("a", {}), ("b", odd)])
    assert usual.preparation.to_json() == changed.preparation.to_json()
    assert weights(usual).equal(weights(changed))


def test_erm_labels_trains_on_the_rows_that_the_random_selector_asks_for(monkeypatch):
    from smerl.harness.selection import labels

    asked, start = [], labels.LabelSelector.__init__
    monkeypatch.setattr(labels.Random, "__init__", lambda s, *a, **k: (start(s, *a, **k), asked.append(s.questions))[0])
    old, new = write_table("old.csv", SOURCE), write_table("new.csv", TARGET)
    train("erm-labels", data=old, labelled=new, labels=16, seed=3, **STATE)
    train("ensemble", "other", data=old, seed=3, **STATE)
    smerl.evaluate("other", data=new, selector="random", budget=16, out="out", progress=False)
    assert asked[0] == asked[2]  # between them, the unshifted world
    assert {r.budget for r in smerl.evaluate("run", data=new, out="more", progress=False) if r.metric == "works"} == {
        16
    }


def test_no_run_is_scored_on_labels_that_it_trained_on():
    old, new = write_table("old.csv", SOURCE), write_table("new.csv", TARGET)
    train("erm-labels", data=old, labelled=new, **STATE)
    for path, message in [(old, "was trained from old"), (new, "trained on the labels in new")]:
        with pytest.raises(InputError, match=message):
            smerl.evaluate("run", data=path, out="out")


def test_missing_labels_unseen_classes_and_unseen_categories_are_counted():
    heads = train(data=write_table("old.csv", SOURCE | {"state": ["?", "", *SOURCE["state"][2:]]}), **STATE)
    assert "2 rows of old have no label and are left out." in heads.summary.notes
    assert sum(heads.summary.rows.values()) == 398
    new = write_table("new.csv", SOURCE | {"state": ["dead"] * 200 + SOURCE["state"][200:], "scanner": ["x"] * 400})
    assert value(smerl.evaluate("run", data=new, out="out", progress=False), "accuracy/class/dead") == 0
    assert "count as wrong" in Path("out/report.html").read_text(encoding="utf-8")
    found = smerl.predict("run", new)
    assert len(found.labels) == 400 and "400" in found.notes[0]


def test_names_stay_text_in_files_and_in_the_report():
    classes = ("=1+1", "<script>alert(1)</script>")
    old = write_table("old.csv", patients(classes=classes))
    new = patients(40, 0.5, 1, classes) | {"remark": ["@SUM(A1)"] * 40}
    write_table("new.csv", without(new, "state"))
    train("divdis", data=old, target="new.csv", group="scanner", **STATE)
    assert cli("predict run --head 0 --data new.csv --out out.csv") == 0
    assert {row["prediction"] for row in read_rows("out.csv")} == {"'=1+1", classes[1]}
    assert cli("select run --data new.csv --out chosen") == 0
    rows = read_rows("chosen/to-label.csv")
    assert rows[0]["remark"] == "'@SUM(A1)" and not any(row["marker"].startswith("'") for row in rows)
    write_table("chosen/to-label.csv", {"smerl_row": [rows[0]["smerl_row"]], "state": ["'=1+1"]})
    assert cli("select run --data new.csv --out chosen") == 0
    smerl.evaluate("run", out="out", progress=False)
    assert "<script>" not in Path("out/report.html").read_text(encoding="utf-8")


def test_a_file_as_people_save_it_trains_and_predicts_as_a_clean_one():
    clean = train(data=write_table("clean.csv", SOURCE), **STATE)
    lines = [";".join(str(cell).replace(".", ",") for cell in row) for row in zip(*SOURCE.values(), strict=True)]
    text = "\r\n".join(["Ward 3;;;", "", "MARKER;Scanner;noise;State", *lines[:9], ";;;", *lines[9:], ""])
    Path("saved.csv").write_text(text, encoding="utf-8-sig")
    assert weights(train(data="saved.csv", out="other", **STATE)).equal(weights(clean))
    turned = write_table("turned.csv", dict(reversed(without(SOURCE, "state").items())))
    assert (clean.predict_proba(turned) == clean.predict_proba("saved.csv")).all()


def test_headerless_files_as_domains_with_flags_alone():
    for seed, name in enumerate(["site.north.data", "site.south.data", "site.west.data"]):
        lines = Path(write_table(name, patients(90, 0.5, seed, classes=(0, 1 + seed % 2)))).read_text().splitlines()
        Path(name).write_text("\n".join(lines[1:]))
        Path("bare.data").write_text("\n".join(line.rpartition(",")[0] for line in lines[1:]))
    flags = "--columns a,b,c,num --label num --drop c --rename 0 no 1 yes 2 yes --hold-out west --steps 60 --device cpu"
    assert cli(f"train group-dro --data site.north.data site.south.data site.west.data {flags} --out run") == 0
    rows = smerl.evaluate("run", out="out", progress=False)
    assert {row.shift for row in rows} == {"none", "site.west.data"}
    assert value(rows, "accuracy/domain/site.north.data", shift="none") > 0.8
    assert smerl.predict("run", "bare.data").labels.tolist() == smerl.predict("run", "site.west.data").labels.tolist()
    assert set(smerl.predict("run", "bare.data").labels) == {"no", "yes"}


def test_predictions_replace_only_predictions(here, capsys):
    before = Path("new.csv").read_bytes()
    assert [cli(f"predict run --head 0 --data new.csv --out {out}") for out in ("p.csv", "p.csv", "new.csv")] == [
        0,
        0,
        2,
    ]
    assert Path("new.csv").read_bytes() == before


@pytest.mark.parametrize("form", ["tuple", "npz", "dataset", "texts"])
def test_python_inputs_give_labels_back_in_their_own_type(form):
    x = np.random.default_rng(0).normal(size=(200, 2, 5, 5)).astype(np.float32)
    y = (np.arange(200) % 2) * 7
    x[y > 0] += 1
    np.savez("arrays.npz", x=x, y=y)
    if form == "texts":
        x, y = [f"it was {'good' if label else 'bad'}, take {n}" for n, label in enumerate(y)], y.astype(str)
    dataset = form == "dataset" and torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    heads = train(data="arrays.npz" if form == "npz" else dataset or (x, y))
    assert np.mean(heads.predict(x) == y) > 0.95


def test_scikit_learn_models_are_candidates_and_only_the_budget_is_asked_for():
    x = np.random.default_rng(0).normal(size=(300, 2))
    names = np.array(["b", "a"])
    models = [LogisticRegression().fit(x, names[(x[:, column] > 0) * 1]) for column in (0, 1)]
    asked = []
    choice = smerl.select(models, data=x, labels=lambda row: asked.append(row) or names[int(x[row, 1] > 0)], budget=8)
    assert (choice.candidate, choice.evidence.verdict, len(asked)) == (models[1], "clear", 8)
    assert smerl.select(models, data=x, labels=names[(x[:, 0] > 0) * 1], selector="random").index == 0


def test_divdis_beats_erm_on_coloured_digits_at_any_level():
    for method in ("erm", "divdis"):
        smerl.train(method, data="colored-digits", out=method, progress=False, device="cpu")
    rows = smerl.evaluate(["erm", "divdis"], shifts={"correlation": [0.5, 0]}, out="out", progress=False)
    worst = {
        (r.method, r.level): r.value
        for r in rows
        if r.metric == "worst_group_accuracy" and r.selector == "disagreement" and r.shift != "none"
    }
    assert worst["erm", 0.5] < 0.1 and min(worst["divdis", 0.5], worst["divdis", 0]) > 0.75


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train divdis --data old.csv --label state", "divdis needs unlabelled data"),
        ("train group-dro --data old.csv --label state", "needs groups or domains"),
        ("train erm-labels --data old.csv --label state", "--labelled"),
        ("train erm --data old.csv --label state --checkpoint val-worst-group", "needs groups"),
        ("train erm --data old.csv", "Name the column to predict with --label"),
        ("train erm --data old.csv --label stat", "Did you mean 'state'?"),
        ("train erm --data old.csv --label marker", "not a class"),
        ("train erm --data old.csv --label state --rename ill well", "only the class 'well'"),
        ("train erm --data old.csv --label state --split time", "needs a --time column"),
        ("train erm --data old.csv --label state --hold-out x", "needs domains"),
        ("train erm --data old.csv --label state --model cnn", "needs images"),
        ("train erm --data old.csv old.csv --label state", "given twice"),
        ("train erm --data colored-digit", "Did you mean 'colored-digits'?"),
        ("train erm --data toy --label y", "does not apply"),
        ("train erm --task Pendulum-v1", "supervised method"),
        ("train sac --data toy", "control method"),
        ("evaluate run --shift blur=1", "'blur' has nothing to act on"),
        ("evaluate run --data new.csv", "has no labels"),
        ("evaluate run --selector equal", "Choose from: disagreement"),
        ("select run", "give --data"),
        ("select run --head 3", "from 0 to 2"),
        ("select run --by-hand", "are for policies"),
        ("predict run --head 0 --data absent.csv", "no file or folder"),
    ],
)
def test_bad_input_exits_with_its_cause(here, capsys, line, message):
    assert cli(f"{line} --out out") == 2
    assert message in capsys.readouterr().err


def test_labels_given_apart_are_renamed_like_the_data():
    source, target = (patients(300, level, seed, classes=(1, 2)) for seed, level in enumerate((1, 0.5)))
    x, y = without(target, "state"), target["state"]
    heads = train("divdis", data=source, target=x, rename={1: 0, 2: 1}, steps=300, **STATE)
    best = np.argmax([np.mean(head.predict(x) + 1 == y) for head in heads])
    assert {smerl.select(heads, data=x, labels=own).index for own in (y, y.__getitem__)} == {best}
    with pytest.warns(UserWarning, match="'wel' is no class"):
        smerl.select(heads, data=x, labels=lambda row: y[row] if row % 2 else "wel")


def test_unnamed_columns_keep_their_places_in_a_file_without_the_label():
    rows = list(zip(SOURCE["state"], SOURCE["marker"], SOURCE["noise"], SOURCE["scanner"], strict=True))
    for name, start in [("all.csv", 0), ("bare.csv", 1)]:
        Path(name).write_text("\n".join(",".join(map(str, row[start:])) for row in rows))
    heads = train(data="all.csv", header=False, label="c1", drop="c4")
    assert (heads.predict_proba("bare.csv") == heads.predict_proba("all.csv")).all()


def test_images_in_other_units_and_a_dataset_with_other_inputs_are_refused():
    x, y = torch.randint(256, (40, 3, 5, 5), dtype=torch.uint8), torch.arange(40) % 2
    heads = train(data=torch.utils.data.TensorDataset(x, y))
    with pytest.raises(InputError, match="as bytes"):
        heads.predict(x / 255)
    with pytest.raises(InputError, match="other data"):
        train(data=torch.utils.data.TensorDataset(255 - x, y))


def test_a_selected_head_states_its_labels_and_is_not_scored_on_them(here, capsys):
    assert cli(f"select run --data {write_table('known.csv', TARGET)} --out chosen") == 0
    assert cli("evaluate chosen --data known.csv --out out") == 2
    assert "chose this head" in capsys.readouterr().err
    assert {r.budget for r in smerl.evaluate("chosen", out="out", progress=False) if r.metric == "works"} == {16}


def test_a_split_column_that_divides_subjects_must_be_asked_for():
    data = SOURCE | {"split": ["train", "train", "val", "test"] * 100, "who": [f"p{n // 20}" for n in range(400)]}
    with pytest.raises(InputError, match="20 subjects are both"):
        train(data=data, subject="who", **STATE)
    assert "flatters" in " ".join(train(data=data, subject="who", split="split", **STATE).summary.notes)


def test_dfr_reports_no_score_from_rows_that_it_fitted():
    rng = np.random.default_rng(0)
    heads = train("dfr", data=(rng.normal(size=(400, 60)), *rng.integers(0, 2, (2, 400))), hidden=(128,))
    assert max(own[0] for name, own in heads.summary.validation.items() if name != "loss") < 0.7


def test_predictions_name_their_lines_when_rows_skip_some():
    train(data=(without(SOURCE, "state") | {"class": SOURCE["noise"]}, SOURCE["state"]), drop=["noise", "scanner"])
    Path("new.csv").write_text("marker,class\n2,0.1\n,\n-2,0.3\n")
    smerl.predict("run", "new.csv", out="out.csv")
    assert [(row["prediction"], row["line"]) for row in read_rows("out.csv")] == [("ill", "2"), ("well", "4")]
