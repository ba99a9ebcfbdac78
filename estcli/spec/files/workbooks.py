"""A workbook's sheet as a table, so that its titles, units and totals are judged as those of a saved CSV file are."""

from __future__ import annotations

import csv
import io
from datetime import datetime, time
from itertools import islice
from os.path import basename
from typing import Any
from zipfile import ZipFile

from estcli.errors import Invalid, Location
from estcli.spec.files.packing import check_unpacked, require_extra, unless_damaged
from estcli.spec.files.table import TextTable
from estcli.spec.suggestions import listed, quote, suggest

MOST_ROWS = 2**20  # that Excel allows


class Sheet(TextTable):
    """A location's line and column are the cell's row and column."""

    def _column_on(self, position: int, line: int) -> int:
        return position + 1


def open_sheet(raw: bytes, file: str, sheet: str | None, decimal: str | None, may_have_totals: bool) -> Sheet:
    """A formula gives the value that was saved with it. `decimal` is the mark of numbers that were typed as text."""
    require_extra("openpyxl", "excel", file)
    from openpyxl import load_workbook

    with unless_damaged(file, "saved as an Excel workbook without a password"):
        check_unpacked(sum(member.file_size for member in ZipFile(io.BytesIO(raw)).infolist()), file)
        sheets = load_workbook(io.BytesIO(raw), read_only=True, data_only=True, keep_links=False).worksheets
        for each in sheets:
            each.reset_dimensions()  # some programs state them wrongly, which would lose rows
        text = io.StringIO()
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        for number, row in enumerate(_chosen(sheets, sheet, file).values):
            if number == MOST_ROWS:
                raise ValueError("a row past the last")
            last = max((k for k, value in enumerate(row) if value is not None), default=-1)
            writer.writerow([_cell(value, decimal or ".") for value in row[: last + 1]])
            check_unpacked(text.tell(), file)
    return Sheet(text.getvalue(), file, decimal or ".", may_have_totals, separator="\t")


def _chosen(sheets: list[Any], name: str | None, file: str) -> Any:
    by_name = {sheet.title: sheet for sheet in sheets}
    if name is not None and name not in by_name:
        advice = suggest(name, by_name) or f" It has {listed(by_name)}."
        raise Invalid(f"{basename(file)} has no sheet {quote(name)}.{advice}", Location(file))
    if name is not None:
        return by_name[name]
    filled = [sheet.title for sheet in sheets if sheet.sheet_state == "visible" and _holds_data(sheet)]
    if len(filled) > 1:
        raise Invalid(
            f"{basename(file)} has data on the sheets {listed(filled)}. Say which, as in "
            f"`data: {{file: {basename(file)}, sheet: {filled[0]}}}`.",
            Location(file),
        )
    return by_name[filled[0]] if filled else sheets[0]


def _holds_data(sheet: Any) -> bool:
    """Whether two of its rows hold something: a header and a row."""
    rows = (row for row in islice(sheet.values, MOST_ROWS) if any(value is not None for value in row))
    return len(list(islice(rows, 2))) == 2


def _cell(value: Any, mark: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", mark)
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, bool):
        return str(value).upper()
    return "" if value is None else " ".join(str(value).splitlines())
