"""Discrete data with few enough outcomes to list them all, whatever their dependence and the statistic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.support import Support, union
from estcli.formula.expr import Expr, Shape
from estcli.formula.program import Program
from estcli.model.model import Model
from estcli.solvers.lrt.law import ROUNDING, Detector, Split
from estcli.solvers.lrt.observed import log_density_of
from estcli.solvers.lrt.structure.draws import versions
from estcli.solvers.lrt.structure.normal_form import as_values
from estcli.solvers.lrt.tables import Table, area_between

MOST_OUTCOMES = 1_100_000
PILOT = 2000
METHOD = "exact sums over every outcome"


class Outcomes(NamedTuple):
    values: dict[str, np.ndarray]
    log_masses: np.ndarray  # [hypothesis, outcome]
    log_missing: float  # a bound on the mass of those not listed


def list_outcomes(models: Sequence[Model]) -> Outcomes | None:
    """An unbounded range is cut as far out as there is room for, if the mass has all but ended by then."""
    observed, seen = models[0].observed, (models[0].observation or {}).values()
    if sum(y.symbol.size for y in observed) > 20 or any(own.counts is not None for own in seen):
        return None
    if not all(y.distribution.support.is_discrete for y in observed):
        return None
    pilots = [model.simulate(np.random.default_rng(0), PILOT) for model in models]
    for stretch in (8, 4, 2, 1, 0.5):
        ranges = [
            _range(
                union([y.distribution.support for y in ys]),
                ys[0].shape,
                i,
                stretch,
                [own[ys[0].name].reshape(PILOT, -1)[:, i] for own in pilots],
            )
            for ys in versions(models)
            for i in range(ys[0].symbol.size)
        ]
        if math.prod(len(values) for values, _ in ranges) * max(1, len(models) / 8) <= MOST_OUTCOMES:
            break
    else:
        return None
    flat = np.stack(np.meshgrid(*(values for values, _ in ranges), indexing="ij"), -1).reshape(-1, len(ranges))
    values = as_values(observed, flat)
    log_masses = np.nan_to_num(Program(*map(log_density_of, models))(values), nan=-np.inf, neginf=-np.inf)
    is_edge = np.any([np.isin(column, edges) for column, (_, edges) in zip(flat.T, ranges, strict=True)], 0)
    log_missing = float(np.logaddexp.reduce(log_masses[:, is_edge], 1, initial=-np.inf).max()) + 5
    if log_missing > -20 or np.abs(np.exp(log_masses).sum(1) - 1).max() > 2e-6:
        return None
    is_possible = log_masses.max(0) > -np.inf
    return Outcomes(as_values(observed, flat[is_possible]), log_masses[:, is_possible], log_missing)


def _range(
    support: Support, shape: Shape, entry: int, stretch: float, drawn: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[float]]:
    """One entry's values, and those of them at which the range is cut short."""

    def own(x: Expr | None, unknown: float) -> float:
        return unknown if x is None or x.names else float(np.broadcast_to(x.value, shape).flat[entry])

    pooled = np.concatenate(drawn)
    if support.values is not None:
        return np.unique([*(own(value, pooled[0]) for value in support.values), *pooled]), []
    step, low, high = own(support.step, 1.0), own(support.low, -np.inf), own(support.high, np.inf)
    margin = step * math.ceil(stretch * (np.ptp(pooled) / step + 16))
    first, last = max(low, pooled.min() - margin), min(high, pooled.max() + margin)
    values = first + step * np.arange(min(round((last - first) / step) + 1, MOST_OUTCOMES + 1))
    return values, [end for end, is_cut in ((values[0], first > low), (values[-1], last < high)) if is_cut]


class _Listed(Table):
    log_missing = -math.inf

    def split(self, t: float) -> Split:
        below, at, above, _ = super().split(t)
        return Split(below.widened(self.log_missing), at, above.widened(self.log_missing))


def listed_detector(models: Sequence[Model], statistic: Expr | None) -> Detector | None:
    outcomes = list_outcomes(models)
    if outcomes is None:
        return None
    null, alternative = outcomes.log_masses
    values = alternative - null if statistic is None else Program(statistic)(outcomes.values)[0]
    values = np.where(np.isnan(values), -np.inf, values)
    size = np.abs(values[np.isfinite(values) & (np.maximum(null, alternative) > -40)]).max(initial=0)
    resolution = 16 * ROUNDING * (size + 100 * (statistic is None))
    laws = [_Listed(values, own - np.logaddexp.reduce(own), resolution, 1e-11) for own in outcomes.log_masses]
    for law in laws:
        law.log_missing = outcomes.log_missing
    return Detector(METHOD, laws, area=lambda: area_between(*laws).widened(outcomes.log_missing + 1))
