"""Log totals and means of several unknowns for many data sets at once: each data set is one more kind of case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.arithmetic import square
from estcli.graph.expr import Expr
from estcli.graph.structure import substitute
from estcli.inference.integrate.cubature.lattice import Grid, flood_apart
from estcli.inference.integrate.events import is_normal_given_rest
from estcli.inference.integrate.integrand.density import Integrand, Values, case_count, take
from estcli.inference.integrate.integrand.linear import find_block
from estcli.inference.integrate.integrand.pieces import between_data
from estcli.inference.integrate.mass.cases import crossed
from estcli.inference.integrate.mass.modes import find_frames
from estcli.inference.integrate.mass.search import Search
from estcli.inference.integrate.measure import Each
from estcli.inference.integrate.points import Points
from estcli.inference.integrate.several import MOST_COORDINATES, normalize_several
from estcli.inference.target import Factor, Target
from estcli.numerics.grouped import group_log_sum, group_max
from estcli.options import Options

TOLERANCE = 1e-3  # of the coarser lattice, in sd, unless the options set it: a simulation's own error is larger
STEPS = 1.25 * 0.7 ** np.arange(8)
POINTS = 1e6  # in one batch
TYPICAL_POINTS = (1, 20, 200, 1500)  # for one data set at that tolerance, by the number of coordinates
MOST_ALONE = 300  # data sets that may be solved one by one


def normalize_each_several(target: Target, data: Values, quantities: Sequence[Expr], options: Options) -> Each:
    """Those that the batch doesn't settle are solved alone. So is the first, to learn which means exist."""
    count, ends = case_count(data), np.cumsum([1, *(x.size for x in quantities)])
    found = np.full((count, ends[-1]), np.nan)  # the log total, then the means
    batch = _Batch(target, Search(_given(target, take(data, 0))), quantities, options.tolerance or TOLERANCE)
    for start in range(0, count, batch.capacity) if batch.capacity else ():
        found[start : start + batch.capacity] = batch.solve(take(data, slice(start, start + batch.capacity)))
    unsettled = np.flatnonzero(np.isnan(found[:, 0]))
    if len(unsettled) > MOST_ALONE:
        raise NotConverged(f"{len(unsettled):,} simulated data sets would each need a posterior of its own.")
    first = _alone(target, take(data, 0), quantities, replace(options, tolerance=None))
    if first[0] > -np.inf:
        found[:, ~np.isfinite(first)] = first[~np.isfinite(first)]
    for row in unsettled:
        found[row] = _alone(target, take(data, row), quantities, options)
    means = [found[:, end - x.size : end].reshape(count, *x.shape) for x, end in zip(quantities, ends[1:], strict=True)]
    return Each(found[:, 0], means)


def _base(quantity: Expr) -> Expr:
    """The mean of a square follows from the law of its base."""
    return quantity.args[0] if quantity.op is square else quantity


def _given(target: Target, data: Mapping[str, np.ndarray]) -> Target:
    def fixed(f: Factor) -> Factor:
        return replace(
            f,
            log_value=substitute(f.log_value, data),
            distribution=f.distribution.given(data) if f.distribution else None,
            value=None if f.value is None else substitute(f.value, data),
        )

    return Target(target.unknowns, tuple(map(fixed, target.factors)), target.start)


def _alone(target: Target, data: Values, quantities: Sequence[Expr], options: Options) -> np.ndarray:
    own = [substitute(x, data) for x in quantities]
    try:
        measure = normalize_several(_given(target, data), options, own)
        means = [np.ravel(x.value if x.is_constant else measure.expect(x).mean) for x in own]
        log_total, error = measure.log_total()
        if options.tolerance and error > 100 * options.tolerance:
            raise NotConverged("A simulated data set's posterior didn't reach the accuracy that was asked for.")
        return np.concatenate([[log_total], *means])
    except NoAnswer as failure:
        log_total = -np.inf if failure.reason == "impossible_observation" else np.inf
        return np.array([log_total] + [np.nan] * sum(x.size for x in own))


class _Batch:
    """`capacity` is how many data sets it takes at once: 0 where the model is beyond a lattice."""

    def __init__(self, target: Target, search: Search, quantities: Sequence[Expr], tolerance: float) -> None:
        block = find_block(target, lambda names: all(is_normal_given_rest(_base(x), names) for x in quantities))
        self.integrand = Integrand(target, block, between_data(target))
        self.search, self.quantities, self.tolerance, self.depth = search, quantities, tolerance, 7 - np.log(tolerance)
        size, self.capacity = self.integrand.size, 0
        if size <= MOST_COORDINATES:
            load = search.lattice.count * TYPICAL_POINTS[size] * (self.depth / 14) ** (2 * size)
            self.capacity = int(POINTS / load / (1 + sum(x.size for x in quantities) / 8))

    def solve(self, data: Values) -> np.ndarray:
        """NaN for a data set on which no two lattices agreed."""
        count, discrete = case_count(data), self.search.discrete.split(self.search.lattice.every())
        integrand = self.integrand.with_cases(crossed([data, discrete]))
        owners = np.repeat(np.arange(count), case_count(discrete))  # each case's data set
        starts = self.search.objective.unknowns.split(self.search.scatter)
        frames = find_frames(integrand, starts, 1 if self.search.is_plain(integrand) else 3)
        if not integrand.size:
            found = self._summary(Points(integrand, frames.centre, frames.owner), owners, frames.log_peak)[0]
            return np.where(found[:, :1] > -np.inf, found, [-np.inf] + [np.nan] * (found.shape[1] - 1))
        peaks = group_max(frames.log_peak + frames.log_volume, owners[frames.owner], count)
        found = last = np.full((count, 1 + sum(x.size for x in self.quantities)), np.nan)
        coarsest = np.full(count, np.inf)
        for step in STEPS:
            frames = frames.only(np.isnan(found[owners[frames.owner], 0]))
            grid, rows = Grid(frames, step, np.full(integrand.size, 4.0)), np.arange(len(frames.owner))
            if not rows.size:
                break
            flooded = flood_apart(
                integrand, grid, [(rows, frames.centre)], peaks[owners] - self.depth, None, 20 * POINTS
            )
            if flooded is None:
                break
            frames = flooded.grid.frames
            coarsest = np.minimum(coarsest, -group_max(-flooded.coarsest, owners[frames.owner], count))
            points = Points(integrand, flooded.u, frames.owner[flooded.rows])
            answer, scale = self._summary(points, owners, flooded.log_weights)
            is_settled = (np.abs(answer - last) <= self.tolerance * scale + 1e-12 * np.abs(answer)).all(1)
            is_settled &= np.isfinite(answer[:, 0])  # those that settled earlier have no points now
            found = np.where(is_settled[:, None], answer, found)
            last = np.where(step <= coarsest[:, None], answer, np.nan)
        return found

    def _summary(self, points: Points, owners: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each data set's log total and means, and the scales by which to judge them."""
        owner, count = owners[points.owner], owners[-1] + 1
        log_totals = group_log_sum(log_weights, owner, count)
        weights = np.exp(log_weights - log_totals[owner])
        answers, scales = [log_totals], [np.ones(count)]
        for quantity in self.quantities:
            means, sds = points.laws(_base(quantity))
            if quantity.op is square:
                means, sds = means**2 + sds**2, sds * np.sqrt(4 * means**2 + 2 * sds**2)
            for mean, sd in zip(means.T, sds.T, strict=True):
                answers.append(np.bincount(owner, weights * mean, count))
                scales.append(np.sqrt(np.bincount(owner, weights * ((mean - answers[-1][owner]) ** 2 + sd**2), count)))
        return np.stack(answers, 1), np.stack(scales, 1)
