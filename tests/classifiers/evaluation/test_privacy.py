"""Marked values are planted in the data, and every byte of every file that smerl writes is searched for them."""

import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import bars, train, write_table

import smerl
from smerl import InputError
from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.privacy import pseudonymised
from smerl.harness.panels import ExamplesPanel, ImportancePanel, panel_to_json, shareable_panels
from smerl.runs.files import read_arrays, write_arrays
from smerl.runs.upgrades import without_quoted_cells

MARK = "zqx"
STORED = Path(__file__).parents[2] / "stored/format1-supervised"


def written(*places):
    """The bytes of all files there, with the figures that a report embeds decoded."""
    paths = [path for place in map(Path, places) for path in (place, *place.rglob("*")) if path.is_file()]
    content = b"\n".join(path.read_bytes() for path in paths)
    return content + b"\n".join(map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content)))


def marks_in(*places):
    return set(re.findall(MARK.encode() + rb"[a-z]+_", written(*places).lower()))


def numbers_in(content, values):
    spellings = [(repr(x).encode(), np.float64(x).tobytes(), np.float32(x).tobytes()) for x in map(float, values)]
    return [own[0] for own in spellings if any(spelling in content for spelling in own)]


def visits(count=480, seed=0):
    """Eight visits a patient. Each marked value is in a few rows, or in many rows of one patient."""
    rng, rows = np.random.default_rng(seed), range(count)
    return {
        "patient": [f"{MARK}subject_{row // 24 if row < 48 else row // 8}" for row in rows],
        "email": [
            f"{MARK}mail_{row // 24 if row < 48 else row // 8}@example.org" if row < 240 else "none" for row in rows
        ],
        "town": [f"{MARK}town_{row}" if row % 9 == 0 else "Oslo" for row in rows],
        "ward": [f"{MARK}ward_{row // 4}" if row % 40 < 4 else "general" for row in rows],
        "site": [f"{MARK}site_{row // 3}" if row % 60 < 3 else "north" for row in rows],
        "remark": [
            f"seen by the nurse {MARK}word_{row // 24 if row < 48 else row // 3} on day {row % 7}" for row in rows
        ],
        "dose": rng.normal(50, 10, count).tolist(),
        "label": rng.choice(["ill", "well"], count).tolist(),
    }


ROLES = {"subject": "patient", "group": "ward", "domain": "site", "steps": 10}


def test_no_file_holds_a_rare_value_of_a_table():
    write_table("visits.csv", columns := visits())
    other = visits(90, seed=1)
    other["label"][::15] = [f"{MARK}label_{row}" for row in range(6)]
    other["patient"] = [f"{name}b" for name in other["patient"]]
    write_table("other.csv", other)
    Path("visits.csv").write_text(f"Prepared for {MARK}title_\n" + Path("visits.csv").read_text())
    model = train(data="visits.csv", text=["remark"], **ROLES)
    smerl.evaluate("run", data="other.csv", out="results", progress=False)
    train(out="plain", data="visits.csv", drop=["remark"], **ROLES)
    smerl.export("plain", out="model.onnx")
    assert {"email", "town", "remark"} <= set(model.preparation.columns)
    assert b"oslo" in written("model.onnx") and b"ill / general" in written("results")
    assert marks_in("run", "plain", "results", "model.onnx") == set()
    assert numbers_in(written("run", "plain", "results", "model.onnx"), columns["dose"]) == []

    train(out="asked", data="visits.csv", text=["remark"], keep_rare_values=True, **ROLES)
    assert {b"zqxmail_", b"zqxword_"} <= marks_in("asked")
    assert numbers_in(written("asked"), columns["dose"])


def test_no_file_holds_a_row_or_label_of_a_regression_with_anchors():
    x = np.random.default_rng(0).normal(size=(120, 3)).astype(np.float32)
    y = x @ [1.0, 2.0, 3.0]
    model = train("delta-uq", data=(x, y), regression=True, raw_inputs=True, anchors=3, steps=10)
    smerl.evaluate("run", out="results", progress=False)
    assert numbers_in(written("run", "results"), [*x.ravel(), *y, *(y - model.units[0]) / model.units[1]]) == []
    assert torch.cdist(model.network.members[0].trunk.anchors, torch.tensor(x)).min() > 0.01


def test_images_and_their_names_are_shown_only_when_asked_for():
    for number, image in enumerate(bars(40)[0]):  # the folders say nothing of the images, so there are mistakes
        (folder := Path("scans", "ab"[number // 20])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / f"{MARK}file_{number}.png")
    Path(f"scans/{MARK}stray_.txt").touch()
    train(data="scans", steps=2)
    smerl.evaluate("run", shifts={"noise": 5}, out="results", progress=False)
    assert marks_in("run", "results") == set()
    assert b'"images"' not in written("run", "results") and b"<image" not in written("results")

    smerl.evaluate("run", out="shown", show_examples=True, progress=False)
    train(out="asked", data="scans", steps=2, show_examples=True)
    for place in ("shown", "asked"):
        assert b"zqxfile_" in marks_in(place) and b'"images"' in written(place)


def test_sista_keeps_neither_the_target_image_nor_its_likenesses():
    (x, y), target = bars(40), bars(4, seed=1)[0]
    small = {"generator_steps": 1, "tuning_steps": 1, "samples": 16, "adapting_steps": 1, "steps": 2}
    train("sista", data=(x, y), target=target, **small)
    content = written("run")
    assert b'"images": [' not in content
    assert not any((image / np.float32(255)).tobytes() in content for image in target)
    assert not any(
        array.shape[1:] == x.shape[1:] for array in read_arrays(Path("run/checkpoint.safetensors"))[0].values()
    )


def as_released(run):
    """Take the settings that 0.3.0 lacked out of the run's record."""
    record = json.loads((path := Path(run, "run.json")).read_text())
    del record["config"]["show_examples"], record["config"]["keep_rare_values"]
    path.write_text(json.dumps(record))


@pytest.mark.parametrize("data_is_at_hand", [True, False])
def test_the_export_of_a_released_run_leaves_out_rare_levels_and_anchors(data_is_at_hand):
    write_table("visits.csv", {name: visits()[name] for name in ("town", "dose", "label")})
    model = train(data="visits.csv", keep_rare_values=True, anchors=2, steps=10)
    as_released("run")
    if not data_is_at_hand:
        Path("visits.csv").unlink()
    with pytest.warns(UserWarning, match="categories of 'town' are left out"):
        smerl.export("run", out="model.onnx")
    assert marks_in("run") and not marks_in("model.onnx")
    anchors = model.network.members[0].trunk.anchors.numpy()
    stored = map(onnx.numpy_helper.to_array, onnx.load("model.onnx").graph.initializer)
    assert not any(anchors[0].tobytes() in array.tobytes() for array in stored)
    rows = {"dose": np.array([40.0, 60.0]), "town": np.array(["Oslo", f"{MARK}town_9"])}
    [exported] = onnxruntime.InferenceSession("model.onnx").run(None, rows)
    assert exported[0] == pytest.approx(model.predict_proba(rows)[0], abs=1e-5)


def test_a_released_cnn_whose_anchors_are_images_is_not_exported():
    train(data=bars(40), anchors=2, steps=1)
    arrays, notes = read_arrays(path := Path("run/weights.safetensors"))
    write_arrays(path, arrays | {"members.0.trunk.labels": np.ones(2, np.float32)}, notes)
    with pytest.raises(InputError, match="anchors are training rows"):
        smerl.export("run", out="model.onnx")


def test_the_results_of_a_released_run_show_none_of_its_examples_or_words():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    assert b"The words of" in written("heads")
    smerl.evaluate("heads", out="results", progress=False)
    assert b"The words of" not in written("results")


def test_only_panels_that_were_saved_on_request_are_read_back():
    examples = ExamplesPanel(title="Mistakes", images=[], captions=[["a.png", "cat", "dog"]])
    columns = ImportancePanel(title="Columns", features=["age"], values=[[1.0]])
    saved = list(map(panel_to_json, [examples, columns]))
    assert shareable_panels(saved) == [examples, columns]
    assert shareable_panels([{key: x for key, x in own.items() if key != "shareable"} for own in saved]) == [columns]


@pytest.mark.parametrize("cell", ["a@b.org", "O'Neil; Oslo", 'say "it\'s"'])
def test_the_notes_of_released_runs_lose_the_cells_that_they_quote(cell):
    note = "2 rows have a category of 'x' unseen in training{}; treated as missing."
    assert without_quoted_cells(note.format(f", such as {cell!r}")) == note.format("")
    assert without_quoted_cells(f"t.csv, line 1: skipped as a title: {cell!r}.") == "t.csv, line 1: skipped as a title."


def test_a_name_needs_ten_rows_and_three_subjects():
    names = Names(np.repeat([0, 1, 2, 3], [10, 9, 30, 1]), ["common", "nine", "couple", "typed"])
    subjects = Names(np.concatenate([np.arange(19) % 3, np.arange(31) % 2]), ["a", "b", "c"])
    assert pseudonymised(names, keep=["Typed"]).values == ["common", "(rare 2)", "couple", "typed"]
    assert pseudonymised(names, subjects).values == ["common", "(rare 2)", "(rare 3)", "(rare 4)"]
