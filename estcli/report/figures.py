"""The fields of an outcome as a table shows them: with no digit that their error doesn't support."""

from __future__ import annotations

import math

from estcli.digits import Accuracy, last_place, rounded
from estcli.outcome import Outcome, Place, as_number, value_at
from estcli.report.text import one_line

ANSWER_DIGITS = 10
OTHER_DIGITS = 6
SMALL = 100  # a small fraction's terms are below this
LONGEST_LIST = 12


class Figures:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.accuracy = outcome, Accuracy(outcome)

    def show(self, *place: str | int) -> str:
        """Whatever is at this place: a number, a label, a list or a mapping. Nothing gives ""."""
        value = value_at(self.outcome, place)
        if isinstance(value, list):
            items = [self.show(*place, i) for i in range(min(len(value), LONGEST_LIST))]
            return f"[{', '.join(items)}{f', ... {len(value):,} in all' * (len(value) > LONGEST_LIST)}]"
        if isinstance(value, dict):
            return ", ".join(f"{one_line(name)} = {self.show(*place, name)}" for name in value)
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, int | float):
            return self._digits(value, place)
        return "" if value is None else one_line(value)

    def answer(self, *place: str | int) -> str:
        """The same, with "≈ 1/2" beside a value that is within its error of a small fraction."""
        text, value = self.show(*place), as_number(value_at(self.outcome, place))
        if value is None or not 1 / SMALL < abs(value) < SMALL:
            return text
        error = self.accuracy.error(place) + 4 * math.ulp(value)
        below = next((n for n in range(1, SMALL) if abs(value - round(value * n) / n) <= error), 1)
        above = round(value * below)
        # Small fractions lie about 1 / denominator^2 apart, so with a wide error one would be near by chance.
        return f"{text} ≈ {above}/{below}" if below > 1 and abs(above) < SMALL and error * below**2 < 1e-4 else text

    def error(self, *place: str | int) -> str:
        """The reported error, rounded up to one digit."""
        error = as_number(value_at(self.outcome, place))
        if error is None or not 0 < error < math.inf:
            return "" if error is None else f"{error:g}"
        power = math.floor(math.log10(max(error, 1e-300)))
        return rounded(math.ceil(error / 10.0**power - 1e-9) * 10.0**power, min(power, 0) if power < 4 else power)

    def complement(self, field: str) -> str:
        """1 less a probability."""
        rest = 1 - self.outcome.get(field, 0.0)
        return rounded(rest, last_place(rest, max(self.accuracy.error((field,)), math.ulp(1)), OTHER_DIGITS))

    def positive(self, field: str, with_fraction: bool = True) -> str:
        """A positive number, from its `log_` twin where no double can hold it."""
        log = self.outcome.get(f"log_{field}")
        if self.outcome.get(field) or not isinstance(log, float) or abs(log) < 700:
            return self.answer(field) if with_fraction else self.show(field)
        error = max(self.accuracy.error((f"log_{field}",)), 4 * math.ulp(log))
        if error > 0.1:
            return f"exp({self.show(f'log_{field}')})"
        power, rest = divmod(log / math.log(10), 1)
        return f"{rounded(10**rest, last_place(10**rest, 10**rest * error, OTHER_DIGITS))}e{int(power)}"

    def _digits(self, value: float, place: Place) -> str:
        digits, resolution = OTHER_DIGITS, math.inf
        match place:
            case ("estimates", name, "value" | "median" | "interval" | "hpd" as field, *index):
                # Far from the origin, the digits that matter are those of the spread.
                resolution = self.accuracy.spread(name, index) / 1e3 or 1e-4
                digits = ANSWER_DIGITS if field == "value" else digits
            case ("ties" | "plateau" | "set" | "at", *_):
                digits, resolution = ANSWER_DIGITS, 1e-4
            case ("log_likelihood" | "aic" | "bic" | "log_evidence" | "region" | "fits", *_):
                resolution = 1e-3
        resolution = min(resolution, 1) if abs(value) < 1e15 else math.inf
        error = self.accuracy.error(place)
        # Where the error leaves few digits, the zero of 0.40 is one of them.
        is_rough = error > abs(value) / 10**OTHER_DIGITS
        return rounded(value, last_place(value, error, digits, resolution), keeps_zeros=is_rough)
