"""Finishing one candidate: its last digits and their error, or what is wrong with it."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from estcli.inference.maxima.active_set import ActiveSet
from estcli.inference.maxima.barrier import Barrier
from estcli.inference.maxima.branches import Branches
from estcli.inference.maxima.feasible import feasible_points
from estcli.inference.maxima.natural import Natural
from estcli.inference.maxima.path import Limit, Outcome
from estcli.inference.maxima.regular import Face, final_gain, regular_maximum
from estcli.inference.maxima.ridges import FAR, Ridges
from estcli.inference.maxima.starts import Starts
from estcli.inference.maxima.surface import Surface
from estcli.numerics.newton import approach, climb
from estcli.numerics.precision import EPSILON

MANY_BOUNDS = 10
MANY_UNKNOWNS = 6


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


def distinct(peaks: list[Peak]) -> list[Peak]:
    """The first of each group that are the same within their errors."""
    kept: list[Peak] = []
    for peak in peaks:
        margin = 1e-6 * np.linalg.norm(peak.root, axis=1) + 10 * peak.error
        if not any((np.abs(peak.point - other.point) <= margin + 10 * other.error).all() for other in kept):
            kept.append(peak)
    return kept


class Refiner:
    def __init__(self, starts: Starts) -> None:
        self.starts, self.objective = starts, starts.objective
        self.natural = Natural(self.objective, starts.scale)
        self.surface = Surface(self.natural.pull(self.objective.constrained), self.natural.layout, self.objective.fixed)
        self.scale = self.natural.scale
        self._bounds = ActiveSet(self.natural, self.surface)

    @cached_property
    def barrier(self) -> Barrier:
        return Barrier(self.starts, self.natural, self.objective.bare, self.objective.margins)

    @cached_property
    def _branches(self) -> Branches:
        return Branches(self.starts, self.natural, self.surface)

    @cached_property
    def _ridges(self) -> Ridges:
        return Ridges(self.starts, self.natural)

    def values(self, points: np.ndarray) -> np.ndarray:
        """The objective itself, with every row of data and no kink rounded."""
        return self.surface.value(points[..., self.natural.places], points[..., self.natural.fixed])

    def reconsidered(self, peak: Peak, point: np.ndarray) -> Peak:
        """Where a point seemed to lead to no maximum, a pull from the middle of the ranges has the last word."""
        is_far = np.abs(peak.point) > FAR * self.starts.scale
        if peak.outcome == Outcome.ATTAINED or (peak.outcome == Outcome.SPIKE and not is_far.any()):
            return peak
        pulled = self._ridges.follow(point)
        is_ridge, is_false = pulled.outcome in (Outcome.FLAT, Outcome.RUNAWAY), pulled.value > peak.value - 1e-6
        if peak.outcome >= Outcome.SPIKE and is_far.any():  # far out along a ridge, rounding makes false heights
            is_false = is_ridge and bool(pulled.is_loose[is_far].all())
        if not is_false:
            return peak
        if is_ridge:
            own = self._peak(pulled.outcome, pulled.point, pulled.value, 1e-10)
            return own._replace(is_loose=pulled.is_loose, has_no_se=own.has_no_se | pulled.is_loose)
        again = self.refine(pulled.point) if pulled.outcome == Outcome.ATTAINED else peak
        return again if again.outcome <= Outcome.FLAT else peak

    def refine(self, point: np.ndarray) -> Peak:
        """By Newton's method alone, then with some unknowns held at their bounds, or else by the barrier path."""
        objective = self.objective
        if not self.scale.size:
            return self._peak(Outcome.ATTAINED, point, float(self.values(point)))
        # Newton's method alone would only jam against a kink, or one of many bounds.
        is_crowded = objective.is_concave and self._bounds.count > MANY_BOUNDS
        if not (objective.has_kinks or is_crowded) and (peak := self._regular(self._nearer(point))) is not None:
            return peak
        if (peak := self._held_at_bounds(point)) is not None:
            return peak
        peak = self._irregular(point)
        if peak.outcome == Outcome.SPIKE:
            return peak
        is_plain = peak.outcome in (Outcome.ATTAINED, Outcome.UNCONVERGED) and not peak.on_boundary
        if is_plain and not peak.has_no_se[self.natural.places].any() and (regular := self._regular(peak.point)):
            return regular
        if peak.outcome != Outcome.ATTAINED:
            held = self._held_at_bounds(peak.point)
            return held if held is not None and held.value > peak.value - 1e-7 else peak
        return peak if objective.is_concave else self._revisited(peak)

    def _peak(self, outcome: Outcome, point: np.ndarray, value: float, noise: float = 0.0) -> Peak:
        noise += 16 * EPSILON * (abs(value) + self.objective.draw_count)
        is_discrete, zeros = np.isin(np.arange(point.size), self.natural.fixed), np.zeros(point.size)
        root = np.zeros((point.size, self.scale.size))
        return Peak(
            outcome, point, float(value), noise, zeros, root, is_discrete, zeros > 0, point[self.natural.places]
        )

    def _nearer(self, point: np.ndarray) -> np.ndarray:
        """With many rows and unknowns, the Hessian of a sample and the full gradient do all but the last step."""
        objective, natural = self.objective, self.natural
        if not objective.is_sketched or natural.places.size < MANY_UNKNOWNS:
            return point
        x, given = point[natural.places], point[natural.fixed]
        rough = climb(
            Surface(natural.pull(objective.sketch[0]), natural.layout, objective.fixed), x[None], given[None], limit=1
        )
        if not rough.is_concave[0]:
            return point
        value, gradient = partial(self.surface.value, given=given), partial(self.surface.gradient, given=given)
        return natural.lifted(approach(value, gradient, x, rough.root[0], final_gain(objective.draw_count) / 10), point)

    def _regular(self, point: np.ndarray, is_free: np.ndarray | None = None) -> Peak | None:
        """The peak, if it is a regular one of the coordinates that are free. By default they all are."""
        natural, x = self.natural, point[self.natural.places]
        is_free = np.ones(x.size, bool) if is_free is None else is_free
        face = Face(self.surface, x, is_free)
        found = regular_maximum(face, point[natural.fixed], self.scale[is_free], self.objective.draw_count)
        if found is None:
            return None
        peak = self._peak(Outcome.ATTAINED, natural.lifted(face.whole(found.x), point), found.value, found.noise)
        error, root = np.zeros(x.size), np.zeros((x.size, x.size))
        error[is_free], root[np.ix_(is_free, is_free)] = found.error, found.root
        return peak._replace(error=natural.lifted_sizes(error), root=natural.lifted(root.T).T)

    def _held_at_bounds(self, point: np.ndarray) -> Peak | None:
        """The peak, if it is regular but for coordinates that are pressed against a bound or a kink at 0."""
        natural, given = self.natural, point[self.natural.fixed]
        if (found := self._bounds.active_set(point[natural.places], given)) is None:
            return None
        x, is_held = found
        peak = self._regular(natural.lifted(x, point), ~is_held)
        if peak is None or not self._bounds.holds(x := peak.point[natural.places], given, is_held):
            return None
        return peak._replace(
            has_no_se=peak.has_no_se | (natural.lifted(1.0 * is_held) > 0) | (peak.point == self.objective.box).any(0),
            inside=self._bounds.inside(x),
            on_boundary=self._bounds.is_on_boundary(x),
        )

    def inward(self, points: np.ndarray) -> np.ndarray:
        """For each point, coordinates on the inner side of any margin that it is on."""
        places, fixed = self.natural.places, self.natural.fixed
        middle = self.natural.lifted(self.starts.middle(points[:, self.objective.unknowns.size :])[:, places], points)
        is_touching = (self.barrier.margins(points[:, places], points[:, fixed]) < 1e-13).any(1)
        if (rows := is_touching & (self.values(middle) == -np.inf)).any():
            middle[rows] = feasible_points(self.starts, self.starts.admitted(points[rows]))
        return middle[:, places]

    def _irregular(self, point: np.ndarray) -> Peak:
        natural, middle = self.natural, self.inward(point[None])
        x, given = point[None, natural.places], point[None, natural.fixed]
        if self.objective.switches and self._branches.is_on_wall(x, given):
            return self._from_limit(self._branches.follow(x, given, middle), point)
        limit = self.barrier.follow(x, given, middle)
        if limit.outcome[0] == Outcome.UNCONVERGED and self.objective.switches:
            limit = self._branches.follow(x, given, middle)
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
        is_held |= (np.abs(moved - self.objective.box) <= error).any(0) & (error > 0)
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
