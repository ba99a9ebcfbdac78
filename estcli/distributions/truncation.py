"""A law cut to a range, and normalised again."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Condition, Distribution, of_rows
from estcli.distributions.bounded import Flat, LogUniform, Uniform
from estcli.distributions.entries import aligned
from estcli.distributions.support import ONE, ZERO, Event, Support, greater_end, is_infinite, lesser_end, snapped
from estcli.errors import Invalid
from estcli.graph.arithmetic import absolute, ceil, floor, strict_guard, where, within
from estcli.graph.arrays import filled
from estcli.graph.expr import Array, Expr, Operation, Shape
from estcli.graph.special.logs import log_mix

REJECTION_ROUNDS = 40


class Truncated(Distribution):
    def __init__(self, base: Distribution, low: Expr, high: Expr) -> None:
        self.base, self.low, self.high = base, low, high
        self.log_kept = self._log_kept() if base.is_proper else ZERO

    def _log_kept(self) -> Expr:
        if points := self.few_points():
            return log_mix([ONE] * len(points), [self.base.log_density(y) for y in points])
        return self.base.log_between(self.low, self.high)

    @property
    def support(self) -> Support:
        whole = self.base.support
        low, high = greater_end(whole.low, self.low), lesser_end(whole.high, self.high)
        if whole.step is not None and whole.origin is not None:
            low, high = _inward(low, whole.step, whole.origin, ceil), _inward(high, whole.step, whole.origin, floor)
        values = whole.values and tuple(x for x in whole.values if not ((x < low) + (x > high)).equals(1))
        return whole._replace(low=low, high=high, values=values)

    def conditions(self) -> list[Condition]:
        if is_infinite(self.low) or is_infinite(self.high):
            return super().conditions()
        return [*super().conditions(), Condition(self.high - self.low, not self.base.support.is_discrete)]

    def _renormalized(self, log_value: Expr) -> Expr:
        return strict_guard(log_value - self.log_kept, where(self.log_kept > -np.inf, 1, 0))

    def log_density(self, y: Expr) -> Expr:
        return within(self._renormalized(self.base.log_density(y)), y, self.low, self.high)

    def log_allowed(self, y: Expr) -> Expr:
        return within(self.base.log_allowed(y), y, self.low, self.high)

    def log_probability(self, event: Event) -> Expr:
        return self._renormalized(self.base.log_probability(event.meet(Event(self.low, self.high))))

    def _closed_moments(self) -> tuple[Expr, Expr] | None:
        """These lose some digits far in a tail, so they serve only where integrals would be nested."""
        is_open_above = self.high.equals(np.inf) and self.low.is_constant and np.isfinite(self.low.value).all()
        return self.base.moments_from(self.support.low) if self.names and is_open_above else None

    def mean(self) -> Expr:
        return filled(closed[0], self.shape) if (closed := self._closed_moments()) else super().mean()

    def variance(self) -> Expr:
        return filled(closed[1], self.shape) if (closed := self._closed_moments()) else super().variance()

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        """By rejection while that pays, and by inverting the cdf for the rest."""
        drawn, rows = np.full((count, *shape), np.nan), np.arange(count)
        for _ in range(REJECTION_ROUNDS):
            given, missing = of_rows(self, values, rows), np.isnan(drawn[rows])
            low, high = aligned([self.low, self.high], given, shape)
            tried = self.base.draw(rng, given, len(rows), shape)
            is_kept = missing & (low <= tried) & (tried <= high)
            drawn[rows] = np.where(is_kept, tried, drawn[rows])
            rows = rows[(missing & ~is_kept).reshape(len(rows), -1).any(1)]
            if not len(rows):
                return drawn
            if is_kept.sum() < 0.02 * missing.sum():
                break
        inverted = super().draw(rng, of_rows(self, values, rows), len(rows), shape)
        drawn[rows] = np.where(np.isnan(drawn[rows]), inverted, drawn[rows])
        return drawn


def _inward(end: Expr, step: Expr, origin: Expr, rounded: Operation) -> Expr:
    if is_infinite(end):
        return end
    return origin + step * rounded(snapped((end - origin) / step, (absolute(end) + absolute(origin)) / step))


def truncated(law: Distribution, low: Expr, high: Expr) -> Distribution:
    if low.equals(-np.inf) and high.equals(np.inf):
        return law
    if law.support.atoms:
        raise Invalid("A value that is clipped takes no `support`. Put that on a `latent` variable inside it.")
    cut = Truncated(law, low, high)
    ends = cut.support
    if ends.is_empty or (cut.log_kept.is_constant and not (cut.log_kept.value > -np.inf).all()):
        raise Invalid("The distribution has no probability within this `support`. Check its ends: [low, high].")
    return type(law)(low=ends.low, high=ends.high) if isinstance(law, Flat | Uniform | LogUniform) else cut
