"""The global search: multistart, then iterated local search (Lourenço, Martin and Stützle, 2003).

`explore` screens trial points and climbs from the best, for any number of problems at once. For one problem, rounds
follow. Each start founds a lineage, which goes on from changes to its best point. The best point is confirmed once
rounds have stopped improving on it and a second lineage has reached it by itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.inference.optimize.ascent import CLIMB_WORK, SAME_POINT, Ascent, Candidates
from estcli.inference.optimize.build_up import build_up, noise_level
from estcli.inference.optimize.cancellation import clear_of_rounding
from estcli.inference.optimize.discrete import FEW_AXES
from estcli.inference.optimize.maxima import DECISIVE, SAME_VALUE, TIE
from estcli.inference.optimize.periodogram import Grid, frequency_grids, highest_peaks
from estcli.inference.optimize.variable_projection import LeastSquares
from estcli.numerics.ordering import distinct

SCREEN_WORK = 1e6  # points times the cost of a value, in one round
LISTING_WORK = 4e6  # combinations of the discrete unknowns times the cost of a Hessian, to try them all
LISTING_SLICE = 1_000_000  # numbers in the combinations that are tried at once
MOST_ROUNDS = 12
FEWEST_CLIMBS = 6  # in a round, and on one peak for that to end the search
PATIENCE = 2  # rounds that fail to improve a lineage, after which its place goes to a rival
MOST_SWAPPED = 16  # components
MOST_KEPT = 256
MOST_SOUGHT_TIES = 24  # past these, finding more is no reason to go on
UNANIMOUS = 0.95  # the share of first climbs on one peak that makes rounds needless


def explore(ascent: Ascent, trials: np.ndarray, count: int, listed: np.ndarray | None = None) -> Candidates:
    """Climb from the best `count` of each problem's trials [problem, trial, component].

    With `listed` values of the discrete unknowns, each problem does that at each of them. Its rows are consecutive.
    """
    if listed is not None:
        trials = np.repeat(trials[:, None], len(listed), 1)
        trials[..., ascent.starts.lattice.places] = listed[:, None]
        trials = trials.reshape(-1, *trials.shape[2:])
    return ascent.climb(ascent.best_of_each(trials, count).reshape(-1, trials.shape[-1]))


class MultiStart:
    """`found` are the distinct peaks so far, the highest first.

    `exchangeable` has sets of like parts, [part, place]. Of the orderings of those, only the sorted one is kept.
    """

    def __init__(self, ascent: Ascent, exchangeable: Sequence[np.ndarray] = ()) -> None:
        self.ascent, self.starts, self.exchangeable = ascent, ascent.starts, exchangeable
        self.lattice, self.rng = self.starts.lattice, self.starts.rng
        is_dear = ascent.hessian_cost > CLIMB_WORK and ascent.objective.has_estimate  # even on rough integrals
        self._quorum = FEWEST_CLIMBS // 2 + 1 if is_dear else FEWEST_CLIMBS
        fewest = 2 if ascent.size >= 100 else FEWEST_CLIMBS // (1 + is_dear)
        self.count = int(np.clip(CLIMB_WORK / ascent.hessian_cost, fewest, 48))
        self.pool = int(np.clip(SCREEN_WORK / ascent.cost, 4 * self.count, 1024))
        work = ascent.hessian_cost if ascent.size else max(ascent.cost, len(self.lattice.axes)) / 8
        self.is_listed = self.lattice.count == 1 or self.lattice.count * max(work, 2) <= LISTING_WORK
        self.found = self._lineages = Candidates.unclimbed(np.empty((0, ascent.objective.layout.size)), np.empty(0))
        self.is_settled = True  # False if the rounds ran out while they were still improving
        self.is_clear = False  # whether a fit that was built up leaves no room for a rival
        self._has_one_peak = not ascent.size or (ascent.objective.is_concave and not isinstance(ascent, LeastSquares))
        self._failures = np.empty(0, int)  # of each lineage: the rounds that didn't improve it
        self._searched: list[tuple[float, Candidates]] = []  # values around which the lattice was searched, and to what

    @cached_property
    def grids(self) -> dict[int, Grid]:
        return frequency_grids(self.ascent, self._beside_middle[0])

    @property
    def leaders(self) -> Candidates:
        """The best converged ends, which may be ties, or failing those the highest."""
        found = self.found.take(self.found.is_converged if self.found.is_converged.any() else slice(1))
        return found.take(found.values >= found.values.max(initial=-np.inf) - TIE)

    @property
    def best_value(self) -> float:
        return float(self.leaders.values.max(initial=-np.inf))

    @property
    def is_confirmed(self) -> bool:
        """Whether the best value is certain, or two lineages have reached it."""
        is_certain = self.is_clear or (self._has_one_peak and self.is_listed)
        return is_certain or (np.abs(self._lineages.values - self.best_value) < SAME_VALUE).sum() > 1

    @property
    def _is_overtopped(self) -> bool:
        """Whether no climb converged, or one that didn't is far higher: on a pole or a ridge, which then decides."""
        return not self.found.is_converged.any() or self.found.values[0] > self.best_value + DECISIVE

    def run(self, trusted: np.ndarray, seeds: np.ndarray) -> None:
        """Search from these points and from random ones. Each that is `trusted` counts as two lineages."""
        seeds = np.concatenate([trusted, seeds])
        if self._has_one_peak and self.is_listed:
            self._list_once(seeds)
            return
        if (built := self._built_up(seeds)) is not None:
            if self.is_clear:
                return
            seeds = np.concatenate([seeds, built])
        ends = self._climb(np.concatenate([seeds, self._beside_middle, self._fresh(self.count, 3)]))
        self._found_lineages(ends.joined(ends.take(slice(len(trusted)))))
        # Where another search's confirmed best still leads, that search has done the exploring.
        is_inherited = len(seeds) > len(trusted) > 0 and ends.values[: len(seeds)].max() > self.best_value - TIE
        if self.lattice.count == 1 and (self._is_unanimous(ends) or (is_inherited and self.is_confirmed)):
            return
        # Random changes to many components need a second chance, but pursuit tries every part in each round.
        is_large = self.ascent.size + len(self.lattice.axes) > 3 and not self.exchangeable
        patience, quiet = PATIENCE if is_large else 1, 0
        for _ in range(MOST_ROUNDS):
            quiet = 0 if self._round() else quiet + 1
            self.is_settled = quiet > 0
            if quiet >= patience and (self.is_confirmed or self._is_overtopped):
                return

    def adopt(self, ends: Candidates) -> None:
        """Take these as the result of a search that is known to be complete."""
        self._keep(ends)
        self._found_lineages(ends.joined(ends))

    def accept(self, fit: np.ndarray, level: float) -> bool:
        """Whether a clear least-squares fit is within `level` of a peak. The rows' weights then matter too little."""
        end = self.ascent.climb(fit)
        self.is_clear = bool(end.is_converged[0] and end.values[0] < self.ascent.screen(fit)[0] + level)
        if self.is_clear:
            self._keep(end)
        return self.is_clear

    def _built_up(self, seeds: np.ndarray) -> np.ndarray | None:
        """The fit of like parts, added one by one. It stays clear only if no seed and no mirror image rivals it."""
        squares = self.ascent
        if not (isinstance(squares, LeastSquares) and self.exchangeable):
            return None
        is_smooth = not (squares.objective.kinks or squares.objective.fixed or self.grids)
        if not (is_smooth and any(map(squares.is_placed, squares.parts))):
            return None
        fit, is_clear = build_up(squares, self._beside_middle[0])
        if is_clear:
            self._keep(fit)
            images, floor = self._mirror_images(fit.points), fit.values[0] - noise_level(squares)
            for places in self.exchangeable:  # an exchange between like parts spoils both, or only reorders them
                images = images[(images != fit.points)[:, places].any(2).sum(1) < 2]
            images = images[squares.screen(images) > floor] if len(images) else images
            self._keep(squares.climb(np.concatenate([seeds, images])))
            self.is_clear = bool((self.found.values > floor).sum() == 1)
        return fit.points

    def survey(self, depth: float) -> Candidates | None:
        """The peaks down to this depth, lesser ones too. None if rounds keep finding some that lie farther out."""
        floor, places = self.best_value - depth, self.ascent.places
        if self._has_one_peak or not (self.grids or self.found.is_converged.sum() > 1):
            return self.found.take(slice(0))
        found, starts = self.found, self._scanned(self.leaders.points[:1], MOST_KEPT, floor - DECISIVE)
        outermost = np.empty(0)  # the heights of the regular peaks that lie farthest out
        for _ in range(MOST_ROUNDS):
            starts = np.concatenate([starts, self._fresh(self.count, 0), self._redrawn(self.leaders.points[0])])
            found, starts = found.joined(self._sorted(self.ascent.climb(starts, floor=floor))), starts[:0]
            # Gauss-Newton steps don't converge on the end of a range.
            is_peak = found.is_converged | isinstance(self.ascent, LeastSquares)
            found = found.take(is_peak & (found.values > floor)).distinct(2 * MOST_KEPT)
            regular = found.take(found.is_converged & ~found.is_level.any(1))
            before, outermost = outermost, regular.values[regular.outermost(places)]
            if (np.abs(outermost[:, None] - before) < SAME_VALUE).any(1).all():
                return found
        return None

    def _list_once(self, seeds: np.ndarray) -> None:
        """With one peak at each combination of the discrete unknowns, any start will do."""
        trials = self.starts.middle()
        if self.lattice.count > 1 and self.ascent.size:
            trials = np.concatenate([seeds, trials, self._draw(32)])
            trials = np.concatenate([explore(self.ascent, trials[None], 1).points, trials[-4:]])
        self._keep(self._listed(trials))

    def _round(self) -> bool:
        """Go on from the leader, from its best rivals if it is unconfirmed, and from new starts. Is anything new?"""
        before, order = self.leaders, np.argsort(-self._sound_values(self._lineages), kind="stable")
        rivals = (
            []
            if self.is_confirmed or self._is_overtopped
            else [row for row in order[1:] if self._failures[row] < PATIENCE]
        )
        is_spent = bool(rivals) and self._failures[order[0]] >= PATIENCE
        active = rivals[:2] if is_spent else [*order[:1], *rivals[:1]]
        groups = [self._changes(self._lineages.points[row]) for row in active]
        if active:
            groups[0] = np.concatenate([groups[0], self._mirrored(before.points)])
        ends = self._climb(np.concatenate([*groups, self._fresh(self.count // 2, len(rivals[:1]))]))
        edges = np.cumsum([0, *map(len, groups)])
        for row, first, last in zip(active, edges, edges[1:], strict=False):
            family = self._lineages.take([row]).joined(ends.take(slice(first, last)))
            best = self._around(family.take([int(self._sound_values(family).argmax())]))
            value = self._lineages.values[row]  # a rival must close a fair part of its gap
            self._failures[row] += best.values[0] < value + SAME_VALUE + max(0, self.best_value - value) / 10
            self._lineages.put([row], best)
        self._found_lineages(ends.take(slice(edges[-1], None)))
        after = self.leaders
        rise = after.values.max(initial=-np.inf) - before.values.max(initial=-np.inf)
        has_risen = after.is_converged.any() and rise > SAME_VALUE  # creeping up a ridge finds nothing new
        return has_risen or (len(before.values) < len(after.values) <= MOST_SOUGHT_TIES and not after.is_level.any())

    def _sound_values(self, ends: Candidates) -> np.ndarray:
        """An unfinished climb above every peak may be on a pole, and is no place to go on from."""
        return np.where(ends.is_converged | (ends.values < self.best_value + TIE), ends.values, -np.inf)

    def _found_lineages(self, ends: Candidates) -> None:
        self._lineages = self._lineages.joined(ends.take(ends.values > -np.inf))
        self._failures = np.pad(self._failures, (0, len(self._lineages.values) - len(self._failures)))

    def _is_unanimous(self, ends: Candidates) -> bool:
        if self.grids or ends.is_converged.sum() < self._quorum:
            return False
        # Climbs towards the end of a range, such as a variance's 0, stop at different distances from it.
        is_at_end = ends.is_level & ~ends.is_level.all(1, keepdims=True)
        ends = ends._replace(spread=np.where(is_at_end, np.inf, ends.spread))
        return bool(ends.like(int(ends.values.argmax()))[ends.values > -np.inf].mean() > UNANIMOUS)

    def _climb(self, points: np.ndarray) -> Candidates:
        """The highest that were still rising go on for longer, and walk if the discrete values can't be listed."""
        ends = self.ascent.climb(points, floor=self.best_value if self.lattice.count == 1 else None)
        best = max(self.best_value, ends.values[ends.is_converged].max(initial=-np.inf))
        rising = np.flatnonzero(~ends.is_converged & (ends.values > best - DECISIVE))
        rising = rising[np.argsort(-ends.values[rising])[:3]]
        further = self.ascent.climb(ends.points[rising], 120)
        rises = further.values >= ends.values[rising]
        ends.put(rising[rises], further.take(rises))
        if not self.is_listed:
            is_dear = self.ascent.objective.size and len(self.lattice.axes) <= FEW_AXES
            rows = ends.distinct_rows(max(2, self.count // 6)) if is_dear else np.arange(len(points))
            ends.put(rows, self.ascent.walk(ends.take(rows)))
        self._keep(ends)
        self._complete_ties()
        return ends

    def _complete_ties(self) -> None:
        """Where one leader is another with its components in a new order, try every leader in that order too."""
        places = self.ascent.places
        while len(places) and 1 < len((leaders := self.leaders).points) < MOST_SOUGHT_TIES:
            if leaders.is_level.any():
                return
            values, spread = leaders.points[:, places], leaders.spread[:, places]
            orders = np.abs(values[:, :, None] - values[0]).argmin(2)
            orders = orders[(np.abs(values[0][orders] - values) <= SAME_POINT * spread).all(1)]
            if len(orders) < 2:
                return
            images = np.repeat(leaders.points, len(orders), 0)
            images[:, places] = values[:, orders].reshape(len(images), -1)
            is_known = (np.abs(images[:, None, places] - values) <= SAME_POINT * spread).all(2).any(1)
            images = images[~is_known][: 2 * MOST_SOUGHT_TIES]
            if len(images):
                self._keep(self.ascent.climb(images[self.ascent.screen(images) > self.best_value - SAME_VALUE]))
            if len(self.leaders.points) <= len(values):
                return

    def _keep(self, new: Candidates) -> None:
        clear_of_rounding(self.ascent, new, self.best_value - SAME_VALUE)
        ends = self.found.joined(self._sorted(new))
        ends = ends.take(ends.is_converged).distinct(MOST_KEPT).joined(ends.take(~ends.is_converged).distinct(8))
        self.found = ends.take(np.argsort(-ends.values, kind="stable"))

    def _sorted(self, new: Candidates) -> Candidates:
        """With their like parts put in rising order, in place."""
        for places in self.exchangeable:
            sources = places[np.argsort(new.points[:, places[:, 0]])].reshape(len(new.points), places.size)
            for field in (new.points, new.spread, new.is_level):
                field[:, places.ravel()] = np.take_along_axis(field, sources, 1)
        return new

    def _around(self, centre: Candidates) -> Candidates:
        """From one point, the best of all the discrete values, or by moves wide enough for a slanting ridge."""
        if self.lattice.count == 1:
            return centre
        for value, result in self._searched:
            if abs(centre.values[0] - value) <= TIE:
                return result
        if self.is_listed:
            ends = self._listed(np.concatenate([centre.points, self._draw(0 if self._searched else 4)]))
        else:
            ends = self.ascent.walk(centre, max(300, SCREEN_WORK / max(self.ascent.cost, 25)))
            ends = ends.joined(explore(self.ascent, self.lattice.neighbours(ends.points), self.count))  # perhaps ties
        self._keep(ends)
        ends = centre.joined(ends)
        best = ends.take([int(self._sound_values(ends).argmax())])
        self._searched.append((centre.values[0], best))
        if not (self.is_listed and self.ascent.size):
            self._searched.append((best.values[0], best))
        return best

    def _listed(self, bases: np.ndarray) -> Candidates:
        every = self.lattice.every()
        slices = np.array_split(every, 1 + every.size // LISTING_SLICE)
        first, *others = (explore(self.ascent, bases[None], 1, values).distinct(MOST_KEPT) for values in slices)
        return first.joined(*others)

    @cached_property
    def _beside_middle(self) -> np.ndarray:
        """Since at a shape of exactly 0, a formula such as (1 + c y)^(-1/c) means nothing."""
        middle, places = self.starts.middle(), self.ascent.places
        scale = self.starts.scale[places]
        middle[:, places] += 1e-3 * (self.starts.draw(1, names=()) - middle)[:, places].clip(-scale, scale)
        return middle

    @property
    def _grid_values(self) -> dict[int, np.ndarray]:
        return {place: grid.values for place, grid in self.grids.items()}

    def _draw(self, count: int) -> np.ndarray:
        if not count:
            return self.found.points[:0]
        return self.starts.draw(count, names=self.ascent.transform.values, grids=self._grid_values)

    def _fresh(self, count: int, bases: int) -> np.ndarray:
        """Random starts, and what scans and pursuit make of a few more."""
        drawn = self._draw(self.pool)
        chosen = self._varied(drawn, count)
        built = [self._pursued(base)[-1:] for base in chosen[:bases]]
        return np.concatenate([chosen, self._scanned(drawn[:bases]), *built])

    def _changes(self, point: np.ndarray) -> np.ndarray:
        return np.concatenate([self._redrawn(point), self._scanned(point[None]), self._pursued(point)])

    def _varied(self, points: np.ndarray, count: int) -> np.ndarray:
        """The highest, and as many again from the rest of the better half, since the highest tend to be alike."""
        values = self.ascent.screen(points)
        ranked = points[np.argsort(-values, kind="stable")[: min(len(points) // 2, np.isfinite(values).sum())]]
        return np.concatenate([ranked[: count // 2], self.rng.permutation(ranked[count // 2 :])[: count - count // 2]])

    def _redrawn(self, point: np.ndarray) -> np.ndarray:
        """With one, two or half of its components drawn again."""
        places, fresh = np.concatenate([self.ascent.places, self.lattice.places]), self._draw(self.pool)
        share = self.rng.choice([1, 2, len(places) / 2], (self.pool, 1)) / len(places)
        is_fresh = self.rng.random(fresh.shape) < share
        is_fresh[np.arange(self.pool), self.rng.choice(places, self.pool)] = True
        return self._varied(self.starts.admitted(np.where(is_fresh, fresh, point)), self.count)

    def _mirrored(self, leaders: np.ndarray) -> np.ndarray:
        return self.ascent.best_of_each(self._mirror_images(leaders)[None], self.count // 2)[0]

    def _mirror_images(self, leaders: np.ndarray) -> np.ndarray:
        """As ties are related: one component negated, two swapped, or all those with like ranges passed round."""
        places = self.ascent.places[:MOST_SWAPPED]
        pairs = list(itertools.combinations_with_replacement(places, 2))
        images = np.repeat(self.rng.permutation(leaders)[None, :6], len(pairs) + 1, 0)
        for image, (i, j) in zip(images[1:], pairs, strict=True):
            image[:, [i, j]] = -image[:, [i]] if i == j else image[:, [j, i]]
        ranges = self.ascent.objective.box.T[places]
        for ends in distinct(ranges, 0):
            alike = places[(ranges == ends).all(1)]
            images[0][:, alike] = images[0][:, np.roll(alike, 1)]
        return self.starts.admitted(images.reshape(-1, leaders.shape[1]))

    def _scanned(self, bases: np.ndarray, most: int = 0, floor: float = -np.inf) -> np.ndarray:
        """The highest peaks along each frequency's grid, from each base: a few, or the `most` above a floor."""
        found = [bases[:0]]
        for base, (place, grid) in itertools.product(bases, self.grids.items()):
            points = np.tile(base, (len(grid.values), 1))
            points[:, place] = grid.values
            heights = self.ascent.screen(points)
            peaks = highest_peaks(heights, most or max(3, self.count // (2 * len(bases))))
            found.append(points[peaks[heights[peaks] >= floor]])
        return np.concatenate(found)

    def _pursued(self, point: np.ndarray) -> np.ndarray:
        if isinstance(self.ascent, LeastSquares) and self.ascent.parts:
            return self.ascent.pursued(point, self._grid_values)
        return self.found.points[:0]
