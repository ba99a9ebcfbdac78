"""The fast way through a table in which each cell used is a plain number or a gap."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.spec.files.records import NONE, SPACE, WIDE_SPACE, blocks, is_comment

_SWAP_MARKS = str.maketrans(",.", ".,")


class PlainRows(NamedTuple):
    """Columns, and the lines among their rows that were left out, counting the first line read as 0."""

    columns: list[np.ndarray]
    empty: list[int]
    comments: list[int]

    def lines(self, first: int) -> Sequence[int] | np.ndarray:
        """The line of each row in the file."""
        left_out = self.empty + self.comments
        end = first + len(self.columns[0]) + len(left_out)
        return np.delete(np.arange(first, end), left_out) if left_out else range(first, end)


def read_plain(
    text: str, start: int, separator: str, width: int, positions: list[int], mark: str | None, has_comments: bool = True
) -> PlainRows | None:
    """These columns of the rows from offset `start` on, or None if anything there needs a closer look."""
    if mark == separator:
        return None
    # Naming every column makes NumPy check each row's width. Those not used keep one character.
    row = np.dtype([(str(position), float if position in positions else "U1") for position in range(width)])
    found, pieces, count = PlainRows([], [], []), [], 0
    for block in blocks(text, start):
        block = block.translate(_SWAP_MARKS) if mark == "," else block
        may_have_comments = has_comments and ("#" in block or "//" in block)
        piece = None if may_have_comments else _rows(block, separator, row)
        if piece is None:
            data = _data_lines(block, count + len(found.empty) + len(found.comments), separator, has_comments, found)
            piece = _rows(data, separator, row)
        if piece is None and separator not in (SPACE, WIDE_SPACE):
            piece = _rows(_gaps_as_nan(data, separator), separator, row)
        if piece is None:
            return None
        pieces.append(piece)
        count += len(piece)
    columns = [np.concatenate([piece[str(position)] for piece in pieces]) for position in positions if pieces]
    return found._replace(columns=columns) if columns else None


def _data_lines(block: str, first: int, separator: str, has_comments: bool, found: PlainRows) -> str:
    """The block less its empty and comment lines, which go on record in `found`."""
    kept, blanks = [], f" \t{separator}"
    for number, line in enumerate(block.split("\n"), first):
        if not line.strip(blanks):
            found.empty.append(number)
        elif has_comments and is_comment(line):
            found.comments.append(number)
        else:
            kept.append(line)
    return "\n".join(kept)


def _rows(block: str, separator: str, row: np.dtype) -> np.ndarray | None:
    if not block.strip():
        return None
    delimiter = None if separator in (SPACE, WIDE_SPACE) else separator
    try:
        if separator == NONE:  # one long row is read faster than many short ones
            rows = np.loadtxt([block.replace("\n", NONE)], delimiter=NONE, comments=None, ndmin=1).view(row)
        else:
            rows = np.loadtxt(block.split("\n"), row, delimiter=delimiter, comments=None, quotechar='"', ndmin=1)
    except ValueError:
        return None
    return rows if len(rows) == block.count("\n") + 1 and block.count('"') % 2 == 0 else None


def _gaps_as_nan(block: str, separator: str) -> str:
    """A wholly empty row is no row of gaps, so a block that has one stays as it is."""
    edge = re.escape(separator)
    if re.search(rf'(?m)^[ "{edge}]*$', block):
        return block
    return re.sub(rf"([\n{edge}])(?:NA)?(?![^\n{edge}])", r"\1nan", "\n" + block)[1:]
