import csv
import gzip
import io
import os
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from smerl.classifiers.data.parsing import delimited
from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.classifiers.data.parsing.reading import read_table
from smerl.classifiers.data.table import Table
from smerl.errors import InputError

NAN = np.nan
CLEAN = "size,city,label\n1.5,Zürich,yes\n,New York,no\n1234.25,,yes\n"


def read(content, name="t.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(name, ReadOptions(**options))


def cells(table, name):
    codes, texts = table.spellings(name)
    return [texts[code] if code >= 0 else None for code in codes]


def seconds(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp()


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("1234.25", '"1.234,25"'),
    "thousands": CLEAN.replace("1234", '"1,234').replace(".25", '.25"'),
    "spaced thousands and currency": CLEAN.replace("1234.25", "1\u202f234.25 €"),
    "spaces": CLEAN.replace(",", " , "),
    "question marks": CLEAN.replace("\n,", "\n?,").replace(",,", ", ?,"),
    "NA": CLEAN.replace("\n,", "\nNA,"),
    "title": "Survey of cities\n\n" + CLEAN,
    "title with a comma": "Survey, 2024\n" + CLEAN,
    "padded titles": "Survey,,\nExported,2024-01-05,\n,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("no\n", "no\n\n,,\n") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows alone": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "trailing separator in the header alone": CLEAN.replace("label", "label,"),
    "repeated header": CLEAN.replace("no\n", "no\nsize,city,label\n"),
    "capitals": CLEAN.replace("size,city", " SIZE,City "),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(form):
    table = read(SAVED[form])
    assert [name.lower() for name in table.names] == ["size", "city", "label"]
    assert_array_equal(table.numbers("size"), [1.5, NAN, 1234.25])
    assert cells(table, "city") == ["Zürich", "New York", None]
    assert cells(table, "label") == ["yes", "no", "yes"]


def test_every_skipped_line_is_mentioned():
    assert read(CLEAN + "\n").notes == []
    assert read(SAVED["title"]).notes == ["t.csv, line 1: skipped as a title."]
    assert read(SAVED["blank rows"]).notes == ["t.csv: skipped 2 blank rows."]
    assert "repeat" in read(SAVED["repeated header"]).notes[0]


def test_where_counts_titles_blank_lines_and_cells_of_several_lines():
    table = read('Title\n\na,b,c\n1,"x\ny",2\n\n3,z,4\n')
    assert [table.where(row) for row in range(2)] == ["t.csv, line 4", "t.csv, line 7"]
    assert read("x,y\nx,y,z\na,b\n1,2\n", skip=2).where(0) == "t.csv, line 4"


@given(
    rows=st.lists(st.tuples(st.text('ab ,;\t|"\n\x85é', max_size=8), st.floats(-1e9, 1e9)), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, separator, quoting):
    path, text = tmp_path_factory.mktemp("csv") / "t.csv", io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("k", "text", "x"), *((7, *row) for row in rows)])
    table = read(text.getvalue(), path, decimal=".")
    assert cells(table, "text") == [cell.strip() or None for cell, _ in rows]
    assert table.numbers("x").tolist() == [value for _, value in rows]


@given(text=st.text('1a,;\t" \n?.', max_size=30), header=st.booleans())
def test_any_text_gives_a_table_or_an_input_error(tmp_path_factory, text, header):
    try:
        table = read(text, tmp_path_factory.mktemp("csv") / "t.csv", header=header)
    except InputError as error:
        assert "t.csv" in str(error)
    else:
        assert len(table) > 0
        assert all(len(cells(table, name)) == len(table) for name in table.names)


def test_a_file_larger_than_a_block_keeps_its_order_and_a_late_fraction():
    table = read("a,b\n" + "".join(f"{row},x\n" for row in range(30_000)) + "1.5,y\n")
    assert_array_equal(table.numbers("a"), [*range(30_000), 1.5])
    assert table.where(30_000) == "t.csv, line 30002"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n" + "1,2\n" * 20 + "1,2,3\n", "line 22 has 3 cells, but line 1 has 2"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "line 2 has 3 cells"),
        ("a,b,c\n1,2,\n1,5,2,\n3,4,\n", "line 3 has 4 cells"),
        ('a,b,c\n1,2,3\n4,"x,y"\n', "line 3 has 2 cells"),
        ("text\nfoo\nbar\nb\taz\n", "line 4 has 2 cells"),
        ('a,b\n1,"x, y"\n2,"cut, sho', "line 3: a quoted cell does not end"),
        ('text\tlabel\n"good\t1\nso so\t1\nbad"\t0\nfine\t1\n', "line 2: .* --quote none"),
        ("1,2.5,x\n3,4,y\n", "line 1 looks like data.*--no-header"),
        ("a fine film\tpos\ndull\tneg\nfun\tpos\n", "line 1 looks like data"),
        ("a,b\n", "no rows"),
        ("\n \n", "no rows"),
        (b"a,b\n1,\x81\n", "not UTF-8.*--encoding"),
        (b"a\0,\0b\0\n\0", "NUL.*--encoding"),
        (b"PK\x03\x04", "Save the table as CSV"),
    ],
)
def test_a_faulty_file_is_refused_by_line_or_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_limits_are_named(monkeypatch):
    with pytest.raises(InputError, match="20,000 columns"):
        read("x," * 30_000 + "\n")
    assert len(cells(read(f"a,b\n1,{'x' * 500_000}\n"), "b")[0]) == 500_000
    monkeypatch.setattr(delimited, "MAX_LINE", 1000)
    with pytest.raises(InputError, match="line 2 is over the limit of 1,000"):
        read(f"a,b\n1,{'x' * 2000}\n")


def test_stray_quotes_swallow_no_rows():
    table = read('"Best film ever\t1\nA 5" screen\t0\n"Dull" is the word\t0\n', header=False)
    assert cells(table, "c1") == ['"Best film ever', 'A 5" screen', '"Dull" is the word']
    assert "quotes" in table.notes[0]
    doubtful = 'text\tlabel\n"good\t1\nbad"\t0\n'
    assert (len(read(doubtful, quote="none")), len(read(doubtful, quote='"'))) == (2, 1)


def test_files_without_a_header():
    assert read("1,x\n2,y\n", header=False).names == ["c1", "c2"]
    for content in ("1,x\n2,y\n", "| junk\n1,x\n2,y\n", "a,b\n1,x\n2,y\n", "B,A\nx,1\ny,2\n"):
        assert read(content, columns=("a", "b")).numbers("a").tolist() == [1, 2]
    assert read("a,b\n1,x\n", columns=("a", "b", "label")).names == ["a", "b"]
    assert len(read("5,,\n1,2,3\n", header=False)) == 2
    with pytest.raises(InputError, match="line 1 has 2 cells, but --columns names 3"):
        read("1,x\n2,y\n", columns=("a", "b", "c"))


def test_numbers_can_be_column_names():
    assert read("0,1,2,label\n.1,.2,.3,x\n").names == ["0", "1", "2", "label"]
    assert read("city,2019,2020,2021\nLyon,1,2,3\n").names[1] == "2019"
    assert read("400,450,kind\n.1,.2,x\n", skip=0).names == ["400", "450", "kind"]


def test_single_columns_and_aligned_numbers():
    assert cells(read("text\nwell, yes\nno\nmaybe\nnever\n"), "text") == ["well, yes", "no", "maybe", "never"]
    assert read("x\n1,5\n2,25\n").numbers("x").tolist() == [1.5, 2.25]
    assert read("  a    b\n  1  2.5\n 10   -3\n").numbers("b").tolist() == [2.5, -3]


def test_spellings_are_as_typed():
    typed = ["01", "1.0", "yes", "Yes", "None", "NA", "true", "12345678901234567890"]
    assert cells(read("a,b\n" + "".join(f"1, {cell} \n" for cell in [*typed, "?", ""])), "b") == [*typed, None, None]


@pytest.mark.parametrize(
    ("cell", "value"),
    [("1e3", 1000), (".5", 0.5), ("−2", -2), ("12%", 0.12), ("$1,200.50", 1200.5), ("(7)", -7), ("1'234", 1234)],
)
def test_spellings_of_numbers(cell, value):
    assert read(f'a,b\n0.5,"{cell}"\n').numbers("b").tolist() == [value]


@pytest.mark.parametrize("cell", ["abc", "inf", "-inf", "1e999", "2020_01", "1,5", "1.2.3"])
def test_a_cell_that_is_no_number_is_named(cell):
    content = f"a;b\n1;0.5\n2;0.25\n3;{cell}\n"
    with pytest.raises(InputError, match=f"line 4: '{cell}' in column 'b' is not a number.*--missing"):
        read(content).numbers("b")
    assert_array_equal(read(content, missing=(cell,)).numbers("b"), [0.5, 0.25, NAN])


def test_a_doubtful_mark_is_settled_by_the_file_or_the_flag():
    assert read("a;b\n1.234;0,5\n").numbers("a").tolist() == [1234]
    assert read("a;b\n1.234;0.5\n").numbers("a").tolist() == [1.234]
    assert read("a;b\n1,234;5\n", decimal=",").numbers("a").tolist() == [1.234]
    for content in ("a;b\n1.234;5\n", "a\tb\n1,234\t5\n"):
        with pytest.raises(InputError, match=r"line 2: '1.234'.*--decimal"):
            read(content).numbers("a")


def test_declared_missing_values_hold_for_their_column_and_any_spelling():
    table = read("chol,age,kind\n0.0,0,Unknown\n200,-9,a\n", missing=("CHOL=0", "-9", "unknown", "agee=1"))
    assert_array_equal([table.numbers("chol"), table.numbers("age")], [[NAN, 200], [0, NAN]])
    assert (cells(table, "chol"), cells(table, "kind")) == ([None, "200"], [None, "a"])
    assert "Did you mean 'age'?" in table.notes[0]


@given(
    moments=st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=4),
    day=st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", "%a, %B %d, %Y"]),
    clock=st.sampled_from([" %H:%M", " %I:%M %p", " %H:%M:00Z"]),
)
def test_spellings_of_dates(moments, day, clock):
    moments = [moment.replace(second=0, microsecond=0, tzinfo=UTC) for moment in [datetime(2024, 3, 25), *moments]]
    table = Table.of({"when": [moment.strftime(day + clock) for moment in moments]})
    assert table.times("when").tolist() == [moment.timestamp() for moment in moments]


def test_times_follow_zones_numbers_and_a_given_format():
    table = read("a,b,c\n2024-01-01T10:00+02:00,3,20240201\n?,1.5,20240131\n", date_format="%Y%m%d")
    assert_array_equal(table.times("a"), [seconds(2024, 1, 1, 8), NAN])
    assert table.times("b").tolist() == [3, 1.5]
    assert table.times("c").tolist() == [seconds(2024, 2, 1), seconds(2024, 1, 31)]


@pytest.mark.parametrize(
    "cell", ["May", "May 5", "Mar-24", "room 12", "1.5", "2024", "20240325", "1.2.10", "45-03-12", "5 and 10", "3 h 20"]
)
def test_text_with_a_number_or_a_month_is_no_date(cell):
    with pytest.raises(InputError, match="is not a date"):
        Table.of({"when": [cell]}).dates("when")


def test_what_a_date_leaves_out_does_not_depend_on_today():
    table = Table.of({"when": ["25/03/68", "25/03/69", "2024-03", "Sept 2024", "10:30 GMT+02:00"]})
    days = [seconds(2068, 3, 25), seconds(1969, 3, 25), seconds(2024, 3, 1), seconds(2024, 9, 1)]
    assert table.times("when").tolist() == [*days, 8.5 * 3600]


def test_doubtful_and_mixed_date_orders_are_refused():
    with pytest.raises(InputError, match=r"line 3: '01/02/2024'.*--date-format"):
        read("a,b\n03/03/2024,1\n01/02/2024,2\n").times("a")
    assert read("a,b\n01/02/2024,2\n", date_format="%d/%m/%Y").times("a").tolist() == [seconds(2024, 2, 1)]
    with pytest.raises(InputError, match="line 4: '01/25/2024' in column 'a' is not a date"):
        read("a,b\n25/01/2024,1\n26/01/2024,1\n01/25/2024,2\n").times("a")


def test_other_encodings_and_gzip():
    for encoding in ("cp1252", "utf-16"):
        assert cells(read(CLEAN.encode(encoding), encoding=encoding), "city")[0] == "Zürich"
    assert len(read(gzip.compress(CLEAN.encode()), "t.csv.gz")) == 3
    with pytest.raises(InputError, match=r"Cannot read t\.csv\.gz"):
        read(gzip.compress(CLEAN.encode())[:-12], "t.csv.gz")


def write_parquet(path, query):
    duckdb.sql(query).write_parquet("scratch")
    Path("scratch").rename(path)


def test_parquet_keeps_types_and_gaps():
    full = "9007199254740993, 0.1::float, 1.234, true, date '2024-02-01', 'NA', [1]"
    gaps = "null, null, 2, false, null, null, []"
    write_parquet("t.parquet", f'from (values ({full}), ({gaps})) t(id, "a ""b", exact, flag, day, word, vector)')
    table = read_table("t.parquet", ReadOptions(missing=("exact=2",)))
    assert [cells(table, name) for name in ("id", 'a "b', "word")] == [
        ["9007199254740993", None],
        ["0.1", None],
        ["NA", None],
    ]
    assert_array_equal(table.numbers("exact"), [1.234, NAN])
    assert_array_equal(table.times("day"), [seconds(2024, 2, 1), NAN])
    assert (cells(table, "flag"), table.where(1)) == (["true", "false"], "t.parquet, row 2")
    assert "left out column 'vector'" in table.notes[0]
    with pytest.raises(InputError, match="is not Parquet"):
        read(CLEAN, "text.parquet")


@pytest.mark.parametrize("name", ["a*.parquet", "a[1].parquet", "a?.parquet", "it's.parquet", "k=v/a.parquet"])
def test_a_path_names_one_file(name):
    Path("k=v").mkdir()
    write_parquet("a1.parquet", "select 1 as x")
    with pytest.raises(InputError, match="is missing"):
        read_table(name)
    write_parquet(name, "select 2 as x")
    before = set(Path().rglob("*"))
    table = read_table(name)
    assert (table.names, table.numbers("x").tolist(), set(Path().rglob("*"))) == (["x"], [2], before)


def test_views_and_joins_keep_each_rows_cells_and_line():
    first, second = read("a,b\n1.5,x\n2.5,y\n", "one.csv"), read("B;A\nz;3,5\nx;4,5\n", "two.csv")
    table = Table.concat([first.take(np.array([1, 0])), second]).take(np.array([3, 0, 2]))
    assert table.numbers("a").tolist() == [4.5, 2.5, 3.5]
    assert cells(table, "b") == ["x", "y", "z"]
    assert [table.where(row) for row in range(2)] == ["two.csv, line 3", "one.csv, line 3"]
    assert table.take(np.array([1])).spellings("b")[1] == ["y"]
    assert (table.without([" A"]).names, len(table.without(["a", "b"]))) == (["b"], 3)
    with pytest.raises(InputError, match=r"one\.csv lacks 'B', which two\.csv has"):
        Table.concat([first.without(["b"]), second])
    with pytest.raises(InputError, match="Did you mean 'size'"):
        read(CLEAN).find("sise")


def test_tables_from_python():
    class Frame:
        columns = (0, "day", "stamp", "mixed")

        def __getitem__(self, key):
            stamps = np.array(["2024-02-01T10:00", "NaT"], "datetime64[ns]")
            return {0: np.array([1, NAN]), "day": [date(2024, 2, 1), None], "stamp": stamps, "mixed": [1, 2.5]}[key]

    table = Table.of(Frame())
    assert (cells(table, "0"), cells(table, "mixed")) == (["1.0", None], ["1", "2.5"])
    assert_array_equal(table.times("day"), [seconds(2024, 2, 1), NAN])
    assert_array_equal(table.times("stamp"), [seconds(2024, 2, 1, 10), NAN])
    for data, message in [({"a": [1], "b": [1, 2]}, "differ in length"), ({"a": "xy"}, "one value a row"), (3, "int")]:
        with pytest.raises(InputError, match=message):
            Table.of(data)


@pytest.mark.parametrize(
    "option", [{"separator": ";;"}, {"decimal": "x"}, {"encoding": "hex"}, {"skip": -1}, {"date_format": "dd/mm"}]
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        ReadOptions(**option)


def test_reading_imports_nothing_heavy():
    code = (
        "import sys, smerl.classifiers.data.parsing.reading; print({'torch', 'sklearn', 'duckdb'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.skipif("SMERL_DATA" not in os.environ, reason="SMERL_DATA does not name a folder of public data")
@pytest.mark.parametrize(
    ("pattern", "header", "rows", "columns"),
    [
        ("adult/adult.[dt]*", False, [32_561, 16_281], 15),
        ("heart/*.data", False, [303, 294, 123, 200], 14),
        ("wine/*.csv", True, [1599, 4898], 12),
        ("bike/hour.csv", True, [17_379], 17),
        ("elec/elec.csv", True, [45_312], 7),
        ("airfoil/*.dat", True, [1503], 6),
        ("sentiment/*_labelled.txt", False, [1000] * 3, 2),
        ("cad/imdb/*.tsv", True, [245, 488, 1707] * 2, 2),
        ("cad/nli/*.tsv", True, [200, 400, 1666, *[400, 800, 3332] * 2], 3),
    ],
)
def test_public_files_have_their_published_size(pattern, header, rows, columns):
    paths = sorted(Path(os.environ["SMERL_DATA"]).glob(pattern))
    tables = [read_table(path, ReadOptions(header=header)) for path in paths]
    assert [(len(table), len(table.names)) for table in tables] == [(count, columns) for count in rows]
    for path in [] if header else paths:
        with pytest.raises(InputError, match="looks like data"):
            read_table(path)
