"""How large each unknown is likely to be, by dimensional analysis of the graph.

Terms that are added or compared should be of one size, and the argument of a function such as exp should be near 1.
In logarithms these are linear equations in the unknowns' sizes, which least squares reconciles. The sizes follow
the data through any change of units.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from estcli.graph import arithmetic as ops
from estcli.graph.expr import Array, Expr, Operation, Role, Singularity, walk
from estcli.graph.structure import substitute
from estcli.inference.transforms import Layout

WEAK = 0.05  # the weight of an equation that is only a hint

Form = np.ndarray  # a log size: a coefficient for each variable's log size, then a constant
ALIKE = (ops.minimum, ops.maximum, ops.less, ops.less_equal, ops.equal, ops.logaddexp, ops.remainder)


class Scales:
    """Of the unknowns in the `roots`. The `hints` count for little, and `example` has values for any data variables."""

    def __init__(
        self, unknowns: Layout, roots: Sequence[Expr], hints: Sequence[Expr], example: Mapping[str, Array]
    ) -> None:
        roots, hints = ([substitute(x, example) for x in group] for group in (roots, hints))
        analyses = [_Analysis(roots, hints, unknowns.symbols, measure) for measure in (_level, _variation)]
        # [2, component]: with the data measured from 0, and from their middle
        self.sizes = np.array([unknowns.join([np.full(x.shape, a.of(x)) for x in unknowns.symbols]) for a in analyses])
        self.typical = self.sizes.max(0)
        self._analysis, self._example = analyses[1], example

    def size_of(self, node: Expr) -> float:
        return self._analysis.of(substitute(node, self._example))


def _level(values: np.ndarray) -> float:
    """The size of numbers, measured from 0."""
    return float(np.abs(values).mean())


def _variation(values: np.ndarray) -> float:
    """The size of numbers, measured from their middle if they differ."""
    return _level(values - values.mean() if np.ptp(values) else values)


class _Analysis:
    """The size of each node under the roots, with constants sized by `measure`."""

    def __init__(
        self,
        roots: Sequence[Expr],
        hints: Sequence[Expr],
        symbols: Sequence[Expr],
        measure: Callable[[np.ndarray], float],
    ) -> None:
        self._measure, self._places = measure, {x.name: i for i, x in enumerate(symbols)}
        self._forms: dict[Expr, Form | None] = {}
        self._equations = [self._known(0.0)]
        for weight, group in ((1.0, roots), (WEAK, hints), (0.0, symbols)):
            self._weight = weight
            self._visit(group)
        equations = np.array(self._equations)
        self._solution = np.append(np.linalg.lstsq(equations[:, :-1], -equations[:, -1], rcond=1e-8)[0], 1)

    def of(self, node: Expr) -> float:
        """The size of any expression of the same variables."""
        if node not in self._forms:
            self._visit([node])
        form = self._forms[node]
        return 1.0 if form is None else float(np.exp(np.clip(form @ self._solution, -300, 300)))

    def _visit(self, roots: Sequence[Expr]) -> None:
        for node in walk(roots):
            if node not in self._forms:
                self._forms[node] = self._form(node)

    def _known(self, log_size: float) -> Form:
        return np.append(np.zeros(len(self._places)), log_size)

    def _form(self, node: Expr) -> Form | None:
        """None where nothing is known."""
        if node.is_constant:
            values = np.ravel(node.value)[:: 1 + node.size // 4099]
            size = self._measure(values[np.isfinite(values)]) if np.isfinite(values).any() else 0
            return self._known(np.log(size)) if 0 < size < np.inf else None
        if node.op is None:
            return np.eye(1, len(self._places) + 1, self._places[node.name])[0] if node.name in self._places else None
        if node.op.integrand is not None:
            self._visit([node.op.integrand(*node.args)])
            return self._known(0)
        op, args = node.op, [self._forms[arg] for arg in node.args]
        if op in ALIKE or op is ops.where or (op.is_linear and len(args) > 1):
            shared = self._equate(args[1:] if op is ops.where else args)
            return self._known(0) if op.singularity is Singularity.STEP else shared
        if op in (ops.log, ops.log2, ops.log10):
            return self._known(0)
        if op is ops.power and not node.args[1].is_constant:
            self._equate([args[0], self._known(0)], WEAK)
            self._equate([args[1], self._known(0)])
            return self._known(0)
        return self._of_function(node, op, args)

    def _of_function(self, node: Expr, op: Operation, args: list[Form | None]) -> Form | None:
        first = args[0]
        if powers := (float(np.mean(node.args[1].value)),) if op is ops.power else op.homogeneity:
            terms = [power * arg for power, arg in zip(powers, args, strict=False) if arg is not None]
            return np.sum(terms, 0) if len(terms) == len(powers) else None
        if op.role is Role.SUM:
            return None if first is None else first + self._known(np.log(max(1, node.args[0].size) / node.size))
        if op.partials is None or op in (ops.negative, ops.floor, ops.ceil, ops.nearest, *ops.GUARDS):
            return first
        if len(args) == 1:
            self._equate([first, self._known(0)])
        else:
            self._equate([*args, self._known(0)], WEAK)
        return self._known(0)

    def _equate(self, forms: Sequence[Form | None], weight: float = 1.0) -> Form | None:
        """Ask that these be of one size, and give the one that rests least on the unknowns, or else the largest."""
        known = sorted((form for form in forms if form is not None), key=lambda f: (np.count_nonzero(f[:-1]), -f[-1]))
        self._equations += [weight * self._weight * (form - known[0]) for form in known[1:]]
        return known[0] if known else None
