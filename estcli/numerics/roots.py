"""Roots inside brackets, for a whole batch at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.numerics.precision import EPSILON

MOST_STEPS = 200


def find_roots(
    f: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ends: tuple[np.ndarray, np.ndarray],
    values: tuple[np.ndarray, np.ndarray],
    tolerance: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Where `f(x, rows) > 0` changes truth between each pair of ends, at which f has these values.

    Chandrupatla's method (1997): inverse quadratic interpolation where that is monotonic, and otherwise bisection,
    so that jumps and infinities are found too. `rows` are the problems that are still unsolved.
    """
    (a, b), (fa, fb) = ends, values
    roots, rows = np.array(a, dtype=float), np.arange(len(a))
    tolerances = np.broadcast_to(tolerance, roots.shape)
    share = fa / (fa - fb)
    share = np.where((share > 0) & (share < 1), share, 0.5)
    for _ in range(MOST_STEPS):
        if not rows.size:
            break
        x = a + share * (b - a)
        fx = f(x, rows)
        is_beside_a = (fx > 0) == (fa > 0)
        c, fc = np.where(is_beside_a, a, b), np.where(is_beside_a, fa, fb)
        b, fb = np.where(is_beside_a, b, a), np.where(is_beside_a, fb, fa)
        a, fa = x, fx
        along, rise = (a - b) / (c - b), (fa - fb) / (fc - fb)
        is_smooth = (rise**2 < along) & ((1 - rise) ** 2 < 1 - along)
        quadratic = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
        share = np.where(is_smooth, quadratic, 0.5)
        step = share * (b - a)
        roots[rows] = a + step
        goes_on = np.abs(step) > np.maximum(tolerances[rows], EPSILON * np.abs(a))
        rows, a, b, fa, fb, share = (own[goes_on] for own in (rows, a, b, fa, fb, share))
    return roots
