"""Building the axis that suits a domain."""

from __future__ import annotations

from collections.abc import Sequence

from estcli.errors import NotConverged
from estcli.solvers.lrt.axes.base import Axis
from estcli.solvers.lrt.axes.continuous import ContinuousAxis
from estcli.solvers.lrt.axes.discrete import DiscreteAxis
from estcli.solvers.lrt.domain import Curves, Domain


def build_axis(
    curves: Curves, domain: Domain, count: int, depths: Sequence[float], accuracy: float = 0.0, is_ratio: bool = True
) -> Axis:
    """The axis that reaches the first of `depths` to which the curves can be followed."""
    kind = DiscreteAxis if domain.is_discrete else ContinuousAxis
    try:
        return kind(curves, domain, count, depths[0], accuracy, is_ratio)
    except NotConverged:
        if len(depths) == 1:
            raise
    return build_axis(curves, domain, count, depths[1:], accuracy, is_ratio)
