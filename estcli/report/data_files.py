"""Data that a program will read again: the sets of `simulate`, and the draws of `--draws`."""

from __future__ import annotations

import csv
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TextIO

import numpy as np

from estcli.errors import Invalid
from estcli.outcome import Outcome, plain
from estcli.report.text import one_line, printable
from estcli.report.writers import Writer

Columns = dict[str, np.ndarray]

# Labels such as + and -ve must be read back as they are, and a spreadsheet can run nothing without one of these.
RUNS_IN_A_SPREADSHEET = re.compile(r"\s*([=@＝＠]|[-+＋－].*[(|!])", re.DOTALL)
ROWS_AT_ONCE = 10_000


class DataWriter(Writer):
    """Stacks the columns of all the outcomes, with what each one `set` in front. With no path it prints them."""

    def __init__(self, columns_of: Callable[[Outcome], Columns], flag: str, path: str | None) -> None:
        if path and not os.path.isdir(os.path.dirname(path) or "."):
            raise Invalid(f"{flag} can't write {one_line(path)}: there is no such folder.")
        if path and not path.lower().endswith((".csv", ".json", ".txt")) and os.path.splitext(path)[1]:
            raise Invalid(f"{flag} writes CSV or JSON, so name a .csv or a .json file, not {one_line(path)}.")
        self.columns_of, self.flag, self.path = columns_of, flag, path
        self.parts: list[Columns] = []

    def write(self, outcome: Outcome) -> None:
        if columns := self.columns_of(outcome):
            rows = max(map(len, columns.values()))
            settings = {name: x if np.isscalar(x) else json.dumps(x) for name, x in outcome.get("set", {}).items()}
            self.parts.append({name: np.full(rows, x) for name, x in settings.items()} | columns)

    def close(self) -> None:
        if not self.parts:
            return
        if self.path is None:
            _write_csv(self.parts, sys.stdout)
            return
        try:
            with open(self.path, "w", encoding="utf-8", newline="") as file:
                (_write_json if self.path.lower().endswith(".json") else _write_csv)(self.parts, file)
        except OSError as error:
            raise Invalid(f"{self.flag} can't write {one_line(self.path)}: {error.strerror}.") from None


def simulated_columns(outcome: Outcome) -> Columns:
    return dict(outcome.get("data", {}))


def drawn_columns(outcome: Outcome) -> Columns:
    """One for each entry, named as the rows of `--format csv` are."""
    labels = {name: estimate.get("labels") for name, estimate in outcome.get("estimates", {}).items()}
    return _flattened(outcome.get("draws", {}), labels)


def _flattened(columns: Mapping[str, np.ndarray], labels: Mapping[str, Sequence[str] | None]) -> Columns:
    def header(name: str, index: tuple[int, ...]) -> str:
        own = labels.get(name)
        return name + "".join(f"[{own[i] if own and not axis else i}]" for axis, i in enumerate(index))

    return {header(name, index): x[:, *index] for name, x in columns.items() for index in np.ndindex(x.shape[1:])}


def _write_csv(parts: Sequence[Columns], file: TextIO) -> None:
    parts = [_flattened(part, {}) for part in parts]
    headers = list(dict.fromkeys(name for part in parts for name in part))
    sheet = csv.writer(file, lineterminator="\n")
    sheet.writerow(map(_text, headers))
    for part in parts:
        for start in range(0, max(map(len, part.values())), ROWS_AT_ONCE):
            cells = [_cells(part[name][start : start + ROWS_AT_ONCE]) if name in part else () for name in headers]
            sheet.writerows(zip_longest(*cells, fillvalue=""))


def _write_json(parts: Sequence[Columns], file: TextIO) -> None:
    def entries(part: Columns, name: str) -> list[Any]:
        if name not in part:
            return [None] * max(map(len, part.values()))
        listed: list[Any] = (
            np.vectorize(_complex)(part[name]).tolist() if np.iscomplexobj(part[name]) else plain(part[name])
        )
        return listed

    names = dict.fromkeys(name for part in parts for name in part)
    json.dump({name: [x for part in parts for x in entries(part, name)] for name in names}, file)
    file.write("\n")


def _cells(values: np.ndarray) -> Iterator[str]:
    """With every digit. A gap is NA, since a row that is wholly blank may be skipped."""
    if values.dtype.kind in "iuf":
        return ("NA" if x == "nan" else x.removesuffix(".0") for x in map(repr, values.tolist()))
    spell: dict[str, Callable[[Any], str]] = {"b": lambda x: str(x).upper(), "c": _complex}
    return map(spell.get(values.dtype.kind, _text), values.tolist())


def _complex(z: complex) -> str:
    return f"({float(z.real)!r}{float(z.imag):+}j)"


def _text(text: str) -> str:
    return "'" * bool(RUNS_IN_A_SPREADSHEET.match(text)) + printable(text)
