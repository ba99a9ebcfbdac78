"""The course of a sequential test over the draws that were seen."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING
from estcli.detection.observed import has_counts, is_censored, log_ratios
from estcli.detection.sequential.steps import TIE
from estcli.errors import Invalid, NoAnswer
from estcli.graph.expr import describe_shape
from estcli.graph.program import Program

if TYPE_CHECKING:
    from estcli.model.build import Problem


class Path(NamedTuple):
    """The running log ratio after each draw, or for a CUSUM its rise from its lowest point so far."""

    values: np.ndarray
    rounding: np.ndarray

    def stop(self, low: float, high: float) -> tuple[int, int] | None:
        """How many draws the test uses, and the hypothesis that it says. None if it goes on."""
        slack = TIE + self.rounding
        is_low, is_high = self.values <= low + slack, self.values >= high - slack
        (ends,) = np.nonzero(is_low | is_high | np.isnan(self.values))
        if not ends.size:
            return None
        if math.isnan(self.values[ends[0]]):
            raise NoAnswer("impossible_observation", f"Draw {ends[0] + 1} is impossible under both hypotheses.")
        return int(ends[0]) + 1, int(not is_low[ends[0]])


def observed_path(problem: Problem, *, is_cusum: bool) -> Path | None:
    draws = _draws(problem)
    return None if draws is None else path_of(problem, draws, is_cusum=is_cusum)


def path_of(problem: Problem, draws: Mapping[str, np.ndarray], *, is_cusum: bool) -> Path:
    models = [hypothesis.model for hypothesis in problem.one_draw.hypotheses]
    logs = (model.log_joint(of_new_data=True).log_value for model in models)
    null, alternative = np.fmax(Program(*logs, over=[y.symbol for y in models[0].observed])(draws), -np.inf)
    steps = np.where(np.maximum(null, alternative) > -np.inf, log_ratios(null, alternative), np.nan)
    sizes = np.where(np.isfinite(steps), np.abs(null) + np.abs(alternative) + 1, 0)
    if not is_cusum:
        return Path(np.cumsum(steps), ROUNDING * np.cumsum(sizes))
    # Any fall by more than all the rises together leads back to 0, as one of -inf does.
    sums = np.cumsum(np.maximum(steps, -1 - steps[np.isfinite(steps)].clip(0).sum()))
    lowest = np.minimum.accumulate(np.minimum(sums, 0))
    since = np.maximum.accumulate(np.where(sums == lowest, np.cumsum(sizes), 0))
    return Path(sums - lowest, ROUNDING * (np.cumsum(sizes) - since + np.abs(lowest)))


def _draws(problem: Problem) -> dict[str, np.ndarray] | None:
    """Each observed variable's values, with the draws along the first axis."""
    whole, place = problem.hypotheses[0].model, problem.spec.keys.get("observation", problem.test).location
    if whole.observation is None:
        return None
    if has_counts(whole) or is_censored(whole):
        raise Invalid(
            "A sequential test needs each draw's exact value, in order: no `counts`, and none censored.", place
        )
    draws = {}
    for y in problem.one_draw.hypotheses[0].model.observed:
        values = whole.observation[y.name].values
        if y.shape not in (values.shape, values.shape[1:]):
            one, seen = describe_shape(y.shape), describe_shape(values.shape)
            raise Invalid(f"One draw of `{y.name}` is {one}, so its observation can't be {seen}.", place)
        draws[y.name] = values.reshape(-1, *y.shape)
    if len({len(values) for values in draws.values()}) > 1:
        raise Invalid("A sequential test needs as many draws of each observed variable.", place)
    return draws
