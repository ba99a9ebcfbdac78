"""A formula as its sign and the logarithm of its size, which hold where the value itself overflows or underflows."""

from __future__ import annotations

import numpy as np

from estcli.graph.arithmetic import absolute, chain, divide, exp, multiply, negative, power, square, where
from estcli.graph.expr import Array, Expr, Operation, constant, walk
from estcli.graph.intervals import valley

SMALLEST = 1e-290  # a smaller value may have lost digits to underflow


def _log_size(x: Array) -> Array:
    return np.log(np.fmin(np.abs(x), np.inf))


# It has no breaks: with its sign put back, the value is smooth where it crosses 0.
_log_of_size = Operation("log_size", _log_size, lambda _, x: (1 / x,), valley(_log_size))
# The same with its slope left out, for a value with no bounds: that slope proves nothing, and may be an integral.
_log_of_blind_size = Operation("log_size", _log_size, lambda *_: (None,))
_sign_of = Operation("sign_of", np.sign, lambda *_: (None,), lambda x: (np.sign(x[0]), np.sign(x[1])))
# Two ways to the same value. The first is exact for small whole numbers, and the second holds where it overflows.
either = Operation(
    "either",
    lambda plain, safe: np.where((np.abs(plain) > SMALLEST) & (np.abs(plain) < np.inf), plain, safe),
    lambda *_: (None, 1),
    lambda _, safe: safe,
)


def log_size(x: Expr) -> Expr:
    """log |x|, taken through products, powers and exponentials. It is inf where x is undefined."""
    return sign_and_log_size(x)[1]


def sign_and_log_size(x: Expr) -> tuple[Expr, Expr]:
    if x.op is either:
        return sign_and_log_size(x.args[1])
    if x.op is exp:
        return constant(1), x.args[0]
    if x.op in (absolute, negative, square):
        sign, size = sign_and_log_size(x.args[0])
        return -sign if x.op is negative else constant(1), 2 * size if x.op is square else size
    if x.op in (multiply, chain, divide):
        (sign, size), (other_sign, other_size) = map(sign_and_log_size, x.args)
        return sign * other_sign, size - other_size if x.op is divide else size + other_size
    if x.op is power:
        (sign, size), exponent = sign_and_log_size(x.args[0]), x.args[1]
        if exponent.is_constant and not np.any(exponent.value % 1):
            return where(exponent.value % 2, sign, 1), chain(exponent, size)
        return where(sign > 0, 1, _sign_of(x)), where(sign > 0, chain(exponent, size), _as_it_stands(x))
    return _sign_of(x), _as_it_stands(x)


def _as_it_stands(x: Expr) -> Expr:
    return _log_of_size(x) if all(node.op.bounds for node in walk([x]) if node.op) else _log_of_blind_size(x)
