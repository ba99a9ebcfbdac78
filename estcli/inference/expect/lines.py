"""Integrating along a line through the variables' space, on the panels of `univariate`.

The line is cut at every breakpoint of the quantities and the density, so a thin window or a remote pole is seen.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.affine import linear_arguments
from estcli.graph.analysis.breakpoints import EVERY_KIND, JUMPS, breakpoints, singularity
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import log, square
from estcli.graph.arrays import concatenate, sum_to
from estcli.graph.budget import Exhausted, budget
from estcli.graph.expr import Expr, Singularity, constant, fresh_variable, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import substitute
from estcli.inference.expect.integrand import Integrand
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.target import Variable, prior_target
from estcli.numerics.roots import find_roots
from estcli.univariate.functions import Integral, integrate_function
from estcli.univariate.signs import find_breakpoints
from estcli.univariate.span import Span

SOLVER_TOLERANCE = 1e-10  # of the costly parts of an exact result
LOG_FLOOR = -300.0  # a density is raised to this among the breakpoints, so that underflow hides no pole
SCAN = 2.0 ** np.arange(-1, 11)  # in widths of the bulk, beyond it: where a costly denominator's sign is read

BULK = np.array([-1.0, 0, 1])  # of t, in the draws' spread
LINES = 2  # along single entries of each variable
PILOT_DRAWS = 64
MOST_POINTS, MOST_WORK = 3000, 5e8  # on one line, and on all the lines of a check
SLIGHT = 1e-7  # an excess, beside the level, that no simulation could resolve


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


def mean_excess(
    variables: Sequence[Variable], integrand: Integrand, levels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """E[max(|g| - level, 0)] for each column, given all but one coordinate of a draw: the greatest over a few lines.

    That is conditional Monte Carlo. By Tonelli's theorem, a mean that is infinite along a random line is infinite.
    """

    def excess(values: np.ndarray) -> np.ndarray:
        return np.fmax(np.abs(values[:, : len(levels)]) - levels, 0)

    def allowed(totals: np.ndarray) -> np.ndarray:
        return np.append(totals[0] / 100, np.maximum(totals[1:] / 10, SLIGHT * totals[0] * levels))

    found = [np.zeros(len(levels))]
    with contextlib.suppress(Exhausted), budget(MOST_WORK):
        for line in _lines_through_draws(variables, integrand, rng) if wild_nodes(integrand.outer) else ():
            totals, _ = integrate_along(line, integrand, excess, allowed, SLIGHT, MOST_POINTS)
            if 0 < totals[0] < np.inf:
                found.append(np.nan_to_num(totals[1:] / totals[0], posinf=np.inf))
    return np.asarray(np.max(found, 0))


def wild_nodes(g: Expr) -> list[Expr]:
    """Those that aren't continuous and piecewise polynomial. Without one, g holds nothing narrow or remote."""

    def is_tame(node: Expr) -> bool:
        is_product = node.op is square or (node.op is not None and len(node.op.linear_in) > 1)
        return is_product or linear_arguments(node, node.names) is not None or singularity(node) is Singularity.KINK

    return [node for node in walk([g]) if node.op is not None and not is_tame(node)]


def _lines_through_draws(
    variables: Sequence[Variable], integrand: Integrand, rng: np.random.Generator
) -> Iterator[Line]:
    """Each has the law of t given the rest of one draw, where t shifts one entry of a variable, or all, or scales them.

    Only continuous variables that no other uses are moved.
    """
    drawn, t = draw_variables(variables, rng, PILOT_DRAWS), fresh_variable()
    parents = frozenset[str]().union(*(x.distribution.names for x in variables))
    for y in variables:
        support, size = y.distribution.support, y.symbol.size
        if y.name in parents or y.name not in integrand.names or support.is_discrete or support.is_simplex:
            continue
        rows = drawn[y.name].reshape(PILOT_DRAWS, size)
        spread = np.ptp(np.quantile(rows, [0.16, 0.84], axis=0), axis=0)
        shifts = [spread * (np.arange(size) == entry) for entry in _entries(y, integrand, rng)]
        for number, shift in enumerate([*shifts, spread / size**0.5, None] if size > 1 else shifts):
            point = {name: values[number] for name, values in drawn.items()}
            low, high = (np.broadcast_to(evaluate(end, point), y.shape).ravel() for end in (support.low, support.high))
            if shift is None:
                start, step, log_jacobian, edges = (
                    np.zeros(size),
                    rows[number],
                    (size - 1) * log(t),
                    1 + BULK / size**0.5 / 2,
                )
            else:
                start, step, log_jacobian, edges = rows[number], shift, constant(0), BULK
            ends = np.sort([(low - start) / step, (high - start) / step], 0)[:, step != 0]
            first, last = ends[0].max(initial=0 if shift is None else -np.inf), ends[1].min(initial=np.inf)
            values = {name: constant(value) for name, value in point.items()}
            values[y.name] = start.reshape(y.shape) + step.reshape(y.shape) * t
            log_density = (
                substitute(prior_target([y]).log_value, values)
                + log_jacobian
                - evaluate(prior_target([y]).log_value, point)
            )
            yield Line(t, values, log_density, float(first), float(last), edges.clip(first, last))


def _entries(y: Variable, integrand: Integrand, rng: np.random.Generator) -> list[int]:
    """Those that a breakpoint singles out, and then others at random."""
    singled: list[int] = []
    for found in breakpoints([integrand.outer], [y.name], EVERY_KIND):
        used = entries_used(found.zero, y.symbol) if found.zero.size < y.symbol.size else None
        singled += [] if used is None else used[used >= 0].tolist()
    count = max(LINES if not integrand.solved else 1, min(len(set(singled)), PILOT_DRAWS - 2))
    return list(dict.fromkeys([*singled, *rng.permutation(y.symbol.size)[:count].tolist()]))[:count]
