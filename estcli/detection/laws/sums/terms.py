"""The independent terms of a sum: what every kind offers, and the kind whose laws lie on an axis."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.detection.axes.base import ABOVE, AT, BELOW, BETWEEN_POINTS, MAX_PIECES, POINTS, RULE, Axis, Nodes, Pieces
from estcli.detection.laws.sums.tilted import Points, Tilted, TiltedPoints
from estcli.errors import NotConverged
from estcli.numerics.grouped import group_log_sum, group_max

MOST_PHASE = 22.5  # that the rule integrates to full precision
WIDEST_GAP = np.diff(RULE.shares).max()  # between its nodes


class Terms(ABC):
    """Some terms of a sum. All but the first three fields are of their total, given that it is finite."""

    log_finite: float = 0.0  # the chance that every term is finite
    log_plus: float = -math.inf  # the expected numbers of terms that are +inf and -inf
    log_minus: float = -math.inf
    has_atoms: bool = False
    centre: float
    spread: float
    count: float
    resolution: float
    accuracy: float

    @abstractmethod
    def highest(self) -> float:
        """The greatest value."""

    def log_at_highest(self) -> float:
        return -math.inf

    def log_left_out(self) -> float:
        """A bound on the expected number of terms that lie too deep in the upper tail to be kept."""
        return -math.inf

    @abstractmethod
    def tilted(self, tilt: float) -> Tilted | None:
        """None where the tilted law has no finite total."""

    @abstractmethod
    def negated(self) -> Terms: ...

    def clipped(self, reach: float) -> Terms:
        """The terms, with a value counted as infinite if it is farther than this from its law's centre."""
        return self


def spread_of(terms: Sequence[Terms]) -> float:
    """That of their sum. Where nearly all its mass is one atom, it is a length in keeping with the rounding."""
    spread, resolution = math.hypot(*(own.spread for own in terms)), sum(own.resolution for own in terms)
    return spread if spread > 1e3 * resolution else 1e12 * resolution or 1.0


class AxisTerms(Terms):
    """`counts[i]` copies of the statistic of the axis's law i, under one hypothesis.

    Where the laws stand for others, `origin` is a value that the sum of those can take. A value beyond the
    `limits`, which have a row for each side, counts as infinite.
    """

    def __init__(
        self,
        axis: Axis,
        hypothesis: int,
        counts: np.ndarray,
        origin: float | None = None,
        sign: int = 1,
        limits: np.ndarray | None = None,
    ):
        self.axis, self.hypothesis, self.counts, self.sign, self.limits = axis, hypothesis, counts, sign, limits
        self.count, self.origin = float(counts.sum()), origin
        self.resolution, self.accuracy = self.count * axis.resolution, 8 * math.sqrt(self.count) * axis.accuracy
        pieces, sides = self._within_limits()
        logs = axis.log_masses(pieces._replace(group=3 * pieces.group + sides), hypothesis, 3 * axis.count)
        logs = logs.reshape(-1, 3)
        self.log_totals = logs[:, AT].copy()
        logs -= np.logaddexp.reduce(logs, 1, keepdims=True)
        self.log_minus, self.log_plus = np.logaddexp.reduce(logs[:, ::2] + np.log(counts)[:, None])[::sign]
        lost = np.exp(logs[:, ::2]).sum(1)
        self.log_finite = float(counts @ np.where(lost < 0.5, np.log1p(-lost), logs[:, AT]))
        self.pieces = pieces.take(sides == AT)
        self.centre, self.spread, self.has_atoms = 0.0, 0.0, bool(axis.is_atom(self.pieces).any())
        if self.log_finite > -math.inf:
            self._locate()

    def _within_limits(self) -> tuple[Pieces, np.ndarray]:
        """The pieces, and whether the statistic on each is -inf (BELOW), finite (AT) or +inf (ABOVE)."""
        axis, pieces = self.axis, self.axis.pieces
        if self.limits is None:
            ends = axis.ends(pieces)[:, 0]
            return pieces, np.where(np.isfinite(ends), AT, np.where(ends > 0, ABOVE, BELOW))
        upper = axis.cut(pieces, self.limits[1])
        lower = axis.cut(upper.take(upper.group != ABOVE), self.limits[0])
        lower = lower._replace(group=np.minimum(lower.group, AT))
        pieces = Pieces.joined([lower, upper.take(upper.group == ABOVE)])
        return pieces._replace(group=axis.owner[pieces.cell]), pieces.group

    def _locate(self) -> None:
        """The mean and sd, with values so rare that a sum seldom holds one drawn in, so that heavy tails have them."""
        points = self.points(*self.axis.resolve(self.pieces, self.hypothesis))
        points = points.take(np.lexsort((points.values, points.law)))
        levels, laws = np.cumsum(np.exp(points.log_masses)), np.arange(self.axis.count)
        rare = max(0.05 / self.count, 1e-11)
        low, high = (points.values[np.searchsorted(levels, laws + level)][points.law] for level in (rare, 1 - rare))
        bulk = TiltedPoints(points._replace(values=np.clip(points.values, low, high)), 0.0)
        self.centres, self.centre, self.spread = self.sign * bulk.means, bulk.mean, math.sqrt(bulk.variance)

    def points(self, pieces: Pieces, nodes: Nodes) -> Points:
        law = np.repeat(pieces.group, POINTS)
        log_masses = nodes.log_masses.ravel() - self.log_totals[law]
        return Points(self.sign * nodes.statistic.ravel(), log_masses, law, self.counts).take(log_masses > -np.inf)

    @cached_property
    def _highest(self) -> np.ndarray:
        is_possible = self.axis.nodes(self.pieces, self.hypothesis).log_density.max(1) > -np.inf
        pieces = self.pieces.take(is_possible)
        return group_max((self.sign * self.axis.ends(pieces)).max(1), pieces.group, self.axis.count)

    def highest(self) -> float:
        return float(self.counts @ self._highest)

    def log_left_out(self) -> float:
        levels = self._highest + self.axis.resolution
        return math.log(self.count) + self.axis.log_left_out(self.hypothesis, self.sign, levels)

    def log_at_highest(self) -> float:
        axis = self.axis
        pieces = axis.cut(self.pieces, self.sign * self._highest)
        pieces = pieces.take((pieces.group == AT) & axis.is_atom(pieces))
        logs = axis.log_masses(pieces._replace(group=axis.owner[pieces.cell]), self.hypothesis, axis.count)
        return float(self.counts @ (logs - self.log_totals))

    def tilted(self, tilt: float) -> Tilted | None:
        try:
            return _TiltedAxis(self, tilt)
        except NotConverged:
            return None

    def negated(self) -> Terms:
        return AxisTerms(self.axis, self.hypothesis, self.counts, self.origin, -self.sign, self.limits)

    def clipped(self, reach: float) -> Terms:
        limits = self.centres + np.array([[-reach], [reach]])
        return AxisTerms(self.axis, self.hypothesis, self.counts, self.origin, self.sign, limits)


class _TiltedAxis(TiltedPoints):
    """Quadrature nodes as points, with more of them for higher frequencies."""

    def __init__(self, terms: AxisTerms, tilt: float) -> None:
        self.terms, self.axis = terms, terms.axis
        self.pieces, self.nodes = self.axis.resolve(terms.pieces, terms.hypothesis, terms.sign * tilt)
        super().__init__(terms.points(self.pieces, self.nodes), tilt)
        self.is_discrete = bool(self.axis.is_atom(self.pieces).all())

    def points_for(self, frequency: float, tolerance: float) -> Points:
        pieces, nodes, done = self.pieces, self.nodes, []
        for _ in range(12):
            law = pieces.group[:, None]
            offsets = self.terms.sign * nodes.statistic - self.means[law]
            log_masses = nodes.log_masses - self.terms.log_totals[law] + self.tilt * offsets - self.log_scales[law]
            # The widest gap between nodes gives the statistic's steepest slope.
            phase = frequency * np.abs(np.diff(offsets)).max(1) / WIDEST_GAP
            is_final = ~(phase > MOST_PHASE) | self.axis.is_exact(pieces)
            matters = log_masses.max(1) > math.log(tolerance) - 6
            done.append(self.centred(self.terms.points(pieces.take(is_final), nodes.take(is_final))))
            if not (is_open := matters & ~is_final).any():
                return Points(*map(np.concatenate, zip(*done, strict=True)))._replace(counts=self.counts)
            parts = np.ceil(phase[is_open] / MOST_PHASE * 1.15)
            # A large piece is divided in two stages, so that the parts follow the slope.
            parts = np.where(parts > 200, 16, parts).astype(int)
            if parts.sum() > MAX_PIECES:
                break
            pieces = self.axis.divide(pieces.take(is_open), parts)
            nodes = self.axis.nodes(pieces, self.terms.hypothesis)
        raise NotConverged("The statistic's terms spread too widely to be summed exactly.")

    def log_left_out(self) -> float:
        terms, survey = self.terms, self.axis.survey
        offsets = survey.signed(terms.hypothesis, terms.sign) - self.means[survey.law]
        logs = survey.log_densities[terms.hypothesis] + self.tilt * offsets - self.log_scales[survey.law]
        return math.log(terms.count) + float(logs[survey.is_left_out].max(initial=-np.inf)) + BETWEEN_POINTS

    def origin(self, bases: np.ndarray) -> float:
        return super().origin(bases) if self.terms.origin is None else self.terms.sign * self.terms.origin

    def gaps(self) -> np.ndarray:
        runs = self.pieces.take(~self.axis.is_exact(self.pieces))
        return np.abs(np.diff(self.axis.ends(runs)))[:, 0] / (runs.high - runs.low) if runs.cell.size else np.empty(0)

    def atoms(self) -> Sequence[TiltedPoints] | None:
        if self.is_discrete:
            return [self]
        is_atom = self.axis.is_atom(self.pieces)
        pieces, nodes = self.pieces.take(is_atom), self.nodes.take(is_atom)
        if len(np.unique(pieces.group)) < self.axis.count:
            return None
        cells = np.arange(len(pieces.cell))
        log_masses = group_log_sum(nodes.log_masses.ravel(), np.repeat(cells, POINTS), len(cells))
        log_masses -= self.terms.log_totals[pieces.group]
        values = self.terms.sign * nodes.statistic[:, 0]
        return [TiltedPoints(Points(values, log_masses, pieces.group, self.counts), self.tilt)]
