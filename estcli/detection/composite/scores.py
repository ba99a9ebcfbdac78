"""How well a hypothesis explains data: its log likelihood, with the free unknowns integrated or maximised out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estcli.detection.laws.base import Seen
from estcli.detection.observed import check_possible, log_score_of
from estcli.errors import Failure, Invalid, NoAnswer, NotConverged
from estcli.graph.expr import constant
from estcli.graph.program import Program, evaluate
from estcli.graph.rewrite.statistics import with_statistics, without_constants
from estcli.inference.normalize import normalize, normalize_each
from estcli.inference.optimize import Point, maximize, maximize_each
from estcli.inference.target import Target
from estcli.model.legality import illegal_variable
from estcli.model.model import Model
from estcli.model.problem import Hypothesis, Test
from estcli.options import Options
from estcli.record import record

Data = Mapping[str, np.ndarray]  # each observed variable, with an axis over data sets in front

ROUGH = 1e-3  # the error of a log score that no sampled rate would show
FINE = 1e-6  # a tolerance that asks more of a score than its default
SUPREMUM_ERROR = 1e-6  # of a log likelihood whose maximiser is not a single point


class Fit(NamedTuple):
    """A hypothesis at the observation. A maximised one has a `point`, which `shown` gives in the user's terms."""

    log_score: Seen
    point: Point = {}
    shown: Mapping[str, Any] = {}
    errors: Point = {}
    notes: Sequence[str] = ()


@record
class Score:
    model: Model
    is_maximised: bool
    options: Options

    @property
    def _is_fitted(self) -> bool:
        return self.is_maximised and bool(self.model.unknowns)

    @cached_property
    def _removed(self) -> Model:
        """Where nothing is maximised, a few latent numbers are integrated together with the unknowns."""
        return self.model if self._is_fitted or any(x.shape for x in self.model.latent) else self.model.complete

    def target(self, *, of_new_data: bool = False) -> Target:
        return (self._removed.log_likelihood if self._is_fitted else self._removed.log_joint)(of_new_data=of_new_data)

    @cached_property
    def _of_new_data(self) -> Target:
        """With each data set reduced to its sufficient statistics, where the formulas show them."""
        target, data = self.target(of_new_data=True), {y.name for y in self.model.observed}
        factors = (replace(factor, log_value=with_statistics(factor.log_value, data)) for factor in target.factors)
        return replace(target, factors=tuple(factors))

    @cached_property
    def _to_maximize(self) -> tuple[Target, Program]:
        """The same without the terms of the data alone, and those terms."""
        target, data = self._of_new_data, {y.name for y in self.model.observed}
        parts = [without_constants(factor.log_value, data) for factor in target.factors]
        factors = (replace(factor, log_value=part[0]) for factor, part in zip(target.factors, parts, strict=True))
        rest = replace(target, factors=tuple(factors))
        if target.steps or rest.log_value.names != target.log_value.names:
            return target, Program(constant(0))
        return rest, Program(sum((part[1] for part in parts), constant(0)))

    @property
    def dimension(self) -> int:
        """The number of free continuous values."""
        free = [x for x in self.model.unknowns if not x.distribution.support.is_discrete]
        return sum(x.symbol.size - x.distribution.support.is_simplex * math.prod(x.shape[:-1]) for x in free)

    @property
    def integrated_size(self) -> int:
        """The number of continuous values that a score integrates over."""
        latent = sum(x.symbol.size for x in self.model.latent if not x.distribution.support.is_discrete)
        return latent + (0 if self.is_maximised else self.dimension)

    def each(self, data: Data) -> tuple[np.ndarray, Point]:
        """The log score of every data set and, if it is maximised, the maximisers. NaN where it wasn't reached."""
        if not self._removed.unknowns:
            symbols = [y.symbol for y in self.model.observed]
            logs = Program(self._of_new_data.log_value, over=symbols)(data)[0]
            if self.model.latent and np.isnan(logs).any():
                return np.where(np.isnan(logs) & (self._error(data, of_new_data=True) < np.inf), -np.inf, logs), {}
            return np.where(np.isnan(logs), -np.inf, logs), {}
        if self._is_fitted:
            target, constants = self._to_maximize
            found, (offsets,) = maximize_each(target, data), constants(data)
            return np.where(offsets > -np.inf, found.log_value + offsets, -np.inf), found.point
        # A loose `--tolerance` is for the rates that are sampled. Exact ones still need every digit of the scores.
        options = replace(self.options, tolerance=None) if (self.options.tolerance or 0) > FINE else self.options
        return normalize_each(self._of_new_data, data, (), options).log_total, {}

    def roughly_each(self, data: Data) -> tuple[np.ndarray, Point]:
        """As `each`, to the few digits that a simulation of continuous data needs."""
        if self._is_fitted or not self._removed.unknowns:
            return self.each(data)
        return normalize_each(self._of_new_data, data, (), replace(self.options, tolerance=ROUGH)).log_total, {}

    def _error(self, values: Data, *, of_new_data: bool = False) -> np.ndarray:
        """That of the integral over the latent variables."""
        return self._removed.marginal(of_new_data=of_new_data).error(values) if self._removed.latent else np.zeros(())

    def _settled(self, log_value: float, point: Point) -> Seen:
        error = float(self._error(point))
        if error == math.inf:
            raise NotConverged("The integral over the latent variables didn't settle.")
        return log_score_of(self.model, log_value, error)

    def at_observation(self) -> Fit:
        try:
            if not self._removed.unknowns:
                return Fit(self._settled(float(evaluate(self.target().log_value)), {}))
            if not self._is_fitted:
                return Fit(log_score_of(self.model, *map(float, normalize(self.target(), self.options).log_total())))
            best = maximize(self.target())
        except NoAnswer as failure:
            if failure.reason == "impossible_observation":
                return Fit(Seen(-math.inf))
            if failure.reason not in ("not_attained", "not_identified"):
                raise
            return self._supremum(failure)
        point = best.points[0]
        shown = {x.name: x.labelled(point[x.name]) for x in self.model.unknowns}
        return Fit(self._settled(best.log_value, point), point, shown, best.error, best.notes if best.unbounded else ())

    def _supremum(self, failure: NoAnswer) -> Fit:
        """The ratio needs only the likelihood's supremum, which exists even where no single fit does."""
        found = maximize_each(self.target(), {})
        log_score = log_score_of(self.model, float(found.log_value[0]), SUPREMUM_ERROR)
        point = {name: rows[0] for name, rows in found.point.items()}
        return Fit(log_score, point, notes=[f"One fit is left out. {failure.message}"])


def scores_of(hypotheses: Sequence[Hypothesis], test: Test, options: Options) -> list[Score]:
    """Integrated where every prior is proper, and otherwise maximised, unless the test chooses."""
    models = [hypothesis.model for hypothesis in hypotheses]
    default = "integrate" if all(model.has_proper_prior for model in models) else "maximize"
    is_maximised = (test.composite or default) == "maximize"
    if not is_maximised:
        _check_priors(hypotheses)
    return [Score(model, is_maximised, options) for model in models]


def _check_priors(hypotheses: Sequence[Hypothesis]) -> None:
    """An improper prior's arbitrary constant cancels only if every hypothesis has that same prior."""
    improper = [
        {
            repr(x.distribution.log_density(x.symbol)) + x.name: x
            for x in hypothesis.model.unknowns
            if not x.distribution.is_proper
        }
        for hypothesis in hypotheses
    ]
    for hypothesis, priors in zip(hypotheses, improper, strict=True):
        for form, x in priors.items():
            if not all(form in other for other in improper):
                raise Invalid(
                    f"The prior of `{x.name}` under `{hypothesis.name}` is improper, and the hypotheses don't share it,"
                    " so the Bayes factor is arbitrary. Give it a proper prior, or use `composite: maximize`.",
                    x.location,
                )
        is_proper = all(x.distribution.is_proper for x in hypothesis.model.variables)
        illegal = illegal_variable(hypothesis.model.variables) if is_proper and hypothesis.model.unknowns else None
        if illegal:
            raise Invalid(
                f"Under `{hypothesis.name}` the prior has mass where a parameter of `{illegal.name}` is illegal,"
                " so there is no Bayes factor. Give the prior a `support` that keeps it legal.",
                illegal.location,
            )


def fits_at_observation(names: Sequence[str], scores: Sequence[Score]) -> list[Fit] | None:
    if scores[0].model.observation is None:
        return None
    fits = []
    for name, score in zip(names, scores, strict=True):
        try:
            fits.append(score.at_observation())
        except Failure as failure:
            failure.message = f"Under `{name}`: {failure.message}"
            raise
    check_possible([fit.log_score for fit in fits])
    return fits
