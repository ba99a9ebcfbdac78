"""A function of one number as pieces on which it is monotone, with their inverses, or level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from estcli.distributions.entries import at_each
from estcli.distributions.support import INFINITY, MINUS_INFINITY, ONE, ZERO, Event
from estcli.errors import Invalid
from estcli.graph import arithmetic as ops
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, Operation, constant
from estcli.graph.intervals import decreasing, increasing
from estcli.graph.program import Program
from estcli.numerics.roots import find_boundaries
from estcli.univariate.span import Span

MOST_PIECES = 64
FAR = 1e100  # where a function has its limit at infinity, and nothing has yet overflowed
LINE, BELOW_ZERO, FROM_ZERO = (
    Event(MINUS_INFINITY, INFINITY),
    Event(MINUS_INFINITY, ZERO, ZERO, ONE),
    Event(ZERO, INFINITY),
)


class Piece(NamedTuple):
    domain: Event
    first: Expr  # the value, or its limit, at the low end of the domain
    last: Expr
    inverse: Callable[[Expr], Expr] | None = None  # None where the function is level
    rises: Expr = ONE  # 0 where it falls


@dataclass(frozen=True)
class Function:
    """`value(z, *parameters)`, and `pieces(*parameters)`, whose domains don't overlap."""

    value: Callable[..., Expr]
    pieces: Callable[..., Sequence[Piece]]
    least: float = -np.inf  # of the numbers at which it has a value


def _level(domain: Event, value: Expr) -> Piece:
    return Piece(domain, value, value)


def _rising(op: Operation, inverse: Callable[[Expr], Expr], least: float = -np.inf) -> Function:
    low = constant(least)
    return Function(op, lambda: [Piece(Event(low, INFINITY), op(low), op(INFINITY), inverse)], least)


def _even(op: Callable[[Expr], Expr], root: Callable[[Expr], Expr]) -> Function:
    falling = Piece(BELOW_ZERO, INFINITY, ZERO, lambda y: -root(y), ZERO)
    return Function(op, lambda: [falling, Piece(FROM_ZERO, ZERO, INFINITY, root)])


def _unchanged(domain: Event) -> Piece:
    return Piece(domain, domain.low, domain.high, lambda y: y)


def _step(op: Operation, is_first: bool) -> Function:
    """A comparison of z with c, in this order or the other."""
    cut = constant(is_first == (op is ops.less))  # whether c itself goes with what lies above it
    return Function(
        lambda z, c: op(z, c) if is_first else op(c, z),
        lambda c: [
            _level(Event(MINUS_INFINITY, c, ZERO, cut), constant(is_first)),
            _level(Event(c, INFINITY, 1 - cut), constant(not is_first)),
        ],
    )


def _affine(offset: Expr, scale: Expr) -> list[Piece]:
    last = ops.where(scale >= 0, INFINITY, MINUS_INFINITY)
    return [Piece(LINE, -last, last, lambda y: (y - offset) / scale, scale >= 0)]


def power_of(exponent: float) -> Function:
    """For an exponent above 0."""
    if exponent % 2 == 0:
        return _even(lambda z: z**exponent, lambda y: y ** (1 / exponent))
    if exponent % 2 == 1:
        odd = Piece(LINE, MINUS_INFINITY, INFINITY, lambda y: ops.sign(y) * ops.absolute(y) ** (1 / exponent))
        return Function(lambda z: z**exponent, lambda: [odd])
    return Function(lambda z: z**exponent, lambda: [Piece(FROM_ZERO, ZERO, INFINITY, lambda y: y ** (1 / exponent))], 0)


AFFINE = Function(lambda z, offset, scale: offset + scale * z, _affine)
RECIPROCAL = Function(
    lambda z: 1 / z,
    lambda: [
        Piece(BELOW_ZERO, ZERO, MINUS_INFINITY, lambda y: 1 / y, ZERO),
        Piece(FROM_ZERO, INFINITY, ZERO, lambda y: 1 / y, ZERO),
    ],
)
AT_LEAST = Function(ops.maximum, lambda c: [_level(Event(MINUS_INFINITY, c), c), _unchanged(Event(c, INFINITY, ONE))])
AT_MOST = Function(
    ops.minimum, lambda c: [_unchanged(Event(MINUS_INFINITY, c, ZERO, ONE)), _level(Event(c, INFINITY), c)]
)
SIGN = Function(
    ops.sign,
    lambda: [_level(BELOW_ZERO, -ONE), _level(Event(ZERO, ZERO), ZERO), _level(Event(ZERO, INFINITY, ONE), ONE)],
)

# By the operation, and the place of the random value among its arguments.
CLOSED_FORMS: dict[tuple[Operation | None, int], Function] = {
    (ops.exp, 0): _rising(ops.exp, ops.log),
    (ops.log, 0): _rising(ops.log, ops.exp, 0),
    (ops.log10, 0): _rising(ops.log10, lambda y: 10**y, 0),
    (ops.sqrt, 0): _rising(ops.sqrt, ops.square, 0),
    (ops.sigmoid, 0): _rising(ops.sigmoid, ops.logit),
    (ops.atan, 0): _rising(ops.atan, ops.tan),
    (ops.square, 0): _even(ops.square, ops.sqrt),
    (ops.absolute, 0): _even(ops.absolute, lambda y: y),
    (ops.sign, 0): SIGN,
    **{(op, place): f for op, f in ((ops.maximum, AT_LEAST), (ops.minimum, AT_MOST)) for place in (0, 1)},
    **{(op, place): _step(op, not place) for op in (ops.less, ops.less_equal) for place in (0, 1)},
}


def searched(f: Expr, z: Expr, low: float, high: float) -> Function:
    """For a formula of z alone: cut where it breaks or its slope changes sign, and inverted by bisection."""
    from estcli.univariate.signs import find_breakpoints, find_signs

    (slope,), span = gradient(f, [z]), Span(z, low, high)
    breaks, signs = find_breakpoints([f], span, {}), find_signs(slope, span, {})
    cuts = np.unique(np.concatenate([[low, high], signs.low, breaks.singular[0]]))
    if not (breaks.is_complete[0] and signs.is_complete[0]) or len(cuts) > MOST_PIECES:
        raise Invalid(f"A function of a random value may rise, fall or stay level on up to {MOST_PIECES} pieces.")
    program = Program(f)

    def values(at: Array) -> Array:
        return np.broadcast_to(program({z.name: at})[0], at.shape)

    pieces = []
    for start, stop in zip(cuts[:-1], cuts[1:], strict=True):
        inner = np.nextafter([start, stop], [stop, start]).clip(-FAR, FAR)
        sign, ends = signs.sign[np.searchsorted(signs.low, start, "right") - 1], values(inner)
        if np.isnan(ends).any():
            raise Invalid(f"This has no value where the random value lies between {start:g} and {stop:g}.")
        domain = Event(constant(start), constant(stop), constant(start > low))
        first, last = map(constant, np.where(np.abs(ends) >= FAR**0.5, np.copysign(np.inf, ends), ends))
        inverse = _inverse(values, partial(at_each, slope, z), inner, sign)
        pieces.append(Piece(domain, first, last, inverse, constant(sign > 0)) if sign else _level(domain, first))
    return Function(partial(at_each, f, z), lambda: pieces)


def _inverse(f: Callable[[Array], Array], slope: Callable[[Expr], Expr], ends: Array, sign: float) -> Operation:
    def value(y: Array) -> Array:
        levels = np.ravel(y)
        low, high = (np.full(levels.shape, end) for end in ends)
        roots = find_boundaries(lambda z, rows: sign * f(z) <= sign * levels[rows], low, high)[0]
        return np.where(np.isnan(y), np.nan, roots.reshape(np.shape(y)))

    bounds = (increasing if sign > 0 else decreasing)(value)
    return Operation("inverse", value, lambda out, _: (1 / slope(out),), bounds, cost=200)
