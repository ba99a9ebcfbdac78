"""A random array as its mean plus loadings on uncorrelated terms of mean 0 and variance 1.

The loadings are a square root of the covariance. Kept apart from the mean, they lose nothing to a far origin, and
a million observations that share three unknowns take three rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.analysis.affine import affine_top, linear_arguments
from estcli.graph.arithmetic import add, subtract
from estcli.graph.expr import Array, Expr, Shape
from estcli.numerics.precision import EPSILON

MAX_LOADINGS = 100_000_000


class Expansion(NamedTuple):
    mean: Array
    error: Array  # of the mean
    terms: np.ndarray  # their numbers, in rising order
    loadings: np.ndarray  # a term, then the array's shape


class RelativeErrors(NamedTuple):
    integrated: float = 0.0  # of each covariance
    sampled: float = 0.0  # of a sample's moments, which keep every exact relation among its values
    noise: float = 0.0  # of each expected variance


class NoVariance(Exception):
    """A variable or a feature has none."""

    def __init__(self, quantity: Expr) -> None:
        self.quantity = quantity


def fixed(value: Array, error: Array = 0.0) -> Expansion:
    shape = np.shape(value)
    return Expansion(np.asarray(value), np.broadcast_to(error, shape), np.zeros(0, int), np.zeros((0, *shape)))


def from_roots(means: Array, errors: Array, terms: np.ndarray, roots: np.ndarray) -> Expansion:
    """An array whose draws are uncorrelated. `roots` is (draws, terms of each, entries of each)."""
    loadings = np.einsum("ab,aij->aibj", np.eye(len(roots)), roots)
    return Expansion(means, errors, terms, loadings.reshape(len(terms), *np.shape(means)))


def check_loadings(count: int, shape: Shape) -> None:
    if count * np.prod(shape, dtype=float) > MAX_LOADINGS:
        raise NotConverged(
            f"lmmse would need the covariances of {int(np.prod(shape)):,} values with {count:,} others,"
            f" and the limit is {MAX_LOADINGS:,} covariances."
        )


def aligned(parts: Sequence[Expansion]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The terms that any part has, and each part's loadings on them all."""
    terms = np.array(sorted({term for part in parts for term in part.terms.tolist()}), int)
    return terms, [_loadings_on(terms, part) for part in parts]


def _loadings_on(terms: np.ndarray, part: Expansion) -> np.ndarray:
    if len(part.terms) == len(terms):
        return part.loadings
    if not len(part.terms):
        return np.broadcast_to(0.0, (len(terms), *part.mean.shape))
    check_loadings(len(terms), part.mean.shape)
    loadings = np.zeros((len(terms), *part.mean.shape))
    loadings[np.searchsorted(terms, part.terms)] = part.loadings
    return loadings


def features(x: Expr) -> list[Expr]:
    """The nonlinear parts of x, which is an affine function of them and of variables."""
    return [part for part in affine_top(x, x.names)[1] if part.op is not None]


def expand(x: Expr, leaf: Callable[[Expr], Expansion]) -> Expansion:
    """The expansion of x, from those that `leaf` gives for its variables and features."""
    if x.is_constant:
        return fixed(x.value)
    steps, parts = affine_top(x, x.names)
    readers = Counter(arg for node in steps for arg in node.args)
    found = {part: leaf(part) for part in parts}
    for node in steps:
        found[node] = _image(node, [fixed(arg.value) if arg.is_constant else found[arg] for arg in node.args])
        for arg in node.args:
            readers[arg] -= 1
            if not readers[arg]:
                found.pop(arg, None)
    return found[x]


def _image(node: Expr, args: list[Expansion]) -> Expansion:
    op, places = node.op, linear_arguments(node, node.names)
    assert op is not None and places is not None
    mean = np.broadcast_to(op.value(*(arg.mean for arg in args)), node.shape)
    sizes = [arg.error if i in places else np.abs(arg.mean) for i, arg in enumerate(args)]
    error = np.abs((add if op is subtract else op).value(*sizes)) + EPSILON * np.abs(mean)
    terms, loadings = aligned([args[i] for i in places])
    if not len(terms):
        return fixed(mean, error)
    check_loadings(len(terms), node.shape)
    # A constant may have fewer axes than the node, so it takes no axis of terms.
    moving = {
        i: rows if len(args[i].terms) else np.zeros(args[i].mean.shape)
        for i, rows in zip(places, loadings, strict=True)
    }
    image = op.value(*(moving.get(i, arg.mean) for i, arg in enumerate(args)))
    return Expansion(mean, error, terms, np.broadcast_to(image, (len(terms), *node.shape)))
