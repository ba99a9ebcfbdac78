"""Lesser modes, such as a frequency's aliases, found by scans about the heaviest one."""

from __future__ import annotations

import numpy as np

from estcli.inference.measures.integrand.density import Integrand, Values, take
from estcli.inference.measures.mass.frames import Frames
from estcli.inference.measures.mass.modes import SCAN_WORK, climbed, distinct

MOST_SCANNED = 6  # coordinates
MOST_GRIDDED = 3
MOST_STARTS = 300
DEPTH = 80.0  # how far below the top a peak of a scan may be, and still rise to matter once all coordinates are free


def with_side_modes(integrand: Integrand, cases: Values, frames: Frames) -> Frames:
    """Scan along each coordinate, and then, if one case has several modes, over a grid of the bounded coordinates."""
    count = int(min(1000, SCAN_WORK / 6 / integrand.work))
    if not 0 < integrand.size <= MOST_SCANNED or count < 20 or not frames.owner.size:
        return frames
    top = frames.heaviest
    spreads = 1 / np.linalg.norm(np.linalg.inv(top.root[0]), axis=0)  # of each coordinate, given the others

    def has_rivals() -> bool:
        return bool(np.count_nonzero(frames.owner == top.owner) > 1)

    def with_climbs(starts: np.ndarray) -> Frames:
        if not len(starts):
            return frames
        return distinct(frames.joined(climbed(integrand, cases, np.repeat(top.owner, len(starts)), starts)))

    shares, starts = _even_shares(count * 8 if has_rivals() else count), []
    for i, spread in enumerate(spreads):
        line = top.centre[0, i] + 30 * spread * np.sinh(10 * shares - 5)
        line = np.sort(np.append(line, _logit(shares))) if integrand.is_log[i] else line
        peaks = _peaks(integrand, cases, top, {i: line})
        starts.append(peaks[np.abs(peaks[:, i] - top.centre[0, i]) > spread][:MOST_STARTS])
    frames = with_climbs(np.concatenate(starts))

    bounded = np.flatnonzero(integrand.is_bounded).tolist()
    if 1 < len(bounded) <= MOST_GRIDDED and has_rivals():
        # The width of the top mode as a share of each range sets the steps.
        counts = np.clip(2 * np.cosh(top.centre[0, bounded] / 2) ** 2 / spreads[bounded], 12, 1e5)
        counts *= min(1, SCAN_WORK / integrand.work / counts.prod()) ** (1 / len(bounded))
        lines = {i: _logit(_even_shares(int(own) + 2)) for i, own in zip(bounded, counts, strict=True)}
        peaks = _peaks(integrand, cases, top, lines)[: 10 * MOST_STARTS]
        for row in np.flatnonzero(frames.owner == top.owner):
            peaks = peaks[np.square(frames.only([row]).locate(np.zeros(1, int), peaks)).sum(1) > 16]
        frames = with_climbs(peaks[:MOST_STARTS])
    return frames


def _even_shares(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _logit(shares: np.ndarray) -> np.ndarray:
    return np.log(shares / (1 - shares))


def _peaks(integrand: Integrand, cases: Values, top: Frames, lines: dict[int, np.ndarray]) -> np.ndarray:
    """The local maxima, highest first, on the grid of these values of some coordinates, with the rest as at the top."""
    u = np.tile(top.centre[0], (*map(len, lines.values()), 1))
    u[..., list(lines)] = np.stack(np.meshgrid(*lines.values(), indexing="ij"), -1)
    heights = integrand.log_density(u.reshape(-1, integrand.size), take(cases, top.owner)).reshape(u.shape[:-1])
    is_peak = heights > top.log_peak[0] - DEPTH
    # A line runs out too far for its ends to count. A grid's edges are those of the supports, where a mode may lie.
    edge = np.inf if len(lines) == 1 else -np.inf
    for axis in range(heights.ndim):
        rises = np.diff(heights, axis=axis, prepend=edge, append=edge)
        is_peak &= (np.delete(rises, -1, axis) > 1e-9) & (np.delete(rises, 0, axis) < -1e-9)
    return u[is_peak][np.argsort(-heights[is_peak])]
