"""The questions that are put to the pieces on which g is monotone, whether Y is continuous or discrete."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.numerics.grouped import repeats
from estcli.numerics.growth import Verdict, supremum_growth
from estcli.numerics.precision import EPSILON
from estcli.univariate.interpolant import Curves, Domain, LeftOut, Precision, read_curves
from estcli.univariate.panels import ORDER, Integrand, Panels, Sums, Values, divide, measure, refine, rule_of

BELOW, AT, ABOVE = 0, 1, 2
TOLERANCE = 1e-11  # on a panel's last coefficients: one that is left unresolved then holds no more than rounding does
IRREGULAR = 1e-6  # a relative error that the rule's own tolerance and rounding don't explain
NEGLIGIBLE = 45.0  # a panel this far below its group's total, in log mass, is dropped from a rule
TOTAL_ERROR = 2e-6  # by which a density may miss a total of 1
MOST_PIECES = 400_000
BETWEEN_POINTS = 3.0  # the log of what may lie between the points left out, over the largest of them
FAR_ROUNDING = 1e-13  # of g beside the sizes that it is made of, far out where nothing has measured it
LARGEST_TILTED = 1e11  # a log density that a tilt may cancel, and leave five digits of
ONLY_ROUNDING = "A tilt makes the logarithms so large that only their rounding is left."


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
