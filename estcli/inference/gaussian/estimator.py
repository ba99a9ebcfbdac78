"""The maximiser of a linear normal target, as a formula of the data that it leaves free."""

from __future__ import annotations

import numpy as np

from estcli.graph.arrays import concatenate, part
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, constant
from estcli.graph.matrices import matmul
from estcli.graph.structure import degree, substitute, variables
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import Jacobian, normal_factor
from estcli.inference.target import Target
from estcli.inference.transforms import Layout

MOST_SLOPES = 20_000_000
WORST_CONDITION = 1e7  # of the design with unit columns. A squared error then keeps eight digits
WORST_NORMAL_CONDITION = 1e4  # of normal equations, whose solution then keeps twelve


def least_squares_estimator(target: Target) -> dict[str, Expr] | None:
    """x = -A^+ r(0, y), where the whitened residuals are r(x, y) = r(0, y) + A x. It is the posterior mean too.

    None unless every unknown may lie anywhere on the line, and all that uses one is normal noise of a known size.
    """
    unknowns, residuals = Layout([x.symbol for x in target.unknowns]), []
    names = set(unknowns.slices)
    for x in target.unknowns:
        support = x.distribution.support
        if support.is_discrete or not support.is_endless:
            return None
    factors = [factor for factor in target.factors if not names.isdisjoint(factor.log_value.names)]
    if any(factor.distribution is None for factor in factors):
        return _of_quadratic(sum((factor.log_value for factor in factors), constant(0)), unknowns)
    for factor in factors:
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
    return _split(values, unknowns)


def _of_quadratic(f: Expr, unknowns: Layout) -> dict[str, Expr] | None:
    """By the normal equations, as for a mixed model with known variances: generalised least squares."""
    if degree(f, f.names) > 2 or unknowns.size**2 > MOST_SLOPES:
        return None
    slope = concatenate(gradient(f, unknowns.symbols))
    curvature = -Jacobian(slope, unknowns).at({name: np.zeros(x.shape) for name, x in variables(f).items()})
    scale = np.sqrt(np.diag(curvature))
    unit = curvature / scale / scale[:, None]
    if not (np.isfinite(unit).all() and np.linalg.eigvalsh(unit)[0] > 1 / WORST_NORMAL_CONDITION):
        return None
    gain = constant(np.linalg.inv(unit) / scale / scale[:, None])
    return _split(matmul(gain, substitute(slope, unknowns.split(np.zeros(unknowns.size)))), unknowns)


def _split(values: Expr, unknowns: Layout) -> dict[str, Expr]:
    return {x.name: part(values, unknowns.slices[x.name].start, x.shape) for x in unknowns.symbols}
