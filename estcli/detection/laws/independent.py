"""Detectors for independent draws: one number alone, or the sum or the greatest of several."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from estcli.detection.laws.base import Chance, Detector, Law, Refined, Split
from estcli.detection.laws.draws import Draws
from estcli.detection.laws.scalar import follow, one_number_detector, scalar_laws, with_depth
from estcli.detection.laws.sums.law import area_of, sum_detector
from estcli.detection.laws.sums.scalar_terms import ScalarTerms
from estcli.detection.laws.sums.terms import Terms
from estcli.graph.budget import budget
from estcli.method import Method
from estcli.numerics.thinning import thinned
from estcli.univariate.interpolant import read_curves
from estcli.univariate.pushforward.base import Pushforward

DEPTHS = (2000.0, 700.0, 60.0)  # the last two serve where a density underflows or a statistic has endless jumps
ONE_NUMBER_DEPTH = 1e12  # so that the region holds far-off stretches too
MOST_LAWS = 160  # more distinct laws than this are thinned
FINE, COARSE = 12, 7  # to so many cells
RANKED_WORK = 5e8  # past which sampling is quicker
RANKED = Method("exact law of the order statistic", "The draws are independent, so its density follows from theirs.")
GREATEST = Method("exact law of the greatest term", "The terms are independent, so their chances multiply.")


def independent_detector(found: Sequence[Draws], is_ratio: bool, is_alone: bool) -> Detector:
    """`is_alone` says that just one number is observed."""
    if len(found) == 1 and found[0].counts.sum() == 1:
        return _one_number(found[0], is_ratio, is_alone, (ONE_NUMBER_DEPTH, *DEPTHS))
    return with_depth(partial(_sum, found, is_ratio), DEPTHS)


def greatest_detector(draws: Draws | None) -> Detector | None:
    """For the greatest of the terms, as in a search over range cells."""
    if draws is None or len(draws.counts) > 4 * MOST_LAWS:
        return None

    def build(depths: Sequence[float]) -> Detector:
        return Detector(GREATEST, scalar_laws(_followed(draws, False, depths), draws.counts))

    return with_depth(build, DEPTHS[1:])


def ranked_detector(found: Sequence[Draws]) -> Detector:
    """For draws of which one is an order statistic. Its density may be an integral, so it starts shallow."""
    with budget(RANKED_WORK):
        if sum(draws.counts.sum() for draws in found) == 1:
            return _one_number(found[0], False, False, DEPTHS[-1:])._replace(method=RANKED)
        return with_depth(partial(_sum, found, False), DEPTHS[-1:])


def _followed(draws: Draws, is_ratio: bool, depths: Sequence[float]) -> Pushforward:
    domain = draws.with_breakpoints().domain
    return follow(draws.curves(), domain, len(draws.counts), depths, 0.0, is_ratio, draws.rounding())


def _one_number(draws: Draws, is_ratio: bool, is_alone: bool, depths: Sequence[float]) -> Detector:
    draws, curves = draws.with_breakpoints(), draws.curves()
    detector = one_number_detector(
        draws.name, draws.domain.take(0), lambda y: curves(y, np.zeros(1, int)), depths, is_ratio, 0.0, draws.rounding()
    )
    return detector if is_alone and draws.name else detector._replace(region=None)


def _sum(found: Sequence[Draws], is_ratio: bool, depths: Sequence[float]) -> Detector:
    terms = _terms(found, is_ratio, depths, FINE)
    is_thinned = any(len(draws.counts) > MOST_LAWS for draws in found)
    detector = thinned_detector(terms, _terms(found, is_ratio, depths, COARSE)) if is_thinned else sum_detector(terms)
    return detector._replace(bias=is_ratio * sum(part.count * part.scalar.log_miss for part in terms[0]))


def thinned_detector(terms: Sequence[Sequence[Terms]], fewer: Sequence[Sequence[Terms]]) -> Detector:
    """Of very many laws a few, weighted, stand for all. Fewer still measure the error of that."""
    fine = sum_detector(terms)
    laws = list(map(_checked_law, fine.laws, sum_detector(fewer).laws))
    return fine._replace(laws=laws, area=lambda: _checked(area_of(*terms), area_of(*fewer)))


def _checked_law(fine: Law, coarse: Law) -> Law:
    def split(t: float) -> Split:
        found, other = fine.split(t), coarse.split(t)
        return found._replace(below=_checked(found.below, other.below), above=_checked(found.above, other.above))

    return Refined(fine, split)


def _checked(fine: Chance, coarse: Chance) -> Chance:
    """The finer value, with its distance from the coarser one added to its error."""
    return fine.widened(max(fine.minus(coarse).log, coarse.minus(fine).log))


def _terms(found: Sequence[Draws], is_ratio: bool, depths: Sequence[float], cells: int) -> list[list[ScalarTerms]]:
    each: list[list[ScalarTerms]] = [[], []]
    for draws in found:
        origin = None
        if len(draws.counts) > MOST_LAWS:
            origin = _possible_sum(draws)
            parameters = np.hstack([column.reshape(len(draws.counts), -1) for column in draws.columns.values()])
            draws = draws.take(*thinned(parameters, draws.counts, cells))
        scalar = _followed(draws, is_ratio, depths)
        for hypothesis, parts in enumerate(each):
            parts.append(ScalarTerms(scalar, hypothesis, draws.counts, origin))
    return each


def _possible_sum(draws: Draws) -> float:
    laws = np.arange(len(draws.counts))
    y = draws.domain.first_value() + np.zeros(len(laws))
    return float(np.sum(draws.counts * read_curves(draws.curves(), y, laws)[0]))
