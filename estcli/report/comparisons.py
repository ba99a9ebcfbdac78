"""Tables of several outcomes: the commands of `solve`, and the points of a sweep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from estcli.outcome import Outcome, has_results, heading_of, value_at
from estcli.report.bounds import least_sd
from estcli.report.decisions import decision_blocks
from estcli.report.estimates import (
    MOST_ROWS,
    cell,
    columns,
    error_legend,
    goodness_words,
    interval_kinds,
    left_out,
    likeliest,
    linear_formula,
    linear_formulas,
    remarks,
    with_gaps,
)
from estcli.report.figures import Figures
from estcli.report.layout import MARGIN, Block, Grid, Line, facts
from estcli.report.rows import Row, bound_rows, rows_of
from estcli.report.text import one_line

TEST_COLUMNS = {
    "decision": "decision",
    "power": "power",
    "type_i": "type I",
    "type_ii": "type II",
    "p_error": "P(error)",
    "mean_draws": "mean draws",
    "run_length": "run length",
    "delay": "delay",
    "stopped_at": "stopped at",
    "bit_error_rate": "bit error rate",
    "ratio": "ratio",
    "threshold": "threshold",
    "p_value": "p-value",
}
SPREADS = ("se", "sd", "interval", "mse")
SWEPT_FIELDS = frozenset(["value", "error", *SPREADS, "probabilities", "goodness", "crlb", "borderline", *TEST_COLUMNS])
MOST_TABLES = 2  # under `solve`, more names than this share one


def side_by_side_blocks(outcome: Outcome) -> Iterator[Block]:
    """The estimates, then the test, then each command's method or reason."""
    results = outcome["results"]
    rows = {row.name: row for result in results.values() for row in rows_of(result, is_brief=True)}
    figures = {command: Figures(result) for command, result in results.items() if "estimates" in result}
    if _is_unobserved(results["lmmse"]):  # the estimator itself is then the answer
        yield Line()
        yield from (Line(formula, label=MARGIN) for formula in linear_formulas(figures["lmmse"]))
    if len(rows) <= MOST_TABLES:
        yield from (_commands_in_columns(figures, row) for row in rows.values())
        if "mmse" in figures:
            yield from error_legend(figures["mmse"], rows.values())
    else:
        yield from _names_in_rows(figures, list(rows.values()))
    if results["lrt"]["status"] == "ok":
        yield from decision_blocks(results["lrt"])
    accounts: dict[tuple[str, str], list[str]] = {}
    for command, result in results.items():  # commands that don't apply for one reason share a line
        key = command if result.get("applies", True) else ""
        accounts.setdefault((key, _account(result, outcome["notes"])), []).append(command)
    yield from facts((", ".join(commands), account) for (_, account), commands in accounts.items())


def _is_unobserved(result: Outcome) -> bool:
    return any("gain" in fields and "value" not in fields for fields in result.get("estimates", {}).values())


def _commands_in_columns(figures: dict[str, Figures], row: Row) -> Grid:
    """Every field of one name."""
    outcomes = [shown.outcome for shown in figures.values()]
    headers = columns(next((outcome for outcome in outcomes if "level" in outcome), {}))
    table = {
        command: {header: cell(shown, row, field) for field, header in headers.items()} | _chance_cells(shown, row)
        for command, shown in figures.items()
        if value_at(shown.outcome, row.owner) is not None
    }
    for command, cells in table.items():
        if "value" in value_at(figures[command].outcome, row.owner):
            cells[headers["value"]] = cells[headers["value"]] or "none"
    fields = dict.fromkeys(field for cells in table.values() for field in cells)
    lines = [[field, *(cells.get(field, "") for cells in table.values())] for field in fields]
    return Grid([one_line(row.name), *table], lines, has_answer=False)


def _names_in_rows(figures: dict[str, Figures], rows: list[Row]) -> Iterator[Block]:
    """A table of the estimates, and one of their spreads."""
    estimates = [[one_line(row.name), *(_estimate_cell(shown, row) for shown in figures.values())] for row in rows]
    if any(any(line[1:]) for line in estimates):
        yield Grid(["estimate", *figures], with_gaps(rows, estimates), has_answer=False)
    spreads = {
        f"{command} {header}": [shown.show(*row.place(field)) for row in rows]
        for command, shown in figures.items()
        for field, header in columns(shown.outcome).items()
        if field in SPREADS
    }
    if any(map(any, spreads.values())):
        lines = [[one_line(row.name), *cells] for row, *cells in zip(rows, *spreads.values(), strict=True)]
        yield Grid(["spread", *spreads], with_gaps(rows, lines), has_answer=False)
    yield from left_out(rows)


def _estimate_cell(figures: Figures, row: Row) -> str:
    """The value or, where there is none, what stands in for it."""
    if value := figures.measured(*row.place("value")):
        return value
    if median := figures.measured(*row.place("median")):
        return f"none (median {median})"
    chances = value_at(figures.outcome, row.place("probabilities")) or {}
    if chances:
        (label,) = likeliest(chances, 1)
        return f"P({one_line(label)}) = {figures.measured(*row.place('probabilities'), label)}"
    return "none" if "value" in (value_at(figures.outcome, row.owner) or ()) else ""


def _account(result: Outcome, shared_notes: list[str]) -> str:
    sentences = []
    if result["status"] != "ok":
        sentences.append(f"{heading_of(result)}. {result['message']}")
    if has_results(result):
        figures = Figures(result)
        formulas = [] if _is_unobserved(result) else list(linear_formulas(figures))
        clauses = [*(formulas if len(formulas) <= MOST_TABLES else ()), result["method"], *remarks(figures)]
        sentences.append(f"{'Method: ' * bool(sentences)}{'; '.join(clauses)}.")
        if kinds := interval_kinds(result):
            sentences.append(f"Intervals: {kinds}.")
        if goodness := goodness_words(figures):
            sentences.append(f"Goodness of fit: {goodness}.")
        sentences += [note for note in result["notes"] if note not in shared_notes]
    return " ".join(sentences)


def _chance_cells(figures: Figures, row: Row) -> dict[str, str]:
    """The probabilities of a label, which has no other summary."""
    place = row.place("probabilities")
    chances = {} if figures.show(*row.place("value")) else value_at(figures.outcome, place) or {}
    labels = likeliest(chances, MOST_ROWS)
    return {f"P({one_line(row.name)} = {one_line(label)})": figures.measured(*place, label) for label in labels}


def sweep_blocks(outcomes: Sequence[Outcome]) -> Iterator[Block]:
    """A row for each point. What a point says in words is given once, however many say it."""
    varied = list(dict.fromkeys(name for outcome in outcomes for name in outcome.get("set", ())))
    records = [_sweep_cells(outcome) for outcome in outcomes]
    headers = list(dict.fromkeys(header for record in records for header in record))
    headers.sort(key=lambda header: header == "status")
    lines = [
        [*(Figures(outcome).measured("set", name) for name in varied), *(record.get(header, "") for header in headers)]
        for outcome, record in zip(outcomes, records, strict=True)
    ]
    yield Grid([*map(one_line, varied), *headers], lines, keys=len(varied))
    yield from left_out(
        row for outcome in outcomes for part in _parts(outcome).values() for row in rows_of(part, is_brief=True)
    )
    yield Line()
    said: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in outcomes:
        for sentence in _sentences(outcome):
            said.setdefault(sentence, []).append(outcome)
    for (label, text), points in said.items():
        where = Figures(points[0]).show("set") + f" and {len(points) - 1} more" * (len(points) > 1)
        yield Line(text if len(points) == len(outcomes) else f"({where}) {text}", label=f"{label}: ")


def _parts(outcome: Outcome) -> dict[str, Outcome]:
    return outcome.get("results", {"": outcome})


def _sentences(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """Labels and texts. Under `solve`, the commands that say the same thing share a sentence."""
    speakers: dict[tuple[str, str], list[str]] = {}
    for command, part in _parts(outcome).items():
        sentences = []
        if part["status"] != "ok":
            sentences.append((heading_of(part).capitalize(), part["message"]))
        if has_results(part):
            notes = (*remarks(Figures(part)), *part["notes"])
            sentences += [("Method", part["method"]), *(("Note", note) for note in notes)]
            if kinds := interval_kinds(part):
                sentences.append(("Intervals", kinds))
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
    figures, rows = Figures(outcome), list(rows_of(outcome, is_brief=True))
    if outcome["command"] == "lrt":
        cells = {header: figures.measured(field) for field, header in TEST_COLUMNS.items()}
        cells["decision"] += " (borderline)" * bool(outcome.get("borderline"))
        return cells
    cells = {}
    for row in bound_rows(outcome, is_brief=True) if outcome["command"] == "crlb" else ():
        cells[f"bound on {one_line(row.name)}"] = figures.measured(*row.owner, *row.component)
        cells[f"least sd of {one_line(row.name)}"] = least_sd(figures, row)
    for row in rows:
        name = one_line(row.name)
        if outcome["command"] == "risk":
            cells[f"{one_line(str(row.owner[1]))}: MSE of {name}"] = figures.measured(*row.place("mse"))
            cells[f"bound on {name}"] = figures.show("crlb", row.owner[2], *row.component)
            continue
        is_label = value_at(outcome, row.place("probabilities")) and not figures.show(*row.place("value"))
        cells[name] = "" if is_label else _estimate_cell(figures, row) or linear_formula(figures, row)
        cells |= _chance_cells(figures, row)
        for field, header in columns(outcome).items():
            if field in SPREADS and not is_brief:
                cells[f"{name} {header}" if len(rows) > 1 else header] = cell(figures, row, field)
    if "goodness" in outcome:
        cells["p of fit"] = figures.measured("goodness", "p_value")
    return dict(sorted(cells.items(), key=lambda item: item[0].startswith(("bound on ", "least sd of "))))
