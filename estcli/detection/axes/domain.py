"""Where one observed number may lie, and the points at which something happens."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# curves(y, owner) gives the statistic and then each hypothesis's log density, where y[i] is of the law owner[i].
Curves: TypeAlias = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]


class Domain(NamedTuple):
    """An interval, a lattice or a table of values. For a batch of laws, the fields have a first axis for them."""

    low: Any = -np.inf
    high: Any = np.inf
    step: Any = None  # of a lattice, which holds a finite end or else `origin`
    values: Any = None
    labels: Mapping[float, str] | None = None
    anchors: Any = ()  # points near the mass, and where a density or the statistic kinks or jumps
    origin: Any = 0.0

    @property
    def is_discrete(self) -> bool:
        return self.step is not None or self.values is not None

    def first_value(self) -> np.ndarray:
        """A point of each law's domain: for a lattice, the one from which its steps are counted."""
        return np.where(np.isfinite(self.low), self.low, np.where(np.isfinite(self.high), self.high, self.origin))

    def sorted_anchors(self, count: int) -> np.ndarray:
        """A row for each law: its low end, the anchors, and its high end. Repeats stand in for useless anchors."""
        low, high = (np.broadcast_to(np.asarray(end, float), (count,))[:, None] for end in (self.low, self.high))
        anchors = np.atleast_2d(np.asarray(self.anchors, float))
        anchors = np.concatenate([np.broadcast_to(anchors, (count, anchors.shape[1])), low, high], 1)
        is_useful = np.isfinite(anchors) & (low <= anchors) & (anchors <= high)
        first = np.take_along_axis(anchors, is_useful.argmax(1)[:, None], 1)
        anchors = np.where(is_useful, anchors, np.where(is_useful.any(1, keepdims=True), first, 0.0))
        return np.concatenate([low, np.sort(anchors), high], 1)


def read_curves(curves: Curves, y: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """The curves as one array [curve, *y.shape]. A density that is NaN is 0, and such a statistic passes nothing."""
    found = curves(y.ravel(), np.broadcast_to(owner, y.shape).ravel())
    values = np.array([np.broadcast_to(curve, (y.size,)) for curve in found], float).reshape(len(found), *y.shape)
    values[np.isnan(values)] = -np.inf
    return values
