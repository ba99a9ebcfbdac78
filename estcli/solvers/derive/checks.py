"""Whether a formula agrees with the numerical solvers.

What is checked is the text that would be shown, read back by the spec's own parser. So the check shares nothing with
the algebra but the spec.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from estcli.errors import Failure, Inapplicable, Location, NoAnswer
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.arithmetic import log
from estcli.graph.budget import Exhausted, budget
from estcli.graph.expr import Array, Expr, reshape, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.special import factorial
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
ERRORS = 2  # a solver's stated error counts this many times, which for a sampled result is six standard errors
SPREAD = (7, 3)  # observations at the spec's own setting, and at each other
COMPARED = 40  # observations at which `check` compares a formula with the one expected
NUDGE = 1e-10  # relative: too small to change a formula's value, but enough to change how it is rounded
# Work is counted as `graph.budget` does, and a hundred million is a second or so.
WORK_FOR_SPREAD = 4e7  # after this much on one formula, only the observations that matter most are tried
WORK_FOR_RISK = 1.2e8
TOLERANCES = (0.015, 0.15)  # of a simulated risk. Errors with heavy tails reach only the second
LOOSEST = 0.1  # relative: at some setting, a risk's error must be within this
DEPTH = 12.0  # the posterior is compared where its log is within this of its top


class Unchecked(Exception):
    """The formula can't be shown. The message says why, as a clause."""


DISAGREES = "the formula that was found disagrees with the numerical solvers"
UNCONFIRMED = "the numerical solvers couldn't confirm the formula that was found"


def agree(ours: Array, theirs: Array, error: Array = 0.0, scale: Array = 0.0) -> bool:
    allowed = AGREEMENT * np.maximum(np.abs(theirs), scale) + ERRORS * np.asarray(error)
    return bool(np.all((ours == theirs) | (np.isfinite(theirs) & (np.abs(ours - theirs) <= allowed))))


class Numbers:
    """The numerical solvers at one setting. Each answer is worked out once, and is a Failure if there is none."""

    def __init__(self, setting: Setting, options: Options, lists: Mapping[str, np.ndarray]) -> None:
        self.setting, self.options, self.lists = setting, options, lists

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
        return model is not None and all(split_guards(own.log_value)[0].is_constant for own in model.prior_factors)

    def mean(self, x: Variable, data: Data) -> Any:
        def work() -> Any:
            posterior = self.solution("mmse", data)
            if isinstance(posterior, Failure):
                raise posterior
            found = posterior.expect(next(own.symbol for own in self.model_at(data).unknowns if own.name == x.name))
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
        own = next(own for own in self.model_at(data).unknowns if own.name == x.name)
        return own.labelled(found.points[0][x.name]), found.error[x.name]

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

        def work(tolerance: float) -> Any:
            place = Location(self.setting.problem.spec.file)
            formulas = {name: syntax.Entry(name, parse_formula(text, place), place) for name, text in estimates.items()}
            section = syntax.Risk({}, {"formula": syntax.Entry("formula", formulas, place)}, place)
            problem = self.setting.having_seen(self.typical, risk=section)
            with budget(WORK_FOR_RISK):
                return risk.solve(problem, Options(seed=self.options.seed, tolerance=tolerance)).estimators["formula"]

        for tolerance in TOLERANCES:
            found = self.setting.once(("risk", tolerance, *estimates.values()), partial(work, tolerance))
            if not isinstance(found, Exhausted):
                break
        return found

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
            values = {y.name: _recoded(batch[y.name], y.labels, own.labels) for y, own in pairs}
            logs.append(evaluate(hypothesis.model.log_likelihood(of_new_data=True).log_value, values))
        return logs[1] - logs[0]


def linear_value(result: Any, name: str, data: Data) -> tuple[Array, Array]:
    """The value of `lmmse`'s estimator at other data, and the size of the terms that make it."""
    estimate = result.estimates[name]
    values = np.concatenate([np.ravel(data[y]) for y in result.observed])
    return estimate.offset + estimate.gain @ values, np.abs(estimate.offset) + np.abs(estimate.gain) @ np.abs(values)


def _recoded(values: Array, labels: Mapping[float, str] | None, other: Mapping[float, str] | None) -> Array:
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
            self.formula = FreeFormula(text, shapes, {name: list(own.values()) for name, own in self.labels.items()})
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
        own = {
            name: _recoded(
                value, self.labels.get(name), self.formula.labels.decoding(self.labels.get(name, {}).values())
            )
            for name, value in values.items()
        }
        return self._programs[expr]({**self.fixed, **own})[0]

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


Comparison = Callable[[Numbers, Sequence[Reading], Data], bool | None]  # None where the solvers have nothing to say


class Checks:
    """Each method raises Unchecked, unless the formula agrees at every setting. The first setting is the spec's."""

    def __init__(self, settings: Sequence[Numbers]) -> None:
        self.settings = settings

    def _everywhere(self, texts: Sequence[str], compare: Comparison) -> None:
        """Half of the observations must be compared, and both sides of every breakpoint."""
        sides: dict[int, set[float]] = defaultdict(set)
        verdicts = []
        with budget(np.inf) as work:
            for numbers in self.settings:
                readings = [Reading(text, numbers) for text in texts]
                zeros = [
                    partial(reading, expr=zero) for reading in readings for zero in reading.zeros(numbers.unknowns)
                ]
                is_own = numbers is self.settings[0]
                for data, is_needed in _trials(numbers.observations, zeros, is_own):
                    if not is_needed and work.spent > WORK_FOR_SPREAD:
                        continue
                    verdict = compare(numbers, readings, data)
                    if verdict is False and not any(reading.has_lost_digits() for reading in readings):
                        raise Unchecked(DISAGREES)
                    verdicts += [verdict] * is_own
                    for i, zero in enumerate(zeros):
                        sides[i].update([float(np.sign(zero(data)))] if verdict else [])
        if 2 * verdicts.count(True) < min(len(verdicts), SPREAD[0]) or any(len(own) < 2 for own in sides.values()):
            raise Unchecked(UNCONFIRMED)

    def maximum(self, estimator: str, texts: Mapping[str, Sequence[str]]) -> None:
        """Where the solver finds several maxima, any point as high will do."""

        def compare(numbers: Numbers, readings: Sequence[Reading], data: Data) -> bool | None:
            maxima = numbers.solution(estimator, data)
            if isinstance(maxima, Failure):
                return _without_answer(maxima, numbers, readings, data)
            model, entries, point = numbers.model_at(data), iter(readings), {}
            for x in model.unknowns:
                own = [next(entries) for _ in texts[x.name]]
                decoded = [
                    _recoded(reading(data), reading.formula.labels.decoding((x.labels or {}).values()), x.labels)
                    for reading in own
                ]
                point[x.name] = np.reshape(decoded, x.shape)
            scales = {name: 1e-2 * np.median(np.abs(numbers.observations.draws[-1][name])) for name in point}
            if all(agree(point[name], own, maxima.error[name], scales[name]) for name, own in maxima.points[0].items()):
                return True
            log_value = (model.log_joint() if estimator == "map" else model.log_likelihood()).log_value
            has_ties = len(maxima.points) > 1 or maxima.plateau is not None
            return has_ties and agree(evaluate(log_value, point), evaluate(log_value, maxima.points[0]), scale=1e-2)

        self._everywhere([text for own in texts.values() for text in own], compare)

    def mean(self, x: Variable, texts: Sequence[str]) -> None:
        def compare(numbers: Numbers, readings: Sequence[Reading], data: Data) -> bool | None:
            found = numbers.mean(x, data)
            if isinstance(found, Failure):
                return _without_answer(found, numbers, readings, data)
            scale = np.where(np.isfinite(found.sd), found.sd, 0)
            return agree(np.reshape([reading(data) for reading in readings], x.shape), found.mean, found.error, scale)

        self._everywhere(texts, compare)

    def _require_moderate_factorials(self, text: str) -> None:
        """The spec language takes their ratios through logarithms, but a calculator doesn't."""
        numbers = self.settings[0]
        reading, unknowns = Reading(text, numbers), {x.name for x in numbers.unknowns}
        parts = [node for node in walk([reading.expr]) if node.op is factorial and unknowns.isdisjoint(node.names)]
        if any(np.isinf(reading(data, part)).any() for data in numbers.observations.likeliest() for part in parts):
            raise Unchecked("the formula that was found overflows")

    def evidence(self, text: str) -> None:
        self._require_moderate_factorials(text)

        def compare(numbers: Numbers, readings: Sequence[Reading], data: Data) -> bool | None:
            posterior = numbers.solution("mmse", data)
            if isinstance(posterior, Failure):
                return None
            log_total, error = posterior.log_total()
            return agree(readings[0].log(data), log_total, error, 1.0)

        self._everywhere([text], compare)

    def posterior(self, text: str) -> None:
        self._require_moderate_factorials(text)

        def compare(numbers: Numbers, readings: Sequence[Reading], data: Data) -> bool | None:
            found = _log_posterior(numbers, data)
            if found is None:
                return None
            places, log_density, error = found
            is_likely = np.isfinite(log_density) & (log_density > np.max(log_density[np.isfinite(log_density)]) - DEPTH)
            ours = np.broadcast_to(readings[0].log({**data, **places}), is_likely.shape)
            return agree(ours[is_likely], log_density[is_likely], error, 1.0)

        self._everywhere([text], compare)

    def is_support(self, text: str) -> bool:
        """Whether the posterior is positive just where this condition holds."""
        for numbers in self.settings:
            reading = Reading(text, numbers)
            for data in (
                data for data, is_needed in _trials(numbers.observations, (), numbers is self.settings[0]) if is_needed
            ):
                found = _log_posterior(numbers, data)
                is_inside = found and np.broadcast_to(reading({**data, **found[0]}), found[1].shape) > 0
                if found and np.mean(is_inside != (found[1] > -np.inf)) > 0:
                    return False
        return True

    def linear(self, name: str, texts: Sequence[str], mse: Sequence[str] | None = None) -> None:
        """A line is known by its values at 0 and at each unit vector, but a formula need not be a line."""
        confirmed = []
        for numbers in self.settings:
            result = numbers.linear()
            if isinstance(result, Failure):
                continue
            estimate, shapes = result.estimates[name], numbers.setting.shapes
            readings = [Reading(text, numbers) for text in (texts if mse is None else mse)]
            rng, error = np.random.default_rng(0), np.asarray(estimate.error)
            drawn = numbers.observations.spread(SPREAD[0]) if numbers.setting.models else []
            for data in drawn or [{y: rng.normal(0, 3, shapes[y]) for y in result.observed} for _ in range(SPREAD[0])]:
                ours = np.reshape([reading(data) for reading in readings], shapes[name])
                value, size = linear_value(result, name, data)
                if mse is None and not agree(ours, value, 5 * error, size):
                    raise Unchecked(DISAGREES)
                if mse is not None and not agree(ours, estimate.mse, 5 * error * np.sqrt(estimate.mse), 1e-8 * size**2):
                    raise Unchecked(DISAGREES)
            confirmed.append(numbers)
        if self.settings[0] not in confirmed:
            raise Unchecked(UNCONFIRMED)

    def mse(self, estimates: Mapping[str, str], name: str, texts: Sequence[str]) -> None:
        """At the spec's own setting and the last, since a risk costs far more than an estimate."""
        is_confirmed = False
        for numbers in dict.fromkeys([self.settings[0], self.settings[-1]]):
            found = numbers.risk(estimates)
            risk = None if isinstance(found, Failure) or found is None else found[name]
            if risk is None or risk.mse is None or not np.isfinite(risk.mse + risk.error).all():
                if numbers is self.settings[0]:
                    raise Unchecked(UNCONFIRMED)
                continue
            ours = np.reshape([Reading(text, numbers)(numbers.typical) for text in texts], np.shape(risk.mse))
            if not agree(ours, risk.mse, risk.error):
                raise Unchecked(DISAGREES)
            is_confirmed |= bool(np.all(risk.error <= LOOSEST * risk.mse))
        if not is_confirmed:
            raise Unchecked(UNCONFIRMED)

    def _batches(self, text: str) -> Iterator[tuple[Numbers, Array, Array]]:
        """The formula's values and the log ratio, at every data set that was drawn, and beside each breakpoint."""
        for numbers in self.settings:
            reading, observations = Reading(text, numbers), numbers.observations
            points = [own for zero in reading.zeros(()) for own in observations.beside(partial(reading, expr=zero))]
            points += observations.at_ends()
            batch = {
                name: np.concatenate([own, *([data[name]] for data in points)])
                for name, own in observations.pool.items()
            }
            log_ratio = numbers.log_ratio(batch)
            is_possible = ~np.isnan(log_ratio)
            yield numbers, np.broadcast_to(reading(batch), log_ratio.shape)[is_possible], log_ratio[is_possible]

    def log_ratio(self, text: str) -> None:
        for _, ours, log_ratio in self._batches(text):
            if not agree(ours, log_ratio, scale=1.0):
                raise Unchecked(DISAGREES)

    def rule(self, text: str) -> None:
        for numbers, ours, log_ratio in self._batches(text):
            result = numbers.test()
            if isinstance(result, Failure) or result.log_threshold is None:
                raise Unchecked(UNCONFIRMED)
            error = (result.error or {}).get("log_threshold", 0.0)
            gap = np.where(log_ratio == result.log_threshold, 0.0, log_ratio - result.log_threshold)
            is_tie = np.abs(gap) <= 1e-9 * (1 + np.abs(np.nan_to_num(result.log_threshold, posinf=0, neginf=0)))
            is_clear = is_tie & all(y.distribution.support.is_discrete for y in numbers.setting.observed)
            is_clear |= ~is_tie & (np.abs(gap) > ERRORS * error)
            if ((ours != 0) != ((gap > 0) & ~is_tie))[is_clear].any():
                raise Unchecked(DISAGREES)


def _trials(
    observations: Observations, zeros: Sequence[Callable[[Data], Array]], is_own: bool
) -> Iterator[tuple[Data, bool]]:
    """Each observation to try, and whether it is needed however costly: the extremes, and each breakpoint's sides."""
    spread = observations.spread(SPREAD[not is_own])
    needed = [spread[0], spread[-1]] if is_own else [spread[len(spread) // 2]]
    needed += [data for zero in zeros for data in observations.beside(zero)]
    distinct = {
        key_of(data): data
        for data in (*needed, *(observations.at_ends() + observations.likeliest()[1:] if is_own else ()), *spread)
    }
    return ((data, key in map(key_of, needed)) for key, data in distinct.items())


def _without_answer(failure: Failure, numbers: Numbers, readings: Sequence[Reading], data: Data) -> bool | None:
    """Where the mathematics has no answer for typical data, a formula may not give one."""
    if not isinstance(failure, NoAnswer | Inapplicable) or getattr(failure, "reason", "") == "impossible_observation":
        return None
    is_degenerate = all(y.distribution.support.is_discrete for y in numbers.setting.observed)
    return None if is_degenerate or not np.isfinite([reading(data) for reading in readings]).all() else False


def _log_posterior(numbers: Numbers, data: Data) -> tuple[dict[str, Array], Array, float] | None:
    """Values of the unknowns, from the prior and around the posterior mean; the log density there; and its error."""
    posterior = numbers.solution("mmse", data)
    if isinstance(posterior, Failure):
        return None
    rng, places = np.random.default_rng(0), {}
    for x in numbers.unknowns:
        drawn = numbers.observations.draws[-1][x.name]
        found = None if x.distribution.support.values else numbers.mean(x, data)
        near = drawn[::-1]
        if found is not None and not isinstance(found, Failure):
            width = np.where(np.isfinite(found.sd), found.sd, np.abs(found.mean))
            near = found.mean + width * rng.normal(0, 1.5, drawn.shape)
            step = x.distribution.support.step
            if step is not None:
                near = drawn + step.value * np.round((near - drawn) / step.value) if step.is_constant else drawn
        places[x.name] = np.concatenate([drawn, near])
    model = numbers.model_at(data)
    pairs = zip(numbers.unknowns, model.unknowns, strict=True)
    log_joint = evaluate(
        model.log_joint().log_value, {x.name: _recoded(places[x.name], x.labels, own.labels) for x, own in pairs}
    )
    log_total, error = posterior.log_total()
    return (places, log_joint - log_total, error) if np.isfinite(log_joint).any() else None
