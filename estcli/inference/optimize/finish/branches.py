"""Maxima where a comparison or a step such as `floor` switches, so that the objective kinks or jumps.

With every switch held at its present value the objective is smooth, and the cell in which they keep it is a
region with margins. The barrier path finds the cell's maximum, and the search goes on across the walls that it meets.
"""

from __future__ import annotations

import numpy as np

from estcli.graph.expr import Expr, fresh_variable
from estcli.graph.program import Program
from estcli.graph.structure import rewrite, substitute
from estcli.inference.optimize.finish.barrier import Barrier
from estcli.inference.optimize.finish.natural import Natural
from estcli.inference.optimize.finish.path import Limit, follow
from estcli.inference.optimize.finish.peak import Outcome
from estcli.inference.optimize.problem.kinks import is_switch, margins_of_branch
from estcli.inference.space import Layout

MOST_BRANCHES = 12


class Branches:
    def __init__(self, natural: Natural) -> None:
        self.natural, objective = natural, natural.objective
        truths, margins = [], list(objective.margins)
        switches: dict[str, Expr] = {}  # what each truth stands for

        def held(node: Expr) -> Expr:
            if not is_switch(node, objective.names):
                return node
            truths.append(truth := fresh_variable(node.shape))
            switches[truth.name] = substitute(node, switches)
            margins.extend(margins_of_branch(node, truth))
            return truth

        (bare,) = rewrite([objective.switched], held)
        self._truths, self._switches = Layout(truths), Program(*map(natural.pull, switches.values()))
        self._barrier = Barrier(natural, bare, margins, truths)

    def follow(self, x: np.ndarray, given: np.ndarray, inward: np.ndarray) -> Limit:
        """For one row, which first steps off any wall that it is on."""
        f, aside = self.natural.surface, self.natural.scale * np.random.default_rng(0).standard_normal(x.shape)
        sides = x + np.array([[1], [-1]]) * (1e-6 * (inward - x) + 1e-10 * aside)
        best = self._within(sides[None, f.value(sides, given).argmax()], given, inward)
        for _ in range(MOST_BRANCHES):
            if best.outcome[0] != Outcome.ATTAINED or not best.on_boundary[0]:
                break
            across = best.x + 1e-4 * (best.x - best.inside)
            if f.value(across, given)[0] == -np.inf:
                return best
            limit = self._within(across, given, across)
            if not (limit.outcome[0] < Outcome.UNCONVERGED and limit.value[0] > best.value[0] + 1e-9):
                break
            best = limit
        return best._replace(on_boundary=np.array([False]))  # a switch is no boundary

    def _within(self, x: np.ndarray, given: np.ndarray, inward: np.ndarray) -> Limit:
        values = self.natural.layout.split(x) | self.natural.surface.fixed.split(given)
        return follow(self._barrier, x, np.concatenate([given, self._truths.join(self._switches(values))], 1), inward)
