"""A spec's data files. Nothing is read until a name is asked for, and only the columns used are converted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product
from os.path import basename
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec import limits
from estcli.spec.suggestions import listed, quote, suggest
from estcli.spec.text import STANDARD_INPUT, read_bytes, read_standard_input

if TYPE_CHECKING:
    from estcli.spec.files.columns import Column, Selection
    from estcli.spec.files.formats import Source


@dataclass(eq=False, repr=False)
class DataFile:
    """One file, with what has been read from it so far. `location` is where the spec names it."""

    path: str
    location: Location | None
    drops_missing: bool = False
    decimal: str | None = None
    contents: bytes | None = None
    may_have_totals: bool = True
    has_exact_labels: bool = False
    sheet: str | None = None
    keeps_gaps: bool = False
    frame: Any = None  # columns in memory, of which `path` is only the name
    _selections: dict[tuple[tuple[str, ...], bool], Selection] = field(default_factory=dict, init=False)

    def _bytes(self) -> bytes:
        if not self.path:
            raise Invalid("`data` needs `file`, unless `--data` or Python's `data=` gives the data.", self.location)
        return read_bytes(self.path, limits.DATA_BYTES, self.location) if self.contents is None else self.contents

    @cached_property
    def source(self) -> Source:
        from estcli.spec.files.formats import open_frame, open_source

        if self.frame is not None:
            return open_frame(self.frame, self.path, self.decimal)
        return open_source(self._bytes(), self.path, self.decimal, self.may_have_totals, self.sheet)

    def select(self, names: tuple[str, ...], as_text: bool = False) -> Selection:
        if (names, as_text) not in self._selections:
            selection = self.source.select(names, as_text)
            self._selections[names, as_text] = selection.with_empty_rows() if self.keeps_gaps else selection
        return self._selections[names, as_text]

    def bare_array(self, decimal: str | None, width: int | None = None) -> np.ndarray:
        """The file as one array of numbers, for `{file: PATH}`."""
        from estcli.spec.files.formats import read_bare_array

        return read_bare_array(self._bytes(), self.path, decimal, width)


class Usage(NamedTuple):
    """The columns that a spec uses, and what it does with them."""

    names: tuple[str, ...] = ()
    observed: frozenset[str] = frozenset()  # there a blank is a gap, even among labels
    ends: frozenset[str] = frozenset()  # of intervals: a gap may be an open end, so its row is never dropped
    together: tuple[frozenset[str], ...] | None = None  # names whose entries are paired; None for all


class Rows(NamedTuple):
    """Columns that stand side by side, and so keep or lose a row together."""

    files: frozenset[DataFile]
    length: int


class Group(NamedTuple):
    """The rows of a file that have one label in each of some columns."""

    labels: Mapping[str, float | str]
    rows: np.ndarray


class Data:
    """The columns of some files. A name finds its exact header, or else one that differs in case or spacing."""

    def __init__(
        self,
        files: tuple[DataFile, ...] = (),
        usage: Usage | None = None,
        chosen: Mapping[Rows, np.ndarray] | None = None,
        judged: Iterable[str] | None = None,
    ) -> None:
        self.files, self.usage = files, usage or Usage()
        self.used = self.usage.names
        self._chosen = chosen or {}  # by `where`
        self._is_final = judged is None
        self._judged = self.used if judged is None else tuple(judged)  # the columns whose gaps count
        self._columns: dict[tuple[str, bool], Column] = {}
        self._group: dict[Rows, np.ndarray] = {}  # the places of the only rows that count

    @staticmethod
    def from_path(path: str) -> Data:
        """The data of `--data`. Standard input (`-`) is read at once, since it can be read only once."""
        if path == "-":
            return Data((DataFile(STANDARD_INPUT, None, contents=read_standard_input(limits.DATA_BYTES)),))
        return Data((DataFile(path, None),))

    def read_like(self, model: DataFile) -> Data:
        """With all its options. Where they are the usual ones, what has been read is kept."""
        if (
            not (model.drops_missing or model.keeps_gaps or model.decimal or model.has_exact_labels or model.sheet)
            and model.may_have_totals
        ):
            return self
        files = (
            replace(model, path=x.path, location=x.location, contents=x.contents, frame=x.frame) for x in self.files
        )
        return Data(tuple(files))

    def using(self, names: Iterable[str]) -> Data:
        """The same data, with these columns read in one pass and side by side."""
        return Data(self.files, Usage(tuple(sorted({name for name in names if self.has(name)}))))

    def judged_by(self, names: Iterable[str]) -> Data:
        """What a condition on these columns sees: every row, but for those dropped for a gap in one of them."""
        return Data(self.files, self.usage, judged=names)

    def keeping(self, view: Data, name: str, holds: np.ndarray) -> Data:
        """Without the rows at which a condition fails. `holds` goes with the entries that `name` has in `view`."""
        rows = self._rows(name)
        chosen = np.ones(rows.length, bool)
        chosen[view._kept.get(rows, slice(None))] = holds
        return Data(self.files, self.usage, {**self._chosen, rows: chosen & self._chosen.get(rows, True)})

    def groups(self, names: Sequence[str]) -> list[Group]:
        """Of the rows that `where` leaves, in order of first appearance."""
        rows, columns = self._rows(names[0]), [self._whole(name) for name in names]
        if any(column.cells.shape != (rows.length,) for column in columns):
            raise Invalid(f"--by needs one label in each row, and {listed(names)} doesn't give that.")
        is_left = self._chosen.get(rows, np.ones(rows.length, bool))
        for name, column in zip(names, columns, strict=True):
            is_left = is_left & ~column.gaps if self.holder(name).drops_missing else is_left
        if not is_left.any():
            raise Invalid(f"No row has a label in {listed(names)}.", Location(columns[0].file))
        members: dict[tuple[float | str, ...], list[int]] = {}
        keys = zip(*(self._keys(name, is_left) for name in names), strict=True)
        for row, key in zip(np.flatnonzero(is_left).tolist(), keys, strict=True):
            members.setdefault(key, []).append(row)
        return [Group(dict(zip(names, key, strict=True)), np.array(places)) for key, places in members.items()]

    def _keys(self, name: str, rows: np.ndarray) -> list[float | str]:
        """Numbers where the column holds only those, and doubles tell them apart. Otherwise text."""
        column = self._whole(name).take(rows)
        if column.kind == "numbers" and column.cells.dtype != complex:
            numbers = column.numbers_or_nan()
            if (np.abs(numbers) < 2**53).all():
                return [int(x) if x.is_integer() else x for x in numbers.tolist()]
        if column.cells.dtype == bool:
            return ["TRUE" if x else "FALSE" for x in column.cells.tolist()]
        return list(self._whole(name, as_text=True).take(rows).labels().tolist())

    def only(self, group: Group) -> Data:
        """With only these rows. What is known of the whole, and the notes on it, are worked out once for all groups."""
        rows, kept, _ = self._rows(next(iter(group.labels))), self._kept, self.notes
        if all(name in group.labels or self._rows(name) != rows for name in self.used):
            raise Invalid(f"--by would have no effect: the spec uses no column beside {listed(group.labels)}.")
        places = group.rows[kept[rows][group.rows]] if rows in kept else group.rows
        if not places.size:
            raise Invalid("`where` and `missing: drop` leave no row of this group.")
        data = copy(self)
        data._group, data._columns = {rows: places}, {}
        return data

    def unobserved(self, name: str) -> np.ndarray | None:
        """A column's gaps, if it has any that stand for readings not made."""
        if not (self.has(name) and self.holder(name).keeps_gaps):
            return None
        return self.cells(name).empty if self.cells(name).empty.any() else None

    def filled(self, names: Iterable[str]) -> Data:
        """The same data, with a column's first reading standing in each of its gaps."""
        data = copy(self)
        data._columns = {}
        for name, as_text in product(names, (False, True)):
            column = self.cells(name, as_text=as_text)
            if column.empty.all():
                raise column.mistake(0, "is missing, as is every other, so nothing was seen.")
            cells = np.where(column.empty, column.cells.flat[np.argmin(column.empty)], column.cells)
            data._columns[name, as_text] = replace(column, cells=cells.astype(column.cells.dtype))
        return data

    @property
    def names(self) -> list[str]:
        return [name for file in self.files for name in file.source.names]

    def has(self, name: str) -> bool:
        return any(file.source.has(name) for file in self.files)

    def column(self, name: str, location: Location | None = None) -> np.ndarray:
        """Floats, or text if most of the column is not numbers."""
        column = self.cells(name, location)
        is_text = column.kind != "numbers" and column.cells.dtype != bool
        return column.labels() if is_text else column.numbers()

    def numbers(self, name: str, location: Location | None = None) -> np.ndarray:
        return self.cells(name, location).numbers()

    def labels(self, name: str, location: Location | None = None) -> np.ndarray:
        """The cells as text, where the model knows that they are labels."""
        column = self.cells(name, location)
        return (self.cells(name, location, as_text=True) if column.cells.dtype == float else column).labels()

    def length(self, name: str) -> int:
        return len(np.atleast_1d(self.cells(name).cells))

    def locate(self, name: str, row: int) -> Location:
        return self.cells(name).locate(row)

    def cells(self, name: str, location: Location | None = None, as_text: bool = False) -> Column:
        """The column before it is converted, with only the rows that are kept."""
        if (name, as_text) not in self._columns:
            if not self.used and self.has(name):
                return self.using([name]).cells(name, location, as_text)
            column = self._whole(name, location, as_text)
            rows = self._rows(name)
            kept = self._group.get(rows, self._kept.get(rows))
            self._columns[name, as_text] = column if kept is None else column.take(kept)
        return self._columns[name, as_text]

    def holder(self, name: str, location: Location | None = None) -> DataFile:
        holders = [file for file in self.files if file.source.has(name)]
        if not self.files:
            raise Invalid(f"There is no column {quote(name)}, because the spec has no `data`.", location)
        if not holders:
            advice = suggest(name, self.names) or f" The columns are {listed(self.names)}."
            files = listed((basename(file.path) for file in self.files), "or")
            raise Invalid(f"There is no column {quote(name)} in {files}.{advice}", location)
        if len(holders) > 1:
            files = listed(basename(file.path) for file in holders)
            message = f"{quote(name)} is a column of {files}. Rename one, or join the files into one."
            raise Invalid(message, location or holders[1].location)
        return holders[0]

    def _selection(self, name: str, location: Location | None = None, as_text: bool = False) -> Selection:
        file = self.holder(name, location)
        used = self._used_in(file)
        return file.select(used if name in used else (*used, name), as_text)

    def _used_in(self, file: DataFile) -> tuple[str, ...]:
        return tuple(name for name in self.used if file.source.has(name))

    def _whole(self, name: str, location: Location | None = None, as_text: bool = False) -> Column:
        return self._selection(name, location, as_text).columns[name]

    # Which rows are kept

    @cached_property
    def _neighbours(self) -> list[set[object]]:
        """Sets of files, each with the names that pair their rows."""
        groups: list[set[object]] = []
        for names in (self.used,) if self.usage.together is None else self.usage.together:
            group = {*names, *(self.holder(name) for name in names if name in self.used)}
            joined = [other for other in groups if other & group]
            groups = [other for other in groups if not other & group] + [group.union(*joined)]
        return groups

    def _rows(self, name: str) -> Rows:
        file = self.holder(name)
        group = next((group for group in self._neighbours if file in group), {file})
        cells = self._whole(name).cells
        return Rows(frozenset(x for x in self.files if x in group), len(cells) if cells.ndim else 0)

    @cached_property
    def _dropped(self) -> dict[Rows, np.ndarray]:
        """For their gaps, among the rows that `where` leaves."""
        dropped: dict[Rows, np.ndarray] = {}
        for name in self._judged:
            column, rows = self._whole(name), self._rows(name)
            if self.holder(name).drops_missing and rows.length and name not in self.usage.ends:
                gaps = column.empty if name in self.usage.observed else column.gaps
                if not gaps.all() or name in self.usage.observed:  # a wholly blank column may be one of labels
                    has_gap = gaps.reshape(rows.length, -1).any(axis=1) & self._chosen.get(rows, True)
                    dropped[rows] = np.logical_or(has_gap, dropped.get(rows, False))
        return {rows: gaps for rows, gaps in dropped.items() if gaps.any()}

    @cached_property
    def _kept(self) -> dict[Rows, np.ndarray]:
        kept = dict(self._chosen)
        for rows, gaps in self._dropped.items():
            kept[rows] = ~gaps & kept.get(rows, True)
            if not kept[rows].any():
                first = next(self._whole(name) for name in self.used if self._rows(name) == rows)
                raise Invalid("Every row has a missing value, so `missing: drop` leaves none.", first.locate(0))
        if self._is_final:
            self._check_rows(kept)
        return kept

    def _check_rows(self, kept: dict[Rows, np.ndarray]) -> None:
        tables = {(self.holder(name), self._rows(name)): self._selection(name) for name in self.used}
        for (_, rows), selection in tables.items():
            for row, doubt in selection.summaries.items():
                if rows not in kept or kept[rows][row]:
                    raise doubt
        for ((a, rows_a), first), ((b, rows_b), second) in combinations(tables.items(), 2):
            if a is b or rows_a.files != rows_b.files:
                continue
            pair = f"{basename(a.path)} and {basename(b.path)} stand side by side, but"
            places = sorted(first.empty_rows.values()), sorted(second.empty_rows.values())
            if rows_a == rows_b and all(places) and places[0] != places[1]:
                message = f"{pair} their empty rows are in different places. Delete them, or write NA in them."
                raise Invalid(message, Location(a.path, min(first.empty_rows)))
            left = {np.count_nonzero(kept[rows]) if rows in kept else rows.length for rows in (rows_a, rows_b)}
            if rows_a != rows_b and len(left) == 1 and self._dropped.keys() & {rows_a, rows_b}:
                message = (
                    f"{pair} have {rows_a.length:,} and {rows_b.length:,} rows. Write NA in the rows that one lacks."
                )
                raise Invalid(message, b.location)

    @cached_property
    def notes(self) -> list[str]:
        """The rows that were left out in reading the columns used, and the files that had no effect."""
        return [note for file in self.files for note in self._notes_on(file)]

    def _notes_on(self, file: DataFile) -> Iterator[str]:
        from estcli.spec.files.columns import rows_note

        used = self._used_in(file)
        if not used:
            yield f"The spec uses no column of {basename(file.path)}, which has {listed(file.source.names, most=8)}."
            return
        yield from file.select(used).notes
        for rows, column in {self._rows(name): self._whole(name) for name in used}.items():
            if rows in self._chosen:
                count = np.count_nonzero(self._chosen[rows])
                yield f"`where` keeps {count:,} of the {rows.length:,} rows in {basename(file.path)}."
            if rows in self._kept and rows in self._dropped:
                gaps = self._dropped[rows]
                places, unit = (
                    (np.flatnonzero(gaps) + 1, "row") if column.lines is None else (column.lines[gaps], "line")
                )
                yield rows_note("Dropped", "{} with missing values", file.path, places.tolist(), unit)
        for name in sorted(set(used) - self.usage.observed):
            column = self.cells(name)
            if column.kind == "labels" and (count := np.count_nonzero(column.cells == "")):
                kept = ", which `missing: drop` keeps" if file.drops_missing else ""
                yield f'{quote(name)} is blank in {count:,} of {column.cells.size:,} rows. That is the label ""{kept}.'
