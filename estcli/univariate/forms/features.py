"""The places where an expression of X may do something sudden, read from its operations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from estcli.graph.arithmetic import (
    absolute,
    add,
    chain,
    divide,
    exp,
    expm1,
    multiply,
    negative,
    sqrt,
    square,
    subtract,
    where,
)
from estcli.graph.derivatives import derivative
from estcli.graph.expr import Expr, walk
from estcli.graph.structure import rewrite
from estcli.univariate.forms.shifting import X, affine_slopes, against_zero, pinned

# A parameter's name starts with what is known of it, so that problems which share a form share that too.
POSITIVE, NEGATIVE, ANY = "+", "-", "?"
KINKS = frozenset(("abs", "min", "max", "order_statistic", "total_distance"))
STEPS = frozenset(("sign", "floor", "ceil", "round", "less", "less_equal", "equal"))
PERIODIC = frozenset(("sin", "cos", "tan", "remainder", "floor", "ceil", "round"))
_MIXING, _MOST_PARTS = frozenset(("logaddexp", "log_mix")), 16
_ZERO_AT_ZERO = (divide, negative, square, sqrt, absolute, expm1)  # of their first argument, and nowhere else
_EDGES = KINKS | STEPS | {"guard", "remainder"}


class Kind(IntEnum):
    BREAK = 0  # a jump, a pole or the edge of a domain
    KINK = 1
    TURN = 2  # smooth, but perhaps the middle of a narrow peak or a steep step


class Feature(NamedTuple):
    """Something happens where `zero` is 0. `slope` is its slope, if it is affine."""

    zero: Expr
    kind: Kind
    slope: Expr | None
    source: Expr  # the node that it happens to

    @property
    def is_edge(self) -> bool:
        """Whether the formula changes there, so that a plateau may end."""
        return self.source.op is not None and self.source.op.name in _EDGES


def find_features(roots: Sequence[Expr]) -> list[Feature]:
    nodes = [node for node in walk(roots) if node.op is not None and X.name in node.names]
    slopes = affine_slopes(roots)
    found = [
        (factor, kind, node)
        for node in nodes
        if node not in slopes
        for zero, kind in _own_zeros(node, slopes)
        for factor in _factors(zero)
    ]
    slopes = affine_slopes([zero for zero, _, _ in found])
    return [Feature(zero, kind, slopes.get(zero), node) for zero, kind, node in found]


def _own_zeros(node: Expr, slopes: dict[Expr, Expr]) -> Iterator[tuple[Expr, Kind]]:
    op = node.op
    assert op is not None
    if op.breaks:
        yield from ((zero, Kind.KINK if op.name in KINKS else Kind.BREAK) for zero in op.breaks(*node.args))
    if op.turns:
        yield from ((zero, Kind.TURN) for zero in op.turns(*node.args))
    if op.name in _MIXING and node.size <= _MOST_PARTS:  # a narrow part may peak only a little above a broad one
        yield from ((derivative(arg, X), Kind.TURN) for arg in node.args if X.name in arg.names and arg not in slopes)
    if not (op.breaks or op.turns or op.is_linear or op in (multiply, chain)):
        yield from ((arg, Kind.TURN) for arg in node.args if arg in slopes)


def _factors(zero: Expr) -> list[Expr]:
    """Simpler expressions that are 0 where this one is."""
    if X.name not in zero.names or _is_never_zero(zero):
        return []
    if zero.op in (multiply, chain):
        return [factor for arg in zero.args for factor in _factors(arg)]
    if zero.op in _ZERO_AT_ZERO or (zero.op and zero.op.name in ("reshape", "broadcast")):
        return _factors(zero.args[0])
    return [zero]


def _is_never_zero(x: Expr) -> bool:
    """Or changes sign only where a choice does, which is a feature of its own."""
    if x.op is subtract:
        return any(arg.equals(math.inf) or arg.equals(-math.inf) for arg in x.args) or (
            x.args[1].equals(-1) and _is_never_negative(x.args[0])
        )
    if x.op is where:
        return all(X.name not in arg.names for arg in x.args[1:])
    return x.op is exp or (x.op is add and _is_never_negative(x) and any(map(_is_positive_number, x.args)))


def _is_positive_number(x: Expr) -> bool:
    return x.name.startswith(POSITIVE) or x.equals(1)


def _is_never_negative(x: Expr) -> bool:
    if x.op is not None and x.op.name in ("add", "multiply", "divide", "sum", "reshape"):
        return all(map(_is_never_negative, x.args))
    return x.op in (square, exp, absolute) or _is_positive_number(x)


def with_exact_breaks(roots: Sequence[Expr]) -> list[Expr]:
    """The same expressions, in which each affine break is exactly 0 at the double where it will be anchored."""
    roots = rewrite(roots, against_zero)
    inexact = {
        feature.zero: feature.slope
        for feature in find_features(roots)
        if feature.kind is Kind.BREAK and feature.slope is not None and not _is_plain(feature.zero)
    }
    return rewrite(roots, lambda node: pinned(node, inexact[node]) if node in inexact else node)


def _is_plain(affine: Expr) -> bool:
    """Whether it is X, plus or minus a number."""
    terms = [arg for arg in affine.args if X.name in arg.names] if affine.op in (add, subtract) else [affine]
    return len(terms) == 1 and all(node.op is None or node.op.name == "reshape" for node in walk(terms))
