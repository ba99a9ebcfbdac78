"""Poles too thin for any climb to enter. Near one, the value rises by the same amount for each tenfold approach."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from estcli.graph.arithmetic import add
from estcli.graph.program import Program
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.search import Search
from estcli.inference.optimize.starts.points import MOST_CENTRED

PROBES = 96
LINES_EACH = 6
NEAR_ZERO = np.array([1e-30, 1e-60, 1e-90])  # any farther off, a peak at a tiny scale would look like a pole


def hidden_spike(search: Search, best: Peak | None) -> np.ndarray | None:
    """A point near a pole, if one is found."""
    objective = search.objective
    if objective.is_concave or search.is_least_squares or not 0 < objective.space.size <= MOST_CENTRED:
        return None
    drawn, program = search.starts.draw(PROBES), Program(add(*objective.sketch), over=objective.layout.symbols)
    drawn = drawn[(np.abs(drawn) < 100 * search.starts.scale).all(1)]  # a heavy tail, from far out, is like a pole
    if not len(drawn):
        return None
    (values,) = program(objective.layout.split(drawn))
    for point in drawn[values == np.inf][:8]:
        with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):  # an overflow is no pole
            program(objective.layout.split(point))
            return point
    approaches = [_to_edges(search, drawn), *([] if best is None else _to_ends(search, best))]
    for trials in filter(len, approaches):
        rises = np.diff(program(objective.layout.split(trials))[0])
        if (is_pole := (rises[:, 0] > 0.05) & (np.abs(rises[:, 1] / rises[:, 0] - 1) < 0.05)).any():
            return trials[is_pole.argmax(), -1]
    return None


def _to_ends(search: Search, best: Peak) -> list[np.ndarray]:
    """One component goes to 0 or to infinity, perhaps with another on a data point.

    That is how a part of a mixture shrinks onto one draw, by its scale or by its shape.
    """
    objective, starts, bases = search.objective, search.starts, [best.point[None]]
    seen = [factor.value for factor in objective.target.factors if factor.value is not None]
    draws = np.concatenate([[np.nan], *(own.value.ravel()[:2] for own in seen if own.is_constant)])[-2:]
    for x in objective.continuous:
        for place in objective.places([x]):
            bases.append(np.tile(best.point, (2, 1)))
            centres = starts.centres(bases[-1], x, place)
            bases[-1][:, place] = np.where(np.isfinite(centres), centres, draws)
    centred, approaches = np.concatenate(bases), []
    centred = centred[np.isfinite(centred).all(1)]
    low, high = objective.box
    sides = np.isin(np.arange(low.size), search.climber.places) * (1.0 * (low == 0) - (high == 0)) * starts.scale
    if best.outcome != Outcome.ATTAINED:  # a shape that has run off to infinity may have a pole at its other end
        centred = np.concatenate([centred, np.where(sides, 1e-6 * sides, centred)])
    for place in np.flatnonzero(sides):
        for sizes in (NEAR_ZERO, 1 / NEAR_ZERO)[: 1 + np.isinf(high - low)[place]]:
            approaches.append(np.repeat(centred[:, None], 3, 1))
            approaches[-1][:, :, place] = sides[place] * sizes
    return approaches


def _to_edges(search: Search, points: np.ndarray) -> np.ndarray:
    """Points move along one coordinate to the edge of the allowed region, from either side. Bisection finds it."""
    objective, natural, rng = search.objective, search.refiner.natural, search.starts.rng
    indicator = Program(objective.sketch[1], over=objective.layout.symbols)

    def is_allowed(points: np.ndarray) -> np.ndarray:
        return indicator(objective.layout.split(points))[0][:, None] == 0

    points = np.tile(points, (LINES_EACH, 1))
    units = np.eye(natural.places.size)[rng.integers(natural.places.size, size=len(points))]
    lengths = rng.choice([-100, -4, 4, 100], (len(points), 1)) * (natural.scale + np.abs(points[:, natural.places]))
    ends = points + natural.lifted(units * lengths)
    starts_inside = is_allowed(points)
    rows = np.flatnonzero(starts_inside != is_allowed(ends))[: 2 * PROBES]
    points, steps = np.where(starts_inside, [points, ends - points], [ends, points - ends])[:, rows]
    if not rows.size:
        return points
    inside, outside = np.zeros((rows.size, 1)), np.ones((rows.size, 1))
    for _ in range(54):
        middle = (inside + outside) / 2
        is_inside = is_allowed(points + middle * steps)
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    fractions = (inside - np.array([1e-9, 1e-11, 1e-13]))[:, :, None]
    trials = points[:, None] + fractions * steps[:, None]
    is_zero = np.abs(points + inside * steps) < 1e-14 * np.abs(steps)
    return np.where(is_zero[:, None], points[:, None] * NEAR_ZERO[:, None], trials)
