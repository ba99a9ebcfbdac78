"""Reading and rewriting the graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from estcli.graph.arithmetic import GUARDS, add, power, square, subtract
from estcli.graph.arrays import broadcast, gathered_places, rearrange
from estcli.graph.expr import SHAPING, Expr, Operand, Operation, Role, apply, as_expr, reshape, walk


def rewrite(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """Rebuild from the leaves up. `change` sees each node with its new arguments, and must keep its shape."""
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = tuple([new[arg] for arg in node.args])
        new[node] = change(node if node.op is None or args == node.args else apply(node.op, args, node.shape))
    return [new[root] for root in roots]


def replaced(roots: Sequence[Expr], new: Mapping[Expr, Expr]) -> list[Expr]:
    """With other nodes, of the same shapes, in the place of some."""
    done = dict(new)
    for node in walk(roots):
        if node.op is not None and node not in done and any(arg in done for arg in node.args):
            done[node] = apply(node.op, tuple(done.get(arg, arg) for arg in node.args), node.shape)
    return [done.get(root, root) for root in roots]


def substitute(x: Expr, values: Mapping[str, Operand]) -> Expr:
    """Put numbers or expressions, of the same shapes, in the place of variables."""
    if x.names.isdisjoint(values):
        return x
    return rewrite([x], lambda node: as_expr(values[node.name]) if node.name in values else node)[0]


def estimated(x: Expr) -> Expr:
    """With each operation's cheaper estimate in its place."""
    return rewrite([x], lambda node: node.op.estimate(*node.args) if node.op and node.op.estimate else node)[0]


def substitute_once(x: Expr, values: Mapping[str, Expr], done: dict[Expr, Expr]) -> Expr:
    """The same, where `done` has and gains what nodes become. So the nodes that several formulas share stay shared."""
    for node in walk([x]):
        if node in done:
            continue
        if node.names.isdisjoint(values):
            done[node] = node
        elif node.op is None:
            done[node] = values[node.name]
        else:
            done[node] = apply(node.op, tuple(done[arg] for arg in node.args), node.shape)
    return done[x]


def variables(*roots: Expr) -> dict[str, Expr]:
    return {node.name: node for node in walk(roots) if node.name}


def has_integral(x: Expr) -> bool:
    """Whether evaluating it takes a quadrature at each point."""
    return any(node.role in (Role.INTEGRAL, Role.INTEGRAL_OF_LISTS) for node in walk([x]))


def is_same(a: Expr, b: Expr, depth: int = 40) -> bool:
    """Whether two formulas are written alike."""
    if a is b or a.shape != b.shape:
        return a is b
    if a.op is None or b.op is None:
        return a.op is b.op and a.name == b.name and (a.value is None or bool((a.value == b.value).all()))
    if a.role is b.role is Role.GATHER:  # each index has an operation of its own
        is_alike = np.array_equal(np.asarray(gathered_places(a)), np.asarray(gathered_places(b)))
    else:
        is_alike = a.op is b.op
    return is_alike and depth > 0 and all(is_same(x, y, depth - 1) for x, y in zip(a.args, b.args, strict=False))


def degree(x: Expr, names: Collection[str]) -> float:
    """The degree of x as a polynomial in these variables, as far as its form shows: 1 if affine, inf if it is none."""
    return degrees([x], names)[x]


def degrees(roots: Sequence[Expr], names: Collection[str]) -> dict[Expr, float]:
    """That of every node under the roots."""
    found: dict[Expr, float] = {}
    for node in walk(roots):
        of_args = [found[arg] for arg in node.args]
        if node.op is None or not any(of_args):
            found[node] = float(node.name in names)
        else:
            found[node] = max(of_args) if node.op.is_linear else _degree_from(node, node.op, of_args)
    return found


def _degree_from(node: Expr, op: Operation, of_args: list[float]) -> float:
    if op is square:
        return 2 * of_args[0]
    if op is power and node.args[1].is_constant:
        exponent = node.args[1].value
        return of_args[0] * float(np.max(exponent)) if np.all((exponent % 1 == 0) & (exponent >= 0)) else np.inf
    linear = {i for places in op.linear_in for i in places}
    if any(of_arg and i not in linear for i, of_arg in enumerate(of_args)):
        return np.inf
    return sum(max(of_args[i] for i in places) for places in op.linear_in)


def split_guards(log_value: Expr) -> tuple[Expr, list[Expr]]:
    """A sum of guarded terms, as the bare sum and the margins that must all be at least 0."""
    bare: dict[Expr, Expr] = {}
    spine = {log_value}
    margins: list[Expr] = []
    nodes = walk([log_value])
    for node in reversed(nodes):
        if node in spine and (node.op in (add, subtract, *GUARDS) or node.role in (Role.SUM, *SHAPING)):
            spine.update(node.args if node.op is add else node.args[:1])
            margins += node.args[1:] if node.op in GUARDS else []
    for node in nodes:
        if node in spine and node.op is not None:
            args = tuple([bare.get(arg, arg) for arg in node.args])
            if node.op in GUARDS:
                args = args[0], as_expr(np.ones(node.shape))
            bare[node] = node if args == node.args else apply(node.op, args, node.shape)
    return bare.get(log_value, log_value), margins


def pick(x: Expr, rows: np.ndarray) -> Expr:
    """x[rows] for a mask of x's shape, with the choice pushed below elementwise operations, so that only those run."""
    picked: dict[Expr, Expr] = {}

    def below(node: Expr) -> Expr:
        if node not in picked:
            if node.size == 1:
                picked[node] = reshape(node, ())
            elif node.op is not None and node.op.partials is not None:
                picked[node] = node.op(*map(below, node.args))
            else:
                picked[node] = rearrange(node, lambda whole: np.broadcast_to(whole, rows.shape)[rows])
        return picked[node]

    return broadcast(below(x), (int(rows.sum()),))


def entry(x: Expr, index: int) -> Expr:
    """One of x's flattened entries, made of only what that one needs."""
    found: dict[tuple[Expr, int], Expr] = {}

    def below(node: Expr, place: int) -> Expr:
        if (node, place) not in found:
            found[node, place] = _entry_from(node, place, below)
        return found[node, place]

    return below(x, index)


def _entry_from(node: Expr, place: int, below: Callable[[Expr, int], Expr]) -> Expr:
    if not node.shape:
        return node
    if node.op is not None and node.op.partials is not None:
        places = (np.broadcast_to(np.arange(arg.size).reshape(arg.shape), node.shape).flat[place] for arg in node.args)
        return node.op(*map(below, node.args, map(int, places)))
    if node.op is None or not node.op.moves_entries:
        return rearrange(node, lambda whole: whole.flat[place])
    # These only move entries, so moving the entries' numbers shows where this one came from.
    starts = np.cumsum([0, *(arg.size for arg in node.args)])
    numbers = (start + np.arange(arg.size).reshape(arg.shape) for start, arg in zip(starts, node.args, strict=False))
    number = node.op.value(*numbers).flat[place]
    source = np.searchsorted(starts, number, "right") - 1
    return below(node.args[source], number - starts[source])
