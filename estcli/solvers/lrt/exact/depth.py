"""Following the densities only as far into their tails as a threshold needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from estcli.errors import NotConverged
from estcli.solvers.lrt.axes.choice import DEEPEST
from estcli.solvers.lrt.law import Detector, Law, Region, Split

FALLBACKS = (700.0, 60.0)  # the depths to try where a density underflows or a statistic has endless jumps
GROWTH = 1e3
MARGIN = 25  # what is left out must be this far below a tail, in log probability


def with_depth(build: Callable[[Sequence[float]], Detector], depths: Sequence[float]) -> Detector:
    """`build(depths)` follows the densities down to exp(-depth), for the first of them at which it can."""
    first, deeper = build(depths), cache(lambda depth: build([depth]))

    def ever_deeper() -> Iterator[Detector]:
        yield first
        depth = depths[0]
        while depth < DEEPEST:
            depth = min(depth * GROWTH, DEEPEST)
            yield deeper(depth)

    @cache
    def deep_enough(hypothesis: int, t: float) -> tuple[Detector, Split]:
        """The first detector that leaves out nothing that matters at t, or else the deepest, with its split."""
        tried: list[tuple[Detector, Split]] = []
        try:
            for detector in ever_deeper():
                split, is_sure = _honest_split(detector.laws[hypothesis], t)
                tried.append((detector, split))
                if is_sure:
                    break
        except NotConverged:
            if not tried:
                raise
        return tried[-1]

    def region(t: float, share: float) -> Region:
        region_at = deep_enough(0, t)[0].region
        assert region_at is not None
        return region_at(t, share)

    laws = [_Deepening(law, partial(deep_enough, h)) for h, law in enumerate(first.laws)]
    return first._replace(laws=laws, region=first.region and region)


class _Deepening(Law):
    """A law that is built again, deeper, for a tail that what it left out could change."""

    def __init__(self, first: Law, deep_enough: Callable[[float], tuple[Detector, Split]]) -> None:
        self.first, self.deep_enough = first, deep_enough
        self.centre, self.spread, self.resolution = first.centre, first.spread, first.resolution

    def split(self, t: float) -> Split:
        return self.deep_enough(t)[1]

    def rough_split(self, t: float, tolerance: float) -> Split:
        return self.first.rough_split(t, tolerance) if tolerance else self.split(t)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return self.first.atom_near(t, low, high)


def _honest_split(law: Law, t: float) -> tuple[Split, bool]:
    """The split with what the law left out in its errors, and whether that is negligible."""
    split, below, above = law.split(t), law.log_left_out(t, -1), law.log_left_out(t, 1)
    is_sure = below <= split.says_first().log - MARGIN and above <= split.says_second(1).log - MARGIN
    return split._replace(below=split.below.widened(below), above=split.above.widened(above)), is_sure
