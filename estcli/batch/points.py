"""The many runs of one spec: the groups of `--by`, the rows of `--each`, and the values of `--sweep`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from estcli.batch.call import Call, Task
from estcli.errors import Failure, Invalid, Location
from estcli.model.labels import Labels
from estcli.model.mentions import names_behind
from estcli.model.rows import chosen_data, usage_of
from estcli.options import MOST_POINTS, whole
from estcli.run import attempt
from estcli.spec.data import Data, Group
from estcli.spec.overrides import Setting
from estcli.spec.suggestions import quote
from estcli.spec.syntax import Spec

Point = Mapping[str, Setting]


class Points:
    """Every combination of a group, a row and the swept values, the last sweep moving fastest."""

    def __init__(self, call: Call, rows: Sequence[Point], sweeps: Mapping[str, Sequence[Setting]]) -> None:
        self.call = call
        self.axes = [*([rows] if rows else []), *([{name: x} for x in values] for name, values in sweeps.items())]
        self.names = [*call.by, *call.each, *sweeps]
        self.groups = cache(self._groups) if call.by else lambda _: [None]

    def count(self, path: str) -> int:
        return len(self.groups(path)) * math.prod(map(len, self.axes))

    def tasks(self, paths: Iterable[str]) -> Iterator[Task]:
        for path in paths:
            for group, *parts in itertools.product(self.groups(path), *self.axes):
                yield Task(path, {name: value for part in parts for name, value in part.items()}, group)

    def _groups(self, path: str) -> Sequence[Group | None]:
        """A spec whose groups can't be listed gets a task with none, which reports why."""
        varied = [*self.names[len(self.call.by) :], *([self.call.search.name] if self.call.search else [])]
        groups = attempt(lambda: groups_of(self.call.read(path), self.call.by, varied))
        return [None] if isinstance(groups, Failure) else groups


def groups_of(spec: Spec, by: Sequence[str], varied: Collection[str] = ()) -> list[Group]:
    """Those of which `where` leaves a row. If it uses a name that is `varied`, any group may have one."""
    for name in by:
        spec.data.holder(name, Location(spec.file))
    if not set(varied).isdisjoint(names_behind(spec.where, spec.let)):
        spec = replace(spec, where=())
    groups = chosen_data(spec, usage_of(spec, by), Labels()).groups(by)
    if len(groups) > MOST_POINTS:
        raise Invalid(f"--by gives {len(groups):,} groups, and the limit is {MOST_POINTS:,}.")
    return groups


def rows_of_table(table: Data) -> list[Point]:
    """A cell is a number if it reads as one, and otherwise the text of a formula or a label."""
    names = [name for name in table.names if name]  # a column with no header holds the names of the rows
    table, place = table.using(names), Location(table.files[0].path)
    lengths = {table.length(name) for name in names}
    if len(lengths) != 1 or not 0 < max(lengths) <= MOST_POINTS:
        raise Invalid(f"--each takes a table of up to {MOST_POINTS:,} rows, whose columns are equally long.", place)
    if wrong := next((name for name in names if names.count(name) > 1), None):
        raise Invalid(f"The table of --each has two columns named {quote(wrong)}.", place)
    return [dict(zip(names, row, strict=True)) for row in zip(*(_cells(table, name) for name in names), strict=True)]


def _cells(table: Data, name: str) -> list[Setting]:
    """A gap is the empty text."""
    column = table.cells(name)
    if column.cells.ndim > 1 or column.cells.dtype == complex:  # a row of a matrix is a list
        return list(column.cells.tolist())
    if column.kind == "flags":
        return [int(flag) for flag in column.numbers()]
    texts = ["" if is_gap else str(cell) for cell, is_gap in zip(column.cells.flat, column.empty.flat, strict=True)]
    numbers = np.ravel(column.numbers_or_nan()).tolist()
    if column.kind == "numbers" and column.cells.dtype != float and all(map(math.isnan, numbers)):
        column.numbers()  # raises what keeps them all from being read, such as a doubtful decimal mark
    is_text = [math.isnan(x) or bool(re.match(r"0\d", text)) for x, text in zip(numbers, texts, strict=True)]
    return [text if is_it else whole(x) for x, text, is_it in zip(numbers, texts, is_text, strict=True)]
