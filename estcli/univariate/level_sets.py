"""The level above which a function holds a given share of one problem's mass: for HPD regions and derived quantiles.

The function is tabulated against the cdf mass and taken as linear in between. Samples are then added around
each crossing of the level, so that the error is squared in every round.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estcli.numerics.grouped import join, take
from estcli.numerics.precision import HUGE, SLACK
from estcli.univariate.cdf import SAME, PanelCdf
from estcli.univariate.quadrature import RULE

_CLOSER = 2.0 ** -np.array([1, 3, 5, 7, 9, 11, 13, 15, 18, 21])
_AROUND = np.concatenate([-_CLOSER, _CLOSER[::-1]])
_SETTLED = 3e-7  # the mass of the intervals that the level crosses
_MOST_ROUNDS = 12
_TILT = 1e-10  # by which the middle of a level density counts as higher, so that its HPD region is the central one

Height = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # of a panel, an offset and the mass up to there


class Samples(NamedTuple):
    panel: np.ndarray
    s: np.ndarray
    mass: np.ndarray
    height: np.ndarray


class Level(NamedTuple):
    value: float
    error: float
    samples: Samples


def level_holding(cdf: PanelCdf, at_nodes: np.ndarray, height: Height, share: float) -> Level:
    """The highest level at or above which the function has this share of the mass."""
    count = len(cdf.start)
    # The first and last samples are repeated, to carry the mass beyond them.
    order = np.concatenate([[0], np.arange(count * RULE.order), [count * RULE.order - 1]])
    mass = np.concatenate([[0], cdf.at_nodes.ravel(), [1]])
    samples = Samples(order // RULE.order, RULE.nodes[order % RULE.order], mass, _finite(at_nodes.T.ravel()[order]))
    level = previous = np.nan
    for round_ in range(_MOST_ROUNDS):
        previous, level = level, _solve(samples, share)
        cell, part = _crossed(samples, level)
        crossed = (samples.mass[cell + 1] - samples.mass[cell]).max(initial=0)
        if crossed < _SETTLED or round_ == _MOST_ROUNDS - 1:
            break
        shares = np.minimum(np.maximum(part[:, None] + _AROUND, 0), 1)
        s = (samples.s[cell, None] * (1 - shares) + samples.s[cell + 1, None] * shares).ravel()
        panel = samples.panel[cell].repeat(len(_AROUND))
        s = np.minimum(np.maximum(s, -1), 1)
        mass = cdf.start[panel] + cdf.within(panel, s)[0]
        heights = _finite(height(panel, cdf.offset(panel, s), mass))
        places = np.concatenate([np.arange(len(samples.s)), cell.repeat(len(_AROUND)) + 0.5])
        samples = take(join([samples, Samples(panel, s, mass, heights)]), np.argsort(places, kind="stable"))
    step = np.abs(samples.height[cell + 1] - samples.height[cell]).max(initial=0)
    return Level(level, min(step, abs(level - previous)) if not np.isnan(previous) else step, samples)


def _finite(height: np.ndarray) -> np.ndarray:
    return np.minimum(np.fmax(height, -HUGE), HUGE)


def _solve(samples: Samples, share: float) -> float:
    mass = np.maximum(samples.mass[1:] - samples.mass[:-1], 0)
    high = np.maximum(samples.height[1:], samples.height[:-1])
    spread = np.abs(samples.height[1:] - samples.height[:-1])

    def at_least(level: float) -> float:
        return mass @ np.maximum(np.fmin((high - level) / spread, 1), 0)

    levels = np.sort(samples.height)
    place = max(bisect_left(levels, True, key=lambda level: at_least(level) < share - SAME), 1)
    below = levels[place - 1]
    beyond = at_least(below) - mass[(spread == 0) & (high == below)].sum()
    if place == len(levels) or beyond <= share:
        return float(below)
    return float(below + (levels[place] - below) * (beyond - share) / (beyond - at_least(levels[place])))


def _crossed(samples: Samples, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The intervals inside panels in which the level is crossed, and how far along each."""
    is_above = samples.height >= level
    cell = ((is_above[1:] != is_above[:-1]) & (samples.panel[1:] == samples.panel[:-1])).nonzero()[0]
    return cell, (level - samples.height[cell]) / (samples.height[cell + 1] - samples.height[cell])


def highest_density(cdf: PanelCdf, share: float, error: float) -> list[tuple[float, float]]:
    """The intervals in which the density is above the level that leaves them this share of the mass."""
    segments, log_f = cdf.integrand.segments, cdf.nodes.log_f
    top = log_f.take(cdf.weights.argmax())

    def tilted(value: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return value - top - _TILT * np.abs(mass - 0.5)

    def height(panel: np.ndarray, offset: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return tilted(segments.at(segments.batch.formula.values, cdf.sums.segment[panel], offset)[0], mass)

    level, _, samples = level_holding(cdf, tilted(log_f, cdf.at_nodes.T), height, share)
    cell, part = _crossed(samples, level)
    is_above = samples.height >= level
    is_joined = is_above[1:] & is_above[:-1] & (samples.panel[1:] == samples.panel[:-1])
    starts, stops = is_above & ~np.append(False, is_joined), is_above & ~np.append(is_joined, False)
    s, s_stop = samples.s.copy(), samples.s.copy()
    s[cell + 1] = s_stop[cell] = samples.s[cell] * (1 - part) + samples.s[cell + 1] * part
    panel = samples.panel[starts]
    offsets = np.array([cdf.offset(panel, s[starts]), cdf.offset(panel, s_stop[stops])])
    return _merged(cdf.origin[panel], offsets, np.array([s[starts] == -1, s_stop[stops] == 1]), error)


def _merged(
    origin: np.ndarray, offsets: np.ndarray, is_panel_end: np.ndarray, error: float
) -> list[tuple[float, float]]:
    """Pieces joined across panels, across rounding, and across the slivers beside origins that no panel covers."""
    width = (offsets[1] - offsets[0]).sum()
    gaps = origin[1:] - origin[:-1] + offsets[0, 1:] - offsets[1, :-1]
    is_gap = gaps > width * (_TILT + 10 * error) + 4 * SLACK * np.abs(offsets[0, 1:])
    is_beside_origin = is_panel_end & (np.abs(offsets) < _SETTLED * width)
    is_gap &= ~(is_beside_origin[0, 1:] & is_beside_origin[1, :-1] & (origin[1:] == origin[:-1]))
    low, high = origin + np.where(is_beside_origin, 0, offsets)
    return list(zip(low[np.append(True, is_gap)].tolist(), high[np.append(is_gap, True)].tolist(), strict=True))
