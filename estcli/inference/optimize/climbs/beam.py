"""Discrete unknowns that enter a mean linearly: integer least squares, where single steps stall on narrow ridges."""

from __future__ import annotations

import numpy as np

from estcli.graph.structure import degree
from estcli.inference.affine import affine_form
from estcli.inference.optimize.climbs.squares import Squares
from estcli.inference.space import Layout

BEAM = 4096
OFFSETS = np.arange(-8, 9)


def beam_search(squares: Squares, count: int) -> np.ndarray:
    """The best points of a beam search down the triangular factor of the columns, one component at a time."""
    objective, lattice, point = squares.objective, squares.starts.lattice, squares.starts.middle()
    symbols = Layout([*squares.projection.linear.symbols, *(x.symbol for x in objective.space.discrete)])
    if squares.space.size or len(lattice.axes) < 2 or degree(squares.residuals, symbols.slices) > 1:
        return point[:0]
    offset, slopes = affine_form(squares.residuals, symbols)
    columns = slopes.T
    ridge = np.diag(1e-6 * np.linalg.norm(columns, axis=0) + 1e-150)
    system = np.block([[columns, offset[:, None]], [ridge, np.zeros((symbols.size, 1))]])
    # The continuous columns come first, so the rows below them are what is left once those are solved for.
    triangle = np.asarray(np.linalg.qr(system, mode="r"))[-len(lattice.axes) - 1 : -1, -len(lattice.axes) - 1 :]
    chosen, costs = np.ones((1, 1)), np.zeros(1)
    for i, axis in reversed(list(enumerate(lattice.axes))):
        left = chosen @ triangle[i, i + 1 :]
        if axis.count <= OFFSETS.size:
            options = np.tile(axis.spaced(OFFSETS.size), (len(left), 1))
        else:
            middle = np.clip(axis.index(-left / triangle[i, i]), axis.first - OFFSETS[0], axis.last - OFFSETS[-1])
            options = axis.value(middle[:, None] + OFFSETS)
        totals = costs[:, None] + np.square(left[:, None] + triangle[i, i] * options)
        kept = np.unravel_index(np.argsort(totals, axis=None)[:BEAM], totals.shape)
        chosen, costs = np.column_stack([options[kept], chosen[kept[0]]]), totals[kept]
    points = np.repeat(squares.starts.middle(), min(count, len(chosen)), 0)
    points[:, lattice.places] = chosen[:count, :-1]
    return points
