"""The global search: climbs from many starts, then from changes to the best points, until those stop helping."""

from __future__ import annotations

import itertools

import numpy as np

from estcli.inference.optimize.climbs.climber import CLIMB_WORK, Climber, Ends
from estcli.inference.optimize.climbs.frequencies import frequency_grids, joint_peaks
from estcli.inference.optimize.problem.lattice import FEW_AXES

SCREEN_WORK = 1e6  # points times the cost of a value, in one round
LISTING_WORK = 4e6  # combinations of the discrete unknowns times the cost of a Hessian, to try them all
MOST_ROUNDS = 12
MOST_SWAPPED = 16  # components
MOST_KEPT = 256
STILL_TO_RISE = 3.0  # the most that an unfinished climb is expected to gain
TIE = 1e-6  # climbs that end this close in value may be ties


class MultiStart:
    """`ends` are the distinct peaks so far, the highest first."""

    def __init__(self, climber: Climber, *, is_concave: bool) -> None:
        self.climber, self.starts, self.is_concave = climber, climber.starts, is_concave
        self.lattice, self.rng = self.starts.lattice, self.starts.rng
        self.count = int(np.clip(CLIMB_WORK / climber.work, 6 if climber.space.size < 100 else 2, 48))
        self.pool = int(np.clip(SCREEN_WORK / climber.width, 4 * self.count, 1024))
        work = climber.work if climber.space.size else max(climber.width, len(self.lattice.axes)) / 8
        self.is_listed = self.lattice.count == 1 or self.lattice.count * max(work, 2) <= LISTING_WORK
        self.ends = Ends.unclimbed(np.empty((0, climber.objective.layout.size)), np.empty(0))
        self.arrivals = np.empty(0)  # the values at which walks from independent starts stopped
        self.is_finished = True  # False once a search runs out of rounds while it is still improving
        self._searched_from = -np.inf  # the best value when the lattice was last searched around its leader
        self._grids: dict[int, np.ndarray] = {}

    def run(self, seeds: np.ndarray) -> None:
        """Search from these points and from random ones."""
        is_simple = self.is_concave or not self.climber.space.size
        if is_simple and self.lattice.count == 1:
            self.add(self.starts.middle())
            return
        drawn = self._draw(min(self.pool, 32) if is_simple and self.is_listed else self.pool)
        # Just beside the middle, since at a shape of exactly 0 a formula such as (1 + c y)^(-1/c) means nothing.
        middle, scale = self.starts.middle(), self.starts.scale[self.climber.places]
        middle[:, self.climber.places] += 1e-3 * (drawn[:1] - middle)[:, self.climber.places].clip(-scale, scale)
        first = np.concatenate([seeds, middle, drawn])
        if is_simple and self.is_listed:
            self.add(self._best_of(first, 1))
            self._search_lattice(self.ends.points if len(self.ends.points) else first[:1], first[-4:])
            return
        self._grids = frequency_grids(self.climber, first[0])
        picked = np.concatenate([seeds, self._mixed(first[len(seeds) :]), self._scanned(drawn[:3])])
        if len(paired := joint_peaks(self.climber, drawn[:6], self._grids)):
            picked = np.concatenate([picked, self._best_of(paired, self.count // 2)])
        climbed = self.add(picked)
        self._search_lattice(climbed.points, drawn[:4])
        # Where seeds from another search are still the best, that search has done most of the exploring.
        is_confirmed = len(seeds) > 1 and climbed.values[: len(seeds)].max() > self.best_value - TIE
        is_large = self.climber.space.size + len(self.lattice.axes) > 3
        self.count = self.count // 2 if is_confirmed and self.count >= 12 else self.count
        self.is_finished = self._is_unanimous(climbed) or self._improve(2 if is_large and not is_confirmed else 1)

    def _improve(self, patience: int) -> bool:
        """Whether `patience` rounds in a row found nothing new before the rounds ran out."""
        quiet = 0
        for _ in range(MOST_ROUNDS):
            before = self.leaders
            proposals = [self._mixed(self._draw(self.pool), self.count // 2)]
            if len(before.points):
                proposals += [
                    self._redrawn(before.points),
                    self._mirrored(before.points),
                    self._scanned(before.points[:1]),
                ]
            climbed = self.add(np.concatenate(proposals))
            self._search_lattice(climbed.points)
            after = self.leaders
            rise = after.values.max(initial=-np.inf) - before.values.max(initial=-np.inf)
            has_risen = after.is_converged.any() and rise > 1e-4  # creeping up a ridge finds nothing new
            has_spread = len(before.values) < len(after.values) <= 24 and not after.is_wide.any()
            quiet = 0 if has_risen or has_spread else quiet + 1
            if quiet >= patience:
                return True
        return False

    @property
    def leaders(self) -> Ends:
        """The best converged ends, which may be ties, or failing those the highest."""
        ends = self.ends.take(self.ends.is_converged) if self.ends.is_converged.any() else self.ends.take(slice(1))
        return ends.take(ends.values >= ends.values.max(initial=-np.inf) - TIE)

    @property
    def best_value(self) -> float:
        return float(self.leaders.values.max(initial=-np.inf))

    def add(self, points: np.ndarray, limit: int = 40) -> Ends:
        """Climb from these points. The highest that were still rising go on for longer."""
        if not len(points):
            return self.ends.take(slice(0))
        climbed = self.climber.ascend(points, limit)
        best = max(self.best_value, climbed.values[climbed.is_converged].max(initial=-np.inf))
        rising = np.flatnonzero(~climbed.is_converged & (climbed.values > best - STILL_TO_RISE))
        if (rising := rising[np.argsort(-climbed.values[rising])[:3]]).size:
            further = self.climber.ascend(climbed.points[rising], 3 * limit)
            rises = further.values >= climbed.values[rising]
            climbed.put(rising[rises], further.take(rises))
        self._keep(climbed)
        return climbed

    def _keep(self, new: Ends) -> None:
        ends = self.ends.joined(new)
        level, rising = ends.take(ends.is_converged).distinct(MOST_KEPT), ends.take(~ends.is_converged).distinct(8)
        ends = level.joined(rising)
        self.ends = ends.take(np.argsort(-ends.values, kind="stable"))

    def _draw(self, count: int) -> np.ndarray:
        return self.starts.draw(count, names=self.climber.names, grids=self._grids)

    def _best_of(self, points: np.ndarray, count: int) -> np.ndarray:
        values = self.climber.screen(points)
        return points[np.argsort(-values, kind="stable")[: min(count, np.isfinite(values).sum())]]

    def _mixed(self, points: np.ndarray, count: int | None = None) -> np.ndarray:
        """The highest, and as many again from the rest of the better half, since the highest tend to be alike."""
        count, ranked = count or self.count, self._best_of(points, max(len(points) // 2, self.count))
        return np.concatenate([ranked[: count // 2], self.rng.permutation(ranked[count // 2 :])[: count - count // 2]])

    def _is_unanimous(self, climbed: Ends) -> bool:
        if self._grids or self.lattice.count > 1 or climbed.is_converged.sum() < 6:
            return False
        return bool(climbed.like(int(climbed.values.argmax())).mean() > 0.95)

    def _redrawn(self, leaders: np.ndarray) -> np.ndarray:
        """The leaders with one, two or half of their components drawn again."""
        places = np.concatenate([self.climber.places, self.lattice.places])
        fresh, kept = self._draw(self.pool), leaders[self.rng.integers(len(leaders), size=self.pool)]
        share = self.rng.choice([1, 2, len(places) / 2], (self.pool, 1)) / len(places)
        is_fresh = self.rng.random(fresh.shape) < share
        is_fresh[np.arange(self.pool), self.rng.choice(places, self.pool)] = True
        return self._mixed(self.starts.admitted(np.where(is_fresh, fresh, kept)))

    def _mirrored(self, leaders: np.ndarray) -> np.ndarray:
        """As ties are related: one component negated, two swapped, or all those with like ranges passed round."""
        places = self.climber.places[:MOST_SWAPPED]
        pairs = list(itertools.combinations_with_replacement(places, 2))
        images = np.repeat(self.rng.permutation(leaders)[None, :6], len(pairs) + 1, 0)
        for image, (i, j) in zip(images[1:], pairs, strict=True):
            image[:, [i, j]] = -image[:, [i]] if i == j else image[:, [j, i]]
        ranges = np.transpose(self.climber.objective.box)[places]
        for alike in (places[(ranges == own).all(1)] for own in np.unique(ranges, axis=0)):
            images[0][:, alike] = images[0][:, np.roll(alike, 1)]
        return self._best_of(self.starts.admitted(images.reshape(-1, leaders.shape[1])), self.count // 2)

    def _scanned(self, bases: np.ndarray) -> np.ndarray:
        """The highest peaks along each frequency's grid, from each base."""
        found = [bases[:0]]
        for base, (place, grid) in itertools.product(bases, self._grids.items()):
            points = np.tile(base, (len(grid), 1))
            points[:, place] = grid
            values = self.climber.screen(points)
            peaks = np.flatnonzero((values >= np.roll(values, 1)) & (values >= np.roll(values, -1)))
            found.append(points[peaks[np.argsort(-values[peaks])[: max(3, self.count // (2 * len(bases)))]]])
        return np.concatenate(found)

    def _search_lattice(self, points: np.ndarray, spares: np.ndarray | None = None) -> None:
        """Try every combination of the discrete unknowns if that is affordable, or else walk from these points."""
        if self.lattice.count == 1 or not len(points):
            return
        if not self.is_listed:
            self._walk(points)
        elif (best := self.best_value) > self._searched_from + TIE or best == -np.inf:
            self._list(points, spares)
            self._searched_from = best

    def _list(self, points: np.ndarray, spares: np.ndarray | None) -> None:
        bases = self.leaders.points[:1] if len(self.leaders.points) else points[:1]
        bases = np.concatenate([bases, spares]) if spares is not None and self.climber.space.size else bases
        every = self.lattice.every()
        for some in np.array_split(every, 1 + every.size // 1_000_000):
            trials = np.repeat(bases[None], len(some), 0)
            trials[:, :, self.lattice.places] = some[:, None]
            self.add(self.climber.best_of_each(trials, 1)[:, 0])

    def _walk(self, points: np.ndarray) -> None:
        """By single moves, and from a new best point by wider ones: a slanting ridge stops any single move."""
        climber, walkers = self.climber, self.climber.ascend(points)
        if climber.objective.space.size and len(self.lattice.axes) <= FEW_AXES:
            walkers = walkers.distinct(max(2, self.count // 6))
        walkers = climber.walk(walkers)
        if walkers.values.max(initial=-np.inf) > self._searched_from + TIE:
            rows, breadth = (
                np.argsort(-walkers.values)[: 1 if climber.objective.space.size else 2],
                max(300, SCREEN_WORK / max(climber.width, 25)),
            )
            walkers.put(rows, climber.walk(walkers.take(rows), breadth))
            self._searched_from = walkers.values.max()
            nearest = self.lattice.neighbours(walkers.points[rows]).reshape(-1, points.shape[1])
            self.add(self._best_of(nearest, self.count))  # they may be ties
        self._keep(walkers)
        self.arrivals = self.arrivals if self.arrivals.size else walkers.values
