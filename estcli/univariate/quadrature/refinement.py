"""Splitting panels until each moment is resolved."""

from __future__ import annotations

import numpy as np

from estcli.numerics.precision import EPSILON
from estcli.univariate.quadrature.panels import RULE, Panels, Totals, add_up, is_narrow_panel, measure, remainder_panels
from estcli.univariate.quadrature.stretches import Stretches, cut_at_corners, split
from estcli.univariate.quadrature.survey import Survey
from estcli.univariate.sampling.cells import Rays, join, take

_WORK, _MOST_PANELS, _LEAST_PANELS, _BATCH_PANELS = 6e8, 120_000, 150, 2_000
_MOST_ROUNDS = 60
_SLIGHT = 1e-2  # a relative error that rounding may explain


def refine(found: Survey, tolerance: float) -> tuple[Panels, Totals]:
    """Split each panel whose error is more than its share, unless rounding accounts for it."""
    rays, curve = found.rays, found.rays.curve
    most = (
        np.clip(_WORK / RULE.order / curve.form.cost, _LEAST_PANELS, _MOST_PANELS)
        if curve.is_thorough
        else _BATCH_PANELS
    )
    panels = measure(found, _first_stretches(found, most))
    if len(found.tips.ray):
        panels = join([panels, remainder_panels(found)])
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


def _first_stretches(found: Survey, most: float) -> Stretches:
    """Cut at every corner if that can be afforded, since two that undo each other may lie between two nodes."""
    stretches, curve = found.stretches, found.rays.curve
    for corners in found.corners if curve.is_thorough and not curve.is_discrete else ():
        if corners.shape[1] < most / 2:
            stretches = cut_at_corners(found.rays, stretches, corners, most)
    return stretches


def _learn_noise(rays: Rays, panels: Panels, is_open: np.ndarray) -> None:
    """The rounding of f and of the nodes, where it explains a panel that looks smooth, or swamps one that doesn't."""
    rows = (is_open & np.isnan(panels.noise)).nonzero()[0]
    if len(rows):
        node = np.clip(np.abs(panels.mass[:, rows]).argmax(0), 1, RULE.order - 2)
        offset = panels.offset[node, rows]
        steepness = np.abs(panels.value[node + 1, rows] - panels.value[node - 1, rows])
        steepness /= panels.offset[node + 1, rows] - panels.offset[node - 1, rows]
        of_f = rays.noise(panels.ray[rows], offset)
        noise = of_f + EPSILON * np.abs(offset) * steepness
        is_slight = (noise < _SLIGHT) & (panels.error[0, rows] < _SLIGHT * panels.size[0, rows])
        is_swamped = of_f > 1 + _SLIGHT * np.abs(panels.value[node, rows])
        panels.noise[rows] = np.where(is_slight, noise, np.where(is_swamped, np.inf, 0))


def _split(found: Survey, panels: Panels) -> Stretches:
    """In more parts the rougher a panel is, and twice as many where a round costs more than its nodes."""
    rays, curve = found.rays, found.rays.curve
    roughness = np.fmax.reduce(panels.error / panels.size, 0)
    counts = np.where(roughness < 1e-7, 2, np.where(roughness < 1e-3, 3, 4))
    is_cheap = curve.is_thorough and len(counts) * curve.form.cost < 2000
    stretches = split(rays, panels.stretches, counts * (2 if is_cheap else 1))
    for corners in () if curve.is_discrete else found.corners:
        stretches = cut_at_corners(rays, stretches, corners)
    return stretches
