"""The cumulative mass over panels, and its inverse."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from estcli.numerics.lobatto import chebyshev
from estcli.univariate.quadrature.panels import RULE, Panels, add_up, is_narrow_panel, measure
from estcli.univariate.quadrature.stretches import parted
from estcli.univariate.quadrature.survey import Survey
from estcli.univariate.sampling.cells import between, is_wide, join, order_of, take

SAME = 1e-12  # a cumulative probability this close to p has reached it
_AT_NODES = chebyshev(RULE.nodes, RULE.order + 1) @ RULE.cumulative


class Cumulative:
    """The panels of each problem in order. Its mass is 1, so problem i's runs from i to i + 1."""

    def __init__(self, found: Survey, panels: Panels) -> None:
        self.found, self.rays = found, found.rays
        self.panels = panels = take(panels, order_of(panels.ray, panels.edges))
        self.owner = self.rays.owner[panels.ray]
        totals, factor = add_up(found, panels)
        self.weights = np.nan_to_num(panels.mass * (factor[0] / totals.total[0, self.owner]))
        mass = self.weights.sum(0)
        before = np.cumsum(mass) - mass
        self.start = self.owner + (before - before[np.searchsorted(self.owner, self.owner)])

    @cached_property
    def at_nodes(self) -> np.ndarray:
        """A row for each panel."""
        if self.rays.curve.is_discrete:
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
        """The mass of a panel up to its own coordinate s in [-1, 1], and the slope of that."""
        return (self._polynomials[panel] @ chebyshev(s, RULE.order + 1)[:, :, None]).T[0]

    def offset(self, panel: np.ndarray, s: np.ndarray) -> np.ndarray:
        return between(self.panels.edges[:, panel], (s + 1) / 2, self.panels.is_logarithmic[panel])

    def _locate(self, owner: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first node by which each mass has been reached: its panel, and its number."""
        first, stop = RULE.order * np.searchsorted(self.owner, [owner, owner + 1])
        return np.divmod(
            np.minimum(np.maximum(np.searchsorted(self.at_nodes.ravel(), owner + p), first), stop - 1), RULE.order
        )

    def invert(self, owner: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ray and offset of each quantile."""
        if self.rays.curve.is_discrete:
            return self._invert_on_lattice(owner, p - SAME)
        panel, node = self._locate(owner, p)
        node = np.maximum(node, 1)
        low, high, target = RULE.nodes[node - 1], RULE.nodes[node], owner - self.start[panel] + p
        before, after = self.at_nodes[panel, node - 1], self.at_nodes[panel, node]
        s = low + (high - low) * np.fmin(np.fmax((owner + p - before) / (after - before), 0), 1)
        for _ in range(60):
            mass, slope = self.within(panel, s)
            low, high = np.where(mass < target, s, low), np.where(mass < target, high, s)
            newton = s + (target - mass) / slope
            is_safe = (newton >= low) & (newton <= high)
            s, step = np.where(is_safe, newton, (low + high) / 2), np.where(is_safe, (newton - s) ** 2, high - low)
            if step.max(initial=0) < 1e-15:
                break
        return self.panels.ray[panel], self.offset(panel, s)

    def _invert_on_lattice(self, owner: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self
        while True:
            panel, node = own._locate(owner, p)
            is_chosen = np.zeros(len(own.owner), bool)
            is_chosen[panel] = True
            finer = own.finer(is_chosen)
            if finer is None:
                return own.panels.ray[panel], own.panels.offset[node, panel]
            own = finer

    def finer(self, is_chosen: np.ndarray) -> Cumulative | None:
        """With those panels of a lattice split, or None if they already list every value that a double can."""
        is_chosen = is_chosen & ~is_narrow_panel(self.rays, self.panels.edges)
        if not is_chosen.any():
            return None
        chosen = take(self.panels.stretches, is_chosen)
        parts = parted(self.rays, chosen._replace(is_logarithmic=is_wide(chosen.edges)), np.full(len(chosen.ray), 8))
        return Cumulative(self.found, join([take(self.panels, ~is_chosen), measure(self.found, parts)]))

    def read_off(self, p: np.ndarray) -> np.ndarray:
        """Many quantiles of the one continuous problem, by linear interpolation in a fine table."""
        s = np.linspace(-1, 1, int(np.clip(2e5 // len(self.start), 16, 16_000)))
        mass = np.maximum.accumulate(
            (self.start[:, None] + self._polynomials[:, 0] @ chebyshev(s, RULE.order + 1).T).ravel()
        )
        offset = between(self.panels.edges, (s[:, None] + 1) / 2, self.panels.is_logarithmic)
        return np.interp(p, mass, (self.rays.origin[self.panels.ray] + offset).T.ravel())
