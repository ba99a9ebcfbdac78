"""A sweep's main results against the swept name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from estcli.outcome import Outcome, as_number, is_complex
from estcli.picture import Picture, Series

MAX_PICTURES, MAX_SERIES, MAX_ENTRIES = 6, 8, 4
WIDE = 300  # a ratio of largest to smallest that calls for a log axis
WIDE_ERRORS = 30  # the same for squared errors and error rates, which are read in decades


def sweep_pictures(outcomes: Sequence[Outcome]) -> list[Picture]:
    """The name with the most values is the x axis, and each value of any other gets its own curves."""
    outcomes = [outcome for outcome in outcomes if "set" in outcome]
    settings = [outcome["set"] for outcome in outcomes]
    names = [name for name in settings[0] if all(name in setting for setting in settings)] if settings else []
    found = {outcome["found"].get("name") for outcome in outcomes if "found" in outcome}
    names = [name for name in names if name not in found]
    if not names:
        return []
    name = max(reversed(names), key=lambda name: len({str(setting[name]) for setting in settings}))
    is_text = any(as_number(setting[name]) is None for setting in settings)
    categories = list(dict.fromkeys(str(setting[name]) for setting in settings)) if is_text else []

    curves: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for outcome, setting in zip(outcomes, settings, strict=True):
        x = categories.index(str(setting[name])) if is_text else float(setting[name])
        suffix = "".join(f", {other} = {setting[other]}" for other in names if other != name)
        for quantity, label, value in [*((other, other, setting.get(other)) for other in found), *_numbers(outcome)]:
            curves[quantity][label + suffix].append((x, np.nan if as_number(value) is None else float(value)))
    pictures = [_picture(name, quantity, points, categories) for quantity, points in curves.items()]
    return ([picture for picture in pictures if _varies(picture)] or pictures)[:MAX_PICTURES]


def _varies(picture: Picture) -> bool:
    """Whether any curve moves by more than a solver's error, as one that `--find` holds to its target doesn't."""
    return not all(np.allclose(series.y, series.y[0], rtol=1e-9, atol=0, equal_nan=True) for series in picture.series)


def _picture(name: str, quantity: str, curves: dict[str, list[tuple[float, float]]], categories: list[str]) -> Picture:
    series = [
        Series(label, x, y, "points" if categories or len(points) == 1 else "line")
        for label, points in list(curves.items())[:MAX_SERIES]
        for x, y in [np.transpose(sorted(points))]
    ]
    x, y = np.unique(np.concatenate([curve.x for curve in series])), np.concatenate([curve.y for curve in series])
    is_log_x = len(x) > 2 and _is_wide(x) and np.diff(x).max() > 5 * np.diff(x).min()
    is_error = quantity.startswith(("MSE of", "variance of", "error probability"))
    is_log_y = quantity != "power" and _is_wide(y[np.isfinite(y)], WIDE_ERRORS if is_error else WIDE)
    return Picture(f"{quantity} against {name}", name, quantity, series, (), categories, is_log_x, is_log_y)


def _is_wide(values: np.ndarray, ratio: float = WIDE) -> bool:
    return bool(len(values) and values.min() > 0 and values.max() > ratio * values.min())


def _numbers(outcome: Outcome) -> Iterator[tuple[str, str, Any]]:
    """The quantity, the curve and the value of each number that is drawn."""
    for result in outcome.get("results", {}).values():
        yield from _numbers(result)
    for name, fields in outcome.get("estimates", {}).items():
        field = "value" if fields.get("value") is not None else "mse"
        for entry, value in _entries(name, fields.get(field), fields.get("labels")):
            yield entry if field == "value" else f"MSE of {entry}", outcome["command"].upper(), value
        if field != "value" and isinstance(fields.get("probabilities"), dict):
            yield from ((f"probability of {name}", label, p) for label, p in fields["probabilities"].items())
    labels = outcome.get("labels", {})
    for estimator, risks in outcome.get("estimators", {}).items():
        for name, fields in (risks or {}).items():
            entries = _entries(name, fields.get("mse"), labels.get(name))
            yield from ((f"MSE of {entry}", estimator, value) for entry, value in entries)
    estimated = {name for risks in outcome.get("estimators", {}).values() for name in risks or ()}
    for name, bound in outcome.get("crlb", {}).items():
        measure = "MSE" if name in estimated else "variance"
        entries = _entries(name, bound, labels.get(name))
        yield from ((f"{measure} of {entry}", "Cramer-Rao bound", value) for entry, value in entries)
    for quantity, field, label in (
        ("power", "power", "power"),
        ("error probability", "type_i", "type I"),
        ("error probability", "type_ii", "type II"),
        ("error probability", "p_error", "symbols" if "bit_error_rate" in outcome else "overall"),
        ("error probability", "bit_error_rate", "bits"),
        ("mean draws to a false alarm", "run_length", "run length"),
        ("mean delay", "delay", "delay"),
        ("log ratio", "log_ratio", "log ratio"),
    ):
        if outcome.get(field) is not None:
            yield quantity, label, outcome[field]
    for hypothesis, draws in zip(outcome.get("hypotheses", ()), outcome.get("mean_draws", ()), strict=False):
        yield "mean draws", f"under {hypothesis}", draws


def _entries(name: str, value: Any, labels: Sequence[str] | None = None) -> list[tuple[str, Any]]:
    if is_complex(value):
        return [(f"{entry}.{part}", x) for part in value for entry, x in _entries(name, value[part], labels)]
    if isinstance(value, list):
        parts = zip(labels or range(len(value)), value[:MAX_ENTRIES], strict=False)
        return [entry for key, part in parts for entry in _entries(f"{name}[{key}]", part)]
    return [] if as_number(value) is None else [(name, value)]
