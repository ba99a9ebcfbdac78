"""The best linear estimator, from the expansions of some quantities and of the observed variables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.inference.gaussian.covariance import ROUGHEST, whitening
from estcli.inference.gaussian.regression import Fit, Rows, regress
from estcli.inference.moments.expansion import Expansion, RelativeErrors, aligned, check_loadings
from estcli.method import Method
from estcli.numerics.precision import EPSILON

MAX_GAINS = 10_000_000  # past this many, the repeats that `counts` stands for share one listed gain


class Estimator(NamedTuple):
    """gain @ y + offset, with a row for each entry of each quantity. With no observation, `value` is that at E[Y]."""

    value: np.ndarray
    error: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    error_root: np.ndarray  # R, with R R' the covariance of its error
    observed: Mapping[str, int]  # how many columns of the gain each observed variable has
    method: Method
    notes: Sequence[str]
    is_sampled: bool  # whether any of its moments are


class Reading:
    """An observed variable: `signal` plus noise that is uncorrelated with everything else.

    `noise` has a covariance matrix for each draw, or one for them all. Where a draw was seen `count` times, its row
    is the sum over the root of the count, which has the same noise and leaves a gain's norm as it is.
    """

    def __init__(
        self,
        signal: Expansion,
        noise: np.ndarray,
        noise_error: float,
        values: np.ndarray | None,
        counts: np.ndarray | None = None,
    ) -> None:
        self.signal, self.size, self.width = signal, signal.mean.size, noise.shape[-1]
        self.mean = signal.mean.ravel()
        self.seen = self.mean if values is None else np.ravel(values)
        self.error = signal.error.ravel() + EPSILON * np.abs(self.seen)  # of seen - mean
        self.counts = None if counts is None else np.ravel(counts)
        self._weights = 1.0 if self.counts is None else np.sqrt(self.counts)[:, None]
        self._matrices, is_noisy = whitening(noise.reshape(-1, self.width, self.width), noise_error)
        self._is_noisy = np.broadcast_to(is_noisy, (self.size // self.width, self.width)).ravel()

    def rows(self, loadings: np.ndarray) -> Rows:
        """`loadings` are the signal's, with its entries flattened."""
        sizes = np.abs(self._matrices)
        return Rows(
            self._times(self._matrices, loadings).T,
            self._times(sizes, np.linalg.norm(loadings, axis=0)),
            self._is_noisy,
            self._times(self._matrices, self.seen - self.mean),
            self._times(sizes, self.error),
        )

    def gain(self, gain_on_rows: np.ndarray) -> np.ndarray:
        """The gain on each listed entry, all its repeats together."""
        return self._times(self._matrices.swapaxes(-1, -2), gain_on_rows)

    def gain_of_each_repeat(self, gain: np.ndarray, *, repeated: bool) -> np.ndarray:
        if self.counts is None:
            return gain
        shared = gain.reshape(len(gain), -1, self.width) / np.maximum(self.counts, 1)[:, None]
        return (np.repeat(shared, self.counts.astype(int), axis=1) if repeated else shared).reshape(len(gain), -1)

    def _times(self, matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
        draws = values.reshape(*values.shape[:-1], self.size // self.width, self.width) * self._weights
        if self.width == 1:
            return (draws * matrices[..., 0]).reshape(values.shape)
        result = draws @ matrices[0].T if len(matrices) == 1 else matrices @ draws[..., None]
        return result.reshape(values.shape)


def best_linear(
    targets: list[Expansion], readings: dict[str, Reading], method: Method, relative: RelativeErrors
) -> Estimator:
    """E[X] + Cov(X, Y) Cov(Y)^-1 (y - E[Y]), for the targets X and the readings Y."""
    ys = list(readings.values())
    terms, loadings = aligned([*targets, *(y.signal for y in ys)])
    flat = [part.reshape(len(terms), math.prod(part.shape[1:])) for part in loadings]
    b, signals = np.hstack(flat[: len(targets)]).T, flat[len(targets) :]
    check_loadings(len(b), (sum(y.size for y in ys),))
    row_error = min(relative.integrated + relative.noise, ROUGHEST)
    fit = regress(b, Rows(*map(np.concatenate, zip(*map(Reading.rows, ys, signals), strict=True))), row_error)
    gains = list(map(Reading.gain, ys, np.split(fit.gain, np.cumsum([y.size for y in ys])[:-1], axis=1)))

    mean = np.concatenate([x.mean.ravel() for x in targets])
    error = np.concatenate([x.error.ravel() for x in targets]) + fit.rounding
    value, offset, sizes = mean, mean, np.linalg.norm(b, axis=1)
    for y, gain, signal in zip(ys, gains, signals, strict=True):
        value, offset = value + gain @ (y.seen - y.mean), offset - gain @ y.mean
        error += np.abs(gain) @ y.error + EPSILON * np.abs(value)
        sizes += np.abs(gain) @ np.linalg.norm(signal, axis=0)
    # A change dC in the covariances moves the estimate by [1, -gain] dC [0, Cov(Y)^-1 (y - E[Y])].
    error += relative.integrated * sizes * (1 + fit.signal_norm + fit.sensitivity)
    moved = relative.sampled * (1 + fit.signal_norm) + relative.noise * (1 + fit.signal_norm + fit.noise_norm)
    error += moved * np.linalg.norm(fit.error_root, axis=1)

    listed, notes = _listed_gains(ys, gains, fit)
    widths = {name: gain.shape[1] for name, gain in zip(readings, listed, strict=True)}
    return Estimator(
        value, error, np.hstack(listed), offset, fit.error_root, widths, method, notes, relative.sampled > 0
    )


def _listed_gains(ys: list[Reading], gains: list[np.ndarray], fit: Fit) -> tuple[list[np.ndarray], list[str]]:
    notes = []
    if fit.rank < sum(y.size for y in ys):
        notes.append("Cov(Y) is singular, so many gains give this estimator. This is the one of least norm.")
    repeated = len(fit.gain) * sum(y.counts.sum() * y.width for y in ys if y.counts is not None) <= MAX_GAINS
    if not repeated:
        notes.append("Each listed value has one gain, which applies to every one of its repeats.")
    return [y.gain_of_each_repeat(gain, repeated=repeated) for y, gain in zip(ys, gains, strict=True)], notes
