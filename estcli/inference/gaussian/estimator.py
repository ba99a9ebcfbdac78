"""The maximiser of a linear normal target, as a formula of the data that it leaves free."""

from __future__ import annotations

import numpy as np

from estcli.graph.arrays import concatenate, part
from estcli.graph.expr import Expr, constant
from estcli.graph.matrices import matmul
from estcli.graph.structure import degree, substitute, variables
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import Jacobian, normal_factor
from estcli.inference.target import Target
from estcli.inference.transforms import Layout

MOST_SLOPES = 20_000_000
WORST_CONDITION = 1e7  # of the design with unit columns. A squared error then keeps eight digits


def least_squares_estimator(target: Target) -> dict[str, Expr] | None:
    """x = -A^+ r(0, y), where the whitened residuals are r(x, y) = r(0, y) + A x. It is the posterior mean too.

    None unless every unknown may lie anywhere on the line, and all that uses one is normal noise of a known size.
    """
    unknowns, residuals = Layout([x.symbol for x in target.unknowns]), []
    names = set(unknowns.slices)
    for x in target.unknowns:
        support = x.distribution.support
        if support.is_discrete or not (support.low.equals(-np.inf) and support.high.equals(np.inf)):
            return None
    for factor in target.factors:
        if names.isdisjoint(factor.log_value.names):
            continue
        noise = normal_factor(factor)
        if noise is None or any(spread is not None and spread.names for spread in (noise.law.sd, noise.law.cov)):
            return None
        residuals.append(noise.whitened)
    whole = concatenate(residuals) if residuals else None
    if whole is None or degree(whole, whole.names) > 1:
        return None
    if whole.size * unknowns.size > MOST_SLOPES or whole.size < unknowns.size:
        return None
    origin = {name: np.zeros(x.shape) for name, x in variables(whole).items()}
    design = Span(Jacobian(whole, unknowns).at(origin), 1 / WORST_CONDITION)
    if design.rank < unknowns.size:
        return None
    gain = -design.coefficients @ design.basis
    values = matmul(constant(gain), substitute(whole, unknowns.split(np.zeros(unknowns.size))))
    return {x.name: part(values, unknowns.slices[x.name].start, x.shape) for x in unknowns.symbols}
