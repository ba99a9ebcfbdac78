"""The search for the maxima of several unknowns: climb, finish the best candidates, and judge the highest peak."""

from __future__ import annotations

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.errors import Failure, NoAnswer, NotConverged
from estcli.graph.analysis.signs import is_concave
from estcli.graph.program import Program, evaluate
from estcli.inference.gaussian.recognize import normal_factor
from estcli.inference.optimize import existence
from estcli.inference.optimize.ascent import Candidates, feasible_points
from estcli.inference.optimize.build_up import noise_level
from estcli.inference.optimize.finish import Finisher
from estcli.inference.optimize.maxima import DECISIVE, MOST_TIES, SAME_VALUE, TIE, Outcome, Peak, distinct
from estcli.inference.optimize.multistart import MOST_SOUGHT_TIES, MultiStart
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.starts import Starts
from estcli.inference.optimize.variable_projection import LeastSquares, least_squares
from estcli.method import Method, joined

NOISE_DECADES = np.arange(-24, 9.0), *(np.linspace(-most, most, 15) for most in (1, 0.15, 0.015))  # to within 1%
MOST_FAILURES = 2  # finishes that didn't converge, after which lower candidates can't change the verdict
MOST_UNFINISHED = 3  # climbs that were still rising, to be followed further
MOST_LINES = 48  # peaks of a periodogram that are climbed
MOST_PURSUED = 2e7  # numbers in the linear columns of every row

_TOO_MANY = "The discrete unknowns have too many combinations to try them all."
LISTED = Method("every discrete value", "The discrete unknowns have few enough combinations to try them all.")
BEAM = Method("beam search of the discrete values", _TOO_MANY)
LOCAL = Method("local search of the discrete values", _TOO_MANY)
LINEAR_SQUARES = Method(
    "least squares by QR", "The noise is normal and its mean is linear in the unknowns, so one solve is exact."
)
NONLINEAR_SQUARES = Method(
    "least squares from many starts", "The noise is normal, but its mean isn't linear and may have several optima."
)
PERIODOGRAM = Method(
    "least squares from the periodogram's peaks", "The mean is one wave, and no other frequency could fit as well."
)
CONCAVE = Method(
    "Newton on a concave objective",
    "The formula is concave, so the one peak that Newton's method reaches is the highest.",
)
MANY_STARTS = Method("Newton from many starts", "The formula doesn't show that there is only one peak.")
HELD = Method(
    "finished on a boundary or a kink", "There the slope need not be 0, so a barrier method finds the maximum."
)


class Found(NamedTuple):
    ties: list[Peak]
    method: Method
    notes: list[str]
    is_unbounded: bool


class Search:
    """`candidates` are where the climbs stopped, and `peaks` what has been finished of them, the highest first."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.starts = objective, Starts(objective)
        self.finisher = Finisher(self.starts)
        self.multistart: MultiStart | None = None  # the one that has the last word
        self._exchangeable: list[np.ndarray] = []
        self._is_decoded = False
        self._clearance = 0.0  # below the best peak, down to which a periodogram has shown every other
        self._finished: dict[int, Peak] = {}
        is_plain = objective.is_concave and self.starts.lattice.count == 1
        self.candidates = self._one_start() if is_plain else self._many_starts()

    def _one_start(self) -> Candidates:
        """Any will do where the objective is concave, and the maximum for a sample of the rows is a near one."""
        objective, points = self.objective, np.concatenate([self.starts.given(), self.starts.middle()])
        if objective.is_sketched and not objective.margins:
            points = np.concatenate([points, self.finisher.ascent.climb(points[:1], 12).points])
        values = objective.values(points)
        if not np.isfinite(values).any():
            points = np.concatenate([self.starts.draw(64), feasible_points(self.starts)])
            values = objective.values(points)
        return Candidates.unclimbed(points, values).distinct(1)

    def _many_starts(self) -> Candidates:
        """Least squares goes first, and ends the search if it has the same maximisers."""
        trusted, seeds = self.starts.given(), self.starts.middle()[:0]
        self.multistart = multistart = MultiStart(self.finisher.ascent)
        squares = None if self.objective.is_concave and multistart.is_listed else least_squares(self.starts)
        if squares is not None:
            fitting = MultiStart(squares)
            lines, clearance = self._at_lines(squares, fitting)
            if clearance > 0:
                fitting.adopt(lines)
                completed, is_inside = self._completed(squares, fitting.found)
                if is_inside:
                    self.multistart, self._clearance = fitting, clearance
                    return completed
            self._exchangeable = list(filter(self._is_symmetric, squares.exchangeable()))
            multistart.exchangeable = fitting.exchangeable = self._exchangeable
            decoded = seeds if fitting.is_listed else squares.decoded(16)
            self._is_decoded = len(decoded) > 0
            fitting.run(np.concatenate([trusted, decoded]), lines.points)
            fits = fitting.found.take(slice(len(fitting.leaders.points) + (64 if self.objective.fixed else 4)))
            if len(fits.points):
                better = self._with_narrow_features(squares, fits)
                completed, is_inside = self._completed(squares, better or fits)
                if better is not None or (squares.is_exact and is_inside):
                    self.multistart = fitting
                    return completed
                is_clear = fitting.is_clear and squares.is_whole
                if is_clear and multistart.accept(completed.points[:1], noise_level(squares)):
                    return multistart.found
                seeds = completed.points[: multistart.count]
                trusted = np.concatenate([trusted, seeds[: int(fitting.is_confirmed)]])
        multistart.run(trusted, seeds)
        if not len(multistart.found.points):
            multistart.run(seeds[:0], feasible_points(self.starts))
        return multistart.found

    def _at_lines(self, squares: LeastSquares, fitting: MultiStart) -> tuple[Candidates, float]:
        """The fits of one wave at each peak of its periodogram that could beat the first.

        Also how far below the best of them, in log likelihood, the fits at the other peaks lie: 0 if that isn't known.
        """
        grids = fitting.grids if squares.is_exact and 0 < squares.size <= 2 else {}
        place, lines = next(((i, grid.lines) for i, grid in grids.items() if grid.lines), (0, None))
        if lines is None or np.isnan(lines.values[0]):
            return fitting.found, 0.0

        def climbed(values: np.ndarray) -> Candidates:
            phases = self.objective.periods * np.arange(4 if squares.size > 1 else 1)[:, None] / 4
            trials = np.tile(self.starts.middle() + phases, (values.size, 1, 1))
            trials[..., place] = values[:, None]
            return squares.climb(squares.best_of_each(trials, 1)[:, 0])

        fits, rows = climbed(lines.values[:1]), squares.residuals.size
        left = np.exp(-2 * fits.values[0] / rows)
        is_rival = lines.most_explained > 1 - left / lines.energy
        rivals = lines.values[1:][is_rival[1:]][:MOST_LINES]
        if np.isfinite(rivals).any():
            fits = fits.joined(climbed(rivals[np.isfinite(rivals)]))
        is_complete = rivals.size < MOST_LINES and np.isfinite(rivals).all() and not is_rival[-1]
        if not (is_complete and fits.is_converged.all()) or np.isfinite(grids[place].trusted).any():
            return fits, 0.0
        next_left = lines.energy * (1 - lines.most_explained[~is_rival][0])
        has_noise = not self.objective.names <= squares.residuals.names
        return fits, rows / 2 * np.log(next_left / left) if has_noise else (next_left - left) / 2

    def _is_symmetric(self, places: np.ndarray) -> bool:
        """Whether these like parts can change places: a swap and a cycle make every other ordering."""
        images = np.tile(self.starts.draw(16), (3, 1, 1))
        images[1][:, places[[1, 0]]], images[2][:, np.roll(places, 1, 0)] = (
            images[0][:, places[:2]],
            images[0][:, places],
        )
        values = self.finisher.ascent.screen(images)
        return bool(np.isfinite(values).any() and np.allclose(values, values[0], rtol=1e-12, atol=1e-12))

    def _with_narrow_features(self, sampled: LeastSquares, fits: Candidates) -> Candidates | None:
        """A better fit, if the residuals of every row show a line that the sample of rows missed."""
        objective = self.objective
        cost = sampled.cost / sampled.residuals.size * objective.draw_count
        if not (objective.is_sketched and sampled.has_centres and cost < MOST_PURSUED):
            return None
        squares, best = sampled.with_every_row(), None
        fit = squares.climb(fits.points[:1], 5)
        for _ in squares.parts:
            trial = squares.pursued(fit.points[0], {})[-1:]
            if not squares.screen(trial)[0] > fit.values[0] + DECISIVE:
                break
            best = fit = squares.climb(trial, 15)
        return best

    def _completed(self, squares: LeastSquares, fits: Candidates) -> tuple[Candidates, bool]:
        """With good sizes for the unknowns that least squares doesn't fit, and whether the best fit was inside."""
        objective, ascent = self.objective, self.finisher.ascent
        inside = self.starts.admitted(fits.points.copy())
        # One that is on an end moves off it by so little that the fit stays as it is.
        points = np.where(np.isfinite(fits.points), fits.points + 1e-6 * (inside - fits.points), inside)
        unfitted = objective.layout.places(
            x.symbol for x in objective.continuous if x.name not in squares.residuals.names
        )
        if (sized := self._with_noise_fitted(squares, points, fits.values, unfitted)) is not None:
            points, unfitted = sized, unfitted[:0]
        for place, decades in itertools.product(unfitted[:8], NOISE_DECADES):
            low = np.nan_to_num(objective.box[0, place], neginf=0)
            trials = np.repeat(points[:, None], len(decades) + 1, 1)
            trials[:, 1:, place] = low + (points[:, place, None] - low) * 10**decades
            points = ascent.best_of_each(trials, 1)[:, 0]
        values = ascent.screen(points)
        is_inside = np.array_equal(inside[0], fits.points[0]) and values[0] > -np.inf
        return fits._replace(points=points, values=values), is_inside

    def _with_noise_fitted(
        self, squares: LeastSquares, points: np.ndarray, values: np.ndarray, places: np.ndarray
    ) -> np.ndarray | None:
        """If these places are one unknown, of which the noise's sd is a power: the points with that at its best."""
        objective = self.objective
        if not squares.is_exact or places.size != 1 or objective.fixed or objective.is_sketched:
            return None
        (noise, *_), (place,) = filter(None, map(normal_factor, objective.target.factors)), places
        if noise.law.sd is None or len(noise.law.sd.names) != 1:
            return None
        trials, points = np.repeat(self.starts.middle(), 3, 0), points.copy()
        trials[:, place] *= np.exp([0, 1, 2])
        powers = np.diff(np.log(evaluate(noise.law.sd, objective.layout.split(trials)).ravel()))
        # The residuals are in units of the sd at the middle, and a value is -n/2 log(their sum of squares).
        rows = squares.residuals.size
        draws = rows if noise.factor.counts is None else noise.factor.counts.mean() * rows
        points[:, place] = trials[0, place] * np.exp((-values / rows - np.log(draws) / 2) / powers[0])
        is_inside = (objective.box[0, place] < points[:, place]) & (points[:, place] < objective.box[1, place])
        return points if np.isclose(*powers) and is_inside.all() else None

    @property
    def is_least_squares(self) -> bool:
        ascent = self.multistart and self.multistart.ascent
        return isinstance(ascent, LeastSquares) and ascent.is_exact

    @property
    def peaks(self) -> list[Peak]:
        return sorted(self._finished.values(), key=lambda peak: -peak.value)

    def orderings(self, peaks: list[Peak]) -> list[Peak]:
        """The peaks with their like parts in every order or, of too many, in some that put each part in each place."""
        return [peak.permuted(order) for peak in peaks for order in self.orders]

    @cached_property
    def orders(self) -> list[np.ndarray]:
        orders = [np.arange(self.objective.layout.size)]
        for places in self._exchangeable:
            count = len(places)
            chosen = list(itertools.islice(itertools.permutations(range(count)), MOST_SOUGHT_TIES))
            if len(chosen) < math.factorial(count):
                chosen[1 - count :] = [tuple(np.roll(range(count), shift)) for shift in range(1, count)]
            earlier, orders = orders, []
            for order, permutation in itertools.product(earlier, chosen):
                orders.append(order.copy())
                orders[-1][places] = places[list(permutation)]
        return orders[:MOST_TIES]

    def finish_down_to(self, depth: float) -> None:
        """Finish the candidates that may lie within `depth` of the highest peak."""
        for row, point in enumerate(self.candidates.points):
            if row not in self._finished and len(self._finished) < MOST_TIES and self._may_matter(row, depth):
                self._finished[row] = self.finisher.finish(point)

    def survey(self, depth: float) -> bool:
        """Find and finish the peaks within `depth` of the highest, and say whether the search for them settled."""
        self.finish_down_to(depth)
        if self.multistart is None or self.starts.lattice.count > 1 or depth < self._clearance:
            return True
        ascent, best = self.multistart.ascent, self.multistart.best_value
        if isinstance(ascent, LeastSquares) and self.objective.names <= ascent.residuals.names:
            half = (
                ascent.residuals.size / 2
            )  # with known noise the log likelihood is -RSS/2, and these are -n/2 log RSS
            depth = half * np.log1p(2 * depth * np.exp(best / half))
        found = self.multistart.survey(depth + SAME_VALUE)
        if found is None:
            return False
        known = np.array([peak.point[ascent.places] for peak in self.peaks])
        for row in np.union1d(np.flatnonzero(found.is_converged)[:MOST_TIES], found.outermost(ascent.places)):
            peak = found.take([row])
            if (np.abs(known - peak.points[:, ascent.places]) > peak.spread[:, ascent.places]).any(1).all():
                peak = self._completed(ascent, peak)[0] if isinstance(ascent, LeastSquares) else peak
                self._finished[len(self.candidates.points)] = self.finisher.finish(peak.points[0])
                self.candidates = self.candidates.joined(peak)
        return True

    def _may_matter(self, row: int, depth: float) -> bool:
        objective, values, value = self.objective, self.candidates.values, self.candidates.values[row]
        sound = {i: peak for i, peak in self._finished.items() if peak.outcome < Outcome.UNBOUNDED}
        is_converged = self.candidates.is_converged[row]
        if value == -np.inf or self._is_one_more_failure(value):
            return False
        if not is_converged and not self._may_follow(row, has_failed=len(sound) < len(self._finished)):
            return False
        if not sound:
            return True
        # Rounding beside one 0/0 makes any number of peaks.
        if self.finisher.has_met_cancellation and objective.rounding(self.candidates.points[row]) > TIE:
            return False
        top = max(sound, key=lambda i: sound[i].value)
        if sound[top].outcome != Outcome.ATTAINED and len(sound) >= 2:  # one ridge has any number of ends
            return bool(value > max(sound[top].value, values[top]) + TIE)
        if objective.is_sketched or objective.kinks:  # the candidates' values are then only estimates
            return self._may_match(row, top, depth) if len(sound) <= 3 else bool(value > values[top] - depth - TIE)
        # A least-squares fit has its noise only to 1%, which costs the value 1e-4 for each draw.
        slack = SAME_VALUE + 10 * sound[top].noise + self.is_least_squares * (0.01 + 1e-4 * objective.draw_count)
        return bool(value > sound[top].value - depth - (slack if is_converged else DECISIVE))

    def _is_one_more_failure(self, value: float) -> bool:
        """Whether finishes keep stalling, or keep ending on poles this high, where rounding stopped climbs."""
        attained = max((peak.value for peak in self.peaks if peak.outcome == Outcome.ATTAINED), default=-np.inf)
        stalls = sum(peak.outcome == Outcome.NOT_CONVERGED and peak.value > attained for peak in self.peaks)
        poles = [self.candidates.values[i] for i, peak in self._finished.items() if peak.outcome == Outcome.UNBOUNDED]
        return stalls >= MOST_FAILURES or (len(poles) >= MOST_FAILURES and value > poles[-1] - 1)

    def _may_follow(self, row: int, *, has_failed: bool) -> bool:
        """Only the highest few unfinished climbs are followed, and only one within each cell of the steps."""
        earlier = np.flatnonzero(~self.candidates.is_converged[:row])
        if not self.objective.cell.steps or has_failed:
            return earlier.size < (1 if has_failed else MOST_UNFINISHED)
        cells = self.finisher.within_cell.given(self.candidates.points[[*earlier, row]])
        return not (cells[:-1] == cells[-1]).all(1).any()

    def _may_match(self, row: int, top: int, depth: float) -> bool:
        """Whether a candidate that was found on a sample, or with its kinks rounded, may be as high as the top one."""
        objective, shortfall = self.objective, self.candidates.values[top] - self.candidates.values[row] - depth
        if not objective.is_sketched:
            return bool(shortfall < 1)
        share = objective.draw_count / objective.sample_rows
        if shortfall > 2 * share * objective.sample_rows**0.5:
            return False
        # Over every row, a fit to the sample falls short of its peak by about `share` times half a chi-squared.
        value, best = objective.values(self.candidates.points[[row, top]])
        return bool(value == -np.inf or value > best - depth - share * (objective.size + 10))

    def maxima(self) -> Found:
        """The highest peak and its ties. Raises where there is no maximum, or the best point is unconfirmed."""
        self.finish_down_to(0)
        best, pole = self._best_peak()
        attained = [peak for peak in self.peaks if peak.outcome == Outcome.ATTAINED]
        ties = distinct([best, *(peak for peak in attained if abs(best.value - peak.value) <= best.noise + peak.noise)])
        notes, multistart = [], self.multistart
        if multistart is not None:
            existence.check_aliases(self.objective, multistart.grids, ties)
            existence.check_endless_steps(self.finisher.ascent, ties)
            self._check_confirmed(multistart, ties, has_pole=pole is not None)
        if pole is not None:
            subject, where = self.objective.target.subject, existence.describe_pole(self.objective, pole)
            notes.append(f"{subject} also grows without bound {where}. This is its best regular maximum.")
        ties = distinct(self.orderings(ties))[:MOST_TIES]
        is_cut_short = len(ties) >= MOST_TIES or any(
            math.factorial(len(x)) > MOST_SOUGHT_TIES for x in self._exchangeable
        )
        if is_cut_short or (len(ties) > 1 and multistart is not None and not multistart.is_listed):
            notes.append("There may be more ties than those listed.")
        return Found(ties, self._method(best), notes, pole is not None)

    def _best_peak(self) -> tuple[Peak, np.ndarray | None]:
        """The highest peak that is not a pole, which must be a true maximum, and a point on a pole if there is one."""
        objective, peaks = self.objective, self.peaks
        if not peaks:
            raise self._nothing_found()
        # A maximum no higher than a ridge is not the only one, but a stalled climb must be clearly higher to count.
        handicaps = {Outcome.NOT_IDENTIFIED: 1e-9, Outcome.NOT_ATTAINED: TIE, Outcome.NOT_CONVERGED: -TIE}
        others = [peak for peak in peaks if peak.outcome != Outcome.UNBOUNDED]
        if not others:
            raise existence.unbounded(objective, peaks[0].point)
        best = max(others, key=lambda peak: peak.value + handicaps.get(peak.outcome, 0) * (1 + 1e6 * peak.noise))
        beside_pole = best
        if best.outcome == Outcome.NOT_CONVERGED:  # as a climb is on its way into a pole
            beside_pole = next((peak for peak in others if peak.outcome == Outcome.ATTAINED), best)
        # Beside a ridge, a pole that stands only a little higher is the rounding far along it.
        stands_clear = best.outcome == Outcome.ATTAINED or peaks[0].value > best.value + DECISIVE
        if peaks[0].outcome == Outcome.UNBOUNDED and stands_clear:
            pole: np.ndarray | None = peaks[0].point
        else:
            pole = None if self.is_least_squares else existence.find_pole(self.starts, beside_pole)
        best = best if pole is None else beside_pole
        if best.outcome != Outcome.ATTAINED:
            raise existence.failure_at(objective, best) if pole is None else existence.unbounded(objective, pole, best)
        return best, pole

    def _nothing_found(self) -> Failure:
        """No point has a positive density."""
        objective, pole = self.objective, existence.find_pole(self.starts, None)
        if pole is not None:
            return existence.unbounded(objective, pole)
        ((_, most),) = Program(objective.constrained).bounds(*map(objective.layout.split, objective.box))
        is_listed = self.multistart is None or self.multistart.is_listed
        is_convex = bool(objective.margins) and is_concave(objective.margins, objective.names)
        if most == -np.inf or (is_listed and (is_convex or not objective.size)):
            message = "No value of the unknowns that the prior allows can give this observation."
            return NoAnswer("impossible_observation", message)
        return NotConverged(
            "No value of the unknowns was found at which the observation is possible."
            " If you know one, give it under `start`."
        )

    def _check_confirmed(self, multistart: MultiStart, ties: list[Peak], *, has_pole: bool) -> None:
        """Between poles lie any number of narrow peaks, of which the highest is of no interest."""
        for place, grid in multistart.grids.items():
            if not any(grid.trusted[0] < tie.point[place] < grid.trusted[1] for tie in ties):
                name = self.objective.unknowns.labels[place]
                raise NotConverged(f"The peaks along `{name}` keep rising as far as they can be searched. Bound it.")
        leader = next((row for row, peak in self._finished.items() if peak is ties[0]), 0)
        is_in_doubt = self.candidates.is_converged[leader] and not (multistart.is_confirmed or has_pole)
        if is_in_doubt or not multistart.is_settled:
            raise NotConverged(
                "The search kept finding different maxima, so the highest that it found may not be the highest of all."
                " Narrow the ranges of the unknowns, or give values near the answer under `start`."
            )

    def _method(self, peak: Peak) -> Method:
        objective, multistart, parts = self.objective, self.multistart, []
        if objective.discrete:
            parts.append(LISTED if multistart is None or multistart.is_listed else BEAM if self._is_decoded else LOCAL)
        if self._clearance:
            parts.append(PERIODOGRAM)
        elif multistart is not None and self.is_least_squares:
            parts.append(NONLINEAR_SQUARES if multistart.ascent.size else LINEAR_SQUARES)
        elif objective.size:
            parts.append(CONCAVE if objective.is_concave else MANY_STARTS)
        if peak.has_no_se[objective.layout.places(x.symbol for x in objective.continuous)].any():
            parts.append(HELD)
        return joined(", ", parts)
