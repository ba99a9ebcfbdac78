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
    end = climb(surface, u, surface.fixed.pack(own) if fixed else None, tolerance=1e-4, reach=integrand.reach)
    is_usable = np.isfinite(np.linalg.slogdet(end.root)[1])[:, None, None]
    root = np.where(is_usable, end.root, np.eye(integrand.size))
    frames = Frames(owner, end.x, root, integrand.log_density(end.x, own))
    return _distinct(_rescaled(integrand, cases, frames))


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
