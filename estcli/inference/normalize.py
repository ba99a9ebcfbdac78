"""A target as a probability measure. This is the one place that chooses how to integrate.

The problem is first made as small as its structure allows: independent blocks are parted, and predictions, lists of
labels and the linear Gaussian unknowns are integrated out in closed form. One scalar then goes to `univariate`. Any
other remainder is listed, and integrated by cubature if it has at most three coordinates, or else sampled.

Each method is imported when it is chosen.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.expr import Expr, Singularity
from estcli.graph.structure import substitute
from estcli.inference.integrate.measure import Each, Measure
from estcli.inference.target import Factor, Target, Variable, ancestors_first, is_single
from estcli.options import Options

if TYPE_CHECKING:
    from estcli.inference.gaussian.linear_model import LinearGaussian
    from estcli.inference.integrate.weighted import Weighted

MOST_PARTED = 64  # entries of lists that become unknowns of their own. Sampling is quicker than more integrals
MOST_REJOINED = 12  # the same where a quantity mixes them, since many scalars are sampled more slowly than one list
FEWEST_COMBINATIONS = 300  # of a list of labels: with fewer, they may as well be listed
MOST_COMBINATIONS = 1e7  # that any list of cases could hold
MOST_PREDICTED_WORK = 2e4  # for a prediction's moments and cdf at one point, past which it is an unknown like any other
TYPICAL_POINTS = (1, 300, 5e3, 5e4)  # that cubature evaluates, by the number of coordinates
CUBATURE_WORK = 4e9  # elementwise operations, past which sampling is the quicker way
SAMPLING_POINTS, CHAIN_POINTS = 3e4, 1e6  # that importance sampling evaluates, and chains with their gradients
MOST_KEPT = 1.3e8  # numbers in the linear part's laws at those points, of which under half are drawn as a rule
FEW_LEFT = 16  # coordinates beside those that are integrated out. More need chains, with an integral at every step
LONG_LIST = 150  # entries, past which a sampler spends most of its time on their dense covariance
FEW_GROUPS = 10
MOST_SAMPLED_STEPS = 1000  # entries of a path that has no recursion

BATCH_TOLERANCE = 1e-3  # of the coarser lattice, in sd, unless the options set it: a simulation's own error is larger
ROUND_TOLERANCE = 1e-6  # of the coarser rule on a circle, which leaves the finer one its square
ROUGH_TOLERANCE = 1e-4  # from which a batch of one smooth unknown goes to cubature, which is quicker but proves nothing
MOST_ALONE = 300  # data sets that may be solved one by one


def normalize(target: Target, options: Options, quantities: Sequence[Expr] = (), *, may_sample: bool = True) -> Measure:
    """The target as a probability measure, for the unknowns and these other quantities.

    Raises NoAnswer where the total is 0 or infinite, and NotConverged where no method reaches a known accuracy.
    """
    return _Normalizer(options, may_sample).in_blocks(target, quantities)


def normalize_on_circles(target: Target, options: Options, quantities: Sequence[Expr] = ()) -> Measure:
    """The same, but the mean, the sd and the quantiles of an unknown whose range wraps are those on its circle."""
    if not any(x.is_circular for x in target.unknowns):
        return normalize(target, options, quantities)
    from estcli.inference.integrate.directions import CircularMeasure

    return CircularMeasure(target, quantities, lambda cut, asked: normalize(cut, options, asked))


def without_effects(target: Target, unwanted: Collection[str]) -> Target:
    """With long lists of normal effects integrated out as a mixed model's, where nothing is asked of them.

    They stay where cubature can afford them, since the other linear unknowns are then integrated out too.
    """
    lists = [x for x in target.unknowns if x.name in unwanted and x.distribution.is_proper]
    # The spread of a few effects has a heavy tail, along which their mean must be integrated out or drawn with them.
    if target.steps or sum(x.symbol.size for x in lists) <= LONG_LIST or any(x.symbol.size < FEW_GROUPS for x in lists):
        return target
    from estcli.inference.gaussian.linear_model import linear_part
    from estcli.inference.gaussian.mixed_model import mixed_model

    linear = linear_part(target)
    if linear and _is_in_reach(target, linear, 2 if linear.has_blocks else 3):
        return target
    model = mixed_model(target, [x.name for x in lists])
    return model.rest if model and 0 < sum(x.symbol.size for x in model.rest.unknowns) <= FEW_LEFT else target


class _Normalizer:
    """Each step removes what it can, and passes the rest to the next."""

    def __init__(self, options: Options, may_sample: bool) -> None:
        self.options, self.may_sample = options, may_sample

    def in_blocks(self, target: Target, quantities: Sequence[Expr]) -> Measure:
        if target.steps:
            from estcli.inference.chains import chain_in, require_short
            from estcli.inference.chains.posterior import ChainMeasure

            if chain := chain_in(target):
                return ChainMeasure(chain, quantities, self.options, self.in_blocks, self.numerically)
            require_short(target, MOST_SAMPLED_STEPS)
        if is_single(target.unknowns):
            from estcli.inference.integrate.single import normalize_single

            return normalize_single(target)
        blocks, lists = _independent_blocks(target, quantities)
        if len(blocks) < 2:
            return self.collapsed(target, quantities)
        from estcli.inference.integrate.independent import Independent

        def together(some: Target, quantities: Sequence[Expr]) -> Measure:
            return self.collapsed(some, quantities, kept={name for x in quantities for name in x.names})

        return Independent(blocks, lists, quantities, self.in_blocks, together)

    def collapsed(self, target: Target, quantities: Sequence[Expr], kept: Collection[str] = ()) -> Measure:
        """The `kept` unknowns stay in the integral."""
        candidates = [x for x in ancestors_first(target.unknowns)[::-1] if x.name not in kept]
        for x in (x for x in candidates if _has_many_combinations(x) or _is_predictable(x)):
            from estcli.inference.integrate.collapsed import Predicted, Summed
            from estcli.inference.marginalize import as_labels, as_leaf

            def of_rest(rest: Target, moments: Sequence[Expr], name: str = x.name) -> Measure:
                asked = [quantity for quantity in quantities if name not in quantity.names]
                asked += [moment for moment in moments if moment.names]
                return self.collapsed(rest, asked, kept) if kept else self.in_blocks(rest, asked)

            def whole(quantity: Expr) -> Measure:
                return self.collapsed(target, [quantity], {*kept, *quantity.names})

            labels = as_labels(target, x) if _has_many_combinations(x) else None
            if labels is not None:
                return Summed(labels, of_rest, whole)
            leaf = as_leaf(target, x) if _is_predictable(x) else None
            if leaf is not None and _is_cheap_to_predict(x):
                moments = Predicted.moments_of(x)
                return Predicted(x, moments, of_rest(leaf.rest, moments), whole)
        return self.centred(target, quantities)

    def centred(self, target: Target, quantities: Sequence[Expr]) -> Measure:
        """Newton's method doesn't mind a covariate's offset, but a phase winds it into a spiral of many peaks.

        An array's amplitudes are integrated out first.
        """
        from estcli.graph.analysis.breakpoints import is_periodic

        if is_periodic([target.log_value], [x.name for x in target.unknowns]):
            from estcli.inference.integrate.wrapped import unwound
            from estcli.inference.optimize import snapshots_of

            snapshots = snapshots_of(target)
            if snapshots and all(x.names.isdisjoint(snapshots.best) for x in quantities):
                from estcli.inference.integrate.amplitudes import WithAmplitudes

                return WithAmplitudes(snapshots, quantities, self.centred)
            measure = unwound(target, quantities, self.numerically, self.options if self.may_sample else None)
            if measure is not None:
                return measure
        return self.by_groups(target, quantities) or self.numerically(target, quantities)

    def by_groups(self, target: Target, quantities: Sequence[Expr]) -> Measure | None:
        """With the longest list integrated out entry by entry, where that is better than to sample it with the rest."""
        from estcli.inference.gaussian.linear_model import linear_part

        x = max(target.unknowns, key=lambda x: x.symbol.size, default=None)
        if x is None or not self.may_sample or not _is_worth_eliminating(x, target):
            return None
        if (linear := linear_part(target)) is not None and x.name in linear.names:
            return None
        from estcli.inference.groups.elimination import by_groups
        from estcli.inference.integrate.grouped import Grouped, answers

        elimination = by_groups(target, [x], is_quick=True)
        if elimination and elimination.is_exact and not _has_many_combinations(x, MOST_COMBINATIONS):
            return None  # a list of them all gives even a function of several entries exactly
        if elimination and elimination.is_entrywise and all(answers(elimination, target, q) for q in quantities):
            # An overflow inside the groups' integrals can pass for an infinite total, so the joint density judges that.
            with contextlib.suppress(NotConverged, NoAnswer):
                return Grouped(x, elimination, quantities, self.numerically, self.options)
        return None

    def numerically(self, target: Target, quantities: Sequence[Expr]) -> Weighted:
        from estcli.inference.gaussian.linear_model import linear_part
        from estcli.inference.integrate.events import is_normal_given_rest
        from estcli.inference.integrate.integrand import Integrand
        from estcli.inference.integrate.locate import Search, locate
        from estcli.inference.integrate.refinement import Cubature, Unsettled

        search = Search(target)
        search.check_recession()
        exact = linear_part(target, lambda names: all(is_normal_given_rest(x, names) for x in quantities))
        linear, is_in_reach = _linear_part_for_cubature(target, exact, bool(quantities) and self.may_sample)
        located = locate(search, linear, in_cells=True) if is_in_reach else None
        if located is not None:
            with contextlib.suppress(Unsettled):
                return Cubature(located, quantities, self.options)
            located.require_every_mode()
        if not self.may_sample:
            raise NotConverged("The integral over the unknowns is beyond cubature.")
        from estcli.inference.integrate.sampled import sample

        rest = Integrand(target, exact)
        is_cheap = rest.work * (SAMPLING_POINTS if rest.size <= FEW_LEFT else CHAIN_POINTS) < CUBATURE_WORK
        if exact and exact.has_blocks and rest.size <= FEW_LEFT:  # chains are slower still on so many linked effects
            is_cheap |= exact.numbers * SAMPLING_POINTS < MOST_KEPT
        return sample(search, exact if is_cheap else None, quantities, self.options)


def _independent_blocks(target: Target, quantities: Sequence[Expr]) -> tuple[list[Target], dict[str, Expr]]:
    """And the lists that were parted into scalars for it. A target with a closed form is left whole."""
    from estcli.graph.analysis.entrywise import entries_used
    from estcli.inference.factorize import as_scalars, independent_blocks

    blocks, lists = independent_blocks(target), {}
    is_of_lists = all(x.shape and not _has_many_combinations(x) for x in target.unknowns)
    mixes = is_of_lists and any(entries_used(q, x.symbol) is None for q in quantities for x in target.unknowns)
    most = MOST_REJOINED if mixes else MOST_PARTED
    may_part = len(blocks) == 1 and is_of_lists and 1 < sum(x.symbol.size for x in target.unknowns) <= most
    if not (may_part or len(blocks) > 1) or _has_closed_form(target):
        return [target], {}
    for x in target.unknowns if may_part else ():
        parted = as_scalars(target, x)
        if parted is None:
            return blocks, {}
        target, lists[x.name] = parted
    return independent_blocks(target) if lists else blocks, lists


def _is_worth_eliminating(x: Variable, target: Target) -> bool:
    """Each point then costs some dozens. That buys cubature's digits, or spares chains a list that is hard for them."""
    from estcli.inference.integrate.cubature import MOST_COORDINATES

    size, support = x.symbol.size, x.distribution.support
    left = sum(y.symbol.size for y in target.unknowns) - size
    can_be_listed = support.listed(FEWEST_COMBINATIONS) is not None and not _has_many_combinations(x)
    is_hard = size > LONG_LIST or support.is_discrete
    is_beyond_cubature = size > MOST_COORDINATES or (size > 1 and not is_hard and size + left > MOST_COORDINATES)
    return is_beyond_cubature and not can_be_listed and left <= (FEW_LEFT if is_hard else MOST_COORDINATES - 1)


def _has_closed_form(target: Target) -> bool:
    from estcli.inference.gaussian.linear_model import linear_part

    if any(x.distribution.is_proper and not x.distribution.gaussian() for x in target.unknowns):
        return False
    linear = linear_part(target)
    return linear is not None and not linear.marginal.unknowns


def _has_many_combinations(x: Variable, fewest: float = FEWEST_COMBINATIONS) -> bool:
    values = x.distribution.support.listed(FEWEST_COMBINATIONS) if x.shape else None
    return values is not None and float(len(values)) ** min(x.symbol.size, 100) >= fewest


def _is_predictable(x: Variable) -> bool:
    """Whether its law has parents, and a fixed support. A normal law or a short list of values has a quicker way."""
    law, support = x.distribution, x.distribution.support
    if not law.names or law.event_shape or law.gaussian() or support.low.names or support.high.names:
        return False
    is_count = support.step is not None and support.step.equals(1) and support.high.equals(np.inf)
    return is_count or not support.is_discrete


def _is_cheap_to_predict(x: Variable) -> bool:
    from estcli.graph.program import Program

    law = x.distribution
    return Program(law.mean(), law.variance(), law.log_cdf(x.symbol)).work < MOST_PREDICTED_WORK


def _is_in_reach(target: Target, linear: LinearGaussian, most: int) -> bool:
    """Whether cubature can afford what the linear part leaves, and that is at most so many coordinates."""
    from estcli.inference.integrate.integrand import Integrand

    integrand = Integrand(target, linear)
    size = integrand.size
    return not size or (size <= most and integrand.work * TYPICAL_POINTS[size] < CUBATURE_WORK)


def _linear_part_for_cubature(
    target: Target, exact: LinearGaussian | None, may_sample_quantities: bool
) -> tuple[LinearGaussian | None, bool]:
    """What to integrate out, and whether that leaves few enough coordinates. `exact` serves every quantity."""
    from estcli.inference.gaussian.linear_model import linear_part
    from estcli.inference.integrate.cubature import MOST_COORDINATES
    from estcli.inference.integrate.integrand import Integrand

    if exact and _is_in_reach(target, exact, MOST_COORDINATES):
        return exact, True
    if Integrand(target).size <= MOST_COORDINATES:
        return None, True
    linear = linear_part(target) if may_sample_quantities else None
    return linear, linear is not None and _is_in_reach(target, linear, MOST_COORDINATES)


def normalize_each(
    target: Target, data: Mapping[str, np.ndarray], quantities: Sequence[Expr], options: Options
) -> Each:
    """Log totals and means for many data sets at once. Each array of `data` has one axis over them in front.

    The data sets that the batch doesn't settle are solved alone. So is the first, to learn which means exist.
    """
    from estcli.inference.factorize import independent_blocks
    from estcli.inference.integrate.single import normalize_each_single

    if target.steps:
        from estcli.inference.chains.posterior import normalize_each_chain

        if each := normalize_each_chain(target, data, quantities):
            return each
    if not quantities and len(blocks := independent_blocks(target)) > 1:
        return Each(sum((_distinct_totals(block, data, options) for block in blocks), np.zeros(1)), [])
    is_round = is_single(target.unknowns) and _is_smooth_circle(target, quantities)
    if is_single(target.unknowns) and not (is_round or _is_rough_and_smooth(target, options)):
        return normalize_each_single(target, data, quantities)
    from estcli.inference.integrate.integrand import case_count, take

    count, ends = case_count(data), np.cumsum([1, *(x.size for x in quantities)])
    if is_round:
        from estcli.inference.integrate.directions import round_the_circle

        found = round_the_circle(target, data, quantities, min(options.tolerance or 1, ROUND_TOLERANCE))
    else:
        found = _in_batches(target, data, quantities, options.tolerance or BATCH_TOLERANCE)
    (unsettled,) = np.nonzero(np.isnan(found[:, 0]))
    if is_single(target.unknowns) and unsettled.size:
        log_total, means = normalize_each_single(target, take(data, unsettled), quantities)
        found[unsettled] = np.column_stack([log_total, *(mean.reshape(len(unsettled), -1) for mean in means)])
        unsettled = unsettled[:0]
    if len(unsettled) > MOST_ALONE:
        raise NotConverged(f"{len(unsettled):,} simulated data sets would each need a posterior of its own.")
    if not is_round:  # on which a smooth quantity is bounded
        first = _alone(target, take(data, 0), quantities, replace(options, tolerance=None))
        if first[0] > -np.inf:
            found[:, ~np.isfinite(first)] = first[~np.isfinite(first)]
    for row in unsettled:
        found[row] = _alone(target, take(data, row), quantities, options)
    means = [found[:, end - x.size : end].reshape(count, *x.shape) for x, end in zip(quantities, ends[1:], strict=True)]
    return Each(found[:, 0], means)


def _distinct_totals(block: Target, data: Mapping[str, np.ndarray], options: Options) -> np.ndarray:
    """A block uses only some of the data, which many data sets may have in common."""
    used = {name: rows for name, rows in data.items() if name in block.log_value.names} or data
    table = np.hstack([rows.reshape(len(rows), -1) for rows in used.values()])
    _, firsts, kinds = np.unique(table, return_index=True, return_inverse=True, axis=0)
    return normalize_each(block, {name: rows[firsts] for name, rows in used.items()}, (), options).log_total[kinds]


def _is_smooth_circle(target: Target, quantities: Sequence[Expr]) -> bool:
    """Whether its one unknown is circular, and nothing jumps, kinks or has a pole along it."""
    from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
    from estcli.graph.structure import split_guards

    (x,) = target.unknowns
    kinds = PIECEWISE | {Singularity.POLE}
    return x.is_circular and not breakpoints([split_guards(target.log_value)[0], *quantities], [x.name], kinds)


def _is_rough_and_smooth(target: Target, options: Options) -> bool:
    """Whether few digits are asked, of one continuous unknown in which nothing jumps, kinks or repeats."""
    from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints, is_periodic
    from estcli.graph.structure import split_guards

    (x,) = target.unknowns
    if (options.tolerance or 0) < ROUGH_TOLERANCE or x.distribution.support.is_discrete:
        return False
    bare, walls = split_guards(target.log_value)
    has_moving_wall = any(x.name in wall.names and len(wall.names) > 1 for wall in walls)
    return not (has_moving_wall or breakpoints([bare], [x.name], PIECEWISE) or is_periodic([bare], [x.name]))


def _in_batches(
    target: Target, data: Mapping[str, np.ndarray], quantities: Sequence[Expr], tolerance: float
) -> np.ndarray:
    """[data set, the log total and then the means], NaN where cubature doesn't settle them."""
    from estcli.inference.gaussian.linear_model import linear_part
    from estcli.inference.integrate.batch import BatchCubature, base_of
    from estcli.inference.integrate.cells import between_data
    from estcli.inference.integrate.events import is_normal_given_rest
    from estcli.inference.integrate.integrand import Integrand, case_count, take
    from estcli.inference.integrate.locate import MOST_MODES, Search

    search, count = Search(_given(target, take(data, 0))), case_count(data)
    found = np.full((count, 1 + sum(x.size for x in quantities)), np.nan)
    if search.lattice.count > 25 * MOST_MODES:
        return found
    linear = linear_part(target, lambda names: all(is_normal_given_rest(base_of(x), names) for x in quantities))
    integrand = Integrand(target, linear, between_data(target))
    starts, discrete = search.objective.unknowns.split(search.scatter), search.discrete.split(search.lattice.every())
    cubature = BatchCubature(integrand, starts, tolerance, 1 if search.is_plain(integrand) else 3, discrete)
    most = int(cubature.capacity / (1 + (found.shape[1] - 1) / 8))
    for start in range(0, count, most) if most else ():
        log_total, means, _ = cubature.integrate(take(data, slice(start, start + most)), quantities)
        found[start : start + most] = np.column_stack([log_total, means])
    return found


def _given(target: Target, data: Mapping[str, np.ndarray]) -> Target:
    def fixed(f: Factor) -> Factor:
        return replace(
            f,
            log_value=substitute(f.log_value, data),
            distribution=f.distribution.given(data) if f.distribution else None,
            value=None if f.value is None else substitute(f.value, data),
        )

    return Target(target.unknowns, tuple(map(fixed, target.factors)), target.start)


def _alone(target: Target, data: Mapping[str, np.ndarray], quantities: Sequence[Expr], options: Options) -> np.ndarray:
    quantities = [substitute(x, data) for x in quantities]
    try:
        measure = normalize(_given(target, data), options, quantities)
        means = [np.ravel(x.value if x.is_constant else measure.expect(x).mean) for x in quantities]
        log_total, error = measure.log_total()
        if options.tolerance and error > 100 * options.tolerance:
            raise NotConverged("A simulated data set's posterior didn't reach the accuracy that was asked for.")
        return np.concatenate([[log_total], *means])
    except NoAnswer as failure:
        log_total = -np.inf if failure.reason == "impossible_observation" else np.inf
        return np.array([log_total] + [np.nan] * sum(x.size for x in quantities))
