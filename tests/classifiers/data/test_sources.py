"""Labels, groups and `Dataset`s, as Python users hand them over."""

import json
import random
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from samples import metric, train, write_table
from torch.utils.data import Dataset, Subset

import smerl
from smerl import InputError
from smerl.classifiers.data.labels import Names, typed_classes
from smerl.classifiers.data.sources import Reader, concat
from smerl.classifiers.data.spec import DataSpec

X = np.random.default_rng(0).normal(size=(60, 2))
Y, GROUP = (X[:, 0] > 0).astype(int), np.arange(60) % 2
LABELS = [
    np.float32([0.1, 1, 1e-5]),
    np.array([0.0, 1.0, 2.0]),
    np.array([True, False, True]),
    np.uint8([200, 3, 3]),
    np.uint64([2**63 + 1, 3, 4]),
    np.array([b"cat", b"dog", b"1"]),
    np.array(["01", "1", "2.50"]),
    np.array([" <=50K", " >50K", " >50K"]),
    np.array(["2024-01-01", "2024-02-01", "2024-01-01"], "datetime64[ns]"),
    np.array([1, 2, 30], "timedelta64[D]"),
    np.array([date(2024, 1, 1), date(2024, 2, 1), date(2024, 1, 1)]),
    np.array([Decimal("0.1"), Decimal(2), Decimal(2)]),
    np.array([1, "other", 2.5], object),
    torch.tensor([0.5, 1.5, 1.5], requires_grad=True),
    pd.Series([1, 2, 2], dtype="Int8"),
    pd.Series([0.5, 2, 2], dtype="category"),
    pd.cut([0.1, 0.9, 5], [0, 0.5, np.inf]),
    pd.Series(["1", "2", "2"], dtype="string"),
    pd.Series(pd.to_datetime(["2024-01-01", "2024-02-01", "2024-01-01"], utc=True)),
]


def given_back(names):
    return typed_classes(names.values, json.loads(json.dumps(names.label_type)))[names.codes[names.codes >= 0]]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.dtype))
def test_labels_go_back_as_they_came_from_arrays_and_from_columns(labels):
    expected = labels.detach().numpy() if isinstance(labels, torch.Tensor) else np.asarray(labels)
    for source in ((X[:3], labels), (X[:3], expected[:, None]), {"a": X[:3, 0], "label": labels}):
        back = given_back(Reader(DataSpec()).labelled(source).labels)
        assert back.tolist() == expected.tolist()
        assert back.dtype == expected.dtype or expected.dtype == object


@pytest.mark.parametrize(
    ("dtype", "values"), [("Int64", [2**60 + 1, 2]), ("boolean", [True, False]), (str, ["1", "2"])]
)
def test_gaps_in_labels_change_no_type(dtype, values):
    for labels in (pd.Series([*values, None], dtype=dtype), [*values, None]):
        back = given_back(Names.of(labels)).tolist()
        assert (back, type(back[0])) == (values, type(values[0]))


def test_classes_from_text_take_the_type_that_they_spell_and_match_across_types():
    assert typed_classes(["0.5", "1.0"]).tolist() == [0.5, 1.0]
    assert typed_classes(["1.1", "1.10"]).tolist() == ["1.1", "1.10"]
    assert typed_classes(["ill", "1"], Names.of([0, 1]).label_type).tolist() == ["ill", "1"]
    assert Names.of(np.float32([0.1]).astype(float)).among(["2", "0.1"]).codes.tolist() == [1]
    with pytest.raises(InputError, match="one-hot"):
        Names.of(np.eye(3))


def test_a_saved_run_predicts_in_the_type_of_its_labels():
    labels = np.float32([0.1, 2])[Y]
    train(data=(X, labels))
    for predicted in (smerl.load("run").predict(X), smerl.predict("run", X).labels):
        assert predicted.dtype == np.float32
        assert (predicted == labels).mean() > 0.9


def test_groups_count_in_the_parts_that_have_them():
    parts = {"train": slice(30), "val": slice(30, 40), "test": slice(40, 60)}
    arrays = {f"{role}_{part}": x[rows] for part, rows in parts.items() for role, x in (("x", X), ("y", Y))}
    np.savez("rows.npz", **arrays, group_test=GROUP[40:], ids=GROUP)
    notes = " ".join(train(data="rows.npz", steps=2).summary.notes)
    assert "no group_train or group_val" in notes and "ids are not used" in notes
    assert metric(smerl.evaluate(["run"], shifts={}, out="results"), "worst_group_accuracy")


@pytest.mark.parametrize("key", ["groups", "domian", "Domains"])
def test_a_misspelt_array_is_refused(key):
    np.savez("rows.npz", x=X, y=Y, **{key: GROUP})
    with pytest.raises(InputError, match=f"'{key.lower()}' would not be used"):
        Reader(DataSpec()).labelled("rows.npz")


def test_a_source_without_groups_takes_none_from_the_others():
    reader = Reader(DataSpec())
    joined = concat([reader.labelled((X, Y)), reader.labelled((X, Y, GROUP))])
    assert joined.attribute.present() == ["0", "1", "(missing)"]
    assert joined.take(np.arange(60)).groups() is None
    assert reader.notes == ["Data set 1 has no group, so its rows count as missing one."]
    later = Reader(DataSpec(label="y", group="sex"), ["a"])
    later.labelled(write_table("new.csv", {"a": [1], "y": [0], "gender": ["f"]}))
    assert "no column 'sex'" in later.notes[0]


PICTURES = torch.rand(40, 1, 6, 6, generator=torch.Generator().manual_seed(0))


class Compose:
    def __init__(self, *transforms):
        self.transforms = list(transforms)

    def __call__(self, x):
        for transform in self.transforms:
            x = transform(x)
        return x


class RandomCrop(torch.nn.Module):
    def forward(self, x):
        top, left = np.random.randint(3, size=2)
        return x[:, top : top + 4, left : left + 4]


class Pictures(Dataset):
    def __init__(self, transform, augment=False):
        self.transform, self.augment = transform, augment

    def __len__(self):
        return len(PICTURES)

    def __getitem__(self, row):
        return self.transform(PICTURES[row] + (0.1 * torch.randn(6) if self.augment else 0)), row % 2


def centred(x):
    return 4 * x - 2


def read(inputs):
    return inputs.read(range(len(inputs)))


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("dataset", "plain"),
    [
        (Pictures(Compose(lambda x: x.flip(2) if random.random() < 0.1 else x, centred)), centred(PICTURES)),
        (Subset(Pictures(lambda x: x + RNG.normal()), range(9)), PICTURES[:9]),
        (Pictures(torch.nn.Sequential(RandomCrop(), torch.nn.Dropout())), PICTURES[..., 1:5, 1:5]),
        (Pictures(centred, augment=True), centred(PICTURES)),
    ],
)
def test_only_training_rows_are_augmented(dataset, plain):
    examples = Reader(DataSpec()).labelled(dataset)
    assert np.array_equal(read(examples.inputs), plain)
    assert any(not np.array_equal(read(examples.augmented().inputs), plain) for _ in range(5))


@pytest.mark.parametrize("noise", [lambda: torch.randn(6), RNG.normal])
def test_an_augmentation_that_also_rescales_keeps_one_draw_and_says_so(noise):
    reader = Reader(DataSpec())
    inputs = reader.labelled(Pictures(lambda x: centred(x) + 0.1 * noise())).inputs
    assert np.array_equal(read(inputs), read(inputs))
    assert np.allclose(read(inputs), centred(PICTURES), atol=0.6)
    assert "one fixed draw" in reader.notes[0]
