"""Peaks beside a 0/0, such as (exp(-b t) - exp(-a t)) / (a - b) has at a = b. There climbs stop on mere rounding."""

from __future__ import annotations

from copy import copy

import numpy as np

from estcli.graph.derivatives import rounding
from estcli.graph.program import Program
from estcli.inference.optimize.climbs.climber import Climber
from estcli.inference.optimize.finish.natural import Natural
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.finish.regular import regular_peak
from estcli.inference.optimize.problem.surface import Surface

BLURRED = 1e3  # times the rounding at an ordinary point, which shows a formula to be cancelling
GAP = 2e-3  # of the typical sizes. The bias is its fourth power, and a gradient's rounding 1e-16 over its square
CUBIC = np.array([-1, 4, 4, -1]) / 6  # the value at 0, from those at -2, -1, 1 and 2
SHARES = np.union1d(np.geomspace(1e-4, 0.1, 7), np.linspace(0.1, 1, 19))


class Cancellation:
    def __init__(self, natural: Natural, climber: Climber) -> None:
        self.natural, self.climber, self.objective = natural, climber, natural.objective
        self._rounding = Program(rounding(self.objective.sketch[0]), over=self.objective.layout.symbols)

    def rounding(self, points: np.ndarray) -> np.ndarray:
        return self._rounding(self.objective.layout.split(points))[0]

    def retreat(self, point: np.ndarray, ordinary: np.ndarray) -> np.ndarray | None:
        """If the formula is cancelling at the point, the nearest one on the way to an ordinary one where it isn't."""
        own, usual = self.rounding(np.array([point, ordinary]))
        if not own > BLURRED**2 * usual:
            return None
        x, towards = self.climber.enter(np.array([point, ordinary]))
        trials = self.climber.leave(x + SHARES[:, None] * (towards - x), np.tile(point, (SHARES.size, 1)))
        is_clear = (self.rounding(trials) < BLURRED * usual) & (self.natural.values(trials) > -np.inf)
        return trials[is_clear.argmax()] if is_clear.any() else None

    def bridged_peak(self, point: np.ndarray) -> Peak | None:
        """The regular peak of the objective as interpolated from both sides. Two gaps show the bias of doing so."""
        natural, peaks = copy(self.natural), []
        sizes = np.abs(point[natural.places]) + 0.1 * natural.scale
        way = sizes * np.cos(2.4 * np.arange(sizes.size))  # unlike in any two coordinates, so that it crosses a = b
        for gap in (GAP, GAP / 2):
            natural.surface = _Bridged(self.natural.surface, gap * way)
            if (peak := regular_peak(natural, point, np.ones(sizes.size, bool))) is None:
                return None
            peaks.append(peak)
        wide, narrow = peaks
        return wide._replace(
            error=wide.error + 4 * np.abs(wide.point - narrow.point),
            inside=wide.inside + GAP * way,
            noise=wide.noise + 2 * abs(wide.value - narrow.value),
        )

    def at_bound(self, limit: Peak) -> Peak:
        """Rounding stops a barrier path short of a 0/0 at a bound. If it leads there, that is the maximum."""
        ends = np.array(self.objective.box)
        is_there = np.abs(limit.point - ends) < limit.error
        is_close = (limit.error < 1e-3 * (self.climber.starts.scale + np.abs(limit.point))).all()
        limit = limit._replace(error=10 * limit.error)  # the path's own allows nothing for this rounding
        if not (limit.outcome == Outcome.UNCONVERGED and limit.on_boundary and is_there.any() and is_close):
            return limit
        return limit._replace(outcome=Outcome.ATTAINED, point=np.select(list(is_there), list(ends), limit.point))


class _Bridged(Surface):
    """The cubic through a surface's values at one and two steps to each side."""

    def __init__(self, surface: Surface, step: np.ndarray) -> None:
        self._surface, self.width, self._steps = surface, surface.width, np.outer([-2, -1, 1, 2], step)

    def value(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        value = np.tensordot(CUBIC, [self._surface.value(x + step, given) for step in self._steps], 1)
        return np.where(value < np.inf, value, -np.inf)

    def gradient(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return np.tensordot(CUBIC, [self._surface.gradient(x + step, given) for step in self._steps], 1)

    def derivatives(self, x: np.ndarray, given: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        slopes, hessians = zip(
            *(self._surface.derivatives(x + step, given, basis) for step in self._steps), strict=True
        )
        return np.tensordot(CUBIC, slopes, 1), np.tensordot(CUBIC, hessians, 1)
