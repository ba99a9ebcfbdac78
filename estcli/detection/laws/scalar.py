"""One observed number: the statistic's law is the probability of the stretches where it passes a level.

The densities are followed only as far into their tails as a threshold needs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from estcli.detection.laws.base import (
    Chance,
    Detector,
    Law,
    Refined,
    Region,
    Split,
    first_answer,
    log_of,
    nearest_between,
)
from estcli.detection.laws.regions import region_of
from estcli.detection.laws.sums.law import area_of
from estcli.detection.laws.sums.scalar_terms import ScalarTerms
from estcli.detection.laws.tables import Table, area_between, running_log_sums
from estcli.errors import NotConverged
from estcli.method import Method
from estcli.univariate.interpolant import Curves, Domain, Precision, read_curves
from estcli.univariate.pushforward import push_forward
from estcli.univariate.pushforward.base import ABOVE, AT, BELOW, Pieces, Pushforward

GROWTH, DEEPEST = 1e3, 1e18  # of the depth, from one try to the next
MARGIN = 25  # what is left out must be this far below a tail, in log probability
MOST_RUNS = 20_000
REASON = "One number is observed, so the region is found from roots and its probability is exact."


def follow(
    curves: Curves,
    domain: Domain,
    count: int,
    depths: Sequence[float],
    accuracy: float = 0.0,
    is_ratio: bool = True,
    rounding: Curves | None = None,
) -> Pushforward:
    """Down to the first of `depths` that can be reached, or before those, to well past every breakpoint."""
    logs = read_curves(curves, domain.knots(count)[:, 1:-1], np.arange(count)[:, None])[1:]
    past_breakpoints = min(-2 * logs[logs > -np.inf].min(initial=0), DEEPEST)
    if past_breakpoints > depths[0] / 4:
        depths = (depths[0] + past_breakpoints, *depths)
    precisions = [Precision(depth, accuracy, is_ratio) for depth in depths]
    return first_answer(partial(push_forward, curves, domain, count, precision, rounding) for precision in precisions)


def with_depth(build: Callable[[Sequence[float]], Detector], depths: Sequence[float]) -> Detector:
    """`build(depths)` follows the densities down to exp(-depth), for the first of them at which it can.

    It is called again, ever deeper, for a tail that what it left out could change.
    """
    first, deeper = build(depths), cache(lambda depth: build([depth]))

    @cache
    def deep_enough(hypothesis: int, t: float) -> tuple[Split, Detector, bool]:
        detector, depth = first, depths[0]
        split, is_sure = _honest_split(first.laws[hypothesis], t)
        with suppress(NotConverged):
            while not is_sure and depth < DEEPEST:
                depth = min(depth * GROWTH, DEEPEST)
                split, is_sure = _honest_split(deeper(depth).laws[hypothesis], t)
                detector = deeper(depth)
        return split, detector, is_sure

    def split(hypothesis: int, t: float) -> Split:
        return deep_enough(hypothesis, t)[0]

    def region(t: float, share: float) -> Region | None:
        """None where a part of it may lie deeper than the densities could be followed, or than rounding allows."""
        split, detector, is_sure = deep_enough(0, t)
        is_blurred = not (share or split.is_atom) and split.at.log > split.above.log + MARGIN > -math.inf
        return detector.region(t, share) if detector.region and is_sure and not is_blurred else None

    laws = [Refined(law, partial(split, h), law.log_tails) for h, law in enumerate(first.laws)]
    return first._replace(laws=laws, region=first.region and region)


def _honest_split(law: Law, t: float) -> tuple[Split, bool]:
    """The split with what the law left out in its errors, and whether that is negligible."""
    split, below, above = law.split(t), law.log_left_out(t, -1), law.log_left_out(t, 1)
    is_sure = below <= split.says_first().log - MARGIN and above <= split.says_second(1).log - MARGIN
    return split.widened(below, above), is_sure


class ScalarLaw(Law):
    """The greatest of `counts[i]` draws of each problem's statistic. It is below t where every one of them is."""

    def __init__(
        self, scalar: Pushforward, hypothesis: int, counts: np.ndarray, cut: Callable[[float], Pieces]
    ) -> None:
        self.scalar, self.hypothesis, self.counts, self.cut = scalar, hypothesis, counts, cut
        rule = scalar.rule(scalar.pieces, hypothesis)
        pilot = Table(rule.g.ravel(), rule.log_masses.ravel() - math.log(scalar.count), 0.0)
        self.centre, self.spread = pilot.centre, max(pilot.spread, 1e3 * scalar.resolution)
        self.resolution = scalar.resolution

    def split(self, t: float) -> Split:
        scalar, pieces = self.scalar, self.cut(t)
        groups = 3 * scalar.owner[pieces.cell] + pieces.group
        logs, errors = np.reshape(
            scalar.log_masses(pieces._replace(group=groups), self.hypothesis, 3 * scalar.count), (2, -1, 3)
        )
        log_none, log_some = self._none_and_some(logs[:, ABOVE], np.logaddexp(logs[:, BELOW], logs[:, AT]))
        log_none_at, log_some_at = self._none_and_some(logs[:, AT], logs[:, BELOW])
        accuracies = errors.max(0) * (1 + min(self.counts.sum() - 1, -log_none))
        logs = np.array([log_none + log_none_at, log_none + log_some_at, log_some])
        below, at, above = (
            Chance.of_log(log, error + 2e-14 * abs(log)) for log, error in zip(logs, accuracies, strict=True)
        )
        return Split(below, at, above, bool(scalar.is_atom(pieces.take(pieces.group == AT)).any()))

    def log_tails(self, levels: np.ndarray, side: int) -> np.ndarray:
        if self.counts.sum() > 1 or self.scalar.is_lattice:
            return super().log_tails(levels, side)
        rising, places = np.unique(levels, return_inverse=True)
        logs, accuracies = self.scalar.log_masses(self.scalar.binned(rising), self.hypothesis, len(rising) + 1)
        tails, errors = (running_log_sums(terms)[side > 0][1 + places] for terms in (logs, logs + np.log(accuracies)))
        return np.array([tails, np.logaddexp(errors, self.log_left_out(rising[-(side < 0)], side))])

    def _none_and_some(self, log_part: np.ndarray, log_rest: np.ndarray) -> tuple[float, float]:
        """The log chances that none of the terms is in a part, and that some are, given the part or the rest."""
        log_odds = np.where(log_part > -np.inf, log_part - log_rest, -np.inf)
        log_none = -float(self.counts @ np.logaddexp(0, log_odds))
        log_expected = float(np.logaddexp.reduce(np.log(self.counts) + log_odds))
        return log_none, log_expected if log_expected < -40 else log_of(-math.expm1(log_none))

    def log_left_out(self, t: float, side: int) -> float:
        if math.isinf(t):
            return -math.inf
        levels = np.full(self.scalar.count, side * t)
        return self.scalar.log_left_out(self.hypothesis, side, levels) + math.log(self.counts.sum())

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        if not self.scalar.is_atom(self.scalar.pieces).any():
            return None
        pieces = self.cut(t)
        return nearest_between(np.unique(self.scalar.ends(pieces.take(self.scalar.is_atom(pieces)))), t, low, high)


def scalar_laws(scalar: Pushforward, counts: np.ndarray) -> list[ScalarLaw]:
    cut = cache(lambda t: scalar.cut(scalar.pieces, np.full(scalar.count, t)))
    return [ScalarLaw(scalar, h, counts, cut) for h in range(scalar.density_count)]


def one_number_detector(
    name: str,
    domain: Domain,
    curves: Callable[[np.ndarray], Sequence[np.ndarray]],
    depths: Sequence[float],
    is_ratio: bool,
    accuracy: float = 0.0,
    rounding: Curves | None = None,
) -> Detector:
    """`curves(y)` gives the statistic, then the log density under H0, then that under H1 if there is one.

    They are good to `accuracy`, beyond rounding, and are followed down to a density of exp(-depth).
    Curves that are less than exact are taken to be costly.
    """
    read = _remembered(curves) if accuracy and domain.is_discrete else curves
    method = Method(f"exact {'sums' if domain.is_discrete else 'integrals'} over the region", REASON)

    def build(depths: Sequence[float]) -> Detector:
        scalar = follow(lambda y, _: read(y), domain, 1, depths, accuracy, is_ratio, rounding)
        laws = scalar_laws(scalar, np.ones(1))

        def region(t: float, share: float) -> Region:
            return region_of(name, domain, scalar, laws[0].cut(t), share)

        area = partial(_area, scalar, domain.is_discrete) if len(laws) == 2 else None
        return Detector(method, laws, area, region, is_ratio * scalar.log_miss)

    return with_depth(build, depths)


def _remembered(curves: Callable[[np.ndarray], Sequence[np.ndarray]]) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    known: dict[float, np.ndarray] = {}

    def read(y: np.ndarray) -> Sequence[np.ndarray]:
        new = sorted(set(y.tolist()) - known.keys())
        if new:
            known.update(zip(new, np.stack(np.broadcast_arrays(*curves(np.array(new))), 1), strict=True))
        curve_count = len(next(iter(known.values())))
        return list(np.reshape([known[value] for value in y.tolist()], (-1, curve_count)).T)

    return read


def _area(scalar: Pushforward, is_discrete: bool) -> Chance:
    """The area under the ROC. Inversion smooths dense counts over, so it stands only where a listing bears it out."""

    def by_inversion() -> Chance:
        return area_of(*([ScalarTerms(scalar, h, np.ones(1))] for h in range(2)))

    if not is_discrete:
        return by_inversion()
    listed = _listed_area(scalar)
    if listed.error > 1e-8:
        with suppress(NotConverged):
            inverted = by_inversion()
            if inverted.error < listed.error and abs(inverted.value - listed.value) < listed.error + inverted.error:
                return inverted
    return listed


def _listed_area(scalar: Pushforward) -> Chance:
    """From the nodes of pieces that are divided wherever the statistic's two laws overlap, down to single counts.

    A node is ranked wrongly by no more than the other law's mass between its neighbours.
    """
    rules = [scalar.rule(scalar.pieces, h) for h in range(2)]
    while True:
        tables = [Table(rule.g.ravel(), rule.log_masses.ravel(), scalar.resolution, scalar.accuracy) for rule in rules]
        errors = []
        for rule, other in zip(rules, tables[::-1], strict=True):
            overlap = np.abs(np.diff(other.mid_rank(rule.g[:, [0, -1]])))[:, 0]
            errors.append(overlap * np.exp(rule.log_masses).max(1) * ~scalar.is_exact(rule))
        error = sum(of_panels.sum() for of_panels in errors)
        if error > 1e-10:
            rules = [scalar.divided(rules[h], np.where(errors[h] > error / MOST_RUNS, 4, 1), h) for h in range(2)]
        if not error > 1e-10 or sum(len(rule.g) for rule in rules) > MOST_RUNS:
            return area_between(*tables).widened(log_of(error))
