"""What diverges: the total, or the mean or variance of a quantity.

The mass near a point far along a ray is its density times the widths of the bump across the ray. Where that, times
|quantity|^k, has stopped falling and isn't turning down, the k-th moment is infinite.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from estcli.errors import NoAnswer
from estcli.graph.expr import Expr
from estcli.graph.sizes import log_size
from estcli.inference.integrate.integrand.density import Integrand
from estcli.inference.integrate.mass.frames import Frames, farthest, reaches
from estcli.inference.integrate.points import Points, scattered

REACH = 1e60  # far enough for any tail to have settled, and near enough for squares to stay finite
LEVEL = 0.002  # a change of log mass between neighbours on a ray that counts as none
LOG_SHARES = np.array([0.61, 0.74, 0.87, 1])  # shares of the way to the end of reach, in coordinates that are logs
PLAIN_SHARES = np.array([1e-21, 1e-14, 1e-7, 1])
MOST_WIDENING = 6  # how many directions may widen in step with the distance
MOST_AXES = 40
LIGHT_INDEX = 4.0  # with moments of this order, a sample's variance converges at the usual rate


class _RayPoints(NamedTuple):
    """Points along each ray, evenly spaced in the log of the unknowns' sizes."""

    u: np.ndarray  # (rays, distances, size)
    log_mass: np.ndarray  # leaving out the widths across the ray
    widths: dict[int, np.ndarray]  # along each coordinate, for the rays that have needed them


class Tails:
    """The rays leave the heaviest frame along the coordinates, their diagonals, its own axes and `outliers`.

    Making one raises NoAnswer if the total is seen to be infinite.
    """

    def __init__(
        self, integrand: Integrand, frames: Frames, outliers: np.ndarray | None = None, reach: float = REACH
    ) -> None:
        top = frames.heaviest
        self.integrand, self.owner, self.centre = integrand, top.owner[0], top.centre[0]
        self.is_log, self.size, self.reach = integrand.is_log, integrand.size, reach
        self.spread = np.minimum(np.linalg.norm(top.root[0], axis=1), np.where(self.is_log, 1, np.inf))
        sizes = [x.size for x in integrand.layout.symbols for _ in range(x.size)]
        self._order = np.argsort(sizes, kind="stable")  # scalars first, since they govern the rest
        away = np.empty((0, self.size)) if outliers is None else outliers - self.centre
        self.rays = self._pure(np.concatenate([self._fixed_rays(top.root[0]), away]))
        self._along_rays = self._place_on_rays(None)
        if (diverges := self._diverges(self._along_rays, lambda u: np.zeros(1))).any():
            raise improper(integrand, self.owner, self.centre, self._along_rays.u[diverges.argmax(), -1])

    def _fixed_rays(self, root: np.ndarray) -> np.ndarray:
        axes = np.eye(self.size)[self._order[:MOST_AXES]]
        diagonals = [a + sign * b for a, b in combinations(axes[:MOST_WIDENING], 2) for sign in (1, -1)]
        principal = np.linalg.svd(root / self.spread[:, None])[0].T[:3] * self.spread
        rays = np.array([*axes, *diagonals, *principal, self.centre])
        return np.concatenate([rays, -rays])

    def _pure(self, rays: np.ndarray) -> np.ndarray:
        """Each ray's plain part and its log part, which reach their limits at different rates."""
        logs = np.abs(rays) * self.is_log
        rays = np.concatenate([rays * (logs > 0.45 * logs.max(1, keepdims=True)), rays * ~self.is_log])
        rays = rays / np.linalg.norm(rays / self.spread, axis=1, keepdims=True)
        return np.unique(rays[np.isfinite(rays).all(1)], axis=0)

    def far_points(self) -> np.ndarray:
        """Points at all distances along the rays, at which a rule may find mass that no mode showed."""
        return (self.centre + 2.0 ** np.arange(3, 24, 1.5)[:, None, None] * self.rays).reshape(-1, self.size)

    def _place_on_rays(self, quantity: Expr | None) -> _RayPoints:
        def is_in_reach(distance: np.ndarray) -> np.ndarray:
            u = self.centre + distance[:, None] * self.rays
            holds = self.integrand.rounding(u, self.owner, self.reach) < 1e-4
            return holds if quantity is None else holds & ~(self._log_sizes(quantity, u) == np.inf).any(1)

        last = farthest(is_in_reach, self.rays.shape[:1], 12)[:, None]
        is_plain = (last > 1e25) & ~self.rays[:, self.is_log].any(1, keepdims=True)
        distances = last * np.where(is_plain, PLAIN_SHARES, LOG_SHARES)
        u = self.centre + distances[..., None] * self.rays[:, None]
        log_mass = self.integrand.log_density(u, self.owner) + is_plain * np.log(distances)
        return _RayPoints(u, np.where(last > 8, log_mass, -np.inf), {})

    def _log_sizes(self, quantity: Expr, u: np.ndarray) -> np.ndarray:
        return Points(self.integrand, u, self.owner).probes(log_size(quantity)).max(0)

    def _diverges(self, placed: _RayPoints, log_factors: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """For each ray, and each of the factors by which the density is multiplied.

        Widths are costly, so they are measured only where the most that they could add would matter.
        """
        sides = np.array([0, 1, -1])[:, None, None, None] * scattered(self.size) * ~self.is_log
        distances = np.abs(placed.u - self.centre) / np.where(self.is_log, 1, self.spread)
        log_growth = np.where(self.is_log, distances, np.log1p(distances)).max(2, keepdims=True)
        widens = self._widens(placed.u[:, -1:], log_growth[:, -1:])[:, None]
        log_most = placed.log_mass[..., None] + widens.sum(2, keepdims=True) * log_growth
        widest = (sides if widens.any() else sides[:1]) * widens * self.spread * np.exp(log_growth)
        logs = np.array([log_most + log_factors(u) for u in placed.u + widest])
        suspects = np.flatnonzero((logs[:, :, -1] - logs[:, :, -2] > -1).any((0, 2))).tolist()
        verdicts = np.zeros(logs[0, :, 0].shape, bool)
        if not suspects:
            return verdicts
        if new := [ray for ray in suspects if ray not in placed.widths]:
            placed.widths.update(zip(new, self._widths(placed.u[new], self.rays[new]), strict=True))
        widths = np.array([placed.widths[ray] for ray in suspects])
        log_mass = placed.log_mass[suspects] + np.log(np.where(widths == 0, 1, widths)).sum(2)
        for u in placed.u[suspects] + sides * widths:
            rises = np.diff(log_mass[..., None] + log_factors(u), axis=1)
            is_straight = np.diff(rises, axis=1) > -LEVEL - 0.01 * np.abs(rises[:, 1:])
            verdicts[suspects] |= (rises > -LEVEL).all(1) & is_straight.all(1)
        return verdicts

    def _widens(self, ends: np.ndarray, log_growth: np.ndarray) -> np.ndarray:
        """Whether, at the end of each ray, the density has spread far along each coordinate."""
        widens, is_plain = np.zeros(self.rays.shape, bool), ~(self.is_log | self.integrand.is_changed)
        if self.size > 1 and (tried := self._order[is_plain[self._order]][: 2 * MOST_WIDENING]).size:
            steps = np.diag(self.spread)[tried] * np.exp(log_growth / 4)
            beside = self.integrand.log_density(ends + np.stack([steps, -steps]), self.owner).max(0)
            widens[:, tried] = beside > self.integrand.log_density(ends, self.owner) - 3
        return widens

    def _widths(self, u: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """Along every coordinate but the ray's chief one, which has 0. Their product may understate the volume."""
        widths, across = np.zeros(u.shape), np.argsort(np.abs(rays) / self.spread, axis=1)[:, None, :-1]
        if self.size > 1:
            steps = np.diag(self.spread)[across][:, None] * np.array([1, -1])[:, None, None]
            steps = np.broadcast_to(steps, (*u.shape[:2], *steps.shape[2:]))
            reached = reaches(self.integrand, u[:, :, None, None], self.owner, steps, 1, 21)
            np.put_along_axis(widths, across, reached.sum(2) * self.spread[across], 2)
        return np.where((widths == 0) | (widths > 1e-12 * np.abs(u)), widths, np.nan)

    def orders(self, quantity: Expr) -> np.ndarray:
        """How many of the mean and the variance exist, for each entry."""
        has_no_mean, has_no_variance = self._lacks_moments(quantity, self._placed_for(quantity), np.array([[1], [2]]))
        return np.where(has_no_mean, 0, 2 - has_no_variance)

    def indices(self, quantity: Expr) -> np.ndarray:
        """The order from which each entry's moments are infinite, or inf if that is past LIGHT_INDEX."""
        placed, low, span = self._placed_for(quantity), np.zeros((1, quantity.size)), LIGHT_INDEX
        is_heavy = self._lacks_moments(quantity, placed, low + span)[0]
        for _ in range(14 if is_heavy.any() else 0):
            span /= 2
            low = np.where(self._lacks_moments(quantity, placed, low + span), low, low + span)
        return np.where(is_heavy, low[0] + span, np.inf)

    def _placed_for(self, quantity: Expr) -> _RayPoints:
        overflows = (2 * self._log_sizes(quantity, self._along_rays.u.reshape(-1, self.size)) == np.inf).any()
        return self._place_on_rays(quantity) if overflows else self._along_rays

    def _lacks_moments(self, quantity: Expr, placed: _RayPoints, powers: np.ndarray) -> np.ndarray:
        """Whether E|quantity|^power is infinite, for each row of powers and each entry."""

        def log_powers(u: np.ndarray) -> np.ndarray:
            log_sizes = self._log_sizes(quantity, u.reshape(-1, self.size))
            return (log_sizes[:, None] * powers).reshape(*u.shape[:2], -1)

        return self._diverges(placed, log_powers).any(0).reshape(len(powers), -1)


def improper(integrand: Integrand, owner: int, near: np.ndarray, far: np.ndarray) -> NoAnswer:
    """The failure, naming the unknowns that run off between two points."""
    ways, values = [], integrand.values(np.stack([near, far]), owner)
    shifts = integrand.layout.split(np.abs(far - near) / np.abs(far - near).max())
    for x, shift in zip(integrand.space.continuous, shifts.values(), strict=True):
        if shift.max() > 1e-3:
            start, end = values[x.name].reshape(2, -1)[:, shift.argmax() if x.symbol.size == shift.size else 0]
            is_endless = abs(end) > 1e6 * (1 + abs(start)) or integrand.space.values[x.name].op is None
            limit = np.sign(end - start) * np.inf if is_endless else round(end, 6) + 0.0
            ways.append(f"{x.name} goes to {limit:g}")
    return NoAnswer(
        "improper_posterior",
        f"The posterior has no finite total: its mass doesn't run out as {' and '.join(ways[:4])}."
        " A proper prior that falls off there, or more data, would give it one.",
    )
