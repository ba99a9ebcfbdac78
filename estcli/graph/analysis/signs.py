"""A formula's sign, its curvature and whether it is whole, each by rules of composition."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import reduce

import numpy as np

from estcli.graph.arithmetic import add, divide, negative, power, subtract, where
from estcli.graph.expr import BILINEAR, Curvature, Expr, Sign, Singularity, walk

DEEPEST = 12  # steps down a formula: the rules are asked at many nodes, and must not walk all that lies under each


def sign_of(x: Expr, known: Callable[[str], Sign] | None = None, depth: int = DEEPEST) -> Sign:
    """The signs that the entries of x may have, in exact arithmetic. `known` gives those of a variable."""
    if x.is_constant:
        return _of_numbers(x.value)
    if x.op is None:
        return known(x.name) if known else Sign.ANY
    if x.op.sign is not Sign.ANY or not depth:
        return x.op.sign
    if x.op is power:
        base = sign_of(x.args[0], known, depth - 1)
        return base | Sign.POSITIVE if base in Sign.NONNEGATIVE else Sign.ANY
    if not (x.op.is_linear or x.op.linear_in):
        return Sign.ANY
    signs = []
    for arg in x.args[1:] if x.op is where else x.args:
        signs.append(sign_of(arg, known, depth - 1))
        if signs[-1] is Sign.ANY:
            return Sign.ANY
    return _combined(x, signs)


def _of_numbers(values: np.ndarray) -> Sign:
    least, greatest = (values.min(initial=np.inf), values.max(initial=-np.inf)) if values.ndim else (values, values)
    if least > 0 or greatest < 0:
        return Sign.POSITIVE if least > 0 else Sign.NEGATIVE
    if least == 0:
        return Sign.ZERO if greatest == 0 else Sign.NONNEGATIVE
    return Sign.NONPOSITIVE if greatest == 0 else Sign.ANY


def _combined(x: Expr, signs: list[Sign]) -> Sign:
    """For a step that is linear in each argument."""
    assert x.op is not None
    if x.op in (negative, subtract):
        signs[-1] = _opposite(signs[-1])
    union = reduce(Sign.__or__, signs)
    if x.op.moves_entries or x.op in (where, negative):
        return union
    if x.op in (add, subtract):
        is_strict = any(sign in (Sign.POSITIVE, Sign.NEGATIVE) for sign in signs)
        return Sign.ANY if Sign.NONZERO in union else union & Sign.NONZERO if is_strict else union
    if x.op.linear_in == BILINEAR or x.op is divide:
        union = _of_product(*signs)
        if x.op.partials:
            return union
    return Sign.ANY if Sign.NONZERO in union else union | Sign.ZERO  # a sum of such terms, perhaps of none


def _opposite(sign: Sign) -> Sign:
    is_one_sided = (Sign.POSITIVE in sign) != (Sign.NEGATIVE in sign)
    return sign ^ Sign.NONZERO if is_one_sided else sign


def _of_product(a: Sign, b: Sign) -> Sign:
    found = (a | b) & Sign.ZERO
    if Sign.POSITIVE in a:
        found |= b
    return found | _opposite(b) if Sign.NEGATIVE in a else found


def is_nonnegative(x: Expr) -> bool:
    return sign_of(x) in Sign.NONNEGATIVE


def is_positive_constant(x: Expr) -> bool:
    return x.is_constant and bool((x.value > 0).all())


def curvatures(roots: Sequence[Expr], names: Collection[str]) -> list[Curvature]:
    """Of each root in the named variables, by the rules of disciplined convex programming (Grant and Boyd, 2008)."""
    found: dict[Expr, Curvature] = {}
    for node in walk(roots):
        if node.op is None or node.names.isdisjoint(names):
            found[node] = Curvature.AFFINE
        else:
            found[node] = _curvature(node, [found[arg] for arg in node.args], names)
    return [found[root] for root in roots]


def _curvature(node: Expr, of_args: list[Curvature], names: Collection[str]) -> Curvature:
    op = node.op
    assert op is not None
    varying = [i for i, arg in enumerate(node.args) if not arg.names.isdisjoint(names)]
    if op in (negative, subtract):
        of_args[-1] = _mirrored(of_args[-1])
    common = reduce(Curvature.__and__, of_args)
    if op.is_linear or (op is where and 0 not in varying):
        return common
    if tuple(varying) in op.linear_in:
        factor = sign_of(node.args[1 - varying[0]])
        if common is Curvature.AFFINE or factor in Sign.NONNEGATIVE:
            return common
        return _mirrored(common) if factor in Sign.NONPOSITIVE else Curvature.UNKNOWN
    if op.is_increasing:
        return op.curvature & common
    return op.curvature if varying == [len(of_args) - 1] and common is Curvature.AFFINE else Curvature.UNKNOWN


def _mirrored(curvature: Curvature) -> Curvature:
    return {Curvature.CONVEX: Curvature.CONCAVE, Curvature.CONCAVE: Curvature.CONVEX}.get(curvature, curvature)


def is_concave(roots: Sequence[Expr], names: Collection[str]) -> bool:
    """Whether each root is. A concave function, on the region where concave margins are at least 0, has one peak."""
    return all(Curvature.CONCAVE in curvature for curvature in curvatures(roots, names))


def whole_inputs(x: Expr) -> frozenset[str] | None:
    """The variables such that x is whole where they are, if its form shows that. It can then stay smooth in them."""
    found: dict[Expr, frozenset[str] | None] = {}
    for node in walk([x]):
        of_args = [names for arg in node.args if (names := found[arg]) is not None]
        if node.op is None:
            found[node] = None if node.is_constant and (node.value % 1 > 0).any() else node.names
        elif node.op.singularity is Singularity.STEP:
            found[node] = frozenset()
        elif (node.op.is_linear or node.op.keeps_whole) and len(of_args) == len(node.args):
            found[node] = frozenset().union(*of_args)
        else:
            found[node] = None
    return found[x]
