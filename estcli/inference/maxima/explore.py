"""The global search: climbs from many starts, then from changes to the best points, until those stop helping."""

from __future__ import annotations

import itertools

import numpy as np

from estcli.inference.maxima.terrain import Ends, Terrain
from estcli.inference.maxima.waves import frequency_grids, joint_peaks

CLIMB_WORK = 1.5e5  # starts times the cost of a Hessian, in one round
SCREEN_WORK = 1e6  # points times the cost of a value, in one round
LISTING_WORK = 4e6  # combinations of the discrete unknowns times the cost of a Hessian, to try them all
MOST_ROUNDS = 12
MOST_KEPT = 256
TIE = 1e-6  # climbs that end this close in value may be ties


class Exploration:
    """`ends` are the distinct peaks so far, the highest first."""

    def __init__(self, terrain: Terrain, *, is_concave: bool) -> None:
        self.terrain, self.starts, self.is_concave = terrain, terrain.starts, is_concave
        self.lattice, self.rng = self.starts.lattice, self.starts.rng
        self.count = int(np.clip(CLIMB_WORK / terrain.work, 6 if terrain.space.size < 100 else 2, 48))
        self.pool = int(np.clip(SCREEN_WORK / terrain.width, 4 * self.count, 1024))
        work = terrain.work if terrain.space.size else max(terrain.width, len(self.lattice.axes)) / 8
        self.is_listed = self.lattice.count == 1 or self.lattice.count * max(work, 2) <= LISTING_WORK
        self.ends = Ends.unclimbed(np.empty((0, terrain.landscape.layout.size)), np.empty(0))
        self.arrivals = np.empty(0)  # the values at which walks from independent starts stopped
        self.is_finished = True  # False once a search runs out of rounds while it is still improving
        self._searched_from = -np.inf  # the best value when the lattice was last searched around its leader
        self._grids: dict[int, np.ndarray] = {}

    def run(self, seeds: np.ndarray) -> None:
        """Search from these points and from random ones."""
        is_simple = self.is_concave or not self.terrain.space.size
        if is_simple and self.lattice.count == 1:
            self.add(self.starts.middle())
            return
        drawn = self._draw(min(self.pool, 32) if is_simple and self.is_listed else self.pool)
        first = np.concatenate([seeds, self.starts.middle(), drawn])
        if is_simple and self.is_listed:
            self.add(self._best_of(first, 1))
            self.search_lattice(self.ends.points if len(self.ends.points) else first[:1], first[-4:])
            return
        self._grids = frequency_grids(self.terrain, first[0])
        picked = np.concatenate([seeds, self._mixed(first[len(seeds) :]), self._scanned(drawn[:3])])
        if len(paired := joint_peaks(self.terrain, drawn[:6], self._grids)):
            picked = np.concatenate([picked, self._best_of(paired, self.count // 2)])
        climbed = self.add(picked)
        self.search_lattice(climbed.points, drawn[:4])
        self.is_finished = self._is_unanimous(climbed) or self._improve()

    def _improve(self) -> bool:
        """Whether the rounds stopped finding anything new before they ran out."""
        quiet, patience = 0, 2 if self.terrain.space.size + len(self.lattice.axes) > 3 else 1
        for _ in range(MOST_ROUNDS):
            before = self.leaders
            proposals = [self._mixed(self._draw(self.pool), self.count // 2)]
            if len(before.points):
                proposals += [self._changed(before.points), self._scanned(before.points[:1])]
            climbed = self.add(np.concatenate(proposals))
            self.search_lattice(climbed.points)
            after = self.leaders
            has_risen = after.values.max(initial=-np.inf) > before.values.max(initial=-np.inf) + 1e-4
            has_spread = len(before.values) < len(after.values) <= 24 and not after.is_wide.any()
            quiet = 0 if has_risen or has_spread else quiet + 1
            if quiet >= patience:
                return True
        return False

    @property
    def leaders(self) -> Ends:
        """The best converged ends, which may be ties, or failing those the highest."""
        ends = self.ends.take(self.ends.is_level) if self.ends.is_level.any() else self.ends.take(slice(1))
        return ends.take(ends.values >= ends.values.max(initial=-np.inf) - TIE)

    def add(self, points: np.ndarray, limit: int = 40) -> Ends:
        """Climb from these points. The highest that were still rising go on for longer."""
        if not len(points):
            return self.ends.take(slice(0))
        climbed = self.terrain.ascend(points, limit)
        best = max(self.leaders.values.max(initial=-np.inf), climbed.values[climbed.is_level].max(initial=-np.inf))
        rising = np.flatnonzero(~climbed.is_level & (climbed.values > best - 3))
        if (rising := rising[np.argsort(-climbed.values[rising])[:3]]).size:
            further = self.terrain.ascend(climbed.points[rising], 3 * limit)
            rises = further.values >= climbed.values[rising]
            climbed.put(rising[rises], further.take(rises))
        self._keep(climbed)
        return climbed

    def _keep(self, new: Ends) -> None:
        ends = self.ends.joined(new)
        level, rising = ends.take(ends.is_level).distinct(MOST_KEPT), ends.take(~ends.is_level).distinct(8)
        ends = level.joined(rising)
        self.ends = ends.take(np.argsort(-ends.values, kind="stable"))

    def _draw(self, count: int) -> np.ndarray:
        points = self.starts.draw(count, names=self.terrain.names)
        for place, grid in self._grids.items():
            points[:, place] = self.rng.choice(grid, count)
        return points

    def _best_of(self, points: np.ndarray, count: int) -> np.ndarray:
        values = self.terrain.screen(points)
        return points[np.argsort(-values, kind="stable")[: min(count, np.isfinite(values).sum())]]

    def _mixed(self, points: np.ndarray, count: int | None = None) -> np.ndarray:
        """The highest, and as many again from the rest of the better half, since the highest tend to be alike."""
        count, ranked = count or self.count, self._best_of(points, max(len(points) // 2, self.count))
        return np.concatenate([ranked[: count // 2], self.rng.permutation(ranked[count // 2 :])[: count - count // 2]])

    def _is_unanimous(self, climbed: Ends) -> bool:
        if self._grids or self.lattice.count > 1 or climbed.is_level.sum() < 6:
            return False
        return bool(climbed.like(int(climbed.values.argmax())).mean() > 0.95)

    def _changed(self, leaders: np.ndarray) -> np.ndarray:
        """The leaders with a few components drawn again, or swapped, or negated, which is how ties are related."""
        places = np.concatenate([self.terrain.places, self.lattice.places])
        fresh, kept = self._draw(self.pool), leaders[self.rng.integers(len(leaders), size=self.pool)]
        share = self.rng.choice([1, 2, len(places) / 2], (self.pool, 1)) / len(places)
        is_fresh = self.rng.random(fresh.shape) < share
        is_fresh[np.arange(self.pool), self.rng.choice(places, self.pool)] = True
        redrawn = self._mixed(self.starts.admitted(np.where(is_fresh, fresh, kept)))
        pairs = list(itertools.combinations_with_replacement(self.terrain.places[:16], 2))
        if not pairs:
            return redrawn
        images = np.repeat(leaders[self.rng.permutation(len(leaders))[:6]][None], len(pairs), 0)
        for image, (i, j) in zip(images, pairs, strict=True):
            image[:, [i, j]] = -image[:, [i]] if i == j else image[:, [j, i]]
        images = images.reshape(-1, leaders.shape[1])
        return np.concatenate([redrawn, self._best_of(self.starts.admitted(images), self.count // 2)])

    def _scanned(self, bases: np.ndarray) -> np.ndarray:
        """The highest peaks along each frequency's grid, from each base."""
        found = [bases[:0]]
        for base, (place, grid) in itertools.product(bases, self._grids.items()):
            points = np.tile(base, (len(grid), 1))
            points[:, place] = grid
            values = self.terrain.screen(points)
            peaks = np.flatnonzero((values >= np.roll(values, 1)) & (values >= np.roll(values, -1)))
            found.append(points[peaks[np.argsort(-values[peaks])[: max(3, self.count // (2 * len(bases)))]]])
        return np.concatenate(found)

    def search_lattice(self, points: np.ndarray, spares: np.ndarray | None = None) -> None:
        """Try every combination of the discrete unknowns if that is affordable, or else walk from these points."""
        if self.lattice.count == 1 or not len(points):
            return
        if not self.is_listed:
            self._walk(points)
        if (best := self.leaders.values.max(initial=-np.inf)) > self._searched_from + TIE or best == -np.inf:
            self._list(points, spares) if self.is_listed else self._scan_lattice()
            self._searched_from = self.leaders.values.max(initial=-np.inf) if not self.is_listed else best

    def _list(self, points: np.ndarray, spares: np.ndarray | None) -> None:
        bases = self.leaders.points[:1] if len(self.leaders.points) else points[:1]
        bases = np.concatenate([bases, spares]) if spares is not None and self.terrain.space.size else bases
        every = self.lattice.every()
        for some in np.array_split(every, 1 + every.size // 1_000_000):
            trials = np.repeat(bases[None], len(some), 0)
            trials[:, :, self.lattice.places] = some[:, None]
            if len(bases) > 1:
                values = self.terrain.screen(trials.reshape(-1, trials.shape[2])).reshape(len(some), -1)
                trials = trials[np.arange(len(some)), values.argmax(1), None]
            self.add(trials[:, 0])

    def _walk(self, points: np.ndarray) -> None:
        walkers = self.terrain.ascend(points)
        if self.terrain.landscape.space.size and len(self.lattice.axes) <= 8:
            walkers = walkers.distinct(max(2, self.count // 6))
        self._keep(walkers := walked(self.terrain, walkers, in_pairs=False))
        self.arrivals = self.arrivals if self.arrivals.size else walkers.values

    def _scan_lattice(self) -> None:
        """Wider moves from the best: pairs of steps, and each long range both end to end and step by step nearby."""
        self._keep(walked(self.terrain, self.ends.take(slice(4 if self.count > 12 else 1)), in_pairs=True))
        for place, axis in zip(self.lattice.places, self.lattice.axes, strict=True):
            if axis.count > 16 and len(self.lattice.axes) <= 8 and len(self.ends.points):
                count = max(100, int(15 * SCREEN_WORK / max(self.terrain.width, 1000)))
                nearby = axis.value(axis.index(self.ends.points[0, place]) + np.arange(-count, count) // 2)
                values = np.union1d(axis.spaced(count), nearby)
                line = np.tile(self.ends.points[0], (len(values), 1))
                line[:, place] = values
                self._keep(
                    walked(self.terrain, self.add(self._best_of(line, self.count // 2)).distinct(1), in_pairs=True)
                )
        if len(self.ends.points):  # the nearest neighbours may be ties
            nearest = self.lattice.neighbours(self.leaders.points[:8], in_pairs=False)
            self.add(self._best_of(nearest.reshape(-1, nearest.shape[2]), self.count))


def walked(terrain: Terrain, walkers: Ends, *, in_pairs: bool) -> Ends:
    """Each row moves to its best discrete neighbour, the continuous unknowns fitted again, while that is higher."""
    lattice, rows = terrain.starts.lattice, np.arange(len(walkers.points))
    walkers = walkers.take(rows)
    for _ in range(50 + 3 * len(lattice.axes) if lattice.axes else 0):
        if not rows.size:
            break
        moves, own = lattice.neighbours(walkers.points[rows], in_pairs=in_pairs), np.arange(rows.size)
        values = terrain.screen(moves.reshape(-1, moves.shape[2])).reshape(rows.size, -1)
        tried = max(3, int(CLIMB_WORK / terrain.work / min(rows.size, 8))) if terrain.space.size else 1
        moves = moves[own[:, None], np.argsort(-values, axis=1, kind="stable")[:, :tried]]
        ends = terrain.ascend(moves.reshape(-1, moves.shape[2]), 20)
        best = ends.take(own * moves.shape[1] + ends.values.reshape(rows.size, -1).argmax(1))
        rises = best.values - 1e-14 * np.abs(best.values) > walkers.values[rows]
        walkers.put(rows := rows[rises], best.take(rises))
    return walkers
