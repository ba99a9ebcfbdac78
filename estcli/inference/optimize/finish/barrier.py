"""The smooth functions whose maxima make the barrier path. For a weight m, that is

    f with its kinks rounded over a width m  +  m (a barrier at each margin)  -  m (a pull towards an anchor).

Its maximum is interior and unique, even where f has a corner, a ridge, or no maximum at all.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.arithmetic import log, log1p, maximum, sqrt, square
from estcli.graph.arrays import concatenate, sum_to
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.program import Program
from estcli.inference.optimize.finish.natural import Natural
from estcli.inference.optimize.problem.kinks import rounded
from estcli.inference.optimize.problem.objective import indicator
from estcli.inference.optimize.problem.surface import Surface


class Barrier:
    """For `f` inside `margins`. A row's parameters are the objective's fixed ones, then `extra`."""

    def __init__(self, natural: Natural, f: Expr, margins: Sequence[Expr], extra: Sequence[Expr] = ()) -> None:
        self.natural, starts, objective, layout = natural, natural.starts, natural.objective, natural.layout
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
        relaxed = natural.pull(smooth - weight * sum(pushes, constant(0)) + indicator([*soft, *others]))
        away = square((concatenate(layout.symbols) - anchor) / reach)
        pull = sum_to(sqrt(1 + square(log(1 + away))) - 1 + log1p(away), ())
        fixed = [*objective.fixed, *extra]
        self.surface = Surface(relaxed - weight * pull, layout, [*fixed, anchor, reach, weight, width])
        self.exact = Surface(natural.pull(f + indicator(margins)), layout, fixed)
        self._margins = Program(natural.pull(concatenate([constant(1), *relative])), over=layout.symbols)

    def margins(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        return self._margins(self.exact.moving.split(x) | self.exact.fixed.split(given))[0]
