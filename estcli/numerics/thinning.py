"""A few weighted rows that stand for many, in any sum of a smooth function of the row."""

from __future__ import annotations

import itertools

import numpy as np

FEW = 8  # rows that are kept as they are
CANDIDATES = 300
MOST_MOMENTS = 60


def thinned(rows: np.ndarray, weights: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows chosen and their positive weights, which match the low moments in each of about so many cells.

    By Caratheodory's theorem that takes no more rows than moments, and non-negative least squares finds them.
    """
    finite = np.where(np.isfinite(rows), rows, 0)
    scaled = np.concatenate([finite, np.isinf(rows)], 1)
    scaled = (scaled - scaled.min(0))[:, np.ptp(scaled, 0) > 0]
    scaled /= scaled.max(0)
    chosen, shares = [], []
    for cell in _cells(scaled, cells):
        kept, weight = _matched(scaled[cell], weights[cell])
        chosen.append(cell[kept])
        shares.append(weight)
    return np.concatenate(chosen), np.concatenate(shares)


def _cells(rows: np.ndarray, count: int) -> list[np.ndarray]:
    """The places of the rows in each cell. The widest cell is halved along its widest column, again and again."""
    cells, extents = [np.arange(len(rows))], [np.ones(rows.shape[1])]
    while len(cells) < count:
        sizes = np.array([len(cell) for cell in cells])
        widest = int(np.argmax(np.max(extents, 1) * (sizes > FEW) * sizes**0.125))
        cell, extent = cells.pop(widest), extents.pop(widest)
        column = rows[cell, extent.argmax()]
        is_low = column <= column.min() + extent.max() / 2
        halves = [half for half in (cell[is_low], cell[~is_low]) if half.size]
        cells += halves
        extents += [np.ptp(rows[half], 0) for half in halves]
        if len(cell) <= FEW:
            break
    return cells


def _matched(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.optimize import nnls

    if len(rows) <= FEW:
        return np.arange(len(rows)), weights
    centred = rows - rows.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    points = centred @ axes[:, ::-1][:, : min(4, int((variances > 1e-20 * variances[-1]).sum()))]
    sizes = np.abs(points).max(0)
    points /= sizes
    # A monomial matters as much as its size over the cell, were the cell a fifth as wide as the function's detail.
    costs = -np.log(sizes / sizes[0] / 5)
    powers = np.array(list(itertools.product(range(8), repeat=len(sizes))))
    powers = powers[np.argsort(powers @ costs, kind="stable")[:MOST_MOMENTS]]
    powers = powers[powers @ costs < 7.5 * np.log(5)]
    tables = [
        np.polynomial.chebyshev.chebvander(column, most) for column, most in zip(points.T, powers.max(0), strict=True)
    ]
    moments = np.prod([table[:, k] for table, k in zip(tables, powers.T, strict=True)], 0) * np.exp(-powers @ costs)
    order = np.argsort(points[:, 0])
    by_place = order[np.searchsorted(points[order, 0], np.linspace(-1, 1, CANDIDATES)).clip(max=len(rows) - 1)]
    by_rank = order[np.linspace(0, len(rows) - 1, CANDIDATES).astype(int)]
    candidates = np.unique(np.concatenate([by_place, by_rank, points.argmin(0), points.argmax(0)]))
    shares = nnls(moments[candidates].T, weights @ moments / weights.sum(), maxiter=100_000)[0]
    return candidates[shares > 0], shares[shares > 0] * weights.sum() / shares.sum()
