"""Derivatives as expressions, by reverse accumulation. They can be evaluated, bounded and differentiated again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.arithmetic import GUARDS, absolute, chain, negative, where
from estcli.graph.arrays import broadcast, sum_to
from estcli.graph.expr import Expr, Role, as_expr, common_shape, constant, fresh_variable, walk
from estcli.graph.structure import substitute
from estcli.numerics.precision import EPSILON


def _cotangents(f: Expr, names: frozenset[str], seed: Expr) -> dict[Expr, Expr]:
    """d(seed . f)/d(node), for each node that uses one of the names."""
    found = {f: seed}
    for node in reversed(walk([f])):
        if node not in found or node.op is None:
            continue
        cotangent = found[node]
        partials = node.op.partials(node, *node.args) if node.op.partials else None
        if partials and cotangent.role is Role.BROADCAST:
            cotangent = cotangent.args[0]  # the product broadcasts it again, at no cost
        for i, arg in enumerate(node.args):
            if names.isdisjoint(arg.names):
                continue
            if partials is None:
                assert node.op.pullback is not None
                if (share := node.op.pullback(node, cotangent, i)) is None:
                    continue
            elif (partial := partials[i]) is not None:
                share = sum_to(broadcast(chain(cotangent, as_expr(partial)), node.shape), arg.shape)
            else:
                continue
            found[arg] = found[arg] + share if arg in found else share
    return found


def gradient(f: Expr, variables: Sequence[Expr], seed: Expr | None = None) -> list[Expr]:
    """The derivative of sum(seed * f) in each variable, in that variable's shape."""
    seed = constant(np.ones(f.shape)) if seed is None else seed
    totals = {x.name: constant(np.zeros(x.shape)) for x in variables}
    for node, cotangent in _cotangents(f, frozenset(totals), seed).items():
        if node.name in totals:
            totals[node.name] += cotangent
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
            bound += (1 + node.op.accuracy / EPSILON) * sum_to(absolute(chain(cotangent, node)), ())
    return EPSILON * bound
