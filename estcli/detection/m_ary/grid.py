"""Equally weighted signals on a rectangular grid, as in PAM and QAM. Each region is a box.

A box's probability is a signed sum over its corners, of the masses of the quadrants beyond them. Those depend only on
the distances from the true level to the boundaries, of which an even grid has few.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from estcli.detection.m_ary.constellation import FAINT, WEDGE_ERROR, accuracy_of, wedge
from estcli.detection.m_ary.decision import ConfusionRows, Rows, method_for
from estcli.detection.m_ary.signals import Signals
from estcli.graph.expr import constant
from estcli.graph.special.normal import Phi


class _Axis:
    """`distances` are the distinct ones from a level to a boundary. A list of tails is 1, those beyond them, and 0."""

    def __init__(self, coordinates: np.ndarray, slack: float) -> None:
        self.levels, self.slack = _distinct(coordinates, slack), slack
        self.places = np.searchsorted(self.levels, coordinates, "right") - 1
        self.boundaries = (self.levels[1:] + self.levels[:-1]) / 2

    @cached_property
    def distances(self) -> np.ndarray:
        rows = np.array_split(self.levels, -(-len(self.levels) // 64))
        found = [_distinct(np.abs(self.boundaries - part[:, None]).ravel(), self.slack) for part in rows]
        return _distinct(np.concatenate(found), self.slack)

    def cells(self, tails: np.ndarray, level: int) -> np.ndarray:
        """From tails[value or error, tail, ...] to the same for each cell, where this is the true level."""
        reached = np.searchsorted(self.distances, np.abs(self.boundaries - self.levels[level]), "right")
        edges = tails[:, np.concatenate([[-1], reached, [-1]])]
        values = np.diff(edges[0], axis=0)
        values[level] = tails[0, 0] - edges[0, level] - edges[0, level + 1]
        values[level + 1 :] *= -1
        errors = edges[1, 1:] + edges[1, :-1]
        errors[level] += tails[1, 0]
        return np.array([values, errors])


def _distinct(values: np.ndarray, slack: float) -> np.ndarray:
    """In order, and the least of those that differ only by rounding."""
    values = np.sort(values)
    return values[np.diff(values, prepend=-np.inf) > slack]


def grid_confusion(signals: Signals) -> ConfusionRows | None:
    """None unless the points make a whole grid, whose axes run from any point to its nearest neighbour and across."""
    points, fading = np.pad(signals.points, ((0, 0), (0, 2 - signals.points.shape[1]))) @ [1, 1j], signals.fading
    offsets, slack = points[1:] - points[0], FAINT * np.abs(points).max()
    if np.abs(offsets).min() <= slack:
        return None
    nearest = offsets[np.abs(offsets).argmin()]
    in_line = offsets[np.abs(np.imag(offsets / nearest)) < WEDGE_ERROR**0.5]
    along = in_line[np.abs(in_line).argmax()]  # the longest gives the direction with the least rounding
    turned = points * abs(along) / along
    first, second = _Axis(turned.real, slack), _Axis(turned.imag, slack)
    places = first.places * len(second.levels) + second.places
    if len(first.levels) * len(second.levels) != len(points) or np.bincount(places).max() > 1:
        return None

    a, b = first.distances[:, None], second.distances
    masses = np.zeros((len(a) + 2, len(b) + 2))
    masses[0, 0] = 1
    if fading is None:
        masses[1:-1, :1], masses[0, 1:-1] = Phi(constant(-a)).value, Phi(constant(-b)).value
        masses[1:-1, 1:-1] = masses[1:-1, :1] * masses[0, 1:-1]
    else:
        masses[1:-1, :1], masses[0, 1:-1] = 2 * wedge(a, 0 * a, fading), 2 * wedge(b, 0 * b, fading)
        masses[1:-1, 1:-1] = wedge(a + 0 * b, b + 0 * a, fading) + wedge(b + 0 * a, a + 0 * b, fading)
    tails = np.array([masses, accuracy_of(signals) * masses])
    tails[1, 0, 0] = 0
    # [value or error, the first axis's tail, the second's true level, its level said]
    across = np.stack([second.cells(tails.mT, level).mT for level in range(len(second.levels))], 2)

    def blocks() -> Iterator[Rows]:
        for level in range(len(first.levels)):
            (trues,) = np.nonzero(first.places == level)
            matrix, error = first.cells(across, level)[:, first.places, second.places[trues, None], second.places]
            yield Rows(trues, np.maximum(matrix, 0), error)

    return ConfusionRows(blocks(), method_for(fading is not None))
