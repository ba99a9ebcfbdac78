import io
import pickle

import numpy as np
import pytest

from estcli.errors import Invalid
from estcli.spec.data import Data, DataFile
from estcli.spec.overrides import with_data
from estcli.spec.reader import parse_spec

HOURS = [1204.5, -987.25, 1103]
CLEAN = "unit,hours\nA,1204.5\nB,-987.25\nC,1103\n"
ONE_COLUMN = "hours\n1204.5\n-987.25\n1103\n"


def data(contents, name="life.csv", **options):
    raw = contents.encode() if isinstance(contents, str) else contents
    return Data((DataFile(name, None, contents=raw, **options),))


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN,
        ONE_COLUMN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("A", "Café").encode("cp1252"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", " "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("5\n", "5,\n"),
        CLEAN.replace("hours", " HOURS "),
        CLEAN.replace("A,", "#1,").replace("B,", "#2,").replace("C,", "#3,"),
        CLEAN.replace("A,", "#N/A,"),
        CLEAN.replace("C,", "Max,"),
        CLEAN.replace("C,", "SD,") + "Total,1320.25",
        CLEAN.replace("A,", '"one, two\nthree",'),
        CLEAN.replace("A,", '5" disk,'),
        CLEAN.replace("A,", "a;b,").replace("B,", "c;d,").replace("C,", "e;f,"),
        ONE_COLUMN.replace(".", ","),
        ONE_COLUMN.replace("-", "−"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# logger 7\n" * 300 + CLEAN,
        "# " + CLEAN,
        "# hours\n1204.5\n-987.25\n1103",
        "```csv\n" + CLEAN + "```\n",
        "unit name   hours\nunit A 1    1204.5\nunit B 2   -987.25\nunit C 3    1103\n",
        'unit,hours\nA,"1,204.5"\nB,-987.25\nC,"1,103"\n',
        "unit;hours\nA;1.204,5\nB;-987,25\nC;1.103\n",
        "hours\n1\u00a0204,5\n-987,25\n1 103\n",
        "hours\n1'204.5\n-987.25\n1.103D+03\n",
        "hours,note,note\n1204.5,?,1\n-987.25\n1103,NA,x\n",
    ],
)
def test_a_saved_table_gives_the_clean_values(contents):
    table = data(contents).using(["hours"])
    assert table.column("hours").tolist() == HOURS


@pytest.mark.parametrize(
    ("contents", "note"),
    [
        ("Life test, March\n\n" + CLEAN, "1 row above the header in life.csv (line 1)"),
        ("Life test\n" + ONE_COLUMN, "1 row above the header"),
        ("Life test, March\n" + ONE_COLUMN.replace(".", ","), "1 row above the header"),
        ("Operator,Ann\nYear,2026\n" + CLEAN, "2 rows above the header"),
        (CLEAN.replace("A,", ",(h)\nA,"), "1 row of units in life.csv (line 2)"),
        (CLEAN.replace("A,", ",-\nA,"), "1 row of units"),
        (CLEAN + "Subtotal,1320.25\n\nTotal:,1320.3\n,\n", "2 rows of totals in life.csv (lines 5, 7)"),
        (CLEAN.replace("B,", "\n,\nB,"), "2 empty rows in life.csv (lines 3, 4)"),
        (CLEAN.replace("B,", "# restarted, at noon\nB,"), "1 comment row"),
        (CLEAN + "Total,1320.25\n", "1 row of totals in life.csv (line 5)"),
    ],
)
def test_no_row_is_skipped_silently(contents, note):
    table = data(contents).using(["hours"])
    assert table.column("hours").tolist() == HOURS
    assert any(note in found for found in table.notes)


@pytest.mark.parametrize(
    ("contents", "line", "cause"),
    [
        ("", 1, "empty"),
        ("unit,hours\n", 1, "no rows"),
        ("1.5,2\n2.5,3\n", 1, "no header"),
        ("hours,hours\n1,2\n", 1, "two columns"),
        ("hours\n987\n1,234\n", 3, "ambiguous"),
        ('unit,hours\nA,"1,234"\n', 2, "decimal"),
        ("unit;hours\nA;1.5\nB;2,5\nC;3.5\n", 3, "decimal point"),
        (CLEAN.replace("1204.5", "broken"), 2, "`broken`"),
        (ONE_COLUMN.replace("1204.5", "broken"), 2, "`broken`"),
        (CLEAN.replace("1103", "1_103"), 4, "not a number"),
        (CLEAN.replace("1103", "#DIV/0!"), 4, "not a number"),
        (CLEAN.replace("1103", ""), 4, "missing: drop"),
        (CLEAN.replace("1103", "NaN"), 4, "missing: drop"),
        (CLEAN.replace("1204.5", "1204,5"), 2, "3 cells"),
        (CLEAN.replace("A", '"A').replace("B", 'B"'), 2, "quote"),
        (CLEAN.replace("B", '"B'), 3, "quote"),
        (CLEAN + "Mean,440\n", 5, "summary"),
        (CLEAN + "\nMean,440\nSD,12\nn,3\n", 6, "summary"),
        (CLEAN.replace("C,", "Lab Total,217.25\nC,") + "Grand Total,1320.25\n", 4, "`Lab Total`"),
        ("a hours b\n1 2 3\n4 5\n6 7 8\n", 3, "write NA"),
    ],
)
def test_what_cannot_be_read_names_its_line_and_cause(contents, line, cause):
    with pytest.raises(Invalid) as caught:
        data(contents).numbers("hours")
    assert cause in caught.value.message
    assert (caught.value.location.file, caught.value.location.line) == ("life.csv", line)


@pytest.mark.parametrize(
    ("contents", "decimal", "value"),
    [
        ("y\n1,234\n", ",", 1.234),
        ("y\n1,234\n", ".", 1234),
        ("y\n1.234\n", ",", 1234),
        ("y\n1.234\n", None, 1.234),
        ("x;y\n1;1,234\n", None, 1.234),
        ("x;y\n1;1.234\n", ".", 1.234),
        ("x;y\n0,5;1.234\n", None, 1234),
        ('x,y\n0.5,"1,234"\n', None, 1234),
        ('x,y\n"1,5",1.234\n', None, 1.234),
    ],
)
def test_the_decimal_mark_comes_from_the_spec_or_the_rest_of_the_table(contents, decimal, value):
    assert data(contents, decimal=decimal).column("y").tolist() == [value]


def test_rows_are_dropped_for_gaps_in_the_columns_used_and_no_others():
    table = data("x,group,junk\n1,a,\nNA,b,1\n3,NA,1\n4,None,NA\n", drops_missing=True).using(["x", "group"])
    assert (table.column("x").tolist(), table.column("group").tolist()) == ([1, 4], ["a", "None"])
    assert table.locate("x", 1).line == 5
    assert table.notes == ["Dropped 2 rows with missing values in life.csv (lines 3, 4)."]


@pytest.mark.parametrize("ending", ["", "\n,\n"])
def test_a_table_of_many_blocks_keeps_every_digit(ending):
    values = np.random.default_rng(0).normal(size=(8000, 2)) * 1e5
    table = data("x,y\n" + "".join(f"{x},{y}\n" for x, y in values.tolist()) + ending).using(["x", "y"])
    assert np.array_equal(np.column_stack([table.column("x"), table.column("y")]), values)
    assert table.locate("y", 7999).line == 8001


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.json", '{"hours": [1204.5, -987.25, 1103], "junk": {"a": [[1], 2]}}'),
        ("a.JSON", '[{"hours": 1204.5}, {"hours": "-987.25"}, {"hours": 1103}]'),
        ("a.json", '```json\n// in hours\n{"hours": [1204.5, -987.25, 1103]}\n```'),
        ("<stdin>", '{"Hours": [1204.5, -987.25, 1103]}'),
        ("a.npz", saved(np.savez_compressed, hours=HOURS, junk=np.array([None]))),
        ("hours.npy", saved(np.save, HOURS)),
        ("a.npy", saved(np.save, np.array([(value,) for value in HOURS], dtype=[("hours", ">f8")]))),
    ],
    ids=range(7),
)
def test_named_arrays(name, contents):
    assert data(contents, name).column("hours").tolist() == HOURS


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A pickle was loaded.",)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("y.npy", saved(np.save, np.array([Trap()])), "pickled"),
        ("a.npz", saved(np.savez, y=np.array([Trap()])), "pickled"),
        ("y.npy", pickle.dumps(Trap()), "damaged"),
        ("a.pkl", pickle.dumps(Trap()), "Save it as"),
        ("y.npy", saved(np.save, np.ones(2, "m8[s]")), "timedelta"),
        ("a.json", '{"y": [1, null]}', "entry 2"),
        ("a.json", '{"y": [[1, 2], [3]]}', "equally long"),
        ("a.json", '{"y": [1], "y": [2]}', "two columns"),
        ("a.json", '{"y": [1,]}', "not valid JSON: .*comma"),
    ],
    ids=range(9),
)
def test_unusable_arrays_are_refused(name, contents, cause):
    with pytest.raises(Invalid, match=cause):
        data(contents, name).column("y")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1 2.5\n3 4\n", [[1, 2.5], [3, 4]]),
        ("# gains\n1;2,5\n\n3;4\n", [[1, 2.5], [3, 4]]),
        ("1, 2, 3\n", [1, 2, 3]),
        ("1\n2\n", [1, 2]),
    ],
)
def test_a_bare_array_is_found_beside_the_spec(tmp_path, text, values):
    (tmp_path / "m.txt").write_text(text)
    assert parse_spec("let: {m: {file: m.txt}}", str(tmp_path / "spec.yaml")).let["m"].value.values.tolist() == values


def test_a_missing_file_is_reported_where_the_spec_names_it(tmp_path):
    (tmp_path / "life.csv").write_text(CLEAN)
    with pytest.raises(Invalid, match="Did you mean `life.csv`") as caught:
        parse_spec("title: a\ndata: lfe.csv", str(tmp_path / "spec.yaml")).data.column("hours")
    assert caught.value.location.line == 2


def test_other_data_keeps_the_specs_options():
    spec = parse_spec("data: {file: absent.csv, missing: drop}", "spec.yaml")
    assert with_data(spec, data("y\n1\nNA\n")).data.column("y").tolist() == [1]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_odd_rows_in_a_long_table_leave_it_read_as_numbers_with_its_lines_right(tmp_path, separator):
    lines = ["n,y", "(s),(mV)", *(f"{i},{i}.5" for i in range(3, 30_001)), ""]
    lines[9], lines[19_999], lines[24_999] = "", "# restarted", ","
    lines[-1] = f"Total,{sum(range(3, 30_001)) - 45_010 + 29_995 / 2}"
    (path := tmp_path / "long.csv").write_text("\n".join(lines).replace(",", separator))
    data = Data.from_path(str(path)).using(["y"])
    values = data.numbers("y")
    assert len(values) == 29_995 and data.files[0].select(("y",)).columns["y"].cells.dtype == float
    assert all(data.locate("y", row).line == values[row] - 0.5 for row in (0, 7, 19_996, 29_994))
    assert [note.partition("(")[2] for note in data.notes] == [
        "line 20000).",
        "line 2).",
        "lines 10, 25000).",
        "line 30001).",
    ]


def test_a_spelling_late_in_a_long_table_holds_for_its_start():
    assert data("y\n" + "1.234\n" * 20_000 + "0,5\n").column("y")[[0, -1]].tolist() == [1234, 0.5]


def test_a_quoted_line_break_may_stand_anywhere_in_a_long_table():
    assert data("y,note\n" + '1,"a\nb\nc"\n' * 9000).column("y").tolist() == [1] * 9000


def test_a_name_that_recurs_is_a_label_and_no_total():
    assert data("kind,y\ntotal,1\nfree,2\ntotal,3\n").column("y").tolist() == [1, 2, 3]


@pytest.mark.parametrize("text", [CLEAN, CLEAN.replace("A", "Café").replace("\n", "\r\n")])
@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_byte_order_mark_is_named(text, codec):
    with pytest.raises(Invalid, match="UTF-16 with a byte-order mark"):
        data(text.encode(codec)).column("hours")


@pytest.mark.parametrize("row", ['"a,b",oops', "a;oops", "a\toops", "  a    oops"])
def test_a_mistake_points_at_its_cell(tmp_path, row):
    separator = row.removesuffix("oops")[-1]
    (path := tmp_path / "life.csv").write_text("unit,y\na,1\nb,2\n".replace(",", separator) + row)
    with pytest.raises(Invalid) as caught:
        Data.from_path(str(path)).numbers("y")
    assert (caught.value.location.line, caught.value.location.column) == (4, row.index("oops") + 1)
