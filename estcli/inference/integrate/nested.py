"""Iterated adaptive quadrature, one coordinate inside another: for curved breakpoints, thin curves and mixed scales.

Each line is cut where it crosses a breakpoint of the formula, and `univariate.panels` refines all the lines at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr, constant
from estcli.graph.program import Program
from estcli.graph.structure import split_guards
from estcli.inference.integrate.events import event_margin
from estcli.inference.integrate.integrand import Integrand
from estcli.inference.integrate.laplace import Modes
from estcli.inference.integrate.points import Cdf, Points
from estcli.numerics.roots import find_roots
from estcli.univariate.panels import integrate_panels, neighbours

MOST_NESTED = 2  # coordinates: nesting three deep seldom fits in any budget
ORDER = 13
EDGES = np.array([-60, -8, -3.1, -1.3, 0.1, 1.4, 3.2, 8, 60])  # in t, where z = sinh(t)
SCANS = 4  # steps in each of those panels, between which breakpoints are sought
ROOT_ERROR = 1e-14  # in t. Nodes keep a hundred times as far from a cut, so that each is on its own panel's side
TOLERANCES = (1e-3, 1e-5, 1e-7, 1e-9)  # of successive rules
WORK = 4e9  # elementwise operations for one question
MOST_POINTS = 8e6
OVERHEAD = 150  # the work at each point beside its density
DEPTH = 42.0  # how far below the total the log of a point's or a mode's share may be, and still count
ABYSS = 1e9  # from so far below that, a steep rise is no sign of a peak between the nodes


class OverBudget(Exception):
    """A rule needs more evaluations than it may have."""


class NestedRules:
    """Each case is integrated along the axes of its highest mode."""

    def __init__(self, integrand: Integrand, modes: Modes) -> None:
        self.integrand, self.log_floor = integrand, modes.log_mass.max() - DEPTH
        modes = modes.only(modes.log_mass >= self.log_floor)
        is_highest = np.diff(modes.case, prepend=-1) != 0
        self.modes, self.lesser_modes = modes.only(is_highest), modes.only(~is_highest)
        self.log_size: Callable[[Points], np.ndarray] | None = None  # of what else must be resolved
        self.budget = self.allowance = min(MOST_POINTS, WORK / (integrand.work + OVERHEAD))

    def rule(self, number: int) -> Points | None:
        """None past the last, or the points that are left in the `allowance`."""
        try:
            return _NestedPoints(self, number, None) if number < len(TOLERANCES) else None
        except OverBudget:
            return None


class _NestedPoints(Points):
    """A question about a quantity with breakpoints of its own is answered by a new integral that knows them."""

    def __init__(self, rules: NestedRules, number: int, rough: Expr | None) -> None:
        self._rules, self._number, modes, before = rules, number, rules.modes, rules.allowance
        lines = _Lines(np.arange(modes.size), np.zeros(modes.centre.shape), modes.log_volume)
        rows, z, log_weights = _Integration(rules, number, rough).along(0, lines)[1]
        if not rows.size:
            raise OverBudget
        u, log_weights = modes.coordinates(rows, z), log_weights + lines.log_weight[rows]
        super().__init__(rules.integrand, u, modes.case[rows], log_weights)
        self.cost = (before - rules.allowance) * (self.integrand.work + OVERHEAD)

    def moments(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        if not self.integrand.breakpoints([quantity]):
            return super().moments(quantity)
        return Points.moments(_NestedPoints(self._rules, self._number, quantity), quantity)

    def smooth_cdf(self, scalar: Expr) -> Cdf:
        return lambda t: self.moments(scalar < constant(t))[0]


class _Leaves(NamedTuple):
    """The points under some lines, with their weights within those lines."""

    line: np.ndarray
    z: np.ndarray
    log_weight: np.ndarray


class _Lines(NamedTuple):
    mode: np.ndarray
    z: np.ndarray  # the outer coordinates; the others are 0
    log_weight: np.ndarray  # about what the outer rules give each

    def at(self, rows: np.ndarray, level: int, t: np.ndarray) -> _Lines:
        """The lines of the next level, through a point t on each of these rows."""
        z = self.z[rows]
        z[:, level] = np.sinh(t)
        return _Lines(self.mode[rows], z, self.log_weight[rows] + np.log(np.cosh(t)))


class _Integration:
    """One integral of the density times a size for all the quantities, which resolves every moment at once."""

    def __init__(self, rules: NestedRules, number: int, rough: Expr | None) -> None:
        self.rules, self.modes, self.integrand = rules, rules.modes, rules.integrand
        self.tolerance, self.edges = TOLERANCES[number], EDGES * (1 + 0.043 * number)  # so that no two share nodes
        self.log_size = rules.log_size if rough is None or event_margin(rough) is None else None
        self.log_total = -np.inf  # the most that has been found so far
        integrand = self.integrand
        bare, walls = split_guards(integrand.target.log_value)
        walls = [
            x for x in walls if integrand.varies(x) and not (integrand.linear and x.names & integrand.linear.names)
        ]
        of_quantity = [] if rough is None else integrand.breakpoints([rough])
        self._sides = concatenate(of_quantity) if of_quantity else None
        self._zeros = [*walls, *integrand.breakpoints([bare]), *of_quantity]
        self._breakpoints = _program(integrand, self._zeros)

    def along(self, level: int, lines: _Lines) -> tuple[np.ndarray, _Leaves]:
        """The log of each line's integral over this level and those inside it."""
        if level == self.integrand.size:
            return self._innermost(lines)
        line, t = self._cut(level, lines, *self._first_edges(level, lines))
        ends = neighbours(line, t)
        line, (low, high), calls, seen = line[ends[0]], t[ends], [], 0

        def log_f(interval: np.ndarray, t: np.ndarray) -> np.ndarray:
            nonlocal seen
            gap = np.minimum(100 * ROOT_ERROR, (high - low)[interval] / 4)
            t = np.clip(t, (low[interval] + gap)[:, None], (high[interval] - gap)[:, None])
            logs, leaves = self.along(level + 1, lines.at(line[interval].repeat(ORDER), level, t.ravel()))
            calls.append(leaves._replace(line=leaves.line + seen))
            seen += t.size
            return logs.reshape(t.shape) + np.log(np.cosh(t))

        def log_floor(log_totals: np.ndarray) -> np.ndarray:
            self.log_total = max(self.log_total, np.logaddexp.reduce(log_totals + lines.log_weight) - 8 * level)
            return self.log_total + np.log(tolerance) - lines.log_weight

        tolerance = self.tolerance / 3**level  # an inner line's error is noise to the rule outside it
        rule = integrate_panels(log_f, low, high, line, len(lines.mode), tolerance, order=ORDER, log_floor=log_floor)
        if not (rule.error < np.inf).all():
            raise OverBudget
        # Each node of a final panel passes its weight on to the points under it.
        log_weights, owners = np.full(seen, -np.inf), np.zeros(seen, int)
        nodes, owner = rule.serial[:, None] * ORDER + np.arange(ORDER), line[rule.segment, None]
        matters = rule.log_mass + lines.log_weight[owner] > self.log_total - DEPTH
        log_weights[nodes] = np.where(matters, rule.log_mass - rule.log_f + np.log(np.cosh(rule.x)), -np.inf)
        owners[nodes] = owner
        node, z, log_weight = map(np.concatenate, zip(*calls, strict=True))
        (kept,) = np.nonzero(log_weights[node] + log_weight > -np.inf)
        return rule.log_total, _Leaves(owners[node[kept]], z[kept], log_weights[node[kept]] + log_weight[kept])

    def _innermost(self, nodes: _Lines) -> tuple[np.ndarray, _Leaves]:
        self.rules.allowance -= len(nodes.mode)
        if self.rules.allowance < 0:
            raise OverBudget
        u, case = self.modes.coordinates(nodes.mode, nodes.z), self.modes.case[nodes.mode]
        log_density = self.integrand.log_density(u, case)
        logs, (live,) = log_density.copy(), np.nonzero(log_density + nodes.log_weight > self.rules.log_floor - 300)
        if live.size:
            points = Points(self.integrand, u[live], case[live])
            logs[live] += self.log_size(points) if self.log_size else 0
            # The outer rule then sees how each line is shared among the sides of the quantity's breakpoints.
            if self._sides is not None:  # a point on one belongs to neither side
                logs[live] += np.log1p(np.nansum(np.heaviside(points.evaluate(self._sides), 0.5), 1))
        return np.where(logs > self.rules.log_floor - ABYSS, logs, -np.inf), _Leaves(
            live, nodes.z[live], log_density[live]
        )

    def _first_edges(self, level: int, lines: _Lines) -> tuple[np.ndarray, np.ndarray]:
        """The usual ones, and more about each lesser mode that a line passes near: the line of each, and its t."""
        count = len(lines.mode)
        rows, edges = [np.repeat(np.arange(count), len(self.edges))], [np.tile(self.edges, count)]
        for case, centre, root, _ in zip(*self.rules.lesser_modes, strict=True):
            mode = np.searchsorted(self.modes.case, case)
            z = self.modes.standardized(mode, centre)
            widths = np.linalg.norm(np.linalg.solve(self.modes.root[mode], root), axis=1)
            is_near = (lines.mode == mode) & (np.abs(lines.z - z) < 9 * widths)[:, :level].all(1)
            rows.append(np.repeat(np.flatnonzero(is_near), 3))
            edges.append(np.tile(np.arcsinh(z[level] + widths[level] * np.array([-7, 0, 7])), is_near.sum()))
        return _sorted(np.concatenate(rows), np.concatenate(edges))

    def _cut(self, level: int, lines: _Lines, line: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The edges, and the roots of each breakpoint that no inner coordinate moves.

        The kink of |a - b| is an edge in the second pass, which therefore finds both ends of |a - b| < 0.001.
        """
        program = self._breakpoints
        if program is None:
            return line, t

        def zeros_at(rows: np.ndarray, t: np.ndarray, inner: float = 0.0) -> np.ndarray:
            mode, z, _ = lines.at(rows, level, t)
            z[:, level + 1 :] = inner
            variables = self.integrand.variables(self.modes.coordinates(mode, z), self.modes.case[mode])
            return np.broadcast_to(program(variables)[0], (len(t), program.outputs[0].size))

        ends = neighbours(line, t)
        scan_line, scan = (
            line[ends[0]].repeat(SCANS),
            np.linspace(t[ends[0]], t[ends[1]], SCANS, endpoint=False, axis=1).ravel(),
        )
        is_heeded = np.ones(program.outputs[0].size, bool)
        if level + 1 < self.integrand.size:
            is_heeded = ~(np.abs(zeros_at(scan_line, scan, 0.7) - zeros_at(scan_line, scan)) > 0).any(0)
        for _ in range(2):
            values = np.where(is_heeded, zeros_at(scan_line, scan), np.nan)
            gap, column = np.nonzero((values[:-1] * values[1:] < 0) & (np.diff(scan_line) == 0)[:, None])
            rows = scan_line[gap]

            def zero(t: np.ndarray, i: np.ndarray, rows: np.ndarray = rows, column: np.ndarray = column) -> np.ndarray:
                return zeros_at(rows[i], t)[np.arange(len(i)), column[i]]

            at_ends = values[gap, column], values[gap + 1, column]
            roots = find_roots(zero, (scan[gap], scan[gap + 1]), at_ends, ROOT_ERROR)
            if len(self._zeros) == 1:
                break
            scan_line, scan = _sorted(np.append(scan_line, rows), np.append(scan, roots + 1e-9))
        return _sorted(np.append(line, rows), np.append(t, roots))


def _program(integrand: Integrand, zeros: Sequence[Expr]) -> Program | None:
    return Program(integrand.transform.pull(concatenate(zeros))) if zeros else None


def _sorted(line: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((t, line))
    return line[order], t[order]
