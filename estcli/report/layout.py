"""The blocks of a page, and their printing with rich. Users' text goes in as `Text`, so it is never read as markup."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from estcli.report.text import inert, printable

MARGIN = "  "
GAP = "   "  # between columns
NARROWEST = 40
LEAST_TEXT_WIDTH = 24  # beside a label; any number fits in this
BREAKS = re.compile(r"(?<=,)(?= )| (?=[≈(])")  # inside an interval, or before a fraction or a remark
JOINS = re.compile(r" (?=[=±≈] )|(?<= [=±≈]) ")  # spaces at which a paragraph is not wrapped
UNBROKEN = "\ue000"  # stands for such a space meanwhile, since rich wraps at a no-break space too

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
        self.stream, is_plain = stream, bool(plain_width or os.environ.get("NO_COLOR"))
        self.console = Console(
            file=stream, color_system=None if is_plain else "auto", width=plain_width, force_jupyter=False
        )
        self.width = self.console.width = max(self.console.width, NARROWEST)
        self.has_colour = self.console.color_system is not None

    def print(self, blocks: Iterable[Block]) -> None:
        page = Text("\n").join(line for block in blocks for line in self._lines(block))
        with self.console.capture() as styled:  # so that a closed pipe reaches the caller
            self.console.print(page, soft_wrap=True)
        self.stream.write(inert(styled.get()))
        self.stream.flush()

    def _lines(self, block: Block) -> Iterator[Text]:
        if isinstance(block, Verbatim):
            yield Text(printable(block.text).rstrip(" "), block.style)
        elif isinstance(block, Line):
            yield from self._paragraph(block)
        else:
            for number, columns in enumerate(_tables(block, self.width - len(MARGIN))):
                yield from _table(columns, block.keys, is_answered=block.has_answer and number == 0)

    def _paragraph(self, line: Line) -> Iterator[Text]:
        label = Text(printable(line.label), line.label_style)
        text = Text(JOINS.sub(UNBROKEN, printable(line.text)), line.style)
        if label.cell_len > self.width - LEAST_TEXT_WIDTH:
            label, text = Text(), Text.assemble(label, text)
        for number, part in enumerate(text.wrap(self.console, self.width - label.cell_len)):
            whole = Text.assemble(" " * label.cell_len if number else label, part)
            whole.plain = whole.plain.replace(UNBROKEN, " ")
            whole.rstrip()
            yield whole


def _tables(grid: Grid, room: int) -> list[list[Column]]:
    """No number is ever cut: cells take two lines, or columns go on in a table below."""
    whole = grid.filled_columns()
    broken = whole[: grid.keys] + [[BREAKS.sub("\n", cell) for cell in column] for column in whole[grid.keys :]]
    return min((_groups(columns, grid.keys, room) for columns in (whole, broken)), key=len)


def _table(columns: list[Column], keys: int, is_answered: bool) -> Iterator[Text]:
    """The widths are known by now, so padding does in a tenth of the time what rich's Table would."""
    widths = list(map(_width, columns))

    def padded(row: Sequence[str]) -> Iterator[list[str]]:
        for cells in zip_longest(*(cell.split("\n") for cell in row), fillvalue=""):
            yield [set_cell_size(cell, width) + GAP for cell, width in zip(cells, widths, strict=True)]

    header, *rows = zip(*columns, strict=True)
    yield Text()
    yield from (Text((MARGIN + "".join(cells)).rstrip(), "dim") for cells in padded(header))
    yield Text(MARGIN + "─" * _total_width(columns), "dim")
    for cells in (cells for row in rows if any(row[keys:]) for cells in padded(row)):
        line, start = Text((MARGIN + "".join(cells)).rstrip()), len(MARGIN + "".join(cells[:keys]))
        if is_answered:
            line.stylize("bold", start, start + len(cells[keys]))
        yield line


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
