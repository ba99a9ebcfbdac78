"""Adaptive quadrature, one coordinate inside another, for kinks and walls at any angle, thin curves and mixed scales.

Each line is cut into Lobatto panels. A panel is split while its polynomial is unresolved, or a peak may hide between
its nodes: at a break of the formula where it holds one, and otherwise in the middle.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from estcli.formula.arrays import concatenate
from estcli.formula.expr import Expr, constant
from estcli.formula.program import Program
from estcli.formula.structure import split_guards
from estcli.inference.measures.cubature.refinement import OverBudget, Refinement
from estcli.inference.measures.events import event_margin
from estcli.inference.measures.integrand.density import take
from estcli.inference.measures.integrand.pieces import kinks
from estcli.inference.measures.mass.located import Located
from estcli.inference.measures.points import Points, scattered
from estcli.inference.measures.scales import Scales
from estcli.numerics.grouped import group_log_sum
from estcli.numerics.quantiles import Cdf
from estcli.numerics.roots import find_roots

ORDER = 13
_LAST = legendre.Legendre.basis(ORDER - 1)
_LOBATTO = np.concatenate([[-1], _LAST.deriv().roots(), [1]])
# The ends stay just clear of a break. Beside each, a node of no weight shows which way the integrand slopes.
NODES = np.insert((1 + _LOBATTO * (1 - 1e-10)) / 2, [1, -1], [1e-4, 1 - 1e-4])
WEIGHTS = np.insert(1 / (ORDER * (ORDER - 1) * _LAST(_LOBATTO) ** 2), [1, -1], 0)
TOP_COEFFICIENTS = np.insert(np.linalg.inv(legendre.legvander(_LOBATTO, ORDER - 1))[-2:].T, [1, -1], 0, axis=0)

EDGES = np.array([-60, -8, -3.1, -1.3, 0.1, 1.4, 3.2, 8, 60])  # in t, where z = sinh(t)
TOLERANCES = (1e-3, 1e-5, 1e-7, 1e-9)
WORK = 4e9  # elementwise operations for one integral
MOST_POINTS = 8e6
WALL, OWN, OTHER = range(3)  # the kinds of break: of the support, of the quantity asked about, or of the density
OVERHEAD = 150  # the work at each point beside its density


class _Leaves(NamedTuple):
    """The points under some lines, with their weights within those lines."""

    line: np.ndarray
    z: np.ndarray
    log_weight: np.ndarray


class _Lines(NamedTuple):
    frame: np.ndarray
    z: np.ndarray  # the outer coordinates; the others are 0
    log_weight: np.ndarray

    def at(self, rows: np.ndarray, level: int, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The frame and z at points t (rows, nodes) along these lines."""
        z = np.repeat(self.z[rows, None], t.shape[1], 1)
        z[..., level] = np.sinh(t)
        return self.frame[rows, None], z


class NestedRules(Refinement):
    def __init__(self, located: Located, scales: Scales | None) -> None:
        super().__init__()
        self.located, self.scales, frames = located, scales, located.frames
        self.modes = frames.only(frames.log_mass > frames.log_mass.max() - 40)
        owners, first = np.unique(self.modes.owner, return_index=True)
        self.frame_of_mode = np.searchsorted(owners, self.modes.owner)
        self.frames = self.modes.only(first)
        self.budget = min(MOST_POINTS, WORK / (located.integrand.work + OVERHEAD))
        self.allowance, self._spent = (
            self.budget,
            0.0,
        )  # what is left for the question in hand; what the last number took

    def _begin_question(self, needed: int) -> int:
        """Questions may need new integrals, and those of the coarser rules cost far less."""
        self.allowance = self.budget / (2 if self.rules else 1)
        return 0

    def _next(self) -> Points | None:
        if len(self.rules) == len(TOLERANCES) or 1.5 * self._spent > self.allowance:
            return None
        try:
            points = _NestedPoints(self, len(self.rules), None)
        except OverBudget:
            return None
        self._spent = points.spent
        return points


class _NestedPoints(Points):
    """A question about a quantity with breaks of its own is answered by a new integral that knows them."""

    def __init__(self, rules: NestedRules, number: int, rough: Expr | None) -> None:
        self._rules, self._number = rules, number
        run, count = _Integration(rules, number, rough), len(rules.frames.owner)
        size, log_volume = rules.located.integrand.size, rules.frames.log_volume
        leaves = run.along(0, _Lines(np.arange(count), np.zeros((count, size)), log_volume))[1]
        if not leaves.line.size:
            raise OverBudget
        self.spent, self.coordinates = run.spent, rules.frames.place(leaves.line, leaves.z)
        values = rules.located.integrand.values(self.coordinates, take(run.cases, leaves.line))
        super().__init__(rules.located.integrand, values, leaves.log_weight + log_volume[leaves.line])

    @property
    def cost(self) -> float:
        return self.spent * (self.integrand.work + OVERHEAD)

    def moments(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        if self.uses_block(quantity) or not kinks([quantity]):
            return super().moments(quantity)
        return Points.moments(_NestedPoints(self._rules, self._number, quantity), quantity)

    def smooth_cdf(self, scalar: Expr) -> Cdf | None:
        return (lambda t: self.moments(scalar < constant(t))[0]) if self.integrand.varies(scalar) else None


class _Integration:
    """One nested integral of the density times a size for all the quantities, which resolves every moment at once."""

    def __init__(self, rules: NestedRules, number: int, rough: Expr | None) -> None:
        self.rules, self.frames, self.integrand = rules, rules.frames, rules.located.integrand
        self.cases = take(rules.located.cases, rules.frames.owner)
        self.log_tolerance, self.edges = np.log(TOLERANCES[number]), EDGES * (1 + 0.043 * number)
        self.spent, self.log_total = 0.0, -np.inf
        self.scales = rules.scales if rough is None or event_margin(rough) is None else None
        bare, walls = split_guards(self.integrand.target.log_value)
        own = [] if rough is None else kinks([rough])
        inside = self.integrand.block.names if self.integrand.block else frozenset()
        walls, own, others = (
            [x for x in group if x.names and x.names.isdisjoint(inside)] for group in (walls, own, kinks([bare]))
        )
        self._kinds = np.repeat(
            [WALL, OWN, OTHER], [sum(x.size for x in group) for group in (walls, own, others)] + np.array([1, 0, 0])
        )
        self._breaks = Program(self.integrand.pull(concatenate([constant(1), *walls, *own, *others])))
        self._own = Program(self.integrand.pull(concatenate(own))) if own else None
        self._levels = self._deepest_levels()

    def _variables(self, frame: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
        return take(self.cases, frame) | self.integrand.layout.split(self.frames.place(frame, z))

    def _break_values(self, frame: np.ndarray, z: np.ndarray) -> np.ndarray:
        values = self._breaks(self._variables(frame, z))[0]
        return np.broadcast_to(values, (*z.shape[:-1], values.shape[-1]))

    def _deepest_levels(self) -> np.ndarray:
        """For each break, the innermost level that moves it, or -1."""
        size, frame = self.integrand.size, np.arange(len(self.frames.owner))[:50, None, None]
        z = scattered(8 * size).reshape(8, 1, size) + np.vstack([np.zeros(size), np.eye(size)])
        values = self._break_values(frame, np.broadcast_to(2 * z, (len(frame), *z.shape)))
        is_moved = (np.abs(values[:, :, 1:] - values[:, :, :1]) > 0).any((0, 1))
        return (is_moved * np.arange(1, size + 1)[:, None]).max(0) - 1

    def _first_panels(self, level: int, lines: _Lines) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The usual edges, and more about each other mode that a line passes near."""
        rules, count = self.rules, len(lines.frame)
        rows, edges = [np.repeat(np.arange(count), len(self.edges))], [np.tile(self.edges, count)]
        others = np.flatnonzero(np.diff(rules.frame_of_mode, prepend=-1) == 0)
        for other in others:
            mode, root, frame = rules.modes.centre[other], rules.modes.root[other], rules.frame_of_mode[other]
            z = self.frames.locate(np.array([frame]), mode[None])[0]
            widths = np.linalg.norm(np.linalg.solve(self.frames.root[frame], root), axis=1)
            is_near = (lines.frame == frame) & (np.abs(lines.z - z) < 9 * widths)[:, :level].all(1)
            rows.append(np.repeat(np.flatnonzero(is_near), 3))
            edges.append(np.tile(np.arcsinh(z[level] + widths[level] * np.array([-7, 0, 7])), is_near.sum()))
        line, edge = np.concatenate(rows), np.concatenate(edges)
        order = np.lexsort((edge, line))
        line, edge = line[order], edge[order]
        is_panel = (line[1:] == line[:-1]) & (edge[1:] > edge[:-1])
        return line[1:][is_panel], edge[:-1][is_panel], edge[1:][is_panel]

    def _innermost(self, nodes: _Lines) -> tuple[np.ndarray, _Leaves]:
        self.spent += len(nodes.frame)
        self.rules.allowance -= len(nodes.frame)
        if self.rules.allowance < 0:
            raise OverBudget
        u, cases = self.frames.place(nodes.frame, nodes.z), take(self.cases, nodes.frame)
        log_density = self.integrand.log_density(u, cases)
        logs, (live,) = log_density.copy(), np.nonzero(log_density + nodes.log_weight > self.log_total - 300)
        if self.scales and live.size:
            logs[live] += self.scales.log_size(self.integrand.values(u[live], take(cases, live)))
        if self._own and live.size:
            logs[live] += np.log1p((self._own(self._variables(nodes.frame[live], nodes.z[live]))[0] > 0).sum(-1))
        return logs, _Leaves(live, nodes.z[live], log_density[live])

    def along(self, level: int, lines: _Lines) -> tuple[np.ndarray, _Leaves]:
        """The log of each line's integral over this level and those inside it."""
        if level == self.integrand.size:
            return self._innermost(lines)
        count, found = len(lines.frame), []
        log_settled, (line, low, high) = np.full(count, -np.inf), self._first_panels(level, lines)
        while line.size:
            t = low[:, None] + (high - low)[:, None] * NODES
            log_scale = np.log((high - low)[:, None] * np.cosh(t))
            frame, z = lines.at(line, level, t)
            outer = lines.log_weight[line, None] + log_scale + np.log(np.maximum(WEIGHTS, WEIGHTS[0]))
            logs, leaves = self.along(
                level + 1, _Lines(np.repeat(frame, len(NODES)), z.reshape(t.size, -1), outer.ravel())
            )
            log_mass, log_error = _judged(logs.reshape(t.shape) + log_scale)

            log_lines = np.logaddexp(log_settled, group_log_sum(log_mass, line, count))
            self.log_total = max(self.log_total, np.logaddexp.reduce(log_lines + lines.log_weight))
            allowed = self.log_tolerance + np.maximum(log_lines, self.log_total - lines.log_weight - 4 * level)
            is_unresolved = log_error > allowed[line] - level
            heeded = (
                np.stack([log_mass == -np.inf, log_mass > allowed[line] - 6, is_unresolved], 1) | is_unresolved[:, None]
            )
            splits = self._splits(level, lines, line, t, heeded)
            is_kept = np.isnan(splits) | (high - low < 1e-11)
            log_settled = np.logaddexp(log_settled, group_log_sum(log_mass[is_kept], line[is_kept], count))

            panel = leaves.line // len(NODES)
            log_weight = leaves.log_weight + (log_scale + np.log(WEIGHTS)).ravel()[leaves.line]
            matters = (
                is_kept[panel] & ((logs + outer.ravel())[leaves.line] > self.log_total - 42) & (log_weight > -np.inf)
            )
            found.append((line[panel[matters]], leaves.z[matters], log_weight[matters]))
            line, low, high, splits = (own[~is_kept] for own in (line, low, high, splits))
            line, low, high = np.tile(line, 2), np.concatenate([low, splits]), np.concatenate([splits, high])
        return log_settled, _Leaves(*map(np.concatenate, zip(*found, strict=True)))

    def _splits(self, level: int, lines: _Lines, line: np.ndarray, t: np.ndarray, heeded: np.ndarray) -> np.ndarray:
        """Where to split each panel, or NaN, given the kinds of break that it heeds. A doubtful one heeds them all.

        An empty one heeds walls, since it may hide a sliver between them, unless one wall shuts all of it out.
        """
        is_unresolved = heeded[:, OTHER]
        splits = np.where(is_unresolved, (t[:, 0] + t[:, -1]) / 2, np.nan)
        (columns,) = np.nonzero(self._levels == level)
        kinds = self._kinds[columns]
        (rows,) = np.nonzero(heeded[:, np.unique(kinds)].any(1))
        if not rows.size:
            return splits
        t = t[rows][:, [0, 5, 7, 9, -1]] + 1e-12 * np.array([1, 0, 0, 0, -1])  # clear of a root that made this panel
        values = self._break_values(*lines.at(line[rows], level, t))[..., columns]
        is_wall, is_positive = kinds == WALL, values >= 0
        is_crossed = (is_positive[:, 1:] != is_positive[:, :-1]) & ~np.isnan(np.diff(values, axis=1))
        is_open = np.all(np.any(is_positive[..., is_wall], axis=1), axis=1)
        is_crossed &= (heeded[rows][:, kinds] & (is_open | is_unresolved[rows])[:, None])[:, None]
        gaps = np.array([1, 2, 0, 3])  # the middle ones first
        gap = gaps[is_crossed.any(2)[:, gaps].argmax(1)]
        (own,) = np.nonzero(is_crossed.any((1, 2)))
        gap, column = gap[own], is_crossed[own, gap[own]].argmax(1)

        def break_at(x: np.ndarray, i: np.ndarray) -> np.ndarray:
            return -self._break_values(*lines.at(line[rows[own[i]]], level, x[:, None]))[
                np.arange(len(i)), 0, columns[column[i]]
            ]

        ends, heights = (t[own, gap], t[own, gap + 1]), (-values[own, gap, column], -values[own, gap + 1, column])
        splits[rows[own]] = find_roots(break_at, ends, heights, 1e-13)
        return splits


def _judged(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of each panel's integral, and of how wrong that may be."""
    top = np.maximum(logs.max(1), -1e300)
    values = np.exp(logs - top[:, None])
    log_error = top + np.log(np.abs(values @ TOP_COEFFICIENTS).sum(1))
    middle, sides = logs[:, 1:-1], (logs[:, :-2], logs[:, 2:])
    falls = np.maximum(*(np.where(side > -np.inf, middle - side, 0) for side in sides))
    may_hide = (middle > sides[0]) & (middle > sides[1]) & (falls > 4) & (falls > 1e-9 * np.abs(middle))
    return top + np.log(values @ WEIGHTS), np.maximum(log_error, np.where(may_hide, middle + falls, -np.inf).max(1))
