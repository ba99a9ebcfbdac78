"""A measure with one unknown put back, which was summed out in closed form: Rao-Blackwellisation.

Its law given the others is known, so its mean is the mean of its conditional mean, its variance follows by the law of
total variance, and its distribution function is the mean of its conditional one. Its entries are independent.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from estcli.distributions.support import INFINITY, Event
from estcli.errors import NoAnswer, NotConverged
from estcli.graph.arithmetic import exp, less, less_equal
from estcli.graph.arrays import broadcast, stack
from estcli.graph.expr import Array, Expr, constant, reshape
from estcli.graph.matrices import matmul
from estcli.graph.program import evaluate
from estcli.inference.integrate.measure import Approximation, Expectation, Measure
from estcli.inference.marginalize import Labels
from estcli.inference.target import Target, Variable
from estcli.method import Method, joined
from estcli.numerics.quantiles import invert
from estcli.numerics.roots import find_boundaries, find_brackets

SAME = 1e-13  # a difference of two probabilities that is only rounding

BY_ENTRY = Method(
    "exact sum entry by entry", "Given the other unknowns, the entries of a discrete list are independent."
)
PREDICTED = Method(
    "predictions in closed form", "An unknown on which nothing depends has its prior as its law, given the others."
)


class Collapsed(Measure):
    """`rest` is the measure of the other unknowns. A quantity of x gets its own from `normalize_whole`."""

    step: Method
    mean: Expr  # of x, given the rest

    def __init__(self, x: Variable, rest: Measure, normalize_whole: Callable[[Expr], Measure]) -> None:
        self.x, self.rest, self.is_sampled = x, rest, rest.is_sampled
        self._normalize_whole, self._wholes = normalize_whole, dict[Expr, Measure]()

    @abstractmethod
    def _expect(self) -> Expectation: ...

    @abstractmethod
    def _quantiles(self, levels: np.ndarray) -> Approximation: ...

    @abstractmethod
    def _draw(self, rng: np.random.Generator, rest: Mapping[str, Array], count: int) -> Array:
        """Of x, given each draw of the rest."""

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        rest = self.rest.draw(rng, count)
        return rest | {self.x.name: self._draw(rng, rest, count)}

    @property
    def method(self) -> Method:  # type: ignore[override]
        steps = [self.rest.method] if self.step in self.rest.method else [self.step, self.rest.method]
        return joined("; ", [joined(", ", filter(None, steps)), *(whole.method for whole in self._wholes.values())])

    @property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        return list(dict.fromkeys(note for measure in (self.rest, *self._wholes.values()) for note in measure.notes))

    def _measure(self, quantity: Expr) -> Measure:
        if self.x.name not in quantity.names:
            return self.rest
        if quantity not in self._wholes:
            try:
                self._wholes[quantity] = self._normalize_whole(quantity)
            except NoAnswer as failure:  # the total is that of the rest, which is known to be finite
                raise NotConverged(f"The integral over `{self.x.name}` and its parents failed.") from failure
        return self._wholes[quantity]

    def log_total(self) -> Approximation:
        return self.rest.log_total()

    def expect(self, quantity: Expr) -> Expectation:
        return self._expect() if quantity is self.x.symbol else self._measure(quantity).expect(quantity)

    def probability(self, chance: Expr) -> Approximation:
        return self._measure(chance).probability(chance)

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        if quantity is self.x.symbol:
            return self._quantiles(np.array(probabilities))
        return self._measure(quantity).quantiles(quantity, probabilities)

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        return None if unknown is self.x else self.rest.probabilities(unknown)

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """Off the diagonal, only the conditional means covary."""
        x = self.x.symbol
        if any(x.name in quantity.names and quantity is not x for quantity in quantities):
            if len(quantities) > 1:
                raise NotConverged(f"The covariances of several functions of `{x.name}` can't be found together.")
            return self._measure(quantities[0]).covariance(quantities)
        matrix, error = self.rest.covariance([self.mean if quantity is x else quantity for quantity in quantities])
        (places,) = np.nonzero([quantity is x for quantity in quantities for _ in range(quantity.size)])
        if places.size:
            matrix[places, places] = np.square(self._expect().sd).ravel()
        return Approximation(matrix, error)


class Summed(Collapsed):
    """For a list of labels. The means of their conditional probabilities say everything."""

    step = BY_ENTRY

    def __init__(
        self, labels: Labels, normalize: Callable[[Target, Sequence[Expr]], Measure], whole: Callable[[Expr], Measure]
    ) -> None:
        self.values, self._chances, shape = labels.values, labels.chances, labels.variable.shape
        chances = reshape(labels.chances, (len(self.values), labels.variable.symbol.size))
        self.mean = reshape(matmul(constant(self.values), chances), shape)
        super().__init__(labels.variable, normalize(labels.rest, [self.mean]), whole)
        found = (labels.chances.value, 0) if labels.chances.is_constant else self.rest.probability(labels.chances)
        self._table, self._errors = (np.moveaxis(np.broadcast_to(x, labels.chances.shape), 0, -1) for x in found)

    def _draw(self, rng: np.random.Generator, rest: Mapping[str, Array], count: int) -> Array:
        chances = np.broadcast_to(evaluate(self._chances, rest), (count, *self._chances.shape))
        return self.values[(np.cumsum(chances, 1)[:, :-1] < rng.random((count, 1, *self.x.shape))).sum(1)]

    def _expect(self) -> Expectation:
        mean = self._table @ self.values
        gaps = np.abs(self.values - mean[..., None])
        error = (self._errors * gaps).sum(-1) + 1e-15 * np.abs(self.values).max()
        return Expectation(mean, error, np.sqrt((self._table * gaps**2).sum(-1)))

    def _quantiles(self, levels: np.ndarray) -> Approximation:
        places = (np.cumsum(self._table, -1)[..., None] < levels - SAME).sum(-2)
        return Approximation(self.values[places], np.zeros(places.shape))

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        if unknown is not self.x:
            return self.rest.probabilities(unknown)
        return [dict(zip(self.values.tolist(), row, strict=True)) for row in self._table.reshape(-1, len(self.values))]


class Predicted(Collapsed):
    """For an unknown on which nothing depends, such as the next reading."""

    step = PREDICTED

    @staticmethod
    def moments_of(x: Variable) -> list[Expr]:
        """What the rest's measure is made for. The cdf keeps in its integral the parents in which that isn't linear."""
        mean, variance = (broadcast(f(), x.shape) for f in (x.distribution.mean, x.distribution.variance))
        return [mean, variance, exp(x.distribution.log_cdf(constant(np.ones(x.shape))))]

    def __init__(self, x: Variable, moments: Sequence[Expr], rest: Measure, whole: Callable[[Expr], Measure]) -> None:
        self.mean, self.variance, _ = moments
        super().__init__(x, rest, whole)
        self._expectation = cache(self._of_rest)

    def _draw(self, rng: np.random.Generator, rest: Mapping[str, Array], count: int) -> Array:
        return self.x.distribution.draw(rng, rest, count, self.x.shape)

    def _of_rest(self, quantity: Expr) -> Expectation:
        if quantity.is_constant:
            return Expectation(quantity.value, *np.zeros((2, *quantity.shape)))
        return self.rest.expect(quantity)

    def _expect(self) -> Expectation:
        mean, error, between, between_error = self._expectation(self.mean)
        within, within_error = self._expectation(self.variance)[:2] if np.isfinite(between).any() else (np.inf, 0)
        sd = np.sqrt(np.square(between) + within)
        sd_error = np.nan_to_num((between * between_error + within_error / 2) / sd) * self.rest.is_sampled
        return Expectation(mean, error, np.where(np.isfinite(sd), sd, np.inf), sd_error)

    def expect(self, quantity: Expr) -> Expectation:
        chance = conditional_chance(quantity, self.x)
        if chance is None:
            return super().expect(quantity)
        mean, error = self.rest.probability(chance)
        return Expectation(mean, error, np.sqrt(mean * (1 - mean)))

    def _cdf(self, points: np.ndarray) -> Approximation:
        """At points [row, *shape]."""
        law = self.x.distribution
        return self.rest.probability(stack([broadcast(exp(law.log_cdf(constant(t))), self.x.shape) for t in points]))

    @cached_property
    def _typical_parents(self) -> dict[str, np.ndarray]:
        parents = self.x.distribution.symbols()
        means = {name: self.rest.expect(x).mean for name, x in parents.items()}
        is_usable = {name: np.isfinite(mean).all() for name, mean in means.items()}
        return {
            name: means[name] if is_usable[name] else self.rest.quantiles(x, [0.5]).value[..., 0]
            for name, x in parents.items()
        }

    def _quantiles(self, levels: np.ndarray) -> Approximation:
        shape, size, count = self.x.shape, self.x.symbol.size, len(levels)
        shares = np.append(levels, [0.25, 0.75]).reshape(-1, *[1] * len(shape)) * np.ones(shape)
        typical = self.x.distribution.quantile(shares, self._typical_parents, shape).reshape(-1, size).T
        guesses, spreads = (
            np.where(np.isfinite(typical), typical, 1)[:, :count],
            np.fmax(typical[:, -1] - typical[:, -2], 0),
        )

        def cdf(t: np.ndarray, entries: np.ndarray) -> np.ndarray:
            """Trials for different entries share a row."""
            rows = np.tril(entries[:, None] == entries, -1).sum(1)
            points = np.tile(guesses[:, 0], (rows.max() + 1, 1))
            points[rows, entries] = t
            return np.reshape(self._cdf(points.reshape(-1, *shape)).value, points.shape)[rows, entries]

        if self.x.distribution.support.is_discrete:
            wanted = np.tile(levels, size) - SAME

            def excess(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
                return cdf(t, rows // count) - wanted[rows]

            start = guesses.ravel()
            at_start = excess(start, np.arange(start.size))
            steps = np.where(at_start > 0, -1, 1) * np.ceil(spreads.repeat(count) / 4 + 0.5)
            low, high = np.sort(find_brackets(excess, start, steps, value=at_start).ends, 0)
            found = find_boundaries(lambda t, rows: excess(t, rows) > 0, high, low, is_integer=True)[0]
            return Approximation(found.reshape(*shape, count), np.zeros((*shape, count)))
        found = invert(cdf, levels, guesses, spreads)
        nudges = 1e-3 * np.minimum(spreads[:, None], np.abs(found) + (found == 0))
        at, beside = (self._cdf(t.T.reshape(-1, *shape)) for t in (found, found + nudges))
        below, error, above = (np.reshape(x, (count, size)).T for x in (at.value, at.error, beside.value))
        errors = (np.abs(below - levels) + error) * nudges / (above - below)
        return Approximation(found.reshape(*shape, count), errors.reshape(*shape, count))


def conditional_chance(event: Expr, variable: Variable) -> Expr | None:
    """The probability, given its parents, of a comparison of a variable with anything else. Otherwise None."""
    x, law = variable.symbol, variable.distribution
    if event.op not in (less, less_equal) or x not in event.args or event.shape != x.shape:
        return None
    is_below, is_strict = event.args[0] is x, constant(event.op is less)
    bound = event.args[is_below]
    if x.name in bound.names:
        return None
    values = Event(-INFINITY, bound, without_high=is_strict) if is_below else Event(bound, INFINITY, is_strict)
    return broadcast(exp(law.log_probability(values)), x.shape)
