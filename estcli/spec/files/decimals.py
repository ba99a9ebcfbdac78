"""Rows of short decimal numbers, converted by operations on whole arrays rather than one cell at a time.

Up to 15 digits make an integer that a double holds exactly, as it does the power of ten that divides them. Their
quotient is therefore the correctly rounded value (Clinger, 1990), to the bit what `float` gives.
"""

from __future__ import annotations

import numpy as np

MOST_DIGITS = 15
MOST_OTHERS = 0.25  # the share of longer or unusual cells, past which `numpy.loadtxt` is as quick for all

_WINDOW = MOST_DIGITS + 1  # bytes, with a point, which NumPy moves as one item
_POWERS = 10 ** np.arange(_WINDOW)
_POINT = ord(".") & 15
# Row k keeps the values of a window's last k characters, which for digits are the low four bits of their codes.
_LAST = (15 * np.tri(_WINDOW + 1, _WINDOW, -1, np.uint8)[:, ::-1]).copy().view(f"V{_WINDOW}").ravel()
_MARGIN = "0" * MOST_DIGITS + "\n"  # so that the first cell has a whole window, and a mark before it


def read_decimals(block: str, separator: str, width: int, positions: list[int]) -> np.ndarray | None:
    """[row, position], or None unless the rows have `width` unquoted cells, and most of those wanted are like -12.5.

    The other wanted cells go to `numpy.loadtxt`, and raise its ValueError if they are no numbers.
    """
    if '"' in block or not block.isascii():
        return None
    text = f"{_MARGIN}{block}\n"
    codes = np.frombuffer(text.encode(), np.uint8)
    marks = np.flatnonzero(codes - ord("0") > 9)  # where anything but a digit stands
    signs = codes.take(marks)
    edges = np.flatnonzero((signs == ord(separator)) | (signs == ord("\n")))  # among the marks
    before, last = edges[:-1], edges[1:]
    ends_row = signs.take(last) == ord("\n")
    if np.count_nonzero(ends_row) * width != last.size or not ends_row[width - 1 :: width].all():
        return None
    wanted = sorted(set(positions))
    if len(wanted) < width:
        last, before = (x.reshape(-1, width).take(wanted, 1).ravel() for x in (last, before))
    starts, ends, inner = marks.take(before) + 1, marks.take(last), last - 1
    is_negative, has_point = codes.take(starts) == ord("-"), signs.take(inner) == ord(".")
    lengths = ends - starts - is_negative
    digits = lengths - has_point
    others = np.flatnonzero((inner - before - is_negative != has_point) | (digits == 0) | (digits > MOST_DIGITS))
    if others.size > MOST_OTHERS * last.size:
        return None
    power = _POWERS.take((ends - marks.take(inner) - 1) * has_point, mode="clip")
    values = _without_point(_integers(codes, ends, lengths), power * has_point) / power
    values *= 1 - 2 * is_negative.view(np.int8)
    if others.size:
        cells = [text[start:end] for start, end in zip(starts[others].tolist(), ends[others].tolist(), strict=True)]
        if not all(cells):
            return None
        values[others] = np.loadtxt([separator.join(cells)], delimiter=separator, comments=None)
    return values.reshape(-1, len(wanted))[:, np.searchsorted(wanted, positions)]


def _integers(codes: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers that runs of characters spell, where a point counts as the digit `_POINT`."""
    windows = np.ndarray(len(codes) - _WINDOW + 1, _LAST.dtype, codes, strides=(1,))
    kept = windows[ends - _WINDOW].view(np.uint8)
    kept &= _LAST.take(lengths, mode="clip").view(np.uint8)
    for size in (1, 2, 4):  # one product joins two neighbours of `size` digits, in the upper half of their bytes
        pairs = kept.view(f"<u{2 * size}")
        pairs *= (10**size << 8 * size) + 1
        pairs >>= 8 * size
    halves = kept.view("<i8")
    return halves[::2] * 10**8 + halves[1::2]


def _without_point(numbers: np.ndarray, place: np.ndarray) -> np.ndarray:
    """With the digit of that place value taken out, or as they are where it is 0."""
    numbers -= _POINT * place
    numbers -= 9 * place * (numbers // np.maximum(10 * place, 1))
    return numbers
