"""The detector whose statistic is a sum of independent terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from estcli.method import Method
from estcli.solvers.lrt.law import Detector
from estcli.solvers.lrt.sums.law import SumLaw, area_of
from estcli.solvers.lrt.sums.terms import Terms
from estcli.solvers.lrt.sums.thinned import COARSE, FINE, Checked, checked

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
    laws = [Checked(SumLaw(a), SumLaw(b)) for a, b in zip(fine, coarse, strict=True)]
    return Detector(METHOD, laws, lambda: checked(area_of(*fine), area_of(*coarse)))
