"""The posterior mean, and the posterior around it."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.expr import Array, Expr
from estcli.inference.integrate.measure import Approximation, Expectation, Measure
from estcli.inference.normalize import normalize_on_circles, without_effects
from estcli.inference.target import Variable
from estcli.options import DEFAULT_LEVEL, Options
from estcli.results import Covariance, Estimate, MmseResult
from estcli.solvers.quantities import range_of

if TYPE_CHECKING:
    from estcli.model.build import Problem
    from estcli.model.model import Model
    from estcli.model.predictions import Predictions

FEW_VALUES = 12  # of a prediction that gets the probability of each
UNCORRELATED = 1e-12  # a correlation that is only rounding


def solve(problem: Problem, options: Options) -> MmseResult:
    """E[X | Y = y], which has the least mean square error of any estimator.

    An unknown with no mean raises NoAnswer, which carries all the rest.
    """
    model, predictions = problem.model.complete, problem.predictions
    level, side = options.level or problem.level or DEFAULT_LEVEL, options.side or problem.side
    derived = {name: quantity for name, quantity in model.reported.items() if name in model.derived}
    if options.draws:
        from estcli.solvers.draws import check_drawable, posterior_draws

        check_drawable(problem, options.draws)
    if problem.spec.filtered:
        from estcli.solvers.sequences import filtered_posterior

        posterior = filtered_posterior(problem, model, options, list(derived.values()))
    else:
        used = {name for quantity in derived.values() for name in quantity.names}
        unwanted = [x.name for x in model.unknowns if not (model.shows(x.name) or x.name in used or options.draws)]
        target = without_effects(model.log_joint(), unwanted)
        posterior = normalize_on_circles(target, options, list(derived.values()))
    summary = Summary(posterior, model, level, side, options)
    summary.unordered = problem.complex_shapes

    unknowns = [x for x in model.unknowns if model.shows(x.name)]
    estimates = {x.name: summary.of_unknown(x) for x in unknowns}
    numbers = [x for x in unknowns if not x.labels]
    has_spreads = bool(numbers) and not summary.missing
    sd = np.concatenate([np.ravel(estimates[x.name].sd) for x in numbers]) if has_spreads else np.empty(0)
    plain = [x for x in numbers if not x.is_by_step(model.steps)] if has_spreads else []
    plain_sd = np.concatenate([np.empty(0), *(np.ravel(estimates[x.name].sd) for x in plain)])
    estimates |= {name: summary.of_derived(name, quantity) for name, quantity in derived.items()}
    predicted = summary.of_predictions(predictions) if predictions else {}
    evidence = summary.log_evidence() if options.wants("log_evidence") and model.observed else None
    result = MmseResult(
        estimates=estimates | predicted,
        mse=float(sd @ sd) if has_spreads else None,
        log_evidence=None if evidence is None else float(evidence.value),
        log_evidence_error=None if evidence is None else float(evidence.error),
        covariance=_covariance(posterior, plain, plain_sd) if plain and options.wants("covariance") else None,
        method=posterior.method,
        notes=(*posterior.notes, *summary.missing[1:], *summary.notes),
        level=level,
        side=side,
        draws=posterior_draws(problem, posterior, options.draws, options) if options.draws else None,
    )
    if summary.missing:
        advice = " More data, or a prior with lighter tails, may give it one."
        raise NoAnswer("no_mean", summary.missing[0] + advice, partial=result)
    return result


class Summary:
    """Puts the questions of a result to one posterior, and notes why any goes unanswered."""

    def __init__(self, posterior: Measure, model: Model, level: float, side: str | None, options: Options) -> None:
        self.posterior, self.model, self.level, self.side, self.options = posterior, model, level, side, options
        self.unordered: Collection[str] = ()  # complex names, which have no median or interval
        self.notes: list[str] = []
        self.missing: list[str] = []  # a sentence on each unknown that has no mean

    def of_unknown(self, x: Variable) -> Estimate:
        probabilities = self._probabilities(x) if x.labels or self.options.wants("probabilities") else None
        if x.labels:
            return Estimate(probabilities=probabilities)
        estimate = self._estimate(x.symbol, self.posterior.expect(x.symbol), x.name not in self.unordered)
        if estimate.value is None or np.isnan(estimate.value).any():
            if np.isnan(estimate.interval).any():
                raise NotConverged(
                    f"The posterior of `{x.name}` reaches beyond the largest double, and may be improper."
                )
            self.missing.append(self._without_mean(x.name, x.symbol, estimate))
            return estimate
        hpd = self.posterior.hpd(self.level) if self.options.wants("hpd") else None
        return estimate._replace(hpd=hpd, probabilities=probabilities)

    def of_latent(self, x: Variable) -> Estimate:
        moments = Estimate() if x.labels else _moments(self.posterior.expect(x.symbol))
        return moments._replace(probabilities=self._probabilities(x))

    def of_derived(self, name: str, quantity: Expr) -> Estimate:
        """Whatever isn't reached of it is left out with a note, and the other estimates stand."""
        is_event = name in self.model.events
        if quantity.is_constant:
            value, zero = quantity.value, np.zeros(quantity.shape)
            exact = Estimate(value=value, error=zero, sd=zero)
            return exact if is_event else exact._replace(median=value, interval=np.stack([value, value], -1))
        try:
            expectation = self.posterior.expect(quantity)
        except NotConverged as failure:
            self.notes.append(f"The mean of {name} wasn't reached. {failure.message}")
            expectation = None
        estimate = _moments(expectation)
        try:
            estimate = estimate if is_event else self._estimate(quantity, expectation, name not in self.unordered)
        except NotConverged as failure:
            self.notes.append(f"The median and interval of {name} weren't reached. {failure.message}")
        if expectation is not None and not np.isfinite(expectation.mean).all():
            self.notes.append(self._without_mean(name, quantity, estimate))
        is_undefined = estimate.value is None and estimate.median is not None and np.isnan(estimate.median).all()
        return Estimate() if is_undefined else estimate

    def of_predictions(self, predictions: Predictions) -> dict[str, Estimate | None]:
        """Their posterior predictive laws."""
        from estcli.solvers.predictions import estimated_apart, illegal_share

        def estimate(name: str, model: Model) -> Estimate:
            quantity, behind = model.derived[name], predictions.behind(name)
            x = next((x for x in behind if x.name == name), None)
            measure = normalize_on_circles(model.log_joint(), self.options, [] if x else [quantity])
            own = Summary(measure, model, self.level, self.side, self.options)
            found = Estimate() if x and x.labels else own.of_derived(name, quantity)
            if x and (x.labels or x.distribution.support.listed(FEW_VALUES)):
                found = found._replace(probabilities=own._probabilities(x))
            self.notes += own.notes
            if share := illegal_share(behind, model, self.posterior, measure):
                self.notes.append(f"`{name}` leaves out the {100 * share:.2g}% where its parameters are illegal.")
            return found

        return estimated_apart(predictions, self.model, estimate, self.notes)

    def log_evidence(self) -> Approximation | None:
        if not self.model.has_proper_prior:
            return None
        if not self.model.prior_is_whole():
            self.notes.append("There is no log_evidence: the prior has mass where a parameter is illegal.")
            return None
        try:
            return self.posterior.log_total()
        except NotConverged as failure:
            self.notes.append(f"There is no log_evidence. {failure.message}")
            return None

    def _estimate(self, quantity: Expr, expectation: Expectation | None, has_order: bool) -> Estimate:
        estimate = _moments(expectation)
        has_means = estimate.value is not None and not np.isnan(estimate.value).any()
        if has_means and not (has_order and self.options.wants("median", "interval")):
            return estimate
        median, interval, error = self._median_and_interval(quantity)
        if has_means and np.array_equal(median, estimate.value):
            median = estimate.value  # a long track's two lists are then written out once
        is_rougher = not has_means or np.any(error > 10 * estimate.error)  # by a whole digit
        return estimate._replace(median=median, interval=interval, quantile_error=error if is_rougher else None)

    def _median_and_interval(self, quantity: Expr) -> tuple[Array, Array, Array]:
        """The interval has equal tails, or runs to an end of the quantity's range. The last is their error."""
        tail = 1 - self.level
        levels = {"lower": [tail], "upper": [self.level]}.get(self.side or "", [tail / 2, 1 - tail / 2])
        values, errors = self.posterior.quantiles(quantity, [0.5, *levels])
        median, *ends = np.moveaxis(values, -1, 0)
        if len(ends) == 1:
            least, most = range_of(quantity, self.model)
            ends = [ends[0], most] if self.side == "lower" else [least, ends[0]]
        return median, np.stack(ends, -1), np.max(np.broadcast_to(errors, np.shape(values)), -1)

    def _probabilities(self, x: Variable) -> dict | list[dict] | None:
        if x.is_by_step(self.model.steps):
            columns = self.posterior.probabilities_by_value(x)
            return {(x.labels or {}).get(value, value): p for value, p in (columns or {}).items()} or None
        tables = self.posterior.probabilities(x)
        if tables is None:
            return None
        named = [{(x.labels or {}).get(value, value): p for value, p in table.items()} for table in tables]
        return named if x.shape else named[0]

    def _without_mean(self, name: str, quantity: Expr, estimate: Estimate) -> str:
        first = 0 if estimate.value is None else int(np.argmax(np.isnan(estimate.value)))
        name = component_names(name, quantity)[first]
        if any(x.is_circular and x.name in quantity.names for x in self.model.unknowns):
            return f"{name} has no posterior mean. A posterior that is balanced round a circle has no mean direction."
        if estimate.median is None:
            return f"{name} has no posterior mean."
        median, (low, high) = np.ravel(estimate.median)[first], estimate.interval.reshape(-1, 2)[first]
        if np.isnan([median, low, high]).any():
            return f"{name} has no posterior mean: it is undefined on a part of the posterior."
        median, low, high = (_supported(x, np.ravel(estimate.quantile_error)[first]) for x in (median, low, high))
        return (
            f"{name} has no posterior mean: its tails are too heavy. Its median is {median}, and its"
            f" {100 * self.level:g}% interval is [{low}, {high}]."
        )


def _moments(expectation: Expectation | None) -> Estimate:
    """NaN for an entry with no mean, and nothing if none has one."""
    if expectation is None or not np.isfinite(expectation.mean).any():
        return Estimate()
    has_mean = np.isfinite(expectation.mean)
    fields = (
        np.broadcast_to(x, has_mean.shape) if has_mean.all() else np.where(has_mean, x, np.nan) for x in expectation
    )
    value, error, sd, sd_error = (x[()] for x in fields)
    return Estimate(value=value, error=error, sd=sd, sd_error=sd_error if np.any(sd_error > error) else None)


def _supported(value: float, error: float) -> str:
    """Six digits, or as many as the error supports, but at least two."""
    digits = np.nan_to_num(np.log10(np.abs(value) / np.float64(error)) + 1, nan=6)
    return f"{value:.{int(np.clip(digits, 2, 6))}g}"


def component_names(name: str, quantity: Expr) -> list[str]:
    return [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(quantity.shape)]


def _covariance(posterior: Measure, unknowns: list[Variable], sd: np.ndarray) -> Covariance:
    """A component with no variance has no covariances."""
    matrix = posterior.covariance([x.symbol for x in unknowns]).value if len(sd) > 1 else np.zeros((1, 1))
    matrix = (matrix + matrix.T) / 2
    matrix[np.abs(matrix) < UNCORRELATED * np.outer(sd, sd)] = 0
    matrix = np.where(np.isfinite(sd) & np.isfinite(sd)[:, None], matrix, np.nan)
    np.fill_diagonal(matrix, sd**2)
    return Covariance([name for x in unknowns for name in component_names(x.name, x.symbol)], matrix)
