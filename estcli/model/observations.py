"""What was seen of a variable: syntax -> arrays that fit its distribution."""

from __future__ import annotations

from collections.abc import Sequence
from os.path import basename

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Invalid, Location
from estcli.graph.expr import Expr, Shape, check_size, describe_shape
from estcli.model.formulas import Formulas, located
from estcli.model.laws import COMPLEX_NOISE
from estcli.model.model import Observed
from estcli.spec import syntax
from estcli.spec.suggestions import each, listed, quote, suggest


def read_values(
    scope: Formulas, formula: syntax.Formula, name: str, labels: Sequence[str], what: str, may_be_complex: bool = False
) -> np.ndarray:
    """Fixed values of a variable, in which a bare word may be one of its labels."""
    if not labels:
        return scope.fixed(formula, what, may_be_complex)
    with located(formula.location):
        x = _labels(scope, formula, name, labels)
    if not x.is_constant:
        raise Invalid(f"{what} must be fixed, but this uses {listed(sorted(x.names))}.", formula.location)
    return np.asarray(x.value)


def _labels(scope: Formulas, formula: syntax.Formula, name: str, labels: Sequence[str]) -> Expr:
    match formula:
        case syntax.Listing():
            return scope.listing(each(lambda item: _labels(scope, item, name, labels), formula.items))
        case syntax.Array():
            x = scope.labels.encode(np.char.mod("%.15g", formula.values))
        case _ if (header := scope.header(formula)) and (header not in labels or header == name):
            x = scope.labels.encode(scope.data.labels(header, formula.location))
        case syntax.Name(text=text) | syntax.Number(text=text) if text in labels or not scope.defines(text):
            x = scope.labels.encode(text)
        case _:
            x = scope.compile(formula)
    if not scope.labels.of(x):
        raise Invalid(f"`{name}` is one of {listed(labels, 'or')}, not a number.", formula.location)
    for text in scope.labels.of(x):
        if text not in labels:
            advice = suggest(text, labels) or f" It is one of {listed(labels, 'or')}."
            place = _place(scope, formula, int(np.argmax(x.value == scope.labels.code(text))))
            raise Invalid(f"`{name}` has no label {quote(text)}.{advice}", place)
    return x


def _place(scope: Formulas, formula: syntax.Formula, entry: int) -> Location:
    """Where one entry of a formula's value is written."""
    if isinstance(formula, syntax.Array):
        return formula.locate(entry)
    if header := scope.header(formula):
        return scope.data.locate(header, entry)
    return formula.location


def _require(scope: Formulas, formula: syntax.Formula, values: np.ndarray, is_right: np.ndarray, rule: str) -> None:
    if not is_right.all():
        entry = int(np.argmin(is_right))
        place = _place(scope, formula, entry)
        where = f" (line {place.line} of {basename(place.file)})" if scope.header(formula) and place.line else ""
        raise Invalid(f"{rule}, not {values.flat[entry]:.15g}{where}.", place)


class ObservationReader:
    def __init__(self, scope: Formulas, name: str, distribution: Distribution, labels: Sequence[str]) -> None:
        self.scope, self.name, self.distribution, self.labels = scope, name, distribution, labels

    def read(self, seen: syntax.Observation, is_summarized: bool) -> Observed:
        with located(seen.location):
            is_ordered = seen.values is None or seen.right_censored or seen.left_censored
            if is_ordered and self.distribution.is_complex:
                raise Invalid(f"`{self.name}` has no order, so it can't be censored or seen in an interval.")
            if seen.values is None:
                low, high = self._intervals(seen)
                values = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0.0))
            else:
                values, signs = self._readings(seen.values, is_summarized)
                low, high = self._censoring(seen, values, signs)
            counts = None if seen.counts is None else self._counts(seen.counts, values.shape)
            if low is not high and (low == high).all():
                low = high
            elif low is not high and (self.labels or self.distribution.event_shape):
                raise Invalid(f"`{self.name}` has no order, so it can't be censored or seen in an interval.")
            arrays: tuple[np.ndarray, ...] = (values,) if low is high else (values, low, high)
            if counts is not None and is_summarized:
                arrays, counts = self._repeated(arrays, counts), None
            elif counts is not None and not counts.all() and self.distribution.shape == self.distribution.event_shape:
                arrays, counts = tuple(array[counts > 0] for array in arrays), counts[counts > 0]
            return Observed(arrays[0], counts, *arrays[1:])

    def _repeated(self, arrays: tuple[np.ndarray, ...], counts: np.ndarray) -> tuple[np.ndarray, ...]:
        event = self.distribution.event_shape
        if self.distribution.shape != event:
            raise Invalid(
                f"A formula uses `{self.name}`, whose parameters are lists: repeat its entries, not `counts`."
            )
        check_size((int(counts.sum()), *event))
        return tuple(np.repeat(array.reshape(-1, *event), counts.ravel().astype(int), axis=0) for array in arrays)

    def _values(self, formula: syntax.Formula) -> np.ndarray:
        values = read_values(self.scope, formula, self.name, self.labels, "An observation", may_be_complex=True)
        if np.iscomplexobj(values) and not self.distribution.is_complex:
            raise Invalid(
                f"This is complex, but the distribution of `{self.name}` is real.{COMPLEX_NOISE}", formula.location
            )
        return values

    def _readings(self, formula: syntax.Formula, is_summarized: bool) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the sign that a censored cell such as <0.25 has before its own."""
        header = None if self.labels or is_summarized or self.distribution.is_complex else self.scope.header(formula)
        censored = self.scope.data.cells(header, formula.location).censored() if header else None
        values, signs = censored or (self._values(formula), np.array(""))
        values = self._fitted(self._checked(formula, values))
        return values, signs.reshape(values.shape) if censored else signs

    def _checked(self, formula: syntax.Formula, values: np.ndarray) -> np.ndarray:
        _require(self.scope, formula, values, np.isfinite(values), f"An observed `{self.name}` must be finite")
        support = self.distribution.support
        step, origin = support.step, support.origin
        if step is not None and origin is not None and step.is_constant and origin.is_constant:
            is_count = step.equals(1) and not np.any(origin.value % 1)
            if is_count:
                _require(self.scope, formula, values, values % 1 == 0, f"`{self.name}` is a whole number (an integer)")
        return values

    def _fitted(self, values: np.ndarray) -> np.ndarray:
        """The values, in a shape that the distribution's parameters broadcast to."""
        wanted, event = self.distribution.shape, self.distribution.event_shape
        if fits(wanted, values.shape) and values.shape[values.ndim - len(event) :] == event:
            return values
        if [n for n in wanted if n > 1] == [n for n in values.shape if n > 1]:
            return values.reshape(wanted)
        raise Invalid(
            f"The observation of `{self.name}` is {describe_shape(values.shape)},"
            f" but its distribution describes {describe_shape(wanted)}."
        )

    def _alongside(self, formula: syntax.Formula, key: str, shape: Shape) -> np.ndarray:
        values = self.scope.fixed(formula, f"`{key}`")
        if values.shape not in ((), shape):
            raise Invalid(
                f"`{key}` is {describe_shape(values.shape)}, but the values are {describe_shape(shape)}.",
                formula.location,
            )
        return np.broadcast_to(values, shape)

    def _counts(self, formula: syntax.Formula, shape: Shape) -> np.ndarray:
        counts = self._alongside(formula, "counts", shape[: len(shape) - len(self.distribution.event_shape)])
        _require(self.scope, formula, counts, (counts >= 0) & (counts % 1 == 0), "`counts` are whole numbers from 0 up")
        if not counts.any():
            raise Invalid("All the `counts` are 0, so nothing was seen.", formula.location)
        return counts

    def _flags(self, formula: syntax.Formula | None, key: str, shape: Shape) -> np.ndarray:
        if formula is None:
            return np.zeros(shape, bool)
        flags = self._alongside(formula, key, shape)
        _require(self.scope, formula, flags, (flags == 0) | (flags == 1), f"`{key}` is a condition, 0 or 1")
        return flags == 1

    def _censoring(
        self, seen: syntax.Observation, values: np.ndarray, signs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if seen.right_censored is None and seen.left_censored is None and not signs.any():
            return values, values
        above = self._flags(seen.right_censored, "right_censored", values.shape) & (signs != ">=") | (signs == ">")
        at_most = self._flags(seen.left_censored, "left_censored", values.shape) & (signs != "<") | (signs == "<=")
        right, left = above | (signs == ">="), at_most | (signs == "<")
        if (right & left).any():
            raise Invalid(f"Entry {np.argmax(right & left)} (counting from 0) is censored on both sides.")
        low = np.where(above, self._next_value(values, 1), values)
        high = np.where(signs == "<", self._next_value(values, -1), values)
        return np.where(left, -np.inf, low), np.where(right, np.inf, high)

    def _next_value(self, values: np.ndarray, direction: int) -> np.ndarray:
        """Where a strict bound starts, which differs from the bound only for a discrete variable."""
        support = self.distribution.support
        if not support.is_discrete:
            return values
        if support.step is None or not support.step.is_constant:
            return np.nextafter(values, direction * np.inf)
        return values + direction * support.step.value

    def _end(self, formula: syntax.Formula | None, open_end: float) -> np.ndarray:
        if formula is None:
            return np.array(open_end)
        if header := self.scope.header(formula):
            column = self.scope.data.cells(header, formula.location)
            if column.empty.any():
                raise column.mistake(int(np.argmax(column.empty)), f"is missing. For an open end, write {open_end}.")
        return self._values(formula)

    def _intervals(self, seen: syntax.Observation) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._end(seen.at_least, -np.inf), self._end(seen.at_most, np.inf)
        if low.shape and high.shape and low.shape != high.shape:
            raise Invalid(f"`at_least` is {describe_shape(low.shape)}, but `at_most` is {describe_shape(high.shape)}.")
        low, high = map(self._fitted, np.broadcast_arrays(low, high))
        is_empty = (low > high) | (low == np.inf) | (high == -np.inf)
        if is_empty.any():
            entry, formula = int(np.argmax(is_empty)), seen.at_least or seen.at_most
            message = f"Nothing is at least {low.flat[entry]:g} and at most {high.flat[entry]:g}."
            raise Invalid(message, _place(self.scope, formula, entry) if formula else None)
        return low, high


def fits(inner: Shape, outer: Shape) -> bool:
    return len(inner) <= len(outer) and all(a in (1, b) for a, b in zip(inner[::-1], outer[::-1], strict=False))
