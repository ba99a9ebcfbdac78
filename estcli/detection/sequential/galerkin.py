"""The integral equation of a random walk between two barriers, by Galerkin's method.

The mean number of visits to each place is a measure u = r + u * F, where r is where the walk starts and F the law of a
step (Page, 1954). It is sought among polynomials on equal panels. The matrix is then block Toeplitz, and after an
integration by parts its entries need only the tails of F, so a pole or an atom of the step needs no care.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from estcli.detection.sequential.steps import Step
from estcli.numerics.legendre import derivatives, gauss_legendre, legendre
from estcli.numerics.precision import EPSILON

DEGREES = 8  # polynomials on a panel
GROWTH = 1.6  # of the panels' number. Not 2, so that a kink falls at another place in its panel each time
TOLERANCE = 1e-10
MOST_WORK = 1e9  # unknowns times the square of the bandwidth, in one system
LEAST_BLOCK = 8  # panels that are eliminated together, so that the loop costs less than the algebra


class Mesh:
    """Equal panels from low to high, each with its upper edge."""

    def __init__(self, step: Step, low: float, high: float, count: int) -> None:
        self.step, self.count, self.width = step, count, (high - low) / count
        self.edges = np.linspace(low, high, count + 1)

    def points(self, places: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """[panel, degree]: the projection of those of these atoms that lie between the barriers."""
        panel, found = np.searchsorted(self.edges, places) - 1, np.zeros((self.count, DEGREES))
        is_inside = (panel >= 0) & (panel < self.count)
        panel, places, masses = panel[is_inside], places[is_inside], masses[is_inside]
        np.add.at(found, panel, masses[:, None] * legendre((places - self.edges[panel]) / self.width, DEGREES))
        return found

    def change_by_step(self, place: float) -> np.ndarray:
        """The projection of where one step from this place leads, less that of the place itself."""
        below, above, _ = self.step.tables
        t, at_ends = self.edges - place, legendre(np.array([0.0, 1.0]), DEGREES)
        tails = np.where(t >= 0, above(t), -below(-t, "left"))[:, None]
        inside = self._signed_tail(t[0], self.count, DEGREES - 1) @ derivatives(DEGREES)
        return tails[:-1] * at_ends[0] - tails[1:] * at_ends[1] + inside

    def _signed_tail(self, start: float, count: int, degrees: int) -> np.ndarray:
        """The moments of P(Z > t) for t >= 0, and of -P(Z <= t) below 0."""
        below, above, _ = self.step.tables
        return above.moments(start, self.width, count, degrees) - below.moments(-start, -self.width, count, degrees)

    def blocks(self) -> np.ndarray:
        """[d, j, i]: the identity less one step, from polynomial i of a panel to j of the panel d - band further on."""
        moments = self._signed_tail(-self.count * self.width, 2 * self.count, 2 * DEGREES - 1)
        rising, falling = _overlap_slopes()
        blocks = -np.tensordot(moments[1:], rising, 1) - np.tensordot(moments[:-1], falling, 1)
        sizes = np.abs(blocks).max((1, 2))
        band = np.abs(np.flatnonzero(sizes >= EPSILON / 100 * sizes.max()) - self.count + 1).max()
        return blocks[self.count - 1 - band : self.count + band]

    def outcomes(self, visits: np.ndarray) -> np.ndarray:
        """The draws, the chance of passing the upper barrier, and exp(high) times the rival's chance of that."""
        span = self.edges[-1] - self.edges[0]
        exits = (np.vdot(visits, tail.moments(span, -self.width, self.count, DEGREES)) for tail in self.step.tables[1:])
        return np.array([visits[:, 0].sum(), *exits])


@cache
def _overlap_slopes() -> tuple[np.ndarray, np.ndarray]:
    """[k, j, i]: the Legendre coefficients of d/dv of the integral of p_i(x) p_j(x + v), for v above and below 0."""
    (v, weights), (x, inner) = gauss_legendre(2 * DEGREES), gauss_legendre(DEGREES)
    x, inner = np.outer(1 - v, x), np.outer(1 - v, inner)
    overlaps = np.einsum("vn,vnj,vni->vji", inner, legendre(x + v[:, None], DEGREES), legendre(x, DEGREES))
    rising = np.tensordot(derivatives(2 * DEGREES) @ (weights * legendre(v, 2 * DEGREES).T), overlaps, 1)
    return rising, -((-1) ** np.arange(len(rising)))[:, None, None] * rising.swapaxes(1, 2)


def _solve_banded(blocks: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Block Thomas elimination, with panels in groups so wide that each meets only its neighbours."""
    band = len(blocks) // 2
    group = min(max(band, LEAST_BLOCK), len(source))
    padded, offsets = np.pad(blocks, [(2 * group - band,) * 2, (0, 0), (0, 0)]), np.subtract.outer(*[range(group)] * 2)
    size = group * DEGREES
    upper, diagonal, lower = (padded[offsets + k * group].swapaxes(1, 2).reshape(size, size) for k in (1, 2, 3))
    parts = np.split(source.ravel(), range(size, source.size, size))
    eliminated, before = [], np.zeros((size, 1 + size))
    for part, next_count in zip(parts, [*map(len, parts[1:]), 0], strict=True):
        count = len(part)
        carried = lower[:count] @ before
        sides = np.column_stack([part - carried[:, 0], upper[:count, :next_count]])
        before = np.linalg.solve(diagonal[:count, :count] - carried[:, 1 : 1 + count], sides)
        eliminated.append(before)
    found = [np.zeros(0)]
    for rows in reversed(eliminated):
        found.append(rows[:, 0] - rows[:, 1:] @ found[-1])
    return np.concatenate(found[::-1]).reshape(source.shape)


def solve(
    step: Step, low: float, high: float, source: Callable[[Mesh], np.ndarray], known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`known` plus the `outcomes` of the visits that follow from the source, and their errors.

    Panels are added until three meshes agree, since kinks of the solution make the convergence erratic.
    """
    count, answers = _first_count(step, high - low), []
    while True:
        mesh = Mesh(step, low, high, count)
        answers.append(known + mesh.outcomes(_solve_banded(mesh.blocks(), source(mesh))))
        error = np.ptp(answers[-3:], axis=0)
        count = math.ceil(count * GROWTH)
        is_settled = (error <= max(TOLERANCE, step.accuracy * answers[-1][0]) * answers[-1]).all()
        if len(answers) >= 3 and (is_settled or _work(step, high - low, count) > MOST_WORK):
            return answers[-1], error


def _first_count(step: Step, span: float) -> int:
    """Panels as wide as two steps, or as near to that as leaves room for two finer meshes."""
    count = max(math.ceil(span / min(2 * step.spread, 2)), 2)
    while count > 2 and _work(step, span, count * GROWTH**2) > MOST_WORK:
        count = int(count / GROWTH)
    return count


def _work(step: Step, span: float, count: float) -> float:
    longest = max(tail.end for tail in step.tables[:2])
    return count * DEGREES**3 * max(min(longest / span, 1) * count, LEAST_BLOCK) ** 2
