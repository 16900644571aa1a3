"""Predicting and evaluating under another class mix."""

from pathlib import Path

import numpy as np
import pytest
from samples import FAST, metric, read_rows, without, write_table

import smerl
from smerl import InputError
from smerl.classifiers.evaluation.evaluated_run import open_evaluated_run
from smerl.classifiers.shifts.label_shift.class_priors import corrected_accuracies
from smerl.cli import main
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record


def sightings(shares, count=1500, seed=0):
    """A measurement whose means are two deviations apart, and for each season the share of gulls."""
    rng = np.random.default_rng(seed)
    season = np.resize(list(shares), count)
    gull = rng.random(count) < np.resize(list(shares.values()), count)
    size = (2 * gull + rng.normal(size=count)).round(2)
    return {"size": size.tolist(), "season": season.tolist(), "bird": np.where(gull, "gull", "tern").tolist()}


OLD, NEW = sightings({"summer": 0.1, "winter": 0.9}, 4000), sightings({"summer": 0.1, "winter": 0.9}, seed=1)
WINTER = sightings({"winter": 0.9}, seed=2)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("birds")
    data = write_table(root / "old.csv", OLD)
    smerl.train("erm", data=data, label="bird", drop=["season"], out=root / "run", **FAST | {"batch_size": 256})
    return root / "run"


def accuracy(run, data, **options):
    return np.mean(smerl.predict(run, without(data, "bird"), **options).labels == data["bird"])


@pytest.mark.parametrize("prior", ["em", "confusion", {"gull": 0.9, "tern": 0.1}])
def test_a_prior_gains_under_shift(run, prior):
    assert accuracy(run, WINTER, prior=prior) > 0.91 > 0.88 > accuracy(run, WINTER)


@pytest.mark.parametrize("prior", [None, "old.csv"])
def test_each_context_has_its_own_mix(run, prior):
    prior = prior and run.parent / prior
    assert accuracy(run, NEW, prior=prior, context="Season") > 0.91 > 0.88 > accuracy(run, NEW, prior="em")
    mixes = smerl.predict(run, NEW, prior=prior, context="season").mixes
    assert [mixes["summer"][0], mixes["winter"][0]] == pytest.approx([0.1, 0.9], abs=0.08)


def test_an_estimate_reads_no_label_and_takes_contexts_as_an_array(run):
    named = smerl.predict(run, NEW, context="season")
    apart = smerl.predict(run, {"size": NEW["size"], "bird": NEW["bird"][::-1]}, context=NEW["season"])
    assert (named.probabilities == apart.probabilities).all()


@pytest.mark.parametrize(
    "text",
    [
        "Gull=0.9, tern=.1",
        "gull=90%;tern=0.1",
        "tern=1,gull=9",
        "class,share\ngull,0.9\ntern,0.1\n",
        "Birds in winter\n\nBird;Share\nTERN;0,1\n\ngull;0,9\n",
        ",bird,proportion\n0,gull,0.9\n1,tern,0.1\n",
        "bird,n,percent\ngull,9,90\ntern,1,10\n",
        "id,class,count,share,year\n1,gull,9,0.9,2020\n2,tern,1,0.1,2020\n",
        f"gull=0.9,{' ' * 300}tern=0.1",
        "bird\tcount\ngull\t900\ntern\t100\n",
    ],
)
def test_a_mix_as_people_write_it(run, text):
    Path("mix.csv").write_text(text)
    found = smerl.predict(run, WINTER, prior=text if "=" in text else "mix.csv")
    assert found.mixes[""] == pytest.approx([0.9, 0.1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "gull=0.9"}, "'tern' no shares"),
        ({"prior": "gull=1,tern=1,Gull=2"}, "'gull' 2 shares"),
        ({"prior": "gul=0.9,tern=0.1"}, "gull"),
        ({"prior": "gull=0,9,tern=0,1"}, "decimal points"),
        ({"prior": "gull=-1,tern=2"}, "share of gull"),
        ({"prior": "gull=1,tern=many"}, "CLASS=SHARE"),
        ({"prior": {"gull": 0, "tern": 0}}, "add up to 0"),
        ({"prior": "confusoin"}, "confusion"),
        ({"prior": "uniform", "context": "season"}, "no use for --context"),
        ({"context": "size"}, "count twice"),
        ({"context": "bird"}, "is the label"),
        ({"context": ["a"]}, "and the context 1"),
        ({"prior": "em", "abstain": 0.8}, "--abstain"),
        ({"prior": "class,fraction\ngull,0.9\ntern,0.1"}, "like a summary"),
        ({"prior": ",season,bird,n\n0,a,gull,9\n1,a,tern,1\n2,b,gull,2\n3,b,tern,7"}, "like a summary"),
        ({"prior": "season,bird,n\na,gull,9\na,tern,1\nb,gull,2", "context": "season"}, "like a summary"),
        ({"prior": [0.9, 0.1]}, "not a list"),
        ({"prior": "class,share\ngull,\ntern,0.1"}, "from 0 up"),
        ({"prior": "class,season,share\ngull,summer,1\ntern,summer,1", "context": "season"}, "context 'winter'"),
        ({"prior": "class,season,share\ngull,a,1\ntern,a,1\ngull,b,1\ntern,b,3"}, "2 shares"),
    ],
)
def test_a_bad_mix_is_named(run, options, message):
    if "\n" in str(options.get("prior")):
        Path("mix.csv").write_text(options["prior"])
        options = options | {"prior": "mix.csv"}
    with pytest.raises(InputError, match=message):
        smerl.predict(run, NEW, **options)


def test_labelled_rows_are_counted_as_training_read_them():
    lines = [f"{n % 7}.5;{'unk' if n % 50 == 1 else int(n % 10 > 0)}" for n in range(500)]
    Path("old.txt").write_text("\n".join(lines), encoding="utf-16")
    flags = {"header": False, "label": "c2", "encoding": "utf-16", "missing": ["unk"], "rename": {"0": "1", "1": "0"}}
    smerl.train("erm", data="old.txt", out="run", **flags | FAST)
    assert smerl.predict("run", "old.txt", prior="old.txt").mixes[""] == pytest.approx([0.9, 0.1], abs=0.01)
    Path("mix.csv").write_text("class,share\n0,0.3\n1,0.7")
    assert smerl.predict("run", "old.txt", prior="mix.csv").mixes[""] == pytest.approx([0.3, 0.7])


def test_the_command_writes_corrected_predictions_and_says_the_mix(run, capsys):
    write_table("new.csv", WINTER)
    assert main(["predict", str(run), "--data", "new.csv", "--prior", "gull=1,tern=0", "--out", "p.csv"]) == 0
    assert {(row["prediction"], row["confidence"]) for row in read_rows("p.csv")} == {("gull", "1.0000")}
    assert "gull 100.0%" in capsys.readouterr().out


def test_label_shift_is_neutral_at_1_and_scores_each_correction(run):
    rows = smerl.evaluate(run, shifts={"label-shift": [1, 10]}, out="results", progress=False)
    plain, none, estimated, true = (
        metric(rows, name, "label-shift") for name in ("accuracy", "prior/none", "prior/em", "prior/true")
    )
    assert plain == none and plain[1] == metric(rows, "accuracy")[0]
    assert estimated[10] - none[10] > 0.8 * (true[10] - none[10]) > 0.03
    assert "Correcting for the class mix" in Path("results/report.html").read_text()
    with pytest.raises(InputError, match="level of label-shift"):
        smerl.evaluate(run, shifts={"label-shift": 0}, out="other")


@pytest.mark.parametrize("move", [0.4, -0.7, 1])
def test_a_small_slide_is_not_taken_for_a_new_mix(run, move):
    moved = NEW | {"size": [size + move for size in NEW["size"]]}
    assert accuracy(run, moved, prior="em") == accuracy(run, moved)


@pytest.mark.parametrize("options", [{"prior": "em"}, {"prior": "confusion"}, {"context": "season"}])
def test_rows_whose_feature_has_moved_are_left_as_they_were(run, options):
    moved = NEW | {"size": [size + 2 for size in NEW["size"]]}
    plain, estimated = smerl.predict(run, moved), smerl.predict(run, moved, **options)
    assert (estimated.probabilities == plain.probabilities).all() and (estimated.confidence == plain.confidence).all()
    assert "more than the mix has changed" in estimated.notes[-1]


@pytest.mark.parametrize("move", [0, 2])
def test_the_evaluation_scores_what_predict_does(run, move):
    data = WINTER | {"size": [size + move for size in WINTER["size"]]}
    subject = open_evaluated_run(RunFolder(run), open_record(run, ()))
    examples = subject.heads.reader().labelled(data)
    scores = corrected_accuracies(subject, examples.inputs, examples.labels.among(subject.heads.names).codes)
    assert scores["prior/em"] == pytest.approx([accuracy(run, data, prior="em")])


@pytest.mark.parametrize("text", ["\nmine\n", "\r\nmine", "  \nmine", "prediction\n1\n", "prediction,line,image\n"])
def test_a_file_of_the_users_is_not_taken_for_predictions(run, text):
    Path("mine.csv").write_bytes(text.encode())
    with pytest.raises(InputError, match="--overwrite"):
        smerl.predict(run, NEW, out="mine.csv")
    assert Path("mine.csv").read_bytes() == text.encode()
    for overwrite in (True, False):  # the second time, it holds predictions
        smerl.predict(run, NEW, out="mine.csv", overwrite=overwrite)


def test_no_input_is_replaced_under_any_name(run):
    write_table("new.csv", NEW)
    Path("mix.csv").write_text("class,share\ngull,0.9\ntern,0.1\n")
    Path("link.csv").hardlink_to("new.csv")
    for out in ("new.csv", "link.csv", Path("new.csv").resolve(), "mix.csv", run / "run.json"):
        with pytest.raises(InputError, match="never replaced"):
            smerl.predict(run, "new.csv", prior="mix.csv", out=out, overwrite=True)
