"""A discrete axis. A short run of values is summed term by term, and a long smooth one by a rule on 20 of them."""

from __future__ import annotations

import numpy as np

from estcli.detection.axes.base import AT, MAX_PIECES, POINTS, RULE, Axis, Nodes, Pieces, Survey
from estcli.detection.axes.domain import Curves, Domain, read_curves
from estcli.errors import NotConverged
from estcli.numerics.grouped import group_max, repeats

LONG = 400  # from this length on, the nodes round to distinct values and the rule's weights are positive
LAST_INTEGER = 2.0**52
NOISE = 2e-14  # of the statistic, in relative terms
PROBE_GAIN = 100  # the rule is exact to half the degree that it is on the line, so it asks for a smoother integrand
COSTLY_OCTAVES = 4  # by which costly curves are followed at a time: far out they are slow, and lost in rounding
_OFFSETS = 2.0 ** np.arange(4, 53)


class DiscreteAxis(Axis):
    """It has a cell for each law. The coordinate counts lattice steps, or places in the table."""

    def __init__(self, curves: Curves, domain: Domain, count: int, depth: float, accuracy: float, is_ratio: bool):
        self.curves, self.count, self.depth, self.is_ratio = curves, count, depth, is_ratio
        self.owner, self.accuracy, self.noise = np.arange(count), 1e-12 + accuracy, NOISE + accuracy
        self.table = None if domain.values is None else np.atleast_2d(np.asarray(domain.values, float))
        if self.table is not None:
            self.table = np.sort(np.broadcast_to(self.table, (count, self.table.shape[1])))
            cell, place = np.nonzero(np.diff(self.table, prepend=-np.inf) > 0)
            pieces = Pieces(cell, 1.0 * place, 1.0 * place, cell)
            self.survey = Survey.of(np.empty((3, 0, 1)), is_ratio, cell, cell < 0, cell < 0)
        else:
            pieces = self._first_blocks(domain, COSTLY_OCTAVES if accuracy else len(_OFFSETS))
        self.floor = self._measured_noise(pieces)
        self.pieces, self.accuracy = self._monotone(pieces), self.accuracy + self.floor
        self.check_totals()

    def _first_blocks(self, domain: Domain, octaves: int) -> Pieces:
        """Runs that double in length away from each anchor: so many times, and more until the last are too deep."""
        points = domain.sorted_anchors(self.count)
        self.step = np.broadcast_to(np.asarray(domain.step, float), (self.count,))
        self.origin = np.broadcast_to(domain.first_value(), (self.count,))
        marks = np.clip(np.rint((points - self.origin[:, None]) / self.step[:, None]), -LAST_INTEGER, LAST_INTEGER)
        offsets, first, stop = _OFFSETS[:octaves], marks[:, :1], marks[:, -1:] + 1
        knots = (marks[:, 1:-1, None] + np.concatenate([-offsets, [0], offsets])).reshape(self.count, -1)
        ends = [first, stop] if octaves >= len(_OFFSETS) else []
        knots = np.sort(np.clip(np.concatenate([knots, *ends], 1), first, stop))
        cell, place = np.nonzero(np.diff(knots) > 0)
        blocks = Pieces(cell, knots[cell, place], knots[cell, place + 1] - 1, cell)
        values = self._read(blocks.cell, _places(blocks))
        weight = values[1:].max(0)
        top = weight.max(1)
        is_kept = (top > -self.depth) | (top > weight[:, [0, -1]].max(1))
        is_last = (blocks.low == knots[cell, 0]) & (blocks.low > first[cell, 0])
        is_last |= (blocks.high + 1 == knots[cell, -1]) & (blocks.high + 1 < stop[cell, 0])
        if (is_kept & is_last).any():
            return self._first_blocks(domain, octaves + COSTLY_OCTAVES)
        self.survey = Survey.of(values, self.is_ratio, blocks.cell, ~is_kept, is_last)
        blocks = blocks.take(is_kept)
        return self.divide(blocks, np.ones(len(blocks.cell), int))

    def _measured_noise(self, pieces: Pieces) -> float:
        """A formula in large counts may round far more than its value's size shows. A long smooth run reveals that."""
        runs = pieces.take(~self.is_exact(pieces))
        if not runs.cell.size:
            return 0.0
        nodes = self.nodes(runs, 0)
        tails = np.abs(nodes.probes @ nodes.statistic[..., None]).sum((1, 2)) * 4 / PROBE_GAIN
        top = nodes.log_density.max(1)
        is_rounding = (tails < 1e-8) & (tails < 1e-9 * np.ptp(nodes.statistic, 1))
        return 4 * float(tails[is_rounding & (top > top.max() - 2000)].max(initial=0))

    def _monotone(self, pieces: Pieces) -> Pieces:
        done, bulk = [], []
        while pieces.cell.size:
            if pieces.cell.size > MAX_PIECES:
                raise NotConverged("The statistic is too irregular to follow over so many values.")
            values = self._read(pieces.cell, _places(pieces))
            self.hypothesis_count, noise = len(values) - 1, self._noise(values)
            steps, is_possible = np.diff(values[0]), values[1:].max(0) > -np.inf
            turns = (steps > 2 * noise[:, 1:]).any(1) & (steps < -2 * noise[:, 1:]).any(1)
            is_mixed = turns | np.diff(np.isfinite(values)).any((0, 2))
            done.append(pieces.take(~is_mixed & is_possible.any(1)))
            weight = values[1:].max(0)
            bulk.append(noise[weight > group_max(weight.max(1), pieces.cell, self.count)[pieces.cell, None] - 10])
            pieces = self.divide(pieces.take(is_mixed), np.full(is_mixed.sum(), POINTS))
        self.resolution = float(bulk[0].max(initial=0))
        return Pieces.joined(done).in_order()

    def _value(self, cell: np.ndarray, places: np.ndarray) -> np.ndarray:
        if self.table is not None:
            return self.table[cell[:, None], places.astype(int)]
        return self.origin[cell, None] + self.step[cell, None] * places

    def _read(self, cell: np.ndarray, places: np.ndarray) -> np.ndarray:
        """[curve, piece, place]. A place that repeats its neighbour isn't evaluated again."""
        is_new = np.diff(places, prepend=-np.inf) != 0
        owner = np.broadcast_to(cell[:, None], places.shape)
        values = read_curves(self.curves, self._value(cell, places)[is_new], owner[is_new])
        return values[:, np.cumsum(is_new).reshape(places.shape) - 1]

    def _noise(self, values: np.ndarray) -> np.ndarray:
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        return self.floor + self.noise * (sizes.max(0) + 10 if self.is_ratio else sizes[0])

    def nodes(self, pieces: Pieces, hypothesis: int) -> Nodes:
        values, steps = self._read(pieces.cell, _places(pieces)), pieces.high - pieces.low
        weights, probes = 1.0 * (np.arange(POINTS) <= steps[:, None]), np.zeros((len(steps), 2, POINTS))
        if (is_long := steps >= POINTS).any():
            rows = RULE.on_lattices(steps[is_long])[1].transpose(2, 0, 1)
            weights[is_long], probes[is_long] = steps[is_long, None] * rows[:, 0], PROBE_GAIN * rows[:, 1:]
            weights[np.ix_(is_long, [0, -1])] += 0.5  # the trapezoid sum halves its ends
        return Nodes(values[0], values[1 + hypothesis], weights, probes)

    def divide(self, pieces: Pieces, parts: np.ndarray) -> Pieces:
        length = pieces.high - pieces.low + 1
        # A part too short for the 20-point rule must be short enough to sum term by term.
        short_parts = np.ceil(np.minimum(length, LONG * parts) / POINTS)
        parts = np.where(length < LONG * parts, np.maximum(parts, short_parts), parts)
        parts = np.minimum(parts, length).astype(int)
        source, place = repeats(parts)
        cell, low, _, group = pieces.take(source)
        size, extra = np.divmod(length[source], parts[source])
        start = low + place * size + np.minimum(place, extra)
        return Pieces(cell, start, start + size - (place >= extra), group)

    def ends(self, pieces: Pieces) -> np.ndarray:
        return self._read(pieces.cell, np.stack(pieces[1:3], 1))[0]

    def positions(self, pieces: Pieces) -> np.ndarray:
        return self._value(pieces.cell, np.stack(pieces[1:3], 1))

    def cut(self, pieces: Pieces, levels: np.ndarray) -> Pieces:
        done = []
        while True:
            values = self._read(pieces.cell, np.stack(pieces[1:3], 1))
            level, noise = levels[pieces.cell, None], self._noise(values)
            sides = AT + (values[0] > level + noise).astype(int) - (values[0] < level - noise)
            is_whole = sides[:, 0] == sides[:, 1]
            done.append(pieces._replace(group=sides[:, 0]).take(is_whole))
            if is_whole.all():
                return Pieces.joined(done).in_order()
            pieces = self.divide(pieces.take(~is_whole), np.full((~is_whole).sum(), POINTS))

    def is_atom(self, pieces: Pieces) -> np.ndarray:
        return np.ones(len(pieces.cell), bool)

    def is_exact(self, pieces: Pieces) -> np.ndarray:
        return pieces.high - pieces.low < POINTS


def _places(pieces: Pieces) -> np.ndarray:
    """The nodes of each run, which include its ends."""
    steps = (pieces.high - pieces.low)[:, None]
    return pieces.low[:, None] + np.where(
        steps < POINTS, np.minimum(np.arange(POINTS), steps), np.rint(RULE.shares * steps)
    )
