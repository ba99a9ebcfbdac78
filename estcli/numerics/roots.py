"""Roots inside brackets, for a whole batch at once.

A function is called as `f(x, rows)`, where x[i] is a trial for the problem rows[i]. Solved problems drop out, so a
costly function is asked for nothing that isn't needed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from estcli.numerics.precision import EPSILON

Pair: TypeAlias = tuple[np.ndarray, np.ndarray]
Function: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
Numbers: TypeAlias = np.ndarray | float

MOST_STEPS = 200  # bisection alone gains 60 digits in so many
_SIGN_BIT = np.int64(-(2**63))


class Bracket(NamedTuple):
    """Where none was found, the second end is the furthest point that was tried."""

    ends: Pair
    values: Pair
    is_found: np.ndarray


def find_roots(
    f: Callable[[np.ndarray, np.ndarray], np.ndarray | Pair],
    ends: Pair,
    values: Pair,
    tolerance: Numbers = 0.0,
    noise: Numbers | None = None,
) -> np.ndarray:
    """Where `f > 0` changes truth between each pair of ends, at which f has these values.

    Chandrupatla's method (1997): inverse quadratic interpolation where that is monotonic, and otherwise bisection,
    so that jumps and infinities are found too. If f gives (value, slope), Newton's step is taken wherever it stays
    in the bracket and is under half the step before. A search ends with a step below `tolerance`, or at a value
    within `noise` of 0.
    """
    (a, b), (fa, fb) = ends, values
    roots, rows = np.array(a, dtype=float), np.arange(len(a))
    tolerances = np.broadcast_to(tolerance, roots.shape)
    share = fa / (fa - fb)
    step = np.where((share > 0) & (share < 1), share, 0.5) * (b - a)
    for _ in range(MOST_STEPS):
        if not rows.size:
            break
        x = a + step
        found = f(x, rows)
        fx, slope = found if isinstance(found, tuple) else (found, None)
        is_beside_a = (fx > 0) == (fa > 0)
        c, fc = np.where(is_beside_a, a, b), np.where(is_beside_a, fa, fb)
        b, fb = np.where(is_beside_a, b, a), np.where(is_beside_a, fb, fa)
        a, fa = x, fx
        along, rise = (a - b) / (c - b), (fa - fb) / (fc - fb)
        is_smooth = (rise**2 < along) & ((1 - rise) ** 2 < 1 - along)
        quadratic = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
        share = np.where(is_smooth, quadratic, 0.5)
        if slope is not None:
            newton = -fa / slope
            is_safe = (newton / (b - a) >= 0) & (np.abs(newton) < np.minimum(np.abs(b - a), np.abs(step) / 2))
            share = np.where(is_safe & np.isfinite(slope), newton / (b - a), share)
        step = share * (b - a)
        if noise is not None:
            step = np.where(np.abs(fa) <= np.broadcast_to(noise, roots.shape)[rows], 0, step)
        roots[rows] = a + step
        goes_on = np.abs(step) > np.maximum(tolerances[rows], EPSILON * np.abs(a))
        rows, a, b, fa, fb, step = (column[goes_on] for column in (rows, a, b, fa, fb, step))
    return roots


def find_root(
    f: Callable[[float], float], low: float, high: float, tolerance: float = 0.0, noise: float = 0.0
) -> float:
    """`find_roots` for one function of a plain number."""
    a, b, fa, fb = np.array([[low], [high], [f(low)], [f(high)]], dtype=float)
    if min(abs(fa[0]), abs(fb[0])) <= noise:
        return low if abs(fa[0]) <= noise else high
    return find_roots(lambda x, _: np.array([f(x.item())]), (a, b), (fa, fb), tolerance, noise).item()


def find_brackets(
    f: Function,
    start: np.ndarray,
    step: Numbers,
    limit: Numbers | None = None,
    value: np.ndarray | None = None,
    growth: float = 2.0,
    most: int = 64,
) -> Bracket:
    """Go from `start`, where f has this `value`, by signed steps that grow until `f > 0` changes truth.

    A search stops at its `limit`, which is tried, at a NaN, or after `most` steps. Whole steps keep to the integers.
    """
    near, rows = np.array(start, dtype=float), np.arange(len(start))
    steps = np.array(np.broadcast_to(step, near.shape), dtype=float)
    limits = np.copysign(np.inf, steps) if limit is None else np.broadcast_to(limit, near.shape)
    at_near = np.array(f(near, rows) if value is None else value, dtype=float)
    far, at_far, is_found = near.copy(), at_near.copy(), np.zeros(len(near), bool)
    for _ in range(most):
        rows = rows[(far[rows] != limits[rows]) & ~np.isnan(at_far[rows]) & ~is_found[rows]]
        if not rows.size:
            break
        near[rows], at_near[rows] = far[rows], at_far[rows]
        trial = near[rows] + steps[rows]
        far[rows] = np.where(steps[rows] > 0, np.minimum(trial, limits[rows]), np.maximum(trial, limits[rows]))
        at_far[rows] = f(far[rows], rows)
        is_found[rows] = ((at_far[rows] > 0) != (at_near[rows] > 0)) & ~np.isnan(at_far[rows])
        steps *= growth
    return Bracket((near, far), (at_near, at_far), is_found)


def find_boundaries(
    holds: Function,
    inside: np.ndarray,
    outside: np.ndarray,
    tolerance: Numbers = 0.0,
    *,
    relative: float = 0.0,
    is_integer: bool = False,
    sections: int = 2,
) -> Pair:
    """The last point at which a condition holds, going from `inside` to `outside`, and the first at which it fails.

    They are neighbouring doubles or integers, or else within `tolerance`, or `relative` of their size. Without a
    `tolerance` the bisection is of the doubles' order, so it takes 64 steps at most, whatever the scale. A cheap
    condition takes fewer calls with more `sections`: each call then has sections - 1 trials for each problem.
    """
    inside, outside = np.array(inside, dtype=float), np.array(outside, dtype=float)
    rows, shares = np.arange(len(inside)), np.arange(1, sections) / sections
    tolerances = np.broadcast_to(tolerance, inside.shape)
    while True:
        a, b = inside[rows], outside[rows]
        least = np.maximum(np.fmax(tolerances[rows], relative * np.minimum(np.abs(a), np.abs(b))), is_integer)
        rows = rows[(np.abs(b - a) > least) & (np.nextafter(a, b) != b)]
        if not rows.size:
            return inside, outside
        a, b = inside[rows, None], outside[rows, None]
        if is_integer or tolerances.any():
            trials = a + (np.trunc((b - a) * shares) if is_integer else (b - a) * shares)
        else:
            # Quotients and remainders go apart, since a difference of two places may pass the largest integer.
            (whole_a, part_a), (whole_b, part_b) = np.divmod(_order(a), sections), np.divmod(_order(b), sections)
            k = np.arange(1, sections)
            places = whole_a * (sections - k) + whole_b * k + (part_a * (sections - k) + part_b * k) // sections
            trials = _order(places).view(float)
        is_inside = np.asarray(holds(trials.ravel(), rows.repeat(len(shares))), bool).reshape(trials.shape)
        count, every = np.logical_and.accumulate(is_inside, 1).sum(1), np.arange(len(rows))
        points = np.concatenate([a, trials, b], 1)
        inside[rows], outside[rows] = points[every, count], points[every, count + 1]
        rows = rows[(inside[rows] != a[:, 0]) | (outside[rows] != b[:, 0])]


def _order(x: np.ndarray) -> np.ndarray:
    """The place of each double among all doubles. Applied to places, it gives the doubles' bits."""
    bits = x.view(np.int64)
    return np.where(bits < 0, _SIGN_BIT - bits, bits)
