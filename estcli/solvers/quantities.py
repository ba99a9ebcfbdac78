"""What the form of a reported quantity shows of it, whatever the data are."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.target import Variable, support_box


def range_of(quantity: Expr, unknowns: Iterable[Variable]) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on each entry over the unknowns' supports. A one-sided interval runs to one of them."""
    ((least, most),) = Program(quantity).bounds(*support_box(unknowns))
    return np.where(np.isnan(least), -np.inf, least), np.where(np.isnan(most), np.inf, most)
