"""The posterior mean, and the posterior around it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.expr import Array, Expr
from estcli.inference.integrate.choice import normalize
from estcli.inference.integrate.measure import Expectation, Measure
from estcli.inference.target import Variable
from estcli.options import Options
from estcli.results import Covariance, Estimate, MmseResult

if TYPE_CHECKING:
    from estcli.model.build import Problem
    from estcli.model.model import Model

DEFAULT_LEVEL = 0.95
UNCORRELATED = 1e-12  # a correlation that is only rounding


def solve(problem: Problem, options: Options) -> MmseResult:
    """E[X | Y = y], which has the least mean square error of any estimator."""
    model = problem.model
    level, side = options.level or problem.level or DEFAULT_LEVEL, options.side or problem.side
    derived = {name: quantity for name, quantity in model.reported.items() if name in model.derived}
    posterior = normalize(model.log_joint(), options, list(derived.values()))
    summary = Summary(posterior, level, side, options)

    estimates: dict[str, Estimate | None] = {x.name: summary.of_unknown(x) for x in model.unknowns}
    spreads = [estimate.sd for estimate in estimates.values() if estimate and estimate.sd is not None]
    estimates |= {name: summary.of_derived(name, quantity) for name, quantity in derived.items()}
    log_evidence = summary.log_evidence(model) if options.wants("log_evidence") else None
    return MmseResult(
        estimates=estimates,
        method=posterior.method,
        notes=(*posterior.notes, *summary.notes),
        mse=sum(float(np.sum(np.square(sd))) for sd in spreads) if spreads else None,
        log_evidence=log_evidence,
        covariance=_covariance(posterior, model.unknowns, spreads) if spreads and options.wants("covariance") else None,
        level=level,
        side=side,
    )


class Summary:
    """Puts the questions of a result to one posterior, and notes why any goes unanswered."""

    def __init__(self, posterior: Measure, level: float, side: str | None, options: Options) -> None:
        self.posterior, self.level, self.side, self.options = posterior, level, side, options
        self.notes: list[str] = []

    def of_unknown(self, x: Variable) -> Estimate:
        probabilities = self._probabilities(x) if x.labels or self.options.wants("probabilities") else None
        if x.labels:
            return Estimate(probabilities=probabilities)
        expectation = self.posterior.expect(x.symbol)
        if not np.isfinite(expectation.mean).all():
            if np.isnan(self._median_and_interval(x.symbol)[1]).any():
                raise NotConverged(
                    f"The posterior of `{x.name}` reaches beyond the largest double, and may be improper."
                )
            advice = " More data, or a prior with lighter tails, may give it one."
            raise NoAnswer("no_mean", self._without_mean(x.name, x.symbol, expectation) + advice)
        hpd = self.posterior.hpd(self.level) if self.options.wants("hpd") else None
        return self._estimate(x.symbol, expectation)._replace(hpd=hpd, probabilities=probabilities)

    def of_derived(self, name: str, quantity: Expr) -> Estimate | None:
        if quantity.is_constant:
            value, zero = quantity.value, np.zeros(quantity.shape)
            return Estimate(value=value, error=zero, sd=zero, median=value, interval=np.stack([value, value], -1))
        expectation = self.posterior.expect(quantity)
        if np.isfinite(expectation.mean).all():
            return self._estimate(quantity, expectation)
        self.notes.append(self._without_mean(name, quantity, expectation))
        return None

    def log_evidence(self, model: Model) -> float | None:
        if not model.has_proper_prior:
            return None
        if not model.prior_is_whole():
            self.notes.append("There is no log_evidence: the prior has mass where a parameter is illegal.")
            return None
        return float(self.posterior.log_total().value)

    def _estimate(self, quantity: Expr, expectation: Expectation) -> Estimate:
        estimate = Estimate(value=expectation.mean, error=expectation.error, sd=expectation.sd)
        if not self.options.wants("median", "interval"):
            return estimate
        median, interval, error = self._median_and_interval(quantity)
        is_rougher = np.any(error > 10 * expectation.error)  # by a whole digit
        return estimate._replace(median=median, interval=interval, quantile_error=error if is_rougher else None)

    def _median_and_interval(self, quantity: Expr) -> tuple[Array, Array, Array]:
        """The interval has equal tails, or is open on the side that isn't asked for. The last is their error."""
        tail = 1 - self.level
        ends = {"lower": [tail], "upper": [self.level]}.get(self.side or "", [tail / 2, 1 - tail / 2])
        values, errors = self.posterior.quantiles(quantity, [0.5, *ends])
        median, *found = np.moveaxis(values, -1, 0)
        endless = np.full(quantity.shape, np.inf)
        low, high = -endless if self.side == "upper" else found[0], endless if self.side == "lower" else found[-1]
        return median, np.stack([low, high], -1), np.max(np.broadcast_to(errors, np.shape(values)), -1)

    def _probabilities(self, x: Variable) -> dict | list[dict] | None:
        tables = self.posterior.probabilities(x)
        if tables is None:
            return None
        named = [{(x.labels or {}).get(value, value): p for value, p in table.items()} for table in tables]
        return named if x.shape else named[0]

    def _without_mean(self, name: str, quantity: Expr, expectation: Expectation) -> str:
        first = int(np.argmin(np.isfinite(expectation.mean)))
        name = component_names(name, quantity)[first]
        medians, intervals, errors = self._median_and_interval(quantity)
        median, (low, high) = np.ravel(medians)[first], intervals.reshape(-1, 2)[first]
        if np.isnan([median, low, high]).any():
            return f"{name} has no posterior mean: it is undefined on a part of the posterior."
        median, low, high = (_supported(x, np.ravel(errors)[first]) for x in (median, low, high))
        return (
            f"{name} has no posterior mean: its tails are too heavy. Its median is {median}, and its"
            f" {100 * self.level:g}% interval is [{low}, {high}]."
        )


def _supported(value: float, error: float) -> str:
    """Six digits, or as many as the error supports, but at least two."""
    digits = np.nan_to_num(np.log10(np.abs(value) / np.float64(error)) + 1, nan=6)
    return f"{value:.{int(np.clip(digits, 2, 6))}g}"


def component_names(name: str, quantity: Expr) -> list[str]:
    return [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(quantity.shape)]


def _covariance(posterior: Measure, unknowns: tuple[Variable, ...], spreads: list[Array]) -> Covariance:
    """Over the unknowns that are numbers. A component with no variance has no covariances."""
    is_number = np.concatenate([np.full(x.symbol.size, not x.labels) for x in unknowns])
    variances = np.concatenate([np.ravel(sd) for sd in spreads]) ** 2
    matrix = posterior.covariance()[np.ix_(is_number, is_number)] if len(variances) > 1 else np.zeros((1, 1))
    matrix = (matrix + matrix.T) / 2
    matrix[np.abs(matrix) < UNCORRELATED * np.outer(np.sqrt(variances), np.sqrt(variances))] = 0
    is_finite = np.isfinite(variances)
    matrix = np.where(is_finite & is_finite[:, None], matrix, np.nan)
    np.fill_diagonal(matrix, variances)
    return Covariance([name for x in unknowns if not x.labels for name in component_names(x.name, x.symbol)], matrix)
