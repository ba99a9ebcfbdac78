"""A statistic with the same law, that rests on as few numbers as closed forms leave."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from estcli.detection.laws.conditioning import totals
from estcli.detection.laws.conditioning.statistic import Statistic
from estcli.graph.analysis.breakpoints import singular_nodes
from estcli.graph.expr import Singularity
from estcli.inference.target import Variable


@lru_cache(maxsize=4)  # the points of a sweep often share the null
def reduced(statistic: Statistic) -> Statistic:
    """Children go first, since their totals may be all that uses their parents."""
    while True:
        simpler = next(filter(None, (step for x in statistic.variables[::-1] for step in _steps(statistic, x))), None)
        if simpler is None:
            return statistic
        statistic = simpler


def _steps(statistic: Statistic, x: Variable) -> Iterator[Statistic | None]:
    """Each way to remove x. None where it doesn't fit."""
    yield totals.without_parent(statistic, x)
    yield totals.with_totals(statistic, x)
    yield totals.with_pooled(statistic, x)
    if x.shape:
        from estcli.detection.laws.conditioning import cochran, ranks

        yield ranks.with_rank(statistic, x, reduced)
        yield cochran.with_rotation(statistic, x)
        yield totals.with_projection(statistic, x)
    elif statistic.children(x):
        from estcli.detection.laws.conditioning.invariance import without_nuisance

        yield without_nuisance(statistic, x)
    if not x.shape and x.distribution.gaussian() and _normal_count(statistic) > 1:
        from estcli.detection.laws.conditioning.cochran import with_rotation

        rotated = with_rotation(statistic, x)
        yield rotated if rotated and _normal_count(rotated) < _normal_count(statistic) else None
    if not x.shape and singular_nodes(statistic.uses([x.name]), [x.name], {Singularity.KINK}):
        from estcli.detection.laws.conditioning.extremes import with_extreme

        yield with_extreme(statistic, x)


def _normal_count(statistic: Statistic) -> int:
    return sum(x.symbol.size for x in statistic.variables if x.distribution.gaussian())
