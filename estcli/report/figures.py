"""The fields of an outcome as a table shows them: each to the digits that its error supports."""

from __future__ import annotations

import math

from estcli.digits import DIGITS, FINE, NEGLIGIBLE, Accuracy, Reading, reading
from estcli.outcome import PARTS, Outcome, Place, as_number, is_complex, shape_of, value_at
from estcli.report.text import one_line

ANSWER_DIGITS = 10
SMALL = 100  # a small fraction's terms are below this
LONGEST_LIST = 12
LOG_OF_LARGEST = 700  # about that of the largest double
PROBABILITIES = (
    "type_i",
    "type_ii",
    "power",
    "p_value",
    "p_error",
    "auc",
    "posterior",
    "confusion",
    "randomized",
    "bit_error_rate",
)


class Figures:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.accuracy = outcome, Accuracy(outcome)

    def show(self, *place: str | int) -> str:
        """Whatever is at this place: a number, a label, a list or a mapping. Nothing gives ""."""
        return self.read(*place).text

    def measured(self, *place: str | int) -> str:
        """The same, with its error beside a number whose last digits are uncertain."""
        return self.read(*place).with_error

    def answer(self, *place: str | int, with_error: bool = True) -> str:
        """The same, with "≈ 1/2" beside a value that is within its error of a small fraction."""
        shown = self.read(*place)
        if shown.is_uncertain:
            return shown.with_error if with_error else shown.text
        fraction = self._fraction(place)
        return f"{shown.text} ≈ {fraction}" if fraction else shown.text

    def read(self, *place: str | int) -> Reading:
        value = value_at(self.outcome, place)
        if is_complex(value) and not shape_of(value):
            return self._complex(place)
        if isinstance(value, list) or is_complex(value):
            return self._list(place, shape_of(value)[0])
        if isinstance(value, dict):
            return Reading(", ".join(f"{one_line(name)} = {self.measured(*place, name)}" for name in value), "")
        if isinstance(value, bool):
            return Reading("yes" if value else "no", "")
        log = self.outcome.get(f"log_{place[0]}")
        if not value and len(place) == 1 and isinstance(log, float) and abs(log) > LOG_OF_LARGEST:
            return _exponential(log, self.accuracy.error((f"log_{place[0]}",)))
        if isinstance(value, int | float):
            return self._number(value, place)
        return Reading("" if value is None else one_line(value), "")

    def complement(self, field: str) -> str:
        """1 less a probability."""
        error = max(self.accuracy.error((field,)), math.ulp(1))
        return reading(1 - self.outcome.get(field, 0.0), error, is_positive=True).text

    def _complex(self, place: Place) -> Reading:
        """As a formula writes it."""
        re, im = (self.read(*place, part) for part in PARTS)
        if not (re.text and im.text):
            return Reading("", "")
        text = f"{re.text}{'' if im.text.startswith('-') else '+'}{im.text}j"
        return Reading(text, max(re.error, im.error, key=float), re.is_uncertain or im.is_uncertain)

    def _list(self, place: Place, length: int) -> Reading:
        """Its error is that of the least certain entry shown."""
        is_long = length > LONGEST_LIST
        entries = [self.read(*place, i) for i in ((0, 1, 2, length - 1) if is_long else range(length))]
        texts = [entry.text or "none" for entry in entries]
        if is_long:
            texts.insert(-1, f"... {length - len(entries):,} more ...")
        errors = [entry.error for entry in entries if entry.is_uncertain]
        return Reading(f"[{', '.join(texts)}]", max(errors, key=float, default=""), bool(errors))

    def _fraction(self, place: Place) -> str:
        value = as_number(value_at(self.outcome, place))
        if value is None or not 1 / SMALL < abs(value) < SMALL:
            return ""
        error = self.accuracy.error(place) + 4 * math.ulp(value)
        below = next((n for n in range(1, SMALL) if abs(value - round(value * n) / n) <= error), 1)
        above = round(value * below)
        # Small fractions lie about 1 / denominator^2 apart, so with a wide error one would be near by chance.
        return f"{above}/{below}" if below > 1 and abs(above) < SMALL and error * below**2 < 1e-4 else ""

    def _number(self, value: float, place: Place) -> Reading:
        digits, resolution, scale = DIGITS, math.inf, 0.0
        match place:
            case ("estimates", name, "value" | "median" | "interval" | "hpd" | "offset" as field, *index):
                # Far from the origin, the digits that matter are those of the spread.
                spread = self.accuracy.spread(name, index)
                resolution, scale = FINE * spread or 1e-4, spread
                digits = ANSWER_DIGITS if field == "value" and place[-1] not in PARTS else digits
            case ("ties", _, name, *index) if name in self.outcome["estimates"]:
                return self._number(value, ("estimates", name, "value", *index))
            case ("plateau" | "set" | "at", *_):
                digits, resolution = ANSWER_DIGITS, 1e-4
            case ("log_likelihood" | "aic" | "bic" | "log_evidence" | "region" | "fits" | "scores", *_):
                resolution = 1e-3
            case ("covariance", "matrix", int(i), int(j)):
                variances = (as_number(self.outcome["covariance"]["matrix"][k][k]) or 0 for k in (i, j))
                scale = math.prod(map(math.sqrt, variances))
            case ("estimators", estimator, name, "bias" | "mean", *index):
                scale = math.sqrt(
                    as_number(value_at(self.outcome, ("estimators", estimator, name, "mse", *index))) or 0
                )
        error = self.accuracy.error(place)
        return reading(value, error, digits, resolution=resolution, scale=scale, is_positive=self._is_positive(place))

    def _is_positive(self, place: Place) -> bool:
        """Whether this is a probability or a spread, which must not be rounded to 0."""
        match place:
            case (*_, "re" | "im"):
                return False
            case ("estimates", name, "value", *index) if self.outcome["command"] == "mmse":
                mean = value_at(self.outcome, place)
                lowest = as_number(value_at(self.outcome, ("estimates", name, "interval", *index, 0)))
                is_possible = mean > 0 or (mean == 0 and self.accuracy.error(place) > NEGLIGIBLE)
                return is_possible and (lowest is None or lowest >= 0)
            case ("estimates", _, "sd" | "se" | "mse" | "probabilities", *_):
                return bool(value_at(self.outcome, place))
            case ("estimators", _, _, "mse" | "variance", *_):
                return bool(value_at(self.outcome, place))
            case ("goodness", "p_value"):
                return True
        return place[0] in PROBABILITIES or place[:2] in (("roc", "type_i"), ("roc", "power"))


def point_of(outcome: Outcome) -> str:
    """The start of a message about one of a spec's many runs."""
    return f"With {Figures(outcome).show('set')}: " if "set" in outcome else ""


def _exponential(log: float, error: float) -> Reading:
    """exp(log), which no double can hold."""
    error = max(error, 4 * math.ulp(log))
    if error > 0.1:
        return Reading(f"exp({reading(log, error).with_error})", "")
    power, rest = divmod(log / math.log(10), 1)
    mantissa = reading(10**rest, 10**rest * math.expm1(error))
    return Reading(
        f"({mantissa.with_error})e{power:.0f}" if mantissa.is_uncertain else f"{mantissa.text}e{power:.0f}", ""
    )
