"""The text of an option -> its value. Each parser raises ValueError with what it expected."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from estcli import options
from estcli.errors import Invalid, Location
from estcli.options import MOST_POINTS, whole

if TYPE_CHECKING:
    from estcli.spec.overrides import Setting

TOP_LEVEL_COMMA = re.compile(r",(?![^(\[]*[)\]])")


def number(text: str) -> float:
    """A number, or a formula of numbers such as 1/3."""
    from estcli.batch.numbers import evaluate

    try:
        return evaluate(text, Location("the command line"))
    except Invalid as mistake:
        raise ValueError(mistake.message) from None


def probability(text: str) -> float:
    return options.probability(number(text))


def positive(text: str) -> float:
    return options.positive(number(text))


def seconds(text: str) -> float:
    return options.seconds(float(text))


def setting(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise ValueError(f"write a name, = and a value, as in y=3, not {text!r}.")
    return name, value


def names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def target(text: str) -> tuple[str, float]:
    field, value = setting(text)
    return field, _finite(value)


def search_range(text: str) -> tuple[str, float, float]:
    name, ends = setting(text)
    if ends.count(":") != 1:
        raise ValueError(f"write NAME=LOW:HIGH, as in n=1:500, not {text!r}.")
    low, high = map(_finite, ends.split(":"))
    if low >= high:
        raise ValueError(f"the low end of {ends} is not below its high end.")
    return name, low, high


def sweep(text: str) -> tuple[str, list[Setting]]:
    name, values = setting(text)
    if ":" not in values:
        return name, [_listed(value.strip()) for value in TOP_LEVEL_COMMA.split(values)]
    if values.count(":") != 2:
        raise ValueError(f"write NAME=FIRST:LAST:COUNT, as in y=0:10:21, or a list, as in y=1,2,5, not {text!r}.")
    first, last, count = map(_finite, values.split(":"))
    if not (count.is_integer() and 1 <= count <= MOST_POINTS):
        raise ValueError(f"the last part of {values} counts the points: a whole number from 1 to {MOST_POINTS:,}.")
    steps = max(int(count) - 1, 1)
    # Fifteen digits undo the rounding of the step, so that 0:1:11 has 0.3 in it.
    return name, [whole(float(f"{(first * (steps - i) + last * i) / steps:.15g}")) for i in range(int(count))]


def shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise ValueError(f"write I/N with I from 1 to N, as in 2/4, not {text!r}.")
    return int(parts[1]), int(parts[2])


def _finite(text: str) -> float:
    if not math.isfinite(value := number(text)):
        raise ValueError(f"{text} is not finite.")
    return value


def _listed(text: str) -> Setting:
    """A number where the text is one. A label, a list or a formula of the spec's names stays text."""
    if not text:
        raise ValueError("the list has an empty entry.")
    try:
        return text if text.isidentifier() else whole(_finite(text))
    except ValueError:
        return text
