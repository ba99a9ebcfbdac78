"""Rows of short decimal numbers, converted by operations on whole arrays rather than one cell at a time.

Up to 15 digits make an integer that a double holds exactly, as it does the power of ten that divides them. Their
quotient is therefore the correctly rounded value (Clinger, 1990), to the bit what `float` gives.
"""

from __future__ import annotations

import numpy as np

MOST_DIGITS = 15
MOST_OTHERS = 0.25  # the share of longer or unusual cells, past which `numpy.loadtxt` is as quick for all

_WINDOW = MOST_DIGITS + 1  # bytes, which NumPy moves as one item
_POWERS = np.array([float(10**k) for k in range(_WINDOW)])
_NOT_DIGITS = bytes(code for code in range(256) if code not in b"0123456789")
# Row k keeps the values of a window's last k digits, which are the low four bits of their codes.
_LAST = (15 * np.tri(_WINDOW, k=-1, dtype=np.uint8)[:, ::-1]).copy().view(f"V{_WINDOW}").ravel()


def read_decimals(block: str, separator: str, width: int, positions: list[int]) -> np.ndarray | None:
    """[row, position], or None unless the rows have `width` unquoted cells, and most of those wanted are like -12.5.

    The other wanted cells go to `numpy.loadtxt`, and raise its ValueError if they are no numbers.
    """
    if '"' in block or not block.isascii():
        return None
    raw = block.encode() + b"\n"
    codes = np.frombuffer(raw, np.uint8)
    marks = np.flatnonzero(codes - ord("0") > 9)  # where anything but a digit stands
    signs = codes.take(marks)
    last = np.flatnonzero((signs == ord(separator)) | (signs == ord("\n")))  # among the marks, each cell's end
    ends_row = signs.take(last) == ord("\n")
    if np.count_nonzero(ends_row) * width != last.size or not ends_row[width - 1 :: width].all():
        return None
    before = np.append(-1, last[:-1])
    wanted = sorted(set(positions))
    if len(wanted) < width:
        last, before = (x.reshape(-1, width).take(wanted, 1).ravel() for x in (last, before))
    starts, ends = marks[before] + 1, marks[last]
    starts[0] *= before[0] >= 0  # the first cell has no mark before it
    is_negative, has_point = codes.take(starts) == ord("-"), signs.take(last - 1) == ord(".")
    inner = last - before - 1
    lengths = ends - starts - inner
    others = np.flatnonzero((inner - is_negative != has_point) | (lengths == 0) | (lengths > MOST_DIGITS))
    if others.size > MOST_OTHERS * last.size:
        return None
    places = (ends - marks[last - 1] - 1) * has_point
    values = _integers(raw, ends - last, lengths) / _POWERS.take(places, mode="clip")
    values *= 1 - 2 * is_negative.view(np.int8)
    if others.size:
        cells = [block[start:end] for start, end in zip(starts[others].tolist(), ends[others].tolist(), strict=True)]
        if not all(cells):
            return None
        values[others] = np.loadtxt([separator.join(cells)], delimiter=separator, comments=None)
    return values.reshape(-1, len(wanted))[:, np.searchsorted(wanted, positions)]


def _integers(raw: bytes, ends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers that runs of digits spell. Their `ends` count the text's digits alone."""
    digits = bytes(_WINDOW) + raw.translate(None, _NOT_DIGITS)
    windows = np.ndarray(len(digits) - _WINDOW + 1, _LAST.dtype, digits, strides=(1,))
    kept = windows[ends].view(np.uint8) & _LAST.take(lengths, mode="clip").view(np.uint8)
    for size in (1, 2, 4):  # one product joins two neighbours of `size` digits, in the upper half of their bytes
        pairs = kept.view(f"<u{2 * size}")
        pairs *= (10**size << 8 * size) + 1
        pairs >>= 8 * size
    halves = kept.view("<i8")
    return halves[::2] * 10**8 + halves[1::2]
