"""Whether a formula agrees with the numerical solvers.

What is checked is the text that would be shown, read back by the spec's own parser. So the check shares nothing with
the algebra but the spec.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from estcli.errors import Failure, Inapplicable, NoAnswer
from estcli.graph.budget import budget
from estcli.graph.expr import Array, walk
from estcli.graph.program import evaluate
from estcli.graph.special import factorial
from estcli.inference.target import Variable
from estcli.solvers.derive.numerical import (
    AGREEMENT,
    DISAGREES,
    SPREAD,
    UNCONFIRMED,
    Numbers,
    Reading,
    Unchecked,
    linear_value,
    recoded,
)
from estcli.solvers.derive.observations import Observations, key_of
from estcli.solvers.derive.settings import Data

ERRORS = 2  # a solver's stated error counts this many times, which for a sampled result is six standard errors
# Work is counted as `graph.budget` does, and a hundred million is a second or so.
WORK_FOR_SPREAD = 4e7  # after this much on one formula, only the observations that matter most are tried
LOOSEST = 0.1  # relative: at some setting, a risk's error must be within this
DEPTH = 12.0  # the posterior is compared where its log is within this of its top


def agree(ours: Array, theirs: Array, error: Array = 0.0, scale: Array = 0.0) -> bool:
    allowed = AGREEMENT * np.maximum(np.abs(theirs), scale) + ERRORS * np.asarray(error)
    return bool(np.all((ours == theirs) | (np.isfinite(theirs) & (np.abs(ours - theirs) <= allowed))))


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
                is_first = numbers is self.settings[0]
                for data, is_needed in _trials(numbers.observations, zeros, is_first):
                    if not is_needed and work.spent > WORK_FOR_SPREAD:
                        continue
                    verdict = compare(numbers, readings, data)
                    if verdict is False and not any(reading.has_lost_digits() for reading in readings):
                        raise Unchecked(DISAGREES)
                    verdicts += [verdict] * is_first
                    for i, zero in enumerate(zeros):
                        sides[i].update([float(np.sign(zero(data)))] if verdict else [])
        if 2 * verdicts.count(True) < min(len(verdicts), SPREAD[0]) or any(len(signs) < 2 for signs in sides.values()):
            raise Unchecked(UNCONFIRMED)

    def maximum(self, estimator: str, texts: Mapping[str, Sequence[str]]) -> None:
        """Where the solver finds several maxima, any point as high will do."""

        def compare(numbers: Numbers, readings: Sequence[Reading], data: Data) -> bool | None:
            maxima = numbers.solution(estimator, data)
            if isinstance(maxima, Failure):
                return _without_answer(maxima, numbers, readings, data)
            model, entries, point = numbers.model_at(data), iter(readings), {}
            for x in model.unknowns:
                entry_readings = [next(entries) for _ in texts[x.name]]
                decoded = [
                    recoded(reading(data), reading.formula.labels.decoding((x.labels or {}).values()), x.labels)
                    for reading in entry_readings
                ]
                point[x.name] = np.reshape(decoded, x.shape)
            scales = {name: 1e-2 * np.median(np.abs(numbers.observations.draws[-1][name])) for name in point}
            if all(
                agree(point[name], best, maxima.error[name], scales[name]) for name, best in maxima.points[0].items()
            ):
                return True
            log_value = (model.log_joint() if estimator == "map" else model.log_likelihood()).log_value
            has_ties = len(maxima.points) > 1 or maxima.plateau is not None
            return has_ties and agree(evaluate(log_value, point), evaluate(log_value, maxima.points[0]), scale=1e-2)

        self._everywhere([text for formulas in texts.values() for text in formulas], compare)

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
            points = [data for zero in reading.zeros(()) for data in observations.beside(partial(reading, expr=zero))]
            points += observations.at_ends()
            batch = {
                name: np.concatenate([drawn, *([data[name]] for data in points)])
                for name, drawn in observations.pool.items()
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
    observations: Observations, zeros: Sequence[Callable[[Data], Array]], is_first: bool
) -> Iterator[tuple[Data, bool]]:
    """Each observation to try, and whether it is needed however costly: the extremes, and each breakpoint's sides."""
    spread = observations.spread(SPREAD[not is_first])
    needed = [spread[0], spread[-1]] if is_first else [spread[len(spread) // 2]]
    needed += [data for zero in zeros for data in observations.beside(zero)]
    distinct = {
        key_of(data): data
        for data in (*needed, *(observations.at_ends() + observations.likeliest()[1:] if is_first else ()), *spread)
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
        model.log_joint().log_value,
        {x.name: recoded(places[x.name], x.labels, solved_x.labels) for x, solved_x in pairs},
    )
    log_total, error = posterior.log_total()
    return (places, log_joint - log_total, error) if np.isfinite(log_joint).any() else None
