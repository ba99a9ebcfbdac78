"""Reading the maxima from a finished search: each unbroken run of samples at the top is one of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max, repeats
from estcli.numerics.precision import EPSILON
from estcli.univariate.sampling.cells import Rays
from estcli.univariate.sampling.rounding import part_sizes
from estcli.univariate.search.branching import Searched
from estcli.univariate.search.plateaus import Points, plateau_edge

_DIP = 8  # tolerances
_OUTWARD = np.array([[-1], [1]])


class Maximizers(NamedTuple):
    """The maxima of all the problems, in order. Pairs have a first axis over the left side and the right."""

    owner: np.ndarray
    ray: np.ndarray
    offset: np.ndarray  # of the best sample
    run: np.ndarray  # the outermost places whose value is at the top
    flanks: np.ndarray  # the nearest places at which f certainly rises, and certainly falls
    noise: np.ndarray  # of the slope
    plateau: np.ndarray  # its two ends, or NaN
    is_endless: np.ndarray  # whether the run goes on to infinity


def find_maximizers(rays: Rays, searched: Searched) -> Maximizers:
    points = Points(searched.cells.ray.repeat(2), *(field.T.ravel() for field in searched.cells[1:]))
    owners = rays.owner[points.ray]
    is_near = (points.value >= (searched.top - searched.tolerance)[owners]) & np.isfinite(points.value)
    decline = _last_decline(rays, points, is_near)
    near = (is_near & (np.abs(points.offset) <= decline[points.ray])).nonzero()[0]
    is_first = _starts_run(points, owners, near, searched)
    run = np.array([near[is_first], near[np.roll(is_first, -1)]])
    owner = owners[run[0]]
    flanks, noise = _flanks(rays, points, near, is_first, run)
    inner, number = _ranges(np.maximum(flanks[0], run[0]), np.minimum(flanks[1], run[1]))
    best = _gentlest(points, inner, number == 0)

    def is_past_end(index: np.ndarray) -> np.ndarray:
        return np.append(owners, -1)[index] != owner

    is_endless = is_past_end(run + _OUTWARD) & (rays.length[points.ray[run]] == _OUTWARD * np.inf)
    is_endless &= decline[points.ray[run]] == np.inf
    level, is_open = flanks - _OUTWARD, is_past_end(flanks)
    flanks = np.where(is_open, level, flanks)
    plateau = np.full(run.shape, np.nan)
    wide = _wide(rays, points, level)
    if len(wide) and (rays.curve.form.edges.outputs or is_open[:, wide].all(0).any()):
        floor = (searched.top - searched.tolerance)[owner[wide]]
        edges = [plateau_edge(rays, points, level[i, wide], flanks[i, wide], floor, noise[wide]) for i in (0, 1)]
        plateau[:, wide] = np.where((is_endless & is_open)[:, wide], _OUTWARD * np.inf, edges)
        plateau[:, np.isnan(plateau).any(0)] = np.nan
    run, flanks = points.place(rays, run), points.place(rays, flanks)
    return Maximizers(owner, points.ray[best], points.offset[best], run, flanks, noise, plateau, is_endless.any(0))


def _last_decline(rays: Rays, points: Points, is_near: np.ndarray) -> np.ndarray:
    """For each ray, the distance from which f is seen only to fall, toward a limit that rounds to the top, or else inf.

    The limit is then below the peak, though only the slope has the digits to show it.
    """
    distance, length, count = np.abs(points.offset), rays.length[points.ray], len(rays.owner)
    rows = (is_near & np.isinf(length) & (distance > rays.unit[points.ray])).nonzero()[0]
    if not len(rows):
        return np.full(count, np.inf)
    ray, outward = points.ray[rows], points.slope[rows] * np.sign(length[rows])
    (noise,) = rays.at(rays.curve.form.slope_noise, ray, points.offset[rows])
    is_certain = np.abs(outward) > 2 * noise + 1e-300
    if (is_certain & (outward < 0)).any():
        # Beside a part of extreme size, a term of the slope may underflow and leave it with the wrong sign.
        sizes = part_sizes(rays, ray[is_certain], points.offset[rows[is_certain]])
        is_certain[is_certain] = ((np.abs(np.log10(sizes)) < 100) | (sizes == 0)).all(1)
    last_rise = group_max(np.where(is_certain & (outward > 0), distance[rows], 0), ray, count)
    is_after = is_certain & (distance[rows] > last_rise[ray])
    return -group_max(np.where(is_after, -distance[rows], -np.inf), ray, count)


def _starts_run(points: Points, owner: np.ndarray, near: np.ndarray, searched: Searched) -> np.ndarray:
    """Rounding makes the samples at the top flicker, so only a real dip parts two runs of them."""
    dips = np.cumsum(~(points.value >= (searched.top - _DIP * searched.tolerance)[owner]))[near]
    is_first = np.ones(len(near), bool)
    is_first[1:] = (dips[1:] > dips[:-1]) | (owner[near[1:]] != owner[near[:-1]])
    return is_first


def _ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    source, number = repeats(last - first + 1)
    return first[source] + number, number


def _gentlest(points: Points, index: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Of each group of these samples, the one with the least slope, and then the nearest to its origin."""
    steepness = np.fmin(np.abs(points.slope[index]), np.inf)
    return index[np.lexsort((np.abs(points.offset[index]), steepness, np.cumsum(is_first)))[is_first]]


def _flanks(
    rays: Rays, points: Points, near: np.ndarray, is_first: np.ndarray, run: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The samples up to which each run only rises, and from which it only falls; and the slope's rounding."""
    gentlest, maximizer, slope = _gentlest(points, near, is_first), np.cumsum(is_first) - 1, points.slope[near]
    (noise,) = rays.at(rays.curve.form.slope_noise, points.ray[gentlest], points.offset[gentlest])
    noise = 2 * np.where(noise < np.inf, noise, 0)
    rises = np.minimum(-group_max(np.where(slope > noise[maximizer], -np.inf, 1 - near), maximizer, len(noise)), run[1])
    falls = np.maximum(group_max(np.where(slope < -noise[maximizer], -np.inf, near + 1), maximizer, len(noise)), run[0])
    # They cross where samples just below the top lie between the last that rises and the first that falls.
    return np.where(rises > falls, [falls - 1, rises + 1], [rises, falls]).astype(int), noise


def _wide(rays: Rays, points: Points, level: np.ndarray) -> np.ndarray:
    """The maximizers whose level samples span more than rounding."""
    rows = (level[1] > level[0]).nonzero()[0]
    low, high = points.place(rays, level[:, rows])
    return rows[high - low > 1e3 * EPSILON * np.abs(low) + 1e-200]


def lattice_ties(rays: Rays, maximizers: Maximizers) -> np.ndarray:
    """The first and last tie of each run. Where many values round alike, the slope tells them apart."""
    run, is_peak = maximizers.run, np.isnan(maximizers.plateau[0])
    ends = np.clip(np.where(is_peak, maximizers.flanks, maximizers.plateau + _OUTWARD), *run)
    rows = (is_peak & (run[1] - run[0] > 1) & (ends[1] - ends[0] <= 2)).nonzero()[0]
    ray, program = maximizers.ray[rows], rays.curve.form.slopes
    gentlest = np.abs(rays.at(program, ray, maximizers.offset[rows])[0])
    at_ends = np.abs(rays.at(program, ray, ends[:, rows] - rays.origin[ray])[0])
    is_tied = at_ends <= 1.001 * gentlest + maximizers.noise[rows]
    ends[:, rows] = np.where(is_tied, ends[:, rows], rays.origin[ray] + maximizers.offset[rows])
    return ends
