"""Numbers that stand outside the model: those of `expect` and of the command line."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

from estcli.errors import Failure, Location
from estcli.model.scope import plain_number
from estcli.run import attempt
from estcli.spec.parser import parse_formula
from estcli.spec.syntax import Formula

ValueOf = Callable[[Formula], float]


def evaluate(text: str, location: Location, value_of: ValueOf = plain_number) -> float:
    """The value of a number or a formula. By default it can use no name of a spec."""
    with suppress(ValueError):
        if not math.isnan(value := float(text.replace(".inf", "inf"))):
            return value
    result = attempt(lambda: value_of(parse_formula(text, location)))
    if isinstance(result, Failure):
        raise result
    return result
