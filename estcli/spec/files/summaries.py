"""The rows of a table that sum up the others. A name suggests one, and the arithmetic decides."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from estcli.spec.files.cells import is_text, is_value

_TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt")
_STATISTIC = re.compile(r"mean|average|avg|median|variance|std?\.? ?dev\.?|standard deviation|mittelwert|moyenne")
_SHORT = re.compile(r"n|count|min|max|minimum|maximum|sd|std|var|se|sem")  # only below one of the others
_ROUNDING = 1e-3  # relative: a spreadsheet sums more digits than it saves, and saves about four
_FEWEST_TERMS = 3  # with two, as in 1, 2, 3, a sum is too often chance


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


def is_sum(value: float, terms: np.ndarray) -> bool:
    """NaN among the terms is passed over, as a spreadsheet passes over text."""
    terms = terms[np.isfinite(terms)]
    with np.errstate(all="ignore"):
        total = float(terms.sum())
    if not terms.size or not abs(float(value) - total) <= _ROUNDING * abs(value) < np.inf:
        return False
    return bool(value == total or value % 1 or (terms % 1).any())  # whole numbers are saved exactly


def stands_out_as_sum(value: float, terms: np.ndarray) -> bool:
    """Whether it is their sum, and hardly by chance. Sums of 0s and 1s, or of mixed signs, often equal a value."""
    is_largest = not (np.abs(terms) >= abs(value)).any()
    return bool(is_largest and np.count_nonzero(np.abs(terms) > 0) >= _FEWEST_TERMS and is_sum(value, terms))


def is_sum_or_mean(value: float, terms: np.ndarray) -> bool:
    return bool(value) and (is_sum(value, terms) or is_sum(float(value) * int(np.isfinite(terms).sum()), terms))
