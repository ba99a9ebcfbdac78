"""One observed number: the statistic's law is the probability of the stretches where it passes a level."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from estcli.method import Method
from estcli.solvers.lrt.axes.base import AT, Axis, Pieces
from estcli.solvers.lrt.axes.choice import build_axis
from estcli.solvers.lrt.axes.domain import Domain
from estcli.solvers.lrt.exact.depth import with_depth
from estcli.solvers.lrt.exact.regions import region_of
from estcli.solvers.lrt.law import Chance, Detector, Law, Split, log_of, nearest_between
from estcli.solvers.lrt.sums.law import area_of
from estcli.solvers.lrt.sums.terms import AxisTerms
from estcli.solvers.lrt.tables import Table, area_between

MOST_RUNS = 10_000
REASON = "One number is observed, so the region is found from roots and its probability is exact."


class AxisLaw(Law):
    def __init__(self, axis: Axis, hypothesis: int, cut: Callable[[float], Pieces]) -> None:
        self.axis, self.hypothesis, self.cut, self.resolution = axis, hypothesis, cut, axis.resolution
        nodes = axis.resolve(axis.pieces, hypothesis)[1]
        pilot_law = Table(nodes.statistic.ravel(), nodes.log_masses.ravel() - math.log(axis.count), 0.0)
        self.centre, self.spread = pilot_law.centre, max(pilot_law.spread, 1e3 * self.resolution)
        self._splits: dict[float, Split] = {}

    def split(self, t: float) -> Split:
        if t not in self._splits:
            pieces = self.cut(t)
            logs = self.axis.log_masses(pieces, self.hypothesis, 3) - self.axis.log_totals[self.hypothesis, 0]
            below, at, above = (Chance.of_log(log, self.axis.accuracy + 2e-14 * abs(log)) for log in logs)
            self._splits[t] = Split(below, at, above, self.has_atom_in(pieces))
        return self._splits[t]

    def log_left_out(self, t: float, side: int) -> float:
        is_beyond = (self.axis.left_out.signed(self.hypothesis, side) > side * t).any()
        return -self.axis.depth if is_beyond else -math.inf

    def has_atom_in(self, cut: Pieces) -> bool:
        return bool(self.axis.is_atom(cut.take(cut.group == AT)).any())

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        pieces = self.axis.pieces
        if not self.axis.is_atom(pieces).any():
            return None
        pieces = self.cut(t)
        return nearest_between(np.unique(self.axis.ends(pieces.take(self.axis.is_atom(pieces)))), t, low, high)


def one_number_detector(
    name: str,
    domain: Domain,
    curves: Callable[[np.ndarray], Sequence[np.ndarray]],
    depths: Sequence[float],
    is_ratio: bool,
    accuracy: float = 0.0,
) -> Detector:
    """`curves(y)` gives the statistic, then the log density under H0, then that under H1 if there is one.

    They are good to `accuracy`, beyond rounding, and are followed down to a density of exp(-depth).
    Curves that are less than exact are taken to be costly.
    """
    read = _remembered(curves) if accuracy and domain.is_discrete else curves

    def build(depths: Sequence[float]) -> Detector:
        return _detector(name, domain, build_axis(lambda y, _: read(y), domain, 1, depths, accuracy, is_ratio))

    return with_depth(build, depths)


def _detector(name: str, domain: Domain, axis: Axis) -> Detector:
    cut = cache(lambda t: axis.cut(axis.pieces, np.array([t])))
    laws = [AxisLaw(axis, h, cut) for h in range(axis.hypothesis_count)]

    def area() -> Chance:
        listed = _listed_area(axis) if domain.is_discrete else None
        return listed or area_of(*([AxisTerms(axis, h, np.ones(1))] for h in range(2)))

    return Detector(
        Method(f"exact {'sums' if domain.is_discrete else 'integrals'} over the region", REASON),
        laws,
        area=area if len(laws) == 2 else None,
        region=lambda t, share: region_of(name, domain, axis, cut(t), share),
    )


def _remembered(curves: Callable[[np.ndarray], Sequence[np.ndarray]]) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    known: dict[float, np.ndarray] = {}

    def read(y: np.ndarray) -> Sequence[np.ndarray]:
        if new := sorted(set(y.tolist()) - known.keys()):
            known.update(zip(new, np.stack(np.broadcast_arrays(*curves(np.array(new))), 1), strict=True))
        curve_count = len(next(iter(known.values())))
        return list(np.reshape([known[value] for value in y.tolist()], (-1, curve_count)).T)

    return read


def _listed_area(axis: Axis) -> Chance | None:
    """The area under a count's ROC, from its values: all of them wherever the statistic's two laws overlap."""
    each = [axis.resolve(axis.pieces, h)[0] for h in range(2)]
    while sum(len(pieces.cell) for pieces in each) < MOST_RUNS:
        nodes = [axis.nodes(pieces, h) for h, pieces in enumerate(each)]
        tables = [Table(own.statistic.ravel(), own.log_masses.ravel(), axis.resolution, axis.accuracy) for own in nodes]
        doubts = []
        for pieces, own, other in zip(each, nodes, tables[::-1], strict=True):
            overlap = np.abs(np.diff(other.mid_rank(axis.ends(pieces))))[:, 0]
            doubts.append(overlap * np.exp(own.log_masses).sum(1) * ~axis.is_exact(pieces))
        if (doubt := sum(own.sum() for own in doubts)) < 1e-9:
            return area_between(*tables).widened(log_of(doubt))
        each = [axis.divide(pieces, np.where(own > 1e-13, 8, 1)) for pieces, own in zip(each, doubts, strict=True)]
    return None
