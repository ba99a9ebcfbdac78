"""Blocks of a page, and their printing.

rich measures the text, but doesn't lay it out: its tables cut or fold a number that doesn't fit, and importing its
console would add a tenth to a small problem's time.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

import click
from rich.cells import cell_len

from estcli.report.text import printable

MARGIN = "  "
GAP = "   "
Styled = list[tuple[str, str]]  # a line's pieces, each with its style


class Line(NamedTuple):
    """A paragraph that wraps under its own start, after the label."""

    text: str = ""
    style: str = ""
    label: str = ""
    label_style: str = "dim"


class Verbatim(NamedTuple):
    """One line, spaced as it is."""

    text: str
    style: str = ""


class Grid(NamedTuple):
    """A table whose first `keys` columns name its rows. The answer, in the column after them, is bold."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    keys: int = 1
    has_answer: bool = True


Block = Line | Verbatim | Grid


def facts(pairs: Iterable[tuple[str, str]]) -> list[Block]:
    """Named values, aligned, after a blank line. An empty one is left out."""
    present = [(name, text) for name, text in pairs if text]
    width = max((cell_len(name) for name, _ in present), default=0)
    lines = [Line(text, label=MARGIN + _padded(name, width) + GAP) for name, text in present]
    return [Line(), *lines] if lines else []


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.width = max(shutil.get_terminal_size().columns, 40)
        is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.has_colour = bool(is_terminal or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR")

    def print(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            for line in self._lines(block):
                self.stream.write("".join(self._styled(text, style) for text, style in line) + "\n")
        self.stream.flush()

    def _styled(self, text: str, style: str) -> str:
        """A style is any of `bold`, `dim` and a colour."""
        if not (self.has_colour and text and style):
            return text
        words = style.split()
        colour = next((word for word in words if word not in ("bold", "dim")), None)
        return click.style(text, fg=colour, bold="bold" in words or None, dim="dim" in words or None)

    def _lines(self, block: Block) -> Iterable[Styled]:
        if isinstance(block, Verbatim):
            return [[(printable(block.text), block.style)]]
        return self._grid(block) if isinstance(block, Grid) else self._paragraph(block)

    def _paragraph(self, line: Line) -> Iterator[Styled]:
        label = printable(line.label)
        indent = cell_len(label) if cell_len(label) <= self.width - 24 else 2 * len(MARGIN)
        for i, text in enumerate(_wrapped(printable(line.text), self.width - cell_len(label), self.width - indent)):
            yield [(" " * indent, "") if i else (label, line.label_style), (text, line.style)]

    def _grid(self, grid: Grid) -> Iterator[Styled]:
        """Columns that don't fit go on in a table below, so that no number is ever cut or folded."""
        columns = [list(column) for column in zip(grid.headers, *grid.rows, strict=True)]
        columns = [column for i, column in enumerate(columns) if i < grid.keys or any(column[1:])]
        widths = [max(map(cell_len, column)) for column in columns]
        for group in _groups(widths, grid.keys, self.width - len(MARGIN)):
            yield []
            for row in range(len(columns[0])):
                if row and not any(columns[i][row] for i in group[grid.keys :]):
                    continue
                cells = [_padded(columns[i][row], widths[i]) + GAP for i in group[:-1]] + [columns[group[-1]][row]]
                styles = ["dim" if row == 0 else "bold" * (grid.has_answer and i == grid.keys) for i in group]
                yield [(MARGIN, ""), *zip(_without_trailing_space(cells), styles, strict=True)]
                if row == 0:
                    rule = sum(widths[i] + len(GAP) for i in group) - len(GAP)
                    yield [(MARGIN + "─" * min(rule, self.width - len(MARGIN)), "dim")]


def _groups(widths: Sequence[int], keys: int, room: int) -> list[list[int]]:
    groups = [list(range(keys))]
    for column in range(keys, len(widths)):
        if len(groups[-1]) > keys and sum(widths[i] + len(GAP) for i in groups[-1]) + widths[column] > room:
            groups.append(list(range(keys)))
        groups[-1].append(column)
    return groups


def _without_trailing_space(cells: list[str]) -> list[str]:
    last = max((i for i, cell in enumerate(cells) if cell.strip()), default=0)
    return [cell if i < last else cell.rstrip() for i, cell in enumerate(cells)]


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _wrapped(text: str, first_width: int, width: int) -> list[str]:
    """Lines broken at spaces only, so that a number or a path stays whole."""
    lines: list[str] = []
    for paragraph in text.split("\n"):
        first, *words = paragraph.split(" ")
        lines.append(first)
        for word in words:
            if cell_len(lines[-1]) + 1 + cell_len(word) <= (width if len(lines) > 1 else first_width):
                lines[-1] += f" {word}"
            else:
                lines.append(word)
    return lines
