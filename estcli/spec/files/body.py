"""Telling the rows of data below a header from everything else that people leave there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath

from estcli.errors import Invalid, Location
from estcli.spec.files.cells import marks
from estcli.spec.files.layout import Layout
from estcli.spec.files.records import SPACE, WIDE_SPACE, Record, is_comment, lines, records
from estcli.spec.suggestions import quote

PADDING = " \t\u00a0\u202f\u200b\0\x1a"  # NUL and Ctrl-Z end the records of old exports
COMMENTS, UNITS, EMPTY, TOTALS = "comment {}", "{} of units", "empty {}", "{} of totals"  # as `rows_note` takes them
_UNIT = re.compile(r"[(\[].*[)\]]|[%°].?|[kMGmµμnpcd]?([smghlLAVWKJNΩ]|Hz|Pa|dBm?|mol)(/\w+)?|min|hours|days|units?")
_TOTAL = r"(?:grand |sub)?totals?|sum|summe|gesamt"
_SUMMARY = re.compile(rf"\b(?:{_TOTAL}|mean|average)\b", re.IGNORECASE)


def may_end_in_summary(text: str) -> bool:
    return bool(_SUMMARY.search(text[-10_000:].rstrip(' \t\n,;"').rpartition("\n")[2]))


class Body:
    """The lines of what is no row of data go to `skipped`, by kind, for the notes."""

    def __init__(self, text: str, file: str, layout: Layout, header: Record) -> None:
        self.text, self.file, self.layout = text, file, layout
        self.skipped: dict[str, list[int]] = {COMMENTS: [], UNITS: [], EMPTY: [], TOTALS: []}
        self.width, self.first_line = len(header.cells), header.last_line + 1
        below = next(records(self._uncommented([]), layout.separator, file, self.first_line), None)
        if below and self._is_units(below):
            self.skipped[UNITS].append(below.line)
            self.first_line = below.last_line + 1

    def rows(self) -> Iterator[Record]:
        """The rows of data, each at least as wide as the header."""
        comments = self.skipped[COMMENTS]
        summaries: list[Record] = []  # held back until a row of data follows, or the table ends
        seen: set[str] = set()
        watch = may_end_in_summary(self.text)
        for row in records(self._uncommented(comments), self.layout.separator, self.file, self.first_line):
            if not "".join(row.cells).strip(PADDING):
                if comments[-1:] != [row.line]:
                    self.skipped[EMPTY].append(row.line)
                continue
            if len(row.cells) != self.width or row.last_line > row.line:
                self._fit(row)
            if watch and (word := _summary_word(row)) and word not in seen:
                summaries.append(row)
                continue
            if summaries:
                seen.update(map(_summary_word, summaries))
                yield from summaries
                summaries.clear()
            yield row
        self._skip_totals(summaries)

    def _uncommented(self, comments: list[int]) -> Iterator[str]:
        for number, line in enumerate(islice(lines(self.text), self.first_line - 1, None), self.first_line):
            if self.layout.has_comments and is_comment(line):
                comments.append(number)
                line = ""
            yield line

    def _is_units(self, row: Record) -> bool:
        """Units, or a rule of dashes, directly below the header."""
        if not "".join(row.cells).strip(" -=:+") and "--" in "".join(cell.strip()[:2] + " " for cell in row.cells):
            return True
        above_numbers = (row.cells[k].strip() for k in self.layout.numeric if k < len(row.cells))
        return not any(map(marks, row.cells)) and any(map(_UNIT.fullmatch, above_numbers))

    def _fit(self, row: Record) -> None:
        """Pad a short row, and refuse one whose cells can't be matched to the header."""
        where, location = f"Line {row.line} of {PurePath(self.file).name}", Location(self.file, row.line)
        if row.last_line > row.line and self._swallows_rows(row):
            raise Invalid(f"{where} opens a quote that takes in the rows below it. Close it, or remove it.", location)
        counts = f"{where} has {len(row.cells)} cells, but the header has {self.width}."
        if len(row.cells) < self.width and self.layout.separator in (SPACE, WIDE_SPACE):
            raise Invalid(f"{counts} Where spaces separate the columns, write NA in an empty cell.", location)
        if "".join(row.cells[self.width :]).strip(PADDING):
            advice = 'Name every column, and put quotes around a cell that holds the separator, as in "1,5".'
            raise Invalid(f"{counts} {advice}", location)
        row.cells.extend([""] * (self.width - len(row.cells)))

    def _swallows_rows(self, row: Record) -> bool:
        """Whether a record of several lines would be several whole rows, but for its quotes."""
        separator = self.layout.separator
        cells = (cell.replace('"', "") if "\n" in cell else "0" if marks(cell) else "-" for cell in row.cells)
        unquoted = records(separator.join(cells).split("\n"), separator, self.file)
        whole = (part for part in unquoted if len(part.cells) >= self.width)
        return sum(not self.layout.numeric or any(map(marks, part.cells)) for part in whole) > 1

    def _skip_totals(self, last_rows: list[Record]) -> None:
        """A last row named Total is no observation. One named Average may be, so the user has to say."""
        for row in last_rows:
            if not re.fullmatch(_TOTAL, word := _summary_word(row)):
                raise Invalid(
                    f"Line {row.line} of {PurePath(self.file).name} is named {quote(word)}, like a summary of the rows "
                    "above it. Delete it, or if it is data, move it up or rename it.",
                    Location(self.file, row.line),
                )
            self.skipped[TOTALS].append(row.line)


def _summary_word(row: Record) -> str:
    word = next(cell for cell in row.cells if cell.strip(PADDING)).strip(PADDING + ":").lower()
    return word if _SUMMARY.fullmatch(word) and any(map(marks, row.cells)) else ""
