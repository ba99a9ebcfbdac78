"""The values of the discrete unknowns, as cases. A range too long to list is listed about its mass, and thinned beyond.

Out there each panel, of up to twice the last one's length, is summed by a Lobatto rule on integer nodes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estcli.inference.integrate.integrand.density import LOG_WEIGHT, Integrand, Values, case_count, take
from estcli.inference.integrate.mass.frames import Frames
from estcli.inference.optimize.discrete import FARTHEST, Axis
from estcli.inference.space import Layout
from estcli.numerics.grouped import group_log_sum
from estcli.numerics.lobatto import Lobatto

RULE_ERROR = "#rule_error"  # by what share a case's weight would change under a cruder rule
SHELL = "#shell"  # 2 in the last stretch of an endless range, 1 in one much nearer, and 0 elsewhere
RULE = Lobatto(13, checked=1)
FINENESS = 16
DOUBLINGS = 44
SHORT = 64  # a range of no more values is always listed whole


def crossed(parts: Sequence[Values]) -> dict[str, np.ndarray]:
    """Every combination of one case from each part."""
    picks = np.indices([case_count(own) for own in parts], dtype=np.int32).reshape(len(parts), -1) if parts else ()
    return {name: value for own, rows in zip(parts, picks, strict=True) for name, value in take(own, rows).items()}


def list_cases(
    axes: Sequence[Axis],
    layout: Layout,
    centre: np.ndarray,
    most: float,
    find: Callable[[Values], tuple[Integrand, Frames]],
) -> tuple[Integrand, Frames] | None:
    """Cases that hold all the mass, and their frames, as `find` gives them. None if there would be more than `most`."""
    long = [i for i, axis in enumerate(axes) if axis.count > SHORT]
    if math.prod(float(axis.count) for axis in axes) <= (most / 8 if long else most):
        return find(_cases(layout, [axis.spaced(int(axis.count)) for axis in axes]))
    most /= math.prod(float(axis.count) for axis in axes if axis.count <= SHORT)
    if not long or most < 9 ** len(long):
        return None
    middles = np.array([np.clip(axes[i].index(centre[i]), axes[i].first, axes[i].last) for i in long])
    window = _Window(middles, np.full(len(long), max(4, min(SHORT, (most / 16) ** (1 / len(long)) // 2))))
    for _ in range(12):
        integrand, frames = find(_cases_in(window, axes, long, layout, most))
        if not frames.owner.size or diverges_in_sum(integrand.cases, frames.owner, frames.log_mass):
            return integrand, frames
        values = layout.pack(take(integrand.cases, frames.owner))
        indices = np.stack([axes[i].index(values[:, i]) for i in long], 1)
        better = window.fitted(indices, frames.log_mass, most)
        if better is None:
            return integrand, frames
        window = better
        if len(long) > 1 and np.prod(2 * window.radii) > most:
            return None
    return None


class _Window(NamedTuple):
    """The part of each long range that is listed. If there is just one, the rest of it is thinned."""

    middles: np.ndarray
    radii: np.ndarray
    fineness: int = 1

    def fitted(self, indices: np.ndarray, log_mass: np.ndarray, most: float) -> _Window | None:
        """A window about the mass that was found with this one, or None if this one will do."""
        is_thinned = len(self.middles) == 1
        low, high = _extent(indices, log_mass, 1e-4 if is_thinned else 1e-15)
        if ((low > self.middles - 0.9 * self.radii) & (high < self.middles + 0.9 * self.radii)).all():
            return None
        radii = np.maximum(np.ceil(0.8 * (high - low)), SHORT if is_thinned else 4)
        if not is_thinned or radii[0] <= most / 16:
            return _Window((low + high) // 2, radii, self.fineness)
        # Too wide, or too heavy a tail: thin all but the middle, finely.
        low, high = _extent(indices, log_mass, 0.3)
        if self.fineness > 1 and high - low + abs(low + high - 2 * self.middles) < 4 * self.radii:
            return None
        return _Window((low + high) // 2, np.maximum(high - low, most // 32), FINENESS)


def _cases_in(window: _Window, axes: Sequence[Axis], long: list[int], layout: Layout, most: float) -> Values:
    lists = [axis.spaced(SHORT) for axis in axes]
    extras: Values = {}
    for i, middle, radius in zip(long, window.middles, window.radii, strict=True):
        if len(long) == 1:
            listed = min(radius, most // 32) if window.fineness > 1 else radius
            index, extras = _thinned(axes[i], middle, listed, radius, window.fineness)
        else:
            index = np.arange(max(axes[i].first, middle - radius), min(axes[i].last, middle + radius) + 1)
        lists[i] = axes[i].value(index)
    return _cases(layout, lists, long[0], extras)


def _cases(layout: Layout, lists: list[np.ndarray], axis: int = 0, extras: Values | None = None) -> Values:
    """`extras` go with the values of one axis."""
    cases = crossed([{str(i): values, **(extras or {} if i == axis else {})} for i, values in enumerate(lists)])
    columns = [cases.pop(str(i)) for i in range(len(lists))]
    return cases | layout.split(np.stack(columns, 1)) if columns else {}


def _extent(indices: np.ndarray, log_mass: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the ends that leave out no more than this share of the mass."""
    masses, ends = np.exp(log_mass - log_mass.max()), np.empty((2, indices.shape[1]))
    for i, column in enumerate(indices.T):
        order = np.argsort(column)
        for side, rows in enumerate((order, order[::-1])):
            ends[side, i] = column[rows[np.argmax(np.cumsum(masses[rows]) > tail * masses.sum())]]
    return ends[0], ends[1]


def _thinned(axis: Axis, middle: float, listed: float, radius: float, fineness: int) -> tuple[np.ndarray, Values]:
    """The indices within `listed` of the middle, and nodes for the rest: `fineness` panels to each early doubling."""
    near, far = radius * (2 ** np.arange(0, 6, 1 / fineness) - 1), 2.0 ** np.arange(DOUBLINGS + 1)
    offsets = listed + np.concatenate([near, far[far > 1.2 * near[-1]]]).round()
    edges = np.unique(np.clip([middle - offsets, middle + offsets], axis.first, axis.last))
    whole = [
        np.arange(a, b, RULE.order - 1) for a, b in pairwise(edges) if b - a < RULE.shortest_smooth or a <= middle <= b
    ]
    edges = np.union1d(edges, np.concatenate(whole))
    nodes, rows = RULE.on_lattices(np.diff(edges))
    index, place = np.unique(edges[:-1] + nodes, return_inverse=True)
    sums, errors = (np.bincount(place.ravel(), (row * np.diff(edges)).ravel()) for row in rows)
    weights = sums + np.isin(index, edges[[0, -1]]) / 2  # the rule gives the trapezoid sum
    doublings = np.ceil(np.log2(np.abs(index - middle) - listed)) * (axis.count > FARTHEST / 4)
    shells = 2.0 * (doublings == DOUBLINGS) + (doublings == DOUBLINGS - 8)
    return index, {LOG_WEIGHT: np.log(weights), RULE_ERROR: errors / weights, SHELL: shells}


def diverges_in_sum(cases: Values, owner: np.ndarray, log_terms: np.ndarray) -> bool:
    """Whether the terms of an endless range, one for each frame, have stopped shrinking from stretch to stretch."""
    if SHELL not in cases:
        return False
    _, nearer, last = group_log_sum(log_terms, cases[SHELL][owner].astype(int), 3)
    return bool(last > nearer - 0.1)
