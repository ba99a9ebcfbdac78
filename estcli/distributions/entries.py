"""Between formulas of one number and lists: a formula at each entry, and each entry as a problem of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from estcli.graph.analysis.entrywise import is_elementwise, rebuilt
from estcli.graph.arithmetic import equal, where
from estcli.graph.arrays import filled, part, stack, sum_to
from estcli.graph.expr import Array, Expr, Shape, common_shape, constant, fresh_variable, reshape, walk
from estcli.graph.program import Program
from estcli.graph.structure import substitute, variables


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
    pairs = [(part(entries, i, ()) if f.shape else f, part(numbers, i, ())) for i in range(numbers.size)]
    return reshape(stack([substitute(entry, {symbol.name: number}) for entry, number in pairs]), shape)


def aligned(parameters: Sequence[Expr], values: Mapping[str, Array], shape: Shape) -> list[Array]:
    """The parameters' values, each of which broadcasts against (count, *shape)."""
    padded = [reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape) for x in parameters]
    return [x.value if x.is_constant else Program(x)(values)[0] for x in padded]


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
    is_chosen = equal(place, constant(np.arange(size).reshape(shape)))
    given |= {name: np.repeat(x, size * rows // len(x), 0) for name, x in batched.items()}
    given[place.name] = np.tile(np.arange(size, dtype=float), rows)
    return [sum_to(where(is_chosen, root, 0), ()) if root.shape else root for root in roots], given, rows
