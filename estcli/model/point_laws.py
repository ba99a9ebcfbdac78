"""A latent law that narrows to a point where a name is 0, as `normal(0, sd=tau)` does under `given: {tau: 0}`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from estcli.errors import Invalid
from estcli.graph.expr import Expr, fresh_variable
from estcli.graph.program import evaluate
from estcli.graph.structure import substitute, variables
from estcli.model.formulas import Formulas
from estcli.model.laws import compile_law
from estcli.spec import syntax

NEAR_ZERO = 2.0**-200  # a power of 2, so that the mean (1/v)*v of a gamma frailty is exactly 1
NO_VARIANCE = NEAR_ZERO**0.5  # a variance falls at least as fast as the name does


def narrowed_to_point(scope: Formulas, name: str, law: syntax.Law, used: Iterable[str]) -> Expr | None:
    """The limit of the law's mean, if its variance vanishes as the `used` names that are 0 tend to 0 from above."""
    with suppress(Invalid):
        zeros = [other for other in used if scope.defines(other) and scope.resolve(other, law.location).equals(0)]
        small = fresh_variable()
        with scope.binding(dict.fromkeys(zeros, small)):
            distribution = compile_law(scope, name, law)
        variance = substitute(distribution.variance(), {small.name: NEAR_ZERO})
        if np.all(np.abs(_at_ones(variance)) < NO_VARIANCE):
            at_zero, near_zero = (substitute(distribution.mean(), {small.name: x}) for x in (0.0, NEAR_ZERO))
            return at_zero if np.isfinite(_at_ones(at_zero)).all() else near_zero
    return None


def _at_ones(x: Expr) -> np.ndarray:
    return np.asarray(evaluate(x, {name: np.ones(symbol.shape) for name, symbol in variables(x).items()}))
