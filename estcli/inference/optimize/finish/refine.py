"""Finishing one candidate: its last digits and their error, or what is wrong with it."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from estcli.inference.optimize.climbs.climber import Climber
from estcli.inference.optimize.climbs.feasible import feasible_points
from estcli.inference.optimize.finish.active_set import ActiveSet
from estcli.inference.optimize.finish.barrier import Barrier
from estcli.inference.optimize.finish.branches import Branches
from estcli.inference.optimize.finish.cancellation import Cancellation
from estcli.inference.optimize.finish.natural import Natural
from estcli.inference.optimize.finish.path import WEIGHTS, Limit, follow
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.finish.regular import approached, regular_peak, valley_peak
from estcli.inference.optimize.finish.ridges import FAR, find_ridge

MANY_BOUNDS = 10
SHORT_PATH = WEIGHTS[:5]  # weaker barriers let a point into the rounding beside a 0/0 at a bound


class Refiner:
    def __init__(self, climber: Climber) -> None:
        self.climber, self.starts, self.objective = climber, climber.starts, climber.objective
        self.natural = Natural(self.starts)
        self._bounds, self._all = ActiveSet(self.natural), np.ones(self.natural.places.size, bool)
        self._cleared = -np.inf  # the highest maximum that was found beside a 0/0

    @cached_property
    def barrier(self) -> Barrier:
        return Barrier(self.natural, self.objective.bare, self.objective.margins)

    @cached_property
    def _branches(self) -> Branches:
        return Branches(self.natural)

    @cached_property
    def _cancellation(self) -> Cancellation:
        return Cancellation(self.natural, self.climber)

    def refine(self, point: np.ndarray, floor: float = np.inf) -> Peak:
        """By the cheapest method that applies. Above the `floor`, a verdict of no maximum is checked again."""
        objective, natural = self.objective, self.natural
        # Newton's method alone would only jam against a kink, or one of many bounds.
        is_crowded = objective.is_concave and self._bounds.count > MANY_BOUNDS
        is_smooth = not (objective.has_kinks or is_crowded)
        peak = regular_peak(natural, approached(natural, point), self._all) if is_smooth else None
        peak = peak or self._bounds.peak(point)
        is_remote = (np.abs(point) > FAR**2 * self.starts.scale).any()  # where rounding can pass for a regular peak
        if is_smooth and not objective.is_concave and (peak is None or is_remote):
            ridge = find_ridge(natural, self.climber, point)
            peak = ridge if peak is None or (ridge and ridge.outcome == Outcome.SPIKE) else peak
            peak = peak or valley_peak(natural, point)
        if peak is not None:
            return (self._clear_of_rounding(peak, point) or peak) if is_smooth and self._is_swamped(peak) else peak
        peak = self._irregular(point)
        may_be_rounding = is_smooth and not objective.is_concave and peak.outcome != Outcome.RUNAWAY
        if may_be_rounding and (clear := self._clear_of_rounding(peak, point)) is not None:
            return clear
        return self._pulled_inward(peak, point) if peak.outcome != Outcome.ATTAINED and peak.value > floor else peak

    def inward(self, points: np.ndarray) -> np.ndarray:
        """For each point, coordinates on the inner side of any margin that it is on."""
        natural, places = self.natural, self.natural.places
        middle = natural.lifted(self.starts.middle(points[:, self.objective.unknowns.size :])[:, places], points)
        is_touching = (self.barrier.margins(points[:, places], points[:, natural.fixed]) < 1e-13).any(1)
        if (rows := is_touching & (natural.values(middle) == -np.inf)).any():
            middle[rows] = feasible_points(self.starts, self.starts.admitted(points[rows]))
        return middle[:, places]

    def _irregular(self, point: np.ndarray) -> Peak:
        """By the barrier path, whose end Newton's method finishes if it can."""
        peak = self._along_path(point)
        if peak.outcome == Outcome.SPIKE:
            return peak
        is_plain = peak.outcome in (Outcome.ATTAINED, Outcome.UNCONVERGED) and not peak.on_boundary
        is_plain = is_plain and not peak.has_no_se[self.natural.places].any()
        if is_plain and (regular := regular_peak(self.natural, peak.point, self._all)):
            return regular
        if peak.outcome != Outcome.ATTAINED:
            held = self._bounds.peak(peak.point) or self._bounds.level_peak(peak)
            return held if held is not None and held.value > peak.value - 1e-7 else peak
        return peak if self.objective.is_concave else self._revisited(peak)

    def _is_swamped(self, peak: Peak) -> bool:
        """Rounding can pass for a regular peak, but only for an extremely sharp one."""
        spread = np.linalg.norm(peak.root, axis=1)
        is_sharp = ((spread > 0) & (spread < 1e-10 * self.starts.scale)).any()
        return bool(is_sharp and not self.objective.is_concave and self._cancellation.rounding(peak.point) > 1)

    def _clear_of_rounding(self, peak: Peak, origin: np.ndarray) -> Peak | None:
        """What takes the place of a peak that was reached from `origin`, if its height is a cancelling formula's."""
        cancellation = self._cancellation
        point = origin if np.isnan(cancellation.rounding(peak.point)) else peak.point  # it may be on the 0/0 itself
        if (start := cancellation.retreat(point, self._ordinary(point)[0])) is None:
            return None
        rounding = cancellation.rounding(point)
        clear = cancellation.bridged_peak(point) or regular_peak(self.natural, start, self._all)
        clear = clear or cancellation.at_bound(self._along_path(start, SHORT_PATH))
        if not clear.value > peak.value - 10 * rounding:
            return None
        if clear.outcome == Outcome.ATTAINED:
            self._cleared = max(self._cleared, clear.value)
            return clear
        is_false = peak.outcome == Outcome.ATTAINED and rounding > 1
        return clear._replace(outcome=Outcome.UNCONVERGED) if is_false else None

    def is_mere_rounding(self, point: np.ndarray, value: float) -> bool:
        """Whether a climb's end stands above a maximum that was found beside a 0/0 only by the rounding there."""
        if self._cleared == -np.inf or self._cancellation.retreat(point, self._ordinary(point)[0]) is None:
            return False
        return bool(value - 10 * self._cancellation.rounding(point) < self._cleared)

    def _ordinary(self, point: np.ndarray) -> np.ndarray:
        """One row, beside the middle of the ranges."""
        natural, climber = self.natural, self.climber
        middle = self.starts.admitted(natural.lifted(self.starts.middle()[:, natural.places], point))
        aside = np.random.default_rng(0).normal(0, 0.3, self._all.size)
        return climber.leave(climber.enter(middle) + np.where(climber.reach < np.inf, 1, natural.scale) * aside, middle)

    def _along_path(self, point: np.ndarray, weights: np.ndarray = WEIGHTS) -> Peak:
        start = point[None, self.natural.places], point[None, self.natural.fixed], self.inward(point[None])
        if self.objective.switches:
            return self._from_limit(self._branches.follow(*start), 0, point)
        limit = follow(self.barrier, *start, weights=weights)
        if limit.outcome[0] < Outcome.SPIKE and 1e-6 < self.natural.values(point) - limit.value[0] < 1:
            limit = follow(self.barrier, *start, weights=weights[3:])  # the first barriers pushed it off a shallow peak
        return self._from_limit(limit, 0, point)

    def _pulled_inward(self, peak: Peak, point: np.ndarray) -> Peak:
        """Far out, a rising ridge looks level. Pulled towards the middle of the ranges, it still leads away."""
        natural, is_far = self.natural, np.abs(peak.point) > FAR * self.starts.scale
        if peak.outcome == Outcome.SPIKE and not is_far.any():
            return peak
        anchors = self._ordinary(point)[[0, 0]]
        x, towards = np.array([point, anchors[0]])[:, natural.places], anchors[:, natural.places]
        limit = follow(self.barrier, x, anchors[:, natural.fixed], towards, towards)
        values = np.where(limit.outcome < Outcome.SPIKE, limit.value + 1e-7 * (limit.outcome == Outcome.FLAT), -np.inf)
        pulled = self._from_limit(limit, int(values.argmax()), point)
        if pulled.outcome == Outcome.ATTAINED:
            pulled = self.refine(natural.lifted(pulled.inside, point))
        if peak.outcome >= Outcome.SPIKE and is_far.any():  # there rounding makes false heights
            return (
                pulled if pulled.outcome in (Outcome.FLAT, Outcome.RUNAWAY) and pulled.is_loose[is_far].all() else peak
            )
        return pulled if pulled.outcome < Outcome.SPIKE and pulled.value > peak.value - 1e-6 else peak

    def _revisited(self, peak: Peak) -> Peak:
        """A true maximum is reached again from one side. A ridge that rounding made look curved is not."""
        natural, places, root = self.natural, self.natural.places, peak.root[self.natural.places]
        spread, reach = np.linalg.norm(root, axis=1), natural.scale + np.abs(peak.point[places])
        weakest = int(np.argmax(spread / reach))
        way = root @ root[weakest] / spread[weakest] ** 2 * min(spread[weakest], 0.1 * reach[weakest])
        steps = np.outer(np.outer(3.0 ** -np.arange(20), [1, -1]), way)
        trials = natural.lifted(peak.point[places] + steps, peak.point)
        if not (is_near := natural.values(trials) > peak.value - 1).any():
            return peak
        again, step = self._along_path(trials[is_near.argmax()]), steps[is_near.argmax(), weakest]
        gaps = np.abs(again.point - peak.point)
        is_apart = gaps > 3 * (peak.error + again.error)
        has_stayed = is_apart[places[weakest]] and 0.02 < gaps[places[weakest]] / abs(step) < 3
        if (again.outcome == Outcome.FLAT or has_stayed) and abs(again.value - peak.value) <= 10 * peak.noise + 1e-8:
            return peak._replace(outcome=Outcome.FLAT, is_loose=again.is_loose | is_apart)
        return peak

    def _from_limit(self, limits: Limit, row: int, point: np.ndarray) -> Peak:
        natural, limit = self.natural, Limit(*(part[row] for part in limits))
        moved, error = natural.lifted(limit.x, point), np.abs(natural.lifted(np.nan_to_num(limit.error)))
        is_held = natural.lifted(1.0 * limit.is_held) > 0
        is_held |= (np.abs(moved - self.objective.box) <= error).any(0) & (error > 0)
        if limit.outcome == Outcome.ATTAINED:
            moved[is_held] = [_shortest(*own) for own in zip(moved[is_held].tolist(), error[is_held], strict=True)]
        peak = natural.peak(Outcome(int(limit.outcome)), moved, float(limit.value), 1e-10)
        return peak._replace(
            error=error,
            root=natural.lifted(limit.root.T).T,
            has_no_se=peak.has_no_se | is_held,
            is_loose=natural.lifted(1.0 * limit.is_loose) != 0,
            inside=limit.inside,
            on_boundary=bool(limit.on_boundary),
        )


def _shortest(value: float, error: float) -> float:
    """A corner is usually at a number that was written down: a decimal too short to lie this near by chance."""
    if abs(value) <= error:
        return 0.0
    short = round(value, -math.ceil(math.log10(100 * error))) if 0 < error < np.inf else value
    return short if abs(short - value) <= error / 2 else value
