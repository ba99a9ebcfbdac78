"""The fast way through a table in which every line is a row, and each cell used a plain number or a gap."""

from __future__ import annotations

import re

import numpy as np

from estcli.spec.files.records import NONE, SPACE, WIDE_SPACE, blocks

_SWAP_MARKS = str.maketrans(",.", ".,")


def read_plain(
    text: str, start: int, separator: str, width: int, positions: list[int], mark: str | None
) -> list[np.ndarray] | None:
    """These columns of the rows from offset `start` on, or None if anything there needs a closer look."""
    # Naming every column makes NumPy check each row's width. Those not used keep one character.
    row = np.dtype([(str(position), float if position in positions else "U1") for position in range(width)])
    if mark == separator:
        return None
    pieces = []
    for block in blocks(text, start):
        if mark == ",":
            block = block.translate(_SWAP_MARKS)
        if not block.strip() or (("#" in block or "//" in block) and re.search(r"(?m)^ *(#|//)", block)):
            return None
        piece = _rows(block, separator, row)
        if piece is None and separator not in (SPACE, WIDE_SPACE):
            piece = _rows(_gaps_as_nan(block, separator), separator, row)
        if piece is None:
            return None
        pieces.append(piece)
    return [np.concatenate([piece[str(position)] for piece in pieces]) for position in positions] if pieces else None


def _rows(block: str, separator: str, row: np.dtype) -> np.ndarray | None:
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
