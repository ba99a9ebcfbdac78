"""How well a fit agrees with its data. This is the one place that chooses a statistic, and how to calibrate it.

`readings` has each reading's own law, from which come its `residuals` and the `anderson_darling` statistic. The
`bootstrap` draws the data again, under the same `censoring`, and fits each set.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from estcli.distributions.base import per_draw
from estcli.errors import Failure, Inapplicable
from estcli.graph.arithmetic import square
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.program import Program
from estcli.graph.structure import pick
from estcli.graph.sums import total
from estcli.inference.gaussian.recognize import whitened
from estcli.inference.optimize import Maxima
from estcli.inference.target import Variable
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import Goodness
from estcli.solvers.goodness.anderson_darling import AndersonDarling
from estcli.solvers.goodness.bootstrap import Experiment, bootstrap_p_value
from estcli.solvers.goodness.censoring import data_of
from estcli.solvers.intervals.linear_normal import linear_normals

# The unknowns and the data, each with one batch axis in front -> the statistic of each data set
Statistic = Callable[[Mapping[str, Array]], np.ndarray]

EXACT_ERROR = 1e-9  # relative, of a chi-squared tail
BINARY = (
    "With one trial in each row, the deviance follows from the fit and shows no misfit. Pool like rows as binomials."
)


def goodness_of(model: Model, maxima: Maxima, options: Options, notes: list[str]) -> Goodness | None:
    """What can't be had of it is left out with a note, and the fit stands."""
    point, found = maxima.points[0], None
    try:
        name, statistic, df = _statistic(model)
        values = {name: np.asarray(x)[None] for name, x in {**point, **data_of(model)}.items()}
        found = Goodness(name, max(statistic(values).item(), 0.0), df=df)
        if math.isnan(found.value):
            raise Inapplicable("Its statistic is undefined at the estimate.")
        if (df if df is not None else model.draw_count * _widest_draw(model) - model.free_count) <= 0:
            raise Inapplicable("The fit has as many unknowns as readings, which leaves nothing to test it by.")
        if name == "deviance" and all(y.distribution.support.high.equals(1) for y in model.observed):
            notes.append(BINARY)
        if name == "chi_squared" and linear_normals(model, maxima):
            from scipy.special import chdtrc

            p_value = float(chdtrc(df, found.value))
            return found._replace(p_value=p_value, error=EXACT_ERROR * p_value)
        experiment = Experiment(model, point)
        p_value, error, draws = bootstrap_p_value(experiment, _statistic(experiment.model)[1], found.value, options)
        return found._replace(p_value=p_value, error=error, draws=draws)
    except Failure as failure:
        notes.append(f"The goodness of fit has no {'p-value' if found else 'value'}. {failure.message}")
        return None if found is None or math.isnan(found.value) else found


def _statistic(model: Model) -> tuple[str, Statistic, int | None]:
    """Its name, its function and its degrees of freedom."""
    seen = model.observation or {}
    is_plain = not (model.latent or any(y.is_censored for y in seen.values()))
    for name, terms_of in (("chi_squared", _squares), ("deviance", _deviances)) if is_plain else ():
        terms = [x for y in model.observed if (x := terms_of(y, model)) is not None]
        if len(terms) == len(model.observed):
            return name, *_sum_over_draws(terms, model)
    return "anderson_darling", AndersonDarling(model), None


def _sum_over_draws(terms: list[Expr], model: Model) -> tuple[Statistic, int]:
    whole, count = constant(0), 0.0
    for y, own in zip(model.observed, terms, strict=True):
        law, counts = y.distribution, (model.observation or {})[y.name].counts
        draws = y.shape[: len(y.shape) - len(law.event_shape)]
        is_seen = np.ones(draws, bool) if counts is None else counts > 0
        whole += total(pick(broadcast(own, draws), is_seen), None if counts is None else counts[is_seen])
        free = math.prod(law.event_shape) - bool(law.event_shape and law.trials())  # class counts have a known total
        count += free * (is_seen if counts is None else counts).sum()
    program = Program(whole, over=[y.symbol for y in model.observed])
    return lambda values: program(values)[0], int(count) - model.free_count


def _squares(y: Variable, _: Model) -> Expr | None:
    """Of each draw's residual, in units of a noise whose size is known."""
    law = y.distribution
    normal = None if law.is_sequence else law.gaussian()
    if normal is None or any(spread is not None and spread.names for spread in normal[1:]):
        return None
    return per_draw(square(whitened(y.symbol - normal.mean, normal, None)), len(law.event_shape))


def _deviances(y: Variable, model: Model) -> Expr | None:
    """Twice the fall in log density from a fit that meets the reading. None for an unknown number of trials."""
    best = y.distribution.log_saturated(y.symbol)
    if best is None or not best.names <= {other.name for other in model.observed}:
        return None
    return 2 * (best - y.distribution.log_density(y.symbol))


def _widest_draw(model: Model) -> int:
    return max(math.prod(y.distribution.event_shape) for y in model.observed)
