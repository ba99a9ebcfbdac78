"""The best linear estimate of B u from y = A u + noise, where u and the noise are white and some rows have no noise.

It is found from square roots and never from Cov(Y), which is n x n and has the square of their condition number.
Rows with no noise fix a part of u, and the rest is the least-squares solution of [A; I] u = [y; 0].
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.errors import NoAnswer
from estcli.inference.gaussian.least_squares import RANK_TOLERANCE, Span
from estcli.numerics.precision import EPSILON

RANGE_TOLERANCE = 1e-9  # how far an observation may lie from the range of a singular covariance, in its own sd


class Rows(NamedTuple):
    """One for each observed value."""

    a: np.ndarray
    lengths: np.ndarray  # of the rows of A, had nothing cancelled in them
    is_noisy: np.ndarray
    y: np.ndarray  # centred
    y_error: np.ndarray


class Fit(NamedTuple):
    gain: np.ndarray
    error_root: np.ndarray  # R, with R R' the covariance of the estimator's error
    rounding: np.ndarray  # a bound on what rounding does to gain @ y
    signal_norm: float  # the length of the estimate of u
    noise_norm: float  # the length of the estimate of the noise
    sensitivity: float  # how far the estimate of u would move if each row of A moved by its own length
    rank: int  # of Cov(Y)


class _Constraints:
    """The rows with no noise: u = inverse @ y + free @ v, for any v.

    Rank is judged against the lengths that the rows had before any cancellation in them.
    """

    def __init__(self, rows: np.ndarray, lengths: np.ndarray, row_error: float) -> None:
        self.rows, self.lengths = rows, lengths
        span = Span(rows, max(RANK_TOLERANCE, 10 * row_error), lengths)
        self.scale, self.rank, self._range = span.lengths, span.rank, span.weights
        self.free, self.inverse = span.complement(), (span.coefficients @ span.basis).T

    def check(self, y: np.ndarray, error: np.ndarray) -> None:
        scaled, slack = y / self.scale, error / self.scale
        outside = scaled - self._range @ (self._range.T @ scaled)
        spread = np.abs(self._range) @ (np.abs(self._range.T) @ (slack + RANGE_TOLERANCE * (1 + np.abs(scaled))))
        if (np.abs(outside) > 4 * (slack + spread)).any():
            raise NoAnswer(
                "impossible_observation",
                "The observed values are tied by an exact linear relation (their covariance is singular), and the"
                " observation breaks it. Check the values, or add noise to the model.",
            )

    def least_norm(self, gain: np.ndarray) -> np.ndarray:
        """The shortest gain that does the same to every possible observation."""
        if self.rank == len(self.rows):
            return gain
        basis = np.linalg.qr(self._range * self.scale[:, None])[0]
        return gain @ basis @ basis.T


def regress(b: np.ndarray, rows: Rows, row_error: float) -> Fit:
    """B has a row for each quantity. `row_error` is the relative error of the rows, beyond rounding."""
    a, lengths, is_noisy, y, y_error = rows
    if a.shape[1] > 2 * (len(a) + len(b)):  # most directions of u then touch nothing
        a, b = np.split(np.transpose(np.linalg.qr(np.vstack([a, b]).T, mode="r")), [len(a)])
    precision = EPSILON * (8 + sum(a.shape) ** 0.5)
    if is_noisy.all():
        return _regress_noisy(b, a, y, precision)[0]

    exact, noisy, y_exact = _Constraints(a[~is_noisy], lengths[~is_noisy], row_error), a[is_noisy], y[~is_noisy]
    exact.check(y_exact, y_error[~is_noisy])
    known = exact.inverse @ y_exact
    fit, v, noise = _regress_noisy(b @ exact.free, noisy @ exact.free, y[is_noisy] - noisy @ known, precision)
    gain = np.empty((len(b), len(a)))
    gain[:, is_noisy] = fit.gain
    gain[:, ~is_noisy] = exact.least_norm((b - fit.gain @ noisy) @ exact.inverse)

    u = known + exact.free @ v
    signal_norm = float(np.linalg.norm(u))
    sensitivity = np.abs((u - noise @ noisy) @ exact.inverse) @ exact.lengths  # of the constraints' multipliers
    sizes = np.abs(gain) @ lengths + np.linalg.norm(b, axis=1)
    rounding = fit.rounding + precision * (sizes * signal_norm + np.linalg.norm(fit.error_root, axis=1) * sensitivity)
    return fit._replace(
        gain=gain,
        rounding=rounding,
        signal_norm=signal_norm,
        sensitivity=fit.sensitivity + sensitivity,
        rank=fit.rank + exact.rank,
    )


def _regress_noisy(b: np.ndarray, a: np.ndarray, y: np.ndarray, precision: float) -> tuple[Fit, np.ndarray, np.ndarray]:
    """The fit, with the estimates of u and of the noise. From [A; I] = [Q; P] R, the error of u has the root P."""
    stacked = np.vstack([a, np.eye(a.shape[1])])
    # Householder's method keeps small rows accurate beside large ones if the large come first.
    order = np.argsort(-np.frexp(np.abs(stacked).max(axis=1, initial=0))[1] // 8, kind="stable")
    lengths = np.linalg.norm(stacked, axis=0)
    stacked[order], r = np.linalg.qr(stacked[order])
    q, p = stacked[: len(a)], np.linalg.inv(r)
    error_root, u = b @ p, p @ (y @ q)
    gain, noise = error_root @ q.T, y - a @ u
    signal_norm, noise_norm = float(np.linalg.norm(u)), float(np.linalg.norm(noise))
    # The first-order change of a least-squares solution when each column moves by `precision` of its length.
    change = np.abs(error_root @ p.T) @ lengths * np.hypot(signal_norm, noise_norm)
    change += np.linalg.norm(error_root, axis=1) * (lengths @ np.abs(u) + np.linalg.norm(y)) + np.abs(b) @ np.abs(u)
    return Fit(gain, error_root, precision * change, signal_norm, noise_norm, 0.0, len(a)), u, noise
