"""The blocks of a page, and their printing with rich. Users' text goes in as `Text`, so it is never read as markup."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from estcli.report.text import printable

MARGIN = "  "
GAP = "   "  # between columns: rich's padding on both sides, and its divider
NARROWEST = 40
LEAST_TEXT_WIDTH = 24  # beside a label; any number fits in this
BREAKS = re.compile(r"(?<=,)(?= )| (?=[≈(])")  # inside an interval, or before a fraction or a remark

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


Block = Line | Verbatim | Grid


def facts(pairs: Iterable[tuple[str, str]]) -> list[Block]:
    """Named values, aligned, after a blank line. An empty one is left out."""
    present = [(name, text) for name, text in pairs if text]
    width = max((cell_len(name) for name, _ in present), default=0)
    lines = [Line(text, label=MARGIN + name + " " * (width - cell_len(name)) + GAP) for name, text in present]
    return [Line(), *lines] if lines else []


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.console = Console(file=stream, color_system=None if os.environ.get("NO_COLOR") else "auto")
        self.width = self.console.width = max(self.console.width, NARROWEST)
        self.has_colour = self.console.color_system is not None

    def print(self, blocks: Iterable[Block]) -> None:
        # Captured, so that lines lose their padding, and so that a closed pipe reaches the caller.
        with self.console.capture() as page:
            for block in blocks:
                self._print(block)
        self.stream.write("\n".join(line.rstrip(" ") for line in page.get().split("\n")))
        self.stream.flush()

    def _print(self, block: Block) -> None:
        if isinstance(block, Verbatim):
            self.console.print(Text(printable(block.text), block.style), soft_wrap=True)
        elif isinstance(block, Line):
            self.console.print(_paragraph(block, self.width))
        else:
            for table in _tables(block, self.width - len(MARGIN)):
                # A table whose keys and one column are wider than the screen runs over its edge.
                options = self.console.options.update_width(len(MARGIN) + (table.width or 0))
                indented = Padding(table, (1, 0, 0, len(MARGIN)))
                self.console.print(Segments(self.console.render(indented, options)), crop=False)


def _paragraph(line: Line, width: int) -> RenderableType:
    label, text = Text(printable(line.label), line.label_style), Text(printable(line.text), line.style)
    if not label or label.cell_len > width - LEAST_TEXT_WIDTH:
        return Text.assemble(label, text)
    table = Table.grid()
    table.add_column(width=label.cell_len, no_wrap=True)
    table.add_column(width=width - label.cell_len, overflow="fold")
    table.add_row(label, text)
    return table


def _tables(grid: Grid, room: int) -> Iterator[Table]:
    """rich would cut a number that doesn't fit. Here cells take two lines, or columns go on in a table below."""
    every = enumerate(zip(grid.headers, *grid.rows, strict=True))
    whole: list[Column] = [column for i, column in every if i < grid.keys or any(column[1:])]
    broken = whole[: grid.keys] + [[BREAKS.sub("\n", cell) for cell in column] for column in whole[grid.keys :]]
    groups = min((_groups(columns, grid.keys, room) for columns in (whole, broken)), key=len)
    for number, columns in enumerate(groups):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim", border_style="dim")
        table.width = _total_width(columns)
        for i, column in enumerate(columns):
            is_answer = grid.has_answer and (number, i) == (0, grid.keys)
            table.add_column(Text(column[0]), style="bold" if is_answer else "", no_wrap=True)
        for row in zip(*(column[1:] for column in columns), strict=True):
            if any(row[grid.keys :]):
                table.add_row(*map(Text, row))
        yield table


def _groups(columns: list[Column], keys: int, room: int) -> list[list[Column]]:
    """As many columns as fit side by side, each group starting with the keys."""
    groups = [columns[:keys]]
    for column in columns[keys:]:
        if len(groups[-1]) > keys and _total_width([*groups[-1], column]) > room:
            groups.append(columns[:keys])
        groups[-1].append(column)
    return groups


def _total_width(columns: Sequence[Column]) -> int:
    widths = (max(map(cell_len, "\n".join(column).split("\n"))) for column in columns)
    return sum(widths) + len(GAP) * (len(columns) - 1)
