"""What is infinite: the total, or the mean or variance of a quantity.

This file lays out paths from the bulk to infinity and into poles, and finds the mass along them. `numerics.growth`
gives the verdict on that mass times |quantity|^k.

- On a straight ray the mass is the density times the widths of the bump across the ray.
- A ridge follows the mode of the other coordinates as one moves out, and so may bend. Its mass is Laplace's
  approximation of that coordinate's marginal density (Tierney and Kadane, 1986).
- In a hierarchy, a spread or a location may grow and take its effects along, if the likelihood levels out.
- A pole is approached along a segment between two points at which a denominator has opposite signs. However slight
  the density is there, a pole of order 1 leaves no mean, and one of order 1/2 no variance.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.analysis.breakpoints import EVERY_KIND, breakpoints, singular_nodes
from estcli.graph.arrays import concatenate, flatten
from estcli.graph.expr import Expr, Singularity
from estcli.graph.program import Program, evaluate
from estcli.graph.rewrite.factored import log_size
from estcli.inference.integrate.integrand import Integrand, Values, take
from estcli.inference.integrate.laplace import Modes, Newton, extents, farthest
from estcli.inference.integrate.points import Points, Scales, generic_direction
from estcli.numerics.growth import Verdict, integral_growth
from estcli.numerics.ordering import distinct
from estcli.numerics.roots import find_boundaries, find_roots

LARGEST = 1e60  # far enough for any tail to have settled, and near enough for squares to stay finite
LOG_SHARES = np.array([0.61, 0.74, 0.87, 1])  # of the way to the end of a ray, in coordinates that are logs
PLAIN_SHARES = np.array([1e-21, 1e-14, 1e-7, 1])
ACCURACY = 2e-4  # of the log mass on a ray: that of its widths, and of the rounding at which a ray ends
MOST_WIDENING = 6  # how many directions may widen in step with the distance
MOST_AXES = 40
FEW_NUMBERS = 200  # in all the rays, up to which a call costs more than several points on each
LIGHT_INDEX = 4.0  # with moments of this order, a sample's variance converges at the usual rate
SWAMPING = 1e10  # a log density whose rounding hides the widths, which are then too slight to matter beside it
CLEAR_FALL = 1.0  # of the log mass between two points of a path: a tail near the critical one falls by far less
UNDERFLOW = 700.0  # a log mass so far below the mode's adds nothing to any double

MOST_RIDGE_COORDINATES = 12
RIDGE_STEP, RIDGE_STEPS = 2.0, 9  # in the log of the distance. At e^18 a ridge's curvature is still more than rounding
RIDGE_DEPTH = 100.0  # below the mode's log mass, a ridge is left to the rays: a tail of index 6 is above it at e^16
SHORTEST_PATH = 6.0  # in the log of the distance. Nearer the bulk, a tail's rate hasn't settled

POLE_GAPS = 10.0 ** -np.arange(5, 12, 2)  # from a pole, in shares of the segment that holds it
LINEAR_SDS = (3, 1e6)  # how far the linear part is moved in search of poles: within the mass, and then far out


class _Paths(NamedTuple):
    """Four points on each, evenly spaced in `progress`, which is the log of the unknowns' sizes."""

    u: np.ndarray  # [path, point, coordinate]
    progress: np.ndarray  # [path, point]
    log_mass: np.ndarray  # for each unit of progress

    def joined(self, *others: _Paths) -> _Paths:
        return _Paths(*map(np.concatenate, zip(self, *others, strict=True)))


def moment_orders(verdicts: np.ndarray) -> np.ndarray:
    """How many of the mean and the variance exist, from the verdicts [2, entry] on them."""
    mean, variance = verdicts
    is_undecided = (mean == Verdict.UNDECIDED) | ((mean == Verdict.FINITE) & (variance == Verdict.UNDECIDED))
    orders = np.where(mean == Verdict.INFINITE, 0, np.where(variance == Verdict.INFINITE, 1, 2))
    return np.where(is_undecided, Scales.UNDECIDED, orders)


def require_finite(verdict: int, failure: Callable[[], NoAnswer]) -> None:
    """Of the total."""
    if verdict == Verdict.INFINITE:
        raise failure()
    if verdict == Verdict.UNDECIDED:
        raise NotConverged(
            "The posterior's tail falls too slowly, or too unevenly, to tell whether its total is finite."
            " Try a proper prior that falls off faster."
        )


class Tails:
    """The rays leave the heaviest mode along the coordinates, their diagonals, its own axes and `outliers`.

    Making one raises NoAnswer if the total is infinite, and NotConverged if that is undecided.
    """

    def __init__(
        self, integrand: Integrand, modes: Modes, outliers: np.ndarray | None = None, largest: float = LARGEST
    ) -> None:
        self.top = top = modes.heaviest
        self.integrand, self.case, self.centre = integrand, top.case[0], top.centre[0]
        self.is_log, self.size, self.largest = integrand.is_log, integrand.size, largest
        self.spread = np.minimum(np.linalg.norm(top.root[0], axis=1), np.where(self.is_log, 1, np.inf))
        sizes = [x.size for x in integrand.layout.symbols for _ in range(x.size)]
        self._order = np.argsort(sizes, kind="stable")  # scalars first, since they govern the rest
        away = np.empty((0, self.size)) if outliers is None else outliers - self.centre
        self.rays = self._pure(np.concatenate([self._fixed_rays(top.root[0]), away]))
        sections = 8 if self.rays.size <= FEW_NUMBERS and not integrand.linear else 2
        self._lengths = farthest(self._is_resolved, len(self.rays), 0.1, sections)  # while doubles resolve the unknowns
        self._on_rays = self._place_on_rays(self._lengths)
        self._widths: dict[tuple[int, float], np.ndarray] = {}  # by a ray and its length
        self._widening: dict[bytes, np.ndarray] = {}  # by the points on the rays
        self._curves = self._with_effects_running_off()  # the paths that aren't rays
        self._has_ridges = False
        self._check_total()

    def _with_effects_running_off(self) -> _Paths:
        """Each parent moves out, with every effect about one prior sd above its location, or one below."""
        integrand = self.integrand
        children = [x for x in integrand.continuous if x.name in integrand.changes and x.distribution.names]
        parents = [x.name for x in integrand.continuous if any(x.name in y.distribution.names for y in children)]
        if not parents:
            return _Paths(*(field[:0] for field in self._on_rays))
        by_prior = Integrand(integrand.target, integrand.linear, integrand.cells).with_cases(integrand.cases)
        centre = by_prior.transform.to_coordinates(integrand.values(self.centre, self.case))
        starts = np.where(by_prior.is_changed, np.array([[1], [-1]]) * (1 + generic_direction(self.size) / 3), centre)
        axes = np.eye(self.size)[by_prior.marking(parents) & ~by_prior.is_changed][:MOST_AXES]
        starts, axes = starts.repeat(2 * len(axes), 0), np.concatenate([axes, -axes] * 2)
        is_log = (axes * by_prior.is_log).any(1, keepdims=True)

        def at(progress: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
            distances = np.where(is_log[rows, None], progress[..., None], self.spread * np.exp(progress[..., None]))
            return starts[rows, None] + axes[rows, None] * distances

        def keeps_effects(distance: np.ndarray, rows: np.ndarray) -> np.ndarray:
            """An effect's offset from a location that grows is soon lost to rounding."""
            u = at(np.log(distance)[:, None], rows)[:, 0]
            shifts = by_prior.transform.to_coordinates(by_prior.values(u, self.case)) - u
            is_kept = (np.abs(shifts[:, by_prior.is_changed]) < ACCURACY / 100).all(1)
            return (distance < 1) | (is_kept & (by_prior.rounding(u, self.case, self.largest) < ACCURACY / 2))

        lengths = np.full(len(axes), np.log(self.largest) / 2)
        (plain,) = np.nonzero(~is_log[:, 0])
        if plain.size:
            lengths[plain] = np.log(farthest(lambda x, rows: keeps_effects(x, plain[rows]), plain.size, 0.1))
        progress = LOG_SHARES * lengths[:, None]
        u = at(progress, slice(None))
        log_mass = by_prior.log_density(u, self.case) + ~is_log * progress
        is_resolved = (by_prior.rounding(u, self.case, self.largest) < ACCURACY).all(1) & (log_mass > -np.inf).all(1)
        is_resolved &= lengths > SHORTEST_PATH
        u = integrand.transform.to_coordinates(by_prior.values(u[is_resolved], self.case))
        return _Paths(u, progress[is_resolved], log_mass[is_resolved])

    def follow_ridges(self) -> None:
        """Add the paths that bend, for a smooth density of a few coordinates."""
        if self._has_ridges or not 1 < self.size <= MOST_RIDGE_COORDINATES:
            return
        self._has_ridges = True
        newton, axis = Newton(self.integrand), np.arange(self.size).repeat(2)
        sides = np.tile([1, -1], self.size)[:, None] * np.eye(self.size)[axis]
        steps = RIDGE_STEP * np.arange(1, RIDGE_STEPS + 1)
        # A plain coordinate moves out geometrically, and the others are expected to keep up with it.
        distances = np.where(self.is_log[axis, None], steps, self.spread[axis, None] * np.exp(steps))
        strides = np.diff(distances, prepend=0)
        covariance = self.top.root[0] @ self.top.root[0].T
        velocity = sides @ covariance / covariance.diagonal()[axis, None]
        basis = np.array([np.delete(np.diag(self.spread), i, 1) for i in axis])
        u = np.tile(self.centre, (len(axis), RIDGE_STEPS + 1, 1))
        log_mass, rows = np.full((len(axis), RIDGE_STEPS + 1), np.nan), np.arange(len(axis))
        for k in range(RIDGE_STEPS):
            growth = np.where(self.is_log & bool(k), strides[rows, k - 1, None], strides[rows, k, None])
            end = newton(np.full(len(rows), self.case), u[rows, k] + velocity[rows] * growth, 1e-10, basis[rows])
            log_volume = np.log(np.abs(np.linalg.qr(end.root).R.diagonal(0, 1, 2))).sum(1)
            mass = end.value + log_volume + np.where(self.is_log[axis[rows]], 0, np.log(distances[rows, k]))
            velocity[rows], basis[rows] = (end.x - u[rows, k]) / strides[rows, k, None], end.root
            is_mode = end.is_concave & (end.gain < ACCURACY / 10)
            u[rows, k + 1], log_mass[rows, k + 1] = end.x, np.where(is_mode, mass, np.nan)
            rows = rows[is_mode & (mass > self.top.log_mass[0] - RIDGE_DEPTH)]
            if not rows.size:
                break
        # Near the bulk a marginal density may rise and fall, so only a ridge that was followed far says anything.
        last = np.count_nonzero(log_mass > self.top.log_mass[0] - RIDGE_DEPTH, axis=1)
        (rows,) = np.nonzero(last >= RIDGE_STEPS - 2)
        points = rows[:, None], last[rows, None] + np.arange(-3, 1)
        self._curves = self._curves.joined(_Paths(u[points], RIDGE_STEP * points[1], log_mass[points]))
        self._check_total()

    def _check_total(self) -> None:
        paths, _ = self._masses(self._on_rays, lambda u: np.zeros((len(u), 1)), 0)
        verdicts = self._verdicts(paths.log_mass, paths.progress)
        if verdicts.any() and all(x.distribution.is_proper for x in self.integrand.target.unknowns):
            # A proper prior has a finite total, so only a likelihood that rises without bound can undo it.
            heights = evaluate(self.integrand.log_likelihood, self.integrand.values(paths.u, self.case))
            verdicts = verdicts * (np.diff(np.broadcast_to(heights, paths.log_mass.shape))[:, -1] > ACCURACY)
        far = paths.u[:, -1]
        require_finite(verdicts.max(initial=0), lambda: improper(self.integrand, self.top, far[verdicts.argmax()]))

    def _verdicts(self, log_mass: np.ndarray, progress: np.ndarray) -> np.ndarray:
        """A path on which nothing is known, or nothing is left that a double could hold, leaves nothing undecided.

        Nor does one grow that has no such mass on its way into an overflow, or on its way back from one.
        """
        greatest = np.fmax.reduce(np.where(log_mass < np.inf, log_mass, np.nan), -1, keepdims=True)
        log_mass = np.where((log_mass == np.inf) & (greatest < self.top.log_mass[0] - UNDERFLOW), np.nan, log_mass)
        verdicts = integral_growth(log_mass, progress, ACCURACY).verdict
        is_spent = ~(log_mass[..., -1] > self.top.log_mass[0] - UNDERFLOW)
        # Widths may jump from point to point. That leaves no doubt of a path as steep as those that aren't suspected.
        is_steep = (np.diff(log_mass) < -CLEAR_FALL).all(-1)
        is_steep &= log_mass[..., -1] < self.top.log_mass[0] - RIDGE_DEPTH
        is_unknown = (verdicts == Verdict.UNDECIDED) & (is_spent | is_steep | ~np.isfinite(log_mass).all(-1))
        return np.where(is_unknown | (is_spent & (log_mass < -SWAMPING).any(-1)), Verdict.FINITE, verdicts)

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
        return distinct(rays[np.isfinite(rays).all(1)], 0)

    def far_points(self) -> np.ndarray:
        """Points at all distances along the rays, at which a rule may find mass that no mode showed."""
        return (self.centre + 2.0 ** np.arange(3, 24, 1.5)[:, None, None] * self.rays).reshape(-1, self.size)

    def _is_resolved(self, distances: np.ndarray, rows: np.ndarray) -> np.ndarray:
        u = self.centre + distances[:, None] * self.rays[rows]
        return self.integrand.rounding(u, self.case, self.largest) < ACCURACY / 2

    def _before_overflow(self, quantity: Expr, rays: np.ndarray) -> np.ndarray:
        """The lengths of all the rays, with these cut back to where doubles still hold the quantity."""

        def holds(log_distances: np.ndarray, rows: np.ndarray) -> np.ndarray:
            u = self.centre + np.exp(log_distances)[:, None] * self.rays[rays[rows]]
            return ~(self._log_sizes(quantity, u) == np.inf).any(1)

        lengths = self._lengths.copy()
        ends = np.log(lengths[rays])
        lengths[rays] = np.exp(find_boundaries(holds, np.minimum(ends, 0), ends, 0.1)[0])
        return lengths

    def _place_on_rays(self, lengths: np.ndarray) -> _Paths:
        """The masses leave out the widths."""
        last = lengths[:, None]
        log_speed = np.abs(self.rays * self.is_log).max(1, keepdims=True)
        is_plain = (last > 1e25) & (log_speed == 0)
        distances = last * np.where(is_plain, PLAIN_SHARES, LOG_SHARES)
        progress = np.where(is_plain, np.log(distances), distances * np.where(log_speed > 0, log_speed, 1))
        u = self.centre + distances[..., None] * self.rays[:, None]
        log_mass = self.integrand.log_density(u, self.case) + is_plain * progress
        return _Paths(u, progress, np.where(last > 8, log_mass, -np.inf))

    def _log_sizes(self, quantity: Expr, u: np.ndarray) -> np.ndarray:
        return Points(self.integrand, u, self.case).probes(log_size(quantity)).max(0)

    def _masses(
        self, on_rays: _Paths, log_sizes: Callable[[np.ndarray], np.ndarray], power: float
    ) -> tuple[_Paths, np.ndarray]:
        """The paths on which a moment up to this power might not die away, and the sizes [path, point, entry] there.

        Widths are costly, so they are measured only where the most that they could add would matter. A quantity may
        be large only beside a ray, so each ray counts three times: along its middle, and along either side.
        """

        def sizes_at(u: np.ndarray) -> np.ndarray:
            return log_sizes(u.reshape(-1, self.size)).reshape(*u.shape[:-1], -1)

        sides = np.array([0, 1, -1])[:, None, None, None] * generic_direction(self.size) * ~self.is_log
        distances = np.abs(on_rays.u - self.centre) / np.where(self.is_log, 1, self.spread)
        log_growth = np.where(self.is_log, distances, np.log1p(distances)).max(2, keepdims=True)
        if (key := on_rays.u.tobytes()) not in self._widening:
            self._widening[key] = self._widens(on_rays.u[:, -1:], log_growth[:, -1:])[:, None]
        widens = self._widening[key]
        log_most = on_rays.log_mass[..., None] + widens.sum(2, keepdims=True) * log_growth
        widest = (sides if widens.any() else sides[:1]) * widens * self.spread * np.exp(log_growth)
        growth = np.diff(sizes_at((on_rays.u + widest)[:, :, -2:]), axis=2)[:, :, 0].clip(0)
        growth = np.where(self._is_lost(growth, log_most[:, -2]), 0, growth)
        rises = log_most[:, -1] - log_most[:, -2] + power * growth
        (suspects,) = np.nonzero((rises > -CLEAR_FALL).any((0, 2)))
        paths = self._curves
        if suspects.size:
            u, progress, log_mass = (field[suspects] for field in on_rays)
            widths = self._widths_at(u, suspects)
            widths = np.where(np.abs(log_mass[..., None]) > SWAMPING, 0, widths)
            log_mass = log_mass + np.log(np.where(widths == 0, 1, widths)).sum(2)
            paths = paths.joined(*(_Paths(u + side * widths, progress, log_mass) for side in sides))
        return paths, sizes_at(paths.u) if len(paths.u) else np.empty((0, len(LOG_SHARES), rises.shape[-1]))

    def _is_lost(self, growth: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
        """An overflow where the mass had long since ended, as of an inner integral at absurd values, shows no tail."""
        return np.asarray((growth == np.inf) & (log_mass < self.top.log_mass[0] - UNDERFLOW))

    def _widens(self, ends: np.ndarray, log_growth: np.ndarray) -> np.ndarray:
        """Whether, at the end of each ray, the density has spread far along each coordinate."""
        widens, is_plain = np.zeros(self.rays.shape, bool), ~(self.is_log | self.integrand.is_changed)
        tried = self._order[is_plain[self._order]][: 2 * MOST_WIDENING]
        if self.size > 1 and tried.size:
            steps = np.diag(self.spread)[tried] * np.exp(log_growth / 4)
            beside = self.integrand.log_density(ends + np.stack([steps, -steps]), self.case).max(0)
            widens[:, tried] = beside > self.integrand.log_density(ends, self.case) - 3
        return widens

    def _widths_at(self, u: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """Along every coordinate but the ray's chief one, which has 0. Their product may understate the volume."""
        keys = list(zip(rays.tolist(), np.abs(u[:, -1]).sum(1).tolist(), strict=True))
        new = [row for row, key in enumerate(keys) if key not in self._widths]
        u, widths = u[new], np.zeros(u[new].shape)
        if new and self.size > 1:
            across = np.argsort(np.abs(self.rays[rays[new]]) / self.spread, axis=1)[:, None, :-1]
            steps = np.diag(self.spread)[across][:, None] * np.array([1, -1])[:, None, None]
            steps = np.broadcast_to(steps, (*u.shape[:2], *steps.shape[2:]))
            lengths = extents(self.integrand, u[:, :, None, None], self.case, steps, 1, ACCURACY / 2 / self.size)
            np.put_along_axis(widths, across, lengths.sum(2) * self.spread[across], 2)
        widths = np.where((widths == 0) | (widths > 1e-12 * np.abs(u)), widths, np.nan)
        self._widths.update(zip((keys[row] for row in new), widths, strict=True))
        return np.array([self._widths[key] for key in keys])

    def _along(self, quantity: Expr, power: float) -> tuple[_Paths, np.ndarray]:
        log_sizes = self._log_sizes(quantity, self._on_rays.u.reshape(-1, self.size))
        (overflowing,) = np.nonzero((2 * log_sizes == np.inf).reshape(len(self.rays), -1).any(1))
        on_rays = self._on_rays
        if overflowing.size:
            on_rays = self._place_on_rays(self._before_overflow(quantity, overflowing))
        paths, log_sizes = self._masses(on_rays, lambda u: self._log_sizes(quantity, u), power)
        # On the crest of a curve a quantity may be all rounding. What is smaller than in the bulk adds nothing.
        in_bulk = self._log_sizes(quantity, self.centre + self.spread * generic_direction(self.size)[None])
        curves = slice(len(self._curves.u))
        floor = np.where(np.isfinite(in_bulk), in_bulk, -np.inf)
        return paths, np.concatenate([np.maximum(log_sizes[curves], floor), log_sizes[curves.stop :]])

    def verdicts(self, quantity: Expr) -> np.ndarray:
        """On the mean and on the variance of each entry."""
        paths, log_sizes = self._along(quantity, 2)
        if not len(paths.u):
            return np.zeros((2, quantity.size), int)
        log_mass = paths.log_mass[:, None] + np.array([1, 2])[:, None, None, None] * log_sizes.swapaxes(1, 2)
        return self._verdicts(log_mass, paths.progress[:, None]).max(1)

    def indices(self, quantity: Expr) -> np.ndarray:
        """The order from which each entry's moments are infinite, or inf if that is past LIGHT_INDEX."""
        paths, log_sizes = self._along(quantity, LIGHT_INDEX)
        fall, rise = -np.diff(paths.log_mass)[:, -1:], np.diff(log_sizes, axis=1)[:, -1]
        is_lost = self._is_lost(rise, paths.log_mass[:, -2:-1])
        indices = np.fmin.reduce(np.where((rise > ACCURACY) & ~is_lost, fall / rise, np.inf), 0, initial=np.inf)
        return np.where(indices < LIGHT_INDEX, indices, np.inf)


def improper(integrand: Integrand, top: Modes, far: np.ndarray) -> NoAnswer:
    """The failure, naming the unknowns that run off between a mode and a far point."""
    ways, values = [], integrand.values(np.stack([top.centre[0], far]), top.case[0])
    shifts = np.abs(far - top.centre[0])
    for x in integrand.continuous:
        is_marked = integrand.marking([x.name])
        if not is_marked.any() or shifts[is_marked].max() > 1e-3 * shifts.max():
            entry = shifts[is_marked].argmax() if is_marked.sum() == x.symbol.size else 0
            start, end = values[x.name].reshape(2, -1)[:, entry]
            is_endless = abs(end) > 1e4 * (1 + abs(start)) or not integrand.is_log[is_marked].all()
            limit = np.sign(end - start) * np.inf if is_endless else round(end, 6) + 0.0
            ways.append(f"{x.name} goes to {limit:g}")
    return NoAnswer(
        "improper_posterior",
        f"The posterior has no finite total: its mass doesn't run out as {' and '.join(ways[:4])}."
        " A proper prior that falls off there, or more data, would give it one.",
    )


def at_poles(quantity: Expr, near: Points, far: Callable[[], Points]) -> tuple[np.ndarray, np.ndarray]:
    """The verdicts on each entry's mean and variance, from the poles between the points of either set.

    The second result says which entries have a pole, integrable or not.
    """
    verdicts, has_pole = np.zeros((2, quantity.size), int), np.zeros(quantity.size, bool)
    target = near.integrand.target
    names = [x.name for x in target.unknowns if not x.distribution.support.is_discrete]
    candidates = breakpoints([quantity], names, EVERY_KIND)
    if not (candidates and singular_nodes([quantity], names, [Singularity.POLE])):
        return verdicts, has_pole
    zeros = concatenate([point.zero for point in candidates])
    logs = Program(target.log_value, flatten(log_size(quantity)))
    for points, sds in zip((near, far()), LINEAR_SDS, strict=True):
        beside = _beside_zeros(target.log_value, zeros, names, _with_linear_part(points, sds))
        for values in beside:
            log_density, log_sizes = logs(values)  # [gap, zero], and then an axis over entries
            has_density = np.isfinite(log_density).all(0)
            log_density, log_sizes = log_density.T[has_density, None], np.moveaxis(log_sizes, 0, -1)[has_density]
            log_mass = log_density + np.log(POLE_GAPS) + np.array([1, 2])[:, None, None, None] * log_sizes
            found = integral_growth(log_mass, -np.log(POLE_GAPS), ACCURACY).verdict
            rises = np.diff(log_sizes)[..., -1] > 0.1
            verdicts = np.maximum(verdicts, (found * (rises | (log_sizes[..., -1] == np.inf))).max(1, initial=0))
            has_pole |= rises.any(0)
    return verdicts, has_pole


def _with_linear_part(points: Points, sds: float) -> Values:
    """All the unknowns at the points, with the linear part out to about so many sd."""
    if not points.linear:
        return points.values
    rng, count = np.random.default_rng(0), 2000
    z = rng.standard_normal((count, points.linear.layout.size)) * sds ** rng.random((count, 1))
    return points.completed(rng.integers(points.count, size=count), z)


def _beside_zeros(log_density: Expr, zeros: Expr, continuous: Sequence[str], values: Values) -> list[Values]:
    """Points [gap, zero] to either side of a root of each entry, between the likeliest values of each sign."""
    program = Program(zeros)
    signs, heights = program(values)[0], evaluate(log_density, values)[:, None]
    below, above = (np.where((side * signs > 0) & np.isfinite(heights), heights, -np.inf) for side in (-1, 1))
    (columns,) = np.nonzero(np.minimum(below.max(0), above.max(0)) > -np.inf)
    if not columns.size:
        return []
    starts, ends = (take(values, side[:, columns].argmax(0)) for side in (below, above))

    def at(shares: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        a, b = take(starts, rows), take(ends, rows)
        padded = {name: shares.reshape(shares.shape + (1,) * (a[name].ndim - 1)) for name in continuous}
        return a | {name: a[name] + (b[name] - a[name]) * padded[name] for name in continuous}

    def zero(shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return program(at(shares, rows))[0][np.arange(len(rows)), columns[rows]]

    rows, bracket = np.arange(len(columns)), (np.zeros(len(columns)), np.ones(len(columns)))
    roots = find_roots(zero, bracket, (zero(bracket[0], rows), zero(bracket[1], rows)))
    return [at(roots + side * POLE_GAPS[:, None], rows) for side in (-1, 1)]
