"""Reductions over entries that each belong to one of several groups."""

from __future__ import annotations

import numpy as np


def group_max(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """-inf for an empty group. NaN is ignored."""
    most = np.full(count, -np.inf)
    np.fmax.at(most, groups, values)
    return most


def group_log_sum(log_terms: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    peak = group_max(log_terms, groups, count)
    peak[peak == -np.inf] = 0
    return peak + np.log(np.bincount(groups, np.exp(log_terms - peak[groups]), count))


def repeats(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `counts[i]` copies of each i: which i each copy is of, and its number among them."""
    source = np.repeat(np.arange(len(counts)), counts)
    return source, np.arange(len(source)) - (np.cumsum(counts) - counts)[source]
