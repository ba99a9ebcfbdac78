"""Long sums over the rows of data, cut down to a sample or taken a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from estcli.graph.arithmetic import GUARDS, chain
from estcli.graph.arrays import broadcast, gathered_places, is_total, rearrange, sum_to
from estcli.graph.expr import Expr, Role, apply, constant, fresh_variable, reshape, walk
from estcli.graph.matrices import matmul
from estcli.graph.structure import degree, estimated, replaced, rewrite, substitute
from estcli.numerics.jitter import fixed_uniforms

SHORTEST_PADDED = 32


class _Entangled(Exception):
    """A row's term can't be had without the other rows."""


def sample_rows(x: Expr, count: int) -> Expr:
    """The same `count` rows, spread evenly at random, of any expression that has over twice as many."""
    if not x.shape or x.shape[0] <= 2 * count:
        return x
    edges = np.linspace(0, x.shape[0], count + 1).astype(int)
    rows = edges[:-1] + (fixed_uniforms(count) * np.diff(edges)).astype(int)
    return _cut(x, count, lambda whole: _picked(whole, rows))


def _picked(x: Expr, rows: np.ndarray) -> Expr:
    """x[rows]. A look-up such as effects[group] is made for those rows only."""
    places = gathered_places(x)
    if places is None:
        return rearrange(x, lambda entries: entries[rows])
    return rearrange(x.args[0], lambda entries: entries[places[rows]])


def sampled(f: Expr, count: int) -> Expr:
    """An estimate of f from `count` rows of each long sum, or from the operations' own estimates."""
    f = estimated(f)
    outer, sums = _long_sums(f, 2 * count)
    estimates = {
        name: node.args[0].shape[0] / count * sum_to(sample_rows(node.args[0], count), node.shape)
        for name, node in sums.items()
    }
    return substitute(outer, estimates)


def padded(f: Expr) -> Expr:
    """The same f, with each sum over rows of data lengthened to a power of two by copies of a row with no weight.

    Data sets of different sizes then give one form.
    """
    longer = {}
    for node in walk([f]):
        if is_total(node) and (rows := node.args[0].shape[0]) > 1:
            length = max(SHORTEST_PADDED, 1 << (rows - 1).bit_length())
            with suppress(_Entangled):
                body = _cut(node.args[0], length, partial(_lengthened, length=length))
                weights = (np.arange(length) < rows).reshape(-1, *[1] * (len(body.shape) - 1))
                is_guard = body.op in GUARDS and body.args[0].equals(0)  # which a copy doesn't change
                longer[node] = sum_to(body if is_guard else chain(weights, body), node.shape)
    return replaced([f], longer)[0]


def _lengthened(column: Expr, length: int) -> Expr:
    if not column.is_constant:
        raise _Entangled
    return constant(column.value.take(np.arange(length), 0, mode="clip"))


def in_blocks(f: Expr, rows: int) -> tuple[Expr, list[dict[str, np.ndarray]]]:
    """An expression with about `rows` rows of data as variables, and blocks of values over which its mean is f."""
    outer, sums = _long_sums(f, 2 * rows)
    if not sums:
        return f, [{}]
    count = math.ceil(max(node.args[0].shape[0] for node in sums.values()) / rows)
    blocks: list[dict[str, np.ndarray]] = [{} for _ in range(count)]
    try:
        return substitute(outer, {name: _sum_in_blocks(node, blocks) for name, node in sums.items()}), blocks
    except _Entangled:
        return f, [{}]


def _sum_in_blocks(node: Expr, blocks: list[dict[str, np.ndarray]]) -> Expr:
    """Blocks of one length tile the rows. The last slide back to fit, and give no weight to rows seen twice."""
    body = node.args[0]
    length = math.ceil(body.shape[0] / len(blocks))
    starts = np.minimum(np.arange(len(blocks)) * length, body.shape[0] - length)

    def column(whole: Expr) -> Expr:
        if not whole.is_constant:
            raise _Entangled
        symbol = fresh_variable((length, *whole.shape[1:]))
        for block, start in zip(blocks, starts, strict=True):
            block[symbol.name] = whole.value[start : start + length]
        return symbol

    weight = fresh_variable((length,) + (1,) * (len(body.shape) - 1))
    weights = np.repeat([0.0, len(blocks)], length).reshape(-1, *weight.shape[1:])
    for i, (block, start) in enumerate(zip(blocks, starts, strict=True)):
        repeated = min(i * length - start, length)
        block[weight.name] = weights[length - repeated : 2 * length - repeated]
    return sum_to(chain(weight, _cut(body, length, column)), node.shape)


def _long_sums(f: Expr, least: int) -> tuple[Expr, dict[str, Expr]]:
    """f with a variable in the place of each sum of over `least` rows, provided that it is affine in them."""
    sums: dict[str, Expr] = {}

    def symbol_for(node: Expr) -> Expr:
        if not is_total(node) or node.args[0].shape[0] <= least:
            return node
        symbol = fresh_variable(node.shape)
        sums[symbol.name] = node
        return symbol

    if all(node.size <= least for node in walk([f])):
        return f, {}
    outer = rewrite([f], symbol_for)[0]
    is_nested = any(not node.names.isdisjoint(sums) for node in sums.values())
    return (f, {}) if is_nested or degree(outer, sums) > 1 else (outer, sums)


def _cut(x: Expr, count: int, leaf: Callable[[Expr], Expr]) -> Expr:
    """`count` rows of x. The choice is pushed below every operation that works row by row, and `leaf` makes it."""
    done: dict[Expr, Expr] = {}

    def below(node: Expr) -> Expr:
        if node not in done:
            done[node] = rebuilt(node, (count, *node.shape[1:]))
        return done[node]

    def has_rows(arg: Expr, rank: int) -> bool:
        return len(arg.shape) == rank and arg.shape[0] == x.shape[0]

    def rebuilt(node: Expr, shape: tuple[int, ...]) -> Expr:
        if node.role is Role.BROADCAST or (node.op is not None and node.op.partials is not None):
            args = [below(arg) if has_rows(arg, len(shape)) else arg for arg in node.args]
            return broadcast(args[0] if node.op is None or node.role is Role.BROADCAST else node.op(*args), shape)
        if node.op is not None and node.role is Role.PAIRING and len(node.args[0].shape) > (len(node.args) == 1):
            return apply(node.op, tuple(map(below, node.args)), shape)
        if node.role in (Role.RESHAPE, Role.SUM, Role.MATMUL) and node.args[0].shape[:1] == x.shape[:1]:
            first = below(node.args[0])
            if node.role is Role.MATMUL:
                return matmul(first, node.args[1])
            return reshape(first, shape) if node.role is Role.RESHAPE else sum_to(first, shape)
        return leaf(node)

    return below(x)
