"""The step of a sequential test's random walk: the law of one draw's log ratio."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from estcli.detection.laws.base import Law
from estcli.errors import NotConverged
from estcli.numerics.legendre import gauss_legendre, legendre
from estcli.numerics.lobatto import chebyshev
from estcli.numerics.precision import EPSILON
from estcli.univariate.panels import ORDER, integrate_panels, rule_of

TIE = 1e-10  # a sum of a million draws' log ratios may round by this much
TOLERANCE = 1e-13  # of a tabulated tail
MOST_ATOMS = 20_000


class Step:
    """Z, the log ratio of one draw in favour of the true hypothesis, as far as `reach` from 0.

    Under the rival hypothesis Z has the law exp(-z) dF(z), so one walk gives the chances of both.
    """

    def __init__(self, laws: Sequence[Law], true: int, reach: float) -> None:
        self.own, self.rival, self.sign, self.reach = laws[true], laws[1 - true], 2 * true - 1, reach
        values, self.masses = self.own.atoms(reach, MOST_ATOMS)
        self.atoms, self.spread = self.sign * values, self.own.spread
        self.slack = max(TIE, 64 * self.own.resolution) if len(values) else 0.0
        self.accuracy = 0.0  # of the tails read so far, relative to the largest of each
        self.far_above, within = self.beyond(np.array([reach, -reach]))
        self.is_discrete = bool(within - self.far_above < (1 + TIE) * self.masses.sum())

    def beyond(self, t: np.ndarray) -> np.ndarray:
        """P(Z > t)."""
        return self._tail(self.own, 1, t, 0.0)

    def rival_beyond(self, t: np.ndarray) -> np.ndarray:
        """exp(t) P(Z > t) under the rival hypothesis, which Markov's inequality keeps below 1."""
        return self._tail(self.rival, 1, t, t)

    def _tail(self, law: Law, side: int, t: np.ndarray, log_factor: np.ndarray | float) -> np.ndarray:
        tails, errors = np.exp(law.log_tails(self.sign * t, self.sign * side) + log_factor)
        self.accuracy = max(self.accuracy, errors.max() / tails.max() if tails.any() else 0.0)
        return tails

    @cached_property
    def tables(self) -> tuple[Tail, Tail, Tail]:
        """For t from 0 to `reach`: P(Z < -t), P(Z > t), and `rival_beyond`."""
        edges = np.minimum(
            self.spread * 2.0 ** np.arange(-1, 1 + max(math.log2(self.reach / self.spread), 0)), self.reach
        )
        jumps = np.abs(self.atoms)
        edges = np.unique(np.concatenate([[0, self.reach], edges, jumps[jumps > self.slack]]))
        found = (
            Tail(lambda t: self._tail(self.own, -1, -t, 0.0), edges, self.slack),
            Tail(self.beyond, edges, self.slack),
            Tail(self.rival_beyond, edges, self.slack),
        )
        self.accuracy = max(self.accuracy, *(tail.error for tail in found))
        return found


class Tail:
    """A function between 0 and 1, as the polynomials on the panels of its integral. It is 0 outside `edges`."""

    def __init__(self, f: Callable[[np.ndarray], np.ndarray], edges: np.ndarray, margin: float) -> None:
        """It may jump at the edges, and is read no nearer to them than `margin`."""
        low, high = edges[:-1], edges[1:]
        margins = np.minimum(margin, (high - low) / 2)

        def log_f(part: np.ndarray, t: np.ndarray) -> np.ndarray:
            inside = np.clip(t, (low + margins)[part, None], (high - margins)[part, None])
            return np.log(f(inside.ravel())).reshape(t.shape)

        rule = integrate_panels(log_f, low, high, np.zeros(len(low), int), 1, TOLERANCE, most_panels=len(low) + 2000)
        if not rule.error[0] < math.inf:
            raise NotConverged("The law of one draw's log ratio is too irregular to tabulate.")
        order = np.argsort(rule.edges[0])
        self.edges, self.error = np.append(rule.edges[0, order], edges[-1]), float(rule.error[0])
        self.rows = np.exp(rule.log_f[order]) @ rule_of(ORDER).coefficients.T

    def __call__(self, t: np.ndarray, side: Literal["left", "right"] = "right") -> np.ndarray:
        """At a jump, the limit from this side."""
        panel = np.searchsorted(self.edges, t, side).clip(1, len(self.rows)) - 1
        u = 2 * (t - self.edges[panel]) / np.diff(self.edges)[panel] - 1
        values = (self.rows[panel] * chebyshev(u.clip(-1, 1), ORDER)).sum(-1)
        return np.where((t >= 0) & (t <= self.edges[-1]), values, 0)

    def moments(self, start: float, width: float, count: int, degrees: int) -> np.ndarray:
        """[cell, degree]: its mean times each Legendre polynomial, over cells that go on from `start`.

        A negative width goes backward. The polynomials are orthonormal on a cell, and rise as it does.
        """
        cuts = np.union1d(np.arange(count + 1), ((self.edges - start) / width).clip(0, count))
        low, length = cuts[:-1, None], np.diff(cuts)[:, None]
        middle = start + width * (low + length / 2)[:, 0]
        is_live = (middle > 0) & (middle < self.end)
        low, length = low[is_live], length[is_live]
        nodes, weights = gauss_legendre((ORDER + degrees) // 2)
        cell, x = np.floor(low), low + length * nodes
        parts = np.einsum("pn,pnk->pk", length * weights * self(start + width * x), legendre(x - cell, degrees))
        found = np.zeros((count, degrees))
        np.add.at(found, cell[:, 0].astype(int), parts)
        return found

    @cached_property
    def end(self) -> float:
        """Past this it is lost in the rounding of its largest value."""
        sizes = np.abs(self.rows).sum(1)
        return float(self.edges[1:][sizes > EPSILON / 1000 * sizes.max()].max(initial=0))
