"""Finishing one candidate: its last digits and their error, or what is wrong with it."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.inference.maxima.barrier import Barrier
from estcli.inference.maxima.cells import Cells
from estcli.inference.maxima.feasible import feasible_points
from estcli.inference.maxima.natural import Natural, graininess, sharpness
from estcli.inference.maxima.path import Limit, Outcome
from estcli.inference.maxima.starts import Starts
from estcli.inference.maxima.surface import Surface
from estcli.numerics.newton import EPSILON, Climb, climb

MOST_COLLINEAR = 1e13  # a standard error, over what it would be with the other unknowns known
MOST_PROBED = 6


class Peak(NamedTuple):
    """Arrays have an entry or a row for each component of a point."""

    outcome: Outcome
    point: np.ndarray
    value: float
    noise: float  # the rounding of the value
    error: np.ndarray
    root: np.ndarray  # of the covariance
    has_no_se: np.ndarray
    is_loose: np.ndarray
    inside: np.ndarray  # natural coordinates nearby, clear of every margin
    on_boundary: bool = False


class Settler:
    def __init__(self, starts: Starts) -> None:
        self.starts, self.landscape = starts, starts.landscape
        self.natural = Natural(self.landscape)
        self.surface = Surface(self.natural.pull(self.landscape.objective), self.natural.layout, self.landscape.fixed)
        self.scale = starts.scale[self.natural.places]

    @cached_property
    def barrier(self) -> Barrier:
        return Barrier(self.starts, self.natural, self.landscape.bare, self.landscape.margins)

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self.starts, self.natural, self.surface)

    def values(self, points: np.ndarray) -> np.ndarray:
        """The objective itself, with every row of data and no kink rounded."""
        return self.surface.value(points[..., self.natural.places], points[..., self.natural.fixed])

    def settle(self, point: np.ndarray, *, may_be_regular: bool = True) -> Peak:
        if not self.scale.size:
            return self._peak(Outcome.ATTAINED, point, float(self.values(point)))
        if may_be_regular and (peak := self._regular(point)) is not None:
            return peak
        peak = self._irregular(point)
        is_plain = peak.outcome in (Outcome.ATTAINED, Outcome.UNSETTLED) and not peak.on_boundary
        if is_plain and not peak.has_no_se[self.natural.places].any() and (regular := self._regular(peak.point)):
            return regular
        return self._revisited(peak) if peak.outcome == Outcome.ATTAINED and not self.landscape.is_concave else peak

    def _peak(self, outcome: Outcome, point: np.ndarray, value: float, noise: float = 0.0) -> Peak:
        noise += 16 * EPSILON * (abs(value) + self.landscape.draw_count)
        is_discrete, zeros = np.isin(np.arange(point.size), self.natural.fixed), np.zeros(point.size)
        root = np.zeros((point.size, self.scale.size))
        return Peak(
            outcome, point, float(value), noise, zeros, root, is_discrete, zeros > 0, point[self.natural.places]
        )

    def _regular(self, point: np.ndarray) -> Peak | None:
        """Newton's method, if it ends inside on a peak that looks as its Hessian says."""
        x, given = point[None, self.natural.places], point[None, self.natural.fixed]
        # The standard errors are those of the last step's start, and change less with more data.
        tolerance = min(1e-19 * self.landscape.draw_count**1.5, 1e-10)
        noise, basis = 16 * EPSILON * self.landscape.draw_count, np.eye(x.size)[None]
        for _ in range(2):
            end = climb(self.surface, x, given, tolerance=tolerance, limit=20, noise=noise, basis=basis)
            sharp = sharpness(end)
            grain = graininess(end.x, sharp)[0]
            is_resolved = (sharp * end.spread).max() < MOST_COLLINEAR and grain < 0.25 * self.landscape.draw_count**0.5
            if not (end.is_concave[0] and is_resolved and end.gain[0] < 1):
                return None
            scatter, drift = self._scatter(end, given)
            if end.gain[0] <= max(tolerance, noise) or not end.gain[0] < 100 * scatter < np.inf:
                break
            x, basis, noise = end.x, end.root, 4 * scatter
        if not (end.gain[0] <= max(tolerance, noise, scatter) < 4 and self._is_quadratic(end, given, scatter)):
            return None
        error = 4 * drift + 2 * grain * end.spread[0] + 2 * EPSILON * np.abs(end.x[0])
        peak = self._peak(Outcome.ATTAINED, self.natural.lifted(end.x[0], point), end.value[0], 2 * scatter)
        return peak._replace(error=self.natural.lifted_sizes(error), root=self.natural.lifted(end.root[0].T).T)

    def _scatter(self, end: Climb, given: np.ndarray) -> tuple[float, np.ndarray]:
        """Rounding, measured: how the value, and the end of a Newton step, vary among points very near the maximum."""
        (x,), (root,), rng = end.x, end.root, np.random.default_rng(0)
        shape = (8 if self.surface.width < 10_000 else 3, x.size)
        near = x + 1e-8 * rng.standard_normal(shape) @ root.T + EPSILON * x * rng.integers(-1, 2, shape)
        steps = self.surface.gradient(near, given) @ root @ root.T
        values = self.surface.value(near, given)
        return float(np.ptp(np.append(values, end.value))), np.abs(near - x + steps).max(0)

    def _is_quadratic(self, end: Climb, given: np.ndarray, scatter: float) -> bool:
        """Whether the value falls as predicted along the least determined profiles. On a ridge it doesn't."""
        (root,), (spread,) = end.root, end.spread
        weakest = np.argsort(-spread / self.scale)[:MOST_PROBED]
        fall = min(300 * (scatter + EPSILON * (abs(end.value[0]) + 30)), max(0.5, 2 * scatter))
        steps = np.sqrt(2 * fall) * (root[weakest] @ root.T) / spread[weakest, None]
        falls = end.value - self.surface.value(end.x + np.concatenate([steps, -steps]), given)
        return bool(((falls > fall / 2 - scatter) & (falls < 2 * fall + scatter)).all())

    def inward(self, points: np.ndarray) -> np.ndarray:
        """For each point, coordinates on the inner side of any margin that it is on."""
        places, fixed = self.natural.places, self.natural.fixed
        middle = self.natural.lifted(self.starts.middle(points[:, self.landscape.unknowns.size :])[:, places], points)
        is_touching = (self.barrier.margins(points[:, places], points[:, fixed]) < 1e-13).any(1)
        if (rows := is_touching & (self.values(middle) == -np.inf)).any():
            middle[rows] = feasible_points(self.starts, self.starts.admitted(points[rows]))
        return middle[:, places]

    def _irregular(self, point: np.ndarray) -> Peak:
        natural, middle = self.natural, self.inward(point[None])
        x, given = point[None, natural.places], point[None, natural.fixed]
        if self.landscape.switches and self._cells.is_on_wall(x, given):
            return self._from_limit(self._cells.follow(x, given, middle), point)
        limit = self.barrier.follow(x, given, middle)
        if limit.outcome[0] == Outcome.UNSETTLED and self.landscape.switches:
            limit = self._cells.follow(x, given, middle)
        elif limit.outcome[0] == Outcome.FLAT:
            # Far up a slope that levels off, all looks flat. A pull from the middle shows the slope.
            anchor = middle + 0.3 * self.scale * np.random.default_rng(0).standard_normal(x.shape)
            second = self.barrier.follow(x, given, middle, anchor)
            if second.outcome[0] in (Outcome.ATTAINED, Outcome.RUNAWAY) and second.value[0] > limit.value[0] - 1e-6:
                limit = second
        return self._from_limit(limit, point)

    def _revisited(self, peak: Peak) -> Peak:
        """A true maximum is reached again from one side. A ridge that rounding made look curved is not."""
        places, root = self.natural.places, peak.root[self.natural.places]
        spread, reach = np.linalg.norm(root, axis=1), self.scale + np.abs(peak.point[places])
        weakest = int(np.argmax(spread / reach))
        way = root @ root[weakest] / spread[weakest] ** 2 * min(spread[weakest], 0.1 * reach[weakest])
        steps = np.outer(np.outer(3.0 ** -np.arange(20), [1, -1]), way)
        trials = self.natural.lifted(peak.point[places] + steps, peak.point)
        if not (is_near := self.values(trials) > peak.value - 1).any():
            return peak
        again, step = self._irregular(trials[is_near.argmax()]), steps[is_near.argmax(), weakest]
        gaps = np.abs(again.point - peak.point)
        is_apart = gaps > 3 * (peak.error + again.error)
        has_stayed = is_apart[places[weakest]] and 0.02 < gaps[places[weakest]] / abs(step) < 3
        if again.outcome == Outcome.FLAT or has_stayed:
            flat = peak._replace(outcome=Outcome.FLAT, is_loose=again.is_loose | is_apart)
            return flat if abs(again.value - peak.value) <= 10 * peak.noise + 1e-8 else peak
        return peak

    def _from_limit(self, limit: Limit, point: np.ndarray) -> Peak:
        limit = Limit(*(part[0] for part in limit))
        natural, outcome = self.natural, Outcome(int(limit.outcome))
        moved, error = natural.lifted(limit.x, point), natural.lifted_sizes(np.nan_to_num(limit.error))
        is_held = natural.lifted(1.0 * limit.is_held) > 0
        is_held |= (np.abs(moved - self.landscape.box) <= error).any(0) & (error > 0)
        if outcome == Outcome.ATTAINED:
            moved[is_held] = [_shortest(*own) for own in zip(moved[is_held].tolist(), error[is_held], strict=True)]
        peak = self._peak(outcome, moved, float(limit.value), 1e-10)
        return peak._replace(
            error=error,
            root=natural.lifted(limit.root.T).T,
            has_no_se=peak.has_no_se | is_held,
            is_loose=natural.lifted_sizes(1.0 * limit.is_loose) > 0,
            inside=limit.inside,
            on_boundary=bool(limit.on_boundary),
        )


def _shortest(value: float, error: float) -> float:
    """A corner is usually at a number that was written down: a decimal too short to lie this near by chance."""
    if abs(value) <= error:
        return 0.0
    short = round(value, -math.ceil(math.log10(100 * error))) if 0 < error < np.inf else value
    return short if abs(short - value) <= error / 2 else value
