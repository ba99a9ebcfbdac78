"""Risk without simulation: an integral or a sum over one observed number, or a sum over a small sample space."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Array
from estcli.inference.target import Variable, ancestors_first, support_box
from estcli.method import Method
from estcli.numerics.adaptive import Integrator
from estcli.solvers.risk.estimators import Data
from estcli.solvers.risk.experiment import Averages, Experiment

TOLERANCE = 1e-9  # relative, of a mean square error
MAX_MISSING = 1e-8  # of the total probability
MAX_DOUBT = 1e-3  # the error of that total, past which a simulation does better
CLEARANCE = 1e-4  # of the draws' central spread, left between the first panels and a finite end, which may be a pole
MAX_OUTCOMES, MAX_NUMBERS = 70_000, 10_000_000
MAX_INTEGRATED = 2  # continuous unknowns: beyond these, a posterior for each data set costs more than simulating
SHARES = (0, 1e-4, 1e-3, 0.01, 0.1, 0.3)  # of the pilot draws, below the first edges
FEW_OUTCOMES = "The data are discrete, with few enough outcomes that matter to add them all."
ONE_NUMBER = "One number is observed, so the errors are averaged over it directly."


class Outcomes(NamedTuple):
    data: Data
    log_counts: np.ndarray  # of the orderings for which each data set stands


def exact_averages(experiment: Experiment) -> Averages | None:
    """None where neither method applies, or where what it covered doesn't have a total probability of 1."""
    model = experiment.model
    continuous = sum(
        x.symbol.size - own.is_simplex for x in model.unknowns if not (own := x.distribution.support).is_discrete
    )
    if experiment.at is None and continuous > MAX_INTEGRATED:
        return None
    try:
        return _exact_averages(experiment)
    except NotConverged:  # the posteriors can't be had to this accuracy
        return None


def _exact_averages(experiment: Experiment) -> Averages | None:
    model = experiment.model
    if experiment.observed.size == 1 and model.observed[0].distribution.support.values is None:
        return _over_one_number(experiment, model.observed[0])
    if (outcomes := sample_space(experiment)) is None:
        return None
    totals = experiment.weighted_losses(*outcomes).sum(axis=0)
    return _averages(totals, np.zeros(len(totals)), Method("exact sum over the sample space", FEW_OUTCOMES))


def _averages(totals: np.ndarray, errors: np.ndarray, method: Method) -> Averages | None:
    missing = abs(totals[0] - 1)
    if not (missing <= MAX_MISSING + errors[0] and errors[0] <= MAX_DOUBT):
        return None
    bias, mse, failing = totals[1:].reshape(3, -1) / totals[0]
    # The data sets that were left out are extreme ones, whose squared errors are far above the mean.
    error = errors[1:].reshape(3, -1)[1] + (TOLERANCE + errors[0] + 100 * min(missing, MAX_MISSING)) * mse
    return Averages(bias, np.where(np.isinf(mse) | (error <= 1e-2 * mse), mse, np.nan), error, failing, method)


def _allowed(spacing: float, spread: float, totals: np.ndarray) -> np.ndarray:
    """Far from the origin, doubles near y are too far apart, beside its spread or an error, for the full accuracy."""
    bias, mse, failing = np.abs(totals[1:]).reshape(3, -1)
    floor = TOLERANCE + spacing / spread
    relative = floor + np.minimum(spacing / np.sqrt(mse), 1)
    failures = np.where(failing > 0, TOLERANCE + 0.01 * failing, 1)
    return np.concatenate([[floor], relative * (bias + np.sqrt(mse)), relative * mse, failures])


def _over_one_number(experiment: Experiment, y: Variable) -> Averages | None:
    if (found := _lattice(experiment, y)) is None:
        return None
    low, high, step, origin = (float(np.ravel(x)[0]) for x in found)
    is_discrete = y.distribution.support.is_discrete
    draws = np.clip(experiment.pilot[y.name].ravel(), -1e300, 1e300)
    edges = (np.quantile(draws, [*SHARES, 0.5, *(1 - np.array(SHARES[::-1]))], method="nearest") - origin) / step
    low, high = (low - origin) / step, (high - origin) / step
    if is_discrete:
        low, high, edges = np.ceil(low - 1e-9), np.floor(high + 1e-9) + 1, np.round([*edges, edges[-1] + 1])
    else:
        clearance = CLEARANCE * (edges[len(SHARES) + 1] - edges[len(SHARES) - 1])
        edges = edges[(low + clearance < edges) & (edges < high - clearance)]
    if len(edges := np.unique(edges)) < 2:
        return None

    def losses(points: np.ndarray) -> np.ndarray:
        return experiment.weighted_losses({y.name: (origin + step * points).reshape(-1, *y.shape)})

    spacing = 16 * np.spacing(abs(np.median(draws)))
    allowed = partial(_allowed, spacing, np.ptp(np.quantile(draws, [0.25, 0.75])) or step)
    totals = Integrator(losses, allowed, is_discrete).total(edges, low, high)
    return _averages(*totals, Method(f"exact {'sum' if is_discrete else 'integral'} over {y.name}", ONE_NUMBER))


def _lattice(experiment: Experiment, y: Variable) -> tuple[Array, Array, Array, Array] | None:
    """The ends, step and origin of all the values that y may take. None if its lattice moves with what is drawn."""
    model = experiment.model.given(experiment.at or {})
    low, high = support_box(ancestors_first(model.unknowns + model.observed, of=[y.name]))
    support = y.distribution.given(experiment.at or {}).support
    if support.step is None or support.origin is None:
        return low[y.name], high[y.name], 1.0, 0.0
    is_fixed = support.step.is_constant and support.origin.is_constant
    return (low[y.name], high[y.name], support.step.value, support.origin.value) if is_fixed else None


def sample_space(experiment: Experiment) -> Outcomes | None:
    """All but a negligible part of the data sets, where they are few. One order stands for all that are alike."""
    parts, count = [], 1
    for y in experiment.model.observed:
        values = _values(experiment, y)
        part = None if values is None else _outcomes(values, y.symbol.size, y.name in experiment.exchangeable)
        if part is None or (count := count * len(part[0])) > min(MAX_OUTCOMES, MAX_NUMBERS / experiment.observed.size):
            return None
        totals = experiment.pilot[y.name].reshape(-1, y.symbol.size).sum(axis=1)
        is_possible = (
            (part[0].sum(axis=1) == totals[0]) | (not y.distribution.event_shape) | np.ptp(totals).astype(bool)
        )
        parts.append((part[0][is_possible], part[1][is_possible]))  # a vector of counts keeps its total
    rows = np.indices([len(log_counts) for _, log_counts in parts]).reshape(len(parts), -1)
    flat = np.hstack([values[own] for (values, _), own in zip(parts, rows, strict=True)])
    log_counts = np.sum([log_counts[own] for (_, log_counts), own in zip(parts, rows, strict=True)], axis=0)
    return Outcomes(experiment.observed.split(flat), log_counts)


def _values(experiment: Experiment, y: Variable) -> np.ndarray | None:
    """The values of any entry of y. An endless lattice is cut far beyond the pilot draws."""
    support = y.distribution.given(experiment.at or {}).support
    if not support.is_discrete:
        return None
    seen = experiment.pilot[y.name]
    if support.values is not None:
        return np.unique(np.concatenate([seen.ravel(), *(np.ravel(x.value) for x in support.values if x.is_constant)]))
    if (found := _lattice(experiment, y)) is None or np.ptp(found[2]) or np.ptp(found[3]):
        return None
    step, origin, reach = np.max(found[2]), np.max(found[3]), 1.5 * np.ptp(seen) + 4 * np.max(found[2])
    ends = max(np.min(found[0]), seen.min() - reach), min(np.max(found[1]), seen.max() + reach)
    first, last = np.round((np.array(ends) - origin) / step)
    return origin + step * np.arange(first, last + 1) if last - first < MAX_OUTCOMES else None


def _outcomes(values: np.ndarray, size: int, is_exchangeable: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """Lists of `size` of the values, and the log of the number of orderings for which each stands."""
    kinds = len(values)
    log_count = math.lgamma(size + kinds) - math.lgamma(size + 1) - math.lgamma(kinds)
    if (log_count if is_exchangeable else size * math.log(kinds)) > math.log(min(MAX_OUTCOMES, MAX_NUMBERS / size)):
        return None
    if not is_exchangeable:
        places = np.array(list(itertools.product(range(kinds), repeat=size)))
        return values[places], np.zeros(len(places))
    places = np.array(list(itertools.combinations_with_replacement(range(kinds), size)))
    # The product of the entries' ranks within their runs is the product of the runs' factorials.
    index = np.arange(size)
    starts = np.maximum.accumulate(np.where(np.diff(places, prepend=-1) > 0, index, 0), axis=1)
    return values[places], math.lgamma(size + 1) - np.log(index - starts + 1).sum(axis=1)
