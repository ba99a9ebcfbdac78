"""Sums of very many distinct terms, in which a few of them, weighted, stand for all."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.numerics.thinning import thinned
from estcli.solvers.lrt.law import Chance, Law, Split

FINE, COARSE = 12, 7  # numbers of cells


def thinned_laws(columns: Sequence[np.ndarray], counts: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    return thinned(np.concatenate([column.reshape(len(counts), -1) for column in columns], 1), counts, cells)


def checked(fine: Chance, coarse: Chance) -> Chance:
    """The finer value, with its distance from the coarser one added to its error."""
    return fine.widened(max(fine.minus(coarse).log, coarse.minus(fine).log))


class Checked(Law):
    """A law from finely thinned terms, whose error is measured against more coarsely thinned ones."""

    def __init__(self, fine: Law, coarse: Law) -> None:
        self.fine, self.coarse = fine, coarse
        self.centre, self.spread, self.resolution = fine.centre, fine.spread, fine.resolution

    def split(self, t: float) -> Split:
        fine, coarse = self.fine.split(t), self.coarse.split(t)
        return fine._replace(below=checked(fine.below, coarse.below), above=checked(fine.above, coarse.above))

    def rough_split(self, t: float, tolerance: float) -> Split:
        return self.fine.rough_split(t, tolerance)

    def log_left_out(self, t: float, side: int) -> float:
        return self.fine.log_left_out(t, side)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return self.fine.atom_near(t, low, high)
