"""Between formulas of one number and lists: a formula at each entry, and each entry as a problem of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from estcli.distributions.base import Distribution, aligned, filled
from estcli.graph.arithmetic import equal, where
from estcli.graph.arrays import part, stack, sum_to
from estcli.graph.expr import Array, Expr, Shape, common_shape, constant, fresh_variable, reshape, walk
from estcli.graph.structure import substitute, variables


def only_pads(node: Expr) -> bool:
    """Whether the node only does what broadcasting would."""
    if node.op is None or node.op.name not in ("reshape", "broadcast"):
        return False
    own = node.args[0].shape
    return node.op.name == "broadcast" or node.shape == (1,) * (len(node.shape) - len(own)) + own


def is_elementwise(f: Expr, symbol: Expr) -> bool:
    """Whether each entry of f is a formula of the symbol and of the same entry of each list."""
    nodes = (node for node in walk([f]) if symbol.name in node.names)
    return all(node.op is None or node.op.partials is not None or only_pads(node) for node in nodes)


def rebuilt(f: Expr, symbol: Expr, y: Expr, others: Mapping[Expr, Expr]) -> Expr:
    """An elementwise f with y for its symbol and some other nodes replaced, whatever their shapes."""
    new = dict(others)
    for node in walk([f]):
        if symbol.name in node.names:
            args = [new.get(arg, arg) for arg in node.args]
            new[node] = y if node.op is None else args[0] if only_pads(node) else node.op(*args)
    return new.get(f, f)


def at_each(f: Expr, symbol: Expr, y: Expr) -> Expr:
    """f, a formula of one number, at each entry of y. The lists in f broadcast against y."""
    if not y.shape:
        return substitute(f, {symbol.name: y})
    if not is_elementwise(f, symbol):
        return _one_by_one(f, symbol, y)
    return filled(rebuilt(f, symbol, y, {}), common_shape(f.shape, y.shape))


def _one_by_one(f: Expr, symbol: Expr, y: Expr) -> Expr:
    """For a formula that passes its number through a list, as sum(w*exp(-rate*y)) does."""
    shape = common_shape(f.shape, y.shape)
    numbers, entries = (reshape(filled(x, shape), (int(np.prod(shape)),)) for x in (y, f))
    own = [(part(entries, i, ()) if f.shape else f, part(numbers, i, ())) for i in range(numbers.size)]
    return reshape(stack([substitute(entry, {symbol.name: number}) for entry, number in own]), shape)


def of_rows(law: Distribution, values: Mapping[str, Array], rows: Array) -> dict[str, Array]:
    """The law's variables, in those rows of the batch."""
    symbols = law.symbols()
    arrays = {name: np.asarray(values[name]) for name in symbols}
    return {name: x[rows] if x.ndim > len(symbols[name].shape) and len(x) > 1 else x for name, x in arrays.items()}


def one_each(
    roots: Sequence[Expr], y: Expr, values: Mapping[str, Array], shape: Shape
) -> tuple[list[Expr], dict[str, Array], int]:
    """Formulas of a scalar y with lists of that shape, as scalar formulas of a batch that runs over (rows, *shape).

    It gives the formulas, their other variables, and the number of rows: 1 if nothing varies between rows.
    """
    symbols = {name: x for name, x in variables(*roots).items() if name != y.name}
    given = {name: np.asarray(values[name]) for name in symbols}
    batched = {name: x for name, x in given.items() if x.ndim > len(symbols[name].shape)}
    rows, size = max(map(len, batched.values()), default=1), int(np.prod(shape))
    if not shape:
        return list(roots), given, rows
    if all(is_elementwise(root, y) for root in roots):
        inputs = [*roots, *(arg for node in walk(roots) if y.name in node.names for arg in node.args)]
        parameters = [x for x in dict.fromkeys(inputs) if y.name not in x.names and (x.shape or x.names)]
        scalars = {x: fresh_variable() for x in parameters}
        arrays = zip(parameters, aligned(parameters, given, shape), strict=True)
        given = {scalars[x].name: np.broadcast_to(array, (rows, *shape)).ravel() for x, array in arrays}
        return [rebuilt(root, y, y, scalars) for root in roots], given, rows
    place = fresh_variable()
    is_own = equal(place, constant(np.arange(size).reshape(shape)))
    given |= {name: np.repeat(x, size * rows // len(x), 0) for name, x in batched.items()}
    given[place.name] = np.tile(np.arange(size, dtype=float), rows)
    return [sum_to(where(is_own, root, 0), ()) if root.shape else root for root in roots], given, rows
