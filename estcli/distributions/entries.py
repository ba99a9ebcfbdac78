"""A law's entries, and the rows of a batch, as so many problems in one number."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from estcli.distributions.base import Distribution, aligned
from estcli.distributions.factored import is_elementwise, rebuilt
from estcli.formula.arithmetic import equal, where
from estcli.formula.arrays import sum_to
from estcli.formula.expr import Array, Expr, Shape, constant, fresh_variable, walk
from estcli.formula.structure import variables


def _expressions(law: Distribution) -> list[Expr]:
    return [own for x in law.ingredients() for own in (_expressions(x) if isinstance(x, Distribution) else [x])]


def of_rows(law: Distribution, values: Mapping[str, Array], rows: Array) -> dict[str, Array]:
    """The law's variables, in those rows of the batch."""
    symbols = variables(*_expressions(law))
    arrays = {name: np.asarray(values[name]) for name in law.names}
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
