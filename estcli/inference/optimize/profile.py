"""Profile-likelihood intervals: the range of each quantity where the target is above a level.

An end is where the profile of a quantity h, or of -h, falls to the level. In a region that is nearly an ellipsoid,
steps with the peak's own Hessian reach it (Venzon and Moolgavkar, 1988). Otherwise the profile is traced outward.
The maximum of f - k (h - t)^2 / 2 lies on it, and it falls there at the rate k (t - h), so each climb gives a point
and a slope for Newton's method. The unknowns are then in unconstrained coordinates and h is a log or a logit, in which
a region that spans many decades is nearly straight. At a corner, each climb follows the interior-point path.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import chain, divide, log, square, where
from estcli.graph.arrays import concatenate, sum_to
from estcli.graph.expr import Expr, constant, fresh_variable, walk
from estcli.graph.program import Program
from estcli.inference.optimize.ascent import LONGEST_LOG_STEP, NO_INFORMATION
from estcli.inference.optimize.discrete import FARTHEST, FEW_AXES, Axis
from estcli.inference.optimize.interior_point import relaxed
from estcli.inference.optimize.maxima import Outcome, Peak, distinct
from estcli.inference.optimize.search import Search
from estcli.inference.optimize.surface import Surface
from estcli.inference.transforms import Transform, compress_tails, unconstrain
from estcli.numerics.growth import Verdict, supremum_growth
from estcli.numerics.newton import climb
from estcli.numerics.roots import find_roots

MOST_STEPS = 40
TOLERANCE = 1e-9  # in the log likelihood
REACHED = 1e-7  # the gain that a climb may leave. Along a ridge it never falls as far as on a peak
CLEARLY_INSIDE = 0.01  # an excess that shows a point to be inside, however far its climb could go on
STIFFNESS = 1e3  # k, over the curvature that the profile is expected to have
FARTHEST_LOG = 250.0  # past this, the squares of the unknowns overflow
PLAIN, INTERIOR = (0.0,), (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)  # the barrier's weights, in each climb
SLOW_WORK = 3e7  # ends times the cost of a Hessian, past which no profile is traced
CONTRACTION = 0.7  # of each chord step to the last, with which 30 of them may still converge
MOST_DIVISORS = 64
TOUCHING = 1e-2  # standard errors from an end: five steps of 1 in the logarithm would not get clear of it


def profile_intervals(search: Search, ends_around: Callable[[Peak], np.ndarray], level: float) -> np.ndarray:
    """[entry, 2] over every peak above the level. The highest one's ends must be known; others only widen them."""
    is_settled = search.survey(next(x.value for x in search.peaks if x.outcome < Outcome.UNBOUNDED) - level)
    region, lattice = _Region(search, ends_around, level), search.starts.lattice
    for place, axis in zip(lattice.places, lattice.axes, strict=True):
        if len(lattice.axes) <= FEW_AXES:
            region.extend_along(place, axis)
    is_known = is_settled & ~np.isnan(region.heights[0])
    return np.where(is_known, np.fmax.reduce(region.heights), np.nan).reshape(2, -1).T * [-1, 1]


class _Region:
    """The peaks above the level, the highest first, and around each the greatest of minus each entry and of each."""

    def __init__(self, search: Search, ends_around: Callable[[Peak], np.ndarray], level: float) -> None:
        self.search, self.ends_around, self.level = search, ends_around, level
        self.points: list[np.ndarray] = []
        self.heights: list[np.ndarray] = []
        self._add(distinct(search.orderings([peak for peak in search.peaks if self._is_inside(peak)])))

    def extend_along(self, place: int, axis: Axis) -> None:
        """Among discrete values that were too many to try: out to the farthest, then to the best for each end."""
        first, finish = axis.index(self.points[0][place]), self.search.finisher.finish
        for side in (-1, 1):
            point = max(self.points, key=lambda point: side * point[place])
            while True:
                values = axis.around(point[None, place])[0]
                inside = self._moved(point, place, values[side * values > side * point[place]])
                if not len(inside):
                    break
                point = inside[(side * inside[:, place]).argmax()]
                self._add([finish(point)])
        indices = axis.index(np.array(self.points)[:, place])
        step = min(np.ptp(indices), 4 * abs(first)) if self.search.objective.size else 0
        while step > 1:
            step = np.ceil(step / 2)
            for row in np.unique(np.nan_to_num(self.heights, nan=-np.inf).argmax(0)):
                values = axis.value(axis.index(self.points[row][place]) + np.array([-step, step]))
                values = np.setdiff1d(values, np.array(self.points)[:, place])
                self._add([finish(point) for point in self._moved(self.points[row], place, values)])

    def _is_inside(self, peak: Peak) -> bool:
        return peak.outcome < Outcome.UNBOUNDED and peak.value > self.level

    def _add(self, peaks: list[Peak]) -> None:
        lattice = self.search.starts.lattice
        for peak in filter(self._is_inside, peaks):
            ends = self.ends_around(peak)
            for place, axis in zip(lattice.places, lattice.axes, strict=True):
                ends[place] *= np.where(np.abs(axis.index(ends[place])) >= FARTHEST, np.inf, 1)
            self.points.append(peak.point)
            self.heights.append((ends * [-1, 1]).T.ravel())

    def _moved(self, point: np.ndarray, place: int, values: np.ndarray) -> np.ndarray:
        """The point with each of these values and the continuous unknowns fitted again, if it is above the level."""
        trials = np.tile(point, (values.size, 1))
        trials[:, place] = values
        ends = self.search.finisher.ascent.climb(self.search.starts.admitted(trials))
        return ends.points[ends.values > self.level]


class _Traced(NamedTuple):
    """A point of each profile."""

    x: np.ndarray
    start: np.ndarray  # for the next climb: x, or where its interior-point path began
    h: np.ndarray
    excess: np.ndarray  # over the level
    rate: np.ndarray  # of its fall
    is_reached: np.ndarray  # whether its climb converged, without which the rate is only rough

    def updated(self, is_new: np.ndarray, new: _Traced) -> _Traced:
        return _Traced(*(np.where(is_new, field.T, old.T).T for field, old in zip(new, self, strict=True)))


class Profile:
    """Of a list of quantities. A goal is a row of weights for them, with one entry of -1 or 1, to be maximised."""

    def __init__(self, search: Search, quantities: Expr, level: float) -> None:
        self.search, self.objective, self.quantities, self.level = search, search.objective, quantities, level
        layout = self.objective.layout
        ((self.least, self.most),) = Program(quantities).bounds(*map(layout.split, self.objective.box))
        self.goals = np.concatenate([-np.eye(quantities.size), np.eye(quantities.size)])
        self._weights = fresh_variable(quantities.shape)
        self._goal = self.objective.compiled(sum_to(chain(self._weights, quantities), ()), [self._weights])
        self._quantities = Program(quantities, over=layout.symbols)
        divisors = [node.args[1] for node in walk([quantities]) if node.op is divide and node.args[1].names]
        self._divisors = Program(concatenate([constant(1), *divisors]), over=layout.symbols)
        self._tethered: dict[Sequence[float], Surface] = {}

    def ends_around(self, peak: Peak, is_wanted: np.ndarray) -> np.ndarray:
        """[entry, 2], with the discrete unknowns held. NaN where an end wasn't reached, or isn't wanted."""
        objective, heights = self.objective, self._heights(peak.point[None])[0]
        if objective.size:
            heights = self._searched(peak, np.where(np.tile(is_wanted, 2), heights, np.nan))
        return np.clip(heights.reshape(2, -1).T * [-1, 1], self.least[:, None], self.most[:, None])

    def _searched(self, peak: Peak, heights: np.ndarray) -> np.ndarray:
        objective, x = self.objective, np.tile(peak.point[self.objective.places], (len(self.goals), 1))
        given = np.column_stack([np.tile(peak.point[objective.fixed_places], (len(x), 1)), self.goals])
        slopes, nearby = (self._goal.gradient(at, given) for at in (x, x + 1e-3 * objective.scale))
        rows = np.flatnonzero(((slopes != 0) | (nearby != 0)).any(1) & np.isfinite(heights))
        heights[rows], visited = np.nan, [peak.point[None]]
        is_regular = peak.outcome == Outcome.ATTAINED and not peak.has_no_se[objective.places].any()
        if is_regular:
            heights[rows], points = self._by_chords(peak, given[rows])
            visited.append(points)
        has_corner = objective.kinks or (peak.outcome == Outcome.ATTAINED and not is_regular)
        schedules = [INTERIOR, PLAIN] if has_corner else [PLAIN, INTERIOR] if objective.has_walls else [PLAIN]
        for weights in schedules:
            rows = rows[np.isnan(heights[rows])]
            if 0 < rows.size * objective.surface.width * objective.size <= SLOW_WORK:
                heights[rows], points = self._by_tracing(
                    peak, self.goals[rows], self._units(peak, slopes[rows]), weights
                )
                visited.append(points)
        # A quantity that moves in steps has no slope to follow, but shows its range at the ends of the others.
        inside = np.concatenate(visited)
        heights = np.where(np.isnan(heights), np.nan, np.fmax(heights, np.fmax.reduce(self._heights(inside))))
        return np.where(self._has_pole(inside), np.inf, heights)

    def _heights(self, points: np.ndarray) -> np.ndarray:
        (values,) = self._quantities(self.objective.layout.split(points))
        return np.concatenate([-values, values], -1)

    def _by_chords(self, peak: Peak, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step goes to the end of the quadratic model. Gives the heights, and the points that were reached."""
        objective, places, f = self.objective, self.objective.places, self.objective.surface
        root, fixed, x = (
            peak.root[places],
            peak.point[objective.fixed_places],
            np.tile(peak.inside[places], (len(given), 1)),
        )
        tolerance = 1e-10 + 10 * peak.noise + 4 * (peak.error / peak.se)[places].max()
        rows, lengths = np.arange(len(given)), np.full(len(given), np.inf)
        for _ in range(30):
            if not rows.size:
                break
            slope, direction = f.gradient(x[rows], fixed) @ root, self._goal.gradient(x[rows], given[rows]) @ root
            radius = np.sqrt(2 * (f.value(x[rows], fixed) - self.level) + np.square(slope).sum(1))
            step = slope + direction * (radius / np.linalg.norm(direction, axis=1))[:, None]
            x[rows] += step @ root.T
            before, lengths[rows] = lengths[rows], np.linalg.norm(step, axis=1)
            rows = rows[(tolerance <= lengths[rows]) & (lengths[rows] < CONTRACTION * before)]
        is_reached = lengths < tolerance
        return np.where(is_reached, self._goal.value(x, given), np.nan), objective.lifted(x[is_reached], peak.point)

    def _units(self, peak: Peak, slopes: np.ndarray) -> np.ndarray:
        """Roughly the standard error of each goal, as if the unknowns were uncorrelated."""
        places, scale = self.objective.places, self.objective.scale
        spread = np.where(peak.has_no_se[places], scale / self.objective.draw_count**0.5, peak.se[places])
        units = np.linalg.norm(slopes * np.minimum(spread, scale + np.abs(peak.point[places])), axis=1)
        return np.where((units > 0) & (units < np.inf), units, 1)

    @cached_property
    def _transform(self) -> Transform:
        """Far out every coordinate is a logarithm, so that a ridge along a power law is straight."""
        objective, free = self.objective, unconstrain(self.objective.continuous)
        peak = next(peak for peak in self.search.peaks if peak.outcome < Outcome.UNBOUNDED)
        sizes = np.where(peak.has_no_se, objective.scales.typical, peak.se) + np.abs(peak.point)
        return free.then(compress_tails(free.coordinates, np.where(free.is_log, np.inf, 3 * sizes[objective.places])))

    def _enter(self, points: np.ndarray) -> np.ndarray:
        return self.objective.to_coordinates(self._transform, points)

    def _leave(self, coordinates: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self.objective.to_points(self._transform, coordinates, points)

    @cached_property
    def _h(self) -> Expr:
        """The goal, as a log or a logit if the quantity's range has ends."""
        has_low, has_high, x = constant(np.isfinite(self.least)), constant(np.isfinite(self.most)), self.quantities
        logit = log(where(has_low, x - self.least, 1)) - log(where(has_high, self.most - x, 1))
        return sum_to(chain(self._weights, where(has_low + has_high, logit, x)), ())

    @cached_property
    def _measures(self) -> Program:
        return Program(self._h, sum_to(chain(self._weights, self.quantities), ()), self.objective.constrained)

    def _measured(self, x: np.ndarray, points: np.ndarray, goals: np.ndarray) -> list[np.ndarray]:
        """h, the goal and the objective, at unconstrained coordinates."""
        return self._measures(self.objective.layout.split(self._leave(x, points)) | {self._weights.name: goals})

    def _surface(self, weights: Sequence[float]) -> Surface:
        """Its parameters are the fixed variables, the goal, t, k and the barrier's weight."""
        if weights not in self._tethered:
            objective, transform, f = self.objective, self._transform, self.objective.constrained
            target, stiffness, weight = fresh_variable(), fresh_variable(), fresh_variable()
            if weights is INTERIOR:
                f = relaxed(objective, objective.bare, objective.margins, weight, weight / objective.draw_count)
            f = transform.pull(f - stiffness * square(self._h - target) / 2)
            fixed = [*objective.fixed, self._weights, target, stiffness, weight]
            self._tethered[weights] = Surface(f, transform.coordinates, fixed)
        return self._tethered[weights]

    def _by_tracing(
        self, peak: Peak, goals: np.ndarray, units: np.ndarray, weights: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The heights, and the points above the level at which the traces ended."""
        count, entries, signs = len(goals), np.abs(goals).argmax(1), goals.sum(1)
        points = np.tile(peak.inside, (count, 1))
        x, given = self._enter(points), np.column_stack([points[:, self.objective.fixed_places], goals])
        origin, here, value = self._measured(x, points, goals)
        near_end, far_end = np.sort(signs * np.array([self.least[entries], self.most[entries]]), 0)
        is_log = np.isfinite(near_end) | np.isfinite(far_end)
        # A profile that starts on an end looks level at first, for its logarithm's sake, so distances count from here.
        room = np.where(np.isfinite(far_end), np.maximum(far_end - near_end - units, units), 1)
        base = np.where(np.isfinite(near_end) & (here - near_end < TOUCHING * units), np.log(units / room), origin)
        units = np.where(is_log, np.minimum(1, units / (here - near_end) + units / (far_end - here)), units)
        inner = _Traced(x, x, origin, value - self.level, np.zeros(count), np.ones(count, bool))
        has_levelled = np.zeros(count, bool)
        last, outer, longest = inner._replace(h=np.nan * origin), np.full(count, np.inf), units / 2
        heights, is_going = np.full(count, np.nan), np.isfinite(origin) & (inner.excess > 0)
        history = np.full((2, count, 5), np.nan)  # the log distances and the excesses of the last inner points
        for _ in range(MOST_STEPS):
            if not is_going.any():
                break
            wanted = _next_h(inner, last, outer, longest)
            stiffness = STIFFNESS / np.square(np.maximum(units, (wanted - origin) / 3))
            rate = np.where(last.excess < 0, last.rate, inner.rate)
            stiffness = np.maximum(stiffness, STIFFNESS * np.square(inner.rate) / 10)
            target = wanted + rate / stiffness
            parameters = np.column_stack([given, target, stiffness, np.full(count, weights[0])])
            guess = self._guess(inner, last, wanted, points, parameters, weights)
            new, height = self._climbed(guess, points, parameters, is_going, weights)
            # A smooth profile doesn't drop from one level stretch to another unseen: such a climb has lost the ridge.
            is_lost = (np.abs([inner.rate, new.rate]) < 1e-7 / units).all(0) & (inner.h > origin)
            is_inside = new.excess > -TOLERANCE
            is_outside = (new.excess <= -TOLERANCE) & (~is_lost | bool(self.objective.cell.steps))
            is_crossing = (np.abs(new.excess) < TOLERANCE) & (new.rate > 0)
            # Against a constraint the profile ends with no fall, and the tether only pulls harder.
            is_blocked = is_inside & (wanted - inner.h > 1e-3 * units) & (np.abs(new.h - inner.h) < TOLERANCE * units)
            heights = np.where(is_crossing | is_blocked, height, heights)
            latest = np.array([np.log(new.h - origin), new.excess])[..., None]
            history[:, is_inside] = np.concatenate([history[..., 1:], latest], -1)[:, is_inside]
            is_far = (outer == np.inf) & (new.h - base > np.where(is_log, 5, 100 * units))
            is_endless = (is_log & (new.h - origin > FARTHEST_LOG)) | (far_end - height < 1e-9 * np.abs(far_end))
            is_endless |= has_levelled & ~new.is_reached & (outer == np.inf)
            if (is_inside & is_far).any():
                is_endless |= is_far & _stays_above(*history)
            heights = np.where(is_inside & is_endless, far_end, heights)
            is_level = (new.h - base > 3 * units) & (np.abs(new.rate) * (new.h - origin) < 0.02 * new.excess)
            has_levelled = np.where(is_inside & new.is_reached, is_level, has_levelled)
            longest = np.where(is_inside, 2 * longest, (wanted - inner.h) / np.where(is_outside, 1, 4))
            last, inner = last.updated(is_inside, inner).updated(is_outside, new), inner.updated(is_inside, new)
            outer = np.where(is_outside, new.h, outer)
            is_going &= np.isnan(heights) & (is_inside | is_outside | (longest > 1e-2 * units))
        # A ridge may grow too thin to follow before it is far, but after it has levelled off.
        is_endless = np.isnan(heights) & has_levelled & (outer == np.inf)
        return np.where(is_endless, far_end, heights), self._leave(inner.x, points)

    def _guess(
        self,
        inner: _Traced,
        last: _Traced,
        h: np.ndarray,
        points: np.ndarray,
        given: np.ndarray,
        weights: Sequence[float],
    ) -> np.ndarray:
        """The best start: the inner point, or the line through two, in the coordinates or in the unknowns."""
        share = ((h - inner.h) / (last.h - inner.h))[:, None]
        first, second = (self._leave(traced.start, points) for traced in (inner, last))
        lines = inner.start + share * (last.start - inner.start), self._enter(first + share * (second - first))
        guesses = np.stack([inner.start, *lines], 1)
        return guesses[np.arange(len(h)), self._surface(weights).value(guesses, given[:, None]).argmax(1)]

    def _climbed(
        self, guess: np.ndarray, points: np.ndarray, given: np.ndarray, is_going: np.ndarray, weights: Sequence[float]
    ) -> tuple[_Traced, np.ndarray]:
        """The points of the profiles, and the goals there. The excess is NaN where it is unknown."""
        surface, max_step, rows = self._surface(weights), LONGEST_LOG_STEP, np.flatnonzero(is_going)
        x, start, is_reached = guess.copy(), guess.copy(), np.zeros(len(guess), bool)
        basis, step = None if weights is PLAIN else np.tile(np.eye(x.shape[1]), (rows.size, 1, 1)), 0 * x[rows]
        for weight in weights:
            given[:, -1] = weight
            trials = x[rows, None] + np.array([0, 0.01, 1])[:, None] * step[:, None]
            first = trials[np.arange(rows.size), surface.value(trials, given[rows, None]).argmax(1)]
            tolerance = max(1e-11, weight / 100)
            end = climb(surface, first, given[rows], tolerance=tolerance, limit=30, max_step=max_step, basis=basis)
            step, x[rows], is_reached[rows] = end.x - x[rows], end.x, end.gain < REACHED
            if weight == weights[0]:
                start[rows], step = end.x, 0 * step
            basis = None if basis is None else end.root
        # A log coordinate that has gone far towards a bound can't come back by itself, so it starts afresh too.
        is_level = end.spread > NO_INFORMATION
        if weights is PLAIN and is_level.any():
            stuck = is_level.any(1)
            fresh = np.where(is_level, self._enter(points[rows]), end.x)[stuck]
            again = climb(surface, fresh, given[rows[stuck]], tolerance=1e-11, limit=30, max_step=max_step)
            is_better = (again.gain < REACHED) & ~(is_reached[rows[stuck]] & (again.value <= end.value[stuck]))
            better = rows[stuck][is_better]
            x[better], start[better], is_reached[better] = again.x[is_better], again.x[is_better], True
        (target, stiffness), goals = given[:, -3:-1].T, given[:, -3 - self.quantities.size : -3]
        h, height, value = self._measured(x, points, goals)
        excess = np.where(is_reached | (is_going & (value > self.level + CLEARLY_INSIDE)), value - self.level, np.nan)
        return _Traced(x, start, h, excess, stiffness * (target - h), is_reached), height

    def _has_pole(self, points: np.ndarray) -> np.ndarray:
        """The goals with no bound, because a divisor changes sign among these points, as in Fieller's ratio.

        A goal must grow as that 0 is neared, which one such as (1 - exp(c)) / c doesn't.
        """
        (divisors,) = self._divisors(self.objective.layout.split(points))
        crossed = np.flatnonzero((divisors < 0).any(0) & (divisors > 0).any(0))[:MOST_DIVISORS]
        if not crossed.size:
            return np.zeros(len(self.goals), bool)
        # Slightly off the line between the extremes, on which a numerator may be 0 by symmetry.
        aside = np.random.default_rng(0).dirichlet(np.ones(len(points))) @ points
        below, above = (
            0.999 * points[pick(divisors[:, crossed], 0)] + 0.001 * aside for pick in (np.argmin, np.argmax)
        )
        steps = above - below

        def divisor(shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
            (values,) = self._divisors(self.objective.layout.split(below[rows] + shares[:, None] * steps[rows]))
            return values[np.arange(rows.size), crossed[rows]]

        every, ends = np.arange(crossed.size), (np.zeros(crossed.size), np.ones(crossed.size))
        zeros = below + find_roots(divisor, ends, (divisor(ends[0], every), divisor(ends[1], every)))[:, None] * steps
        gaps = np.geomspace(1e-5, 1e-9, 5)
        heights = self._heights(zeros[:, None, None] + np.outer([-1, 1], gaps)[..., None] * steps[:, None, None])
        verdicts = supremum_growth(np.log(heights).swapaxes(2, 3), -np.log(gaps), 1e-14 / gaps).verdict
        return (verdicts == Verdict.INFINITE).any((0, 1))


def _next_h(inner: _Traced, last: _Traced, outer: np.ndarray, longest: np.ndarray) -> np.ndarray:
    """Newton's step from the point nearer to the level, or the middle of the bracket if the step leaves it."""
    best = inner.updated((last.excess < 0) & (-last.excess < inner.excess), last)
    h = np.where(best.rate > 0, best.h + best.excess / best.rate, np.inf)
    return np.minimum(np.where((inner.h < h) & (h < outer), h, (inner.h + outer) / 2), inner.h + longest)


def _stays_above(log_distances: np.ndarray, excesses: np.ndarray) -> np.ndarray:
    """Whether the fall that is left of each profile is finite, and well short of its excess."""
    growth = supremum_growth(-excesses, log_distances, TOLERANCE)
    is_known = np.isfinite(log_distances).all(1)
    return is_known & (growth.verdict == Verdict.FINITE) & (np.exp(growth.log_remainder) < excesses[:, -1] / 4)
