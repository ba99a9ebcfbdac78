"""The columns of a text table that has a header, and which of its lines are no data."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice
from os.path import basename

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files.body import Body
from estcli.spec.files.cells import is_gap, is_text, is_unit, is_value, marks
from estcli.spec.files.columns import Column, Decimal, Headers, Selection, rows_note
from estcli.spec.files.layout import find_layout
from estcli.spec.files.records import Record, cell_column, is_blank, is_comment, lines, occurrences, split
from estcli.spec.files.summaries import Rows, Summaries, find_summaries
from estcli.spec.suggestions import quote

_TAIL = 2**16  # characters at the end, whose lines are found without counting from the top
_NO_NAME = re.compile(r"[(\[].*[)\]]|-")  # what a row of units holds where it has no usual unit
_NEARLY_A_NUMBER = re.compile(r"\W*\d")  # (5), $5 or 5 V


class TextTable:
    def __init__(
        self, text: str, file: str, decimal: str | None, may_have_totals: bool = True, separator: str | None = None
    ) -> None:
        self.text, self.file, self.name, self.may_have_totals = text, file, basename(file), may_have_totals
        layout = find_layout(text, file, separator)
        if not layout.headers:
            raise Invalid(
                f"{self.name} has no header. Add a first line that names its columns, or read it as a bare array "
                f"under `let`: `y: {{file: {self.name}}}`.",
                Location(file, 1),
            )
        self.headers = [(row, Headers(row.cells)) for row in layout.headers]
        self.names = [name for name in self.headers[0][1].names if name]
        self.decimal = Decimal(decimal, layout.mark, "," if layout.separator == ";" else ".")
        self.layout = layout._replace(mark=decimal or layout.mark)

    def has(self, name: str) -> bool:
        return any(headers.has(name) for _, headers in self.headers)

    def select(self, names: tuple[str, ...], as_text: bool) -> Selection:
        """With `as_text`, numbers keep any spelling that they have, so that the label 01 is not 1."""
        header, positions = self._header(names)
        titles = self._titles(header, names)
        units: list[int] = []
        while self._holds_units(header.last_line + 1 + len(units), follows_units=bool(units)):
            units.append(header.last_line + 1 + len(units))
        start = sum(len(line) + 1 for line in islice(lines(self.text), header.last_line + len(units)))
        body = Body(self.text, self.file, self.layout, header.cells, start)
        cells, rows = self._read(body, list(positions.values()), as_text)
        if not len(rows):
            raise Invalid(f"{self.name} has a header and no rows of data.", Location(self.file, header.line))
        columns = {name: replace(column, name=name) for name, column in zip(names, cells, strict=True)}
        totals, doubts = self._summaries(body, columns, rows) if self.may_have_totals else (0, {})
        count = len(rows) - totals
        skipped = {
            "{} above the header": titles,
            "comment {}": sorted(body.comments),
            "{} of units": units,
            "empty {}": sorted(body.empty),
            "{} of totals": rows[count:].tolist(),
        }
        inner = sorted(line for line in body.empty if line < rows[count - 1])
        advice = (
            "Delete it, or leave it out with `where`. If it is data, write "
            f"`data: {{file: {self.name}, totals: none}}`."
        )
        return Selection(
            {name: x.take(np.arange(len(rows)) < count) for name, x in columns.items()} if totals else columns,
            tuple(rows_note("Skipped", kind, self.file, where) for kind, where in skipped.items() if where),
            dict(zip(inner, np.searchsorted(rows, inner).tolist(), strict=True)),
            {row: self._mistake(int(rows[row]), f"{doubt} {advice}") for row, doubt in sorted(doubts.items())},
        )

    def _read(self, body: Body, positions: list[int], as_text: bool = False) -> tuple[list[Column], np.ndarray]:
        cells, rows = body.read(positions, as_text or body.may_group_by_points())
        places = (partial(self._column_on, position) for position in positions)
        return [
            Column("", x, self.file, rows, self.decimal, place) for x, place in zip(cells, places, strict=True)
        ], rows

    def _summaries(self, body: Body, columns: dict[str, Column], rows: np.ndarray) -> Summaries:
        def cells(row: int) -> list[str]:
            return self._cells(self._line_text(rows[row]))[: body.width] or [""]

        def text(position: int) -> np.ndarray:
            return body.read([position], as_text=True)[0][0]

        @cache
        def numbers() -> list[np.ndarray]:
            positions = [k for k in self.layout.numeric if k < body.width]
            return [column.numbers_or_nan() for column in self._read(body, positions)[0]] if positions else []

        return find_summaries(Rows(len(rows), cells, text, numbers), columns)

    @cached_property
    def _last_lines(self) -> dict[int, str]:
        tail = self.text[-_TAIL:].split("\n")[1:]
        return dict(enumerate(tail, occurrences("\n", self.text) + 2 - len(tail)))

    def _line_text(self, line: int) -> str:
        return self._last_lines.get(line) or next(islice(lines(self.text), line - 1, None), "")

    def _cells(self, line: str) -> list[str]:
        return [] if self.layout.has_comments and is_comment(line) else split(line, self.layout.separator, self.file)

    def _column_on(self, position: int, line: int) -> int:
        return cell_column(self._line_text(line), position, self.layout.separator)

    def _mistake(self, line: int, complaint: str) -> Invalid:
        return Invalid(f"Line {line} of {self.name} {complaint}", Location(self.file, line))

    def _header(self, names: tuple[str, ...]) -> tuple[Record, dict[str, int]]:
        """The likeliest row with these names, or a later one that has them in the same places, as after settings."""
        header, headers = max(self.headers, key=lambda pair: sum(map(pair[1].has, names)))
        location = Location(self.file, header.line)
        if lacking := [name for name in names if not headers.has(name)]:
            raise Invalid(f"The header on line {header.line} of {self.name} has no {quote(lacking[0])}.", location)
        positions = {name: headers.position(name, location) for name in names}
        wanted = [(k, header.cells[k]) for k in positions.values()]
        alike = [row for row, _ in self.headers if all(row.cells[k : k + 1] == [cell] for k, cell in wanted)]
        return max(alike, key=lambda row: row.line), positions

    def _titles(self, header: Record, names: tuple[str, ...]) -> list[int]:
        """The lines above the header. None may be a row of data, under an earlier header or under none."""
        above = [(n, line) for n, line in enumerate(islice(lines(self.text), header.line - 1), 1) if not is_blank(line)]
        earlier = [row.line for row, headers in self.headers if any(map(headers.has, names))]
        for position, (number, line) in enumerate(above):
            cells = self._cells(line) or [""]
            is_bare = position == 0 and len(cells) == len(header.cells) and not any(map(is_text, cells))
            is_setting = 0 in self.layout.numeric and is_text(cells[0])
            has_value = any(is_value(cells[k]) for k in self.layout.numeric if k < len(cells))
            if (is_bare or number > min(earlier)) and has_value and not is_setting:
                complaint = f"is a header, but line {number} above it looks like data. Keep one table in the file."
                raise self._mistake(header.line, complaint)
        return [number for number, _ in above]

    def _holds_units(self, line: int, follows_units: bool) -> bool:
        """Whether a line below the header describes the columns. A row of failed readings, as `north,ND`, doesn't."""
        cells = dict(enumerate(self._cells(self._line_text(line))))
        if not "".join(cells.values()).strip(" -=:+") and any(cell.startswith("--") for cell in cells.values()):
            return True
        words = {cells[k] for k in self.layout.numeric if not is_gap(cells.get(k, ""))}
        if any(map(marks, words)):
            return False
        others = {word for word in words if not is_unit(word)}
        if any(_NEARLY_A_NUMBER.match(word) or not is_text(word) for word in others):
            return False
        if others != words:
            return True
        labels = [cells[k] for k in self.layout.labelled if cells.get(k)]
        is_anonymous = len(cells) > 1 and all(map(_NO_NAME.fullmatch, labels))
        fewest = 1 if follows_units and len(self.layout.numeric) > 1 else 2  # different words
        return is_anonymous and (len(words) >= fewest or any(map(_NO_NAME.fullmatch, words)))
