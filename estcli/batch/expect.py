"""Comparing an outcome with what a spec expects of it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from estcli.batch.formulas import expected_formula, is_formula
from estcli.batch.numbers import ValueOf, evaluate
from estcli.errors import Invalid
from estcli.model.scope import plain_number
from estcli.outcome import (
    ESTIMATE_FIELDS,
    EXIT_CODES,
    FAILURE_FIELDS,
    LATENT_FIELDS,
    PARTS,
    RESULT_FIELDS,
    Outcome,
    Place,
    as_number,
    blank,
    is_complex,
    shape_of,
    value_at,
)
from estcli.results import Covariance, Goodness, PlainRule, Randomized, Risk, Roc
from estcli.spec.parser import parse_formula
from estcli.spec.suggestions import Mistakes, listed, quote, suggest
from estcli.spec.syntax import Call, Entry, Node, Section

NULLS = ("", "~", "null", "Null", "NULL")
COMMON_FIELDS = (*blank("", ""), *FAILURE_FIELDS)
RECORDS = {
    "covariance": Covariance._fields,
    "information": Covariance._fields,
    "goodness": Goodness._fields,
    "plain_rule": PlainRule._fields,
    "randomized": Randomized._fields,
    "roc": Roc._fields,
}


class Tolerance(NamedTuple):
    rel: float = 1e-6
    abs: float | None = None

    def around(self, expected: float) -> float:
        floor = self.abs if self.abs is not None else 0.0 if expected else 1e-9
        return max(self.rel * abs(expected), floor) if math.isfinite(expected) else 0.0

    def within(self, mapping: Section[Node]) -> Tolerance:
        """The tolerance of everything in this mapping."""
        if "tolerance" not in mapping:
            return self
        changes: dict[str, Any] = {}
        for entry in entries(mapping["tolerance"].value, "`tolerance`, as in {rel: 1e-3}").values():
            require_known(entry, self._fields, "`tolerance`")
            changes[entry.name] = _number(entry.value)
            if changes[entry.name] < 0:
                raise Invalid("A tolerance can't be negative.", entry.value.location)
        return self._replace(**changes)


class Pair(NamedTuple):
    """Something expected, beside the result at its place: one value, or a list or mapping of another shape."""

    place: Place
    node: Node
    expected: Any  # in the result's own type, as far as the text allows
    result: Any
    tolerance: Tolerance

    @property
    def allowance(self) -> float | None:
        """How far a number may be off. None where the two are not both numbers."""
        expected = as_number(self.expected)
        return None if expected is None or as_number(self.result) is None else self.tolerance.around(expected)

    @property
    def agrees(self) -> bool:
        expected, result = self.expected, self.result
        if (allowance := self.allowance) is not None:
            return float(result) == float(expected) or abs(float(result) - float(expected)) <= allowance
        if (
            is_complex(expected)
            and is_complex(result)
            and all(as_number(x) is not None for x in (*expected.values(), *result.values()))
        ):
            wanted, found = (complex(*map(float, z.values())) for z in (expected, result))
            return abs(found - wanted) <= self.tolerance.around(abs(wanted))
        if isinstance(result, str) and isinstance(expected, str):
            return _same_label(result, expected)
        return result is expected


def entries(node: Node, what: str) -> Section[Node]:
    if isinstance(node.value, tuple) or (isinstance(node.value, str) and node.value not in NULLS):
        raise Invalid(f"Write a mapping for {what}.", node.location)
    return {} if isinstance(node.value, str) else node.value


def require_known(entry: Entry[Node], choices: Collection[str], owner: str) -> None:
    if entry.name not in choices:
        advice = suggest(entry.name, choices) or f" It has {listed(choices)}."
        raise Invalid(f"{quote(entry.name)} names no field of {owner}.{advice}", entry.location)


def keys_in(node: Node) -> Iterator[str]:
    """The keys at every depth."""
    if isinstance(node.value, tuple):
        for item in node.value:
            yield from keys_in(item)
    elif not isinstance(node.value, str):
        for name, entry in node.value.items():
            yield name
            yield from keys_in(entry.value)


def expected_status(entry: Entry[Node]) -> str:
    """The status that one command's entry expects."""
    fields = entries(entry.value, f"what `{entry.name}` should give, as in {{x: 0.5}}")
    if "status" not in fields:
        return "ok"
    node, statuses = fields["status"].value, [status for status in EXIT_CODES if status != "failed"]
    if node.value not in statuses:
        raise Invalid(f"A status is {listed(statuses, 'or')}.{suggest(str(node.value), statuses)}", node.location)
    return str(node.value)


def pairs(outcome: Outcome, node: Node, tolerance: Tolerance, value_of: ValueOf) -> list[Pair]:
    """Each thing that one command's entry expects. Keys that name no field are reported together."""
    mistakes = Mistakes()

    def walk(place: Place, node: Node, tolerance: Tolerance) -> Iterator[Pair]:
        result, wanted = value_at(outcome, place), node.value
        fields = {} if isinstance(wanted, str | tuple) else wanted
        tolerance = tolerance.within(fields)
        if is_formula(outcome, place, result):
            expected = expected_formula(outcome, place, node, result, tolerance.around, value_of)
            yield Pair(place, node, expected, result, tolerance)
        elif len(place) == 2 and place[0] == "estimates" and not fields.keys().isdisjoint(PARTS):
            yield from walk((*place, "value"), node, tolerance)
        elif is_complex(result) and "value" in fields:
            yield from walk(place, fields["value"].value, tolerance)
        elif fields is wanted and isinstance(result, dict):
            for entry in fields.values():
                if entry.name != "tolerance":
                    with mistakes:
                        yield from walk(_step(outcome, place, entry), entry.value, tolerance)
        elif set(fields) - {"tolerance"} == {"value"}:
            yield from walk(place, fields["value"].value, tolerance)
        elif len(place) == 2 and place[0] in ("estimates", "latent"):
            yield from walk((*place, "value"), node, tolerance)
        elif isinstance(wanted, tuple) and shape_of(result)[:1] == (len(wanted),):
            for i, item in enumerate(wanted):
                yield from walk((*place, i), item, tolerance)
        elif is_complex(result) and not shape_of(result) and isinstance(wanted, str) and wanted not in NULLS:
            yield Pair(place, node, _complex_number(node, value_of), result, tolerance)
        else:
            yield Pair(place, node, _expected(node, result, value_of), result, tolerance)

    found = [] if isinstance(node.value, str) else list(walk((), node, tolerance))
    mistakes.raise_any()
    return found


def _step(outcome: Outcome, place: Place, entry: Entry[Node]) -> Place:
    """The place that a key names, inside the mapping at `place`."""
    command, name, present = outcome["command"], entry.name, value_at(outcome, place)
    estimated = outcome.get("estimates", {})
    if not place and name in estimated and name != "status":
        return ("estimates", name)
    match place:
        case ():
            fields = (*estimated, *RESULT_FIELDS[command], *COMMON_FIELDS)
        case ("estimates", _):
            fields = (*ESTIMATE_FIELDS[command], "labels")
        case ("latent", _):
            fields = (*LATENT_FIELDS, "labels")
        case ("estimators", _, _):
            fields = Risk._fields
        case ("error",):
            fields = RESULT_FIELDS[command]
        case (str(record),) if record in RECORDS:
            fields = RECORDS[record]
        case _ if entry.value.value in NULLS and place != ("estimates",):
            fields = (name,)  # labels and names vary from result to result, so any may be expected to be absent
        case _:
            fields = tuple(present)
    key = name if name in present else next((key for key in present if _same_label(key, name)), name)
    if key not in present:
        require_known(entry, fields, f"`{'.'.join(map(str, (command, *place[place[:1] == ('estimates',) :])))}`")
    return (*place, key)


def _expected(node: Node, result: Any, value_of: ValueOf) -> Any:
    text = node.value
    if isinstance(text, tuple):
        return [_expected(item, None, value_of) for item in text]
    if not isinstance(text, str):
        return {name: _expected(entry.value, None, value_of) for name, entry in text.items()}
    if isinstance(result, str) and as_number(result) is None and text not in NULLS:
        return text
    if not node.is_quoted and text in NULLS:
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if as_number(result) is not None:
        return _number(node, value_of)
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else text
    return text


def _number(node: Node, value_of: ValueOf = plain_number) -> float:
    if not isinstance(node.value, str) or not node.value:
        raise Invalid("Write a number here.", node.location)
    return evaluate(node.value, node.location, value_of)


def _complex_number(node: Node, value_of: ValueOf) -> dict[str, float]:
    formula = parse_formula(str(node.value), node.location)
    return {
        part: value_of(Call(function, (formula,), {}, node.location))
        for part, function in zip(PARTS, ("real", "imag"), strict=True)
    }


def _same_label(a: str, b: str) -> bool:
    with suppress(ValueError):
        return a == b or float(a) == float(b)
    return False
