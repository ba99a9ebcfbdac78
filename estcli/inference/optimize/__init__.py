"""Maximising a target. This is the one place that chooses a method, and it imports only the one that it needs.

`single` hands one scalar unknown to `univariate`. For more, a `search` lays out the `problem`, draws `starts`, makes
`climbs` from them, and has the best ones `finish`. `several` judges what it found, with `spikes` and `faults` to say
why there is no maximum. `intervals` go on from there, and `each` climbs for many data sets at once.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.graph.expr import Array, Expr
from estcli.inference.optimize.found import EachMaximum, Maxima, Point
from estcli.inference.target import Target, is_single

__all__ = ["EachMaximum", "Maxima", "Point", "extent", "maximize", "maximize_each"]


def maximize(target: Target) -> Maxima:
    """The global maximisers. Raises NoAnswer where there is none, and NotConverged where they weren't reached."""
    if is_single(target.unknowns):
        from estcli.inference.optimize.single import maximize_single

        return maximize_single(target)
    from estcli.inference.optimize.several import maximize_several

    return maximize_several(target)


def maximize_each(target: Target, values: Mapping[str, Array]) -> EachMaximum:
    """The maximum for each set of values of the target's other variables, such as data drawn many times.

    Each of `values` has one batch axis in front, or none.
    """
    from estcli.inference.optimize.each import batch_for

    batch = batch_for(target)
    if not is_single(target.unknowns):
        return batch.maximize(values)
    from estcli.inference.optimize.single import maximize_single_each

    if batch.objective.space.discrete or batch.objective.has_kinks or not batch.objective.is_concave:
        return maximize_single_each(target, values)
    each = batch.maximize(values)
    if (rows := np.flatnonzero(each.failed)).size:
        again = maximize_single_each(target, batch.data.split(np.atleast_2d(batch.data.pack(values))[rows]))
        name = target.unknowns[0].name
        each.point[name][rows], each.log_value[rows] = again.point[name], again.log_value
        each.failed[rows] = again.failed
    return each


def extent(target: Target, maxima: Maxima, quantities: Expr, depth: float) -> np.ndarray:
    """The least and greatest value of each entry of a list, where the target is within `depth` of its maximum.

    The list starts with the unknowns' components. An end that wasn't reached is NaN.
    """
    if maxima.search is None:
        from estcli.inference.optimize.intervals.single import single_extent

        return single_extent(target, quantities, maxima.log_value - depth)
    from estcli.inference.optimize.intervals.several import profile_extent

    return profile_extent(maxima.search, quantities, maxima.log_value, depth)
