"""Wilks's theorem: under a regular null nested in the alternative, 2 log L tends to chi-squared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from estcli.distributions.catalogue import make_family
from estcli.formula.expr import constant
from estcli.solvers.lrt.composite.scores import Score
from estcli.solvers.lrt.law import Chance, Law, Seen, Split

ACCURACY = 1e-13  # of the incomplete gamma function


def degrees_of_freedom(scores: Sequence[Score]) -> int | None:
    """None where the theorem has nothing to say: the alternative is no larger, or frees a discrete unknown."""
    discrete = [{x.name for x in own.model.unknowns if x.distribution.support.is_discrete} for own in scores]
    df = scores[1].dimension - scores[0].dimension
    return df if scores[0].is_maximised and df > 0 and discrete[0] == discrete[1] else None


class Wilks(Law):
    def __init__(self, df: int) -> None:
        self.df, self.centre, self.spread = df, df / 2, math.sqrt(df / 2)
        self._distribution = make_family("chi_squared", [constant(df)], {})

    def split(self, t: float) -> Split:
        tails = (self._distribution.log_cdf, self._distribution.log_survival)
        below, above = (Chance.of_log(float(tail(constant(2 * t)).value), ACCURACY) for tail in tails)
        return Split(below, Chance(), above, is_atom=False)

    def fields(self, log_ratio: Seen | None) -> dict[str, Any]:
        return {"df": self.df, "p_value_wilks": log_ratio and self.split(log_ratio.value).above.value}
