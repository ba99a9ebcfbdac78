"""The values of one observed number at which a test says H1, as a result's field and in words."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from estcli.solvers.lrt.axes.base import ABOVE, AT, BELOW, Axis, Pieces
from estcli.solvers.lrt.domain import Domain
from estcli.solvers.lrt.law import ROUNDING, Region

MOST_IN_WORDS = 6


def region_of(name: str, domain: Domain, axis: Axis, pieces: Pieces, share: float) -> Region:
    """From the axis cut at the threshold. The test takes `share` of what rounding leaves undecided."""
    ends = axis.positions(pieces)
    is_tie = axis.is_atom(pieces) & (pieces.group == AT)
    sides, share = np.where(is_tie, BELOW, pieces.group), 0.0 if is_tie.any() else share
    if domain.labels is not None:
        said = [label for value, label in domain.labels.items() if value in ends[sides == ABOVE]]
        words = "always" if (sides == ABOVE).all() else f"{name} is {' or '.join(said)}" if said else "never"
        return Region(said, words, None)
    low, high = (min(domain.values), max(domain.values)) if domain.values is not None else (domain.low, domain.high)
    starts = np.flatnonzero(np.diff(sides, prepend=-1))
    runs = np.stack([ends[starts, 0], ends[np.append(starts[1:], len(sides)) - 1, 1]], 1)
    # Past the last piece no hypothesis has any mass that a double could show, and the last verdict stands.
    if domain.is_discrete:
        runs[0, 0], runs[-1, 1] = (low if math.isinf(low) else runs[0, 0]), (high if math.isinf(high) else runs[-1, 1])
        intervals = [[int(end) if end % 1 == 0 else float(end) for end in run] for run in runs[sides[starts] == ABOVE]]
        return Region(intervals, in_words(name, intervals, ends[0, 0], runs[-1, 1], is_discrete=True), None)
    runs[0, 0], runs[-1, 1] = low, high
    intervals, errors = _settled(runs, sides[starts], share)
    return Region(intervals, in_words(name, intervals, low, high, is_discrete=False), errors)


def _settled(runs: np.ndarray, sides: np.ndarray, share: float) -> tuple[list[list[float]], list[list[float]]]:
    """The runs above the threshold, with their ends' errors, once those at it are shared out to their neighbours."""
    intervals: list[list[float]] = []
    errors: list[list[float]] = []
    around = [None, *sides, None]
    for (low, high), before, side, after in zip(runs.tolist(), around, sides, around[2:], strict=False):
        doubt = 0.0
        if side == AT and math.isinf(high - low):
            side = before if after is None else after
        elif side == AT and before == after == ABOVE:
            side = ABOVE
        elif side == AT:
            doubt = high - low
            taken = share or (
                0.5 if ABOVE in (before, after) and None not in (before, after) else 1.0 * (ABOVE in (before, after))
            )
            lead = (
                0 if before == ABOVE else 1 if after == ABOVE else 0 if before is None else 1 if after is None else 0.5
            )
            low, high = low + lead * (1 - taken) * doubt, high - (1 - lead) * (1 - taken) * doubt
            side = ABOVE if taken else BELOW
        if side != ABOVE:
            continue
        slack = [doubt + 4 * ROUNDING * abs(end) if math.isfinite(end) else 0.0 for end in (low, high)]
        if intervals and before in (ABOVE, AT):
            intervals[-1][1], errors[-1][1] = high, slack[1]
        else:
            intervals.append([low, high])
            errors.append(slack)
    return [
        [0.0 if abs(end) <= error else end for end, error in zip(*pair, strict=True)]
        for pair in zip(intervals, errors, strict=True)
    ], errors


def in_words(name: str, intervals: Sequence[Sequence[float]], low: float, high: float, *, is_discrete: bool) -> str:
    """Such as "y < -2.414 or y > 0.4142", with the digits that it takes to tell the ends apart."""
    if len(intervals) > MOST_IN_WORDS:
        return f"{name} is in one of the {len(intervals)} intervals of the region"
    marks = {end for interval in intervals for end in interval} | {low, high}
    digits = next(
        (d for d in range(15 if is_discrete else 4, 17) if len({f"{x:.{d}g}" for x in marks}) == len(marks)), 17
    )
    less, greater = ("<=", ">=") if is_discrete else ("<", ">")

    def one(a: float, b: float) -> str:
        first, last = (
            f"{end:.{max(digits, len(str(int(abs(end)))) + 2 if abs(end) < 1e13 else 0)}g}" for end in (a, b)
        )
        if a <= low and b >= high:
            return "always"
        if a == b:
            return f"{name} = {first}"
        if a <= low or b >= high:
            return f"{name} {less} {last}" if a <= low else f"{name} {greater} {first}"
        return f"{first} {less} {name} {less} {last}"

    return " or ".join(one(*interval) for interval in intervals) or "never"
