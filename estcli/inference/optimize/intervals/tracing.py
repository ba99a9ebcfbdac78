"""Tracing a profile likelihood outward, until it falls to a level or shows that it never will.

The maximum of f - k (h - t)^2 / 2 lies on the profile of f along h, and the profile falls there at the rate k (t - h).
So each climb gives a point and a slope, and Newton's method on those finds the crossing. The unknowns are in
unconstrained coordinates and h is a log or a logit, in which a region that spans many decades is nearly straight.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import chain, log, square, where
from estcli.graph.arrays import sum_to
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.inference.optimize.climbs.climber import Climber
from estcli.inference.optimize.problem.surface import Surface
from estcli.numerics.newton import climb

MOST_STEPS = 40
TOLERANCE = 1e-9  # in the log likelihood
STIFFNESS = 1e3  # k, over the curvature that the profile is expected to have
FARTHEST_LOG = 250.0  # past this, the squares of the unknowns overflow


class _Place(NamedTuple):
    """A point of each profile."""

    x: np.ndarray
    h: np.ndarray
    excess: np.ndarray  # over the level
    rate: np.ndarray  # of its fall

    def updated(self, is_new: np.ndarray, new: _Place) -> _Place:
        return _Place(*(np.where(is_new, own.T, old.T).T for own, old in zip(new, self, strict=True)))


class Tracer:
    """For a list of quantities, which lie between `least` and `most`."""

    def __init__(self, climber: Climber, quantities: Expr, level: float, least: np.ndarray, most: np.ndarray):
        self.climber, self.objective = climber, (objective := climber.objective)
        self.level, self.least, self.most = level, least, most
        has_low, has_high = constant(np.isfinite(least)), constant(np.isfinite(most))
        logit = log(where(has_low, quantities - least, 1)) - log(where(has_high, most - quantities, 1))
        weights, target, stiffness = fresh_variable(quantities.shape), fresh_variable(), fresh_variable()
        h = sum_to(chain(weights, where(has_low + has_high, logit, quantities)), ())
        tethered = objective.constrained - stiffness * square(h - target) / 2
        fixed, space = [*objective.fixed, weights, target, stiffness], objective.space
        self._tethered, self._h, self._goal = (
            Surface(space.pull(f), space.coordinates, fixed)
            for f in (tethered, h, sum_to(chain(weights, quantities), ()))
        )

    def trace(self, start: np.ndarray, goals: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The most of each goal, NaN if not reached, and the points above the level at which the traces ended."""
        points = np.tile(start, (len(goals), 1))
        given = np.column_stack(
            [points[:, self.objective.places(self.objective.fixed)], goals, np.zeros((len(goals), 2))]
        )
        x, (entries, signs) = self.climber.enter(points), (np.abs(goals).argmax(1), goals.sum(1))
        near_end, far_end = np.sort(signs * np.array([self.least[entries], self.most[entries]]), 0)
        is_log, here = np.isfinite(near_end) | np.isfinite(far_end), self._goal.value(x, given)
        units = np.where(is_log, np.minimum(1, units / (here - near_end) + units / (far_end - here)), units)
        inner = _Place(x, self._h.value(x, given), self._tethered.value(x, given) - self.level, np.zeros(len(x)))
        last, origin, outer, longest = inner._replace(h=np.nan * inner.h), inner.h, np.full(len(x), np.inf), units / 2
        heights, is_going = np.full(len(x), np.nan), np.isfinite(inner.h) & (inner.excess > 0)
        for _ in range(MOST_STEPS):
            if not is_going.any():
                break
            wanted = _next_h(inner, last, outer, longest)
            stiffness = STIFFNESS / np.square(np.maximum(units, (wanted - origin) / 3))
            given[:, -2:] = np.column_stack(
                [wanted + np.where(last.excess < 0, last.rate, inner.rate) / stiffness, stiffness]
            )
            new = self._climbed(self._guess(inner, last, wanted, points, given), x, given, is_going)
            # A smooth profile doesn't drop from one level stretch to another unseen: such a climb has lost the crest.
            is_lost = (np.abs([inner.rate, new.rate]) < 1e-7 / units).all(0) & (inner.h > origin)
            is_inside = new.excess > -TOLERANCE
            is_outside = (new.excess <= -TOLERANCE) & (~is_lost | bool(self.objective.switches))
            is_crossing = (np.abs(new.excess) < TOLERANCE) & (new.rate > 0)
            heights[is_crossing] = self._goal.value(new.x, given)[is_crossing]
            is_far = new.h - origin > np.where(is_log, 5, 100 * units)
            is_endless = is_inside & (outer == np.inf) & is_far & _has_levelled_off(inner, new, origin)
            is_endless |= is_inside & is_log & (new.h - origin > FARTHEST_LOG)
            is_endless |= is_inside & (far_end - self._goal.value(new.x, given) < 1e-9 * np.abs(far_end))
            heights[is_endless] = far_end[is_endless]
            longest = np.where(is_inside, 2 * longest, (wanted - inner.h) / np.where(is_outside, 1, 4))
            last, inner = last.updated(is_inside, inner).updated(is_outside, new), inner.updated(is_inside, new)
            outer = np.where(is_outside, new.h, outer)
            is_going &= np.isnan(heights) & (is_inside | is_outside | (longest > 1e-2 * units))
        # A ridge may grow too thin to follow before it is far, but after it has levelled off.
        distance = inner.h - origin
        is_level = (outer == np.inf) & (distance > 3 * units) & (np.abs(inner.rate) * distance < 0.02 * inner.excess)
        return np.where(np.isnan(heights) & is_level, far_end, heights), self.climber.leave(inner.x, points)

    def _guess(self, inner: _Place, last: _Place, h: np.ndarray, points: np.ndarray, given: np.ndarray) -> np.ndarray:
        """The best start: the inner point, or the line through two, in the coordinates or in the unknowns."""
        share = ((h - inner.h) / (last.h - inner.h))[:, None]
        first, second = (self.climber.leave(own.x, points) for own in (inner, last))
        lines = inner.x + share * (last.x - inner.x), self.climber.enter(first + share * (second - first))
        guesses = np.stack([inner.x, *lines], 1)
        return guesses[np.arange(len(h)), self._tethered.value(guesses, given[:, None]).argmax(1)]

    def _climbed(self, guess: np.ndarray, start: np.ndarray, given: np.ndarray, is_going: np.ndarray) -> _Place:
        """The excess is NaN where the climb failed."""
        x, values, (target, stiffness) = guess.copy(), np.full(len(guess), np.nan), given[:, -2:].T
        rows, reach = np.flatnonzero(is_going), self.climber.reach
        for _ in range(2):
            end = climb(self._tethered, guess[rows], given[rows], tolerance=1e-11, limit=30, reach=reach)
            is_better = (end.gain < 1e-7) & ~(end.value <= values[rows])
            x[rows[is_better]], values[rows[is_better]] = end.x[is_better], end.value[is_better]
            # A log coordinate that has gone far towards a bound can't come back by itself, so it starts afresh too.
            is_level = end.spread > 10 * reach
            guess[rows] = np.where(is_level, start[rows], end.x)
            if not (rows := rows[is_level.any(1)]).size:
                break
        h = self._h.value(x, given)
        return _Place(x, h, values + stiffness * np.square(h - target) / 2 - self.level, stiffness * (target - h))


def _next_h(inner: _Place, last: _Place, outer: np.ndarray, longest: np.ndarray) -> np.ndarray:
    """Newton's step from the point nearer to the level, or the middle of the bracket if the step leaves it."""
    best = inner.updated((last.excess < 0) & (-last.excess < inner.excess), last)
    h = np.where(best.rate > 0, best.h + best.excess / best.rate, np.inf)
    return np.minimum(np.where((inner.h < h) & (h < outer), h, (inner.h + outer) / 2), inner.h + longest)


def _has_levelled_off(before: _Place, now: _Place, origin: np.ndarray) -> np.ndarray:
    """Whether the rate of fall dies away as a power of the distance, so fast that the level is never reached."""
    power = np.log(np.abs(before.rate / now.rate)) / np.log((now.h - origin) / (before.h - origin))
    fall = np.abs(now.rate) * (now.h - origin)  # what remains is this over power - 1
    is_nil = (fall < np.minimum(1e-7, 0.03 * now.excess)) & ~(power < -0.5)  # unless it has only begun to fall
    return is_nil | ((power > 1.5) & (fall < 0.06 * (power - 1) * now.excess))
