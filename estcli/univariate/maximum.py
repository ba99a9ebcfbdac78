"""The global maximum of one problem, in full."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Expr
from estcli.numerics.precision import EPSILON
from estcli.univariate.forms.curve import Curve, make_density
from estcli.univariate.peaks import Outcome, listed_ties, outcomes
from estcli.univariate.sampling.cells import Cells, Rays, take
from estcli.univariate.sampling.ends import false_edges, is_pole, rises_for_ever
from estcli.univariate.sampling.listed import is_short, listing
from estcli.univariate.sampling.scan import Scan, scan
from estcli.univariate.sampling.subdivision import subdivide
from estcli.univariate.search.branching import Searched, branch_and_bound
from estcli.univariate.search.maximizers import Maximizers, find_maximizers, lattice_ties
from estcli.univariate.span import Given, Span

_SIDES = np.array([[-1], [1]])
_ENDLESS_TIES = 3  # two may be no more than mirror images
_STILL_RISING = 0.1  # growth at the last sample before an overflow, which is no approach to a limit
MOST_TIES = 1000  # a longer run of equal values on a lattice is a plateau


class Maximum(NamedTuple):
    """Where the outcome is no maximum, `positions` is where the supremum is approached."""

    outcome: Outcome
    positions: tuple[float, ...] = ()  # the ties in order, or a plateau's middle
    log_value: float = -np.inf
    error: float = 0.0
    plateau: tuple[float, float] | None = None
    on_boundary: bool = False
    is_complete: bool = True  # every value was looked at, or interval bounds show that none is higher
    is_listed: bool = False
    curvature: Callable[[], float] | None = None  # of f at a smooth maximum, and NaN at a kink
    regular: Callable[[], Maximum | None] | None = None  # beside poles: the best of the other local maxima


def find_maximum(log_f: Expr, span: Span, given: Given | None = None) -> Maximum:
    curve = make_density([log_f], span, given or {})
    if is_short(curve)[0]:
        return _of_listing(curve)
    found = scan(curve)
    rays = found.rays
    rising = take(found.tips, rises_for_ever(rays, found.tips))
    if rising.is_outer.any():
        return Maximum(Outcome.UNBOUNDED, tuple(rays.length[rising.ray[rising.is_outer]]), np.inf)
    if not len(rising.ray):
        best = _of_cells(rays, found.cells)
        is_cut_short = (found.tips.is_outer & (found.tips.growth > _STILL_RISING)).any()
        return Maximum(Outcome.UNDERFLOWS) if best.outcome is Outcome.NOT_ATTAINED and is_cut_short else best
    poles = np.unique(rays.origin[rising.ray])
    return Maximum(
        Outcome.POLE,
        tuple(poles.tolist()),
        np.inf,
        EPSILON * abs(poles[0]),
        on_boundary=poles[0] in (curve.low[0], curve.high[0]),
        regular=lambda: _beside_poles(found, rising.ray),
    )


def _of_listing(curve: Curve) -> Maximum:
    points = listing(curve)
    (top,), (is_tied,) = listed_ties(points)
    if top == -np.inf:
        return Maximum(Outcome.IMPOSSIBLE)
    tied, positions = is_tied.nonzero()[0], points.positions[0, is_tied].tolist()
    best = Maximum(Outcome.POLE if top == np.inf else Outcome.FOUND, tuple(positions), top, is_listed=True)
    if curve.table is not None:
        return best
    if len(tied) > MOST_TIES and tied[-1] - tied[0] == len(tied) - 1:
        return best._replace(positions=(positions[(len(tied) - 1) // 2],), plateau=(positions[0], positions[-1]))
    return best._replace(on_boundary=points.points[0, tied[0]] in (curve.low[0], curve.high[0]))


def _of_cells(rays: Rays, cells: Cells) -> Maximum:
    searched = branch_and_bound(rays, cells)
    top, is_complete = float(searched.top[0]), bool(searched.is_proved[0])
    if not searched.is_finished[0]:
        repeats = _recurs_for_ever(rays, searched, find_maximizers(rays, searched))
        return Maximum(Outcome.NOT_IDENTIFIED if repeats else Outcome.NOT_CONVERGED)
    if top == -np.inf:
        return Maximum(Outcome.IMPOSSIBLE, is_complete=is_complete)
    if (false_edges(rays, searched.cells)[2] > top - 1).any():
        return Maximum(Outcome.UNDERFLOWS)
    maximizers = find_maximizers(rays, searched)
    if _recurs_for_ever(rays, searched, maximizers):
        return Maximum(Outcome.NOT_IDENTIFIED)
    kinds = outcomes(maximizers)
    if (kinds == Outcome.NOT_IDENTIFIED).any():
        low, high = rays.curve.position(0, maximizers.plateau[:, kinds == Outcome.NOT_IDENTIFIED][:, 0]).tolist()
        return Maximum(Outcome.NOT_IDENTIFIED, log_value=top, plateau=(low, high))
    if (kinds == Outcome.NOT_ATTAINED).all():
        is_upward = maximizers.run[1, -1] == rays.origin[searched.cells.ray[-1]] + searched.cells.offset[1, -1]
        return Maximum(Outcome.NOT_ATTAINED, (np.inf if is_upward and rays.length[-1] == np.inf else -np.inf,), top)
    maximizers = take(maximizers, kinds == Outcome.FOUND)
    if (pole := _unanchored_pole(rays, searched, maximizers)) is not None:
        return pole
    best = _on_lattice(rays, maximizers) if rays.curve.is_discrete else _on_line(rays, maximizers, searched.cells)
    return best._replace(log_value=round(top, 100), is_complete=is_complete)


def _recurs_for_ever(rays: Rays, searched: Searched, maximizers: Maximizers) -> bool:
    """Whether a formula that repeats has several ties, and may still be as high far beyond all of them."""
    (endless,) = np.isinf(rays.length).nonzero()
    if not (rays.curve.form.is_periodic and len(endless) and len(maximizers.ray) >= _ENDLESS_TIES):
        return False
    far = np.sign(rays.length[endless]) * rays.unit[endless] * np.array([[1e30], [2e30]])
    ((_, high), *_) = rays.curve.over(rays.curve.form.values, 0, rays.origin[endless], np.sort(far, 0))
    return bool((high >= searched.top[0] - searched.tolerance[0]).any())


def _unanchored_pole(rays: Rays, searched: Searched, maximizers: Maximizers) -> Maximum | None:
    """A pole that only the search came upon, such as a zero that a denominator touches without crossing."""
    cells, ray, offset = searched.cells, maximizers.ray[0], maximizers.offset[0]
    place = float(rays.origin[ray] + offset)
    distance = np.abs(rays.origin[cells.ray] + cells.offset - place)[(cells.value == np.inf) & (cells.offset != 0)]
    is_infinite = (distance <= 1e-6 * abs(place)).any()
    if not is_infinite and not (searched.tolerance[0] > 1e-4 and offset and is_pole(rays, ray, offset)):
        return None
    return Maximum(Outcome.POLE, (place,), np.inf, float(distance.max(initial=1e-13 * abs(place))))


def _on_lattice(rays: Rays, maximizers: Maximizers) -> Maximum:
    curve, (first, last) = rays.curve, lattice_ties(rays, maximizers)
    if last[0] - first[0] >= MOST_TIES:
        low, middle, high = curve.position(0, np.array([first[0], (first[0] + last[0]) // 2, last[0]])).tolist()
        if np.isnan(maximizers.plateau[0, 0]):
            return Maximum(Outcome.FOUND, (middle,), error=high - middle)
        return Maximum(Outcome.FOUND, (middle,), plateau=(low, high))
    ties = np.unique([a + i for a, b in zip(first, last, strict=True) for i in range(int(min(b - a + 1, MOST_TIES)))])
    positions = tuple(curve.position(0, ties).tolist())
    return Maximum(Outcome.FOUND, positions, on_boundary=ties[0] in (curve.low[0], curve.high[0]))


def _on_line(rays: Rays, maximizers: Maximizers, cells: Cells) -> Maximum:
    origin, is_level = rays.origin[maximizers.ray], maximizers.plateau[0] == maximizers.plateau[0]
    is_at_origin = np.abs(maximizers.offset) <= 1e-60 * rays.unit[maximizers.ray]
    places = np.where(is_level, maximizers.plateau.mean(0), np.where(is_at_origin, origin, origin + maximizers.offset))
    positions = tuple(places.tolist())
    if is_level[0]:
        low, high = maximizers.plateau[:, 0].tolist()
        return Maximum(Outcome.FOUND, positions, error=8 * EPSILON * max(abs(low), abs(high)), plateau=(low, high))
    ray, offset = maximizers.ray[0], maximizers.offset[0]
    error = _error(rays, take(maximizers, np.zeros(1, int)), places[0]) + EPSILON * abs(places[0])
    if not rays.curve.form.has_bounds and (higher := _higher_by_values(rays, ray, offset, places[0])):
        offset, error = higher
        positions = (float(origin[0] + offset), *positions[1:])
    nearest = np.abs(cells.offset[:, cells.ray == ray]).min()
    if nearest and abs(offset) <= nearest + error and not is_at_origin[0]:
        # Rounding keeps the samples from this origin, and the nearest stands for it.
        positions, error = (float(origin[0]), *positions[1:]), error + abs(offset)
    if _is_at_edge(rays, cells, positions[0], error):
        return Maximum(Outcome.FOUND, positions, error=error, on_boundary=True)
    return Maximum(Outcome.FOUND, positions, error=error, curvature=lambda: _curvature(rays, ray, offset, error))


def _error(rays: Rays, maximizer: Maximizers, place: float) -> float:
    """The distance within which f certainly rises on one side and falls on the other."""
    error = float(np.abs(maximizer.flanks - place).max())
    if error < 1e-60 * rays.unit[maximizer.ray[0]]:
        return 0.0
    if error < 64 * EPSILON * abs(place) or rays.curve.form.cost > 1e5:
        return error
    steps = error * 2.0 ** -np.arange(1, 24)
    (slope,) = rays.at(rays.curve.form.slopes, maximizer.ray, maximizer.offset + _SIDES * steps)
    return float(steps[(-_SIDES * slope > maximizer.noise).all(0)].min(initial=error))


def _higher_by_values(rays: Rays, ray: int, offset: float, place: float) -> tuple[float, float] | None:
    """A slope by differences rounds off a kink that no mark shows. This is the top by values, and its error."""
    program, steps = rays.curve.form.values, abs(place) * 4.0 ** -np.arange(6, 24)
    (values,) = rays.at(program, ray, offset + _SIDES * np.append(0, steps))
    rounding = 64 * EPSILON * (1 + abs(values[0, 0])) + 8 * rays.noise(ray, offset + steps[:3]).min()
    reach, before = 4 * steps[(values[:, 1:] > values[0, 0] + rounding).any(0)].max(initial=0), np.inf
    if not reach:
        return None
    while EPSILON * abs(place) < reach < before / 2:
        offsets = offset + reach * np.linspace(-1, 1, 33)
        values = np.fmax(rays.at(program, ray, offsets)[0], -np.inf)
        offset, tied = offsets[values.argmax()], offsets[values >= values.max() - rounding]
        reach, before = np.abs(tied - offset).max() + reach / 16, reach
    return offset, reach + EPSILON * abs(place)


def _is_at_edge(rays: Rays, cells: Cells, place: float, error: float) -> bool:
    """Whether the range ends at this place, or f is -inf right beside it."""
    reach = 4 * error + 1e-60 * rays.unit.min()
    if min(place - rays.curve.low[0], rays.curve.high[0] - place) <= reach:
        return True
    is_beside = np.abs(rays.origin[cells.ray] - place + cells.offset) <= reach + 1e-13 * abs(place)
    return bool((is_beside & ~(cells.value > -np.inf)).any())


def _curvature(rays: Rays, ray: int, offset: float, error: float) -> float:
    """f'', if the slope just to each side is what that predicts."""
    form, own = rays.curve.form, np.full(3, ray)
    steps = np.array([-1, 0, 1]) * (16 * error + 1e-100 * rays.unit[ray])
    bends = rays.at(form.curvature, own, offset + steps)[0]
    value, slope = rays.at(form.value_and_slope, own, offset + steps)
    is_smooth = np.abs(slope).max() <= 1e-3 * np.sqrt(-bends[1]) + 4 * np.abs(bends * steps).max()
    is_smooth &= np.ptp(bends) < -1e-3 * bends[1] and np.ptp(value) < 1e-3 + np.abs(bends * steps**2).max()
    return float(bends[1]) if is_smooth else np.nan


def _beside_poles(found: Scan, pole_rays: np.ndarray) -> Maximum | None:
    """The search again, without the slopes that lead up to the poles."""
    rays = found.rays
    cells = subdivide(
        rays, found.cells, lambda own, known, upper: ~known.is_monotone & (upper > known.lower(own) + 1e-3)
    ).cells
    is_kept = np.ones(len(cells.ray), bool)
    valleys = []
    for ray in pole_rays:
        step = int(np.sign(rays.length[ray]))
        order = np.arange(len(is_kept))[::step]
        order = order[(cells.ray[order] == ray).argmax() :]
        is_rising = (cells.slope[(1 + step) // 2, order] * step > 0) & (cells.offset[:, order] != 0).all(0)
        stop = is_rising.argmax() + 1 if is_rising.any() else len(order)
        is_kept[order[:stop]] = False
        valleys.append(rays.origin[cells.ray[order[stop - 1]]] + cells.offset[(1 + step) // 2, order[stop - 1]])
    best = _of_cells(rays, take(cells, is_kept))
    return best if best.outcome is Outcome.FOUND and best.positions[0] not in valleys else None
