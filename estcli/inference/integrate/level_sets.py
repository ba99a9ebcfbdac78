"""P(g < t) on a lattice, to the lattice's own order of accuracy, and the quantiles of weighted points.

Along each line of the lattice the density is its trigonometric interpolant, which is integrated exactly up to the
roots of g - t. The lines run in the direction in which g changes most, so what they sum to is smooth across them.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr
from estcli.graph.program import CHUNK, evaluate
from estcli.graph.special.normal import Phi, Phi_inv
from estcli.graph.structure import entry
from estcli.inference.integrate.cells import branches
from estcli.inference.integrate.events import Staircase
from estcli.inference.integrate.integrand import LOG_WEIGHT, Integrand
from estcli.inference.integrate.laplace import Modes
from estcli.inference.integrate.points import NEGLIGIBLE, Points
from estcli.numerics.quantiles import counted_quantiles, invert
from estcli.numerics.roots import find_roots

LEFT_OUT = {1: 1e-14, 2: 1e-12, 3: 1e-9}  # the mass of the lightest lines, by the number of coordinates
BULK = 4.0  # in sd
BATCH = 20_000  # entries times points whose quantiles are sought together


def steepest_direction(integrand: Integrand, scalar: Expr, modes: Modes, directions: np.ndarray) -> np.ndarray:
    """For each mode, the one of these steps along its axes that best changes a scalar of the coordinates.

    Where a level set touches the lines, or a branch is constant along them, their integrals have a singularity from
    one line to the next. So a direction is judged by the least slope of each branch, all over the bulk.
    """
    steps = np.indices([3] * integrand.size).reshape(integrand.size, -1).T - 1
    lengths = np.linalg.norm(directions, axis=1)
    z = BULK * steps[:, None, None] + (directions / lengths[:, None])[:, None] * np.array([[-0.5], [0.5]])
    rows = np.arange(modes.size).reshape(-1, 1, 1, 1)
    u = modes.coordinates(rows, np.broadcast_to(z, (modes.size, *z.shape)))
    values = evaluate(concatenate(branches(scalar)), integrand.variables(u, modes.case[rows]))
    slopes = np.nan_to_num(np.diff(np.broadcast_to(values, (*u.shape[:4], values.shape[-1])), axis=3)[:, :, :, 0])
    shares = np.nan_to_num(slopes / np.abs(slopes).max(2, keepdims=True))  # [mode, place, direction, branch]
    middle = shares[:, len(steps) // 2]
    least = (shares * np.sign(middle[:, None])).min(1).clip(0)
    # A diagonal's points are further apart, so it has to be much the better.
    return directions[(np.log(least + np.abs(middle) / 100 + 1e-5).mean(2) - 3 * np.log(lengths)).argmax(1)]


class LevelSets:
    """`samples` [line, place] are a period of masses at even steps. Each line runs from place 0 to its end in `ends`.

    g(lines, places) is the scalar, at any place.
    """

    def __init__(
        self, samples: np.ndarray, ends: np.ndarray, g: Callable[[np.ndarray, np.ndarray], np.ndarray], size: int
    ) -> None:
        masses = samples[:, : ends.max()].sum(1)
        ordered = np.sort(masses)
        (kept,) = np.nonzero(masses >= ordered[np.searchsorted(np.cumsum(ordered), LEFT_OUT[size])])
        self._g, self._period, ends = lambda rows, places: g(kept[rows], places), samples.shape[1], ends[kept]
        spectrum = np.fft.rfft(samples[kept])
        self._means = spectrum[:, 0].real / self._period
        # The antiderivative's Fourier coefficients, [frequency, line].
        self._waves = (spectrum[:, 1:] / (1j * np.pi * np.arange(1, spectrum.shape[1]))).T.copy()
        self._at_start = self._waves.real.sum(0)
        self._totals = self._up_to(np.arange(len(kept)), np.full(len(kept), ends.max()))
        self._places = np.tile(np.arange(ends.max() + 1.0), (len(kept), 1))
        lines, places = np.nonzero(self._places <= ends[:, None])
        pieces = (slice(start, start + CHUNK) for start in range(0, len(lines), CHUNK))
        heights = np.concatenate([self._g(lines[piece], places[piece]) for piece in pieces])
        self._heights = np.repeat(heights[np.cumsum(ends + 1) - 1, None], ends.max() + 1, 1)
        self._heights[lines, places] = heights
        self._move_to_turning_points()

    def _move_to_turning_points(self) -> None:
        """Put a node on each peak and trough of g, so that a thin set such as |a - b| < 0.001 isn't stepped over."""
        slopes = np.sign(np.diff(self._heights))
        lines, nodes = np.nonzero(slopes[:, :-1] * slopes[:, 1:] < 0)
        if not lines.size:
            return
        signs, places = slopes[lines, nodes, None], nodes + 1.0
        for step in 0.25 ** np.arange(1, 14):
            trials = places[:, None] + step * np.arange(-3, 4)
            heights = np.fmax(signs * self._g(lines[:, None], trials), -np.inf)
            places = trials[np.arange(len(lines)), heights.argmax(1)]
        self._places[lines, nodes + 1], self._heights[lines, nodes + 1] = places, self._g(lines, places)

    def _up_to(self, lines: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The integral of the interpolant from the start of each line."""
        turn, waves = np.exp(2j * np.pi / self._period * places), np.zeros(len(places), complex)
        for coefficients in self._waves[::-1]:  # Horner's rule
            waves += coefficients[lines]
            waves *= turn
        return self._means[lines] * places + waves.real - self._at_start[lines]

    def below(self, levels: np.ndarray) -> np.ndarray:
        is_below = self._heights < levels[:, None, None]
        crossings = is_below[..., 1:] != is_below[..., :-1]
        which, lines, cells = np.unravel_index(np.flatnonzero(crossings), crossings.shape)
        level = levels[which]
        roots = find_roots(
            lambda places, rows: level[rows] - self._g(lines[rows], places),
            (self._places[lines, cells], self._places[lines, cells + 1]),
            (level - self._heights[lines, cells], level - self._heights[lines, cells + 1]),
            1e-9,
        )
        signed = np.where(is_below[which, lines, cells], 1, -1) * self._up_to(lines, roots)
        return is_below[..., -1] @ self._totals + np.bincount(which, signed, len(levels))


def on_steps(points: Points, stairs: Staircase) -> Points:
    """The whole numbers that a staircase reaches, each with the chance between its two level sets."""
    cdf, heights = points.smooth_cdf(stairs.inner), np.floor(points.evaluate(stairs.inner))
    assert cdf is not None
    numbers = np.arange(np.nanmin(heights), np.nanmax(heights) + 1)
    chances = np.diff(cdf(numbers[1:]), prepend=0, append=1)
    return Points.listed({stairs.number.name: numbers}, np.log(chances.clip(0)))


def quantiles(points: Points, quantity: Expr, levels: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """(entries, levels), NaN for an entry that is undefined. A guess saves work."""
    means, sds = (x.T for x in points.conditional_moments(quantity))
    if points.count == 1:
        return means + sds * Phi_inv.value(levels)
    found = np.full((quantity.size, len(levels)), np.nan)
    guess = found if guess is None else guess
    is_defined, is_normal = np.isnan(means) @ points.weights < NEGLIGIBLE, sds.any(1)
    normal, rows = np.flatnonzero(is_defined & is_normal), points.weights > NEGLIGIBLE / points.count
    # Less than one batch goes entry by entry, so that `Phi` is asked for too few values to import SciPy.
    batches = min(normal.size * rows.sum() // BATCH or normal.size, normal.size)
    for some in np.array_split(normal, max(batches, 1))[:batches]:
        found[some] = of_mixtures(means[some][:, rows], sds[some][:, rows], points.weights[rows], levels, guess[some])
    for i in np.flatnonzero(is_defined & ~is_normal).tolist():
        found[i] = _of_scalar(points, entry(quantity, i), means[i], levels, guess[i])
    return found


def of_mixtures(
    means: np.ndarray, sds: np.ndarray, weights: np.ndarray, levels: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    def cdf(t: np.ndarray, entries: np.ndarray) -> np.ndarray:
        gaps = t[:, None] - means[entries]
        return Phi.value(np.where(sds[entries] > 0, gaps / sds[entries], np.copysign(np.inf, gaps))) @ weights

    if not (np.ptp(guess, axis=1) > 0).all():
        typical_sd = counted_quantiles(sds, weights, np.array([0.5]))
        guess = counted_quantiles(means, weights, levels) + typical_sd * Phi_inv.value(levels)
    return invert(cdf, levels, guess, 1e-3 * sds @ weights)


def _of_scalar(points: Points, scalar: Expr, values: np.ndarray, levels: np.ndarray, guess: np.ndarray) -> np.ndarray:
    cdf = points.smooth_cdf(scalar) if points.integrand.varies(scalar) else None
    if cdf is None:
        return _counted(points, values, levels)
    least_scale = 0.0
    if not np.ptp(guess) > 0:
        counted = counted_quantiles(values, points.weights, np.append(levels, [0.01, 0.99]))
        guess, least_scale = counted[:-2], 1e-3 * np.ptp(counted[-2:])
    # A level may fall in a jump of the cdf, such as that of max(x, 0) at its least value, and then needs no search.
    found = np.full(len(levels), np.nan)
    for side, end in ((1, np.nanmin(values)), (-1, np.nanmax(values))):
        if np.count_nonzero(values == end) > points.count / 100:
            beside = cdf(np.array([end + side * 1e-7 * (np.ptp(guess) or least_scale)]))
            found[side * levels <= side * beside] = end
    if (rest := np.isnan(found)).any():
        scale = np.array([max(least_scale, np.ptp(guess) / 3 * (rest.sum() == 1))])
        (found[rest],) = invert(lambda t, _: cdf(t), levels[rest], guess[None, rest], scale)
    return found


def _counted(points: Points, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A node of a thinned range of integers stands for the values on either side of it."""
    found = counted_quantiles(values, points.weights, levels)
    if LOG_WEIGHT not in points.values:
        return found
    distinct, place = np.unique(values, return_inverse=True)
    masses = np.bincount(place, points.weights)
    between = np.interp(levels, np.cumsum(masses) - masses / 2, distinct)
    is_thinned = ~np.isin(found, values[np.abs(points.values[LOG_WEIGHT]) < 1e-9])
    return np.where(is_thinned, between if (distinct % 1).any() else between.round(), found)
