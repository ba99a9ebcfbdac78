"""Integrals and sums of a costly vector function that is known only by its values, in few calls on many points.

Each panel has Lobatto's nodes, and is cut until its last coefficients are negligible. Beyond the given edges, shells
go out geometrically to each end of the range. Their totals become a geometric series wherever the function follows a
power law, which is summed or seen to diverge. A pole that cutting comes upon is approached by such shells too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.numerics.lobatto import Lobatto

RULE = Lobatto(17)
PIECES, MOST_CUT = 4, 16  # the worst panels go first, so that one of many poles is reached
GROWTH = 4.0
SHELLS_AT_ONCE, MAX_SHELLS = 3, 36
MAX_POINTS, LEAST_ROUNDS = 40_000, 3  # the tails get a few rounds of cuts even where the bulk took every point
NARROW, NARROWEST = 1e-9, 1e-13  # of a panel beside its first one: where it may hold a pole, and where cutting stops


class Totals(NamedTuple):
    """For each component. The value is infinite or NaN where it diverges."""

    value: np.ndarray
    error: np.ndarray


class Integrator:
    """`f` maps points (count,) to (count, components), and `allowed` maps rough totals to the errors that may remain.

    On the integers a panel holds its low edge and not its high one.
    """

    def __init__(
        self, f: Callable[[np.ndarray], np.ndarray], allowed: Callable[[np.ndarray], np.ndarray], is_discrete: bool
    ) -> None:
        self.f, self.allowed, self.is_discrete = f, allowed, is_discrete
        self.points = 0

    def total(self, edges: np.ndarray, low: float, high: float) -> Totals:
        """From low to high. The edges rise, lie in that range, and enclose the bulk."""
        value, error = (own.sum(0) for own in self._refined(edges[:-1], edges[1:], 0.0))
        for start, end in ((edges[0], low), (edges[-1], high)):
            if start != end:
                tail = self._tail(self._shell_edges(start, end, edges[-1] - edges[0]), end, value)
                value, error = value + tail.value, error + tail.error
        return Totals(value, error)

    def _allowed(self, totals: np.ndarray) -> np.ndarray:
        """A component that diverges needs no more care."""
        return np.where(np.isfinite(totals), self.allowed(finite(totals)), np.inf)

    def _shell_edges(self, start: float, end: float, width: float) -> np.ndarray:
        steps = GROWTH ** np.arange(MAX_SHELLS + 1)
        if np.isfinite(end) and not self.is_discrete:
            return end + (start - end) / steps
        edges = start + np.sign(end - start) * np.minimum(np.abs(end - start), width * (steps - 1) / (GROWTH - 1))
        return np.round(edges) if self.is_discrete else edges

    def _tail(self, edges: np.ndarray, end: float, bulk: np.ndarray, *, is_at_pole: bool = False) -> Totals:
        """The shells between these edges, and all those beyond. Each component keeps its first sum that is settled."""
        shells, errors = np.zeros((0, len(bulk))), np.zeros(len(bulk))
        best = Totals(np.zeros(len(bulk)), np.full(len(bulk), np.inf))
        is_open = np.ones(len(bulk), bool)
        for first in range(0, MAX_SHELLS, SHELLS_AT_ONCE):
            own = edges[first : first + SHELLS_AT_ONCE + 1]
            if not (self.is_discrete or _is_resolved(own[-2], own[-1])):
                break
            low, high = np.sort([own[:-1], own[1:]], axis=0)
            new, new_errors = self._refined(low, high, bulk + finite(shells).sum(0), is_at_pole=is_at_pole)
            shells, errors = np.vstack([shells, new]), errors + new_errors.sum(0)
            value, doubt = (shells.sum(0), 0.0) if own[-1] == end else _extrapolated(shells)
            error = np.where(np.isinf(value), 0, doubt + errors)
            is_better = is_open & (error < best.error)
            best.value[is_better], best.error[is_better] = value[is_better], error[is_better]
            is_open = best.error > self._allowed(bulk + best.value)
            if own[-1] == end or not is_open.any():
                break
        return best

    def _refined(
        self, starts: np.ndarray, ends: np.ndarray, rest: np.ndarray | float, *, is_at_pole: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The total over each of these panels, and its error. `rest` is the total elsewhere."""
        low, high = starts, ends
        owner: np.ndarray = np.arange(len(starts))
        values, errors = self._panels(low, high)
        for rounds in itertools.count():
            allowed, narrowness = self._allowed(rest + finite(values).sum(0)), (high - low) / (ends - starts)[owner]
            excess = np.nan_to_num(errors / allowed)
            worst = excess[:, excess.sum(0) > 1].max(axis=1, initial=0)
            priority = np.where(_is_resolved(low, high) & (narrowness > NARROWEST), worst, 0)
            is_cut = priority >= max(1 / (2 * len(low)), np.sort(priority)[-MOST_CUT:][0])
            if (self.points >= MAX_POINTS and rounds >= LEAST_ROUNDS) or not is_cut.any():
                break
            cuts = np.linspace(low[is_cut], high[is_cut], PIECES + 1, axis=1)
            cuts = np.round(cuts) if self.is_discrete else cuts
            new = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
            parts = (*new, owner[is_cut].repeat(PIECES), *self._panels(*new))
            low, high, owner, values, errors = (
                np.concatenate([old[~is_cut], part])
                for old, part in zip((low, high, owner, values, errors), parts, strict=True)
            )
        totals = np.zeros((len(starts), 2, values.shape[1]))
        np.add.at(totals, owner, np.stack([values, errors], axis=1))
        is_pole = (worst > 1) & (narrowness < NARROW) & (not (self.is_discrete or is_at_pole))
        for panel in np.unique(owner[is_pole]):
            pole = (low + high)[np.where(is_pole & (owner == panel), worst, 0).argmax()] / 2
            others = np.zeros(values.shape[1])  # beside the total near another pole, any error would seem small
            sides = [x for x in (starts[panel], ends[panel]) if abs(x - pole) > NARROW * (ends - starts)[panel]]
            tails = [self._tail(self._shell_edges(x, pole, 0), pole, others, is_at_pole=True) for x in sides]
            totals[panel] = np.sum(tails, axis=0)
        return totals[:, 0], totals[:, 1]

    def _panels(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rules = [self._rule(a, b) for a, b in zip(low, high, strict=True)]
        points, places = np.unique(np.concatenate([nodes for nodes, _ in rules] + [low[:1]]), return_inverse=True)
        self.points += len(points)
        samples = np.split(self.f(points)[places], np.cumsum([len(nodes) for nodes, _ in rules]))
        sums = np.array([weights @ own for (_, weights), own in zip(rules, samples, strict=False)])
        return sums[:, 0], np.abs(sums[:, 1:]).sum(axis=1)

    def _rule(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Points, and rows of weights: for the total, and for the last Chebyshev coefficients."""
        width = high - low
        if not self.is_discrete:
            return low + width * RULE.shares, width * np.vstack([RULE.weights, RULE.tail])
        if width <= RULE.shortest_smooth:
            return np.arange(low, high), np.outer([1, 0, 0, 0], np.ones(int(width)))
        nodes, rows = (x[..., 0] for x in RULE.on_lattices(np.array([width - 1])))
        rows = (width - 1) * rows
        rows[0, [0, -1]] += 0.5  # a trapezoid sum has half of each end
        return low + nodes, rows


def finite(values: np.ndarray) -> np.ndarray:
    """With 0 for each that isn't."""
    return np.where(np.isfinite(values), values, 0)


def _is_resolved(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether there are enough doubles between two points to tell a rule's nodes apart."""
    return np.abs(b - a) > 1e3 * np.spacing(np.maximum(np.abs(a), np.abs(b)))


def _extrapolated(shells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of all the shells to come too, and how far it is from the same sum made one shell earlier."""
    ratios = np.where(shells[-2:] == 0, 0, shells[-2:] / shells[-3:-1])
    earlier, latest = shells.cumsum(0)[-2:] + shells[-2:] * np.where(np.abs(ratios) < 1, ratios / (1 - ratios), 0)
    doubt = np.abs(latest - earlier) + np.where(np.abs(ratios[1]) < 1, 0, np.abs(shells[-3:]).sum(0))
    is_steady = np.abs(ratios[1] - ratios[0]) < 1e-3 * ratios[1]
    diverges = (ratios > 0.999).all(0) & is_steady | np.isinf(shells[-3:]).any(0)
    return np.where(diverges, np.inf * shells[-3:].sum(0), latest), np.where(diverges, 0, doubt)
