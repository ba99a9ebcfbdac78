"""What the search for a maximum can say of a target: where to start, and which discrete values there are."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.program import Program
from estcli.inference.integrate.integrand.density import Integrand, Values
from estcli.inference.integrate.integrand.pieces import walled
from estcli.inference.integrate.integrand.stacking import operation_count
from estcli.inference.integrate.mass.cases import SHORT
from estcli.inference.optimize import find_modes, maximize, scatter
from estcli.inference.optimize.discrete import Axis, Lattice
from estcli.inference.optimize.objective import Objective
from estcli.inference.space import Layout
from estcli.inference.target import Target, Variable

SCATTER = 400
MOST_MODES = 48
MODE_DEPTH = 45.0  # how far below the highest a wide mode can be, and still hold mass
SEARCH_WORK = 6e4  # of one evaluation, past which a few climbs stand in for the global search


class Search:
    """Starting points for a target, found once and shared by every method that is tried."""

    def __init__(self, target: Target) -> None:
        self.target, self.objective = target, Objective(target)
        self.discrete = Layout([x.symbol for x in self.objective.discrete])

    def check_recession(self) -> None:
        """A concave log density with no maximum never falls along some direction, so its total is infinite.

        Such a direction, as with partly separated outcomes, may be one that no ray of `tails` takes.
        """
        laws = [factor.distribution for factor in self.target.factors if factor.log_value.names]
        is_normal = all(law is not None and (law.gaussian() or not law.is_proper) for law in laws)
        is_proper = all(x.distribution.is_proper for x in self.target.unknowns)
        if is_proper or is_normal or self.discrete.size or not self.objective.is_concave:
            return
        try:
            maximize(self.target)
        except NotConverged:
            return
        except NoAnswer as failure:
            if failure.reason in ("not_attained", "unbounded"):
                raise NoAnswer("improper_posterior", f"The posterior has no finite total. {failure.message}") from None

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.objective)

    @cached_property
    def axes(self) -> list[Axis]:
        """The lattice's axes, less what walls shut out of the long ones: thinning can't follow a jump."""
        axes = []
        for x in self.objective.discrete:
            own = self.axes_of(x)
            if max(axis.count for axis in own) > SHORT and own[0].table is None:
                for i, (axis, low, high) in enumerate(zip(own, *walled(self.target, x), strict=True)):
                    first, last = np.clip([axis.index(low), axis.index(high)], axis.first, axis.last)
                    own[i] = replace(axis, first=first, last=max(first, last))
            axes += own
        return axes

    def axes_of(self, x: Variable) -> list[Axis]:
        """The values that each entry of a discrete unknown can take."""
        return self.lattice.axes[self.discrete.slices[x.name]]

    @cached_property
    def scatter(self) -> np.ndarray:
        return self.objective.unknowns.pack(scatter(self.target, SCATTER))

    @cached_property
    def modes(self) -> np.ndarray:
        return self.objective.unknowns.pack(find_modes(self.target, MODE_DEPTH, MOST_MODES).points)

    @cached_property
    def _is_open(self) -> bool:
        """Whether walls leave room enough for random starts to land between them."""
        return bool((self._heights(self.scatter[:40]) > -np.inf).any())

    @cached_property
    def best_discrete(self) -> np.ndarray:
        """The discrete unknowns at the likeliest start."""
        points = np.concatenate([self.modes, self.scatter])
        return self.discrete.pack(self.objective.unknowns.split(points[self._heights(points).argmax()]))

    def _heights(self, points: np.ndarray) -> np.ndarray:
        heights = Program(self.target.log_value)(self.objective.unknowns.split(points))[0]
        return np.broadcast_to(np.where(heights < np.inf, heights, -np.inf), len(points))

    def is_plain(self, integrand: Integrand) -> bool:
        """Whether one climb will do: the density is concave, or only a linear model's variances are left."""
        return integrand.block.is_linear if integrand.block else self.objective.is_concave and self._is_open

    def starts(self, integrand: Integrand) -> tuple[Values, int]:
        """Values of the unknowns, and how many of the first are known to be worth a climb.

        The global search is left out where it has nothing to add, or would only run down a hierarchy's funnel.
        """
        is_costly = integrand.size > 3 and operation_count(*self.objective.sketch) > SEARCH_WORK
        modes = self.scatter[:0] if self.is_plain(integrand) or is_costly or integrand.changes else self.modes
        return self.objective.unknowns.split(np.concatenate([modes, self.scatter])), len(modes) + 1

    def refuse(self) -> NoReturn:
        """No density was found anywhere. The search for a maximum knows whether there is none."""
        try:
            maximize(self.target)
        except NoAnswer as failure:
            if failure.reason == "impossible_observation":
                raise
        raise NotConverged("No values of the unknowns were found at which the posterior has any mass. Try `start`.")
