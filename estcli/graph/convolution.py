"""A matrix that is constant along its diagonals, times a list, as a convolution: the matrix is never formed."""

from __future__ import annotations

from functools import cache

import numpy as np

from estcli.graph.arrays import concatenate, gathered_places, rearrange
from estcli.graph.expr import BILINEAR, Array, Expr, Operation, Role, apply, check_size, constant, reshape
from estcli.graph.intervals import bilinear
from estcli.graph.structure import degree

LEAST_COLUMNS = 32  # a smaller matrix is as quick to form
STRIDE = 12
UNDERFLOWING = 1e-290  # products with a smaller value may be subnormal, which is a hundred times slower


def as_convolution(m: Expr, x: Expr) -> Expr | None:
    """m @ x, if m is a long filter that is worked out from the unknowns, as a linear recursion's is.

    Where m is constant or affine in them, the methods for linear and bilinear forms make more of the plain product.
    """
    if len(m.shape) != 2 or len(x.shape) != 1 or x.size < LEAST_COLUMNS or degree(m, m.names) <= 1:
        return None
    values = _diagonals(m)
    return None if values is None else _convolve(values, x)


def _diagonals(m: Expr) -> Expr | None:
    """The value on each diagonal, from the top right to the bottom left, if the formula shows that each has one."""
    if m.size == 1:
        return reshape(m, ())
    if m.op is not None and m.op.partials is not None:
        parts = [
            part for arg in m.args if arg.shape == m.shape or arg.size == 1 if (part := _diagonals(arg)) is not None
        ]
        return m.op(*parts) if len(parts) == len(m.args) else None
    pattern = m.value if m.is_constant else gathered_places(m)
    if pattern is None or (pattern[1:, 1:] != pattern[:-1, :-1]).any():
        return None
    edge = np.concatenate([pattern[0, :0:-1], pattern[:, 0]])
    return constant(edge) if m.is_constant else rearrange(m.args[0], lambda x: x[edge])


def full_convolution(a: Expr, b: Expr) -> Expr:
    """Of two lists, at every shift at which they overlap."""
    long, short = (a, b) if a.size >= b.size else (b, a)
    if a.is_constant and b.is_constant:
        return constant(np.convolve(long.value, short.value))
    if short.size == 1:
        return long * short
    check_size(((long.size + short.size) // STRIDE, short.size))
    zeros = constant(np.zeros(short.size - 1))
    return _convolve(concatenate([zeros, long, zeros]), short)


def _convolve(long: Expr, short: Expr) -> Expr:
    """sum over j of long[i - j + len(short) - 1] short[j], for each i at which all the terms exist."""
    return apply(_convolving(short.size), (long, short), (long.size - short.size + 1,))


def _value(long: Array, short: Array) -> Array:
    """STRIDE outputs at a time are one stretch of the long list times shifted copies of the short one, for BLAS."""
    count, span = long.shape[-1] - short.shape[-1] + 1, short.shape[-1] + STRIDE - 1
    stretches = _windows(np.where(np.abs(long) < UNDERFLOWING, 0, long), 0, span)[..., ::STRIDE, :]
    shifted = _windows(short[..., ::-1], STRIDE - 1, span)[..., ::-1, :]
    product = stretches.copy() @ shifted.copy().mT
    return product.reshape(*product.shape[:-2], -1)[..., :count]


def _windows(x: Array, before: int, span: int) -> Array:
    padded = np.zeros((*x.shape[:-1], before + x.shape[-1] + STRIDE - 1))
    padded[..., before : before + x.shape[-1]] = x
    return np.lib.stride_tricks.sliding_window_view(padded, span, -1)


def _pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
    long, short = node.args
    if i:
        return _convolve(rearrange(long, np.flip), cotangent)
    zeros = constant(np.zeros(short.size - 1))
    return _convolve(concatenate([zeros, cotangent, zeros]), rearrange(short, np.flip))


@cache
def _convolving(terms: int) -> Operation:
    return Operation(
        "convolve",
        _value,
        bounds=bilinear(_value),
        pullback=_pullback,
        cost=terms / 4,
        linear_in=BILINEAR,
        role=Role.CONVOLUTION,
    )
