"""Poles too thin for any climb to enter. Near one, the value rises by the same amount for each tenfold approach."""

from __future__ import annotations

import itertools

import numpy as np

from estcli.formula.arithmetic import add
from estcli.formula.program import Program
from estcli.inference.maxima.starts import MOST_CENTRED
from estcli.inference.maxima.survey import Survey

PROBES = 96


def hidden_spike(survey: Survey, best: np.ndarray | None) -> np.ndarray | None:
    """A point near a pole, if one is found."""
    landscape = survey.landscape
    if landscape.is_concave or survey.is_least_squares or not 0 < landscape.space.size <= MOST_CENTRED:
        return None
    drawn, objective = survey.starts.draw(PROBES), Program(add(*landscape.sketch), over=landscape.layout.symbols)
    drawn = drawn[(np.abs(drawn) < 100 * survey.starts.scale).all(1)]  # a heavy tail, from far out, is like a pole
    if not len(drawn):
        return None
    (values,) = objective(landscape.layout.split(drawn))
    if (is_infinite := values == np.inf).any():
        return drawn[is_infinite.argmax()]
    approaches = [_to_walls(survey, drawn[np.isfinite(values)]), *([] if best is None else _to_ends(survey, best))]
    for trials in filter(len, approaches):
        rises = np.diff(objective(landscape.layout.split(trials))[0])
        if (is_pole := (rises[:, 0] > 0.05) & (np.abs(rises[:, 1] / rises[:, 0] - 1) < 0.05)).any():
            return trials[is_pole.argmax(), -1]
    return None


def _to_ends(survey: Survey, best: np.ndarray) -> list[np.ndarray]:
    """One component goes to 0, perhaps with another on a data point, as a part of a mixture shrinks onto one draw."""
    landscape, starts, bases = survey.landscape, survey.starts, [best[None]]
    for x in landscape.continuous:
        for place in landscape.places([x]):
            bases.append(np.tile(best, (2, 1)))
            bases[-1][:, place] = starts.centres(bases[-1], x, place)
    centred, approaches = np.concatenate(bases), []
    for place, (side, ends) in itertools.product(survey.terrain.places, zip((1, -1), landscape.box, strict=True)):
        if ends[place] == 0:
            approaches.append(np.repeat(centred[np.isfinite(centred).all(1), None], 3, 1))
            approaches[-1][:, :, place] = side * starts.scale[place] * np.array([1e-30, 1e-60, 1e-90])
    return approaches


def _to_walls(survey: Survey, points: np.ndarray) -> np.ndarray:
    """Each point moves along one coordinate to the edge of the allowed region, which bisection finds."""
    landscape, natural, rng = survey.landscape, survey.settler.natural, survey.starts.rng
    allowed = Program(landscape.sketch[1], over=landscape.layout.symbols)
    if not len(points):
        return points
    units = np.eye(natural.places.size)[rng.integers(natural.places.size, size=len(points))]
    steps = natural.lifted(
        units * rng.choice([-4, 4], (len(points), 1)) * (survey.settler.scale + np.abs(points[:, natural.places]))
    )
    inside, outside = np.zeros((len(points), 1)), np.ones((len(points), 1))
    for _ in range(54):
        middle = (inside + outside) / 2
        is_inside = allowed(landscape.layout.split(points + middle * steps))[0][:, None] == 0
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    fractions = (inside - np.array([1e-8, 1e-10, 1e-12]))[:, :, None]
    return (points[:, None] + fractions * steps[:, None])[outside[:, 0] < 1]
