"""The same rule in the units of a plain statistic, such as a mean or a sum of squares, of which L is a function.

In an exponential family, log L between two members is affine in the sufficient statistic, so the threshold maps
exactly. With free unknowns L is some other function of it, which the data sets that were scored trace out. Either
relation is tested on data, so it is found however the densities are written.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING, Examples, Region
from estcli.detection.laws.regions import in_words
from estcli.detection.observed import has_counts, versions
from estcli.detection.thresholds import Threshold
from estcli.errors import Invalid
from estcli.graph.derivatives import gradient
from estcli.graph.expr import variable
from estcli.graph.pairs import join, split
from estcli.graph.program import Program, evaluate
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.results import PlainRule

if TYPE_CHECKING:
    from estcli.model.build import Problem

PROBES, PROBE_NUMBERS = 12, 20_000  # data sets under each hypothesis, and the most numbers in them
ALIKE_DRAWS = 16  # which stand for any number of independent draws of one law
STRETCH = 30  # takes a probe far beyond any kink that the hypotheses' own draws would miss
AFFINE = 1e-11  # a misfit this small beside the log densities is their rounding


class Equivalent(NamedTuple):
    rule: PlainRule
    errors: Any  # in the shape of its region

    def contradicts(self, says_second: bool) -> bool:
        """Whether it decides otherwise at the observation, which then lies beyond the data that it was found from."""
        x = self.rule.observed
        if x is None:
            return False
        low, high = (np.array(self.rule.region) + np.array(self.errors) * ([-1, 1] if says_second else [1, -1])).T
        return bool(((low <= x) & (x <= high)).any()) != says_second


class _Statistic(NamedTuple):
    """Of one variable, from values[..., draw] and how often each was seen."""

    text: str
    of: Callable[[np.ndarray, np.ndarray], np.ndarray]
    is_whole: bool = False  # whether it takes only whole values
    weights: np.ndarray | None = None


def _total(text: str, term: Callable[[np.ndarray], np.ndarray], is_whole: bool = False) -> _Statistic:
    return _Statistic(text, lambda values, counts: (counts * term(values)).sum(-1), is_whole)


def _is_whole(y: Variable) -> bool:
    support = y.distribution.support
    if support.values is not None:
        return all(not value.names and not np.any(value.value % 1) for value in support.values)
    return support.step is not None and support.step.equals(1) and (support.origin is None or support.origin.equals(0))


def _sums(y: Variable) -> Iterator[_Statistic]:
    """Those with a term for each draw. A centre is the location of H0's law."""
    name, is_whole = y.name, _is_whole(y)
    if y.complex_shape is not None:
        yield _total(f"sum(abs({name})^2)", np.square)
        return
    yield _total(f"sum({name})", lambda values: values, is_whole)
    yield _total(f"sum({name}^2)", np.square, is_whole)
    yield _total(f"sum(abs({name}))", np.abs, is_whole)
    yield _total(f"sum(log({name}))", np.log)
    yield _total(f"sum(1/{name})", np.reciprocal)
    form = y.distribution.location_scale()
    if form is not None and not form[0].names and not form[0].shape and float(form[0].value):
        centre = float(form[0].value)
        offset = f"{name} {'-+'[centre < 0]} {abs(centre):.15g}"
        yield _total(f"sum(({offset})^2)", lambda values: (values - centre) ** 2)
        yield _total(f"sum(abs({offset}))", lambda values: np.abs(values - centre))


def _extreme(y: Variable, side: int) -> _Statistic:
    def of(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return side * np.where(counts > 0, side * values, -np.inf).max(-1)

    return _Statistic(f"{'max' if side > 0 else 'min'}({y.name})", of, _is_whole(y))


def _signals(problem: Problem, y: Variable) -> Iterator[tuple[str, np.ndarray]]:
    """The spec's own lists of numbers that have the variable's shape."""
    for name, entry in problem.spec.let.items():
        with suppress(Invalid):
            value = problem.value_of(name, entry.location)
            if value.names:
                continue
            if y.complex_shape is not None and value.shape == y.complex_shape:
                yield name, split(value.value).ravel()
            elif y.complex_shape is None and value.shape == y.shape and not np.iscomplexobj(value.value):
                yield name, value.value.ravel()


def _correlation(name: str, signal: np.ndarray, y: Variable) -> _Statistic:
    text = f"sum({name}*{y.name})" if y.complex_shape is None else f"real(sum(conj({name})*{y.name}))"
    return _total(text, lambda values: signal * values)


def equivalent(
    text: str,
    region: list[list[float]],
    errors: Any,
    observed: float | None,
    is_whole: bool = False,
    weights: Any = None,
) -> Equivalent:
    words = in_words(text, region, errors, (-math.inf, math.inf), is_whole, with_errors=True)
    return Equivalent(PlainRule(text, region, words, observed, weights), errors)


def _stated(statistic: _Statistic, model: Model, region: np.ndarray, errors: np.ndarray) -> Equivalent:
    """A sum of continuous draws is given as their mean."""
    y, text, unit, observed = model.observed[0], statistic.text, 1.0, None
    if text == f"sum({y.name})" and not y.distribution.support.is_discrete:
        text, unit = f"mean({y.name})", model.draw_count * math.prod(y.distribution.event_shape)
    if model.observation is not None:
        seen = model.observation[y.name]
        counts = 1.0 if seen.counts is None else seen.counts.reshape(-1, 1).repeat(seen.values.size // seen.counts.size)
        observed = float(statistic.of(seen.values.ravel(), np.asarray(counts))) / unit
    ends = [
        [int(end) if statistic.is_whole and math.isfinite(end) else end for end in run]
        for run in (region / unit).tolist()
    ]
    return equivalent(text, ends, (errors / unit).tolist(), observed, statistic.is_whole, statistic.weights)


def region_rule(model: Model, text: str, region: Region, observed: float | None, weights: Any) -> Equivalent | None:
    """The rule on a sufficient statistic, from the region of that number."""
    if not region.values:
        return None
    ends = np.array(region.values, float)
    is_whole = _is_whole(model.observed[0]) and weights is None
    statistic = _Statistic(text, lambda *_: np.array(observed), is_whole, weights)
    return _stated(statistic, model, ends, np.zeros(ends.shape) if region.error is None else np.array(region.error))


def weighted_text(problem: Problem, y: Variable, weights: np.ndarray) -> tuple[np.ndarray, str | None, Any]:
    """A correlation's weights, as those of the spec's own list if one is in proportion, its text, and what it shows."""
    for name, signal in _signals(problem, y):
        if signal.any() and np.allclose(signal, weights * (signal @ weights) / (weights @ weights), 1e-11, 0):
            return signal, f"sum({name}*{y.name})", None
    return weights, f"sum(w*{y.name})" if y.complex_shape is None else None, weights.reshape(y.shape)


def _beyond(statistic: _Statistic, model: Model, edge: float, error: float, side: int) -> Equivalent:
    """The rule that says H1 strictly above (1) or below (-1) an edge."""
    if statistic.is_whole:
        slack = min(error, 0.25)
        edge, error = side * (math.floor(side * edge + slack) + 1), math.floor(2 * error)
    region, errors = np.array([[edge, side * math.inf]]), np.array([[error, 0.0]])
    return _stated(statistic, model, region[:, ::side], errors[:, ::side])


def simple_rule(problem: Problem, threshold: Threshold) -> Equivalent | None:
    """For hypotheses that leave nothing free, where one variable bears on them."""
    models = _informative([hypothesis.model for hypothesis in problem.hypotheses])
    if models is None or not math.isfinite(threshold.t):
        return None
    y, (probed, copies) = models[0].observed[0], _shortened(models)
    logs = [model.log_joint(of_new_data=True).log_value for model in probed]
    data = _probes([model.observed[0] for model in probed])
    null, alternative = Program(*logs, over=[probed[0].observed[0].symbol])({y.name: data})
    is_finite = np.isfinite(null + alternative)
    ratios, sizes = (alternative - null)[is_finite], (1 + np.abs(null) + np.abs(alternative))[is_finite]
    data, ones = data[is_finite], np.ones(1)
    if len(data) < 4:
        return None
    ends = [[end.value for end in model.observed[0].distribution.support[:2]] for model in models]
    if not all(map(np.array_equal, *ends)) or not is_finite.all():
        is_level = np.ptp(ratios) <= AFFINE * sizes.max()
        return _by_support(models, copies * float(ratios[0]), threshold) if is_level else None

    def candidates() -> Iterator[_Statistic]:
        yield from _sums(y)
        if copies == 1 and y.symbol.size > 1:
            (slopes,) = gradient(logs[1] - logs[0], [probed[0].observed[0].symbol])
            weights = np.ravel(evaluate(slopes, {y.name: data[0]}))
            weights = np.round(weights / np.abs(weights).max(), 14) + 0.0
            yield from (_correlation(name, signal, y) for name, signal in _signals(problem, y))
            shown = weights.reshape(y.shape) if y.complex_shape is None else join(weights.reshape(*y.complex_shape, 2))
            yield _correlation("w", weights, y)._replace(weights=shown)

    for statistic in candidates():
        values = statistic.of(data.reshape(len(data), -1), ones)
        line = _line_through(values, ratios, sizes)
        if line is not None:
            offset, slope, rounding = line
            edge = (threshold.t - copies * offset) / slope
            error = (threshold.error + copies * rounding) / abs(slope) + abs(edge) * 4 * ROUNDING
            return _beyond(statistic, models[0], edge, error, 1 if slope > 0 else -1)
    return None


def _informative(models: Sequence[Model]) -> list[Model] | None:
    """The models of the one variable whose law differs between them, if its values are numbers."""
    columns = list(versions(models))
    if any(y.distribution.names for ys in columns for y in ys):
        return None
    differing = columns if len(columns) == 1 else list(filter(_differs, columns))
    if len(differing) != 1 or differing[0][0].labels:
        return None
    ys = differing[0]
    if has_counts(models[0]) and any(y.distribution.shape for y in ys):
        return None
    return [replace(model, observed=(y,)) for model, y in zip(models, ys, strict=True)]


def _differs(ys: Sequence[Variable]) -> bool:
    first, second = Program(*(y.distribution.log_density(y.symbol) for y in ys))({ys[0].name: _probes(ys)})
    return not np.array_equal(first, second, equal_nan=True)


def _shortened(models: Sequence[Model]) -> tuple[Sequence[Model], float]:
    """Draws that are alike as a few of them, and how many times that number they are."""
    ys = [model.observed[0] for model in models]
    if any(y.distribution.shape or y.complex_shape is not None for y in ys):
        return models, 1.0
    symbol = variable(ys[0].name, (ALIKE_DRAWS,))
    short = [Model((), (replace(y, symbol=symbol),), None) for y in ys]
    return short, models[0].draw_count / ALIKE_DRAWS


def _probes(ys: Sequence[Variable]) -> np.ndarray:
    """Draws under each hypothesis, and the same moved far apart, or to other values of a discrete variable."""
    rng, support = np.random.default_rng(0), ys[0].distribution.support
    count = int(np.clip(PROBE_NUMBERS // ys[0].symbol.size, 2, PROBES))
    drawn = np.concatenate([y.distribution.draw(rng, {}, count, y.shape) for y in ys])
    if ys[0].distribution.trials() or support.is_simplex:
        return drawn
    if support.values is not None:
        moved = np.choose(
            rng.integers(len(support.values), size=drawn.shape), [x.value for x in support.values[:32]], mode="wrap"
        )
    elif support.step is not None:
        moved = drawn + support.step.value * rng.choice([-STRETCH, -1, 1, STRETCH], drawn.shape)
    else:
        moved = drawn + STRETCH * (drawn - np.roll(drawn, 1, 0))
    margin = 0.0 if support.is_discrete else ROUNDING
    is_inside = (support.low.value + margin <= moved) & (moved <= support.high.value - margin)
    return np.concatenate([drawn, np.where(is_inside, moved, drawn)])


def _line_through(values: np.ndarray, ratios: np.ndarray, sizes: np.ndarray) -> tuple[float, float, float] | None:
    """The offset and slope that give the ratios to the rounding of numbers of these sizes, and the line's error."""
    if not np.isfinite(values).all() or len(set(values.tolist())) < 3:
        return None
    centre = values[sizes.argmin()]
    design = np.column_stack([np.ones(len(values)), (values - centre) / np.ptp(values)]) / sizes[:, None]
    level, rise = np.linalg.lstsq(design, ratios / sizes, rcond=None)[0]
    misfit = np.abs(design @ [level, rise] - ratios / sizes).max()
    if misfit > AFFINE or abs(rise) < 1e4 * AFFINE * sizes.min():
        return None
    slope = rise / np.ptp(values)
    return level - slope * centre, slope, 16 * (misfit + ROUNDING) * float(np.sort(sizes)[len(sizes) // 2])


def _by_support(models: Sequence[Model], level: float, threshold: Threshold) -> Equivalent | None:
    """Where log L is `level` on the common support, and infinite past the one end at which the supports differ."""
    first, second = (model.observed[0].distribution.support[:2] for model in models)
    if any(end.shape for end in (*first, *second)):
        return None
    ends = [(float(a.value), float(b.value), side) for a, b, side in zip(first, second, (-1, 1), strict=True)]
    differing = [(a, b, side) for a, b, side in ends if a != b]
    if len(differing) != 1:
        return None
    null_end, other_end, side = differing[0]
    is_wider, passes = side * other_end > side * null_end, level > threshold.t + threshold.error + AFFINE * abs(level)
    statistic = _extreme(models[0].observed[0], side)
    if is_wider and not passes:
        return _beyond(statistic, models[0], null_end, 0.0, side)
    if passes and not is_wider:
        return _beyond(statistic, models[0], other_end + side * statistic.is_whole, 0.0, -side)
    return None


def traced_rule(problem: Problem, examples: Examples, threshold: Threshold) -> Equivalent | None:
    """Where the examples' log L rises with a statistic, or falls, or falls and then rises."""
    model = problem.hypotheses[0].model
    y = model.observed[0]
    supports = [hypothesis.model.observed[0].distribution.support for hypothesis in problem.hypotheses]
    # Where a support moves, L may be infinite on data that none of the examples shows.
    if y.labels is not None or any(end.names for support in supports for end in support[:2]):
        return None
    correlations = [_correlation(name, signal, y) for name, signal in _signals(problem, y) if examples.counts.ndim == 1]
    extremes = [_extreme(y, side) for side in (1, -1) if y.complex_shape is None]
    for statistic in (*_sums(y), *extremes, *correlations):
        values = statistic.of(examples.values, examples.counts)
        order = np.argsort(values, kind="stable")
        values, ratios = values[order], np.clip(examples.log_ratios[order], -1e300, 1e300)
        if np.isfinite(values).all() and _is_valley(values, ratios, examples.accuracy):
            found = _traced(values, ratios, threshold, examples.accuracy, statistic.is_whole)
            return found and _stated(statistic, model, *found)
    return None


def _is_valley(values: np.ndarray, ratios: np.ndarray, accuracy: float) -> bool:
    """Whether the ratios are a function of the rising values, which falls up to its least and then rises."""
    steps, slack = np.diff(ratios), accuracy * (1 + np.abs(ratios[1:]))
    direction = np.where(np.arange(len(steps)) < ratios.argmin(), -1, 1)
    is_tied = np.diff(values) == 0
    return bool((direction * steps >= -slack).all() and (np.abs(steps) <= slack)[is_tied].all())


def _traced(
    values: np.ndarray, ratios: np.ndarray, threshold: Threshold, accuracy: float, is_whole: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """The region and its errors. None if the ratio rises on a side where no example passes the threshold."""
    region, errors, least = [], [], int(ratios.argmin())
    for side, rows in ((-1, slice(least, None, -1)), (1, slice(least, None))):
        outward, heights = values[rows], np.maximum.accumulate(ratios[rows])
        uncertainty = threshold.error + accuracy
        first, place, last = np.searchsorted(
            heights, threshold.t + np.array([-uncertainty, accuracy, uncertainty]), "right"
        )
        if heights[-1] - heights[0] <= accuracy * (1 + abs(heights[0])):
            continue
        if place == 0 or last == len(heights):
            return None
        if is_whole:
            first = place if threshold.error < 10 * accuracy else max(first, 1)
            edge, inner, outer = outward[place], outward[first - 1] + side, outward[last]
        else:
            inner, outer = outward[max(first, 1) - 1], outward[last]
            edge = np.interp(threshold.t, heights[place - 1 : place + 1], outward[place - 1 : place + 1])
        region.append([edge, side * math.inf][::side])
        errors.append([max(abs(edge - inner), abs(outer - edge)), 0.0][::side])
    return (np.array(region), np.array(errors)) if region else None
