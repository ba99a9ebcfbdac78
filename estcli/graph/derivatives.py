"""Derivatives as expressions, by reverse accumulation. They can be evaluated, bounded and differentiated again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arithmetic import GUARDS, absolute, chain, divide, multiply, negative, where
from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.expr import Expr, Operand, Role, as_expr, common_shape, constant, first_equals, fresh_variable
from estcli.graph.structure import substitute
from estcli.numerics.precision import EPSILON

ONE = constant(1)
EXACT_FACTORS = frozenset([-2, -1, -0.5, 0.5, 1, 2])
LARGEST_FACTOR = 8  # that is carried along, and its inverse the least: more could move an overflow


class _Scaled(NamedTuple):
    """factor * x, where the factor is a signed power of 2. Set aside, it costs no pass over an array and no digit."""

    factor: float
    x: Expr

    def plus(self, other: _Scaled) -> _Scaled:
        if abs(self.factor) == abs(other.factor):
            return _Scaled(self.factor, self.x + other.x if self.factor == other.factor else self.x - other.x)
        return _Scaled(1.0, self.whole + other.whole)

    @property
    def whole(self) -> Expr:
        return self.x if self.factor == 1 else self.factor * self.x


def _scaled(x: Operand) -> _Scaled:
    """A factor of an elementwise product, which will broadcast it again at no cost."""
    x = as_expr(x)
    if x.is_constant:
        if x.size and x.shape and not any(x.value.strides):
            x = constant(x.value.flat[0])
        return _Scaled(float(x.value), ONE) if not x.shape and x.value in EXACT_FACTORS else _Scaled(1.0, x)
    if x.role is Role.BROADCAST:
        return _Scaled(1.0, x.args[0])
    if x.op is negative:
        return _Scaled(-1.0, x.args[0])
    if x.op is divide and x.args[0].op is negative:
        return _Scaled(-1.0, x.args[0].args[0] / x.args[1])
    if x.op is multiply and x.args[0].is_constant and not x.args[0].shape and x.args[0].value in EXACT_FACTORS:
        return _Scaled(float(x.args[0].value), x.args[1])
    return _Scaled(1.0, x)


def _cotangents(f: Expr, names: frozenset[str], seed: Expr) -> dict[Expr, _Scaled]:
    """d(seed . f)/d(node), for each node that uses one of the names. Nodes that are written alike count as one."""
    first = first_equals([f])
    found = {f: _Scaled(1.0, seed)}
    for node in reversed(first):
        if node not in found or node.op is None:
            continue
        factor, cotangent = found[node]
        if not 1 / LARGEST_FACTOR <= abs(factor) <= LARGEST_FACTOR:
            factor, cotangent = 1.0, found[node].whole
        partials = node.op.partials(node, *node.args) if node.op.partials else None
        if partials:
            own, cotangent = _scaled(cotangent)
            factor *= own
        for i, arg in enumerate(map(first.__getitem__, node.args)):
            if names.isdisjoint(arg.names):
                continue
            if partials is None:
                assert node.op.pullback is not None
                if (pulled := node.op.pullback(node, cotangent, i)) is None:
                    continue
                share = _Scaled(factor, pulled)
            elif (partial := partials[i]) is not None:
                own, slope = _scaled(partial)
                share = _Scaled(factor * own, sum_to(broadcast(chain(cotangent, slope), node.shape), arg.shape))
            else:
                continue
            found[arg] = found[arg].plus(share) if arg in found else share
    return found


def gradient(f: Expr, variables: Sequence[Expr], seed: Expr | None = None) -> list[Expr]:
    """The derivative of sum(seed * f) in each variable, in that variable's shape."""
    seed = constant(np.ones(f.shape)) if seed is None else seed
    totals = {x.name: constant(np.zeros(x.shape)) for x in variables}
    for node, cotangent in _cotangents(f, frozenset(totals), seed).items():
        if node.name in totals:
            totals[node.name] += cotangent.whole
    return [totals[x.name] for x in variables]


def directional(f: Expr, variables: Sequence[Expr], directions: Sequence[Expr]) -> Expr:
    """The change of f, in its own shape, as each variable moves in its direction.

    The gradient of u . f is linear in u, so its own gradient in u transposes it. With the directions as variables,
    a batch of them gives a Jacobian or, of a gradient, a Hessian.
    """
    u = fresh_variable(f.shape)
    along = constant(0)
    for slope, direction in zip(gradient(f, variables, u), directions, strict=True):
        along += sum_to(chain(slope, broadcast(direction, common_shape(slope.shape, direction.shape))), ())
    # An operation that is linear in u without showing it, such as a mean over a rule's nodes, still asks for a value.
    return substitute(gradient(along, [u])[0], {u.name: np.zeros(u.shape)})


def derivative(f: Expr, x: Expr) -> Expr:
    """df/dx for a scalar x, in f's shape."""
    return directional(f, [x], [constant(1)]) if f.shape else gradient(f, [x])[0]


def rounding(f: Expr) -> Expr:
    """A first-order bound on the rounding error in evaluating a scalar f: eps times the sum of |node df/dnode|."""
    bound = constant(0)
    for node, cotangent in _cotangents(f, f.names, constant(1)).items():
        if node.op is not None and not node.op.moves_entries and node.op not in (negative, where, *GUARDS):
            bound += (1 + node.op.accuracy / EPSILON) * sum_to(absolute(chain(cotangent.whole, node)), ())
    return EPSILON * bound
