"""The parametric bootstrap: data sets are drawn from the fit and fitted anew, so a p-value allows for the fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from estcli.errors import Inapplicable, NotConverged
from estcli.graph.budget import Exhausted, budget
from estcli.graph.expr import Array, variable
from estcli.inference.montecarlo.draws import STANDARD_ERRORS, Draws, draw_until, draw_variables
from estcli.inference.optimize import Point, maximize_each
from estcli.inference.target import Target, Variable, factor_of, prior_factor
from estcli.model.model import Model, Observed
from estcli.options import Options
from estcli.solvers.goodness.censoring import censoring_of

TOLERANCE = 0.01  # the p-value's standard error, in units of sqrt(p (1 - p))
FEWEST_DRAWS = 200
SCHEDULE = ((math.inf, 5e8), (4000, 5e9), (2000, 3e10))  # numbers of draws, and the work that each is worth
BATCH_READINGS = 1e6
MOST_READINGS = 200_000  # in one data set
TIE = 1e-6  # relative: statistics of discrete data that differ only by the accuracy of their fits


class Experiment:
    """The one that gave the data, repeated with the fit as the truth. In `model`, each draw has an entry of its own."""

    def __init__(self, model: Model, truth: Point) -> None:
        self.truth, seen = truth, model.observation or {}
        if flat := [u.name for u in model.latent if not u.distribution.is_proper]:
            raise Inapplicable(f"The latent `{flat[0]}` is flat, so no new data can be drawn. Move it to `prior`.")
        pairs = [_draw_by_draw(y, seen[y.name], model) for y in model.observed]
        self.model = replace(model, observed=tuple(y for y, _ in pairs), observation={y.name: x for y, x in pairs})
        self.size = sum(y.symbol.size for y, _ in pairs)
        self.censorings = {y.name: found for y, own in pairs if (found := censoring_of(y, own))}
        factors = [
            self.censorings[y.name].factor() if y.name in self.censorings else factor_of(y, y.symbol, own.counts)
            for y, own in pairs
        ]
        allowed = [factor for factor in model.log_likelihood().factors if factor.prior_of in truth]
        if model.latent:
            from estcli.inference.marginalize import marginalize

            complete = Target(model.complete.unknowns, (*map(prior_factor, model.latent), *factors), truth)
            factors = list(marginalize(complete, [u.name for u in model.latent]).target.factors)
        self.log_likelihood = Target(model.unknowns, (*allowed, *factors), truth)

    def refits(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """New data sets, each with its estimate. Where that doesn't exist, it is the best point that was reached."""
        drawn, data = (
            draw_variables(self.model.latent + self.model.observed, rng, count, self.truth),
            dict[str, Array](),
        )
        for name in (y.name for y in self.model.observed):
            data |= self.censorings[name].recorded(drawn[name], rng) if name in self.censorings else {name: drawn[name]}
        return {**data, **maximize_each(self.log_likelihood, data).point}


def _draw_by_draw(y: Variable, seen: Observed, model: Model) -> tuple[Variable, Observed]:
    """Like draws are listed. Rows with parameters of their own are stacked, and counted 0 times past their count."""
    counts, event = seen.counts, y.distribution.event_shape
    are_alike = y.distribution.shape == event
    size = y.symbol.size if counts is None else counts.sum() if are_alike else counts.max() * y.symbol.size
    if size > MOST_READINGS:
        raise NotConverged(f"The bootstrap takes up to {MOST_READINGS:,} readings.")
    if counts is None or y.distribution.is_sequence:
        return y, seen
    if any(y.name in other.distribution.names for other in model.observed):
        raise Inapplicable(f"`{y.name}` has `counts`, and another variable depends on it. Repeat its rows instead.")

    def repeated(x: np.ndarray) -> np.ndarray:
        if are_alike:
            return np.repeat(x.reshape(-1, *event), counts.ravel().astype(int), 0)
        return np.broadcast_to(x, (int(counts.max()), *x.shape))

    is_counted = None if are_alike else 1.0 * np.less.outer(np.arange(counts.max()), counts)
    low, high = (None if end is None else repeated(end) for end in (seen.at_least, seen.at_most))
    seen = Observed(repeated(seen.values), is_counted, low, high)
    return replace(y, symbol=variable(y.name, seen.values.shape)), seen


def bootstrap_p_value(
    experiment: Experiment, statistic: Callable[[Mapping[str, Array]], np.ndarray], observed: float, options: Options
) -> tuple[float, float, int]:
    """The share of statistics as great as the observed one, which counts among them; its error; and the draws made.

    A data set whose statistic is undefined may lie on either side, so it adds to the error.
    """
    rng, wanted = np.random.default_rng(options.seed), math.ceil((options.tolerance or TOLERANCE) ** -2)
    batch, is_asked = max(BATCH_READINGS // experiment.size, 1), options.tolerance is not None

    def draw(count: int) -> Draws:
        with budget(math.inf if is_asked or work.spent else SCHEDULE[-1][1]):
            return Draws(statistic(experiment.refits(rng, count))[:, None])

    def shortfall(draws: Draws) -> float:
        affordable = max(min(count, len(draws) * worth / max(work.spent, 1)) for count, worth in SCHEDULE)
        return math.sqrt((wanted if is_asked else affordable) / len(draws))

    try:
        with budget(math.inf) as work:
            draws, _ = draw_until(draw, shortfall, FEWEST_DRAWS, most=max(wanted, FEWEST_DRAWS), batch=batch)
    except Exhausted:
        raise NotConverged(f"Even {FEWEST_DRAWS} refits would be slow. `--tolerance 0.07` makes them.") from None
    found = draws.values[~np.isnan(draws.values)]
    if len(found) < len(draws) / 2:
        raise NotConverged("Most simulated data sets could not be fitted.")
    p_value = (1 + np.sum(found >= observed - TIE * (1 + observed))) / (1 + len(found))
    # Agresti and Coull's standard error, which doesn't vanish with the count.
    middle = (p_value * len(found) + STANDARD_ERRORS**2 / 2) / (len(found) + STANDARD_ERRORS**2)
    error = STANDARD_ERRORS * math.sqrt(middle * (1 - middle) / len(found)) + 1 - len(found) / len(draws)
    return float(p_value), error, len(draws)
