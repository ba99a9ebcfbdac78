"""The distribution of g(Y) for one variable Y, under each of some densities, accurate however deep in a tail.

The range of Y is cut into pieces on which g is monotone. A level set of g is then a union of pieces and of parts of
them, whose masses are integrals by the adaptive rule of `panels`. The same rule, applied to a density times
exp(tilt g), gives points and masses that stand for the tilted distribution. On the line every question is put to an
`interpolant`; on a lattice, to the curves themselves.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.numerics import chebyshev
from estcli.numerics.grouped import group_max, repeats
from estcli.numerics.growth import Verdict, supremum_growth
from estcli.numerics.lobatto import chebyshev as chebyshev_basis
from estcli.numerics.precision import EPSILON
from estcli.numerics.roots import find_boundaries, find_roots
from estcli.univariate.interpolant import FARTHEST, Curves, Domain, LeftOut, Precision, interpolate, read_curves
from estcli.univariate.panels import ORDER, Integrand, Panels, Sums, Values, divide, measure, refine, rule_of

BELOW, AT, ABOVE = 0, 1, 2
TOLERANCE = 1e-11  # on a panel's last coefficients: one that is left unresolved then holds no more than rounding does
IRREGULAR = 1e-6  # a relative error that the rule's own tolerance and rounding don't explain
NEGLIGIBLE = 45.0  # a panel this far below its group's total, in log mass, is dropped from a rule
TOTAL_ERROR = 2e-6  # by which a density may miss a total of 1
MOST_PIECES = 400_000
BETWEEN_POINTS = 3.0  # the log of what may lie between the points left out, over the largest of them
FAR_ROUNDING = 1e-13  # of g beside the sizes that it is made of, far out where nothing has measured it
ATOM_MASS = 1e-5  # a smooth g is level to rounding on less than this, even at a peak
LAST_INTEGER = 2.0**52
LATTICE_NOISE = 2e-14  # of g on a lattice, in relative terms
COSTLY_OCTAVES = 4  # by which costly curves are followed at a time: far out they are slow, and lost in rounding
LARGEST_TILTED = 1e11  # a log density that a tilt may cancel, and leave five digits of
ONLY_ROUNDING = "A tilt makes the logarithms so large that only their rounding is left."
_OFFSETS = 2.0 ** np.arange(4, 53)
_SCAN = -np.cos(np.linspace(0, np.pi, 48))


class Pieces(NamedTuple):
    """Closed stretches of the range. `low` and `high` are in the coordinate of their cell; `group` is the caller's."""

    cell: np.ndarray
    low: np.ndarray
    high: np.ndarray
    group: np.ndarray

    def take(self, which: np.ndarray) -> Pieces:
        return Pieces(*(field[which] for field in self))

    @staticmethod
    def joined(parts: Sequence[Pieces]) -> Pieces:
        return Pieces(*map(np.concatenate, zip(*parts, strict=True)))

    def in_order(self) -> Pieces:
        return self.take(np.lexsort((self.high, self.low, self.cell)))

    @property
    def ends(self) -> np.ndarray:
        return np.stack([self.low, self.high], 1)


class Rule(NamedTuple):
    """Points that stand for a density, in a row for each panel."""

    pieces: Pieces  # that which holds each panel
    edges: np.ndarray  # [panel, 2]
    x: np.ndarray  # [panel, node], in the cell's coordinate
    g: np.ndarray
    log_masses: np.ndarray

    def take(self, which: np.ndarray) -> Rule:
        return Rule(self.pieces.take(which), *(field[which] for field in self[1:]))


class _OnPieces(Integrand):
    """exp(log_f(cell, x[panel, node])) on pieces, for each of their groups."""

    tolerance, most_panels, may_hide_peaks = TOLERANCE, MOST_PIECES, True

    def __init__(self, pieces: Pieces, is_lattice: bool, terms: Callable[..., Sequence[np.ndarray]]) -> None:
        """log_f is the sum of the `terms`."""
        self.cell, self.owner, self.ends = pieces.cell, pieces.group, pieces.ends.T
        self.is_lattice, self.terms = is_lattice, terms
        self.diverges = np.zeros((1, int(pieces.group.max()) + 1), bool)

    def values(self, segment: np.ndarray, x: np.ndarray) -> Values:
        first, *others = self.terms(self.cell[segment], x.T)
        log_f = np.fmax(sum(others, first), -np.inf)
        if others and log_f.max() > 100 * LARGEST_TILTED:
            raise NotConverged(ONLY_ROUNDING)
        return Values(log_f.T)

    def rounding(self, segment: np.ndarray, x: np.ndarray) -> np.ndarray:
        first, *others = np.abs(self.terms(self.cell[segment], x[:, None]))[..., 0]
        if others and (first > LARGEST_TILTED).any():
            raise NotConverged(ONLY_ROUNDING)
        return 12 * EPSILON * sum(others, first)


class Pushforward(ABC):
    """A batch of problems, each with a function g and some densities."""

    pieces: Pieces  # the whole range in order, grouped by problem
    owner: np.ndarray  # cell -> problem
    is_lattice: bool
    density_count: int
    accuracy: float  # of a probability, in relative terms
    noises: np.ndarray  # [cell, density]: the same in one cell, where a formula cancels more than its size shows
    resolution: float  # the rounding of g, where the mass is
    log_miss: float  # by which log densities may differ wrongly, where a written constant leaves a total not quite 1
    left_out: LeftOut

    def __init__(self, curves: Curves, domain: Domain, count: int, precision: Precision) -> None:
        self.curves, self.domain, self.count, self.precision = curves, domain, count, precision

    @abstractmethod
    def read(self, cell: np.ndarray, x: np.ndarray, curves: Sequence[int]) -> np.ndarray:
        """[curve, row, point], at x[row, point]. Curve 0 is g, and the others are log densities in x."""

    @abstractmethod
    def positions(self, pieces: Pieces) -> np.ndarray:
        """The variable at both ends of each piece."""

    @abstractmethod
    def is_atom(self, pieces: Pieces) -> np.ndarray:
        """Whether g takes each piece's values with positive probability."""

    @abstractmethod
    def _with_noise(self, cell: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """g and its rounding."""

    @abstractmethod
    def _crossings(self, cell: np.ndarray, ends: np.ndarray, level: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """[2, row]: going from ends[0] to ends[1], the last point with g <= level + margin * rounding, and the next."""

    @abstractmethod
    def _far_distances(self) -> np.ndarray:
        """Geometric steps out from the bulk, as far as the curves can be read."""

    def ends(self, pieces: Pieces) -> np.ndarray:
        """g at both ends of each piece."""
        return self.read(pieces.cell, pieces.ends, [0])[0]

    def is_exact(self, rule: Rule) -> np.ndarray:
        """Whether each panel's nodes hold all the values of g in it, so that dividing it gains nothing."""
        return np.diff(rule.edges)[:, 0] < ORDER if self.is_lattice else self.is_atom(rule.pieces)

    def cut(self, pieces: Pieces, levels: np.ndarray) -> Pieces:
        """The same range in order, grouped as BELOW, AT or ABOVE each problem's level."""
        g, noise = self._with_noise(pieces.cell, pieces.ends)
        level = levels[self.owner[pieces.cell], None]
        sides = AT + (g > level + noise).astype(int) - (g < level - noise)
        is_whole = sides[:, 0] == sides[:, 1]
        parts = [pieces._replace(group=sides[:, 0]).take(is_whole)]
        if is_whole.all():
            return parts[0]
        cell, level, sides = pieces.cell[~is_whole], level[~is_whole, 0], sides[~is_whole]
        ends = np.take_along_axis(pieces.ends[~is_whole], np.argsort(sides), 1).T  # in the order in which g rises
        least, most = sides.min(1), sides.max(1)
        # g passes level - rounding unless it starts above that, and level + rounding unless it ends below.
        margin, rows = np.nonzero([least == BELOW, most == ABOVE])
        before, after = np.stack([ends, ends])
        before[margin, rows], after[margin, rows] = self._crossings(
            cell[rows], ends[:, rows], level[rows], 2 * margin - 1
        )
        runs = (ends[0], before[0], least == BELOW), (after[0], before[1], True), (after[1], ends[1], most == ABOVE)
        for side, (first, last, exists) in zip((BELOW, AT, ABOVE), runs, strict=True):
            length = (last - first) * np.sign(ends[1] - ends[0])
            part = Pieces(cell, np.minimum(first, last), np.maximum(first, last), np.full(cell.shape, side))
            parts.append(part.take(exists & (length >= 0 if self.is_lattice else length > 0)))
        return Pieces.joined(parts).in_order()

    def binned(self, levels: np.ndarray) -> Pieces:
        """On the line, the whole range grouped by how many of these rising levels g exceeds."""
        g = self.ends(self.pieces)
        ends = np.take_along_axis(self.pieces.ends, np.argsort(g), 1).T  # in the order in which g rises
        first, last = np.searchsorted(levels, np.sort(g).T)
        source, place = repeats(last - first + 1)
        cell, group, (start, stop) = self.pieces.cell[source], first[source] + place, ends[:, source]
        (inner,) = np.nonzero(place)
        crossings = self._crossings(cell[inner], ends[:, source[inner]], levels[group[inner] - 1], 0 * inner)[0]
        start[inner] = stop[inner - 1] = crossings
        return Pieces(cell, np.minimum(start, stop), np.maximum(start, stop), group).take(start != stop)

    def _integrate(self, pieces: Pieces, density: int, tilt: float = 0.0) -> tuple[Sums, np.ndarray]:
        """The sums on each panel of the density times exp(tilt g), and each group's log total."""

        def terms(cell: np.ndarray, x: np.ndarray) -> Sequence[np.ndarray]:
            log_density, *g = self.read(cell, x, [1 + density, 0] if tilt else [1 + density])
            return [log_density, *(tilt * values for values in g)]

        integrand = _OnPieces(pieces, self.is_lattice, terms)
        found = refine(integrand, Panels(np.arange(len(pieces.cell)), integrand.ends, np.zeros(len(pieces.cell), bool)))
        log_scale, total, _, error = (row[0] for row in found.totals)
        if not (error <= (IRREGULAR + 1e3 * EPSILON * np.abs(log_scale)) * total).all():
            raise NotConverged("A density is too irregular to integrate.")
        return found.sums, log_scale + np.log(total)

    def log_masses(self, pieces: Pieces, density: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The log probability of each group, and its relative error."""
        if not pieces.cell.size:
            return np.full(groups, -np.inf), np.zeros(groups)
        sums, log_totals = self._integrate(pieces, density)
        cell, _, _, group = pieces.take(sums.segment)
        shares = np.nan_to_num(sums.total[0] * np.exp(sums.log_scale[0] - log_totals[group]), posinf=0)
        noise = np.bincount(group, shares * self.noises[cell, density], groups)
        return np.append(log_totals, np.full(groups - len(log_totals), -np.inf)), np.maximum(noise, self.accuracy)

    def rule(self, pieces: Pieces, density: int, tilt: float = 0.0) -> Rule:
        """Where each group's integral of the density times exp(tilt g) lies. The masses are those before tilting."""
        sums, log_totals = self._integrate(pieces, density, tilt)
        pieces = pieces.take(sums.segment)
        matters = sums.log_scale[0] + np.log(sums.total[0]) > log_totals[pieces.group] - NEGLIGIBLE
        return self._rule_on(pieces.take(matters), sums.edges[:, matters], density)

    def divided(self, rule: Rule, parts: np.ndarray, density: int) -> Rule:
        """With each panel in so many parts."""
        panels = divide(Panels(np.arange(len(parts)), rule.edges.T, np.zeros(len(parts), bool)), parts, self.is_lattice)
        points = np.flatnonzero(rule.edges[:, 0] == rule.edges[:, 1])  # a lone value has no parts, and stays
        pieces = rule.pieces.take(np.append(panels.segment, points))
        return self._rule_on(pieces, np.hstack([panels.edges, rule.edges[points].T]), density)

    def _rule_on(self, pieces: Pieces, edges: np.ndarray, density: int) -> Rule:
        if self.is_lattice and pieces.cell.size:  # the nodes and weights are those of a constant integrand
            flat = _OnPieces(pieces, True, lambda _, x: [np.zeros(x.shape)])
            sums, nodes = measure(flat, Panels(np.arange(len(pieces.cell)), edges, np.zeros(len(pieces.cell), bool)))
            pieces, edges = pieces.take(sums.segment), sums.edges
            x, weights = nodes.x.T, (nodes.mass * np.maximum(edges[1] - edges[0], 1)).T
        else:
            width = (edges[1] - edges[0])[:, None]
            x, weights = edges[0, :, None] + width * rule_of(ORDER).shares, width * rule_of(ORDER).weights
        g, log_density = self.read(pieces.cell, x, [0, 1 + density])
        return Rule(pieces, edges.T, x, g, log_density + np.log(weights))

    def least_left_out(self, density: int, side: int) -> np.ndarray:
        """The least that side * g may be at each point that was left out, or -inf where the density is 0."""
        values = self.left_out.values
        return np.where(values[1 + density] > -np.inf, side * values[0] - self._far_rounding(values), -np.inf)

    def _far_rounding(self, values: np.ndarray) -> np.ndarray:
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        return (FAR_ROUNDING + self.precision.accuracy) * (sizes.max(0) if self.precision.is_ratio else sizes[0])

    def log_left_out(self, density: int, side: int, levels: np.ndarray) -> float:
        """A bound on the mass that was left out, and at which side * g may exceed its problem's level."""
        owner, is_last, values = self.left_out
        is_beyond = self.least_left_out(density, side) > levels[owner]
        if not is_beyond.any():
            if self._is_bounded(density, side):
                return -np.inf
            is_beyond = is_last
        return float((values[1 + density, is_beyond] + BETWEEN_POINTS).max(initial=-self.precision.depth))

    @cached_property
    def _along_tails(self) -> np.ndarray:
        """The curves on the way out to each infinite end: [curve, path, point]."""
        knots = self.domain.knots(self.count)
        owner, end = np.nonzero(np.isinf(knots[:, [0, -1]]))
        starts, step = np.where(end, knots[owner, -2], knots[owner, 1]), np.ones(self.count)
        if self.domain.step is not None:
            step, origin = (np.broadcast_to(x, self.count) for x in (self.domain.step, self.domain.first_value()))
            starts = origin[owner] + step[owner] * np.rint((starts - origin[owner]) / step[owner])
        y = starts[:, None] + np.outer((2 * end - 1) * step[owner], self._far_distances())
        return read_curves(self.curves, y, owner[:, None]) if owner.size else np.empty((0, 0, 0))

    def _is_bounded(self, density: int, side: int) -> bool:
        """Whether side * g is seen to level off toward every infinite end, before rounding swamps it."""
        if self.domain.values is not None or not self._along_tails.size:
            return True
        values = self._along_tails
        g = np.where(np.isfinite(values[0] + values[1 + density]), side * values[0], np.nan)
        growth = supremum_growth(g, np.log(self._far_distances()), self._far_rounding(values))
        return bool((growth.verdict == Verdict.FINITE)[~np.isnan(g).all(1)].all())

    def _check_totals(self) -> None:
        """Every density must total 1, or some of its mass has been missed."""
        miss = np.abs([self.log_masses(self.pieces, k, self.count)[0] for k in range(self.density_count)]).max()
        if not miss < TOTAL_ERROR:
            raise NotConverged("Part of a density's mass could not be found, so the error rates can't be trusted.")
        self.log_miss = 2 * float(miss) if miss > self.accuracy else 0.0
        self.accuracy += float(miss)


class OnLine(Pushforward):
    """Its cells are the interpolant's panels, with a coordinate u from -1 to 1.

    `rounding` bounds the error of each log density, where its formula may cancel more than its size shows.
    """

    is_lattice = False

    def __init__(
        self, curves: Curves, domain: Domain, count: int, precision: Precision, rounding: Curves | None = None
    ) -> None:
        super().__init__(curves, domain, count, precision)
        self.fit, self.left_out = interpolate(curves, domain, count, precision)
        self.owner, self.rows = self.fit.segments.owner[self.fit.segment], self.fit.rows
        self.density_count = self.rows.shape[1] - 1
        self.rows[:, 1:, 0] += np.log(np.abs(self.fit.half))[:, None]
        self.noise, self.noises = self.fit.noise[:, 0], self.fit.noise[:, 1:]
        cells = np.arange(len(self.owner))
        whole = Pieces(cells, np.full(cells.shape, -1.0), np.ones(cells.shape), self.owner)
        at_nodes = _at_nodes(self.rows[:, 1:])
        masses = (np.exp(at_nodes) @ (2 * rule_of(ORDER).weights)).T
        if rounding is not None:
            bounds = read_curves(rounding, self.positions(whole), self.owner[:, None]).max(2).T
            self.noises = np.maximum(self.noises, np.where(np.isfinite(bounds), np.minimum(bounds, 1), 0))
        # The rounding that a logarithm's size explains goes with the logarithm, which is the caller's to judge.
        sizes = np.abs(at_nodes).max(2) + np.abs(self.fit.middle)[:, None]
        self.noises = np.where(self.noises > 100 * EPSILON * sizes, self.noises, 0)
        self.accuracy = 1e-13 + float(np.where(masses > 0, masses * self.fit.noise[:, 1:].T, 0).sum()) / count
        # Levels of a log ratio matter where the densities overlap, and it may be far larger where only one has mass.
        weights = np.cumsum((masses.min(0) if precision.is_ratio else masses.sum(0))[np.argsort(self.noise)])
        self.resolution = 4 * float(np.sort(self.noise)[np.searchsorted(weights, 0.9 * weights[-1])])
        is_level = np.abs(self.rows[:, 0, 1:]).sum(1) <= 2 * self.noise
        self.is_flat = np.isinf(self.rows[:, 0, 0])
        self._flatten_atoms(is_level, masses.max(0))
        self._whole = _at_nodes(self.rows).swapaxes(0, 1)
        self.pieces = self._monotone(whole, ~is_level)
        self._check_totals()

    def _flatten_atoms(self, is_level: np.ndarray, mass: np.ndarray) -> None:
        """Give one exact value to the panels of each stretch on which g is truly constant."""
        segments, segment, g = self.fit.segments, self.fit.segment, self.rows[:, 0]
        fills_segment = np.bincount(segment, ~is_level)[segment] == 0
        is_wide = segments.farthest[segment] > 1e6 * segments.nearest[segment]
        outer = self.fit.middle + np.abs(self.fit.half)
        # A pole packs much mass so close to its origin that any g is level there.
        is_at_pole = (
            outer < group_max(np.where(mass > 0.01, outer, -np.inf), segment, len(segments.owner))[segment] - 18
        )
        is_seed = is_level & (((mass > ATOM_MASS) & ~is_at_pole) | (fills_segment & is_wide))
        while (is_seed & ~self.is_flat).any():
            seeds = np.flatnonzero(is_seed & ~self.is_flat)
            seeds = seeds[np.argsort(mass[seeds] / self.noise[seeds])]
            chosen = np.full(self.count, -1)
            chosen[self.owner[seeds]] = seeds
            seed = chosen[self.owner]
            joins = is_level & ~self.is_flat & (seed >= 0)
            joins &= np.abs(g[:, 0] - g[seed, 0]) <= 2 * (self.noise + self.noise[seed])
            g[joins, 0], g[joins, 1:] = g[seed[joins], 0], 0
            self.is_flat |= joins
            noises = np.where(mass > ATOM_MASS, self.noise, 0)[chosen[chosen >= 0]]
            self.resolution = max(self.resolution, 2 * float(noises.max()))
        self.noise = np.where(self.is_flat, self.resolution, self.noise)

    def _monotone(self, whole: Pieces, is_sloped: np.ndarray) -> Pieces:
        """The panels, cut where g turns."""
        cells = np.flatnonzero(is_sloped)
        rows = chebyshev.derivative(self.rows[cells, 0])
        slope = chebyshev.evaluate(rows, np.broadcast_to(_SCAN, (len(cells), len(_SCAN))))
        row, place = np.nonzero(np.diff(slope > 0) & (np.abs(np.diff(slope)) > 50 * self.noise[cells, None]))
        turns = _roots(rows[row], np.zeros(len(row)), np.array([_SCAN[place], _SCAN[place + 1]]))
        cell, low = np.append(whole.cell, cells[row]), np.append(whole.low, turns)
        order = np.lexsort((low, cell))
        cell, low = cell[order], low[order]
        return Pieces(cell, low, np.append(np.where(np.diff(cell) == 0, low[1:], 1.0), 1.0), self.owner[cell])

    def read(self, cell: np.ndarray, x: np.ndarray, curves: Sequence[int]) -> np.ndarray:
        """Most rows are the nodes or the ends of a whole panel, whose values are kept."""
        is_whole = (x[:, 0] == -1) & (x[:, -1] == 1) & (x.shape[1] in (2, ORDER))
        found = np.empty((len(curves), *x.shape))
        if is_whole.any():
            points = slice(None, None, 1 if x.shape[1] == ORDER else ORDER - 1)
            found[:, is_whole] = [self._whole[curve, cell[is_whole], points] for curve in curves]
        if not is_whole.all():
            cell, x = cell[~is_whole], x[~is_whole]
            rows = np.concatenate([self.rows[cell, curve] for curve in curves])
            found[:, ~is_whole] = chebyshev.evaluate(rows, np.tile(x, (len(curves), 1))).reshape(len(curves), *x.shape)
        return found

    def positions(self, pieces: Pieces) -> np.ndarray:
        segments, segment = self.fit.segments, self.fit.segment[pieces.cell, None]
        x = self.fit.middle[pieces.cell, None] + self.fit.half[pieces.cell, None] * pieces.ends
        return segments.origin[segment] + segments.side[segment] * np.exp(x)

    def is_atom(self, pieces: Pieces) -> np.ndarray:
        return self.is_flat[pieces.cell]

    def _with_noise(self, cell: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.read(cell, x, [0])[0], self.noise[cell, None]

    def _crossings(self, cell: np.ndarray, ends: np.ndarray, level: np.ndarray, margin: np.ndarray) -> np.ndarray:
        return np.tile(_roots(self.rows[cell, 0], level + margin * self.noise[cell], ends), (2, 1))

    def _far_distances(self) -> np.ndarray:
        return np.geomspace(1e-20, FARTHEST, 171)


def _at_nodes(rows: np.ndarray) -> np.ndarray:
    """Polynomials at the rule's nodes. Only a constant term may be infinite."""
    return rows[..., :1] + rows[..., 1:] @ chebyshev_basis(rule_of(ORDER).nodes, rows.shape[-1]).T[1:]


def _roots(rows: np.ndarray, level: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Where each polynomial passes its level between its two ends."""
    rows, slopes = rows.copy(), chebyshev.derivative(rows)
    rows[:, 0] -= level

    def excess(u: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, slope = chebyshev.evaluate(np.concatenate([rows[which], slopes[which]]), np.tile(u, 2)[:, None]).reshape(
            2, -1
        )
        return value, slope

    values = chebyshev.evaluate(rows, ends.T).T
    roots = find_roots(excess, (ends[0], ends[1]), (values[0], values[1]), EPSILON)
    return np.clip(roots, ends.min(0), ends.max(0))


class OnLattice(Pushforward):
    """It has a cell for each problem. The coordinate counts lattice steps, or places in the table."""

    is_lattice = True

    def __init__(self, curves: Curves, domain: Domain, count: int, precision: Precision) -> None:
        super().__init__(curves, domain, count, precision)
        self.owner, self.octaves = np.arange(count), COSTLY_OCTAVES if precision.accuracy else len(_OFFSETS)
        self.table = None if domain.values is None else np.atleast_2d(np.asarray(domain.values, float))
        if self.table is None:
            pieces = self._first_runs()
        else:
            self.table = np.sort(np.broadcast_to(self.table, (count, self.table.shape[1])))
            cell, place = np.nonzero(np.diff(self.table, prepend=-np.inf) > 0)
            pieces = Pieces(cell, 1.0 * place, 1.0 * place, cell)
            self.left_out = LeftOut(cell[:0], cell[:0] > 0, self._read(cell[:1], np.zeros((1, 1)))[:, 0, :0])
        self.density_count = len(self.left_out.values) - 1
        self.floor = self._measured_noise(pieces)
        self.accuracy, self.noises = 1e-12 + precision.accuracy + self.floor, np.zeros((count, self.density_count))
        self.pieces = self._monotone(pieces)
        self._check_totals()

    def _first_runs(self) -> Pieces:
        """Runs that double in length away from each breakpoint, for as many octaves as it takes to pass the depth."""
        self.step = np.broadcast_to(np.asarray(self.domain.step, float), (self.count,))
        self.origin = np.broadcast_to(self.domain.first_value(), (self.count,))
        places = (self.domain.knots(self.count) - self.origin[:, None]) / self.step[:, None]
        places = np.clip(np.rint(places), -LAST_INTEGER, LAST_INTEGER)
        offsets, first, stop = _OFFSETS[: self.octaves], places[:, :1], places[:, -1:] + 1
        knots = (places[:, 1:-1, None] + np.concatenate([-offsets, [0], offsets])).reshape(self.count, -1)
        ends = [first, stop] if self.octaves >= len(_OFFSETS) else []
        knots = np.sort(np.clip(np.concatenate([knots, *ends], 1), first, stop))
        cell, place = np.nonzero(np.diff(knots) > 0)
        runs = Pieces(cell, knots[cell, place], knots[cell, place + 1] - 1, cell)
        values = self._read(runs.cell, _nodes(runs))
        weight = values[1:].max(0)
        is_kept = (weight.max(1) > -self.precision.depth) | (weight.max(1) > weight[:, [0, -1]].max(1))
        is_last = (runs.low == knots[cell, 0]) & (runs.low > first[cell, 0])
        is_last |= (runs.high + 1 == knots[cell, -1]) & (runs.high + 1 < stop[cell, 0])
        if (is_kept & is_last).any():
            self.octaves += COSTLY_OCTAVES
            return self._first_runs()
        self.left_out = LeftOut.of(values[:, ~is_kept], runs.cell[~is_kept], is_last[~is_kept])
        return _split_runs(runs.take(is_kept), 1)

    def _measured_noise(self, pieces: Pieces) -> float:
        """A formula in large counts may round far more than its value's size shows. A long smooth run reveals that."""
        runs = pieces.take(pieces.high - pieces.low >= ORDER)
        if not runs.cell.size:
            return 0.0
        g, log_density = self.read(runs.cell, _nodes(runs), [0, 1])
        last_coefficients = np.einsum("knp,pn->pk", rule_of(ORDER).on_lattices(runs.high - runs.low)[1][-2:], g)
        tails, top = 4 * np.abs(last_coefficients).sum(1), log_density.max(1)
        is_rounding = (tails < 1e-8) & (tails < 1e-9 * np.ptp(g, 1))
        return 4 * float(tails[is_rounding & (top > top.max() - 2000)].max(initial=0))

    def _monotone(self, pieces: Pieces) -> Pieces:
        """The runs, split until g only rises or only falls at their nodes, and no curve turns infinite among them."""
        done, bulk = [], []
        while pieces.cell.size:
            if pieces.cell.size > MOST_PIECES:
                raise NotConverged("The statistic is too irregular to follow over so many values.")
            values = self._read(pieces.cell, _nodes(pieces))
            steps, noise, weight = np.diff(values[0]), self._noise(values), values[1:].max(0)
            turns = (steps > 2 * noise[:, 1:]).any(1) & (steps < -2 * noise[:, 1:]).any(1)
            is_mixed = turns | np.diff(np.isfinite(values)).any((0, 2))
            done.append(pieces.take(~is_mixed & (weight > -np.inf).any(1)))
            bulk.append(noise[weight > group_max(weight.max(1), pieces.cell, self.count)[pieces.cell, None] - 10])
            pieces = _split_runs(pieces.take(is_mixed), ORDER)
        self.resolution = float(bulk[0].max(initial=0))
        return Pieces.joined(done).in_order()

    def _value(self, cell: np.ndarray, places: np.ndarray) -> np.ndarray:
        if self.table is not None:
            return self.table[cell[:, None], places.astype(int)]
        return self.origin[cell, None] + self.step[cell, None] * places

    def _read(self, cell: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Every curve. A place that repeats its neighbour isn't evaluated again."""
        is_new = np.diff(places, prepend=-np.inf) != 0
        owner = np.broadcast_to(cell[:, None], places.shape)
        values = read_curves(self.curves, self._value(cell, places)[is_new], owner[is_new])
        return values[:, np.cumsum(is_new).reshape(places.shape) - 1]

    def _noise(self, values: np.ndarray) -> np.ndarray:
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        size = sizes.max(0) + 10 if self.precision.is_ratio else sizes[0]
        return self.floor + (LATTICE_NOISE + self.precision.accuracy) * size

    def read(self, cell: np.ndarray, x: np.ndarray, curves: Sequence[int]) -> np.ndarray:
        return self._read(cell, x)[list(curves)]

    def positions(self, pieces: Pieces) -> np.ndarray:
        return self._value(pieces.cell, pieces.ends)

    def is_atom(self, pieces: Pieces) -> np.ndarray:
        return np.ones(len(pieces.cell), bool)

    def _with_noise(self, cell: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self._read(cell, x)
        return values[0], self._noise(values)

    def _crossings(self, cell: np.ndarray, ends: np.ndarray, level: np.ndarray, margin: np.ndarray) -> np.ndarray:
        def is_short(places: np.ndarray, rows: np.ndarray) -> np.ndarray:
            g, noise = (column[:, 0] for column in self._with_noise(cell[rows], places[:, None]))
            return np.where(margin[rows] > 0, g <= level[rows] + noise, g < level[rows] - noise)

        return np.array(find_boundaries(is_short, ends[0], ends[1], is_integer=True, sections=ORDER))

    def _far_distances(self) -> np.ndarray:
        return 2.0 ** np.arange(min(self.octaves, len(_OFFSETS)) + 4)


def _nodes(runs: Pieces) -> np.ndarray:
    """The rule's nodes on each run, or all its values."""
    steps = (runs.high - runs.low)[:, None]
    spread = np.rint(rule_of(ORDER).shares * steps)
    return runs.low[:, None] + np.where(steps < ORDER, np.minimum(np.arange(ORDER), steps), spread)


def _split_runs(runs: Pieces, parts: int) -> Pieces:
    """Each as at least so many disjoint runs. One too short for the rule must be short enough to list."""
    length = runs.high - runs.low + 1
    is_short = length <= (rule_of(ORDER).shortest_smooth + 1) * parts
    counts = np.minimum(np.where(is_short, np.maximum(parts, np.ceil(length / ORDER)), parts), length).astype(int)
    source, place = repeats(counts)
    cell, low, _, group = runs.take(source)
    size, extra = np.divmod(length[source], counts[source])
    start = low + place * size + np.minimum(place, extra)
    return Pieces(cell, start, start + size - (place >= extra), group)


def push_forward(
    curves: Curves, domain: Domain, count: int, precision: Precision, rounding: Curves | None = None
) -> Pushforward:
    if domain.is_discrete:
        return OnLattice(curves, domain, count, precision)
    return OnLine(curves, domain, count, precision, rounding)
