"""Workbooks, MATLAB's files, recordings, Parquet tables and compressed text."""

import gzip
import importlib.util
import io
import random
from datetime import datetime

import numpy as np
import openpyxl
import pyarrow
import pytest
from pyarrow import parquet
from scipy import io as scipy_io
from scipy import sparse
from scipy.io import wavfile

from estcli.errors import Invalid
from estcli.spec import limits
from estcli.spec.data import Data, DataFile


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def mat(compressed=False, **variables):
    return written(lambda file: scipy_io.savemat(file, variables, do_compression=compressed))


def wav(samples):
    return written(lambda file: wavfile.write(file, 8000, samples))


def table(**columns):
    return written(lambda file: parquet.write_table(pyarrow.table(columns), file))


def data(name, raw, **options):
    return Data((DataFile(name, None, contents=raw, **options),))


REPORT = [["Cube tests, week 3"], [], ["lot", "y", "ok", "day"], [None, "(MPa)"]]
REPORT += [["a, b", 1.234, True, datetime(2024, 3, 1)], ["c", 950, False, datetime(2024, 3, 2, 12)], ["Total", 951.234]]
FILES = {
    "a.xlsx": workbook(Results=REPORT),
    "a.mat": mat(y=[[1.234], [950]], s={"z": np.eye(2), "n": 3}, lot=np.array(["a", "bc"], object), ok=[True, False]),
    "b.mat": mat(compressed=True, y=np.array([1.234, 950]), m=sparse.csc_array(np.eye(2))),
    "a.wav": wav(np.array([-32768, 16384], np.int16)),
    "b.wav": wav(np.array([[0, 128], [192, 64]], np.uint8)),
    "c.wav": wav(np.array([0.25, -1.5], np.float32)),
    "a.parquet": table(y=[1.234, 950], lot=pyarrow.array(["a", "b"]).dictionary_encode(), gap=[1, None]),
    "a.csv.gz": gzip.compress(b"x;y\n1;1,5\n2;2,25\n"),
    "y.json.GZ": gzip.compress(b"[1, 2]"),
}


@pytest.mark.parametrize(
    ("file", "name", "values"),
    [
        ("a.xlsx", "y", [1.234, 950]),
        ("a.xlsx", "lot", ["a, b", "c"]),
        ("a.xlsx", "day", ["2024-03-01", "2024-03-02 12:00:00"]),
        ("a.mat", "y", [1.234, 950]),
        ("a.mat", "z", [[1, 0], [0, 1]]),
        ("a.mat", "n", 3),
        ("a.mat", "lot", ["a", "bc"]),
        ("a.mat", "ok", [1, 0]),
        ("b.mat", "y", [1.234, 950]),
        ("b.mat", "m", [[1, 0], [0, 1]]),
        ("a.wav", "samples", [-1, 0.5]),
        ("a.wav", "rate", 8000),
        ("b.wav", "samples", [[-1, 0], [0.5, -0.5]]),
        ("c.wav", "samples", [0.25, -1.5]),
        ("a.parquet", "y", [1.234, 950]),
        ("a.parquet", "lot", ["a", "b"]),
        ("a.csv.gz", "y", [1.5, 2.25]),
        ("y.json.GZ", "y", [1, 2]),
    ],
)
def test_a_file_gives_what_was_saved(file, name, values):
    assert data(file, FILES[file]).column(name).tolist() == values


def test_a_null_in_parquet_is_a_gap():
    with pytest.raises(Invalid, match="entry 2 .* is missing"):
        data("a.parquet", FILES["a.parquet"]).column("gap")


def test_a_sheet_must_be_named_where_several_hold_data():
    raw = workbook(Pilot=[["y"], [1]], Results=[["x", "y"], [1, 2], [3, "n/a"]])
    assert data("a.xlsx", raw, sheet="Pilot").column("y").tolist() == [1]
    for sheet, message in ((None, "`Pilot` and `Results`"), ("Result", "Did you mean `Results`")):
        with pytest.raises(Invalid, match=message):
            data("a.xlsx", raw, sheet=sheet).column("y")
    with pytest.raises(Invalid, match="is missing") as caught:
        data("a.xlsx", raw, sheet="Results").column("y")
    assert caught.value.location == ("a.xlsx", 3, 2)


def read_all(file, raw):
    found = data(file, raw)
    return [found.column(name) for name in found.names]


@pytest.mark.parametrize("file", FILES)
def test_a_damaged_file_gets_a_located_message(file):
    rng, raw = random.Random(file), FILES[file]
    with pytest.raises(Invalid, match="damaged"):
        read_all(file, raw[:-3])
    for _ in range(40):
        changed = bytearray(raw)
        changed[rng.randrange(len(raw))] = rng.randrange(256)
        try:
            read_all(file, bytes(changed))
        except Invalid as mistake:
            assert mistake.location.file == file


@pytest.mark.parametrize(("place", "byte"), [(145, 255), (187, 15), (205, 15), (208, 0), (320, 15), (380, 0)])
def test_damage_that_scipy_would_not_survive_is_found_first(place, byte):
    """A false complex flag, a sparse matrix's rows and columns, a false class, and text with no shape."""
    raw = bytearray(mat(m=sparse.csc_array(np.eye(2)), s={"c": np.array(["a", "b"], object), "z": [1j, 2]}))
    raw[place] = byte
    with pytest.raises(Invalid, match="damaged"):
        read_all("a.mat", bytes(raw))


@pytest.mark.parametrize(
    ("file", "write"),
    [
        ("a.csv.gz", lambda: gzip.compress(b"y\n" + b"0\n" * 10**5)),
        ("a.mat", lambda: mat(compressed=True, s={"y": np.zeros(10**5)})),
        ("a.mat", lambda: mat(y=sparse.csc_array((10**5, 100)))),
        ("a.mat", lambda: mat(s={"y": sparse.csc_array((10**5, 100))})),
        ("a.parquet", lambda: table(y=["long" * 500] * 1000)),
        ("a.xlsx", lambda: workbook(a=[["y"]] + [["long" * 5000]] * 10)),
    ],
)
def test_a_small_file_that_unpacks_past_the_limit_is_refused(monkeypatch, file, write):
    monkeypatch.setattr(limits, "DATA_BYTES", 10**5)
    with pytest.raises(Invalid, match="larger than the limit"):
        read_all(file, write())


@pytest.mark.parametrize(("file", "extra"), [("a.xlsx", "excel"), ("a.parquet", "parquet")])
def test_a_missing_package_is_named_with_its_extra(monkeypatch, file, extra):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(Invalid, match=rf"estcli\[{extra}\]"):
        read_all(file, FILES[file])
