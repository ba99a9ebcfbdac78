"""The zeros of features that are not affine, as far as their signs on the grid show them."""

from __future__ import annotations

import numpy as np

from estcli.numerics.grouped import repeats
from estcli.univariate.forms.features import Kind
from estcli.univariate.forms.form import MOST_ANCHORED
from estcli.univariate.sampling.cells import Rays, crossings, pairs
from estcli.univariate.sampling.grid import grid_distances
from estcli.univariate.sampling.rounding import REMOTE, horizons

_OVERFLOWED, _UNDERFLOWED = 1e-100, 1e30  # in units


def curved_marks(rays: Rays, marks: np.ndarray) -> list[tuple[Kind, np.ndarray]]:
    """For each kind, a row of places for each problem. Turns are looked for only in a thorough search."""
    curve = rays.curve
    kinds, program = curve.form.curved
    kind_of = np.repeat(kinds, [output.size for output in program.outputs])
    is_wanted = (kind_of != Kind.TURN) | (curve.is_thorough and len(kind_of) <= MOST_ANCHORED)
    if not is_wanted.any() or not len(rays.owner):
        return []

    def entries(ray: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return -np.concatenate([x.reshape(len(ray), -1) for x in rays.at(program, ray, offset)], 1)

    distances = grid_distances(rays, marks, marks[:, :0])
    offsets = np.sort(distances * np.sign(rays.length)[:, None], 1)
    ray, offset = (offsets == offsets).nonzero()[0], offsets[offsets == offsets]
    places = pairs(ray, offset)
    values, ray, edges = entries(ray, offset)[places], ray[places[0]], offset[places]
    is_crossed = _is_crossed(rays, ray, edges, values) & is_wanted
    if (is_zero := (values == 0).all(0)).any():
        # A stretch of exact zeros is cancellation, as in 1 - (1 - x)^6, or else it ends at a corner with its own mark.
        is_zero &= entries(ray, edges[0] + (edges[1] - edges[0]) / np.e) == 0
        is_crossed[1:] &= ~is_zero[:-1]
        is_crossed[:-1] &= ~is_zero[1:]
    cell, entry = is_crossed.nonzero()
    is_real = ~_is_past_noise(rays, distances, ray[cell], edges[:, cell])
    cell, entry = cell[is_real], entry[is_real]
    if not len(cell):
        return []
    nearest = np.lexsort((np.abs(edges[0, cell]), kind_of[entry], rays.owner[ray[cell]]))
    _, column = repeats(np.bincount(rays.owner[ray[cell]], minlength=curve.count))
    nearest, column = nearest[column < MOST_ANCHORED], column[column < MOST_ANCHORED]
    cell, entry = cell[nearest], entry[nearest]

    def own_entry(offset: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return entries(ray[cell[rows]], offset)[np.arange(len(rows)), entry[rows]]

    offset = crossings(edges[:, cell], values[:, cell, entry], own_entry, rays)
    at_root = own_entry(offset, np.arange(len(cell)))
    is_false = _is_false_root(offset / rays.unit[ray[cell]], at_root, values[:, cell, entry], kind_of[entry])
    roots = np.where(is_false & (not curve.is_discrete), np.nan, rays.origin[ray[cell]] + offset)
    found = np.full((len(Kind), curve.count, column.max() + 1), np.nan)
    found[kind_of[entry], rays.owner[ray[cell]], column] = roots
    return list(zip(Kind, found, strict=True))


def _is_false_root(units: np.ndarray, at_root: np.ndarray, at_edges: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """A smooth feature may jump across 0 where 1 + 1/x rounds to 1, or where a part overflows, as 1 / x^2 does."""
    sizes = np.abs(at_edges)
    is_jump = np.abs(at_root) > np.where(sizes < np.inf, sizes, 0).max(0) / 100
    return (is_jump & ((kind == Kind.TURN) | np.isinf(sizes).any(0))) | (np.abs(units) < _OVERFLOWED)


def _is_past_noise(rays: Rays, distances: np.ndarray, ray: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Whether each cell lies where f is only rounding, so that its features change sign at random."""
    near, far = np.sort(np.abs(edges), 0)
    if not ((near > REMOTE * rays.unit[ray]) | (far < rays.unit[ray] / REMOTE)).any():
        return np.zeros(len(ray), bool)
    every, offsets = np.arange(len(distances))[:, None], distances * np.sign(rays.length)[:, None]
    value = rays.at(rays.curve.form.values, every, offsets)[0]
    inner, outer = horizons(rays, distances, value, rays.noise(every, offsets))
    return (near <= inner[ray]) | (far >= outer[ray])


def _is_crossed(rays: Rays, ray: np.ndarray, edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each cell and entry, whether there is a change of sign that is worth a mark."""
    (before, after), (near, far) = values, np.sort(np.abs(edges), 0)
    is_crossed = ((before > 0) & (after <= 0)) | ((before <= 0) & (after > 0))
    # A crossing within rounding of an origin is that anchor's own, and one very far out is an underflow.
    is_apart = (far > 1e-14 * np.fmax(np.abs(rays.origin[ray]), 1e-100)) & ((near > 0) | rays.curve.is_discrete)
    is_crossed &= (is_apart & (near < _UNDERFLOWED * rays.unit[ray]))[:, None]
    # An oscillating feature has zeros at every distance, and the far ones would only spoil the scale.
    is_far = far > REMOTE * rays.unit[ray]
    return is_crossed & ~(is_far[:, None] & (is_crossed[is_far].sum(0) > 2 * rays.curve.count))
