"""A formula's moments as an integrand for the panels: where its mass lies, and which moments exist."""

from __future__ import annotations

import numpy as np

from estcli.numerics.grouped import repeats, take
from estcli.numerics.growth import Verdict
from estcli.numerics.precision import EPSILON, TINY
from estcli.univariate.batch import Batch
from estcli.univariate.cells import Cells, Segments, is_narrow
from estcli.univariate.cutoffs import Cutoffs
from estcli.univariate.formula import MOST_ORIGINS
from estcli.univariate.mass_bounds import SPARE_DEPTH, MassBounds, first_panels, log_width
from estcli.univariate.panels import ORDER, Integrand, Nodes, Panels, Quadrature, Sums, Values, refine, rule_of
from estcli.univariate.partition import scan, subdivide
from estcli.univariate.spacing import neighbours
from estcli.univariate.tails import Remainders, diverges_at, false_edges, remainders

RULE = rule_of(ORDER)
_FALLING = -0.02  # mass that falls faster than this power of the distance needs no closer look if it is negligible
_WORK, _MOST_PANELS, _LEAST_PANELS = 6e8, 120_000, 150  # plain operations and panels, for one problem
_BATCH_PANELS = 2_000  # for each problem of a large batch
_ROUND_WORK = 2000  # what a round of the loop costs, in plain operations on one panel
_MOST_CORNERS = 32  # at which a panel that is being split is cut too


class Moments(Integrand):
    """exp(f) (x - centre)^k, for k up to `moments`. A second output of the formula gives its sign.

    Making one partitions the range until bounds show which cells matter, and judges the tails and poles.
    """

    has_origins = True

    def __init__(self, batch: Batch, moments: int, tolerance: float) -> None:
        segments, locations, cells, cutoffs = scan(batch)
        self.segments, self.owner, self.is_lattice = segments, segments.owner, batch.is_discrete
        self.ends = np.array([batch.low, batch.high])[:, segments.owner] - segments.origin
        self.tolerance, self.powers, self.most_panels = tolerance, np.arange(moments + 1)[:, None], _BATCH_PANELS
        if batch.is_thorough:
            self.most_panels = min(max(_WORK / ORDER / batch.formula.cost, _LEAST_PANELS), _MOST_PANELS)
            self.free_panels = _ROUND_WORK / batch.formula.cost

        bounds = MassBounds(segments, cells, self.powers, depth=SPARE_DEPTH - np.log(tolerance))
        beyond = remainders(segments, _weighty(cutoffs, bounds), self.powers)
        self.diverges = bounds.diverges = _diverges(cells, beyond, bounds)
        if MOST_ORIGINS < locations.breaks.shape[1] < self.most_panels and batch.is_thorough and not self.is_lattice:
            self.diverges |= diverges_at(batch, locations.breaks)
        subdivision = subdivide(segments, cells, bounds.is_open, locations)
        if len(subdivision.upper) > len(cells.segment):
            bounds.recentre(subdivision.cells)
        self.centre, self.is_proved, self.is_finished = bounds.centre, subdivision.is_proved, subdivision.is_finished
        self.beyond = beyond = take(beyond, ~self.diverges[0, segments.owner[beyond.segment]])
        self.underflows = _underflows(subdivision.cells, beyond, bounds)

        sampled = locations.thinned(batch)
        panels, self.left_out = first_panels(subdivision, bounds, sampled.turns, tolerance)
        self.panels = _up_to(segments, panels, beyond)
        # The kinks and breaks that were too many to sample.
        self.corners = [every for every, some in zip(locations[:2], sampled[:2], strict=True) if every is not some]
        self.corners = [] if batch.is_discrete else self.corners

    def integrate(self) -> Quadrature:
        """It cuts at every corner if it can afford to, since two that undo each other may lie between two nodes."""
        panels = self.panels
        for corners in self.corners if self.segments.batch.is_thorough else ():
            if corners.shape[1] < self.most_panels / 2:
                panels = cut_at_corners(self.segments, panels, corners, self.most_panels)
        return refine(self, panels, self._remainders() if len(self.beyond.segment) else None)

    def _lever(self, segment: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return self.segments.origin[segment] - self.centre[self.owner[segment]] + offset

    def values(self, segment: np.ndarray, x: np.ndarray) -> Values:
        log_f, *factor = self.segments.at(self.segments.batch.formula.values, segment, x)
        log_f, signs = np.where(log_f < np.inf, log_f, -np.inf), np.where(factor[0] < 0, -1, 1) if factor else None
        if len(self.powers) == 1:
            return Values(log_f, None, signs)
        lever = self._lever(segment, x)
        of_levers = np.ones((len(self.powers), *x.shape))
        of_levers[1] = np.sign(lever)
        log_levers = self.powers[:, None] * np.log(np.maximum(np.abs(lever), TINY))
        return Values(log_f, log_levers, of_levers if signs is None else of_levers * signs)

    def rounding(self, segment: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.segments.rounding(segment, x)

    def cut(self, panels: Panels) -> Panels:
        for corners in self.corners:
            panels = cut_at_corners(self.segments, panels, corners, _MOST_CORNERS)
        return panels

    def _remainders(self) -> tuple[Sums, Nodes]:
        """As panels of no width."""
        segment, is_outer, offset, _, log_size, error = self.beyond
        value, *factor = self.segments.at(self.segments.batch.formula.values, segment, offset)
        sign, lever = np.sign(factor[0]) if factor else np.ones(len(segment)), self._lever(segment, offset)
        # Toward a pole the lever hardly changes. In a tail it is the offset, but for the centre.
        log_size = log_size + self.powers * np.where(is_outer, 0, np.log(np.maximum(np.abs(lever), TINY)))
        error = np.fmin(error + self.powers * np.abs(np.where(is_outer, 1 - lever / offset, offset / lever)), 1)
        panels = Panels(segment, np.tile(offset, (2, 1)), np.zeros(len(segment), bool))
        log_scale, total = np.where(log_size < np.inf, log_size, -np.inf), sign * np.sign(lever) ** self.powers
        sums = Sums(
            *panels, log_scale, total, np.ones(error.shape), error, np.ones(len(segment)), np.zeros((4, len(segment)))
        )
        return sums, Nodes(np.tile(offset, (ORDER, 1)), np.tile(value, (ORDER, 1)), RULE.weights[:, None] * sign)


def _weighty(cutoffs: Cutoffs, bounds: MassBounds) -> Cutoffs:
    """Those beyond which there may be mass that counts. The last samples of an oscillation may fall by chance."""
    log_mass = cutoffs.value + np.log(np.abs(cutoffs.offset)) + bounds.levers(cutoffs.segment, cutoffs.offset)
    is_falling = cutoffs.growth + np.where(cutoffs.is_outer, 1 + bounds.powers[-1], -1) < _FALLING
    is_falling &= ~(cutoffs.is_outer & bounds.segments.batch.formula.is_periodic)
    is_light = bounds.shortfall(cutoffs.segment, log_mass - np.log(-_FALLING)) > bounds.depth
    return take(cutoffs, ~(is_falling & is_light))


def _diverges(cells: Cells, beyond: Remainders, bounds: MassBounds) -> np.ndarray:
    found = np.zeros(bounds.diverges.shape, bool)
    power, end = (beyond.verdict == Verdict.INFINITE).nonzero()
    found[power, bounds.segments.owner[beyond.segment[end]]] = True
    if (cells.value == np.inf).any():
        found[0] |= _is_infinite_somewhere(cells, bounds)
    return np.logical_or.accumulate(found)


def _is_infinite_somewhere(cells: Cells, bounds: MassBounds) -> np.ndarray:
    """Whether f is inf on a stretch. One that begins where the mass has run out is only an overflow."""
    segments, is_infinite = bounds.segments, (cells.value == np.inf) & ~is_narrow(bounds.segments, cells.offset)
    owner, count = segments.owner[cells.segment], segments.batch.count
    beside = np.where(is_infinite[0], cells.value[1], cells.value[0]) + log_width(cells)
    is_border = (is_infinite[0] != is_infinite[1]) & (beside > -np.inf)
    is_light = is_border & (beside < bounds.floor[0, owner] - bounds.depth)
    infinite, light, borders = (np.bincount(owner, x, count) for x in (is_infinite.any(0), is_light, is_border))
    return (infinite > 0) & ((light == 0) | (light < borders))


def _underflows(cells: Cells, beyond: Remainders, bounds: MassBounds) -> np.ndarray:
    """For each problem, whether mass that matters runs into a place where the formula is lost."""
    segments, least = bounds.segments, bounds.floor[0] - SPARE_DEPTH
    owner = segments.owner[beyond.segment]
    is_unknown = (beyond.verdict[0] == Verdict.UNDECIDED) & (beyond.log_size[0] > least[owner])
    found = np.bincount(owner, is_unknown & (not segments.batch.formula.is_periodic), len(least)) > 0
    if len(segments.batch.formula.outputs) > 1:  # a factor may well cancel to 0
        return found
    return found | false_edges(segments, cells, least, is_mass=True)


def _up_to(segments: Segments, panels: Panels, beyond: Remainders) -> Panels:
    """Without what the remainders cover."""
    if not len(beyond.segment):
        return panels
    limits = np.tile([[-np.inf], [np.inf]], len(segments.owner))
    limits[(beyond.is_outer == (beyond.offset > 0)).astype(int), beyond.segment] = beyond.offset
    edges = np.clip(panels.edges, *limits[:, panels.segment])
    return take(panels._replace(edges=edges), edges[1] > edges[0])


def cut_at_corners(segments: Segments, panels: Panels, corners: np.ndarray, most: float) -> Panels:
    """Kinks or breaks that were too many to sample become edges, in a panel that holds at most so many."""
    keys = (np.arange(len(corners))[:, None] + 1j * corners)[~np.isnan(corners)]
    origin = segments.origin[panels.segment]
    ends = segments.owner[panels.segment] + 1j * (origin + panels.edges)
    first, stop = np.searchsorted(keys, ends[0], "right"), np.searchsorted(keys, ends[1], "left")
    inside = np.where(stop - first <= most, np.maximum(stop - first, 0), 0)
    source, number = repeats(inside + 2)
    a, b = panels.edges[:, source]
    corner = np.clip(keys.imag.take(first[source] + number - 1, mode="clip") - origin[source], a, b)
    offset = np.where(number == 0, a, np.where(number > inside[source], b, corner))
    places = neighbours(source, offset)
    source, edges = source[places[0]], offset[places]
    # The nodes at a break's two sides must each see their own side of it.
    edges += np.abs(edges) * EPSILON * np.array([[2], [-2]]) * (inside[source] > 0)
    return take(Panels(panels.segment[source], edges, panels.is_logarithmic[source]), edges[1] > edges[0])
