"""Finishing a candidate: by Newton's method with an active set, or else by the interior-point method."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from estcli.inference.optimize.active_set import ActiveSet
from estcli.inference.optimize.ascent import Ascent, ascent_of, feasible_points
from estcli.inference.optimize.cancellation import SHARP, Bridged, is_cancelling, step_aside
from estcli.inference.optimize.existence import FAR, find_ridge
from estcli.inference.optimize.interior_point import VALUE_ERROR, InteriorPoint, Limit
from estcli.inference.optimize.maxima import TIE, Outcome, Peak
from estcli.inference.optimize.starts import Starts

CLEAR_STAGES = slice(5)  # weaker barriers let a point into the rounding beside a 0/0
TOUCHING = 1e-5  # a relative margin, which the first small steps of a path could use up


class Finisher:
    def __init__(self, starts: Starts) -> None:
        self.starts, self.objective, self.newton = starts, starts.objective, ActiveSet(starts.objective)
        self.has_met_cancellation = False

    @cached_property
    def ascent(self) -> Ascent:
        return ascent_of(self.starts)

    @cached_property
    def interior_point(self) -> InteriorPoint:
        return InteriorPoint(self.objective, holds_steps=False)

    @cached_property
    def within_cell(self) -> InteriorPoint:
        return InteriorPoint(self.objective, holds_steps=True)

    def finish(self, point: np.ndarray) -> Peak:
        """Its last digits and their error, or why it is no maximum."""
        objective, peak = self.objective, self.newton.peak(point)
        if objective.is_concave or objective.kinks:
            return peak or self._by_interior_point(point)
        is_remote = (np.abs(point) > FAR**2 * self.starts.scale).any()  # where rounding can pass for a regular peak
        if peak is None or is_remote:
            ridge = find_ridge(self.ascent, point)
            if ridge is not None and (peak is None or ridge.outcome == Outcome.UNBOUNDED):
                return ridge
        is_sharp = peak is None or ((peak.se > 0) & (peak.se < SHARP * self.starts.scale)).any()
        peak = peak or self._by_interior_point(point)
        if is_sharp and peak.outcome != Outcome.NOT_ATTAINED and is_cancelling(objective, peak.point):
            self.has_met_cancellation = True
            return self._bridged(peak.point)
        return peak

    def inward(self, points: np.ndarray) -> np.ndarray:
        """For each point, one on the inner side of any margin that it is on."""
        objective, places, method = self.objective, self.objective.places, self.interior_point
        middle = objective.lifted(self.starts.middle(points[:, objective.unknowns.size :])[:, places], points)
        is_touching = (method.margins(points[:, places], method.given(points)) < TOUCHING).any(1)
        rows = is_touching & (objective.values(middle) == -np.inf)
        if rows.any():
            feasible = feasible_points(self.starts, self.starts.admitted(points[rows]))
            middle[rows] = objective.lifted(feasible[:, places], points[rows])
        return middle

    def _by_interior_point(self, point: np.ndarray) -> Peak:
        """Newton's method finishes the path's end if it can."""
        objective, limit = self.objective, self._limit_from(point)
        is_held = limit.on_boundary or limit.has_no_se[objective.places].any()
        if limit.outcome != Outcome.UNBOUNDED and not (limit.outcome == Outcome.ATTAINED and is_held):
            is_beside_kinks = objective.kinks and not is_held
            peak = self.newton.regular_peak(limit.point) if is_beside_kinks else self.newton.peak(limit.point)
            if peak is not None and peak.value > limit.value - TIE:
                return peak
        if limit.outcome == Outcome.ATTAINED:
            return limit if objective.is_concave else self._revisited(limit)
        return self._from_the_middle(limit, point)

    def _limit_from(self, point: np.ndarray) -> Peak:
        method, inward = self.interior_point, self.inward(point[None])
        if self.objective.cell.steps:
            return self._as_peak(self.within_cell.follow_across_cells(point, inward[0]), 0, point)
        limit = method.follow(point[None], inward)
        if limit.outcome[0] < Outcome.UNBOUNDED and TIE < self.objective.values(point) - limit.value[0] < 1:
            limit = method.follow(
                point[None], inward, stages=slice(3, None)
            )  # the first barriers pushed it off a shallow peak
        return self._as_peak(limit, 0, point)

    def _from_the_middle(self, peak: Peak, point: np.ndarray) -> Peak:
        """Far out, a rising ridge looks level. Anchored in the middle of the ranges, the path still leads away."""
        objective, ascent, is_far = self.objective, self.ascent, np.abs(peak.point) > FAR * self.starts.scale
        if peak.outcome == Outcome.UNBOUNDED and not is_far.any():
            return peak
        middle = self.starts.admitted(objective.lifted(self.starts.middle()[:, objective.places], point))
        sizes = np.where(ascent.transform.is_log, 1, objective.scale)
        aside = sizes * np.random.default_rng(0).normal(0, 0.3, objective.size)  # off any plane of symmetry
        anchors = ascent.leave(ascent.enter(middle) + aside, middle)[[0, 0]]
        limit = self.interior_point.follow(np.array([point, anchors[0]]), anchors, anchors)
        values = limit.value + TIE / 10 * (limit.outcome == Outcome.NOT_IDENTIFIED)
        other = self._as_peak(limit, int(np.where(limit.outcome < Outcome.UNBOUNDED, values, -np.inf).argmax()), point)
        if other.outcome == Outcome.ATTAINED:
            other = self.newton.peak(other.point) or self._revisited(other)
        if peak.outcome >= Outcome.UNBOUNDED and is_far.any():  # there rounding makes false heights
            is_ridge = other.outcome in (Outcome.NOT_IDENTIFIED, Outcome.NOT_ATTAINED)
            return other if is_ridge and other.is_undetermined[is_far].all() else peak
        return other if other.outcome < Outcome.UNBOUNDED and other.value > peak.value - TIE else peak

    def _revisited(self, peak: Peak) -> Peak:
        """A true maximum is reached again from one side. A ridge that rounding made look curved is not."""
        objective, places, root = self.objective, self.objective.places, peak.root[self.objective.places]
        spread, size = peak.se[places], objective.scale + np.abs(peak.point[places])
        weakest = int(np.argmax(spread / size))
        direction = root @ root[weakest] / spread[weakest] ** 2 * min(spread[weakest], 0.1 * size[weakest])
        steps = np.outer(np.outer(3.0 ** -np.arange(20), [1, -1]), direction)
        trials = objective.lifted(peak.point[places] + steps, peak.point)
        is_near = objective.values(trials) > peak.value - 1
        if not is_near.any():
            return peak
        again, step = self._limit_from(trials[is_near.argmax()]), steps[is_near.argmax(), weakest]
        gaps = np.abs(again.point - peak.point)
        is_apart = gaps > 3 * (peak.error + again.error)
        has_stayed = is_apart[places[weakest]] and 0.02 < gaps[places[weakest]] / abs(step) < 3
        is_level = abs(again.value - peak.value) <= 10 * peak.noise + 1e-8
        if is_level and (again.outcome == Outcome.NOT_IDENTIFIED or has_stayed):
            return peak._replace(outcome=Outcome.NOT_IDENTIFIED, is_undetermined=again.is_undetermined | is_apart)
        return peak

    def _bridged(self, point: np.ndarray) -> Peak:
        """The regular peak of the objective as interpolated across a 0/0. Two gaps show the bias of doing so."""
        objective, step = self.objective, step_aside(self.objective, point)
        surfaces = (Bridged(objective.surface, gap) for gap in (step, step / 2))
        wide, narrow = (ActiveSet(objective, surface).regular_peak(point) for surface in surfaces)
        aside = point + objective.lifted(step)
        if wide is None or narrow is None:
            return self._on_bound(aside)
        return wide._replace(
            error=wide.error + 4 * np.abs(wide.point - narrow.point),
            inside=wide.point + objective.lifted(step),
            noise=wide.noise + 2 * abs(wide.value - narrow.value),
        )

    def _on_bound(self, point: np.ndarray) -> Peak:
        """A 0/0 on a bound has no far side. The path is extrapolated there from stages that stay clear of rounding."""
        objective, start = self.objective, point[None]
        limit = self._as_peak(self.interior_point.follow(start, self.inward(start), stages=CLEAR_STAGES), 0, point)
        is_there, error = np.abs(limit.point - objective.box) <= limit.error, 10 * limit.error
        is_close = (error < 0.01 * (self.starts.scale + np.abs(limit.point))).all()
        if not (limit.on_boundary and is_there.any() and is_close):
            return objective.peak(Outcome.NOT_CONVERGED, point, float(objective.values(point)))
        moved = np.select(list(is_there), list(objective.box), limit.point)
        return limit._replace(outcome=Outcome.ATTAINED, point=moved, error=error)

    def _as_peak(self, limits: Limit, row: int, point: np.ndarray) -> Peak:
        objective, limit = self.objective, Limit(*(field[row] for field in limits))
        moved, error = objective.lifted(limit.x, point), np.abs(objective.lifted(np.nan_to_num(limit.error)))
        is_held = objective.lifted(1.0 * limit.is_held) > 0
        is_held |= (np.abs(moved - objective.box) <= error).any(0) & (error > 0)
        peak = objective.peak(Outcome(int(limit.outcome)), moved, float(limit.value), VALUE_ERROR)
        return peak._replace(
            error=error,
            root=objective.lifted(limit.root.T).T,
            has_no_se=peak.has_no_se | is_held,
            is_undetermined=objective.lifted(1.0 * limit.is_undetermined) != 0,
            inside=objective.lifted(limit.inside, point),
            on_boundary=bool(limit.on_boundary),
        )
