"""Terms that are each a function of one number, whose transforms are integrals over its pushforward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.detection.laws.sums.terms import Terms
from estcli.detection.laws.sums.tilted import Points, Tilted, TiltedPoints
from estcli.errors import NotConverged
from estcli.numerics.grouped import group_max
from estcli.univariate.panels import ORDER, rule_of
from estcli.univariate.pushforward.base import ABOVE, AT, BELOW, BETWEEN_POINTS, MOST_PIECES, Pieces, Pushforward, Rule

MOST_PHASE = 30.0  # across a panel, that the rule integrates to full precision: J_46(15) is 1e-18
WIDEST_GAP = np.diff(rule_of(ORDER).shares).max()  # between its nodes


class ScalarTerms(Terms):
    """`counts[i]` copies of the pushforward's problem i, under one hypothesis.

    Where the laws stand for others, `origin` is a value that the sum of those can take. A value beyond the
    `limits`, which have a row for each side, counts as infinite.
    """

    def __init__(
        self,
        scalar: Pushforward,
        hypothesis: int,
        counts: np.ndarray,
        origin: float | None = None,
        sign: int = 1,
        limits: np.ndarray | None = None,
    ):
        self.scalar, self.hypothesis, self.counts, self.sign, self.limits = scalar, hypothesis, counts, sign, limits
        self.count, self.origin = float(counts.sum()), origin
        self.resolution, self.accuracy = self.count * scalar.resolution, 8 * math.sqrt(self.count) * scalar.accuracy
        pieces, sides = self._within_limits()
        logs = scalar.log_masses(pieces._replace(group=3 * pieces.group + sides), hypothesis, 3 * scalar.count)[0]
        logs = logs.reshape(-1, 3)
        self.log_totals = logs[:, AT].copy()
        logs -= np.logaddexp.reduce(logs, 1, keepdims=True)
        self.log_minus, self.log_plus = np.logaddexp.reduce(logs[:, ::2] + np.log(counts)[:, None])[::sign]
        lost = np.exp(logs[:, ::2]).sum(1)
        self.log_finite = float(counts @ np.where(lost < 0.5, np.log1p(-lost), logs[:, AT]))
        self.pieces = pieces.take(sides == AT)
        self.centre, self.spread, self.has_atoms = 0.0, 0.0, bool(scalar.is_atom(self.pieces).any())
        if self.log_finite > -math.inf:
            self._locate()

    def _within_limits(self) -> tuple[Pieces, np.ndarray]:
        """The pieces, and whether the statistic on each is -inf (BELOW), finite (AT) or +inf (ABOVE)."""
        scalar, pieces = self.scalar, self.scalar.pieces
        if self.limits is None:
            ends = scalar.ends(pieces)[:, 0]
            return pieces, np.where(np.isfinite(ends), AT, np.where(ends > 0, ABOVE, BELOW))
        upper = scalar.cut(pieces, self.limits[1])
        lower = scalar.cut(upper.take(upper.group != ABOVE), self.limits[0])
        lower = lower._replace(group=np.minimum(lower.group, AT))
        pieces = Pieces.joined([lower, upper.take(upper.group == ABOVE)])
        return pieces._replace(group=scalar.owner[pieces.cell]), pieces.group

    def _locate(self) -> None:
        """The mean and sd, with values so rare that a sum seldom holds one drawn in, so that heavy tails have them."""
        points = self.points(self.scalar.rule(self.pieces, self.hypothesis))
        points = points.take(np.lexsort((points.values, points.law)))
        levels, laws = np.cumsum(np.exp(points.log_masses)), np.arange(self.scalar.count)
        rare = max(0.05 / self.count, 1e-11)
        low, high = (points.values[np.searchsorted(levels, laws + level)][points.law] for level in (rare, 1 - rare))
        bulk = TiltedPoints(points._replace(values=np.clip(points.values, low, high)), 0.0)
        self.centres, self.centre, self.spread = self.sign * bulk.means, bulk.mean, math.sqrt(bulk.variance)

    def points(self, rule: Rule) -> Points:
        law = np.repeat(rule.pieces.group, ORDER)
        log_masses = rule.log_masses.ravel() - self.log_totals[law]
        return Points(self.sign * rule.g.ravel(), log_masses, law, self.counts).take(log_masses > -np.inf)

    @cached_property
    def _highest(self) -> np.ndarray:
        g, log_density = self.scalar.read(self.pieces.cell, self.pieces.ends, [0, 1 + self.hypothesis])
        highest = np.where(log_density.max(1) > -np.inf, (self.sign * g).max(1), -np.inf)
        return group_max(highest, self.pieces.group, self.scalar.count)

    def highest(self) -> float:
        return float(self.counts @ self._highest)

    def log_left_out(self) -> float:
        levels = self._highest + self.scalar.resolution
        return math.log(self.count) + self.scalar.log_left_out(self.hypothesis, self.sign, levels)

    def log_at_highest(self) -> float:
        scalar = self.scalar
        pieces = scalar.cut(self.pieces, self.sign * self._highest)
        pieces = pieces.take((pieces.group == AT) & scalar.is_atom(pieces))
        logs = scalar.log_masses(pieces._replace(group=scalar.owner[pieces.cell]), self.hypothesis, scalar.count)[0]
        return float(self.counts @ (logs - self.log_totals))

    def tilted(self, tilt: float) -> Tilted | None:
        try:
            return _TiltedScalars(self, tilt)
        except NotConverged:
            return None

    def negated(self) -> Terms:
        return ScalarTerms(self.scalar, self.hypothesis, self.counts, self.origin, -self.sign, self.limits)

    def clipped(self, radius: float) -> Terms:
        limits = self.centres + np.array([[-radius], [radius]])
        return ScalarTerms(self.scalar, self.hypothesis, self.counts, self.origin, self.sign, limits)


class _TiltedScalars(TiltedPoints):
    """Quadrature nodes as points, with more of them for higher frequencies."""

    def __init__(self, terms: ScalarTerms, tilt: float) -> None:
        self.terms, self.scalar = terms, terms.scalar
        self.rule = self.scalar.rule(terms.pieces, terms.hypothesis, terms.sign * tilt)
        super().__init__(terms.points(self.rule), tilt)
        self.is_discrete = bool(self.scalar.is_atom(self.rule.pieces).all())
        noises = self.scalar.noises[self.rule.pieces.cell, terms.hypothesis]
        noise = float(np.exp(self._log_tilted(self.rule)).sum(1) @ noises) / self.scalar.count
        self.accuracy = noise * min(terms.count, 8 * math.sqrt(terms.count))

    def _log_tilted(self, rule: Rule) -> np.ndarray:
        law = rule.pieces.group[:, None]
        offsets = self.terms.sign * rule.g - self.means[law]
        return rule.log_masses - self.terms.log_totals[law] + self.tilt * offsets - self.log_scales[law]

    def points_for(self, frequency: float, tolerance: float) -> Points:
        rule, done = self.rule, []
        for _ in range(12):
            # The widest gap between nodes gives the statistic's steepest slope.
            phase = frequency * np.abs(np.diff(rule.g)).max(1) / WIDEST_GAP
            is_final = ~(phase > MOST_PHASE) | self.scalar.is_exact(rule)
            is_open = ~is_final & (self._log_tilted(rule).max(1) > math.log(tolerance) - 6)
            done.append(self.centred(self.terms.points(rule.take(is_final))))
            if not is_open.any():
                return Points(*map(np.concatenate, zip(*done, strict=True)))._replace(counts=self.counts)
            parts = np.ceil(phase[is_open] / MOST_PHASE * 1.15)
            # A large panel is divided in two stages, so that the parts follow the slope.
            parts = np.where(parts > 200, 16, parts).astype(int)
            if parts.sum() > MOST_PIECES:
                break
            rule = self.scalar.divided(rule.take(is_open), parts, self.terms.hypothesis)
        raise NotConverged("The statistic's terms spread too widely to be summed exactly.")

    def log_left_out(self) -> float:
        terms, (law, _, values) = self.terms, self.scalar.left_out
        offsets = self.scalar.least_left_out(terms.hypothesis, terms.sign) - self.means[law]
        logs = values[1 + terms.hypothesis] + self.tilt * offsets - self.log_scales[law]
        return math.log(terms.count) + float(logs.max(initial=-np.inf)) + BETWEEN_POINTS

    def origin(self, bases: np.ndarray) -> float:
        return super().origin(bases) if self.terms.origin is None else self.terms.sign * self.terms.origin

    def gaps(self) -> np.ndarray:
        runs = self.rule.take(~self.scalar.is_exact(self.rule))
        return np.abs(runs.g[:, -1] - runs.g[:, 0]) / np.diff(runs.edges)[:, 0]

    def atoms(self) -> Sequence[TiltedPoints] | None:
        if self.is_discrete:
            return [self]
        rule = self.rule.take(self.scalar.is_atom(self.rule.pieces))
        law = rule.pieces.group
        if not np.bincount(law, minlength=self.scalar.count).all():
            return None
        log_masses = np.logaddexp.reduce(rule.log_masses, 1) - self.terms.log_totals[law]
        return [TiltedPoints(Points(self.terms.sign * rule.g[:, 0], log_masses, law, self.counts), self.tilt)]
