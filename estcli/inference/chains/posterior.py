"""The posterior of a chain and of any other unknowns: the chain's exact law given those, averaged over theirs.

A quantity with no closed form is averaged over independent draws of whole paths (Frühwirth-Schnatter, 1994).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import concatenate, flatten
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.matrices import matmul, transpose
from estcli.graph.program import Program
from estcli.graph.rows import NoTemplate
from estcli.inference.chains import chain_in
from estcli.inference.chains.chain import Chain
from estcli.inference.chains.linear import LinearChain
from estcli.inference.integrate.measure import Approximation, Each, Expectation, Measure
from estcli.inference.target import Target, Variable
from estcli.method import Method, joined
from estcli.numerics.precision import EPSILON
from estcli.options import Options

if TYPE_CHECKING:
    from estcli.inference.chains.averaging import Statistic
    from estcli.inference.integrate.weighted import Weighted

AVERAGED_NUMBERS = 1e7  # in a list at all the values of the other unknowns
MIXED_NUMBERS = 1e6  # the same for quantiles, each of which takes some twenty normal cdfs
DRAWN_NUMBERS = 1e7  # in all the paths that are drawn
LEAST_DRAWS, MOST_DRAWS = 100, 40_000
UNSETTLED = 0.3  # the relative error of a variance, past which it may be one that doesn't exist
SAME = 1e-13  # two probabilities that differ only by rounding

DRAWN = Method("drawn paths", "A derived quantity has no closed form, so it is averaged over independent exact draws.")


class ChainMeasure(Measure):
    """The target that is left without the chain goes to `normalize`, and to `on_points` if the chain is asked about."""

    def __init__(
        self,
        chain: Chain,
        quantities: Sequence[Expr] = (),
        options: Options | None = None,
        normalize: Callable[[Target, Sequence[Expr]], Measure] | None = None,
        on_points: Callable[[Target, Sequence[Expr]], Weighted] | None = None,
    ) -> None:
        self.chain, self.options, self.method = chain, options or Options(), chain.method
        self._on_points, self._law = on_points, cache(chain.law_of)
        self._values: dict[Expr, np.ndarray] = {}  # the draws of the last quantity
        self._chances = cache(self._mean_chances)
        self.rest: Measure | None = None
        if chain.is_fixed:
            chain.check()
        if normalize is not None and chain.others:
            self.rest = normalize(chain.marginal, [x for x in quantities if x.names and not self._is_own(x)])
            self.method = joined("; ", [chain.method, self.rest.method])
            self.notes, self.is_sampled = self.rest.notes, self.rest.is_sampled
        if any(self._is_own(x) and self._law(x) is None for x in quantities):
            self.method = joined("; ", [self.method, DRAWN])

    def _is_own(self, quantity: Expr) -> bool:
        return not quantity.names.isdisjoint(self.chain.window.names)

    def has_closed_form(self, quantity: Expr) -> bool:
        return quantity.names <= self.chain.window.names and (not quantity.names or self._law(quantity) is not None)

    @cached_property
    def _weighted(self) -> Weighted:
        from estcli.inference.integrate.weighted import Weighted

        assert self._on_points is not None
        return self.rest if isinstance(self.rest, Weighted) else self._on_points(self.chain.marginal, ())

    def _averaged(self, lists: Sequence[Expr], statistic: Statistic, most: float = AVERAGED_NUMBERS) -> Approximation:
        if all(x.is_constant for x in lists):
            found = statistic(np.ones(1), *(x.value[None] for x in lists))
            return Approximation(found, np.broadcast_to(0.0, found.shape))
        from estcli.inference.chains.averaging import averaged

        return averaged(self._weighted, lists, statistic, most, self.options.seed)

    @cached_property
    def _rounding(self) -> float:
        if self.chain.is_fixed or self.rest is None:
            return self.chain.rounding({})
        return self.chain.rounding({x.name: _middle(self.rest, x) for x in self.chain.others})

    def log_total(self) -> Approximation:
        found = self.rest.log_total() if self.rest else Approximation(self.chain.marginal.log_value.value, 0.0)
        rounding = self._rounding * np.sqrt(self.chain.window.count) + 16 * EPSILON * abs(found.value)
        if isinstance(self.chain, LinearChain) and self.chain.is_fixed:
            rounding += self.chain.residual_rounding()
        return Approximation(found.value, found.error + rounding)

    def expect(self, quantity: Expr) -> Expectation:
        if quantity.is_constant:
            return Expectation(quantity.value, 0.0, 0.0)
        if self.rest is not None and not self._is_own(quantity):
            return self.rest.expect(quantity)
        law = self._law(quantity)
        if law is None:
            return self._of_draws(quantity)
        error: Array = 0.0
        if law.mean.is_constant and law.variance.is_constant:
            mean, variance, variance_error = law.mean.value, law.variance.value, None
        else:
            (mean, variance), (error, variance_error) = self._averaged([law.mean, law.variance], _total_moments)
            if np.any(variance_error > UNSETTLED * variance):
                raise NotConverged("Its variance didn't settle over the chain's parameters, and may be infinite.")
        sd = np.sqrt(variance)
        size = np.abs(mean) + sd
        if law.is_normal and quantity.shape[:1] == (self.chain.window.count,):  # each step has the others' rounding
            size = np.fmax.reduce(size, 0, initial=0, where=size < np.inf)
        sd_error = 0.0 if variance_error is None else np.sqrt(variance + variance_error) - sd
        error = np.broadcast_to(error + (self._rounding + law.accuracy) * size, quantity.shape)
        return Expectation(mean, error, np.where(np.isnan(sd), np.inf, sd), sd_error)

    def _mean_chances(self, chances: Expr) -> np.ndarray:
        return chances.value if chances.is_constant else self._averaged([chances], _mean).value

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        if self.rest is not None and not self._is_own(quantity):
            return self.rest.quantiles(quantity, probabilities)
        law, levels = self._law(quantity), np.array(probabilities)
        if law is not None and law.values is not None and law.chances is not None and law.values.is_constant:
            return Approximation(_listed_quantiles(law.values.value, self._chances(law.chances), levels), 0.0)
        scores = np.array([NormalDist().inv_cdf(p) for p in probabilities])
        if law is not None and law.quantile is not None:
            return Approximation(np.stack([law.quantile(score) for score in scores], -1), 0.0)
        if law is None or not law.is_normal:
            return self._quantiles_of_draws(quantity, levels)
        if law.mean.names or law.variance.names:
            return self._averaged([law.mean, law.variance], partial(_mixture_quantiles, levels), MIXED_NUMBERS)
        values = np.expand_dims(law.mean.value, -1) + np.sqrt(law.variance.value)[..., None] * scores
        return Approximation(np.where(np.isnan(values), scores * np.inf, values), 0.0)

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """Of unknowns that are no sequences: that of their means given the others, and the mean of theirs."""
        if self.rest is not None and not any(map(self._is_own, quantities)):
            return self.rest.covariance(quantities)
        assert isinstance(self.chain, LinearChain)
        window, laws = self.chain.window, [self._law(x) if self._is_own(x) else None for x in quantities]
        means = concatenate([x if law is None else law.mean for x, law in zip(quantities, laws, strict=True)])
        places = np.concatenate([window.components.get(x.name, [-1] * x.size) for x in quantities])
        picking = constant(places[:, None] == np.arange(window.moving, window.size))
        within = matmul(matmul(picking, self.chain.covariance_of_constants()), transpose(picking))
        matrix, errors = self._averaged([means, within], _total_covariance)
        scales = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
        return Approximation(matrix, self._rounding + np.max(errors / scales, initial=0, where=scales > 0))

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
        values, chances = law.values.value.reshape(-1, law.values.shape[-1])[0], self._chances(law.chances)
        return dict(zip(values.tolist(), np.moveaxis(chances, -1, 0), strict=True))

    def resample(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self._with_paths(rng, self._weighted.resample(rng, count) if self.rest else {}, count)

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self._with_paths(rng, self.rest.draw(rng, count) if self.rest else {}, count)

    def _with_paths(self, rng: np.random.Generator, others: dict[str, Array], count: int) -> dict[str, Array]:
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


def normalize_each_chain(target: Target, data: Mapping[str, Array], quantities: Sequence[Expr]) -> Each | None:
    """For a batch of data sets, if the chain holds all the unknowns, and each mean has a closed form."""
    chain = chain_in(target)
    if chain is None or chain.others:
        return None
    means = [law.mean for law in map(chain.law_of, quantities) if law is not None]
    if len(means) < len(quantities):
        return None
    log_total, *found = Program(chain.marginal.log_value, *means)(data)
    return Each(log_total, found)


def _middle(measure: Measure, x: Variable) -> Array:
    """The mean where that is a value of x, since a median takes far longer."""
    mean = measure.expect(x.symbol).mean
    if x.distribution.support.is_discrete or not np.isfinite(mean).all():
        return measure.quantiles(x.symbol, [0.5]).value[..., 0]
    return mean


def _mean(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.tensordot(weights, values, 1)


def _total_moments(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The law of total variance."""
    mean = _mean(weights, means)
    return np.stack([mean, _mean(weights, variances + np.square(means - mean))])


def _total_covariance(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    deviations = means - weights @ means
    return deviations.T * weights @ deviations + _mean(weights, covariances)


def _mixture_quantiles(levels: np.ndarray, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Of normal laws, starting from those of the one with the same moments."""
    from estcli.inference.integrate.level_sets import of_mixtures

    rows = [x.reshape(len(weights), -1) for x in (means, variances)]
    mean, variance = _total_moments(weights, *rows)[..., None]
    guess = mean + np.sqrt(variance) * [NormalDist().inv_cdf(p) for p in levels]
    return of_mixtures(rows[0].T, np.sqrt(rows[1]).T, weights, levels, guess).reshape(*means.shape[1:], -1)


def _listed_quantiles(values: np.ndarray, chances: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The least values at which the chances along the last axis reach the levels, up to rounding."""
    if (values[..., 1:] < values[..., :-1]).any():
        order = np.argsort(values)
        values, chances = np.take_along_axis(values, order, -1), np.take_along_axis(chances, order, -1)
    running = np.cumsum(chances, -1)[..., :-1]
    return np.take_along_axis(values, np.stack([(running < p - SAME).sum(-1) for p in levels], -1), -1)
