"""Legendre polynomials and Gauss's rule, both on [0, 1]."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial.legendre import legder, leggauss, legvander


@cache
def gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and weights that total 1."""
    nodes, weights = leggauss(count)
    return (nodes + 1) / 2, weights / 2


def legendre(x: np.ndarray, count: int) -> np.ndarray:
    """The first orthonormal polynomials at each x, along a new last axis."""
    return legvander(2 * x - 1, count - 1) * _norms(count)


def derivatives(count: int) -> np.ndarray:
    """[k, j]: the coefficient of polynomial k in the derivative of polynomial j."""
    return 2 * legder(np.diag(_norms(count))) / _norms(count - 1)[:, None]


def _norms(count: int) -> np.ndarray:
    return np.sqrt(2 * np.arange(count) + 1)
