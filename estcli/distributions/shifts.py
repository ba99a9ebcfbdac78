"""offset + scale * Z."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Distribution, Energy, column, per_draw, row
from estcli.distributions.entries import aligned
from estcli.distributions.real import Normal
from estcli.distributions.support import LINE, ROUNDING, Event, Support, is_infinite, magnitude, snapped
from estcli.distributions.tables import Exact, Table
from estcli.errors import Invalid
from estcli.graph.analysis.signs import is_nonnegative
from estcli.graph.arithmetic import absolute, equal, strict_guard, where
from estcli.graph.arrays import filled
from estcli.graph.expr import Array, Expr, Shape, constant
from estcli.graph.rewrite.factored import log_of
from estcli.graph.rewrite.identities import squared


class Shifted(Distribution):
    """The scale may have either sign. Where it is 0, a discrete law is the offset, and any other has no density."""

    def __init__(self, base: Distribution, offset: Expr, scale: Expr) -> None:
        self.base, self.offset, self.scale = base, offset, scale
        self.slack = magnitude(offset)
        self.event_shape = base.event_shape

    def _by_sign(self, rising: Expr, falling: Expr) -> Expr:
        return rising if is_nonnegative(self.scale) else where(self.scale >= 0, rising, falling)

    def _moved(self, z: Expr) -> Expr:
        return self._by_sign(z, -z) if is_infinite(z) else self.offset + self.scale * z

    @property
    def support(self) -> Support:
        base = self.base.support
        if base.is_endless:
            low, high = LINE[:2]
        else:
            ends = self._moved(base.low), self._moved(base.high)
            low, high = self._by_sign(*ends), self._by_sign(*ends[::-1])
        if base.step is None or base.origin is None:
            return Support(low, high, values=base.values and tuple(map(self._moved, base.values)))
        return Support(
            low, high, base.step * where(equal(self.scale, 0), 1, _size(self.scale)), self._moved(base.origin)
        )

    def _standardized(self, y: Expr) -> Expr:
        """On a lattice, a value that rounding has moved off its point is put back."""
        if is_infinite(y):
            return self._by_sign(y, -y)
        z, base = (y - self.offset) / self.scale, self.base.support
        if base.step is None or base.origin is None:
            return z
        size = (absolute(y) + self.slack) / (_size(self.scale) * base.step)
        return base.origin + base.step * snapped((z - base.origin) / base.step, size)

    def _unless_flattened(self, log_value: Expr, of_offset: Expr) -> Expr:
        return where(equal(self.scale, 0), per_draw(of_offset, len(self.event_shape)), log_value)

    def log_density(self, y: Expr) -> Expr:
        z, rank = self._standardized(y), len(self.event_shape)
        if self.base.support.is_discrete:
            mass = self.base.log_mass(z)
            return mass if rank else self._unless_flattened(mass, Exact(self.offset).log_density(y))
        log_volume = per_draw(filled(log_of(_size(self.scale)), self.event_shape), rank)
        if self.base.support.is_simplex:
            log_volume *= 1 - 1 / self.event_shape[0]
        inside = self.base.log_density(z) - log_volume
        return inside if rank else strict_guard(inside, _size(self.scale))

    def log_allowed(self, y: Expr) -> Expr:
        allowed = self.base.log_allowed(self._standardized(y))
        return allowed if self.event_shape else self._unless_flattened(allowed, Exact(self.offset).log_density(y))

    def log_probability(self, event: Event) -> Expr:
        def probability(is_rising: bool) -> Expr:
            low, high = ((x if is_rising else -x) if is_infinite(x) else self._standardized(x) for x in event[:2])
            standard = (
                Event(low, high, *event[2:]) if is_rising else Event(high, low, event.without_high, event.without_low)
            )
            return self.base.log_probability(standard)

        if is_nonnegative(self.scale) or is_nonnegative(-self.scale):
            either = probability(is_nonnegative(self.scale))
        else:
            either = self._by_sign(probability(True), probability(False))
        return self._unless_flattened(either, Exact(self.offset).log_probability(event))

    def mean(self) -> Expr:
        return self.offset + self.scale * self.base.mean()

    def variance(self) -> Expr:
        if self.event_shape:
            return self.base.variance() * _outer(self.scale)
        return filled(squared(self.scale) * self.base.variance(), self.shape)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        offset, scale = aligned([self.offset, self.scale], values, shape)
        return offset + scale * self.base.draw(rng, values, count, shape)

    def constellation(self) -> np.ndarray | None:
        points = self.base.constellation()
        return None if points is None or self.names or self.shape else self._moved(constant(points)).value

    def energy(self) -> Energy | None:
        return self._scaled(self.base.energy(), self.scale) if is_nonnegative(self.scale) else None

    def energy_of_square(self) -> Energy | None:
        return self._scaled(self.base.energy_of_square(), squared(self.scale))

    def _scaled(self, form: Energy | None, factor: Expr) -> Energy | None:
        if form is None or not self.offset.equals(0):
            return None
        return Energy(form.df, factor * form.noise, form.signal if form.signal.equals(0) else factor * form.signal)

    def location_scale(self) -> tuple[Expr, Expr, Distribution] | None:
        if self.event_shape:
            return None
        form = self.base.location_scale()
        if form is None:
            return self.offset, self.scale, self.base
        return self.offset + self.scale * form[0], self.scale * form[1], form[2]


def _size(scale: Expr) -> Expr:
    return scale if is_nonnegative(scale) else absolute(scale)


def _outer(scale: Expr) -> Expr:
    """What a covariance is multiplied by."""
    return column(scale) * row(scale) if scale.shape else squared(scale)


def shifted(law: Distribution, offset: Expr, scale: Expr) -> Distribution:
    """The law of offset + scale * Z, within Z's own kind where that is closed under it."""
    if any(x.is_constant and not np.isfinite(x.value).all() for x in (offset, scale)):
        raise Invalid("A distribution can be shifted and scaled only by finite numbers.")
    if offset.equals(0) and scale.equals(1) and not (offset.shape or scale.shape):
        return law
    if scale.equals(0):
        return Exact(filled(filled(offset, scale.shape), law.shape))
    if isinstance(law, Normal):
        spread = {name: x for name, x in law.arguments.items() if name != "mean"}
        spread = spread if scale.equals(1) else {"sd": _size(scale) * law.scale}
        return Normal(mean=filled(offset + scale * law.loc, scale.shape), **spread)
    if law.event_shape and len(scale.shape) < 2:
        from estcli.distributions.vectors import MultivariateNormal

        if isinstance(law, MultivariateNormal):
            return MultivariateNormal(mean=offset + scale * law.loc, cov=_outer(scale) * law.cov)
    if isinstance(law, Table):
        scaled = column(scale) * law.values
        slack = _size(column(scale)) * law.slack + ROUNDING * (column(magnitude(offset)) + absolute(scaled))
        return Table(column(offset) + scaled, law.probabilities, slack)
    return Shifted(law, offset, scale)
