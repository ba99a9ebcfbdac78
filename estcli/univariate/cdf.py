"""The cumulative mass of each problem of a batch, over a listing or over panels, and its inverse."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from estcli.numerics.grouped import join, take
from estcli.numerics.lobatto import chebyshev
from estcli.numerics.precision import TINY
from estcli.numerics.roots import find_roots
from estcli.univariate.batch import Listing
from estcli.univariate.cells import order_of
from estcli.univariate.panels import Nodes, Sums, add_up, divide, measure
from estcli.univariate.quadrature import RULE, Moments
from estcli.univariate.spacing import between, is_wide

SAME = 1e-12  # a cumulative probability this close to p has reached it
_AT_NODES = chebyshev(RULE.nodes, RULE.order + 1) @ RULE.cumulative
_LAST_STEP = 1e-10  # of Newton's method in a panel: the next would be its square


class ListedCdf:
    """Places are given as origins and offsets, as they are for panels."""

    def __init__(self, listing: Listing) -> None:
        value = listing.values()[0]
        mass = np.exp(value - value.max(1, keepdims=True))
        self.points, self.weights = listing.points, mass / mass.sum(1, keepdims=True)

    def places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points of all the problems in order, and their weights."""
        is_point = ~np.isnan(self.points)
        return self.points[is_point], np.zeros(is_point.sum()), self.weights[is_point]

    def invert(self, owner: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = 2 * np.arange(len(self.points))[:, None] + np.nan_to_num(np.cumsum(self.weights, 1), nan=1)
        place = np.searchsorted(keys.ravel(), 2 * owner + np.maximum(p - SAME, SAME))
        return self.points.take(place, mode="clip"), np.zeros(len(p))


class PanelCdf:
    """The panels of each problem in order. Its mass is 1, so problem i's runs from i to i + 1."""

    def __init__(self, integrand: Moments, sums: Sums, nodes: Nodes) -> None:
        order = order_of(sums.segment, sums.edges)
        self.integrand, self.sums, self.nodes = integrand, take(sums, order), take(nodes, order)
        self.owner, self.origin = integrand.owner[self.sums.segment], integrand.segments.origin[self.sums.segment]
        totals, factor = add_up(integrand, self.sums)
        self.weights = np.nan_to_num(self.nodes.mass * (factor[0] / totals.total[0, self.owner]))
        mass = self.weights.sum(0)
        before = np.cumsum(mass) - mass
        self.start = self.owner + (before - before[np.searchsorted(self.owner, self.owner)])

    def places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes in order, as origins and offsets, and their weights."""
        return self.origin.repeat(RULE.order), self.nodes.x.T.ravel(), self.weights.T.ravel()

    @cached_property
    def at_nodes(self) -> np.ndarray:
        """A row for each panel."""
        if self.integrand.is_lattice:
            inside = np.cumsum(self.weights, 0)
        else:
            inside = _AT_NODES @ (self.weights / RULE.weights[:, None])
        return np.maximum.accumulate((self.start + inside).T.ravel()).reshape(-1, RULE.order)

    @cached_property
    def _polynomials(self) -> np.ndarray:
        """For each panel, the Chebyshev coefficients of its mass up to s, and of that mass's slope."""
        density = (self.weights / RULE.weights[:, None]).T
        polynomials = np.zeros((len(density), 2, RULE.order + 1))
        polynomials[:, 0], polynomials[:, 1, :-1] = density @ RULE.cumulative.T, density @ RULE.coefficients.T / 2
        return polynomials

    def within(self, panel: np.ndarray, s: np.ndarray) -> np.ndarray:
        """The mass of a panel up to its coordinate s in [-1, 1], and the slope of that."""
        return (self._polynomials[panel] @ chebyshev(s, RULE.order + 1)[:, :, None]).T[0]

    def offset(self, panel: np.ndarray, s: np.ndarray) -> np.ndarray:
        return between(self.sums.edges[:, panel], (s + 1) / 2, self.sums.is_logarithmic[panel])

    def _locate(self, owner: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first node by which each mass has been reached: its panel, and its number."""
        first, stop = RULE.order * np.searchsorted(self.owner, [owner, owner + 1])
        node = np.searchsorted(self.at_nodes.ravel(), owner + p)
        return np.divmod(np.minimum(np.maximum(node, first), stop - 1), RULE.order)

    def invert(self, owner: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The origin and offset of each quantile."""
        if self.integrand.is_lattice:
            return self._invert_on_lattice(owner, p - SAME)
        panel, node = self._locate(owner, p)
        around, target = np.maximum(node, 1) - np.array([[1], [0]]), owner - self.start[panel] + p

        def excess(s: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mass, slope = self.within(panel[rows], s)
            return mass - target[rows], slope

        before, after = self.at_nodes[panel, around] - (owner + p)
        values = np.minimum(before, -TINY), np.maximum(after, TINY)
        s = find_roots(excess, tuple(RULE.nodes[around]), values, _LAST_STEP)
        return self.origin[panel], self.offset(panel, s)

    def _invert_on_lattice(self, owner: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cdf = self
        while True:
            panel, node = cdf._locate(owner, p)
            finer = cdf.finer(np.bincount(panel, minlength=len(cdf.owner)) > 0)
            if finer is None:
                return cdf.origin[panel], cdf.nodes.x[node, panel]
            cdf = finer

    def finer(self, is_chosen: np.ndarray) -> PanelCdf | None:
        """With those panels of a lattice split, or None if they already list every value that a double can."""
        is_chosen = is_chosen & ~self.integrand.is_narrow(self.sums.edges)
        if not is_chosen.any():
            return None
        chosen = take(self.sums.panels, is_chosen)
        chosen = chosen._replace(is_logarithmic=is_wide(chosen.edges))
        sums, nodes = measure(self.integrand, divide(chosen, np.full(len(chosen.segment), 8), is_lattice=True))
        kept = take(self.sums, ~is_chosen), take(self.nodes, ~is_chosen)
        return PanelCdf(self.integrand, join([kept[0], sums]), join([kept[1], nodes]))

    def read_off(self, p: np.ndarray) -> np.ndarray:
        """Many quantiles of the one continuous problem, by linear interpolation in a fine table."""
        s = np.linspace(-1, 1, int(np.clip(2e5 // len(self.start), 16, 16_000)))
        mass = self.start[:, None] + self._polynomials[:, 0] @ chebyshev(s, RULE.order + 1).T
        offset = between(self.sums.edges, (s[:, None] + 1) / 2, self.sums.is_logarithmic)
        return np.interp(p, np.maximum.accumulate(mass.ravel()), (self.origin + offset).T.ravel())
