"""The one place that chooses how to integrate. Each method is imported when it is chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from estcli.graph.expr import Expr
from estcli.inference.integrate.measure import Each, Measure
from estcli.inference.target import Target, is_single
from estcli.options import Options


def normalize(target: Target, options: Options, quantities: Sequence[Expr] = ()) -> Measure:
    """The target as a probability measure, for the unknowns and these other quantities.

    Raises NoAnswer where the total is 0 or infinite, and NotConverged where no method reaches a known accuracy.
    """
    if is_single(target.unknowns):
        from estcli.inference.integrate.single import normalize_single

        return normalize_single(target)
    from estcli.inference.integrate.several import normalize_several

    return normalize_several(target, options, quantities)


def normalize_each(
    target: Target, data: Mapping[str, np.ndarray], quantities: Sequence[Expr], options: Options
) -> Each:
    """Log totals and means for many data sets at once. Each array of `data` has one axis over them in front."""
    if is_single(target.unknowns):
        from estcli.inference.integrate.single import normalize_each_single

        return normalize_each_single(target, data, quantities)
    from estcli.inference.integrate.each import normalize_each_several

    return normalize_each_several(target, data, quantities, options)
