"""Finding the frames: Newton's method from many starts, and what it takes to trust the axes that it ends with."""

from __future__ import annotations

import numpy as np

from estcli.formula.structure import variables
from estcli.inference.maxima.problem.surface import Surface
from estcli.inference.measures.integrand.density import Integrand, Values, take
from estcli.inference.measures.mass.frames import FARTHEST, Frames, case_count, pairs, reaches
from estcli.numerics.newton import climb

SCAN_WORK = 3e7  # elementwise operations spent on one look at many points
MOST_REFITTED = 12  # coordinates
ON_THE_WAY = np.array([0.002, 0.02, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85])


def find_frames(integrand: Integrand, cases: Values, starts: Values, climbs: int, known: int = 0) -> Frames:
    """Climb, in each case, from the first `known` of the starts and from the best `climbs` of the others.

    The starts are values of the unknowns, shared by the cases. A case with no density at any of them gets no frame.
    """
    count, size = case_count(cases), integrand.size
    if not size:
        log_peak = integrand.log_density(np.empty((count, 0)), cases)
        frames = Frames(np.arange(count), np.empty((count, 0)), np.empty((count, 0, 0)), log_peak)
        return frames.only(log_peak > -np.inf)
    wide = {name: value[:, None] for name, value in cases.items()}
    tried = take(starts, slice(known + max(climbs + 4, int(SCAN_WORK / integrand.work / count))))
    u = integrand.coordinates({**tried, **wide})
    u = np.broadcast_to(np.where(np.isfinite(u) & ~integrand.is_changed, u, 0), (count, *u.shape[-2:]))
    heights = integrand.log_density(u, wide)
    is_known = (np.arange(u.shape[1]) < known) & (heights > -np.inf)
    best = np.argsort(np.where(is_known, -np.inf, -heights), kind="stable")[:, : known + climbs]
    owner, chosen = np.repeat(np.arange(count), best.shape[1]), best.ravel()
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
    frames = distinct(frames)
    frames = frames.only(~_is_on_a_slope(integrand, cases, frames))
    if has_stalled and integrand.is_rough and integrand.size <= MOST_REFITTED and frames.is_resolved.all():
        swept = unclimbed(integrand, cases, frames.owner, _swept(integrand, cases, frames))
        # The old frames stay too, since a search at every scale may leap to another mode.
        frames = distinct(frames.joined(swept))
        frames = frames.only(~_is_on_a_slope(integrand, cases, frames))
        frames = distinct(_refitted(integrand, cases, frames))
    return _triangular(frames, integrand.is_log)


def unclimbed(integrand: Integrand, cases: Values, owner: np.ndarray, u: np.ndarray) -> Frames:
    """Frames at these very coordinates, where they have any density."""
    frames = Frames(
        owner, u, np.tile(np.eye(integrand.size), (len(u), 1, 1)), integrand.log_density(u, take(cases, owner))
    )
    return _triangular(_rescaled(integrand, cases, frames.only(frames.log_peak > -np.inf)), integrand.is_log)


def _swept(integrand: Integrand, cases: Values, frames: Frames) -> np.ndarray:
    """The centres, after searches of each coordinate in turn at every scale, which no kink can stall."""
    u, own, rows = frames.centre.copy(), take(cases, frames.owner[:, None]), np.arange(len(frames.owner))
    multiples = np.concatenate([[0], *(sign * 2.5 ** np.arange(-34, 16) for sign in (1, -1))])
    for _ in range(int(np.clip(SCAN_WORK / (u.size * len(multiples) * integrand.work), 2, 12))):
        for i, axis in enumerate(np.eye(integrand.size)):
            sizes = np.abs(u[:, i, None]) + integrand.is_log[i] + (u[:, i, None] == 0)
            trials = u[:, None] + (sizes * multiples)[..., None] * axis
            u = trials[rows, integrand.log_density(trials, own).argmax(1)]
    return u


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
    """Whether a climb stalled, as on a kink, with no valley between it and a higher frame about as wide."""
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
    lower = np.linalg.qr(frames.root[:, order].swapaxes(1, 2)).R.swapaxes(1, 2)
    diagonal = np.einsum("bii->bi", lower)
    diagonal[...] = np.where(diagonal == 0, 1e-16 * np.linalg.norm(lower, axis=2), diagonal)
    return frames._replace(root=lower[:, np.argsort(order)])


def _rescaled(integrand: Integrand, cases: Values, frames: Frames) -> Frames:
    """Curvature misleads at a kink, a wall or a flat top, so each axis is held to how far the density reaches."""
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


def distinct(frames: Frames) -> Frames:
    """Each case's frames, highest first, less those within one sd of a higher one."""
    frames = frames.only(np.lexsort((-frames.log_peak, frames.owner)))
    frames = frames.only(np.isfinite(frames.log_mass))
    is_kept = np.ones(len(frames.owner), bool)
    for higher, lower in pairs(frames.owner):
        is_kept[lower] &= np.square(frames.locate(higher, frames.centre[lower])).sum(1) > 1
    return frames.only(is_kept)
