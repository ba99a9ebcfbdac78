"""Concavity, read off the graph by the rules of composition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Expr, walk


class Curvature(NamedTuple):
    """An affine expression is both."""

    is_convex: bool
    is_concave: bool

    @property
    def negated(self) -> Curvature:
        return Curvature(self.is_concave, self.is_convex)


AFFINE, UNKNOWN = Curvature(True, True), Curvature(False, False)
CONVEX, CONCAVE = Curvature(True, False), Curvature(False, True)

RISING = {  # functions that rise with each argument
    **dict.fromkeys(("exp", "expm1", "softplus", "logaddexp", "max"), CONVEX),
    **dict.fromkeys(("log", "log1p", "log2", "log10", "sqrt", "min", "log_Phi"), CONCAVE),
}
VALLEYS = ("square", "abs", "cosh")


def is_concave(f: Expr, margins: Sequence[Expr], names: frozenset[str]) -> bool:
    """Whether f is concave in the named variables, and the margins leave them a convex region."""
    curvatures: dict[Expr, Curvature] = {}
    for node in walk([f, *margins]):
        is_free = node.op is not None and not names.isdisjoint(node.names)
        curvatures[node] = _curvature(node, [curvatures[arg] for arg in node.args], names) if is_free else AFFINE
    return curvatures[f].is_concave and all(curvatures[margin].is_concave for margin in margins)


def _curvature(node: Expr, own: list[Curvature], names: frozenset[str]) -> Curvature:
    assert node.op is not None
    name, is_fixed = node.op.name, [names.isdisjoint(arg.names) for arg in node.args]
    if name in ("negative", "subtract"):
        return _common(*own[:-1], own[-1].negated)
    if node.op.is_linear or (name == "where" and is_fixed[0]):
        return _common(*own)
    if name in ("multiply", "chain", "matmul", "divide") and is_fixed[1]:
        return _scaled(own[0], node.args[1])
    if name in ("multiply", "chain", "matmul") and is_fixed[0]:
        return _scaled(own[1], node.args[0])
    if name in ("deviance", "deviance_of_log") and is_fixed[0]:
        return CONVEX if own[1] == AFFINE else UNKNOWN
    if name in RISING:
        return _common(RISING[name], *own)
    return CONVEX if name in VALLEYS and own[0] == AFFINE else UNKNOWN


def _common(*curvatures: Curvature) -> Curvature:
    return Curvature(all(own.is_convex for own in curvatures), all(own.is_concave for own in curvatures))


def _scaled(curvature: Curvature, factor: Expr) -> Curvature:
    if curvature == AFFINE or _is_positive(factor):
        return curvature
    return curvature.negated if factor.is_constant and np.all(factor.value <= 0) else UNKNOWN


def _is_positive(x: Expr) -> bool:
    """Whether its form keeps it at 0 or above."""
    if x.op is None:
        return x.is_constant and bool(np.all(x.value >= 0))
    if x.op.name in ("add", "multiply", "divide", "reshape", "broadcast", "sum"):
        return all(map(_is_positive, x.args))
    return x.op.name in ("exp", "sigmoid", "softplus", "sqrt", *VALLEYS)
