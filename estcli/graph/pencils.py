"""A covariance a A + b B + c, of two known matrices and any three scalars, diagonalised once for all their values.

Variance components have this form: a kinship, a random walk or a fixed kernel, beside noise and a common level. The
differences from the first entry don't hold c, and the generalised eigenvectors of (A, B) make them independent (Kang
and others, 2008). The first entry is then taken given them, by its Schur complement. A value costs no factorisation.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import add, divide, log, multiply, square, subtract
from estcli.graph.arrays import sum_last
from estcli.graph.expr import Expr, constant, reshape, walk
from estcli.graph.matrices import matmul
from estcli.numerics.precision import EPSILON

# Of a diagonal, and of its entries over their pivots. Eigenvectors lose these digits, where Cholesky's method doesn't.
MOST_SPREAD = 1e4

Terms = list[tuple[Expr, np.ndarray]]  # scalars, each with the known matrix that it multiplies


class Pencil(NamedTuple):
    contrasts: np.ndarray  # [entry, contrast]
    log_det: float  # of the differences' B, which the contrasts whiten
    variances: Expr  # of the contrasts
    slopes: Expr  # of the first entry on the contrasts
    first_variance: Expr  # given the contrasts

    def log_kernel(self, residuals: Expr) -> Expr:
        """-(r C^-1 r' + log det C) / 2, for each row r."""
        z = matmul(residuals, constant(self.contrasts))
        first = matmul(residuals, constant(np.eye(1, len(self.contrasts))[0])) - sum_last(z * self.slopes)
        squares = sum_last(square(z) / self.variances) + square(first) / self.first_variance
        return -0.5 * (squares + (sum_last(log(self.variances)) + log(self.first_variance) + self.log_det))


@lru_cache(maxsize=8)
def pencil_of(cov: Expr) -> Pencil | None:
    """If the formula has that form, and one of its matrices is well-conditioned."""
    terms = terms_of(cov)
    if terms is None:
        return None
    common = sum((weight * matrix.flat[0] for weight, matrix in terms if not np.ptp(matrix)), constant(0))
    terms = [(weight, np.broadcast_to(matrix, cov.shape)) for weight, matrix in terms if np.ptp(matrix)]
    if not 0 < len(terms) <= 2 or not all(_is_even(matrix) for _, matrix in terms):
        return None
    terms += [(constant(0), np.zeros(cov.shape))] * (2 - len(terms))
    bases = [(root, k) for k, (_, matrix) in enumerate(terms) if (root := _sound_root(matrix)) is not None]
    if not bases:
        return None
    root, k = min(bases, key=lambda base: np.linalg.cond(base[0], 1))
    (a, matrix_a), (b, matrix_b) = terms[1 - k], terms[k]
    white = np.linalg.inv(root)
    sizes, axes = np.linalg.eigh(white @ _of_differences(matrix_a) @ white.T)
    sizes[np.abs(sizes) < sizes.size * EPSILON * np.abs(sizes).max()] = 0
    weights = white.T @ axes
    contrasts = np.vstack([-weights.sum(0), weights])
    variances, shared = a * sizes + b, a * (matrix_a[0] @ contrasts) + b * (matrix_b[0] @ contrasts)
    first = common + (a * matrix_a[0, 0] + b * matrix_b[0, 0] - sum_last(square(shared) / variances))
    return Pencil(contrasts, 2 * float(np.log(np.diag(root)).sum()), variances, shared / variances, first)


def _of_differences(matrix: np.ndarray) -> np.ndarray:
    """The covariance of y[1:] - y[0], from that of y."""
    return np.asarray(matrix[1:, 1:] - matrix[1:, :1] - matrix[:1, 1:] + matrix[0, 0])


def _is_even(matrix: np.ndarray) -> bool:
    """Whether it is finite and symmetric, and its variances are 0 or of like sizes."""
    sizes = np.abs(np.diag(matrix))
    is_symmetric = np.abs(matrix - matrix.T).max() <= 8 * EPSILON * np.abs(matrix).max() < np.inf
    return bool(is_symmetric and (sizes.max() <= MOST_SPREAD * sizes[sizes > 0]).all())


def _sound_root(matrix: np.ndarray) -> np.ndarray | None:
    """The Cholesky factor of the differences' covariance, unless it is nearly singular."""
    differences = _of_differences(matrix)
    try:
        root = np.linalg.cholesky(differences)
    except np.linalg.LinAlgError:
        return None
    return root if (np.diag(differences) < MOST_SPREAD * np.diag(root) ** 2).all() else None


def terms_of(cov: Expr) -> Terms | None:
    """The formula as a sum, with equal matrices gathered."""
    found: dict[Expr, Terms | None] = {}
    for node in walk([cov]):
        parts = [terms for arg in node.args if (terms := found[arg]) is not None]
        if node.is_constant:
            found[node] = [(constant(1), node.value)]
        elif node.size == 1:
            found[node] = [(reshape(node, ()), np.ones(()))]
        elif len(parts) < 2 or len(parts[0]) + len(parts[1]) > 6:
            found[node] = None
        elif node.op in (add, subtract):
            found[node] = _gathered(parts[0] + [(-w if node.op is subtract else w, m) for w, m in parts[1]])
        elif node.op is multiply or (node.op is divide and len(parts[1]) == 1):
            found[node] = _gathered([(node.op(v, w), node.op.value(m, n)) for v, m in parts[0] for w, n in parts[1]])
        else:
            found[node] = None
    return found[cov]


def _gathered(terms: Terms) -> Terms:
    kept: Terms = []
    for weight, matrix in terms:
        place = next((k for k, (_, other) in enumerate(kept) if np.array_equal(matrix, other)), None)
        if place is None:
            kept.append((weight, matrix))
        else:
            kept[place] = kept[place][0] + weight, matrix
    return kept
