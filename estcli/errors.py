"""The ways in which a spec goes unanswered. `run` turns each into a status."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

Reason = Literal[
    "impossible_observation",
    "unbounded",
    "not_attained",
    "not_identified",
    "improper_posterior",
    "no_mean",
    "no_variance",
    "irregular",
]


class Location(NamedTuple):
    """A place in a spec or a data file. Lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int | None = None


class Failure(Exception):
    """An outcome other than `ok`, with a message in the user's terms."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class Invalid(Failure):
    """The spec, its data or the call is wrong. `others` are independent mistakes found with this one."""

    def __init__(self, message: str, location: Location | None = None, others: Sequence[Invalid] = ()) -> None:
        super().__init__(message)
        self.location = location
        self.others = tuple(others)


class BadOption(Invalid):
    """An option names something that the spec doesn't have, which shows only once the work is done."""


class Inapplicable(Invalid):
    """The spec is sound, but this command doesn't fit it."""


class NoAnswer(Failure):
    """The mathematics has no answer. `partial` is a result with what does exist, as when one unknown lacks a mean."""

    def __init__(self, reason: Reason, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.reason, self.partial = reason, partial

    def __reduce__(self) -> tuple[type, tuple[Reason, str], dict[str, Any]]:
        return type(self), (self.reason, self.message), vars(self)


class NotConverged(Failure):
    """An answer may exist, but wasn't reached to a known accuracy."""
