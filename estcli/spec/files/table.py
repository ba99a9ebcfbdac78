"""The columns of a text table that has a header."""

from __future__ import annotations

import re
from functools import partial
from itertools import islice
from os.path import basename

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files import summaries
from estcli.spec.files.body import Body
from estcli.spec.files.cells import PADDING, marks
from estcli.spec.files.columns import Column, Decimal, Headers, Selection, rows_note
from estcli.spec.files.layout import find_layout
from estcli.spec.files.records import Record, cell_column, is_blank, is_comment, lines, records
from estcli.spec.suggestions import quote

_UNIT = re.compile(r"[(\[].*[)\]]|-|[%°].?|[kMGmµμnpcd]?([smghlLAVWKJNΩ]|Hz|Pa|dBm?|mol)(/\w+)?|min|hours|days|units?")


class TextTable:
    def __init__(self, text: str, file: str, decimal: str | None) -> None:
        self.text, self.file, self.name = text, file, basename(file)
        layout = find_layout(text, file)
        if not layout.headers:
            raise Invalid(
                f"{self.name} has no header. Add a first line that names its columns, or read it as a bare array "
                f"under `let`: `y: {{file: {self.name}}}`.",
                Location(file, 1),
            )
        self.headers = [(row, Headers(row.cells)) for row in layout.headers]
        self.names = [name for name in self.headers[0][1].names if name]
        self.decimal = Decimal(decimal, layout.mark, "," if layout.separator == ";" else None)
        self.layout = layout._replace(mark=decimal or layout.mark)

    def has(self, name: str) -> bool:
        return any(headers.has(name) for _, headers in self.headers)

    def select(self, names: tuple[str, ...], as_text: bool) -> Selection:
        """With `as_text`, numbers keep any spelling that they have, so that the label 01 is not 1."""
        header, headers = max(self.headers, key=lambda pair: sum(map(pair[1].has, names)))
        location = Location(self.file, header.line)
        if lacking := [name for name in names if not headers.has(name)]:
            raise Invalid(f"The header on line {header.line} of {self.name} has no {quote(lacking[0])}.", location)
        positions = [headers.position(name, location) for name in names]
        above = enumerate(islice(lines(self.text), header.line - 1), 1)
        titles = [number for number, line in above if not is_blank(line)]
        units = self._units_below(header)
        start = self._offset((units[0] if units else header.last_line) + 1)
        totals = summaries.totals(self.text, start, self._cells, self.file)
        body = Body(self.text, self.file, self.layout, len(header.cells), start, min(totals, default=None))
        cells, rows = body.read(positions, as_text)
        if not len(rows):
            raise Invalid(f"{self.name} has a header and no rows of data.", location)
        columns = {
            name: Column(name, own, self.file, rows, self.decimal, partial(self._column_on, position))
            for name, own, position in zip(names, np.ascontiguousarray(cells.T), positions, strict=True)
        }
        skipped = {
            "{} above the header": titles,
            "comment {}": sorted(body.comments),
            "{} of units": units,
            "empty {}": sorted(body.empty),
            "{} of totals": [1 + self.text.count("\n", 0, offset) for offset in totals],
        }
        notes = (rows_note("Skipped", kind, self.file, where) for kind, where in skipped.items() if where)
        return Selection(columns, tuple(notes))

    def _offset(self, line: int) -> int:
        return sum(len(own) + 1 for own in islice(lines(self.text), line - 1))

    def _line_text(self, line: int) -> str:
        return next(islice(lines(self.text), line - 1, None), "")

    def _cells(self, line: str) -> list[str]:
        is_skipped = self.layout.has_comments and is_comment(line)
        cells = [] if is_skipped else next(records([line], self.layout.separator, self.file)).cells
        return [cell.strip(PADDING) for cell in cells]

    def _column_on(self, position: int, line: int) -> int:
        return cell_column(self._line_text(line), position, self.layout.separator)

    def _units_below(self, header: Record) -> list[int]:
        """The line below the header, if it holds units or a rule of dashes."""
        cells = self._cells(self._line_text(header.last_line + 1))
        is_rule = not "".join(cells).strip(" -=:+") and any(cell.startswith("--") for cell in cells)
        has_unit = any(_UNIT.fullmatch(cells[k]) for k in self.layout.numeric if k < len(cells))
        return [header.last_line + 1] if is_rule or (has_unit and not any(map(marks, cells))) else []
