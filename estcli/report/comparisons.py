"""Tables of several outcomes: the commands of `solve`, and the points of a sweep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from estcli.outcome import Outcome, has_results, value_at
from estcli.report.decisions import decision_blocks
from estcli.report.estimates import cell, columns, linear_formula, linear_formulas, remarks
from estcli.report.figures import Figures
from estcli.report.layout import Block, Grid, Line, facts
from estcli.report.rows import Row, rows_of
from estcli.report.text import one_line

TEST_COLUMNS = {
    "decision": "decision",
    "power": "power",
    "type_i": "type I",
    "type_ii": "type II",
    "p_error": "P(error)",
    "ratio": "ratio",
    "threshold": "threshold",
    "p_value": "p-value",
}
SWEPT_FIELDS = frozenset(["value", "error", "se", "sd", "mse", "interval", "probabilities", "crlb", *TEST_COLUMNS])


def side_by_side_blocks(outcome: Outcome) -> Iterator[Block]:
    """A table for each estimated name, then the test, then each command's method or reason."""
    results = outcome["results"]
    tables: dict[str, dict[str, dict[str, str]]] = {}
    headers = columns(next((result for result in results.values() if "level" in result), outcome))
    for command, result in results.items():
        figures = Figures(result)
        for row in rows_of(result):
            cells = {header: cell(figures, row, field) for field, header in headers.items()}
            tables.setdefault(row.name, {})[command] = cells | _chance_cells(figures, row)
    for name, table in tables.items():
        fields = dict.fromkeys(field for cells in table.values() for field in cells)
        lines = [[field, *(cells.get(field, "") for cells in table.values())] for field in fields]
        yield Grid([one_line(name), *table], lines, has_answer=False)
    if results["lrt"]["status"] == "ok":
        yield from decision_blocks(results["lrt"])
    yield from facts((command, _account(result)) for command, result in results.items())


def _account(result: Outcome) -> str:
    sentences = []
    if result["status"] != "ok":
        sentences.append(f"{heading_of(result)}. {result['message']}")
    if has_results(result):
        figures = Figures(result)
        clauses = [*linear_formulas(figures), result["method"], *remarks(figures)]
        sentences += [f"{'Method: ' * bool(sentences)}{'; '.join(clauses)}.", *result["notes"]]
    return " ".join(sentences)


def _chance_cells(figures: Figures, row: Row) -> dict[str, str]:
    """The probabilities of a label, which has no other summary."""
    place = row.place("probabilities")
    labels = () if figures.show(*row.place("value")) else value_at(figures.outcome, place) or ()
    return {f"P({one_line(row.name)} = {one_line(label)})": figures.show(*place, label) for label in labels}


def heading_of(outcome: Outcome) -> str:
    """A status other than `ok`, in words."""
    return outcome["status"].replace("_", " ") if outcome.get("applies", True) else "doesn't apply"


def sweep_blocks(outcomes: Sequence[Outcome]) -> Iterator[Block]:
    """A row for each point. What a point says in words is given once, however many say it."""
    varied = list(dict.fromkeys(name for outcome in outcomes for name in outcome["set"]))
    records = [_sweep_cells(outcome) for outcome in outcomes]
    headers = list(dict.fromkeys(header for record in records for header in record))
    headers.sort(key=lambda header: header == "status")
    lines = [
        [*(Figures(outcome).show("set", name) for name in varied), *(record.get(header, "") for header in headers)]
        for outcome, record in zip(outcomes, records, strict=True)
    ]
    yield Grid([*map(one_line, varied), *headers], lines, keys=len(varied))
    yield Line()
    said: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in outcomes:
        for sentence in _sentences(outcome):
            said.setdefault(sentence, []).append(outcome)
    for (label, text), points in said.items():
        where = Figures(points[0]).show("set") + f" and {len(points) - 1} more" * (len(points) > 1)
        yield Line(text if len(points) == len(outcomes) else f"({where}) {text}", label=f"{label}: ")


def _sentences(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """Labels and texts. Under `solve`, the commands that say the same thing share a sentence."""
    speakers: dict[tuple[str, str], list[str]] = {}
    for command, part in outcome.get("results", {"": outcome}).items():
        sentences = []
        if part["status"] != "ok":
            sentences.append((heading_of(part).capitalize(), part["message"]))
        if has_results(part):
            notes = (*remarks(Figures(part)), *part["notes"])
            sentences += [("Method", part["method"]), *(("Note", note) for note in notes)]
        for sentence in sentences:
            speakers.setdefault(sentence, []).append(command)
    for (label, text), commands in speakers.items():
        yield label, f"{', '.join(commands)}: {text}" if "results" in outcome else text


def _sweep_cells(outcome: Outcome) -> dict[str, str]:
    status = {} if outcome["status"] == "ok" else {"status": heading_of(outcome)}
    if "results" not in outcome:
        return (_cells(outcome, is_brief=False) if has_results(outcome) else {}) | status
    answered = {command: result for command, result in outcome["results"].items() if has_results(result)}
    return status | {
        f"{command} {header}": text
        for command, result in answered.items()
        for header, text in _cells(result, is_brief=True).items()
    }


def _cells(outcome: Outcome, is_brief: bool) -> dict[str, str]:
    figures, rows = Figures(outcome), list(rows_of(outcome))
    if outcome["command"] == "lrt":
        return {header: figures.positive(field, with_fraction=False) for field, header in TEST_COLUMNS.items()}
    cells = {}
    for row in rows:
        name = one_line(row.name)
        if outcome["command"] == "risk":
            cells[f"{one_line(str(row.owner[1]))}: MSE of {name}"] = figures.show(*row.place("mse"))
            cells[f"bound on {name}"] = figures.show("crlb", row.owner[2], *row.component)
            continue
        value = figures.show(*row.place("value"))
        median = "" if value else figures.show(*row.place("median"))
        cells[name] = value or linear_formula(figures, row) or "none" * bool(median)
        cells[f"{name} median"] = median
        cells |= _chance_cells(figures, row)
        for field, header in columns(outcome).items() if not is_brief else ():
            if field not in ("value", "median"):
                cells[f"{name} {header}" if len(rows) > 1 else header] = cell(figures, row, field)
    return dict(sorted(cells.items(), key=lambda item: item[0].startswith("bound on ")))
