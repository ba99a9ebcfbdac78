"""What may lie between the points of a rule that doesn't follow a quantity's jumps, and so escape every such rule.

A region that holds few points weighs about as much as the points nearest to it.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from estcli.graph.analysis.breakpoints import JUMPS, breakpoints
from estcli.graph.arithmetic import maximum, minimum
from estcli.graph.expr import Expr
from estcli.graph.structure import rewrite
from estcli.inference.integrate.cells import branches
from estcli.inference.integrate.points import Points

FEW_POINTS = 200
MISSED_POINTS = 5  # a region that is expected to hold so many is seldom empty: exp(-5) is below 1%


def in_corners(points: Points, margin: Expr) -> float:
    """The mass of an event with corners, where it may run between the lines of a lattice."""
    if margin.op not in (minimum, maximum) or points.count <= FEW_POINTS:
        return 0.0
    margins = points.evaluate(margin)
    nearest = np.argpartition(margins, FEW_POINTS, axis=0)[:FEW_POINTS]
    return 2 * float(points.weights[nearest].max(initial=0, where=np.count_nonzero(margins < 0, axis=0) < FEW_POINTS))


def in_slabs(points: Points, quantity: Expr) -> np.ndarray:
    """For each entry's mean: the share of thin slabs, whose two faces are jumps that part the points alike."""
    names = [x.name for x in points.integrand.continuous]
    faces = [
        (jump.source, points.evaluate(face))
        for jump in breakpoints([quantity], names, JUMPS)
        for face in branches(jump.zero)
        if points.count > FEW_POINTS and not points.uses_linear(face)
    ]
    unseen = np.zeros(quantity.size)
    for (source, one), (_, other) in combinations(faces, 2):
        if one.shape != other.shape:
            continue
        between = np.count_nonzero((one < 0) != (other < 0), axis=0)
        is_thin = (np.minimum(between, points.count - between) < FEW_POINTS) & (one < 0).any(0) & (one > 0).any(0)
        if is_thin.any():
            nearest = np.argpartition(np.abs(one[:, is_thin]), FEW_POINTS, axis=0)[:FEW_POINTS]
            shares = points.weights[:, None] * _size_of_jump(points, quantity, source)
            unseen += MISSED_POINTS * shares[nearest].max(0).sum(0)
    return unseen


def _size_of_jump(points: Points, quantity: Expr, source: Expr) -> np.ndarray:
    """[point, entry]: how far the quantity moves when the node that jumps goes one up or down."""

    def moved_by(step: int) -> np.ndarray:
        (changed,) = rewrite([quantity], lambda node: node + step if node is source else node)
        return np.abs(points.evaluate(changed) - points.evaluate(quantity))

    return np.nan_to_num(np.fmax(moved_by(1), moved_by(-1)), posinf=0)
