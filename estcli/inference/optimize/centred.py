"""A search in centred unknowns, with its maxima and intervals told in the unknowns as they were written."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import degree, entry, substitute
from estcli.inference.centring import Centred, centre
from estcli.inference.gaussian.recognize import Jacobian
from estcli.inference.optimize.maxima import MOST_TIES, Maxima, Peak, distinct, lexicographic_order
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.search import Search
from estcli.numerics.precision import EPSILON

NEARLY_A_TURN = 0.99  # a range such as 0 to 6.28 is searched as the whole circle first


class CentredProblem:
    """`objective` is of the centred target. A concave one is left as it is: Newton's method doesn't mind an offset."""

    def __init__(self, objective: Objective, least_turns: float) -> None:
        self.objective, self.centred = objective, None
        if not objective.is_concave:
            centred = centre(objective.target, least_turns)
            if centred.target is not objective.target:
                periods = {name: angle.period for name, angle in centred.angles.items()}
                self.objective, self.centred = Objective(centred.target, periods, objective.example), centred
        self.low, self.high = objective.box[:, : objective.unknowns.size]
        self.periods = self.objective.periods[: self.low.size]

    def unwrapped(self, points: np.ndarray) -> np.ndarray:
        """The unknowns as written, with each angle in whichever turn the centring leaves it."""
        if self.centred is None:
            return points[..., : self.low.size]
        return evaluate(concatenate(list(self.centred.transform.values.values())), self.objective.layout.split(points))

    def first_turns(self, unwrapped: np.ndarray, slack: np.ndarray | float = 0) -> np.ndarray:
        """How many periods put each angle at its least value in its range; 0 for any other component."""
        return np.where(self.periods > 0, np.ceil((self.low - slack - unwrapped) / self.periods), 0)

    def written(self, points: np.ndarray) -> np.ndarray:
        unwrapped = self.unwrapped(points)
        return unwrapped + self.first_turns(unwrapped) * self.periods

    def copies(self, peak: Peak) -> list[tuple[Peak, np.ndarray]]:
        """The peak as written, once for each turn of its angles that their ranges hold, with those turns."""
        if self.centred is None:
            return [(peak, np.zeros(self.low.size))]
        layout, point = self.objective.unknowns, self.unwrapped(peak.point)
        slopes = (
            Jacobian(concatenate(list(self.centred.transform.values.values())), layout).at(layout.split(peak.point)).T
        )
        is_moved = point != peak.point
        error = np.abs(slopes) @ peak.error + is_moved * 4 * EPSILON * (
            np.abs(slopes) @ np.abs(peak.point) + np.abs(point)
        )
        error += (self.periods > 0) * 4 * EPSILON * self.periods
        first = self.first_turns(point, error)
        last = np.where(self.periods > 0, np.floor((self.high + error - point) / self.periods), 0)
        choices = [np.arange(a, min(b, a + MOST_TIES) + 1) for a, b in zip(first, last, strict=True)]
        found, root = [], slopes @ np.where(peak.has_no_se[:, None], 0, peak.root)
        for turns in map(np.array, itertools.islice(itertools.product(*choices), MOST_TIES)):
            copy = np.clip(point + turns * self.periods, self.low, self.high)
            found.append((peak._replace(point=copy, error=error, root=root), turns))
        return found


def maximize_centred(objective: Objective, least_turns: float = NEARLY_A_TURN) -> Maxima:
    problem = CentredProblem(objective, least_turns)
    search = Search(problem.objective)
    found = search.maxima()
    ties = distinct([copy for peak in found.ties for copy, _ in problem.copies(peak)])[:MOST_TIES]
    if not ties:  # the best angle lies in the gap that its range leaves
        return maximize_centred(objective, 1)
    order = lexicographic_order(np.array([tie.point for tie in ties]), np.array([tie.error for tie in ties]))
    first, top = ties[order[0]], found.ties[0].value
    if not np.isfinite(first.point + first.error).all():
        raise NotConverged(
            "The estimate is beyond the range of doubles. Measure the covariates from nearer their middle."
        )
    return Maxima(
        points=[objective.point(ties[i].point) for i in order],
        error=objective.point(first.error),
        log_value=top,
        method=found.method,
        notes=found.notes,
        on_boundary=first.on_boundary,
        unbounded=found.is_unbounded,
        covariance_root=np.where(first.has_no_se[:, None], np.nan, first.root) if objective.size else None,
        extent=partial(_extent, problem, search, top),
    )


def _extent(problem: CentredProblem, search: Search, top: float, quantities: Expr, depth: float) -> np.ndarray:
    from estcli.inference.optimize.profile import Profile, profile_intervals

    level, centred, layout = top - depth, problem.centred, problem.objective.unknowns
    if centred is None:
        profile = Profile(search, quantities, level)
        return profile_intervals(search, partial(profile.ends_around, is_wanted=np.ones(quantities.size, bool)), level)
    entries, profiles = [entry(quantities, i) for i in range(quantities.size)], {}

    def ends_around(peak: Peak) -> np.ndarray:
        found = []
        for _, turns in problem.copies(peak) or [(peak, problem.first_turns(problem.unwrapped(peak.point)))]:
            if turns.tobytes() not in profiles:
                shifts = layout.split(turns * problem.periods)
                values = {name: x + shifts[name] for name, x in centred.transform.values.items()}
                profiles[turns.tobytes()] = Profile(search, substitute(quantities, values), level)
            spiralling = _spiralling(centred, peak, problem.objective)
            ends = profiles[turns.tobytes()].ends_around(
                peak, np.array([spiralling.isdisjoint(x.names) for x in entries])
            )
            found.append(_within_ranges(problem, entries, ends, problem.written(peak.point)))
        return np.column_stack([np.min(found, 0)[:, 0], np.max(found, 0)[:, 1]])

    return profile_intervals(search, ends_around, level)


def _spiralling(centred: Centred, peak: Peak, objective: Objective) -> set[str]:
    """The amplitudes that the region turns by over a radian, whose profiles then have a peak at each turn."""
    layout, names = objective.unknowns, set[str]()
    for amplitudes, turn in centred.rotations:
        if np.linalg.norm(Jacobian(turn, layout).at(layout.split(peak.point)) @ peak.root) > 0.5:
            names |= amplitudes
    return names


def _within_ranges(problem: CentredProblem, entries: list[Expr], ends: np.ndarray, point: np.ndarray) -> np.ndarray:
    """An angle whose interval passes an end of its range comes in again at the other, so it spans the whole range."""
    layout, size = problem.objective.unknowns, problem.low.size
    for place in np.flatnonzero(
        (problem.periods > 0) & ~((ends[:size, 0] >= problem.low) & (ends[:size, 1] <= problem.high))
    ):
        trials = np.tile(point, (4, 1))
        trials[1:, place] = point[place] + problem.periods[place], problem.low[place], problem.high[place]
        is_known = not np.isnan(ends[place]).any()
        for i, quantity in enumerate(entries):
            here, a_turn_on, *at_ends = Program(quantity, over=layout.symbols)(layout.split(trials))[0]
            if not np.isclose(here, a_turn_on, rtol=1e-9, atol=0):
                is_plain = is_known and len(quantity.names) == 1 and degree(quantity, quantity.names) == 1
                ends[i] = sorted(at_ends) if is_plain else np.nan
    return ends
