"""The maxima of several unknowns, from what a search found: the best peak and its ties, or why there is none."""

from __future__ import annotations

from functools import cmp_to_key

import numpy as np

from estcli.errors import NotConverged
from estcli.inference.optimize import faults
from estcli.inference.optimize.climbs.multistart import TIE
from estcli.inference.optimize.finish.peak import Outcome, Peak, distinct
from estcli.inference.optimize.found import Maxima
from estcli.inference.optimize.problem.lattice import FEW_AXES
from estcli.inference.optimize.search import MOST_REFINED, Search
from estcli.inference.optimize.spikes import hidden_spike
from estcli.inference.target import Target
from estcli.method import Method, joined

_TOO_MANY = "The discrete unknowns have too many combinations to try them all."
LISTED = Method("every discrete value", "The discrete unknowns have few enough combinations to try them all.")
BEAM = Method("beam search of the discrete values", _TOO_MANY)
LOCAL = Method("local search of the discrete values", _TOO_MANY)
LINEAR_SQUARES = Method(
    "least squares by QR", "The noise is normal and its mean is linear in the unknowns, so one solve is exact."
)
NONLINEAR_SQUARES = Method(
    "least squares from many starts", "The noise is normal, but its mean isn't linear and may have several optima."
)
CONCAVE = Method(
    "Newton on a concave objective",
    "The formula is concave, so the one peak that Newton's method reaches is the highest.",
)
MANY_STARTS = Method("Newton from many starts", "The formula doesn't show that there is only one peak.")
HELD = Method(
    "finished on a boundary or a kink", "There the slope need not be 0, so a barrier method finds the maximum."
)


def maximize_several(target: Target) -> Maxima:
    search = Search(target)
    search.refine_down_to(0)
    best, spike = _best_peak(search)
    faults.check_endless_lattice(search, best)
    ties = _ties(search, best)
    faults.check_repeats(search, ties)
    _check_coverage(search, best)
    first, objective, notes = ties[0], search.objective, []
    if spike is not None:
        where = faults.describe_spike(search, spike)
        notes.append(f"{objective.target.subject} also grows without bound {where}. This is its best regular maximum.")
    if len(ties) >= MOST_REFINED or (len(ties) > 1 and not search.multistart.is_listed):
        notes.append("There may be more ties than those listed.")
    return Maxima(
        points=[objective.point(peak.point) for peak in ties],
        error=objective.point(first.error),
        log_value=best.value,
        method=_method(search, first),
        notes=notes,
        on_boundary=first.on_boundary,
        unbounded=spike is not None,
        covariance_root=np.where(first.has_no_se[:, None], np.nan, first.root) if objective.space.size else None,
        search=search,
    )


def _best_peak(search: Search) -> tuple[Peak, np.ndarray | None]:
    """The highest peak that is not a spike, which must be a true maximum, and a point on a spike if there is one."""
    peaks = search.peaks
    if not peaks:
        raise faults.nothing_found(search)
    # A maximum no higher than a ridge is not the only one, but a stalled climb must be clearly higher to count.
    handicaps = {Outcome.ATTAINED: 0, Outcome.FLAT: 1e-9, Outcome.RUNAWAY: TIE, Outcome.UNCONVERGED: -TIE}
    others = [peak for peak in peaks if peak.outcome != Outcome.SPIKE]
    if not others:
        raise faults.unbounded(search, peaks[0].point)
    best = max(others, key=lambda peak: peak.value + handicaps[peak.outcome] * (1 + 1e6 * peak.noise))
    # Beside a ridge, a spike that stands only a little higher is the rounding far along it.
    is_spike = peaks[0].outcome == Outcome.SPIKE and (
        best.outcome == Outcome.ATTAINED or peaks[0].value > best.value + 3
    )
    spike = peaks[0].point if is_spike else hidden_spike(search, best)
    if best.outcome != Outcome.ATTAINED:
        raise faults.fault_of(search, best) if spike is None else faults.unbounded(search, spike, best)
    return best, spike


def _ties(search: Search, best: Peak) -> list[Peak]:
    def compare(a: Peak, b: Peak) -> int:
        gaps = (a.point - b.point)[np.abs(a.point - b.point) > 10 * (a.error + b.error)]
        return int(np.sign(gaps[0])) if gaps.size else 0

    level = [p for p in search.peaks if p.outcome == Outcome.ATTAINED and best.value - p.value <= best.noise + p.noise]
    return sorted(distinct(level), key=cmp_to_key(compare))


def _check_coverage(search: Search, best: Peak) -> None:
    multistart = search.multistart
    is_searched = multistart.is_listed or search.is_beam_searched
    is_vast = not is_searched and len(multistart.lattice.axes) > (FEW_AXES if search.objective.space.size else 1)
    leaders = multistart.leaders  # beside a 0/0, rounding has ever higher peaks to find
    is_finished = multistart.is_finished or search.refiner.is_mere_rounding(leaders.points[0], leaders.values[0])
    if not is_finished or (is_vast and (multistart.arrivals > best.value - TIE).sum() < 2):
        raise NotConverged(
            "The search kept finding different maxima, so the highest that it found may not be the highest there is."
            " Narrow the ranges of the unknowns, or split the problem."
        )


def _method(search: Search, peak: Peak) -> Method:
    objective, multistart = search.objective, search.multistart
    parts = []
    if objective.space.discrete:
        parts.append(LISTED if multistart.is_listed else BEAM if search.is_beam_searched else LOCAL)
    if search.is_least_squares:
        parts.append(NONLINEAR_SQUARES if multistart.climber.space.size else LINEAR_SQUARES)
    elif objective.space.size:
        parts.append(CONCAVE if objective.is_concave else MANY_STARTS)
    if peak.has_no_se[search.climber.places].any():
        parts.append(HELD)
    return joined(", ", parts)
