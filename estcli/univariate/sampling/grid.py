"""The distances at which each ray is first sampled: every scale that a double can hold, and every mark."""

from __future__ import annotations

from functools import cache

import numpy as np

from estcli.numerics.precision import EPSILON
from estcli.univariate.sampling.cells import Rays

# Powers of two. Outward they grow by a third, so that a bound over a cell still shows a power-law tail to fall.
_INWARD = {True: (4, 5, 6, 8, 11, 15, 20, 27, 36, 48, 64, 100, 250, 830), False: (4, 7, 12, 20, 36, 64, 830)}
_OUTWARD = {
    True: (-3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 85, 113, 150, 200, 266, 354, 470, 625, 830),
    False: (-2, -1, 0, 1, 2, 4, 7, 12, 20, 36, 64, 110, 200, 400, 830),
}
_EVEN = {True: 8, False: 4}
_NEAREST, _FURTHEST = 1e-305, 1e300
_BLIND_REACH = 1e100  # a part with no bounds has a numerical method of its own, which needs room beyond its parameters


@cache
def _grids(is_thorough: bool) -> np.ndarray:
    """For a finite ray and for an infinite one, in units."""
    inward = np.append(0.0, 2.0 ** -np.array(_INWARD[is_thorough][::-1]))
    outward, count = 2.0 ** np.array(_OUTWARD[is_thorough]), _EVEN[is_thorough]
    even = np.append(np.arange(1, count + 1) / count, np.full(len(outward) - count, np.nan))
    return np.array([np.append(inward, even), np.append(inward, outward)])


def grid_distances(rays: Rays, marks: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """A row of rising distances for each ray, padded with NaN. Corners are sampled on both sides."""
    curve = rays.curve
    size, side = np.abs(rays.length)[:, None], np.sign(rays.length)[:, None]
    grid = _grids(curve.is_thorough)[np.isinf(rays.length).astype(int)]
    if not curve.form.has_bounds:
        one = 1 / rays.unit[:, None]
        grid = np.clip(grid, np.minimum(one, 1) / _BLIND_REACH, np.maximum(one, 1) * _BLIND_REACH)
    distances = np.minimum(np.maximum(grid * rays.unit[:, None], _NEAREST), np.maximum(_FURTHEST, rays.unit[:, None]))
    distances[:, 0] = 0
    columns = [distances]
    if marks.shape[1] or corners.shape[1]:
        every = np.sort(np.concatenate([marks, corners], 1), 1)
        middles = every[:, 1:] / 2 + every[:, :-1] / 2
        plain, sharp = (
            (x[rays.owner] - rays.origin[:, None]) * side for x in (np.concatenate([marks, middles], 1), corners)
        )
        if curve.is_discrete:
            columns += [plain, np.ceil(sharp) - 1, np.rint(sharp), np.floor(sharp) + 1]
        else:
            columns += [plain, sharp * (1 - 4 * EPSILON), sharp * (1 + 4 * EPSILON)]
    distances = np.concatenate(columns, 1)
    if curve.is_discrete:
        distances = np.rint(distances)
    distances[(distances < 0) | (distances > size)] = np.nan
    distances.sort(1)
    distances[:, 1:][distances[:, 1:] == distances[:, :-1]] = np.nan
    distances.sort(1)
    return distances[:, : (distances == distances).any(0).sum()]
