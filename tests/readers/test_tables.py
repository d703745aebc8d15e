import duckdb
import numpy as np
import pytest

from backproof import InputError
from backproof.readers.table import read_table

CLEAN = "length,the width,kind,y\n1.5,2,a,0.25\n-3,1200.5,b,1\n0.125,7,a,-2\n"


def read(tmp_path, text, target="y", drop=("kind",), **options):
    path = tmp_path / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, target, drop, **options)


def assert_clean(data):
    assert data.inputs.tolist() == [[1.5, 2], [-3, 1200.5], [0.125, 7]]
    assert data.targets.tolist() == [0.25, 1, -2]


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": CLEAN.replace("the width", "width").replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": SEMICOLONS,
    "grouped thousands": SEMICOLONS.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Measurements, by kind, of y\n\n" + CLEAN,
    "title that names the target": "target,y\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n-3", "\n\n,,,\n  \n-3") + "\n\n",
    "names": CLEAN.replace("kind,y", " KIND , Y "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "typographic minus": CLEAN.replace("-", "−"),
    "Latin-1 in a dropped column": CLEAN.replace(",b,", ",é,").encode("latin-1"),
    "line break in a dropped cell": CLEAN.replace(",b,", ',"b\nc",'),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it(tmp_path, form):
    assert_clean(read(tmp_path, FORMS[form]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-3,", ","), "Line 3, column 'length' is missing"),
        (CLEAN.replace("-3,", "NaN,"), "Line 3, column 'length' is missing"),
        ("Title\n\n" + CLEAN.replace(",7,", ",#DIV/0!,"), "Line 6, column 'the width' holds '#DIV/0!'"),
        (CLEAN.replace("-3,", "#N/A,"), "Line 3"),
        (CLEAN.replace("-3,", "inf,"), "not a finite number"),
        (CLEAN.replace("1200.5", "1,200.5"), "Line 3 has 5 cells"),
        (CLEAN + "Source: a survey\n", "Line 5 has 1 cell,"),
        (SEMICOLONS.replace("-3;", "-3.5;"), "decimal mark"),
        ("a;kind;y\n1,234;p;5\n7;q;2\n", "--decimal"),
        ("a;kind;y\n1.000;p;5\n7;q;2\n", "--decimal"),
        (CLEAN.replace("length", "y"), "both named 'y'"),
        (CLEAN.replace(",y\n", ",yy\n"), "no column 'y'.*Did you mean 'yy'"),
        (CLEAN.replace(",b,", ',"b,'), "quotes"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        ("1,2,3\n4,5,6\n", "No line is a header"),
        ("a,kind,y\n", "no rows"),
        ("", "empty"),
        ("a,kind,y\n1,p,2\n2,p,3\n4,p,1\n3,p,1\n10,Total,7\n", "total"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_the_decimal_mark_can_be_given(tmp_path):
    text = "a;kind;y\n1,234;p;5\n7;q;2\n"
    assert [read(tmp_path, text, decimal=mark).inputs[0, 0] for mark in ",."] == [1.234, 1234]


def test_text_is_a_target_only_with_two_values_and_never_an_input(tmp_path):
    data = read(tmp_path, CLEAN.replace(",a,-2", ", A ,-2"), "kind", ())
    assert data.targets.tolist() == [0, 1, 0]
    assert "'a' and 'b'" in data.notes[0]
    with pytest.raises(InputError, match="has 3"):
        read(tmp_path, CLEAN.replace(",a,-2", ",c,-2"), "kind", ())
    with pytest.raises(InputError, match="missing"):
        read(tmp_path, CLEAN.replace(",b,", ",NA,"), "kind", ())
    with pytest.raises(InputError, match="--drop 'kind'"):
        read(tmp_path, CLEAN, "y", ())


def test_parquet(tmp_path):
    def write(name, text):
        (tmp_path / "data.csv").write_text(text)
        duckdb.read_csv(str(tmp_path / "data.csv")).write_parquet(str(tmp_path / name))
        return tmp_path / name

    write("a1.parquet", CLEAN.replace("1.5", "9"))
    assert_clean(read_table(write("a[1].parquet", CLEAN), "Y", ["kind"]))
    assert read_table(tmp_path / "a1.parquet", "kind").targets.tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="Row 2, column 'length' is missing"):
        read_table(write("gap.parquet", CLEAN.replace("-3,", ",")), "y", ["kind"])
    with pytest.raises(InputError, match="not a readable Parquet"):
        read_table((tmp_path / "data.csv").rename(tmp_path / "text.parquet"), "y")


def test_both_ways_of_reading_give_the_same_doubles(tmp_path):
    numbers = np.random.default_rng(0).normal(size=(50, 3)) * 10.0 ** np.arange(-20, 30)[:, None]
    text = "a,b,y\n" + "\n".join(",".join(map(repr, row)) for row in numbers.tolist())
    for form in (text, text.replace(",", ";").replace(".", ",")):
        np.testing.assert_array_equal(read(tmp_path, form, drop=()).inputs, numbers[:, :2])
