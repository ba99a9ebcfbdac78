"""The columns of a text table that has a header, and which of its lines are no data."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from os.path import basename

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files import summaries
from estcli.spec.files.body import Body
from estcli.spec.files.cells import TEXT, is_gap, is_text, is_unit, is_value, marks
from estcli.spec.files.columns import Column, Decimal, Headers, Selection, rows_note
from estcli.spec.files.layout import find_layout
from estcli.spec.files.records import Record, cell_column, is_blank, is_comment, lines, split
from estcli.spec.suggestions import quote

_TAIL = 10_000  # characters at the end, in which rows are looked for that are named like summaries
_NO_NAME = re.compile(r"[(\[].*[)\]]|-")  # what a row of units holds where it has no usual unit
_NEARLY_A_NUMBER = re.compile(r"\W*\d")  # (5), $5 or 5 V


class TextTable:
    def __init__(self, text: str, file: str, decimal: str | None, may_have_totals: bool = True) -> None:
        self.text, self.file, self.name, self.may_have_totals = text, file, basename(file), may_have_totals
        layout = find_layout(text, file)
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
        named = self._named_summaries(body) if self.may_have_totals else []
        totals = named if self._are_totals(body, named) else []
        body.stop = min(totals, default=None)
        columns = self._columns(body, positions, as_text)
        rows = columns[names[0]].lines
        if rows is None or not len(rows):
            raise Invalid(f"{self.name} has a header and no rows of data.", Location(self.file, header.line))
        skipped = {
            "{} above the header": titles,
            "comment {}": sorted(body.comments),
            "{} of units": units,
            "empty {}": sorted(body.empty),
            "{} of totals": [self._line_at(offset) for offset in totals],
        }
        notes = tuple(rows_note("Skipped", kind, self.file, where) for kind, where in skipped.items() if where)
        inner = sorted(line for line in body.empty if line < rows[-1])
        empty_rows = dict(zip(inner, np.searchsorted(rows, inner).tolist(), strict=True))
        if totals or not self.may_have_totals:
            return Selection(columns, notes, empty_rows)
        doubts = self._named_doubts(body, named, rows) if named else self._unnamed_doubts(body, columns, rows)
        return Selection(columns, notes, empty_rows, doubts)

    def _columns(self, body: Body, positions: dict[str, int], as_text: bool = False) -> dict[str, Column]:
        cells, rows = body.read(list(positions.values()), as_text or body.may_group_by_points())
        return {
            name: Column(name, values, self.file, rows, self.decimal, partial(self._column_on, position))
            for (name, position), values in zip(positions.items(), cells, strict=True)
        }

    def _line_at(self, offset: int) -> int:
        return 1 + self.text.count("\n", 0, offset)

    def _line_text(self, line: int) -> str:
        return next(islice(lines(self.text), line - 1, None), "")

    def _cells(self, line: str) -> list[str]:
        return [] if self.layout.has_comments and is_comment(line) else split(line, self.layout.separator, self.file)

    def _column_on(self, position: int, line: int) -> int:
        return cell_column(self._line_text(line), position, self.layout.separator)

    def _mistake(self, line: int, complaint: str) -> Invalid:
        return Invalid(f"Line {line} of {self.name} {complaint}", Location(self.file, int(line)))

    # Above the data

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
        others = {word for word in words if not is_unit(word)}
        if any(_NEARLY_A_NUMBER.match(word) or not is_text(word) for word in others):
            return False
        if others != words:
            return True
        labels = [cells[k] for k in self.layout.labelled if cells.get(k)]
        is_anonymous = len(cells) > 1 and all(map(_NO_NAME.fullmatch, labels))
        fewest = 1 if follows_units and len(self.layout.numeric) > 1 else 2  # different words
        return is_anonymous and (len(words) >= fewest or any(map(_NO_NAME.fullmatch, words)))

    # Below the data

    def _last_rows(self, body: Body) -> Iterator[tuple[int, list[str]]]:
        """The offset and the cells of each, from the bottom upward."""
        offset = len(self.text) + 1
        for line in reversed(self.text[max(body.start - 1, len(self.text) - _TAIL) :].split("\n")[1:]):
            offset -= len(line) + 1
            if any(cells := self._cells(line)):
                yield offset, cells

    def _named_summaries(self, body: Body) -> list[int]:
        """The offsets of the last rows, if they are named Total, Mean or the like."""
        rows = list(islice(self._last_rows(body), 20))
        rows = rows[: summaries.count_named([summaries.name_of(cells) for _, cells in rows])]
        if not rows:
            return []
        offset, cells = rows[0]
        name_end = self.text.find(summaries.name_of(cells), offset) + len(summaries.name_of(cells))
        is_label = self.text.find("\n" + self.text[offset : name_end + 1], body.start - 1, rows[-1][0]) >= 0
        return [] if is_label else [offset for offset, _ in reversed(rows)]

    def _numbers(self, body: Body) -> np.ndarray:
        """All the numeric columns, as (columns, rows), with NaN for whatever is no number."""
        positions = {str(k): k for k in self.layout.numeric if k < body.width}
        columns = self._columns(replace(body, comments=set(), empty=set()), positions) if positions else {}
        return np.array([column.numbers_or_nan() for column in columns.values()])

    def _are_totals(self, body: Body, named: list[int]) -> bool:
        """Whether these last rows are all named Total, and each has a sum of the rows above them."""
        rows = islice(self._last_rows(body), len(named))
        if not named or not all(summaries.is_total(summaries.name_of(cells)) for _, cells in rows):
            return False
        table = self._numbers(body)
        last = range(-len(named), 0)
        return all(any(c[k] and summaries.is_sum(c[k], c[: -len(named)]) for c in table if len(c) >= -k) for k in last)

    def _named_doubts(self, body: Body, named: list[int], rows: np.ndarray) -> dict[int, Invalid]:
        """The rows with these offsets, and any subtotals above them."""
        first = self._line_at(body.start)
        doubtful = {self._line_at(offset) for offset in named}
        doubts = {}
        for number, line in enumerate(self.text[body.start :].split("\n"), first):
            if number in doubtful or "otal" in line:
                name = summaries.name_of(self._cells(line))
                if number in doubtful or summaries.is_subtotal(name):
                    complaint = f"is named {quote(name)}, like a summary of the rows above it."
                    doubts[int(np.searchsorted(rows, number))] = self._doubt(number, complaint)
        return doubts

    def _unnamed_doubts(self, body: Body, columns: dict[str, Column], rows: np.ndarray) -> dict[int, Invalid]:
        """A row that sums up a column and whose first cell is unlike the others', and the last rows after it."""
        for name, column in columns.items():
            for found in summaries.candidates(column.numbers_or_nan()) if column.kind == "numbers" else ():
                if self._is_set_apart(body, found, rows[found.row]):
                    doubts = {found.row: self._doubt(rows[found.row], f"holds the {found.what} of {quote(name)}.")}
                    for row in range(found.row + 1, min(len(rows), found.row + 20)) if found.row else ():
                        doubts[row] = self._doubt(rows[row], f"follows the {found.what} on line {rows[found.row]}.")
                    return doubts
        return {}

    def _is_set_apart(self, body: Body, found: summaries.Candidate, line: int) -> bool:
        """A row of data starts with a time or a number of its own, or with a label that others have too."""
        first = self._first_cell(line)
        if not (found.stands_out or first == "" or summaries.is_total(first)):
            return False
        needs_the_rest = is_value(first) or (found.is_in_series and first != "")
        if needs_the_rest and not all(summaries.may_summarize(column, found.row) for column in self._numbers(body)):
            return False
        if is_value(first):
            return bool(marks(first)) and found.what != "mean"
        (key,) = self._columns(body, {"": 0}, as_text=True).values()
        return not ((key.cells[: found.row] if found.row else key.cells[1:]) == first).any()

    def _first_cell(self, line: int) -> str:
        """Of a line near the top or the bottom."""
        below = self._line_count - line
        text = self.text[-_TAIL:].split("\n")
        cells = self._cells(text[-1 - below] if below < len(text) - 1 else self._line_text(line))
        return cells[0] if cells else ""

    @cached_property
    def _line_count(self) -> int:
        return self._line_at(len(self.text))

    def _doubt(self, line: int, complaint: str) -> Invalid:
        option = f"`data: {{file: {self.name}, totals: none}}`"
        return self._mistake(
            line, f"{complaint} Delete it, or leave it out with `where`. If it is data, write {option}."
        )
