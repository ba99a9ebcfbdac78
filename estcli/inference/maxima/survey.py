"""One whole search: the starts, the climbs, and the peaks that the best of them settle on."""

from __future__ import annotations

import numpy as np

from estcli.inference.maxima.barrier import Outcome
from estcli.inference.maxima.explore import TIE, Exploration
from estcli.inference.maxima.feasible import feasible_points
from estcli.inference.maxima.landscape import Landscape
from estcli.inference.maxima.settle import Peak, Settler
from estcli.inference.maxima.squares import Squares, least_squares
from estcli.inference.maxima.starts import Starts
from estcli.inference.maxima.terrain import Ends, whole_terrain
from estcli.inference.target import Target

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
        self.is_least_squares = False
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
        if not landscape.is_concave and (squares := least_squares(starts)) is not None:
            fits = self._fits(squares)
            if self.is_least_squares:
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
        def values(own: np.ndarray) -> np.ndarray:
            natural = self.settler.natural
            return self.settler.surface.value(own[:, natural.places], own[:, natural.fixed])

        if not np.isfinite(heights := values(points)).any():
            points = np.concatenate([self.starts.draw(64), feasible_points(self.starts)])
            heights = values(points)
        start = Ends.unclimbed(points, heights).distinct(1)
        if self.is_sketched and not self.landscape.margins and len(start.points):
            points = np.concatenate([start.points, self.terrain.ascend(start.points, 12).points])
            return Ends.unclimbed(points, values(points)).distinct(1)
        return start

    def _fits(self, squares: Squares) -> Ends:
        """The best least-squares fits, with good values for the unknowns that those leave out, such as the noise."""
        exploration = Exploration(squares, is_concave=False)
        exploration.run(self._hinted(squares.starts))
        fits = exploration.ends.take(slice(len(exploration.leaders.points) + (64 if self.landscape.fixed else 4)))
        inside = self.starts.admitted(fits.points.copy())
        is_free = len(inside) > 0 and np.array_equal(inside[0], fits.points[0])
        points = np.where(np.isfinite(fits.points), fits.points, inside)
        points += 1e-6 * (inside - points)
        for place in self.landscape.places([x for x in self.landscape.continuous if x.name not in squares.fitted])[:8]:
            points = self._scanned(points, place)
        values = self.terrain.screen(points) if len(points) else fits.values
        self.is_least_squares = squares.is_whole and is_free and np.isfinite(values[0])
        if self.is_least_squares:
            self.exploration = exploration
        return fits._replace(points=points, values=values)

    def _scanned(self, points: np.ndarray, place: int) -> np.ndarray:
        """Each point with the best size for one component, to about 1%."""
        for decades in (
            (np.arange(-24, 9.0), np.linspace(-1, 1, 15), np.linspace(-0.15, 0.15, 15)) if len(points) else ()
        ):
            trials = np.repeat(points[:, None], len(decades), 1)
            low = np.nan_to_num(self.landscape.box[0][place], neginf=0)
            trials[:, :, place] = low + (points[:, place, None] - low) * 10**decades
            values = self.terrain.screen(trials.reshape(-1, points.shape[1])).reshape(len(points), -1)
            points = np.where(
                np.isfinite(values.max(1))[:, None], trials[np.arange(len(points)), values.argmax(1)], points
            )
        return points

    def settle_down_to(self, depth: float) -> None:
        """Settle the ends that may lie within `depth` of the highest peak."""
        landscape, unfinished = self.landscape, 0
        is_rough = self.is_sketched or landscape.has_kinks  # the ends' values are then only estimates
        is_walled = landscape.is_concave and bool(landscape.margins) and landscape.space.size > 10
        for row, (value, is_level) in enumerate(zip(self.ends.values, self.ends.is_level, strict=True)):
            peaks = [peak for peak in self.peaks if peak.outcome not in (Outcome.SPIKE, Outcome.UNSETTLED)]
            unfinished += not is_level
            if row in self._settled or len(self._settled) >= MOST_SETTLED or not np.isfinite(value):
                continue
            if peaks and not self._is_worth_settling(row, peaks, depth, is_rough):
                continue
            if (
                is_level
                or unfinished
                <= (1 if len(peaks) < len(self._settled) else MOST_UNFINISHED * (1 + 2 * bool(landscape.switches)))
                or row == 0
            ):
                may_be_regular = not landscape.has_kinks and not is_walled
                self._settled[row] = self.settler.settle(self.ends.points[row], may_be_regular=may_be_regular)

    def _is_worth_settling(self, row: int, peaks: list[Peak], depth: float, is_rough: bool) -> bool:
        best, value = peaks[0], self.ends.values[row]
        if is_rough:
            rival = max(self.ends.values[own] for own, peak in self._settled.items() if peak is best)
            doubt = 2 * self.landscape.draw_count / self.landscape.sample_rows**0.5 if self.is_sketched else 1
            return bool(value > rival - depth - (TIE if len(peaks) > 3 else doubt)) and (
                len(peaks) < 3 or best.outcome == Outcome.ATTAINED
            )
        if best.outcome != Outcome.ATTAINED and len(peaks) >= 2:
            return bool(value > best.value + TIE)
        slack = 1e-3 + 10 * best.noise if self.ends.is_level[row] else 3
        return bool(
            value > best.value - depth - slack - (0.01 + 1e-4 * self.landscape.draw_count) * self.is_least_squares
        )
