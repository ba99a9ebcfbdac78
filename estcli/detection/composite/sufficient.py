"""A composite test whose ratio is a function of one number with a law of its own, which then stands for the data.

By the factorisation theorem, a sufficient statistic has the same likelihood ratio as the data that it sums up. It need
be sufficient only once the unknowns are removed, as a matched filter's envelope is for a signal of unknown phase. So
each candidate is tried on data: it stands only if it gives the same ratio as they do, under any way of scoring.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estcli.detection.composite.exact import LISTED_ACCURACY, MOST_FREE, is_few, scored_number_detector
from estcli.detection.composite.scorer import WORK_TO_START
from estcli.detection.composite.scores import Score
from estcli.detection.laws.base import Detector
from estcli.detection.laws.conditioning.reduction import reduced
from estcli.detection.laws.conditioning.statistic import Statistic, affine_law
from estcli.detection.observed import has_counts, log_ratios, versions
from estcli.detection.plain import Equivalent, region_rule, weighted_text
from estcli.detection.thresholds import Threshold
from estcli.errors import NotConverged
from estcli.graph.arithmetic import square
from estcli.graph.arrays import broadcast, concatenate
from estcli.graph.budget import budget
from estcli.graph.expr import Expr, variable
from estcli.graph.program import evaluate
from estcli.graph.sums import total
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.target import Variable, ancestors_first
from estcli.method import Method
from estcli.model.model import Model, Observed

if TYPE_CHECKING:
    from estcli.model.build import Problem

PROBES, FEWEST_DISTINCT = 12, 5  # data sets from each source, and the different ratios that they must show
MOST_NUMBERS = 2_000_000  # in all of those
STRETCH = 4  # of some entries of some probes, out to where a rare state of the latent variables would decide the ratio
MOST_DIRECTIONS = 4  # in which a normal mean may move
SAME_RATIO = 1e-7  # relative, and ten times the accuracy of the scores
NUMBER = "the statistic"  # a name that no spec can use
SUFFICIENT = Method(
    "exact law of a sufficient statistic",
    "The ratio depends on the data through one number, whose law is known, so the region is found from roots.",
)


class Candidate(NamedTuple):
    formula: Expr
    text: str | None  # as `plain_rule` shows it
    weights: np.ndarray | None = None


def sufficient_detector(problem: Problem, scores: Sequence[Score], sources: Sequence[Model]) -> Detector | None:
    """Error rates refer to the `sources`: each hypothesis with its prior, or at the values of a generalised test."""
    models = [score.model for score in scores]
    names, size = [y.name for y in models[0].observed], sum(y.symbol.size for y in models[0].observed)
    if has_counts(models[0]) or not 1 < size <= MOST_NUMBERS / (2 * PROBES):
        return None
    if any(not y.distribution.names.isdisjoint(names) for model in models for y in model.observed):
        return None
    if not scores[0].is_maximised:  # then the unknowns may drop out of the number's law, as latent variables do
        models = sources = [replace(x, unknowns=(), latent=x.unknowns + x.latent, start={}) for x in models]
    elif max(score.dimension for score in scores) > MOST_FREE:
        return None
    if not all(x.distribution.is_proper for model in models for x in model.latent):
        return None
    rng, ratios = np.random.default_rng(0), None
    drawn = [source.simulate(rng, PROBES) for source in sources]
    data = {name: np.concatenate([each[name] for each in drawn]) for name in names}
    for y in models[0].observed:
        low, high = y.distribution.support[:2]
        if high.equals(np.inf) and (low.equals(0) or low.equals(-np.inf)):
            data[y.name][1::4] *= rng.choice([1, STRETCH], data[y.name][1::4].shape)
    for name, seen in (models[0].observation or {}).items():
        data[name][0] = seen.values
    for candidate in _candidates(problem, models):
        shorter = [model for each in (*models, *sources) if (model := _seen_through(each, candidate.formula))]
        if len(shorter) < len(models) + len(sources):
            continue
        own = [replace(score, model=model) for score, model in zip(scores, shorter, strict=False)]
        if not is_few(own):
            continue
        ratios = _ratios(scores, data) if ratios is None else ratios
        if len(np.unique(ratios.round(6))) < FEWEST_DISTINCT or not np.isfinite(ratios).all():
            return None
        with suppress(NotConverged):
            again = _ratios(own, {NUMBER: evaluate(candidate.formula, data)})
            if np.allclose(again, ratios, SAME_RATIO, SAME_RATIO):
                found = scored_number_detector(own, shorter[len(models) :], None)
                return found and _in_plain_units(found, candidate, models[0])
    return None


def _ratios(scores: Sequence[Score], data: Mapping[str, np.ndarray]) -> np.ndarray:
    with budget(WORK_TO_START):
        fine = (replace(score, options=replace(score.options, tolerance=LISTED_ACCURACY)) for score in scores)
        return log_ratios(*(score.each(data)[0] for score in fine))


def _candidates(problem: Problem, models: Sequence[Model]) -> Iterator[Candidate]:
    """For normal data, their part in the span of the means. For any, their total and that of their squares."""
    (y, *others), found = models[0].observed, _mean_span(models)
    values = concatenate([x.symbol for x in models[0].observed])
    if found is not None and len(found[1]) == 1:
        weights = np.round(found[1][0] / found[1][0][np.abs(found[1][0]).argmax()], 14) + 0.0
        if np.ptp(weights):
            weights, text, shown = (weights, None, None) if others else weighted_text(problem, y, weights)
            yield Candidate(total(values * weights), text, shown)
    elif found is not None and 1 < len(found[1]) <= MOST_DIRECTIONS:
        centre, filters = found
        outputs = [total((values - centre) * row) for row in filters]
        yield Candidate(sum(map(square, outputs[1:]), square(outputs[0])), None)
    is_real = y.complex_shape is None
    yield Candidate(total(values), f"sum({y.name})" if is_real and not others else None)
    squares = f"sum({y.name}^2)" if is_real else f"sum(abs({y.name})^2)"
    yield Candidate(total(square(values)), None if others else squares)


def _mean_span(models: Sequence[Model]) -> tuple[np.ndarray, np.ndarray] | None:
    """One mean, and matched filters for the directions in which the others differ from it, at random unknowns."""
    rng, observed, means = np.random.default_rng(0), models[0].observed, []
    each = [[law for y in ys if (law := y.distribution.gaussian())] for ys in zip(*versions(models), strict=True)]
    if any(len(laws) < len(observed) for laws in each):
        return None
    for model, laws in zip(models, each, strict=True):
        values = {x.name: rng.uniform(0.1, 0.9, (PROBES, *x.shape)) for x in model.unknowns + model.latent}
        mean = concatenate([broadcast(law.mean, y.shape) for law, y in zip(laws, observed, strict=True)])
        means.append(np.broadcast_to(evaluate(mean, values), (PROBES, mean.size)))
    centre, cov = means[0][0], each[0][0].cov
    differences = np.concatenate(means) - centre
    if cov is not None and not cov.names and len(cov.value) == len(centre):
        white = np.linalg.inv(np.linalg.cholesky(cov.value))
        return centre, Span(differences @ white.T).basis @ white
    sds = [1.0 if law.sd is None or law.sd.names else law.sd.value for law in each[0]]
    units = np.concatenate([np.broadcast_to(sd, y.shape).ravel() for sd, y in zip(sds, observed, strict=True)])
    return centre, Span(differences / units).basis / units


def _seen_through(model: Model, formula: Expr) -> Model | None:
    """The model in which only that number is observed, if it has a closed law given the unknowns and latent values."""
    short = reduced(Statistic.of(model.latent + model.observed, formula))
    law = affine_law(short.formula, short.variables)
    if law is None:
        return None
    number, seen = Variable(variable(NUMBER), law), None
    if model.observation:
        values = {name: x.values for name, x in model.observation.items()}
        seen = {NUMBER: Observed(np.asarray(evaluate(formula, values)))}
    latent = ancestors_first(short.variables, of=law.names & {x.name for x in short.variables})
    if any(x.shape for x in latent):
        return None
    return Model(model.unknowns, (number,), seen, start=model.start, latent=tuple(latent)).without_idle_unknowns()


def _in_plain_units(detector: Detector, candidate: Candidate, model: Model) -> Detector:
    """The region of the number is the test's plain rule."""

    def plain_rule(threshold: Threshold) -> Equivalent | None:
        region = candidate.text and detector.region and detector.region(threshold.t, threshold.share)
        if not region or candidate.text is None:
            return None
        seen = {name: x.values for name, x in (model.observation or {}).items()}
        observed = float(evaluate(candidate.formula, seen)) if seen else None
        return region_rule(model, candidate.text, region, observed, candidate.weights)

    return detector._replace(method=SUFFICIENT, region=None, plain_rule=plain_rule)
