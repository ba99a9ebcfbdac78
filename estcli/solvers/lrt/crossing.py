"""Finding the threshold at which a chance that falls with it meets one that rises, across any atoms on the way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.solvers.lrt.law import ROUNDING, Chance, Law, Split

Sides = Callable[[Sequence[Split], float], tuple[Chance, Chance]]

MAX_STEPS = 300
CLOSE = 1e-11  # two chances whose logarithms differ by less than this are equal
NEAR = 0.02  # from this gap on, sketches no longer steer well enough


class Cut(NamedTuple):
    """A threshold. The test says H1 above it, and at it with probability `share` if it is randomised."""

    t: float
    error: float = 0.0
    share: float = 0.0


class Probe(NamedTuple):
    """log(falling / rising) just below t and at t, and how well that is known."""

    t: float
    before: float
    after: float
    error: float
    share: float

    @property
    def is_low(self) -> bool:
        return self.after > CLOSE

    @property
    def is_high(self) -> bool:
        return self.before < -CLOSE or self.after + CLOSE < self.before <= CLOSE


def log_odds(p: float) -> float:
    return math.log(p) - math.log1p(-p)


def balance(laws: Sequence[Law], sides: Sides, offset: float = 0.0) -> Cut:
    """The smallest t at which the first of `sides` is at most the second.

    `sides(splits, share)` gives the two for the test that says H1 with probability `share` at t. The logarithm of
    their ratio, plus `offset`, should be like a log odds: its root is then nearly linear in t.
    """
    search = _Search(laws, sides, offset)
    lowest = search.probe(-math.inf)
    if not lowest.is_low:
        return Cut(-math.inf, share=lowest.share)
    highest = search.probe(math.inf)
    if not highest.is_high and (highest.before > CLOSE or highest.is_low):
        return Cut(math.inf, share=highest.share)
    rough, slope = search.run(laws[0].centre, None, is_rough=True)
    found, slope = search.run(rough.t, slope, is_rough=False)
    spread = found.error + (abs(found.after) if found.before - found.after < CLOSE else 0)
    is_inside_jump = found.before > spread and found.after < -spread or found.before - found.after > 4 * spread + CLOSE
    rounding = ROUNDING * abs(found.t) + laws[0].resolution
    return Cut(found.t, rounding + (0 if is_inside_jump else spread / slope), found.share)


class _Search:
    """Secant steps, kept inside a bracket once there is one, which land on atoms while any is left in it."""

    def __init__(self, laws: Sequence[Law], sides: Sides, offset: float) -> None:
        self.laws, self.sides, self.offset = laws, sides, offset

    def probe(self, t: float, is_rough: bool = False) -> Probe:
        splits = [law.sketch(t) if is_rough else law.split(t) for law in self.laws]
        before, after = self.sides(splits, 1.0), self.sides(splits, 0.0)
        error = sum(min(chance.relative_error, 1.0) for chance in after)
        top = max(chance.log for chance in (*before, *after))
        excess, deficit = (float(np.exp(a.log - top) - np.exp(b.log - top)) for a, b in (before, after[::-1]))
        share = deficit / (excess + deficit) if _gap(after) < -CLOSE and excess > 0 else 0.0
        return Probe(t, _gap(before), _gap(after), error, share)

    def straightened(self, gap: float) -> float:
        def root(x: float) -> float:
            return math.copysign(math.sqrt(1 + abs(x)) - 1, x)

        return root(gap + self.offset) - root(self.offset) if abs(gap) > 1e-6 else gap / self.stretch

    @property
    def stretch(self) -> float:
        return 2 * math.sqrt(1 + abs(self.offset))

    def run(self, t: float, slope: float | None, *, is_rough: bool) -> tuple[Probe, float]:
        """The probe at the crossing, and how fast the gap falls there."""
        low, high, reach = -math.inf, math.inf, self.laws[0].spread
        slope = slope or self.stretch / reach
        last: tuple[float, float] | None = None
        best: Probe | None = None
        for _ in range(MAX_STEPS):
            probe = self.probe(t, is_rough)
            gap = probe.after if probe.is_low else probe.before
            low, high = (t, high) if probe.is_low else (low, t)
            best = probe if best is None or not probe.is_low or best.is_low else best
            is_stalled = last is not None and not abs(gap) < 0.6 * abs(last[1])
            if last is not None and abs(gap - last[1]) > 4 * probe.error:
                rise = (self.straightened(last[1]) - self.straightened(gap)) * self.stretch / (t - last[0])
                slope = rise if 0 < rise < math.inf else slope
            has_jump = probe.before - probe.after > CLOSE
            if not (probe.is_low or probe.is_high) or (is_rough and abs(gap) < NEAR):
                return probe, slope
            last, step = (t, gap), self.straightened(gap) * self.stretch / slope
            if math.isinf(high - low):
                step = math.copysign(min(max(abs(step), reach * is_stalled), 8 * reach), gap)
                reach = max(reach, 2 * abs(step))
            elif is_stalled or not low < t + step < high:
                step = (low + high) / 2 - t
            atom = self._atom(t + step, low, high)
            if atom is None and not has_jump and abs(gap) < min(probe.error / 8, 1e-8):
                return probe, slope
            t = t + step if atom is None else atom
            if not low < t < high:
                return best, slope
        raise NotConverged("The search for the test's threshold did not settle.")

    def _atom(self, t: float, low: float, high: float) -> float | None:
        atoms = [law.atom_near(t, low + law.resolution, high - law.resolution) for law in self.laws]
        return min((atom for atom in atoms if atom is not None), key=lambda atom: abs(atom - t), default=None)


def _gap(sides: tuple[Chance, Chance]) -> float:
    falling, rising = sides
    return 0.0 if falling.log == rising.log else falling.log - rising.log
