"""Finding the marks of each problem, and cutting its range into rays from the ones that matter most."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.univariate.forms.curve import Curve
from estcli.univariate.forms.features import Kind
from estcli.univariate.forms.form import MOST_ANCHORED, MOST_BATCH_TURNS
from estcli.univariate.sampling.cells import Rays
from estcli.univariate.sampling.curved import curved_marks

_NARROW, _MOST_NARROW = 1e-5, 16  # of the marks' extent; and how many such peaks get an origin
_MOST_SAMPLED = 400
_SAMPLING_WORK = 2e7  # plain operations that one problem's marks may take


class Marks(NamedTuple):
    """Where each kind of feature is: a row for each problem, rising, and padded with NaN."""

    breaks: np.ndarray
    kinks: np.ndarray
    turns: np.ndarray

    def thinned(self, curve: Curve) -> Marks:
        """As many as are worth a sample each."""
        most = int(min(max(_SAMPLING_WORK / curve.form.cost, 5), _MOST_SAMPLED)) if curve.is_thorough else 32
        if curve.form.has_bounds:  # each sample then costs a bound too, and the bounds find what lies between
            most = min(most, max(int(_SAMPLING_WORK / 10 / curve.form.cost), 16))
        turns = _spread(self.turns, most if curve.is_thorough else MOST_BATCH_TURNS)
        return Marks(_spread(self.breaks, max(most, MOST_ANCHORED)), _spread(self.kinks, most), turns)


def anchor(curve: Curve) -> tuple[Rays, Marks]:
    """Breaks and finite ends are anchors, and so are the marks at which f is highest."""
    kinds, program = curve.form.affine
    places = [
        _by_problem(curve, x, output.size)
        for x, output in zip(program(curve.shared | curve.own), program.outputs, strict=True)
    ]
    marks = _marks(curve, list(zip(kinds, places, strict=True)))
    rays = _rays(curve, marks.thinned(curve))
    curved = curved_marks(rays, np.concatenate(marks.thinned(curve), 1)) if curve.form.curved[0] else []
    if not curved:
        return rays, marks
    marks = _marks(curve, [*zip(Kind, marks, strict=True), *curved])
    return _rays(curve, marks.thinned(curve)), marks


def _by_problem(curve: Curve, places: Array, size: int) -> np.ndarray:
    rows = places.reshape(-1, size)
    return rows if len(rows) == curve.count else rows.repeat(curve.count, 0)


def _marks(curve: Curve, found: list[tuple[Kind, np.ndarray]]) -> Marks:
    none = np.empty((curve.count, 0))
    groups = ([places for own, places in found if own is kind] for kind in Kind)
    return Marks(*(_distinct(curve, np.concatenate(group, 1)) if group else none for group in groups))


def _distinct(curve: Curve, places: np.ndarray) -> np.ndarray:
    """Those strictly inside the range, each once."""
    return _compact(np.where((places > curve.low[:, None]) & (places < curve.high[:, None]), places, np.nan))


def _compact(places: np.ndarray) -> np.ndarray:
    if places.shape[1] > 1:
        places.sort(1)
        places[:, 1:][places[:, 1:] == places[:, :-1]] = np.nan
        places.sort(1)
    return places[:, (places == places).any(0)]


def _spread(places: np.ndarray, most: int) -> np.ndarray:
    """At most so many of each row, evenly by rank."""
    if places.shape[1] <= most:
        return places
    last = np.maximum((places == places).sum(1, keepdims=True) - 1, 0)
    return _compact(np.take_along_axis(places, np.rint(np.linspace(0, 1, most) * last).astype(int), 1))


def _worth_an_origin(curve: Curve, places: np.ndarray) -> np.ndarray:
    """Offsets keep their digits only near their origin, so origins go to the highest mark and to narrow peaks."""
    if places.shape[1] <= 1:
        return places
    owner, origins = np.arange(curve.count)[:, None], np.rint(places) if curve.is_discrete else places
    is_careful = curve.is_thorough and curve.form.cost < 1e4 and not curve.is_discrete
    step = _NARROW * (np.fmax.reduce(places, 1) - np.fmin.reduce(places, 1))[:, None]
    offsets = np.array([0, -1, 1] if is_careful else [0])[:, None, None] * np.where(step == step, step, 0)
    middle, *sides = curve.at(curve.form.values, owner, origins, offsets)[0]
    rank = np.where(places == places, np.fmax(middle, -1e308), -np.inf)
    best = places[owner, rank.argmax(1)[:, None]]
    if not is_careful:
        return best
    is_narrow = 2 * middle - sides[0] - sides[1] > 1e-2 + 1e-9 * np.abs(middle)
    order = np.argsort(np.where(is_narrow, -rank, np.inf), 1, kind="stable")[:, :_MOST_NARROW]
    return np.concatenate([best, np.where(is_narrow, places, np.nan)[owner, order]], 1)


def _rays(curve: Curve, marks: Marks) -> Rays:
    low, high = curve.low[:, None], curve.high[:, None]
    others = np.concatenate([marks.kinks, marks.turns], 1)
    anchors = np.concatenate([low, high, _spread(marks.breaks, MOST_ANCHORED), _worth_an_origin(curve, others)], 1)
    anchors = np.where(np.isfinite(anchors), np.rint(anchors) if curve.is_discrete else anchors, np.nan) + 0.0
    anchors[np.isnan(anchors).all(1), 0] = 0.0
    anchors[~(curve.low <= curve.high) | (curve.low == np.inf) | (curve.high == -np.inf)] = np.nan
    anchors = _compact(anchors)
    known = np.concatenate([anchors, others], 1)
    extent = np.fmax.reduce(known, 1, initial=-np.inf) - np.fmin.reduce(known, 1, initial=np.inf)

    # Each anchor has a ray down and a ray up, which meet its neighbours' half way.
    gaps = anchors[:, 1:] - anchors[:, :-1]
    halves = np.floor(gaps / 2) if curve.is_discrete else gaps / 2
    lengths = np.empty((*anchors.shape, 2))
    lengths[:, :, 0], lengths[:, :, 1] = low - anchors, high - anchors
    lengths[:, 1:, 0] = halves - gaps
    np.copyto(lengths[:, :-1, 1], halves, where=halves == halves)
    owner, column, side = (np.abs(lengths) > 0).nonzero()
    length = lengths[owner, column, side]
    unit = np.where(np.isinf(length), np.where(extent > 0, extent, 1.0)[owner], np.abs(length))
    return Rays(curve, owner, anchors[owner, column], length, unit)
