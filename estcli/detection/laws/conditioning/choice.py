"""The one place that chooses how the law of a reduced statistic is found."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import Chance, Detector, Law
from estcli.detection.laws.conditioning.statistic import CONDITIONED, Solve, Statistic
from estcli.detection.laws.sums.law import SumLaw, area_of
from estcli.detection.laws.sums.quadratic import Quadratic
from estcli.errors import NotConverged
from estcli.graph.analysis.affine import linear_combination
from estcli.graph.structure import degree
from estcli.method import Method

MOST_GIVEN = 3  # numbers, over which cubature averages
ENERGIES = Method(
    "exact law of a quadratic form in normal values",
    "The statistic has the law of a weighted sum of independent normal and chi-squared values.",
)
TAIL = Method("closed form", "The statistic has the law of one variable, whose tails are known.")


class Conditioned(NamedTuple):
    """The law of a statistic under one hypothesis."""

    method: Method
    law: Law
    form: Quadratic | None = None


def conditioned(statistic: Statistic, solve: Solve) -> Conditioned | None:
    """`solve` has the exact methods for independent variables. None if no few numbers leave an exact problem."""
    if form := _quadratic(statistic):
        return Conditioned(ENERGIES, _FormLaw(form), form)

    from estcli.detection.laws.conditioning.mixture import mixture_detector
    from estcli.detection.laws.conditioning.pivot import PivotLaw, pivoted
    from estcli.detection.laws.conditioning.reference import law_against_extreme
    from estcli.detection.laws.transformed import core_of, function_detector

    core = core_of(statistic.formula)
    if core is not statistic.formula and degree(statistic.formula, core.names) != 1:
        inner = conditioned(Statistic(statistic.variables, core), solve)
        outer = inner and function_detector(statistic.formula, core, Detector(inner.method, [inner.law]))
        return outer and Conditioned(outer.method, outer.null)
    own, model = pivoted(statistic), statistic.as_model()
    given = sum(x.symbol.size for x in own.variables[:-1]) if own else np.inf
    if own and given <= 1:
        return Conditioned(CONDITIONED if given else TAIL, PivotLaw(own))
    parents = [x for x in statistic.variables if statistic.children(x)]
    found = None if parents else solve([model, model], statistic.formula)
    if found is None and own and given <= MOST_GIVEN:
        return Conditioned(CONDITIONED, PivotLaw(own))
    if found is None and not parents and (law := law_against_extreme(statistic, solve)):
        return Conditioned(CONDITIONED, law)
    if parents:
        found = mixture_detector([model], statistic.formula, parents, lambda one, x: solve([*one, *one], x))
    return found and Conditioned(found.method, found.null)


def exact_area(null: Conditioned, alternative: Conditioned) -> Chance | None:
    """The area under the ROC, where S0 - S1 is one more quadratic form."""
    if null.form and alternative.form:
        with suppress(NotConverged):
            return area_of([null.form], [alternative.form])
    return None


@lru_cache(maxsize=4)
def _quadratic(statistic: Statistic) -> Quadratic | None:
    """If it is a weighted sum of independent energies and normal values, with at least one of the first."""
    variables, formula = statistic
    if any(x.shape or x.distribution.names for x in variables) or degree(formula, formula.names) != 1:
        return None
    offset, parts = (0.0, {formula: np.ones(1)}) if formula.name else linear_combination(formula)
    terms = []
    for x in variables:
        weight = float(sum(weights.sum() for part, weights in parts.items() if part.name == x.name))
        energy, normal = x.distribution.energy(), x.distribution.gaussian()
        if energy:
            df, noise, signal = (float(value.value) for value in energy)
            terms.append((weight * noise, 4 * weight**2 * noise * signal / df, df))
            offset += weight * signal
        elif normal and normal.sd is not None:
            terms.append((0.0, (weight * float(normal.sd.value)) ** 2, 1.0))
            offset += weight * float(normal.mean.value)
        else:
            return None
    a, b2, counts = np.array(terms).reshape(-1, 3).T
    return Quadratic(a, b2, counts, offset) if a.any() else None


class _FormLaw(SumLaw):
    """Equal forms have equal laws, so the points of a sweep over a signal's strength share the null's threshold."""

    def __init__(self, form: Quadratic) -> None:
        super().__init__([form])
        self.form, self._key = form, (form.offset, *(x.tobytes() for x in (form.a, form.b2, form.counts)))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _FormLaw) and self._key == other._key

    def anew(self) -> Law:
        return _FormLaw(self.form)
