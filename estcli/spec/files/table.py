"""The columns of a text table."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import PurePath

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files.body import COMMENTS, EMPTY, PADDING, Body, may_end_in_summary
from estcli.spec.files.columns import TEXT, Column, Decimal, Headers, Selection, rows_note
from estcli.spec.files.layout import find_layout
from estcli.spec.files.plain import read_plain
from estcli.spec.files.records import cell_column, is_comment, lines
from estcli.spec.suggestions import quote


class TextTable:
    def __init__(self, text: str, file: str, decimal: str | None) -> None:
        self.text, self.file, self.name = text, file, PurePath(file).name
        layout = find_layout(text, file)
        if layout is None:
            raise Invalid(f"{self.name} is empty.", Location(file, 1))
        if not layout.headers:
            raise Invalid(
                f"{self.name} has no header. Add a first line that names its columns, or read it as a bare array "
                f"under `let`: `y: {{file: {self.name}}}`.",
                Location(file, 1),
            )
        self.layout = layout
        self.headers = [(row, Headers(row.cells)) for row in layout.headers]
        # Between commas, a lone "1,5" is more likely a list than a sign of decimal commas.
        shown = None if layout.mark == layout.separator else layout.mark
        self.decimal = Decimal(decimal, shown, "," if layout.separator == ";" else None)

    @property
    def names(self) -> list[str]:
        return [name for name in self.headers[0][1].names if name]

    def has(self, name: str) -> bool:
        return any(headers.matches(name) for _, headers in self.headers)

    def select(self, names: tuple[str, ...], as_text: bool) -> Selection:
        header, headers = max(self.headers, key=lambda pair: sum(bool(pair[1].matches(name)) for name in names))
        location = Location(self.file, header.line)
        if lacking := [name for name in names if not headers.matches(name)]:
            raise Invalid(f"The header on line {header.line} of {self.name} has no {quote(lacking[0])}.", location)
        positions = [headers.position(name, location) for name in names]
        above = islice(lines(self.text), header.line - 1)
        titles = [number for number, line in enumerate(above, 1) if line.strip(" \t,;") and not is_comment(line)]
        body = Body(self.text, self.file, self.layout, header)
        plain = None if as_text else self._plain_body(body, positions)
        cells, rows = plain or self._any_body(body, positions)
        skipped = {"{} above the header": titles, **body.skipped}
        if not len(rows):
            raise Invalid(f"{self.name} has a header and no rows of data.", location)
        columns = {
            name: Column(name, own, self.file, rows, self.decimal, partial(self._column_on, position))
            for name, own, position in zip(names, cells, positions, strict=True)
        }
        notes = (rows_note("Skipped", kind, self.file, where) for kind, where in skipped.items() if where)
        return Selection(columns, tuple(notes))

    def _column_on(self, position: int, line: int) -> int:
        return cell_column(next(islice(lines(self.text), line - 1, None)), position, self.layout.separator)

    def _plain_body(
        self, body: Body, positions: list[int]
    ) -> tuple[list[np.ndarray], Sequence[int] | np.ndarray] | None:
        if may_end_in_summary(self.text):
            return None
        start = 0
        for _ in range(body.first_line - 1):
            start = self.text.find("\n", start) + 1 or len(self.text)
        layout, mark = self.layout, self.decimal.stated or self.decimal.shown
        rows = read_plain(self.text, start, layout.separator, body.width, positions, mark, layout.has_comments)
        if rows is None:
            return None
        body.skipped[COMMENTS] += [body.first_line + line for line in rows.comments]
        body.skipped[EMPTY] += [body.first_line + line for line in rows.empty]
        return rows.columns, rows.lines(body.first_line)

    def _any_body(self, body: Body, positions: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
        rows, numbers = body.rows(), array("q")
        pieces = [[np.array([], dtype=TEXT)] for _ in positions]
        while batch := list(islice(rows, 500)):  # more live rows than this would keep the garbage collector busy
            numbers.extend(row.line for row in batch)
            for piece, position in zip(pieces, positions, strict=True):
                piece.append(np.array([row.cells[position].strip(PADDING) for row in batch], dtype=TEXT))
        return [np.concatenate(piece) for piece in pieces], np.array(numbers)
