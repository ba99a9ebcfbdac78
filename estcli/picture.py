"""What a plot shows, apart from how it is drawn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Kind: TypeAlias = Literal[
    "line", "steps", "guide", "points", "ticks", "levels", "above", "below", "bars", "area", "band", "ranges"
]


class Series(NamedTuple):
    """An `area` is the region under a curve, with a gap wherever y is NaN. `bars` stand at separate values of x.

    A `band`, and upright `ranges`, have y as [low, high]. `steps` hold each value until the next x, and a `guide` is a
    faint line to compare with. `ticks`, `levels`, `above` and `below` are points of other shapes.
    """

    label: str
    x: Any
    y: Any
    kind: Kind = "line"
    like: str | None = None  # the label of an earlier series whose colour it shares


class Picture(NamedTuple):
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    markers: Sequence[tuple[str, float]] = ()  # named places on the x axis
    categories: Sequence[str] = ()  # what x = 0, 1, ... stand for, where x is no number
    is_log_x: bool = False
    is_log_y: bool = False
    below: Picture | None = None  # a lesser one with the same x axis, such as the residuals
    is_small: bool = False  # one of many that stand in a row

    def beside(self, series: Series) -> tuple[np.ndarray, float]:
        """Where a series stands, and how wide: bars at the same values stand side by side."""
        bars = [other for other in self.series if other.kind == "bars"]
        labels, label = [other.label for other in bars], series.like or series.label
        if label not in labels:
            return np.asarray(series.x, float), 0.0
        gaps = np.diff(np.unique(np.concatenate([other.x for other in bars])))
        width = 0.8 * (gaps.min() if len(gaps) else 1) / len(bars)
        return np.asarray(series.x) + width * (labels.index(label) - (len(bars) - 1) / 2), width

    def marker_label(self, label: str) -> str:
        """A marker's name with its values, to the digits that the axis can tell apart."""
        places = [x for name, x in self.markers if name == label]
        if self.categories:
            return f"{label} = {', '.join(self.categories[int(x)] for x in places)}"
        span = np.ptp(np.concatenate([series.x for series in self.series])) or 1
        digits = int(np.clip(4 + np.log10(max(map(abs, places)) / span + 1), 4, 15))
        return f"{label} = {', '.join(f'{x:.{digits}g}' for x in places)}"
