"""Generators as runs, and git, sista and invert on them."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from samples import FAST, metric, patients, photos, read_rows, stop_at, strokes, train, weights, write_table

import smerl
from smerl import InputError
from smerl.classifiers.data.inputs import InMemory
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.generators import one_shot
from smerl.classifiers.method import Batch, Rows, TrainingData
from smerl.classifiers.methods.long_tail.git import Git
from smerl.classifiers.training.models.networks import make_network
from smerl.cli import main
from smerl.studies.executors.executor import Failure
from smerl.studies.planning import plan_study
from smerl.studies.schedule import Schedule
from smerl.studies.studyfile import read_study

DATA = strokes()
SMALL = {"steps": 20, "width": 4, "batch_size": 4, "progress": False, "device": "cpu"}
SISTA = {"target": DATA[0][:1] // 2, "tuning_steps": 3, "samples": 32, "adapting_steps": 20, "validate_every": 10}
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(one_shot, "INVERSION_STEPS", 3)
    monkeypatch.setattr("smerl.runs.fit.CHECKPOINT_SECONDS", -1)


def generator(kind="style-gan", out=None, **settings):
    return smerl.train(kind, out=out or kind, **{"data": DATA} | SMALL | settings)


def state(model):
    return torch.cat([own.flatten() for own in model.state_dict().values()])


@pytest.mark.parametrize("kind", ["style-gan", "translator"])
def test_a_generator_resumes_and_extends_to_the_weights_of_an_unbroken_run(kind):
    with pytest.raises(KeyboardInterrupt):
        generator(kind, progress=stop_at(10))
    with pytest.raises(InputError, match="not finished"):
        smerl.load(kind)
    generator(kind, steps=15)
    assert state(generator(kind)).equal(state(generator(kind, "whole")))
    with pytest.raises(InputError, match="not cut"):
        generator(kind, steps=5)
    assert state(smerl.load(kind)).equal(state(smerl.load("whole")))
    sheet = Path(kind, "samples.png")  # a translator's would show training images
    assert not sheet.exists() if kind == "translator" else Image.open(sheet).width > 80


def test_a_generator_sees_only_training_images_and_no_label():
    problem = DataRequest(DATA, {"split": "random"}).load()[0]
    spoilt = DATA[0].copy()
    spoilt[np.r_[problem.test.inputs.rows, problem.validation.inputs.rows]] = 255
    ours = state(generator("translator", "a", split="random"))
    assert ours.equal(state(generator("translator", "b", data=(spoilt, DATA[1]), split="random")))
    assert ours.equal(state(generator("translator", "c", data=DATA[0][problem.train.inputs.rows])))


def test_the_translator_finds_a_nuisance_that_it_is_never_told():
    translator = generator("translator", nuisance="background", steps=250, width=8, batch_size=16, learning_rate=3e-3)
    torch.manual_seed(0)
    made = translator.translate(torch.tensor(DATA[0][130] / 255).float().expand(64, -1, -1, -1).clamp(min=0.3))[:, 0]
    stroke = torch.tensor(DATA[0][130, 0] > 0)
    assert made[:, ~stroke].mean(1).std() > 0.1 and made[:, stroke].mean() > made[:, ~stroke].mean() + 0.15


def test_git_restyles_half_of_the_small_classes_rows_and_only_late():
    y = torch.tensor(DATA[1])
    rows, config = Rows(InMemory(torch.tensor(DATA[0]), 255), y, y, y, y), Git.Config(steps=10, hidden=(4,))
    data = TrainingData(rows, rows, 3, 3, generator=generator("translator"))
    method = Git(config, data, lambda *size: make_network(config, lambda: (torch.nn.Identity(), [1, 8, 10]), 3, *size))
    batch = Batch(rows, torch.arange(len(y)).repeat(10))
    assert method.inputs(batch).equal(batch.x)
    method.step = 6
    changed = (method.inputs(batch) != batch.x).flatten(1).any(1).float()
    assert changed[batch.y == 0].sum() == 0 and changed[batch.y > 0].mean() == pytest.approx(0.5, abs=0.12)
    method.config = replace(config, small=10)
    assert batch.y[(method.inputs(batch) != batch.x).flatten(1).any(1)].unique().tolist() == [2]


@pytest.mark.parametrize(("loss", "plain"), [("cross-entropy", "drs"), ("focal", "focal"), ("ldam", "ldam")])
def test_git_is_its_loss_but_for_the_styles_and_the_learning_rate(loss, plain, monkeypatch):
    monkeypatch.setattr(f"smerl.classifiers.methods.long_tail.losses.{plain.title()}.resampling_rate", 1.0)
    generator("translator")
    none, some = (train("git", str(x), data=DATA, generator="translator", loss=loss, restyled=x) for x in (0, 0.5))
    assert weights(none).equal(weights(train(plain, data=DATA))) and not weights(some).equal(weights(none))


@pytest.mark.parametrize(("method", "more"), [("git", {}), ("sista", SISTA)])
def test_one_command_trains_the_generator_too_resumes_and_reports_its_pictures(method, more):
    settings = {"data": DATA, "generator_steps": 20, "show_examples": True, **more}
    for step in (10, 40, 60):
        with pytest.raises(KeyboardInterrupt):
            train(method, **settings, progress=stop_at(step + 10 * (step == 60 and method == "sista")))
    assert weights(train(method, **settings)).equal(weights(train(method, "whole", **settings)))
    smerl.evaluate("run", out="results", progress=False)
    assert {"git": "that it flips", "sista": "made from it"}[method] in Path("results/report.html").read_text()


def test_sista_adapts_without_the_source_rows():
    train(out="erm", data=DATA), generator()
    other = DATA[0][::-1] + 1, DATA[1]
    ours, theirs = (
        train("sista", name, data=data, start_from="erm", generator="style-gan", **SISTA)
        for name, data in [("a", DATA), ("b", other)]
    )
    assert weights(ours).equal(weights(theirs)) and ours.summary.step == 20
    assert not weights(ours).equal(weights(smerl.load("erm")))


def test_sista_goes_on_with_the_very_head_or_not_at_all():
    generator()
    settings = SISTA | {"generator": "style-gan", "adapting_pace": 0}
    before, after = train("ldam", "ldam", data=DATA), train("sista", data=DATA, start_from="ldam", **settings)
    assert after.predict_proba(DATA[0]) == pytest.approx(before.predict_proba(DATA[0]))
    train("divdis", "heads", data=DATA, target=DATA[0])
    for start, data, message in [("heads", DATA, "smerl select"), ("ldam", strokes((20, 20)), "other classes")]:
        with pytest.raises(InputError, match=message):
            train("sista", "other", data=data, start_from=start, **settings)


def test_a_generator_takes_tables_of_images_with_or_without_labels():
    paths = sorted(map(str, Path(photos(count=8)).glob("*/*")))
    assert generator(data=write_table("plain.csv", {"file": paths})).shape == [3, 10, 12]
    table = write_table("two.csv", {"file": paths, "mask": paths, "label": [path[7] for path in paths]})
    assert train("git", data=table, drop=["mask"], generator_steps=2).summary.rows["training"] < 16


def test_any_classifier_is_shown_under_a_translators_styles():
    sizes = train(data=DATA, show_examples=True).summary.class_rows
    generator("translator")
    rows = smerl.evaluate("run", translator="translator", trained_on=DATA, out="results", progress=False)
    assert metric(rows, f"by_size/{sizes[0]}/style_kl")[0] > 0
    assert "that it flips" in Path("results/report.html").read_text()


@pytest.mark.usefixtures("without_workers")
def test_a_study_trains_each_generator_once_and_before_all_that_need_it():
    np.savez("strokes.npz", x=DATA[0], y=DATA[1])
    Path("study.toml").write_text("""
        [[experiment]]
        data = "strokes.npz"
        methods = ["sista"]
        decide = "none"
        grid.target_corruption = ["noise=3", "blur=3"]
        config = { generator_steps = 2, tuning_steps = 1, samples = 16, start_from = { method = "erm", steps = 9 } }
    """)
    rows = smerl.run_study("study.toml", out="out", workers=2, progress=False).rows
    records = [json.loads(path.read_text()) for path in Path("out/runs").glob("*/run.json")]
    assert sorted(record["method"] for record in records) == ["erm", "sista", "sista", "style-gan"]
    assert len({row.variant for row in rows}) == 2 and not any("/" in row.variant for row in rows)
    assert not smerl.run_study("study.toml", out="out", progress=False).ran


@pytest.mark.parametrize("failing", ["erm", "style-gan"])
def test_a_job_that_needs_two_runs_is_lost_with_either(failing):
    Path("study.toml").write_text("""
        [[experiment]]
        data = "mnist-usps"
        methods = ["sista"]
        config.start_from = { method = "erm" }
    """)
    queue, schedule = [], Schedule(plan_study(read_study("study.toml"), Path("out")))
    ended = ((job, Failure("no") if job.training.record.method == failing else None) for job in queue)
    schedule.run(SimpleNamespace(submit=queue.append, finished=lambda: ended), lambda name: None)
    assert [job.record.method for job in queue] == ["erm", "style-gan"]
    assert (len(schedule.failures), len(schedule.lost), schedule.unfinished) == (1, 3, set())


def test_generators_are_refused_where_they_would_mislead():
    generator(), generator("translator", split_seed=1), generator("translator", "photos-t", data=photos())
    generator("translator", "whole", data=DATA[0]), train(out="erm", data=DATA)
    for call, message in [
        (lambda: train("git", data=DATA, generator="whole"), "may have seen"),
        (
            lambda: train("git", data="photos", generator=generator("translator", "day", data="photos/day") and "day"),
            "may have seen",
        ),
        (lambda: smerl.evaluate("erm", translator="translator", trained_on=DATA, out="results"), "generator learnt"),
        (lambda: train("git", data=DATA, delay=1), "do nothing"),
        (lambda: train("git", data=DATA, full_batch=True), "full_batch"),
        (lambda: generator(out="other", target=DATA[0]), "no use for --target"),
        (lambda: smerl.invert("style-gan", DATA[0], mask=1), "every pixel"),
        (lambda: train("git", data=DATA, generator="style-gan"), "needs one of translator"),
        (lambda: train("git", data=DATA, generator="translator"), "generator learnt from this data"),
        (lambda: train("git", data=DATA, generator="photos-t"), r"makes images of shape \(3, 10, 12\)"),
        (lambda: train("git", data=patients(), label="state"), "git is for images"),
        (lambda: train("git", data=DATA, loss="hinge"), "cross-entropy"),
        (lambda: train("erm", data=DATA, start_from="style-gan"), "is a run of style-gan"),
        (lambda: generator(out="tiny", data=DATA[0][..., :4]), "sides from 8"),
        (lambda: smerl.evaluate("style-gan", out="results"), "holds a generator"),
        (lambda: smerl.predict("style-gan", DATA[0]), "holds a generator"),
        (lambda: smerl.invert("translator", DATA[0]), "needs one of style-gan"),
        (lambda: smerl.invert("style-gan", DATA[0], mask=0.5, edit="zoom"), "Choose one"),
        (lambda: smerl.invert("style-gan", DATA[0][:3], samples=5), "sampler needs 10"),
        (lambda: smerl.invert("style-gan", DATA[0], mask=2), "mask"),
        (lambda: smerl.invert("style-gan", DATA[0][..., :9]), "shape"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_an_inversion_never_reads_what_a_mask_hides():
    generator()
    hole = np.ones((8, 10), np.uint8)
    hole[2:5, 3:6] = 0
    Image.fromarray(hole).save("hole.png")
    first, second = (
        smerl.invert("style-gan", np.where(hole, DATA[0][:2], fill), mask="hole.png", steps=10, progress=False)
        for fill in np.uint8([0, 255])
    )
    assert (first.images == second.images).all() and (first.psnr != second.psnr).all()


def test_the_commands_from_a_folder_of_pictures(capsys):
    photos(count=6)
    assert main(["train", "style-gan", "--data", "photos/day", "--steps", "2", "--width", "4", "--out", "gan"]) == 0
    invert = ["invert", "gan", "--data", "photos", "--steps", "2", "--out", "made"]
    assert main([*invert, "--samples", "3"]) == 0
    assert len(list(Path("made/samples").iterdir())) == 3 and Image.open("made/samples/00000.png").size == (12, 10)
    assert [Path(row["source"]).parent.name for row in read_rows("made/psnr.csv")] == ["day"] * 6 + ["night"] * 6
    assert main([*invert, "--edit", "zoom"]) == 2 and "another inversion" in capsys.readouterr().err
    Path("made/samples/mine.txt").touch()
    assert main([*invert, "--edit", "zoom", "--overwrite"]) == 0
    assert Image.open("made/images/00011.png").size == (60, 10)
    assert [path.name for path in Path("made/samples").iterdir()] == ["mine.txt"]
    assert main([*invert, "--mask", "0.5", "--overwrite"]) == 0
    assert main([*invert[:-1], "photos"]) == 2 and "holds other files" in capsys.readouterr().err


@CUDA
@pytest.mark.parametrize(("method", "more"), [("git", {}), ("sista", SISTA)])
def test_all_of_it_runs_on_a_gpu(method, more):
    heads = smerl.train(method, data=DATA, out="run", generator_steps=20, **FAST | more | {"device": "cuda"})
    assert weights(heads).isfinite().all()
    for options in [{"edit": "zoom"}, {"mask": 0.5}, {"compress": 0.5}, {"samples": 4}] * (method == "sista"):
        result = smerl.invert("run/generator", DATA[0][:12], steps=3, device="cuda", out=next(iter(options)), **options)
        assert np.isfinite(result.psnr).all()
