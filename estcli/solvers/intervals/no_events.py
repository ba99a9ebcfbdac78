"""The one-sided bound from a test in which every unit is censored, such as a life test with no failure.

The likelihood is then the probability of what was seen, and no outcome is more extreme. So the exact bound is where
the likelihood is 1 - level: the bound of a zero-failure demonstration test.
"""

from __future__ import annotations

import numpy as np

from estcli.graph.arrays import flatten
from estcli.graph.expr import Expr
from estcli.inference.optimize import Maxima
from estcli.inference.optimize.single import GLOBAL
from estcli.inference.optimize.single_profile import single_extent
from estcli.inference.target import is_single
from estcli.inference.unknown import span_of
from estcli.model.model import Model, Observed
from estcli.solvers.quantities import range_of
from estcli.univariate.maximum import find_maximum


def has_no_events(model: Model) -> bool:
    """Whether there is one unknown, and every unit is censored on the same side."""

    def is_open(end: np.ndarray | None, seen: Observed) -> bool:
        return end is not None and bool(np.isinf(end if seen.counts is None else end[seen.counts > 0]).all())

    observed = (model.observation or {}).values()
    is_one_sided = all(is_open(y.at_most, y) for y in observed) or all(is_open(y.at_least, y) for y in observed)
    return is_single(model.unknowns) and is_one_sided


def supremum(model: Model) -> Maxima:
    """At the infinite value towards which the likelihood keeps rising."""
    (x,), target = model.unknowns, model.log_likelihood()
    best = find_maximum(target.log_value, span_of(target))
    point, error = {x.name: np.float64(best.positions[0])}, {x.name: np.float64(0)}

    def extent(quantities: Expr, depth: float) -> np.ndarray:
        return single_extent(target, quantities, best.log_value - depth)

    return Maxima([point], error, best.log_value, GLOBAL, on_boundary=True, extent=extent)


def no_event_limits(model: Model, maxima: Maxima, tail: float) -> np.ndarray | None:
    """None unless the values that make the data that likely run to an end of the unknown's range."""
    (x,) = model.unknowns
    assert maxima.extent is not None
    ends = maxima.extent(flatten(x.symbol), maxima.log_value - np.log(tail))[0]
    return ends if np.isin(ends, range_of(x.symbol, model)).any() else None
