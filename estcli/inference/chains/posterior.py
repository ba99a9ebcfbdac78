"""The posterior of a chain and of any other unknowns: the chain's exact law given those, averaged over theirs.

A quantity with no closed form is averaged over independent draws of whole paths (Frühwirth-Schnatter, 1994).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from statistics import NormalDist

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import flatten
from estcli.graph.expr import Array, Expr
from estcli.graph.program import Program
from estcli.graph.rows import NoTemplate
from estcli.graph.special.normal import LOG_ROOT_TAU, Phi
from estcli.inference.chains.chain import Chain, Law
from estcli.inference.chains.linear import LinearChain
from estcli.inference.integrate.measure import Approximation, Expectation, Measure
from estcli.inference.target import Target, Variable
from estcli.method import Method, joined
from estcli.numerics.precision import EPSILON
from estcli.options import Options

DRAWN_NUMBERS = 1e7  # in all the paths that are drawn
LEAST_DRAWS, MOST_DRAWS = 100, 40_000
MOST_PARTS = 2000  # of a mixture over the other unknowns whose quantiles are solved for
SAME = 1e-13  # two probabilities that differ only by rounding

DRAWN = Method("drawn paths", "A derived quantity has no closed form, so it is averaged over independent exact draws.")


class ChainMeasure(Measure):
    """`of_rest` normalises the target that is left without the chain, for some quantities."""

    def __init__(
        self,
        chain: Chain,
        of_rest: Callable[[Target, Sequence[Expr]], Measure] | None,
        quantities: Sequence[Expr] = (),
        options: Options | None = None,
    ) -> None:
        self.chain, self.options, self.method = chain, options or Options(), chain.method
        self._laws: dict[Expr, Law | None] = {}
        self._values: dict[Expr, np.ndarray] = {}  # the draws of the last quantity
        self.rest: Measure | None = None
        if chain.is_fixed:
            chain.check()
        if of_rest is not None and chain.others:
            asked = [
                x
                for quantity in (*(x.symbol for x in chain.window.unknowns), *quantities)
                for x in self._needs(quantity)
            ]
            asked += [self._among_constants] if chain.window.constants else []
            self.rest = of_rest(chain.marginal, [x for x in asked if x.names])
            self.method = joined("; ", [chain.method, self.rest.method])
            self.notes, self.is_sampled = self.rest.notes, self.rest.is_sampled
        if any(self._is_own(x) and self._law(x) is None for x in quantities):
            self.method = joined("; ", [self.method, DRAWN])

    def _is_own(self, quantity: Expr) -> bool:
        return not quantity.names.isdisjoint(self.chain.window.names)

    def has_closed_form(self, quantity: Expr) -> bool:
        return quantity.names <= self.chain.window.names and (not quantity.names or self._law(quantity) is not None)

    def _law(self, quantity: Expr) -> Law | None:
        if quantity not in self._laws:
            self._laws[quantity] = self.chain.law_of(quantity)
        return self._laws[quantity]

    def _needs(self, quantity: Expr) -> list[Expr]:
        """The formulas of the other unknowns whose means give the quantity's law."""
        if not self._is_own(quantity):
            return [quantity]
        law = self._law(quantity)
        return [] if law is None else [x for x in (law.mean, law.variance, law.chances) if x is not None]

    @cached_property
    def _among_constants(self) -> Expr:
        assert isinstance(self.chain, LinearChain)
        return self.chain.covariance_of_constants()

    def _averaged(self, x: Expr) -> Expectation:
        if x.is_constant:
            return Expectation(x.value, 0.0, 0.0)
        assert self.rest is not None
        return self.rest.expect(x)

    @cached_property
    def _rounding(self) -> float:
        if self.chain.is_fixed or self.rest is None:
            return self.chain.rounding({})
        middle = {x.name: self.rest.quantiles(x.symbol, [0.5]).value[..., 0] for x in self.chain.others}
        return self.chain.rounding(middle)

    def log_total(self) -> Approximation:
        found = self.rest.log_total() if self.rest else Approximation(self.chain.marginal.log_value.value, 0.0)
        rounding = self._rounding * np.sqrt(self.chain.window.count) + 16 * EPSILON * abs(found.value)
        return Approximation(found.value, found.error + rounding + self._of_residuals)

    @property
    def _of_residuals(self) -> float:
        """Readings far from 0 leave each residual with the rounding of their size."""
        if not isinstance(self.chain, LinearChain) or not self.chain.is_fixed:
            return 0.0
        return self.chain.residual_rounding()

    def expect(self, quantity: Expr) -> Expectation:
        if not self._is_own(quantity):
            return self._averaged(quantity)
        law = self._law(quantity)
        if law is None:
            return self._of_draws(quantity)
        mean, error, between, between_error = self._averaged(law.mean)
        within, within_error = self._averaged(law.variance)[:2]
        sd = np.sqrt(np.square(between) + within)
        size = np.abs(mean) + sd
        if law.is_normal and quantity.shape[:1] == (self.chain.window.count,):  # each step has the others' rounding
            size = np.fmax.reduce(size, 0, initial=0, where=size < np.inf)
        sd_error = np.nan_to_num((between * between_error + within_error / 2) / sd) if self.rest else 0.0
        error = np.broadcast_to(error + (self._rounding + law.accuracy) * size, quantity.shape)
        return Expectation(mean, error, np.where(np.isnan(sd), np.inf, sd), sd_error)

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        if not self._is_own(quantity):
            assert self.rest is not None
            return self.rest.quantiles(quantity, probabilities)
        law, levels = self._law(quantity), np.array(probabilities)
        if law is not None and law.values is not None and law.chances is not None and law.values.is_constant:
            return Approximation(_listed_quantiles(law.values.value, self._averaged(law.chances).mean, levels), 0.0)
        if law is not None and law.quantile is not None:
            return Approximation(np.stack([law.quantile(NormalDist().inv_cdf(p)) for p in probabilities], -1), 0.0)
        if law is None or not law.is_normal:
            return self._quantiles_of_draws(quantity, levels)
        if law.mean.names or law.variance.names:
            return self._quantiles_of_mixture(law, levels)
        scores = np.array([NormalDist().inv_cdf(p) for p in probabilities])
        values = np.expand_dims(law.mean.value, -1) + np.sqrt(law.variance.value)[..., None] * scores
        return Approximation(np.where(np.isnan(values), scores * np.inf, values), 0.0)

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """Of unknowns that are no sequences: that of their means given the others, and the mean of theirs."""
        window, size = self.chain.window, sum(x.size for x in quantities)
        laws = [self._law(x) if self._is_own(x) else None for x in quantities]
        means = [x if law is None else law.mean for x, law in zip(quantities, laws, strict=True)]
        matrix, error = np.zeros((size, size)), self._rounding
        (moving,) = np.nonzero(np.concatenate([np.full(x.size, bool(x.names)) for x in means]))
        if self.rest and len(moving):
            matrix[np.ix_(moving, moving)], error = self.rest.covariance([x for x in means if x.names])
        if window.constants:
            places = np.concatenate([window.components.get(x.name, [-1] * x.size) for x in quantities]) - window.moving
            (own,) = np.nonzero(places >= 0)
            matrix[np.ix_(own, own)] += self._averaged(self._among_constants).mean[np.ix_(places[own], places[own])]
        return Approximation(matrix, error)

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        if not self._is_own(unknown.symbol):
            assert self.rest is not None
            return self.rest.probabilities(unknown)
        columns = self.probabilities_by_value(unknown)
        rows = zip(*(x.ravel().tolist() for x in (columns or {}).values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows] if columns else None

    def probabilities_by_value(self, unknown: Variable) -> dict[float, np.ndarray] | None:
        law = self._law(unknown.symbol) if self._is_own(unknown.symbol) else None
        if law is None or law.values is None or law.chances is None:
            return super().probabilities_by_value(unknown) if not self._is_own(unknown.symbol) else None
        values, chances = law.values.value.reshape(-1, law.values.shape[-1])[0], self._averaged(law.chances).mean
        return dict(zip(values.tolist(), np.moveaxis(chances, -1, 0), strict=True))

    def resample(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        others = self.rest.resample(rng, count) if self.rest else {}
        is_one = self.chain.is_fixed
        paths = self.chain.paths(rng, others, count if is_one else 1)
        return others | {name: x[0] if is_one else x[:, 0] for name, x in paths.items()}

    @cached_property
    def _count(self) -> int:
        numbers = self.chain.window.count * self.chain.window.size
        affordable = int(np.clip(DRAWN_NUMBERS // numbers, LEAST_DRAWS, MOST_DRAWS))
        return affordable if self.chain.is_fixed else max(affordable // 10, LEAST_DRAWS)

    def _drawn(self, quantity: Expr) -> np.ndarray:
        """[draw, entry]. The entries of one draw need not go together."""
        if quantity not in self._values:
            self._values = {quantity: self._draw(quantity)}
        return self._values[quantity]

    def _draw(self, quantity: Expr) -> np.ndarray:
        if isinstance(self.chain, LinearChain) and not self.rest:
            with suppress(NoTemplate):
                return self.chain.entries_drawn(quantity, np.random.default_rng(self.options.seed), self._count)
        if self.chain.is_filtered and quantity.shape[:1] == (self.chain.window.count,):
            raise NotConverged("Under `filtered`, an entry of a list may use only a few neighbouring steps.")
        rng, program = np.random.default_rng(self.options.seed), Program(flatten(quantity))
        turns = max(1, round(self._count * self.chain.window.count * self.chain.window.size / DRAWN_NUMBERS))
        return np.concatenate([program(self.resample(rng, -(-self._count // turns)))[0] for _ in range(turns)])

    def _of_draws(self, quantity: Expr) -> Expectation:
        from estcli.inference.montecarlo.draws import UNSEEN, Draws

        values = self._drawn(quantity)
        draws, is_bounded = Draws(values), bool(((values == 0) | (values == 1)).all())
        mean, error, _ = draws.mean(is_bounded=is_bounded)
        variance, spread_error, _ = draws.mean(np.square(values - mean), is_bounded)
        error += UNSEEN / len(values) * np.where(variance > 0, 0, np.maximum(np.abs(mean), 1))
        sd = np.sqrt(np.where(np.isnan(variance), np.inf, variance))
        fields = mean, error, sd, np.nan_to_num(spread_error / 2 / sd)
        return Expectation(*(x.reshape(quantity.shape) for x in fields))

    def _quantiles_of_draws(self, quantity: Expr, levels: np.ndarray) -> Approximation:
        from estcli.inference.montecarlo.draws import STANDARD_ERRORS

        values = self._drawn(quantity)
        margin = STANDARD_ERRORS * np.sqrt(levels * (1 - levels) / len(values))
        shares = np.clip([levels - margin, levels, levels + margin], 0, 1)
        low, found, high = np.moveaxis(np.quantile(values, shares, 0, method="inverted_cdf"), 1, -1)
        shape = (*quantity.shape, len(levels))
        return Approximation(found.reshape(shape), np.maximum(high - found, found - low).reshape(shape))

    def _quantiles_of_mixture(self, law: Law, levels: np.ndarray) -> Approximation:
        """Of the normal laws at draws of the other unknowns. The error is that of their mean cdf, over its slope."""
        from estcli.inference.integrate.level_sets import of_mixtures
        from estcli.inference.montecarlo.draws import STANDARD_ERRORS

        assert self.rest is not None
        count = int(np.clip(DRAWN_NUMBERS / 50 // law.mean.size, LEAST_DRAWS, MOST_PARTS))
        points = self.rest.resample(np.random.default_rng(self.options.seed), count)
        means, variances = (x.T for x in Program(flatten(law.mean), flatten(law.variance))(points))
        sds, weights = np.sqrt(variances), np.full(count, 1 / count)
        found = of_mixtures(means, sds, weights, levels, np.full((len(means), len(levels)), np.nan))
        scores = (found[..., None] - means[:, None]) / sds[:, None]
        slope = (np.exp(-0.5 * scores**2 - LOG_ROOT_TAU) / sds[:, None]) @ weights
        error = STANDARD_ERRORS * Phi.value(scores).std(-1) / np.sqrt(count) / slope
        shape = (*law.mean.shape, len(levels))
        return Approximation(found.reshape(shape), np.nan_to_num(error).reshape(shape))


def _listed_quantiles(values: np.ndarray, chances: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The least values at which the chances along the last axis reach the levels, up to rounding."""
    if (values[..., 1:] < values[..., :-1]).any():
        order = np.argsort(values)
        values, chances = np.take_along_axis(values, order, -1), np.take_along_axis(chances, order, -1)
    running = np.cumsum(chances, -1)[..., :-1]
    return np.take_along_axis(values, np.stack([(running < p - SAME).sum(-1) for p in levels], -1), -1)
