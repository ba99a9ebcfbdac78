"""A joint table, as the law of each variable given those before it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from estcli.distributions import tables
from estcli.distributions.base import Distribution
from estcli.errors import Invalid
from estcli.graph.arithmetic import equal, where
from estcli.graph.expr import Expr, constant, describe_shape
from estcli.model.formulas import Formulas
from estcli.model.indexing import indexed
from estcli.model.joint.total import checked_total
from estcli.spec import syntax


def conditional_of_table(scope: Formulas, joint: syntax.JointTable, earlier: Sequence[Expr]) -> Distribution:
    axes = [[scope.compile(row.key) for row in entry.value] for entry in {**joint.unknown, **joint.observed}.values()]
    table, shape, place = scope.fixed(joint.table, "`table`"), tuple(map(len, axes)), joint.table.location
    if table.shape != shape:
        raise Invalid(
            f"The table has an axis for each variable, unknown first, so it is {describe_shape(shape)}."
            f" This is {describe_shape(table.shape)}.",
            place,
        )
    if table.min() < 0:
        raise Invalid(f"The table has a negative probability, {table.min():g}.", place)
    checked_total(float(table.sum()), joint.normalize, place)

    k = len(earlier)
    rows = table.reshape(math.prod(shape[:k]), shape[k], -1).sum(-1)
    # A row of probability 0 has no law of its own. It takes the first value, which no result depends on.
    rows[:, 0] += ~rows.any(axis=1)
    row = constant(0)
    for x, values in zip(earlier, axes, strict=False):
        row = row * len(values) + sum(where(equal(x, value), i, 0) for i, value in enumerate(values))
    chances = [indexed(constant(column), [row]) for column in (rows / rows.sum(axis=1, keepdims=True)).T]
    return tables.table(axes[k], chances, False)
