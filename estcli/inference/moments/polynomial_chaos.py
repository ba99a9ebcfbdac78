"""Exact products of expansions, whose terms are orthonormal polynomials of independent values.

This is polynomial chaos (Wiener, 1938), with each law's polynomials made from its moments, as in the arbitrary
polynomial chaos of Oladyshkin and Nowak (2012).
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from estcli.distributions.base import Distribution
from estcli.graph.expr import Array, Expr, Shape
from estcli.graph.program import evaluate
from estcli.inference.moments.expansion import MAX_LOADINGS, Expansion, aligned
from estcli.numerics.precision import EPSILON

MAX_DEGREE = 4  # in one value: its moments up to twice this are needed
MAX_PAIRS = 200_000
MOMENT_ERROR = 1e-12  # relative, of a higher moment found by integration
ONE = -1  # the number of the constant term

Monomial: TypeAlias = tuple[tuple[int, int], ...]  # (the term of a standardised value, the degree in it), in order


class NotPolynomial(Exception):
    """A product that can't be expanded: its terms are dependent or too many, or they lack the moments."""


class Source:
    """Independent values, one for each entry of a shape. With no law, they are normal."""

    def __init__(self, law: Distribution | None, shape: Shape) -> None:
        self.law, self.shape = law, shape
        self._moments = [np.ones(shape), np.zeros(shape), np.ones(shape)]

    def powers(self, entry: int, degree: int) -> np.ndarray:
        """L with z^k = sum_l L[k, l] p_l(z), for the standardised entry z: the Cholesky factor of E[z^(k + l)].

        A law with d atoms has only d orthonormal polynomials, and the later columns are 0.
        """
        while len(self._moments) <= 2 * degree:
            self._moments.append(np.broadcast_to(self._moment(len(self._moments)), self.shape))
        moments = np.array([moment.flat[entry] for moment in self._moments])
        hankel = moments[np.add.outer(np.arange(degree + 1), np.arange(degree + 1))]
        if not np.isfinite(hankel).all():
            raise NotPolynomial
        factor = np.zeros(hankel.shape)
        for j in range(degree + 1):
            column = hankel[j:, j] - factor[j:] @ factor[j]
            if column[0] <= MOMENT_ERROR * hankel[j, j]:
                break
            factor[j:, j] = column / math.sqrt(column[0])
        return factor

    def _moment(self, order: int) -> Array:
        if self.law is None:
            return 0.0 if order % 2 else float(math.prod(range(1, order, 2)))
        mean, sd = self.law.mean(), self.law.variance() ** 0.5
        return evaluate(self.law.expectation(lambda y: ((y - mean) / sd) ** order))


class Terms:
    """Numbers the terms, and knows each as a product of polynomials of independent values."""

    def __init__(self) -> None:
        self.count = 0
        self.error = 0.0  # relative, of the products so far
        self._sources: dict[int, tuple[Source, int]] = {}
        self._names: dict[int, frozenset[str]] = {}
        self._monomials: dict[int, Monomial] = {ONE: ()}
        self._numbers: dict[Monomial, int] = {(): ONE}
        self._rules: dict[tuple[int, int, int], list[tuple[int, float]]] = {}

    def new(self, count: int, names: frozenset[str], source: Source | None = None) -> np.ndarray:
        """Terms uncorrelated with all the others, that depend on these variables alone.

        Those of a source can be multiplied by each other. Any other needs a factor that it is independent of.
        """
        terms = range(self.count, self.count + count)
        self.count += count
        for entry, term in enumerate(terms):
            self._names[term], self._monomials[term], self._numbers[((term, 1),)] = names, ((term, 1),), term
            if source is not None:
                self._sources[term] = source, entry
        return np.array(terms, int)

    def product(self, multiply: Callable[[Array, Array], Array], a: Expansion, b: Expansion, node: Expr) -> Expansion:
        """The expansion of multiply(a, b), which is bilinear and has the node's shape."""
        (a_terms, a_rows), (b_terms, b_rows) = _with_mean(a), _with_mean(b)
        meets = _overlaps(a_rows, b_rows, node)
        if meets.sum() > min(MAX_PAIRS, MAX_LOADINGS / node.size):
            raise NotPolynomial
        sums: dict[int, Array] = defaultdict(float, {ONE: np.zeros(node.shape)})
        for term, row, others in zip(a_terms.tolist(), a_rows, meets, strict=True):
            for other, block in zip(b_terms[others].tolist(), multiply(row, b_rows[others]), strict=True):
                for result, weight in self._times(term, other) if block.any() else ():
                    sums[result] = sums[result] + weight * block
        terms = np.array(sorted(sums))
        rows = np.array([np.broadcast_to(sums[term], node.shape) for term in terms.tolist()])
        return Expansion(rows[0], _product_error(multiply, a, b), terms[1:], rows[1:])

    def _times(self, first: int, second: int) -> list[tuple[int, float]]:
        if ONE in (first, second):
            return [(max(first, second), 1.0)]
        a, b = dict(self._monomials[first]), dict(self._monomials[second])
        if any(
            self._names[u] & self._names[v] for u in a for v in b if not (u in self._sources and v in self._sources)
        ):
            raise NotPolynomial
        values = sorted(a | b)
        results = []
        for choice in itertools.product(*(self._rule(z, a.get(z, 0), b.get(z, 0)) for z in values)):
            monomial = tuple((z, degree) for z, (degree, _) in zip(values, choice, strict=True) if degree)
            if monomial not in self._numbers:
                self._numbers[monomial] = self.count
                self._monomials[self.count] = monomial
                self.count += 1
            results.append((self._numbers[monomial], math.prod(weight for _, weight in choice)))
        return results

    def _rule(self, z: int, i: int, j: int) -> list[tuple[int, float]]:
        """p_i(z) p_j(z), as degrees and their weights."""
        if not i or not j:
            return [(i + j, 1.0)]
        if i + j > MAX_DEGREE:
            raise NotPolynomial
        if (z, i, j) not in self._rules:
            source, entry = self._sources[z]
            powers = source.powers(entry, i + j)
            p_i, p_j = (np.linalg.inv(powers[: k + 1, : k + 1])[k] for k in (i, j))
            weights = np.convolve(p_i, p_j) @ powers
            self._rules[z, i, j] = [(k, weight) for k, weight in enumerate(weights.tolist()) if weight]
            self.error = max(self.error, MOMENT_ERROR if source.law else 0.0)
        return self._rules[z, i, j]


def mean_of_product(multiply: Callable[[Array, Array], Array], a: Expansion, b: Expansion) -> tuple[Array, Array]:
    """E[multiply(a, b)] and its error, which need only that the terms are uncorrelated."""
    terms, (a_rows, b_rows) = aligned([a, b])
    covariance = multiply(a_rows, b_rows).sum(0) if len(terms) else 0.0
    return multiply(a.mean, b.mean) + covariance, _product_error(multiply, a, b)


def _product_error(multiply: Callable[[Array, Array], Array], a: Expansion, b: Expansion) -> Array:
    a_size, b_size = (np.abs(x.mean) + np.linalg.norm(x.loadings, axis=0) for x in (a, b))
    return multiply(a_size, b.error + 2 * EPSILON * b_size) + multiply(a.error, b_size)


def _with_mean(x: Expansion) -> tuple[np.ndarray, np.ndarray]:
    return np.append(ONE, x.terms), np.concatenate([x.mean[None], x.loadings])


def _overlaps(a_rows: Array, b_rows: Array, node: Expr) -> np.ndarray:
    """Which pairs of terms meet in some entry of the product."""
    if node.op is not None and not node.op.partials:
        a_used, b_used = a_rows.any(-2), b_rows.any(-1)
    else:
        a_used, b_used = (np.broadcast_to(x != 0, (len(x), *node.shape)).reshape(len(x), -1) for x in (a_rows, b_rows))
    return a_used.astype(np.float32) @ b_used.astype(np.float32).T > 0
