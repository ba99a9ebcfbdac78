"""Forms of a log density that suit a rule, which evaluates it at many nodes and far into the latent values' tails."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from estcli.distributions.base import ZERO
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import GUARDS, add, divide, exp, log, log1p, multiply, negative, sigmoid, subtract
from estcli.graph.arrays import broadcast, flatten
from estcli.graph.expr import Array, Expr, Operation, apply, walk
from estcli.graph.program import Program
from estcli.graph.rewrite.factored import log_of
from estcli.graph.special.deviance import deviance, deviance_of_log, log_gamma_density, peak_and_fall
from estcli.graph.structure import replaced, rewrite

LOOKUP_COST = 5.0  # in plain operations
WORTH_A_TABLE = 4 * LOOKUP_COST
FIRST_ROWS = 128  # of a table, which cost no more than the call that fills them
MOST_TABULATED = 1 << 18  # numbers in one table


def in_logs(h: Expr, names: Collection[str]) -> Expr:
    """With positive values and shares of these coordinates kept as logarithms.

    A gamma or beta law of small shape has much of its mass where the value itself rounds to 0 or 1. Its gamma function
    also leaves the integral, as in Loader's form of the density.
    """

    def logarithm(x: Expr) -> Expr | None:
        if x.op in (exp, sigmoid):
            return log_of(x)
        if x.op is None or x.names.isdisjoint(names):
            return None
        if x.op.moves_entries and len(x.args) == 1:
            inner = logarithm(x.args[0])
            return None if inner is None else apply(x.op, (inner,), x.shape)
        parts = [logarithm(arg) for arg in x.args] if x.op in (multiply, divide) else []
        if all(part is None for part in parts):
            return None
        a, b = (log(arg) if part is None else part for arg, part in zip(x.args, parts, strict=True))
        return a + b if x.op is multiply else a - b

    def complement(p: Expr) -> Expr | None:
        if p.op is not None and p.op.moves_entries and len(p.args) == 1:
            inner = complement(p.args[0])
            return None if inner is None else apply(p.op, (inner,), p.shape)
        return sigmoid(-p.args[0]) if p.op is sigmoid else None

    def changed(node: Expr) -> Expr | None:
        op, args = node.op, node.args
        if op is subtract and args[0].equals(1):
            return complement(args[1])
        if op is log1p and args[0].op is negative:
            other = complement(args[0].args[0])
            return None if other is None else logarithm(other)
        if op in GUARDS and args[1].op in (exp, sigmoid):
            return args[0]
        log_x = logarithm(args[-1]) if op in (log, deviance, log_gamma_density) else None
        if op is log or log_x is None:
            return log_x
        if op is deviance:
            return deviance_of_log(args[0], log_x)
        shape = args[0]
        if not shape.names.isdisjoint(names):
            return None
        return (log_gamma_density(shape, shape) + log(shape)) - deviance_of_log(shape, log_x) - log_x

    def change(node: Expr) -> Expr:
        new = None if node.names.isdisjoint(names) else changed(node)
        return node if new is None else broadcast(new, node.shape)

    return rewrite([h], change)[0]


def with_tables(h: Expr, count: Expr) -> Expr:
    """With each costly part that uses nothing but a list of counts, such as a factorial, looked up in a table."""

    def parted(node: Expr) -> Expr:
        """A Poisson probability as that at its own count, less the deviance."""
        if node.op is not log_gamma_density or node.args[0].names != count.names or node.names == count.names:
            return node
        peak, fall = peak_and_fall(*node.args)
        return peak - fall

    def gathered(node: Expr) -> Expr:
        """A sum as (its terms of the count alone) + (the others), so that one table holds all the first."""
        if node.op not in (add, subtract) or node.names == count.names:
            return node
        own, others = zip(
            *(halves.get(x, (x, ZERO) if x.names == count.names else (ZERO, x)) for x in node.args), strict=True
        )
        parts = node.op(*own), node.op(*others)
        whole = broadcast(parts[0] + parts[1], node.shape)
        halves[whole] = parts
        return whole

    halves: dict[Expr, tuple[Expr, Expr]] = {}
    (h,) = rewrite(rewrite([h], parted), gathered)
    users = [node for node in walk([h]) if node.names != count.names]
    tables = {}
    for part in {arg: None for node in users for arg in node.args if arg.names == count.names}:
        places = entries_used(part, count) if Program(part).work > WORTH_A_TABLE * part.size else None
        if places is not None:
            tables[part] = _tabulated(part, count, np.maximum(places.ravel(), 0))
    return replaced([h], tables)[0]


def _tabulated(f: Expr, count: Expr, places: np.ndarray) -> Expr:
    """Each entry of f uses the count at its one of `places`. The table starts at -1, and grows as it is needed.

    A rule gives no weight to a node below 0 or between two integers, so any value will do there.
    """
    program, table, longest = Program(flatten(f), over=[count]), np.empty((0, f.size)), MOST_TABULATED // f.size
    worked = 0  # rows that were beyond the table. It may grow as long, and so at most doubles their cost
    columns, is_in_order = np.arange(f.size) + f.size, np.array_equal(places, np.arange(count.size))

    def looked_up(flat: np.ndarray) -> np.ndarray:
        cells = (flat if is_in_order else flat.take(places, 1)).astype(np.intp)
        cells *= f.size
        cells += columns
        return table.take(cells, mode="clip")

    def value(counts: Array) -> Array:
        nonlocal table, worked
        flat, shape = counts.reshape(-1, count.size), counts.shape[: counts.ndim - len(count.shape)] + f.shape
        if flat.max(initial=-1) < len(table) - 1:
            return looked_up(flat).reshape(shape)
        greatest = flat.max(1, initial=-1)
        reach = min(FIRST_ROWS + worked + int(np.count_nonzero(greatest >= len(table) - 1)), longest)
        if (needed := int(greatest.max(initial=-1, where=greatest < reach - 1)) + 2) > len(table):
            new = np.arange(len(table), min(2 * needed, longest)) - 1.0
            more = np.broadcast_to(new.reshape(-1, *[1] * len(count.shape)), (len(new), *count.shape))
            table = np.concatenate([table, program({count.name: more})[0]])
        found, is_listed = np.empty((len(flat), f.size)), greatest < len(table) - 1
        found[is_listed] = looked_up(flat[is_listed])
        found[~is_listed] = program({count.name: flat[~is_listed].reshape(-1, *count.shape)})[0]
        worked += int(np.count_nonzero(~is_listed))
        return found.reshape(shape)

    return apply(Operation("tabulated", value, cost=LOOKUP_COST), (count,), f.shape)
