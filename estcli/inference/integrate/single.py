"""The posterior of one scalar unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from estcli.errors import NoAnswer
from estcli.graph.arithmetic import log, square
from estcli.graph.arrays import concatenate, rearrange, sum_last
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import entry
from estcli.inference.integrate.measure import MOST_LISTED, Approximation, Each, Expectation, Measure
from estcli.inference.target import Target, Variable
from estcli.inference.unknown import impossible, span_of
from estcli.method import Method, joined
from estcli.univariate.integrals import integrate
from estcli.univariate.mass import Mass

_BATCH_TOLERANCE = 1e-6

LISTED = Method("exact sum over every value (complete)", "The unknown has few enough values to add them all.")
SUMMATION = Method(
    "adaptive summation", "One whole number with many values is summed in panels, refined where the mass is."
)
QUADRATURE = Method("adaptive quadrature", "One continuous value is integrated in panels, refined where the mass is.")
COMPLETE = Method("complete by interval bounds", "Bounds on the formula show that no mass that matters lies elsewhere.")
UNPROVED = Method(
    "not proved complete", "The formula couldn't be bounded tightly enough to rule out a very narrow peak."
)


def _entries(quantity: Expr) -> list[Expr]:
    return [entry(quantity, i) for i in range(quantity.size)]


class SingleMeasure(Measure):
    def __init__(self, mass: Mass) -> None:
        self.mass = mass
        rule = SUMMATION if mass.span.is_discrete else QUADRATURE
        self.method = LISTED if mass.is_listed else joined(", ", [rule, COMPLETE if mass.is_complete else UNPROVED])

    def log_total(self) -> Approximation:
        return Approximation(self.mass.log_total, self.mass.error)

    def expect(self, quantity: Expr) -> Expectation:
        mean, error, variance = self.mass.expect(quantity)
        return Expectation(mean, error, np.sqrt(variance))

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        found = np.array([self.mass.quantiles_with_errors(probabilities, g) for g in _entries(quantity)])
        return Approximation(*(found[:, i].reshape(*quantity.shape, -1) for i in (0, 1)))

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """How far the nodes miss each entry's own variance shows the error.

        They are those of the density times 1 + h^2, for a random combination h of the standardised entries. A rule
        that resolves that resolves the product of any two entries.
        """
        moments = [self.expect(x) if x.names else Expectation(x.value, 0, np.zeros(x.size)) for x in quantities]
        mean, sd = (np.concatenate([np.ravel(getattr(x, field)) for x in moments]) for field in ("mean", "sd"))
        if len(sd) == 1:
            return Approximation(np.square(sd)[None], self.mass.error)
        (varying,) = np.nonzero((sd > 0) & (sd < np.inf))
        scores = (rearrange(concatenate(quantities), lambda x: x[varying]) - mean[varying]) / sd[varying]
        mix = np.random.default_rng(0).standard_normal(len(varying)) / np.sqrt(len(varying))
        lift = 1 + square(sum_last(scores * mix)) if len(varying) else constant(1)
        rule = self.mass if self.mass.is_listed else Mass(self.mass.log_f + log(lift), self.mass.span)
        nodes, weights = (x[rule.weights > 0] for x in (rule.nodes, rule.weights))
        if rule is not self.mass:
            weights = np.nan_to_num(weights / evaluate(lift, {rule.span.x.name: nodes}))
            weights /= weights.sum()
        joined = Program(concatenate(quantities), over=[self.mass.span.x])
        values = np.nan_to_num(joined({self.mass.span.x.name: nodes})[0], posinf=0, neginf=0)
        deviations = values - weights @ values
        matrix = deviations.T * weights @ deviations
        misses = np.abs(matrix.diagonal() / np.square(sd) - 1)
        return Approximation(matrix, misses.max(initial=0, where=(sd > 0) & (sd < np.inf)) + self.mass.error)

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        batch = self.mass.batch
        if batch.table is not None:
            values = np.array(list(dict.fromkeys(batch.table[0].tolist())))
        elif batch.is_discrete and batch.high[0] - batch.low[0] < MOST_LISTED:
            values = batch.position(0, np.arange(batch.low[0], batch.high[0] + 1))
        else:
            return None
        log_f = np.broadcast_to(evaluate(self.mass.log_f, {unknown.name: values}), values.shape)
        return [dict(zip(values.tolist(), np.exp(np.fmax(log_f, -np.inf) - self.mass.log_total).tolist(), strict=True))]

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return {self.mass.span.x.name: self.mass.draw(rng, count)}

    def hpd(self, level: float) -> list[tuple[float, float]] | None:
        return None if self.mass.span.is_discrete else self.mass.hpd(level)


def normalize_single(target: Target) -> Measure:
    mass = Mass(target.log_value, span_of(target))
    if mass.log_total == -np.inf:
        raise impossible(target)
    if mass.log_total == np.inf:
        name = target.unknowns[0].name
        raise NoAnswer(
            "improper_posterior",
            f"The posterior of `{name}` has no finite total: the observation doesn't make up for its improper prior. "
            f"Give `{name}` a proper prior, or add observations.",
        )
    return SingleMeasure(mass)


def normalize_each_single(target: Target, data: Mapping[str, Array], quantities: Sequence[Expr]) -> Each:
    span = span_of(target)
    found = integrate(target.log_value, span, data, moments=int(span.x in quantities), tolerance=_BATCH_TOLERANCE)
    log_total = np.where(found.is_converged & (found.log_total < np.inf), found.log_total, np.nan)

    def mean(g: Expr) -> np.ndarray:
        if g is span.x:
            return np.where(np.isfinite(log_total), found.mean, np.nan)
        own = integrate(target.log_value, span, data, factor=g, tolerance=_BATCH_TOLERANCE)
        return np.where(own.is_converged, own.sign * np.exp(own.log_total - log_total), np.nan)

    means = [np.stack([mean(g) for g in _entries(x)], -1).reshape(-1, *x.shape) for x in quantities]
    return Each(log_total, means)
