"""A mistake as a compiler shows one: where, why, and the line itself with the place marked."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from itertools import islice

from rich.cells import cell_len

from estcli.errors import Invalid
from estcli.outcome import Outcome
from estcli.report.layout import Block, Line, Verbatim
from estcli.report.text import printable
from estcli.report.verdicts import Complaint
from estcli.spec import limits
from estcli.spec.files.formats import text_of
from estcli.spec.text import read_bytes


def mistake_blocks(complaints: list[Complaint], width: int, outcome: Outcome) -> Iterator[Block]:
    texts = {file: _text_of(file) for file in {complaint.file for complaint in complaints if complaint.line}}
    if "text" in outcome:  # of a spec that is in no file
        texts[outcome["spec"]] = outcome["text"]
    for complaint in complaints:
        yield Verbatim(complaint.where, "bold red")
        yield Line(complaint.message, label="  ")
        if complaint.line:
            lines = io.StringIO(texts[complaint.file], newline=None)
            if source := next(islice(lines, complaint.line - 1, None), "").rstrip():
                yield from _marked(source, complaint.line, complaint.column, width)


def _text_of(file: str) -> str:
    try:
        is_pipe = not os.path.isfile(file)  # which can't be read again
        return "" if is_pipe else text_of(read_bytes(file, limits.DATA_BYTES, None), file)
    except Invalid:
        return ""


def _marked(source: str, line: int, column: int | None, width: int) -> Iterator[Block]:
    """As much of the line as fits around the place."""
    gutter = f"    {line} | "
    room, place = width - len(gutter), (column or 1) - 1
    start, end = 0, len(source)
    if len(source) > room:
        room -= 2 * len("...")
        start = max(0, min(place - room // 2, len(source) - room))
        end = start + room
    before, after = (printable(part.replace("\t", " ")) for part in (source[start:place], source[place:end]))
    before = "..." * (start > 0) + before
    yield Verbatim(gutter + before + after + "..." * (end < len(source)))
    if column:
        yield Verbatim("| ".rjust(len(gutter)) + " " * cell_len(before) + "^", "red")
