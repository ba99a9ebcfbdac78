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
from estcli.spec.files.decimals import read_decimals
from estcli.spec.files.layout import Layout
from estcli.spec.files.records import (
    NONE,
    SPACE,
    SPACES,
    WIDE_SPACE,
    Record,
    blocks,
    has_comment,
    occurrences,
    records,
    split,
)

Piece = tuple[np.ndarray, np.ndarray]  # cells (rows, columns), and the line of each row
_SMALL = 2**16  # characters, which take no time to read as text
_SWAP_MARKS = str.maketrans(",.", ".,")


@dataclass(eq=False, repr=False)
class Body:
    """The rows below `header` in text[start:]. Lines that hold none go to `comments` and `empty`."""

    text: str
    file: str
    layout: Layout
    header: list[str]  # blank cells, if there is none
    start: int = 0
    comments: set[int] = field(default_factory=set)
    empty: set[int] = field(default_factory=set)

    @property
    def width(self) -> int:
        return len(self.header)

    def read(self, positions: list[int], as_text: bool = False) -> tuple[list[np.ndarray], np.ndarray]:
        """The columns at these positions, and each row's line.

        A column is floats with NaN in the gaps if it holds plain numbers, and otherwise stripped text.
        """
        pieces = list(self._pieces(positions, as_text))
        if not pieces:
            return [np.empty(0) for _ in positions], np.empty(0)
        tables, lines = zip(*pieces, strict=True)
        if all(table.dtype == float for table in tables):
            whole = np.empty((len(positions), sum(map(len, tables))))
            return list(np.concatenate([table.T for table in tables], 1, out=whole)), np.concatenate(lines)
        columns = []
        for k, position in enumerate(positions):
            parts = [table[:, k] for table in tables]
            with suppress(ValueError):
                parts = parts if as_text else [self._as_numbers(part) for part in parts]
            is_mixed = len({part.dtype for part in parts}) > 1
            columns.append(self.read([position], as_text=True)[0][0] if is_mixed else np.concatenate(parts))
        return columns, np.concatenate(lines)

    def may_group_by_points(self) -> bool:
        """Whether 1.020 may be 1020, which only its spelling can tell. Not if all rows have as many points."""
        text = self.text
        if self.layout.mark or text.find(".", self.start) < 0:
            return False
        if self.layout.separator == ";" or len(text) < _SMALL:
            return True
        rows = occurrences("\n", text, self.start) + (not text.endswith("\n"))
        return occurrences(".", text, self.start) % rows > 0

    def _as_numbers(self, cells: np.ndarray) -> np.ndarray:
        if cells.dtype == float:
            return cells
        try:
            return plain_numbers(cells, self.layout.mark)
        except ValueError:
            return plain_numbers(np.where(gaps_in(cells), "nan", cells), self.layout.mark)

    def _pieces(self, positions: list[int], as_text: bool) -> Iterator[Piece]:
        """NumPy takes a block that holds nothing but whole rows, up to ten times faster than `csv` would."""
        first = 1 + self.text.count("\n", 0, self.start)
        for block in blocks(self.text, self.start):
            count = occurrences("\n", block) + 1
            table = None
            if block.strip() and not has_comment(block) and ('"' not in block or block.count('"') % 2 == 0):
                table = None if as_text else self._loaded_numbers(block, positions)
                table = self._loaded_text(block, positions) if table is None else table
            if table is not None and len(table) == count:
                yield table, np.arange(first, first + count, dtype="i4")
            else:
                rows = self._rows(block, first)
                while batch := list(islice(rows, 500)):  # more live rows would keep the garbage collector busy
                    cells = [row.cells[position].strip(PADDING) for row in batch for position in positions]
                    yield np.array(cells, TEXT).reshape(len(batch), -1), np.array([row.line for row in batch])
            first += count

    def _row_type(self, positions: list[int], used: type) -> np.dtype:
        """With a field for every column NumPy checks each row's width. Two characters are as wide as a float."""
        wanted = set(positions)
        return np.dtype([("", used if position in wanted else "U2") for position in range(self.width)])

    def _loaded_numbers(self, block: str, positions: list[int]) -> np.ndarray | None:
        separator, mark = self.layout.separator, self.layout.mark
        if mark == separator or not set(positions).isdisjoint(self.layout.labelled):
            return None
        for spelling in _spellings(block.translate(_SWAP_MARKS) if mark == "," else block, separator):
            with suppress(ValueError):
                is_long = len(block) > _SMALL // 8 and separator not in SPACES
                table = read_decimals(spelling, separator, self.width, positions) if is_long else None
                if table is not None:
                    return table
                table = _load(spelling, separator, self._row_type(positions, float))
                return table.view(float).reshape(-1, self.width)[:, positions]
        return None

    def _loaded_text(self, block: str, positions: list[int]) -> np.ndarray | None:
        separator = self.layout.separator
        is_misread = "\0" in block or (separator != SPACE and ' "' in block)  # NumPy would keep the NUL, or the quote
        if separator in (NONE, WIDE_SPACE) or is_misread:
            return None
        try:
            table = _load(block, separator, self._row_type(positions, object))
        except ValueError:
            return None
        cells = np.column_stack([table[f"f{position}"] for position in positions]).astype(TEXT)
        cells = np.strings.strip(cells, np.array(PADDING, TEXT))
        header = np.array([self.header[position] for position in positions], TEXT)
        needs_a_look = (cells == "").all(axis=1) | (cells == header).all(axis=1)
        return None if needs_a_look.any() else cells

    def _rows(self, block: str, first: int) -> Iterator[Record]:
        for row in records(block.split("\n"), self.layout.separator, self.file, first, self.layout.has_comments):
            if row.comment:
                self._check_comment(row)
                self.comments.add(row.line)
            elif self.width > 1 and not "".join(row.cells).strip(PADDING):  # in one column, that is an empty cell
                self.empty.add(row.line)
            elif self.width > 1 and row.cells[: self.width] == self.header:
                raise self._mistake(row, "repeats the header. Delete it if the rows go on, or split the file.")
            else:
                yield row if len(row.cells) == self.width and row.last_line == row.line else self._fitted(row)

    def _mistake(self, row: Record, complaint: str) -> Invalid:
        return Invalid(f"Line {row.line} of {basename(self.file)} {complaint}", Location(self.file, row.line))

    def _check_comment(self, row: Record) -> None:
        """A row's first cell may start with `#` too, as in `#1,2.5`."""
        cells = split(row.comment, self.layout.separator, self.file)
        if len(cells) != self.width:
            return
        is_name = bool(re.match(r"[#%]\w", cells[0]))
        could_be_data = self.layout.could_be_data(["", *cells[1:]] if is_name else cells)
        if could_be_data or (is_name and not self.layout.numeric):
            advice = "Delete it, or if it is data, put quotes around its first cell."
            raise self._mistake(row, f"starts like a comment, but has the cells of a row. {advice}")

    def _fitted(self, row: Record) -> Record:
        """Pad a short row, and refuse one whose cells can't be matched to the columns."""
        if row.last_line > row.line and self._swallows_rows(row):
            raise self._mistake(row, "opens a quote that takes in the rows below it. Close it, or remove it.")
        counts = f"has {len(row.cells)} cells, but the table has {self.width} columns."
        if 0 < len(row.cells) < self.width and self.layout.separator in SPACES:
            raise self._mistake(row, f"{counts} Where spaces separate the columns, write NA in an empty cell.")
        if "".join(row.cells[self.width :]).strip(PADDING):
            advice = 'Name every column, and put quotes around a cell that holds the separator, as in "1,5".'
            raise self._mistake(row, f"{counts} {advice}")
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
