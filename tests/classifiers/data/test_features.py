import json
import os
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import nn

from smerl.classifiers.data import inputs
from smerl.classifiers.data.features import TableFeatures, text_columns
from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.classifiers.data.parsing.reading import read_table
from smerl.classifiers.data.table import Table
from smerl.errors import InputError

WORDS = ["good", "bad", "film", "plot", "very", "dull", "fine"]


def mixed(rows=60):
    rng = np.random.default_rng(0)
    hours = rng.integers(0, 20_000, rows).tolist()
    return {
        "size": [None if row % 7 == 0 else value for row, value in enumerate(rng.normal(50, 10, rows).tolist())],
        "city": rng.choice(["Lyon", "New York", ""], rows).tolist(),
        "member": rng.choice(["yes", "no"], rows).tolist(),
        "when": [(datetime(2022, 1, 1) + timedelta(hours=hour)).strftime("%d/%m/%Y %H:%M") for hour in hours],
        "review": [" ".join(rng.choice(WORDS, 6)) for _ in range(rows)],
        "reply": [" ".join(rng.choice(WORDS, 4)) if row % 5 else "" for row in range(rows)],
    }


def fit(columns, **named):
    return TableFeatures.fit(Table.of(columns), **named)


def tenfold(columns):
    """So that every value is common enough to be stored."""
    return {name: 10 * values for name, values in columns.items()}


def matrix(features, columns):
    return features.transform(Table.of(columns))[:]


def test_each_kind_is_recognised_and_the_slices_tile_the_features():
    features = fit(mixed())
    kinds = {"size": "number", "when": "date", "city": "category", "member": "category"}
    assert features.kinds == kinds | {"reply": "text", "review": "text"}
    assert sorted(text_columns(Table.of(mixed()))) == features.text_columns == ["reply", "review"]
    places = [place for name in features.columns for place in range(features.width)[features.slices[name]]]
    assert places == list(range(features.width))
    assert features.notes == []


@pytest.mark.parametrize("name", mixed())
def test_a_column_moves_only_its_own_slice(name):
    columns, features = mixed(), fit(mixed())
    changed = (matrix(features, columns) != matrix(features, columns | {name: columns[name][::-1]})).any(0)
    assert 0 < changed[features.slices[name]].sum() == changed.sum()


@given(rows=st.lists(st.integers(-60, 59), max_size=10), part=st.slices(60))
def test_batches_of_the_compact_form_equal_the_expanded_matrix(rows, part):
    table, index = Table.of(mixed()), torch.tensor(rows, dtype=torch.long)
    features = TableFeatures.fit(table)
    whole = features.transform(table)[:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inputs, "EXPAND_UP_TO", 0)
        compact = features.transform(table).to("cpu")
    assert isinstance(compact.data, inputs.Compact)
    assert (compact.shape, compact[index].dtype) == ((60, features.width), torch.float32)
    assert torch.equal(compact[index], whole[index])
    assert np.array_equal(compact[part], whole.numpy()[part])


def test_changing_a_batch_leaves_the_table_alone():
    table = fit(mixed()).transform(Table.of(mixed()))
    table[:5].zero_()
    assert table[:5].any()


def test_a_row_alone_encodes_as_it_does_among_others():
    columns, features = mixed(), fit(mixed())
    whole = matrix(features, columns)
    for row in range(20):  # some have a date that reads both ways, or a column with nothing in it
        alone = {name.upper(): values[row : row + 1] for name, values in reversed(columns.items())} | {"extra": ["x"]}
        assert torch.equal(matrix(features, alone)[0], whole[row])


def test_the_order_of_rows_and_columns_changes_nothing_that_is_learnt():
    assert fit({name: values[::-1] for name, values in reversed(mixed().items())}).to_json() == fit(mixed()).to_json()


def test_only_the_rows_given_are_learnt_from():
    columns = mixed()
    later = {"size": 1e9, "city": "Oslo", "member": "maybe", "when": "2090-01-01", "review": "new", "reply": "new"}
    table = Table.of({name: [*values, later[name]] for name, values in columns.items()})
    assert TableFeatures.fit(table.take(np.arange(60))).to_json() == fit(columns).to_json()


def test_lacking_columns_are_named():
    features, table = fit(mixed()), Table.of(mixed())
    with pytest.raises(InputError, match="column 'city'"):
        features.transform(table.without(["city"]))
    with pytest.raises(InputError, match="lacks 2 columns used in training: 'size', 'city'"):
        features.transform(table.without(["city", "size"]))


def test_no_columns_and_no_rows():
    table = Table.of(mixed())
    assert TableFeatures.fit(table.without(table.names)).transform(table)[:3].shape == (3, 0)
    features = TableFeatures.fit(table)
    assert features.transform(table.take(np.array([])))[:].shape == (0, features.width)


def test_json_restores_the_same_features():
    features = fit(mixed(1200))
    restored = TableFeatures.from_json(json.loads(json.dumps(features.to_json(), allow_nan=False)))
    assert torch.equal(matrix(restored, mixed()), matrix(features, mixed()))
    assert (restored.slices, restored.words) == (features.slices, features.words)


@pytest.mark.parametrize(
    ("place", "damage"),
    [
        (0, {"kind": "pickle"}),
        (0, {"scale": 0}),
        (0, {"centre": float("nan")}),
        (0, {"knots": [2, 1, 3]}),
        (0, {"name": "city"}),
        (1, {"cycles": ["moon"]}),
        (2, {"levels": "abc"}),
        (2, {"levels": []}),
        (4, {"idf": [1.0]}),
    ],
)
def test_damaged_json_is_refused(place, damage):
    content = fit(mixed()).to_json()
    content["columns"][place] |= damage
    with pytest.raises(InputError, match="damaged"):
        TableFeatures.from_json(content)


@given(values=st.lists(st.none() | st.floats(allow_infinity=False), min_size=1), later=st.floats(allow_infinity=False))
def test_features_of_numbers_are_finite_and_bounded(values, later):
    features = TableFeatures.from_json(fit({"x": values * (1500 // len(values) + 1)}).to_json())
    assert (matrix(features, {"x": [*values, later]}).abs() <= 10).all()


def test_an_outlier_does_not_flatten_the_other_values():
    values = np.random.default_rng(0).normal(1e9, 1e7, 200)
    values[0] = 1e15
    scores = matrix(fit({"x": values}), {"x": values})[:, 0]
    assert scores[1:].std() == pytest.approx(1, abs=0.15)
    assert scores[0] == 10


def test_a_missing_number_is_the_median_and_is_flagged():
    assert matrix(fit({"x": [1, 2, 9, None]}), {"x": [2, None]}).tolist() == [[0, 0], [0, 1]]
    table = fit({"x": [1, 2, 9]}).transform(Table.of({"x": ["NA"]}))
    assert table[:].tolist() == [[0]]
    assert "1 row has no 'x'" in table.notes[0]


def test_the_tail_of_a_column_that_is_mostly_zero_is_cut_into_pieces():
    values = np.concatenate([np.zeros(4600), np.random.default_rng(0).uniform(1, 100, 400)])
    pieces = matrix(fit({"x": values}), {"x": [0, 50, 100]})[:, 1:]
    assert pieces.shape[1] >= 6
    assert pieces.mean(1).tolist() == pytest.approx([-1, 0, 1], abs=0.25)


def test_a_stray_word_among_numbers_or_dates_is_refused_by_line():
    Path("t.csv").write_text("doors,day\n2,2024-01-01\n4,2024-01-02\n5more,2024-01-03\n2,soon\n")
    table = read_table("t.csv")
    with pytest.raises(InputError, match=r"t\.csv, line 4: '5more' in column 'doors'.*--categorical"):
        TableFeatures.fit(table)
    with pytest.raises(InputError, match="line 5: 'soon' in column 'day' is not a date"):
        TableFeatures.fit(table, categorical=["Doors"])
    with pytest.raises(InputError, match="row 1: 'many'"):
        matrix(fit({"x": [1, 5, 2]}), {"x": ["many"]})


def test_spellings_of_one_category_or_truth_value_are_one():
    features = fit(
        tenfold({"sex": ["Male", "male ", "Female"], "cp": ["1.0", "1", "2"], "ok": ["yes", "no", "no"]}),
        categorical=["cp"],
    )
    assert features.width == 6
    rows = matrix(features, {"sex": ["MALE", "Male", "male"], "cp": ["01", "1.0", 1], "ok": [True, "Y", 1]})
    assert rows.tolist() == [[1, 0, 0, 1, 0, 1]] * 3


def test_an_unseen_category_is_counted_and_treated_as_missing():
    table = fit({"x": 10 * ["a", "b", "NA"]}).transform(Table.of({"x": ["c", "d", "", "a"]}))
    assert table[:].tolist() == [[1, 0, 0]] * 3 + [[0, 1, 0]]
    assert table.notes == ["2 rows have a category of 'x' unseen in training; treated as missing."]
    assert matrix(fit({"x": 10 * ["a", "b"]}), {"x": ["c"]}).tolist() == [[0, 0]]


def test_rare_categories_share_a_feature_and_the_width_is_capped():
    features = fit({"x": ["common"] * 50 + [f"rare{index}" for index in range(20)]})
    table = features.transform(Table.of({"x": ["common", "rare1", "rare2"]}))
    assert table[:].tolist() == [[1, 0], [0, 1], [0, 1]]
    assert "rare1" not in json.dumps(features.to_json())
    assert matrix(features, {"x": ["unseen", ""]}).tolist() == [[0, 1], [0, 0]]
    assert fit({"x": [f"level{index % 400}" for index in range(4000)]}).width == 257


def test_dates_give_a_trend_and_the_cycles_that_training_went_round():
    days = [datetime(2024, 1, 1) + timedelta(days=day) for day in range(28)]
    rows = matrix(fit({"day": days}), {"day": days})
    assert rows.shape == (28, 3)
    assert (rows[:, 0].diff() > 0).all()
    assert torch.allclose(rows[:7, 1:], rows[7:14, 1:], atol=1e-5)
    assert not torch.allclose(rows[0, 1:], rows[3, 1:], atol=0.1)


@pytest.mark.parametrize(("seen", "meant"), [("25/12/2023", "2024-02-01"), ("12/25/2023", "2024-01-02")])
def test_a_doubtful_date_is_read_in_the_order_of_training(seen, meant):
    features = TableFeatures.from_json(fit({"day": [seen, "03/03/2024"]}).to_json())
    assert torch.equal(matrix(features, {"day": ["01/02/2024"]}), matrix(features, {"day": [meant]}))


def test_text_features_are_scikit_learns_tf_idf():
    features, reference = fit(mixed(), keep_rare=True), TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    expected = reference.fit_transform(mixed()["review"]).toarray()
    assert features.words["review"] == reference.get_feature_names_out().tolist()
    assert np.allclose(matrix(features, mixed())[:, features.slices["review"]], expected, atol=1e-6)


def test_a_rare_word_is_not_stored_and_still_has_a_feature():
    features = fit({"x": [f"the film was word{row // 2}" for row in range(120)]}, text=["x"])
    assert features.words["x"] == ["film", "film was", "the", "the film", "was"]
    first, again, second = matrix(features, {"x": ["word1", "Word1", "word2"]})
    assert first.sum() == 1 and first.equal(again) and not first.equal(second)


def test_no_median_or_knot_is_the_value_of_a_row():
    values = np.random.default_rng(0).lognormal(size=2001)
    [column] = fit({"x": values}).encoders
    assert len(column.knots) == 5 and not np.isin([column.centre, *column.knots], values).any()
    assert column.knots[0] < values.min() and column.knots[-1] > values.max()


def test_free_text_is_told_from_long_labels_paths_and_dates():
    rng = np.random.default_rng(0)
    columns = {
        "degree": ["Some college but no degree", "High school or equivalent"] * 20,
        "path": [f"images/land_birds/bird-{row}.jpg" for row in range(40)],
        "day": [f"March {row % 28 + 1}, 2024 10:{row:02}" for row in range(40)],
        "chinese": ["".join(rng.choice(list("这部电影很好看不"), 12)) for _ in range(40)],
    }
    assert text_columns(Table.of(columns)) == ["chinese"]
    assert fit(columns, text=["degree"]).text_columns == ["chinese", "degree"]


def test_columns_that_say_nothing_are_left_out_with_a_note():
    rng = np.random.default_rng(0)
    columns = {
        "constant": ["a", "A"] * 20,
        "zero": [0] * 40,
        "empty": ["", "NA"] * 20,
        "code": [f"u{row}x" for row in range(40)],
        "instant": list(range(1, 41)),
        "shuffled": rng.permutation(40),
        "CustomerID": rng.integers(0, 10**9, 40),
    }
    features = fit(columns)
    assert features.columns == []
    assert all(repr(name) in " ".join(features.notes) for name in columns)
    assert fit(columns, numeric=["instant"]).columns == ["instant"]


def test_row_numbers_are_noticed_in_a_sample_of_joined_files():
    table = Table.concat([Table.of({"n": range(100)})] * 2).take(np.random.default_rng(0).permutation(200)[:50])
    assert TableFeatures.fit(table).notes == ["Left out 'n': a row number or an id."]


def test_numbers_that_may_be_ids_are_mentioned():
    features = fit({"store_id": [3, 17, 8, 3] * 10, "account": np.random.default_rng(0).integers(0, 10**9, 40)})
    assert features.kinds == {"account": "number", "store_id": "category"}
    assert [note.split("'")[1] for note in features.notes] == ["store_id", "account"]


@pytest.mark.skipif("SMERL_DATA" not in os.environ, reason="SMERL_DATA does not name a folder of public data")
def test_a_plain_network_comes_near_boosting_on_adult():
    table = read_table(Path(os.environ["SMERL_DATA"]) / "adult/adult.data", ReadOptions(header=False))
    train, held = np.split(np.random.default_rng(0).permutation(len(table)), [24_000])
    y = torch.from_numpy(table.spellings("c15")[0])
    x = TableFeatures.fit(table.without(["c15"]).take(train)).transform(table)[:]
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3)
    for rows in torch.from_numpy(train)[torch.randint(len(train), (600, 128))]:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
        optimiser.step()
    boosting = HistGradientBoostingClassifier(random_state=0).fit(x[train].numpy(), y[train].numpy())
    accuracy = (network(x[held]).argmax(1) == y[held]).float().mean()
    assert accuracy > boosting.score(x[held].numpy(), y[held].numpy()) - 0.02
