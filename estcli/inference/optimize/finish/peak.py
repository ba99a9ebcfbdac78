"""What finishing one candidate found."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Outcome(IntEnum):
    ATTAINED, FLAT, RUNAWAY, SPIKE, UNCONVERGED = range(5)


class Peak(NamedTuple):
    """Arrays have an entry or a row for each component of a point."""

    outcome: Outcome
    point: np.ndarray
    value: float
    noise: float  # the rounding of the value
    error: np.ndarray
    root: np.ndarray  # of the covariance
    has_no_se: np.ndarray
    is_loose: np.ndarray  # the components that are flat, or run away
    inside: np.ndarray  # natural coordinates nearby, clear of every margin
    on_boundary: bool = False
    crest: int | None = None  # the natural coordinate by which a thin, curved crest through it can be followed


def distinct(peaks: list[Peak]) -> list[Peak]:
    """The first of each group that are the same within their errors."""
    kept: list[Peak] = []
    for peak in peaks:
        margin = 1e-6 * np.linalg.norm(peak.root, axis=1) + 10 * peak.error
        if not any((np.abs(peak.point - other.point) <= margin + 10 * other.error).all() for other in kept):
            kept.append(peak)
    return kept
