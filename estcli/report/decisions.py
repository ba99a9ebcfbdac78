"""The table of `lrt`: the rule in words, then the decision, then the errors."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from estcli.digits import reading
from estcli.outcome import Outcome
from estcli.report.estimates import ELSEWHERE, intervals, likeliest
from estcli.report.figures import Figures
from estcli.report.layout import MARGIN, Block, Grid, Line, facts
from estcli.report.text import one_line

ROC_ROWS = 21
LARGEST_CONFUSION = 5  # hypotheses whose matrix fits in 80 columns
MOST_LISTED = 5  # confusions, or probabilities of hypotheses, where there are too many to show
WIDEST_PLAIN_RATIO = 14  # the log of a threshold past which the rule is given for log L
RULES = {"ml": "ML", "map": "MAP", "aic": "AIC", "bic": "BIC", "cusum": "CUSUM", "neyman_pearson": "Neyman-Pearson"}
SCORES = {"log_likelihood": "log likelihood", "aic": "AIC", "bic": "BIC", "weight": "weight"}
RATES = {"type_i": "type I", "type_ii": "type II", "p_value": "p-value"}
RULE, DECISION, P_ERROR, BIT_ERROR = (f"{MARGIN}{label:10}" for label in ("Rule:", "Decision:", "P(error):", "BER:"))


def decision_blocks(outcome: Outcome) -> Iterator[Block]:
    figures = Figures(outcome)
    yield Line()
    yield Line(_rule(figures), "bold", RULE)
    if "stopped_at" in outcome:
        yield Line(_stop(outcome), "bold", DECISION)
    elif "decision" in outcome:
        yield Line(figures.show("decision") + _caution(outcome), "bold", DECISION)
    if "p_error" in outcome:
        yield Line(figures.answer("p_error"), "bold", P_ERROR)
    if "bit_error_rate" in outcome:
        yield Line(figures.answer("bit_error_rate"), "bold", BIT_ERROR)
    yield from _scores(figures)
    yield from _confusion(figures) if "confusion" in outcome else _two_errors(figures)
    yield from facts(_details(figures))
    yield from _roc(figures)


def _rule(figures: Figures) -> str:
    """On the observation or a plain statistic where that is known, and on the threshold as it is printed below."""
    outcome = figures.outcome
    if "region" in outcome or outcome.get("rule") in ("sequential", "cusum") or not figures.show("threshold"):
        return outcome.get("rule_in_words", "")
    log_threshold = outcome.get("log_threshold")
    if log_threshold is None:
        condition = f"the statistic > {figures.measured('threshold')}"
    elif isinstance(log_threshold, float) and abs(log_threshold) > WIDEST_PLAIN_RATIO:
        condition = f"log L > {figures.measured('log_threshold')}"
    else:
        condition = f"L > {figures.measured('threshold')}"
    if "plain_rule" in outcome:
        condition = f"{outcome['plain_rule']['in_words']}, that is, when {condition}"
    return f"say {figures.show('hypotheses', 1)} when {condition}"


def _stop(outcome: Outcome) -> str:
    if outcome["stopped_at"] is None:
        return "none yet: the test needs more draws"
    return f"{one_line(outcome['decision'])}, at draw {outcome['stopped_at']:,}"


def _caution(outcome: Outcome) -> str:
    if outcome.get("tie"):
        return " (a tie, which goes to the earlier hypothesis)"
    if outcome.get("borderline"):
        return " (borderline: the observation lies within the threshold's error; a smaller --tolerance may settle it)"
    return ""


def _scores(figures: Figures) -> Iterator[Block]:
    if scores := figures.outcome.get("scores"):
        lines = [[one_line(name), *(figures.measured("scores", name, field) for field in SCORES)] for name in scores]
        yield Grid(["hypothesis", *SCORES.values()], lines, has_answer=False)


def _two_errors(figures: Figures) -> Iterator[Block]:
    if not (figures.show("type_i") and figures.show("type_ii")):
        yield from facts([("type I error", figures.answer("type_i")), ("power", figures.measured("power"))])
        return
    null, alternative = (figures.show("hypotheses", i) for i in range(2))
    lines = [
        [null, figures.complement("type_i"), f"{figures.measured('type_i')} (type I)"],
        [alternative, f"{figures.measured('type_ii')} (type II)", f"{figures.measured('power')} (power)"],
    ]
    yield Grid(["truth", f"say {null}", f"say {alternative}"], lines, has_answer=False)


def _confusion(figures: Figures) -> Iterator[Block]:
    """The matrix or, of a large one, the range of the hypotheses' error rates and the commonest mistakes."""
    matrix = figures.outcome["confusion"]
    if len(matrix) <= LARGEST_CONFUSION:
        lines = [[one_line(true), *(figures.measured("confusion", true, said) for said in matrix)] for true in matrix]
        yield Grid(["truth", *(f"say {one_line(name)}" for name in matrix)], lines, has_answer=False)
        return
    rates = {true: sum(chance for said, chance in row.items() if said != true) for true, row in matrix.items()}

    def rate(true: str) -> str:
        errors = [figures.accuracy.error(("confusion", true, said)) for said in matrix]
        error = sum(error for error, said in zip(errors, matrix, strict=True) if said != true)
        # The right decision's error bounds it too, but for the rounding of a probability near 1.
        error = min(error, figures.accuracy.error(("confusion", true, true)) or error)
        return f"{reading(rates[true], error, is_positive=True).with_error}, when the truth is {one_line(true)}"

    ranked = sorted(rates, key=rates.__getitem__)
    yield from facts([("highest error rate", rate(ranked[-1])), ("lowest error rate", rate(ranked[0]))])
    mistakes = ((true, said) for true in matrix for said in matrix if said != true)
    commonest = heapq.nlargest(MOST_LISTED, mistakes, key=lambda pair: float(f"{matrix[pair[0]][pair[1]]:.9g}"))
    lines = [[*map(one_line, pair), figures.measured("confusion", *pair)] for pair in commonest]
    yield Grid(["truth", "said", "probability"], lines, keys=2, has_answer=False)
    yield Line(f"The commonest of {len(matrix) * (len(matrix) - 1):,} mistakes; {ELSEWHERE}.", "dim", MARGIN)


def _details(figures: Figures) -> Iterator[tuple[str, str]]:
    outcome = figures.outcome
    if "plain_rule" in outcome:
        yield one_line(outcome["plain_rule"]["statistic"]), figures.show("plain_rule", "observed")
        yield "weights", figures.show("plain_rule", "weights")
    for i, name in enumerate(outcome["hypotheses"] if "mean_draws" in outcome else ()):
        yield f"mean draws under {one_line(name)}", figures.measured("mean_draws", i)
    yield "mean draws to a false alarm", figures.measured("run_length")
    yield "mean delay", figures.measured("delay")
    yield "statistic", figures.measured("statistic")
    yield "likelihood ratio", _with_log(figures, "ratio")
    yield "threshold", _with_log(figures, "threshold")
    yield "rule", RULES.get(figures.show("rule"), figures.show("rule"))
    if "the region" in outcome.get("rule_in_words", ""):  # too many intervals to spell out there
        yield "region", intervals(figures, "region")
    yield "p-value", figures.answer("p_value")
    if "p_value_wilks" in outcome:
        yield "by Wilks", f"{figures.measured('p_value_wilks')} (df = {figures.show('df')})"
    for hypothesis in outcome.get("fits", ()):
        yield f"fit under {one_line(hypothesis)}", figures.show("fits", hypothesis)
    yield "posterior", _chances(figures, "posterior")
    yield "least favourable", _chances(figures, "least_favourable")
    if "randomized" in outcome:
        yield "randomized", _randomized(figures)
    if figures.show("bayes_risk") != figures.show("p_error"):
        yield "Bayes risk", figures.answer("bayes_risk")
    yield "area under the ROC", figures.answer("auc")
    yield "numerical error", ", ".join(_small_errors(figures))


def _chances(figures: Figures, field: str) -> str:
    chances = figures.outcome.get(field, {})
    names = likeliest(chances, MOST_LISTED)
    listed = [f"P({one_line(name)}) = {figures.measured(field, name)}" for name in names]
    return ", ".join(listed + [f"and {len(chances) - len(names):,} less likely"] * (len(chances) > len(names)))


def _randomized(figures: Figures) -> str:
    chance, type_i, type_ii = (figures.answer("randomized", field) for field in ("probability", "type_i", "type_ii"))
    rates = f"type I {type_i}, type II {type_ii}" if type_ii else f"type I {type_i}"
    return f"at a tie, say {figures.show('hypotheses', 1)} with probability {chance}: {rates}"


def _with_log(figures: Figures, field: str) -> str:
    value, log = figures.answer(field), figures.measured(f"log_{field}")
    return f"{value} (log {log})" if value and log else value


def _small_errors(figures: Figures) -> Iterator[str]:
    """The errors that don't stand beside their rates already."""
    for field, name in RATES.items():
        rate = figures.read(field)
        if rate.error and not rate.is_uncertain and field in figures.outcome.get("error", {}):
            yield f"{name} {rate.error}"


def _roc(figures: Figures) -> Iterator[Block]:
    if count := len(figures.outcome.get("roc", {}).get("power", ())):
        points = sorted({round(i * (count - 1) / (ROC_ROWS - 1)) for i in range(ROC_ROWS)})
        lines = [[figures.measured("roc", field, i) for field in ("type_i", "power", "log_threshold")] for i in points]
        yield Grid(["ROC: type I", "power", "log threshold"], lines)
        if count > ROC_ROWS:
            yield Line(f"{ROC_ROWS} of {count} points; {ELSEWHERE}.", "dim", MARGIN)
