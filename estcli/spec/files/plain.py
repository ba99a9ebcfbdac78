"""The fast way through a table in which every line is a row, and every cell that is used a plain number."""

from __future__ import annotations

import re

import numpy as np

from estcli.spec.files.records import NONE, SPACE, WIDE_SPACE, blocks


def read_plain(text: str, start: int, separator: str, width: int, positions: list[int]) -> list[np.ndarray] | None:
    """These columns of the rows from offset `start` on, or None if anything there needs a closer look."""
    # Naming every column makes NumPy check each row's width. Those not used keep one character.
    row = np.dtype([(str(position), float if position in positions else "U1") for position in range(width)])
    delimiter = None if separator in (SPACE, WIDE_SPACE) else separator
    pieces = []
    for block in blocks(text, start):
        if not block.strip() or (("#" in block or "/" in block) and re.search(r"^\s*(#|//)", block, re.MULTILINE)):
            return None
        try:
            if separator == NONE:  # one long row is read faster than many short ones
                piece = np.loadtxt([block.replace("\n", NONE)], delimiter=NONE, comments=None, ndmin=1).view(row)
            else:
                piece = np.loadtxt(block.split("\n"), row, delimiter=delimiter, comments=None, quotechar='"', ndmin=1)
        except ValueError:
            return None
        if len(piece) != block.count("\n") + 1 or block.count('"') % 2:
            return None
        pieces.append(piece)
    return [np.concatenate([piece[str(position)] for piece in pieces]) for position in positions] if pieces else None
