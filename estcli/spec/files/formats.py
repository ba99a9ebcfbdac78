"""Choosing a file's reader."""

from __future__ import annotations

import io
import re
from pathlib import PurePath

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files import arrays
from estcli.spec.files.body import Body
from estcli.spec.files.cells import PADDING, is_text
from estcli.spec.files.columns import Column, Decimal
from estcli.spec.files.layout import Layout
from estcli.spec.files.records import SPACE, is_blank, lines, records
from estcli.spec.files.table import TextTable
from estcli.spec.text import decode_data

Source = TextTable | arrays.NamedArrays  # a file's columns, before any is converted
_UNREAD = {".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".mat", ".parquet", ".h5", ".rds", ".rdata", ".gz", ".zip"}


def open_source(raw: bytes, file: str, decimal: str | None) -> Source:
    """By the file's extension. Standard input has none, so there an opening brace means JSON."""
    suffix = PurePath(file).suffix.lower()
    if read := {".npz": arrays.npz_arrays, ".npy": arrays.npy_arrays}.get(suffix):
        return arrays.NamedArrays(read(raw, file), file, decimal)
    text = _text(raw, file)
    del raw  # a large file's bytes need not outlive its text
    if suffix == ".json" or (not suffix and re.match(r"\s*(\[\s*)?\{", text)):
        return arrays.NamedArrays(arrays.json_arrays(text, file), file, decimal)
    return TextTable(text, file, decimal)


def _text(raw: bytes, file: str) -> str:
    path = PurePath(file)
    if path.suffix.lower() in _UNREAD or raw.startswith(b"PK\3\4"):
        raise Invalid(
            f"{path.name} is not in a format that is read here. Save it as .csv, .json or .npy.", Location(file)
        )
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
    rows = (line.strip() for line in lines(text) if not is_blank(line))
    return (
        "," in text
        and all(re.fullmatch(r"[-+]?\d+(,\d+)?", row) for row in rows)
        and bool(re.search(r"\d\d,|,\d\d", text))
    )


def _text_matrix(text: str, file: str, decimal: str | None) -> np.ndarray:
    name = PurePath(file).name
    number, first = next(((n, line.strip()) for n, line in enumerate(lines(text), 1) if not is_blank(line)), (1, ""))
    if decimal is None and _may_be_decimal_commas(text):
        raise Invalid(
            f'{name} may hold two columns, or one with decimal commas, as in `{first}`. Add `decimal: "."` for'
            ' two columns, or `decimal: ","` for one.',
            Location(file, number),
        )
    separator = next((s for s in ";\t," if s in first and s != decimal), SPACE)
    row = next(records([first.rstrip(separator + " ")], separator, file)).cells
    if not "".join(row).strip(PADDING):
        raise Invalid(f"{name} is empty.", Location(file, 1))
    if all(map(is_text, row)):
        message = f"{name} starts with text, not numbers. Read a table that has a header with `data: {name}`."
        raise Invalid(message, Location(file, number))
    cells, rows = Body(text, file, Layout(separator, decimal), len(row)).read(list(range(len(row))))
    known = Decimal(decimal, likely="," if separator == ";" else None)
    return Column("", cells, file, np.repeat(rows, len(row)), known).numbers()
