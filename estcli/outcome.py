"""An outcome is the JSON object of one command on one spec. Tables, CSV and `check` all read it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from estcli.errors import Failure, Inapplicable, Invalid, NoAnswer
from estcli.results import (
    CrlbResult,
    DeriveResult,
    LmmseResult,
    LrtResult,
    MapResult,
    MlResult,
    MmseResult,
    Result,
    RiskResult,
)

Outcome: TypeAlias = dict[str, Any]
Place: TypeAlias = tuple[str | int, ...]  # the keys and indices that lead to a field

LONG_LIST = 1000
EXIT_CODES = {"ok": 0, "failed": 1, "invalid": 2, "no_answer": 3, "not_converged": 4}
# These travel with an outcome for its writers, but are no part of the JSON.
UNPRINTED = ("pictures", "seconds", "sheet", "result", "text", "draws", "residuals")
ARRAYS = ("draws", "data", "residuals")  # these stay arrays until they are written
PARTS = ("re", "im")
FAILURE_FIELDS = ("reason", "message", "file", "line", "column")
RESULT_FIELDS: dict[str, tuple[str, ...]] = {
    "map": MapResult._fields,
    "ml": tuple(name for name in MlResult._fields if name not in ARRAYS),
    "mmse": tuple(name for name in MmseResult._fields if name not in ARRAYS),
    "lmmse": LmmseResult._fields,
    "lrt": LrtResult._fields,
    "risk": RiskResult._fields,
    "crlb": CrlbResult._fields,
    "derive": DeriveResult._fields,
}
ESTIMATE_FIELDS = {
    "map": ("value", "error"),
    "ml": ("value", "error", "se", "interval", "interval_method"),
    "mmse": ("value", "error", "sd", "sd_error", "median", "interval", "quantile_error", "hpd", "probabilities"),
    "lmmse": ("value", "error", "gain", "offset", "mse"),
}
LATENT_FIELDS = ("value", "error", "sd", "probabilities")


def blank(file: str | None, command: str | None) -> Outcome:
    """The fields that every outcome has."""
    return {"spec": file, "command": command, "status": "ok", "method": "none", "notes": []}


def solved(file: str | None, command: str | None, result: Result) -> Outcome:
    fields = {name: x if name in ARRAYS else plain(x) for name, x in result._asdict().items() if x is not None}
    outcome = blank(file, command) | fields
    if "estimates" in outcome:
        outcome["estimates"] = {name: _with_value(fields or {}) for name, fields in outcome["estimates"].items()}
    return outcome


def _with_value(estimate: dict[str, Any]) -> dict[str, Any]:
    """A value that doesn't exist is null. A label has none to lack, nor has a linear estimator with no observation."""
    needs_none = "probabilities" in estimate or "offset" in estimate or "mse" in estimate
    return estimate if needs_none else {"value": None} | estimate


def latent_part(outcome: Outcome) -> Outcome:
    """The field `latent` as the estimates of an outcome of its own, so that it is shown as those are."""
    return {"command": outcome["command"], "estimates": outcome.get("latent", {})}


def has_results(outcome: Outcome) -> bool:
    """Whether there are numbers to show, as there are beside `no_mean`."""
    return outcome["status"] == "ok" or "estimates" in outcome


def failed(file: str | None, command: str | None, failure: Failure) -> Outcome:
    outcome = blank(file, command)
    if isinstance(failure, NoAnswer):
        if failure.partial:
            outcome = solved(file, command, failure.partial)
        return outcome | {"status": "no_answer", "reason": failure.reason, "message": failure.message}
    if not isinstance(failure, Invalid):
        return outcome | {"status": "not_converged", "message": failure.message}
    outcome |= {"status": "invalid", **_mistake(file, failure)}
    if failure.others:
        outcome["others"] = [_mistake(file, other) for other in failure.others]
    if isinstance(failure, Inapplicable):
        outcome["applies"] = False
    return outcome


def printed(outcome: Outcome) -> Outcome:
    return {name: plain(x) if name in ARRAYS else x for name, x in outcome.items() if name not in UNPRINTED}


def failure_in(outcome: Outcome) -> Outcome:
    """The fields that say what went wrong, for another outcome to take over."""
    return {field: outcome[field] for field in ("status", *FAILURE_FIELDS, "others") if field in outcome}


def _mistake(file: str | None, mistake: Invalid) -> dict[str, Any]:
    where = mistake.location
    if where is None:
        return {"message": mistake.message, "file": file, "line": None, "column": None}
    return {"message": mistake.message, "file": where.file, "line": where.line, "column": where.column}


def plain(value: Any) -> Any:
    """The value in JSON's types: an infinity becomes text, NaN becomes None, and an empty field is left out."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "c":
            return {"re": plain(np.real(value)), "im": plain(np.imag(value))}
        if isinstance(value, np.ndarray) and value.size > LONG_LIST and not value.strides[0]:
            return [plain(value[0])] * len(value)  # the rows are all one, and can share its memory
        if value.dtype.kind == "i":
            return value.tolist()
        if value.dtype.kind == "f" and np.isfinite(value).all():
            return np.add(value, 0.0).tolist()  # adding 0 turns -0 into 0
        value = value.tolist()
    if isinstance(value, float):
        return value + 0.0 if math.isfinite(value) else None if math.isnan(value) else str(value)
    if hasattr(value, "_asdict"):
        fields = {name: field for name, field in value._asdict().items() if field is not None}
        distinct = {id(field): field for field in fields.values()}
        converted = {key: plain(field) for key, field in distinct.items()}
        return {name: converted[id(field)] for name, field in fields.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {_key(key): plain(item) for key, item in value.items()}
    return value


def _key(label: Any) -> str:
    label = plain(label)
    return repr(label).removesuffix(".0") if isinstance(label, float) else str(label)


def is_complex(value: Any) -> bool:
    """Whether a field is a complex number or array. An index into one picks from both parts."""
    return isinstance(value, dict) and tuple(value) == PARTS


def as_number(value: Any) -> float | None:
    """The number that a field holds, infinities included, or None."""
    if value in ("inf", "-inf") or (isinstance(value, int | float) and not isinstance(value, bool)):
        return float(value)
    return None


def value_at(outcome: Any, place: Place) -> Any:
    """The field at this place, or None where there is none."""
    for step in place:
        if isinstance(outcome, dict) and isinstance(step, int):  # a sequence's probabilities are a list for each value
            outcome = {key: x[step] for key, x in outcome.items() if isinstance(x, list) and step < len(x)} or None
        elif isinstance(outcome, dict):
            outcome = outcome.get(step)
        elif isinstance(outcome, list) and isinstance(step, int) and step < len(outcome):
            outcome = outcome[step]
        else:
            return None
    return outcome


def shape_of(values: Any) -> tuple[int, ...]:
    """Of a field that is a number, a list, or a list of rows, or that has such a list for each value."""
    if isinstance(values, dict):
        return shape_of(next(iter(values.values()), None))
    return (len(values), *shape_of(values[0] if values else None)) if isinstance(values, list) else ()


def place_name(place: Place) -> str:
    """A place as users write it: `x.interval[0]`."""
    steps = place[1:] if place[0] == "estimates" and len(place) > 1 else place
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]


def heading_of(outcome: Outcome) -> str:
    """A status other than `ok`, in words."""
    return outcome["status"].replace("_", " ") if outcome.get("applies", True) else "doesn't apply"
