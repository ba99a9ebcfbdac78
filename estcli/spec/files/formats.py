"""Choosing a file's reader."""

from __future__ import annotations

import re
from itertools import islice
from os.path import basename

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files import arrays, binary
from estcli.spec.files.body import Body
from estcli.spec.files.cells import is_text, marks, shown_mark
from estcli.spec.files.columns import Column, Decimal
from estcli.spec.files.layout import Layout
from estcli.spec.files.packing import WORKBOOKS, plain_name, unzipped
from estcli.spec.files.records import NONE, SPACE, is_blank, lines, split
from estcli.spec.files.table import TextTable
from estcli.spec.text import decode_data, not_text

Source = TextTable | arrays.NamedArrays  # a file's columns, before any is converted
_ARRAYS = {
    ".npz": arrays.npz_arrays,
    ".npy": arrays.npy_arrays,
    ".mat": binary.mat_arrays,
    ".wav": binary.wav_arrays,
    ".cf32": binary.cf32_arrays,
    ".parquet": binary.parquet_arrays,
}
_UNREAD = {".xls", ".ods", ".pkl", ".pickle", ".h5", ".rds", ".rdata", ".gz", ".zip"}
_JSON = {".json", ".jsonl", ".ndjson"}
# What no table holds. Instruments do write NUL after a value, STX and ETX around a record, and Ctrl-Z at the end.
_CONTROL = re.compile(r"[\x01\x04-\x08\x0e-\x19\x1c-\x1e]|\0\n\0|\0[^\0\n]\0")


def open_source(raw: bytes, file: str, decimal: str | None, may_have_totals: bool, sheet: str | None = None) -> Source:
    """By the file's extension. Standard input has none, so there an opening brace means JSON."""
    suffix = plain_name(file).suffix
    if suffix in WORKBOOKS:
        from estcli.spec.files.workbooks import open_sheet

        return open_sheet(unzipped(raw, file), file, sheet, decimal, may_have_totals)
    if suffix in _ARRAYS:
        return arrays.NamedArrays(_ARRAYS[suffix](unzipped(raw, file), file), file, decimal)
    text = text_of(raw, file)
    del raw  # a large file's bytes need not outlive its text
    if suffix in _JSON or re.match(r"\s*(\[\s*)?\{" + (r'\s*"' if suffix else ""), text):
        return arrays.NamedArrays(arrays.json_arrays(text, file), file, decimal)
    return TextTable(text, file, decimal, may_have_totals)


def open_frame(frame: object, name: str, decimal: str | None) -> Source:
    from estcli.spec.files.frames import frame_arrays

    return arrays.NamedArrays(frame_arrays(frame, name), name, decimal)


def text_of(raw: bytes, file: str) -> str:
    raw = unzipped(raw, file)
    if plain_name(file).suffix in _UNREAD or raw.startswith(b"PK\3\4"):
        advice = "Save it as .csv, .xlsx, .json or .npy."
        message = f"{basename(file)} is a binary file, in a format that is not read here. {advice}"
        raise Invalid(message, Location(file))
    text = decode_data(raw, file)
    if _CONTROL.search(text, 0, 2**16):
        raise not_text(file)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_bare_array(raw: bytes, file: str, decimal: str | None, width: int | None = None) -> np.ndarray:
    """Numbers or booleans with no header. In text, one row or one column is a list."""
    name, suffix = basename(file), plain_name(file).suffix
    loaders = _ARRAYS[suffix](unzipped(raw, file), file) if suffix in _ARRAYS else []
    if len(loaders) == 1:
        values = loaders[0][1]()
    elif suffix in _ARRAYS or suffix in WORKBOOKS:
        raise Invalid(f"{name} is no single array. Read its names with `data: {name}`.", Location(file))
    elif suffix in _JSON:
        values = arrays.json_array(arrays.parse_json(text_of(raw, file), file), plain_name(file).stem, file)
    else:
        values = _text_matrix(text_of(raw, file), file, decimal, width)
        return values.ravel() if 1 in values.shape else values
    return _values(Column("", arrays.as_cells(values, name, Location(file)), file, decimal=Decimal(decimal)))


def _values(column: Column) -> np.ndarray:
    return column.numbers() == 1 if column.kind == "flags" else column.numbers()


def _text_matrix(text: str, file: str, decimal: str | None, width: int | None) -> np.ndarray:
    name = basename(file)
    number, first = next(((n, line.strip()) for n, line in enumerate(lines(text), 1) if not is_blank(line)), (1, ""))
    location = Location(file, number)
    separator = next((s for s in ";\t," if s in first and s != decimal), SPACE)
    if width == 1 or (width is None and _is_one_column(text, decimal, location)):
        separator = NONE
    row = split(first.rstrip(separator + " "), separator, file)
    if not any(row):
        raise Invalid(f"{name} is empty.", Location(file, 1))
    if all(is_text(cell) and cell.lower() not in ("true", "false") for cell in row):
        raise Invalid(
            f"{name} starts with text, not numbers. Read a table that has a header with `data: {name}`.", location
        )
    if width not in (None, len(row)):
        raise Invalid(f"Line {number} of {name} has {len(row)} cells, but `columns` is {width}.", location)
    positions = list(range(len(row)))
    start = sum(len(line) + 1 for line in islice(lines(text), number - 1))
    sample = [line for line in islice(lines(text[start : start + 2**16]), 200) if not is_blank(line)]
    mark = decimal or shown_mark(cell for line in sample[:-1] or sample for cell in split(line, separator, file))
    body = Body(
        text, file, Layout(separator, None if mark == separator else mark, numeric=positions), [""] * len(row), start
    )
    columns, rows = body.read(positions, as_text=body.may_group_by_points())
    if len({column.dtype for column in columns}) > 1:
        columns, rows = body.read(positions, as_text=True)
    known = Decimal(decimal, likely="," if separator == ";" else ".")
    return _values(Column("", np.column_stack(columns), file, np.repeat(rows, len(row)), known))


def _is_one_column(text: str, decimal: str | None, location: Location) -> bool:
    """Whether the commas are inside numbers, as in 12,5 or 1,204.5. Where they may as well part them, it is refused."""
    rows = [line.strip() for line in islice(lines(text), 200) if not is_blank(line)]
    with_commas = [row for row in rows if "," in row]
    if not with_commas or not all(set(marks(row)) & set(decimal or ".,") for row in rows):
        return False
    if decimal == "," or len({row.count(",") for row in rows}) > 1:
        return True
    are_bits = all(re.fullmatch("[01],[01]", row) for row in rows)
    is_one_row = len(rows) == 1 and rows[0].count(",") > 1
    if are_bits or is_one_row or (decimal == "." and not any("." in row for row in rows)):
        return False
    raise Invalid(
        f"The commas in {basename(location.file)} may part its columns, or be decimal commas or thousands "
        f"separators, as in `{with_commas[0]}`. Add `columns: {rows[0].count(',') + 1}` or `columns: 1` to say which.",
        location,
    )
