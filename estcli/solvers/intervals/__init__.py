"""The confidence intervals of `ml`. This is the one place that chooses between an exact interval and a profile.

`linear_normal` has Student's and the chi-squared pivots, and `neyman` inverts the `sampling_law` of a lone unknown's
estimate. `no_events` bounds one unknown when every unit is censored. A `monotone` function of an unknown takes its ends
from that unknown's. Whatever is left gets its profile-likelihood interval.
"""

from __future__ import annotations

from collections.abc import Collection
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr, constant
from estcli.graph.program import evaluate
from estcli.inference.optimize import Maxima
from estcli.inference.target import is_single
from estcli.model.model import Model
from estcli.solvers.intervals.linear_normal import linear_normal_limits
from estcli.solvers.intervals.monotone import is_monotone, spread_over
from estcli.solvers.quantities import range_of

LEAST_DEPTH = 1e-12  # a one-sided level of 1/2 asks for no fall at all, which rounding would blur


class Interval(NamedTuple):
    ends: np.ndarray  # [*shape, 2]; NaN where one wasn't reached
    method: str  # exact or profile


def intervals_of(
    model: Model, maxima: Maxima, level: float, side: str | None, *, may_be_exact: bool, unordered: Collection[str] = ()
) -> dict[str, Interval]:
    """A one-sided bound runs to the end of the quantity's range. A label, an event or a complex value has none."""
    labelled = {x.name for x in model.unknowns if x.labels}
    left_out = model.events | labelled | set(unordered)
    quantities = {name: x for name, x in model.reported.items() if model.shows(name) and name not in left_out}
    return confidence_intervals(model, maxima, quantities, level, side, may_be_exact)


def confidence_intervals(
    model: Model, maxima: Maxima, quantities: dict[str, Expr], level: float, side: str | None, may_be_exact: bool
) -> dict[str, Interval]:
    """For any functions of the unknowns."""
    tail = 1 - level if side else (1 - level) / 2
    exact = _exact_limits(model, maxima, quantities, tail, side) if may_be_exact else {}
    rest = {name: x for name, x in quantities.items() if name not in exact}
    limits, found = exact | (_profile_limits(model, maxima, rest, tail) if rest else {}), {}
    for name, quantity in quantities.items():
        ends = np.array(limits[name])
        if side:
            ends[..., int(side == "lower")] = range_of(quantity, model)[int(side == "lower")]
        found[name] = Interval(ends, "exact" if name in exact else "profile")
    return found


def _exact_limits(
    model: Model, maxima: Maxima, quantities: dict[str, Expr], tail: float, side: str | None
) -> dict[str, np.ndarray]:
    """The lower and the upper confidence limit, each of which fails with probability `tail` at most."""
    if maxima.unbounded:
        return {}
    limits = linear_normal_limits(model, maxima, {x.name: x.symbol for x in model.unknowns} | quantities, tail)
    if not limits and is_single(model.unknowns) and not model.unknowns[0].labels:
        from estcli.solvers.intervals.neyman import neyman_limits
        from estcli.solvers.intervals.no_events import has_no_events, no_event_limits

        ends = (no_event_limits if side and has_no_events(model) else neyman_limits)(model, maxima, tail)
        limits = {} if ends is None else {model.unknowns[0].name: ends}
    for x in (x for x in model.unknowns if not x.shape and x.name in limits):
        grid = spread_over(*range_of(x.symbol, model), limits[x.name])
        for name, quantity in quantities.items():
            if name not in limits and quantity.names <= {x.name}:
                limits |= _through(name, quantity, x.name, grid, limits[x.name])
    return limits


def _through(name: str, quantity: Expr, unknown: str, grid: np.ndarray, ends: np.ndarray) -> dict[str, np.ndarray]:
    """The limits of a function of one unknown, if each of its entries is monotone over the grid."""
    along, at_ends = (
        np.broadcast_to(evaluate(quantity, {unknown: x}), (len(x), *quantity.shape)) for x in (grid, ends)
    )
    if np.isnan(along).any() or np.isnan(at_ends).any() or not is_monotone(along):
        return {}
    return {name: np.moveaxis(np.where(along[-1] >= along[0], at_ends, at_ends[::-1]), 0, -1)}


def _profile_limits(model: Model, maxima: Maxima, quantities: dict[str, Expr], tail: float) -> dict[str, np.ndarray]:
    """Where the signed root of twice the fall in the profile is the normal quantile of each tail."""
    unbounded = [x for x in model.unknowns if np.isinf(range_of(x.symbol, model)).all() and x.shape]
    unwanted = {x.name: constant(np.zeros(x.shape)) for x in unbounded}
    listed = {x.name: x.symbol for x in model.unknowns} | unwanted | quantities
    quantile = -NormalDist().inv_cdf(tail)
    assert maxima.extent is not None
    ends = maxima.extent(concatenate(list(listed.values())), max(quantile**2 / 2, LEAST_DEPTH))
    parts = np.split(ends if quantile >= 0 else ends[:, ::-1], np.cumsum([x.size for x in listed.values()])[:-1])
    return {
        name: part.reshape(*x.shape, 2)
        for (name, x), part in zip(listed.items(), parts, strict=True)
        if name in quantities
    }
