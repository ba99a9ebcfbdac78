"""The detector whose statistic is a sum of independent terms. Of very many, a few weighted ones stand for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from estcli.method import Method
from estcli.solvers.lrt.law import Chance, Detector, Law, Refined, Split
from estcli.solvers.lrt.sums.law import SumLaw, area_of
from estcli.solvers.lrt.sums.terms import Terms

FINE, COARSE = 12, 7  # numbers of cells
METHOD = Method(
    "exact law of the sum, through its saddle point",
    "The statistic is a sum of independent terms, whose law follows from that of each.",
)


def sum_detector(terms: Callable[[int], Sequence[Sequence[Terms]]], is_thinned: bool) -> Detector:
    """`terms(cells)` gives the terms under each hypothesis, thinned to that many cells if they are too many."""
    fine = terms(FINE)
    if not is_thinned:
        return Detector(METHOD, [SumLaw(own) for own in fine], lambda: area_of(*fine))
    coarse = terms(COARSE)
    laws = [_checked_law(SumLaw(a), SumLaw(b)) for a, b in zip(fine, coarse, strict=True)]
    return Detector(METHOD, laws, lambda: _checked(area_of(*fine), area_of(*coarse)))


def _checked_law(fine: Law, coarse: Law) -> Law:
    def split(t: float) -> Split:
        found, other = fine.split(t), coarse.split(t)
        return found._replace(below=_checked(found.below, other.below), above=_checked(found.above, other.above))

    return Refined(fine, split)


def _checked(fine: Chance, coarse: Chance) -> Chance:
    """The finer value, with its distance from the coarser one added to its error."""
    return fine.widened(max(fine.minus(coarse).log, coarse.minus(fine).log))
