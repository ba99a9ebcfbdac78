"""The places where a formula may do something sudden, each as the zeros of a simpler formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from estcli.graph.analysis.signs import is_nonnegative, sign_of
from estcli.graph.arithmetic import add, maximum, subtract, where
from estcli.graph.expr import Expr, Role, Sign, Singularity, walk
from estcli.graph.structure import degrees

JUMPS = frozenset((Singularity.STEP, Singularity.JUMP))
PIECEWISE = JUMPS | {Singularity.KINK}  # where one formula gives way to another
NOT_SMOOTH = PIECEWISE | {Singularity.POLE}
EVERY_KIND = frozenset(Singularity)


class Breakpoint(NamedTuple):
    """Where any entry of `zero` is 0, the node `source` has a singularity of this kind."""

    zero: Expr
    kind: Singularity
    source: Expr


def singularity(node: Expr) -> Singularity | None:
    """That of the node's own operation, if it has breaks."""
    return node.op.singularity if node.op is not None and node.op.breaks else None


def singular_nodes(roots: Sequence[Expr], names: Collection[str], kinds: Collection[Singularity]) -> list[Expr]:
    """The nodes under the roots that use a named variable, and whose operation has a singularity of these kinds."""
    return [node for node in walk(roots) if singularity(node) in kinds and not node.names.isdisjoint(names)]


def is_periodic(roots: Sequence[Expr], names: Collection[str]) -> bool:
    """Whether a named variable passes through an operation that repeats without end."""
    return any(node.op and node.op.is_periodic and not node.names.isdisjoint(names) for node in walk(roots))


def breakpoints(
    roots: Sequence[Expr],
    names: Collection[str],
    kinds: Collection[Singularity] = NOT_SMOOTH,
    known: Callable[[str], Sign] | None = None,
) -> list[Breakpoint]:
    """Those that move with the named variables. `known` gives the sign of a variable, which may rule one out."""
    found = []
    for node in walk(roots):
        if node.op is None or node.names.isdisjoint(names):
            continue
        for zeros, kind in ((node.op.breaks, node.op.singularity), (node.op.turns, Singularity.TURN)):
            for zero in zeros(*node.args) if zeros and kind in kinds else ():
                found += [Breakpoint(factor, kind, node) for factor in vanishing_factors(zero, names, known)]
    return found


def narrow_peaks(roots: Sequence[Expr], names: Collection[str]) -> list[Breakpoint]:
    """Where a formula may hide a bump between a rule's nodes, as exp(-(x / w)^2) does. A polynomial hides none."""
    found = degrees(roots, names)
    return breakpoints([root for root in roots if found[root] == math.inf], names, {Singularity.TURN})


def vanishing_factors(x: Expr, names: Collection[str], known: Callable[[str], Sign] | None = None) -> list[Expr]:
    """Simpler formulas of the named variables, of which one is 0 wherever x is: y - m, for (y - m)^2 / s."""
    if x.names.isdisjoint(names) or _never_vanishes(x, names, known):
        return []
    if x.op is None or not x.op.zero_with:
        return [x]
    return [factor for i in x.op.zero_with for factor in vanishing_factors(x.args[i], names, known)]


def vanishing_together(x: Expr, names: Collection[str]) -> list[Expr]:
    """Formulas that are all 0 where x is: a and b, for a^2 + |b|."""
    factors = vanishing_factors(x, names)
    x = factors[0] if len(factors) == 1 else x
    if x.op is None or not (x.op in (add, maximum) or x.role is Role.SUM) or not all(map(is_nonnegative, x.args)):
        return [x]
    return [condition for arg in x.args for condition in vanishing_together(arg, names)]


def _never_vanishes(x: Expr, names: Collection[str], known: Callable[[str], Sign] | None) -> bool:
    """Or changes sign only where a choice does, which is a breakpoint of its own."""
    if x.op is subtract and any(arg.equals(math.inf) or arg.equals(-math.inf) for arg in x.args):
        return True
    if x.op is where and all(arg.names.isdisjoint(names) for arg in x.args[1:]):
        return True
    return sign_of(x, known) in (Sign.POSITIVE, Sign.NEGATIVE)
