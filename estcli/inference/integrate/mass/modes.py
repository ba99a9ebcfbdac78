"""Finding the frames: Newton's method from many starts, and what it takes to trust the axes that it ends with."""

from __future__ import annotations

import numpy as np

from estcli.graph.structure import variables
from estcli.inference.integrate.integrand.density import Integrand, Values, case_count, take
from estcli.inference.integrate.mass.frames import FARTHEST, Frames, pairs, reaches
from estcli.inference.optimize.surface import Surface
from estcli.numerics.newton import climb

SCAN_WORK = 3e7  # elementwise operations spent on one look at many points
MOST_SCANNED, MOST_REFITTED = 6, 12  # coordinates
MOST_SIDE_MODES = 300
SIDE_DEPTH = 80.0  # how far below the top a peak of a scan may be, and still matter once all coordinates are free
LONGEST_LOG_STEP = 3.0  # a longer one may leap to where the density is only rounding


def find_frames(integrand: Integrand, starts: Values, climbs: int, known: int = 0) -> Frames:
    """Climb, in each case, from the first `known` of the starts and from the best `climbs` of the others.

    The starts are values of the unknowns, shared by the cases. A case with no density at any of them gets no frame.
    """
    count = case_count(integrand.cases)
    owners = np.arange(count)
    if not integrand.size:
        u = np.empty((count, 0))
        frames = Frames(owners, u, np.empty((count, 0, 0)), integrand.log_density(u, owners))
        return frames.only(frames.log_peak > -np.inf)
    tried = take(starts, slice(known + max(climbs + 4, int(SCAN_WORK / integrand.work / count))))
    u = integrand.coordinates(tried | take(integrand.cases, owners[:, None]))
    u = np.broadcast_to(np.where(np.isfinite(u) & ~integrand.is_changed, u, 0), (count, *u.shape[-2:]))
    heights = integrand.log_density(u, owners[:, None])
    is_known = (np.arange(u.shape[1]) < known) & (heights > -np.inf)
    best = np.argsort(np.where(is_known, -np.inf, -heights), kind="stable")[:, : known + climbs]
    owner, column = np.nonzero(heights[owners[:, None], best] > -np.inf)
    return climbed(integrand, owner, u[owner, best[owner, column]])


def with_side_modes(integrand: Integrand, frames: Frames) -> Frames:
    """Add the lesser modes, such as a frequency's aliases, that scans along each coordinate from the heaviest show."""
    count = int(min(1000, SCAN_WORK / 6 / integrand.work))
    if not 0 < integrand.size <= MOST_SCANNED or count < 20:
        return frames
    top, count, starts = frames.heaviest, count * 8 if len(frames.rivals) > 1 else count, []
    shares = (np.arange(count) + 0.5) / count
    for i, (centre, width) in enumerate(zip(top.centre[0], top.widths[0], strict=True)):
        line = centre + 30 * width * np.sinh(10 * shares - 5)
        line = np.union1d(line, np.log(shares / (1 - shares))) if integrand.is_log[i] else line
        u = np.where(np.arange(integrand.size) == i, line[:, None], top.centre)
        heights = integrand.log_density(u, top.owner)
        is_peak = heights[1:-1] > np.maximum(heights[:-2], heights[2:]).clip(top.log_peak - SIDE_DEPTH) + 1e-9
        peaks = 1 + np.flatnonzero(is_peak & (np.abs(line[1:-1] - centre) > width))
        starts += list(u[peaks[np.argsort(-heights[peaks])[:MOST_SIDE_MODES]]])
    if not starts:
        return frames
    return distinct(frames.joined(climbed(integrand, top.owner.repeat(len(starts)), np.array(starts))))


def climbed(integrand: Integrand, owner: np.ndarray, u: np.ndarray) -> Frames:
    """The distinct modes that Newton's method reaches from these coordinates."""
    fixed = [x for name, x in variables(integrand.log_value).items() if name not in integrand.layout.slices]
    surface = Surface(integrand.log_value, integrand.layout, fixed)
    given = surface.fixed.pack(take(integrand.cases, owner)) if fixed else None
    end = climb(surface, u, given, tolerance=1e-4, reach=np.where(integrand.is_log, LONGEST_LOG_STEP, np.inf))
    root = np.where(np.isfinite(np.linalg.slogdet(end.root)[1])[:, None, None], end.root, np.eye(integrand.size))
    frames = _rescaled(integrand, Frames(owner, end.x, root, integrand.log_density(end.x, owner)))
    has_stalled = (end.gain > 0.01).any() or (frames.root != root).any()
    frames = distinct(frames)
    if has_stalled and integrand.is_rough and integrand.size <= MOST_REFITTED and frames.is_resolved.all():
        # The old frames stay too, since a search at every scale may leap to another mode.
        frames = distinct(frames.joined(unclimbed(integrand, frames.owner, _swept(integrand, frames))))
        frames = distinct(_refitted(integrand, frames))
    return _triangular(frames, integrand.is_log)


def unclimbed(integrand: Integrand, owner: np.ndarray, u: np.ndarray) -> Frames:
    """Frames at these very coordinates, where they have any density."""
    frames = Frames(owner, u, np.tile(np.eye(integrand.size), (len(u), 1, 1)), integrand.log_density(u, owner))
    return _triangular(_rescaled(integrand, frames.only(frames.log_peak > -np.inf)), integrand.is_log)


def _swept(integrand: Integrand, frames: Frames) -> np.ndarray:
    """The centres, after searches of each coordinate in turn at every scale, which no kink can stall."""
    u, rows = frames.centre, np.arange(len(frames.owner))
    multiples = np.concatenate([[0], *(sign * 2.5 ** np.arange(-34, 16) for sign in (1, -1))])
    for _ in range(int(np.clip(SCAN_WORK / (u.size * len(multiples) * integrand.work), 2, 12))):
        for i, axis in enumerate(np.eye(integrand.size)):
            sizes = np.abs(u[:, i, None]) + integrand.is_log[i] + (u[:, i, None] == 0)
            trials = u[:, None] + (sizes * multiples)[..., None] * axis
            u = trials[rows, integrand.log_density(trials, frames.owner[:, None]).argmax(1)]
    return u


def _refitted(integrand: Integrand, frames: Frames) -> Frames:
    """Where Newton's method stalls on a kink or a wall, move each frame to the moments of weighted draws about it."""
    rng, size, count = np.random.default_rng(0), integrand.size, 60 * integrand.size
    owner, centre, root, log_peak = frames
    for _ in range(int(np.clip(3 * SCAN_WORK / (len(owner) * count * (integrand.work + 100)), 8, 20))):
        standard = rng.standard_normal((count, size))
        z = 1.3 * standard
        u = centre[:, None] + z @ root.mT
        weights = _tempered(integrand.log_density(u, owner[:, None]) + np.square(standard).sum(1) / 2)
        offsets = z - (weights @ z)[:, None]
        root = root @ np.linalg.cholesky(offsets.mT * weights[:, None] @ offsets + 0.05 * np.eye(size))
        mean = np.einsum("fn,fnd->fd", weights, u)
        height = integrand.log_density(mean, owner)
        is_inside = height > -np.inf
        centre, log_peak = np.where(is_inside[:, None], mean, centre), np.where(is_inside, height, log_peak)
    return Frames(owner, centre, root, log_peak)


def _tempered(log_weights: np.ndarray) -> np.ndarray:
    """Each row's weights, raised to the highest power 2^-k that leaves a sixth of them effective."""
    powers = 2.0 ** -np.arange(30)[:, None, None]
    weights = np.nan_to_num(np.exp(powers * (log_weights - log_weights.max(1, keepdims=True)))) + 1e-100
    weights /= weights.sum(2, keepdims=True)
    is_even = np.square(weights).sum(2) < 6 / log_weights.shape[1]
    return weights[np.where(is_even.any(0), is_even.argmax(0), -1), np.arange(len(log_weights))]


def _triangular(frames: Frames, is_log: np.ndarray) -> Frames:
    """The same frames, turned so that each axis moves only the coordinates from its own on, with the logs first.

    A location may range over many powers of ten as its scale grows, and must not drag the log of that scale along.
    """
    order = np.argsort(~is_log, kind="stable")
    lower = np.linalg.qr(frames.root[:, order].mT).R.mT
    diagonal = np.einsum("bii->bi", lower)
    diagonal[...] = np.where(diagonal == 0, 1e-16 * np.linalg.norm(lower, axis=2), diagonal)
    return frames._replace(root=lower[:, np.argsort(order)])


def _rescaled(integrand: Integrand, frames: Frames) -> Frames:
    """Curvature misleads at a kink, a wall or a flat top, so each axis is held to how far the density reaches."""
    axes = frames.root.mT
    steps = 2 * np.stack([axes, -axes], 2)
    heights = integrand.log_density(frames.centre[:, None, None] + steps, frames.owner[:, None, None])
    falls = frames.log_peak[:, None, None] - heights  # 2 for a normal density
    is_resolved = (np.abs(axes) > 1e-14 * np.abs(frames.centre[:, None])).any(2)
    rows, columns = np.nonzero(~((falls.min(2) < 6) & (falls.max(2) > 0.5)) & is_resolved)
    if not rows.size:
        return frames
    reached = reaches(integrand, frames.centre[rows, None], frames.owner[rows, None], steps[rows, columns], 2, 12)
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
