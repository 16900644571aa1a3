import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smerl import InputError
from smerl.classifiers.data.examples import Arrays, Examples
from smerl.classifiers.data.labels import Names, classes_of
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.splitting.splits import split_parts, split_world

seeds, counts = st.integers(0, 999), st.integers(30, 300)


def split(examples, spec):
    parts = split_parts(examples, spec)
    return [examples.take(np.flatnonzero(parts == part)) for part in range(3)]


def made(seed, count, **columns):
    rng = np.random.default_rng(seed)
    drawn = {name: rng.permutation(np.arange(count) % values) for name, values in ({"label": 3} | columns).items()}
    drawn = {name: values if name == "time" else Names.of(values) for name, values in drawn.items()}
    return Examples(Arrays.of(np.zeros((count, 1))), **drawn)


@given(seeds, counts, st.sampled_from(["random", "subject", "time", "domain"]), st.integers(3, 30))
def test_a_split_uses_every_row_once_and_keeps_its_unit_on_one_side(seed, count, way, units):
    parts = split(made(seed, count, subject=units, time=units, domain=units), DataSpec(split=way, split_seed=seed))
    assert sorted(np.concatenate([part.inputs.rows for part in parts])) == list(range(count))
    if way == "time":
        assert parts[0].time.max() < parts[1].time.min() <= parts[1].time.max() < parts[2].time.min()
    elif way != "random":
        assert sum(len(getattr(part, way).present()) for part in parts) == units


@given(seeds, counts)
def test_a_random_split_gives_each_class_its_share(seed, count):
    examples = made(seed, count)
    for part, share in zip(split(examples, DataSpec(test_share=0.3)), (0.55, 0.15, 0.3), strict=True):
        found = np.bincount(part.labels.codes, minlength=3)
        assert np.abs(found - share * np.bincount(examples.labels.codes)).max() <= 1


def test_a_subject_or_time_column_is_followed_unasked():
    assert sum(len(part.subject.present()) for part in split(made(0, 100, subject=10), DataSpec())) == 10
    assert split(made(0, 100, time=100), DataSpec())[0].time.max() == 69


def test_a_class_of_one_row_trains():
    labels = Names.of(["a", "b"] * 20 + ["rare"])
    for seed in range(30):
        train = split(Examples(Arrays.of(np.zeros((41, 1))), labels), DataSpec(split_seed=seed))[0]
        assert "rare" in train.labels.present()


@given(seeds, counts)
def test_a_world_has_three_disjoint_parts_whatever_its_labels(seed, count):
    (free, world), (other, _) = (split_world(made(own, count), 0, unlabelled=True) for own in (seed, seed + 1))
    assert sorted([*free, *world.probe.inputs.rows, *world.score.inputs.rows]) == list(range(count))
    assert free.tolist() == other.tolist()


def test_too_few_units_are_refused():
    with pytest.raises(InputError, match="3 different subjects or more, and there are 2"):
        split(made(0, 50, subject=2), DataSpec())


def test_spellings_of_one_class_are_joined_under_the_commonest_and_numbers_sort_as_numbers():
    names = Names.of(["Yes", "yes ", "yes", "10", "9", "9.0", "9", "", None, "01", "1"])
    assert names.values == ["01", "1", "9", "10", "yes"]
    assert names.codes.tolist() == [4, 4, 4, 3, 2, 2, 2, -1, -1, 0, 1]


@given(st.lists(st.text("abAB1.0 ", max_size=3), min_size=1, max_size=20))
def test_names_keep_their_rows_when_coded_by_their_own_classes(items):
    names = Names.of(items)
    assert names.among(names.values).codes.tolist() == names.codes.tolist()
    assert Names.concat([names, names]).codes.tolist() == 2 * names.codes.tolist()


@pytest.mark.parametrize(
    ("labels", "confirmed", "message"),
    [
        (["a"] * 9, None, "only the class 'a'"),
        (range(50), None, "not a class"),
        (["NA", "EU"], "NA", "may be a class or a missing label"),
        (["Y", "y", "N"], "y", "one class or two"),
    ],
)
def test_doubtful_labels_are_refused_until_confirmed(labels, confirmed, message):
    names = Names.of(list(labels))
    with pytest.raises(InputError, match=message):
        classes_of(names, [])
    assert confirmed is None or len(classes_of(names, [confirmed])) == len(labels)
