"""The table of `crlb`: each bound with its root, and then the information."""

from __future__ import annotations

import math
from collections.abc import Iterator

from estcli.digits import reading
from estcli.outcome import Outcome, as_number, value_at
from estcli.report.estimates import ELSEWHERE, LARGEST_MATRIX, left_out, with_gaps
from estcli.report.figures import Figures
from estcli.report.layout import MARGIN, Block, Grid, Line
from estcli.report.rows import Row, bound_rows
from estcli.report.text import one_line


def bound_blocks(outcome: Outcome) -> Iterator[Block]:
    figures, rows = Figures(outcome), list(bound_rows(outcome, is_brief=True))
    yield Line(f"at {figures.show('at')}", "dim")
    lines = [[one_line(row.name), figures.answer(*row.owner, *row.component), least_sd(figures, row)] for row in rows]
    yield Grid(["", "least variance", "least sd"], with_gaps(rows, lines))
    yield from left_out(rows)
    names = list(map(one_line, outcome["information"]["names"]))
    if len(names) > LARGEST_MATRIX:
        yield Line(f"The information is {len(names):,} × {len(names):,}; {ELSEWHERE}.", "dim", MARGIN)
        return
    places = range(len(names))
    lines = [[names[i], *(figures.measured("information", "matrix", i, j) for j in places)] for i in places]
    yield Grid(["information", *names], lines, has_answer=False)


def least_sd(figures: Figures, row: Row) -> str:
    place = (*row.owner, *row.component)
    variance = as_number(value_at(figures.outcome, place))
    if variance is None:
        return ""
    sd = math.sqrt(variance)
    return reading(sd, figures.accuracy.error(place) / (2 * sd) if sd else 0.0).with_error
