"""The errors that all the rules share, and that comparing two of them therefore can't show."""

from __future__ import annotations

import numpy as np

from estcli.graph.arithmetic import maximum, minimum
from estcli.graph.expr import Expr
from estcli.inference.integrate.cubature.trapezoid import DEPTHS
from estcli.inference.integrate.mass.cases import RULE_ERROR, SHELL
from estcli.inference.integrate.mass.frames import Frames
from estcli.inference.integrate.mass.scales import Scales
from estcli.inference.integrate.points import Points
from estcli.numerics.precision import EPSILON

REACH = 1e200
FEW_POINTS = 200
SHELL_WIDTH = 15.0  # in the log of a deviation


def rounding_noise(top: Frames, pilot: Points) -> float:
    """The noise in the log density, from its fourth differences, and that of the block's means."""
    integrand, is_weighed = pilot.integrand, pilot.count > 1  # a lone point has weight 1 whatever its density
    noise = 16 * EPSILON * (1 + is_weighed * abs(top.log_peak[0]))
    if integrand.size:
        u = top.place(0, (0.7 + 1e-4 * np.arange(24))[:, None] * np.ones(integrand.size))
        jitter = np.abs(np.diff(integrand.log_density(u, top.owner), 4))
        noise += np.nan_to_num(np.sort(jitter)[len(jitter) // 2], posinf=0)
        # Against an end of a support, doubles blur the density.
        noise += pilot.weights @ np.minimum(integrand.rounding(pilot.u, pilot.owner, REACH), 1)
    return float(noise + (pilot.weights @ pilot.conditional.rounding if pilot.block else 0))


def truncation(points: Points, scales: Scales, noise: float) -> float:
    """The mass below the rules' floor, beyond the reach of doubles, or lost by thinning a long range."""
    integrand = points.integrand
    lost = 100 * np.exp(-DEPTHS.get(integrand.size, np.inf))
    if integrand.size and noise > 1e-10:
        # What lies just within the reach of doubles shows about how much lies beyond it.
        lost += 15 * points.weights @ (integrand.rounding(points.u, points.owner, REACH) > 0.1)
    if SHELL in points.values:
        terms = points.weights * np.exp(scales.log_size(points))
        lost += abs(terms @ points.values[RULE_ERROR]) + 10 * terms @ (points.values[SHELL] == 2)
    return float(lost)


def between_points(points: Points, margin: Expr) -> float:
    """About what an event with corners may weigh where it holds few points, since it may run between the lines."""
    if margin.op not in (minimum, maximum) or points.count <= FEW_POINTS:
        return 0.0
    margins = points.evaluate(margin)
    nearest = np.argpartition(margins, FEW_POINTS, axis=0)[:FEW_POINTS]
    return 2 * float(points.weights[nearest].max(initial=0, where=np.count_nonzero(margins < 0, axis=0) < FEW_POINTS))


def beyond_last_points(points: Points, quantity: Expr) -> np.ndarray:
    """What lies past a rule's reach of each entry's mean absolute deviation, and of its variance.

    In a tail that falls as a power, shells of equal width in the log of the deviation make a geometric series.
    """
    _, deviations, squares = points.spread(quantity)
    lost = np.zeros((2, quantity.size))
    for i in range(quantity.size):
        sizes = np.where(squares[:, i] < np.inf, np.sqrt(squares[:, i]), np.abs(deviations[:, i]))
        is_counted = (points.weights > 0) & np.isfinite(sizes)
        weights, log_sizes = points.weights[is_counted], np.log(sizes[is_counted])
        depths = (log_sizes.max(initial=-np.inf) - log_sizes) / SHELL_WIDTH
        if not weights @ (depths > 3) > 0.99:
            continue
        for power, factors in enumerate([np.abs(deviations[is_counted, i]), squares[is_counted, i]]):
            last, inner, innermost = np.bincount(np.fmin(depths, 3).astype(int), weights * factors, 4)[:3]
            if inner < innermost:
                lost[power, i] = max(0, inner**2 / (innermost - inner) - last)
    return lost
