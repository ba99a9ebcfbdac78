"""The quantities to be averaged, as columns of one function. Costly parts, such as an estimator, are opaque nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Array, Expr, Operation, apply, fresh_variable, walk
from estcli.graph.program import Program
from estcli.graph.structure import replaced
from estcli.inference.montecarlo.draws import Values
from estcli.inference.transforms import Layout
from estcli.method import Method
from estcli.record import record

CostlyFunction = Callable[[Values, float | None], np.ndarray]

TOLERANCE = 0.005  # a simulation's standard error, relative to the mean size of its quantity
NEGLIGIBLE = 1e-9  # a probability of having no value that changes no digit


class Expected(NamedTuple):
    """In the quantity's shape. The value is infinite where it diverges, and NaN where it has none or wasn't reached."""

    value: Array
    error: Array
    undefined: Array  # the probability that the quantity has no value. It counts as 0 there
    method: Method
    shortfall: float = 0.0  # a simulation's worst standard error over its goal: above 1 if it stopped at its limit


@record
class Costly(Operation):
    function: CostlyFunction | None = None
    ends: tuple[Array, Array] = (-np.inf, np.inf)


def costly(
    function: CostlyFunction, symbols: Sequence[Expr], size: int, low: Array = -np.inf, high: Array = np.inf
) -> Expr:
    """A list of `size` values between low and high, which only `expect` can evaluate.

    `function(values, tolerance)` maps a batch of the symbols' values to [row, size], with NaN where it has none. The
    tolerance is None where a simulation's accuracy is enough. The order of exchangeable draws must not matter to it.
    """

    def refuse(*_: Array) -> Array:
        raise TypeError("a costly node is evaluated only by `expect`")

    return apply(Costly("costly", refuse, function=function, ends=(low, high)), tuple(symbols), (size,))


def is_costly(x: Expr) -> bool:
    return any(isinstance(node.op, Costly) for node in walk([x]))


class Integrand:
    """`outer` has the quantities' entries end to end, with a variable in `solved` standing for each costly node."""

    def __init__(
        self,
        quantities: Sequence[Expr],
        units: Sequence[Array],
        log_marginal: Expr | None = None,
        controls: Sequence[Expr] = (),
    ) -> None:
        roots = [*quantities, *controls, *([] if log_marginal is None else [log_marginal])]
        stand_ins = {node: fresh_variable(node.shape) for node in walk(roots) if isinstance(node.op, Costly)}
        self.solved = {symbol.name: node for node, symbol in stand_ins.items()}
        self.names = frozenset[str]().union(*(root.names for root in roots))
        self.layout = Layout([fresh_variable(g.shape) for g in quantities])
        self.units = self.layout.join(
            [np.broadcast_to(unit, g.shape) for unit, g in zip(units, quantities, strict=True)]
        )
        outer = replaced(roots, stand_ins)
        self.log_marginal = None if log_marginal is None else outer.pop()
        self.outer, self._with_controls = concatenate(outer[: len(quantities)]), concatenate(outer)
        self._program = Program(self._with_controls)

    def solve(self, values: Values, names: frozenset[str], tolerance: float | None) -> dict[str, np.ndarray]:
        """The values, with those of the named costly nodes."""
        found = dict(values)
        for name, node in self.solved.items():
            if name in names and name not in found:
                assert isinstance(node.op, Costly) and node.op.function is not None
                found[name] = node.op.function({x.name: values[x.name] for x in node.args}, tolerance)
        return found

    def __call__(self, values: Values, is_needed: np.ndarray, tolerance: float | None = None) -> np.ndarray:
        """[row, column], and then any controls' columns. It is 0 in the rows that aren't needed."""
        columns = np.zeros((len(is_needed), self._with_controls.size))
        if is_needed.any():
            rows = values if is_needed.all() else {name: x[is_needed] for name, x in values.items()}
            columns[is_needed] = self._program(self.solve(rows, self._with_controls.names, tolerance))[0]
        return columns

    def bounds(self, low: Mapping[str, Array], high: Mapping[str, Array]) -> tuple[np.ndarray, np.ndarray]:
        """On each column, by interval arithmetic, for variables in this box."""
        low, high = dict(low), dict(high)
        for name, node in self.solved.items():
            assert isinstance(node.op, Costly)
            low[name], high[name] = (np.broadcast_to(end, node.shape) for end in node.op.ends)
        return Program(self.outer).bounds(low, high)[0]

    def results(
        self, value: np.ndarray, error: np.ndarray, undefined: np.ndarray, method: Method, shortfall: float = 0.0
    ) -> list[Expected]:
        """From an entry for each column."""
        fields = (self.layout.split(x).values() for x in (value, error, undefined))
        return [Expected(mean, bound, lack, method, shortfall) for mean, bound, lack in zip(*fields, strict=True)]


def evaluate_rows(quantities: Sequence[Expr], values: Values) -> list[np.ndarray]:
    """Each quantity, costly or not, for a batch of the variables."""
    integrand = Integrand(quantities, [0.0] * len(quantities))
    return list(integrand.layout.split(integrand(values, np.ones(len(next(iter(values.values()))), bool))).values())
