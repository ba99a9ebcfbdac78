"""The likelihoods and the statistic, at the observation and as expressions of new data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from estcli.detection.laws.base import ROUNDING, Seen
from estcli.errors import Inapplicable, Invalid, NoAnswer, NotConverged
from estcli.graph.arithmetic import where
from estcli.graph.derivatives import rounding
from estcli.graph.expr import Expr, Shape, constant
from estcli.graph.program import Program, evaluate
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.model.problem import Hypothesis, Test


def draw_shape(y: Variable) -> Shape:
    return y.shape[: len(y.shape) - len(y.distribution.event_shape)]


def versions(models: Sequence[Model]) -> Iterator[list[Variable]]:
    """Each observed variable, as every hypothesis has it."""
    for y in models[0].observed:
        yield [version for model in models for version in model.observed if version.name == y.name]


def is_censored(model: Model) -> bool:
    return any(seen.is_censored for seen in (model.observation or {}).values())


def has_counts(model: Model) -> bool:
    """Whether some entries of the data stand for several draws."""
    return any(seen.counts is not None for seen in (model.observation or {}).values())


def log_ratios(null: np.ndarray, alternative: np.ndarray) -> np.ndarray:
    """Data that both hypotheses fit infinitely well, or not at all, favour neither."""
    return np.where(null == alternative, 0.0, alternative - null)


def log_ratio_expression(models: Sequence[Model]) -> Expr:
    """log L, with the observed variables left free."""
    logs = [model.log_joint(of_new_data=True).log_value for model in models]
    null, alternative = (where(log > -math.inf, log, -math.inf) for log in logs)  # NaN stands for density 0
    return alternative - null


def values_of(hypotheses: Sequence[Hypothesis]) -> np.ndarray:
    """[hypothesis, ...], where they are the values of one unknown."""
    return np.array([value for hypothesis in hypotheses for value in hypothesis.value.values()])


def log_likelihoods(hypotheses: Sequence[Hypothesis]) -> list[Seen] | None:
    """Each hypothesis's, or None with no observation. The values of one unknown are one batch."""
    whole = hypotheses[0].whole
    if whole.observation is None:
        return None
    if hypotheses[0].value and not whole.latent:
        (x,), log_value = whole.unknowns, sum((factor.log_value for factor in whole.likelihood_factors()), constant(0))
        logs = Program(log_value, over=[x.symbol])({x.name: values_of(hypotheses)})[0]
    else:
        logs = np.array([evaluate(each.model.log_joint().log_value) for each in hypotheses])
    found = [log_score_of(whole, log) for log in logs.tolist()]
    check_possible(found)
    if [score.value for score in found].count(math.inf) > 1:
        raise NotConverged("The observation is at a pole of several hypotheses' densities, so their ratio is unknown.")
    return found


def log_score_of(model: Model, value: float, error: float = 0.0) -> Seen:
    """With the rounding of a sum over the model's draws added to its error. NaN stands for density 0."""
    if not math.isfinite(value):
        return Seen(-math.inf if math.isnan(value) else value)
    return Seen(value, error + 4 * ROUNDING * (abs(value) + 2 * model.draw_count))


def check_possible(log_scores: Sequence[Seen]) -> None:
    if all(score.value == -math.inf for score in log_scores):
        raise NoAnswer("impossible_observation", "The observation is impossible under every hypothesis.")


def log_ratio_of(seen: Sequence[Seen] | None) -> Seen | None:
    if seen is None:
        return None
    return Seen(seen[1].value - seen[0].value, seen[0].error + seen[1].error)


def statistic_of(test: Test, model: Model) -> Seen | None:
    """The user's own, at the observation."""
    if test.statistic is None or model.observation is None:
        return None
    if any(model.observation[name].is_censored for name in test.statistic.names):
        raise Inapplicable("The `statistic` needs exact values, but some are censored.", test.location)
    values = {name: seen.values for name, seen in model.observation.items()}
    value, error = map(float, Program(test.statistic, rounding(test.statistic))(values))
    if math.isnan(value):
        raise Invalid("The `statistic` has no value at the observation.", test.location)
    return Seen(value, 4 * error + ROUNDING * abs(value) if math.isfinite(error + value) else 0.0)
