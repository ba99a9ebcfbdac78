"""How well each number of an outcome is known, and the digits that this supports."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from estcli.outcome import PARTS, Outcome, Place, as_number, latent_part, shape_of, value_at

DIGITS = 6  # of any number but an estimate itself
NEGLIGIBLE = 10.0**-DIGITS
FINE = 1e-3  # the share of its spread to which a value is printed, however far from 0 it is
ROUNDING = 1e-12  # what inverting a well-conditioned matrix leaves of a correlation of 0
MOST_DECIMALS = 6  # of an uncertain number that is small enough for a power of ten
SMALLEST = 1e-300  # leaves room for 17 digits above the least double
LARGEST_WHOLE = 1e15  # below this a double holds every digit before the point
SLACK = 1e-9  # in units of the last digit, so that an error of 0.03 isn't rounded up for its binary form


class Accuracy:
    """The absolute error of any field. One that reports none takes it from the nearest field that does."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._relative_errors: dict[str | int, float] = {}

    def error(self, place: Place) -> float:
        outcome = self.outcome
        match place:
            case ("estimates", name, "median" | "interval" | "sd" as field, *index):
                fields, own = outcome["estimates"][name], "sd_error" if field == "sd" else "quantile_error"
                return max(_entry(fields.get("error"), index), _entry(fields.get(own), index))
            case ("estimates", name, "value" | "se" | "hpd" | "offset", *index):
                return _entry(outcome["estimates"][name].get("error"), index)
            case ("estimates", name, "probabilities", *_):
                # A probability is the mean of an indicator, whose sd is sqrt(p (1 - p)).
                chance = _entry(value_at(outcome, place), ())
                return self._relative(name) * math.sqrt(max(chance * (1 - chance), 0))
            case ("estimates", _, "error", *_):
                return 0.0  # it is shown to one digit
            case ("estimates", name, *_):
                size = _entry(value_at(outcome, place), ())
                return size and 2 * self._relative(name) * size
            case ("latent", *rest):
                return Accuracy(latent_part(outcome)).error(("estimates", *rest))
            case ("ties", _, name, *index):
                return self.error(("estimates", name, "value", *index)) if name in outcome["estimates"] else 0.0
            case ("covariance", "matrix", int(i), int(j)):
                names, matrix = outcome["covariance"]["names"], outcome["covariance"]["matrix"]
                relative = sum(self._relative(names[k].partition("[")[0]) for k in (i, j))
                return max(relative, ROUNDING) * math.sqrt(_entry(matrix, (i, i))) * math.sqrt(_entry(matrix, (j, j)))
            case ("estimators", estimator, name, field, *index):
                risk = outcome["estimators"][estimator][name]
                error, mse = _entry(risk.get("error"), index), _entry(risk.get("mse"), index)
                if field not in ("bias", "mean"):
                    return error
                if "bias_error" in risk:
                    return _entry(risk["bias_error"], index)
                return error / math.sqrt(mse) if mse else error
            case ("set", name) if name == value_at(outcome, ("found", "name")):
                return _entry(outcome["found"]["error"], ())
            case ("goodness", field):
                return _entry(outcome["goodness"].get("error"), ()) if field == "p_value" else 0.0
            case ("log_evidence",):
                return _entry(outcome.get("log_evidence_error"), ()) or self._worst_relative
            case ("log_likelihood" | "aic" | "bic" | "level" | "set", *_):
                return 0.0  # a maximum moves only to second order with its argument
            case (str(field), *index) if outcome["command"] in ("lrt", "crlb"):
                return self._test_error(field, index)
        size = _entry(value_at(outcome, place), ())
        return size and 2 * self._worst_relative * size

    def spread(self, name: str | int, index: Sequence[str | int] = ()) -> float:
        """An estimate's statistical uncertainty: its sd, or else a quarter of its interval, or else 0."""
        fields = self.outcome["estimates"].get(name, {})
        spread = _entry(fields.get("sd", fields.get("se")), index) or math.sqrt(_entry(fields.get("mse"), index))
        if spread or "median" not in fields:
            return spread
        component = tuple(index[: len(shape_of(fields["median"]))])
        ends = list(_numbers(value_at(fields, ("interval", *component))))
        width = max(ends, default=0.0) - min(ends, default=0.0)
        return width / 4 if math.isfinite(width) else 0.0

    def _relative(self, name: str | int) -> float:
        """An estimate's error, in units of its spread. A label has neither, and takes the worst of the others'."""
        if name not in self._relative_errors:
            error, spread = value_at(self.outcome, ("estimates", name, "error")), self.spread(name)
            self._relative_errors[name] = _entry(error, ()) / spread if spread else 0.0
            if error is None and "probabilities" in self.outcome["estimates"].get(name, {}):
                self._relative_errors[name] = self._worst_relative
        return self._relative_errors[name]

    @property
    def _worst_relative(self) -> float:
        estimates = self.outcome.get("estimates", {})
        return max((self._relative(name) for name in estimates if "error" in estimates[name]), default=0.0)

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
        if isinstance(values, dict) or (isinstance(values, list) and step not in PARTS):  # the parts share an error
            values = value_at(values, (step,))
    while isinstance(values, list) and set(map(type, values)) == {list}:
        values = [*chain.from_iterable(values)]
    if isinstance(values, list) and set(map(type, values)) == {float}:  # a long list is too slow one by one
        return max(filter(math.isfinite, map(abs, values)), default=0.0)
    return max((abs(number) for number in _numbers(values) if math.isfinite(number)), default=0.0)


def _numbers(values: Any) -> Iterator[float]:
    if isinstance(values, list | dict):
        for part in values.values() if isinstance(values, dict) else values:
            yield from _numbers(part)
    elif (number := as_number(values)) is not None:
        yield number


class Reading(NamedTuple):
    """A number as it is printed."""

    text: str
    error: str  # where the error limits the digits, it covers their rounding too
    is_uncertain: bool = False  # whether the last digits are in error, so that the error belongs beside them

    @property
    def with_error(self) -> str:
        return f"{self.text} ± {self.error}" if self.is_uncertain else self.text


def reading(
    value: float,
    error: float,
    digits: int = DIGITS,
    *,
    resolution: float = math.inf,
    scale: float = 0.0,
    is_positive: bool = False,
) -> Reading:
    """The value to `digits` digits, or on down to `resolution`, if its error leaves them all right.

    A value known to fewer than six digits is rounded to the second digit of its error, as the GUM advises
    (JCGM 100:2008, 7.2.6). A quantity that `is_positive`, and that its error doesn't tell from 0, is given as a bound.
    Any other is then plain 0, if its error is negligible. `scale` is the quantity's statistical spread, if known.
    """
    if not math.isfinite(value) or not math.isfinite(error):
        return Reading(f"{value:g}", "inf" if error else "0")
    if abs(value) >= LARGEST_WHOLE:
        resolution = math.inf
    elif error < 1:
        resolution = min(resolution, 1)
    wanted = last_place(value, 0.0, digits, resolution)
    if is_positive and error > 0 and value <= error:
        return Reading(f"< {rounded_up(max(value + error, SMALLEST), 2)}", rounded_up(error, 2))
    if error < 10.0**wanted or not error:
        return Reading(rounded(value, wanted), rounded_up(error, 1))
    if abs(value) <= error < NEGLIGIBLE * (scale or 1):
        return Reading("0", rounded_up(error + abs(value), 1))
    if error < min(NEGLIGIBLE * abs(value), FINE * scale or math.inf):
        text = rounded(value, last_place(value, error, digits, resolution))
        return Reading(text, rounded_up(error + abs(float(text) - value), 1))
    place = max(_exponent(max(error, SMALLEST)) - 1, last_place(value, 0.0, 17))
    text = rounded(value, place, keeps_zeros=True) if value else "0"
    covering = math.ceil((error + abs(float(text) - value)) / 10.0**place - SLACK) * 10.0**place
    return Reading(text, rounded(covering, place, keeps_zeros=True), is_uncertain=True)


def last_place(value: float, error: float, digits: int, resolution: float = math.inf) -> int:
    """The power of ten of the last of `digits` digits, or of `resolution` if that is finer, but none below `error`."""
    size = max(abs(value), SMALLEST)
    wanted = _exponent(min(size / 10 ** (digits - 1), resolution))
    supported = math.ceil(math.log10(max(error, math.ulp(size))))
    return max(wanted, supported)


def rounded(value: float, place: int, keeps_zeros: bool = False) -> str:
    """The value to the nearest multiple of 10^place, by default with no zeros at the end of its decimals."""
    near = round(value, -place) + 0.0
    is_aligned = keeps_zeros and -MOST_DECIMALS <= place <= 0  # a value and its error then end in the same column
    if not near and not is_aligned:
        return "0"
    exponent = int(f"{near:.14e}".partition("e")[2])
    is_plain = (is_aligned or exponent > -5) and exponent < (16 if place <= 0 else 9)
    written = f"{near:.{max(-place, 0)}f}" if is_plain else f"{near:.{max(exponent - place, 0)}e}"
    mantissa, _, power = written.partition("e")
    return (mantissa if keeps_zeros else _trimmed(mantissa)) + (f"e{exponent}" if power else "")


def rounded_up(error: float, digits: int) -> str:
    if not error:
        return "0"
    place = _exponent(max(error, SMALLEST)) - digits + 1
    return rounded(max(math.ceil(error / 10.0**place - SLACK), 1) * 10.0**place, place)


def _exponent(size: float) -> int:
    return math.floor(math.log10(size))


def _trimmed(digits: str) -> str:
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits
