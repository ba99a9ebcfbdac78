"""The values of the discrete unknowns, as cases. A range too long to list is listed about its mass, and thinned beyond.

Out there each stretch of twice the last one's length is summed by a Gauss rule on integer nodes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.inference.maxima.problem.lattice import FARTHEST, Axis
from estcli.inference.measures.integrand.density import LOG_WEIGHT, Values, take
from estcli.inference.measures.mass.frames import Frames, case_count
from estcli.inference.space import Layout
from estcli.numerics.grouped import group_log_sum

RULE_ERROR = "#rule_error"  # by what share a case's weight would change under a cruder rule
SHELL = "#shell"  # 2 in the last stretch of an endless range, 1 in one much nearer, and 0 elsewhere
NODES = 12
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
    find: Callable[[Values], tuple[Values, Frames]],
) -> tuple[Values, Frames] | None:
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
        cases, frames = find(_cases_in(window, axes, long, layout, most))
        if not frames.owner.size or diverges_in_sum(cases, frames.owner, frames.log_mass):
            return cases, frames
        values = layout.pack(take(cases, frames.owner))
        indices = np.stack([axes[i].index(values[:, i]) for i in long], 1)
        better = window.fitted(indices, frames.log_mass, most)
        if better is None:
            return cases, frames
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
        listed = min(radius, most // 32) if window.fineness > 1 else radius
        index = np.arange(max(axes[i].first, middle - listed), min(axes[i].last, middle + listed) + 1)
        if len(long) == 1:
            index, extras = _thinned(axes[i], index, radius, window.fineness)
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


def _thinned(axis: Axis, core: np.ndarray, radius: float, fineness: int) -> tuple[np.ndarray, Values]:
    """The core, and nodes that stand for the rest, in `fineness` stretches to each of the first doublings."""
    parts = [np.stack([core, np.ones(len(core)), np.zeros(len(core)), np.zeros(len(core))])]
    for edge, sign, end in ((core[0], -1, axis.first), (core[-1], 1, axis.last)):
        room = abs(end - edge)
        near = np.round(radius * (2 ** np.arange(0, 6, 1 / fineness) - 1))
        far = 2.0 ** np.arange(DOUBLINGS + 1)
        bounds = np.unique(np.minimum([*near, *far[far > 1.2 * near[-1]]], room))
        for i, (start, stop) in enumerate(zip(bounds, bounds[1:], strict=False)):
            nodes, weights, errors = _summation_rule(stop - start)
            shell = {len(bounds) - 2: 2, len(bounds) - 10: 1}.get(i, 0) * (room > FARTHEST / 4)
            parts.append(np.stack([edge + sign * (start + 1 + nodes), weights, errors, np.full(len(nodes), shell)]))
    index, weights, errors, shells = np.concatenate(parts, 1)
    return index, {LOG_WEIGHT: np.log(weights), RULE_ERROR: errors, SHELL: shells}


def _summation_rule(count: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes among 0, ..., count - 1, and weights that sum polynomials exactly. The errors pick out the top degree."""
    if count <= 2 * SHORT:
        return np.arange(count), np.ones(int(count)), np.zeros(int(count))
    k = np.arange(1, NODES)
    couplings = k / 2 * np.sqrt((count**2 - k**2) / (4 * k**2 - 1))  # of Gram's orthonormal polynomials
    nodes = np.round(np.linalg.eigvalsh(np.diag(couplings, -1)) + (count - 1) / 2)
    rows = [np.zeros(NODES), np.ones(NODES)]
    for before, after in zip([0, *couplings], couplings, strict=False):
        rows.append(((nodes - (count - 1) / 2) * rows[-1] - before * rows[-2]) / after)
    weights, top = np.linalg.solve(np.array(rows[1:]), count * np.eye(NODES)[:, [0, -1]]).T
    return nodes, weights, top / weights


def diverges_in_sum(cases: Values, owner: np.ndarray, log_terms: np.ndarray) -> bool:
    """Whether the terms of an endless range, one for each frame, have stopped shrinking from stretch to stretch."""
    if SHELL not in cases:
        return False
    _, nearer, last = group_log_sum(log_terms, cases[SHELL][owner].astype(int), 3)
    return bool(last > nearer - 0.1)


def thinning_error(values: Values, terms: np.ndarray) -> float:
    """What thinning may have cost a sum of these terms, one for each point."""
    if SHELL not in values:
        return 0.0
    return float(abs(terms @ values[RULE_ERROR]) + 10 * terms @ (values[SHELL] == 2))
