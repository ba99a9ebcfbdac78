"""How well each number of an outcome is known, and the digits that this supports."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from estcli.outcome import Outcome, Place, as_number, value_at


class Accuracy:
    """The absolute error of any field. One that reports none takes it from the nearest field that does."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def error(self, place: Place) -> float:
        outcome = self.outcome
        match place:
            case ("estimates", name, "median" | "interval", *index):
                fields = outcome["estimates"][name]
                return max(_entry(fields.get(field), index) for field in ("error", "quantile_error"))
            case ("estimates", name, "value" | "sd" | "se" | "hpd" | "offset", *index):
                return _entry(outcome["estimates"][name].get("error"), index)
            case ("ties", _, name, *index):
                return self.error(("estimates", name, "value", *index)) if name in outcome["estimates"] else 0.0
            case ("estimators", estimator, name, field, *index):
                risk = outcome["estimators"][estimator][name]
                error, mse = _entry(risk.get("error"), index), _entry(risk.get("mse"), index)
                return error / math.sqrt(mse) if field in ("bias", "mean") and mse else error
            case ("set", _):
                return _entry(value_at(outcome, ("found", "error")), ())
            case ("log_evidence",):
                return self._relative
            case ("log_likelihood" | "aic" | "bic" | "level", *_):
                return 0.0  # a maximum moves only to second order with its argument
            case (str(field), *index) if outcome["command"] == "lrt":
                return self._test_error(field, index)
        return 2 * self._relative * abs(_entry(value_at(outcome, place), ()))

    def spread(self, name: str | int, index: Sequence[str | int] = ()) -> float:
        """An estimate's statistical uncertainty, or 0 where it has none that is finite."""
        fields = self.outcome["estimates"][name]
        return _entry(fields.get("sd", fields.get("se")), index) or math.sqrt(_entry(fields.get("mse"), index))

    @cached_property
    def _relative(self) -> float:
        """The worst error of an estimate, in units of its spread."""
        estimates = self.outcome.get("estimates", {})
        spreads = {name: self.spread(name) for name in estimates}
        return max((_entry(estimates[name].get("error"), ()) / s for name, s in spreads.items() if s), default=0.0)

    def _test_error(self, field: str, index: Sequence[str | int]) -> float:
        errors = self.outcome.get("error", {})
        if field in errors:
            return _entry(errors[field], index)
        twin = field.removeprefix("log_")
        size = _entry(self.outcome.get(twin), ())
        if twin in errors:
            return _entry(errors[twin], ()) / size if size else 0.0
        if field == "power":
            return _entry(errors.get("type_ii"), ())
        return _entry(errors.get(f"log_{field}"), ()) * size


def _entry(values: Any, index: Sequence[str | int]) -> float:
    """The largest finite size among the entries that the index reaches. One number stands for every entry."""
    for step in index:
        if isinstance(values, list | dict):
            values = value_at(values, (step,))
    return max((abs(number) for number in _numbers(values) if math.isfinite(number)), default=0.0)


def _numbers(values: Any) -> Iterator[float]:
    if isinstance(values, list | dict):
        for part in values.values() if isinstance(values, dict) else values:
            yield from _numbers(part)
    elif (number := as_number(values)) is not None:
        yield number


def last_place(value: float, error: float, digits: int, resolution: float = math.inf) -> int:
    """The power of ten of the last digit to show: `digits` of them, or down to `resolution`, but none below `error`."""
    size = max(abs(value), 1e-300)
    wanted = math.floor(math.log10(min(size / 10 ** (digits - 1), resolution)))
    supported = math.ceil(math.log10(max(error, math.ulp(size))))
    return max(wanted, supported)


def rounded(value: float, place: int, keeps_zeros: bool = False) -> str:
    """The value to the nearest multiple of 10^place, by default with no zeros at the end of its decimals."""
    if not (near := round(value, -place)):
        return "0"
    exponent = int(f"{near:.14e}".partition("e")[2])
    is_plain = place <= 0 and -5 < exponent < 16
    written = f"{near:.{-place}f}" if is_plain else f"{near:.{max(exponent - place, 0)}e}"
    mantissa, _, power = written.partition("e")
    return (mantissa if keeps_zeros else _trimmed(mantissa)) + (f"e{int(power)}" if power else "")


def _trimmed(digits: str) -> str:
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits
