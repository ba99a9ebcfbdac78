"""What a search for maxima returns, and what its steps hand to one another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from estcli.graph.expr import Array, Expr
from estcli.method import Method

Point: TypeAlias = Mapping[str, Array]  # unknown -> a value in its shape
# (quantities, depth) -> [entry, 2]: the least and greatest of each entry, within that depth of the maximum.
# The list starts with the unknowns' components, or with zeros for an unbounded one that isn't wanted.
# An end that wasn't reached is NaN.
Extent: TypeAlias = Callable[[Expr, float], np.ndarray]

MOST_TIES = 64
# Differences in log value
TIE = 1e-6  # between the ends of converged climbs, or of interior-point paths, that may be equally high
SAME_VALUE = 1e-3  # between climbs to one peak, even with its kinks rounded
DECISIVE = 3.0  # a likelihood ratio of 20: more than an unfinished climb is expected to gain, or rounding to fake
ERRORS_APART = 10  # times their errors, at which two values of a component are different


class Maxima(NamedTuple):
    """The global maximisers of a target. Fields have the meaning of those in a `map` result."""

    points: Sequence[Point]  # the ties, in lexicographic order; a plateau gives its middle
    error: Point  # absolute and numerical, of the first point
    log_value: float
    method: Method
    notes: Sequence[str] = ()
    plateau: tuple[float, float] | None = None
    on_boundary: bool = False
    unbounded: bool = False
    # R with R R' the inverse of minus the Hessian at the first point, and a row for each component of each unknown.
    # A row is NaN where the component has no standard error: it is discrete, or on a boundary or a kink.
    covariance_root: np.ndarray | None = None
    extent: Extent | None = None  # profile intervals, which go on from what the search found


class EachMaximum(NamedTuple):
    """One maximum for each problem of a batch, along the first axis.

    Where `failed`, the point is no maximiser, and `log_value` is only the highest value that was reached.
    """

    point: Point
    log_value: np.ndarray
    failed: np.ndarray


class Outcome(IntEnum):
    """Of following one candidate to its end. Up to NOT_ATTAINED, its value is a local supremum."""

    ATTAINED, NOT_IDENTIFIED, NOT_ATTAINED, UNBOUNDED, NOT_CONVERGED = range(5)


class Peak(NamedTuple):
    """A finished candidate. Arrays have an entry or a row for each component of a point."""

    outcome: Outcome
    point: np.ndarray
    value: float
    noise: float  # the rounding error of the value
    error: np.ndarray
    root: np.ndarray  # of the covariance
    has_no_se: np.ndarray
    is_undetermined: np.ndarray  # the components along which it is level, or keeps rising
    inside: np.ndarray  # a point nearby, clear of every constraint
    on_boundary: bool = False

    @property
    def se(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)

    def permuted(self, order: np.ndarray) -> Peak:
        fields = ("point", "error", "root", "has_no_se", "is_undetermined", "inside")
        return self._replace(**{name: getattr(self, name)[order] for name in fields})


def distinct(peaks: Sequence[Peak]) -> list[Peak]:
    """The first of each group that are the same within their errors."""
    kept: list[Peak] = []
    for peak in peaks:
        margin = TIE * peak.se + ERRORS_APART * peak.error
        if not any((np.abs(peak.point - other.point) <= margin + ERRORS_APART * other.error).all() for other in kept):
            kept.append(peak)
    return kept


def lexicographic_order(points: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Of ties [tie, component], in which components that agree within their errors count as equal."""
    order = np.argsort(points, axis=0)
    is_new = np.diff(np.take_along_axis(points, order, 0), axis=0, prepend=-np.inf) > 2 * ERRORS_APART * errors.max(0)
    ranks = np.empty(points.shape)
    np.put_along_axis(ranks, order, is_new.cumsum(0), 0)
    return np.lexsort(ranks.T[::-1])
