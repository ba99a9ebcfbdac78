"""A spec's data files. Nothing is read until a name is asked for, and only the columns used are converted."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from os.path import basename
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec import limits
from estcli.spec.suggestions import listed, quote, suggest
from estcli.spec.syntax import Array
from estcli.spec.text import read_bytes, too_large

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
    _selections: dict[tuple[tuple[str, ...], bool], Selection] = field(default_factory=dict, init=False)

    def _bytes(self) -> bytes:
        return read_bytes(self.path, limits.DATA_BYTES, self.location) if self.contents is None else self.contents

    @cached_property
    def source(self) -> Source:
        from estcli.spec.files.formats import open_source

        return open_source(self._bytes(), self.path, self.decimal)

    def select(self, names: tuple[str, ...], as_text: bool = False) -> Selection:
        if (names, as_text) not in self._selections:
            selection = self.source.select(names, as_text)
            self._selections[names, as_text] = selection.without_gaps() if self.drops_missing else selection
        return self._selections[names, as_text]

    def bare_array(self, decimal: str | None) -> Array:
        """The file as one array of numbers, for `{file: PATH}`."""
        from estcli.spec.files.formats import read_bare_array

        values = read_bare_array(self._bytes(), self.path, decimal)
        location = self.location or Location(self.path)
        return Array(values, location, lambda _: location)


class Data:
    """The columns of some files. A name finds its exact header, or else one that differs in case or spacing."""

    def __init__(self, files: tuple[DataFile, ...] = (), used: tuple[str, ...] = ()) -> None:
        self.files, self.used = files, used

    @staticmethod
    def from_path(path: str) -> Data:
        """The data of `--data`. Standard input (`-`) is read at once, since it can be read only once."""
        if path != "-":
            return Data((DataFile(path, None),))
        contents = sys.stdin.buffer.read(limits.DATA_BYTES + 1)
        if len(contents) > limits.DATA_BYTES:
            raise too_large("Standard input", limits.DATA_BYTES)
        return Data((DataFile("<stdin>", None, contents=contents),))

    def read_like(self, model: DataFile) -> Data:
        """With its `missing` and `decimal`. Where they are the same, what has been read is kept."""
        if all((file.drops_missing, file.decimal) == (model.drops_missing, model.decimal) for file in self.files):
            return self
        return Data(
            tuple(replace(file, drops_missing=model.drops_missing, decimal=model.decimal) for file in self.files)
        )

    @property
    def names(self) -> list[str]:
        return [name for file in self.files for name in file.source.names]

    def has(self, name: str) -> bool:
        return any(file.source.has(name) for file in self.files)

    def using(self, names: Iterable[str]) -> Data:
        """The same data, with these columns read in one pass. `missing: drop` drops the rows with a gap in any."""
        return Data(self.files, tuple(sorted({name for name in names if self.has(name)})))

    def column(self, name: str, location: Location | None = None) -> np.ndarray:
        """Floats, or text if most of the column is not numbers."""
        column = self._column(name, location)
        return column.labels() if column.holds_labels else column.numbers()

    def numbers(self, name: str, location: Location | None = None) -> np.ndarray:
        return self._column(name, location).numbers()

    def labels(self, name: str, location: Location | None = None) -> np.ndarray:
        """The cells as text, where the model knows that they are labels."""
        column = self._column(name, location)
        return (self._column(name, location, as_text=True) if column.cells.dtype == float else column).labels()

    def locate(self, name: str, row: int) -> Location:
        return self._column(name, None).locate(row)

    @property
    def notes(self) -> list[str]:
        """The rows that were skipped or dropped in reading the columns used, and the files that had no effect."""
        notes: list[str] = []
        for file in self.files:
            if used := self._used_in(file):
                notes += file.select(used).notes
            else:
                columns = listed(file.source.names, most=8)
                notes.append(f"The spec uses no column of {basename(file.path)}, which has {columns}.")
        return notes

    def _used_in(self, file: DataFile) -> tuple[str, ...]:
        return tuple(name for name in self.used if file.source.has(name))

    def _column(self, name: str, location: Location | None, as_text: bool = False) -> Column:
        holders = [file for file in self.files if file.source.has(name)]
        if not self.files:
            raise Invalid(f"There is no column {quote(name)}, because the spec has no `data`.", location)
        if not holders:
            advice = suggest(name, self.names) or f" The columns are {listed(self.names)}."
            files = listed((basename(file.path) for file in self.files), "or")
            raise Invalid(f"There is no column {quote(name)} in {files}.{advice}", location)
        if len(holders) > 1:
            files = listed(basename(file.path) for file in holders)
            raise Invalid(f"{quote(name)} is a column of {files}. Rename one, or join the files into one.", location)
        used = self._used_in(holders[0])
        return holders[0].select(used if name in used else (*used, name), as_text).columns[name]
