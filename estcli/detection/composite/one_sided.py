"""The one-sided t or z test: nested linear models whose one further coefficient may leave the null to one side only.

Where its estimate falls on the other side, H1 fits no better and log L is 0. Elsewhere log L is the two-sided test's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estcli.detection.composite.linear import NestedLaw, are_same_linear, is_half_line, nested_linear
from estcli.detection.laws.base import Chance, Detector, Law, Split
from estcli.detection.plain import Equivalent, equivalent
from estcli.detection.thresholds import Threshold
from estcli.distributions.bounded import Flat
from estcli.distributions.catalogue import make_family
from estcli.graph.arithmetic import sqrt
from estcli.graph.expr import constant, fresh_variable
from estcli.graph.special.normal import log_Phi
from estcli.inference.target import Variable
from estcli.method import Method
from estcli.model.model import Model

REASON = "Both hypotheses are normal linear models, and they differ by one coefficient of known sign."


class OneSidedLaw(NestedLaw):
    """That of log L under the null. `side` is 1 where H1's coefficient is the greater, and else -1."""

    def __init__(self, two_sided: NestedLaw, side: int) -> None:
        super().__init__(1, two_sided.residual, two_sided.size)
        self.side = side

    def detector(self) -> Detector:
        return Detector(Method(f"exact {'t' if self.residual else 'normal'} law of a one-sided test", REASON), [self])

    def plain_rule(self, threshold: Threshold, observed: float | None) -> Equivalent | None:
        if not 0 < threshold.t < math.inf:
            return None
        edge, name = self.root(threshold.t), "t" if self.residual else "z"
        error = self.root(threshold.t + threshold.error) - edge + math.ulp(edge)
        seen = self.side * self.root(observed) if observed else None  # a ratio of 1 doesn't tell the statistic
        if self.side > 0:
            return equivalent(name, [[edge, math.inf]], [[error, 0.0]], seen)
        return equivalent(name, [[-math.inf, -edge]], [[0.0, error]], seen)

    def root(self, log_ratio: float) -> float:
        """The size of t or z."""
        log_ratio = max(log_ratio, 0)
        return float(np.sqrt(self.residual * np.expm1(2 * log_ratio / self.size) if self.residual else 2 * log_ratio))

    def split(self, t: float) -> Split:
        below, _, above, _ = super().split(t)
        return _with_atom(t, below.plus(Chance.of(1)).times(0.5), above.times(0.5))

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return 0.0 if low < 0 < high else None


class OneSidedPower(Law):
    """The same where the true mean lies sqrt(shift) noise units from the null's, so that t is noncentral.

    Given the estimate S of the noise's sd, in units of the true one, P(t <= edge) = Phi(edge S - sqrt(shift)).
    """

    def __init__(self, central: OneSidedLaw, shift: float) -> None:
        self.central, self.distance = central, math.sqrt(shift)
        self.centre, self.spread = central.centre + shift / 2, central.spread + self.distance

    def split(self, t: float) -> Split:
        from estcli.inference.expect.probabilities import log_expect

        edge, residual = self.central.root(t), self.central.residual
        if edge == math.inf:
            return Split.at_infinity(edge)
        gap, variables = constant(edge - self.distance), []
        if residual and edge:
            variables = [Variable(fresh_variable(), make_family("chi_squared", [constant(residual)], {}))]
            gap = edge * sqrt(variables[0].symbol / residual) - self.distance
        below, above = (Chance.of_log(*log_expect(variables, log_Phi(side * gap))) for side in (1, -1))
        return _with_atom(t, below, above)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return self.central.atom_near(t, low, high)


def _with_atom(t: float, at_most: Chance, above: Chance) -> Split:
    if t < 0:
        return Split(Chance(), Chance(), Chance.of(1), is_atom=False)
    return Split(at_most, Chance(), above, is_atom=False) if t else Split(Chance(), at_most, above)


def one_sided_linear(models: Sequence[Model]) -> OneSidedLaw | None:
    """If the alternative is linear once a half line is made whole, and the null is the end of that half line."""
    null, alternative = models
    for x in alternative.unknowns:
        low, high = x.distribution.support[:2]
        if x.shape or x.distribution.names or x.distribution.support.is_discrete:
            continue
        if np.isfinite(low.value) == np.isfinite(high.value) or x.name in {own.name for own in null.unknowns}:
            continue
        side, end = (1, low) if np.isfinite(low.value) else (-1, high)
        unknowns = tuple(replace(x, distribution=Flat()) if own is x else own for own in alternative.unknowns)
        whole, at_end = replace(alternative, unknowns=unknowns), alternative.given({x.name: end})
        two_sided = nested_linear([null, whole])
        if two_sided and two_sided.between == 1 and is_half_line(x) and are_same_linear([null, at_end]):
            return OneSidedLaw(two_sided, side)
    return None
