"""Narrow features, such as a spectral line, that a sample of the rows can miss. They show in the full residuals."""

from __future__ import annotations

import numpy as np

from estcli.graph.derivatives import derivative
from estcli.graph.program import Program, evaluate
from estcli.inference.optimize.climbs.climber import Ends
from estcli.inference.optimize.climbs.squares import Squares
from estcli.inference.optimize.starts.centres import affine_arguments

MOST_MOVES = 4
MOST_FULL_WIDTH = 5e6  # numbers in the linear columns of every row


def refit_to_features(sampled: Squares, point: np.ndarray) -> Ends | None:
    """A better fit than this one, from moving a location onto a run of large residuals, if there is one."""
    objective = sampled.objective
    full_width = sampled.width / sampled.residuals.size * objective.draw_count
    if not (objective.is_sketched and sampled.space.size and full_width < MOST_FULL_WIDTH):
        return None
    squares = sampled.with_every_row()
    best, value = None, squares.screen(point[None])[0]
    for _ in range(MOST_MOVES):
        trials = _moved_to_features(squares, squares.ascend(point[None], 0).points[0])
        if not len(trials):
            break
        for place in squares.places[squares.objective.box[0][squares.places] == 0]:
            trials = squares.resized(trials, place, np.arange(-4, 2.1, 0.5))
        ends = squares.ascend(trials, 15).distinct(1)
        if not len(ends.points) or ends.values[0] < value + 3:
            break
        if best is None and squares.ascend(point[None], 5).values[0] > ends.values[0] - 1:
            break  # the fit to the sample was already on this peak
        best, point, value = ends, ends.points[0], ends.values[0]
    return best


def _moved_to_features(squares: Squares, point: np.ndarray) -> np.ndarray:
    """For each unknown that is compared with a column, the point with it at the column's worst-fitted stretch."""
    layout, trials = squares.objective.layout, []
    values = layout.split(point)
    residuals = evaluate(squares.residuals, values)
    for x in [x.symbol for x in squares.space.continuous if not x.shape]:
        for node in [node for node in affine_arguments([squares.residuals], x.name) if node.shape == residuals.shape]:
            difference, slope = Program(node, derivative(node, x))(values)
            centres = values[x.name] - difference / slope
            order = np.argsort(centres)
            for row in _outlying_runs(residuals[order]):
                trials.append(squares.objective.replaced(point, {x.name: centres[order[row]]}))
    return squares.starts.admitted(np.array(trials).reshape(-1, point.size))


def _outlying_runs(residuals: np.ndarray) -> list[int]:
    """The middles of the runs with the highest and the lowest standardised sum, if noise can't explain them."""
    totals, found = np.append(0, np.cumsum(residuals - residuals.mean())) / residuals.std(), []
    for sign in (1, -1):
        runs = []
        for length in 2 ** np.arange(int(np.log2(residuals.size)) - 3):
            scores = sign * (totals[length:] - totals[:-length]) / np.sqrt(length)
            runs.append((scores.max(), int(scores.argmax() + length // 2)))
        if runs and max(runs)[0] > np.sqrt(2 * np.log(residuals.size)) + 0.5:
            found.append(max(runs)[1])
    return found
