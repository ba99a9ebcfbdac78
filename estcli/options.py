"""What a call asks of a solver, beyond what its spec says."""

from __future__ import annotations

from dataclasses import dataclass

DEFAULT_LEVEL = 0.95


@dataclass(frozen=True)
class Options:
    """`None` leaves a choice to the spec, or to the default."""

    level: float | None = None
    side: str | None = None
    rule: str | None = None
    threshold: float | None = None
    alpha: float | None = None
    roc: bool = False
    tolerance: float | None = (
        None  # the standard error asked of a sampled result, in posterior sd or as a share of a risk or rate
    )
    seed: int = 0
    symbols: tuple[str, ...] | None = None  # the `let` names that `derive` keeps as letters
    fields: frozenset[str] | None = None  # the only result fields that will be read; None is all

    def wants(self, *fields: str) -> bool:
        """Whether any of these fields will be read, so that a costly one may be skipped."""
        return self.fields is None or not self.fields.isdisjoint(fields)
