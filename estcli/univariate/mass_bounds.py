"""Which cells hold mass that matters, and the first panels that cover them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max, take
from estcli.numerics.precision import HUGE, SLACK, TINY
from estcli.univariate.cells import Cells, Segments, is_narrow
from estcli.univariate.enclosure import Enclosure
from estcli.univariate.panels import Panels, divide
from estcli.univariate.partition import Subdivision
from estcli.univariate.spacing import is_wide

SPARE_DEPTH = 10.0  # in log mass below the tolerance, since e^10 cells may be left out
_HIDDEN = 1.0  # how far f may rise inside a cell, above both its edges
_DIP = 3.0  # and how far it may both fall and rise there
_SMALL_DIP = 0.02  # less, where there may be peaks that no breakpoint shows
_HIDDEN_MASS = 1e-9  # of the heaviest cell's: what a shallower bump may then hold
_MANY_SCALES = 1e6
_CROWDED = 2000  # cells of one problem, in one round
# What one panel resolves to full accuracy: a change in the root of f's depth, or in the log of the distance.
_ROOT_DEPTH, _LOG_SPAN = 2.2, 2.2
# These only guess how many panels are needed. A wrong guess costs a round of splitting, and no accuracy.
_FULL_ACCURACY = 1.4e-11  # the tolerance to which those two belong
_LIGHT_COST, _MOST_COST = 0.3, 40  # panels for one cell: if it is negligible by its edges, and at most
_STRETCH = 0.4  # of a panel's worth, that the last one takes on too
_NEAR_ORIGIN = 1e-12  # in units: f that is known from here on needs no logarithm for being level with its origin
_SLIGHT_RISE = 1e-12
_DEEPEST = 1e3  # a cell with an edge at -inf counts as having it this far below the other


def _log_least(cells: Cells) -> np.ndarray:
    least = np.minimum(*cells.value)
    return np.where(least < np.inf, least, -np.inf)


def log_width(cells: Cells) -> np.ndarray:
    return np.log(cells.offset[1] - cells.offset[0])


def _skips_mass(cells: Cells) -> np.ndarray:
    """Whether a cell spans many scales, and the mass at each scale grows at its near edge but not at its far one."""
    a, b = cells.offset
    grows = cells.slope * cells.offset > -1
    runs_up, runs_down = (a > 0) & (b > _MANY_SCALES * a), (b < 0) & (a < _MANY_SCALES * b)
    return (runs_up & (grows[0] > grows[1])) | (runs_down & (grows[1] > grows[0]))


class MassBounds:
    """Bounds on the mass of cells, against the most that any one cell is known to hold: the floor.

    Arrays have a row for each power k of x - centre. What is `depth` below the floor in every row is negligible.
    """

    def __init__(self, segments: Segments, cells: Cells, powers: np.ndarray, depth: float) -> None:
        self.segments, self.powers, self.depth = segments, powers, depth
        self.diverges = np.zeros((len(powers), segments.batch.count), bool)
        self.recentre(cells)

    def recentre(self, cells: Cells) -> None:
        """Moments are taken about the heaviest cell, so that little cancels."""
        segments, owner = self.segments, self.segments.owner[cells.segment]
        self.centre = np.zeros(segments.batch.count)
        log_mass = np.fmax(_log_least(cells), np.fmax(*cells.value) - _DEEPEST) + log_width(cells)
        log_mass[log_mass == np.inf] = -np.inf
        heaviest = (log_mass == group_max(log_mass, owner, segments.batch.count)[owner]).nonzero()[0]
        higher = (cells.value[1, heaviest] > cells.value[0, heaviest]).astype(int)
        self.centre[owner[heaviest]] = segments.origin[cells.segment[heaviest]] + cells.offset[higher, heaviest]
        self.floor = np.full(self.diverges.shape, -np.inf)
        self.learn(cells)

    def levers(self, segment: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """log |x - centre|^k, at the further of any pair of edges."""
        if len(self.powers) == 1:
            return np.zeros((1, len(segment)))
        lever = np.abs(self.segments.origin[segment] - self.centre[self.segments.owner[segment]] + offset)
        return self.powers * np.log(np.maximum(lever if lever.ndim == 1 else np.maximum(*lever), TINY))

    def learn(self, cells: Cells) -> np.ndarray:
        """Raise the floor by what these cells hold, and give the log of their width times their levers."""
        log_size = log_width(cells) + self.levers(cells.segment, cells.offset)
        for floor, log_mass in zip(self.floor, log_size + _log_least(cells), strict=True):
            np.fmax.at(floor, self.segments.owner[cells.segment], log_mass)
        return log_size

    def shortfall(self, segment: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
        """How far below the floor this is, in the moment to which it matters most."""
        floor = np.where(self.diverges, np.inf, self.floor)[: len(log_mass), self.segments.owner[segment]]
        return np.fmin.reduce(floor - log_mass, 0, initial=np.inf)

    def is_open(self, cells: Cells, known: Enclosure, upper: np.ndarray) -> np.ndarray:
        """Whether a cell may hide a peak that matters: above both its edges, or beyond a dip from the higher one."""
        log_mass = upper + self.learn(cells)
        edge = np.fmax(np.fmax(*cells.value), -HUGE)
        rounding = 4 * SLACK * np.abs(edge)
        may_rise = (upper > edge + _HIDDEN + rounding) | _skips_mass(cells)
        may_rise &= self.shortfall(cells.segment, log_mass) < self.depth
        return may_rise | self._may_dip(cells, known, upper - known.lower(cells), log_mass, rounding)

    def _may_dip(
        self, cells: Cells, known: Enclosure, contrast: np.ndarray, log_mass: np.ndarray, rounding: np.ndarray
    ) -> np.ndarray:
        """A heavy tail may have dips without end. Its light and shallow ones are left to the panels, which see them."""
        batch = self.segments.batch
        dip = np.minimum(np.minimum(known.rise, known.fall), contrast)
        shortfall = self.shortfall(cells.segment, log_mass[:2])
        # A factor with no bounds adds nothing to the slope, so each of its changes looks like a small dip.
        has_whole_slope = batch.formula.has_bounds or len(batch.formula.outputs) == 1
        least = rounding + (_SMALL_DIP if batch.seeks_ripples and has_whole_slope else _DIP)
        may_dip = (dip > least) & (shortfall < self.depth - SPARE_DEPTH)
        if len(may_dip) > _CROWDED * batch.count:
            may_dip &= (shortfall < SPARE_DEPTH) | (contrast > _DIP)
        elif batch.seeks_ripples and batch.formula.has_bounds:
            may_dip |= (dip > rounding) & (np.log(dip) - shortfall > np.log(_HIDDEN_MASS))
        return may_dip


class LeftOut(NamedTuple):
    """The cells that no panel covers."""

    segment: np.ndarray
    edges: np.ndarray
    log_mass: np.ndarray  # a bound, for each k
    is_point: np.ndarray


def first_panels(
    subdivision: Subdivision, bounds: MassBounds, turns: np.ndarray, tolerance: float
) -> tuple[Panels, LeftOut]:
    """Neighbouring cells that matter, gathered into about as much as one panel resolves."""
    segments, cells = bounds.segments, subdivision.cells
    log_mass = subdivision.upper + bounds.learn(cells)
    is_point, is_plain = is_narrow(segments, cells.offset), _is_level_with_origin(segments, cells)
    matters = (bounds.shortfall(cells.segment, log_mass) < bounds.depth) & (segments.batch.is_discrete | ~is_point)
    is_plain &= np.bincount(cells.segment, matters & is_plain, len(segments.owner))[cells.segment] > 0
    matters |= is_plain & ~is_point
    cost = np.where(matters, _cost(cells, bounds, is_plain) * (np.log(tolerance) / np.log(_FULL_ACCURACY)) ** 0.75, 0)

    # Panels have nodes at their ends, so one that starts at a turn sees a bump there however narrow it is.
    is_start = _starts_at_spike(cells) | _starts_at_turn(segments, cells, turns)
    if segments.batch.seeks_ripples:
        is_start |= _starts_at_extreme(cells)
    is_start[1:] |= (cells.segment[1:] != cells.segment[:-1]) | ~matters[:-1] | is_point[1:] | is_point[:-1]
    left_out = take(LeftOut(cells.segment, cells.offset, log_mass, is_point), ~matters)
    return _gathered(segments, cells, matters, is_plain, is_start, cost), left_out


def _cost(cells: Cells, bounds: MassBounds, is_plain: np.ndarray) -> np.ndarray:
    """The panels that each cell is likely to need. Light cells need less accuracy, and so fewer."""
    segments, owner = bounds.segments, bounds.segments.owner[cells.segment]
    log_distance, value = np.log(np.abs(cells.offset)), np.where(cells.value < np.inf, cells.value, -np.inf)
    log_mass = np.maximum(*(value + np.where(is_wide(cells.offset), log_distance, log_distance.mean(0))))
    shortfall = bounds.shortfall(cells.segment, log_mass + bounds.levers(cells.segment, cells.offset))
    # The square root of the depth below the top is in proportion to the distance from a normal peak.
    higher = np.maximum(*value)
    top = group_max(higher, owner, segments.batch.count)[owner]
    roots = np.sqrt(np.minimum(top - value, top - higher + bounds.depth))
    span = np.where(is_plain, 0, np.abs(log_distance[1] - log_distance[0])) / _LOG_SPAN
    span = (
        2 * span
        if segments.batch.is_discrete
        else span / (1 + np.minimum(np.maximum(shortfall, 0), bounds.depth) / SPARE_DEPTH)
    )
    cost = np.fmax(np.abs(roots[1] - roots[0]) / _ROOT_DEPTH, span)
    return np.minimum(cost, np.where((shortfall > bounds.depth) & ~is_plain, _LIGHT_COST, _MOST_COST))


def _starts_at_turn(segments: Segments, cells: Cells, turns: np.ndarray) -> np.ndarray:
    offsets = turns[segments.owner] - segments.origin[:, None]
    return (
        cells.offset[0, :, None] == (np.rint(offsets) if segments.batch.is_discrete else offsets)[cells.segment]
    ).any(1)


def _is_level_with_origin(segments: Segments, cells: Cells) -> np.ndarray:
    """The cells next to an origin, for as long as f stays near its value there. They need no logarithm."""
    is_down = segments.length[cells.segment] < 0
    number = np.arange(len(is_down))
    outward = np.where(is_down, -number, number) + 0.0
    is_inside = (cells.offset != 0).all(0) | segments.batch.is_discrete
    nearest = -group_max(np.where(is_inside, -outward, -np.inf), cells.segment, len(segments.owner))
    start = np.abs(np.where(np.isfinite(nearest), nearest, 0)).astype(int)[cells.segment]
    inner = is_down.astype(int)
    is_apart = ~(np.abs(cells.value[1 - inner, number] - cells.value[inner, start]) < 2)
    is_apart |= np.abs(cells.offset[1 - inner, number]) > 4 * segments.unit[cells.segment]
    is_apart |= np.abs(cells.offset[inner, start]) > _NEAR_ORIGIN * segments.unit[cells.segment]
    first_apart = -group_max(np.where(is_apart & is_inside, -outward, -np.inf), cells.segment, len(segments.owner))
    return is_inside & (outward < first_apart[cells.segment])


def _starts_at_extreme(cells: Cells) -> np.ndarray:
    """Whether f stops rising, or stops falling, at each cell's left edge."""
    rise = cells.value[1] - cells.value[0]
    direction = np.where(np.abs(rise) > _SLIGHT_RISE * (1 + np.abs(cells.value[0])), np.sign(rise), 0)
    return np.append(True, direction[1:] != direction[:-1])[: len(rise)]


def _starts_at_spike(cells: Cells) -> np.ndarray:
    """Whether each cell's left edge stands above its neighbours by more than its own slope explains."""
    rise, width = cells.value[1] - cells.value[0], cells.offset[1] - cells.offset[0]
    explained = np.abs(cells.slope[0, 1:]) * np.minimum(width[1:], width[:-1])
    return np.append(True, explained < np.minimum(rise[:-1], -rise[1:]) / 2)[: len(rise)]


def _gathered(
    segments: Segments, cells: Cells, matters: np.ndarray, is_plain: np.ndarray, is_start: np.ndarray, cost: np.ndarray
) -> Panels:
    """A panel ends before each start, and wherever another panel's worth of cost has been spent."""
    total = np.cumsum(cost)
    is_start[1:] |= is_plain[1:] != is_plain[:-1]
    before = total - cost
    since = total - cost / 2 - np.maximum.accumulate(np.where(is_start, before, 0))
    is_start[1:] |= np.floor(since[1:]) != np.floor(since[:-1])
    is_stop = np.append(is_start[1:] | ~matters[1:], True)[: len(cost)]
    first, last = (is_start & matters).nonzero()[0], (is_stop & matters).nonzero()[0]
    edges = np.array([cells.offset[0, first], cells.offset[1, last]])
    is_logarithmic = is_wide(edges) & ~is_plain[first]
    counts = np.maximum(np.ceil(total[last] - before[first] - _STRETCH), 1).astype(int)
    return divide(Panels(cells.segment[first], edges, is_logarithmic), counts, segments.batch.is_discrete)
