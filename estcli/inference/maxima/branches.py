"""Maxima where a comparison or a step such as `floor` switches, so that the objective kinks or jumps.

With every switch held at its present value the objective is smooth, and the cell in which they keep it is a
region with margins. The barrier path finds the cell's maximum, and the search goes on across the walls that it meets.
"""

from __future__ import annotations

import numpy as np

from estcli.formula.expr import fresh_variable
from estcli.formula.program import Program
from estcli.inference.maxima.barrier import Barrier
from estcli.inference.maxima.kinks import margins_of_branch, replaced
from estcli.inference.maxima.natural import Natural
from estcli.inference.maxima.path import Limit, Outcome
from estcli.inference.maxima.starts import Starts
from estcli.inference.maxima.surface import Surface
from estcli.inference.space import Layout

MOST_BRANCHES = 12


class Branches:
    def __init__(self, starts: Starts, natural: Natural, exact: Surface) -> None:
        self._values = exact.value
        self.natural, objective = natural, starts.objective
        truths = {node: fresh_variable(node.shape) for node in objective.switches}
        walls = [margin for node, truth in truths.items() for margin in margins_of_branch(node, truth)]
        bare, *walls = (replaced(x, lambda node, _: truths.get(node)) for x in (objective.switched, *walls))
        self._truths, self._switches = Layout(list(truths.values())), Program(*map(natural.pull, truths))
        self._barrier = Barrier(starts, natural, bare, [*objective.margins, *walls], self._truths.symbols)
        self._own_margins = sum(margin.size for margin in objective.margins if margin.names & objective.names)

    def is_on_wall(self, x: np.ndarray, given: np.ndarray) -> bool:
        gaps = self._barrier.margins(x, self._parameters(x, given))[:, 1 + self._own_margins :]
        return bool((gaps < 1e-6).any())

    def follow(self, x: np.ndarray, given: np.ndarray, inward: np.ndarray) -> Limit:
        """For one row, which first steps off any wall that it is on."""
        aside = inward + 0.1 * self._barrier.scale * np.random.default_rng(0).standard_normal(x.shape)
        sides = x + np.array([[1], [-1]]) * (1e-6 * (inward - x) + 1e-9 * (aside - inward))
        best = self._within(sides[None, self._values(sides, given).argmax()], given, inward)
        for _ in range(MOST_BRANCHES):
            if best.outcome[0] != Outcome.ATTAINED or not best.on_boundary[0]:
                break
            across = best.x + 1e-4 * (best.x - best.inside)
            if self._values(across, given)[0] == -np.inf:
                return best
            limit = self._within(across, given, across)
            if not (limit.outcome[0] < Outcome.UNCONVERGED and limit.value[0] > best.value[0] + 1e-9):
                break
            best = limit
        return best._replace(on_boundary=np.array([False]))  # a switch is no boundary

    def _within(self, x: np.ndarray, given: np.ndarray, inward: np.ndarray) -> Limit:
        return self._barrier.follow(x, self._parameters(x, given), inward)

    def _parameters(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        values = self.natural.layout.split(x) | Layout(self.natural.objective.fixed).split(given)
        return np.concatenate([given, self._truths.join(self._switches(values))], 1)
