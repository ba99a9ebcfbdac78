"""The first look along each ray."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.univariate.forms.curve import Curve
from estcli.univariate.sampling.anchors import Marks, anchor
from estcli.univariate.sampling.cells import Cells, Rays, pairs
from estcli.univariate.sampling.grid import grid_distances
from estcli.univariate.sampling.reach import Samples, Tips, find_reach


class Scan(NamedTuple):
    rays: Rays
    marks: Marks
    cells: Cells
    tips: Tips


def scan(curve: Curve) -> Scan:
    rays, marks = anchor(curve)
    few = marks.thinned(curve)
    distance = grid_distances(rays, few.turns, np.concatenate([few.breaks, few.kinks], 1))
    offset, is_sample = distance * np.sign(rays.length)[:, None], distance == distance
    value, slope = np.full((2, *distance.shape), np.nan)
    value[is_sample], slope[is_sample] = rays.at(curve.form.value_and_slope, is_sample.nonzero()[0], offset[is_sample])
    if not distance.size:
        none = np.zeros((2, 0))
        tips = Tips(rays.owner, none[0], none[0], none[0], none[0] > 0)
        return Scan(rays, marks, Cells(rays.owner, none, none, none), tips)
    is_kept, tips = find_reach(rays, Samples(offset, value, slope))

    # Cells go in the order of the range, so a ray that runs down is read backwards.
    places = np.arange(distance.size).reshape(distance.shape)
    order = np.where(rays.length[:, None] < 0, places[:, ::-1], places).ravel()
    kept = order[(is_kept & is_sample).take(order)]
    places = kept[pairs(kept // distance.shape[1], offset.take(kept))]
    cells = Cells(places[0] // distance.shape[1], offset.take(places), value.take(places), slope.take(places))
    return Scan(rays, marks, cells, tips)
