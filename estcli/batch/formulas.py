"""Comparing a formula under `expect` with the one that `derive` gave: by their values, not their text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from estcli.batch.numbers import ValueOf, evaluate
from estcli.errors import Failure, Invalid
from estcli.graph.program import Program
from estcli.model.letters import FreeFormula
from estcli.outcome import Outcome, Place
from estcli.run import attempt
from estcli.spec import syntax
from estcli.spec.parser import parse_formula
from estcli.spec.suggestions import quote

Batch = Mapping[str, Any]  # name -> its value at each of some points


def is_formula(outcome: Outcome, place: Place, result: Any) -> bool:
    return outcome["command"] == "derive" and place[:1] in (("formulas",), ("mse",)) and isinstance(result, str)


def expected_formula(
    outcome: Outcome,
    place: Place,
    node: syntax.Node,
    result: str,
    allowance: Callable[[float], float],
    value_of: ValueOf,
) -> str:
    """The result's own text if the node's formula has the same values, and otherwise the node's.

    The node is a formula, which is tried at data drawn from the model, or `{formula: ..., at: {name: [values]}}`.
    """
    fields = node.value if isinstance(node.value, dict) else {}
    written = fields["formula"].value if "formula" in fields else node
    if set(fields) - {"formula", "at", "tolerance"} or not isinstance(written.value, str):
        raise Invalid("Write a formula here, or {formula: 2/(y + 1), at: {y: [1, 2, 3]}}.", node.location)
    if written.value in ("", "~", "null") and not written.is_quoted:
        return "null"
    sheet = outcome["sheet"]
    field = place[1] if place[0] == "formulas" else f"mse.{place[1]}"
    batches = sheet["points"][field]
    if "at" in fields:
        first = {name: values[:1] for name, values in batches[0].items()}
        batches = [{**first, **point} for point in _points(fields["at"].value, sheet["labels"], value_of)]
    for batch in batches:
        ours, theirs = (_values(formula, batch, sheet, written, value_of) for formula in (result, written.value))
        for a, b in zip(*np.broadcast_arrays(ours, theirs), strict=True):
            if not (a == b or abs(a - b) <= allowance(b) or (a != a and b != b)):
                return written.value
    return result


def _points(at: syntax.Node, labels: Mapping[str, list[str]], value_of: ValueOf) -> Iterator[Batch]:
    columns = {name: entry.value.value for name, entry in at.value.items()} if isinstance(at.value, dict) else {}
    if not all(isinstance(column, tuple) for column in columns.values()) or len(set(map(len, columns.values()))) != 1:
        raise Invalid("`at` gives each name a list of values, all of one length, as in {y: [1, 2, 3]}.", at.location)

    def read(node: syntax.Node, is_label: bool) -> Any:
        if isinstance(node.value, tuple):
            return [read(item, is_label) for item in node.value]
        if not isinstance(node.value, str):
            raise Invalid("Write a value here.", node.location)
        return node.value if is_label else evaluate(node.value, node.location, value_of)

    for row in zip(*columns.values(), strict=True):
        yield {name: [read(node, name in labels)] for name, node in zip(columns, row, strict=True)}


def _values(text: str, batch: Batch, sheet: Mapping[str, Any], node: syntax.Node, value_of: ValueOf) -> np.ndarray:
    """At each point. A name that the points lack is one of the spec's constants, and a label counts as its place."""
    labels = sheet["labels"]

    def work() -> np.ndarray:
        values = {name: np.array(column, dtype=None if name in labels else float) for name, column in batch.items()}
        values |= {
            name: np.array([entries], dtype=float) for name, entries in sheet["lists"].items() if name not in values
        }
        for part in syntax.walk(parse_formula(text, node.location)):
            if isinstance(part, syntax.Name) and part.text not in values:
                values[part.text] = np.array([value_of(part)])
        shapes = {name: column.shape[1:] for name, column in values.items()}
        formula = FreeFormula(text, shapes, labels, node.location)
        if formula.expr.shape:
            raise Invalid(f"{quote(text)} is a list, and the result is one number.", node.location)
        codes = np.vectorize(formula.labels.code, otypes=[float])
        return np.atleast_1d(
            Program(formula.expr)(
                {name: codes(column) if name in labels else column for name, column in values.items()}
            )[0]
        )

    found = attempt(work)
    if isinstance(found, Failure):
        raise found
    return found
