"""Sufficient statistics of data that are left as variables: sums over draws, with the data taken apart from the rest.

A batch of data sets then costs one pass over each, however many values of the unknowns are tried. Each identity
measures from the data's own mean, so that no large terms cancel.
"""

from __future__ import annotations

from collections.abc import Collection

from estcli.graph.arithmetic import add, chain, divide, log, multiply, square, subtract
from estcli.graph.arrays import broadcast, is_total, sum_to
from estcli.graph.expr import Expr, Role, constant, reshape, walk
from estcli.graph.special.deviance import log_gamma_density, peak_and_fall
from estcli.graph.structure import rewrite


def with_statistics(log_value: Expr, data: Collection[str]) -> Expr:
    """An equal formula, in which sums over these variables' draws use the other variables only once."""

    def separated(node: Expr) -> Expr:
        total = _separated(node.args[0], data) if is_total(node) and not node.names.issubset(data) else None
        return node if total is None else reshape(total, node.shape)

    return rewrite([log_value], separated)[0]


def without_constants(log_value: Expr, data: Collection[str]) -> tuple[Expr, Expr]:
    """The terms of a sum that use more than the data, and those that don't, which no search needs to work out again."""
    parts: dict[Expr, tuple[Expr, Expr]] = {}
    for node in (node for node in walk([log_value]) if node.size == 1):
        if node.names.issubset(data):
            parts[node] = constant(0), reshape(node, ())
        elif node.role is Role.RESHAPE:
            parts[node] = parts[node.args[0]]
        elif node.op is not None and node.op in (add, subtract):
            varying, fixed = zip(*(parts[arg] for arg in node.args), strict=True)
            parts[node] = node.op(*varying), node.op(*fixed)
        else:
            parts[node] = reshape(node, ()), constant(0)
    return parts[log_value]


def _separated(terms: Expr, data: Collection[str]) -> Expr | None:
    def parted(node: Expr) -> tuple[Expr, Expr] | None:
        """Its arguments, if they are a list of data and a single number."""
        draws, other = node.args
        return (draws, reshape(other, ())) if draws.names.issubset(data) and other.size == 1 else None

    count = terms.size
    if terms.op is square and terms.args[0].op is subtract:
        y, centre = terms.args[0].args
        if y.names.issubset(data) and centre.size < y.size == count:
            repeats = count // centre.size
            mean = sum_to(y, centre.shape) / repeats
            return repeats * sum_to(square(mean - centre), ()) + sum_to(square(y - mean), ())
    if terms.op is not log_gamma_density:
        return None
    if found := parted(terms):  # counts: their total has a law of the same kind, which leaves the data's share fixed
        shapes, x = found
        pooled = sum_to(shapes - 1, ()) + 1
        rest = sum_to(log_gamma_density(shapes, pooled / count), ()) - log_gamma_density(pooled, pooled)
        return log_gamma_density(pooled, count * x) + rest
    shape, scaled = terms.args
    if shape.names and shape.names.issubset(data) and shape.op is add and shape.args[1].equals(1):
        peak, fall = peak_and_fall(shape, scaled)  # counts with means of their own
        return sum_to(broadcast(peak, terms.shape), ()) - sum_to(fall, ())
    if shape.size == 1 and scaled.op is not None and scaled.op in (multiply, divide) and (found := parted(scaled)):
        y, scale = found
        mean, shape = sum_to(y, ()) / count, reshape(shape, ())
        return count * log_gamma_density(shape, scaled.op(mean, scale)) + chain(shape - 1, sum_to(log(y / mean), ()))
    return None
