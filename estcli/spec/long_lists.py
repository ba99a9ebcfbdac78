"""Long lists of numbers, read whole by the JSON parser, which is fifty times faster than YAML's events.

A list is blanked out of the text, so that YAML sees only a stub in the same place: `[   ]`, or the first of its
`- ` lines. One that JSON refuses is left to YAML, and gets YAML's reading or its error.
"""

from __future__ import annotations

import json
import re
from typing import NamedTuple

import numpy as np

from estcli.spec.slips import split_number

_SIGNS = r"-+−0-9.eE,\[\] "
COMMENT = r"(?<=\s)#[^\r\n]*"
_LINE = rf"- +[{_SIGNS}]++(?:{COMMENT})?(?:\r?\n|\Z)"
_CANDIDATE = rf"^(?P<indent> *+)(?P<first>{_LINE})(?:(?P=indent){_LINE})*+|\[(?:[{_SIGNS}\r\n]++|{COMMENT})*+"
_LONG = 1000  # characters
_BLANKS = dict.fromkeys(map(ord, "-+−0123456789.eE,[]"), " ")
# What YAML allows in a list of numbers and JSON doesn't: +1, .5, 5. and a last comma.
_RESPELLINGS = (
    (r"\+(?<![^\s,\[]\+)(?=[0-9.])", ""),
    (r"\.(?<![0-9]\.)(?=[0-9])", "0."),
    (r"\.(?<=[0-9]\.)(?![0-9])", ".0"),
    (r",(?<=[0-9\]],)(?=\s*+\])", ""),
)


class LongList(NamedTuple):
    numbers: np.ndarray
    end: int
    blanked: tuple[int, int]


def find_long_lists(text: str) -> dict[int, LongList]:
    """The lists and matrices, by the offset of their opening bracket or first dash."""
    if len(text) < _LONG:
        return {}
    lists = {}
    for match in re.finditer(_CANDIDATE, text, re.MULTILINE):
        if match.end() - match.start() >= _LONG and (long := _dashed(match) if match["first"] else _bracketed(match)):
            lists[match.start("first") if match["first"] else match.start()] = long
    return lists


def _bracketed(match: re.Match[str]) -> LongList | None:
    written = uncommented(match[0])
    length = written.rfind("]") + 1
    if re.search(r",\d", written) and any(map(split_number, re.findall(r"\[([^\[\]]*)\]", written))):
        return None
    numbers, end = _numbers(written[:length]), match.start() + length
    return None if numbers is None else LongList(numbers, end, (match.start() + 1, end - 1))


def _dashed(match: re.Match[str]) -> LongList | None:
    written = uncommented(match[0]).rstrip()
    numbers = _numbers("[" + written.lstrip()[2:].replace(f"\n{match['indent']}- ", ",") + "]")
    if numbers is None or len(numbers) != written.count("\n") + 1:  # as with a line `- 1,5`
        return None
    return LongList(numbers, match.start() + len(written), (match.end("first"), match.end()))


def uncommented(text: str) -> str:
    return re.sub(COMMENT, lambda comment: " " * len(comment[0]), text) if "#" in text else text


def _numbers(written: str) -> np.ndarray | None:
    written = written.replace("−", "-")
    for pattern, replacement in _RESPELLINGS:
        written = re.sub(pattern, replacement, written)
    try:
        numbers = np.array(json.loads(written, parse_int=float), dtype=float)
    except (ValueError, RecursionError):
        return None
    return numbers if numbers.size and numbers.ndim <= 2 and np.isfinite(numbers).all() else None


def blank_out(text: str, lists: dict[int, LongList]) -> str:
    pieces, done = [], 0
    for start, end in (long.blanked for long in lists.values()):
        pieces += [text[done:start], uncommented(text[start:end]).translate(_BLANKS)]
        done = end
    return "".join([*pieces, text[done:]])
