"""What floating point has done to a formula's value, by interval arithmetic that rounds outward (Moore, 1966).

The first-order bound, `graph.derivatives.rounding`, is tight while errors are small. It can't see what overflows,
underflows or cancels to 0. Here each operation's result is widened by all three, so the interval that comes out holds
the exact value: `log(1 - tanh(30)^2)` is computed as -inf and enclosed by [-inf, -35], while the -inf of a true edge of
a support stays exact. So one question, whether the interval is wide, tells every such value from a real one.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np

from estcli.graph.analysis.breakpoints import PIECEWISE
from estcli.graph.arithmetic import negative, where
from estcli.graph.expr import Array, Expr, Interval, Operation, apply
from estcli.graph.structure import rewrite
from estcli.numerics.precision import EPSILON

TRUSTED = 1e-3  # the error that a log density may have, relative to itself or to 1: three digits still show a trend
_LARGEST, _LEAST_NORMAL, _LEAST = sys.float_info.max, sys.float_info.min, 5e-324
LEVEL = 1e-9  # a change that may be only rounding. Gained for each factor of e, it is 1e-6 over all the doubles


def rounded_outward(roots: Sequence[Expr], name: str, *, only_range: bool = False) -> list[Expr]:
    """The same formulas, whose bounds allow for the rounding of each step that uses the named variable.

    With `only_range` they allow for overflow and underflow alone, so that a point on a jump keeps its value.
    """

    def widened(node: Expr) -> Expr:
        if node.op is None or name not in node.names or _is_exact(node.op):
            return node
        return apply(_outward(node.op, only_range), node.args, node.shape)

    return rewrite(roots, widened)


def is_lost(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether an enclosure is too wide to say what the value is."""
    return (low < high) & ~(high - low < TRUSTED * np.maximum(1, np.minimum(np.abs(low), np.abs(high))))


def _is_exact(op: Operation) -> bool:
    is_choice = op in (negative, where) or (op.breaks is not None and op.singularity in PIECEWISE)
    return op.bounds is not None and (op.moves_entries or is_choice)


@lru_cache(maxsize=512)
def _outward(op: Operation, only_range: bool) -> Operation:
    def bounds(*args: Interval) -> Interval:
        at_low = op.value(*(low for low, _ in args))
        if op.bounds is None:  # over so short an interval, any function is as good as monotonic
            at_high = op.value(*(high for _, high in args))
            return np.fmin(at_low, at_high), np.fmax(at_low, at_high)
        low, high = op.bounds(*args)
        relative: Array = 0 if only_range else EPSILON + op.accuracy
        if op.partials and (op.is_linear or op.linear_in):  # arithmetic among whole numbers is exact
            is_whole = ((a == b) & (np.rint(a) == a) & (np.abs(a) < 1 / EPSILON) for a, b in (*args, (low, high)))
            relative = np.where(reduce(np.logical_and, is_whole), 0, relative)
        low, high = low * (1 - relative * np.sign(low)), high * (1 + relative * np.sign(high))
        if op.partials is None:
            return low, high
        # An infinity or a 0 is exact if an argument is one of those, as in 1 / 0, or is outside the domain.
        is_special = (np.equal(a, b) & ((a == 0) | np.isinf(a)) for a, b in args)
        is_inexact = ~reduce(np.logical_or, is_special, np.isnan(at_low))
        if not op.is_linear:
            underflow = np.where(is_inexact & (np.maximum(-low, high) < _LEAST_NORMAL), _LEAST, 0)
            low, high = low - underflow, high + underflow
        return np.where(is_inexact, np.minimum(low, _LARGEST), low), np.where(
            is_inexact, np.maximum(high, -_LARGEST), high
        )

    return replace(op, bounds=bounds, simplify=None)
