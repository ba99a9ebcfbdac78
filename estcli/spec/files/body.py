"""The one reader of a text table's rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from os.path import basename

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files.cells import PADDING, TEXT, gaps_in, marks, plain_numbers
from estcli.spec.files.layout import Layout
from estcli.spec.files.records import NONE, SPACES, Record, blocks, is_comment, records

Piece = tuple[np.ndarray, np.ndarray]  # cells (rows, columns), and the line of each row
_SWAP_MARKS = str.maketrans(",.", ".,")


@dataclass
class Body:
    """The rows of `width` cells in text[start:stop]. Lines that hold none go to `comments` and `empty`."""

    text: str
    file: str
    layout: Layout
    width: int
    start: int = 0
    stop: int | None = None
    comments: set[int] = field(default_factory=set)
    empty: set[int] = field(default_factory=set)

    def read(self, positions: list[int], as_text: bool = False) -> Piece:
        """The cells at these positions: floats with NaN in the gaps if all are plain numbers, or else stripped text."""
        pieces = list(self._pieces(positions, as_text))
        if not pieces:
            return np.empty((0, len(positions))), np.empty(0)
        cells, numbers = zip(*pieces, strict=True)
        if any(own.dtype == float for own in cells):
            try:
                cells = tuple(own if own.dtype == float else self._as_numbers(own) for own in cells)
            except ValueError:
                return self.read(positions, as_text=True)
        return np.concatenate(cells), np.concatenate(numbers)

    def _as_numbers(self, cells: np.ndarray) -> np.ndarray:
        return plain_numbers(np.where(gaps_in(cells), "nan", cells), self.layout.mark)

    def _pieces(self, positions: list[int], as_text: bool) -> Iterator[Piece]:
        """NumPy takes a block that holds nothing but rows of plain numbers, ten times faster than `csv` would."""
        # With a field for every column NumPy checks each row's width. Two characters of text are as wide as a float.
        used = set(positions)
        row = np.dtype([("", float if position in used else "U2") for position in range(self.width)])
        first = 1 + self.text.count("\n", 0, self.start)
        for block in blocks(self.text, self.start, self.stop):
            count = block.count("\n") + 1
            if not as_text and len(table := self._loaded(block, row)) == count:
                yield table.view(float).reshape(count, -1)[:, positions], np.arange(first, first + count, dtype="i4")
            else:
                rows = self._rows(block, first)
                while batch := list(islice(rows, 500)):  # more live rows would keep the garbage collector busy
                    cells = [own.cells[position].strip(PADDING) for own in batch for position in positions]
                    yield np.array(cells, TEXT).reshape(len(batch), -1), np.array([own.line for own in batch])
            first += count

    def _loaded(self, block: str, row: np.dtype) -> np.ndarray:
        """The block's rows, or none if it needs a closer look."""
        separator, mark = self.layout.separator, self.layout.mark
        may_have_comments = "#" in block or "//" in block
        if mark != separator and block.strip() and not may_have_comments and block.count('"') % 2 == 0:
            for spelling in _spellings(block.translate(_SWAP_MARKS) if mark == "," else block, separator):
                with suppress(ValueError):
                    return _load(spelling, separator, row)
        return np.empty(0)

    def _rows(self, block: str, first: int) -> Iterator[Record]:
        for row in records(self._uncommented(block, first), self.layout.separator, self.file, first):
            if "".join(row.cells).strip(PADDING):
                yield row if len(row.cells) == self.width and row.last_line == row.line else self._fitted(row)
            elif row.line not in self.comments:
                self.empty.add(row.line)

    def _uncommented(self, block: str, first: int) -> Iterator[str]:
        for number, line in enumerate(block.split("\n"), first):
            if self.layout.has_comments and is_comment(line):
                self.comments.add(number)
                line = ""
            yield line

    def _fitted(self, row: Record) -> Record:
        """Pad a short row, and refuse one whose cells can't be matched to the columns."""
        where, location = f"Line {row.line} of {basename(self.file)}", Location(self.file, row.line)
        if row.last_line > row.line and self._swallows_rows(row):
            raise Invalid(f"{where} opens a quote that takes in the rows below it. Close it, or remove it.", location)
        counts = f"{where} has {len(row.cells)} cells, but the table has {self.width} columns."
        if len(row.cells) < self.width and self.layout.separator in SPACES:
            raise Invalid(f"{counts} Where spaces separate the columns, write NA in an empty cell.", location)
        if "".join(row.cells[self.width :]).strip(PADDING):
            advice = 'Name every column, and put quotes around a cell that holds the separator, as in "1,5".'
            raise Invalid(f"{counts} {advice}", location)
        return row._replace(cells=row.cells + [""] * (self.width - len(row.cells)))

    def _swallows_rows(self, row: Record) -> bool:
        """Whether a record of several lines would be several whole rows, but for its quotes."""
        separator = self.layout.separator
        cells = (cell.replace('"', "") if "\n" in cell else "0" if marks(cell) else "-" for cell in row.cells)
        unquoted = records(separator.join(cells).split("\n"), separator, self.file)
        whole = (part for part in unquoted if len(part.cells) >= self.width)
        return sum(not self.layout.numeric or any(map(marks, part.cells)) for part in whole) > 1


def _spellings(block: str, separator: str) -> Iterator[str]:
    """The block, and then the same with `nan` in its gaps, unless it has a wholly empty row."""
    yield block
    edge = re.escape(separator)
    if separator not in SPACES and not re.search(rf'(?m)^[ "{edge}]*$', block):
        yield re.sub(rf"([\n{edge}])(?:NA)?(?![^\n{edge}])", r"\1nan", "\n" + block)[1:]


def _load(block: str, separator: str, row: np.dtype) -> np.ndarray:
    if separator == NONE:  # one long row is read faster than many short ones
        return np.loadtxt([block.replace("\n", NONE)], delimiter=NONE, comments=None, ndmin=1)
    delimiter = None if separator in SPACES else separator
    return np.loadtxt(block.split("\n"), row, delimiter=delimiter, comments=None, quotechar='"', ndmin=1)
