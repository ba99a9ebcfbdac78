"""How a result was reached, and why that way."""

from __future__ import annotations

from collections.abc import Iterable


class Method(str):
    """The few words of a result's `method`. They carry the sentences with which `--explain` accounts for them."""

    reasons: tuple[str, ...]

    def __new__(cls, name: str, *reasons: str) -> Method:
        method = super().__new__(cls, name)
        method.reasons = reasons
        return method


def joined(separator: str, methods: Iterable[Method]) -> Method:
    """The steps of one method, each named once."""
    steps = list(dict.fromkeys(methods))
    return Method(separator.join(steps), *dict.fromkeys(reason for step in steps for reason in step.reasons))
