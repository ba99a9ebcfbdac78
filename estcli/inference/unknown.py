"""What the methods for one scalar unknown share."""

from __future__ import annotations

from estcli.errors import NoAnswer
from estcli.inference.target import Target
from estcli.univariate.span import Span


def span_of(target: Target) -> Span:
    (x,) = target.unknowns
    return Span.of(x.symbol, x.distribution.support)


def impossible(target: Target) -> NoAnswer:
    name = f"`{target.unknowns[0].name}`"
    return NoAnswer(
        "impossible_observation",
        f"The observation has density 0 for every value of {name} that the prior allows. "
        f"Check the observed values against the likelihood's support, or widen the prior of {name}.",
    )
