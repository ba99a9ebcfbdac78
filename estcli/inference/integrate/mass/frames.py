"""Where the mass lies: each mode of each case, with axes that make it about a standard normal."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.inference.integrate.integrand.density import Integrand

FARTHEST = 1e70


class Frames(NamedTuple):
    """A frame maps z to the coordinates centre + root @ z, in the case that is its owner."""

    owner: np.ndarray
    centre: np.ndarray
    root: np.ndarray
    log_peak: np.ndarray

    @property
    def log_volume(self) -> np.ndarray:
        return np.linalg.slogdet(self.root)[1]

    @property
    def log_mass(self) -> np.ndarray:
        """Laplace's approximation."""
        return self.log_peak + self.log_volume + self.centre.shape[1] * np.log(2 * np.pi) / 2

    @property
    def is_resolved(self) -> np.ndarray:
        """Whether each axis is longer than the spacing of doubles."""
        return (np.abs(self.root) > 1e-15 * np.abs(self.centre[..., None])).any(1).all(1) & (self.log_volume > -np.inf)

    @property
    def heaviest(self) -> Frames:
        return self.only([self.log_mass.argmax()])

    @property
    def rivals(self) -> np.ndarray:
        """The rows of the heaviest frame's case."""
        return np.flatnonzero(self.owner == self.heaviest.owner)

    @property
    def widths(self) -> np.ndarray:
        """The sd of each coordinate, given the others."""
        return 1 / np.linalg.norm(np.linalg.inv(self.root), axis=1)

    def only(self, rows: Array) -> Frames:
        return Frames(*(field[rows] for field in self))

    def joined(self, other: Frames) -> Frames:
        return Frames(*map(np.concatenate, zip(self, other, strict=True)))

    def place(self, rows: Array, z: np.ndarray) -> np.ndarray:
        """The coordinates of each z in its own frame."""
        if len(self.owner) == 1:
            return self.centre[0] + z @ self.root[0].T
        return self.centre[rows] + np.einsum("...ij,...j->...i", self.root[rows], z)

    def locate(self, rows: Array, u: np.ndarray) -> np.ndarray:
        """The inverse of `place`."""
        inverse = np.linalg.inv(self.root)
        return self._replace(centre=np.zeros(self.centre.shape), root=inverse).place(rows, u - self.centre[rows])


def reaches(
    integrand: Integrand, origin: np.ndarray, owner: Array, steps: np.ndarray, fall: float, halvings: int
) -> np.ndarray:
    """The multiple of each step at which the log density has fallen by this much."""
    floor = integrand.log_density(origin, owner) - fall
    return farthest(
        lambda k: integrand.log_density(origin + k[..., None] * steps, owner) > floor, steps.shape[:-1], halvings
    )


def farthest(holds: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...], halvings: int) -> np.ndarray:
    """The greatest distances at which a condition holds, by bisection of their logarithms."""
    low, span = np.full(shape, -np.log(FARTHEST)), 2 * np.log(FARTHEST)
    for _ in range(halvings):
        span /= 2
        low = np.where(holds(np.exp(low + span)), low + span, low)
    return np.exp(low)


def pairs(owner: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For sorted owners, the pairs of rows that share one, in groups that repeat no row on either side."""
    earlier = [np.flatnonzero(owner[lag:] == owner[:-lag]) for lag in range(1, np.bincount(owner).max(initial=0))]
    return [(rows, rows + lag) for lag, rows in enumerate(earlier, 1)]
