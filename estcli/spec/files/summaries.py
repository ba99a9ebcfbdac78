"""The rows of a table that sum up the others. A name suggests one, and the arithmetic decides."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.spec.files.cells import is_text, is_value

_TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt(ergebnis|summe)?|total g[eé]n[eé]ral")
_STATISTIC = re.compile(r"mean|average|avg|median|variance|std?\.? ?dev\.?|standard deviation|mittelwert|moyenne")
_SHORT = re.compile(r"n|count|min|max|minimum|maximum|sd|std|var|se|sem")  # only below one of the others
_ROUNDING = 1e-3  # relative: a spreadsheet sums more digits than it saves, and saves about four
_FEWEST_TERMS = 3  # with two, as in 1, 2, 3, a sum is too often chance
_SMALL_COUNT = 20  # below it, some one of several rows is too often the sum of those before
_MOST_ROWS = 6  # of summaries below a table: sum, mean, median, deviation, least and greatest


def name_of(cells: Sequence[str]) -> str:
    """A row's first cell that isn't blank, if that is text and the row has a value too."""
    first = next(filter(None, cells), "")
    return first if is_text(first) and any(map(is_value, cells)) else ""


def is_total(name: str) -> bool:
    return bool(_TOTAL.fullmatch(_folded(name)))


def is_subtotal(name: str) -> bool:
    return _folded(name).endswith("total")


def count_named(names: Sequence[str]) -> int:
    """How many of the last rows are named like summaries, given the rows' names from the bottom upward."""
    count = 0
    for position, name in enumerate(map(_folded, names), 1):
        if _TOTAL.fullmatch(name) or _STATISTIC.fullmatch(name):
            count = position
        elif not _SHORT.fullmatch(name):
            break
    return count


def _folded(name: str) -> str:
    return name.rstrip(": ").lower()


class Candidate(NamedTuple):
    """A row whose value is, within rounding, a summary of the column's others."""

    row: int
    what: str
    stands_out: bool  # whether that would hardly happen by chance
    is_in_series: bool = False  # a rising one, in which a sum is no chance either: 5, 10, 15 and 30 minutes


def is_sum(value: float, terms: np.ndarray) -> bool:
    """Whatever is no number among the terms is passed over, as a spreadsheet passes over text."""
    terms = terms[np.isfinite(terms)]
    with np.errstate(all="ignore"):
        return bool(terms.size) and _agrees(value, terms.sum(), terms)


def candidates(values: np.ndarray) -> list[Candidate]:
    """Among a column's last few numbers, from the top down, and then its first."""
    is_number = np.isfinite(values)
    rows, values = (range(len(values)), values) if is_number.all() else (np.flatnonzero(is_number), values[is_number])
    if len(values) < 3:
        return []
    found = []
    with np.errstate(all="ignore"):
        first = max(2, len(values) - _MOST_ROWS)
        total = values[:first].sum()
        for k in range(first, len(values)):
            value, above = values[k], values[:k]
            if value and _agrees(value, total, above):
                is_in_series = bool((np.diff(above) >= 0).all())
                may_be_chance = k < len(values) - 1 and (is_in_series or value in range(_SMALL_COUNT))
                stands_out = _dwarfs(value, above, _FEWEST_TERMS) and not may_be_chance
                found.append(Candidate(rows[k], "sum", stands_out, is_in_series))
            elif value and _agrees(2 * value, total, above) and _has_subtotal(above):
                found.append(Candidate(rows[k], "sum of the subtotals", _dwarfs(value, above, 2 * _FEWEST_TERMS)))
            elif value and abs(value - total / k) <= 0.5001 * 10.0 ** -_decimals(value):
                found.append(Candidate(rows[k], "mean", _is_finer(value, above) and k >= _FEWEST_TERMS))
            total += value
        if _agrees(values[0], total - values[0], values[1:]):  # in sorted counts that is more often chance
            found.append(Candidate(rows[0], "sum", _dwarfs(values[0], values[1:], 2 * _FEWEST_TERMS)))
    return found


def may_summarize(values: np.ndarray, row: int) -> bool:
    """Whether this row of a column is blank or a candidate."""
    return bool(np.isnan(values[row]) or not values.any()) or row in [found.row for found in candidates(values)]


def _agrees(value: float, total: float, terms: np.ndarray) -> bool:
    """Whole numbers are saved exactly. Others may be off by a unit of the last digit, or by `_ROUNDING`."""
    if value == total:
        return bool(np.isfinite(value))
    last_digit = 10.0 ** -_decimals(value) if value % 1 else 0
    is_near = abs(value - total) <= max(_ROUNDING * abs(value), 1.001 * last_digit)
    return bool(is_near and np.isfinite(value) and (value % 1 or (terms % 1).any()))


def _dwarfs(value: float, terms: np.ndarray, fewest: int) -> bool:
    """A sum of 0s and 1s, or of mixed signs, often equals one of them."""
    return bool(abs(value) > np.abs(terms).max() and np.count_nonzero(terms) >= fewest)


def _has_subtotal(values: np.ndarray) -> bool:
    return bool(np.isclose(values[2:], np.cumsum(values)[1:-1], rtol=_ROUNDING, atol=0).any())


def _decimals(value: float) -> int:
    return len(np.format_float_positional(value, trim="-").partition(".")[2])


def _is_finer(value: float, others: np.ndarray) -> bool:
    """Whether it has more decimals than any of the others."""
    return bool(value % 1 and (np.round(others, _decimals(value) - 1) == others).all())
