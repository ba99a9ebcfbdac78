"""The greatest of independent terms, as in a search over range cells: it is below t where every term is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from estcli.formula.expr import Expr
from estcli.method import Method
from estcli.model.model import Model
from estcli.solvers.lrt.axes.base import ABOVE, AT, Axis, Pieces
from estcli.solvers.lrt.axes.choice import build_axis
from estcli.solvers.lrt.exact.depth import FALLBACKS, with_depth
from estcli.solvers.lrt.exact.independent import MOST_LAWS
from estcli.solvers.lrt.exact.one_number import AxisLaw
from estcli.solvers.lrt.law import Chance, Detector, Split, log_of
from estcli.solvers.lrt.structure.draws import entries_of

METHOD = Method("exact law of the greatest term", "The terms are independent, so their chances multiply.")


def greatest_detector(models: Sequence[Model], terms: Expr) -> Detector | None:
    draws = entries_of(models, terms)
    if draws is None or len(draws.counts) > 4 * MOST_LAWS:
        return None

    def build(depths: Sequence[float]) -> Detector:
        axis = build_axis(draws.curves(), draws.domain, len(draws.counts), depths, is_ratio=False)
        cut = cache(lambda t: axis.cut(axis.pieces, np.full(axis.count, t)))
        return Detector(METHOD, [_GreatestLaw(axis, h, cut, draws.counts) for h in range(2)])

    return with_depth(build, FALLBACKS)


class _GreatestLaw(AxisLaw):
    def __init__(self, axis: Axis, hypothesis: int, cut: Callable[[float], Pieces], counts: np.ndarray) -> None:
        super().__init__(axis, hypothesis, cut)
        self.counts = counts

    def split(self, t: float) -> Split:
        axis, pieces = self.axis, self.cut(t)
        groups = 3 * axis.owner[pieces.cell] + pieces.group
        logs = axis.log_masses(pieces._replace(group=groups), self.hypothesis, 3 * axis.count).reshape(-1, 3)
        log_none, log_some = self._none_and_some(logs[:, ABOVE], np.logaddexp.reduce(logs[:, :ABOVE], 1))
        log_none_at, log_some_at = self._none_and_some(logs[:, AT], logs[:, 0])
        accuracy = axis.accuracy * (1 + min(self.counts.sum(), -log_none))
        below, at, above = (
            Chance.of_log(log, accuracy) for log in (log_none + log_none_at, log_none + log_some_at, log_some)
        )
        return Split(below, at, above, self.has_atom_in(pieces))

    def log_left_out(self, t: float, side: int) -> float:
        return super().log_left_out(t, side) + math.log(self.counts.sum())

    def _none_and_some(self, log_part: np.ndarray, log_rest: np.ndarray) -> tuple[float, float]:
        """The log chances that none of the terms is in a part, and that some are, given the part or the rest."""
        log_odds = np.where(log_part > -np.inf, log_part - log_rest, -np.inf)
        log_none = -float(self.counts @ np.logaddexp(0, log_odds))
        log_expected = float(np.logaddexp.reduce(np.log(self.counts) + log_odds))
        return log_none, log_expected if log_expected < -40 else log_of(-math.expm1(log_none))
