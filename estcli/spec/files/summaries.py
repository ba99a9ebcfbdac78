"""The rows at the end of a table that sum up the others."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import dropwhile
from os.path import basename
from typing import NamedTuple

from estcli.errors import Invalid
from estcli.spec.files.cells import marks
from estcli.spec.suggestions import quote
from estcli.spec.text import location_at

_TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt")
_STATISTIC = re.compile(r"mean|average|avg|median|variance|std?\.? ?dev\.?|standard deviation")
_SHORT = re.compile(r"n|count|min|max|minimum|maximum|sd|std|var|se|sem")  # only below one of the others
_SUBTOTAL = re.compile(r'\n[,;\t"]*((?:[^\n,;\t]* |[Ss]ub)[Tt]otal)"?[,;\t]')
_TAIL = 10_000  # characters at the end, in which they are looked for


class _Row(NamedTuple):
    offset: int
    name: str  # in lower case
    opening: str  # its line, up to the separator after its name


def totals(text: str, start: int, cells_of: Callable[[str], list[str]], file: str) -> list[int]:
    """The offsets of the last rows that are named Total. One named Average may be data, so the user has to say."""
    rows = list(dropwhile(lambda row: _SHORT.fullmatch(row.name), reversed(list(_last_rows(text, start, cells_of)))))
    if not rows:
        return []
    data = start - 1, rows[0].offset
    if text.find("otal", *data) >= 0 and (inner := _SUBTOTAL.search(text, *data)):
        raise _doubtful(text, inner.start(1), inner[1], file)
    if text.find("\n" + rows[-1].opening, *data) >= 0:
        return []  # a name that the data use too is a label
    for row in rows:
        if not _TOTAL.fullmatch(row.name):
            raise _doubtful(text, row.offset, row.name, file)
    return [row.offset for row in rows]


def _last_rows(text: str, start: int, cells_of: Callable[[str], list[str]]) -> Iterator[_Row]:
    """From the bottom upward, as long as each holds a number and is named like a summary."""
    offset = len(text) + 1
    for line in reversed(text[max(start - 1, len(text) - _TAIL) :].split("\n")[1:]):
        offset -= len(line) + 1
        if cells := list(filter(None, cells_of(line))):
            name = cells[0].rstrip(":").lower()
            if not (any(kind.fullmatch(name) for kind in (_TOTAL, _STATISTIC, _SHORT)) and any(map(marks, cells))):
                return
            yield _Row(offset, name, line[: line.find(cells[0]) + len(cells[0]) + 1])


def _doubtful(text: str, offset: int, name: str, file: str) -> Invalid:
    location = location_at(file, text, offset)
    return Invalid(
        f"Line {location.line} of {basename(file)} is named {quote(name)}, like a summary of the rows above it. "
        "Delete it, or if it is data, rename it.",
        location,
    )
