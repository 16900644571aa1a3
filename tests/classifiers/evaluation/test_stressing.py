"""Corruptions, attacks, detectors and abstention, through the commands."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import bars, metric, patients, read_rows, train, write_table
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score
from tiny_studies import study
from torch import nn

import smerl
from smerl import InputError
from smerl.classifiers.data.examples import Arrays, Examples
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.data.splitting.splits import split_world
from smerl.classifiers.detection import prime
from smerl.cli import main
from smerl.studies.running import preview_study


def evaluate(run, **options):
    return smerl.evaluate(run, out="out", overwrite=True, progress=False, **options)


@pytest.fixture(autouse=True)
def no_report(monkeypatch, request):
    if "report" not in request.node.name:
        monkeypatch.setattr("smerl.api.evaluation.write_report", lambda _: None)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Runs on bars, of which a tenth have the wrong label."""
    root, (x, y) = tmp_path_factory.mktemp("bars"), bars(400)
    np.savez(root / "bars.npz", x=x, y=y ^ (np.random.default_rng(0).random(400) < 0.1))
    for method, more in [("erm", {}), ("sd", {}), ("ensemble", {"members": 2})]:
        train(method, root / method, data=root / "bars.npz", model="mlp", **more)
    return root


def test_the_report_has_stresses_detectors_mistakes_and_saliency_side_by_side(saved, capsys):
    line = "--shift blur=1,5 --shift pgd=0.4 --detect --outliers uniform-noise --show-examples --out out"
    assert main(["evaluate", str(saved / "erm"), str(saved / "sd"), *line.split()]) == 0
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text(encoding="utf-8")
    assert all(words in printed and words in page for words in ("Finding outliers", "Calibration", "pgd 0.4", "vim"))
    for title in ("Saliency side by side", "surest mistakes: pgd 0.4", "Reliability, held-out rows", "Abstaining"):
        assert title in page


def test_every_corruption_and_attack_is_a_sweep_whose_level_0_is_the_held_out_rows(saved):
    attacks = {"fgsm": 0.5, "pgd": 0.5, "square": 0.5, "fgsm-l2": 4, "pgd-l2": 4, "patch": 0.9}
    options = {"square": {"queries": 100}, "patch": {"steps": 30, "target": 1}, "pgd": {"restarts": 2, "steps": 10}}
    shifts = {"corruptions": [0, 5]} | {name: [0, level] for name, level in attacks.items()}
    rows = evaluate(saved / "erm", shifts=shifts, shift_options=options)
    [clean] = metric(rows, "accuracy").values()
    corruptions = ["noise", "blur", "contrast", "brightness", "pixelate", "jpeg", "rotate", "translate"]
    assert {metric(rows, "accuracy", name)[0] for name in [*corruptions, *attacks]} == {clean}
    assert all(metric(rows, "accuracy", name)[attacks[name]] < 0.1 for name in attacks.keys() - {"patch"})
    assert metric(rows, "target_hit_rate", "patch")[0.9] > 0.9
    assert rows == evaluate(saved / "erm", shifts=shifts, shift_options=options)


def test_each_head_meets_its_own_attack_which_is_stronger_than_a_transferred_one(saved):
    own = evaluate(saved / "ensemble", shifts={"pgd": 0.15})
    passed = evaluate(saved / "ensemble", shifts={"pgd": 0.15}, shift_options={"pgd": {"source": str(saved / "erm")}})
    assert metric(own, "accuracy", "pgd")[0.15] < metric(passed, "accuracy", "pgd")[0.15] < metric(own, "accuracy")[0]
    train(data="toy")
    with pytest.raises(InputError, match="cannot be transferred"):
        evaluate(saved / "erm", shifts={"pgd": 0.1}, shift_options={"pgd": {"source": "run"}})


class Threshold(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = nn.Linear(2, 2)
        self.last.load_state_dict({"weight": torch.tensor([[0, 0], [100.0, -50]]), "bias": torch.zeros(2)})

    def forward(self, x):
        return self.last(x)


def test_a_users_own_module_is_attacked_in_its_inputs_units_and_left_as_it_was():
    x, model = np.random.default_rng(0).normal(0, 10, (600, 2)), Threshold()
    data = x, (x @ [2, -1] > 0).astype(int)
    shifts, options = {"pgd": 2, "square": 2, "pgd-l2": 2}, {"pgd-l2": {"step_size": 1}}
    rows = evaluate(model, data=data, shifts=shifts, shift_options=options, outliers=x + 300)
    scored = split_world(Examples(Arrays.of(x)), 0, unlabelled=True)[1].score.inputs.rows
    for name, reach in [("pgd", 6), ("square", 6), ("pgd-l2", 2 * 5**0.5)]:
        assert metric(rows, "accuracy", name) == pytest.approx({2: np.mean(abs(x[scored] @ [2, -1]) > reach)})
    assert model.training and model.last.weight.requires_grad
    with pytest.raises(InputError, match="returns probabilities"):
        evaluate(nn.Sequential(model, nn.Softmax(1)), data=data)
    with pytest.raises(InputError, match="classes_"):
        evaluate(model, data=(x, np.where(data[1], "up", "down")))
    model.classes_ = ["up", "down"]
    assert metric(evaluate(nn.Sequential(model), data=data), "accuracy") == {0: 1}
    assert metric(evaluate(model, data=(x, np.where(data[1], "up", "down"))), "accuracy") == {0: 0}


class InPlace(Threshold):
    def forward(self, x):
        return self.last(x.mul_(2)).log_softmax(1)


class Opaque(Threshold):
    @torch.no_grad()
    def forward(self, x):
        return self.last(2 * x)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_module_may_work_in_place_be_scripted_or_give_no_gradient():
    x = np.random.default_rng(0).normal(0, 10, (200, 2)).astype(np.float32)
    options = {"data": (x, (x @ [2, -1] > 0).astype(int)), "shifts": {"square": 2}}
    expected = metric(evaluate(Threshold(), **options), "accuracy", "square")
    for model in (InPlace(), Opaque(), torch.jit.script(Threshold())):
        assert metric(evaluate(model, **options), "accuracy", "square") == expected
    with pytest.raises(InputError, match="pgd needs gradients"):
        evaluate(Opaque(), **options | {"shifts": {"pgd": 1}})


def test_a_module_is_named_on_the_command_line():
    Path("linear_classifier.py").write_text(
        "from torch import nn\ndef model(): return nn.Sequential(nn.Flatten(), nn.Linear(64, 2))"
    )
    np.savez("test.npz", **dict(zip("xy", bars(), strict=True)))
    assert main(["evaluate", "linear_classifier:model", "--data", "test.npz", "--shift", "jpeg=2", "--out", "out"]) == 0
    assert {row["shift"] for row in read_rows("out/results.csv")} == {"none", "jpeg"}


def test_detectors_agree_with_scikit_learn_and_find_noise(saved):
    noise = np.random.default_rng(0).integers(256, size=(80, 1, 8, 8), dtype=np.uint8)
    rows, heads = evaluate(saved / "ensemble", detect="all", outliers=noise), smerl.load(saved / "ensemble")
    test = DataRequest(saved / "bars.npz", {}).load()[0].test.inputs
    x = torch.tensor(np.concatenate([test.read(range(len(test))), noise])) / 255
    energies = -logsumexp(heads.network(x).detach().numpy(), -1)
    expected = np.mean([roc_auc_score(np.arange(len(x)) >= len(test), own) for own in energies])
    assert metric(rows, "outliers/energy/data/auroc") == pytest.approx({0: expected})
    for name in ("vim", "likelihood-ratio", "disagreement"):
        assert metric(rows, f"outliers/{name}/data/auroc")[0] > 0.8
    with pytest.raises(InputError, match="needs an ensemble"):
        evaluate(saved / "erm", detect="disagreement")


def test_outlier_exposure_is_unsure_of_outliers_and_is_not_scored_on_those_it_saw(saved):
    train("outlier-exposure", data=saved / "bars.npz", model="mlp", exposure="uniform-noise", checkpoint="last")
    other = np.random.default_rng(1).integers(40, 220, size=(80, 1, 8, 8), dtype=np.uint8)
    assert smerl.load("run").predict_proba(other).max(1).mean() < 0.6
    with pytest.raises(InputError, match="trained against uniform-noise"):
        evaluate("run", outliers="uniform-noise")
    with pytest.raises(InputError, match="cannot be its outliers"):
        train("outlier-exposure", "other", data="framed-cifar", exposure="cifar10")


def test_a_tables_rows_are_read_again_only_if_they_are_the_same():
    train(data=write_table("old.csv", patients(400)), label="state", drop=("scanner",))
    rows = evaluate("run", shifts={"noise": 5, "missing": 5, "fgsm": 1})
    assert all(0.2 < x < 0.9 for name in ("noise", "missing", "fgsm") for x in metric(rows, "accuracy", name).values())
    with pytest.raises(InputError, match=r"nothing to act on.*noise, missing"):
        evaluate("run", shifts={"blur": 1})
    Path("old.csv").rename("moved.csv")
    with pytest.raises(InputError, match="--trained-on"):
        evaluate("run", shifts={"noise": 5})
    assert metric(evaluate("run", shifts={"noise": 5}, trained_on="moved.csv"), "accuracy", "noise") == metric(
        rows, "accuracy", "noise"
    )
    with pytest.raises(InputError, match="not what run was trained on"):
        evaluate("run", shifts={"noise": 5}, trained_on=write_table("new.csv", patients(400, seed=1)))
    assert metric(evaluate("run", shifts={"noise": 5}, data="new.csv"), "accuracy", "new+noise")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shifts": {"blur": 6}}, "from 0 to 5"),
        ({"shifts": {"blurr": 1}}, "Did you mean 'blur'"),
        ({"shifts": {"pgd": -1}}, "A level of pgd"),
        ({"shifts": {"pgd": 1}, "shift_options": {"pgd": {"step": 1}}}, "Did you mean 'steps'"),
        ({"shifts": {"pgd": 1}, "shift_options": {"pgd": {"target": 7}}}, "Unknown class '7'"),
        ({"shift_options": {"pgd": {"steps": 1}}}, "not asked for"),
        ({"detect": "vin"}, "Did you mean 'vim'"),
        ({"outliers": "kmnit"}, "Did you mean 'kmnist'"),
        ({"outliers": np.zeros((5, 3))}, "takes inputs of shape"),
        ({"detect": "prime"}, "needs --attributes"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(saved, options, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(saved / "erm", **options)
    assert not Path("out").exists()


def test_predictions_are_calibrated_and_abstain_to_reach_an_accuracy():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9000, 20))
    y = (2 * x[:, 0] + rng.logistic(size=9000) > 0).astype(int)
    train(data=(x[:2000], y[:2000]), validation_share=0.45, steps=600, hidden=(64,), checkpoint="last")
    found = smerl.predict("run", x[2000:], abstain=0.85, out="out.csv")
    right = found.labels == y[2000:]
    assert abs(found.confidence.mean() - right.mean()) < 0.04 < found.probabilities.max(1).mean() - right.mean()
    assert right[~found.abstained].mean() == pytest.approx(0.85, abs=0.04) != right.mean()
    lines = read_rows("out.csv")
    assert (
        [not line["prediction"] for line in lines]
        == [line["abstained"] == "yes" for line in lines]
        == [*found.abstained]
    )


def test_predict_says_how_unfamiliar_a_row_is(saved):
    np.save(
        "new.npy",
        np.r_[bars(10, seed=5)[0], np.random.default_rng(0).integers(256, size=(10, 1, 8, 8), dtype=np.uint8)],
    )
    assert main(["predict", str(saved / "erm"), "--data", "new.npy", "--detector", "vim", "--out", "out.csv"]) == 0
    suspicion = [float(line["suspicion"]) for line in read_rows("out.csv")]
    assert np.mean(suspicion[:10]) < 0.8 < 0.9 < np.mean(suspicion[10:])


WORDS = "Class;Attribute\n0;Level stripe\n0;wide\n\n1;upright stripe\n1;tall\n"


def test_prime_finds_the_mistakes_that_its_judge_does_not_share_and_explains_them(monkeypatch):
    monkeypatch.setattr(prime, "embed", lambda texts, _: torch.eye(len(texts)))
    Path("words.csv").write_text(WORDS)
    data, new = bars(200), bars(20, seed=1)
    train(data=data, steps=1, learning_rate=0)  # it knows nothing, and the judge learns the bars
    rows = evaluate("run", attributes="words.csv", trained_on=data)
    assert metric(rows, "mistakes/prime/auroc")[0] > 0.95
    found = smerl.predict("run", new[0], attributes="words.csv", trained_on=data)
    assert [bool(text) for text in found.explanations] == [*(found.labels != new[1])]
    expected = [{"level stripe", "wide"}, {"upright stripe", "tall"}]
    for text, label in ((text, label) for text, label in zip(found.explanations, new[1], strict=True) if text):
        assert {*text.removeprefix(f"looks like {label}: ").split("; ")} <= expected[label]
    Path("words.csv").write_text(WORDS.partition("\n\n")[0])
    with pytest.raises(InputError, match="no attribute for the class '1'"):
        evaluate("run", attributes="words.csv", trained_on=data)


@pytest.mark.usefixtures("without_workers")
def test_a_study_stresses_and_detects_and_redoes_that_when_the_outliers_change(saved):
    np.save("strange.npy", 255 - bars(30)[0])
    text = f'[[experiment]]\ndata = "{saved.as_posix()}/bars.npz"\nmethods = ["erm"]\nshifts = {{ fgsm = 0.1 }}\n'
    path = study(text, start='config = { steps = 10, model = "mlp", hidden = [8] }\noutliers = "strange.npy"\n')
    rows = smerl.run_study(path, out="out", workers=1, progress=False).rows
    assert metric(rows, "outliers/vim/strange/auroc") and metric(rows, "calibration/ece", "fgsm")
    np.save("strange.npy", 255 - bars(31)[0])
    assert [job.split()[0] for job in map(str, preview_study(path, out="out").unfinished)] == ["evaluate"]


DETECTOR_FILE = """
import numpy as np
from smerl.classifiers.detection.detector import Detector

class Low_Logit(Detector):
    def __call__(self, view):
        return -view.logits.max(-1)[0]

class PerClass(Detector):
    def __call__(self, view):
        return view.logits

class Missing(Detector):
    def __call__(self, view):
        return np.full(len(view.raw), np.nan)
"""


@pytest.fixture
def detector_file(monkeypatch):
    Path("own_detectors.py").write_text(DETECTOR_FILE, encoding="utf-8")
    monkeypatch.syspath_prepend(Path.cwd())


def test_a_users_detector_reaches_the_report_and_predictions_like_a_built_in(saved, detector_file, monkeypatch):
    monkeypatch.setattr("smerl.harness.report.drawing.Chart.svg", lambda chart: "")
    names = ["own_detectors:Low_Logit", "max-logit"]
    assert main(["evaluate", str(saved / "erm"), "--detect", *names, "--outliers", "uniform-noise", "--out", "o"]) == 0
    page = Path("o/report.html").read_text(encoding="utf-8")
    mine, built_in = (re.findall(f">{name}</td>(.*)", page) for name in names)
    assert mine == built_in and len(mine) == 2  # mistakes and outliers
    mine, built_in = (smerl.predict(saved / "erm", bars(20)[0], detector=name).suspicion for name in names)
    assert mine.tolist() == built_in.tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [("PerClass", "must return numbers of shape"), ("Missing", "NaN"), ("np", "not a subclass"), ("No", "Cannot load")],
)
def test_a_faulty_detector_is_named(saved, detector_file, name, message):
    with pytest.raises(InputError, match=message):
        evaluate(saved / "erm", detect=f"own_detectors:{name}")
