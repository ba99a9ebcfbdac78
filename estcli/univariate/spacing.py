"""Points across intervals of offsets: evenly spaced, or geometrically where an interval spans several scales."""

from __future__ import annotations

import numpy as np

from estcli.numerics.grouped import repeats

WIDE = 3.0  # the ratio of an interval's two distances from its origin, past which it is measured in their logarithm


def is_wide(edges: np.ndarray) -> np.ndarray:
    a, b = edges
    return ((a > 0) & (b > WIDE * a)) | ((b < 0) & (a < WIDE * b))


def between(edges: np.ndarray, share: np.ndarray, is_logarithmic: np.ndarray) -> np.ndarray:
    """The point at this share of the way across, in the coordinate or in its logarithm."""
    a, b = edges
    linear = a * (1 - share) + b * share
    return np.where(is_logarithmic, a * (b / a) ** share, linear) if is_logarithmic.any() else linear


def dividing_points(
    edges: np.ndarray, counts: np.ndarray, is_logarithmic: np.ndarray, is_lattice: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Points that cut each interval into equal parts, its edges included: whose each is, and where."""
    source, number = repeats(counts + 1)
    ends, share = edges.take(source, 1), number / counts[source]
    x = np.where(share == 1, ends[1], between(ends, share, is_logarithmic[source]))
    return source, np.rint(x) if is_lattice else x


def neighbours(group: np.ndarray, x: np.ndarray) -> np.ndarray:
    """[2, pair]: the places of successive points that are in one group, and apart."""
    first = ((group[1:] == group[:-1]) & (x[1:] > x[:-1])).nonzero()[0]
    return first + np.array([[0], [1]])
