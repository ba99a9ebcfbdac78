"""Detectors for independent draws: one number on its own axis, or several as a sum."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from estcli.solvers.lrt.axes.choice import build_axis
from estcli.solvers.lrt.axes.domain import read_curves
from estcli.solvers.lrt.exact.depth import FALLBACKS, with_depth
from estcli.solvers.lrt.exact.one_number import one_number_detector
from estcli.solvers.lrt.law import Detector
from estcli.solvers.lrt.structure.draws import Draws
from estcli.solvers.lrt.sums.detector import sum_detector
from estcli.solvers.lrt.sums.terms import AxisTerms, Terms
from estcli.solvers.lrt.sums.thinned import thinned_laws

DEPTHS = (2000.0, *FALLBACKS)
ONE_NUMBER_DEPTH = 1e12  # so that the region holds far-off stretches too
MOST_LAWS = 160  # more distinct laws than this are thinned


def independent_detector(found: Sequence[Draws], is_ratio: bool, is_alone: bool) -> Detector:
    """`is_alone` says that just one number is observed."""
    if len(found) == 1 and found[0].counts.sum() == 1:
        return _one_number(found[0], is_ratio, is_alone)
    is_thinned = any(len(draws.counts) > MOST_LAWS for draws in found)
    return with_depth(lambda depths: sum_detector(partial(_terms, found, is_ratio, depths), is_thinned), DEPTHS)


def _one_number(draws: Draws, is_ratio: bool, is_alone: bool) -> Detector:
    curves = draws.curves()
    arrays = {name: own[0] for name, own in draws.domain._asdict().items() if isinstance(own, np.ndarray)}
    detector = one_number_detector(
        draws.name,
        draws.domain._replace(**arrays),
        lambda y: curves(y, np.zeros(1, int)),
        depths=(ONE_NUMBER_DEPTH, *DEPTHS),
        is_ratio=is_ratio,
    )
    return detector if is_alone and draws.name else detector._replace(region=None)


def _terms(found: Sequence[Draws], is_ratio: bool, depths: Sequence[float], cells: int) -> list[list[Terms]]:
    each: list[list[Terms]] = [[], []]
    for draws in found:
        origin = None
        if len(draws.counts) > MOST_LAWS:
            origin = _possible_sum(draws)
            draws = draws.take(*thinned_laws(list(draws.columns.values()), draws.counts, cells))
        axis = build_axis(draws.curves(), draws.domain, len(draws.counts), depths, is_ratio=is_ratio)
        for hypothesis, own in enumerate(each):
            own.append(AxisTerms(axis, hypothesis, draws.counts, origin))
    return each


def _possible_sum(draws: Draws) -> float:
    laws = np.arange(len(draws.counts))
    y = draws.domain.first_value() + np.zeros(len(laws))
    return float(np.sum(draws.counts * read_curves(draws.curves(), y, laws)[0]))
