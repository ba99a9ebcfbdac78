"""Rough estimates from a target's values on a grid around the true value, at a small share of a solver's cost.

A simulation corrects them by solving some of the same draws in full, so they affect its speed and never its mean.
"""

from __future__ import annotations

import itertools

import numpy as np

from estcli.formula.budget import spend
from estcli.formula.program import Program
from estcli.inference.space import Layout
from estcli.inference.target import support_box
from estcli.solvers.risk.estimators import Data, PosteriorMean, Solved

NODES = {1: 49, 2: 21}  # on each axis, by the number of unknown values
REACH = 60  # in typical errors: far enough to meet the sidelobes of a tone or a pulse
RIVAL_DEPTH = 15  # in log units: a second peak this near the top may hide a higher one between the nodes
HALVINGS = 5
NODE_WORK = 6  # of weighing one node, beyond its value
TIE = 1e-9
SLICE = 1 << 16  # nodes in the grids of one slice of the draws


class Grid:
    """Its nodes are the truth plus `centre + axes @ sinh(t)`, with t equally spaced."""

    def __init__(self, estimator: Solved, errors: np.ndarray) -> None:
        """`errors` are those of full solutions on some draws, and give the grid its place and scale."""
        unknowns = estimator.model.unknowns
        self.estimator, self.unknowns = estimator, Layout([x.symbol for x in unknowns])
        self._low, self._high = map(self.unknowns.pack, support_box(unknowns))
        self._is_whole = self.unknowns.pack(
            {x.name: np.full(x.shape, x.distribution.support.is_discrete) for x in unknowns}
        ).astype(bool)
        self._log_value = Program(estimator.summary.log_value, over=self.unknowns.symbols)
        self._quantities = Program(*estimator.quantities.values())

        size = self.unknowns.size
        centre, self._axes = _bulk(errors[:, :size])
        line, self._step = np.linspace(-np.arcsinh(REACH), np.arcsinh(REACH), NODES[size], retstep=True)
        t = np.array(list(itertools.product(line, repeat=size)))
        self._offsets, self._stretch = centre + np.sinh(t) @ self._axes, np.cosh(t)

    @staticmethod
    def fits(estimator: Solved) -> bool:
        unknowns = estimator.model.unknowns
        return sum(x.symbol.size for x in unknowns) in NODES and not any(x.labels for x in unknowns)

    def estimates(self, data: Data, truth: np.ndarray) -> np.ndarray:
        """A row for each draw, of NaN where the grid shows rival peaks. A row of `truth` starts with the unknowns."""
        statistics, step, parts = self.estimator.summary.of(data), SLICE // len(self._offsets), []
        truth = truth[:, None, : self.unknowns.size]
        is_shared = (truth == truth[0]).all()  # then what the unknowns alone decide is worked out once
        for rows in (slice(start, start + step) for start in range(0, len(truth), step)):
            own = {name: values[rows, None] for name, values in statistics.items()}
            parts.append(self._on_nodes(own, (truth[:1] if is_shared else truth[rows]) + self._offsets))
        spend(NODE_WORK * len(truth) * len(self._offsets))
        return np.vstack(parts)

    def _on_nodes(self, statistics: Data, places: np.ndarray) -> np.ndarray:
        nodes, heights = self._heights(statistics, places)
        depths = heights.max(axis=1, keepdims=True) - heights
        is_inside = (np.abs(nodes - places) <= self._is_whole / 2).all(axis=2)
        volumes = self._stretch.prod(axis=1) * np.where(is_inside, 1, TIE)
        if isinstance(self.estimator, PosteriorMean):
            estimates = _mean(np.nan_to_num(self._at(nodes)), np.exp(-np.minimum(depths, 100)) * volumes)
        else:
            middle = _mean(nodes, (depths <= TIE) * volumes)
            estimates = self._at(self._climbed(statistics, middle, self._stretch[depths.argmin(axis=1)]))
        return np.where(self._has_one_peak(depths)[:, None], estimates, np.nan)

    def _heights(self, statistics: Data, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest values that the unknowns may take, and the target there."""
        nodes = np.clip(places, self._low, self._high)
        nodes[..., self._is_whole] = np.round(nodes[..., self._is_whole])
        return nodes, np.fmax(self._log_value({**statistics, **self.unknowns.split(nodes)})[0], -np.inf)

    def _at(self, points: np.ndarray) -> np.ndarray:
        return self.estimator.layout.join(self._quantities(self.unknowns.split(points)))

    def _climbed(self, statistics: Data, best: np.ndarray, stretch: np.ndarray) -> np.ndarray:
        """A pattern search, which stays where it is on a plateau."""
        pattern, rows = np.array(list(itertools.product([0, -1, 1], repeat=self.unknowns.size))), np.arange(len(best))
        moves = (pattern * self._step * stretch[:, None]) @ self._axes
        for halving in range(1, HALVINGS + 1):
            trials, heights = self._heights(statistics, best[:, None] + moves / 2**halving)
            best = trials[rows, (heights - TIE * pattern.any(axis=1)).argmax(axis=1)]
        return best

    def _has_one_peak(self, depths: np.ndarray) -> np.ndarray:
        """Whether no line of nodes falls and then rises again, near the top."""
        lines = np.minimum(depths, RIVAL_DEPTH).reshape(-1, *[NODES[self.unknowns.size]] * self.unknowns.size)
        has_valley = np.zeros(len(lines), bool)
        for axis in range(1, lines.ndim):
            slopes = np.diff(lines, axis=axis)
            rises_again = np.logical_or.accumulate(slopes > TIE, axis=axis) & (slopes < -TIE)
            has_valley |= rises_again.reshape(len(lines), -1).any(axis=1)
        return ~has_valley


def _bulk(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and a square root of the covariance, with the outliers pulled in."""
    typical = np.clip(errors, *np.quantile(errors, [0.05, 0.95], axis=0))
    centre = typical.mean(axis=0)
    return centre, np.linalg.qr(typical - centre, mode="r") / len(errors) ** 0.5


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the nodes: `values` is (draws, nodes, entries)."""
    return (weights[:, None] @ values)[:, 0] / weights.sum(axis=1, keepdims=True)
