"""The range of one scalar variable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from estcli.errors import NotConverged
from estcli.graph.expr import Array, Expr, Operand

Given: TypeAlias = Mapping[str, Array]  # the other variables, each with one leading axis over the problems, or none


class Span(NamedTuple):
    """From low to high, ends included: all of it, the lattice origin + step * k in it, or a table of values."""

    x: Expr
    low: Operand
    high: Operand
    step: Operand | None = None
    origin: Operand | None = None
    values: Sequence[Operand] | None = None

    @staticmethod
    def of(x: Expr, support: Any) -> Span:
        """The span of anything with these fields, such as a distribution's support."""
        if getattr(support, "atoms", ()):
            raise NotConverged("This needs an integral over a value that is partly continuous and partly discrete.")
        return Span(x, support.low, support.high, support.step, support.origin, support.values)

    @property
    def is_discrete(self) -> bool:
        return self.step is not None or self.values is not None
