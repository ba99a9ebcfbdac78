"""Distinct values and order statistics, for code that nearly every run passes through.

NumPy's own `unique`, `median` and `quantile` import `numpy.ma`, which is a twentieth of a small problem's time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def distinct(values: ArrayLike, axis: int | None = None) -> np.ndarray:
    """The values, or the slices along an axis, once each and in order."""
    return np.unique(values, return_counts=True, axis=axis)[0]


def nearest_ranks(values: np.ndarray, shares: float | Sequence[float]) -> np.ndarray:
    """Along the first axis, the order statistics that lie these shares of the way from the least to the greatest."""
    return np.sort(values, 0)[np.rint(np.multiply(shares, len(values) - 1)).astype(int)]
