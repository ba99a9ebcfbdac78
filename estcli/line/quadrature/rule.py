"""One panel's rule: Gauss-Lobatto nodes, whose two ends see any jump or steep edge that the inner ones would miss."""

from __future__ import annotations

import numpy as np

ORDER = 24
SHORTEST_SMOOTH = 256  # steps of a lattice: in a shorter panel, two nodes would round to the same integer
_DEGREES = np.arange(ORDER)
_CHECKED = 3  # the last Chebyshev coefficients, whose size measures the error


def _lobatto_nodes() -> np.ndarray:
    """The inner ones are the eigenvalues of the Jacobi matrix for the weight 1 - s^2 (Golub and Welsch)."""
    k = np.arange(1, ORDER - 2)
    inner = np.linalg.eigvalsh(np.diag(np.sqrt(k * (k + 2) / ((2 * k + 1) * (2 * k + 3))), -1))
    return np.concatenate([[-1], (inner - inner[::-1]) / 2, [1]])


def chebyshev(s: np.ndarray, count: int = ORDER) -> np.ndarray:
    """T_0 to T_{count - 1} at each s, along a new last axis."""
    return np.cos(np.arccos(s)[..., None] * np.arange(count))


def _antiderivative() -> np.ndarray:
    """Chebyshev coefficients to those of half their integral from -1."""
    matrix = np.zeros((ORDER + 1, ORDER))
    matrix[_DEGREES + 1, _DEGREES] = 1 / (2 * _DEGREES + 2)
    matrix[1, 0] = 1
    matrix[_DEGREES[2:] - 1, _DEGREES[2:]] = -1 / (2 * _DEGREES[2:] - 2)
    matrix[0] = -((-1.0) ** np.arange(ORDER + 1)) @ matrix
    return matrix / 2


NODES = _lobatto_nodes()
SHARES = (NODES[:, None] + 1) / 2
COEFFICIENTS = np.linalg.inv(chebyshev(NODES))  # of the polynomial through values at the nodes
CUMULATIVE = _antiderivative() @ COEFFICIENTS  # of its integral over the share of the panel
_MEANS = _antiderivative().sum(0)
WEIGHTS = _MEANS @ COEFFICIENTS
TAIL = COEFFICIENTS[-_CHECKED:]


def lattice_rules(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For panels of so many steps: integer nodes, then the weights of their mean and the rows of their error.

    The mean is the trapezoid sum over the panel's integers, divided by its steps. A short panel lists them all.
    In a long one it is exact for the polynomial through the nodes, by the Euler-Maclaurin formula.
    """
    lengths, copies = np.unique(steps, return_inverse=True)
    is_long = lengths >= ORDER
    nodes = np.where(is_long, np.rint(SHARES * lengths), np.minimum(_DEGREES[:, None], lengths))
    rows = np.zeros((len(lengths), ORDER, 1 + _CHECKED))
    rows[:, :, 0] = ((_DEGREES[:, None] < lengths) / 2 + (_DEGREES[:, None] <= lengths) / 2).T
    rows[:, 0, 0] = 0.5
    rows /= lengths[:, None, None]
    long = lengths[is_long, None]
    wanted = np.zeros((len(long), ORDER, 1 + _CHECKED))
    wanted[:, -_CHECKED:, 1:] = np.eye(_CHECKED)
    wanted[:, :, 0] = _MEANS
    at_end = np.where(_DEGREES % 2, 0.0, 2.0)  # T(1) + T(-1), then each derivative's difference
    for order, bernoulli in enumerate((1 / 12, 0, -1 / 720, 0, 1 / 30240, 0, -1 / 1209600)):
        at_end = at_end * (_DEGREES**2 - order**2) / (2 * order + 1)
        wanted[:, :, 0] += bernoulli * (2 / long) ** (order + 1) * at_end / long
    rows[is_long] = np.linalg.solve(chebyshev(2 * nodes.T[is_long] / long - 1).transpose(0, 2, 1), wanted)
    return nodes[:, copies], rows[copies].T
