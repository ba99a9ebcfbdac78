"""The one place that chooses how to integrate. Each method is imported when it is chosen."""

from __future__ import annotations

from collections.abc import Sequence

from estcli.errors import NotConverged
from estcli.formula.expr import Expr
from estcli.inference.measures.measure import Measure
from estcli.inference.target import Target
from estcli.options import Options


def normalize(target: Target, options: Options, quantities: Sequence[Expr] = ()) -> Measure:
    """The target as a probability measure, resolved well enough for the unknowns and these other quantities.

    Raises NoAnswer where the total is 0 or infinite, and NotConverged where no method reaches a known accuracy.
    """
    if len(target.unknowns) == 1 and not target.unknowns[0].shape:
        from estcli.inference.measures.single import normalize_single

        return normalize_single(target)
    raise NotConverged("No method fits this posterior.")
