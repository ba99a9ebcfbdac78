"""Quantiles, by inverting the cdf."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Distribution, aligned
from estcli.formula.expr import Array, Expr, Shape, fresh_variable
from estcli.formula.program import Program
from estcli.formula.structure import variables


def _expressions(law: Distribution) -> list[Expr]:
    return [own for x in law.ingredients() for own in (_expressions(x) if isinstance(x, Distribution) else [x])]


def of_rows(law: Distribution, values: Mapping[str, Array], rows: Array) -> dict[str, Array]:
    """The law's variables, in those rows of the batch."""
    symbols = variables(*_expressions(law))
    arrays = {name: np.asarray(values[name]) for name in law.names}
    return {name: x[rows] if x.ndim > len(symbols[name].shape) and len(x) > 1 else x for name, x in arrays.items()}


def _ordinal(x: Array) -> Array:
    """Doubles to integers in the same order, and back."""
    bits = x.view(np.int64)
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def quantile(law: Distribution, p: Array, values: Mapping[str, Array], shape: Shape) -> Array:
    """Bisection among the doubles, on the smaller tail."""
    y, support = fresh_variable(shape), law.support
    tails = Program(law.log_cdf(y), law.log_survival(y))
    ends = aligned([support.low, support.high], values, shape)
    low, high = (_ordinal(np.broadcast_to(end, p.shape).copy()) for end in ends)
    low = low - 1
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
        below, above = tails({**values, y.name: _ordinal(middle).view(float)})
        is_reached = np.where(p < 0.5, below >= np.log(p), above <= np.log1p(-p))
        low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
    found = _ordinal(high).view(float)
    return np.where(np.maximum(below, above) > -np.inf, found, np.nan)
