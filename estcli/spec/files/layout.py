"""Working out a table's separator, header and decimal mark from its first rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from os.path import basename
from typing import NamedTuple

from estcli.errors import Invalid, Location
from estcli.spec.files.cells import is_gap, is_text, is_value, marks, shown_mark
from estcli.spec.files.records import NONE, SPACE, SPACES, WIDE_SPACE, Record, is_comment, lines, records

_SEPARATORS = ("\t", ";", "|", ",", WIDE_SPACE, SPACE, NONE)  # where two read equally well, the earlier wins
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 10_000  # a wide table shows its layout in fewer rows, though never under 40


class Merit(NamedTuple):
    """How well a separator reads the table, in order of importance."""

    has_header_over_numbers: bool
    numbers: int
    has_header: bool
    separated_rows: int  # by a sign; spaces count only where they part numbers
    is_one_column: bool

    @property
    def is_a_table(self) -> bool:
        return self.has_header_over_numbers and self.separated_rows > 0


class Layout(NamedTuple):
    separator: str
    mark: str | None  # the decimal mark, if it is known
    has_comments: bool = True
    headers: Sequence[Record] = ()  # the rows that may be the header, likeliest first; the names asked for choose
    numeric: Sequence[int] = ()  # the positions of the columns that hold numbers or dates
    labelled: Sequence[int] = ()  # those of the columns that hold other text

    def could_be_data(self, cells: Sequence[str]) -> bool:
        """Whether a row has a value in a numeric column, and no text in any."""
        numeric = [cells[k] if k < len(cells) else "" for k in self.numeric]
        return any(map(is_value, numeric)) and not any(map(is_text, numeric))


def find_layout(text: str, file: str, known: str | None = None) -> Layout:
    """The reading under which the most numbers stand below a header of their own width. `known` is a separator."""
    has_comments = not _rows_start_with_hash(text)
    sample = _sample(text, has_comments)
    uncommented = [line for line in sample if not (has_comments and is_comment(line))]
    separators = [known] if known else [s for s in _SEPARATORS if s == NONE or any(s in line for line in uncommented)]
    if stated := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to say it
        separators, sample[0] = [stated[1]] if stated[1] in _SEPARATORS else separators, ""
    readings: list[tuple[Merit, Layout]] = []
    for separator in separators:
        # Tabs are spaces too, but spaces would lose the empty cells and split the texts.
        if separator in SPACES and any(other.separator == "\t" and merit.is_a_table for merit, other in readings):
            continue
        found = list(records(sample, separator, file, has_comments=has_comments))
        if rows := [row for row in found if any(map(str.strip, row.cells))]:
            comments = [row for row in found if row.comment and row.line < rows[0].line]
            readings.append(_reading(rows, comments[-3:], sample, separator, file))
    if not readings:
        raise Invalid(f"{basename(file)} is empty.", Location(file, 1))
    return max(readings, key=lambda reading: reading[0])[1]._replace(has_comments=has_comments)


def _rows_start_with_hash(text: str) -> bool:
    """Rows numbered #1, #2, ... are data, where they are all that there is below the header."""
    rows = [line for line in islice(lines(text), _SAMPLE_ROWS) if line.strip()]
    return len(rows) > 1 and all(re.match(r"#\w+[,;\t]", line) for line in rows[1:])


def _sample(text: str, has_comments: bool) -> list[str]:
    """The first lines. Comments and blank lines don't count towards their number."""
    sample: list[str] = []
    rows = characters = 0
    for line in lines(text):
        sample.append(line)
        if line.strip(" \t,;") and not (has_comments and is_comment(line)):
            rows, characters = rows + 1, characters + len(line)
        if rows >= _SAMPLE_ROWS or (rows >= 40 and characters > _SAMPLE_CHARACTERS):
            break
    return sample


def _reading(
    rows: list[Record], comments: list[Record], sample: list[str], separator: str, file: str
) -> tuple[Merit, Layout]:
    body = rows[len(rows) // 2 :]  # clear of any title rows
    width = Counter(len(row.cells) for row in reversed(body)).most_common(1)[0][0]
    columns = [[row.cells[k] for row in body if len(row.cells) == width] for k in range(width)]
    counts = [sum(map(is_value, column)) for column in columns]
    texts = [len(column) - count - sum(map(is_gap, column)) for column, count in zip(columns, counts, strict=True)]
    numeric = [k for k in range(width) if counts[k] and counts[k] >= texts[k]]
    labelled = [k for k in range(width) if texts[k] > counts[k]]
    if _has_row_names(rows, sample, separator, file):
        headers = [rows[0]._replace(cells=["", *rows[0].cells])]
    else:
        headers = _headers(rows, numeric) + _commented_headers(comments, separator, file, width)
    fits = bool(headers) and _is_as_wide(headers[0], width, separator, numeric)
    if fits and numeric and width > 1:
        fits = not _has_lone_word(rows[: len(rows) // 2 + 1], below=headers[0].line)
    mark = shown_mark(cell for k in numeric for cell in columns[k])
    numbers = sum(counts[k] for k in numeric)
    separated = sum(len(row.cells) == width for row in rows) if width > 1 and separator not in SPACES else 0
    merit = Merit(fits and numbers > 0, numbers, fits, separated, width == 1)
    # Between commas, a lone "1,5" is more likely a list than a sign of decimal commas.
    return merit, Layout(separator, None if mark == separator else mark, True, headers, numeric, labelled)


def _has_row_names(rows: list[Record], sample: list[str], separator: str, file: str) -> bool:
    """Whether each row starts with a name of its own that the header has no cell for, as R and pandas write them.

    A split decimal comma, or a last column with no name, also makes the rows one cell longer, so more must show it.
    """
    header, *body = rows
    body = [row for row in body if row.last_line < len(sample) or row.line == row.last_line]  # one may be cut short
    if not body or not all(map(is_text, header.cells)) or any(len(row.cells) != len(header.cells) + 1 for row in body):
        return False
    names, last = [row.cells[0] for row in body], [row.cells[-1] for row in body]
    has_values = [any(map(is_value, row.cells)) for row in body]
    is_under_a_title = any(has_values) and not has_values[0]
    if len(set(names)) < len(names) or not any(last) or is_under_a_title:
        return False
    written = [sample[row.line - 1] for row in (header, *body)]
    if all(line.startswith('"') for line in written):
        return separator != "," or not all(map(str.isdigit, last)) or _counts_rows(names)
    if separator in SPACES and written[0].startswith(" ") and not any(line.startswith(" ") for line in written[1:]):
        return True
    if separator == "," or any(map(is_text, last)) or not (_counts_rows(names) or all(map(is_text, names))):
        return False
    if separator == SPACE and all(map(marks, written[1:])):
        raise Invalid(
            f"Line {body[0].line} of {basename(file)} may hold one number with a space between its thousands, or a row "
            "number and a value. Remove the spaces, or name the first column.",
            Location(file, body[0].line),
        )
    return True


def _counts_rows(names: list[str]) -> bool:
    return len(names) > 1 and any(names == [str(first + k) for k in range(len(names))] for first in (0, 1))


def _has_lone_word(rows: list[Record], below: int) -> bool:
    """Under the wrong separator, one column with decimal commas has a lone word above two columns of digits."""
    words = [row for row in rows if row.line > below and not any(map(marks, row.cells))]
    return bool(words) and len(words[-1].cells) == 1


def _headers(rows: list[Record], numeric: list[int]) -> list[Record]:
    """The rows with text above most of the numeric columns. A title fills fewer cells, or has a gap below it."""
    used_lines = {row.line for row in rows}

    def likelihood(row: Record) -> tuple[int, bool]:
        return sum(bool(cell.strip()) for cell in row.cells), row.last_line + 1 in used_lines

    def texts(row: Record) -> int:
        return sum(k < len(row.cells) and is_text(row.cells[k]) for k in numeric)

    if not numeric:
        width = Counter(likelihood(row)[0] for row in rows).most_common(1)[0][0]
        full = [row for row in rows if likelihood(row)[0] >= width]
        return [next((row for row in full[:2] if likelihood(row)[1]), full[0])]
    headers = [row for row in rows if 2 * texts(row) > len(numeric) or (row is rows[0] and texts(row))]
    return sorted(headers, key=likelihood, reverse=True)


def _commented_headers(comments: list[Record], separator: str, file: str, width: int) -> list[Record]:
    """NumPy, MATLAB and gnuplot write the header as a comment, and a first column may be named `#` or `% yield`."""
    spellings = ((row.line, text) for row in reversed(comments) for text in (row.comment.lstrip("#%/ "), row.comment))
    rows = (next(records([text], separator, file, line)) for line, text in spellings)
    return [row for row in rows if len(row.cells) == width]


def _is_as_wide(header: Record, width: int, separator: str, numeric: list[int]) -> bool:
    """Either the header or the rows may end in a separator."""
    named = len(header.cells)
    return named == width or (named > 1 and separator not in SPACES and named > max(numeric, default=width))
