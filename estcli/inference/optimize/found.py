"""What a search for maxima returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from estcli.graph.expr import Array
from estcli.method import Method

if TYPE_CHECKING:
    from estcli.inference.optimize.search import Search

Point: TypeAlias = Mapping[str, Array]  # unknown -> a value in its shape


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
    search: Search | None = None  # what the search for several unknowns found, from which intervals go on


class EachMaximum(NamedTuple):
    """One maximum for each problem of a batch, along the first axis.

    Where `failed`, the point is no maximiser, and `log_value` is only the highest value that was reached.
    """

    point: Point
    log_value: np.ndarray
    failed: np.ndarray
