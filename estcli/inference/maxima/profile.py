"""Profile-likelihood intervals of several unknowns: the range of each quantity where the target is above a level."""

from __future__ import annotations

from functools import partial

import numpy as np

from estcli.formula.arithmetic import chain, divide, where
from estcli.formula.arrays import sum_to
from estcli.formula.expr import Expr, fresh_variable, walk
from estcli.formula.program import Program, evaluate
from estcli.inference.maxima.barrier import Barrier
from estcli.inference.maxima.kinks import replaced
from estcli.inference.maxima.lattice import FARTHEST
from estcli.inference.maxima.path import Outcome
from estcli.inference.maxima.settle import Peak
from estcli.inference.maxima.surface import Surface
from estcli.inference.maxima.survey import Survey

POLE = 1e10  # standard errors. A path that rose this far and never settled is climbing a pole
PATH_WORK = 3e7  # ends times the cost of a Hessian, past which the barrier path is not tried


def profile_extent(survey: Survey, quantities: Expr, top: float, depth: float) -> np.ndarray:
    """(low, high) for each entry of a list, over the points within `depth` of `top`, or NaN if not reached."""
    survey.settle_down_to(depth)
    peaks = [peak for peak in survey.peaks if peak.outcome < Outcome.SPIKE and peak.value > top - depth]
    peaks += _lattice_edges(survey, peaks, top - depth)
    profile = _Profile(survey, quantities, top - depth)
    heights = np.array([profile.heights(peak) for peak in peaks])
    # The highest peak's ends must be known. A lesser one only ever widens the interval.
    ends = np.where(np.isnan(heights[0]), np.nan, np.nanmax(np.vstack([heights, profile.seen]), 0))
    ends = np.where(profile.poles(), np.inf, ends)
    ends, landscape = np.column_stack([-ends[: quantities.size], ends[quantities.size :]]), survey.landscape
    for place, axis in zip(survey.starts.lattice.places, survey.starts.lattice.axes, strict=True):
        ends[place] *= np.where(np.abs(axis.index(ends[place])) >= FARTHEST, np.inf, 1)
    ((least, most),) = Program(quantities).bounds(*map(landscape.layout.split, landscape.box))
    return np.clip(ends, least[:, None], most[:, None])


class _Profile:
    """Each problem is to maximise one entry, or its negative: the negatives come first."""

    def __init__(self, survey: Survey, quantities: Expr, level: float) -> None:
        self.survey, self.level, self.natural = survey, level, survey.settler.natural
        self.weights = fresh_variable(quantities.shape)
        self.goal = sum_to(chain(self.weights, quantities), ())
        self.goals = np.concatenate([-np.eye(quantities.size), np.eye(quantities.size)])
        self.surface = Surface(
            self.natural.pull(self.goal), self.natural.layout, [*survey.landscape.fixed, self.weights]
        )
        self._quantities = Program(quantities, over=survey.landscape.layout.symbols)
        self.seen = np.full(
            len(self.goals), -np.inf
        )  # the most of each at any point of the region: steps have no slope
        self._visited: list[np.ndarray] = []
        self._barrier: Barrier | None = None

    def heights(self, peak: Peak) -> np.ndarray:
        natural = self.natural
        x = np.tile(peak.point[natural.places], (len(self.goals), 1))
        given = np.concatenate([np.tile(peak.point[natural.fixed], (len(x), 1)), self.goals], 1)
        heights = self.surface.value(x, given)
        self._note(peak, x[:1])
        if not x.size:
            return heights
        slopes = self.surface.gradient(x, given)
        is_moving = (slopes != 0).any(1) | (
            self.surface.gradient(x + 1e-3 * self.survey.settler.scale, given) != 0
        ).any(1)
        rows = np.flatnonzero(is_moving & np.isfinite(heights))
        if peak.outcome == Outcome.ATTAINED and not peak.has_no_se[natural.places].any():
            ends, is_reached = self._by_chords(peak, x[rows], given[rows])
            heights[rows[is_reached]] = self.surface.value(ends[is_reached], given[rows[is_reached]])
            self._note(peak, ends[is_reached])
            rows = rows[~is_reached]
        if rows.size * self.survey.settler.surface.width * x.shape[1] > PATH_WORK:
            heights[rows] = np.nan
        elif rows.size:
            heights[rows] = self._by_path(peak, x[rows], given[rows], slopes[rows])
        return heights

    def _note(self, peak: Peak, x: np.ndarray) -> None:
        if len(x):
            self._visited.append(self.natural.lifted(x, peak.point))
            (values,) = self._quantities(self.survey.landscape.layout.split(self._visited[-1]))
            self.seen = np.fmax(self.seen, np.fmax.reduce(np.concatenate([-values, values], 1)))

    def poles(self) -> np.ndarray:
        """The problems with no bound, because a divisor changes sign within the region, as in Fieller's ratio."""
        (quantities,), points = self._quantities.outputs, np.concatenate(self._visited)
        values, is_endless = self.survey.landscape.layout.split(points), np.zeros(len(self.goals), bool)
        for divisor in [node.args[1] for node in walk([quantities]) if node.op is divide and node.args[1].names]:
            signs = np.sign(evaluate(divisor, values))
            for tiny in (-1e-250, 1e-250) if (is_crossed := np.ptp(signs, axis=0) == 2).any() else ():
                near = replaced(quantities, partial(_vanishing, divisor, where(is_crossed, tiny, divisor)))
                own = np.atleast_2d(evaluate(near, values))
                is_endless |= (np.concatenate([-own, own], 1) > 1e100).any(0)
        return is_endless

    def _by_chords(self, peak: Peak, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Venzon and Moolgavkar (1988), with the peak's Hessian throughout: step to the end of each quadratic model."""
        f, root, fixed = self.survey.settler.surface, peak.root[self.natural.places], peak.point[self.natural.fixed]
        is_reached, rows, last = np.zeros(len(x), bool), np.arange(len(x)), np.full(len(x), np.inf)
        for _ in range(30):
            if not rows.size:
                break
            slope, way = f.gradient(x[rows], fixed) @ root, self.surface.gradient(x[rows], given[rows]) @ root
            radius = np.sqrt(2 * (f.value(x[rows], fixed) - self.level) + np.square(slope).sum(1))
            step = slope + way * (radius / np.linalg.norm(way, axis=1))[:, None]
            x[rows] += step @ root.T
            length = np.linalg.norm(step, axis=1)
            is_reached[rows] = (
                length
                < 1e-10
                + 10 * peak.noise
                + 4 * (peak.error / np.linalg.norm(peak.root, axis=1))[self.natural.places].max()
            )
            is_shrinking, last[rows] = length < 0.7 * last[rows], length
            rows = rows[is_shrinking & ~is_reached[rows]]
        return x, is_reached

    def _by_path(self, peak: Peak, x: np.ndarray, given: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The level is one more margin, and the barrier path finds the quantity's maximum inside them all."""
        survey, natural = self.survey, self.natural
        if self._barrier is None:
            margins = [*survey.landscape.margins, survey.landscape.bare - self.level]
            self._barrier = Barrier(survey.starts, natural, self.goal, margins, [self.weights])
        spread = np.linalg.norm(peak.root[natural.places], axis=1)
        spread = np.where(
            peak.has_no_se[natural.places], survey.settler.scale / survey.landscape.draw_count**0.5, spread
        )
        units = np.linalg.norm(slopes * np.minimum(spread, survey.settler.scale + np.abs(x)), axis=1)
        units = np.where((units > 0) & (units < np.inf), units, 1)
        heights = self.surface.value(x, given)
        given[:, -self.weights.size :] /= units[:, None]
        limit = self._barrier.follow(x, given, peak.inside[None])
        self._note(peak, limit.x[limit.outcome == Outcome.ATTAINED])
        is_unsettled = limit.outcome == Outcome.UNSETTLED
        is_pole = (limit.outcome == Outcome.SPIKE) | (is_unsettled & (limit.value - heights / units > POLE))
        return np.where(is_pole, np.inf, np.where(is_unsettled, np.nan, limit.value * units))


def _vanishing(divisor: Expr, tiny: Expr, node: Expr, args: tuple[Expr, ...]) -> Expr | None:
    return args[0] / tiny if node.op is divide and node.args[1] is divisor else None


def _lattice_edges(survey: Survey, peaks: list[Peak], level: float) -> list[Peak]:
    """The farthest discrete values above the level, and some between, where they were too many to try."""
    lattice, found = survey.starts.lattice, []
    for place, axis in zip(lattice.places, lattice.axes, strict=True) if len(lattice.axes) <= 8 else ():
        for side in (-1, 1):
            point = first = max(peaks, key=lambda peak: side * peak.point[place]).point
            while True:
                trials = np.tile(point, (len(values := axis.around(point[None, place])[0]), 1))
                trials[:, place] = values
                trials = trials[side * values > side * point[place]]
                ends = survey.terrain.ascend(survey.starts.admitted(trials)) if len(trials) else None
                if ends is None or not (inside := ends.points[ends.values > level]).size:
                    break
                point = inside[(side * inside[:, place]).argmax()]
                found.append(point)
            if point is not first and survey.landscape.space.size:
                between = np.linspace(first, point, 10)[1:-1]
                found += list(survey.terrain.ascend(survey.starts.admitted(between)).points)
    settled = [survey.settler.settle(point) for point in found]
    return [peak for peak in settled if peak.outcome < Outcome.SPIKE and peak.value > level]
