"""Long bracketed lists of numbers, read whole by the JSON parser, which is many times faster than YAML's events.

A list is blanked out of the text, so that YAML sees `[   ]` in the same place. One that JSON refuses is left to YAML.
"""

from __future__ import annotations

import json
import re
from typing import NamedTuple

import numpy as np

_CANDIDATE = re.compile(r"\[[-+0-9.eE,\[\] \r\n]{1000,}")
_BLANKS = dict.fromkeys(b"-+0123456789.eE,[]", " ")


class LongList(NamedTuple):
    start: int
    numbers: np.ndarray


def find_long_lists(text: str) -> dict[int, LongList]:
    """The lists and matrices, by the offset of their ends."""
    lists = {}
    for match in _CANDIDATE.finditer(text):
        try:
            values, length = json.JSONDecoder(parse_int=float).raw_decode(match[0])
            numbers = np.array(values, dtype=float)
        except (ValueError, RecursionError):
            continue
        if numbers.size and numbers.ndim <= 2 and np.isfinite(numbers).all():
            lists[match.start() + length] = LongList(match.start(), numbers)
    return lists


def blank_out(text: str, lists: dict[int, LongList]) -> str:
    pieces, done = [], 0
    for end, (start, _) in lists.items():
        pieces += [text[done : start + 1], text[start + 1 : end - 1].translate(_BLANKS)]
        done = end - 1
    return "".join([*pieces, text[done:]])
