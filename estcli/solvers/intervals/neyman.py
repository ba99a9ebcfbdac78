"""Exact limits for one unknown, by Neyman's construction (1937) with the estimate as the ordering.

The upper limit is the greatest value under which an estimate as low as this one has probability `tail` or more, and the
lower limit likewise. For a binomial those are Clopper and Pearson's, and for a count Garwood's.
"""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from estcli.errors import NotConverged
from estcli.inference.optimize import Maxima
from estcli.model.model import Model
from estcli.numerics.precision import EPSILON
from estcli.numerics.roots import find_boundaries, find_brackets, find_roots
from estcli.solvers.intervals.sampling_law import LogTail, SamplingLaw

FIRST_STEP = 1 / 16  # of the profile interval's width: about as far as a limit is from that interval's end
FARTHEST = 36.0  # e-folds towards an end of the range, past which rounding can't tell a limit from that end
TOLERANCE = 1e-10  # in a tail's normal quantile


def neyman_limits(model: Model, maxima: Maxima, tail: float) -> np.ndarray | None:
    """The lower and the upper limit, or None if the estimate's law isn't known exactly."""
    (x,) = model.unknowns
    support = x.distribution.support
    is_whole = support.step is not None and support.step.equals(1)
    tied = np.array([point[x.name] for point in maxima.points])
    has_one_peak = maxima.plateau is None and (len(tied) == 1 or (is_whole and np.ptp(tied) == 1))
    is_plain = _is_plain(model) and not model.steps
    is_censored = any(seen.is_censored for seen in (model.observation or {}).values())
    if is_censored or not (has_one_peak and is_plain) or (support.is_discrete and not is_whole):
        return None
    try:
        law = SamplingLaw(model, maxima)
        log_tail = law.log_tail()
        return None if log_tail is None else np.array([_limit(law, log_tail, side, tail) for side in (-1, 1)])
    except NotConverged:
        return None


def _is_plain(model: Model) -> bool:
    """Whether the draws are independent: none depends on another, and only a lone one on latent variables."""
    (y, *others), name = model.observed, model.unknowns[0].name
    if not model.latent:
        return all(y.distribution.names <= {name} for y in model.observed)
    support = y.distribution.support
    has_fixed_support = all(end.names <= {name} for end in (support.low, support.high, *support.placing))
    is_alone = not others and y.symbol.size == 1 == model.draw_count
    return is_alone and has_fixed_support and all(u.distribution.is_proper for u in model.latent)


def _limit(law: SamplingLaw, log_tail: LogTail, side: int, tail: float) -> float:
    """The last value on one side of the estimate at which the tail is still that likely."""
    if law.estimate == (law.high if side > 0 else law.low):
        return law.estimate

    def excess_at(value: float) -> float:
        """As normal quantiles, which are nearly linear in the unknown."""
        chance = np.clip(np.nan_to_num(np.exp(log_tail(value, side))), np.finfo(float).tiny, 1 - EPSILON)
        return NormalDist().inv_cdf(chance) - NormalDist().inv_cdf(tail)

    start = law.probes[-1 if side > 0 else 0]
    first = np.array([excess_at(start)])
    way = side if first[0] > 0 else -side
    end = law.high if way > 0 else law.low

    def value_at(distance: float) -> float:
        """On the integers a distance is in steps, and otherwise in e-folds towards the end."""
        if law.is_whole:
            return float(start + way * distance)
        if np.isinf(end):
            return float(start + way * law.width * np.expm1(distance))
        return float(start + (start - end) * np.expm1(-distance))

    def excess(distances: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.array([excess_at(value_at(distance)) for distance in distances])

    if law.is_whole:
        step, farthest = np.ceil(FIRST_STEP * law.width), min(abs(end - start), 1 / EPSILON)
    else:
        step, farthest = FIRST_STEP * (1 if np.isinf(end) else law.width / abs(start - end)), FARTHEST
    ends, excesses, is_found = find_brackets(excess, np.zeros(1), step, farthest, first, growth=3)
    if not is_found[0]:
        return end
    if law.is_whole:
        inside, outside = ends[:: way * side]
        return value_at(find_boundaries(lambda x, rows: excess(x, rows) > 0, inside, outside, is_integer=True)[0][0])
    return value_at(find_roots(excess, ends, excesses, TOLERANCE * step, noise=TOLERANCE)[0])
