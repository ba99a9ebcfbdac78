"""Exact limits in the normal linear model, from its pivots (Scheffé, The Analysis of Variance, 1959, chapter 2).

With n readings, p coefficients and a noise that is known up to a factor, (estimate - truth) / se is Student's t with
n - p degrees of freedom for anything linear in the coefficients, once se has the divisor n - p. The residual sum of
squares, in units of the true noise, is chi-squared. With known noise the first pivot is normal.
"""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr
from estcli.graph.program import evaluate
from estcli.graph.structure import degree, entry
from estcli.inference.gaussian.recognize import Jacobian, NormalFactor, normal_factor
from estcli.inference.optimize import Maxima
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout
from estcli.model.model import Model
from estcli.numerics.roots import find_roots
from estcli.solvers.intervals.monotone import is_monotone, spread_over
from estcli.solvers.quantities import range_of

PROPORTIONAL = 1e-10  # the relative difference up to which two entries of the noise have changed by one factor


def linear_normals(model: Model, maxima: Maxima) -> list[NormalFactor]:
    """The likelihood's factors, if all are normal with means that are linear, and the fit is clear of every bound."""
    factors = model.likelihood_factors()
    normals = [normal for normal in map(normal_factor, factors) if normal]
    if len(normals) < len(factors) or maxima.on_boundary or maxima.covariance_root is None:
        return []
    is_autoregressive = any(y.name in other.distribution.names for y in model.observed for other in model.observed)
    if is_autoregressive or model.steps or any(x.distribution.support.is_discrete for x in model.unknowns):
        return []
    return normals if all(degree(x.residual, x.residual.names) <= 1 for x in normals) else []


def linear_normal_limits(
    model: Model, maxima: Maxima, quantities: dict[str, Expr], tail: float
) -> dict[str, np.ndarray]:
    """[*shape, 2] for the noise and for each quantity that is linear in the coefficients. Empty for any other model."""
    normals = linear_normals(model, maxima)
    if not normals or len(maxima.points) > 1:
        return {}
    coefficients = frozenset[str]().union(*(x.residual.names for x in normals))
    others, limits = [x for x in model.unknowns if x.name not in coefficients], {}
    if len(others) > 1 or any(x.shape for x in others) or any(_variance(x).names & coefficients for x in normals):
        return {}
    factor = -NormalDist().inv_cdf(tail)
    if others:
        from scipy.special import chdtri, stdtrit

        count = sum(_reading_count(x) for x in normals)
        df = count - model.free_count + 1
        ratios = np.sqrt(count / chdtri(df, np.array([tail, 1 - tail])))  # at the ML estimate, the pivot is n
        ends = _where_noise_is(ratios, others[0], normals, model, maxima)
        if ends is None:
            return {}
        limits[others[0].name], factor = ends, -stdtrit(df, tail) * np.sqrt(count / df)
    layout, point, root = Layout([x.symbol for x in model.unknowns]), maxima.points[0], maxima.covariance_root
    assert root is not None
    roots = layout.split(np.nan_to_num(root).T)
    for name, quantity in quantities.items():
        if quantity.names <= coefficients and degree(quantity, coefficients) <= 1:
            moves = roots.get(name)
            if moves is None:
                moves = np.tensordot(np.nan_to_num(root).T, Jacobian(quantity, layout).at(point), 1)
            ends = evaluate(quantity, point) + np.multiply.outer([-factor, factor], np.linalg.norm(moves, axis=0))
            limits[name] = np.moveaxis(np.clip(ends, *range_of(quantity, model)), 0, -1)
    return limits


def _variance(normal: NormalFactor) -> Expr:
    spread = normal.law.cov if normal.law.sd is None else normal.law.sd**2
    assert spread is not None
    return spread


def _reading_count(normal: NormalFactor) -> float:
    counts = normal.factor.counts
    return normal.residual.size if counts is None else counts.sum() * normal.residual.size / counts.size


def _where_noise_is(
    ratios: np.ndarray, x: Variable, normals: list[NormalFactor], model: Model, maxima: Maxima
) -> np.ndarray | None:
    """The values of x at which every sd is these multiples of its estimate. None unless x only scales the noise."""
    variances = concatenate(list(map(_variance, normals)))
    estimate, (low, high) = maxima.points[0][x.name], range_of(x.symbol, model)
    fitted = evaluate(variances, {x.name: estimate})
    first = entry(variances, int(np.argmax(fitted))) / fitted.max()
    grid = spread_over(low, high, np.array([estimate]))
    along = np.broadcast_to(evaluate(first, {x.name: grid}), grid.shape)
    if not is_monotone(along) or along[0] == along[-1]:
        return None

    def excess(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(evaluate(first, {x.name: values}) / ratios[rows] ** 2))

    rising = slice(None, None, 1 if along[-1] > along[0] else -1)
    grid, places, both = grid[rising], np.searchsorted(along[rising], ratios**2), np.arange(2)
    brackets = grid[np.maximum(places - 1, 0)], grid[np.minimum(places, grid.size - 1)]
    roots = find_roots(excess, brackets, (excess(brackets[0], both), excess(brackets[1], both)))
    scaled = np.multiply.outer(evaluate(first, {x.name: roots}), fitted)
    if not np.allclose(evaluate(variances, {x.name: roots}), scaled, rtol=PROPORTIONAL, atol=0):
        return None
    return np.select([places == 0, places == grid.size], [low, high][rising], roots)[rising]
