"""Adaptive quadrature, one coordinate inside another, for kinks and walls at any angle, thin curves and mixed scales.

Each line is cut into Lobatto panels. A panel is split while its polynomial is unresolved, or a peak may hide between
its nodes: at a break of the formula where it holds one, and otherwise in the middle.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr, constant
from estcli.inference.integrate.cubature.breaks import Breaks
from estcli.inference.integrate.cubature.refinement import OverBudget, Refinement
from estcli.inference.integrate.events import event_margin
from estcli.inference.integrate.integrand.pieces import kinks
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.points import Cdf, Points
from estcli.method import Method
from estcli.numerics.grouped import group_log_sum
from estcli.numerics.lobatto import Lobatto

_RULE = Lobatto(13, checked=2)
# The ends stay just clear of a break. Beside each, a node of no weight shows which way the integrand slopes.
NODES = np.insert(0.5 + _RULE.nodes * (1 - 1e-10) / 2, [1, -1], [1e-4, 1 - 1e-4])
WEIGHTS, TAIL = (np.insert(own, [1, -1], 0, axis=0) for own in (_RULE.weights, 3 * _RULE.tail.T))
PROBES = [0, 5, 7, 9, -1]  # the nodes between which breaks are sought

EDGES = np.array([-60, -8, -3.1, -1.3, 0.1, 1.4, 3.2, 8, 60])  # in t, where z = sinh(t)
TOLERANCES = (1e-3, 1e-5, 1e-7, 1e-9)
WORK = 4e9  # elementwise operations for one integral
MOST_POINTS = 8e6
OVERHEAD = 150  # the work at each point beside its density
DEPTH = 42.0  # how far below the total the log of a point's or a mode's share may be, and still count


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
    """Each case is integrated in the frame of its highest mode."""

    method = Method(
        "nested adaptive quadrature", "At most two unknowns need integrating, and no one lattice resolves them."
    )
    follows_kinks = True

    def __init__(self, located: Located) -> None:
        super().__init__(located)
        modes = located.frames.only(located.frames.log_mass >= located.frames.log_mass.max() - DEPTH)
        is_highest = np.diff(modes.owner, prepend=-1) != 0
        self.frames, self.lesser_modes = modes.only(is_highest), modes.only(~is_highest)
        self._budget = min(MOST_POINTS, WORK / (self.integrand.work + OVERHEAD))
        self.allowance = self._budget  # the points that are left for the question in hand

    def pilot(self) -> Points | None:
        return self._next()

    def _begin_question(self, needed: int) -> int:
        """Questions may need new integrals, and those of the coarser rules cost far less."""
        self.allowance = self._budget / (2 if self.rules else 1)
        return 0

    def _next(self) -> Points | None:
        least = 1.5 * self.rules[-1].cost / (self.integrand.work + OVERHEAD) if self.rules else 0
        try:
            is_affordable = len(self.rules) < len(TOLERANCES) and least <= self.allowance
            return _NestedPoints(self, len(self.rules), None) if is_affordable else None
        except OverBudget:
            return None


class _NestedPoints(Points):
    """A question about a quantity with breaks of its own is answered by a new integral that knows them."""

    def __init__(self, rules: NestedRules, number: int, rough: Expr | None) -> None:
        self._rules, self._number, frames, before = rules, number, rules.frames, rules.allowance
        lines = _Lines(np.arange(len(frames.owner)), np.zeros(frames.centre.shape), frames.log_volume)
        rows, z, log_weights = _Integration(rules, number, rough).along(0, lines)[1]
        if not rows.size:
            raise OverBudget
        super().__init__(
            rules.integrand, frames.place(rows, z), frames.owner[rows], log_weights + lines.log_weight[rows]
        )
        self.cost = (before - rules.allowance) * (self.integrand.work + OVERHEAD)

    def moments(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        if self.uses_block(quantity) or not kinks([quantity]):
            return super().moments(quantity)
        return Points.moments(_NestedPoints(self._rules, self._number, quantity), quantity)

    def smooth_cdf(self, scalar: Expr) -> Cdf:
        return lambda t: self.moments(scalar < constant(t))[0]


class _Integration:
    """One nested integral of the density times a size for all the quantities, which resolves every moment at once."""

    def __init__(self, rules: NestedRules, number: int, rough: Expr | None) -> None:
        self.rules, self.frames, self.integrand = rules, rules.frames, rules.integrand
        self.log_tolerance, self.edges = np.log(TOLERANCES[number]), EDGES * (1 + 0.043 * number)
        self.scales = rules.located.scales if rough is None or event_margin(rough) is None else None
        own = [] if rough is None else kinks([rough])
        self._breaks, self._own = Breaks(self.integrand, self.frames, own), concatenate(own) if own else None
        self.log_total = -np.inf

    def _first_panels(self, level: int, lines: _Lines) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The usual edges, and more about each lesser mode that a line passes near."""
        count = len(lines.frame)
        rows, edges = [np.repeat(np.arange(count), len(self.edges))], [np.tile(self.edges, count)]
        for owner, centre, root, _ in zip(*self.rules.lesser_modes, strict=True):
            frame = np.searchsorted(self.frames.owner, owner)
            z = self.frames.locate(frame, centre)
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
        self.rules.allowance -= len(nodes.frame)
        if self.rules.allowance < 0:
            raise OverBudget
        u, owner = self.frames.place(nodes.frame, nodes.z), self.frames.owner[nodes.frame]
        log_density = self.integrand.log_density(u, owner)
        logs, (live,) = log_density.copy(), np.nonzero(log_density + nodes.log_weight > self.log_total - 300)
        if live.size:
            points = Points(self.integrand, u[live], owner[live])
            logs[live] += self.scales.log_size(points) if self.scales else 0
            logs[live] += 0 if self._own is None else np.log1p((points.evaluate(self._own) > 0).sum(1))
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
            log_outer = (lines.log_weight[line, None] + log_scale + np.log(np.maximum(WEIGHTS, WEIGHTS[0]))).ravel()
            frame, z = lines.at(line, level, t)
            logs, leaves = self.along(level + 1, _Lines(frame.repeat(len(NODES)), z.reshape(t.size, -1), log_outer))
            log_mass, log_error = _judged(logs.reshape(t.shape) + log_scale)

            log_lines = np.logaddexp(log_settled, group_log_sum(log_mass, line, count))
            self.log_total = max(self.log_total, np.logaddexp.reduce(log_lines + lines.log_weight))
            allowed = self.log_tolerance + np.maximum(log_lines, self.log_total - lines.log_weight - 4 * level)[line]
            splits = self._splits(level, lines, line, t, log_mass - allowed, log_error > allowed - level)
            is_kept = np.isnan(splits) | (high - low < 1e-11)
            log_settled = np.logaddexp(log_settled, group_log_sum(log_mass[is_kept], line[is_kept], count))

            panel = leaves.line // len(NODES)
            log_weight = leaves.log_weight + (log_scale + np.log(WEIGHTS)).ravel()[leaves.line]
            matters = (
                is_kept[panel] & (log_weight > -np.inf) & ((logs + log_outer)[leaves.line] > self.log_total - DEPTH)
            )
            found.append((line[panel[matters]], leaves.z[matters], log_weight[matters]))
            line, low, high, splits = (own[~is_kept] for own in (line, low, high, splits))
            line, low, high = np.tile(line, 2), np.concatenate([low, splits]), np.concatenate([splits, high])
        return log_settled, _Leaves(*map(np.concatenate, zip(*found, strict=True)))

    def _splits(
        self,
        level: int,
        lines: _Lines,
        line: np.ndarray,
        t: np.ndarray,
        log_mass: np.ndarray,
        is_unresolved: np.ndarray,
    ) -> np.ndarray:
        """Where to split each panel, or NaN. Its mass is in units of the error that it is allowed.

        An empty one heeds walls, between which it may hide a sliver, and one with any mass heeds the quantity's breaks.
        """
        heeded = np.stack([log_mass == -np.inf, log_mass > -6, is_unresolved], 1) | is_unresolved[:, None]
        probes = t[:, PROBES] + 1e-12 * np.array([1, 0, 0, 0, -1])  # clear of a root that made this panel
        roots = self._breaks.crossings(level, lambda rows, t: lines.at(line[rows], level, t), probes, heeded)
        return np.where(is_unresolved & np.isnan(roots), (t[:, 0] + t[:, -1]) / 2, roots)


def _judged(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of each panel's integral, and of how wrong that may be."""
    top = np.maximum(logs.max(1), -1e300)
    values = np.exp(logs - top[:, None])
    log_error = top + np.log(np.abs(values @ TAIL).sum(1))
    middle, sides = logs[:, 1:-1], (logs[:, :-2], logs[:, 2:])
    falls = np.maximum(*(np.where(side > -np.inf, middle - side, 0) for side in sides))
    may_hide = (middle > sides[0]) & (middle > sides[1]) & (falls > 4) & (falls > 1e-9 * np.abs(middle))
    return top + np.log(values @ WEIGHTS), np.maximum(log_error, np.where(may_hide, middle + falls, -np.inf).max(1))
