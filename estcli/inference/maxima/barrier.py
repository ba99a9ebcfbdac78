"""The smooth functions whose maxima make the barrier path. For a weight m, that is

    f with its kinks rounded over a width m  +  m (a barrier at each margin)  -  m (a pull towards an anchor).

Its maximum is interior and unique, even where f has a corner, a ridge, or no maximum at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from estcli.formula.arithmetic import log, log1p, maximum, sqrt, square
from estcli.formula.arrays import concatenate, sum_to
from estcli.formula.expr import Expr, constant, fresh_variable
from estcli.formula.program import Program
from estcli.inference.maxima.kinks import rounded
from estcli.inference.maxima.objective import indicator
from estcli.inference.maxima.path import Limit, Outcome, Path
from estcli.inference.maxima.starts import Starts
from estcli.inference.maxima.surface import Surface
from estcli.inference.space import Layout


class Chart(Protocol):
    """The coordinates in which a path runs."""

    layout: Layout
    scale: np.ndarray  # of each coordinate
    box: np.ndarray  # their least values, and their greatest

    def pull(self, x: Expr) -> Expr:
        """An expression of the unknowns, as one of the coordinates."""


class Barrier:
    """The paths of `f` inside `margins`. A row's parameters are the objective's fixed ones, then `extra`."""

    def __init__(
        self, starts: Starts, chart: Chart, f: Expr, margins: Sequence[Expr], extra: Sequence[Expr] = ()
    ) -> None:
        objective, layout = starts.objective, chart.layout
        self.scale, self.box = chart.scale, chart.box
        self.draw_count, self.is_concave = objective.draw_count, objective.is_concave
        weight, width = fresh_variable(), fresh_variable()
        anchor, reach = fresh_variable((layout.size,)), fresh_variable((layout.size,))
        moving = [margin for margin in margins if not objective.names.isdisjoint(margin.names)]
        relative = [margin / starts.size_of(margin) for margin in moving]
        smooth, *soft = (rounded(x, objective.names, width, starts.size_of) for x in (f, *relative))
        # Unlike a plain logarithm, this barrier fades with distance, so it pushes nothing to infinity.
        pushes = [
            sum_to(log1p(10 / maximum(margin, 1e-150)), ()) * min(1, layout.size / margin.size) for margin in soft
        ]
        others = [margin for margin in margins if margin not in moving]
        relaxed = chart.pull(smooth - weight * sum(pushes, constant(0)) + indicator([*soft, *others]))
        away = square((concatenate(layout.symbols) - anchor) / reach)
        pull = sum_to(sqrt(1 + square(log(1 + away))) - 1 + log1p(away), ())
        fixed = [*objective.fixed, *extra]
        self.surface = Surface(relaxed - weight * pull, layout, [*fixed, anchor, reach, weight, width])
        self.exact = Surface(chart.pull(f + indicator(margins)), layout, fixed)
        self._margins = Program(chart.pull(concatenate([constant(1), *relative])), over=layout.symbols)

    def follow(self, x: np.ndarray, given: np.ndarray, inward: np.ndarray, anchor: np.ndarray | None = None) -> Limit:
        """From each row of x, which may lie on a boundary: `inward` is a point on the inner side."""
        return self._snapped(Path(self, x, given, inward, x if anchor is None else anchor).followed(), given)

    def margins(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self._margins(self.exact.moving.split(x) | self.exact.fixed.split(given))[0]

    def _snapped(self, limit: Limit, given: np.ndarray) -> Limit:
        """A limit within its error of 0 or of an end is that number."""
        for end in (0.0, *self.box):
            is_there = (np.abs(limit.x - end) <= limit.error) & (limit.outcome == Outcome.ATTAINED)[:, None]
            limit.x[is_there] = np.broadcast_to(end, limit.x.shape)[is_there]
            limit.is_held[is_there] |= np.ndim(end) > 0
        exact = self.exact.value(limit.x, given)
        return limit._replace(value=np.where(np.abs(exact - limit.value) < 1e-7, exact, limit.value))
