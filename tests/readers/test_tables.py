import bz2
import gzip
import io
import lzma
import tracemalloc

import duckdb
import numpy as np
import openpyxl
import pytest

from backproof import InputError
from backproof.readers import columns, delimited
from backproof.readers.training_set import from_arrays, from_table

CLEAN = "length,the width,kind,y\n1.5,2,a,0.25\n-3,1200.5,b,1\n0.125,7,a,-2\n"


def read(tmp_path, text, target="y", drop=("kind",), name="data.csv", **options):
    path = tmp_path / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return from_table(path, target, drop, **options)


def assert_clean(data):
    assert data.inputs.tolist() == [[1.5, 2], [-3, 1200.5], [0.125, 7]]
    assert data.targets.tolist() == [[0.25], [1], [-2]]


def with_column(*cells, text=CLEAN):
    return "".join(f"{cell},{line}\n" for cell, line in zip(cells, text.splitlines(), strict=True))


def two_columns(x, y):
    return "x\ty\n" + "".join(f"{a}\t{b}\n" for a, b in zip(x, y, strict=True))


R_TABLE = '"length" "the width" "kind" "y"\n"4" 1.5 2 "a" 0.25\n"2" -3 1200.5 "b c" 1\n"9" 0.125 7 "a" -2\n'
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
    "row numbers": with_column("", 0, 1, 2),
    "row names": with_column('""', "Fiat", "Mazda", "y"),
    "an index with repeats": with_column("Unnamed: 0", 0, 1, 0),
    "an index saved thrice": with_column(
        "", 0, 1, 2, text=with_column("Unnamed: 0.1", 5, 5, 3, text=with_column("Unnamed: 0", 7, 7, 7))
    ),
    "an index of two levels": with_column("", "p", "p", "q", text=with_column("", 0, 1, 0)),
    "id": with_column("id", 1, 2, 3),
    "id with repeats": with_column("ID", 7, 7, 3),
    "shuffled identifiers": with_column("PassengerId", 17, 4, 9),
    "text identifiers": with_column("sample_id", "s1", "s2", "s3"),
    "numbered rows": with_column("No.", 1, 2, 3),
    "R's write.table": R_TABLE,
    "R's write.table without quotes": "length,width,kind,y\n" + with_column("", 1, 2, 3).split("\n", 1)[1],
    "R's write.table with decimal commas": R_TABLE.replace(".", ","),
    "commented header": "# " + CLEAN,
    "commented header and footer": "# A survey\n#" + CLEAN + "# The end\n",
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
        (CLEAN.encode("utf-16"), "UTF-16.*--encoding"),
        ("1,2,3\n4,5,6\n", "No line is a header.*--no-header"),
        ("a\tkind\ty\n5.100\tp\t5\n7\tq\t2\n", "Line 2, column 'a' holds '5.100'.*--decimal"),
        ("a kind y\n5.100 p 5\n7 q 2\n", "--decimal"),
        ("a,kind,y\n1,5,p,2\n1,7,q,3\n", "Line 2 has 4 cells"),
        (CLEAN + CLEAN, "Line 5 repeats the header"),
        (with_column("", 0.5, 1.5, 2.5), "has values and no name"),
        (CLEAN.replace("length", "Länge").encode("cp1252"), "--encoding"),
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


@pytest.mark.parametrize(
    ("header", "delimiter"), [("a b y", " "), ("a,b,y", " "), ("a, b, y", ","), ("a b y", "\t")]
)
def test_numpy_savetxt(tmp_path, header, delimiter):
    table = np.random.default_rng(0).normal(size=(5, 3))
    np.savetxt(tmp_path / "data.txt", table, header=header, delimiter=delimiter, footer="end of data")
    data = from_table(tmp_path / "data.txt", "y")
    assert data.input_names == ["a", "b"]
    np.testing.assert_array_equal(np.hstack([data.inputs, data.targets]), table)


@pytest.mark.parametrize(
    ("suffix", "pack"), [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress)]
)
def test_a_compressed_table(tmp_path, suffix, pack):
    packed, name = pack(SEMICOLONS.encode()), f"data.csv.{suffix}"
    assert_clean(read(tmp_path, packed, name=name))
    for damaged in (packed[:-9], CLEAN.encode()):
        with pytest.raises(InputError, match=r"unpacked|Cannot read"):
            read(tmp_path, damaged, name=name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "UTF8"])
def test_another_encoding_is_named(tmp_path, encoding):
    data = read(tmp_path, CLEAN.replace(",y", ",Größe").encode(encoding), "größe", encoding=encoding)
    assert_clean(data)
    assert data.target_names == ["Größe"]


@pytest.mark.parametrize("encoding", ["klingon", "rot13", "utf-32"])
def test_a_wrong_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path, CLEAN, encoding=encoding)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        CLEAN.replace(",", " "),
        CLEAN.replace(",a", "\ta").replace(",", "  "),
        CLEAN.replace("\n", ",\n"),
    ],
)
def test_columns_with_no_header_are_numbered(tmp_path, text):
    rows = text.split("\n", 1)[1]
    assert_clean(read(tmp_path, rows, 4, ["3"], header=False))
    # Each of these numbers stands in a cell, which must not make its line the header.
    for target in ("1", "2", "7"):
        with pytest.raises(InputError, match="--no-header"):
            read(tmp_path, rows, target, ())


def test_a_name_may_be_given_with_its_comment_sign(tmp_path):
    assert read(tmp_path, "#" + CLEAN, "#length").targets[0] == 1.5


def test_free_text_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"12,000 values, such as 'n0'.*--drop 'x'"):
        read(tmp_path, two_columns([f"n{i}" for i in range(12_000)], range(12_000)), drop=())


def test_numbers_can_be_names(tmp_path):
    assert_clean(read(tmp_path, "0,1,2,3\n" + CLEAN.split("\n", 1)[1], "3", ["2"]))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["5%", "10%", "5 %"], [0.05, 0.1, 0.05]),
        (["2,5%", "0", "-1%"], [0.025, 0, -0.01]),
        (["$1,200.50", "-$3", "$4"], [1200.5, -3, 4]),
        (["5 kg", "10 kg", "5 kg"], [5, 10, 5]),
        (["True", "False", "TRUE"], [1, 0, 1]),
    ],
)
def test_units_and_truth_values_are_numbers(tmp_path, cells, values):
    data = read(tmp_path, two_columns(cells, cells), drop=())
    assert data.inputs[:, 0].tolist() == data.targets[:, 0].tolist() == values
    assert len(data.notes) == 2


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1 2 oops 1 2 1", "Line 4, column 'x' holds 'oops'"),
        ("1 2 1 none 2 1", "Line 5, column 'x' is missing"),
        ("red blue red NA blue red", "Line 5, column 'x' is missing"),
        ("red blue red #REF! blue red", "Line 5, column 'x' holds '#REF!'"),
        ("red blue red 7 blue red", "Line 5, column 'x' holds '7', where most cells are words"),
        ("5% 5% 10 5% 5% 5%", "Line 4, column 'x' holds '10', where most cells have the unit '%'"),
        ("$5 $5 €5 $5 $5 $5", "Line 4"),
        ("5kg 6kg 7kg heavy 5kg 5kg", "Line 5, column 'x' holds 'heavy'"),
        ("Ann Bob Cy Di Ed Flo", "6 values.*--drop 'x'"),
    ],
)
def test_a_stray_cell_makes_no_categories(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, two_columns(cells.split(), [3, 1, 4, 1, 5, 9]), drop=())


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        ("red blue Red. red green blue", "blue green red"),
        ("2nd 1st 3rd 2nd 3rd 1st", "1st 2nd 3rd"),
        ("none low high none low low", "high low none"),
        ("Aa aa AA Aa aa aa", "AA Aa aa"),
    ],
)
def test_text_inputs_become_one_hot(tmp_path, cells, names):
    data = read(tmp_path, two_columns(cells.split(), [3, 1, 4, 1, 5, 9]), drop=())
    assert data.input_names == [f"x={name}" for name in names.split()]
    assert (data.inputs.sum(axis=1) == 1).all()
    assert [names.split()[i] for i in data.inputs.argmax(axis=1)] == cells.replace("Red.", "red").split()
    assert "one-hot" in data.notes[-1]
    assert data.headline == {"inputs": "x (one-hot)", "target": "y"}


@pytest.mark.parametrize(
    ("cells", "as_classes", "classes", "targets"),
    [
        ("no yes NO", False, [], [[0], [1], [0]]),
        ("no yes no", True, ["no", "yes"], [[1, 0], [0, 1], [1, 0]]),
        ("cat Dog ant", False, ["ant", "cat", "Dog"], [[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
        ("10 2 2.0", False, [], [[10], [2], [2]]),
        ("10 2 2.0", True, ["2", "10"], [[0, 1], [1, 0], [1, 0]]),
        ("3+ 2 1", True, ["1", "2", "3+"], [[0, 0, 1], [0, 1, 0], [1, 0, 0]]),
    ],
)
def test_a_target_of_classes(tmp_path, cells, as_classes, classes, targets):
    from_file = read(tmp_path, two_columns([3, 1, 4], cells.split()), drop=(), as_classes=as_classes)
    for data in (from_file, from_arrays([3, 1, 4], cells.split(), as_classes=as_classes)):
        assert (data.classes, data.targets.tolist()) == (classes, targets)


@pytest.mark.parametrize("as_classes", [False, True])
@pytest.mark.parametrize(
    ("cells", "message"), [("a NA b", "Line 3.*missing"), ("a a a", "only the value 'a'")]
)
def test_a_gap_is_no_class(tmp_path, cells, message, as_classes):
    with pytest.raises(InputError, match=message):
        read(tmp_path, two_columns([3, 1, 4], cells.split()), drop=(), as_classes=as_classes)


def test_several_targets(tmp_path):
    data = read(tmp_path, CLEAN, ["y", "kind"], ())
    assert (data.target_names, data.targets.tolist()) == (["y", "kind"], [[0.25, 0], [1, 1], [-2, 0]])
    with pytest.raises(InputError, match="target twice"):
        read(tmp_path, CLEAN, ["y", "Y"])
    with pytest.raises(InputError, match="must be the only target"):
        read(tmp_path, CLEAN.replace(",a,-2", ",c,-2"), ["y", "kind"], ())
    with pytest.raises(InputError, match="Cross-entropy needs one target"):
        read(tmp_path, CLEAN, ["y", "length"], as_classes=True)


def test_what_is_left_out_or_kept_in_doubt_is_said(tmp_path):
    data = read(tmp_path, with_column("id", 1, 2, 3))
    assert data.headline == {"inputs": "length, the width", "target": "y", "left out": "id"}
    data = read(tmp_path, with_column("day", 1, 2, 3))
    assert data.input_names[0] == "day"
    assert "'day' counts the rows" in data.notes[0]
    assert read(tmp_path, with_column("store_id", 7, 7, 3)).input_names[0] == "store_id"


def test_arrays():
    data = from_arrays([[1.5, "red", True], [2, "blue", False], [3, "red", True]], np.eye(3), as_classes=True)
    assert data.inputs.tolist() == [[1.5, 0, 1, 1], [2, 1, 0, 0], [3, 0, 1, 1]]
    assert (data.targets.tolist(), len(data.classes)) == (np.eye(3).tolist(), 3)
    for inputs in ([1, None, 3], [1, np.nan, 3], np.ma.array([1, 2, 3], mask=[0, 1, 0])):
        with pytest.raises(InputError, match="Index 1, column 'inputs' is missing"):
            from_arrays(inputs, [1, 2, 3])


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_a_workbook(tmp_path):
    rows = [["A survey"], [], [None, "length", "width", "kind", "y"], [None, 1.5, 2, "a", 0.25]]
    rows += [[None, -3, "1200.5", "b", 1], [None, 0.125, 7, "a", -2]]
    assert_clean(read(tmp_path, workbook(data=rows), name="a.xlsx"))
    two = workbook(notes=[["Read me"]], data=rows)
    assert_clean(read(tmp_path, two, name="a.xlsx", sheet="Data"))
    # A decimal comma concerns text, and never the cells that Excel holds as numbers.
    commas = workbook(data=[["x", "y"], [1.234, "1,234"], [2, 3]])
    data = read(tmp_path, commas, drop=(), name="a.xlsx", decimal=",")
    assert data.inputs[0, 0] == data.targets[0, 0] == 1.234
    for content, message in [
        (two, "'notes', 'data'.*--sheet"),
        (commas, "Row 2, column 'y'.*--decimal"),
        (workbook(data=[["x", "y"], [1, 2], [3, "=A3"]]), "Row 3, column 'y' is missing"),
        (two[:-50], "not a readable workbook"),
    ]:
        with pytest.raises(InputError, match=message):
            read(tmp_path, content, drop=(), name="a.xlsx")


def test_an_index_that_pandas_stored_in_parquet_is_no_input(tmp_path):
    (tmp_path / "a.csv").write_text(
        with_column("year", 7.5, 3, 3, text=with_column("__index_level_1__", 4, 4, 1))
    )
    metadata = """KV_METADATA {pandas: '{"index_columns": ["year", "__index_level_1__"]}'}"""
    duckdb.sql(f"COPY (FROM '{tmp_path}/a.csv') TO '{tmp_path}/a.parquet' ({metadata})")
    data = from_table(tmp_path / "a.parquet", "y", "kind")
    assert_clean(data)
    assert data.headline["left out"] == "year, __index_level_1__"


def test_a_long_table_is_read_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MEGABYTE", 64)
    rows = [
        f'{i}.5,"a\nb" ,{i % 7}\n'.replace('" ', '"') if i % 50 < 9 else f"{i}.5,a,{i % 7}\n"
        for i in range(900)
    ]
    text = "x,kind,y\n" + "".join(rows)
    assert read(tmp_path, text).inputs[:, 0].tolist() == [i + 0.5 for i in range(900)]
    with pytest.raises(InputError, match=f"Line {text.count(chr(10)) + 1:,}, column 'y' is missing"):
        read(tmp_path, text + "1,a,NA\n")


def test_a_table_past_the_limit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MAX_CELLS", 3_000_000)
    monkeypatch.setattr(delimited, "_columns", None)
    with pytest.raises(InputError, match="limit of 3,000,000 cells"):
        read(tmp_path, gzip.compress(b"a,kind,y\n" + b"1,2,3\n" * 1_000_002), name="a.csv.gz")


def test_a_gap_at_the_end_costs_no_more_memory_than_the_numbers(tmp_path):
    text = ("a,b,c,y\n" + "0.12345,2.34567,3.45678,4.56789\n" * 100_000 + "1,2,3,NA\n").encode()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="Line 100,002, column 'y' is missing"):
            read(tmp_path, text, drop=())
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_parquet(tmp_path):
    def write(name, text):
        (tmp_path / "data.csv").write_text(text)
        duckdb.read_csv(str(tmp_path / "data.csv")).write_parquet(str(tmp_path / name))
        return tmp_path / name

    write("a1.parquet", CLEAN.replace("1.5", "9"))
    assert_clean(from_table(write("a[1].parquet", CLEAN), "Y", ["kind"]))
    assert from_table(tmp_path / "a1.parquet", "kind").targets.tolist() == [[0], [1], [0]]
    with pytest.raises(InputError, match="Row 2, column 'length' is missing"):
        from_table(write("gap.parquet", CLEAN.replace("-3,", ",")), "y", ["kind"])
    with pytest.raises(InputError, match="not a readable Parquet"):
        from_table((tmp_path / "data.csv").rename(tmp_path / "text.parquet"), "y")


def test_both_ways_of_reading_give_the_same_doubles(tmp_path):
    numbers = np.random.default_rng(0).normal(size=(50, 3)) * 10.0 ** np.arange(-20, 30)[:, None]
    text = "a,b,y\n" + "\n".join(",".join(map(repr, row)) for row in numbers.tolist())
    for form in (text, text.replace(",", ";").replace(".", ",")):
        np.testing.assert_array_equal(read(tmp_path, form, drop=()).inputs, numbers[:, :2])
