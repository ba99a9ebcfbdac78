"""Columns as any format gives them, and their conversion to numbers or labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property, lru_cache
from itertools import filterfalse, islice
from os.path import basename
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from estcli.errors import Invalid, Location
from estcli.record import record
from estcli.spec.files.cells import (
    BOUND,
    TEXT,
    complex_number,
    gaps_in,
    is_gap,
    marks,
    number,
    plain_numbers,
    unbounded,
)
from estcli.spec.suggestions import quote
from estcli.spec.tokens import is_date

_READINGS = {"": 0, ".": 1, ",": 2, ".,": 3}  # the marks under which a cell is a number, as bits
_MARK_NAMES = {".": "point", ",": "comma"}
_LONGEST_LABEL = 200
_CENSORED = "A reading beyond a limit is written `<0.25` or `>1000`."


class Decimal(NamedTuple):
    """What is known of the decimal mark from outside a column."""

    stated: str | None = None  # in the spec
    shown: str | None = None  # by the table's other numbers
    likely: str = "."  # by its separator: spreadsheets write semicolons where the mark is a comma


@record
class Column:
    name: str
    cells: np.ndarray  # floats with NaN in the gaps, booleans, or stripped text
    file: str
    lines: np.ndarray | None = None  # of each row, in a table
    decimal: Decimal = Decimal()
    column_on: Callable[[int], int] | None = None  # a line of a table -> where this column's cell starts on it
    entries: np.ndarray | None = None  # each row's place in the file, once some have been left out

    def take(self, rows: np.ndarray) -> Column:
        """Only the rows where this mask holds, or at these places."""
        lines = None if self.lines is None else self.lines[rows]
        return replace(
            self, cells=self.cells[rows], lines=lines, entries=np.flatnonzero(rows) if rows.dtype == bool else rows
        )

    @cached_property
    def empty(self) -> np.ndarray:
        """The cells that are blank, NA or the like."""
        return gaps_in(self.cells) if self.cells.dtype == TEXT else np.isnan(self.cells)

    @cached_property
    def kind(self) -> str:
        """numbers, flags, dates or labels: whichever most of its first cells are."""
        if self.cells.dtype != TEXT:
            return "flags" if self.cells.dtype == bool else "numbers"
        sample = list(islice(filterfalse(is_gap, self.cells.flat), 1000))
        counts = {
            "numbers": sum(bool(marks(unbounded(cell))) or complex_number(cell) is not None for cell in sample),
            "flags": sum(cell.lower() in ("true", "false") for cell in sample),
            "dates": sum(map(is_date, sample)),
        }
        return next((kind for kind, count in counts.items() if 2 * count >= len(sample)), "labels")

    @property
    def gaps(self) -> np.ndarray:
        """Among labels, a blank cell is the label ""."""
        return self.empty & (self.cells != "") if self.kind == "labels" else self.empty

    def locate(self, index: int) -> Location:
        if self.lines is None:
            return Location(self.file)
        line = int(self.lines[index])
        return Location(self.file, line, self.column_on(line) if self.column_on else None)

    def mistake(self, index: int, complaint: str) -> Invalid:
        location, cell = self.locate(index), self.cells.flat[index]
        entry = self.entries[index] if self.entries is not None and self.cells.ndim == 1 else index
        where = f"on line {location.line}" if location.line else f"in entry {entry + 1}"
        shown = f" ({quote(cell)})" if isinstance(cell, str) and cell else ""
        subject = f"The value of {quote(self.name)}" if self.name else "The value"
        return Invalid(f"{subject} {where} of {basename(self.file)}{shown} {complaint}", location)

    def _require(self, is_right: np.ndarray, complaint: str) -> None:
        if not is_right.all():
            raise self.mistake(int(np.argmin(is_right)), complaint)

    def labels(self) -> np.ndarray:
        cells = self.cells
        if cells.dtype != TEXT:
            return np.where(self.empty, "", np.char.mod("%.15g", cells)).astype(TEXT)
        advice = 'Write its label, or leave the cell blank for the label "".'
        self._require(~self.empty | (cells == ""), f"stands for a missing value. {advice}")
        self._require(
            np.strings.str_len(cells) <= _LONGEST_LABEL, f"is too long for a label ({_LONGEST_LABEL} characters)."
        )
        for text in set(cells.ravel().tolist()):
            if normalize("NFC", text) != text:
                cells = np.where(cells == text, normalize("NFC", text), cells)
        return cells

    def numbers(self) -> np.ndarray:
        if count := np.count_nonzero(self.empty if self.kind != "labels" else 0):
            more = f" The column has {count:,} such gaps." if count > 1 else ""
            option = f"`data: {{file: {basename(self.file)}, missing: drop}}`"
            places = "In a sequence, `missing: unobserved` keeps their places."
            fix = (
                f", or if no reading was made, leave out such rows: {option}. {places} {_CENSORED}"
                if self.name
                else "."
            )
            raise self.mistake(int(np.argmax(self.empty)), f"is missing (empty, NA or NaN).{more} Fill it in{fix}")
        if self.cells.dtype == TEXT:
            return self._parsed
        return self.cells.astype(float) if self.cells.dtype == bool else self.cells

    def numbers_or_nan(self) -> np.ndarray:
        """NaN in every cell that is no number."""
        if self.cells.dtype != TEXT:
            return self.cells.real
        values, is_number = np.full(self.cells.shape, np.nan), self._readings > 0
        with suppress(Invalid):
            values[is_number] = self.take(is_number)._parsed
        return values

    def censored(self) -> tuple[np.ndarray, np.ndarray] | None:
        """If cells such as <0.25 are among them: the numbers, and the sign before each (<, <=, >, >= or none)."""
        if self.cells.dtype != TEXT or self.kind != "numbers":
            return None
        cells = self.cells.ravel().tolist()
        found = [None if cell.lower() == "<na>" else BOUND.match(cell) for cell in cells]
        if not any(found):
            return None
        signs = [sign[0].replace("≤", "<=").replace("≥", ">=") if sign else "" for sign in found]
        limits = [unbounded(cell) if marks(unbounded(cell)) else cell for cell in cells]
        values = replace(self, cells=np.array(limits, TEXT).reshape(self.cells.shape)).numbers()
        return values, np.reshape(signs, self.cells.shape)

    @cached_property
    def _readings(self) -> np.ndarray:
        return np.fromiter((_READINGS[marks(cell)] for cell in self.cells.flat), np.uint8, self.cells.size)

    @cached_property
    def _parsed(self) -> np.ndarray:
        if self.kind == "flags":
            lowered = np.strings.lower(self.cells)
            self._require((lowered == "true") | (lowered == "false"), "is neither TRUE nor FALSE.")
            return np.asarray(lowered == "true", dtype=float)
        with suppress(ValueError):
            if known := self.decimal.stated or self.decimal.shown:
                values = plain_numbers(self.cells, known)
                if not np.isnan(values).any():
                    return values
        if not self._readings.all():
            return self._complex_numbers()
        mark = self._mark()
        fits = self._readings & _READINGS[mark] > 0
        self._require(fits, f"doesn't fit the decimal {_MARK_NAMES[mark]} of the other numbers.")
        values = np.fromiter((number(cell, mark) for cell in self.cells.flat), float, self.cells.size)
        return values.reshape(self.cells.shape)

    def _complex_numbers(self) -> np.ndarray:
        """Where some cells are no real numbers. Their decimal mark is a point."""
        values = np.empty(self.cells.size, complex)
        for index, (cell, readings) in enumerate(zip(self.cells.flat, self._readings, strict=True)):
            value = complex_number(cell)
            if value is None and not readings and not is_gap(cell):
                raise self._not_a_number(index)
            values[index] = value if value is not None else number(cell, ".") if readings & 1 else np.nan
        self._require(~np.isnan(values), "is not a number with a decimal point, as complex ones need.")
        return values.reshape(self.cells.shape)

    def _not_a_number(self, index: int) -> Invalid:
        cell = self.cells.flat[index]
        if marks(unbounded(cell)):
            complaint = "is censored, so its column can only be observed whole, as it stands, and is in no formula."
        elif re.match(r"\d+([-./])\w+\1\d+|\d+:\d\d|\d+ \w+ \d{4}", cell):
            complaint = "is not a number. Write dates as 2024-03-01 or 2024-03-01 14:30, and subtract them to get days."
        elif self._readings.any():
            complaint = f"is not a number. Correct it. {_CENSORED}"
        else:
            advice = 'Write bare numbers, with no units. If these are labels, use `== "label"`, `index(...)` or `per`.'
            complaint = f"is not a number. {advice}"
        return self.mistake(index, complaint)

    def _mark(self) -> str:
        points, commas = (np.count_nonzero(self._readings == _READINGS[mark]) for mark in ".,")
        shown_here = None if points == commas == 0 else "." if points >= commas else ","
        if mark := self.decimal.stated or shown_here or self.decimal.shown:
            return mark
        for mark, other in (".,", ",."):  # every cell is now a whole number, or like 1.234 or 1,234
            is_marked = np.strings.find(self.cells, mark) >= 0
            if is_marked.any() and (mark != self.decimal.likely or self._looks_grouped(is_marked, mark)):
                raise self.mistake(
                    int(np.argmax(is_marked)),
                    f"is ambiguous: its {_MARK_NAMES[mark]} may be a decimal {_MARK_NAMES[mark]} or a thousands "
                    f'separator. Say which, with `{{file: {basename(self.file)}, decimal: "{mark}"}}` for decimals or '
                    f'`decimal: "{other}"` for thousands.',
                )
        return self.decimal.likely

    def _looks_grouped(self, is_marked: np.ndarray, mark: str) -> bool:
        """Whether cells such as 1.020 stand among whole numbers such as 950.

        A program that wrote 950 with no decimals would not have written the last 0 of 1.020. Failing that, the sizes
        tell: on a log scale, the whole numbers are nearer to a thousand times the others than to the others.
        """
        sizes = np.abs([number(cell, mark) for cell in self.cells.flat]).reshape(self.cells.shape)
        whole = sizes[~is_marked & (sizes > 0)]
        if not whole.size or whole.max() >= 1000:  # which would have been grouped too
            return False
        has_last_zero = np.strings.endswith(self.cells[is_marked], "0").any()
        return bool(has_last_zero or np.median(whole) > np.sqrt(1000) * np.median(sizes[is_marked]))


@record
class Selection:
    """Some columns of one file, and what is known of the rows."""

    columns: dict[str, Column]
    notes: tuple[str, ...] = ()
    empty_rows: Mapping[int, int] = field(default_factory=dict)  # skipped inside a table: line -> rows above it
    summaries: Mapping[int, Invalid] = field(default_factory=dict)  # row -> why it may be no data

    def with_empty_rows(self) -> Selection:
        """With the rows that were skipped back in their places, as gaps."""
        lines, places = list(self.empty_rows), list(self.empty_rows.values())
        columns = {
            name: replace(
                x,
                cells=np.insert(x.cells, places, "" if x.cells.dtype == TEXT else np.nan),
                lines=None if x.lines is None else np.insert(x.lines, places, lines),
            )
            for name, x in self.columns.items()
            if places
        }
        notes = tuple(note for note in self.notes if "empty row" not in note)
        return Selection(columns, notes, summaries=self.summaries) if places else self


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


@lru_cache(maxsize=1024)
def _fold(name: str) -> str:
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "", normalize("NFKC", name).casefold())
