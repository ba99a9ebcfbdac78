"""The power of a generalised test: the law of its ratio where H1 holds with the true values of `test.at`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from estcli.detection.composite.linear import NestedLaw
from estcli.detection.composite.one_sided import OneSidedLaw, OneSidedPower
from estcli.detection.composite.sources import drawn_at
from estcli.detection.laws.base import Chance, Detector, Law, Split
from estcli.detection.laws.sums.law import SumLaw
from estcli.detection.laws.sums.quadratic import Quadratic
from estcli.detection.observed import versions
from estcli.errors import Invalid
from estcli.graph.arrays import broadcast, concatenate
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import affine_form, whitened
from estcli.inference.transforms import Layout
from estcli.model.model import Model
from estcli.model.problem import Test


def true_models(test: Test, models: Sequence[Model], is_generalised: bool) -> list[Model]:
    """Each hypothesis at the true values, or nothing if the test gives none."""
    if test.at is None:
        return []
    if not is_generalised:
        raise Invalid(
            "`at` gives the power of a generalised test, and this is a Bayes factor, whose power is averaged over the"
            " prior. Add `composite: maximize`, or leave out `at`.",
            test.location,
        )
    return [drawn_at(model, test.at) for model in models]


class NoncentralLaw(Law):
    """That of log L between nested linear models, where the true mean lies sqrt(shift) noise units from the null's.

    The squares that H1 explains are noncentral chi-squared, and the rest are central. The F test compares the two, so
    each of its tails is that of a quadratic form at 0 (Scheffé, "The Analysis of Variance", 1959, section 2.8).
    """

    def __init__(self, central: NestedLaw, shift: float) -> None:
        self.central, self.shift = central, shift
        self.centre = central.centre + (central.size * math.log1p(shift / central.size) if central.size else shift) / 2
        self.spread = central.spread + math.sqrt(self.centre)

    def split(self, t: float) -> Split:
        between, residual = self.central.between, self.central.residual
        edge = float(np.expm1(2 * t / self.central.size)) if residual else 2 * t
        if not 0 < edge < math.inf:
            return Split.at_infinity(math.copysign(math.inf, edge or -1))._replace(is_atom=False)
        terms = [(1, 4 * self.shift / between, between), *([(-edge, 0, residual)] if residual else [])]
        a, b2, counts = np.array(terms, float).T
        below, at, above, _ = SumLaw([Quadratic(a, b2, counts, self.shift)]).split(0.0 if residual else edge)
        return Split(below, Chance(), above, is_atom=False).widened(at.log, at.log)


def nested_detector(central: NestedLaw, null: Model, truth: Model | None = None) -> Detector:
    if truth is None:
        return central.detector()
    shift = _shift(null, truth)
    true = OneSidedPower(central, shift) if isinstance(central, OneSidedLaw) else NoncentralLaw(central, shift)
    return central.detector()._replace(laws=[central, true])


def _shift(null: Model, truth: Model) -> float:
    """The least sum of squares that the null leaves of the true mean, in units of the true noise."""
    parts = []
    for y, true in versions([null, truth]):
        law, true_law = y.distribution.gaussian(), true.distribution.gaussian()
        assert law is not None and true_law is not None
        parts.append(whitened(broadcast(law.mean - true_law.mean, y.shape), true_law))
    misfit = concatenate(parts)
    offset, columns = affine_form(misfit, Layout([x.symbol for x in null.unknowns if x.name in misfit.names]))
    left = Span(columns).outside(offset)
    return float(left @ left)
