"""Summing over draws, with whatever the data alone decide worked out once.

The sum is pushed down the graph as far as it goes, so that a million draws may leave a few centred statistics.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.graph.arithmetic import (
    GUARDS,
    absolute,
    add,
    chain,
    divide,
    log,
    multiply,
    negative,
    square,
    subtract,
    where,
)
from estcli.graph.arrays import broadcast, is_total, order_statistic, sum_to
from estcli.graph.expr import Array, Expr, Operation, Role, Shape, constant, reshape, walk
from estcli.graph.special.deviance import deviance, deviance_of_log, log_gamma_density
from estcli.graph.special.distances import total_distance
from estcli.graph.structure import rewrite
from estcli.numerics.ordering import distinct

VERY_MANY = 5000  # from here on, sorting the draws once beats a pass over them for each value
MANY = 64  # with fewer draws than this, splitting or merging them saves nothing


class Draws:
    """The places that a sum runs over, each with a positive weight."""

    def __init__(self, shape: Shape, weights: np.ndarray | None = None) -> None:
        self.shape, self.weights = shape, weights
        self.count = float(np.prod(shape) if weights is None else np.broadcast_to(weights, shape).sum())
        self._totals: dict[Expr, Expr] = {}

    def weighted(self, values: Array) -> Array:
        return np.broadcast_to(values if self.weights is None else values * self.weights, self.shape)

    def sum(self, values: Array) -> Array:
        return self.weighted(values).sum() if np.ndim(values) else self.count * values

    def total(self, x: Expr) -> Expr:
        if x not in self._totals:
            self._totals[x] = self._pushed(x)
        return self._totals[x]

    def plain_total(self, x: Expr) -> Expr:
        return sum_to(broadcast(x if self.weights is None else x * self.weights, self.shape), ())

    def _pushed(self, x: Expr) -> Expr:
        if x.size == 1:
            return self.count * scalar(x)
        rule = RULES.get(x.role or x.op)
        pushed = rule(x, self) if rule else None
        pushed = _of_repeats(x, self) if pushed is None else pushed
        return self.plain_total(x) if pushed is None else pushed


def total(x: Expr, weights: np.ndarray | None = None) -> Expr:
    """sum(weights * x)."""
    return Draws(x.shape if weights is None else weights.shape, weights).total(x)


def with_sorted_distances(f: Expr) -> Expr:
    """f with each long sum of abs(data - x) as one node. Only methods that find kinks by `breaks` can use that."""

    def change(node: Expr) -> Expr:
        if not is_total(node) or (terms := node.args[0]).size < VERY_MANY:
            return node
        shape = terms.shape
        weights: Array = 1.0
        if terms.op is multiply and terms.args[1].is_constant:
            terms, weights = terms.args[0], terms.args[1].value
        if terms.op is not absolute or np.any(weights < 0):
            return node
        (base,), factor = terms.args, constant(1)
        if (op := base.op) is not None and op in (divide, multiply) and base.args[1].size == 1:
            base, factor = base.args[0], op(1, absolute(scalar(base.args[1])))
        if not (line := _affine(base)) or np.ndim(line[1]) or abs(line[1]) != 1:
            return node
        data, weights = (np.broadcast_to(x, shape).ravel() for x in (-line[1] * line[0], weights))
        return reshape(total_distance(data, weights, line[2]) * factor, node.shape)

    return rewrite([f], change)[0]


def scalar(x: Expr) -> Expr:
    return reshape(x, ())


def _scaled(x: Expr, depth: int = 6) -> tuple[Array, Expr] | None:
    """(data, s) with x = data * s, where s is the same for every draw."""
    if x.is_constant:
        return x.value, constant(1)
    if x.size == 1:
        return np.float64(1), scalar(x)
    if x.op not in (multiply, divide, square) or not depth:
        return None
    parts = [part for arg in x.args if (part := _scaled(arg, depth - 1))]
    if len(parts) < len(x.args):
        return None
    data = parts[0][0] if x.args[-1].size == 1 and not x.args[-1].is_constant else x.op.value(*(d for d, _ in parts))
    return data, x.op(*(s for _, s in parts))


def _affine(x: Expr) -> tuple[Array, Array, Expr] | None:
    """(offset, slope, s) with x = offset + slope * s."""
    if x.op not in (add, subtract) or x.size == 1 or not any(arg.is_constant for arg in x.args):
        return (np.float64(0), *product) if (product := _scaled(x)) else None
    (a, b), sign = x.args, 1 if x.op is add else -1
    if not (product := _scaled(b if a.is_constant else a)):
        return None
    return (a.value, sign * product[0], product[1]) if a.is_constant else (sign * b.value, *product)


def _of_linear(x: Expr, draws: Draws) -> Expr:
    assert x.op is not None
    return x.op(*map(draws.total, x.args))


def _of_product(x: Expr, draws: Draws) -> Expr | None:
    assert x.op is not None
    a, b = x.args
    if b.size == 1:
        return x.op(draws.total(a), scalar(b))
    if a.size == 1 and x.op is not divide:
        return x.op(scalar(a), draws.total(b))
    data, other = (a, b) if a.is_constant else (b, a)
    if data.is_constant and other.size < x.size and x.op is not divide:
        return sum_to(x.op(sum_to(constant(draws.weighted(data.value)), other.shape), other), ())
    return None


def _of_log(x: Expr, draws: Draws) -> Expr | None:
    product = _scaled(x.args[0])
    return draws.count * log(product[1]) + draws.sum(np.log(product[0])) if product and (product[0] > 0).all() else None


def _of_square(x: Expr, draws: Draws) -> Expr | None:
    """A sum of squares, about its least."""
    (base,), weights, factor = x.args, np.float64(1), constant(1)
    if base.op in (divide, multiply) and (product := _scaled(base.args[1])):
        if np.ndim(product[0]) == 0 and base.args[1].size == 1:
            return base.op(draws.total(square(base.args[0])), square(scalar(base.args[1])))
        weights, factor, base = base.op.value(1, product[0]), base.op(1, product[1]), base.args[0]
    if not (line := _affine(base)):
        return None
    offset, slope, s = line
    norm = draws.sum((weights * slope) ** 2)
    pull = weights**2 * slope / norm
    centre = -draws.sum(pull * offset)
    # The centre is rounded to the data's magnitude, and the correction restores what that loses.
    residuals = offset + slope * centre
    correction = draws.sum(pull * residuals)
    spread = draws.sum((weights * (residuals - slope * correction)) ** 2)
    return (norm * square(s - centre + correction) + spread) * square(factor) if np.isfinite(spread) else None


def _of_deviance(x: Expr, draws: Draws) -> Expr | None:
    """The deviance of the totals, plus that of the draws about their best common scale."""
    k, product = x.args[0], _scaled(x.args[1])
    if not (k.is_constant and product and (product[0] >= 0).all() and (exposure := draws.sum(product[0])) > 0):
        return None
    events = draws.sum(k.value)
    return deviance(events, exposure * product[1]) + draws.sum(
        deviance.value(k.value, product[0] * (events / exposure))
    )


def _of_deviance_of_log(x: Expr, draws: Draws) -> Expr | None:
    k, line = x.args[0], _affine(x.args[1])
    if not (k.is_constant and line and np.ndim(line[1]) == 0 and np.isfinite(most := line[0].max())):
        return None
    events, log_exposure = draws.sum(k.value), most + np.log(draws.sum(np.exp(line[0] - most)))
    spread = draws.sum(deviance.value(k.value, events * np.exp(line[0] - log_exposure)))
    return deviance_of_log(events, line[1] * line[2] + log_exposure) + spread if np.isfinite(spread) else None


def _of_gamma_density(x: Expr, draws: Draws) -> Expr | None:
    """The density at the mean, less the shape's share of the gap between the arithmetic and geometric means."""
    shape, product = x.args[0], _scaled(x.args[1])
    if not (
        shape.size == 1 and product and (product[0] >= 0).all() and (mean := draws.sum(product[0]) / draws.count) > 0
    ):
        return None
    gap = draws.sum(deviance.value(mean, product[0])) / mean
    return draws.count * log_gamma_density(scalar(shape), mean * product[1]) - chain(scalar(shape) - 1, gap)


def _of_rows(x: Expr, draws: Draws) -> Expr | None:
    """A sum along each draw's own list joins the sum over draws."""
    (summed,) = x.args
    if summed.role is not Role.SUM or summed.args[0].shape[:-1] != x.shape:
        return None
    (inner,) = summed.args
    weights = None if draws.weights is None else draws.weights[..., None]
    return Draws(draws.shape + inner.shape[-1:], weights).total(inner) if summed.shape[-1] == 1 else None


def _columns(x: Expr, draws: Draws) -> dict[Expr, Array] | None:
    """Each constant in x, as a flat list over the draws, if x works on them entry by entry and on nothing else."""
    found, stack, seen = {}, [x], set()
    while stack:
        node = stack.pop()
        if node.size == 1 or node in seen:
            continue
        seen.add(node)
        if node.is_constant:
            found[node] = np.broadcast_to(node.value, draws.shape).ravel()
        elif node.op is None or (node.op.partials is None and node.role is not Role.BROADCAST):
            return None
        stack += node.args
    return found


def _at_rows(x: Expr, columns: dict[Expr, Array], rows: Array) -> Expr:
    new: dict[Expr, Expr] = {}
    for node in walk([x]):
        if node.size == 1:
            new[node] = scalar(node)
        elif node in columns:
            new[node] = constant(columns[node][rows])
        elif node.op is not None and all(arg in new for arg in node.args):
            args = [new[arg] for arg in node.args]
            if node.op.partials is not None or node.role is Role.BROADCAST:
                new[node] = node.op(*args) if node.op.partials else args[0]
    return new[x]


def _of_choice(x: Expr, draws: Draws) -> Expr | None:
    """Where the data choose the branch, as in censoring, each branch is summed over its own draws."""
    if not x.args[0].is_constant or (columns := _columns(x, draws)) is None:
        return None
    is_first, result = np.broadcast_to(x.args[0].value, draws.shape).ravel() != 0, constant(0)
    for branch, rows in zip(x.args[1:], map(np.flatnonzero, (is_first, ~is_first)), strict=True):
        weights = None if draws.weights is None else draws.weighted(1.0).ravel()[rows]
        result += Draws(rows.shape, weights).total(_at_rows(branch, columns, rows)) if rows.size else 0
    return result


def _of_repeats(x: Expr, draws: Draws) -> Expr | None:
    """Equal draws, as counts and rounded readings often are, become one draw with their total weight."""
    if x.is_constant or x.size < MANY or not (columns := _columns(x, draws)):
        return None
    sample = sum(column[:: len(column) // 2000 + 1] * np.sqrt(i + 2) for i, column in enumerate(columns.values()))
    if 2 * len(distinct(sample)) > np.size(sample):
        return None
    codes, rows = np.zeros(len(next(iter(columns.values()))), dtype=int), np.zeros(1, dtype=int)
    for column in columns.values():
        if (column[rows][codes] != column).any():  # most columns are functions of the first
            values = distinct(column)
            codes = codes * len(values) + values.searchsorted(column)
            codes = distinct(codes).searchsorted(codes)
            rows = np.zeros(codes.max() + 1, dtype=int)
            rows[codes] = np.arange(len(codes))
    return Draws(rows.shape, np.bincount(codes, draws.weighted(1.0).ravel())).plain_total(_at_rows(x, columns, rows))


def _extreme(x: Expr, is_least: bool) -> Expr | None:
    """The least or the greatest entry, where it can be found among the data."""
    if x.size == 1 or x.is_constant:
        return order_statistic(x, 0 if is_least else -1)
    if x.op not in (add, subtract, multiply, divide) or min(arg.size for arg in x.args) > 1:
        return None
    a, b = x.args
    data, common = (a, scalar(b)) if b.size == 1 else (b, scalar(a))
    if x.op in (add, subtract):
        end = _extreme(data, is_least != (x.op is subtract and data is b))
        return None if end is None else x.op(end, common) if data is a else x.op(common, end)
    if x.op is divide and data is b:
        return None
    rising, falling = _extreme(data, is_least), _extreme(data, not is_least)
    return None if rising is None or falling is None else x.op(where(common >= 0, rising, falling), common)


def _of_guard(x: Expr, draws: Draws) -> Expr:
    assert x.op is not None
    summed, margin = draws.total(x.args[0]), _extreme(x.args[1], is_least=True)
    return summed + sum_to(x.op(0, x.args[1]), ()) if margin is None else x.op(summed, margin)


RULES: dict[Operation | Role | None, Callable[[Expr, Draws], Expr | None]] = {
    **dict.fromkeys((add, subtract, negative), _of_linear),
    **dict.fromkeys((multiply, chain, divide), _of_product),
    Role.BROADCAST: lambda x, draws: draws.total(x.args[0]),
    Role.RESHAPE: _of_rows,
    **dict.fromkeys(GUARDS, _of_guard),
    where: _of_choice,
    log: _of_log,
    square: _of_square,
    deviance: _of_deviance,
    deviance_of_log: _of_deviance_of_log,
    log_gamma_density: _of_gamma_density,
}
