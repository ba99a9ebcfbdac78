"""Maximising a target. This is the one place that chooses a method, and it imports only the one that it needs.

`single` and `single_profile` hand one scalar unknown to `estcli.line`. `several` judges what a `search` of more found:

- The problem: `objective` lays it out and reads its form (`concavity`, `kinks`), `surface` compiles it, `rows` samples
  long data, and `lattice` lists the discrete values.
- The global search: `multistart` sends a `climber` up from many `starts` (`magnitudes`, `centres`, `frequencies`),
  first on a least-squares fit (`squares`, `beam`, `features`). `feasible` finds a start between narrow constraints.
- The last digits: `refine` works in `natural` coordinates, by Newton's method (`regular`, `active_set`) or along a
  `barrier` `path` (`branches`).
- No maximum: `ridges` and `spikes` find the cause, and `faults` words it.

`profile` and `tracing` go on to intervals, and `each` climbs for many data sets at once.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.formula.expr import Array, Expr
from estcli.inference.maxima.found import EachMaximum, Maxima, Point
from estcli.inference.space import Layout
from estcli.inference.target import Target, is_single

__all__ = ["EachMaximum", "Maxima", "Point", "extent", "maximize", "maximize_each"]


def maximize(target: Target) -> Maxima:
    """The global maximisers. Raises NoAnswer where there is none, and NotConverged where they weren't reached."""
    if is_single(target.unknowns):
        from estcli.inference.maxima.single import maximize_single

        return maximize_single(target)
    from estcli.inference.maxima.several import maximize_several

    return maximize_several(target)


def maximize_each(target: Target, values: Mapping[str, Array], start: Point | None = None) -> EachMaximum:
    """The maximum for each set of values of the target's other variables, such as data drawn many times.

    Each of `values` has one batch axis in front, or none. So has each of `start`, which is a hint for some unknowns.
    """
    from estcli.inference.maxima.each import maximize_batch
    from estcli.inference.maxima.objective import Objective

    objective = Objective(target)
    if not is_single(target.unknowns):
        return maximize_batch(objective, values, start or {})
    from estcli.inference.maxima.single import maximize_single_each

    if objective.space.discrete or objective.has_kinks or not objective.is_concave:
        return maximize_single_each(target, values)
    each = maximize_batch(objective, values, start or {})
    if (rows := np.flatnonzero(each.failed)).size:
        table = Layout(objective.data)
        again = maximize_single_each(target, table.split(np.atleast_2d(table.pack(values))[rows]))
        name = target.unknowns[0].name
        each.point[name][rows], each.log_value[rows] = again.point[name], again.log_value
        each.failed[rows] = again.failed
    return each


def extent(target: Target, maxima: Maxima, quantities: Expr, depth: float) -> np.ndarray:
    """The least and greatest value of each entry of a list, where the target is within `depth` of its maximum.

    The list starts with the unknowns' components. An end that wasn't reached is NaN.
    """
    if maxima.search is None:
        from estcli.inference.maxima.single_profile import single_extent

        return single_extent(target, quantities, maxima.log_value - depth)
    from estcli.inference.maxima.profile import profile_extent

    return profile_extent(maxima.search, quantities, maxima.log_value, depth)
