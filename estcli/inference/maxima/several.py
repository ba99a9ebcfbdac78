"""The maxima of several unknowns, as a survey of the target shows them."""

from __future__ import annotations

from functools import cmp_to_key

import numpy as np

from estcli.errors import NotConverged
from estcli.inference.maxima import faults
from estcli.inference.maxima.explore import TIE
from estcli.inference.maxima.found import Maxima
from estcli.inference.maxima.path import Outcome
from estcli.inference.maxima.settle import Peak
from estcli.inference.maxima.spikes import hidden_spike
from estcli.inference.maxima.survey import MOST_SETTLED, Survey
from estcli.inference.target import Target


def maximize_several(target: Target) -> Maxima:
    survey = Survey(target)
    survey.settle_down_to(0)
    best, spike = _best_peak(survey)
    faults.check_endless_lattice(survey, best)
    ties = _ties(survey, best)
    faults.check_repeats(survey, ties)
    _check_coverage(survey, best)
    first, landscape, notes = ties[0], survey.landscape, []
    if spike is not None:
        where = faults.describe_spike(survey, spike)
        notes.append(
            f"{faults.objective_name(landscape)} also grows without bound {where}. This is its best regular maximum."
        )
    if len(ties) >= MOST_SETTLED or (len(ties) > 1 and not survey.exploration.is_listed):
        notes.append("There may be more ties than those listed.")
    return Maxima(
        points=[landscape.point(peak.point) for peak in ties],
        error=landscape.point(first.error),
        log_value=best.value,
        method=_method(survey, first),
        notes=notes,
        on_boundary=first.on_boundary,
        unbounded=spike is not None,
        covariance_root=np.where(first.has_no_se[:, None], np.nan, first.root) if landscape.space.size else None,
        survey=survey,
    )


def _best_peak(survey: Survey) -> tuple[Peak, np.ndarray | None]:
    """The highest peak that is not a spike, which must be a true maximum, and a point on a spike if there is one."""
    peaks = survey.peaks
    if not peaks:
        raise faults.nothing_found(survey)
    # A maximum no higher than a ridge is not the only one, but a stalled climb must be clearly higher to count.
    handicaps = {Outcome.ATTAINED: 0, Outcome.FLAT: 1e-9, Outcome.RUNAWAY: TIE, Outcome.UNSETTLED: -TIE}
    others = [peak for peak in peaks if peak.outcome != Outcome.SPIKE]
    if not others:
        raise faults.unbounded(survey, peaks[0].point)
    best = max(others, key=lambda peak: peak.value + handicaps[peak.outcome] * (1 + 1e6 * peak.noise))
    spike = peaks[0].point if peaks[0].outcome == Outcome.SPIKE else hidden_spike(survey, best.point)
    if best.outcome != Outcome.ATTAINED:
        raise faults.fault_of(survey, best) if spike is None else faults.unbounded(survey, spike)
    return best, spike


def _ties(survey: Survey, best: Peak) -> list[Peak]:
    def compare(a: Peak, b: Peak) -> int:
        gaps = (a.point - b.point)[np.abs(a.point - b.point) > 10 * (a.error + b.error)]
        return int(np.sign(gaps[0])) if gaps.size else 0

    level = [p for p in survey.peaks if p.outcome == Outcome.ATTAINED and best.value - p.value <= best.noise + p.noise]
    return sorted(_distinct(level), key=cmp_to_key(compare))


def _distinct(peaks: list[Peak]) -> list[Peak]:
    kept: list[Peak] = []
    for peak in peaks:
        margin = 1e-6 * np.linalg.norm(peak.root, axis=1) + 10 * peak.error
        if not any((np.abs(peak.point - other.point) <= margin + 10 * other.error).all() for other in kept):
            kept.append(peak)
    return kept


def _check_coverage(survey: Survey, best: Peak) -> None:
    exploration = survey.exploration
    is_vast = not (exploration.is_listed or survey.is_decoded) and len(exploration.lattice.axes) > (
        8 if survey.landscape.space.size else 1
    )
    if not exploration.is_finished or (is_vast and (exploration.arrivals > best.value - TIE).sum() < 2):
        raise NotConverged(
            "The search kept finding different maxima, so the highest that it found may not be the highest there is."
            " Narrow the ranges of the unknowns, or split the problem."
        )


def _method(survey: Survey, peak: Peak) -> str:
    landscape, exploration = survey.landscape, survey.exploration
    parts = []
    if landscape.space.discrete:
        parts.append(
            "every discrete value"
            if exploration.is_listed
            else "beam search of the discrete values"
            if survey.is_decoded
            else "local search of the discrete values"
        )
    if survey.is_least_squares:
        parts.append("least squares from many starts" if exploration.terrain.space.size else "least squares by QR")
    elif landscape.space.size:
        parts.append("Newton on a concave objective" if landscape.is_concave else "Newton from many starts")
    if peak.has_no_se[survey.terrain.places].any():
        parts.append("finished by a barrier path")
    return ", ".join(parts)
