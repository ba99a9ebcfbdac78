"""Discrete data with few enough outcomes to list them all, whatever their dependence and the statistic."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.axes.base import TOTAL_ERROR
from estcli.detection.laws.base import ROUNDING, Detector
from estcli.detection.laws.draws import versions
from estcli.detection.laws.tables import Table, tables_detector
from estcli.detection.observed import has_counts, log_density_of
from estcli.distributions.support import union
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout
from estcli.method import Method
from estcli.model.model import Model

MOST_OUTCOMES = 1_100_000
MOST_ENTRIES = 20  # each has two values at least
PILOT = 2000
STRETCHES = (8, 4, 2, 1, 0.5)  # how far an unbounded range goes past the pilot's draws, in units of their span
METHOD = Method("exact sums over every outcome", "The data have few enough outcomes to add them all.")


class Outcomes(NamedTuple):
    values: dict[str, np.ndarray]
    log_masses: np.ndarray  # [hypothesis, outcome]
    log_missing: float  # a bound on the mass of those not listed
    accuracy: float = 1e-11  # of a mass

    def take(self, which: np.ndarray) -> Outcomes:
        values = {name: own[which] for name, own in self.values.items()}
        return self._replace(values=values, log_masses=self.log_masses[:, which])

    def without_rarest(self, log_mass: float) -> Outcomes:
        """Less as many as together have no more than this mass."""
        order = np.argsort(self.log_masses.max(0))
        totals = np.logaddexp.accumulate(self.log_masses.max(0)[order])
        count = int(np.searchsorted(totals, log_mass))
        log_missing = np.logaddexp(self.log_missing, totals[:count].max(initial=-np.inf))
        return self.take(order[count:])._replace(log_missing=float(log_missing))


class _Range(NamedTuple):
    """One entry's values, and those of them at which the range is cut short."""

    values: np.ndarray
    cuts: Sequence[float] = ()


def list_outcomes(
    models: Sequence[Model],
    most: float = MOST_OUTCOMES,
    log_masses_of: Callable[[Mapping[str, np.ndarray]], np.ndarray] | None = None,
) -> Outcomes | None:
    """An unbounded range is cut as far out as there is room for, if the mass has all but ended by then.

    Models with unknowns need `log_masses_of`, to remove them.
    """
    observed = models[0].observed
    layout = Layout([y.symbol for y in observed])
    if layout.size > MOST_ENTRIES or has_counts(models[0]):
        return None
    if not all(y.distribution.support.is_discrete for y in observed):
        return None
    totals = {ys[0].name: total for ys in versions(models) if (total := _total_of(ys)) is not None}
    if (ranges := _ranges(models, totals, most / max(1, len(models) / 8))) is None:
        return None
    flat = np.stack(np.meshgrid(*(own.values for own in ranges), indexing="ij"), -1).reshape(-1, len(ranges))
    is_cut = np.any([np.isin(column, own.cuts) for column, own in zip(flat.T, ranges, strict=True)], 0)
    values, is_possible = dict(layout.split(flat)), np.ones(len(flat), bool)
    for name, total in totals.items():
        values[name][:, -1] = total - values[name][:, :-1].sum(1)
        is_possible &= values[name][:, -1] >= 0
    values = {name: own[is_possible] for name, own in values.items()}
    log_masses = np.array((log_masses_of or Program(*map(log_density_of, models)))(values))
    log_missing = float(np.logaddexp.reduce(log_masses[:, is_cut[is_possible]], 1, initial=-np.inf).max()) + 5
    if log_missing > -20 or np.abs(np.exp(log_masses).sum(1) - 1).max() > TOTAL_ERROR:
        return None
    return Outcomes(values, log_masses, log_missing).take(log_masses.max(0) > -np.inf)


def _total_of(ys: Sequence[Variable]) -> float | None:
    """The total of one row of class counts, if it is fixed, so that the last count follows from the others."""
    forms = [y.distribution.trials() for y in ys]
    totals = {float(form[0].value) if form and not (form[0].names or form[0].shape) else None for form in forms}
    return totals.pop() if len(totals) == 1 and len(ys[0].shape) == 1 else None


def _ranges(models: Sequence[Model], totals: Mapping[str, float], most: float) -> list[_Range] | None:
    pilots = [model.simulate(np.random.default_rng(0), PILOT) for model in models]
    for stretch in STRETCHES:
        ranges = []
        for ys in versions(models):
            drawn = np.concatenate([own[ys[0].name].reshape(PILOT, -1) for own in pilots])
            ranges += [_range(ys, entry, stretch, column) for entry, column in enumerate(drawn.T)]
            if ys[0].name in totals:
                ranges[-1] = _Range(np.zeros(1))
        if math.prod(len(own.values) for own in ranges) <= most:
            return ranges
    return None


def _range(ys: Sequence[Variable], entry: int, stretch: float, drawn: np.ndarray) -> _Range:
    def known(x: Expr | None, otherwise: float) -> float:
        return otherwise if x is None or x.names else float(np.broadcast_to(x.value, ys[0].shape).flat[entry])

    support = union([y.distribution.support for y in ys])
    if support.values is not None:
        return _Range(np.unique([*(known(value, drawn[0]) for value in support.values), *drawn]))
    step, low, high = known(support.step, 1.0), known(support.low, -np.inf), known(support.high, np.inf)
    margin = step * math.ceil(stretch * (np.ptp(drawn) / step + 16))
    first, last = max(low, drawn.min() - margin), min(high, drawn.max() + margin)
    values = first + step * np.arange(min(round((last - first) / step) + 1, MOST_OUTCOMES + 1))
    return _Range(values, [end for end, is_cut in ((values[0], first > low), (values[-1], last < high)) if is_cut])


def listed_detector(models: Sequence[Model], statistic: Expr | None) -> Detector | None:
    outcomes = list_outcomes(models)
    if outcomes is None:
        return None
    null, alternative = outcomes.log_masses
    values = alternative - null if statistic is None else Program(statistic)(outcomes.values)[0]
    values = np.where(np.isnan(values), -np.inf, values)
    size = np.abs(values[np.isfinite(values) & (np.maximum(null, alternative) > -40)]).max(initial=0)
    return outcomes_detector(outcomes, values, 16 * ROUNDING * (size + 100 * (statistic is None)))


def outcomes_detector(outcomes: Outcomes, statistic: np.ndarray, resolution: float) -> Detector:
    laws = [
        Table(statistic, own - np.logaddexp.reduce(own), resolution, outcomes.accuracy, outcomes.log_missing)
        for own in outcomes.log_masses
    ]
    return tables_detector(METHOD, laws)
