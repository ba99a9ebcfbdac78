"""A regular maximum: Newton's method ends inside, on a peak that looks as its Hessian says."""

from __future__ import annotations

from functools import partial

import numpy as np

from estcli.graph.expr import walk
from estcli.inference.optimize.finish.natural import Natural, rounding_in_se, sharpness
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.problem.surface import Surface
from estcli.numerics.newton import Climb, approach, climb
from estcli.numerics.precision import EPSILON

MOST_COLLINEAR = 1e13  # a standard error, over what it would be with the other unknowns known
MOST_PROBED = 6
MANY_UNKNOWNS = 6
THIN = 100  # as MOST_COLLINEAR. Below it, straight steps can follow a crest
VALLEY_STEPS = 5


def regular_peak(natural: Natural, point: np.ndarray, is_free: np.ndarray) -> Peak | None:
    """Of the free coordinates. None if Newton's method stalls, or ends on a ridge or a peak too narrow for doubles."""
    if not is_free.any():
        return natural.peak(Outcome.ATTAINED, point, float(natural.values(point)))
    f, draws = natural.surface, natural.objective.draw_count
    x, given, basis = point[None, natural.places], point[None, natural.fixed], np.eye(is_free.size)[None, :, is_free]
    tolerance, noise = _final_gain(draws), 16 * EPSILON * draws
    for _ in range(2):  # the second time knowing the rounding, if it hid the last steps
        end = climb(f, x, given, tolerance=tolerance, limit=20, noise=noise, basis=basis)
        sharp, gain, (spread,) = sharpness(end.root[0, is_free]), end.gain[0], end.spread
        grain = rounding_in_se(end.x[0, is_free], sharp)
        is_resolved = (sharp * spread[is_free]).max() < MOST_COLLINEAR and grain < 0.25 * draws**0.5
        if not (end.is_concave[0] and is_resolved and gain < 1):
            return None
        scatter, drift = _scatter(f, end, given, is_free)
        if gain <= tolerance or max(gain, 4 * scatter) <= noise or not gain < 100 * scatter < np.inf:
            break
        x, basis, noise = end.x, end.root, 4 * scatter
    if not (gain <= max(tolerance, noise, scatter) < 4 and _is_quadratic(natural, end, given, scatter)):
        return None
    return _measured(natural, point, end, is_free, scatter, drift)


def valley_peak(natural: Natural, point: np.ndarray) -> Peak | None:
    """A regular peak on a crest so thin and curved that every straight step falls off it.

    So it is when a period and a phase are fitted to dates far from 0. Here one coordinate takes Newton's steps, and the
    rest are fitted again after each. The value must then fall as predicted along that coordinate's profile.
    """
    f, given, every = natural.surface, point[None, natural.fixed], np.ones(natural.places.size, bool)

    def model(point: np.ndarray) -> Climb:
        """Newton's quadratic about the point, formed twice so that the second is whitened."""
        x, root = point[None, natural.places], np.eye(every.size)[None]
        for _ in range(2):
            root = (end := climb(f, x, given, limit=1, basis=root)).root
        return end._replace(x=x, value=f.value(x, given))

    def refitted(point: np.ndarray, step: float) -> Peak | None:
        return regular_peak(natural, point + natural.lifted(step * is_held), ~is_held)

    end = model(point)
    is_along = sharpness(end.root[0]) * end.spread[0] > THIN
    is_held = np.arange(every.size) == np.where(is_along, end.spread[0] / natural.scale, np.inf).argmin()
    if not is_along.any():
        return None
    step = 0.0
    for _ in range(VALLEY_STEPS):
        if (peak := refitted(point, step)) is None or not (end := model(point := peak.point)).is_concave[0]:
            return None
        step = (f.gradient(end.x, given) @ end.root[0] @ end.root[0].T)[0, is_held].item()
        if end.gain[0] < 1e-6 * peak.noise:
            break
    else:
        return None
    fall = max(300 * peak.noise, 1e-6)
    for side in (-1, 1):
        aside = refitted(point, side * np.sqrt(2 * fall) * end.spread[0, is_held].item())
        if aside is None or not fall / 2 < peak.value - aside.value < 2 * fall:
            return None
    return _measured(natural, point, end, every, *_scatter(f, end, given, every))._replace(crest=int(is_held.argmax()))


def _measured(
    natural: Natural, point: np.ndarray, end: Climb, is_free: np.ndarray, scatter: float, drift: np.ndarray
) -> Peak:
    """The peak at the end of a climb, with its error."""
    (spread,), grain = end.spread, rounding_in_se(end.x[0, is_free], sharpness(end.root[0, is_free]))
    bias = max(node.op.accuracy if node.op else 0 for node in walk([natural.objective.bare]))  # no scatter shows it
    error, root = 4 * drift + (2 * grain + bias) * spread + 2 * EPSILON * np.abs(end.x[0]) * is_free, end.root[0]
    peak = natural.peak(Outcome.ATTAINED, natural.lifted(end.x[0], point), end.value[0], 2 * scatter)
    return peak._replace(error=np.abs(natural.lifted(error)), root=natural.lifted(root.T).T)


def approached(natural: Natural, point: np.ndarray) -> np.ndarray:
    """With many rows and unknowns, the Hessian of a sample and the full gradient do all but the last step."""
    objective, x, given = natural.objective, point[natural.places], point[natural.fixed]
    if not objective.is_sketched or x.size < MANY_UNKNOWNS:
        return point
    sample = Surface(natural.pull(objective.sketch[0]), natural.layout, objective.fixed)
    if not (rough := climb(sample, x[None], given[None], limit=1)).is_concave[0]:
        return point
    value, gradient = partial(natural.surface.value, given=given), partial(natural.surface.gradient, given=given)
    return natural.lifted(approach(value, gradient, x, rough.root[0], _final_gain(objective.draw_count) / 10), point)


def _final_gain(draw_count: int) -> float:
    """The standard errors are those of the last step's start, and change less with more data."""
    return float(min(1e-19 * draw_count**1.5, 1e-10))


def _scatter(f: Surface, end: Climb, given: np.ndarray, is_free: np.ndarray) -> tuple[float, np.ndarray]:
    """Rounding, measured: how the value, and the end of a Newton step, vary among points very near the maximum."""
    (x,), (root,), rng, count = end.x, end.root, np.random.default_rng(0), 8 if f.width < 10_000 else 3
    near = x + 1e-8 * rng.standard_normal((count, root.shape[1])) @ root.T
    near += EPSILON * x * is_free * rng.integers(-1, 2, near.shape)
    steps = np.where(is_free, f.gradient(near, given), 0) @ root @ root.T
    return float(np.ptp(np.append(f.value(near, given), end.value))), np.abs(near - x + steps).max(0)


def _is_quadratic(natural: Natural, end: Climb, given: np.ndarray, scatter: float) -> bool:
    """Whether the value falls as predicted along the least determined profiles. On a ridge it doesn't."""
    (root,), (spread,) = end.root, end.spread
    weakest = np.argsort(-spread / natural.scale)[: min(MOST_PROBED, root.shape[1])]
    fall = min(300 * (scatter + EPSILON * (abs(end.value[0]) + 30)), max(0.5, 2 * scatter))
    steps = np.sqrt(2 * fall) * (root[weakest] @ root.T) / spread[weakest, None]
    falls = end.value - natural.surface.value(end.x + np.concatenate([steps, -steps]), given)
    return bool(((falls > fall / 2 - scatter) & (falls < 2 * fall + scatter)).all())
