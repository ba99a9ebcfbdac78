"""What diverges: the total, or the mean or variance of a quantity.

The mass near a point far along a ray is its density times the widths of the bump across the ray. Where that, times
|quantity|^k, has stopped falling and isn't turning down, the k-th moment is infinite. A pole is judged by its order.
"""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from estcli.errors import NoAnswer
from estcli.formula.arrays import concatenate, flatten
from estcli.formula.expr import Expr, walk
from estcli.formula.program import Program
from estcli.inference.measures.frames import Frames, farthest, reaches
from estcli.inference.measures.integrand import Integrand, Values, take
from estcli.inference.measures.points import Points
from estcli.numerics.roots import find_roots

REACH = 1e60  # far enough for any tail to have settled, and near enough for squares to stay finite
LEVEL = 0.005  # a change of log mass that counts as none, over some 15 decades
MOST_WIDENING = 6  # how many directions may widen in step with the distance
MOST_AXES = 40
LOG_SPAN = 36  # between stations, in the log of an unknown


class _Stations(NamedTuple):
    """Three points along each ray, evenly spaced in the log of the unknowns' sizes."""

    u: np.ndarray  # (rays, 3, size)
    log_mass: np.ndarray  # leaving out the widths across the ray


class Tails:
    """The rays leave the heaviest frame along the coordinates, their diagonals, its own axes and `outliers`."""

    def __init__(self, integrand: Integrand, cases: Values, frames: Frames, outliers: np.ndarray | None = None) -> None:
        top = frames.only([frames.log_mass.argmax()])
        self.integrand, self.case, self.centre = integrand, take(cases, top.owner), top.centre[0]
        self.spread = np.linalg.norm(top.root[0], axis=1)
        away = np.empty((0, integrand.size)) if outliers is None else outliers - self.centre
        rays = np.concatenate([self._fixed_rays(top.root[0]), away])
        self.rays = rays / np.linalg.norm(rays / self.spread, axis=1, keepdims=True)
        self.rays = self.rays[np.isfinite(self.rays).all(1)]
        self._stations = self._place_stations(None)

    def _fixed_rays(self, root: np.ndarray) -> np.ndarray:
        size, layout = len(root), self.integrand.layout
        sizes = np.concatenate([np.full(x.size, x.size) for x in layout.symbols])
        axes = np.eye(size)[np.argsort(sizes, kind="stable")[:MOST_AXES]]
        rays = [axes]
        if 1 < size <= MOST_WIDENING:
            rays += [[a + b, a - b] for a, b in combinations(axes, 2)]
        if size > 1:
            principal = np.linalg.svd(root / self.spread[:, None])[0].T[:3] * self.spread
            rays += [principal, self.centre[None]]
        return np.concatenate([np.concatenate(rays), -np.concatenate(rays)])

    def waypoints(self) -> np.ndarray:
        """Points at all distances along the rays, at which a rule may find mass that no mode showed."""
        return (self.centre + 2.0 ** np.arange(3, 24, 1.5)[:, None, None] * self.rays).reshape(-1, self.centre.size)

    def _place_stations(self, quantity: Expr | None) -> _Stations:
        def is_in_reach(distance: np.ndarray) -> np.ndarray:
            u = self.centre + distance[:, None] * self.rays
            holds = self.integrand.rounding(u, self.case, REACH) < 1e-4
            return holds if quantity is None else holds & ~(self._log_sizes(quantity, u) > 300).any(1)

        last = farthest(is_in_reach, self.rays.shape[:1], 11)[:, None]
        is_power = last > 1e20  # no coordinate along it is the log of its unknown
        distances = last * np.where(is_power, [1e-30, 1e-15, 1], [0.5, 0.75, 1])
        u = self.centre + distances[..., None] * self.rays[:, None]
        log_mass = self.integrand.log_density(u, self.case) + is_power * np.log(distances)
        return _Stations(u, np.where(last > 8, log_mass, -np.inf))

    def _log_sizes(self, quantity: Expr, u: np.ndarray) -> np.ndarray:
        values = self.integrand.values(u, self.case)
        values = {name: np.broadcast_to(value, (len(u), *value.shape[1:])) for name, value in values.items()}
        return np.log(np.abs(Points(self.integrand, values, np.zeros(len(u))).probes(quantity)).max(0))

    def _diverges(self, stations: _Stations, log_sizes: np.ndarray) -> np.ndarray:
        """For each ray and entry, given the log of the integrand's other factor: (rays, 3, entries)."""
        logs = stations.log_mass[..., None] + log_sizes
        allowance = min(self.centre.size - 1, MOST_WIDENING) * LOG_SPAN + 1
        suspects = np.flatnonzero((logs[:, 2] - logs[:, 1] > -allowance).any(1))
        verdicts = np.zeros(logs[:, 0].shape, bool)
        if suspects.size:
            near, far = np.diff(logs[suspects] + self._log_widths(stations, suspects)[..., None], axis=1).swapaxes(0, 1)
            verdicts[suspects] = (far > -LEVEL) & (far > near - LEVEL - 0.02 * np.abs(near)) & (near > -np.inf)
        return verdicts

    def _log_widths(self, stations: _Stations, rays: np.ndarray) -> np.ndarray:
        """Along every coordinate but the ray's chief one, which understates the volume if anything."""
        size, u = self.centre.size, stations.u[rays]
        if size == 1:
            return np.zeros((len(rays), 3))
        across = np.argsort(np.abs(self.rays[rays]) / self.spread, axis=1)[:, :-1]
        axes = np.diag(self.spread)[across][:, None, None] * np.array([1, -1])[:, None, None]
        steps = np.broadcast_to(axes, (len(rays), 3, 2, size - 1, size))
        reached = reaches(lambda u: self.integrand.log_density(u, self.case), u[:, :, None, None], steps, 1, 22)
        widths = reached.sum(2) * self.spread[across][:, None]
        is_resolved = widths > 1e-12 * np.abs(np.take_along_axis(u, across[:, None], 2))
        return np.where(is_resolved, np.log(widths), np.nan).sum(2)

    def check_total(self) -> None:
        diverges = self._diverges(self._stations, np.zeros(1))[:, 0]
        if diverges.any():
            raise improper(self.integrand, self.case, self.centre, self._stations.u[diverges.argmax(), 2])

    def orders(self, quantity: Expr) -> np.ndarray:
        """How many of the mean and the variance exist, for each entry."""
        stations = self._stations
        log_sizes = self._log_sizes(quantity, stations.u.reshape(-1, self.centre.size))
        if (log_sizes > 300).any():
            stations = self._place_stations(quantity)
            log_sizes = self._log_sizes(quantity, stations.u.reshape(-1, self.centre.size))
        log_sizes = log_sizes.reshape(len(self.rays), 3, -1)
        diverges = self._diverges(stations, np.concatenate([log_sizes, 2 * log_sizes], 2)).any(0).reshape(2, -1)
        return np.where(diverges[0], 0, 2 - diverges[1])


def improper(integrand: Integrand, case: Values, near: np.ndarray, far: np.ndarray) -> NoAnswer:
    """The failure, naming the unknowns that run off between two points."""
    ways, values = [], integrand.values(np.stack([near, far]), case)
    shifts = integrand.layout.split(np.abs(far - near) / np.abs(far - near).max())
    for x, shift in zip(integrand.space.continuous, shifts.values(), strict=True):
        if shift.max() > 1e-3:
            start, end = values[x.name].reshape(2, -1)[:, shift.argmax() if x.symbol.size == shift.size else 0]
            limit = np.sign(end) * np.inf if abs(end) > 1e6 * (1 + abs(start)) else round(end, 6) + 0.0
            ways.append(f"{x.name} goes to {limit:g}")
    return NoAnswer(
        "improper_posterior",
        f"The posterior has no finite total: its mass doesn't run out as {' and '.join(ways[:4])}."
        " A proper prior that falls off there, or more data, would give it one.",
    )


def orders_at_poles(quantity: Expr, points: Points) -> np.ndarray:
    """The same for the poles that lie between pairs of points, such as that of a / b where b takes both signs."""
    orders, nodes = np.full(quantity.size, 2), [node for node in walk([quantity]) if node.op]
    if not any(node.op and node.op.name in ("divide", "power", "tan") for node in nodes):
        return orders
    zeros = [x for n in nodes if n.op for find in (n.op.breaks, n.op.turns) if find for x in find(*n.args) if x.names]
    if not zeros:
        return orders
    continuous = [x.name for x in points.integrand.target.unknowns if not x.distribution.support.is_discrete]
    if quantity.names.isdisjoint(continuous):
        return orders
    program, values = Program(concatenate(zeros)), points.outskirts()
    signs = program(values)[0]
    (columns,) = np.nonzero((np.fmin.reduce(signs) < 0) & (np.fmax.reduce(signs) > 0))
    first, second = (take(values, pick(signs[:, columns], 0)) for pick in (np.nanargmin, np.nanargmax))

    def between(share: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        a, b = take(first, rows), take(second, rows)
        return a | {name: a[name] + ((b[name] - a[name]).T * share).T for name in continuous}

    def zero(share: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return program(between(share, rows))[0][np.arange(len(rows)), columns[rows]]

    if not columns.size:
        return orders
    rows, ends = np.arange(len(columns)), (np.zeros(len(columns)), np.ones(len(columns)))
    roots = find_roots(zero, ends, (zero(ends[0], rows), zero(ends[1], rows)))
    for side in (-1, 1):
        far, near = (Program(flatten(quantity))(between(roots + side * gap, rows))[0] for gap in (1e-7, 1e-10))
        power = np.fmax.reduce(np.log(np.abs(near / far)) / np.log(1e3), axis=0, initial=0)
        orders = np.minimum(orders, 2 - (power > 0.49) - (power > 0.99))
    return orders
