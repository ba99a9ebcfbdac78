"""Where the mass lies: each mode of each case, with axes that make it about a standard normal."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.formula.expr import Array
from estcli.formula.structure import variables
from estcli.inference.maxima.surface import Surface
from estcli.inference.measures.integrand import Integrand, Values, take
from estcli.numerics.newton import climb

SCAN_WORK = 3e7  # elementwise operations spent on ranking the starts
FARTHEST = 1e70
MOST_REFITTED = 12  # coordinates
ON_THE_WAY = np.array([0.002, 0.02, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85])


class Frames(NamedTuple):
    """A frame maps z to the coordinates centre + root @ z, in the case that is its owner."""

    owner: np.ndarray
    centre: np.ndarray
    root: np.ndarray
    log_peak: np.ndarray

    @property
    def log_volume(self) -> np.ndarray:
        return np.linalg.slogdet(self.root)[1]

    @property
    def log_mass(self) -> np.ndarray:
        """Laplace's approximation."""
        return self.log_peak + self.log_volume + self.centre.shape[1] * np.log(2 * np.pi) / 2

    @property
    def is_resolved(self) -> np.ndarray:
        """Whether each axis is longer than the spacing of doubles."""
        return (np.abs(self.root) > 1e-15 * np.abs(self.centre[..., None])).any(1).all(1) & (self.log_volume > -np.inf)

    def only(self, rows: Array) -> Frames:
        return Frames(*(field[rows] for field in self))

    def place(self, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The coordinates of each z in its own frame."""
        if len(self.owner) == 1:
            return self.centre[0] + z @ self.root[0].T
        return self.centre[rows] + np.einsum("...ij,...j->...i", self.root[rows], z)

    def locate(self, rows: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The inverse of `place`."""
        inverse = np.linalg.inv(self.root)
        return self._replace(centre=np.zeros(self.centre.shape), root=inverse).place(rows, u - self.centre[rows])


def case_count(cases: Values) -> int:
    return max(map(len, cases.values()), default=1)


def find_frames(integrand: Integrand, cases: Values, starts: Values, climbs: int, known: int = 0) -> Frames:
    """Climb, in each case, from the first `known` of the starts and from the best `climbs` of the others.

    The starts are values of the unknowns, shared by the cases. A case with no density at any of them gets no frame.
    """
    count, size = case_count(cases), integrand.size
    if not size:
        log_peak = integrand.log_density(np.empty((count, 0)), cases)
        return Frames(np.arange(count), np.empty((count, 0)), np.empty((count, 0, 0)), log_peak).only(
            log_peak > -np.inf
        )
    wide = {name: value[:, None] for name, value in cases.items()}
    tried = take(starts, slice(known + max(climbs + 4, int(SCAN_WORK / integrand.work / count))))
    u = integrand.coordinates({**tried, **wide})
    u = np.broadcast_to(np.where(np.isfinite(u) & ~integrand.is_moved, u, 0), (count, *u.shape[-2:]))
    heights = integrand.log_density(u, wide)
    ranks = np.argsort(
        np.where((np.arange(u.shape[1]) < known) & (heights > -np.inf), -np.inf, -heights), kind="stable"
    )
    owner, chosen = np.repeat(np.arange(count), ranks[:, : known + climbs].shape[1]), ranks[:, : known + climbs].ravel()
    is_possible = heights[owner, chosen] > -np.inf
    return climbed(integrand, cases, owner[is_possible], u[owner, chosen][is_possible])


def climbed(integrand: Integrand, cases: Values, owner: np.ndarray, u: np.ndarray) -> Frames:
    """The distinct modes that Newton's method reaches from these coordinates."""
    fixed = [x for name, x in variables(integrand.log_value).items() if name not in integrand.layout.slices]
    surface, own = Surface(integrand.log_value, integrand.layout, fixed), take(cases, owner)
    end = climb(
        surface,
        u,
        surface.fixed.pack(own) if fixed else None,
        tolerance=1e-4,
        reach=np.where(integrand.is_log, 3.0, np.inf),
    )
    is_usable = np.isfinite(np.linalg.slogdet(end.root)[1])[:, None, None]
    root = np.where(is_usable, end.root, np.eye(integrand.size))
    frames = Frames(owner, end.x, root, integrand.log_density(end.x, own).copy())
    frames = _rescaled(integrand, cases, frames)
    has_stalled = (end.gain > 0.01).any() or (frames.root != root).any()
    frames = _distinct(frames)
    frames = frames.only(~_is_on_a_slope(integrand, cases, frames))
    if has_stalled and integrand.is_rough and integrand.size <= MOST_REFITTED and frames.is_resolved.all():
        frames = _distinct(_refitted(integrand, cases, frames))
    return _triangular(frames, integrand.is_log)


def unclimbed(integrand: Integrand, cases: Values, owner: np.ndarray, u: np.ndarray) -> Frames:
    """Frames at these very coordinates, where they have any density."""
    frames = Frames(
        owner, u, np.tile(np.eye(integrand.size), (len(u), 1, 1)), integrand.log_density(u, take(cases, owner))
    )
    return _triangular(_rescaled(integrand, cases, frames.only(frames.log_peak > -np.inf)), integrand.is_log)


def _refitted(integrand: Integrand, cases: Values, frames: Frames) -> Frames:
    """Where Newton's method stalls on a kink or a wall, move each frame to the moments of tempered draws about it."""
    rng, size, rows = np.random.default_rng(0), integrand.size, np.arange(len(frames.owner))
    own, count, powers = take(cases, frames.owner[:, None]), 60 * size, 2.0 ** -np.arange(30)[:, None, None]
    for _ in range(int(np.clip(3 * SCAN_WORK / (len(rows) * count * (integrand.work + 100)), 8, 20))):
        z = 1.3 * rng.standard_normal((count, size))
        u = frames.centre[:, None] + z @ frames.root.swapaxes(1, 2)
        heights = integrand.log_density(u, own)
        log_ratios = heights + np.square(z / 1.3).sum(1) / 2
        weights = np.nan_to_num(np.exp(powers * (log_ratios - log_ratios.max(1, keepdims=True)))) + 1e-100
        weights /= weights.sum(2, keepdims=True)
        is_even = np.square(weights).sum(2) < 6 / count
        weights = weights[np.where(is_even.any(0), is_even.argmax(0), -1), rows]
        offsets = z - (weights @ z)[:, None]
        spread = offsets.swapaxes(1, 2) * weights[:, None] @ offsets + 0.05 * np.eye(size)
        centre = np.einsum("fn,fnd->fd", weights, u)
        log_peak = integrand.log_density(centre[:, None], own)[:, 0]
        is_inside = log_peak > -np.inf
        frames = Frames(
            frames.owner,
            np.where(is_inside[:, None], centre, frames.centre),
            frames.root @ np.linalg.cholesky(spread),
            np.where(is_inside, log_peak, frames.log_peak),
        )
    return frames


def _is_on_a_slope(integrand: Integrand, cases: Values, frames: Frames) -> np.ndarray:
    """Whether a climb stalled, as on a kink, with no valley between it and a higher frame that is about as wide."""
    is_slope, log_volume = np.zeros(len(frames.owner), bool), frames.log_volume
    for higher, lower in pairs(frames.owner):
        is_open = ~is_slope[lower] & (log_volume[lower] < log_volume[higher] + 3)
        higher, lower = higher[is_open], lower[is_open]
        u = frames.centre[lower, None] + ON_THE_WAY[:, None] * (frames.centre[higher] - frames.centre[lower])[:, None]
        heights = integrand.log_density(u, take(cases, frames.owner[lower, None]))
        is_slope[lower] = heights.min(1) > frames.log_peak[lower] - 0.1
    return is_slope


def _triangular(frames: Frames, is_log: np.ndarray) -> Frames:
    """The same frames, turned so that each axis moves only the coordinates from its own on, with the logs first.

    A location may range over many powers of ten as its scale grows, and must not drag the log of that scale along.
    """
    order = np.argsort(~is_log, kind="stable")
    lower = np.linalg.qr(frames.root[:, order].swapaxes(1, 2), mode="r").swapaxes(1, 2)
    diagonal = np.einsum("bii->bi", lower)
    diagonal[...] = np.where(diagonal == 0, 1e-16 * np.linalg.norm(lower, axis=2), diagonal)
    return frames._replace(root=lower[:, np.argsort(order)])


def _rescaled(integrand: Integrand, cases: Values, frames: Frames) -> Frames:
    """Curvature misleads at a kink, a wall or a flat top, so each axis is held to how far the density really reaches."""
    axes = frames.root.swapaxes(1, 2)
    steps = 2 * np.stack([axes, -axes], 2)
    own = {name: value[frames.owner, None, None] for name, value in cases.items()}
    falls = frames.log_peak[:, None, None] - integrand.log_density(frames.centre[:, None, None] + steps, own)
    is_resolved = (np.abs(axes) > 1e-14 * np.abs(frames.centre[:, None])).any(2)
    rows, columns = np.nonzero(~((falls.min(2) < 6) & (falls.max(2) > 0.5)) & is_resolved)
    if not rows.size:
        return frames
    own = {name: value[frames.owner[rows], None] for name, value in cases.items()}
    reached = reaches(lambda u: integrand.log_density(u, own), frames.centre[rows, None], steps[rows, columns], 2, 12)
    root = frames.root.copy()
    root[rows, :, columns] *= np.where(reached.max(1) < FARTHEST / 2, reached.max(1), reached.min(1))[:, None]
    return frames._replace(root=root)


def reaches(
    log_density: Callable[[np.ndarray], np.ndarray], origin: np.ndarray, steps: np.ndarray, fall: float, halvings: int
) -> np.ndarray:
    """The multiple of each step at which the log density has fallen by this much."""
    floor = log_density(origin) - fall
    return farthest(
        lambda multiple: log_density(origin + multiple[..., None] * steps) > floor, steps.shape[:-1], halvings
    )


def farthest(holds: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...], halvings: int) -> np.ndarray:
    """The greatest distances at which a condition holds, by bisection of their logarithms."""
    low, span = np.full(shape, -np.log(FARTHEST)), 2 * np.log(FARTHEST)
    for _ in range(halvings):
        span /= 2
        low = np.where(holds(np.exp(low + span)), low + span, low)
    return np.exp(low)


def _distinct(frames: Frames) -> Frames:
    """Each case's frames, highest first, less those within one sd of a higher one."""
    frames = frames.only(np.lexsort((-frames.log_peak, frames.owner)))
    is_kept = np.isfinite(frames.log_mass)
    frames, is_kept = frames.only(is_kept), is_kept[is_kept]
    for higher, lower in pairs(frames.owner):
        is_kept[lower] &= np.square(frames.locate(higher, frames.centre[lower])).sum(1) > 1
    return frames.only(is_kept)


def pairs(owner: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For sorted owners, the pairs of rows that share one, in groups that repeat no row on either side."""
    earlier = [np.flatnonzero(owner[lag:] == owner[:-lag]) for lag in range(1, np.bincount(owner).max(initial=0))]
    return [(rows, rows + lag) for lag, rows in enumerate(earlier, 1)]
