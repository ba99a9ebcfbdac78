"""One observed number: the statistic's law is the probability of the stretches where it passes a level."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from estcli.detection.axes.base import ABOVE, AT, BELOW, Axis, Pieces
from estcli.detection.axes.depth import build_axis, with_depth
from estcli.detection.axes.domain import Domain
from estcli.detection.laws.base import Chance, Detector, Law, Region, Split, log_of, nearest_between
from estcli.detection.laws.regions import region_of
from estcli.detection.laws.sums.law import area_of
from estcli.detection.laws.sums.terms import AxisTerms
from estcli.detection.laws.tables import Table, area_between
from estcli.errors import NotConverged
from estcli.method import Method

MOST_RUNS = 20_000
REASON = "One number is observed, so the region is found from roots and its probability is exact."


class AxisLaw(Law):
    """The greatest of `counts[i]` draws of each of the axis's statistics. It is below t where every one of them is."""

    def __init__(self, axis: Axis, hypothesis: int, counts: np.ndarray, cut: Callable[[float], Pieces]) -> None:
        self.axis, self.hypothesis, self.counts, self.cut = axis, hypothesis, counts, cut
        nodes = axis.resolve(axis.pieces, hypothesis)[1]
        pilot = Table(nodes.statistic.ravel(), nodes.log_masses.ravel() - math.log(axis.count), 0.0)
        self.centre, self.spread = pilot.centre, max(pilot.spread, 1e3 * axis.resolution)
        self.resolution = axis.resolution

    def split(self, t: float) -> Split:
        axis, pieces = self.axis, self.cut(t)
        groups = 3 * axis.owner[pieces.cell] + pieces.group
        logs = axis.log_masses(pieces._replace(group=groups), self.hypothesis, 3 * axis.count).reshape(-1, 3)
        log_none, log_some = self._none_and_some(logs[:, ABOVE], np.logaddexp(logs[:, BELOW], logs[:, AT]))
        log_none_at, log_some_at = self._none_and_some(logs[:, AT], logs[:, BELOW])
        accuracy = axis.accuracy * (1 + min(self.counts.sum() - 1, -log_none))
        logs = np.array([log_none + log_none_at, log_none + log_some_at, log_some])
        below, at, above = (Chance.of_log(log, accuracy + 2e-14 * abs(log)) for log in logs)
        return Split(below, at, above, bool(axis.is_atom(pieces.take(pieces.group == AT)).any()))

    def _none_and_some(self, log_part: np.ndarray, log_rest: np.ndarray) -> tuple[float, float]:
        """The log chances that none of the terms is in a part, and that some are, given the part or the rest."""
        log_odds = np.where(log_part > -np.inf, log_part - log_rest, -np.inf)
        log_none = -float(self.counts @ np.logaddexp(0, log_odds))
        log_expected = float(np.logaddexp.reduce(np.log(self.counts) + log_odds))
        return log_none, log_expected if log_expected < -40 else log_of(-math.expm1(log_none))

    def log_left_out(self, t: float, side: int) -> float:
        if math.isinf(t):
            return -math.inf
        levels = np.full(self.axis.count, side * t)
        return self.axis.log_left_out(self.hypothesis, side, levels) + math.log(self.counts.sum())

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        if not self.axis.is_atom(self.axis.pieces).any():
            return None
        pieces = self.cut(t)
        return nearest_between(np.unique(self.axis.ends(pieces.take(self.axis.is_atom(pieces)))), t, low, high)


def axis_laws(axis: Axis, counts: np.ndarray) -> list[AxisLaw]:
    cut = cache(lambda t: axis.cut(axis.pieces, np.full(axis.count, t)))
    return [AxisLaw(axis, h, counts, cut) for h in range(axis.hypothesis_count)]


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
    method = Method(f"exact {'sums' if domain.is_discrete else 'integrals'} over the region", REASON)

    def build(depths: Sequence[float]) -> Detector:
        axis = build_axis(lambda y, _: read(y), domain, 1, depths, accuracy, is_ratio)
        laws = axis_laws(axis, np.ones(1))

        def region(t: float, share: float) -> Region:
            return region_of(name, domain, axis, laws[0].cut(t), share)

        area = partial(_area, axis, domain.is_discrete) if len(laws) == 2 else None
        return Detector(method, laws, area, region, is_ratio * axis.log_miss)

    return with_depth(build, depths)


def _remembered(curves: Callable[[np.ndarray], Sequence[np.ndarray]]) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    known: dict[float, np.ndarray] = {}

    def read(y: np.ndarray) -> Sequence[np.ndarray]:
        if new := sorted(set(y.tolist()) - known.keys()):
            known.update(zip(new, np.stack(np.broadcast_arrays(*curves(np.array(new))), 1), strict=True))
        curve_count = len(next(iter(known.values())))
        return list(np.reshape([known[value] for value in y.tolist()], (-1, curve_count)).T)

    return read


def _area(axis: Axis, is_discrete: bool) -> Chance:
    """The area under the ROC. Inversion smooths dense counts over, so it stands only where a listing bears it out."""

    def by_inversion() -> Chance:
        return area_of(*([AxisTerms(axis, h, np.ones(1))] for h in range(2)))

    if not is_discrete:
        return by_inversion()
    listed = _listed_area(axis)
    if listed.error > 1e-8:
        with suppress(NotConverged):
            inverted = by_inversion()
            if inverted.error < listed.error and abs(inverted.value - listed.value) < listed.error + inverted.error:
                return inverted
    return listed


def _listed_area(axis: Axis) -> Chance:
    """From the nodes of pieces that are divided wherever the statistic's two laws overlap, down to single counts.

    A node is ranked wrongly by no more than the other law's mass between its neighbours.
    """
    each = [axis.resolve(axis.pieces, h)[0] for h in range(2)]
    while True:
        nodes = [axis.nodes(pieces, h) for h, pieces in enumerate(each)]
        tables = [Table(own.statistic.ravel(), own.log_masses.ravel(), axis.resolution, axis.accuracy) for own in nodes]
        doubts = []
        for pieces, own, other in zip(each, nodes, tables[::-1], strict=True):
            overlap = np.abs(np.diff(other.mid_rank(axis.ends(pieces))))[:, 0]
            doubts.append(overlap * np.exp(own.log_masses).max(1) * ~axis.is_exact(pieces))
        doubt = sum(own.sum() for own in doubts)
        least = doubt / MOST_RUNS
        each = [axis.divide(pieces, np.where(own > least, 4, 1)) for pieces, own in zip(each, doubts, strict=True)]
        if not doubt > 1e-10 or sum(len(pieces.cell) for pieces in each) > MOST_RUNS:
            return area_between(*tables).widened(log_of(doubt))
