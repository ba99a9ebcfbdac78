"""The tables of `map`, `ml`, `mmse`, `lmmse` and `risk`."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from estcli.digits import ROUNDING, rounded_up
from estcli.options import DEFAULT_LEVEL
from estcli.outcome import Outcome, as_number, is_complex, latent_part, value_at
from estcli.report.figures import LONGEST_LIST, Figures
from estcli.report.layout import MARGIN, Block, Grid, Line, facts
from estcli.report.rows import Row, rows_of
from estcli.report.text import one_line

MOST_ROWS = 16  # of a list of ties or probabilities
FEW_ROWS = 3
EQUAL_GAINS = 1e-9  # their relative difference
LARGEST_MATRIX = 8
ELSEWHERE = "--format json or csv gives them all"
HEADERS = {"value": "estimate", "se": "std. error", "mse": "MSE", "error": "num. error"}
INTERVAL_KINDS = {"exact": "exact", "profile": "by profile likelihood"}
STATISTICS = {"chi_squared": "chi-squared", "deviance": "deviance", "anderson_darling": "Anderson-Darling"}
RISKS = {"mse": "MSE", "error": "num. error", "bias": "bias", "variance": "variance", "mean": "mean"}
BESIDE = {
    "log_likelihood": "log likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "log_evidence": "log evidence",
}


def percent(outcome: Outcome) -> str:
    return f"{100 * outcome.get('level', DEFAULT_LEVEL):.10g}%"


def columns(outcome: Outcome) -> dict[str, str]:
    """An estimate's fields that fit in a cell, with their headers."""
    interval = f"{percent(outcome)} {outcome['side']} bound" if "side" in outcome else f"{percent(outcome)} interval"
    fields = ("value", "se", "sd", "mse", "median", "interval", "error")
    return {field: interval if field == "interval" else HEADERS.get(field, field) for field in fields}


def cell(figures: Figures, row: Row, field: str) -> str:
    """The errors have cells of their own, and are those of the digits as printed."""
    if field == "error":
        shown = figures.read(*row.place("mse" if row.owner[0] == "estimators" else "value"))
        error = as_number(value_at(figures.outcome, row.place("error")))
        text = "" if error is None else shown.error or rounded_up(error, 1)
        of_quantiles = _quantile_error(figures, row)
        return f"{text} ({of_quantiles})".strip() if of_quantiles else text
    if field == "bias" or (field == "sd" and value_at(figures.outcome, row.place("sd_error")) is not None):
        return figures.measured(*row.place(field))
    if field in ("value", "mse") and not row.component:
        return figures.answer(*row.place(field), with_error=False)
    return figures.show(*row.place(field))


def _quantile_error(figures: Figures, row: Row) -> str:
    """Where it differs from the value's, and reaches the digits shown."""
    if value_at(figures.outcome, (*row.owner, "quantile_error")) is None:
        return ""
    quantiles = [figures.read(*row.place(field)) for field in ("median", "interval")]
    return max((quantile.error for quantile in quantiles if quantile.is_uncertain), key=float, default="")


def error_legend(figures: Figures, rows: Iterable[Row]) -> Iterator[Block]:
    if any(_quantile_error(figures, row) for row in rows):
        yield Line("An error in brackets is that of the median and the interval.", "dim", MARGIN)


def with_gaps(rows: Iterable[Row], lines: Iterable[list[str]]) -> list[list[str]]:
    """The rows' lines, with a line of dots wherever rows are left out."""
    table = []
    for row, line in zip(rows, lines, strict=True):
        if row.skipped:
            table.append(["..." * bool(text) for text in line])
        table.append(line)
    return table


def left_out(rows: Iterable[Row]) -> Iterator[Block]:
    counts = {str(row.owner[-1]): row.skipped for row in rows if row.skipped}
    if counts:
        listed = ", ".join(f"{count:,} of {one_line(name)}" for name, count in counts.items())
        yield Line(f"Entries left out: {listed}; {ELSEWHERE}.", "dim", MARGIN)


def estimate_blocks(outcome: Outcome) -> Iterator[Block]:
    figures, rows = Figures(outcome), list(rows_of(outcome, is_brief=True))
    formulas = [Line(formula, label=MARGIN) for formula in linear_formulas(figures)]
    is_formula_first = len(rows) <= FEW_ROWS
    if formulas and is_formula_first:
        yield from (Line(), *formulas)
    yield from _estimates(figures, rows)
    yield from _probabilities(figures, rows)
    yield from left_out(rows)
    if formulas and not is_formula_first:
        yield from (Line(), *formulas)
    yield from _ties(figures)
    yield from facts(_beside(figures, rows))
    yield from _covariance(figures)
    yield from _latent(Figures(latent_part(outcome)))


def _latent(figures: Figures) -> Iterator[Block]:
    """Each latent variable's law given the data and the estimate."""
    rows = list(rows_of(figures.outcome, is_brief=True))
    numbers = [row for row in rows if figures.show(*row.place("value"))]
    lines = [[one_line(row.name), *(figures.measured(*row.place(f)) for f in ("value", "sd"))] for row in numbers]
    if lines:
        yield Grid(["latent", "mean", "sd"], with_gaps(numbers, lines), has_answer=False)
    yield from _probabilities(figures, rows)
    if rows:
        yield Line("The latent variables are given the data and the estimate.", "dim", MARGIN)
    yield from left_out(rows)


def _estimates(figures: Figures, rows: list[Row]) -> Iterator[Block]:
    outcome, headers = figures.outcome, columns(figures.outcome)
    rows = [row for row in rows if cell(figures, row, "value") or not _chances(outcome, row)]
    if len(rows) > FEW_ROWS and not any(figures.read(*row.place(f)).is_uncertain for row in rows for f in headers):
        del headers["error"]  # every digit is right, and the other columns need the room
    table = [[one_line(row.name), *(cell(figures, row, field) for field in headers)] for row in rows]
    is_observed = outcome["command"] != "lmmse" or any(line[1] for line in table)
    lines = [[name, value or "none" * is_observed, *rest] for name, value, *rest in table]
    if lines:
        yield Grid(["", *headers.values()], with_gaps(rows, lines))
    if "error" not in headers and is_observed:
        yield Line("The numerical error is below the last digit shown.", "dim", MARGIN)
    yield from error_legend(figures, rows)
    if kinds := interval_kinds(outcome):
        yield Line(f"Intervals: {kinds}.", "dim", MARGIN)


def interval_kinds(outcome: Outcome) -> str:
    """Such as "exact for a, b; by profile likelihood for ratio"."""
    names: dict[str, list[str]] = {}
    for name, fields in outcome.get("estimates", {}).items():
        if "interval_method" in fields:
            names.setdefault(INTERVAL_KINDS[fields["interval_method"]], []).append(one_line(name))
    return "; ".join(kind + f" for {', '.join(those)}" * (len(names) > 1) for kind, those in names.items())


def _chances(outcome: Outcome, row: Row) -> dict[str, float]:
    return value_at(outcome, row.place("probabilities")) or {}


def likeliest(chances: Mapping[str, float | None], count: int) -> list[str]:
    """The values of greatest probability, in their own order."""
    chosen = set(heapq.nlargest(count, chances, key=lambda value: chances[value] or 0))
    return [value for value in chances if value in chosen]


def _probabilities(figures: Figures, rows: list[Row]) -> Iterator[Block]:
    """A table for each name: a row for each value of one unknown, or for each component of a vector."""
    for owner, group in groupby(rows, key=lambda row: row.owner):
        components = list(group)
        tables = [_chances(figures.outcome, row) for row in components]
        totals = {value: sum(table.get(value) or 0 for table in tables) for table in tables for value in table}
        values = likeliest(totals, MOST_ROWS if len(components) == 1 else LARGEST_MATRIX)
        if not values:
            continue
        if len(components) == 1:
            (row,) = components
            lines = [[one_line(value), figures.answer(*row.place("probabilities"), value)] for value in values]
            yield Grid([one_line(row.name), "probability"], lines)
        else:
            lines = [
                [one_line(row.name), *(figures.measured(*row.place("probabilities"), value) for value in values)]
                for row in components
            ]
            yield Grid(
                ["", *(f"P({one_line(value)})" for value in values)], with_gaps(components, lines), has_answer=False
            )
        if len(totals) > len(values):
            name = one_line(str(owner[-1]))
            yield Line(f"The likeliest {len(values)} of {len(totals):,} values of {name}; {ELSEWHERE}.", "dim", MARGIN)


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
    outcome = figures.outcome
    yield "maximum", "; ".join(remarks(figures))
    for row in rows:
        name = f"{percent(outcome)} HPD{f' of {one_line(row.name)}' * (len(rows) > 1)}"
        yield name, intervals(figures, *row.place("hpd"))
    if len(value_at(outcome, ("covariance", "names")) or ()) == 1:  # several unknowns' variances have unlike units
        yield "mean square error", figures.answer("mse")
    for field, name in BESIDE.items():
        yield name, figures.measured(field)
    yield "goodness of fit", goodness_words(figures)


def goodness_words(figures: Figures) -> str:
    """Such as "deviance 77.99 on 58 df, p = 0.152 ± 0.011"."""
    if not (fields := figures.outcome.get("goodness")):
        return ""
    words = f"{STATISTICS[fields['statistic']]} {figures.show('goodness', 'value')}"
    words += f" on {fields['df']:,} df" if "df" in fields else ""
    p_value = figures.measured("goodness", "p_value")
    return words + f", p {'= ' * (p_value[:1] != '<')}{p_value}" * bool(p_value)


def intervals(figures: Figures, *place: str | int) -> str:
    count = len(value_at(figures.outcome, place) or ())
    shown = [figures.show(*place, i) for i in range(min(count, LONGEST_LIST))]
    return " and ".join(shown + [f"{count - len(shown):,} more"] * (count > len(shown)))


def _covariance(figures: Figures) -> Iterator[Block]:
    names = [one_line(name) for name in value_at(figures.outcome, ("covariance", "names")) or ()]
    if len(names) > LARGEST_MATRIX:
        yield from facts([("covariance", f"{len(names)} x {len(names)} entries; {ELSEWHERE}")])
    elif len(names) > 1:
        size = range(len(names))
        lines = [[names[i], *(figures.show("covariance", "matrix", i, j) for j in size)] for i in size]
        yield Grid(["covariance", *names], lines, has_answer=False)


def linear_formulas(figures: Figures) -> Iterator[str]:
    for row in rows_of(figures.outcome, is_brief=True):
        if formula := linear_formula(figures, row):
            yield from ["..."] * bool(row.skipped)
            yield f"{one_line(row.name)} = {formula}"


def linear_formula(figures: Figures, row: Row) -> str:
    """The estimator, such as `0.4 y + 1.2`. Draws that share a gain are summed."""
    all_gains, start, terms = value_at(figures.outcome, row.place("gain")), 0, []
    if all_gains is None:
        return ""

    if is_complex(all_gains):
        all_gains = list(map(complex, *all_gains.values()))

    def gain(position: int) -> str:
        text = figures.show(*row.place("gain"), position)
        return f"({text})" if text.endswith("j") and text != "0+0j" else text

    for variable, count in figures.outcome.get("observed", {"y": len(all_gains)}).items():
        gains, name = all_gains[start : start + count], one_line(variable)
        largest = max(map(abs, gains))
        used = [i for i, size in enumerate(gains) if abs(size) > ROUNDING * largest]
        if max(abs(size - gains[0]) for size in gains) <= EQUAL_GAINS * largest:
            terms.append((gain(start), name if count == 1 else f"sum({name})"))
        elif len(used) <= LONGEST_LIST:
            terms += [(gain(start + i), f"{name}[{i}]") for i in used]
        else:
            terms.append((f"[{gain(start)}, ..., {gain(start + count - 1)}]", f"@ {name}"))
        start += count
    terms.append((figures.show(*row.place("offset")), ""))
    written = [f"{factor} {name}".strip() for factor, name in terms if factor not in ("0", "0+0j", "")]
    return " + ".join(written).replace("+ -", "- ") or "0"


def risk_blocks(outcome: Outcome) -> Iterator[Block]:
    """A table for each unknown, in which a vector's components follow one another."""
    figures, rows = Figures(outcome), list(rows_of(outcome, is_brief=True))
    yield Line(f"at {figures.show('at')}" if "at" in outcome else "averaged over the prior", "dim")
    for name in dict.fromkeys(str(row.owner[2]) for row in rows):
        risks = sorted((row for row in rows if row.owner[2] == name), key=lambda row: row.component)
        yield from _risks(figures, name, risks)
    yield from left_out(rows)
    yield from facts((one_line(name), "has no risk") for name, risk in outcome["estimators"].items() if not risk)


def _risks(figures: Figures, name: str, rows: list[Row]) -> Iterator[Block]:
    lines = [[one_line(str(row.owner[1])), *(cell(figures, row, field) for field in RISKS)] for row in rows]
    if rows[0].component:
        lines = [[one_line(row.name), *line] for row, line in zip(rows, lines, strict=True)]
        gaps = [row if row.owner == rows[0].owner else row._replace(skipped=0) for row in rows]
        yield Grid(["", "estimator", *RISKS.values()], with_gaps(gaps, lines), keys=2)
    else:
        yield Grid([f"estimator of {one_line(name)}", *RISKS.values()], lines)
    rivals = {component: list(group) for component, group in groupby(rows, key=lambda row: row.name)}
    least = [
        ("least MSE" + f" of {one_line(component)}" * (component != name), _least(figures, group))
        for component, group in rivals.items()
        if len(group) > 1
    ]
    bound, prior_mean = figures.answer("crlb", name), figures.measured("prior_mean", name)
    yield from facts([*least, ("Cramer-Rao bound", bound), ("prior mean", prior_mean)])


def _least(figures: Figures, rows: list[Row]) -> str:
    """The estimators whose MSE may be the least, given the errors."""
    risks = {}
    for row in rows:
        mse = as_number(value_at(figures.outcome, row.place("mse")))
        if mse is not None and mse < math.inf:
            risks[one_line(str(row.owner[1]))] = mse, figures.accuracy.error(row.place("mse")) + ROUNDING * mse
    ceiling = min((mse + error for mse, error in risks.values()), default=0)
    best = [name for name, (mse, error) in risks.items() if mse - error <= ceiling]
    is_uncertain = len(best) > 1 and any(figures.read(*row.place("mse")).is_uncertain for row in rows)
    return ", ".join(best) + " (equal within their errors)" * is_uncertain
