"""The rows of a table that sum up the others.

A name such as Total suggests one, and so does a value that is the sum or the mean of its column. With both, a last row
is left out. With either alone it may be data, and the user has to say.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.spec.files.cells import is_text, is_value, marks
from estcli.spec.files.columns import Column
from estcli.spec.suggestions import quote

_TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt(ergebnis|summe)?|total g[eé]n[eé]ral")
_STATISTIC = re.compile(r"mean|average|avg|median|variance|std?\.? ?dev\.?|standard deviation|mittelwert|moyenne")
_SHORT = re.compile(r"n|count|min|max|minimum|maximum|sd|std|var|se|sem")  # only below one of the others
_ROUNDING = 1e-3  # relative: a spreadsheet sums more digits than it saves, and saves about four
_FEWEST_TERMS = 3  # with two, as in 1, 2, 3, a sum is too often chance
_MOST_ROWS = 8  # of summaries below a table: sum, mean, median, deviation, variance, count, least and greatest


class Rows(NamedTuple):
    """A table's rows, of which more is read only once one is suspect."""

    size: int
    cells: Callable[[int], list[str]]  # of a row near either end
    text: Callable[[int], np.ndarray]  # the column at a position
    numbers: Callable[[], list[np.ndarray]]  # all the numeric columns, with NaN for whatever is no number


class Summaries(NamedTuple):
    totals: int  # how many last rows are beyond doubt
    doubts: dict[int, str]  # row -> why it may be no data


def find_summaries(rows: Rows, used: Mapping[str, Column]) -> Summaries:
    if named := _named(rows):
        first = min(named)
        numbers = rows.numbers()
        if all(_is_total(name) and _has_a_sum(numbers, row, first) for row, name in named.items()):
            return Summaries(len(named), {})
        keys = rows.text(0)
        named |= {
            row: keys[row] for row in np.flatnonzero(np.strings.endswith(np.strings.lower(keys), "total")).tolist()
        }
        return Summaries(
            0, {row: f"is named {quote(name)}, like a summary of other rows." for row, name in named.items()}
        )
    for name, column in used.items():
        found = _candidates(column.numbers_or_nan()) if column.kind == "numbers" else []
        for candidate in found:
            if _is_set_apart(rows, candidate):
                below = range(candidate.row + 1, rows.size if candidate.row else 0)[:_MOST_ROWS]
                doubts = {candidate.row: f"holds the {candidate.what} of {quote(name)}."}
                return Summaries(0, doubts | dict.fromkeys(below, f"follows the {candidate.what} of {quote(name)}."))
    return Summaries(0, {})


# By name


def _named(rows: Rows) -> dict[int, str]:
    """The last rows, if they are named like summaries. A name that earlier rows have too is a label."""
    named: dict[int, str] = {}
    for row in reversed(range(rows.size)[-_MOST_ROWS:]):
        cells = rows.cells(row)
        name = next(filter(None, cells), "")
        if not any(map(is_value, cells)) or not any(x.fullmatch(_folded(name)) for x in (_TOTAL, _STATISTIC, _SHORT)):
            break
        named[row] = name
    while named and _SHORT.fullmatch(_folded(named[min(named)])):
        del named[min(named)]
    if not named:
        return {}
    last = named[max(named)]
    earlier = rows.text(rows.cells(max(named)).index(last))[: min(named)]
    return {} if (earlier == last).any() else dict(sorted(named.items()))


def _folded(name: str) -> str:
    return name.rstrip(": ").lower()


def _is_total(name: str) -> bool:
    return bool(_TOTAL.fullmatch(_folded(name)))


def _has_a_sum(columns: Sequence[np.ndarray], row: int, count: int) -> bool:
    """Whether in some column this row holds the sum of the first `count`. Text is passed over, as by a spreadsheet."""
    pairs = ((column[row], column[:count][np.isfinite(column[:count])]) for column in columns)
    with np.errstate(all="ignore"):
        return any(value and terms.size and _agrees(value, terms.sum(), terms) for value, terms in pairs)


# By value


class _Candidate(NamedTuple):
    """A row whose value is, within rounding, a summary of the column's others."""

    row: int
    what: str
    stands_out: bool  # whether that would hardly happen by chance
    is_in_series: bool = False  # a rising one, which may be so by design: 5, 10, 15 and 30 minutes


def _is_set_apart(rows: Rows, candidate: _Candidate) -> bool:
    """A row of data starts with a time or a number of its own, or with a label that others have too."""
    row = candidate.row
    first = rows.cells(row)[0]
    if not (candidate.stands_out or first == "" or _is_total(first)):
        return False
    needs_the_rest = is_value(first) or (candidate.is_in_series and is_text(first))
    if needs_the_rest and not all(_may_summarize(column, row) for column in rows.numbers()):
        return False
    if is_value(first):
        return bool(marks(first)) and candidate.what != "mean"
    keys = rows.text(0)
    return not ((keys[:row] if row else keys[1:]) == first).any()


def _may_summarize(values: np.ndarray, row: int) -> bool:
    return bool(np.isnan(values[row]) or not values.any()) or row in [found.row for found in _candidates(values)]


def _candidates(values: np.ndarray) -> list[_Candidate]:
    is_number = np.isfinite(values)
    with np.errstate(all="ignore"):
        if is_number.all():
            return list(_candidates_among(values))
        rows = np.flatnonzero(is_number)
        return [found._replace(row=int(rows[found.row])) for found in _candidates_among(values[rows])]


def _candidates_among(values: np.ndarray) -> Iterator[_Candidate]:
    """The last few numbers, from the top down, and then the first."""
    start = max(2, len(values) - _MOST_ROWS)
    total = values[:start].sum()
    for k in range(start, len(values)):
        value, above = values[k], values[:k]
        if value and _agrees(value, total, above):
            is_in_series = bool((np.diff(above) >= 0).all())
            # Some one of several rows is more often the sum of those before, unless their mean follows it.
            has_mean = np.isclose(values[k + 1 :], value / k, rtol=10 * _ROUNDING, atol=0).any()
            may_be_chance = k < len(values) - 1 and (is_in_series or not (has_mean or k >= 2 * _FEWEST_TERMS))
            yield _Candidate(k, "sum", _dwarfs(value, above, _FEWEST_TERMS) and not may_be_chance, is_in_series)
        elif value and _agrees(2 * value, total, above) and _has_subtotal(above):
            yield _Candidate(k, "sum of the subtotals", _dwarfs(value, above, 2 * _FEWEST_TERMS))
        elif value and abs(value - total / k) <= 0.5001 * 10.0 ** -_decimals(value):
            yield _Candidate(k, "mean", k >= _FEWEST_TERMS and _is_finer(value, above))
        total += value
    if len(values) > 2 and values[0] and _agrees(values[0], total - values[0], values[1:]):
        yield _Candidate(0, "sum", _dwarfs(values[0], values[1:], 2 * _FEWEST_TERMS))  # sorted counts often agree


def _agrees(value: float, total: float, terms: np.ndarray) -> bool:
    """Whole numbers are saved exactly. Others may be off by a unit of the last digit, or by `_ROUNDING`."""
    if not np.isfinite(value):
        return False
    last_digit = 10.0 ** -_decimals(value) if value % 1 else 0
    is_near = abs(value - total) <= max(_ROUNDING * abs(value), 1.001 * last_digit)
    return bool(value == total or (is_near and (value % 1 or (terms % 1).any())))


def _dwarfs(value: float, terms: np.ndarray, fewest: int) -> bool:
    """A sum of 0s and 1s, or of mixed signs, often equals one of them."""
    return bool(abs(value) > np.abs(terms).max() and np.count_nonzero(terms) >= fewest)


def _has_subtotal(values: np.ndarray) -> bool:
    return bool(np.isclose(values[2:], np.cumsum(values)[1:-1], rtol=_ROUNDING, atol=0).any())


def _decimals(value: float) -> int:
    return len(np.format_float_positional(value, trim="-").partition(".")[2])


def _is_finer(value: float, others: np.ndarray) -> bool:
    """Whether it has two more decimals than any of the others, or one more than whole numbers."""
    decimals = _decimals(value)
    return decimals > 0 and bool((np.round(others, max(decimals - 2, 0)) == others).all())
