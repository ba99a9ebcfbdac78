"""Thin ridges, along which Newton's method only creeps, and far along which rounding rules.

With one unknown held, the maximum over the rest is regular again, so a ridge is judged by that unknown's profile.
It is level on a level ridge. Where it nears a limit as a power of the distance, as a gamma's does on its way to a
normal, its rises over distances that grow threefold shrink by a steady ratio. At a pole they don't shrink.
"""

from __future__ import annotations

import numpy as np

from estcli.inference.optimize.climbs.climber import Climber
from estcli.inference.optimize.finish.natural import Natural
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.numerics.newton import climb
from estcli.numerics.precision import EPSILON

FAR = 1e7  # times a component's typical size. Past this, a height may be mere rounding
GROWTH = 3.0
NEARBY = 0.97 ** np.arange(5)  # multiples of a component that has not gone far
LEVEL = 1e-12  # a change of the profile that is too small to tell from 0
MOST_HELD = 3


def find_ridge(natural: Natural, climber: Climber, point: np.ndarray) -> Peak | None:
    """The ridge through a point, if the profile of one of its farthest components shows one."""
    if not 1 < climber.space.size == climber.places.size:  # a simplex has no coordinate for each entry
        return None
    distances = _distances(climber, point)[climber.places]
    height = climber.screen(point[None])[0]
    for column in np.argsort(-distances)[:MOST_HELD]:
        points, values = _profile(climber, point, column, distances[column])
        if distances[column] > FAR**2 and _is_pole(values, distances[column], height):
            return natural.peak(Outcome.SPIKE, point, height)
        # One climb may fail by chance. From very far out, the rungs before it are enough.
        count = max(5, np.isnan([*values, np.nan]).argmax()) if distances[column] > FAR**2 else len(values)
        ridge = _judged(natural, climber, points[:count], values[:count])
        if ridge is not None and (ridge.value > height - 1e-6 or distances.max() > FAR):
            return ridge
    return None


def _distances(climber: Climber, point: np.ndarray) -> np.ndarray:
    """How many times its typical size each component has gone towards an infinite end."""
    low, high = climber.objective.box
    return np.where(np.isinf(np.where(point > 0, high, low)), np.abs(point) / climber.starts.scale, 0)


def _profile(climber: Climber, point: np.ndarray, column: int, distance: float) -> tuple[np.ndarray, np.ndarray]:
    """Points and values, from a typical size to beyond this point, or short of rounding. NaN where none is regular."""
    steps = np.log(distance) / np.log(GROWTH)  # from the typical size to the point
    rungs = np.arange(9 if distance > FAR else max(steps, 1) + 4)
    multiples, shares = (GROWTH**rungs / distance, rungs / steps) if steps > 1 else (NEARBY, NEARBY)
    held = np.tile(point, (multiples.size, 1))
    held[:, climber.places[column]] *= multiples
    # The others start both as they are, and as far on their way from the middle as the held one is.
    still, middle, far = map(climber.enter, (held, climber.starts.middle(), point[None]))
    moved = middle + shares[:, None] * (far - middle)
    moved[:, column] = still[:, column]
    x, held = np.concatenate([still, moved]), np.tile(held, (2, 1))
    basis = np.tile(np.delete(np.eye(x.shape[1]), column, 1), (len(x), 1, 1))
    end = climb(climber.surface, x, climber.given(held), tolerance=LEVEL, limit=30, reach=climber.reach, basis=basis)
    widest = 30 * np.where(climber.reach < np.inf, 1, climber.starts.scale[climber.places] + np.abs(end.x))
    is_regular = (end.gain < 1e-9 + EPSILON * np.abs(end.value)) & end.is_concave & (end.spread < widest).all(1)
    values = np.where(is_regular, end.value, -np.inf).reshape(2, -1)
    points = climber.leave(end.x, held).reshape(2, multiples.size, -1)
    return points[values.argmax(0), np.arange(multiples.size)], np.where(values.max(0) > -np.inf, values.max(0), np.nan)


def _is_pole(values: np.ndarray, distance: float, height: float) -> bool:
    """Whether the rises are even, and stay so out to this height. A peak would lie below that line by its slope."""
    slopes = np.diff(values[-4:]) / np.log(GROWTH)
    line = values[-1] + slopes[-1] * np.log(distance / GROWTH ** (len(values) - 1))
    return bool(np.ptp(slopes) < 1e-3 * slopes[-1] and height > line - slopes[-1] / 3)


def _judged(natural: Natural, climber: Climber, points: np.ndarray, values: np.ndarray) -> Peak | None:
    rises, steps = np.diff(values), np.abs(np.diff(points[-3:], axis=0))
    is_moving = np.ptp(points[-3:], axis=0) > 1e-3 * np.abs(points[-1]) + 1e-12 * climber.starts.scale
    peak = natural.peak(Outcome.FLAT, points[-1], values[-1], 1e-10)
    if (np.abs(rises) < LEVEL + 100 * EPSILON * abs(values[-1])).all() and is_moving.sum() > 1:
        return peak._replace(is_loose=is_moving, has_no_se=peak.has_no_se | is_moving)
    earlier, later = rises[-2:] / rises[-3:-1]
    is_leaving = is_moving & (steps[1] > 0.9 * steps[0]) & (_distances(climber, points[-1]) > GROWTH)
    if rises[-1] > peak.noise and 0 < later < 0.8 and abs(earlier / later - 1) < 0.15 and is_leaving.any():
        limit = values[-1] + rises[-1] * later / (1 - later)
        return peak._replace(outcome=Outcome.RUNAWAY, value=limit, is_loose=is_leaving)
    return None
