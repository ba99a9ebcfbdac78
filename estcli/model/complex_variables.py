"""A complex variable, and its observation, as real pairs."""

from __future__ import annotations

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.complex_laws import in_pairs
from estcli.graph.expr import Expr, Shape, variable
from estcli.graph.pairs import split
from estcli.model.model import Observed


def real_form(name: str, law: Distribution, shape: Shape, is_interleaved: bool) -> tuple[Expr, Distribution]:
    """Hypotheses share an observed symbol, so it `is_interleaved` under all if any gives it a vector family."""
    if shape and (is_interleaved or law.event_shape):
        return (variable(name, (*shape[:-1], 2 * shape[-1])), in_pairs(law, shape[-1]))
    return (variable(name, (*shape, 2)), in_pairs(law))


def seen_in_pairs(seen: Observed, symbol: Expr, law: Distribution) -> Observed:
    """Where each part is a draw of the real law, each has its value's count."""
    counts = seen.counts
    if counts is not None and not law.event_shape:
        counts = np.repeat(counts, 2).reshape(symbol.shape)
    return Observed(split(seen.values).reshape(symbol.shape), counts)
