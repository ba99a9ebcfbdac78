"""Integrating or summing over panels, which are split until each moment is resolved."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.formula.derivatives import EPSILON
from estcli.line.cells import Rays, between, is_narrow, is_wide, join, pairs, take
from estcli.line.rule import ORDER, SHARES, SHORTEST_SMOOTH, TAIL, WEIGHTS, lattice_rules
from estcli.line.survey import Stretches, Survey, parted
from estcli.numerics.grouped import group_max, repeats

_WORK, _MOST_PANELS, _LEAST_PANELS, _BATCH_PANELS = 6e8, 120_000, 150, 2_000
_MOST_ROUNDS = 60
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
    counts = np.where(steps < SHORTEST_SMOOTH, np.ceil(steps / (ORDER - 2)), 1).astype(int)
    is_linear = (steps < SHORTEST_SMOOTH) | (np.abs(stretches.edges).min(0) < _DENSE)
    return parted(rays, stretches._replace(is_logarithmic=stretches.is_logarithmic & ~is_linear), counts)


def measure(found: Survey, stretches: Stretches) -> Panels:
    rays, curve = found.rays, found.rays.curve
    ray, edges, is_logarithmic = _lattice_stretches(rays, stretches) if curve.is_discrete else stretches
    (a, b), owner = edges, rays.owner[ray]
    offset = between(edges, SHARES, is_logarithmic)
    offset[-1] = b
    if curve.is_discrete:
        nodes, rows = lattice_rules(np.where(is_logarithmic, 2.0**60, b - a))
        offset = np.where(is_logarithmic, np.rint(offset), a + nodes)
        # Neighbouring panels share a point, at half weight each. An end of the range has no neighbour.
        rows[0, 0] += (rays.origin[ray] + a == curve.low[owner]) / 2 / (b - a)
        rows[0, -1] += (rays.origin[ray] + b == curve.high[owner]) / 2 / (b - a)
    value, *factor = rays.at(curve.form.values, ray, offset)
    value = np.where(value < np.inf, value, -np.inf)

    # Each moment is scaled by its own greatest term, so that neither a huge f nor a huge distance overflows.
    top = np.fmax(value.max(0), -1e300)
    terms, log_scale = (value - top)[None], top + np.log(np.where(is_logarithmic, np.abs(np.log(b / a) * a), b - a))
    if is_logarithmic.any():
        terms = terms + np.log(np.where(is_logarithmic, offset / a, 1))
    if len(found.powers) > 1:
        lever = rays.origin[ray] - found.centre[owner] + offset
        longest = np.maximum(np.maximum(-lever[0], lever[-1]), 1e-300)
        terms = terms + found.powers[:, None] * np.log(np.maximum(np.abs(lever) / longest, 1e-300))
        log_scale = log_scale + found.powers * np.log(longest)
    greatest = np.fmax(terms.max(1), -1e300)
    columns = np.exp(terms - greatest[:, None])
    log_scales = np.where(top > -1e300, log_scale + greatest, -np.inf)
    if len(columns) > 1:
        columns[1] = np.copysign(columns[1], lever)
    if factor:
        columns *= np.where(factor[0] < 0, -1, 1)
    density = columns[0]
    if curve.is_discrete:
        weights, tail = rows[0], np.einsum("jnp,knp->kjp", rows[1:], columns)
        total, size = (weights * columns).sum(1), (weights * np.abs(columns)).sum(1)
    else:
        weights, tail, total, size = WEIGHTS[:, None], TAIL @ columns, WEIGHTS @ columns, WEIGHTS @ np.abs(columns)
    error, noise = np.abs(tail).max(1), np.full(len(ray), np.nan)
    return Panels(ray, edges, is_logarithmic, offset, value, weights * density, log_scales, total, size, error, noise)


def _beyond(found: Survey) -> Panels:
    """The remainders, as panels of no width."""
    rays, ray, (offset, log_size, error) = found.rays, found.tips.ray, found.beyond
    value, *factor = rays.at(rays.curve.form.values, ray, offset)
    sign = np.sign(factor[0]) if factor else np.ones(len(ray))
    side = np.sign(rays.origin[ray] - found.centre[rays.owner[ray]] + offset)
    return Panels(
        ray,
        np.tile(offset, (2, 1)),
        np.zeros(len(ray), bool),
        np.tile(offset, (ORDER, 1)),
        np.tile(value, (ORDER, 1)),
        WEIGHTS[:, None] * sign,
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
    sums = (
        np.bincount(groups, (x * factor).ravel(), len(log_scale)) for x in (panels.total, panels.size, panels.error)
    )
    return Totals(log_scale.reshape(shape), *(x.reshape(shape) for x in sums)), factor


def refine(found: Survey, tolerance: float) -> tuple[Panels, Totals]:
    """Split each panel whose error is more than its share, unless rounding accounts for it."""
    rays, curve = found.rays, found.rays.curve
    most = np.clip(_WORK / ORDER / curve.form.cost, _LEAST_PANELS, _MOST_PANELS) if curve.is_thorough else _BATCH_PANELS
    panels = measure(found, found.stretches)
    if len(found.tips.ray):
        panels = join([panels, _beyond(found)])
    stalls, before = np.zeros(curve.count), np.full(curve.count, np.inf)
    for round_ in range(_MOST_ROUNDS):
        owner = rays.owner[panels.ray]
        totals, factor = add_up(found, panels)
        counts = np.bincount(owner, minlength=curve.count)
        allowed = np.where(found.diverges, np.inf, tolerance * 2 * totals.size / counts)[:, owner]
        attainable = tolerance + 2 * EPSILON * np.abs(totals.log_scale[0, owner])
        is_rough = (panels.error - attainable * panels.size) * factor > allowed
        if not is_rough.any():
            break
        # A formula may be noisier than its graph shows. Then a small error stops falling, and is what it is.
        now = np.fmax.reduce(np.where(found.diverges, 0, totals.error / totals.size), 0)
        stalls, before = np.where((now > before / 2) & (now < 1e-7), stalls + 1, 0), now
        is_open = is_rough.any(0) & ((counts < most) & (stalls < 2))[owner] & ~is_narrow_panel(rays, panels.edges)
        if round_:
            _learn_noise(rays, panels, is_open)
        is_open &= (is_rough & ~(panels.error <= panels.noise * panels.size)).any(0)
        if not is_open.any():
            break
        panels = join([take(panels, ~is_open), measure(found, _split(found, take(panels, is_open)))])
    else:
        totals, _ = add_up(found, panels)
    return panels, totals


def is_narrow_panel(rays: Rays, edges: np.ndarray) -> np.ndarray:
    return is_narrow(rays, edges) | ((edges[1] - edges[0] < ORDER) & rays.curve.is_discrete)


def _learn_noise(rays: Rays, panels: Panels, is_open: np.ndarray) -> None:
    """The rounding of f, and of the nodes themselves, in panels that look smooth but for a little noise."""
    rows = (is_open & np.isnan(panels.noise) & (panels.error[0] < 1e-2 * panels.size[0])).nonzero()[0]
    if len(rows):
        node = np.clip(np.abs(panels.mass[:, rows]).argmax(0), 1, ORDER - 2)
        offset = panels.offset[node, rows]
        steepness = np.abs(panels.value[node + 1, rows] - panels.value[node - 1, rows])
        steepness /= panels.offset[node + 1, rows] - panels.offset[node - 1, rows]
        noise = rays.noise(panels.ray[rows], offset) + EPSILON * np.abs(offset) * steepness
        panels.noise[rows] = np.where(noise < 1e-2, noise, 0)


def _split(found: Survey, panels: Panels) -> Stretches:
    """In equal parts, more of them the rougher a panel is, moved onto any kinks or breaks inside it."""
    rays, (ray, edges, is_logarithmic) = found.rays, panels.stretches
    roughness = np.fmax.reduce(panels.error / panels.size, 0)
    counts = np.where(roughness < 1e-7, 2, np.where(roughness < 1e-3, 3, 4))
    if rays.curve.is_thorough and len(ray) * rays.curve.form.cost < 2000:
        counts *= 2
    # A panel that is rough right from its origin is cut ever closer to it.
    near, far = np.sort(np.abs(edges), 0)
    from_origin = ~is_logarithmic & (near < 1e-6 * far) & (not rays.curve.is_discrete)
    inner = np.sign(edges.sum(0)) * far * 2.0**-12
    outer = np.where(from_origin & (np.abs(edges) == near), inner, edges)
    stretches = parted(
        rays,
        Stretches(ray, outer, (is_logarithmic | from_origin | rays.curve.is_discrete) & is_wide(outer)),
        counts + from_origin,
    )
    if from_origin.any():
        rest = np.where(np.abs(edges) == near, edges, inner)
        stretches = join([stretches, take(Stretches(ray, rest, is_logarithmic), from_origin)])
    return stretches if rays.curve.is_discrete else _cut_at_corners(found, stretches)


def _cut_at_corners(found: Survey, stretches: Stretches) -> Stretches:
    """Kinks and breaks that were too many to sample become edges once a stretch holds only a few."""
    rays = found.rays
    for marks, sampled in zip(found.marks[:2], found.marks.thinned(rays.curve), strict=False):
        if marks is sampled:
            continue
        keys = (np.arange(len(marks))[:, None] + 1j * marks)[marks == marks]
        origin = rays.origin[stretches.ray]
        ends = rays.owner[stretches.ray] + 1j * (origin + stretches.edges)
        first, stop = np.searchsorted(keys, ends[0], "right"), np.searchsorted(keys, ends[1], "left")
        inside = np.where(stop - first <= 32, np.maximum(stop - first, 0), 0)
        source, number = repeats(inside + 2)
        a, b = stretches.edges[:, source]
        corner = np.clip(keys.imag.take(first[source] + number - 1, mode="clip") - origin[source], a, b)
        offset = np.where(number == 0, a, np.where(number > inside[source], b, corner))
        places = pairs(source, offset)
        source, edges = source[places[0]], offset[places]
        # The nodes at a break's two sides must each see their own side of it.
        edges += np.abs(edges) * EPSILON * np.array([[2], [-2]]) * (inside[source] > 0)
        stretches = take(Stretches(stretches.ray[source], edges, stretches.is_logarithmic[source]), edges[1] > edges[0])
    return stretches
