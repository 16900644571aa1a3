"""Rows that a run has learnt from are not scored as new, and changed data does not pass for the old."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import bars, picture, train, write_table

import smerl
from smerl import InputError
from smerl.api.evaluation import make_evaluation
from smerl.classifiers.data import request
from smerl.classifiers.data.splitting.layout import NO_REPEATS
from smerl.classifiers.evaluation.evaluated_run import open_evaluated_run
from smerl.classifiers.evaluation.leakage.seen_rows import SEEN_ROWS
from smerl.harness.config import EvaluationConfig
from smerl.runs.folder import RunFolder

QUICK = {"steps": 4}


def noise(count=200, seed=0):
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=count).round(3).tolist() for name in "abcd"}
    return columns | {"label": rng.choice(["x", "y"], count).tolist()}


def rows(columns, numbers):
    return {name: [values[number] for number in numbers] for name, values in columns.items()}


def stacked(*tables):
    return {name: [value for table in tables for value in table[name]] for name in tables[0]}


def job(data, run="run"):
    return make_evaluation(run, EvaluationConfig(data=[data]))


def used(made):
    world = made.datasets["data"].world()
    return len(world.probe) + len(world.score)


def test_a_copy_of_the_training_file_is_refused_in_any_form():
    table = noise()
    train(data=write_table("old.csv", table), **QUICK)
    reordered = dict(reversed(rows(table, range(199, -1, -1)).items())) | {"index": list(range(200))}
    in_float32 = table | {name: np.float32(table[name]) for name in "abcd"}
    relabelled = table | {"label": table["label"][::-1]}
    for _ in ("with the file at hand", "from the stored sketch"):
        for copy in (write_table("copy.csv", reordered), in_float32, relabelled, rows(table, range(40))):
            with pytest.raises(InputError, match="trained or validated on, so it is not new"):
                job(copy)
        assert used(job(noise(300, 1))) == 300
        Path("old.csv").unlink(missing_ok=True)


def test_trained_rows_among_new_ones_are_left_out_for_every_run_that_is_compared():
    first, second = noise(100), noise(100, 1)
    for name, table in (("a", first), ("b", second)):
        train(out=name, data=write_table(f"{name}.csv", table), name="shared", **QUICK)
    jobs = [job(stacked(first, noise(200, 2), second), name) for name in "ab"]
    learnt = [sum(made.heads.summary.rows[part] for part in ("training", "validation")) for made in jobs]
    assert list(map(used, jobs)) == [400 - count for count in learnt]
    assert f"{learnt[0]} of the 400 rows of data" in jobs[0].datasets["data"].notes[0]
    for evaluation in jobs:
        evaluation.align_with(jobs)
    assert list(map(used, jobs)) == [400 - sum(learnt)] * 2


@pytest.mark.parametrize("levels", [2, 6, 20])
def test_rows_that_are_equal_by_chance_are_scored(levels):
    def table(seed):
        a, b = np.random.default_rng(seed).integers(levels, size=(2, 400))
        return {"a": a, "b": b, "twin": 2 * a, "label": (a + b) % 2}

    train(data=table(0), **QUICK)
    assert not RunFolder("run").read_record().data.repeats and used(job(table(1))) == 400
    with pytest.raises(InputError, match="not new"):
        job(rows(table(0), range(399, -1, -1)))


def test_labelled_rows_are_neither_training_rows_nor_scored_later():
    table, few = noise(), noise(40, 1)
    with pytest.raises(InputError, match="Give --labelled rows from elsewhere"):
        train("erm-labels", data=table, labelled=rows(table, range(50)), **QUICK)
    heads = train("erm-labels", data=table, labelled=stacked(few, rows(table, range(20))), **QUICK)
    assert heads.summary.rows["labelled"] == 40
    with pytest.raises(InputError, match="trained on as --labelled"):
        job(rows(few, range(39, -1, -1)))


def test_a_head_is_not_chosen_on_trained_rows_nor_scored_on_those_that_chose_it():
    table, new = noise(), noise(60, 1)
    heads = train("divdis", data=table, target=new, **QUICK)
    with pytest.raises(InputError, match="not new"):
        smerl.select(heads, data=rows(table, range(80)))
    smerl.select("run", out="chosen", data=new)
    for old, message in ((new, "this head was chosen on"), (table, "trained or validated on")):
        with pytest.raises(InputError, match=message):
            job(rows(old, range(50)), "chosen")


def test_a_start_or_generator_that_learnt_from_scored_rows_is_refused():
    x, y = bars(80)
    train(out="start", data=(x[::-1].copy(), y[::-1].copy()), **QUICK)
    with pytest.raises(InputError, match="run to start from learnt from"):
        train(data=(x, y), start_from="start", **QUICK)
    smerl.train("translator", data=x[::-1].copy(), out="maker", steps=2, width=4, batch_size=4, progress=False)
    with pytest.raises(InputError, match="generator learnt from"):
        train("git", data=(x, y), generator="maker", **QUICK)
    train(data=bars(80, 1), start_from="start", **QUICK)
    with pytest.raises(InputError, match="its start or generator learnt from"):
        job((x, y))


def test_new_rows_of_trained_subjects_are_not_new_but_reused_ids_are():
    def visits(seed, labels_seed):
        ill = np.random.default_rng(labels_seed).choice(["x", "y"], 60)
        return noise(240, seed) | {"patient_id": np.arange(240) // 4, "label": ill.repeat(4)}

    train(data=write_table("old.csv", visits(0, 0)), **QUICK)
    with pytest.raises(InputError, match="subjects that the run was trained on"):
        job(visits(1, 0))
    assert used(job(visits(1, 1))) == 240


def pictures(folder="photos"):
    for number in range(30):
        picture(f"{folder}/{'ab'[number % 2]}/{number // 2}.bmp", number % 2, number)
    return folder


def swap_classes(folder="photos"):
    for old, new in ("at", "ba", "tb"):
        Path(folder, old).rename(Path(folder, new))


def test_images_are_known_under_other_names_and_formats_and_as_arrays():
    train(data=pictures(), **QUICK)
    files = sorted(Path("photos").glob("*/*"))
    for number, file in enumerate(files):
        Path("copy", file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).convert("RGBA").save(f"copy/{file.parent.name}/n{number}.png")
    arrays = np.stack([Image.open(file) for file in files]), [file.parent.name for file in files]
    for copy in ("copy", arrays):
        with pytest.raises(InputError, match="not new"):
            job(copy)


def test_other_images_under_the_same_names_are_new():
    train(data=pictures(), **QUICK)
    for number in range(30):
        picture(f"data/{'ab'[number % 2]}/{number // 2}.bmp", number % 2, 100 + number)
    assert used(job("data")) == 30


class Items(torch.utils.data.Dataset):
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row] + torch.randn(2), row % 2


def test_changed_images_or_items_do_not_continue_the_old_run():
    files = sorted(Path(pictures()).glob("*/*"))
    table = write_table("paths.csv", {"path": files, "label": [file.parent.name for file in files]})
    items = Items(torch.randn(450, 2, generator=torch.Generator().manual_seed(0)))
    sources = {"folder": "photos", "table": table, "items": items}
    for _ in range(2):
        for name, source in sources.items():
            train(out=name, data=source, **QUICK)
    picture(files[3], 0, 99)
    items.x[1] += 1
    for name, source in sources.items():
        with pytest.raises(InputError, match="on other data"):
            train(out=name, data=source, **QUICK)
        with pytest.raises(InputError, match="has changed since"):
            open_evaluated_run(RunFolder(name), RunFolder(name).read_record(), source).load()


def as_released(run):
    Path(run, SEEN_ROWS).unlink()
    record = json.loads(Path(run, "run.json").read_text())
    record["data"].pop("contents", None)
    Path(run, "run.json").write_text(json.dumps(record | {"fingerprints": {}}))


def test_a_run_without_a_digest_notices_swapped_classes():
    train(data=pictures(), steps=30)
    as_released("run")
    shutil.copytree("run", "same")
    train(out="same", data="photos", steps=30)
    swap_classes()
    with pytest.raises(InputError, match="images have changed"):
        train(data="photos", steps=30)


def test_a_run_from_before_repeats_were_found_keeps_its_split(monkeypatch):
    data = write_table("old.csv", stacked(*[noise(60)] * 3))
    with monkeypatch.context() as patch:
        patch.setattr(request, "repeats_of", lambda rows: NO_REPEATS)
        patch.setattr(request, "_TABLE_REPEATS", {})
        train(data=data, **QUICK)
    as_released("run")
    old = RunFolder("run").read_record()
    heads = train(data=data, steps=8)
    train(out="new", data=data, **QUICK)
    assert RunFolder("run").read_record().problem == old.problem != RunFolder("new").read_record().problem
    assert any("flatters" in note for note in heads.summary.notes)
    subject = open_evaluated_run(RunFolder("run"), old)
    assert (subject.trial(subject.world(), "none", 0).predicted == subject.stored[0].predicted).all()


def test_a_copy_with_fewer_digits_is_not_new_data():
    def save(name, x, form):
        np.savetxt(name, np.c_[x, x[:, 0] > 0], form, ",", header="a,b,c,label", comments="")
        return name

    old, new = np.random.default_rng(0).normal(size=(2, 300, 3)) * [1, 30, 900]
    smerl.train("erm", data=save("full.csv", old, "%.17g"), out="run", steps=2, progress=False)
    for form in ("%.2f", "%.5g"):
        with pytest.raises(InputError, match="but for rounding"):
            smerl.evaluate("run", data=save("copy.csv", old, form), out="results", progress=False)
    smerl.evaluate("run", data=save("new.csv", new, "%.0f"), out="results", progress=False)
    assert "left out" not in Path("results/details.json").read_text()
