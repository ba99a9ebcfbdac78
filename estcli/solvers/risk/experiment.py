"""What is averaged: each estimator's error and its square, over data drawn at a true value or from the prior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.errors import Invalid, Location
from estcli.graph.budget import budget
from estcli.graph.expr import Array, Expr, constant, fresh_variable, variable
from estcli.graph.program import Program
from estcli.inference.integrate.choice import normalize_each
from estcli.inference.space import Layout
from estcli.method import Method
from estcli.model.model import Model
from estcli.numerics.adaptive import finite
from estcli.options import Options
from estcli.solvers.risk.estimators import Data, Estimator, PosteriorMean

PILOT_NUMBERS = 100_000
PILOT_STEP, MAX_PILOT_WORK = 200, 2e9  # where draws are costly, a pilot this many times smaller must do
NEGLIGIBLE = 1e-9  # a probability of failing that changes no digit
EXACT_TOLERANCE = 1e-10  # of the posteriors behind an exact risk


class Averages(NamedTuple):
    """An entry for each entry of each quantity of each estimator. `mse` is NaN where it wasn't reached."""

    bias: np.ndarray
    mse: np.ndarray
    error: np.ndarray  # of mse
    failing: np.ndarray  # the probability that there is no estimate
    method: Method
    notes: tuple[str, ...] = ()


def draw_data(
    model: Model, at: Mapping[str, np.ndarray] | None, rng: np.random.Generator, count: int, location: Location | None
) -> tuple[Data, Data]:
    """Data sets, and all the variables behind them."""
    values = model.simulate(rng, count, at)
    data = {y.name: values[y.name] for y in model.observed}
    if illegal := [name for name, own in data.items() if np.isnan(own).any()]:
        raise Invalid(f"At these true values a parameter of `{illegal[0]}` is illegal.", location)
    return data, values


class Experiment:
    def __init__(
        self,
        model: Model,
        at: Mapping[str, np.ndarray] | None,
        quantities: Mapping[str, Expr],
        estimators: Mapping[str, Estimator],
        options: Options,
        location: Location | None,
    ) -> None:
        self.model, self.at, self.estimators, self.options, self.location = model, at, estimators, options, location
        self.quantities = list(quantities.values())
        self.layout = Layout([variable(name, x.shape) for name, x in quantities.items()])
        self.observed = Layout([y.symbol for y in model.observed])
        places = self.layout.split(np.arange(self.layout.size))
        self.columns = np.concatenate([places[name].ravel() for own in estimators.values() for name in own.quantities])
        self.known_mse = self.per_column([own.bayes_mse if at is None else np.nan for own in estimators.values()])
        self._truth = Program(*self.quantities, over=[x.symbol for x in model.unknowns])

    def draw(self, rng: np.random.Generator, count: int) -> Data:
        return draw_data(self.model, self.at, rng, count, self.location)[0]

    def quantities_at(self, values: Data) -> np.ndarray:
        return self.layout.join(self._truth(values))

    def per_column(self, values: Sequence[Array]) -> np.ndarray:
        """From a value, or one for each entry, for each estimator."""
        sizes = (own.layout.size for own in self.estimators.values())
        return np.concatenate([np.broadcast_to(x, size) for x, size in zip(values, sizes, strict=True)])

    def estimates(self, data: Data, tolerance: float | None = None, without: Sequence[Estimator] = ()) -> np.ndarray:
        """A row for each data set. It is 0 in the columns of the estimators that are left out."""
        count = len(next(iter(data.values())))
        found = {
            own: own(data, tolerance) if count and own not in without else np.zeros((count, own.layout.size))
            for own in dict.fromkeys(self.estimators.values())
        }
        return np.hstack([found[own] for own in self.estimators.values()])

    def losses(self, errors: np.ndarray) -> np.ndarray:
        """Columns with the means of these errors, and then of their squares. One that is missing counts as 0.

        Over the prior, the posterior mean's error e is uncorrelated with any function of the data. So another
        estimator's is e + d, with the bias E[d] and the mean square E[e^2] + E[d^2], which vary less.
        """
        errors = finite(errors)
        if self.at is not None or not isinstance(mmse := self.estimators.get("mmse"), PosteriorMean):
            return np.hstack([errors, errors**2])
        least = errors[:, self.per_column([own is mmse for own in self.estimators.values()])][:, self.columns]
        return np.hstack([errors - least, least**2 + (errors - least) ** 2])

    @property
    def truth(self) -> np.ndarray:
        """The quantities at the true value."""
        return self.quantities_at(self.at or {})

    @cached_property
    def pilot(self) -> Data:
        """Draws that show an exact method where the data lie."""
        rng, count = np.random.default_rng(0), max(16, PILOT_NUMBERS // self.observed.size)
        with budget(np.inf) as work:
            few = self.draw(rng, max(16, count // PILOT_STEP))
        return few if PILOT_STEP * work.spent > MAX_PILOT_WORK else self.draw(rng, count)

    @cached_property
    def exchangeable(self) -> set[str]:
        """The observed lists whose order matters neither to the model nor to any estimator."""
        used = {name for y in self.model.observed for name in y.distribution.names}
        alike = {y.name for y in self.model.observed if len(y.shape) == 1 and not y.distribution.shape} - used
        return {y for y in alike if all(own.is_symmetric_in(y, self.pilot) for own in self.estimators.values())}

    @cached_property
    def log_likelihood(self) -> Expr:
        return sum((factor.log_value for factor in self.model.likelihood_factors(of_new_data=True)), constant(0))

    def log_density(self, data: Data) -> np.ndarray:
        """At the true value."""
        return Program(self.log_likelihood, over=self.observed.symbols)({**(self.at or {}), **data})[0]

    def weighted_losses(self, data: Data, log_weights: Array = 0.0) -> np.ndarray:
        """For each data set, its density times: 1, then each mean error, mean square error and failure, given it.

        Over the prior, the mean square error given y is (estimate - E[X | y])^2 + Var(X | y).
        """
        if self.at is None:
            log_density, truth, spread = self._posteriors(data)
        else:
            log_density, truth, spread = self.log_density(data), self.truth, np.zeros(self.layout.size)
        weights = np.nan_to_num(np.exp(log_density + log_weights))
        losses = np.zeros((len(weights), 1 + 3 * len(self.columns)))
        if (rows := weights > 0).any():
            truth, spread = (np.broadcast_to(x, (len(rows), self.layout.size))[rows] for x in (truth, spread))
            possible = {name: values[rows] for name, values in data.items()}
            errors = self.estimates(possible, EXACT_TOLERANCE) - np.nan_to_num(truth)[:, self.columns]
            fails = ~np.isfinite(errors)
            errors[fails] = 0
            squares = errors**2 + np.where(np.isnan(spread), np.inf, spread)[:, self.columns]
            losses[rows] = weights[rows, None] * np.hstack([np.ones((len(errors), 1)), errors, squares, fails])
        return losses

    def _posteriors(self, data: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log density of each data set, and the posterior's mean and variance. Two passes avoid cancellation."""
        target, options = self.model.log_joint(of_new_data=True), replace(self.options, tolerance=EXACT_TOLERANCE)
        log_density, means = normalize_each(target, data, self.quantities, options)
        centres = [fresh_variable(x.shape) for x in self.quantities]
        given = {**data, **{centre.name: np.nan_to_num(mean) for centre, mean in zip(centres, means, strict=True)}}
        squares = [(x - centre) ** 2 for x, centre in zip(self.quantities, centres, strict=True)]
        variances = normalize_each(target, given, squares, options).means
        return log_density, self.layout.join(means), self.layout.join(variances)
