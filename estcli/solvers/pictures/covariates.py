"""The known lists that an observed variable's law uses, and that law at other values of them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import BadOption, Failure, Location
from estcli.graph.arithmetic import exp
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.program import evaluate
from estcli.inference.target import Variable, ancestors_first
from estcli.model.mentions import mentions, names_behind
from estcli.model.predictions import law_elsewhere
from estcli.solvers.goodness.readings import reading_weights
from estcli.solvers.pictures.fitted import Fitted
from estcli.spec import syntax
from estcli.spec.suggestions import listed, quote, suggest

MOST_ROWS = 2000  # that are drawn


class Covariate(NamedTuple):
    name: str
    values: np.ndarray  # for each row
    labels: Mapping[float, str] | None = None  # if its values stand for labels
    is_date: bool = False  # then its values are days, which the law can't be given

    @property
    def axis_label(self) -> str:
        return f"{self.name}, in days since the first" if self.is_date else self.name

    def take(self, rows: np.ndarray) -> Covariate:
        return self._replace(values=self.values[rows])

    @property
    def levels(self) -> np.ndarray:
        """Its distinct values: numbers in rising order, and labels as they first appear."""
        distinct, first = np.unique(self.values, return_index=True)
        return distinct[np.argsort(first)] if self.labels else distinct

    @property
    def typical(self) -> float:
        """The commonest label, or the median."""
        distinct, counts = np.unique(self.values, return_counts=True)
        return float(distinct[counts.argmax()] if self.labels else np.quantile(self.values, 0.5, method="lower"))

    def text(self, value: float) -> str:
        return self.labels[value] if self.labels else f"{value:.4g}"


def covariate_named(fit: Fitted, name: str) -> Covariate | None:
    """None unless it is a known list."""
    x = fit.model.at_observation(fit.scope.groups(syntax.Name(name, Location(fit.problem.spec.file))))
    if not x.is_constant or len(x.shape) != 1 or np.iscomplexobj(x.value):
        return None
    if (days := fit.problem.days(x)) is not None:
        return Covariate(name, days, is_date=True)
    return Covariate(name, np.asarray(x.value), fit.scope.labels.decoding(fit.scope.labels.of(x)))


def asked_covariate(fit: Fitted, name: str) -> Covariate:
    """That of `--plot-x`."""
    choices = [*fit.problem.data.names, *fit.problem.spec.let]
    if not fit.scope.defines(name):
        advice = suggest(name, choices) or (f" This spec has {listed(choices, most=8)}." if choices else "")
        raise BadOption(f"--plot-x names {quote(name)}, which is no column and no `let` name.{advice}")
    found = covariate_named(fit, name)
    if found is None or not any(y.shape[:1] == found.values.shape for y in fit.model.observed):
        raise BadOption(
            f"--plot-x needs a known list with an entry for each observed row, and {quote(name)} isn't one."
        )
    return found


class Design:
    """Some of an observed list's `rows`, with their `covariates`: the lists in its law that aren't made of others.

    A list that `--plot-x` names stands for those that it is made of.
    """

    def __init__(self, fit: Fitted, y: Variable, asked: Covariate | None) -> None:
        self.fit, self.y, self.seen = fit, y, (fit.model.observation or {})[y.name]
        (rows,) = np.nonzero(reading_weights(y, self.seen).reshape(y.shape[0], -1).any(1))
        self.rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])
        self.covariates = {x.name: x.take(self.rows) for x in self._covariates(asked)}
        self.values = {**fit.values, **{name: x.values for name, x in (fit.model.observation or {}).items()}}
        self.population = self._population()

    def _covariates(self, asked: Covariate | None) -> list[Covariate]:
        fit, law = self.fit, self.fit.scope.law_of(self.y.name)
        definitions = {name: x for name, x in fit.scope.formulas.items() if not asked or name != asked.name}
        names = [name for name in names_behind(law, definitions) if name != self.y.name and fit.scope.defines(name)]
        found = {name: x for name in names if (x := covariate_named(fit, name)) and x.values.shape == self.y.shape[:1]}
        numbers = {name for name, x in found.items() if not x.is_date}
        made_of = {name: set(mentions(definitions.get(name))) - {name} for name in found}
        is_in_days = {date for name in numbers for date in made_of[name] - numbers}
        return [x for name, x in found.items() if made_of[name].isdisjoint(numbers) and name not in is_in_days][::-1]

    def _population(self) -> dict[str, Array]:
        """A curve for the population has each continuous latent variable at the mean of its own law."""
        values = dict(self.values)
        for u in ancestors_first(self.fit.model.latent):
            law = u.distribution
            if law.is_proper and not (law.is_sequence or law.support.is_discrete):
                values[u.name] = np.broadcast_to(evaluate(law.mean(), values), u.shape)
        return {name: x for name, x in values.items() if all(name != own.name for own in self.fit.model.unknowns)}

    @property
    def has_band(self) -> bool:
        """The uncertainty of a latent variable's estimate is no part of the fit's."""
        laws = (u.distribution for u in self.fit.model.latent)
        return all(law.is_proper and not (law.is_sequence or law.support.is_discrete) for law in laws)

    def law_at(self, settings: Mapping[str, Array], count: int) -> Distribution:
        """That of `count` new rows. A covariate that isn't set has its typical value."""
        values = {}
        for name, x in self.covariates.items():
            column = constant(np.broadcast_to(settings.get(name, x.typical), count))
            values[name] = self.fit.scope.labels.mark(column, (x.labels or {}).values())
        return law_elsewhere(self.fit.scope, self.y.name, values).given(self.population)

    def centre_at(self, settings: Mapping[str, Array], count: int) -> Expr:
        return self.centre(self.law_at(settings, count), count)

    def centre(self, law: Distribution, count: int) -> Expr:
        """The mean, or the probability of the first label. The median stands in for a mean that doesn't exist."""
        mean = broadcast(exp(law.log_density(constant(min(self.y.labels)))) if self.y.labels else law.mean(), (count,))
        if np.isfinite(evaluate(mean, self.values)).all():
            return mean
        return constant(law.given(self.values).quantile(np.full((1, count), 0.5), {}, (count,))[0])

    def is_by_row(self) -> bool:
        """Whether a row's law follows from its own covariates alone, as some rows in another order then show."""
        law, some = self.y.distribution, np.arange(len(self.rows))[:0:-1]
        if not self.covariates or law.event_shape or len(self.y.shape) > 1:
            return False
        with suppress(Failure):
            whole = evaluate(self.centre(law.given(self.population), self.y.shape[0]), self.values)
            again = self.centre_at({name: x.values[some] for name, x in self.covariates.items()}, len(some))
            return bool(np.allclose(evaluate(again, self.values), whole[self.rows[some]], rtol=1e-6, atol=0))
        return False
