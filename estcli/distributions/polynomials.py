"""Exact integrals of polynomial formulas, as expressions of their other variables."""

from __future__ import annotations

from functools import cache

import numpy as np

from estcli.distributions.entries import at_each
from estcli.distributions.support import ZERO
from estcli.graph.expr import Expr, walk
from estcli.graph.structure import degree

MAX_DEGREE = 15


@cache
def _gauss_rule(count: int) -> list[tuple[float, float]]:
    """Nodes and weights on 0..1, from the Jacobi matrix of the Legendre polynomials (Golub and Welsch).

    NumPy's `leggauss` gives the same, but importing it would add 3% to a textbook problem.
    """
    k = np.arange(1, count)
    nodes, vectors = np.linalg.eigh(np.diag(k / np.sqrt(4.0 * k * k - 1), -1))
    return list(zip((nodes + 1) / 2, vectors[0] ** 2 / (vectors[0] ** 2).sum(), strict=True))


def is_polynomial(f: Expr, x: Expr, low: Expr, high: Expr) -> bool:
    """Whether f is one of modest degree in x, between ends that can't be infinite."""
    constants = (node.value for node in walk([low, high]) if node.is_constant)
    return degree(f, x.names) <= MAX_DEGREE and all(np.isfinite(value).all() for value in constants)


def gauss_sum(f: Expr, x: Expr, low: Expr, high: Expr) -> Expr:
    """The integral of a polynomial. Unlike its antiderivative, this doesn't cancel far from the origin."""
    width, rule = high - low, _gauss_rule(int(degree(f, x.names)) // 2 + 1)
    return width * sum((weight * at_each(f, x, low + width * node) for node, weight in rule), ZERO)
