"""Choosing a file's reader."""

from __future__ import annotations

import io
import re
from pathlib import PurePath

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files import arrays
from estcli.spec.files.cells import is_text
from estcli.spec.files.columns import TEXT, Column, Decimal, Source
from estcli.spec.files.plain import read_plain
from estcli.spec.files.records import SPACE, is_comment, lines, records
from estcli.spec.files.table import TextTable
from estcli.spec.text import decode_data

_UNREAD = {".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".mat", ".parquet", ".h5", ".rds", ".rdata", ".gz", ".zip"}


def open_source(raw: bytes, file: str, decimal: str | None) -> Source:
    """By the file's extension. Standard input has none, so there an opening brace means JSON."""
    suffix = PurePath(file).suffix.lower()
    if suffix in (".npz", ".npy"):
        return arrays.NamedArrays(
            (arrays.npz_arrays if suffix == ".npz" else arrays.npy_arrays)(raw, file), file, decimal
        )
    text = _text(raw, file)
    del raw  # a large file's bytes need not outlive its text
    if suffix == ".json" or (not suffix and re.match(r"\s*(\[\s*)?\{", text)):
        return arrays.NamedArrays(arrays.json_arrays(text, file), file, decimal)
    return TextTable(text, file, decimal)


def _text(raw: bytes, file: str) -> str:
    if PurePath(file).suffix.lower() in _UNREAD or raw.startswith(b"PK\3\4"):
        message = f"{PurePath(file).name} is not in a format that is read here. Save it as .csv, .json or .npy."
        raise Invalid(message, Location(file))
    text = decode_data(raw, file)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_bare_array(raw: bytes, file: str, decimal: str | None) -> np.ndarray:
    """Numbers with no header. In text, one row or one column is a list."""
    path = PurePath(file)
    if path.suffix.lower() == ".npy":
        values = arrays.npy_array(io.BytesIO(raw), file)
    elif path.suffix.lower() == ".json":
        values = arrays.json_array(arrays.parse_json(_text(raw, file), file), path.stem, file)
    else:
        values = _text_matrix(_text(raw, file), file, decimal)
        return values.ravel() if 1 in values.shape else values
    return Column("", arrays.as_cells(values, path.name, Location(file)), file, decimal=Decimal(decimal)).numbers()


def _may_be_decimal_commas(text: str) -> bool:
    """Whether every line reads as one such number. Pairs of single digits are taken for a matrix."""
    rows = (line.strip() for line in lines(text) if line.strip() and not is_comment(line))
    return all(re.fullmatch(r"[-+]?\d+(,\d+)?", row) for row in rows) and bool(re.search(r"\d\d,|,\d\d", text))


def _text_matrix(text: str, file: str, decimal: str | None) -> np.ndarray:
    name = PurePath(file).name
    first = next((line for line in lines(text) if line.strip(" \t,;") and not is_comment(line)), None)
    if first is None:
        raise Invalid(f"{name} is empty.", Location(file, 1))
    if decimal is None and _may_be_decimal_commas(text):
        raise Invalid(
            f'{name} may hold two columns, or one with decimal commas, as in `{first.strip()}`. Add `decimal: "."` for'
            ' two columns, or `decimal: ","` for one.',
            Location(file, 1),
        )
    separator = next((s for s in ";\t," if s in first.strip() and s != decimal), SPACE)
    width = len(next(records([first], separator, file)).cells)
    plain = width <= 1000 and read_plain(text, 0, separator, width, list(range(width)), decimal)
    if plain and not np.isnan(matrix := np.column_stack(plain.columns)).any():
        return matrix
    uncommented = ("" if is_comment(line) else line.rstrip(separator + " ") for line in lines(text))
    rows = [row for row in records(uncommented, separator, file) if "".join(row.cells).strip()]
    if not rows or all(map(is_text, rows[0].cells)):
        message = f"{name} starts with text, not numbers. Read a table that has a header with `data: {name}`."
        raise Invalid(message, Location(file, rows[0].line if rows else 1))
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width:
            message = f"Line {row.line} of {name} has {len(row.cells)} numbers, but the first row has {width}."
            raise Invalid(message, Location(file, row.line))
    cells = np.array([[cell.strip() for cell in row.cells] for row in rows], dtype=TEXT)
    known = Decimal(decimal, likely="," if separator == ";" else None)
    return Column("", cells, file, np.repeat([row.line for row in rows], width), known).numbers()
