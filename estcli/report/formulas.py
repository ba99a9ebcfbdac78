"""The result of `derive`: its formulas and its table of values, on a page or as LaTeX."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import Any

from estcli.outcome import Outcome
from estcli.report.layout import Block, Grid, Line, facts
from estcli.report.text import inert, one_line

MOST_SHOWN = 6  # entries of a list in the table of values
_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": ""}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def _label(field: str) -> str:
    return f"mse of {field.removeprefix('mse.')}" if field.startswith("mse.") else field.replace("_", " ")


def _shown_lines(outcome: Outcome) -> list[dict[str, Any]]:
    """Mean square errors that don't exist follow from what else is said."""
    return [
        line for line in outcome["sheet"]["lines"] if line.get("exists", True) or not line["field"].startswith("mse.")
    ]


def formula_blocks(outcome: Outcome) -> Iterator[Block]:
    rows = []
    for line in _shown_lines(outcome):
        texts = list(line.get("text") or [line["reason"]])
        if "where" in line:
            texts[-1] += f"   for {line['where'][0]}"
        if "says" in line:
            texts[-1] = f"say {one_line(line['says'])} when {texts[-1]}"
        rows += [("" if i else _label(line["field"]), text) for i, text in enumerate(texts)]
    if "set" in outcome:
        rows.insert(0, ("with", _values_text(outcome["set"])))
    if "symbols" in outcome:
        rows.append(("holds near", _values_text(outcome["symbols"])))
    yield from facts(rows)
    if "values" in outcome:
        headers, cells = _table(outcome["values"])
        yield Line()
        yield Line(_table_title(outcome))
        yield Grid(headers, cells, keys=len(outcome["values"]["at"]), has_answer=False)


def _values_text(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {_number(value)}" for name, value in values.items())


def _table_title(outcome: Outcome) -> str:
    return "Values, where there is no formula" + (", at the spec's own constants:" if "symbols" in outcome else ":")


def _table(values: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    columns = dict(values["at"])
    for estimator, estimates in values.items():
        columns |= {f"{estimator} {name}": column for name, column in estimates.items() if estimator != "at"}
    return list(columns), [list(map(_number, row)) for row in zip(*columns.values(), strict=True)]


def _number(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join([*map(_number, value[:MOST_SHOWN]), *['...'] * (len(value) > MOST_SHOWN)])}]"
    return "none" if value is None else one_line(value) if isinstance(value, str) else f"{value:.12g}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\^~#$%&_{}<>|`]", lambda match: _ESCAPES.get(match[0], "\\" + match[0]), one_line(text))


def latex_lines(outcome: Outcome) -> Iterator[str]:
    """A section for a document that uses amsmath: each result, after its working."""
    yield rf"\section*{{{_escaped(outcome.get('title') or outcome['spec'])}}}"
    if "set" in outcome:
        yield f"With {_escaped(_values_text(outcome['set']))}."
    for line in _shown_lines(outcome):
        yield ""
        yield rf"\paragraph{{{_escaped(_label(line['field']))}}}"
        if "reason" in line:
            yield _escaped(line["reason"])
            continue
        yield from (rf"\[ {latex} \]" for _, latex in outcome["sheet"]["working"].get(line["field"], ()))
        before = rf"\text{{say {_escaped(line['says'])} when }} " if "says" in line else ""
        after = rf", \qquad {line['where'][1]}" if "where" in line else ""
        yield from (rf"\[ {before}{latex}{after} \]" for latex in line["latex"])
    if "values" in outcome:
        headers, cells = _table(outcome["values"])
        yield from ("", _table_title(outcome), "", rf"\begin{{tabular}}{{{'r' * len(headers)}}}")
        for row in (headers, *cells):
            yield " & ".join(f"{{{_escaped(cell)}}}" for cell in row) + r" \\" + r" \hline" * (row is headers)
        yield r"\end{tabular}"
    if "symbols" in outcome:
        yield from ("", f"The formulas hold at least near {_escaped(_values_text(outcome['symbols']))}.")
    for note in outcome["notes"]:
        yield from ("", _escaped(note))


def write_latex(outcome: Outcome) -> None:
    sys.stdout.write(inert("\n".join(latex_lines(outcome))) + "\n\n")
    sys.stdout.flush()
