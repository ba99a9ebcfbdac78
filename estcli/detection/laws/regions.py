"""The values of one observed number at which a test says H1, as a result's field and in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from estcli.detection.laws.base import ROUNDING, Region
from estcli.digits import reading
from estcli.numerics.roots import find_root
from estcli.univariate.interpolant import Domain
from estcli.univariate.pushforward.base import ABOVE, AT, BELOW, Pieces, Pushforward

MOST_IN_WORDS = 6


def region_of(name: str, domain: Domain, scalar: Pushforward, pieces: Pieces, share: float) -> Region:
    """From the range cut at the threshold. The test takes `share` of what rounding leaves undecided."""
    ends = scalar.positions(pieces)
    is_tie = scalar.is_atom(pieces) & (pieces.group == AT)
    sides = np.where(is_tie, BELOW, pieces.group)
    if domain.labels is not None:
        said = [label for value, label in domain.labels.items() if value in ends[sides == ABOVE]]
        return Region(
            said, "always" if (sides == ABOVE).all() else f"{name} is {' or '.join(said)}" if said else "never"
        )
    starts = np.flatnonzero(np.diff(sides, prepend=-1))
    runs = np.stack([ends[starts, 0], ends[np.append(starts[1:], len(sides)) - 1, 1]], 1)
    if domain.is_discrete:
        return _discrete_region(name, domain, runs, sides[starts])
    # Past the last piece no hypothesis has any mass that a double could show, and the last verdict stands.
    runs[0, 0], runs[-1, 1] = domain.low, domain.high
    verdicts, members = sides[starts], np.split(np.arange(len(sides)), starts[1:])
    share = 0.0 if is_tie.any() else share
    for end, beside in ((0, 1), (-1, -2)):
        if share and len(runs) > 1 and math.isinf(runs[end, end]) and (verdicts[end], verdicts[beside]) == (AT, BELOW):
            runs[end, ~end], verdicts[end] = _edge_of_tail(scalar, pieces.take(members[end]), end, share), ABOVE
    intervals, errors = _settled(runs, verdicts, share)
    return Region(
        intervals, in_words(name, intervals, errors, (domain.low, domain.high), False, domain.breakpoints), errors
    )


def _discrete_region(name: str, domain: Domain, runs: np.ndarray, verdicts: np.ndarray) -> Region:
    if domain.values is None and math.isinf(domain.low):
        runs[0, 0] = domain.low
    if domain.values is None and math.isinf(domain.high):
        runs[-1, 1] = domain.high
    intervals = [[int(end) if end % 1 == 0 else float(end) for end in run] for run in runs[verdicts == ABOVE]]
    return Region(intervals, in_words(name, intervals, None, (runs[0, 0], runs[-1, 1]), True))


def _edge_of_tail(scalar: Pushforward, run: Pieces, end: int, share: float) -> float:
    """The point beyond which, toward the run's first (0) or last (-1) end, lies this share of its mass under H0."""
    run = run.take(np.arange(len(run.cell))[:: 1 + 2 * end])
    logs = scalar.log_masses(run._replace(group=np.arange(len(run.cell))), 0, len(run.cell))[0]
    log_total = np.logaddexp.reduce(logs)
    masses = np.exp(logs - log_total)
    place = min(int(np.searchsorted(np.cumsum(masses), share)), len(masses) - 1)
    piece, rest = run._replace(group=0 * run.cell).take(np.array([place])), share - masses[:place].sum()

    def outer_part(u: float) -> Pieces:
        return piece._replace(**{"low" if end else "high": np.array([u])})

    def excess(u: float) -> float:
        return float(np.exp(scalar.log_masses(outer_part(u), 0, 1)[0][0] - log_total)) - rest

    return float(scalar.positions(outer_part(find_root(excess, piece.low[0], piece.high[0], 1e-12)))[0, ~end])


def _settled(runs: np.ndarray, sides: np.ndarray, share: float) -> tuple[list[list[float]], list[list[float]]]:
    """The runs above the threshold, with their ends' errors, once those at it are shared out."""
    intervals: list[list[float]] = []
    errors: list[list[float]] = []
    around = [None, *sides, None]
    for (low, high), before, side, after in zip(runs.tolist(), around, sides, around[2:], strict=False):
        taken = _taken(low, high, before, after, share) if side == AT else (low, high) if side == ABOVE else None
        if taken is None:
            continue
        uncertainty = high - low if side == AT else 0.0
        slack = [uncertainty + 4 * ROUNDING * abs(end) if math.isfinite(end) else 0.0 for end in taken]
        if intervals and before in (ABOVE, AT):
            intervals[-1][1], errors[-1][1] = taken[1], slack[1]
        else:
            intervals.append(list(taken))
            errors.append(slack)
    is_zero = (np.abs(intervals) <= errors) & (np.array(errors) < 1e-6 * np.diff(intervals))
    return np.where(is_zero, 0.0, intervals).tolist(), errors


def _taken(low: float, high: float, before: int | None, after: int | None, share: float) -> tuple[float, float] | None:
    """The part that says H1, of a run on which the statistic is too close to the threshold to tell.

    It adjoins the neighbour that does, or else the end of the support, or else is in the middle, round a peak.
    """
    neighbours = [side for side in (before, after) if side is not None]
    if math.isinf(high - low) or (not share and BELOW not in neighbours) or before == after == ABOVE:
        return (low, high) if ABOVE in neighbours else None
    share = share or 0.5 * (ABOVE in neighbours)
    rest = (1 - share) * (high - low)
    wanted = ABOVE if ABOVE in neighbours else None
    lead = 0.0 if before == wanted else 1.0 if after == wanted else 0.5
    return (low + lead * rest, high - (1 - lead) * rest) if share else None


def in_words(
    name: str,
    intervals: Sequence[Sequence[float]],
    errors: Sequence[Sequence[float]] | None,
    span: tuple[float, float],
    is_discrete: bool,
    landmarks: Any = (),
    *,
    with_errors: bool = False,
) -> str:
    """Such as "y < -2.41421 or y > 0.414214", in the whole range `span`. The digits tell each end from any landmark."""
    if len(intervals) > MOST_IN_WORDS:
        return f"{name} is in one of the {len(intervals)} intervals of the region"
    less, greater = ("<=", ">=") if is_discrete else ("<", ">")
    places = np.append(intervals, landmarks)

    def shown(end: float, error: float) -> str:
        if is_discrete and not error:
            return f"{end:.15g}"
        gaps = np.abs(places - end)
        found = reading(end, error, resolution=gaps[gaps > 1e-13 * abs(end)].min(initial=math.inf) / 100)
        return found.with_error if with_errors else found.text

    def one(interval: Sequence[float], slack: Sequence[float]) -> str:
        (low, high), (first, last) = interval, map(shown, interval, slack)
        if low <= span[0] and high >= span[1]:
            return "always"
        if low == high:
            return f"{name} = {first}"
        if low <= span[0] or high >= span[1]:
            return f"{name} {less} {last}" if low <= span[0] else f"{name} {greater} {first}"
        return f"{first} {less} {name} {less} {last}"

    return " or ".join(map(one, intervals, errors or [(0.0, 0.0)] * len(intervals))) or "never"
