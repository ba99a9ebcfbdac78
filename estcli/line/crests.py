"""Reading the maxima from a finished search: each unbroken run of samples at the top is one of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.formula.derivatives import EPSILON
from estcli.line.cells import Rays, crossings
from estcli.line.climb import Climbed
from estcli.numerics.grouped import group_max, repeats


_DIP = 8  # tolerances


class Points(NamedTuple):
    """Samples in the order of the range."""

    ray: np.ndarray
    offset: np.ndarray
    value: np.ndarray
    slope: np.ndarray


class Crests(NamedTuple):
    """The maxima of all the problems, in order. Pairs have a first axis over the left side and the right."""

    owner: np.ndarray
    ray: np.ndarray
    offset: np.ndarray  # of the best sample
    run: np.ndarray  # the outermost places whose value is at the top
    flanks: np.ndarray  # the nearest places at which f certainly rises, and certainly falls
    noise: np.ndarray  # of the slope
    plateau: np.ndarray  # its two ends, or NaN
    is_endless: np.ndarray  # whether the run goes on to infinity


def find_crests(rays: Rays, climbed: Climbed) -> Crests:
    cells = climbed.cells
    points = Points(cells.ray.repeat(2), *(field.T.ravel() for field in cells[1:]))
    owner = rays.owner[points.ray]
    near = ((points.value >= (climbed.top - climbed.tolerance)[owner]) & np.isfinite(points.value)).nonzero()[0]
    is_first = np.ones(len(near), bool)
    # Rounding makes samples flicker across the tolerance, so only a real dip parts two runs.
    dips = np.cumsum(~(points.value >= (climbed.top - _DIP * climbed.tolerance)[owner]))[near]
    is_first[1:] = (dips[1:] > dips[:-1]) | (owner[near[1:]] != owner[near[:-1]])
    first, last = near[is_first], near[np.roll(is_first, -1)]
    crest = np.cumsum(is_first) - 1

    # A slope within its own rounding says nothing about which way the maximum lies.
    slope = points.slope[near]
    steepness = np.where(slope == slope, np.abs(slope), np.inf)
    gentlest = near[np.lexsort((np.abs(points.offset[near]), steepness, crest))[is_first]]
    (noise,) = rays.at(rays.curve.form.slope_noise, points.ray[gentlest], points.offset[gentlest])
    noise = 2 * np.where(noise < np.inf, noise, 0)
    falls = np.minimum(-group_max(np.where(slope < -noise[crest], -near, -np.inf), crest, len(first)), last + 1)
    is_before = (slope > noise[crest]) & (near < falls[crest])
    rises = np.maximum(group_max(np.where(is_before, near, -np.inf), crest, len(first)), first - 1)
    flanks = np.array([rises, falls], int)

    start, stop = np.maximum(flanks[0], first), np.minimum(flanks[1], last)
    source, number = repeats(stop - start + 1)
    inner = start[source] + number
    rank = np.lexsort((np.abs(points.offset[inner]), np.fmin(np.abs(points.slope[inner]), np.inf), source))
    best = inner[rank[number == 0]]

    def place(index: np.ndarray) -> np.ndarray:
        return rays.origin[points.ray[index]] + points.offset[index]

    padded = np.append(owner, -1)
    is_past_end = padded[flanks] != owner[first]
    flanks_inside = np.where(is_past_end, flanks + np.array([[1], [-1]]), flanks)
    run = np.array([first, last])
    is_endless = (padded[run + np.array([[-1], [1]])] != owner[first]) & (
        rays.length[points.ray[run]] == np.array([[-np.inf], [np.inf]])
    )
    plateau = np.full((2, len(first)), np.nan)
    level = flanks + np.array([[1], [-1]])
    wide = (level[1] > level[0]).nonzero()[0]
    wide = wide[np.diff(place(level[:, wide]), axis=0)[0] > 1e3 * EPSILON * np.abs(place(best[wide])) + 1e-200]
    if len(wide) and (rays.curve.form.edges.outputs or is_past_end[:, wide].all(0).any()):
        floor = (climbed.top - climbed.tolerance)[owner[first[wide]]]
        for side, direction in enumerate((-1, 1)):
            edge = _plateau_edge(rays, points, level[side, wide], flanks_inside[side, wide], floor, noise[wide])
            plateau[side, wide] = np.where(is_endless[side, wide] & is_past_end[side, wide], direction * np.inf, edge)
        plateau[:, np.isnan(plateau).any(0)] = np.nan
    return Crests(
        owner[first],
        points.ray[best],
        points.offset[best],
        place(run),
        place(flanks_inside),
        noise,
        plateau,
        is_endless.any(0),
    )


def lattice_ties(rays: Rays, crests: Crests) -> np.ndarray:
    """The first and last maximiser of each crest. Where many values round alike, the slope tells them apart."""
    ends = np.clip(np.where(np.isnan(crests.plateau), crests.flanks, crests.plateau + [[-1], [1]]), *crests.run)
    rows = (np.isnan(crests.plateau[0]) & (crests.run[1] - crests.run[0] > 1) & (ends[1] - ends[0] <= 2)).nonzero()[0]
    ray, program = crests.ray[rows], rays.curve.form.slopes
    gentlest = np.abs(rays.at(program, ray, crests.offset[rows])[0])
    is_tied = (
        np.abs(rays.at(program, ray, ends[:, rows] - rays.origin[ray])[0]) <= 1.001 * gentlest + crests.noise[rows]
    )
    ends[:, rows] = np.where(is_tied, ends[:, rows], rays.origin[ray] + crests.offset[rows])
    return ends


def _plateau_edge(
    rays: Rays, points: Points, inside: np.ndarray, outside: np.ndarray, floor: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Where f stops being level between two samples, if the formula changes there or the range ends. Otherwise NaN.

    A smooth formula that is level on an interval is level everywhere, so one that only seems to be has underflowed.
    """
    ray, offset = points.ray[inside], points.offset[inside]
    gap = rays.origin[points.ray[outside]] - rays.origin[ray] + points.offset[outside] - offset
    blur = _blur(rays, ray, offset)
    rows = ((np.abs(gap) > blur) & _may_change(rays, ray, offset, np.abs(gap) + blur)).nonzero()[0]

    def is_level(at: np.ndarray, own: np.ndarray) -> np.ndarray:
        value, slope = rays.at(rays.curve.form.value_and_slope, ray[rows[own]], at)
        return (value >= floor[rows[own]]) & (np.abs(slope) <= noise[rows[own]])

    edges = np.sort([offset[rows], offset[rows] + gap[rows]], 0)
    signs = np.sign(gap[rows]) * np.array([[1.0], [-1.0]])
    offset[rows] = crossings(edges, signs, lambda at, own: 2.0 * is_level(at, own) - 1, rays)
    if rays.curve.is_discrete:
        offset[rows] -= np.where(is_level(offset[rows], np.arange(len(rows))), 0, np.sign(gap[rows]))
    offset = np.where(np.abs(offset) < 1e-100, 0.0, offset)
    is_edge = inside == outside
    reach = _blur(rays, ray, offset) * (1 if rays.curve.is_discrete else 16) * np.array([[-1], [1]])
    for before, after in rays.at(rays.curve.form.edges, ray, offset + reach):
        crosses = (
            (np.sign(before) != np.sign(after)) if rays.curve.is_discrete else np.sign(before) * np.sign(after) < 0
        )
        is_edge |= crosses.reshape(len(ray), -1).any(1)
    return np.where(is_edge, rays.origin[ray] + offset, np.nan)


def _blur(rays: Rays, ray: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The distance within which two places can't be told apart."""
    return np.maximum(32 * EPSILON * (np.abs(rays.origin[ray]) + np.abs(offset) + 1e-100), 1.0 * rays.curve.is_discrete)


def _may_change(rays: Rays, ray: np.ndarray, offset: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Whether the formula may change within this reach of each offset."""
    found = np.zeros(len(ray), bool)
    box = offset - reach, offset + reach
    for low, high in rays.curve.over(rays.curve.form.edges, rays.owner[ray], rays.origin[ray], box):
        found |= ((low <= 0) & (high >= 0) & (low < high)).reshape(len(ray), -1).any(1)
    return found
