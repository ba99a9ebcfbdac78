"""Log densities that differ only in their numbers, stacked into one batch that keeps the full search and its proof.

Only a plain answer is given, as a value and its error: one peak, or a finite mean, proved by interval bounds.
Anything else is NaN, and is left to a solve of its own, which can say more.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from estcli.graph.arithmetic import GUARDS
from estcli.graph.expr import Expr, variable
from estcli.graph.program import evaluate
from estcli.graph.structure import replaced, rewrite
from estcli.univariate.batch import Batch, make_density
from estcli.univariate.formula import Formula, part
from estcli.univariate.integrals import TOLERANCE, integrate_batch
from estcli.univariate.maximum import Outcome, maximize_batch
from estcli.univariate.span import Given, Span

_MOST_STACKED = 64  # each may spend a whole proof's memory, and more are hardly faster
_COSTLIEST = 2000  # beyond this, the arithmetic outweighs the calls that a batch saves


def family_of(log_f: Expr, span: Span, numbers: Given) -> Batch:
    """The densities that one formula gives for many values of some `numbers`, with what all those values show.

    As where constants are folded, a guard that they all meet is dropped, and a parameter of one sign is known to be so.
    """

    def unguarded(node: Expr) -> Expr:
        is_fixed = node.op in GUARDS and node.args[1].names <= numbers.keys() and node.args[0].shape == node.shape
        return node.args[0] if is_fixed and (evaluate(node.args[1], numbers) > 0).all() else node

    (log_f,), given, signed = rewrite([log_f], unguarded), dict(numbers), {}
    for i, node in enumerate(x for x in part([log_f], span.x)[2].values() if x.names):
        values = evaluate(node, numbers)
        sign = "+" if (values > 0).all() else "-" if (values < 0).all() else "?"
        signed[node], given[f"{sign}#{i}"] = variable(f"{sign}#{i}", node.shape), values
    return make_density(replaced([log_f], signed), span, given)


def solve_stacked(batches: Sequence[Batch], solve: Callable[[Batch], np.ndarray]) -> np.ndarray:
    """A row (value, error) for each batch of one problem."""
    groups: dict[Formula, list[int]] = {}
    for i, batch in enumerate(batches):
        if not batch.is_discrete and batch.formula.has_bounds and batch.formula.cost < _COSTLIEST:
            groups.setdefault(batch.formula, []).append(i)
    found = np.full((len(batches), 2), np.nan)
    for group in (group for group in groups.values() if len(group) > 1):
        for rows in np.array_split(group, -(-len(group) // _MOST_STACKED)):
            found[rows] = solve(_stacked([batches[i] for i in rows]))
    return found


def _stacked(batches: list[Batch]) -> Batch:
    first = batches[0]
    return replace(
        first,
        formula=_with_batch_axes(first.formula),
        shared={},
        varying={name: np.stack([batch.shared[name] for batch in batches]) for name in first.shared},
        low=np.concatenate([batch.low for batch in batches]),
        high=np.concatenate([batch.high for batch in batches]),
    )


@lru_cache(maxsize=64)
def _with_batch_axes(formula: Formula) -> Formula:
    """Parameters that were constants have no room for a batch axis. Applying each operation again makes it."""

    def padded(node: Expr) -> Expr:
        return node.op(*node.args) if node.op and node.op.partials else node

    return Formula(rewrite(formula.outputs, padded))


def plain_modes(batch: Batch) -> np.ndarray:
    found = maximize_batch(batch)
    is_plain = (found.outcome == Outcome.FOUND) & found.is_complete & np.isnan(found.plateau[0])
    is_plain &= ~found.ties.astype(bool)
    return np.where(is_plain[:, None], np.column_stack([found.position, found.error]), np.nan)


def plain_means(batch: Batch) -> np.ndarray:
    found = integrate_batch(batch, 2, TOLERANCE)
    is_plain = found.is_complete & found.is_converged & np.isfinite(found.log_total + found.mean)
    return np.where(is_plain[:, None], np.column_stack([found.mean, found.mean_error]), np.nan)
