"""Building an axis that follows the densities only as far into their tails as a threshold needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from estcli.detection.axes.base import Axis
from estcli.detection.axes.continuous import ContinuousAxis
from estcli.detection.axes.discrete import DiscreteAxis
from estcli.detection.axes.domain import Curves, Domain, read_curves
from estcli.detection.laws.base import Detector, Law, Refined, Region, Split, first_answer
from estcli.errors import NotConverged

GROWTH, DEEPEST = 1e3, 1e18
MARGIN = 25  # what is left out must be this far below a tail, in log probability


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
    return first_answer(partial(kind, curves, domain, count, depth, accuracy, is_ratio) for depth in depths)


def with_depth(build: Callable[[Sequence[float]], Detector], depths: Sequence[float]) -> Detector:
    """`build(depths)` follows the densities down to exp(-depth), for the first of them at which it can.

    It is called again, ever deeper, for a tail that what it left out could change.
    """
    first, deeper = build(depths), cache(lambda depth: build([depth]))

    @cache
    def deep_enough(hypothesis: int, t: float) -> tuple[Split, Detector]:
        detector, depth = first, depths[0]
        split, is_sure = _honest_split(first.laws[hypothesis], t)
        with suppress(NotConverged):
            while not is_sure and depth < DEEPEST:
                depth = min(depth * GROWTH, DEEPEST)
                split, is_sure = _honest_split(deeper(depth).laws[hypothesis], t)
                detector = deeper(depth)
        return split, detector

    def split(hypothesis: int, t: float) -> Split:
        return deep_enough(hypothesis, t)[0]

    def region(t: float, share: float) -> Region:
        region_at = deep_enough(0, t)[1].region
        assert region_at is not None
        return region_at(t, share)

    laws = [Refined(law, partial(split, h)) for h, law in enumerate(first.laws)]
    return first._replace(laws=laws, region=first.region and region)


def _honest_split(law: Law, t: float) -> tuple[Split, bool]:
    """The split with what the law left out in its errors, and whether that is negligible."""
    split, below, above = law.split(t), law.log_left_out(t, -1), law.log_left_out(t, 1)
    is_sure = below <= split.says_first().log - MARGIN and above <= split.says_second(1).log - MARGIN
    return split.widened(below, above), is_sure
