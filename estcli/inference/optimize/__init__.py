"""Maximising a target. This is the one place that chooses a method, and it imports only the one that it needs.

A target is split into independent `blocks`. One scalar unknown goes to `single`, which has a proof. Amplitudes that
each snapshot has anew are `concentrated` out. Several unknowns are `centred` and laid out as an `objective`, and a
`search` goes through these steps:

- climb: `multistart` sends an `ascent` up from `starts`, first on the `variable_projection` of a least-squares fit. The
  `periodogram` gives starts for frequencies, and `discrete` the moves of discrete unknowns.
- `finish`: Newton's method with an `active_set`, or else an `interior_point`.
- judge: `existence` says why there is no maximum, and `profile` gives intervals.

`batch` takes the same steps for many data sets at once, with less effort for each. Targets that differ only in
their numbers are `stacked`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estcli.graph.expr import Array, Expr, Role, walk
from estcli.graph.program import evaluate
from estcli.inference.optimize.maxima import EachMaximum, Maxima, Point
from estcli.inference.target import Target, is_single

if TYPE_CHECKING:
    from estcli.inference.gaussian.snapshots import Snapshots
    from estcli.inference.optimize.batch import Batch

__all__ = [
    "EachMaximum",
    "Maxima",
    "Modes",
    "Point",
    "find_modes",
    "maximize",
    "maximize_each",
    "maximize_together",
    "scatter",
    "snapshots_of",
]

FEWEST_AMPLITUDES = 24  # in all the snapshots: fewer are fitted as quickly by one dense QR


def maximize(target: Target) -> Maxima:
    """The global maximisers. Raises NoAnswer where there is none, and NotConverged where they weren't reached."""
    if any(x.is_circular for x in target.unknowns):
        from estcli.inference.optimize.on_circles import maximize_circular

        return maximize_circular(target, maximize)
    if target.steps:
        from estcli.inference.chains.mode import maximize_along_chain

        if maxima := maximize_along_chain(target, maximize):
            return maxima
    if is_single(target.unknowns) and not any(node.role is Role.SAMPLED for node in walk([target.log_value])):
        from estcli.inference.optimize.single import maximize_single

        maxima = maximize_single(target)
        return maxima._replace(extent=partial(_single_extent, target, maxima.log_value))
    from estcli.inference.optimize.blocks import Blocks
    from estcli.inference.optimize.centred import maximize_centred
    from estcli.inference.optimize.objective import Objective

    objective = Objective(target)
    blocks = Blocks.of(objective)
    if blocks is not None:
        return blocks.maximize(maximize)
    if snapshots := snapshots_of(target):
        from estcli.inference.optimize.concentrated import maximize_concentrated

        return maximize_concentrated(target, snapshots)
    return maximize_centred(objective)


def snapshots_of(target: Target) -> Snapshots | None:
    """Linear unknowns that each of many snapshots has anew, if the target has them."""
    if sum(x.symbol.size for x in target.unknowns if x.shape) < FEWEST_AMPLITUDES or target.steps:
        return None
    from estcli.inference.optimize.concentrated import find_snapshots

    return find_snapshots(target)


def _single_extent(target: Target, top: float, quantities: Expr, depth: float) -> np.ndarray:
    from estcli.inference.optimize.single_profile import single_extent

    return single_extent(target, quantities, top - depth)


def maximize_each(target: Target, values: Mapping[str, Array]) -> EachMaximum:
    """The maximum for each set of values of the target's other variables, such as data drawn many times.

    Each of `values` has one batch axis in front, or none.
    """
    if target.steps:
        from estcli.inference.chains.mode import maximize_each_chain

        if found := maximize_each_chain(target, values):
            return found
    batch = _batch_for(target)
    if not is_single(target.unknowns):
        return batch.maximize(values)
    from estcli.inference.optimize.single import maximize_single_each

    objective = batch.written
    if objective.discrete or objective.kinks or not objective.is_concave:
        return maximize_single_each(target, values)
    each = batch.maximize(values)
    rows = np.flatnonzero(each.failed)
    if rows.size:
        again = maximize_single_each(target, batch.data.split(np.atleast_2d(batch.data.pack(values))[rows]))
        name = target.unknowns[0].name
        each.point[name][rows], each.log_value[rows] = again.point[name], again.log_value
        each.failed[rows] = again.failed
    return each


def maximize_together(targets: Sequence[Target]) -> list[Maxima | None]:
    """The maxima that come more quickly because the targets are alike. None for each that is left to `maximize`."""
    from estcli.inference.optimize.stacked import maximize_stacked

    return maximize_stacked(targets, maximize)


@lru_cache(maxsize=8)
def _batch_for(target: Target) -> Batch:
    """A simulation comes in many rounds, which share what is compiled and what the pilots have shown."""
    from estcli.inference.optimize.batch import Batch

    return Batch(target)


class Modes(NamedTuple):
    """Local maxima along the first axis, the highest first."""

    points: Point
    log_values: np.ndarray  # estimates, where the search was of a sample of the rows


def find_modes(target: Target, depth: float, most: int) -> Modes:
    """Where the search for the maximum stopped climbing, down to `depth` below the highest.

    Nothing is finished or judged, so a point may be on a pole or a ridge. A concave target gives only a good start.
    """
    from estcli.inference.optimize.centred import CentredProblem
    from estcli.inference.optimize.objective import Objective
    from estcli.inference.optimize.search import Search

    if snapshots := snapshots_of(target):
        points, values = find_modes(snapshots.profile, depth, most)
        return Modes({**points, **{name: evaluate(x, points) for name, x in snapshots.best.items()}}, values)
    problem = CentredProblem(Objective(target), 1)
    search = Search(problem.objective)
    found = search.candidates
    found = found.take(found.values > found.values.max(initial=-np.inf) - depth)
    flat = found.points[:, search.orders].reshape(-1, found.points.shape[1])
    values = np.repeat(found.values, len(search.orders))
    return Modes(problem.objective.unknowns.split(problem.written(flat[:most])), values[:most])


def scatter(target: Target, count: int) -> Point:
    """Cheap starting values along the first axis: the spec's `start` or the middle of the ranges, then random ones."""
    from estcli.inference.optimize.objective import Objective
    from estcli.inference.optimize.starts import Starts

    starts = Starts(Objective(target))
    first = np.concatenate([starts.given(), starts.middle()])[:1]
    return starts.objective.unknowns.split(np.concatenate([first, starts.draw(count)]) if count else first)
