"""Tables of entries that each belong to one of several groups, and reductions over those groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Table = TypeVar("Table", bound=tuple)


def group_max(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """-inf for an empty group. NaN is ignored."""
    most = np.full(count, -np.inf)
    np.fmax.at(most, groups, np.asarray(values, float))  # a cast inside `at` takes twenty times as long
    return most


def group_log_sum(log_terms: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    peak = group_max(log_terms, groups, count)
    peak[peak == -np.inf] = 0
    return peak + np.log(np.bincount(groups, np.exp(log_terms - peak[groups]), count))


def repeats(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `counts[i]` copies of each i: which i each copy is of, and its number among them."""
    source = np.repeat(np.arange(len(counts)), counts)
    return source, np.arange(len(source)) - (np.cumsum(counts) - counts)[source]


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """For each node of a graph with these edges, the least node linked to it, by hooking and pointer jumping."""
    roots = np.arange(count)
    while (roots[first] != roots[second]).any():
        ends = roots[first], roots[second]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots


def take(table: Table, rows: np.ndarray) -> Table:
    """Some entries of a named tuple of arrays, along their last axis."""
    rows = rows.nonzero()[0] if rows.dtype == bool else rows
    return type(table)(*[field.take(rows, -1) for field in table])


def join(tables: Sequence[Table]) -> Table:
    """Named tuples of arrays, one after another along their last axis."""
    if len(tables) == 1:
        return tables[0]
    return type(tables[0])(*[np.concatenate(fields, -1) for fields in zip(*tables, strict=True)])
