"""The table of `lrt`: the rule in words, then the decision, then the errors."""

from __future__ import annotations

from collections.abc import Iterator

from estcli.outcome import Outcome
from estcli.report.figures import Figures
from estcli.report.layout import MARGIN, Block, Grid, Line, facts
from estcli.report.text import one_line

ROC_ROWS = 21
RULES = {"ml": "ML", "map": "MAP", "neyman_pearson": "Neyman-Pearson"}
TOTALS = {"p_error": "P(error)", "bayes_risk": "Bayes risk", "auc": "area under the ROC"}


def decision_blocks(outcome: Outcome) -> Iterator[Block]:
    figures = Figures(outcome)
    yield Line()
    if words := outcome.get("rule_in_words"):
        yield Line(words, "bold", f"{MARGIN}Rule:     ")
    if plain := outcome.get("plain_rule"):
        yield Line(f"that is, when {plain['in_words']}", "bold", f"{MARGIN}          ")
    if "decision" in outcome:
        yield Line(figures.show("decision") + _caution(outcome), "bold", f"{MARGIN}Decision: ")
    yield from _errors(figures)
    yield from facts(_details(figures))
    yield from _roc(figures)


def _caution(outcome: Outcome) -> str:
    if outcome.get("tie"):
        return " (a tie, which goes to the earlier hypothesis)"
    return " (borderline: the observation lies within the threshold's error)" if outcome.get("borderline") else ""


def _errors(figures: Figures) -> Iterator[Block]:
    outcome = figures.outcome
    names = list(outcome.get("confusion") or map(str, outcome["hypotheses"]))
    if "confusion" in outcome:
        cells = [[figures.show("confusion", true, said) for said in names] for true in names]
    elif figures.positive("type_i") and figures.positive("type_ii"):
        type_i, type_ii = (figures.positive(field, with_fraction=False) for field in ("type_i", "type_ii"))
        cells = [
            [figures.complement("type_i"), f"{type_i} (type I)"],
            [f"{type_ii} (type II)", f"{figures.show('power')} (power)"],
        ]
    else:
        yield from facts([("type I error", figures.positive("type_i")), ("power", figures.show("power"))])
        return
    lines = [[one_line(name), *row] for name, row in zip(names, cells, strict=True)]
    yield Grid(["truth", *(f"say {one_line(name)}" for name in names)], lines, has_answer=False)


def _details(figures: Figures) -> Iterator[tuple[str, str]]:
    outcome = figures.outcome
    yield "statistic", figures.show("statistic")
    if "plain_rule" in outcome:
        yield one_line(outcome["plain_rule"]["statistic"]), figures.show("plain_rule", "observed")
    yield "likelihood ratio", _with_log(figures, "ratio")
    yield "threshold", _with_log(figures, "threshold")
    yield "rule", RULES.get(figures.show("rule"), figures.show("rule"))
    yield "region", " and ".join(figures.show("region", i) for i in range(len(outcome.get("region", ()))))
    yield "p-value", figures.positive("p_value")
    if "p_value_wilks" in outcome:
        yield "by Wilks", f"{figures.show('p_value_wilks')} (df = {figures.show('df')})"
    for hypothesis in outcome.get("fits", ()):
        yield f"fit under {one_line(hypothesis)}", figures.show("fits", hypothesis)
    for field, name in {"posterior": "posterior", "least_favourable": "least favourable"}.items():
        yield name, ", ".join(f"P({one_line(h)}) = {figures.show(field, h)}" for h in outcome.get(field, ()))
    if "randomized" in outcome:
        yield "randomized", _randomized(figures)
    for field, name in TOTALS.items():
        yield name, figures.answer(field)
    yield "numerical error", ", ".join(_numerical_errors(figures))


def _randomized(figures: Figures) -> str:
    chance, type_i, type_ii = (figures.answer("randomized", field) for field in ("probability", "type_i", "type_ii"))
    rates = f"type I {type_i}, type II {type_ii}" if type_ii else f"type I {type_i}"
    return f"at a tie, say {figures.show('hypotheses', 1)} with probability {chance}: {rates}"


def _with_log(figures: Figures, field: str) -> str:
    value, log = figures.positive(field), figures.show(f"log_{field}")
    return f"{value} (log {log})" if value and log else value


def _numerical_errors(figures: Figures) -> Iterator[str]:
    for field, name in {"type_i": "type I", "type_ii": "type II", "p_value": "p-value"}.items():
        if error := figures.error("error", field):
            yield f"{name} {error}"


def _roc(figures: Figures) -> Iterator[Block]:
    if count := len(figures.outcome.get("roc", {}).get("power", ())):
        points = sorted({round(i * (count - 1) / (ROC_ROWS - 1)) for i in range(ROC_ROWS)})
        lines = [[figures.show("roc", field, i) for field in ("type_i", "power", "log_threshold")] for i in points]
        yield Grid(["ROC: type I", "power", "log threshold"], lines)
        if count > ROC_ROWS:
            yield Line(f"{ROC_ROWS} of {count} points; --format json or csv gives them all.", "dim", MARGIN)
