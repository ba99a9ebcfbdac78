"""Quantiles of any scalar law, from its density."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.entries import one_each
from estcli.formula.expr import Array, Shape, fresh_variable
from estcli.line.cumulative import quantiles
from estcli.line.span import Span


def quantile(law: Distribution, p: Array, values: Mapping[str, Array], shape: Shape) -> Array:
    y, support = fresh_variable(), law.support
    lattice = [x for x in (support.step, support.origin) if x is not None]
    roots = [law.log_density(y), support.low, support.high, *(support.values or lattice)]
    (log_f, low, high, *rest), given, rows = one_each(roots, y, values, law.shape)
    step, origin = rest if lattice else (None, None)
    span = Span(y, low, high, step, origin, rest if support.values else None)
    # The axes along which the law varies go first, so that each problem has one row of probabilities.
    own = (rows, *(1,) * (len(shape) - len(law.shape)), *law.shape)
    order = np.argsort([size == 1 for size in own], kind="stable")
    moved = p.transpose(order)
    return (
        quantiles(log_f, span, given, moved.reshape(np.prod(own), -1)).reshape(moved.shape).transpose(order.argsort())
    )
