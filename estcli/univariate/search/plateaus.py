"""Telling a real plateau from a formula that has only levelled off to within its rounding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.precision import EPSILON
from estcli.univariate.sampling.cells import Rays, crossings


class Points(NamedTuple):
    """Samples in the order of the range."""

    ray: np.ndarray
    offset: np.ndarray
    value: np.ndarray
    slope: np.ndarray

    def place(self, rays: Rays, index: np.ndarray) -> np.ndarray:
        return rays.origin[self.ray[index]] + self.offset[index]


def plateau_edge(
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
    is_edge = (inside == outside) | _changes(rays, ray, offset)
    return np.where(is_edge, rays.origin[ray] + offset, np.nan)


def _changes(rays: Rays, ray: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Whether the formula changes at each offset."""
    found = np.zeros(len(ray), bool)
    reach = _blur(rays, ray, offset) * (1 if rays.curve.is_discrete else 16) * np.array([[-1], [1]])
    for before, after in rays.at(rays.curve.form.edges, ray, offset + reach):
        before, after = np.sign(before), np.sign(after)
        found |= (before != after if rays.curve.is_discrete else before * after < 0).reshape(len(ray), -1).any(1)
    return found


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
