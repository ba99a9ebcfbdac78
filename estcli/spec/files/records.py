"""Text to rows of cells, under a given separator."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files.cells import PADDING

WIDE_SPACE = "  "  # two or more spaces, between cells that may hold single ones
SPACE = " "
SPACES = (SPACE, WIDE_SPACE)
NONE = "\x1f"  # one column: ASCII's unit separator is in no one's table

_BLOCK = 2**18  # characters
_COMMENT = re.compile(r"(?m)^[ \t]*(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # #N/A and #DIV/0! are a spreadsheet's errors
_QUOTES_CLOSE = re.compile(r'[^"]*+(?:"[^"\n]*+"[^"]*+)*+')


class Record(NamedTuple):
    line: int
    last_line: int  # later than `line` if a quoted cell holds a line break
    cells: list[str]
    comment: str = ""  # the whole line, if it is a comment. There are then no cells


def blocks(text: str, start: int = 0) -> Iterator[str]:
    """The text in pieces of whole rows, small enough to stay in the cache. Blank lines at the end are left out."""
    stop = len(text)
    while stop > start and text[stop - 1] in "\n \x1a":
        stop -= 1
    while start < stop:
        end = text.find("\n", start + _BLOCK, stop)
        # A quote that doesn't close on its own line may take in the lines below it.
        if end < 0 or (text.find('"', start, end) >= 0 and not _QUOTES_CLOSE.fullmatch(text, start, end)):
            end = stop
        yield text[start:end]
        start = end + 1


def occurrences(sign: str, text: str, start: int = 0) -> int:
    """Of an ASCII character. NumPy compares many bytes at once, where `str.count` takes them one by one."""
    pieces = (text[first : first + _BLOCK].encode(errors="replace") for first in range(start, len(text), _BLOCK))
    return sum(int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord(sign))) for piece in pieces)


def lines(text: str) -> Iterator[str]:
    """One at a time, since most callers want only the first few."""
    return (line[0] for line in re.finditer(r"(?m)^.*", text))


def is_blank(line: str) -> bool:
    """Whether it is a comment, or holds nothing but separators."""
    return not line.strip(" \t,;") or is_comment(line)


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def has_comment(text: str) -> bool:
    return any(sign in text for sign in "#%/`") and bool(_COMMENT.search(text))


def cell_column(line: str, position: int, separator: str) -> int:
    """Where the cell at this position starts in its line, counting from 1."""
    parting = {SPACE: r"\s+", WIDE_SPACE: r"\s{2,}|\t"}.get(separator, re.escape(separator))
    margin = len(line) - len(line.lstrip()) if separator in SPACES else 0
    partings = (found for found in re.compile(rf'"[^"]*"|({parting})').finditer(line, margin) if found[1])
    starts = [margin, *(found.end() for found in partings)]
    return 1 + (starts[position] if position < len(starts) else len(line))


def split(line: str, separator: str, file: str) -> list[str]:
    """The stripped cells of one line."""
    return [cell.strip(PADDING) for cell in next(records([line], separator, file)).cells]


def records(
    source: Iterable[str], separator: str, file: str, first_line: int = 1, has_comments: bool = False
) -> Iterator[Record]:
    line, comment = first_line, ""

    def prepared() -> Iterator[str]:
        nonlocal comment
        for number, text in enumerate(source, first_line):
            if has_comments and number == line and is_comment(text):  # later lines of a record are inside a quote
                comment, text = text, ""
            elif separator == WIDE_SPACE:
                text = re.sub(r"\s{2,}|\t", "\t", text.strip())
            elif separator == SPACE:
                text = text.strip().replace("\t", " ")
            yield text + "\n"

    reader = csv.reader(prepared(), delimiter="\t" if separator == WIDE_SPACE else separator, skipinitialspace=True)
    try:
        for cells in reader:
            last_line = first_line + reader.line_num - 1
            yield Record(line, last_line, cells, comment)
            line, comment = last_line + 1, ""
    except csv.Error:
        message = f"A cell on line {line} is longer than {csv.field_size_limit():,} characters. Is a quote left open?"
        raise Invalid(message, Location(file, line)) from None
