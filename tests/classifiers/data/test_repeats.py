import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smerl import InputError
from smerl.classifiers.data.checksums import row_keys
from smerl.classifiers.data.examples import Arrays, Examples
from smerl.classifiers.data.request import DataRequest
from smerl.classifiers.data.splitting.layout import NO_REPEATS
from smerl.classifiers.data.splitting.sketch import FALSE_MATCH_RATE, Sketch
from smerl.classifiers.data.table import Table
from smerl.classifiers.diagnosis.giveaways import find_giveaways

COUNT = 600


def table(seed=0, **more):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=COUNT) for name in "abc"} | {"label": rng.integers(2, size=COUNT)} | more


def sides(problem):
    worlds = [sweep.world(level) for sweep in problem.shifts.values() for level in sweep.levels]
    parts = [problem.train, problem.validation, problem.test, *(x for own in worlds for x in (own.probe, own.score))]
    return [part.inputs for part in parts]


def disjoint(sets):
    return sum(map(len, sets)) == len(set().union(*sets))


@settings(max_examples=12, deadline=None)
@given(st.integers(0, 999), st.sampled_from([{}, {"time": "row"}, {"domain": "site", "hold_out": "2"}]))
def test_copies_stay_on_one_side_whatever_their_row_numbers(seed, flags):
    rng = np.random.default_rng(seed)
    drawn = rng.integers(COUNT // 2, size=COUNT)
    columns = {name: values[drawn] for name, values in table(seed).items()} | {"row_id": np.arange(COUNT)}
    columns |= {"site": rng.integers(3, size=COUNT)} if "domain" in flags else {}
    problem = DataRequest(columns, flags).load()[0]
    assert disjoint([set(side.numbers("a")) for side in sides(problem)])
    assert any("--split random" in note for note in problem.notes)


def test_copied_images_stay_on_one_side_but_blank_ones_need_not():
    x = np.random.default_rng(0).integers(0, 255, (60, 8, 8), np.uint8).repeat(3, 0)
    x[:60] = 0
    parts = [set(row_keys(side)) for side in sides(DataRequest((x, np.arange(180) // 3 % 2), {}).load()[0])]
    blank = set.intersection(*parts)
    assert len(blank) == 1 and disjoint([part - blank for part in parts])


def test_a_held_out_domain_loses_the_named_subjects_that_train():
    who, site = np.arange(COUNT) // 6, (np.arange(COUNT) >= 400).astype(int)
    flags = {"subject": "who", "domain": "site", "hold_out": "1"}

    def held_out(**columns):
        request = DataRequest(table(**{"who": who, "site": site} | columns), flags)
        world = request.load()[0].shifts["1"].world(1)
        return {int(x.subject.values[code]) for x in (world.probe, world.score) for code in x.subject.codes}

    assert min(held_out(who=np.where(who >= 85, who - 85, who))) > 66
    with pytest.raises(InputError, match="--split subject"):
        held_out(who=who % 33)
    assert held_out(who=who % 67, label=who % 2)  # each site numbers its own: one id has two labels
    flags["split"] = "subject"
    assert held_out(who=who % 33)


def test_a_test_set_of_copies_is_refused():
    x, y = np.random.default_rng(0).normal(size=(50, 4)), np.arange(50) % 2
    with pytest.raises(InputError, match="rows of the test set are copies"):
        DataRequest({"x_train": x, "y_train": y, "x_test": x[:20], "y_test": y[:20]}, {}).load()


@pytest.mark.parametrize("name", ["patient_id", "PatientID", "subject", "customer_no", "user", "id", "recording_id"])
@pytest.mark.parametrize("flags", [{}, {"drop": True}])
def test_a_recurring_id_is_the_subject(name, flags):
    columns = table(**{name: np.arange(COUNT) // 6})
    request = DataRequest(columns, {"drop": [name]} if flags else {})
    problem = request.load()[0]
    assert request.repeats.subject == name and not problem.train.inputs.has(name)
    assert disjoint([set(part.subject.present()) for part in (problem.train, problem.validation, problem.test)])
    assert request.problem_name == DataRequest(columns, {}).problem_name
    assert DataRequest(columns, {"split": "random"}).repeats == NO_REPEATS


@pytest.mark.parametrize("name", ["store_id", "country", "hospital_id", "age", "product_id", "n_patients", "paid"])
def test_a_category_is_no_subject(name):
    values = np.arange(COUNT) // 12
    assert DataRequest(table(**{name: values, "label": values % 2}), {}).repeats == NO_REPEATS


def test_things_that_recur_with_outcomes_of_their_own_are_no_copies():
    product = np.arange(COUNT) % 40
    columns = {name: values if name == "label" else values[product] for name, values in table().items()}
    assert DataRequest(columns, {}).repeats == NO_REPEATS


def test_a_tables_keys_do_not_depend_on_spelling():
    ours = {"n": ["1.50", "", "-0"], "Town": ["Oslo ", "bern", "?"], "day": ["2020-01-31", "2020-02-01", ""]}
    theirs = {"day": ["31.01.2020", "01.02.2020", "NA"], "town": ["OSLO", "Bern", None], "n": [1.5, np.nan, 0]}
    assert row_keys(Table.of(ours)).tolist() == row_keys(Table.of(theirs)).tolist()


def test_a_stored_sketch_cannot_confirm_one_row():
    x = np.random.default_rng(0).normal(size=(21_000, 3))
    sketch = Sketch.of([Examples(Arrays.of(x[:1000]))], None).blurred()
    matched = sketch.matches(Examples(Arrays.of(x)))
    assert matched[:1000].all() and matched[1000:].mean() == pytest.approx(FALSE_MATCH_RATE, rel=0.4)


def named(columns, **flags):
    return [own.columns for own in find_giveaways(DataRequest(columns, flags).load()[0].train)]


def test_columns_that_give_a_class_away_are_named():
    base = table(label=np.arange(COUNT) * 3 // COUNT)
    label, a = base["label"], base["a"]
    for leak in (
        label + np.abs(np.tanh(a)) / 2,
        np.array(["ok", "late", "lost"])[label],
        np.arange(COUNT),
        [f"P{n:04}" for n in range(COUNT)],
        np.where(label == 1, np.nan, a),
        np.where((label == 2) & (a > -1), a, np.nan),
    ):
        assert named(base | {"leak": leak}) == [("leak",)]
    honest = {"strong": label + a / 3, "gaps": np.where(a > 1, np.nan, a), "town": np.arange(COUNT) % 100}
    assert named(base | honest) == []


def test_columns_that_give_a_number_away_are_named():
    base = table()
    a, b = np.exp(base["a"]), np.exp(base["b"])
    for label, leaks in [(a + b, [("a", "b")]), (a * b, [("a", "b")]), (np.log(a), [("a",)])]:
        assert named(base | {"a": a, "b": b, "label": label}, regression=True) == leaks
    assert named(base | {"label": base["a"] + base["b"] + table(1)["a"] / 10}, regression=True) == []
