"""One whole search: the starts, the climbs, and the peaks that the best of them lead to."""

from __future__ import annotations

import numpy as np

from estcli.inference.optimize.climbs.beam import beam_search
from estcli.inference.optimize.climbs.climber import Ends, full_climber
from estcli.inference.optimize.climbs.feasible import feasible_points
from estcli.inference.optimize.climbs.features import refit_to_features
from estcli.inference.optimize.climbs.multistart import STILL_TO_RISE, TIE, MultiStart
from estcli.inference.optimize.climbs.squares import Squares, least_squares
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.finish.refine import Refiner
from estcli.inference.optimize.problem.objective import Objective
from estcli.inference.optimize.starts.points import Starts
from estcli.inference.target import Target

NOISE_DECADES = np.arange(-24, 9.0), *(np.linspace(-most, most, 15) for most in (1, 0.15, 0.015))  # to within 1%
MOST_REFINED = 64
MOST_FAILURES = 2  # refinements that didn't converge, after which lower ends can't change the verdict
MOST_UNFINISHED = 3  # climbs that were still rising, to be followed further


class Search:
    """`ends` are where the climbs stopped, and `peaks` what has been refined of them, the highest first."""

    def __init__(self, target: Target) -> None:
        self.objective = objective = Objective(target)
        self.starts = Starts(objective)
        self.climber = full_climber(self.starts)
        self.refiner = Refiner(self.climber)
        self.multistart = MultiStart(self.climber, is_concave=objective.is_concave)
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
        if self.objective.is_sketched and not self.objective.margins:
            points = np.concatenate([points, self.climber.ascend(points[:1], 12).points])
        if not np.isfinite(values := self.refiner.natural.values(points)).any():
            points = np.concatenate([self.starts.draw(64), feasible_points(self.starts)])
            values = self.refiner.natural.values(points)
        return Ends.unclimbed(points, values).distinct(1)

    def _fits(self, squares: Squares) -> tuple[Ends, bool]:
        """The best least-squares fits, with good values for the other unknowns, and whether they end the search."""
        multistart, seeds = MultiStart(squares, is_concave=False), self._hinted(squares.starts)
        if not multistart.is_listed and len(beam := beam_search(squares, 16)):
            seeds, self.is_beam_searched = np.concatenate([seeds, beam]), True
        multistart.run(seeds)
        fits = multistart.ends.take(slice(len(multistart.leaders.points) + (64 if self.objective.fixed else 4)))
        if not len(fits.points):
            return fits, False
        refit = refit_to_features(squares, fits.points[0])
        fits = refit or fits
        inside = self.starts.admitted(fits.points.copy())
        points = np.where(np.isfinite(fits.points), fits.points + 1e-6 * (inside - fits.points), inside)
        unfitted = [x for x in self.objective.continuous if x.name not in squares.residuals.names]
        for place in self.objective.places(unfitted)[:8]:
            points = self.climber.resized(points, place, *NOISE_DECADES)
        values = self.climber.screen(points)
        if squares.is_whole and np.array_equal(inside[0], fits.points[0]) and np.isfinite(values[0]):
            self.is_least_squares, self.multistart = True, multistart
        return fits._replace(points=points, values=values), self.is_least_squares or refit is not None

    def refine_down_to(self, depth: float) -> None:
        """Refine the ends that may lie within `depth` of the highest peak."""
        for row, point in enumerate(self.ends.points):
            if row not in self._refined and len(self._refined) < MOST_REFINED and self._is_worth_refining(row, depth):
                self._refined[row] = self.refiner.refine(point, floor=self._attained_value - 1e-3)

    @property
    def _attained_value(self) -> float:
        return max((peak.value for peak in self.peaks if peak.outcome == Outcome.ATTAINED), default=-np.inf)

    def _is_worth_refining(self, row: int, depth: float) -> bool:
        ends, value = self.ends, self.ends.values[row]
        sound = {own: peak for own, peak in self._refined.items() if peak.outcome < Outcome.SPIKE}
        if (
            value == -np.inf
            or self._is_one_more_failure(value)
            or self.refiner.is_mere_rounding(ends.points[row], value)
        ):
            return False
        if not ends.is_converged[row] and not self._may_follow(row, has_failed=len(sound) < len(self._refined)):
            return False
        if not sound:
            return True
        top = max(sound, key=lambda own: sound[own].value)
        if sound[top].outcome != Outcome.ATTAINED and len(sound) >= 2:  # one ridge has any number of ends
            return bool(value > max(sound[top].value, ends.values[top]) + TIE)
        if self.objective.is_sketched or self.objective.has_kinks:  # the ends' values are then only estimates
            return self._may_match(row, top, depth) if len(sound) <= 3 else bool(value > ends.values[top] - depth - TIE)
        # A least-squares fit has its noise only to 1%, which costs the value 1e-4 for each draw.
        doubt = 1e-3 + 10 * sound[top].noise + self.is_least_squares * (0.01 + 1e-4 * self.objective.draw_count)
        return bool(value > sound[top].value - depth - (doubt if ends.is_converged[row] else STILL_TO_RISE))

    def _is_one_more_failure(self, value: float) -> bool:
        """Whether refinements keep stalling, or keep ending on spikes this high, where rounding stopped climbs."""
        stalls = sum(peak.outcome == Outcome.UNCONVERGED and peak.value > self._attained_value for peak in self.peaks)
        spikes = [self.ends.values[row] for row, peak in self._refined.items() if peak.outcome == Outcome.SPIKE]
        return stalls >= MOST_FAILURES or (len(spikes) >= MOST_FAILURES and value > spikes[-1] - 1)

    def _may_follow(self, row: int, *, has_failed: bool) -> bool:
        """Only the highest few unfinished climbs are followed, and only one within each branch of the switches."""
        earlier, objective = np.flatnonzero(~self.ends.is_converged[:row]), self.objective
        if not objective.switches or has_failed:
            return earlier.size < (1 if has_failed else MOST_UNFINISHED)
        branches = objective.branches(self.ends.points[[*earlier, row]])
        return not (branches[:-1] == branches[-1]).all(1).any()

    def _may_match(self, row: int, top: int, depth: float) -> bool:
        """Whether an end that was found on a sample, or with its kinks rounded, may be as high as the top one."""
        objective, shortfall = self.objective, self.ends.values[top] - self.ends.values[row] - depth
        if not self.objective.is_sketched:
            return bool(shortfall < 1)
        share = objective.draw_count / objective.sample_rows
        if shortfall > 2 * share * objective.sample_rows**0.5:
            return False
        # Over every row, a fit to the sample falls short of its peak by about `share` times half a chi-squared.
        own, best = self.refiner.natural.values(self.ends.points[[row, top]])
        return bool(own == -np.inf or own > best - depth - share * (objective.space.size + 10))
