"""Recurrences of formulas that a chain drives, as further sequences of that chain.

With `position[k]: position[k-1] + speed[k-1]` under `let`, a reading of the position uses every earlier speed. As a
sequence of its own, with no noise, the position makes each term short again. So does the state of an encoder.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estcli.distributions.bounded import Flat
from estcli.distributions.stepwise import Stepwise
from estcli.distributions.tables import Exact
from estcli.graph.arrays import concatenate, rearrange
from estcli.graph.expr import Expr, constant, fresh_variable, reshape, walk
from estcli.graph.recurrences import Recurring
from estcli.graph.rows import rows_at
from estcli.graph.structure import is_same, replaced
from estcli.inference.target import Factor, Target, Variable


class States:
    """The `variables` that stand for the states of the recurrences which these sequences drive."""

    def __init__(self, target: Target, sequences: Sequence[Variable]) -> None:
        names, self._steps = {x.name for x in sequences}, sequences[0].shape[0]
        self.variables: list[Variable] = []
        self._definitions: list[Factor] = []
        self._found: list[tuple[Expr, Expr]] = []  # a recurrence's node, and what takes its place
        feeds = [x for factor in target.factors if isinstance(law := factor.distribution, Stepwise) for x in law.feeds]
        for node in walk([*feeds, *(factor.log_value for factor in target.factors)]):
            if isinstance(node.op, Recurring) and not node.names.isdisjoint(names) and self._in_place_of(node) is None:
                self._add(node, node.op)

    def _add(self, node: Expr, op: Recurring) -> None:
        """The node starts at the last of the entries that are given one by one."""
        size, skipped = node.shape[0], self._steps - node.shape[2]
        z = fresh_variable((self._steps, size))
        rows = op.restated([self.in_states(x) for x in node.args], rows_at(z, slice(skipped, -1)))
        value = reshape(concatenate([constant(np.zeros(skipped * size)), rows]), z.shape)
        self.variables.append(Variable(z, Flat()))
        self._definitions.append(Factor(constant(0), Exact(value), z, prior_of=z.name))
        self._found.append((node, rearrange(z, lambda v: v[skipped:].T[:, None])))

    def _in_place_of(self, node: Expr) -> Expr | None:
        return next((new for old, new in self._found if is_same(old, node)), None)

    def in_states(self, x: Expr) -> Expr:
        places = {node: new for node in walk([x]) if (new := self._in_place_of(node)) is not None}
        return replaced([x], places)[0]

    def factors(self, factors: Sequence[Factor]) -> list[Factor]:
        """These with their laws written in the states, and the states' own definitions."""
        if not self.variables:
            return list(factors)
        laws = [x.distribution and x.distribution.rebuilt(self.in_states) for x in factors]
        return [replace(x, distribution=law) for x, law in zip(factors, laws, strict=True)] + self._definitions
