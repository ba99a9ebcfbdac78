"""Columns as any format gives them, and their conversion to numbers or labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import basename
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files.cells import gaps_in, marks, number, plain_numbers
from estcli.spec.suggestions import quote

_READINGS = {"": 0, ".": 1, ",": 2, ".,": 3}  # the marks under which a cell is a number, as bits


class Decimal(NamedTuple):
    """What is known of the decimal mark from outside a column."""

    stated: str | None = None  # in the spec
    shown: str | None = None  # by the table's other numbers
    likely: str | None = None  # by its separator, which settles 1,234 but not 1.234


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: np.ndarray  # floats with NaN in the gaps, or stripped text
    file: str
    lines: np.ndarray | None = None  # of each row, in a table
    decimal: Decimal = Decimal()
    column_on: Callable[[int], int] | None = None  # a line of a table -> where this column's cell starts on it

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.cells) if self.cells.dtype == float else gaps_in(self.cells)

    @cached_property
    def holds_labels(self) -> bool:
        if self.cells.dtype == float:
            return False
        sample = self.cells[~self.gaps][:1000].tolist()
        return 2 * sum(bool(marks(cell)) for cell in sample) < len(sample)

    def locate(self, index: int) -> Location:
        if self.lines is None:
            return Location(self.file)
        line = int(self.lines[index])
        return Location(self.file, line, self.column_on(line) if self.column_on else None)

    def labels(self) -> np.ndarray:
        self._check_gaps()
        distinct, codes = np.unique(self.cells, return_inverse=True)
        texts = [normalize("NFC", cell) if isinstance(cell, str) else f"{cell:.15g}" for cell in distinct.tolist()]
        if too_long := [position for position, text in enumerate(texts) if len(text) > 200]:
            raise self._mistake(int(np.argmax(codes == too_long[0])), "is too long for a label (200 characters).")
        return np.array(texts, dtype=str)[codes.ravel()].reshape(self.cells.shape)

    def numbers(self) -> np.ndarray:
        self._check_gaps()
        return self.cells if self.cells.dtype == float else self._parsed

    def _check_gaps(self) -> None:
        if count := np.count_nonzero(self.gaps):
            more = f" The column has {count:,} such gaps." if count > 1 else ""
            fix = f"`data: {{file: {basename(self.file)}, missing: drop}}`"
            raise self._mistake(
                int(np.argmax(self.gaps)), f"is missing (empty, NA or NaN).{more} Fill it in, or drop such rows: {fix}."
            )

    @cached_property
    def _parsed(self) -> np.ndarray:
        if self.cells.flat[0].lower() in ("true", "false"):
            lowered = np.strings.lower(self.cells)
            if (others := (lowered != "true") & (lowered != "false")).any():
                raise self._mistake(int(np.argmax(others)), "is neither TRUE nor FALSE.")
            return np.asarray(lowered == "true", dtype=float)
        with suppress(ValueError):
            if not np.isnan(values := plain_numbers(self.cells, self.decimal.stated or self.decimal.shown)).any():
                return values
        readings = np.fromiter((_READINGS[marks(cell)] for cell in self.cells.flat), np.uint8, self.cells.size)
        if not readings.all():
            advice = "Correct it, or empty the cell and set `missing: drop`."
            if not readings.any():
                advice = 'Write bare numbers, with no units. If these are labels, use `== "label"` or `index(...)`.'
            raise self._mistake(int(np.argmin(readings)), f"is not a number. {advice}")
        mark = self._mark(readings)
        if (misfits := readings & _READINGS[mark] == 0).any():
            name = "point" if mark == "." else "comma"
            raise self._mistake(int(np.argmax(misfits)), f"doesn't fit the decimal {name} of the other numbers.")
        values = np.fromiter((number(cell, mark) for cell in self.cells.flat), float, self.cells.size)
        return values.reshape(self.cells.shape)

    def _mark(self, readings: np.ndarray) -> str:
        points, commas = (np.count_nonzero(readings == _READINGS[mark]) for mark in ".,")
        own = None if points == commas == 0 else "." if points >= commas else ","
        if mark := self.decimal.stated or own or self.decimal.shown:
            return mark
        has_comma = np.strings.find(self.cells, ",") >= 0
        if not has_comma.any() or self.decimal.likely:
            return "," if has_comma.any() else "."
        raise self._mistake(
            int(np.argmax(has_comma)),
            "is ambiguous: its comma may be a decimal comma or a thousands separator. Say which, with "
            f'`{{file: {basename(self.file)}, decimal: ","}}` for decimals or `decimal: "."` for thousands.',
        )

    def _mistake(self, index: int, complaint: str) -> Invalid:
        location, cell = self.locate(index), self.cells.flat[index]
        where = f"on line {location.line}" if location.line else f"in entry {index + 1}"
        shown = f" ({quote(cell)})" if isinstance(cell, str) and cell else ""
        subject = f"The value of {quote(self.name)}" if self.name else "The value"
        return Invalid(f"{subject} {where} of {basename(self.file)}{shown} {complaint}", location)


class Selection(NamedTuple):
    """Some columns of one file, and notes on the rows that were left out."""

    columns: dict[str, Column]
    notes: tuple[str, ...] = ()

    def without_gaps(self) -> Selection:
        """Drop each row that has a gap from all the columns of its length."""
        columns, notes = dict(self.columns), list(self.notes)
        for length in sorted({len(column.cells) for column in columns.values() if column.cells.ndim}):
            group = {name: column for name, column in columns.items() if column.cells.shape[:1] == (length,)}
            drop = np.logical_or.reduce([c.gaps.any(axis=tuple(range(1, c.gaps.ndim))) for c in group.values()])
            first = next(iter(group.values()))
            if not drop.any():
                continue
            if drop.all():
                raise Invalid("Every row has a missing value, so `missing: drop` leaves none.", first.locate(0))
            lines = first.lines
            places, unit = (np.flatnonzero(drop) + 1, "row") if lines is None else (lines[drop], "line")
            notes.append(rows_note("Dropped", "{} with missing values", first.file, places.tolist(), unit))
            kept = None if lines is None else lines[~drop]
            columns |= {name: replace(column, cells=column.cells[~drop], lines=kept) for name, column in group.items()}
        return Selection(columns, tuple(notes))


def rows_note(verb: str, kind: str, file: str, lines: Sequence[int], unit: str = "line") -> str:
    """Such as "Skipped 2 empty rows in life.csv (lines 4, 5)." `kind` holds a place for "row" or "rows"."""
    plural = "s" if len(lines) > 1 else ""
    shown = ", ".join(map(str, lines[:5])) + (", ..." if len(lines) > 5 else "")
    return f"{verb} {len(lines):,} {kind.format('row' + plural)} in {basename(file)} ({unit}{plural} {shown})."


class Headers:
    """Finds a name among headers: exactly, or else apart from case and spacing (`Log dose` for `log_dose`)."""

    def __init__(self, headers: Sequence[str]) -> None:
        self.names = [normalize("NFC", header.strip()) for header in headers]
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            if name:
                self._exact.setdefault(name, []).append(position)
                self._folded.setdefault(_fold(name), []).append(position)

    def _matches(self, name: str) -> list[int]:
        return self._exact.get(name) or self._folded.get(_fold(name), [])

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def position(self, name: str, location: Location) -> int:
        first, *others = self._matches(name)
        if others:
            raise Invalid(
                f"{basename(location.file)} has two columns named {quote(name)}: columns {first + 1} and "
                f"{others[0] + 1}. Rename or remove the duplicate.",
                location,
            )
        return first


def _fold(name: str) -> str:
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "", normalize("NFKC", name).casefold())
