"""Seeded damage to good input. The only outcomes are a result or a located error.

For a longer hunt, set FUZZ_CASES and FUZZ_SEED.
"""

import csv
import io
import os
import random
from pathlib import Path

import numpy as np
import pytest

from estcli.errors import Invalid, Location
from estcli.spec.data import Data, DataFile
from estcli.spec.parser import parse_formula
from estcli.spec.reader import read_spec
from estcli.spec.syntax import Name, walk

CASES = int(os.environ.get("FUZZ_CASES", 600))
SEED = int(os.environ.get("FUZZ_SEED", 0))
SCRAPS = [
    *"()[]{},;:.=+-*/^%@<>!?&|#~'\"\\ \t\n\r\0_e0159xθ²−“”\u00a0\u2028\ufeff😀",
    *[" if ", " else ", "not ", "inf", ".nan", "NA", "1e999", "1,234", "&a ", "*a", "<<: ", "!!", "- ", ": ", "---\n"],
    *["\n  ", "[]", "{}", "scipy.", "sep=", "Total", "null", '"\\ud800"', '"\\0"', "{file: .}", str([1] * 400)],
]
FORMULAS = ["A*cos(w*t) + normal(0, sd=s)", "m[1:, ::2] @ [1, -2e-3]", "'a' == b if 0 < x <= 1 else not -x^2"]
SPEC = """\
let: {a: &v [1, 2], b: *v, m: [[1, 0], [0, 1]]}
data: {file: [a.csv], missing: drop}
prior:
  s: {pmf: {sick: 0.1, well: 0.9}}
  m:
    mixture:
      - &part {weight: 0.5, dist: "normal(0, 1)", support: [0, inf]}
      - {<<: *part, size: 2}
likelihood:
  y: {by: s, cases: {sick: poisson(2), well: {pdf: exp(-y), normalize: true}}}
observation: {y: {values: [1, 2], counts: a}}
hypotheses: {one: {given: {a: 0}, probability: 1/2}, two: {}}
test: {rule: minimax, costs: {false_alarm: 1, miss: 2}}
risk: {at: {s: sick}, estimators: {ml: , own: {m: mean(y)}}}
"""
JOINT = "joint:\n  unknown: {x: [0, 1]}\n  observed: {y: [a, b]}\n  table: [[1/5, 2/5], [2/5, 0]]\n"
MOMENTS = "moments:\n  unknown: [x]\n  observed: [y]\n  mean: {x: 0, y: [1]}\n  cov: [[1, 0], [0, 1]]\n"
TABLES = [
    ("a.csv", "x,y\n1,2.5\n3,4\n5,-6e2\n"),
    ("a.csv", '# note\nTitle\n\nx;y;z\n(s);;\n1,5;"a";\n;;\n1.204,5;b;NA\nTotal;3;\n'),
    ("a.txt", "x    y z\n1    2\n3    4\n"),
    ("a.csv", "y\n1\n2\n"),
    ("a.txt", "1 2\n3 4\n"),
    ("a.json", '{"x": [1, null], "y": [["a", 2], [3, 4]], "z": 1}'),
    ("a.json", '[{"x": 1, "y": "a"}, {"x": 2}]'),
]


def damaged(rng, text):
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        scrap = rng.choice(["", rng.choice(SCRAPS), rng.choice(SCRAPS), text[other : other + rng.randrange(30)]])
        text = text[:start] + scrap + text[start + rng.choice([0, 0, 1, 1, 3, 12]) :]
    return text


def encoded(rng, text):
    raw = text.encode(rng.choice(["utf-8"] * 5 + ["utf-16", "cp1252"]), errors="replace")
    return raw if rng.random() < 0.95 else raw[: rng.randrange(len(raw) + 1)]


def test_damaged_formulas():
    rng = random.Random(SEED)
    for _ in range(CASES):
        text = damaged(rng, rng.choice(FORMULAS))
        try:
            formula = parse_formula(text, Location("spec.yaml", 1, 1))
        except Invalid as error:
            assert 1 <= error.location.column <= len(text) + 1, text
        else:
            names = [part for part in walk(formula) if isinstance(part, Name) and part.text.isalpha()]
            assert all(text.startswith(name.text, name.location.column - 1) for name in names), text


def test_damaged_specs(tmp_path):
    rng, path = random.Random(SEED), tmp_path / "spec.yaml"
    examples = [path.read_text("utf-8") for path in sorted((Path(__file__).parents[2] / "specs").rglob("*.yaml"))]
    for _ in range(CASES):
        text = damaged(rng, rng.choice([SPEC, SPEC, JOINT, MOMENTS, rng.choice(examples or [SPEC])]))
        path.write_bytes(encoded(rng, text))
        try:
            assert read_spec(path).keys, text
        except Invalid as error:
            for mistake in (error, *error.others):
                assert 1 <= mistake.location.line <= len(text.splitlines()) + 1, text


def array_files():
    one, several = io.BytesIO(), io.BytesIO()
    np.save(one, np.arange(4.0))
    np.savez_compressed(several, x=np.arange(3), y=["a", "b"])
    return [("y.npy", one.getvalue()), ("a.npz", several.getvalue())]


@pytest.mark.filterwarnings("error")
def test_damaged_data():
    rng, binaries = random.Random(SEED), array_files()
    for _ in range(CASES):
        name, text = rng.choice(TABLES)
        raw = encoded(rng, damaged(rng, text))
        if rng.random() < 0.1:
            name, raw = rng.choice(binaries)
            raw = damaged(rng, raw.decode("latin-1")).encode("latin-1", errors="replace")
        file = DataFile(name, Location(name), rng.random() < 0.5, rng.choice([None, None, ",", "."]), raw)
        try:
            if rng.random() < 0.2:
                columns = [file.bare_array(file.decimal)]
            else:
                data = Data((file,)).using(["x", "y"])
                columns = [data.column(column, Location(name)) for column in ["y", *data.names[:2]]]
        except Invalid as error:
            assert error.location.file == name, raw
        else:
            assert all(column.size and (column == column).all() for column in columns), raw


def test_every_way_of_saving_a_table_gives_its_numbers():
    rng = random.Random(SEED)
    for _ in range(CASES // 3):
        separator, mark = rng.choice(",;\t"), rng.choice(".,")
        spelling = rng.choice([".2f", ",.2f", ".8e"])
        values = [rng.randrange(-(10**6), 10**6) / 100 for _ in range(rng.randint(2, 9))]
        cells = [
            format(value, spelling).translate(str.maketrans(".,", ",." if mark == "," else ".,")) for value in values
        ]
        junk = ["", "NA", "a b", "x;y", "1, 2", 'say "no"', "01/03/2026", "é", "7", "two\nlines"]
        before, after = rng.randrange(3), rng.randrange(3)
        rows = [[*rng.choices(junk, k=before), cell, *rng.choices(junk, k=after)] for cell in cells]
        if before or after:  # in one column, an empty row is a gap
            rows.insert(rng.randrange(len(rows) + 1), rng.choice([[], [""] * len(rows[0])]))
        header = [*["id", "Unit no."][:before], rng.choice(["hours", " Hours"]), *["note", "day"][:after]]
        titles = rng.choice([[], [["Life test"], []], [["# logger 7"]], [["Run", "12"]]])
        stream = io.StringIO()
        writer = csv.writer(stream, delimiter=separator, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        writer.writerows([*titles, header, *rows])
        raw = stream.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
        assert Data((DataFile("a.csv", None, contents=raw),)).column("hours").tolist() == values, stream.getvalue()
