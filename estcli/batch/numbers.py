"""Numbers that stand outside the model: those of `expect` and of the command line."""

from __future__ import annotations

import math
from contextlib import suppress

from estcli.errors import Failure, Location
from estcli.model.scope import plain_number
from estcli.run import attempt
from estcli.spec.parser import parse_formula


def evaluate(text: str, location: Location) -> float:
    """The value of a number, or of a formula that uses no name of the spec."""
    with suppress(ValueError):
        if not math.isnan(value := float(text.replace(".inf", "inf"))):
            return value
    result = attempt(lambda: plain_number(parse_formula(text, location)))
    if isinstance(result, Failure):
        raise result
    return result
