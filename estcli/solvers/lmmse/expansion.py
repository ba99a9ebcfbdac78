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
from estcli.graph.arithmetic import add, subtract
from estcli.graph.derivatives import EPSILON
from estcli.graph.expr import Array, Expr, Shape, walk

MAX_LOADINGS = 100_000_000
BILINEAR = ("multiply", "chain", "matmul")


class Expansion(NamedTuple):
    mean: Array
    error: Array  # of the mean
    terms: np.ndarray  # their numbers, in rising order
    loadings: np.ndarray  # a term, then the array's shape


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


def _linear_places(node: Expr) -> list[int] | None:
    """The arguments in which a node is linear, the others being constants; None where there are no such."""
    assert node.op is not None
    name, is_random = node.op.name, [not arg.is_constant for arg in node.args]
    if node.op.is_linear:
        return list(range(len(node.args)))
    if name == "where" and not is_random[0]:
        return [1, 2]
    if (name in BILINEAR and not all(is_random)) or (name == "divide" and not is_random[1]):
        return [is_random.index(True)]
    return None


def _affine_part(x: Expr) -> tuple[list[Expr], set[Expr]]:
    """The nodes from x down to the first that aren't linear, arguments first, and those last among them."""
    reached, leaves = {x}, set()
    for node in reversed(walk([x])):
        if node not in reached:
            continue
        if node.op is None or _linear_places(node) is None:
            leaves.add(node)
        else:
            reached.update(node.args)
    return sorted(reached, key=lambda node: node.serial), leaves


def features(x: Expr) -> list[Expr]:
    """The nonlinear parts of x, which is an affine function of them and of variables."""
    nodes, leaves = _affine_part(x)
    return [node for node in nodes if node in leaves and node.op is not None]


def expand(x: Expr, leaf: Callable[[Expr], Expansion]) -> Expansion:
    """The expansion of x, from those that `leaf` gives for its variables and features."""
    nodes, leaves = _affine_part(x)
    readers = Counter(arg for node in nodes if node not in leaves for arg in node.args)
    found: dict[Expr, Expansion] = {}
    for node in nodes:
        if node in leaves:
            found[node] = fixed(node.value) if node.is_constant else leaf(node)
            continue
        found[node] = _image(node, [found[arg] for arg in node.args])
        for arg in node.args:
            readers[arg] -= 1
            if not readers[arg]:
                del found[arg]
    return found[x]


def _image(node: Expr, args: list[Expansion]) -> Expansion:
    op, places = node.op, _linear_places(node)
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


def covariance_root(cov: np.ndarray, error: float = 0.0) -> np.ndarray:
    """R with R' R = cov, for each of a stack of matrices that may be singular. Rows past the rank are exactly 0."""
    sd, values, vectors = correlation_axes(cov, error)
    return np.sqrt(values)[..., None] * vectors * sd[..., None, :]


def correlation_axes(cov: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scales, and the eigenvalues (rising) and eigenvectors (rows) of cov in them, so that units decide no rank.

    An eigenvalue within the relative error of cov is 0.
    """
    sd = np.sqrt(np.maximum(np.diagonal(cov, axis1=-2, axis2=-1), 0))
    sd = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(cov / sd[..., None] / sd[..., None, :])
    is_real = values > ((16 + cov.shape[-1] ** 0.5) * EPSILON + min(error, 1e-6)) * values[..., -1:]
    return sd, np.where(is_real, values, 0), vectors.swapaxes(-1, -2)
