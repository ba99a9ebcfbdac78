"""The receiver operating characteristic: power against type I error, as the threshold falls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from estcli.detection.laws.base import Law, atom_between
from estcli.errors import NotConverged
from estcli.results import Roc

MAX_THRESHOLDS = 101
LONGEST_STEP = 0.04  # along the curve, in the unit square
TOLERANCE = 1e-6
DEEPEST = 1e-8  # the curve is followed into its corners until an error is this small


def roc_curve(laws: Sequence[Law], is_ratio: bool) -> Roc:
    """Thresholds are added where the curve's steps are longest. An atom gives both ends of its straight stretch."""
    points: dict[float, np.ndarray] = {}  # t -> [at t, just below t] x [type I, power, type II]

    def visit(t: float) -> None:
        first, second = (law.rough_split(t, TOLERANCE) for law in laws)
        points[t] = np.array(
            [[first.says_second(g).value, second.says_second(g).value, second.says_first(g).value] for g in (0, 1)]
        )

    for t in (math.inf, -math.inf, laws[0].centre):
        visit(t)
    closed: set[float] = set()
    while len(points) < MAX_THRESHOLDS:
        ts = sorted(points)
        gaps = zip(ts, ts[1:], strict=False)
        steps = [(_length(points[high][1], points[low][0]), low, high) for low, high in gaps if low not in closed]
        length, low, high = max(steps, default=(0, 0, 0))
        if length < LONGEST_STEP:
            break
        t = _between(laws, low, high)
        with suppress(NotConverged):
            if low < t < high:
                visit(t)
                continue
        closed.add(low)
    rows = np.array([(*point[:2], t) for t in sorted(points, reverse=True) for point in points[t]])
    rows[:, :2] = np.minimum(np.maximum.accumulate(rows[:, :2]), 1)
    rows = rows[np.append(True, ~np.isclose(rows[1:, :2], rows[:-1, :2], rtol=1e-9, atol=0).all(1))]
    return Roc(rows[:, 0], rows[:, 1], rows[:, 2] if is_ratio else None)


def _length(a: np.ndarray, b: np.ndarray) -> float:
    """The distance between two points, in which a decade of either error counts too."""
    decades = np.abs(np.log10(np.maximum(a[::2], DEEPEST) / np.maximum(b[::2], DEEPEST))).max()
    return max(float(np.hypot(*(a - b)[:2])), LONGEST_STEP * float(decades))


def _between(laws: Sequence[Law], low: float, high: float) -> float:
    if math.isfinite(high - low):
        t = (low + high) / 2
    else:
        end, direction = (low, 1) if math.isfinite(low) else (high, -1)
        t = end + direction * (laws[0].spread + abs(end - laws[0].centre))
    atom = atom_between(laws, t, low, high)
    return t if atom is None else atom
