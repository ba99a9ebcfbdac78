"""The tables of `map`, `ml`, `mmse`, `lmmse` and `risk`."""

from __future__ import annotations

from collections.abc import Iterator

from estcli.outcome import Outcome, value_at
from estcli.report.figures import LONGEST_LIST, Figures
from estcli.report.layout import MARGIN, Block, Grid, Line, facts
from estcli.report.rows import Row, rows_of
from estcli.report.text import one_line

MOST_ROWS = 30  # of a list of ties or probabilities
LARGEST_MATRIX = 8
ELSEWHERE = "--format json or csv gives them all"
HEADERS = {"value": "estimate", "se": "std. error", "mse": "MSE", "error": "num. error"}
BESIDE = {
    "log_likelihood": "log likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "mse": "mean square error",
    "log_evidence": "log evidence",
}


def percent(outcome: Outcome) -> str:
    return f"{100 * outcome.get('level', 0.95):.10g}%"


def columns(outcome: Outcome) -> dict[str, str]:
    """An estimate's fields that fit in a cell, with their headers."""
    interval = f"{percent(outcome)} {outcome['side']} bound" if "side" in outcome else f"{percent(outcome)} interval"
    fields = ("value", "se", "sd", "mse", "median", "interval", "error")
    return {field: interval if field == "interval" else HEADERS.get(field, field) for field in fields}


def cell(figures: Figures, row: Row, field: str) -> str:
    show = {"value": figures.answer, "mse": figures.answer, "error": figures.error}.get(field, figures.show)
    return show(*row.place(field))


def estimate_blocks(outcome: Outcome) -> Iterator[Block]:
    figures, rows, headers = Figures(outcome), list(rows_of(outcome)), columns(outcome)
    if outcome["command"] == "lmmse":
        yield Line()
        yield from (Line(formula, label=MARGIN) for formula in linear_formulas(figures))
    table = [[one_line(row.name), *(cell(figures, row, field) for field in headers)] for row in rows]
    numeric = [line for line, row in zip(table, rows, strict=True) if any(line[1:]) or not _chances(outcome, row)]
    if numeric:
        is_observed = outcome["command"] != "lmmse" or any(line[1] for line in numeric)
        lines = [[name, value or "none" * is_observed, *rest] for name, value, *rest in numeric]
        yield Grid(["", *headers.values()], lines)
    for row in rows:
        yield from _probabilities(figures, row)
    yield from _ties(figures)
    yield from facts(_beside(figures, rows))
    yield from _covariance(figures)


def _chances(outcome: Outcome, row: Row) -> dict[str, float]:
    return value_at(outcome, row.place("probabilities")) or {}


def _probabilities(figures: Figures, row: Row) -> Iterator[Block]:
    chances = _chances(figures.outcome, row)
    likeliest = set(sorted(chances, key=lambda value: -(chances[value] or 0))[:MOST_ROWS])
    lines = [[one_line(v), figures.answer(*row.place("probabilities"), v)] for v in chances if v in likeliest]
    if lines:
        yield Grid([one_line(row.name), "probability"], lines)
    if len(chances) > MOST_ROWS:
        yield Line(f"The likeliest {MOST_ROWS} of {len(chances):,} values; {ELSEWHERE}.", "dim", MARGIN)


def _ties(figures: Figures) -> Iterator[Block]:
    if ties := figures.outcome.get("ties"):
        lines = [[str(i + 1), *(figures.answer("ties", i, x) for x in ties[0])] for i in range(len(ties))[:MOST_ROWS]]
        yield Grid(["tie", *map(one_line, ties[0])], lines)
        if len(ties) > MOST_ROWS:
            yield Line(f"The first {MOST_ROWS} of {len(ties):,} ties; {ELSEWHERE}.", "dim", MARGIN)


def remarks(figures: Figures) -> Iterator[str]:
    """What is unusual about a maximum."""
    outcome = figures.outcome
    if "plateau" in outcome:
        yield f"not unique: every value in {figures.show('plateau')} does as well"
    elif not outcome.get("unique", True):
        yield f"not unique: {len(outcome['ties'])} values tie" if "ties" in outcome else "not unique"
    if outcome.get("on_boundary"):
        yield "on the boundary"
    if outcome.get("unbounded"):
        yield "the objective is unbounded"


def _beside(figures: Figures, rows: list[Row]) -> Iterator[tuple[str, str]]:
    yield "maximum", "; ".join(remarks(figures))
    for row in rows:
        pieces = range(len(value_at(figures.outcome, row.place("hpd")) or ()))
        name = f"{percent(figures.outcome)} HPD{f' of {one_line(row.name)}' * (len(rows) > 1)}"
        yield name, " and ".join(figures.show(*row.place("hpd"), i) for i in pieces)
    for field, name in BESIDE.items():
        yield name, figures.answer(field) if field == "mse" else figures.show(field)


def _covariance(figures: Figures) -> Iterator[Block]:
    names = [one_line(name) for name in value_at(figures.outcome, ("covariance", "names")) or ()]
    if len(names) > LARGEST_MATRIX:
        yield from facts([("covariance", f"{len(names)} x {len(names)} entries; {ELSEWHERE}")])
    elif len(names) > 1:
        size = range(len(names))
        lines = [[names[i], *(figures.show("covariance", "matrix", i, j) for j in size)] for i in size]
        yield Grid(["covariance", *names], lines, has_answer=False)


def linear_formulas(figures: Figures) -> Iterator[str]:
    for row in rows_of(figures.outcome):
        if formula := linear_formula(figures, row):
            yield f"{one_line(row.name)} = {formula}"


def linear_formula(figures: Figures, row: Row) -> str:
    """The estimator, such as `0.4 y + 1.2`. Draws that share a gain are summed."""
    gains, start, terms = value_at(figures.outcome, row.place("gain")), 0, []
    if gains is None:
        return ""
    for variable, count in figures.outcome.get("observed", {"y": len(gains)}).items():
        own, name = gains[start : start + count], one_line(variable)
        first = figures.show(*row.place("gain"), start)
        if max(own) - min(own) <= 1e-9 * abs(own[0]):
            terms.append((first, name if count == 1 else f"sum({name})"))
        elif count <= LONGEST_LIST:
            terms += [(figures.show(*row.place("gain"), start + i), f"{name}[{i}]") for i in range(count)]
        else:
            terms.append((f"[{first}, ..., {figures.show(*row.place('gain'), start + count - 1)}]", f"@ {name}"))
        start += count
    terms.append((figures.show(*row.place("offset")), ""))
    written = [f"{gain} {name}".strip() for gain, name in terms if gain not in ("0", "")]
    return " + ".join(written).replace("+ -", "- ") or "0"


def risk_blocks(outcome: Outcome) -> Iterator[Block]:
    figures, rows = Figures(outcome), list(rows_of(outcome))
    yield Line(f"at {figures.show('at')}" if "at" in outcome else "averaged over the prior", "dim")
    fields = {"mse": "MSE", "bias": "bias", "variance": "variance", "mean": "mean", "error": "num. error"}
    for name in dict.fromkeys(row.name for row in rows):
        own = [row for row in rows if row.name == name]
        lines = [[one_line(str(row.owner[1])), *(cell(figures, row, field) for field in fields)] for row in own]
        least = min(own, key=lambda row: float(value_at(outcome, row.place("mse")) or "inf"))
        yield Grid([f"estimator of {one_line(name)}", *fields.values()], lines)
        place = (own[0].owner[2], *own[0].component)
        yield from facts(
            [
                ("least MSE", ", ".join(line[0] for line in lines if line[1] == cell(figures, least, "mse"))),
                ("Cramer-Rao bound", figures.answer("crlb", *place)),
                ("prior mean", figures.show("prior_mean", *place)),
            ]
        )
    yield from facts((one_line(name), "has no risk") for name, risk in outcome["estimators"].items() if not risk)
