"""Building the axis that suits a domain."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from estcli.errors import NotConverged
from estcli.solvers.lrt.axes.base import Axis
from estcli.solvers.lrt.axes.continuous import ContinuousAxis
from estcli.solvers.lrt.axes.discrete import DiscreteAxis
from estcli.solvers.lrt.axes.domain import Curves, Domain, read_curves

DEEPEST = 1e18


def build_axis(
    curves: Curves, domain: Domain, count: int, depths: Sequence[float], accuracy: float = 0.0, is_ratio: bool = True
) -> Axis:
    """The axis that reaches the first of `depths` to which the curves can be followed.

    Before those it tries the depth at which every density reaches well past every anchor.
    """
    kind = DiscreteAxis if domain.is_discrete else ContinuousAxis
    logs = read_curves(curves, domain.sorted_anchors(count)[:, 1:-1], np.arange(count)[:, None])[1:]
    past_anchors = min(-2 * logs[logs > -np.inf].min(initial=0), DEEPEST)
    if past_anchors > depths[0] / 4:
        depths = (depths[0] + past_anchors, *depths)
    for depth in depths[:-1]:
        with suppress(NotConverged):
            return kind(curves, domain, count, depth, accuracy, is_ratio)
    return kind(curves, domain, count, depths[-1], accuracy, is_ratio)
