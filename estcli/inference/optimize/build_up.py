"""A least-squares fit of like parts, such as the lines of a spectrum, built up from its residuals.

Parts are added one at a time where they explain most, as in orthogonal matching pursuit (Pati, Rezaiifar and
Krishnaprasad, 1993). The weakest is then exchanged for a better one, for as long as that helps.

The fit is *clear* if its residuals hold nothing that one more part could explain better than it would noise, while
every part and every coordinate matters far more than that. A rival could then gain only what noise allows, and would
lose more by differing. No other starts are needed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.inference.gaussian.least_squares import Span, fit_columns
from estcli.inference.optimize.ascent import Candidates
from estcli.inference.optimize.maxima import SAME_VALUE
from estcli.inference.optimize.variable_projection import LeastSquares, Part
from estcli.numerics.newton import inverse_root

LEAST_WORTH = 2  # of a part, over what noise could give one: six or seven standard errors
STEPS = 15  # of one climb. Near a clear fit Gauss-Newton steps converge in fewer


def noise_level(squares: LeastSquares) -> float:
    """The rise in the log value that a part fitted to noise passes about once in e^4 times, among n places."""
    return float(np.log(squares.residuals.size) + 4)


def build_up(squares: LeastSquares, point: np.ndarray) -> tuple[Candidates, bool]:
    """The fit from this point, whose parts' own values are ignored, and whether it is clear."""
    drawn = squares.trial_values({})
    absent = sorted(squares.parts, key=squares.is_placed)  # a background goes first
    while absent:
        span, left = _unexplained(squares, point, absent)
        point = squares.best_trial(point, absent.pop(0), drawn, span, left, is_quick=True)[0]
    fit = squares.climb(point[None], STEPS)
    for _ in range(2 * len(squares.parts)):
        if not np.isfinite(fit.values[0]):
            break
        point, level = fit.points[0], noise_level(squares)
        span, left = _unexplained(squares, point, [])
        worths = _worths(squares, point, span, left)
        weakest = min(filter(squares.is_placed, squares.parts), key=lambda part: worths[part.columns].max())
        trial, total = squares.best_trial(point, weakest, drawn, span, left)
        is_noise = left.size / 2 * np.log(left @ left / total) < level
        is_worthy = all(worths[part.columns].max() > LEAST_WORTH * level for part in squares.parts)
        if is_noise and is_worthy:
            fit = fit if fit.is_converged[0] else squares.climb(fit.points, STEPS)
            return fit, bool(fit.is_converged[0]) and not fit.is_level.any() and _is_sharp(squares, fit, level)
        both = squares.climb(np.array([trial] if fit.is_converged[0] else [trial, point]), STEPS)
        if not both.values.max() > fit.values[0] + SAME_VALUE:
            break
        fit = both.take([int(both.values.argmax())])
    return fit, False


def _unexplained(squares: LeastSquares, point: np.ndarray, absent: Sequence[Part]) -> tuple[Span, np.ndarray]:
    """The span of the present parts' columns and slopes, and what it leaves. The slopes stand for a climb."""
    projection, x, given = squares.projection, squares.enter(point[None]), squares.given(point[None])
    offset, columns = projection.design(x, given)
    is_present = ~np.isin(np.arange(columns.shape[1]), [k for part in absent for k in part.columns])
    fit = fit_columns(np.where(is_present[:, None], columns, 0), offset, np.where(is_present, projection.box, 0))
    vectors = np.vstack([fit.columns[0], projection.slopes(x, given, fit)[0]])
    span = Span(vectors[vectors.any(1)] if absent and vectors.any() else vectors)
    return span, span.outside(fit.residuals[0])


def _worths(squares: LeastSquares, point: np.ndarray, span: Span, left: np.ndarray) -> np.ndarray:
    """Half the Wald statistic of each linear unknown, with all else free."""
    coefficients = point[squares.linear_places]
    variances = np.square(span.coefficients[: coefficients.size]).sum(1) * (left @ left) / left.size
    return np.nan_to_num(coefficients**2 / variances / 2, posinf=0)


def _is_sharp(squares: LeastSquares, fit: Candidates, level: float) -> bool:
    """Whether the value has fallen by `level` each way along each profile, where its curvature says four times that."""
    x, given = squares.enter(fit.points), squares.given(fit.points)
    (root,) = inverse_root(-squares.projection.derivatives(x, given, None)[1])
    steps = np.sqrt(8 * level) * (root @ root.T) / np.linalg.norm(root, axis=1, keepdims=True)
    if not np.isfinite(steps).all():
        return False
    return bool((squares.projection.value(x + np.vstack([steps, -steps]), given) < fit.values[0] - level).all())
