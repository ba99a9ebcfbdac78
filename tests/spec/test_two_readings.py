"""A row that could be data is never left out, and what can be read in two ways is refused with its line."""

import json

import numpy as np
import pytest

from estcli.errors import Invalid
from estcli.spec.data import Data, DataFile
from estcli.spec.files.formats import read_bare_array
from estcli.spec.reader import parse_spec, read_spec

Y = [1204.5, -987.25, 1103, 12.125, 77]


def data(text, name="d.csv", **options):
    raw = text.encode() if isinstance(text, str) else text
    return Data((DataFile(name, None, contents=raw, **options),)).using(["y"])


def table(head, row, tail=""):
    return head + "".join(row.format(t=t, i=t + 1, y=y) + "\n" for t, y in enumerate(Y)) + tail


@pytest.mark.parametrize(
    "text",
    [
        table('"y"\n', '"{i}" {y}'),
        table('"t" "y"\n', '"{i}" {t} {y}'),
        table('"g","y"\n', '"r{i}","a",{y}'),
        table("t y\n", "{i} {t} {y}"),
        table("x\ty\n", "gene{i}\t{t}\t{y}"),
        table("    t        y\n", "{t} {t:3} {y:9}"),
        table("% t y\n", "  {t}  {y}"),
        table("% Model: a.mph\n% Nodes: 5\n% t (s)      y\n", "{t}      {y}"),
        table("% yield,y\n", "{t},{y}"),
        table("X,y,\nSecond,Volt,\n", "{t},{y},"),
        table("X,y,Start,Increment,\nSequence,Volt,-6e-3,1e-5\n", "{t},{y},"),
        table("g;t;y\n;Sekunden;Grad\n", "a;{t};{y}"),
        table('"time","n","y"\n"TS","RN","Deg C"\n"","","Avg"\n', '"2024-01-0{i} 00:00:00",{t},{y}'),
        table("Source,y\nVertical Scale,0.5\n,\nTIME,y\n", "{t},{y}"),
        table("y,note\n", '{y},"see\n#12\n% of it"'),
        table("t,y\n", "{t},{y}", "# 5,99\n"),
        table("t,y\n", "{t},{y}", f"Gesamtergebnis,{sum(Y):.1f}\n"),
    ],
)
def test_tables_as_programs_and_instruments_save_them(text):
    assert data(text).column("y").tolist() == Y


@pytest.mark.parametrize(
    "document",
    [
        {"t": dict(enumerate(Y)), "y": dict(enumerate(Y))},
        {k: {"t": k, "y": y} for k, y in enumerate(Y)},
        {f"run {k}": {"y": y} for k, y in enumerate(Y)},
        {"y": {f"run {k}": y for k, y in enumerate(Y)}},
        {"columns": ["t", "y"], "index": [0, 1, 2, 3, 4], "data": [["a", y] for y in Y]},
        {"schema": {"fields": [{"name": "y", "type": "number"}]}, "data": [{"y": y} for y in Y]},
        {"name": "y", "index": [0, 1, 2, 3, 4], "data": Y},
        dict(enumerate(Y)),
        {"meta": {"run": 1}, "readings": {"y": Y}},
    ],
)
def test_the_json_forms_of_pandas(document):
    assert data(json.dumps(document, indent=1), "y.json").column("y").tolist() == Y


@pytest.mark.parametrize("name", ["d.jsonl", "d.json", "<stdin>"])
def test_json_lines(name):
    assert data(table("", '{{"t": {t}, "y": {y}}}', "\n"), name).column("y").tolist() == Y
    with pytest.raises(Invalid, match="line 6"):
        data(table("", '{{"y": {y}}}', '{"y": }'), name).column("y")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("id,y\n#1,1.5\n#2,2.5\nspare,8\n", 2, "comment"),
        ("id,y\nA,1.5\n# B,2.5\nC,8\n", 3, "comment"),
        ("t,y\n1,1.5\n#2,2.5\n3,8\n", 3, "comment"),
        ("id,y\nA,(5)\nB,1.5\nC,2\n", 2, "not a number"),
        ("id,y\nA,-\nB,1.5\nC,2\n", 2, "not a number"),
        ("id,x,y\nA,ND,BDL\nB,1,1.5\nC,2,2\n", 2, "not a number"),
        ("x,y\n5 V,2 mA\n1,1.5\n2,2\n3,4\n", 2, "not a number"),
        ("t,y\n0,1.5\n1,2.5\n2,3\n3,4\n\nt,y,note\n0,6.5,a\n", 7, "header"),
        ("t,y\n" + "0,1.5\n" * 300 + "t,y\n0,2\n", 302, "header"),
        ("1,2.5\n2,3.5\nt,y\n3,1.5\n4,2\n5,3\n", 3, "header"),
        ("y\n1.5\n\n2.5\n", 3, "missing"),
        ('y\n1.5\n2.5\n""\n', 4, "missing"),
        ("y\n1 100\n2 200\n3 300\n", 2, "row number"),
        ("t;y\n0;950\n1;1.020\n", 3, "ambiguous"),
        ("t;y\n0;1.125\n1;1.021\n", 2, "ambiguous"),
        ("t;y\n0;950\n1;1,021\n", 3, "ambiguous"),
        ("y\n950\n980\n1.000\n", 4, "ambiguous"),
        ("t\ty\n" + "0\t950\n" * 20_000 + "1\t1.021\n", 20_002, "ambiguous"),
        ("brand,y\nAral,1.79\nBP,1.82\nTotal,1.69\n", 4, "`Total`"),
        ("line,y\nA,14\nB,9\nC,22\nAll,45\n", 5, "sum"),
        ("line,y\nA,10\nB,20\nC,30\nD,40\nSuma,100\n", 6, "sum"),
        ("line,y\nA,14\nB,9\n,23\n", 4, "sum"),
        ("x,y\n1,14\n2,9\n4,22\n7,45\n", 5, "sum"),
        ("line,y\nA,1.2\nB,3.4\nC,2.2\nRazem,6.9\nŚrednia,2.3\n", 5, "sum"),
        ("line,y\nA,14\nB,9\nC,23\nŚrednia,15.33\n", 5, "mean"),
        ("line,y\nTotal,45\nA,14\nB,9\nC,22\n", 2, "sum"),
        ("k,y\na,1\nb,2\nc,3\nRazem I,6\nd,4\ne,5\nRazem II,9\nOgółem,15\n", 9, "sum"),
    ],
    ids=lambda x: str(x)[:30],
)
def test_a_doubtful_row_is_refused_with_its_line(text, line, cause):
    with pytest.raises(Invalid) as caught:
        data(text).numbers("y")
    assert cause in caught.value.message and caught.value.location.line == line


@pytest.mark.parametrize(
    "text",
    [
        "y\n0\n0\n1\n0\n1\n",
        "y\n1\n-1\n1\n1\n-1\n1\n",
        "y\n10\n20\n30\n",
        "y\n1.234\n2\n3.456\n",
        "y\n1.020\n1.050\n",
        "y\n0\n1\n2\n3\n6\n9\n12\n",
        "t,y\n5,1.5\n10,2\n15,3\n30,7\n",
        "g,x,y\na,7,5\nb,3,10\nc,4,15\nd,2,30\n",
        "t,y\n1,1\n2,2\n3,3\n4,6\n",
        "g,y\na,1\nb,2\na,3\nb,6\n",
        "g,y\na,100.1\nb,100.2\nc,100.3\nd,100.2\n",
    ],
)
def test_ordinary_data_raise_no_doubt(text):
    assert data(text).numbers("y").tolist() == [float(line.split(",")[-1]) for line in text.split()[1:]]


def test_the_spec_may_say_that_there_are_no_totals():
    assert data("k,y\nA,1\nB,2\nTotal,3\n", may_have_totals=False).numbers("y").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("12,5\n7,25\n", {"decimal": ","}, [12.5, 7.25]),
        ("12,5\n7,25\n", {"decimal": "."}, [[12, 5], [7, 25]]),
        ("1,5\n2,5\n", {"width": 1}, [1.5, 2.5]),
        ("1,204.5\n2,310.5\n", {"width": 1}, [1204.5, 2310.5]),
        ("1,204.5\n2,310.5\n", {"width": 2}, [[1, 204.5], [2, 310.5]]),
    ],
)
def test_commas_in_a_bare_array_need_a_word_from_the_spec(text, options, values):
    with pytest.raises(Invalid, match="columns: 1"):
        read_bare_array(text.encode(), "v.txt", None)
    assert read_bare_array(text.encode(), "v.txt", **{"decimal": None, **options}).tolist() == values


@pytest.mark.parametrize(
    ("text", "values"),
    [("1,0\n0,1\n", [[1, 0], [0, 1]]), ("1,204.5\n987.25\n", [1204.5, 987.25]), ("100,200,300", [100, 200, 300])]
    + [("% gains\n\n1\n2\n\n", [1, 2])],
)
def test_a_bare_array_that_reads_in_one_way(text, values):
    assert read_bare_array(text.encode(), "v.txt", None).tolist() == values


@pytest.mark.parametrize("text", ["1\n\n3\n", "950\n1.020\n"])
def test_a_bare_column_is_held_to_the_same_rule(text):
    with pytest.raises(Invalid, match="line 2"):
        read_bare_array(text.encode(), "v.txt", None)


@pytest.mark.parametrize(
    ("value", "line"),
    [
        (" [1,200, 1,350]", 2),
        (" [950, 1,200.5]", 2),
        (" [1,5, 2,5]", 2),
        (" [[1, 2],\n    [1,5, 2,5]]", 3),
        (" 2*[1,200, 1,350]", 2),
        (" [" + "1,5, " * 400 + "2]", 2),
        ("\n    - 1.5\n     - 2.5\n    - 3.5", 4),
        ("\n    - pi\n      - e", 4),
        (" 1.5\n    - 2.5", 3),
        ("\n    – 1.5\n    – 2.5", 4),
        (" |\n    - 1.5\n    - 2.5", 3),
        (" [1.5+-0.1, 2]", 2),
        (" [10-12, 13-15]", 2),
        (" 3/4/2024", 2),
    ],
    ids=range(14),
)
def test_a_list_that_yaml_would_misread(value, line):
    with pytest.raises(Invalid) as caught:
        parse_spec(f"let:\n  v:{value}\n", "spec.yaml")
    assert caught.value.location.line == line


@pytest.mark.parametrize("value", ["[1,200]", "[1,2,3, 4,5,6]", "[1.5,2.5, 3.5]", "[[1,5], [2,5]]", "[1,2,3,\n   4,5]"])
def test_a_list_that_reads_in_one_way(value):
    assert parse_spec(f"let:\n  v: {value}\n", "spec.yaml").let["v"].value.values.tolist() == json.loads(value)


BINARIES = [b"\x7fELF\2\1\1\0" + bytes(range(256)), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0", np.arange(9.0).tobytes()]


@pytest.mark.parametrize("raw", BINARIES, ids=range(3))
def test_a_binary_file_is_named_as_such(tmp_path, raw):
    (tmp_path / "spec.yaml").write_bytes(raw)
    with pytest.raises(Invalid, match="binary"):
        read_spec(tmp_path / "spec.yaml")
    with pytest.raises(Invalid, match="binary"):
        data(raw)
