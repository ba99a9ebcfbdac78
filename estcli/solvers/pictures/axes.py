"""The values of one variable at which its densities are drawn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Support
from estcli.graph.expr import Array
from estcli.inference.target import Variable
from estcli.picture import Kind

POINTS = 400
MAX_BARS = 60
MARGIN = 0.15  # beyond the values that must show, as a share of their range


class Axis(NamedTuple):
    values: np.ndarray
    categories: Sequence[str]
    is_discrete: bool

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self.values)) if self.categories else self.values

    @property
    def kind(self) -> Kind:
        return "bars" if self.is_discrete and len(self.values) <= MAX_BARS else "line"

    @property
    def measure(self) -> str:
        return "probability" if self.is_discrete else "density"

    def place_of(self, value: float | str) -> float:
        return self.categories.index(value) if isinstance(value, str) and self.categories else float(value)


def axis_over(x: Variable, shown: Array, supports: Sequence[Support] = ()) -> Axis:
    """It covers the values in `shown` and includes them, so that a narrow peak among them is drawn."""
    if x.labels:
        return Axis(np.array(list(x.labels)), list(x.labels.values()), True)
    supports = supports or [x.distribution.support]
    shown = np.asarray(shown, float).ravel()
    shown = shown[np.isfinite(shown)]
    if all(support.values for support in supports):
        listed = [np.ravel(value.value) for support in supports for value in support.values or () if value.is_constant]
        return Axis(np.unique(np.concatenate(listed) if listed else shown), (), True)
    margin = MARGIN * np.ptp(shown) or abs(shown[0]) / 2 or 1.0
    low = min(np.min(support.low.value) if support.low.is_constant else -np.inf for support in supports)
    high = max(np.max(support.high.value) if support.high.is_constant else np.inf for support in supports)
    step, offset = supports[0].step, supports[0].origin
    if step is not None and step.is_constant:
        size = float(np.min(step.value))
        grid = np.linspace(max(low, shown.min() - margin - size), min(high, shown.max() + margin + size), POINTS)
        origin = float(np.ravel(offset.value)[0]) if offset is not None and offset.is_constant else shown[0]
        return Axis(origin + size * np.unique(np.round((grid - origin) / size)), (), True)
    grid = np.linspace(max(low, shown.min() - margin), min(high, shown.max() + margin), POINTS)
    return Axis(np.unique(np.concatenate([grid, shown])), (), False)


def heights(log_values: Array) -> np.ndarray:
    """A density that can be drawn: 0 where it is undefined, and cut short where it rises to a pole."""
    values = np.nan_to_num(np.exp(log_values), nan=0, posinf=np.inf)
    if np.isfinite(values).all():
        return values
    return np.where(values < 2 * np.quantile(values, 0.94, method="lower"), values, np.nan)
