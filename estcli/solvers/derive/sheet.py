"""What a search found, as the result's fields, and as the lines of a solution sheet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from estcli.digits import last_place, rounded
from estcli.method import Method
from estcli.results import DeriveResult
from estcli.solvers.derive.search import Search, nested
from estcli.symbolic.notation import latex_name
from estcli.symbolic.working import Both

ESTIMATORS = ("map", "ml", "mmse", "lmmse")
FIELDS = ("posterior", "evidence", *ESTIMATORS, *(f"mse.{name}" for name in ESTIMATORS), "log_ratio", "rule")
ROWS, DIGITS = 9, 6  # of the table of values

METHOD = Method(
    "algebra, checked against the numerical solvers",
    "Each formula was worked out from its definition. It was then read back, and compared with the numerical solvers at"
    " observations spread over the range, at its ends, and on both sides of each breakpoint.",
    "That was done at the spec's own values, and again with the letters moved to each side and with more draws.",
)


def result_of(search: Search) -> DeriveResult:
    formulas: dict[str, Any] = {}
    mse: dict[str, Any] = {}
    lines = []
    for field in FIELDS:
        if field not in search.found and field not in search.missing:
            continue
        answer = search.found.get(field)
        texts = [formula.text for formula in answer.written] if answer else []
        value: Any = texts[0] if texts else None
        if answer and field.removeprefix("mse.") in ESTIMATORS:
            value = {name: nested(entries, search.unknowns[name]) for name, entries in search.by_unknown(texts).items()}
        (mse if field.startswith("mse.") else formulas)[field.removeprefix("mse.")] = value
        lines.append(_line(search, field))
    notes = [f"`{name}`: {answer.note}" for name, answer in search.found.items() if answer.note]
    sheet = {"lines": lines, "working": _working(search)}
    observations = [seen for model in search.setting.models for seen in (model.observation or {}).values()]
    if any(seen.is_censored for seen in observations):
        notes.append("The formulas are for exact readings. They don't hold for the spec's, of which some are censored.")
    return DeriveResult(
        formulas=formulas,
        mse=mse,
        method=METHOD,
        notes=notes,
        symbols=dict(search.setting.letters) or None,
        missing={line["field"]: line["reason"] for line in lines if "reason" in line} or None,
        values=_values(search),
        sheet=sheet | {"explained": _explained(sheet)} | (_points(search) if search.options.fields else {}),
    )


def _entry_names(search: Search) -> list[str]:
    return [
        f"{name}[{', '.join(map(str, index))}]" if index else name
        for name, shape in search.unknowns.items()
        for index in np.ndindex(shape)
    ]


def _line(search: Search, field: str) -> dict[str, Any]:
    """One field: its formulas in text and as LaTeX equations, or the reason that it has none."""
    if field in search.missing:
        reason, exists = search.missing[field]
        return {"field": field, "reason": f"no formula: {reason}" if exists else f"none: {reason}", "exists": exists}
    answer = search.found[field]
    x = ", ".join(map(latex_name, search.unknowns))
    y = ", ".join(latex_name(name) for name in search.problem.spec.observed_names)
    estimator = field.removeprefix("mse.")
    if estimator in ESTIMATORS:
        names = _entry_names(search)
        hats = [rf"\hat{{{latex_name(name)}}}_{{\mathrm{{{estimator.upper()}}}}}" for name in names]
        sides = [f"{hat} =" if field == estimator else rf"\operatorname{{MSE}}\left({hat}\right) =" for hat in hats]
        texts = [
            f"{name}{' =' if field == estimator else ':'} {formula.text}"
            for name, formula in zip(names, answer.written, strict=True)
        ]
    else:
        texts = [answer.written[0].text]
        sides = [
            {"posterior": rf"f({x} \mid {y}) =", "evidence": f"f({y}) =", "log_ratio": r"\log L =", "rule": ""}[field]
        ]
    line = {
        "field": field,
        "text": texts,
        "latex": [f"{side} {formula.latex}".strip() for side, formula in zip(sides, answer.written, strict=True)],
    }
    if field == "rule":
        line["says"] = search.problem.hypotheses[1].name
    return line | ({"where": list(answer.where)} if answer.where else {})


def _working(search: Search) -> dict[str, list[list[str]]]:
    """Field -> its steps, each as text and as LaTeX. A step that an earlier field took is not repeated."""
    working, taken = {}, set[Both]()
    for field in FIELDS:
        steps = search.found[field].steps if field in search.found else ()
        fresh = [list(step) for step in steps if step not in taken or "=" not in step.text]
        taken.update(steps)
        if fresh:
            working[field] = fresh
    return working


def _values(search: Search) -> dict[str, Any] | None:
    """The estimators that exist but have no formula, at observations over the range."""
    lacking = [name for name in ESTIMATORS if name in search.missing and search.missing[name].exists]
    if not (lacking and search.has_model):
        return None
    numbers = search.numbers
    points = numbers.observations.spread(ROWS)
    table: dict[str, Any] = {
        "at": {y.name: [y.labelled(data[y.name]) for data in points] for y in search.setting.observed}
    }
    for name in lacking:
        table[name] = {
            x.name: [_supported(*numbers.estimate(name, x, data)) for data in points] for x in numbers.unknowns
        }
    return table


def _supported(value: Any, error: Any) -> Any:
    """A value, to the digits that its error supports."""

    def one(number: Any, its_error: float) -> Any:
        if isinstance(number, str) or not np.isfinite(number):
            return number
        return float(rounded(number, last_place(number, its_error, DIGITS)))

    return np.vectorize(one, otypes=[object])(value, error).tolist()


def _points(search: Search) -> dict[str, Any]:
    """Where `check` compares each formula with the one expected: at each setting, draws from the model, and the sides
    of the formula's breakpoints.
    """
    points: dict[str, list[dict[str, Any]]] = {field: [] for field in search.found}
    labels = {x.name: list(x.labels.values()) for x in (*search.numbers.unknowns, *search.setting.observed) if x.labels}
    for numbers in search.with_same_count():
        letters = {name: value[None] for name, value in numbers.setting.letters.items()}
        variables = {x.name: x for x in (*numbers.unknowns, *numbers.setting.observed)}
        for field, batches in points.items():
            batch = numbers.points_for(field, [written.text for written in search.found[field].written])
            batches.append(
                letters | {name: variables[name].labelled(x) if name in labels else x for name, x in batch.items()}
            )
    return {"points": points, "labels": labels, "lists": search.numbers.lists}


def _explained(sheet: Mapping[str, Any]) -> dict[str, list[str]]:
    """For `--explain`: heading -> the steps to each formula, and then the formula."""
    found = [line for line in sheet["lines"] if "text" in line and line["field"] in sheet["working"]]
    return {
        f"Working for {line['field'].replace('mse.', 'the mse of ').replace('_', ' ')}": [
            *(text for text, _ in sheet["working"][line["field"]]),
            *(f"so {_LEFT_SIDES.get(line['field'], '')}{text}" for text in line["text"]),
        ]
        for line in found
    }


_LEFT_SIDES = {"posterior": "the posterior is ", "evidence": "the evidence is ", "log_ratio": "log L = "}
_LEFT_SIDES |= {"rule": "the test says the second hypothesis when "} | {f"mse.{name}": "for " for name in ESTIMATORS}
