"""The sums of one rule over each panel, and their totals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import group_max
from estcli.numerics.lobatto import Lobatto
from estcli.numerics.precision import EPSILON
from estcli.univariate.quadrature.stretches import Stretches, parted
from estcli.univariate.quadrature.survey import Survey
from estcli.univariate.sampling.cells import Rays, between, is_narrow

RULE = Lobatto(24)
_DENSE = 2.0**45  # beyond this distance a lattice is as good as the line


class Panels(NamedTuple):
    """The last axis is over the panels. Sums have a row for each moment, and are in units of exp(log_scale)."""

    ray: np.ndarray
    edges: np.ndarray
    is_logarithmic: np.ndarray
    offset: np.ndarray  # of each node
    value: np.ndarray  # f there
    mass: np.ndarray  # its weighted integrand, in the units of the first row
    log_scale: np.ndarray
    total: np.ndarray
    size: np.ndarray  # the total of the absolute value
    error: np.ndarray
    noise: np.ndarray  # the relative error that splitting can't remove; NaN until it is needed

    @property
    def stretches(self) -> Stretches:
        return Stretches(self.ray, self.edges, self.is_logarithmic)


class Totals(NamedTuple):
    """For each moment and problem, in units of exp(log_scale)."""

    log_scale: np.ndarray
    total: np.ndarray
    size: np.ndarray
    error: np.ndarray


def _lattice_stretches(rays: Rays, stretches: Stretches) -> Stretches:
    """Each made either short enough to list, or long enough to be smooth."""
    steps = stretches.edges[1] - stretches.edges[0]
    counts = np.where(steps < RULE.shortest_smooth, np.ceil(steps / (RULE.order - 2)), 1).astype(int)
    is_linear = (steps < RULE.shortest_smooth) | (np.abs(stretches.edges).min(0) < _DENSE)
    return parted(rays, stretches._replace(is_logarithmic=stretches.is_logarithmic & ~is_linear), counts)


def _lattice_nodes(rays: Rays, stretches: Stretches, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole offsets in place of these, and the rows of each panel's own rule."""
    ray, (a, b), is_logarithmic = stretches
    nodes, rows = RULE.on_lattices(np.where(is_logarithmic, 2.0**60, b - a))
    # Neighbouring panels share a point, at half weight each. An end of the range has no neighbour.
    rows[0, 0] += (rays.origin[ray] + a == rays.curve.low[rays.owner[ray]]) / 2 / (b - a)
    rows[0, -1] += (rays.origin[ray] + b == rays.curve.high[rays.owner[ray]]) / 2 / (b - a)
    return np.where(is_logarithmic, np.rint(offset), a + nodes), rows


def measure(found: Survey, stretches: Stretches) -> Panels:
    rays, curve = found.rays, found.rays.curve
    stretches = _lattice_stretches(rays, stretches) if curve.is_discrete else stretches
    offset = between(stretches.edges, RULE.shares[:, None], stretches.is_logarithmic)
    offset[-1] = stretches.edges[1]
    if curve.is_discrete:
        offset, rows = _lattice_nodes(rays, stretches, offset)
    value, *factor = rays.at(curve.form.values, stretches.ray, offset)
    value = np.where(value < np.inf, value, -np.inf)
    terms, log_scale = _integrands(found, stretches, offset, value)
    if factor:
        terms *= np.where(factor[0] < 0, -1, 1)
    if curve.is_discrete:
        weights, tail = rows[0], np.einsum("jnp,knp->kjp", rows[1:], terms)
        total, size = (weights * terms).sum(1), (weights * np.abs(terms)).sum(1)
    else:
        weights, tail, total, size = (
            RULE.weights[:, None],
            RULE.tail @ terms,
            RULE.weights @ terms,
            RULE.weights @ np.abs(terms),
        )
    error, noise = np.abs(tail).max(1), np.full(len(stretches.ray), np.nan)
    return Panels(*stretches, offset, value, weights * terms[0], log_scale, total, size, error, noise)


def _integrands(
    found: Survey, stretches: Stretches, offset: np.ndarray, value: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each moment's terms, scaled by the greatest so that no huge f or distance overflows, and that scale's log."""
    rays, (ray, (a, b), is_logarithmic) = found.rays, stretches
    top = np.fmax(value.max(0), -1e300)
    logs, log_scale = (value - top)[None], top + np.log(np.where(is_logarithmic, np.abs(np.log(b / a) * a), b - a))
    if is_logarithmic.any():
        logs = logs + np.log(np.where(is_logarithmic, offset / a, 1))
    if len(found.powers) > 1:
        lever = rays.origin[ray] - found.centre[rays.owner[ray]] + offset
        longest = np.maximum(np.maximum(-lever[0], lever[-1]), 1e-300)
        logs = logs + found.powers[:, None] * np.log(np.maximum(np.abs(lever) / longest, 1e-300))
        log_scale = log_scale + found.powers * np.log(longest)
    greatest = np.fmax(logs.max(1), -1e300)
    terms = np.exp(logs - greatest[:, None])
    if len(terms) > 1:
        terms[1] = np.copysign(terms[1], lever)
    return terms, np.where(top > -1e300, log_scale + greatest, -np.inf)


def remainder_panels(found: Survey) -> Panels:
    """The remainders, as panels of no width."""
    rays, ray, (offset, log_size, error) = found.rays, found.tips.ray, found.beyond
    value, *factor = rays.at(rays.curve.form.values, ray, offset)
    sign = np.sign(factor[0]) if factor else np.ones(len(ray))
    side = np.sign(rays.origin[ray] - found.centre[rays.owner[ray]] + offset)
    return Panels(
        ray,
        np.tile(offset, (2, 1)),
        np.zeros(len(ray), bool),
        np.tile(offset, (RULE.order, 1)),
        np.tile(value, (RULE.order, 1)),
        RULE.weights[:, None] * sign,
        np.where(log_size < np.inf, log_size, -np.inf),
        sign * side**found.powers,
        np.ones(error.shape),
        error,
        np.ones(len(ray)),
    )


def add_up(found: Survey, panels: Panels) -> tuple[Totals, np.ndarray]:
    """The totals, and what each panel's sums are multiplied by in them."""
    shape = found.diverges.shape
    group = found.powers * shape[1] + found.rays.owner[panels.ray]
    groups = group.ravel()
    log_scale = group_max(panels.log_scale.ravel(), groups, found.diverges.size)
    log_scale[log_scale == -np.inf] = 0
    factor = np.exp(panels.log_scale - log_scale[group])
    total, size, error = (
        np.bincount(groups, (x * factor).ravel(), len(log_scale)).reshape(shape)
        for x in (panels.total, panels.size, panels.error)
    )
    rounding = EPSILON / 8 * len(panels.ray) / shape[1] * size  # of a long sum of like terms
    return Totals(log_scale.reshape(shape), total, size, error + rounding), factor


def is_narrow_panel(rays: Rays, edges: np.ndarray) -> np.ndarray:
    return is_narrow(rays, edges) | ((edges[1] - edges[0] < RULE.order) & rays.curve.is_discrete)
