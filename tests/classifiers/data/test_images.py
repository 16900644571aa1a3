from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import photos, picture, read_rows, train, weights, write_table

import smerl
from smerl import InputError
from smerl.classifiers.data.images.files import ImageFiles, image_column
from smerl.classifiers.data.parsing.reading import read_table
from smerl.classifiers.training import preprocessing as preparation


def test_a_folder_for_each_class_goes_to_predictions_by_file():
    photos()
    Path("photos/day/.DS_Store").touch()
    Path("photos/notes.txt").touch()
    assert train(data="photos").summary.notes == ["1 files in photos are not images."]
    picture("new/b.png", 1, size=(40, 40))
    picture("new/a.png", 0)
    smerl.predict("run", "new", out="out.csv")
    assert [(row["prediction"], Path(row["image"]).name) for row in read_rows("out.csv")] == [
        ("night", "a.png"),
        ("day", "b.png"),
    ]


def test_streaming_gives_the_same_weights_and_never_holds_all_images(monkeypatch):
    held = train(data=photos(count=60), out="held", batch_size=4)
    monkeypatch.setattr(preparation, "MEMORY_LIMIT", 0)
    assert weights(train(data="photos", batch_size=4)).equal(weights(held))
    assert not hasattr(held.preparation.transform(ImageFiles.of(["absent.png"])), "values")


@pytest.mark.parametrize("limit", [0, 2**29])
def test_a_corrupt_image_is_named_before_training_starts(limit, monkeypatch):
    monkeypatch.setattr(preparation, "MEMORY_LIMIT", limit)
    for number in range(0, 20, 3):  # in any part of the split
        path = Path(photos(f"set{number}"), "day", f"{number}.png")
        path.write_bytes(path.read_bytes()[:60])
        with pytest.raises(InputError, match=f"Cannot read the image .*{number}.png"):
            train(data=f"set{number}")
        assert not Path("run/checkpoint.safetensors").exists()


def birds():
    for number in range(40):
        picture(f"birds/{number % 3}.Gull/{number}.jpg", number % 2, number)
    return {
        "img_id": list(range(40)),
        "img_filename": [f"{n % 3}.Gull/{n}.jpg" for n in range(40)],
        "y": [n % 2 for n in range(40)],
        "split": [0] * 20 + [1] * 8 + [2] * 12,
        "place": [n // 2 % 2 for n in range(40)],
        "place_filename": [f"/o/ocean/{n}.jpg" for n in range(40)],
    }


def test_waterbirds_layout_needs_only_the_group():
    write_table("birds/metadata.csv", birds())
    heads = train("group-dro", data="birds", group="place")
    assert heads.summary.rows == {"training": 20, "validation": 8, "test": 12}
    assert heads.predict("birds").tolist() == [0, 1] * 20


def test_paths_can_be_made_of_columns_as_in_wilds():
    columns = birds() | {"kind": [n % 3 for n in range(40)]}
    table = write_table("birds/meta.csv", {name: columns[name] for name in ("img_id", "kind", "y")})
    assert train(data=table, image="{kind}.Gull/{img_id}.jpg").predict(table).tolist() == [0, 1] * 20


def split_photos():
    photos("set/train")
    for number in range(100, 106):
        picture(f"set/test/{'day' if number % 2 else 'night'}/{number}.png", number % 2, number)


def test_train_and_test_folders_are_the_split():
    split_photos()
    heads = train(data="set")
    assert (heads.names, heads.summary.rows["test"]) == (["day", "night"], 6)


def test_images_to_label_are_listed_by_path_and_can_be_trained_on():
    for number in range(8):
        picture(f"new/{number}.png", number % 2, number)
    train("divdis", data=photos(), target="new")
    with pytest.raises(InputError, match=r"4 rows in .* need a label"):
        smerl.select("run", data="new", budget=4, out="chosen")
    rows = read_rows("chosen/to-label.csv")
    answers = {name: [row[name] for row in rows] for name in rows[0]}
    answers["label"] = ["day" if int(Path(path).stem) % 2 else "night" for path in answers["image"]]
    write_table("chosen/to-label.csv", answers)
    assert max(smerl.select("run", data="new", budget=4, out="chosen").evidence.means) == 1
    assert train("erm-labels", "more", data="photos", labelled="chosen/to-label.csv").summary.rows["labelled"] == 4


def test_deep_transparent_and_turned_images_read_as_they_look():
    Image.fromarray(np.full((2, 2), 0x8000, np.uint16)).save("deep.png")
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save("clear.png")
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(np.uint8([[0, 0], [0, 255]])).save("turned.png", exif=exif)
    pixels = ImageFiles.of(["deep.png", "clear.png", "turned.png"]).read([0, 1, 2], (3, 2, 2))
    assert pixels[:, 0].reshape(3, 4).tolist() == [[128] * 4, [255] * 4, [255, 0, 0, 0]]


def test_folders_are_not_mistaken_for_classes_or_for_new_data():
    split_photos()
    for number in range(200, 240):
        picture(f"new/{'monday' if number % 2 else 'tuesday'}/{number}.png", number % 2, number)
    picture("set/preview.png", 0)
    with pytest.raises(InputError, match=r"preview\.png lies outside"):
        train(data="set")
    Path("set/preview.png").unlink()
    train("divdis", data="set", target="new")
    with pytest.raises(InputError, match=r"16 rows in .* need a label"):
        smerl.select("run", data="new", out="chosen")
    with pytest.raises(InputError, match="was trained from train"):
        smerl.evaluate("run", data="set/train", out="out")


def test_looking_for_image_paths_keeps_no_column_in_memory():
    table = read_table(write_table("wide.csv", {"a": range(50), "b": ["x"] * 50}))
    assert image_column(table, Path()) is None
    assert not table._sheets[0]._spellings
