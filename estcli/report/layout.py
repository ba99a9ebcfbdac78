"""The blocks of a page, and their printing. Nothing here reads markup, so users' text stays as it is."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple, TextIO

import click
from rich.cells import cell_len, chop_cells, set_cell_size

from estcli.report.text import inert, printable

MARGIN = "  "
GAP = "   "  # between columns
NARROWEST, USUAL_WIDTH = 40, 80
LEAST_TEXT_WIDTH = 24  # beside a label; any number fits in this
BREAKS = re.compile(r"(?<=,)(?= )| (?=[≈(])")  # inside an interval, or before a fraction or a remark
WORD = r"\s*\S+(?: [=±≈] \S+)*\s*"  # a paragraph is not wrapped beside these signs

Column = Sequence[str]  # its header, then its cells


class Line(NamedTuple):
    """A paragraph that wraps under its own start, after the label."""

    text: str = ""
    style: str = ""
    label: str = ""
    label_style: str = "dim"


class Verbatim(NamedTuple):
    """One line, spaced as it is and never wrapped."""

    text: str
    style: str = ""


class Grid(NamedTuple):
    """A table whose first `keys` columns name its rows. The answer, in the column after them, is bold."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    keys: int = 1
    has_answer: bool = True

    def filled_columns(self) -> list[Column]:
        every = enumerate(zip(self.headers, *self.rows, strict=True))
        return [column for i, column in every if i < self.keys or any(column[1:])]


Block = Line | Verbatim | Grid


def facts(pairs: Iterable[tuple[str, str]]) -> list[Block]:
    """Named values, aligned, after a blank line. An empty one is left out."""
    present = [(name, text) for name, text in pairs if text]
    width = max((cell_len(name) for name, _ in present), default=0)
    lines = [Line(text, label=MARGIN + name + " " * (width - cell_len(name)) + GAP) for name, text in present]
    return [Line(), *lines] if lines else []


class Screen:
    def __init__(self, stream: TextIO, plain_width: int | None = None) -> None:
        """With `plain_width`, the text is the same whatever the terminal and the environment are."""
        self.stream, self.width = stream, max(plain_width or _terminal_width(), NARROWEST)
        is_plain = plain_width or os.environ.get("NO_COLOR") or os.environ.get("TERM") in ("dumb", "unknown")
        self.has_colour = not is_plain and (stream.isatty() or bool(os.environ.get("FORCE_COLOR")))

    def print(self, blocks: Iterable[Block]) -> None:
        self.stream.write(inert("\n".join(line for block in blocks for line in self._lines(block)) + "\n"))
        self.stream.flush()

    def _styled(self, text: str, style: str) -> str:
        """A style is `bold`, `dim` or a colour, or some of those."""
        if not (self.has_colour and text and style):
            return text
        words = set(style.split())
        colour = next(iter(words - {"bold", "dim"}), None)
        return click.style(text, fg=colour, bold="bold" in words or None, dim="dim" in words or None)

    def _lines(self, block: Block) -> Iterator[str]:
        if isinstance(block, Verbatim):
            yield self._styled(printable(block.text).rstrip(" "), block.style)
        elif isinstance(block, Line):
            yield from self._paragraph(block)
        else:
            for number, columns in enumerate(_tables(block, self.width - len(MARGIN))):
                yield from self._table(columns, block.keys, is_answered=block.has_answer and number == 0)

    def _paragraph(self, line: Line) -> Iterator[str]:
        label, text = printable(line.label), printable(line.text)
        if cell_len(label) > self.width - LEAST_TEXT_WIDTH:
            label, text = "", label + text
        for number, part in enumerate(_wrapped(text, self.width - cell_len(label))):
            start = " " * cell_len(label) if number else self._styled(label, line.label_style)
            yield (start + self._styled(part, line.style)).rstrip()

    def _table(self, columns: list[Column], keys: int, is_answered: bool) -> Iterator[str]:
        """The widths are known by now, so padding does in a tenth of the time what rich's Table would."""
        widths = list(map(_width, columns))

        def padded(row: Sequence[str]) -> Iterator[list[str]]:
            for cells in zip_longest(*(cell.split("\n") for cell in row), fillvalue=""):
                yield [set_cell_size(cell, width) + GAP for cell, width in zip(cells, widths, strict=True)]

        header, *rows = zip(*columns, strict=True)
        yield ""
        yield from (self._styled((MARGIN + "".join(cells)).rstrip(), "dim") for cells in padded(header))
        yield self._styled(MARGIN + "─" * _total_width(columns), "dim")
        for cells in (cells for row in rows if any(row[keys:]) for cells in padded(row)):
            if is_answered:
                answer = cells[keys].rstrip()
                cells[keys] = self._styled(answer, "bold") + cells[keys][len(answer) :]
            yield (MARGIN + "".join(cells)).rstrip()


def _terminal_width() -> int:
    """That of any standard stream, since results may be piped to a pager."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal():
        return int(columns)
    for descriptor in range(3):
        with suppress(OSError):
            return os.get_terminal_size(descriptor).columns or USUAL_WIDTH
    return USUAL_WIDTH


def _wrapped(text: str, width: int) -> list[str]:
    """By the cells that it takes on a screen. A word that is too long for any line is cut."""
    lines = [""]
    for word in [text] if cell_len(text) <= width else re.findall(WORD, text):
        if cell_len(lines[-1] + word.rstrip()) <= width:
            lines[-1] += word
        else:
            lines[len(lines) - (not lines[-1]) :] = chop_cells(word.rstrip(), width)
            lines[-1] += word[len(word.rstrip()) :]
    return [line.rstrip() for line in lines]


def _tables(grid: Grid, room: int) -> list[list[Column]]:
    """No number is ever cut: cells take two lines, or columns go on in a table below."""
    whole = grid.filled_columns()
    broken = whole[: grid.keys] + [[BREAKS.sub("\n", cell) for cell in column] for column in whole[grid.keys :]]
    return min((_groups(columns, grid.keys, room) for columns in (whole, broken)), key=len)


def _groups(columns: list[Column], keys: int, room: int) -> list[list[Column]]:
    """As many columns as fit side by side, each group starting with the keys."""
    groups = [columns[:keys]]
    for column in columns[keys:]:
        if len(groups[-1]) > keys and _total_width([*groups[-1], column]) > room:
            groups.append(columns[:keys])
        groups[-1].append(column)
    return groups


def _width(column: Column) -> int:
    return max(map(cell_len, "\n".join(column).split("\n")))


def _total_width(columns: Sequence[Column]) -> int:
    return sum(map(_width, columns)) + len(GAP) * (len(columns) - 1)
