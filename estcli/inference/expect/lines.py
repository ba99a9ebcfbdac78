"""Integrating along a line through the variables' space, on the panels of `univariate`.

The line is cut at every breakpoint of the quantities and the density, so a thin window or a remote pole is seen.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.breakpoints import JUMPS, breakpoints
from estcli.graph.arrays import concatenate, sum_to
from estcli.graph.expr import Expr, Singularity, walk
from estcli.graph.program import Program
from estcli.graph.structure import substitute
from estcli.inference.expect.integrand import Integrand
from estcli.numerics.roots import find_roots
from estcli.univariate.functions import Integral, integrate_function
from estcli.univariate.signs import find_breakpoints
from estcli.univariate.span import Span

SOLVER_TOLERANCE = 1e-10  # of the costly parts of an exact result
LOG_FLOOR = -300.0  # a density is raised to this among the breakpoints, so that underflow hides no pole
SCAN = 2.0 ** np.arange(-1, 11)  # in widths of the bulk, beyond it: where a costly denominator's sign is read


class Line(NamedTuple):
    """The variables as expressions of t, which runs from low to high, or over those integers."""

    t: Expr
    values: Mapping[str, Expr]
    log_density: Expr  # of t, up to a constant
    low: float
    high: float
    edges: np.ndarray  # a few values of t that span the bulk
    is_lattice: bool = False


class _Sampler:
    def __init__(self, line: Line, integrand: Integrand) -> None:
        self.line, self.integrand = line, integrand
        self._program = Program(*line.values.values(), over=[line.t])
        self._log_density = Program(line.log_density, over=[line.t])

    def values(self, t: np.ndarray, names: frozenset[str]) -> dict[str, np.ndarray]:
        """The variables, and the named costly nodes."""
        values = {self.line.t.name: t} | dict(zip(self.line.values, self._program({self.line.t.name: t}), strict=True))
        return self.integrand.solve(values, names, SOLVER_TOLERANCE)

    def log_density(self, t: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        values = self.values(t, self.line.log_density.names)
        return np.fmax(self._log_density(values)[0], -np.inf), values

    def cuts(self) -> tuple[np.ndarray, np.ndarray]:
        """The breakpoints, and the places of narrow peaks."""
        line, solved = self.line, self.integrand.solved.keys()
        roots = [substitute(x, line.values) for x in (self.integrand.outer, line.log_density)]
        under = (arg for node in walk(roots) if not solved.isdisjoint(node.names) for arg in node.args)
        plain = [sum_to(x, ()) for x in dict.fromkeys([*roots, *under]) if x.names == {line.t.name}]
        found = find_breakpoints(plain, Span(line.t, line.low, line.high), {}) if plain else None
        singular, turns = (np.empty(0), np.empty(0)) if found is None else (found.singular[0], found.turns[0])
        singular = np.append(singular, self._costly_breakpoints())
        return singular[np.isfinite(singular)], turns[np.isfinite(turns)]

    def _costly_breakpoints(self) -> np.ndarray:
        """Those of a formula of costly values, such as the reciprocal of an estimate, that changes of sign show."""
        line = self.line
        zeros = [x.zero for x in breakpoints([self.integrand.outer], self.integrand.solved, JUMPS | {Singularity.POLE})]
        if not zeros:
            return np.empty(0)
        program = Program(concatenate(zeros))
        names = program.outputs[0].names
        steps = np.ptp(line.edges) * SCAN
        t = np.sort(np.concatenate([line.edges, line.edges.min() - steps, line.edges.max() + steps]))
        t = t[(line.low < t) & (t < line.high)]
        margins = program(self.values(t, names))[0]
        places, columns = np.nonzero(margins[:-1] * margins[1:] < 0)

        def margin(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return program(self.values(x, names))[0][np.arange(len(x)), columns[rows]]

        return find_roots(margin, (t[places], t[places + 1]), (margins[places, columns], margins[places + 1, columns]))


def integrate_along(
    line: Line,
    integrand: Integrand,
    columns: Callable[[np.ndarray], np.ndarray],
    allowed: Callable[[np.ndarray], np.ndarray] | None,
    tolerance: float,
    most_points: int,
) -> Integral:
    """The integrals of the density, and of its products with `columns` of the integrand's values."""
    sampler = _Sampler(line, integrand)
    singular, turns = sampler.cuts()
    width = np.ptp(line.edges)
    first, last = singular.min(initial=np.inf) - width, singular.max(initial=-np.inf) + width

    def f(t: np.ndarray) -> np.ndarray:
        log_density, values = sampler.log_density(t)
        is_raised = (first <= t) & (t <= last) & (log_density > -np.inf)
        density = np.exp(np.where(is_raised, np.maximum(log_density, LOG_FLOOR), log_density))[:, None]
        terms = columns(integrand(values, density[:, 0] > 0, SOLVER_TOLERANCE))
        return np.hstack([density, np.where(density > 0, density * terms, 0)])

    # A narrow peak is approached as a breakpoint is, in steps that shrink geometrically.
    return integrate_function(
        f,
        line.low,
        line.high,
        line.edges,
        np.append(singular, turns),
        is_lattice=line.is_lattice,
        tolerance=tolerance,
        allowed=allowed,
        most_points=most_points,
    )
