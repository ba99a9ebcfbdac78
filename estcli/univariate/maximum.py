"""The global maximum of each problem of a batch: where it is and how well that is known, or why there is none."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Expr
from estcli.numerics.grouped import repeats, take
from estcli.numerics.growth import Verdict
from estcli.numerics.precision import EPSILON, SLACK, TINY
from estcli.univariate.batch import FEW, Batch, Listing, by_length, make_density
from estcli.univariate.branch_and_bound import CLOSE, Searched, branch_and_bound
from estcli.univariate.cells import AT_ORIGIN, COSTLY, REMOTE, Cells, Segments
from estcli.univariate.cutoffs import Cutoffs
from estcli.univariate.maximizers import Maximizers, find_maximizers, lattice_ties
from estcli.univariate.partition import scan, subdivide
from estcli.univariate.rounding import TRUSTED
from estcli.univariate.span import Given, Span
from estcli.univariate.tails import false_edges, height_beyond, pole_verdicts

MOST_TIES = 1000  # a longer run of equal values on a lattice is a plateau
_ENDLESS_TIES = 3  # two may be no more than mirror images
_HALVINGS = 2.0 ** -np.arange(1, 50)
_SIDES = np.array([[-1], [1]])
_FAR = 1e30  # in units: beyond any peak that the search has sampled
_TOUCHING = 1e-6  # relative: a double zero is lost in rounding over the root of eps, and this is 60 times that
_BESIDE = 32 * SLACK  # relative: where splitting stops, with a margin
_UNKNOWN_ROUNDING = 1e-12  # relative, of a value whose bound overflows


class Outcome(IntEnum):
    FOUND = 0
    POLE = 1  # f grows without bound at a finite place
    IMPOSSIBLE = 2  # f is -inf or undefined everywhere
    UNBOUNDED = 3  # f grows without bound toward infinity
    NOT_ATTAINED = 4  # f approaches its supremum only at infinity
    NOT_IDENTIFIED = 5  # f is at its maximum on an unbounded interval
    NOT_CONVERGED = 6
    UNDERFLOWS = 7  # f is highest where its formula rounds to 0


class Maxima(NamedTuple):
    """The last axis is over the problems."""

    outcome: np.ndarray
    position: np.ndarray  # the first of any ties, or a plateau's middle. For a limit, the furthest sample toward it
    log_value: np.ndarray  # the supremum, whatever the outcome
    error: np.ndarray
    plateau: np.ndarray  # [2, problem], or NaN
    ties: np.ndarray  # None, or in a thorough search a tuple of several positions
    direction: np.ndarray  # -1 or 1, toward the infinity at which the supremum is approached; else 0
    on_boundary: np.ndarray
    is_complete: np.ndarray  # every value was looked at, or interval bounds show that none is higher
    is_listed: np.ndarray
    origin: np.ndarray  # and the offset from it, which together give a smooth maximum more digits than one double
    offset: np.ndarray


class Maximum(NamedTuple):
    """One problem's row of `Maxima`. Where there is no maximum, `positions` is where the supremum is approached."""

    outcome: Outcome
    positions: tuple[float, ...]  # the ties in order, or a plateau's middle
    log_value: float
    error: float
    plateau: tuple[float, float] | None
    on_boundary: bool
    is_complete: bool
    is_listed: bool
    curvature: Callable[[], float]  # of f at a smooth maximum, and otherwise NaN
    regular: Callable[[], Maximum | None]  # beside poles: the best of the other local maxima


def find_peaks(log_f: Expr, span: Span, given: Given) -> Maxima:
    return maximize_batch(make_density([log_f], span, given))


def find_maximum(log_f: Expr, span: Span, given: Given | None = None) -> Maximum:
    batch = make_density([log_f], span, given or {})
    return _row(batch, maximize_batch(batch))


def maximize_batch(batch: Batch, skips_poles: bool = False) -> Maxima:
    return batch.solve_each(partial(by_length, of_short=_of_listing, of_long=partial(_search, skips_poles=skips_poles)))


def _row(batch: Batch, found: Maxima) -> Maximum:
    def regular() -> Maximum | None:
        best = _row(batch, maximize_batch(batch, skips_poles=True))
        return best if best.outcome is Outcome.FOUND else None

    position = found.direction[0] * np.inf if found.direction[0] else found.position[0]
    low, high = found.plateau[:, 0].tolist()
    return Maximum(
        Outcome(found.outcome[0]),
        found.ties[0] or (float(position),),
        float(found.log_value[0]),
        float(found.error[0]),
        None if np.isnan(low) else (low, high),
        bool(found.on_boundary[0]),
        bool(found.is_complete[0]),
        bool(found.is_listed[0]),
        partial(_curvature, batch, found),
        regular,
    )


def _impossible(count: int) -> Maxima:
    """A table to fill in."""
    position, origin, offset = np.full((3, count), np.nan)
    error, direction = np.zeros((2, count))
    on_boundary, is_listed = np.zeros((2, count), bool)
    outcome, log_value = np.full(count, Outcome.IMPOSSIBLE), np.full(count, -np.inf)
    plateau, ties, is_complete = np.full((2, count), np.nan), np.full(count, None), np.ones(count, bool)
    return Maxima(
        outcome,
        position,
        log_value,
        error,
        plateau,
        ties,
        direction,
        on_boundary,
        is_complete,
        is_listed,
        origin,
        offset,
    )


def _of_listing(listing: Listing) -> Maxima:
    batch, found = listing.batch, _impossible(listing.batch.count)
    every, (top, is_tied), positions = np.arange(batch.count), _listed_ties(listing), listing.positions
    first, counts = is_tied.argmax(1), is_tied.sum(1) * (top > -np.inf)
    found.outcome[:] = np.select([top == -np.inf, top == np.inf], [Outcome.IMPOSSIBLE, Outcome.POLE], Outcome.FOUND)
    found.position[:], found.log_value[:], found.is_listed[:] = positions[every, first], top, True
    if batch.table is None:
        found.on_boundary[:] = (listing.points[every, first] == [batch.low, batch.high]).any(0)
    for row in (counts > 1).nonzero()[0] if batch.is_thorough else ():
        tied = positions[row, is_tied[row]].tolist()
        if batch.table is None and len(tied) > MOST_TIES and is_tied[row, first[row] :][: len(tied)].all():
            found.position[row], found.plateau[:, row] = tied[(len(tied) - 1) // 2], (tied[0], tied[-1])
            found.on_boundary[row] = False
        else:
            found.ties[row] = tuple(tied)
    return found


def _listed_ties(listing: Listing) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's highest value, and which of its points have it, up to rounding."""
    batch, values = listing.batch, listing.values()[0]
    every, best = np.arange(batch.count), values.argmax(1)
    top = values[every, best]
    size = np.where(np.isfinite(top), np.maximum(np.abs(top), 1), 0)
    is_tied = values >= (top - CLOSE * size)[:, None]
    close = ((is_tied.sum(1) > 1) & (size > 0)).nonzero()[0]
    if len(close):
        (noise,) = batch.at(batch.formula.rounding, close, listing.points[close, best[close]], np.zeros(len(close)))
        tolerance = 4 * EPSILON * size[close] + np.where(noise < np.inf, 4 * noise, _UNKNOWN_ROUNDING * size[close])
        is_tied[close] &= values[close] >= (top[close] - tolerance)[:, None]
    return top, is_tied


def _search(batch: Batch, skips_poles: bool) -> Maxima:
    segments, locations, cells, cutoffs = scan(batch)
    verdict, height = height_beyond(segments, cutoffs)
    is_rising, found = verdict == Verdict.INFINITE, _impossible(batch.count)
    valleys = np.zeros(0, complex)
    if skips_poles:
        cells, valleys = _without_poles(segments, cells, cutoffs.segment[is_rising & ~cutoffs.is_outer])
        is_rising &= cutoffs.is_outer
    is_bounded = np.bincount(segments.owner[cutoffs.segment], is_rising, batch.count) == 0
    if is_bounded.any():
        cells = cells if is_bounded.all() else take(cells, is_bounded[segments.owner[cells.segment]])
        searched = branch_and_bound(segments, cells, locations)
        _read_maxima(segments, searched, found)
        is_unknown = _is_cut_short(segments, searched, cutoffs, verdict, height)
        is_unknown |= false_edges(segments, searched.cells, searched.top - 1)
        found.outcome[is_unknown & searched.is_finished] = Outcome.UNDERFLOWS
    if skips_poles:
        found.outcome[np.isin(np.arange(batch.count) + 1j * found.position, valleys)] = Outcome.POLE
    _read_rising(segments, take(cutoffs, is_rising), found)
    return found


def _is_cut_short(
    segments: Segments, searched: Searched, cutoffs: Cutoffs, verdict: np.ndarray, height: np.ndarray
) -> np.ndarray:
    """For each problem, whether f may pass its top beyond a cutoff, other than by levelling off from that top."""
    owner = segments.owner[cutoffs.segment]
    top = searched.top[owner]
    is_top = cutoffs.value >= top - np.maximum(searched.tolerance[owner], TRUSTED * (verdict == Verdict.UNDECIDED))
    is_unknown = np.where(verdict == Verdict.FINITE, ~is_top & (height > top + TRUSTED), is_top)
    # A slope that is falling toward 0 where an overflow stops the samples may as well pass through 0 just beyond.
    is_near = cutoffs.is_outer & (np.abs(cutoffs.offset) < REMOTE * segments.unit[cutoffs.segment])
    is_unknown |= is_top & is_near & (cutoffs.growth > TRUSTED)
    return np.bincount(owner, is_unknown & (verdict != Verdict.INFINITE), len(searched.top)) > 0


def _read_rising(segments: Segments, rising: Cutoffs, found: Maxima) -> None:
    """Poles at origins, and growth toward infinity, which outranks them."""
    batch = segments.batch
    for is_outer, outcome in ((False, Outcome.POLE), (True, Outcome.UNBOUNDED)):
        segment = rising.segment[rising.is_outer == is_outer]
        if not len(segment):
            continue
        places = (segments.length if is_outer else segments.origin)[segment]
        rows, first = np.unique(segments.owner[segment], return_index=True)
        found.outcome[rows], found.position[rows], found.log_value[rows] = outcome, places[first], np.inf
        found.error[rows] = 0 if is_outer else EPSILON * np.abs(places[first])
        found.on_boundary[rows] = (places[first] == [batch.low[rows], batch.high[rows]]).any(0) & (not is_outer)
        found.is_complete[rows] = True
        _list_ties(batch, segments.owner[segment], places, found)


def _list_ties(batch: Batch, owner: np.ndarray, positions: np.ndarray, found: Maxima) -> None:
    for row in np.bincount(owner).nonzero()[0] if batch.is_thorough else ():
        tied = sorted(set(positions[owner == row].tolist()))
        found.ties[row] = tuple(tied) if len(tied) > 1 else None


def _read_maxima(segments: Segments, searched: Searched, found: Maxima) -> None:
    batch, maximizers = segments.batch, find_maximizers(segments, searched)
    found.log_value[:], found.is_complete[:] = searched.top, searched.is_proved
    found.log_value[np.abs(searched.top) < AT_ORIGIN] = 0
    is_endless, is_plateau = maximizers.is_endless.any(0), ~np.isnan(maximizers.plateau[0])

    # An endless plateau outranks an attained maximum, which outranks a limit. Among equals the first is taken.
    rank = np.where(is_endless, np.where(is_plateau, 0, 2), 1)
    order = np.lexsort((rank, maximizers.owner))
    rows, first = np.unique(maximizers.owner[order], return_index=True)
    chosen = order[first]
    found.outcome[rows] = np.array([Outcome.NOT_IDENTIFIED, Outcome.FOUND, Outcome.NOT_ATTAINED])[rank[chosen]]
    place = _place_on_lattice if batch.is_discrete else _place_on_line
    place(segments, searched, maximizers, chosen, found)
    is_limit = (rank == 2) & (found.outcome[maximizers.owner] == Outcome.NOT_ATTAINED)
    found.direction[maximizers.owner[is_limit]] = np.where(maximizers.is_endless[1, is_limit], 1, -1)
    if not batch.is_discrete:
        _find_poles(segments, searched, take(maximizers, chosen[rank[chosen] == 1]), found)
    found.outcome[~searched.is_finished] = Outcome.NOT_CONVERGED
    recurs = _recurs_for_ever(segments, searched, maximizers)
    found.outcome[recurs], found.plateau[:, recurs] = Outcome.NOT_IDENTIFIED, np.nan


def _recurs_for_ever(segments: Segments, searched: Searched, maximizers: Maximizers) -> np.ndarray:
    """Whether a formula that repeats has several ties, and may still be as high far beyond all of them."""
    batch = segments.batch
    has_ties = np.bincount(maximizers.owner, minlength=batch.count) >= _ENDLESS_TIES
    (endless,) = (np.isinf(segments.length) & has_ties[segments.owner]).nonzero()
    if not (len(endless) and batch.formula.is_periodic):
        return np.zeros(batch.count, bool)
    owner = segments.owner[endless]
    far = np.sign(segments.length[endless]) * segments.unit[endless] * _FAR * np.array([[1], [2]])
    _, high = batch.over(batch.formula.values, owner, segments.origin[endless], np.sort(far, 0))[0]
    return np.bincount(owner, high >= (searched.top - searched.tolerance)[owner], batch.count) > 0


def _find_poles(segments: Segments, searched: Searched, best: Maximizers, found: Maxima) -> None:
    """Poles that only the search came upon, such as a zero that a denominator touches without crossing."""
    cells = searched.cells
    edge, cell = ((cells.value == np.inf) & (cells.offset != 0)).nonzero()
    owner, places = segments.owner[cells.segment[cell]], segments.origin[cells.segment[cell]] + cells.offset[edge, cell]
    distance = np.abs(places - found.position[owner])
    is_beside = (distance <= _TOUCHING * np.abs(places)) & (found.outcome[owner] == Outcome.FOUND)
    verdict = np.full(len(found.outcome), Verdict.FINITE)
    noisy = take(best, (searched.tolerance[best.owner] > TRUSTED / 10) & (best.offset != 0))
    if len(noisy.owner):
        verdict[noisy.owner] = pole_verdicts(segments, noisy.segment, noisy.offset)
    verdict[owner[is_beside]] = Verdict.INFINITE
    is_pole = verdict == Verdict.INFINITE
    found.outcome[is_pole], found.log_value[is_pole], found.ties[is_pole] = Outcome.POLE, np.inf, None
    found.error[is_pole], found.plateau[:, is_pole] = (
        np.fmax(found.error, _BESIDE * np.abs(found.position))[is_pole],
        np.nan,
    )
    np.maximum.at(found.error, owner[is_beside], distance[is_beside])


def _place_on_lattice(
    segments: Segments, searched: Searched, maximizers: Maximizers, chosen: np.ndarray, found: Maxima
) -> None:
    batch, (first, last), rows = segments.batch, lattice_ties(segments, maximizers), maximizers.owner[chosen]
    is_endless = maximizers.is_endless[0] | maximizers.is_endless[1]
    is_long = (last - first >= MOST_TIES)[chosen] & ~is_endless[chosen]
    low, middle, high = batch.position(rows, np.array([first, (first + last) // 2, last])[:, chosen])
    is_plateau = ~np.isnan(maximizers.plateau[0, chosen])
    found.position[rows] = np.where(is_long, middle, low)
    found.error[rows] = np.where(is_long & ~is_plateau, high - middle, 0)
    ends = np.where(is_endless[chosen], batch.position(rows, maximizers.plateau[:, chosen]), [low, high])
    found.plateau[:, rows] = np.where(is_plateau & (is_long | is_endless[chosen]), ends, np.nan)
    found.on_boundary[rows] = ~is_long & (first[chosen] == [batch.low[rows], batch.high[rows]]).any(0)
    if batch.is_thorough:
        is_tie = ~is_endless & (np.bincount(rows, is_long, batch.count) == 0)[maximizers.owner]
        source, number = repeats(np.minimum(last - first + 1, MOST_TIES)[is_tie].astype(int))
        owner = maximizers.owner[is_tie][source]
        _list_ties(batch, owner, batch.position(owner, first[is_tie][source] + number), found)


def _place_on_line(
    segments: Segments, searched: Searched, maximizers: Maximizers, chosen: np.ndarray, found: Maxima
) -> None:
    batch, cells = segments.batch, searched.cells
    origin, is_plateau = segments.origin[maximizers.segment], ~np.isnan(maximizers.plateau[0])
    is_at_origin = np.abs(maximizers.offset) <= AT_ORIGIN * segments.unit[maximizers.segment]
    places = np.where(is_plateau, maximizers.plateau.mean(0), origin + np.where(is_at_origin, 0, maximizers.offset))
    rows = maximizers.owner[chosen]
    found.position[rows], found.plateau[:, rows] = places[chosen], maximizers.plateau[:, chosen]
    found.error[rows] = np.nan_to_num(SLACK / 2 * np.abs(maximizers.plateau[:, chosen]).max(0), posinf=0)

    is_attained = ~maximizers.is_endless.any(0)
    chosen = chosen[(is_attained & ~is_plateau)[chosen]]
    best, origin, place = take(maximizers, chosen), origin[chosen], places[chosen]
    rows, offset, error = best.owner, best.offset, _error(segments, best, place) + EPSILON * np.abs(place)
    for i in range(len(rows)) if batch.is_thorough and not batch.formula.has_bounds else ():
        higher = _higher_by_values(segments, best.segment[i], offset[i], place[i])
        if higher is not None:
            offset[i], error[i], place[i] = *higher, origin[i] + higher[0]
    # Where rounding keeps the samples from an origin, the nearest one stands for it.
    is_down = segments.length[best.segment] < 0
    cell = np.searchsorted(cells.segment, best.segment + is_down) - is_down
    nearest = np.abs(cells.offset[is_down.astype(int), cell])
    is_stand_in = (nearest > 0) & (np.abs(offset) <= nearest + error * batch.is_thorough) & ~is_at_origin[chosen]
    places[chosen] = np.where(is_stand_in, origin, place)
    found.position[rows], found.error[rows] = places[chosen], error + np.abs(offset) * is_stand_in
    found.on_boundary[rows] = _is_at_edge(segments, cells, found, best)
    found.origin[rows], found.offset[rows] = origin, offset
    _list_ties(batch, maximizers.owner[is_attained], places[is_attained], found)


def _error(segments: Segments, best: Maximizers, place: np.ndarray) -> np.ndarray:
    """The distance within which f certainly rises on one side and falls on the other."""
    batch, error = segments.batch, np.abs(best.bracket - place).max(0)
    error[error < AT_ORIGIN * segments.unit[best.segment]] = 0
    (rows,) = (error > 4 * SLACK * np.abs(place)).nonzero()
    if len(rows) and batch.is_thorough and batch.formula.cost <= 10 * COSTLY:
        steps = error[rows] * (_HALVINGS if len(rows) <= FEW else _HALVINGS[::8])[:, None]
        offsets = best.offset[rows] + _SIDES[:, :, None] * steps
        (slope,) = segments.at(batch.formula.slopes, best.segment[rows], offsets)
        is_certain = (-_SIDES[:, :, None] * slope > best.noise[rows]).all(0) & (offsets != best.offset[rows]).all(0)
        error[rows] = np.where(is_certain, steps, error[rows]).min(0)
    return error


def _higher_by_values(segments: Segments, segment: int, offset: float, place: float) -> tuple[float, float] | None:
    """A slope by differences rounds off a kink that no breakpoint shows. This is the top by values, and its error."""
    program, steps = segments.batch.formula.values, abs(place) * 4.0 ** -np.arange(6, 24)
    (values,) = segments.at(program, segment, offset + _SIDES * np.append(0, steps))
    rounding = 4 * SLACK * (1 + abs(values[0, 0])) + 8 * segments.rounding(segment, offset + steps[:3]).min()
    radius, before = 4 * steps[(values[:, 1:] > values[0, 0] + rounding).any(0)].max(initial=0), np.inf
    if not radius:
        return None
    while EPSILON * abs(place) < radius < before / 2:
        offsets = offset + radius * np.linspace(-1, 1, 33)
        values = np.fmax(segments.at(program, segment, offsets)[0], -np.inf)
        offset, tied = offsets[values.argmax()], offsets[values >= values.max() - rounding]
        radius, before = np.abs(tied - offset).max() + radius / 16, radius
    return offset, radius + EPSILON * abs(place)


def _is_at_edge(segments: Segments, cells: Cells, found: Maxima, best: Maximizers) -> np.ndarray:
    """Whether the range ends at each maximum, or f is -inf right beside it."""
    batch, radius = segments.batch, 4 * found.error
    radius[best.owner] += AT_ORIGIN * segments.unit[best.segment]
    is_at_edge = np.minimum(found.position - batch.low, batch.high - found.position) <= radius
    edge, cell = (~(cells.value > -np.inf)).nonzero()
    owner = segments.owner[cells.segment[cell]]
    distance = np.abs(segments.origin[cells.segment[cell]] - found.position[owner] + cells.offset[edge, cell])
    is_at_edge[owner[distance <= radius[owner] + _BESIDE * np.abs(found.position[owner])]] = True
    return is_at_edge[best.owner]


def _curvature(batch: Batch, found: Maxima) -> float:
    """f'' at the first problem's maximum, if the slope just to each side is what that predicts."""
    if np.isnan(found.offset[0]) or found.on_boundary[0] or found.outcome[0] != Outcome.FOUND:
        return np.nan
    steps = np.array([-1, 0, 1]) * (16 * found.error[0] + TINY**0.5)
    place = 0, found.origin[0], found.offset[0] + steps
    (bends,), (value, slope) = (
        batch.at(batch.formula.curvature, *place),
        batch.at(batch.formula.value_and_slope, *place),
    )
    is_smooth = np.abs(slope).max() <= TRUSTED * np.sqrt(-bends[1]) + 4 * np.abs(bends * steps).max()
    is_smooth &= np.ptp(bends) < -TRUSTED * bends[1] and np.ptp(value) < TRUSTED + np.abs(bends * steps**2).max()
    return float(bends[1]) if is_smooth else np.nan


def _without_poles(segments: Segments, cells: Cells, poles: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The cells without the slopes that lead up to these segments' origins, and their feet, as problem + i place."""
    cells = subdivide(
        segments, cells, lambda part, known, upper: ~known.is_monotone & (upper > known.lower(part) + TRUSTED)
    ).cells
    owner, is_kept, valleys = segments.owner[cells.segment], np.ones(len(cells.segment), bool), []
    for segment in poles:
        step = int(np.sign(segments.length[segment]))
        order = (owner == segments.owner[segment]).nonzero()[0][::step]
        order = order[(cells.segment[order] == segment).argmax() :]
        is_rising = (cells.slope[(1 + step) // 2, order] * step > 0) & (cells.offset[:, order] != 0).all(0)
        stop = is_rising.argmax() + 1 if is_rising.any() else len(order)
        is_kept[order[:stop]] = False
        foot = order[stop - 1]
        valleys.append(owner[foot] + 1j * (segments.origin[cells.segment[foot]] + cells.offset[(1 + step) // 2, foot]))
    return take(cells, is_kept), np.array(valleys, complex)
