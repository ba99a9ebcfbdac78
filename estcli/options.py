"""What a call asks of a solver, beyond what its spec says."""

from __future__ import annotations

import math

from estcli.record import record

DEFAULT_LEVEL = 0.95
MOST_POINTS = 100_000  # of a sweep, and rows of --each or groups of --by
MOST_DRAWN = 30_000_000  # numbers in all the draws of --draws
SIDES = ("lower", "upper")
RULES = ("ml", "map", "minimax", "aic", "bic")


@record
class Options:
    """`None` leaves a choice to the spec, or to the default."""

    level: float | None = None
    side: str | None = None
    plot_x: str | None = None  # the covariate against which a fit is drawn
    goodness: bool = False
    residuals: bool | None = None
    rule: str | None = None
    threshold: float | None = None
    alpha: float | None = None
    roc: bool = False
    tolerance: float | None = (
        None  # the standard error asked of a sampled result, in posterior sd or as a share of a risk or rate
    )
    seed: int = 0
    draws: int | None = None  # how many to take from the posterior
    symbols: tuple[str, ...] | None = None  # the `let` names that `derive` keeps as letters
    is_side_by_side: bool = False  # whether the command is one of those that `solve` tries
    fields: frozenset[str] | None = None  # the only result fields that will be read; None is all

    def wants(self, *fields: str) -> bool:
        """Whether any of these fields will be read, so that a costly one may be skipped."""
        return self.fields is None or not self.fields.isdisjoint(fields)


# The values that options may have. Each check raises ValueError with what it expected.


def probability(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"{value:g} is not between 0 and 1. Write 95% as 0.95.")
    return float(value)


def positive(value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{value:g} is not a finite number above 0.")
    return float(value)


def seconds(value: float) -> float:
    if not 0 <= value <= 1e8:
        raise ValueError(f"{value:g} is not between 0 and 1e8 seconds.")
    return float(value)


def whole(value: float) -> float:
    """As an integer, if it is one."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
