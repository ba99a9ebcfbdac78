"""The numbers that a formula is compared with, and the formula's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Failure, Location, NoAnswer
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.arithmetic import log
from estcli.graph.budget import Exhausted, budget
from estcli.graph.expr import Array, Expr, reshape
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import split_guards
from estcli.inference.normalize import normalize
from estcli.inference.optimize import maximize
from estcli.inference.target import Variable
from estcli.model.letters import FreeFormula
from estcli.options import Options
from estcli.solvers.derive.observations import Observations, key_of, row_of
from estcli.solvers.derive.settings import Data, Setting
from estcli.spec import syntax
from estcli.spec.parser import parse_formula

AGREEMENT = 1e-7  # relative. The solvers reach 1e-9 or better, and a formula may lose a few digits in a tail
SPREAD = (7, 3)  # observations at the spec's own setting, and at each other
COMPARED = 40  # observations at which `check` compares a formula with the one expected
NUDGE = 1e-10  # relative: too small to change a formula's value, but enough to change how it is rounded
# A simulated risk's tolerance, and the work allowed. Errors with heavy tails reach only the second.
RISK_ATTEMPTS = ((0.015, 2.5e8), (0.15, 5e7))
ATTEMPTS_BY_INVERSION = ((0.03, 4e7),)  # draws found by inverting a cdf take five times as long for their count
MOST_EXHAUSTED = 3  # attempts that run out of work, after which no more are made


class Unchecked(Exception):
    """The formula can't be shown. The message says why, as a clause."""


DISAGREES = "the formula that was found disagrees with the numerical solvers"
UNCONFIRMED = "the numerical solvers couldn't confirm the formula that was found"


class Numbers:
    """The numerical solvers at one setting. Each answer is worked out once, and is a Failure if there is none."""

    def __init__(self, setting: Setting, options: Options, lists: Mapping[str, np.ndarray]) -> None:
        self.setting, self.options, self.lists = setting, options, lists
        self._exhausted_risks = 0

    @cached_property
    def observations(self) -> Observations:
        return Observations(self.setting)

    @property
    def unknowns(self) -> Sequence[Variable]:
        return self.setting.model.unknowns if self.setting.model else ()

    @property
    def typical(self) -> Data:
        return row_of(self.observations.pool, self.observations.count // 2)

    def model_at(self, data: Data) -> Any:
        return self.setting.once(("model", key_of(data)), lambda: self.setting.having_seen(data).model)

    def solution(self, estimator: str, data: Data) -> Any:
        """The maxima for `map` and `ml`, and the posterior for `mmse`."""

        def work() -> Any:
            model = self.model_at(data)
            if isinstance(model, Failure):
                raise model
            if estimator == "mmse":
                return normalize(model.log_joint(), Options(seed=self.options.seed))
            return maximize(model.log_joint() if estimator == "map" else model.log_likelihood())

        estimator = "ml" if estimator == "map" and self._has_level_prior else estimator
        return self.setting.once((estimator, key_of(data)), work)

    @cached_property
    def _has_level_prior(self) -> bool:
        """Then the posterior and the likelihood have the same maxima."""
        model = self.setting.model
        return model is not None and all(
            split_guards(factor.log_value)[0].is_constant for factor in model.prior_factors
        )

    def mean(self, x: Variable, data: Data) -> Any:
        def work() -> Any:
            posterior = self.solution("mmse", data)
            if isinstance(posterior, Failure):
                raise posterior
            found = posterior.expect(
                next(other.symbol for other in self.model_at(data).unknowns if other.name == x.name)
            )
            if not np.isfinite(found.mean).all():
                raise NoAnswer("no_mean", f"The posterior of `{x.name}` has no mean.")
            return found

        return self.setting.once(("mean", x.name, key_of(data)), work)

    def linear(self) -> Any:
        from estcli.solvers import lmmse

        def work() -> Any:
            problem = self.setting.having_seen(self.typical) if self.setting.models else self.setting.problem
            return lmmse.solve(problem, Options(seed=self.options.seed, fields=frozenset(["estimates"])))

        return self.setting.once("lmmse", work)

    def estimate(self, estimator: str, x: Variable, data: Data) -> tuple[Any, Array]:
        """One unknown's estimate, as the user knows it, and its error. NaN where there is none."""
        if estimator == "lmmse":
            found = self.linear()
        else:
            found = self.mean(x, data) if estimator == "mmse" else self.solution(estimator, data)
        if isinstance(found, Failure):
            return np.full(x.shape, np.nan), 0.0
        if estimator == "lmmse":
            return linear_value(found, x.name, data)[0], found.estimates[x.name].error
        if estimator == "mmse":
            return found.mean, found.error
        solved_x = next(other for other in self.model_at(data).unknowns if other.name == x.name)
        return solved_x.labelled(found.points[0][x.name]), found.error[x.name]

    def points_for(self, field: str, texts: Sequence[str]) -> Data:
        """A batch of data sets at which to compare two formulas. For the posterior it has unknowns to go with them."""
        moments = self.setting.problem.moments
        if moments is not None:
            rng = np.random.default_rng(0)
            return {y.name: rng.normal(0, 3, (SPREAD[0], *y.shape)) for y in moments.observed}
        observations = self.observations
        if field == "posterior":
            return {name: values[:COMPARED] for name, values in observations.draws[-1].items()}
        points = observations.spread(COMPARED)
        for reading in (Reading(text, self) for text in texts):
            points += [data for zero in reading.zeros(()) for data in observations.beside(partial(reading, expr=zero))]
        return {name: np.array([data[name] for data in points]) for name in observations.pool}

    def risk(self, estimates: Mapping[str, str]) -> Any:
        """That of the estimator with these formulas, as if they were pasted under `risk`."""
        from estcli.solvers import risk

        def work(tolerance: float, limit: float) -> Any:
            place = Location(self.setting.problem.spec.file)
            formulas = {name: syntax.Entry(name, parse_formula(text, place), place) for name, text in estimates.items()}
            section = syntax.Risk({}, {"formula": syntax.Entry("formula", formulas, place)}, place)
            problem = self.setting.having_seen(self.typical, risk=section)
            with budget(limit):
                return risk.solve(problem, Options(seed=self.options.seed, tolerance=tolerance)).estimators["formula"]

        is_inverted = any(y.shape and type(y.distribution).draw is Distribution.draw for y in self.setting.observed)
        attempts = ATTEMPTS_BY_INVERSION if is_inverted else RISK_ATTEMPTS
        for tolerance, limit in attempts if self._exhausted_risks < MOST_EXHAUSTED else ():
            found = self.setting.once(("risk", tolerance, *estimates.values()), partial(work, tolerance, limit))
            if not isinstance(found, Exhausted):
                return found
            self._exhausted_risks += 1
        return None

    def test(self) -> Any:
        from dataclasses import replace

        from estcli.solvers import lrt

        options = replace(self.options, fields=frozenset(["log_threshold", "rule", "error"]), roc=False)
        return self.setting.once("lrt", lambda: lrt.solve(self.setting.having_seen(self.typical), options))

    def log_ratio(self, batch: Data) -> Array:
        hypotheses = self.setting.once("hypotheses", lambda: self.setting.having_seen(self.typical).hypotheses)
        if isinstance(hypotheses, Failure):
            raise Unchecked(UNCONFIRMED)
        logs = []
        for hypothesis in hypotheses:
            pairs = zip(self.setting.observed, hypothesis.model.observed, strict=True)
            values = {y.name: recoded(batch[y.name], y.labels, solved_y.labels) for y, solved_y in pairs}
            logs.append(evaluate(hypothesis.model.log_likelihood(of_new_data=True).log_value, values))
        return logs[1] - logs[0]


def linear_value(result: Any, name: str, data: Data) -> tuple[Array, Array]:
    """The value of `lmmse`'s estimator at other data, and the size of the terms that make it."""
    estimate = result.estimates[name]
    values = np.concatenate([np.ravel(data[y]) for y in result.observed])
    return estimate.offset + estimate.gain @ values, np.abs(estimate.offset) + np.abs(estimate.gain) @ np.abs(values)


def recoded(values: Array, labels: Mapping[float, str] | None, other: Mapping[float, str] | None) -> Array:
    """Each model numbers its labels in its own order."""
    if not labels or not other:
        return values
    codes = {text: code for code, text in other.items()}
    return np.vectorize(lambda code: codes.get(labels[code], np.nan), otypes=[float])(values)


class Reading:
    """A formula's text at one setting."""

    def __init__(self, text: str, numbers: Numbers) -> None:
        setting = numbers.setting
        self.fixed = {**numbers.lists, **setting.letters}
        self.labels = {x.name: x.labels for x in (*numbers.unknowns, *setting.observed) if x.labels}
        shapes = {name: value.shape for name, value in numbers.lists.items()} | setting.shapes
        try:
            self.formula = FreeFormula(
                text, shapes, {name: list(codes.values()) for name, codes in self.labels.items()}
            )
        except Failure as failure:
            raise Unchecked("the formula that was found can't be written in the spec language") from failure
        self.expr, self._log = self.formula.expr, log(self.formula.expr)
        self._programs: dict[Expr, Program] = {}
        self._last: Mapping[str, Array] = {}
        self._moving = [y.name for y in setting.observed if not y.distribution.support.is_discrete]

    def __call__(self, values: Mapping[str, Array], expr: Expr | None = None) -> Array:
        if expr is None:
            expr, self._last = self.expr, values
        if expr not in self._programs:
            self._programs[expr] = Program(expr)
        coded = {
            name: recoded(
                value, self.labels.get(name), self.formula.labels.decoding(self.labels.get(name, {}).values())
            )
            for name, value in values.items()
        }
        return self._programs[expr]({**self.fixed, **coded})[0]

    def log(self, values: Mapping[str, Array]) -> Array:
        """That of a formula written as exp(...) holds where the formula itself is too small for a double."""
        self._last = values
        return self(values, self._log)

    def has_lost_digits(self) -> bool:
        """Whether its last value was mostly rounding error, as that of (exp(y) - 1 - y)/y^2 is near 0.

        It then moves by far more than the data do, when they move a little.
        """
        last = self._last
        nudges = 1 + NUDGE * np.arange(-3, 4)
        values = np.array(
            [self({**last, **{name: last[name] * nudge for name in self._moving}}, self.expr) for nudge in nudges]
        )
        noise = np.abs(np.diff(values, 2, axis=0)).mean(axis=0)
        return bool(np.any(noise > AGREEMENT / 10 * np.abs(values[3])))

    def zeros(self, unknowns: Sequence[Variable]) -> list[Expr]:
        """Of the data and the letters: each is 0 where one piece of the formula gives way to another."""
        names = {x.name for x in unknowns}
        return [
            reshape(place.zero, ())
            for place in breakpoints([self.expr], self.expr.names, PIECEWISE)
            if place.zero.size == 1
            and names.isdisjoint(place.zero.names)
            and not any(arg.shape for arg in place.source.args)
        ]
