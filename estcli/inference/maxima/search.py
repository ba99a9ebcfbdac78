"""One whole search: the starts, the climbs, and the peaks that the best of them settle on."""

from __future__ import annotations

import numpy as np

from estcli.inference.maxima.beam import beam_search
from estcli.inference.maxima.climber import Ends, full_climber
from estcli.inference.maxima.feasible import feasible_points
from estcli.inference.maxima.features import refit_to_features
from estcli.inference.maxima.multistart import TIE, MultiStart
from estcli.inference.maxima.objective import Objective
from estcli.inference.maxima.path import Outcome
from estcli.inference.maxima.refine import Peak, Refiner
from estcli.inference.maxima.squares import Squares, least_squares
from estcli.inference.maxima.starts import Starts
from estcli.inference.target import Target

NOISE_DECADES = np.arange(-24, 9.0), np.linspace(-1, 1, 15), np.linspace(-0.15, 0.15, 15)  # to about 1%
MOST_FULL_WIDTH = 5e6  # numbers in the linear columns of every row
MOST_REFINED = 64
MOST_UNFINISHED = 3  # climbs that were still rising, to be followed further


class Search:
    """`ends` are where the climbs stopped, and `peaks` what has been refined of them, the highest first."""

    def __init__(self, target: Target) -> None:
        self.objective = objective = Objective(target)
        self.starts = Starts(objective)
        self.refiner = Refiner(self.starts)
        self.climber = full_climber(self.starts)
        self.multistart = MultiStart(self.climber, is_concave=objective.is_concave)
        self.is_sketched = objective.sketch[0] is not objective.bare
        self.is_least_squares = self.is_beam_searched = False
        self.ends = self._climb()
        self._refined: dict[int, Peak] = {}

    @property
    def peaks(self) -> list[Peak]:
        return sorted(self._refined.values(), key=lambda peak: -peak.value)

    def _climb(self) -> Ends:
        starts, objective = self.starts, self.objective
        seeds = self._hinted(starts)
        if objective.is_concave and starts.lattice.count == 1:
            return self._one_start(np.concatenate([seeds, starts.middle()]))
        if not (objective.is_concave and self.multistart.is_listed) and (squares := least_squares(starts)) is not None:
            fits, is_final = self._fits(squares)
            if is_final:
                return fits
            seeds = np.concatenate([fits.points[: self.multistart.count], seeds])
        self.multistart.run(seeds)
        if not len(self.multistart.ends.points):
            self.multistart.run(feasible_points(starts))
        return self.multistart.ends

    def _hinted(self, starts: Starts) -> np.ndarray:
        hint = self.objective.target.start
        return starts.hinted(starts.middle(), hint) if hint else starts.middle()[:0]

    def _one_start(self, points: np.ndarray) -> Ends:
        """Any start will do where the objective is concave, and the maximum for a sample of the rows is a near one."""
        if self.is_sketched and not self.objective.margins:
            points = np.concatenate([points, self.climber.ascend(points[:1], 12).points])
        if not np.isfinite(values := self.refiner.values(points)).any():
            points = np.concatenate([self.starts.draw(64), feasible_points(self.starts)])
            values = self.refiner.values(points)
        return Ends.unclimbed(points, values).distinct(1)

    def _fits(self, squares: Squares) -> tuple[Ends, bool]:
        """The best least-squares fits, with good values for the other unknowns, and whether they end the search."""
        objective, multistart = self.objective, MultiStart(squares, is_concave=False)
        seeds = self._hinted(squares.starts)
        if not multistart.is_listed and len(beam := beam_search(squares, 16)):
            seeds, self.is_beam_searched = np.concatenate([seeds, beam]), True
        multistart.run(seeds)
        fits = multistart.ends.take(slice(len(multistart.leaders.points) + (64 if objective.fixed else 4)))
        if not len(fits.points):
            return fits, False
        is_checked = (
            self.is_sketched
            and squares.space.size
            and squares.width / squares.residuals.size * objective.draw_count < MOST_FULL_WIDTH
        )
        refit = refit_to_features(squares.with_every_row(), fits.points[0]) if is_checked else None
        fits = refit or fits
        inside = self.starts.admitted(fits.points.copy())
        points = np.where(np.isfinite(fits.points), fits.points + 1e-6 * (inside - fits.points), inside)
        for place in objective.places([x for x in objective.continuous if x.name not in squares.residuals.names])[:8]:
            points = self.climber.resized(points, place, *NOISE_DECADES)
        values = self.climber.screen(points)
        if squares.is_whole and np.array_equal(inside[0], fits.points[0]) and np.isfinite(values[0]):
            self.is_least_squares, self.multistart = True, multistart
        return fits._replace(points=points, values=values), self.is_least_squares or refit is not None

    def refine_down_to(self, depth: float) -> None:
        """Refine the ends that may lie within `depth` of the highest peak."""
        for row, point in enumerate(self.ends.points):
            if row not in self._refined and len(self._refined) < MOST_REFINED and self._is_worth_refining(row, depth):
                self._refined[row] = self.refiner.refine(point)

    def _is_worth_refining(self, row: int, depth: float) -> bool:
        ends, objective, value = self.ends, self.objective, self.ends.values[row]
        sound = {own: peak for own, peak in self._refined.items() if peak.outcome < Outcome.SPIKE}
        allowance = 1 if len(sound) < len(self._refined) else MOST_UNFINISHED * (3 if objective.switches else 1)
        if value == -np.inf or (not ends.is_converged[row] and (~ends.is_converged[:row]).sum() >= allowance):
            return False
        if not sound:
            return True
        top = max(sound, key=lambda own: sound[own].value)
        if sound[top].outcome != Outcome.ATTAINED and len(sound) >= 2:  # one ridge has any number of ends
            return bool(value > max(sound[top].value, ends.values[top]) + TIE)
        if self.is_sketched or objective.has_kinks:  # the ends' values are then only estimates
            doubt = 2 * objective.draw_count / objective.sample_rows**0.5 if self.is_sketched else 1
            return bool(value > ends.values[top] - depth - (doubt if len(sound) <= 3 else TIE))
        doubt = 1e-3 + 10 * sound[top].noise + self.is_least_squares * (0.01 + 1e-4 * objective.draw_count)
        return bool(value > sound[top].value - depth - (doubt if ends.is_converged[row] else 3))
