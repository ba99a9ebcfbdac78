"""A covariance a D + b K, of a known diagonal D and a known K, as noise beside random effects.

With K = R'R, a row of the data is its mean, plus u @ R for independent effects u of variance b, plus noise of variances
a D. So a mixed model is tested in the same way, whether a spec writes its effects or its covariance.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from estcli.distributions.real import Normal
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Expr, constant, fresh_variable, reshape
from estcli.graph.matrices import matmul
from estcli.graph.pencils import Terms, terms_of
from estcli.graph.program import Program
from estcli.inference.target import Variable, support_box
from estcli.model.model import Model

NEGLIGIBLE = 1e-12  # an eigenvalue, beside the greatest
MOST_READINGS = 1000  # in a row, whose matrix is then quick to diagonalise


def with_latent_effects(model: Model) -> Model:
    """The same law of the data, with each covariance of that form written by its effects."""
    latent, observed = list(model.latent), list(model.observed)
    for i, y in enumerate(observed):
        law = y.distribution.gaussian()
        found = _components(law.cov, model) if law and law.cov is not None else None
        if law is None or found is None:
            continue
        noise, spread, root = found
        mean = broadcast(law.mean, y.shape)
        if root.size:
            effects = fresh_variable((y.symbol.size // y.shape[-1], len(root)))
            latent.append(Variable(effects, Normal(mean=0, var=spread)))
            mean += reshape(matmul(effects, constant(root)), y.shape)
        observed[i] = replace(y, distribution=Normal(mean=mean, var=noise))
    return replace(model, latent=tuple(latent), observed=tuple(observed))


def _components(cov: Expr, model: Model) -> tuple[Expr, Expr, np.ndarray] | None:
    """(a D, b, R). None if a weight may be negative: a covariance can allow that, and a variance can't."""
    if cov.shape[0] > MOST_READINGS or not cov.names <= {x.name for x in model.unknowns}:
        return None
    terms = _known_terms(cov.value) if cov.is_constant else terms_of(cov) or []
    terms = sorted(
        ((weight, np.broadcast_to(m, cov.shape)) for weight, m in terms), key=lambda x: not _is_diagonal(x[1])
    )
    if not 0 < len(terms) <= 2 or not _is_diagonal(terms[0][1]) or not (np.diag(terms[0][1]) > 0).all():
        return None
    (a, diagonal), (b, kernel) = [*terms, (constant(1), np.zeros(cov.shape))][:2]
    if not all(low >= 0 for low, _ in Program(a, b).bounds(*support_box(model.unknowns))):
        return None
    if not (np.isfinite(kernel).all() and np.array_equal(kernel, kernel.T)):
        return None
    sizes, axes = np.linalg.eigh(kernel)
    least = NEGLIGIBLE * np.abs(sizes).max()
    return None if sizes[0] < -least else (a * np.diag(diagonal), b, (axes * np.sqrt(np.abs(sizes))).T[sizes > least])


def _known_terms(cov: np.ndarray) -> Terms:
    """A known covariance has as much equal noise as it can hold."""
    if _is_diagonal(cov) or not np.isfinite(cov).all():
        return [(constant(1), cov)]
    noise = np.linalg.eigvalsh(cov)[0] * np.eye(len(cov))
    return [(constant(1), noise), (constant(1), cov - noise)]


def _is_diagonal(matrix: np.ndarray) -> bool:
    return np.array_equal(matrix, np.diag(np.diag(matrix)))
