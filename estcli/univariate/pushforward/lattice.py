"""For a discrete Y. The pieces are runs of integers, and every question is put to the curves themselves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.errors import NotConverged
from estcli.numerics.grouped import group_max, repeats
from estcli.numerics.roots import find_boundaries
from estcli.univariate.interpolant import Curves, Domain, LeftOut, Precision, read_curves
from estcli.univariate.panels import ORDER, rule_of
from estcli.univariate.pushforward.base import (
    MOST_PIECES,
    Pieces,
    Pushforward,
)

LAST_INTEGER = 2.0**52
LATTICE_NOISE = 2e-14  # of g on a lattice, in relative terms
COSTLY_OCTAVES = 4  # by which costly curves are followed at a time: far out they are slow, and lost in rounding
_OFFSETS = 2.0 ** np.arange(4, 53)


class OnLattice(Pushforward):
    """It has a cell for each problem. The coordinate counts lattice steps, or places in the table."""

    is_lattice = True

    def __init__(self, curves: Curves, domain: Domain, count: int, precision: Precision) -> None:
        super().__init__(curves, domain, count, precision)
        self.owner, self.octaves = np.arange(count), COSTLY_OCTAVES if precision.accuracy else len(_OFFSETS)
        self.table = None if domain.values is None else np.atleast_2d(np.asarray(domain.values, float))
        if self.table is None:
            pieces = self._first_runs()
        else:
            self.table = np.sort(np.broadcast_to(self.table, (count, self.table.shape[1])))
            cell, place = np.nonzero(np.diff(self.table, prepend=-np.inf) > 0)
            pieces = Pieces(cell, 1.0 * place, 1.0 * place, cell)
            self.left_out = LeftOut(cell[:0], cell[:0] > 0, self._read(cell[:1], np.zeros((1, 1)))[:, 0, :0])
        self.density_count = len(self.left_out.values) - 1
        self.floor = self._measured_noise(pieces)
        self.accuracy, self.noises = 1e-12 + precision.accuracy + self.floor, np.zeros((count, self.density_count))
        self.pieces = self._monotone(pieces)
        self._check_totals()

    def _first_runs(self) -> Pieces:
        """Runs that double in length away from each breakpoint, for as many octaves as it takes to pass the depth."""
        self.step = np.broadcast_to(np.asarray(self.domain.step, float), (self.count,))
        self.origin = np.broadcast_to(self.domain.first_value(), (self.count,))
        places = (self.domain.knots(self.count) - self.origin[:, None]) / self.step[:, None]
        places = np.clip(np.rint(places), -LAST_INTEGER, LAST_INTEGER)
        offsets, first, stop = _OFFSETS[: self.octaves], places[:, :1], places[:, -1:] + 1
        knots = (places[:, 1:-1, None] + np.concatenate([-offsets, [0], offsets])).reshape(self.count, -1)
        ends = [first, stop] if self.octaves >= len(_OFFSETS) else []
        knots = np.sort(np.clip(np.concatenate([knots, *ends], 1), first, stop))
        cell, place = np.nonzero(np.diff(knots) > 0)
        runs = Pieces(cell, knots[cell, place], knots[cell, place + 1] - 1, cell)
        values = self._read(runs.cell, _nodes(runs))
        weight = values[1:].max(0)
        is_kept = (weight.max(1) > -self.precision.depth) | (weight.max(1) > weight[:, [0, -1]].max(1))
        is_last = (runs.low == knots[cell, 0]) & (runs.low > first[cell, 0])
        is_last |= (runs.high + 1 == knots[cell, -1]) & (runs.high + 1 < stop[cell, 0])
        if (is_kept & is_last).any():
            self.octaves += COSTLY_OCTAVES
            return self._first_runs()
        self.left_out = LeftOut.of(values[:, ~is_kept], runs.cell[~is_kept], is_last[~is_kept])
        return _split_runs(runs.take(is_kept), 1)

    def _measured_noise(self, pieces: Pieces) -> float:
        """A formula in large counts may round far more than its value's size shows. A long smooth run reveals that."""
        runs = pieces.take(pieces.high - pieces.low >= ORDER)
        if not runs.cell.size:
            return 0.0
        g, log_density = self.read(runs.cell, _nodes(runs), [0, 1])
        last_coefficients = np.einsum("knp,pn->pk", rule_of(ORDER).on_lattices(runs.high - runs.low)[1][-2:], g)
        tails, top = 4 * np.abs(last_coefficients).sum(1), log_density.max(1)
        is_rounding = (tails < 1e-8) & (tails < 1e-9 * np.ptp(g, 1))
        return 4 * float(tails[is_rounding & (top > top.max() - 2000)].max(initial=0))

    def _monotone(self, pieces: Pieces) -> Pieces:
        """The runs, split until g only rises or only falls at their nodes, and no curve turns infinite among them."""
        done, bulk = [], []
        while pieces.cell.size:
            if pieces.cell.size > MOST_PIECES:
                raise NotConverged("The statistic is too irregular to follow over so many values.")
            values = self._read(pieces.cell, _nodes(pieces))
            steps, noise, weight = np.diff(values[0]), self._noise(values), values[1:].max(0)
            turns = (steps > 2 * noise[:, 1:]).any(1) & (steps < -2 * noise[:, 1:]).any(1)
            is_mixed = turns | np.diff(np.isfinite(values)).any((0, 2))
            done.append(pieces.take(~is_mixed & (weight > -np.inf).any(1)))
            bulk.append(noise[weight > group_max(weight.max(1), pieces.cell, self.count)[pieces.cell, None] - 10])
            pieces = _split_runs(pieces.take(is_mixed), ORDER)
        self.resolution = float(bulk[0].max(initial=0))
        return Pieces.joined(done).in_order()

    def _value(self, cell: np.ndarray, places: np.ndarray) -> np.ndarray:
        if self.table is not None:
            return self.table[cell[:, None], places.astype(int)]
        return self.origin[cell, None] + self.step[cell, None] * places

    def _read(self, cell: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Every curve. A place that repeats its neighbour isn't evaluated again."""
        is_new = np.diff(places, prepend=-np.inf) != 0
        owner = np.broadcast_to(cell[:, None], places.shape)
        values = read_curves(self.curves, self._value(cell, places)[is_new], owner[is_new])
        return values[:, np.cumsum(is_new).reshape(places.shape) - 1]

    def _noise(self, values: np.ndarray) -> np.ndarray:
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        size = sizes.max(0) + 10 if self.precision.is_ratio else sizes[0]
        return self.floor + (LATTICE_NOISE + self.precision.accuracy) * size

    def read(self, cell: np.ndarray, x: np.ndarray, curves: Sequence[int]) -> np.ndarray:
        return self._read(cell, x)[list(curves)]

    def positions(self, pieces: Pieces) -> np.ndarray:
        return self._value(pieces.cell, pieces.ends)

    def is_atom(self, pieces: Pieces) -> np.ndarray:
        return np.ones(len(pieces.cell), bool)

    def _with_noise(self, cell: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self._read(cell, x)
        return values[0], self._noise(values)

    def _crossings(self, cell: np.ndarray, ends: np.ndarray, level: np.ndarray, margin: np.ndarray) -> np.ndarray:
        def is_short(places: np.ndarray, rows: np.ndarray) -> np.ndarray:
            g, noise = (column[:, 0] for column in self._with_noise(cell[rows], places[:, None]))
            return np.where(margin[rows] > 0, g <= level[rows] + noise, g < level[rows] - noise)

        return np.array(find_boundaries(is_short, ends[0], ends[1], is_integer=True, sections=ORDER))

    def _far_distances(self) -> np.ndarray:
        return 2.0 ** np.arange(min(self.octaves, len(_OFFSETS)) + 4)


def _nodes(runs: Pieces) -> np.ndarray:
    """The rule's nodes on each run, or all its values."""
    steps = (runs.high - runs.low)[:, None]
    spread = np.rint(rule_of(ORDER).shares * steps)
    return runs.low[:, None] + np.where(steps < ORDER, np.minimum(np.arange(ORDER), steps), spread)


def _split_runs(runs: Pieces, parts: int) -> Pieces:
    """Each as at least so many disjoint runs. One too short for the rule must be short enough to list."""
    length = runs.high - runs.low + 1
    is_short = length <= (rule_of(ORDER).shortest_smooth + 1) * parts
    counts = np.minimum(np.where(is_short, np.maximum(parts, np.ceil(length / ORDER)), parts), length).astype(int)
    source, place = repeats(counts)
    cell, low, _, group = runs.take(source)
    size, extra = np.divmod(length[source], counts[source])
    start = low + place * size + np.minimum(place, extra)
    return Pieces(cell, start, start + size - (place >= extra), group)
