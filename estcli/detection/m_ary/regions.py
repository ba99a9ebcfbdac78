"""The confusion matrix for one or two observed numbers of any distribution.

Along the last number the decisions are read on a grid, which is halved until the matrix no longer moves. The boundaries
are found by bisection, and the probabilities between them are those of its distribution. A first number is then summed
or integrated over.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from estcli.detection.m_ary.decision import OVER_REGIONS, Confusion
from estcli.detection.m_ary.numbers import Number, features_of, numbers_of, numbers_of_points
from estcli.detection.rules import Rule, best, decide, log_scores, log_weights_of
from estcli.errors import NotConverged
from estcli.graph.arrays import sum_to
from estcli.graph.expr import walk
from estcli.graph.program import Program
from estcli.model.model import Model
from estcli.numerics.roots import find_boundaries
from estcli.univariate.functions import integrate_function
from estcli.univariate.pushforward.base import TOTAL_ERROR

MOST_WORK = 2.5e8  # evaluations of a density
TOLERANCE = 3e-8
MOST_CHANGES = 100  # of the decision, between two points of a grid
PROBES = (0.05, 0.5, 0.95)  # the quantiles of the first number at which the grid is tested
PEAK_SHARE = 1e-4  # of two steps of the grid, to which a rival's best point is found: its margin then has 8 digits
TOO_MUCH_WORK = "The decision regions take too much work to trace."


def regions_confusion(models: Sequence[Model], rule: Rule, points: np.ndarray | None) -> Confusion | None:
    """`points` are the signals, where the models are known signals in normal noise."""
    numbers = numbers_of(models) if points is None else numbers_of_points(points)
    if numbers is None:
        return None
    if len(numbers) == 2 and (found := _axis_by_axis(numbers, rule)):
        return found
    lines = _Lines(numbers, rule)
    if len(numbers) == 1:
        matrix = lines.confusions(np.zeros(1))[0]
        return Confusion(matrix, 1e-9 * matrix, OVER_REGIONS)
    if numbers[0].is_discrete:
        if not numbers[0].is_whole:
            return None
        matrix = lines.confusions(numbers[0].value_at(numbers[0].grid)).sum(0)
        error = 1e-9 * matrix
    else:
        matrix, error = lines.integral(numbers[0])
    missing = np.abs(matrix.sum(1, keepdims=True) - 1)
    if missing.max() > TOTAL_ERROR:
        raise NotConverged("Part of a density's mass could not be found.")
    return Confusion(matrix, error + missing * matrix, OVER_REGIONS)


def _runs(
    said_at: Callable[[np.ndarray, np.ndarray], np.ndarray], grid: np.ndarray, said: np.ndarray, is_lattice: bool
) -> list[np.ndarray]:
    """The stretches of one decision along each row of a grid, in order: the row, both ends, and the decision."""
    row, place = np.nonzero(np.diff(said))
    low, high, first, last = grid[row, place], grid[row, place + 1], said[row, place], said[row, place + 1]
    starts = [(np.arange(len(grid)), grid[:, 0], grid[:, 0], said[:, 0])]
    finest = 1e-13 * (high - low)
    while row.size:  # a third decision may lie between two points of the grid

        def is_first(x: np.ndarray, which: np.ndarray, row: np.ndarray = row, first: np.ndarray = first) -> np.ndarray:
            return np.asarray(said_at(row[which], x) == first[which])

        before, low = find_boundaries(is_first, low, high, finest, is_integer=is_lattice)
        first = said_at(row, low)
        starts.append((row, before if is_lattice else low, low, first))
        goes_on = (first != last) & (low < high)
        row, low, high, first, last, finest = (column[goes_on] for column in (row, low, high, first, last, finest))
        if len(starts) > MOST_CHANGES:
            raise NotConverged(TOO_MUCH_WORK)
    row, before, low, said = map(np.concatenate, zip(*starts, strict=True))
    order = np.lexsort((low, row))
    row, before, low, said = row[order], before[order], low[order], said[order]
    return [row, low, np.where(np.diff(row, append=-1) == 0, np.roll(before, -1), grid[row, -1]), said]


def _axis_by_axis(numbers: Sequence[Number], rule: Rule) -> Confusion | None:
    """Where the hypotheses pair each law of one number with each of the other, as in QAM, they are decided apart."""
    count = len(numbers[0].log_densities)
    if rule.name == "costs" or any(numbers[0].symbol.name in x.names for x in numbers[1].log_densities):
        return None
    kinds = []
    for number in numbers:
        logs = np.array(Program(*number.log_densities)({number.symbol.name: number.value_at(number.grid[::3])}))
        twins = [np.isclose(logs, row, rtol=1e-12, atol=1e-12, equal_nan=True).all(1).argmax() for row in logs]
        kinds.append(np.unique(twins, return_inverse=True))
    weights = np.exp(log_weights_of(rule, count))
    shares = [np.bincount(kind, weights) / weights.sum() for _, kind in kinds]
    if not np.allclose(shares[0][kinds[0][1]] * shares[1][kinds[1][1]], weights / weights.sum(), rtol=1e-12, atol=0):
        return None
    if len({*zip(kinds[0][1], kinds[1][1], strict=True)}) < count:
        return None
    matrix = np.ones((count, count))
    for number, (firsts, kind), priors in zip(numbers, kinds, shares, strict=True):
        alone = number._replace(
            log_densities=[number.log_densities[i] for i in firsts], log_masses=[number.log_masses[i] for i in firsts]
        )
        matrix *= _Lines([alone], rule._replace(priors=priors)).confusions(np.zeros(1))[0][np.ix_(kind, kind)]
    return Confusion(matrix, 2e-9 * matrix, OVER_REGIONS)


class _Lines:
    def __init__(self, numbers: Sequence[Number], rule: Rule) -> None:
        self.rule, self.last, self.count, self.work = rule, numbers[-1], len(numbers[0].log_densities), 0.0
        self.first = numbers[0] if len(numbers) == 2 else None
        symbols = [number.symbol for number in numbers]
        joints = [
            sum(factors[1:], factors[0]) for factors in zip(*(number.log_densities for number in numbers), strict=True)
        ]
        self.joint = Program(*joints, over=symbols)
        masses = self.last.log_masses
        if self.first is not None:
            masses = [mass + density for mass, density in zip(masses, self.first.log_densities, strict=True)]
        self.masses = Program(*masses, over=self.last.ends)
        self.moving = [x for x in self.last.log_densities if len(x.names) > 1 and not self.last.is_discrete]
        self._resolve(np.quantile(self.first.drawn, PROBES, method="nearest") if self.first else np.zeros(1))

    def _resolve(self, u: np.ndarray) -> None:
        """Halve the grid's steps for as long as that changes the confusions on these lines."""
        found = self.confusions(u)
        while not self.last.is_whole:
            coarse, previous = self.last, found
            middles = (coarse.grid[1:] + coarse.grid[:-1]) / 2
            self.last = coarse._replace(
                grid=np.union1d(coarse.grid, np.rint(middles) if coarse.is_discrete else middles)
            )
            found = self.confusions(u)
            if np.allclose(found, previous, rtol=TOLERANCE, atol=1e-290):
                self.last = coarse
                return

    def _values(self, u: np.ndarray, **others: np.ndarray) -> dict[str, np.ndarray]:
        return others | ({self.first.symbol.name: u} if self.first else {})

    def _logs(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        self.work += np.broadcast(u, v).size * self.count
        if self.work > MOST_WORK:
            raise NotConverged(TOO_MUCH_WORK)
        found = np.array(self.joint(self._values(u, **{self.last.symbol.name: v})))
        return found.reshape(self.count, *np.broadcast(u, v).shape)

    def confusions(self, u: np.ndarray) -> np.ndarray:
        """[line, true, said]: the density of the first number at each u, times the chance of each decision there."""
        step = max(1, 1_000_000 // (len(self.last.grid) * self.count))
        return np.concatenate([self._confusions(u[start : start + step]) for start in range(0, len(u), step)])

    def integral(self, first: Number) -> tuple[np.ndarray, np.ndarray]:
        """Of the confusions over the first number, with every entry accurate in relative terms."""

        def entries(u: np.ndarray) -> np.ndarray:
            return self.confusions(u).reshape(len(u), -1)

        def allowed(totals: np.ndarray) -> np.ndarray:
            return TOLERANCE * totals + 1e-290

        edges = np.quantile(first.drawn, np.linspace(0, 1, 17))
        parts = {part for node in walk(self.moving) if len(node.names) > 1 for part in node.args}
        parameters = [
            sum_to(part, ()) for part in walk(self.moving) if part in parts and part.names == first.symbol.names
        ]
        edges = np.concatenate([edges, first.breakpoints, features_of(parameters, first, {})[0]])
        found = integrate_function(entries, *first.limits, edges, allowed=allowed)
        matrix, error = np.reshape(found, (2, self.count, self.count))
        if not (error <= 30 * TOLERANCE * matrix + 1e-280).all():
            raise NotConverged(TOO_MUCH_WORK)
        return matrix, error + 1e-9 * matrix

    def _confusions(self, u: np.ndarray) -> np.ndarray:
        grid, said = self._scanned(u)

        def said_at(line: np.ndarray, x: np.ndarray) -> np.ndarray:
            return decide(self.rule, self._logs(u[line], self.last.value_at(x)))

        line, low, high, says = _runs(said_at, grid, said, self.last.is_discrete)
        low = np.where(np.diff(line, prepend=-1) == 0, self.last.value_at(low), -np.inf)
        high = np.where(np.diff(line, append=-1) == 0, self.last.value_at(high), np.inf)
        ends = {end.name: x for end, x in zip(self.last.ends, (low, high), strict=True)}
        self.work += 20 * len(line) * self.count
        found = np.zeros((len(u), self.count, self.count))
        np.add.at(found, (line, says), np.nan_to_num(np.exp(self.masses(self._values(u[line], **ends))).T, posinf=0))
        return found.swapaxes(1, 2)

    def _scanned(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A grid along each line, and the decisions on it. Points are moved to where a rival comes closest."""
        grid = self.last.grid
        if self.moving:
            features = features_of(self.moving, self.last, self._values(u))
            features = np.broadcast_to(np.where(np.isnan(features), grid[0], features), (len(u), features.shape[1]))
            grid = np.sort(np.hstack([np.tile(grid, (len(u), 1)), features]))
        found = log_scores(self.rule, self._logs(u[:, None], self.last.value_at(grid)))
        grid, said = np.broadcast_to(grid, found.shape[1:]).copy(), best(found).argmax(0)
        if self.last.is_discrete:
            return grid, said
        rival, line, place = _close_rivals(found, said)
        low, high, leader = grid[line, place - 1], grid[line, place + 1], said[line, place]
        step = PEAK_SHARE * (high - low)

        def is_gaining(v: np.ndarray, rows: np.ndarray) -> np.ndarray:
            scores = log_scores(self.rule, self._logs(u[line[rows]], np.array([v, v + step[rows]])))
            before, after = (scores[rival[rows], :, range(len(v))] - scores[leader[rows], :, range(len(v))]).T
            return np.asarray(after > before)

        if line.size:
            grid[line, place] = find_boundaries(is_gaining, low, high, step, sections=12)[1]
            said[line, place] = decide(self.rule, self._logs(u[line], grid[line, place]))
        return grid, said


def _close_rivals(scores: np.ndarray, said: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rivals, lines and places at which a losing score peaks so near the top that it may win between two points."""
    gaps = scores - scores.max(0)
    before, here, after = gaps[..., :-2], gaps[..., 1:-1], gaps[..., 2:]
    is_inside = (said[:, 2:] == said[:, :-2]) & (said[:, 2:] == said[:, 1:-1])
    is_peak = is_inside & (here > before) & (here >= after) & (here < 0)
    rival, line, place = np.nonzero(is_peak & (2 * here > np.minimum(before, after)))
    return rival, line, place + 1
