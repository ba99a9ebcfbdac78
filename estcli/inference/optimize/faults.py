"""Recognising that there is no maximum, and saying why in the user's terms."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from estcli.errors import Failure, NoAnswer, NotConverged
from estcli.graph.program import Program
from estcli.inference.optimize.finish.peak import Outcome, Peak
from estcli.inference.optimize.finish.ridges import FAR
from estcli.inference.optimize.problem.lattice import FARTHEST
from estcli.inference.optimize.problem.objective import Objective
from estcli.inference.optimize.search import Search
from estcli.inference.optimize.spikes import hidden_spike


def nothing_found(search: Search) -> Failure:
    """No point has a positive density."""
    objective = search.objective
    if (spike := hidden_spike(search, None)) is not None:
        return unbounded(search, spike)
    ((_, most),) = Program(objective.constrained).bounds(*map(objective.layout.split, objective.box))
    is_listed = search.multistart.is_listed and not objective.space.size
    is_convex = objective.has_convex_region and search.multistart.is_listed and objective.margins
    if most == -np.inf or is_listed or is_convex:
        return NoAnswer(
            "impossible_observation", "No value of the unknowns that the prior allows can give this observation."
        )
    return NotConverged(
        "No value of the unknowns was found at which the observation is possible."
        " If you know one, give it under `start`."
    )


def unbounded(search: Search, spike: np.ndarray, other: Peak | None = None) -> NoAnswer:
    """`other` is the best that was found away from the spike."""
    subject, where = search.objective.target.subject, describe_spike(search, spike)
    message = f"{subject} grows without bound {where}, and has no regular maximum"
    if other is not None and other.outcome == Outcome.RUNAWAY:
        message += f": away from there, it keeps rising as {_leaving(search.objective, other)}"
    advice = "Bound the unknowns away from there, fix one of them, or add data that the model can't fit exactly."
    return NoAnswer("unbounded", f"{message}. {advice}")


def _leaving(objective: Objective, peak: Peak) -> str:
    return f"{objective.unknowns.named(peak.is_loose)} {'go' if peak.is_loose.sum() > 1 else 'goes'} off to infinity"


def fault_of(search: Search, peak: Peak) -> Failure:
    objective, subject = search.objective, search.objective.target.subject
    if peak.outcome == Outcome.RUNAWAY:
        them = "them" if peak.is_loose.sum() > 1 else "it"
        return NoAnswer(
            "not_attained",
            f"{subject} keeps rising as {_leaving(objective, peak)}, so it has no maximum. That happens when the"
            " outcomes are perfectly separated, or the data fit a limiting case of the model."
            f" Bound {them}, or give {them} a proper prior and use `map` or `mmse`.",
        )
    if peak.outcome == Outcome.FLAT:
        return _unidentified(objective, peak.is_loose)
    return NotConverged(
        f"The search reached a log value of {peak.value:.8g}, but could not confirm a maximum there."
        " Give values near the answer under `start`, or narrow the ranges of the unknowns."
    )


def _unidentified(objective: Objective, is_loose: np.ndarray) -> NoAnswer:
    names, subject = objective.unknowns.named(is_loose), objective.target.subject
    if is_loose.sum() == 1:
        message = f"{subject} is at its maximum over a whole range of {names}, so the data don't determine it. Fix it"
    else:
        message = (
            f"{subject} stays at its maximum as {names} change together, so the data don't tell them apart. Fix one"
        )
    return NoAnswer("not_identified", f"{message}, or give a prior that isn't flat and use `map` or `mmse`.")


def describe_spike(search: Search, point: np.ndarray) -> str:
    """Which components have gone to an end of their range."""
    objective, scale, limits = search.objective, search.starts.scale, {}
    for label, value, size, *ends in zip(objective.unknowns.labels, point, scale, *objective.box, strict=True):
        if abs(value) > FAR * size:
            limits[label] = "infinity" if value > 0 else "minus infinity"
        elif 0 < abs(value - (end := min(ends, key=lambda end: abs(value - end)))) < size / FAR:
            limits[label] = f"{end:.6g}"
    if limits:
        return "as " + " and ".join(f"`{label}` goes to {end}" for label, end in list(limits.items())[:4])
    return "towards " + ", ".join(
        f"`{label}` = {value:.6g}" for label, value in zip(objective.unknowns.labels[:8], point, strict=False)
    )


def check_repeats(search: Search, ties: list[Peak]) -> None:
    """A maximum may be one of an endless row, as when a phase has no bounds. Its step is a turn, or leads to a tie."""
    low, high = search.objective.box
    steps = [(ties[0], turn, turn != 0, [[7], [10_000]]) for turn in _turns(search, ties[0].point)]
    for first, second in itertools.permutations(ties[:24], 2):
        step = second.point - first.point
        steps.append((first, step, np.abs(step) > 100 * (first.error + second.error), [[7], [100]]))
    for first, step, is_moved, counts in steps:
        if not is_moved.any() or np.isfinite(np.where(step > 0, high, low)[is_moved]).any():
            continue
        if (search.refiner.natural.values(first.point + step * counts) > first.value - 1e-4).all():
            names = search.objective.unknowns.named(is_moved)
            raise NoAnswer("not_identified", f"The maximum repeats without end along {names}. Keep to one period.")


def _turns(search: Search, point: np.ndarray) -> Iterator[np.ndarray]:
    """Steps of one component, either way, that turn alike all the angles in a list that they move, and by 2 pi."""
    objective, places = search.objective, search.climber.places
    for angle in objective.angles:
        moves = np.eye(point.size)[places] * (search.starts.scale + np.abs(point))
        (values,) = Program(angle)(objective.layout.split(np.vstack([point, point + moves])))
        for move, changes in zip(moves, np.abs(values[1:] - values[0]), strict=True):
            if 0 < (most := changes.max()) < np.inf and np.allclose(changes[changes > 0], most):
                yield from (side * 2 * np.pi / most * move for side in (-1, 1))


def check_endless_lattice(search: Search, best: Peak) -> None:
    """Along an integer with no end, the value must fall again."""
    lattice, floor = search.starts.lattice, 1e-9 + 10 * best.noise
    for place, axis in zip(lattice.places, lattice.axes, strict=True):
        index = float(axis.index(best.point[place]))
        for side in [side for side, end in ((-1, axis.first), (1, axis.last)) if abs(end) >= FARTHEST]:
            far = index + side * (abs(index) + 8) * np.array([1, 8, 64])
            points = np.tile(best.point, (6, 1))
            points[:, place] = axis.value(np.array([index, index / 2 - side, -side, *far]))
            here, halfway, near, *outward = search.climber.ascend(search.starts.admitted(points)).values
            if min(outward) < here - floor:
                continue
            if abs(index) > FARTHEST / 4 and here > halfway + 1e-3:
                raise unbounded(search, best.point)
            is_rising = abs(index) > 1e6 or any(-np.inf < value < here - floor for value in (halfway, near))
            outcome, is_loose = Outcome.RUNAWAY if is_rising else Outcome.FLAT, np.arange(best.point.size) == place
            raise fault_of(search, best._replace(outcome=outcome, is_loose=is_loose))
