"""Which samples of f are only the work of floating point: swamped by rounding, or left by an overflow.

Arrays have a row for each ray, going out from its origin, and padded with NaN.
"""

from __future__ import annotations

import numpy as np

from estcli.numerics.precision import EPSILON
from estcli.univariate.sampling.cells import Rays

TRUSTED = 1e-3  # the rounding that a value may have, relative to itself or to 1
REMOTE = 300  # in units: beyond this, or within its reciprocal, a sample is far from the problem's own scale
_BLURRED = 1e-10  # relative rounding that shows a formula to be cancelling


def extremes(is_live: np.ndarray) -> np.ndarray:
    """The first and the last live column of each row."""
    return np.array([is_live.argmax(1), is_live.shape[1] - 1 - is_live[:, ::-1].argmax(1)])


def trusted(rays: Rays, offset: np.ndarray, value: np.ndarray, is_finite: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The finite samples that rounding hasn't swamped, and whether it ends each ray, inward and outward.

    A ray whose extremes are sound is taken to be sound. At the innermost samples the bound on rounding may itself
    overflow, so one a little further out speaks for them.
    """
    every, (first, last) = np.arange(len(offset)), extremes(is_finite)
    tried = np.array([first, np.minimum(first + 2, last), last])
    is_blurred = _is_blurred(value[every, tried], rays.noise(every, offset[every, tried]))
    is_doubted = is_finite & np.any(is_blurred, axis=0)[:, None]
    if not is_doubted.any():
        return is_finite, np.zeros((2, len(every)), bool)
    noise = np.zeros(offset.shape)
    noise[is_doubted] = rays.noise(is_doubted.nonzero()[0], offset[is_doubted])
    distance = np.abs(offset)
    inner, outer = horizons(rays, distance, value, noise)
    is_live = is_finite & ~_is_swamped(value, noise) & (distance > inner[:, None]) & (distance < outer[:, None])
    return is_live, (extremes(is_live) != [first, last]) | [inner >= 0, outer < np.inf]


def _is_blurred(value: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return noise > _BLURRED * np.abs(value).clip(1)


def _is_swamped(value: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A formula that is noisy everywhere is judged against its own best."""
    least = np.where(np.isfinite(value), noise, np.inf).min(1, keepdims=True)
    return noise > np.maximum(TRUSTED * np.abs(value).clip(1), 100 * least)


def horizons(rays: Rays, distance: np.ndarray, value: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each ray, the distances inward and outward from which f is rounding, even where it happens to look sound.

    That is at a remote sample that is swamped, or that has no value where f was falling and losing its digits.
    """
    is_blurred, is_gone = _is_blurred(value, noise), ~np.isfinite(value)
    inward = _is_swamped(value, noise)
    outward = inward.copy()
    inward[:, :-2] |= is_gone[:, :-2] & is_blurred[:, 1:-1] & (value[:, 1:-1] < value[:, 2:])
    outward[:, 2:] |= is_gone[:, 2:] & is_blurred[:, 1:-1] & (value[:, 1:-1] < value[:, :-2])
    outward &= not rays.curve.form.is_periodic  # a far sample of that may fall beside a zero, and the next one not
    units = distance / rays.unit[:, None]
    inner = np.where(inward & (units < 1 / REMOTE), distance, -1).max(1)
    return inner, np.where(outward & (units > REMOTE), distance, np.inf).min(1)


def past_a_silent_overflow(rays: Rays, offset: np.ndarray, value: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """A part may overflow and leave f finite, as x^2 does in x / sqrt(1 + x^2). Then f jumps, and loses its slope."""
    jumps, overflows_here = np.zeros((2, *offset.shape), bool)
    is_level = np.abs(value[:, 1:] - value[:, :-1]) <= 16 * EPSILON * np.abs(value[:, 1:])
    jumps[:, 1:] = ~is_level & np.isfinite(value[:, 1:]) & ~(np.abs(slope[:, 1:]) > 0)
    ray, column = (jumps & np.isinf(rays.length)[:, None] & (np.abs(offset) > rays.unit[:, None])).nonzero()
    if len(ray):
        last_finite = np.maximum.accumulate(np.isfinite(value) * np.arange(value.shape[1]), 1)[ray, column - 1]
        before, after = (overflows(rays, ray, offset[ray, own]) for own in (last_finite, column))
        overflows_here[ray, column] = after > before
    return np.logical_or.accumulate(overflows_here, 1)


def falsely_infinite(rays: Rays, offset: np.ndarray, value: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """The stretches of inf that f falls toward, at either end of a ray: a denominator has cancelled to 0 there."""
    is_infinite, is_finite = value == np.inf, np.isfinite(value)
    form = rays.curve.form  # a factor or an inner integral may really be infinite
    if not is_infinite[:, 1:].any() or len(form.outputs) > 1 or not form.has_bounds:
        return np.zeros(value.shape, bool)
    every, columns, (first, last) = np.arange(len(value)), np.arange(value.shape[1]), extremes(is_finite[:, 1:]) + 1
    inward, outward = slope[every, [first, last]] * offset[every, [first, last]]
    is_inner, is_outer = (inward > 0) & (first > 1), outward < 0
    is_past = (is_inner[:, None] & (columns < first[:, None])) | (is_outer[:, None] & (columns > last[:, None]))
    return is_infinite & is_past & is_finite[:, 1:].any(1, keepdims=True)


def overflows(rays: Rays, ray: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """How many parts of the formula are infinite at each offset."""
    return (part_sizes(rays, ray, offset) == np.inf).sum(1)


def part_sizes(rays: Rays, ray: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The size of every intermediate value of the formula: a row for each offset."""
    return np.abs(np.concatenate([x.reshape(len(ray), -1) for x in rays.at(rays.curve.form.parts, ray, offset)], 1))
