"""The rule for one panel: Gauss-Lobatto nodes, whose two ends see a jump or steep edge that inner ones would miss."""

from __future__ import annotations

import numpy as np

_BERNOULLI = (1 / 12, 0, -1 / 720, 0, 1 / 30240, 0, -1 / 1209600)  # B_k / k!, from k = 2


def chebyshev(s: np.ndarray, count: int) -> np.ndarray:
    """T_0 to T_{count - 1} at each s, along a new last axis."""
    return np.cos(np.arccos(s)[..., None] * np.arange(count))


class Lobatto:
    """A rule of `order` nodes on [-1, 1]. Each matrix acts on a function's values at the nodes."""

    def __init__(self, order: int, checked: int = 3) -> None:
        self.order, self.nodes = order, _nodes(order)
        self.shares = (self.nodes + 1) / 2  # of the way across a panel
        self.coefficients = np.linalg.inv(chebyshev(self.nodes, order))  # of the polynomial through the values
        self.tail = self.coefficients[-checked:]  # the last coefficients, whose size measures the error
        antiderivative = _antiderivative(order)
        self.cumulative = antiderivative @ self.coefficients  # of its integral over the share of the panel
        self._means = antiderivative.sum(0)
        self.weights = self._means @ self.coefficients  # they total 1

    @property
    def shortest_smooth(self) -> int:
        """Steps of a lattice, a power of two. In a shorter panel, two nodes may round to the same integer."""
        return int(2 ** np.ceil(np.log2(1 / self.shares[1])))

    def on_lattices(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For panels of so many steps: integer nodes [node, panel], and rows [row, node, panel] of weights, then tail.

        The weights give the trapezoid sum over the panel's integers, divided by its steps. A panel of fewer than
        `order` steps lists them all. Any other must have `shortest_smooth`, and is then exact for the polynomial
        through the nodes, by the Euler-Maclaurin formula.
        """
        degrees, checked = np.arange(self.order), len(self.tail)
        lengths, copies = np.unique(steps, return_inverse=True)
        is_long = lengths >= self.order
        nodes = np.where(is_long, np.rint(self.shares[:, None] * lengths), np.minimum(degrees[:, None], lengths))
        rows = np.zeros((len(lengths), self.order, 1 + checked))
        rows[:, :, 0] = ((degrees[:, None] < lengths) / 2 + (degrees[:, None] <= lengths) / 2).T
        rows[:, 0, 0] = 0.5
        rows /= lengths[:, None, None]

        long = lengths[is_long, None]
        wanted = np.zeros((len(long), self.order, 1 + checked))
        wanted[:, -checked:, 1:] = np.eye(checked)
        wanted[:, :, 0] = self._means
        at_end = np.where(degrees % 2, 0.0, 2.0)  # T(1) + T(-1), then each derivative's difference
        for k, bernoulli in enumerate(_BERNOULLI):
            at_end = at_end * (degrees**2 - k**2) / (2 * k + 1)
            wanted[:, :, 0] += bernoulli * (2 / long) ** (k + 1) * at_end / long
        at_nodes = chebyshev(2 * nodes.T[is_long] / long - 1, self.order)
        rows[is_long] = np.linalg.solve(at_nodes.transpose(0, 2, 1), wanted)
        return nodes[:, copies], rows[copies].T


def _nodes(order: int) -> np.ndarray:
    """The inner ones are the eigenvalues of the Jacobi matrix for the weight 1 - s^2 (Golub and Welsch)."""
    k = np.arange(1, order - 2)
    inner = np.linalg.eigvalsh(np.diag(np.sqrt(k * (k + 2) / ((2 * k + 1) * (2 * k + 3))), -1))
    return np.concatenate([[-1], (inner - inner[::-1]) / 2, [1]])


def _antiderivative(order: int) -> np.ndarray:
    """Chebyshev coefficients to those of half their integral from -1."""
    degrees, matrix = np.arange(order), np.zeros((order + 1, order))
    matrix[degrees + 1, degrees] = 1 / (2 * degrees + 2)
    matrix[1, 0] = 1
    matrix[degrees[2:] - 1, degrees[2:]] = -1 / (2 * degrees[2:] - 2)
    matrix[0] = -((-1.0) ** np.arange(order + 1)) @ matrix
    return matrix / 2
