"""One whole search: the starts, the climbs, and the peaks that the best of them settle on."""

from __future__ import annotations

import numpy as np

from estcli.inference.maxima.bumps import refit_to_bumps
from estcli.inference.maxima.decoding import decoded
from estcli.inference.maxima.explore import TIE, Exploration
from estcli.inference.maxima.feasible import feasible_points
from estcli.inference.maxima.landscape import Landscape
from estcli.inference.maxima.path import Outcome
from estcli.inference.maxima.settle import Peak, Settler
from estcli.inference.maxima.squares import Squares, least_squares
from estcli.inference.maxima.starts import Starts
from estcli.inference.maxima.terrain import Ends, whole_terrain
from estcli.inference.target import Target

NOISE_DECADES = np.arange(-24, 9.0), np.linspace(-1, 1, 15), np.linspace(-0.15, 0.15, 15)  # to about 1%
MOST_FULL_WIDTH = 5e6  # numbers in the linear columns of every row
MOST_SETTLED = 64
MOST_UNFINISHED = 3  # climbs that were still rising, to be followed further


class Survey:
    """`ends` are where the climbs stopped, and `peaks` what has been settled of them, the highest first."""

    def __init__(self, target: Target) -> None:
        self.landscape = landscape = Landscape(target)
        self.starts = Starts(landscape)
        self.settler = Settler(self.starts)
        self.terrain = whole_terrain(self.starts)
        self.exploration = Exploration(self.terrain, is_concave=landscape.is_concave)
        self.is_sketched = landscape.sketch[0] is not landscape.bare
        self.is_least_squares = self.is_decoded = False
        self.ends = self._climb()
        self._settled: dict[int, Peak] = {}

    @property
    def peaks(self) -> list[Peak]:
        return sorted(self._settled.values(), key=lambda peak: -peak.value)

    def _climb(self) -> Ends:
        starts, landscape = self.starts, self.landscape
        seeds = self._hinted(starts)
        if landscape.is_concave and starts.lattice.count == 1:
            return self._one_start(np.concatenate([seeds, starts.middle()]))
        if not (landscape.is_concave and self.exploration.is_listed) and (squares := least_squares(starts)) is not None:
            fits, is_final = self._fits(squares)
            if is_final:
                return fits
            seeds = np.concatenate([fits.points[: self.exploration.count], seeds])
        self.exploration.run(seeds)
        if not len(self.exploration.ends.points):
            self.exploration.run(feasible_points(starts))
        return self.exploration.ends

    def _hinted(self, starts: Starts) -> np.ndarray:
        hint = self.landscape.target.start
        return starts.hinted(starts.middle(), hint) if hint else starts.middle()[:0]

    def _one_start(self, points: np.ndarray) -> Ends:
        """Any start will do where the objective is concave, and the maximum for a sample of the rows is a near one."""
        if self.is_sketched and not self.landscape.margins:
            points = np.concatenate([points, self.terrain.ascend(points[:1], 12).points])
        if not np.isfinite(values := self.settler.values(points)).any():
            points = np.concatenate([self.starts.draw(64), feasible_points(self.starts)])
            values = self.settler.values(points)
        return Ends.unclimbed(points, values).distinct(1)

    def _fits(self, squares: Squares) -> tuple[Ends, bool]:
        """The best least-squares fits, with good values for the other unknowns, and whether they end the search."""
        landscape, exploration = self.landscape, Exploration(squares, is_concave=False)
        seeds = self._hinted(squares.starts)
        if not exploration.is_listed and len(beam := decoded(squares, 16)):
            seeds, self.is_decoded = np.concatenate([seeds, beam]), True
        exploration.run(seeds)
        fits = exploration.ends.take(slice(len(exploration.leaders.points) + (64 if landscape.fixed else 4)))
        if not len(fits.points):
            return fits, False
        is_checked = (
            self.is_sketched
            and squares.space.size
            and squares.width / squares.residuals.size * landscape.draw_count < MOST_FULL_WIDTH
        )
        refit = refit_to_bumps(squares.with_every_row(), fits.points[0]) if is_checked else None
        fits = refit or fits
        inside = self.starts.admitted(fits.points.copy())
        points = np.where(np.isfinite(fits.points), fits.points + 1e-6 * (inside - fits.points), inside)
        for place in landscape.places([x for x in landscape.continuous if x.name not in squares.residuals.names])[:8]:
            points = self.terrain.resized(points, place, *NOISE_DECADES)
        values = self.terrain.screen(points)
        if squares.is_whole and np.array_equal(inside[0], fits.points[0]) and np.isfinite(values[0]):
            self.is_least_squares, self.exploration = True, exploration
        return fits._replace(points=points, values=values), self.is_least_squares or refit is not None

    def settle_down_to(self, depth: float) -> None:
        """Settle the ends that may lie within `depth` of the highest peak."""
        landscape = self.landscape
        # Newton's method alone would only jam against a kink, or one of many walls.
        is_walled = landscape.is_concave and bool(landscape.margins) and landscape.space.size > 10
        may_be_regular = not landscape.has_kinks and not is_walled
        for row, point in enumerate(self.ends.points):
            if row not in self._settled and len(self._settled) < MOST_SETTLED and self._is_worth_settling(row, depth):
                self._settled[row] = self.settler.settle(point, may_be_regular=may_be_regular)

    def _is_worth_settling(self, row: int, depth: float) -> bool:
        ends, landscape, value = self.ends, self.landscape, self.ends.values[row]
        sound = {own: peak for own, peak in self._settled.items() if peak.outcome < Outcome.SPIKE}
        allowance = 1 if len(sound) < len(self._settled) else MOST_UNFINISHED * (3 if landscape.switches else 1)
        if value == -np.inf or (not ends.is_level[row] and (~ends.is_level[:row]).sum() >= allowance):
            return False
        if not sound:
            return True
        top = max(sound, key=lambda own: sound[own].value)
        if sound[top].outcome != Outcome.ATTAINED and len(sound) >= 2:  # one ridge has any number of ends
            return bool(value > max(sound[top].value, ends.values[top]) + TIE)
        if self.is_sketched or landscape.has_kinks:  # the ends' values are then only estimates
            doubt = 2 * landscape.draw_count / landscape.sample_rows**0.5 if self.is_sketched else 1
            return bool(value > ends.values[top] - depth - (doubt if len(sound) <= 3 else TIE))
        doubt = 1e-3 + 10 * sound[top].noise + self.is_least_squares * (0.01 + 1e-4 * landscape.draw_count)
        return bool(value > sound[top].value - depth - (doubt if ends.is_level[row] else 3))
