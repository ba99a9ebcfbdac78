"""CSV. The columns depend on the command alone, so that rows stream."""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from estcli.outcome import (
    ESTIMATE_FIELDS,
    FAILURE_FIELDS,
    PARTS,
    RESULT_FIELDS,
    Outcome,
    is_complex,
    latent_part,
    shape_of,
    value_at,
)
from estcli.report.rows import Row, bound_rows, rows_of
from estcli.report.text import inert, one_line, printable
from estcli.report.writers import Writer
from estcli.results import Risk
from estcli.run import SIDE_BY_SIDE

NUMBER = re.compile(r"-(inf|\d+(\.\d+)?(e[-+]?\d+)?)")
STARTS_A_FORMULA = re.compile(r"\s*[-+=@＋－＝＠]")
SPREAD_OUT = {"interval": ("interval_low", "interval_high"), "latent": ("latent", "sd", "probabilities")}
IN_ROWS = ("estimates", "estimators", "labels")
CHECK_COLUMNS = ("checked", "field", "expected", "result", "tolerance", "compared", "updated")


class Csv(Writer):
    def __init__(self, command: str, varied: Sequence[str], explains: bool) -> None:
        self.columns = _columns(command, tuple(varied), explains)
        self.sheet = csv.writer(sys.stdout, lineterminator="\n")
        self.sheet.writerow(map(_cell, self.columns))

    def write(self, outcome: Outcome) -> None:
        last, cells = [None] * len(self.columns), [""] * len(self.columns)
        for record in records_of(outcome):  # most cells of a long list's rows are the row's above
            values = [*map(record.get, self.columns)]
            cells = [cell if x is above else _cell(x) for x, above, cell in zip(values, last, cells, strict=True)]
            self.sheet.writerow(cells)
            last = values
        sys.stdout.flush()


def records_of(outcome: Outcome) -> Iterator[dict[str, Any]]:
    """An outcome's rows, each by column."""
    shared = {f"set.{name}": value for name, value in outcome.get("set", {}).items()}
    shared |= {"title": one_line(outcome.get("title", "")), "explanation": outcome.get("explanation")}
    columns = _columns(outcome["command"], tuple(outcome.get("set", ())), explains=True)
    for part in outcome.get("results", {"": outcome}).values():
        common = part | {"notes": " ".join(part["notes"])} | shared
        common = {column: common.get(column) for column in columns}
        for record in _records(part):
            yield common | {column: value for column, value in record.items() if column in common}


@cache
def _columns(command: str, varied: tuple[str, ...], explains: bool) -> tuple[str, ...]:
    columns = ["spec", "command", "status", *(f"set.{name}" for name in varied), *_result_columns(command)]
    return tuple(dict.fromkeys([*columns, "method", "notes", *FAILURE_FIELDS, "title", *["explanation"] * explains]))


def _result_columns(command: str) -> list[str]:
    if command == "check":
        return list(CHECK_COLUMNS)
    if command == "solve":
        return [column for part in SIDE_BY_SIDE for column in _result_columns(part)]
    per_row = {"risk": ("estimator", "name", *Risk._fields), "crlb": ("name",), "lrt": (), "derive": ()}.get(command)
    fields = [*(("name", *ESTIMATE_FIELDS[command]) if per_row is None else per_row), *RESULT_FIELDS[command]]
    columns = [name for f in fields for name in SPREAD_OUT.get(f, (f,))]
    return [column for column in columns if column not in (*IN_ROWS, "method", "notes", "sheet")]


def _records(outcome: Outcome) -> Iterator[dict[str, Any]]:
    """What each row holds, beyond the outcome's own fields."""
    covariance = outcome.get("covariance", {"names": [], "matrix": []})
    covariances = dict(zip(covariance["names"], covariance["matrix"], strict=True))
    failures, rows = outcome.get("failures"), list(rows_of(outcome))
    for failure in failures or ():
        yield failure | {"command": "check", "checked": failure["command"]}
    for row in rows:
        yield _row_record(outcome, row) | {"covariance": _covariances_of(row.name, covariances), "latent": None}
    latent = latent_part(outcome)
    for row in rows_of(latent):
        yield _row_record(latent, row) | {"covariance": None, "latent": True}
    if outcome["command"] == "crlb" and "crlb" in outcome:
        yield from _bound_records(outcome)
    elif not (failures or rows):
        yield {}


def _bound_records(outcome: Outcome) -> Iterator[dict[str, Any]]:
    information = dict(zip(outcome["information"]["names"], outcome["information"]["matrix"], strict=True))
    for row in bound_rows(outcome):
        places = {"crlb": row.owner, "error": ("error", *row.owner), "at": ("at", row.owner[1])}
        record = {column: value_at(outcome, (*place, *row.component)) for column, place in places.items()}
        yield record | {"name": row.name, "information": _covariances_of(row.name, information)}


def _covariances_of(name: str, rows: dict[str, Any]) -> Any:
    """A complex value has a row of the matrix for each part."""
    return {part: rows.get(f"{name}.{part}") for part in PARTS} if f"{name}.re" in rows else rows.get(name)


def _row_record(outcome: Outcome, row: Row) -> dict[str, Any]:
    fields = value_at(outcome, row.owner).items()
    record = {field: value_at(whole, row.component) for field, whole in fields if field != "labels"}
    record["interval_low"], record["interval_high"] = record.get("interval") or (None, None)
    if row.owner[0] == "estimators":
        record["estimator"] = row.owner[1]
        record |= {f: value_at(outcome, (f, row.owner[2], *row.component)) for f in ("at", "crlb", "prior_mean")}
    return record | {"name": row.name}


def _cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Lists and mappings are JSON."""
    if type(value) is float:
        return repr(value)
    if is_complex(value) and not shape_of(value):  # Python's spelling, whose bracket starts no spreadsheet formula
        return "" if None in value.values() else f"({float(value['re'])!r}{float(value['im']):+}j)"
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    text = inert(printable(value))
    return f"'{text}" if STARTS_A_FORMULA.match(text) and not NUMBER.fullmatch(text) else text
