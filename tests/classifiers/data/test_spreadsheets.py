"""Tables as spreadsheets save them, and numbers that read both ways."""

from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smerl import InputError
from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.features import TableFeatures
from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.classifiers.data.parsing.reading import read_table
from smerl.classifiers.data.sources import Reader
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.splitting.sketch import Sketch
from smerl.classifiers.data.table import Table
from smerl.classifiers.evaluation.label_files import ROW, read_answers
from smerl.classifiers.training.preprocessing import Preparation


def table(text, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    return read_table("t.csv")


def workbook(rows, path="t.xlsx"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.create_sheet("Notes").append(["about"])
    book.save(path)
    return path


@settings(max_examples=25)
@given(
    words=st.lists(st.sampled_from(["Zürich", "±", "½", "à", "€5", "µg/m³", "œuf", "x"]), min_size=1, max_size=4),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_the_encodings_of_excel_need_no_flag(words, encoding):
    assert table("n\tword\r\n" + "".join(f"1\t{word}\r\n" for word in words), encoding).cells("word") == words


@pytest.mark.parametrize(
    ("word", "encoding"), [("Москва", "cp1251"), ("Αθήνα", "cp1253"), ("Wrocław", "cp1250"), ("北京", "gbk")]
)
def test_another_encoding_is_refused_until_it_is_named(word, encoding):
    with pytest.raises(InputError, match="--encoding"):
        table(f"n,city\n1,{word}\n", encoding)
    assert read_table("t.csv", ReadOptions(encoding=encoding)).cells("city") == [word]
    table(f"n,city\n1,{word}\n")
    assert read_table("t.csv", ReadOptions(encoding=encoding)).cells("city") == [word]


HEADER, BODY = "name,dose,age,label\n", "a,1.5,30,x\nb,2.5,40,y\nc,2,50,x\nd,4,60,y\n"


@pytest.mark.parametrize(
    "rows",
    [
        f",mg,years,\n{BODY}",
        f"[-],[mg],[y],[-]\n{BODY}",
        f"{BODY}Total,10,180,\n",
        f"{BODY}Total,,,4\n",
        f"{BODY}\nGesamt,10,180,\nAverage,2.5,45,\n",
        f"Total,10,180,\n{BODY}",
        BODY.replace("c,", "North Total,4,70,\nc,") + "South Total,6,110,\nGrand Total,10,180,\n",
    ],
)
def test_units_and_totals_are_not_rows(rows):
    read = table(HEADER + rows)
    assert (read.cells("name"), read.numbers("dose").tolist()) == (list("abcd"), [1.5, 2.5, 2, 4])
    assert "skipped as a row of" in read.notes[-1]


def test_a_last_row_of_sums_needs_no_word():
    assert len(table(f"{HEADER}{BODY * 3},30,540,\n")) == 12


@pytest.mark.parametrize("row", ["Total,3,35,x", "Average,3,45,x", "total knee,,,", "e,unknown,,x", "Total,1.5,31,"])
def test_a_row_that_only_resembles_a_total_or_units_stays(row):
    assert len(table(f"{HEADER}{row}\n{BODY}")) == 5
    assert len(table(f"{HEADER}{BODY}{row}\n")) == 5


def test_serial_dates_are_the_same_dates_to_a_model_and_in_a_copy():
    days = np.arange(40)
    dated = Table.of({"day": [f"{np.datetime64('2024-03-25') + day} 06:00" for day in days], "x": np.sqrt(days)})
    serial = Table.of({"day": 45376.25 + days, "x": np.sqrt(days)})
    features = TableFeatures.fit(dated)
    assert (features.transform(serial)[:] == features.transform(dated)[:]).all()
    assert Sketch.of([Examples(dated)], ["day", "x"]).matches(Examples(serial)).all()


def test_a_sheet_is_chosen_by_name_or_number():
    book = openpyxl.load_workbook(workbook([["a"], [1]]))
    book["Notes"].append([2])
    book.save("t.xlsx")
    assert [read_table("t.xlsx", ReadOptions(sheet=x)).names for x in ("notes", "2", "1")] == [["about"]] * 2 + [["a"]]
    with pytest.raises(InputError, match="sheet 'Note'"):
        read_table("t.xlsx", ReadOptions(sheet="Note"))


def test_a_workbook_keeps_its_numbers_dates_and_rows():
    rows = [
        ["Ward 3"],
        [],
        ["dose", "day", "code", "ok"],
        [1.224, date(2024, 2, 1), "007", True],
        [987, None, 8, False],
    ]
    read = read_table(workbook([*rows, ["#DIV/0!", None, 9, True]]), ReadOptions(decimal=","))
    assert read.take(np.arange(2)).numbers("dose").tolist() == [1.224, 987]
    assert read.times("day")[0] == datetime(2024, 2, 1, tzinfo=UTC).timestamp()
    assert (read.cells("code"), read.cells("ok")) == (["007", "8", "9"], ["True", "False", "True"])
    assert "only sheet 1" in read.notes[-1]
    with pytest.raises(InputError, match="line 6: '#DIV/0!'"):
        read.numbers("dose")


def test_answers_are_read_however_excel_saved_them():
    Path("to-label.csv").write_text(f"{ROW};label\n1;thé\n2;café\n", encoding="cp1252")
    arguments = Path("to-label.csv"), [0, 1], "label", ["café", "thé"], {}
    assert read_answers(*arguments) == {0: 1, 1: 0}
    workbook([[ROW, "label"], [1, "café"], [2, "thé"]], "to-label.xlsx")
    assert read_answers(*arguments) == {0: 0, 1: 1}


def test_repeated_names_can_be_used_or_dropped():
    read = table("a,A,a.1,label,label\n1,2,3,x,x\n")
    assert {name: read.cells(name)[0] for name in read.names[:3]} == {"a": "1", "A.2": "2", "a.1": "3"}
    for drop, left in {(): ["a", "A.2", "a.1"], ("a.2",): ["a", "a.1"], ("a",): ["a.1"]}.items():
        assert Reader(DataSpec(drop=drop)).read("t.csv").inputs.names == left
    assert Table.of(pd.DataFrame([[1, 2]], columns=["a", "a"])).numbers("a.1").tolist() == [2]
    table("a,label,label\n1,x,y\n")
    with pytest.raises(InputError, match=r"--drop 'label\.1'"):
        Reader(DataSpec()).read("t.csv")


@pytest.mark.parametrize("text", ["a\tb\n1.224\t5\n", "a|b\n1.224|5\n", "a,b\n1.224,5\n987,5\n", "a\n1.224\n1500\n"])
def test_a_number_that_may_be_a_thousand_times_larger_is_refused(text):
    with pytest.raises(InputError, match=r"line 2: '1\.224'.*--decimal"):
        table(text).numbers("a")


@pytest.mark.parametrize("rest", ["", "45.678,5\n0,5\n", "2,5\n-999,5\n", "987,0.5\n"])
def test_three_decimals_between_commas_need_no_flag(rest):
    assert table(f"a,b\n1.224,5\n{rest}").numbers("a")[0] == 1.224
    assert Table.of({"a": [1.224, 987, None]}).numbers("a")[0] == 1.224


@pytest.mark.parametrize(
    ("trained_on", "text", "value"),
    [
        ([950, 1800, 1320], "a,b\n1.224,5\n", 1224),
        ([950, 1800, 1320], "a;b\n1,224;5\n", 1224),
        ([3, 1800, 40], "a\tb\n1.224\t5\n", 1224),
        ([0.5, 1.75, 2.5], "a\tb\n1.224\t5\n", 1.224),
        ([0.5, 1.75, 2.5], "a;b\n1,224;5\n", 1.224),
        ([0.5, 1800.25, 40], "a,b\n1.224,5\n", 1.224),
        ([3, 900, 40], 'a,b\n"12,224",5\n', 12224),
        ([3, 1800, 40], "a,b\n1.224,5\n", None),
    ],
)
def test_what_training_saw_settles_a_lone_number(trained_on, text, value):
    fitted = Preparation.fit(Table.of({"a": trained_on}), DataSpec(), TrainConfig())
    preparation = Preparation.from_json(fitted.to_json(), TrainConfig())
    if value is None:
        with pytest.raises(InputError, match="--decimal"):
            preparation.transform(table(text))
    else:
        assert preparation.transform(table(text))[:].equal(preparation.transform(Table.of({"a": [value]}))[:])
