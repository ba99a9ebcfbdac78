"""The values of the discrete unknowns, as cases.

Ranges that are too long to list are listed about their mass. If there is just one, the rest of it is summed on the
panels of `univariate.panels`, whose nodes are integers that each stand for the values around them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from estcli.inference.integrate.integrand import LOG_WEIGHT, Integrand, Values, crossed, take
from estcli.inference.integrate.laplace import Modes
from estcli.inference.optimize.discrete import Axis
from estcli.inference.transforms import Layout
from estcli.numerics.grouped import group_log_sum
from estcli.numerics.growth import Growth, integral_growth

Found: TypeAlias = tuple[Integrand, Modes]

RULE_ERROR = "#rule_error"  # by what share a case's weight would change under a cruder rule
MILESTONE = "#milestone"  # from 1 to 4 at the values by which an endless range's tail is judged, and 0 elsewhere
DOUBLINGS = np.array([20, 28, 36, 44])  # the distances of those from the bulk. The sum ends at the last
SHORT = 64  # a range of no more values is always listed whole
ORDER = 13
PANEL_TOLERANCE = 1e-3  # Laplace's approximation, from which the panels are chosen, is smooth to about this
BULK_TAIL = 1e-6  # all but this share at each end is listed if it can be, so that quantiles are exact
WINDOW_TAIL = 1e-15  # the share that is left out where there are no panels
MOST_WINDOWS = 12


def list_cases(
    axes: Sequence[Axis], layout: Layout, centre: np.ndarray, most: float, find: Callable[[Values], Found]
) -> Found | None:
    """Cases that hold all the mass, and their modes, as `find` gives them. None if there would be more than `most`."""
    long = [i for i, axis in enumerate(axes) if axis.count > SHORT]
    if math.prod(float(axis.count) for axis in axes) <= (most / 8 if long else most):
        return find(_cases(layout, [axis.spaced(int(axis.count)) for axis in axes]))
    most /= math.prod(float(axis.count) for axis in axes if axis.count <= SHORT)
    if not long or most < 9 ** len(long):
        return None
    middles = np.array([np.clip(axes[i].index(centre[i]), axes[i].first, axes[i].last) for i in long])

    def find_at(indices: Sequence[np.ndarray], extras: Values) -> Found:
        lists = [axis.spaced(SHORT) for axis in axes]
        for i, index in zip(long, indices, strict=True):
            lists[i] = axes[i].value(index)
        return find(_cases(layout, lists, long[0], extras))

    def indices_of(integrand: Integrand, modes: Modes) -> np.ndarray:
        values = layout.pack(take(integrand.cases, modes.case))
        return np.stack([axes[i].index(values[:, i]) for i in long], 1)

    if len(long) == 1:
        return _on_panels(axes[long[0]], middles[0], most, find_at)
    radii = np.full(len(long), max(4, min(SHORT, (most / 16) ** (1 / len(long)) // 2)))
    for _ in range(MOST_WINDOWS):
        windows = zip(long, middles - radii, middles + radii, strict=True)
        found = find_at([np.arange(max(axes[i].first, a), min(axes[i].last, b) + 1) for i, a, b in windows], {})
        if not found[1].size:
            return found
        low, high = _extent(indices_of(*found), found[1].log_mass, WINDOW_TAIL)
        if ((low > middles - 0.9 * radii) & (high < middles + 0.9 * radii)).all():
            return found
        middles, radii = (low + high) // 2, np.maximum(np.ceil(0.8 * (high - low)), 4)
        if np.prod(2 * radii) > most:
            break
    return None


def _on_panels(
    axis: Axis, middle: float, most: float, find: Callable[[Sequence[np.ndarray], Values], Found]
) -> Found | None:
    from estcli.univariate.panels import integrate_panels, rule_of

    def log_mass(_: np.ndarray, x: np.ndarray) -> np.ndarray:
        index, place = np.unique(x, return_inverse=True)
        integrand, modes = find([index], {"#place": np.arange(len(index))})
        return group_log_sum(modes.log_mass, integrand.cases["#place"][modes.case], len(index))[place].reshape(x.shape)

    offsets = 2.0 ** np.arange(4, DOUBLINGS[-1] + 1)
    edges = np.unique(np.clip([middle - offsets, middle + offsets], axis.first, axis.last))
    groups = np.zeros(len(edges) - 1, int)
    rough = integrate_panels(
        log_mass, edges[:-1], edges[1:], groups, 1, PANEL_TOLERANCE, is_lattice=True, order=ORDER, most_panels=400
    )
    edges, rule = np.unique(rough.edges), rule_of(ORDER, 1)
    if rough.log_total[0] > -np.inf:
        # Each panel with any mass is cut in four, which takes its rule from the pilot's accuracy to rounding.
        (low,), (high,) = _extent(rough.x.reshape(-1, 1), rough.log_mass.ravel(), BULK_TAIL)
        has_mass = rough.log_mass.max(1) > rough.log_total[0] + np.log(WINDOW_TAIL)
        edges = np.union1d(edges, np.linspace(rough.edges[0, has_mass], rough.edges[1, has_mass], 5).round())
        if high - low > most / 8:
            low, high = middle - most // 32, middle + most // 32
        edges = np.union1d(edges, np.clip(np.arange(low, high, ORDER - 1), axis.first, axis.last))
    is_short = np.diff(edges) < rule.shortest_smooth
    runs = [np.arange(a, b, ORDER - 1) for a, b in zip(edges[:-1][is_short], edges[1:][is_short], strict=True)]
    edges = np.unique(np.concatenate([edges, *runs]))
    nodes, rows = rule.on_lattices(np.diff(edges))
    index, place = np.unique(edges[:-1] + nodes, return_inverse=True)
    sums, errors = (np.bincount(place.ravel(), (row * np.diff(edges)).ravel()) for row in rows)
    weights = sums + np.isin(index, edges[[0, -1]]) / 2  # the rule gives the trapezoid sum
    extras = {LOG_WEIGHT: np.log(weights), RULE_ERROR: errors / weights}
    if axis.count > 2.0 ** DOUBLINGS[-1]:
        extras[MILESTONE] = (np.abs(index - middle)[:, None] == 2.0**DOUBLINGS) @ np.arange(1, len(DOUBLINGS) + 1)
    return find([index], extras)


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


def growth_of_sum(cases: Values, log_terms: np.ndarray, error: float) -> Growth:
    """Of the sum over an endless range, from a weighted term for each of these cases, with this error in its log."""
    milestones = cases[MILESTONE].astype(int)
    log_terms = group_log_sum(log_terms - cases[LOG_WEIGHT], milestones, 1 + len(DOUBLINGS))[1:]
    return integral_growth(log_terms + DOUBLINGS * np.log(2), DOUBLINGS * np.log(2), error)
