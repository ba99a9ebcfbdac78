"""The error function and the standard normal's tails."""

from __future__ import annotations

import math

import numpy as np

from estcli.graph.arithmetic import exp, negative, rising, square
from estcli.graph.expr import Array, Curvature, Expr, Operand, Operation, Sign
from estcli.graph.intervals import decreasing
from estcli.graph.special.scalar import over_arrays

LOG_ROOT_TAU = math.log(math.tau) / 2
_FAR = 6.0  # from here on, 24 terms of Laplace's continued fraction give every digit

_erfc = over_arrays(math.erfc, "erfc")


def _quantile(p: float) -> float:
    from statistics import NormalDist

    return NormalDist().inv_cdf(p) if 0 < p < 1 else -math.inf if p == 0 else math.inf if p == 1 else math.nan


def _cdf(z: Array) -> Array:
    return _erfc(z * -math.sqrt(0.5)) / 2


def _far_excess(z: Array) -> Array:
    tail = z
    for k in range(24, 1, -1):
        tail = z + k / tail
    return 1 / tail


def _hazard(z: Array) -> Array:
    hazard = np.asarray(np.exp(-z * z / 2 - LOG_ROOT_TAU) / _cdf(-z))
    if (is_far := z > _FAR).any():
        hazard[is_far] = z[is_far] + _far_excess(z[is_far])
    return hazard[()]


def _excess(z: Array) -> Array:
    return np.where(z > _FAR, _far_excess(z), _hazard(np.minimum(z, _FAR)) - z)


def _log_cdf(z: Array) -> Array:
    tail = _cdf(-np.abs(z))
    result = np.where(z > 0, np.log1p(-tail), np.log(tail))
    if (underflows := z < -35).any():
        far = -z[underflows]
        result[underflows] = -far * far / 2 - LOG_ROOT_TAU - np.log(far + _far_excess(far))
    return result[()]


def log_phi(z: Expr) -> Expr:
    """The standard normal's log density."""
    return -0.5 * square(z) - LOG_ROOT_TAU


def _erf_slope(x: Expr) -> Expr:
    return 2 / math.sqrt(math.pi) * exp(-square(x))


erf = rising("erf", over_arrays(math.erf, "erf"), lambda _, x: _erf_slope(x))
erfc = Operation("erfc", _erfc, lambda _, x: (-_erf_slope(x),), decreasing(_erfc), sign=Sign.POSITIVE)
Phi = rising("Phi", _cdf, lambda _, z: exp(log_phi(z)), sign=Sign.POSITIVE)
Phi_inv = rising("Phi_inv", over_arrays(_quantile, "ndtri"), lambda out, _: exp(-log_phi(out)), 0, 1)
log_Phi = rising("log_Phi", _log_cdf, lambda _, z: hazard(-z), curvature=Curvature.CONCAVE)

# The hazard is phi(z) / Q(z). Its excess over z is an operation of its own, because far out the two cancel.
hazard: Operation = rising("hazard", _hazard, lambda out, z: out * hazard_excess(z))
hazard_excess: Operation = Operation(
    "hazard_excess", _excess, lambda out, z: (hazard(z) * out - 1,), decreasing(_excess)
)


def Q(z: Operand) -> Expr:
    return Phi(negative(z))


def Q_inv(p: Operand) -> Expr:
    return -Phi_inv(p)
