"""Finding a point of positive density, when none of the random starts has one."""

from __future__ import annotations

import numpy as np

from estcli.graph.arithmetic import minimum, square
from estcli.graph.arrays import sum_to
from estcli.graph.expr import constant, fresh_variable
from estcli.inference.optimize.climbs.climber import Climber
from estcli.inference.optimize.problem.surface import Surface
from estcli.inference.optimize.starts.points import Starts

CLEARANCES = (1e-1, 1e-2, 1e-4, 1e-6, 1e-9)  # relative to the size of a margin


def feasible_points(starts: Starts, points: np.ndarray | None = None) -> np.ndarray:
    """From each point, or from random ones, make the margins' shortfalls least, asking for less and less room."""
    objective, clearance = starts.objective, fresh_variable()
    shortfalls = [minimum(margin / starts.size_of(margin) - clearance, 0) / clearance for margin in objective.margins]
    penalty = sum((sum_to(square(shortfall), ()) for shortfall in shortfalls), constant(0))
    surface = Surface(objective.space.pull(-penalty), objective.space.coordinates, [*objective.fixed, clearance])
    climber = Climber(starts, objective.space, surface, surface.width)
    points = starts.draw(int(np.clip(1e5 / climber.work, 2, 32))) if points is None else points.copy()
    rows = np.arange(len(points))
    for own in CLEARANCES:
        climber.stages = [(own,)]
        ends = climber.walk(climber.ascend(points[rows]))
        points[rows] = ends.points
        if not (rows := rows[ends.values < -0.5]).size:  # a shortfall below 1 leaves some of the room
            break
    return points
