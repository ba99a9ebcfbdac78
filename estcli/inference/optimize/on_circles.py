"""Maxima of unknowns whose range wraps. Its ends are then no boundary, and an interval may pass them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from estcli.graph.arrays import concatenate, part
from estcli.graph.expr import Expr
from estcli.graph.structure import entry
from estcli.inference.circular import WHOLE_TURNS, Cut, circles_of, on_lines
from estcli.inference.optimize.maxima import ERRORS_APART, Maxima
from estcli.inference.target import Target


def maximize_circular(target: Target, maximize: Callable[[Target], Maxima]) -> Maxima:
    """The written ranges are searched first. A maximum at their ends, and any interval, need another cut."""
    circles, found = circles_of(target.unknowns), maximize(on_lines(target))
    if found.plateau is not None:
        return found
    ties = {name: np.array([point[name] for point in found.points]) for name in circles}
    centres = {name: _clear_of_cut(ties[name], circle.period) for name, circle in circles.items()}
    cut = Cut(replace(target, start=found.points[0]), centres)
    again = cache(lambda: maximize(cut.target))
    slack = {name: ERRORS_APART * found.error[name] + WHOLE_TURNS * circle.period for name, circle in circles.items()}
    if any(np.any(np.abs(ties[name] - x.middle) + slack[name] >= x.period / 2) for name, x in circles.items()):
        found = again()._replace(points=[cut.in_range(point, slack) for point in again().points])

    def extent(quantities: Expr, depth: float) -> np.ndarray:
        size, extent_when_cut = sum(x.symbol.size for x in target.unknowns), again().extent
        assert extent_when_cut is not None
        derived = [cut.of_quantity(entry(quantities, i)) for i in range(size, quantities.size)]
        return extent_when_cut(concatenate([part(quantities, 0, (size,)), *derived]), depth)

    return found._replace(extent=extent)


def _clear_of_cut(ties: np.ndarray, period: np.ndarray) -> np.ndarray:
    """The centre of the turn that holds the first of these values, and whose ends lie in the widest gap among them."""
    offsets = np.sort(np.concatenate([(ties - ties[0]) % period, period[None]]), 0)
    widest = np.diff(offsets, axis=0).argmax(0)[None]
    before, after = (np.take_along_axis(offsets, widest + i, 0)[0] for i in (0, 1))
    return np.asarray(ties[0] + (before + after - period) / 2)
