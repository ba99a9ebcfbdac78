"""Integrals and sums of a costly vector function that is known only by its values, in few calls on many points.

Each panel is sampled at Chebyshev points, ends included so that no jump hides at an edge, and is cut until its last
coefficients are negligible. Beyond the given edges, shells go out geometrically to each end of the range. Their
totals become a geometric series wherever the function follows a power law, which is summed or seen to diverge.
A pole that cutting comes upon is approached by such shells too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

DEGREE = 16
NODES = -np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)
SHORT = 128  # a panel of up to this many integers is summed term by term
PIECES = 4
GROWTH = 4.0
SHELLS_AT_ONCE, MAX_SHELLS = 3, 36
MAX_POINTS = 40_000
NARROWEST = 1e-13  # of a panel, beside the one that it was cut from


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
        self._is_at_pole = False

    def total(self, edges: np.ndarray, low: float, high: float) -> Totals:
        """From low to high. The edges rise, lie in that range, and enclose the bulk."""
        values, errors = self._refined(edges[:-1], edges[1:], 0.0)
        value, error = values.sum(0), errors.sum(0)
        width = edges[-1] - edges[0]
        for start, end in ((edges[0], low), (edges[-1], high)):
            if start != end:
                tail = self._tail(start, end, width, np.where(np.isfinite(value), value, 0))
                value, error = value + tail.value, error + tail.error
        return Totals(value, error)

    def _tail(self, start: float, end: float, width: float, bulk: np.ndarray) -> Totals:
        steps = GROWTH ** np.arange(MAX_SHELLS + 1)
        if np.isfinite(end) and not self.is_discrete:
            edges = end + (start - end) / steps
        else:
            edges = start + np.sign(end - start) * np.minimum(np.abs(end - start), width * (steps - 1) / (GROWTH - 1))
            edges = np.round(edges) if self.is_discrete else edges
        shells, errors = np.zeros((0, len(bulk))), np.zeros(len(bulk))
        best = Totals(np.zeros(len(bulk)), np.full(len(bulk), np.inf))
        for first in range(0, MAX_SHELLS, SHELLS_AT_ONCE):
            own = edges[first : first + SHELLS_AT_ONCE + 1]
            if not self.is_discrete and abs(own[-1] - own[-2]) < 1e3 * np.spacing(abs(own[-1])):
                break  # doubles can't come any nearer to the end
            ends = np.minimum(own[:-1], own[1:]), np.maximum(own[:-1], own[1:])
            new, new_errors = self._refined(*ends, bulk + np.nan_to_num(shells, posinf=0, neginf=0).sum(0))
            shells, errors = np.vstack([shells, new]), errors + new_errors.sum(0)
            value, doubt = (shells.sum(0), 0.0) if own[-1] == end else _extrapolated(shells)
            is_open = best.error > self.allowed(bulk + np.nan_to_num(best.value, posinf=0, neginf=0))
            is_better = is_open & (doubt + np.where(np.isinf(value), 0, errors) < best.error)
            best.value[is_better] = value[is_better]
            best.error[is_better] = np.where(np.isinf(value), 0, doubt + errors)[is_better]
            if (
                own[-1] == end
                or (best.error <= self.allowed(bulk + np.nan_to_num(best.value, posinf=0, neginf=0))).all()
            ):
                break
        return best

    def _refined(self, low: np.ndarray, high: np.ndarray, rest: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """The total over each of these panels, and its error."""
        count, starts, ends = len(low), low, high
        owner: np.ndarray = np.arange(count)
        values, errors = self._panels(low, high)
        while self.points < MAX_POINTS:
            allowed = self.allowed(rest + np.where(np.isfinite(values), values, 0).sum(0))
            is_short = errors.sum(0) > allowed
            is_rough = (errors[:, is_short] > allowed[is_short] / (2 * len(low))).any(axis=1)
            is_rough &= high - low > 1e3 * np.spacing(np.maximum(np.abs(low), np.abs(high)))
            is_rough &= high - low > NARROWEST * (ends - starts)[owner]
            if not is_rough.any():
                break
            cuts = np.linspace(low[is_rough], high[is_rough], PIECES + 1, axis=1)
            cuts = np.round(cuts) if self.is_discrete else cuts
            new = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
            parts = (*new, owner[is_rough].repeat(PIECES), *self._panels(*new))
            low, high, owner, values, errors = (
                np.concatenate([old[~is_rough], part])
                for old, part in zip((low, high, owner, values, errors), parts, strict=True)
            )
        totals = np.zeros((count, 2, values.shape[1]))
        np.add.at(totals, owner, np.stack([values, errors], axis=1))
        if not (self.is_discrete or self._is_at_pole):
            allowed = self.allowed(rest + np.where(np.isfinite(values), values, 0).sum(0))
            is_pole = (errors > allowed).any(axis=1) & (high - low < 1e-9 * (ends - starts)[owner])
            for panel in np.unique(owner[is_pole]):
                worst = np.where(is_pole & (owner == panel), np.nanmax(errors / allowed, axis=1), 0).argmax()
                others = rest + np.nan_to_num(values[owner != panel], posinf=0, neginf=0).sum(0)
                totals[panel] = self._around((low[worst] + high[worst]) / 2, starts[panel], ends[panel], others)
        return totals[:, 0], totals[:, 1]

    def _around(self, pole: float, low: float, high: float, rest: np.ndarray) -> np.ndarray:
        """The total and its error over a panel with a pole in it, or at one end."""
        self._is_at_pole = True
        sides = [self._tail(end, pole, 0, rest) for end in (low, high) if abs(end - pole) > 1e-9 * (high - low)]
        self._is_at_pole = False
        return np.sum(sides, axis=0)

    def _panels(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rules = [self._rule(a, b) for a, b in zip(low, high, strict=True)]
        points, places = np.unique(np.concatenate([nodes for nodes, _ in rules] + [low[:1]]), return_inverse=True)
        self.points += len(points)
        samples = np.split(self.f(points)[places], np.cumsum([len(nodes) for nodes, _ in rules]))
        sums = np.array([weights @ own for (_, weights), own in zip(rules, samples, strict=False)])
        return sums[:, 0], np.abs(sums[:, 1:]).sum(axis=1)

    def _rule(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Points, and rows of weights: for the total, and for the last three Chebyshev coefficients."""
        width = high - low
        if not width or (self.is_discrete and width <= SHORT):
            return np.arange(low, high), np.outer([1, 0, 0, 0], np.ones(int(width)))
        reach = (width - self.is_discrete) / 2
        points = low + reach * (1 + NODES)
        points = np.round(points) if self.is_discrete else points
        coefficients = np.linalg.inv(np.polynomial.chebyshev.chebvander((points - low) / reach - 1, DEGREE))
        means = _chebyshev_means(width if self.is_discrete else np.inf)
        return points, width * np.vstack([means @ coefficients, coefficients[-3:]])


def _chebyshev_means(count: float) -> np.ndarray:
    """The mean of each Chebyshev polynomial over so many equally spaced points from -1 to 1, by their Gauss rule."""
    k = np.arange(1, DEGREE // 2 + 1)
    steps = k * np.sqrt((1 - (k / count) ** 2) / (4 * k**2 - 1)) / (1 - 1 / count)
    nodes, vectors = np.linalg.eigh(np.diag(steps, -1))
    return vectors[0] ** 2 @ np.polynomial.chebyshev.chebvander(nodes, DEGREE)


def _extrapolated(shells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of all the shells to come too, and how far it is from the same sum made one shell earlier."""
    ratios = np.where(shells[-2:] == 0, 0, shells[-2:] / shells[-3:-1])
    earlier, latest = shells.cumsum(0)[-2:] + shells[-2:] * np.where(np.abs(ratios) < 1, ratios / (1 - ratios), 0)
    doubt = np.abs(latest - earlier) + np.where(np.abs(ratios[1]) < 1, 0, np.abs(shells[-3:]).sum(0))
    is_steady = np.abs(ratios[1] - ratios[0]) < 1e-3 * ratios[1]
    diverges = (ratios > 0.999).all(0) & is_steady | np.isinf(shells[-3:]).any(0)
    return np.where(diverges, np.inf * shells[-3:].sum(0), latest), np.where(diverges, 0, doubt)
