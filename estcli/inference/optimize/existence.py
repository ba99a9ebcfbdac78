"""Whether a supremum is attained: ridges, endless repeats and poles, and the words for each way in which it isn't.

Each is judged by the objective along a path that leads to infinity or into a pole, and by the test of `growth`. On a
ridge or a lattice that path is a profile: one component is held at each rung of a ladder, and the rest are fitted.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from estcli.distributions.mixtures import Mixture
from estcli.errors import Failure, NoAnswer, NotConverged
from estcli.graph.arithmetic import add
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Role, walk
from estcli.graph.program import Program
from estcli.graph.structure import entry
from estcli.inference.optimize.ascent import NO_INFORMATION, Ascent
from estcli.inference.optimize.discrete import FARTHEST
from estcli.inference.optimize.maxima import SAME_VALUE, TIE, Outcome, Peak
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.periodogram import Grid
from estcli.inference.optimize.starts import MOST_CENTRED, Starts
from estcli.numerics.growth import Verdict, integral_growth, supremum_growth
from estcli.numerics.newton import climb
from estcli.numerics.precision import EPSILON
from estcli.numerics.roots import find_boundaries, find_roots

FAR = 1e7  # times a component's typical size: about where half the digits cancel, and a height may be mere rounding
RUNG = 3.0  # the ratio of one rung of a ladder to the last
NEARBY = 0.97 ** np.arange(5)  # multiples of a component that has not gone far
LEVEL = 1e-12  # a change of a profile that is too small to tell from 0
FIT_ERROR = 1e-9  # of the value at the end of a climb
MOST_HELD = 3  # components, each in its turn
POLE_PROBES, LEAST_PROBES = 96, 16
PROBE_WORK = 1e7  # elementwise operations for one value at each probe
LEAST_RISE = 0.01  # at each step into a pole: a power of the distance down to about -0.004
LINES_EACH = 6
NEAR_ZERO = np.geomspace(1e-30, 1e-90, 5)  # any farther off, a peak at a tiny scale would look like a pole
NARROW = np.log(np.geomspace(1e10, 1e18, 5))  # falls in a variance. Past these, rounding moves a mean off its draw
MOST_PAIRED = 8  # components of one part of a mixture
NEAR_EDGE = np.geomspace(1e-8, 1e-12, 5)  # of a step. Any nearer, rounding hides the distance


def find_ridge(ascent: Ascent, point: np.ndarray) -> Peak | None:
    """The ridge through a point, if the profile of one of its farthest components shows one.

    Newton's method only creeps along a thin ridge, but with one component held the maximum over the rest is regular.
    """
    objective = ascent.objective
    if not 1 < ascent.size == ascent.places.size:  # a simplex has no coordinate for each entry
        return None
    distances, height = _distances(objective, point)[ascent.places], ascent.screen(point)
    for column in np.argsort(-distances)[:MOST_HELD]:
        points, values = _profile(ascent, point, column, distances[column])
        is_remote = distances[column] > FAR**2
        if is_remote and _leads_to(values, distances[column], float(height)):
            return objective.peak(Outcome.UNBOUNDED, point, float(height))
        # One climb may fail by chance. From very far out, the rungs before it are enough.
        count = max(5, np.isnan([*values, np.nan]).argmax()) if is_remote else len(values)
        ridge = _ridge_along(objective, points[:count], values[:count])
        if ridge is not None and (ridge.value > height - TIE or distances.max() > FAR):
            return ridge
    return None


def _distances(objective: Objective, point: np.ndarray) -> np.ndarray:
    """How many times its typical size each component has gone towards an infinite end."""
    low, high = objective.box
    return np.where(np.isinf(np.where(point > 0, high, low)), np.abs(point) / objective.scales.typical, 0)


def _profile(ascent: Ascent, point: np.ndarray, column: int, distance: float) -> tuple[np.ndarray, np.ndarray]:
    """Points and values, from a typical size to beyond this point, or short of rounding. NaN where none is regular."""
    steps = np.log(distance) / np.log(RUNG)  # from the typical size to the point
    rungs = np.arange(9 if distance > FAR else max(steps, 1) + 4)
    multiples, shares = (RUNG**rungs / distance, rungs / steps) if steps > 1 else (NEARBY, NEARBY)
    held = np.tile(point, (multiples.size, 1))
    held[:, ascent.places[column]] *= multiples
    # The others start both as they are, and as far on their way from the middle as the held one is.
    still, middle, far = map(ascent.enter, (held, ascent.starts.middle(), point[None]))
    moved = middle + shares[:, None] * (far - middle)
    moved[:, column] = still[:, column]
    x, held = np.concatenate([still, moved]), np.tile(held, (2, 1))
    basis = np.tile(np.delete(np.eye(x.shape[1]), column, 1), (len(x), 1, 1))
    end = climb(ascent.surface, x, ascent.given(held), tolerance=LEVEL, limit=30, max_step=ascent.max_step, basis=basis)
    widest = NO_INFORMATION * np.where(ascent.transform.is_log, 1, ascent.starts.scale[ascent.places] + np.abs(end.x))
    is_regular = (end.gain < FIT_ERROR + EPSILON * np.abs(end.value)) & end.is_concave & (end.spread < widest).all(1)
    values = np.where(is_regular, end.value, -np.inf).reshape(2, -1)
    points = ascent.leave(end.x, held).reshape(2, multiples.size, -1)
    return points[values.argmax(0), np.arange(multiples.size)], np.where(values.max(0) > -np.inf, values.max(0), np.nan)


def _leads_to(values: np.ndarray, distance: float, height: float) -> bool:
    """Whether a profile is unbounded, and rises on to this height. A peak would lie below that line by its slope."""
    u = np.log(RUNG) * np.arange(len(values))
    slope = (values[-1] - values[-2]) / np.log(RUNG)
    is_unbounded = supremum_growth(values, u, FIT_ERROR).verdict == Verdict.INFINITE
    return bool(is_unbounded and height > values[-1] + slope * (np.log(distance) - u[-1] - 1 / 3))


def _ridge_along(objective: Objective, points: np.ndarray, values: np.ndarray) -> Peak | None:
    rises, steps = np.diff(values), np.abs(np.diff(points[-3:], axis=0))
    is_moving = np.ptp(points[-3:], axis=0) > 1e-3 * np.abs(points[-1]) + 1e-12 * objective.scales.typical
    peak = objective.peak(Outcome.NOT_IDENTIFIED, points[-1], values[-1], FIT_ERROR / 10)
    if (np.abs(rises) < LEVEL + 100 * EPSILON * abs(values[-1])).all() and is_moving.sum() > 1:
        return peak._replace(is_undetermined=is_moving, has_no_se=peak.has_no_se | is_moving)
    is_leaving = is_moving & (steps[1] > 0.9 * steps[0]) & (_distances(objective, points[-1]) > RUNG)
    if not (is_leaving.any() and (rises[-3:] > peak.noise).all()):
        return None
    # The rises of a profile that nears a limit have a steady rate of decay, and those before a far peak don't.
    growth = integral_growth(np.log(rises), np.arange(rises.size), peak.noise / 10 / np.abs(rises))
    if growth.verdict != Verdict.FINITE or not growth.error < 1:
        return None
    limit = values[-1] + rises[-1] / np.expm1(growth.rate)
    return peak._replace(outcome=Outcome.NOT_ATTAINED, value=float(limit), is_undetermined=is_leaving)


def check_aliases(objective: Objective, grids: Mapping[int, Grid], ties: Sequence[Peak]) -> None:
    """A frequency whose peak is tied with one beyond the Nyquist frequency has such ties without end."""
    for place, grid in grids.items():
        (low, high), values = grid.unaliased, np.array([tie.point[place] for tie in ties])
        is_lowest = (low < values) & (values < high)
        if is_lowest.any() and not is_lowest.all():
            name, lowest = objective.unknowns.labels[place], values[is_lowest].max()
            raise NoAnswer(
                "not_identified",
                f"The times share a step, so the maximum near `{name}` = {lowest:.6g} repeats without end at higher"
                f" frequencies. Bound `{name}` at the Nyquist frequency, which is half a cycle for each step.",
            )


def check_endless_steps(ascent: Ascent, ties: Sequence[Peak]) -> None:
    """The value must fall along each endless row of peaks: an integer's, an angle's turns, or a tie's repeats."""
    objective = ascent.objective
    for peak, step, is_lattice in _endless_steps(ascent, ties):
        floor = peak.value - (FIT_ERROR + 10 * peak.noise if is_lattice else SAME_VALUE / 10)
        moved = np.abs(step).argmax()
        index = max(0, np.floor(peak.point[moved] / step[moved]))
        outward = peak.point + step * (index + 8) * np.array([[1], [8], [64]])
        if not is_lattice and (objective.values(outward[:2]) < floor - 1).any():
            continue
        # From near 0 to far beyond the peak, at whole steps.
        counts = np.unique(np.geomspace(1, 64 * (index + 8), 12).round())
        counts = counts[counts <= FARTHEST]
        ladder = peak.point + step * (counts[:, None] - index)
        values = ascent.climb(ascent.starts.admitted(np.concatenate([peak.point[None], outward, ladder]))).values
        here, beyond, values = values[0], values[1:4], values[4:]
        floor += here - peak.value  # on a sample of the rows, all the values differ
        if beyond.min() < floor:
            continue
        if (
            supremum_growth(values, np.log(counts), FIT_ERROR).verdict == Verdict.INFINITE
            and values[-1] > values[-2] + SAME_VALUE
        ):
            raise unbounded(
                objective, np.where(step != 0, FAR**2 * np.sign(step) * objective.scales.typical, peak.point)
            )
        is_rising = index > 1e6 or ((values > -np.inf) & (values < floor)).any()
        if not (is_rising or is_lattice):
            names = objective.unknowns.named(step != 0)
            raise NoAnswer("not_identified", f"The maximum repeats without end along {names}. Keep to one period.")
        outcome = Outcome.NOT_ATTAINED if is_rising else Outcome.NOT_IDENTIFIED
        raise failure_at(objective, peak._replace(outcome=outcome, is_undetermined=step != 0))


def _endless_steps(ascent: Ascent, ties: Sequence[Peak]) -> Iterator[tuple[Peak, np.ndarray, bool]]:
    """A peak, a step from it that meets no end of a range, and whether that is an integer's."""
    objective, lattice, best = ascent.objective, ascent.starts.lattice, ties[0]
    units = np.eye(best.point.size)
    steps = [(best, axis.step * units[place], True) for place, axis in zip(lattice.places, lattice.axes, strict=True)]
    steps += [(best, turn, False) for turn in _turns(objective, best.point)]
    steps += [(peak, -step, is_lattice) for peak, step, is_lattice in steps]
    for first, second in itertools.permutations(ties[:24], 2):
        gap = second.point - first.point
        steps.append((first, np.where(np.abs(gap) > 100 * (first.error + second.error), gap, 0), False))
    for peak, step, is_lattice in steps:
        is_open = np.isinf(np.where(step > 0, *objective.box[::-1])) & (objective.periods == 0)
        if step.any() and is_open[step != 0].all():
            yield peak, step, is_lattice


def _turns(objective: Objective, point: np.ndarray) -> Iterator[np.ndarray]:
    """Steps of one component that turn alike all the angles in a list that they move, and by 2 pi."""
    for angle in objective.angles:
        moves = np.eye(point.size)[objective.places] * (objective.scales.typical + np.abs(point))
        (values,) = Program(angle)(objective.layout.split(np.vstack([point, point + moves])))
        for move, changes in zip(moves, np.abs(values[1:] - values[0]), strict=True):
            if 0 < changes.max() < np.inf and np.allclose(changes[changes > 0], changes.max()):
                yield 2 * np.pi / changes.max() * move


def find_pole(starts: Starts, best: Peak | None) -> np.ndarray | None:
    """A point near a pole that is too thin for any climb to enter, if one is found."""
    objective = starts.objective
    if objective.is_concave or objective.target.is_bounded or not 0 < objective.size <= MOST_CENTRED:
        return None
    program = Program(add(*objective.sketch), over=objective.layout.symbols)
    probes = int(np.clip(PROBE_WORK / max(program.work, 1), LEAST_PROBES, POLE_PROBES))
    drawn = starts.draw(probes)
    drawn = drawn[(np.abs(drawn) < 100 * starts.scale).all(1)]  # a heavy tail, from far out, is like a pole
    if not len(drawn):
        return None
    # Exactly on a data point, nearly any law with a free shape has a pole somewhere, far from any fit.
    drawn[:, objective.places] *= 1 + 1e-6 * starts.rng.standard_normal((len(drawn), objective.size))
    for point in drawn[program(objective.layout.split(drawn))[0] == np.inf][:8]:
        with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):  # an overflow is no pole
            program(objective.layout.split(point))
            return point
    from_best = [] if best is None else [*_paths_into_parts(starts, best), *_paths_to_ends(starts, best)]
    paths = np.concatenate([_paths_to_edges(starts, drawn, 2 * probes), *from_best])
    paths = paths[np.diff(program(objective.layout.split(paths[:, :2]))[0])[:, 0] > LEAST_RISE]
    (values,) = program(objective.layout.split(paths))
    is_rising = (np.diff(values) > LEAST_RISE).all(1) & (values[:, -1] < np.inf)
    if not is_rising.any():
        return None
    paths, values = paths[is_rising], values[is_rising]
    error = objective.rounding(paths) + TIE  # a path is itself rounded, and misses the pole by a little
    is_pole = supremum_growth(values, np.arange(values.shape[1]), error).verdict == Verdict.INFINITE
    return paths[is_pole.argmax(), -1] if is_pole.any() else None


def _paths_to_ends(starts: Starts, best: Peak) -> list[np.ndarray]:
    """One component goes to 0 or to infinity, perhaps with another on a data point.

    That is how a part of a mixture shrinks onto one draw, by its scale or by its shape.
    """
    objective, bases = starts.objective, [best.point[None]]
    seen = [factor.value for factor in objective.target.factors if factor.value is not None]
    draws = np.concatenate([[np.nan], *(x.value.ravel()[:2] for x in seen if x.is_constant)])[-2:]
    for x in objective.continuous:
        for place in objective.layout.places([x.symbol]):
            bases.append(np.tile(best.point, (2, 1)))
            centres = starts.centres(bases[-1], x.symbol, place)
            bases[-1][:, place] = np.where(np.isfinite(centres), centres, draws)
    centred, paths = np.concatenate(bases), []
    centred = centred[np.isfinite(centred).all(1)]
    low, high = objective.box
    sides = ~np.isin(np.arange(low.size), objective.fixed_places) * (1.0 * (low == 0) - (high == 0)) * starts.scale
    if best.outcome != Outcome.ATTAINED:  # a shape that has run off to infinity may have a pole at its other end
        centred = np.concatenate([centred, np.where(sides, 1e-6 * sides, centred)])
    for place in np.flatnonzero(sides):
        for sizes in (NEAR_ZERO, 1 / NEAR_ZERO)[: 1 + np.isinf(high - low)[place]]:
            paths.append(np.repeat(centred[:, None], sizes.size, 1))
            paths[-1][:, :, place] = sides[place] * sizes
    return paths


def _paths_into_parts(starts: Starts, best: Peak) -> Iterator[np.ndarray]:
    """A part of a mixture loses its variance as one component nears an end, while a second keeps its mean on a draw.

    A gamma's shape and rate must grow together for that.
    """
    objective = starts.objective
    for factor in objective.target.factors:
        if not isinstance(factor.distribution, Mixture) or factor.value is None or factor.distribution.event_shape:
            continue
        for part in factor.distribution.parts:
            used = objective.layout.places(x.symbol for x in objective.continuous if x.name in part.names)
            moments = part.mean() - factor.value, part.variance()
            if 1 < used.size <= MOST_PAIRED and all(node.role is not Role.INTEGRAL for node in walk(moments)):
                firsts = [entry(concatenate([x]), 0) for x in moments]
                yield _narrowed(objective, best.point, used, Program(*firsts, over=objective.layout.symbols))


def _narrowed(objective: Objective, point: np.ndarray, used: np.ndarray, moments: Program) -> np.ndarray:
    """[path, rung, component], for each pair along which the variance falls. `moments` are mean - draw, and that."""
    is_positive = objective.box[0] == 0  # these move by factors, and the others by steps
    plan = [(*pair, side) for pair in itertools.permutations(used, 2) for side in (-1, 1)]
    held, solved, sides = np.repeat(plan, NARROW.size, 0).T
    every, moves = np.arange(held.size), np.zeros((held.size, point.size))
    moves[every, held] = sides * np.resize(NARROW, held.size) / np.where(is_positive[held], 1, 2)

    def moved(rows: np.ndarray) -> np.ndarray:
        return np.where(is_positive, point * np.exp(moves[rows]), point + moves[rows])

    def gap(move: np.ndarray, rows: np.ndarray) -> np.ndarray:
        moves[rows, solved[rows]] = move
        return moments(objective.layout.split(moved(rows)))[0]

    far = 2 * NARROW[-1] * np.where(is_positive, 1, np.maximum(1, np.abs(point)))[solved]
    gap(find_roots(gap, (-far, far), (gap(-far, every), gap(far, every))), every)
    paths = moved(every).reshape(-1, NARROW.size, point.size)
    return paths[(np.diff(moments(objective.layout.split(paths))[1]) < 0).all(1)]


def _paths_to_edges(starts: Starts, points: np.ndarray, most: int) -> np.ndarray:
    """Points move along one coordinate to the edge of the allowed region, from either side."""
    objective, rng = starts.objective, starts.rng
    indicator = Program(objective.sketch[1], over=objective.layout.symbols)

    low, high = objective.box

    def is_allowed(points: np.ndarray) -> np.ndarray:
        is_inside = ((low <= points) & (points <= high)).all(1)
        if is_inside.any():
            is_inside[is_inside] = indicator(objective.layout.split(points[is_inside]))[0] == 0
        return np.asarray(is_inside)

    starts_inside, points = np.tile(is_allowed(points), LINES_EACH), np.tile(points, (LINES_EACH, 1))
    units = np.eye(objective.size)[rng.integers(objective.size, size=len(points))]
    lengths = rng.choice([-100, -4, 4, 100], (len(points), 1)) * (objective.scale + np.abs(points[:, objective.places]))
    ends = points + objective.lifted(units * lengths)
    rows = np.flatnonzero(starts_inside != is_allowed(ends))[:most]
    points, steps = np.where(starts_inside[:, None], [points, ends - points], [ends, points - ends])[:, rows]
    # Most edges are the end of a range, which takes no bisection to find.
    to_end = np.where(steps != 0, (np.where(steps > 0, high, low) - points) / steps, 1).min(1, initial=1)
    is_at_end = (to_end < 1) & is_allowed(points + (to_end - NEAR_EDGE[-1] / 100)[:, None] * steps)
    shares, _ = find_boundaries(
        lambda share, rows: is_allowed(points[rows] + share[:, None] * steps[rows]),
        np.where(is_at_end, to_end, 0),
        to_end,
        EPSILON,
    )
    paths = points[:, None] + (shares[:, None] - NEAR_EDGE)[..., None] * steps[:, None]
    is_zero = np.abs(points + shares[:, None] * steps) < 1e-14 * np.abs(steps)
    return np.where(is_zero[:, None], points[:, None] * NEAR_ZERO[:, None], paths)


def describe_pole(objective: Objective, point: np.ndarray) -> str:
    """Which components have gone to an end of their range."""
    labels, limits = objective.unknowns.labels, {}
    for label, value, size, ends in zip(labels, point, objective.scales.typical, objective.box.T, strict=True):
        end = ends[np.abs(value - ends).argmin()]
        if abs(value) > FAR * size:
            limits[label] = "infinity" if value > 0 else "minus infinity"
        elif 0 < abs(value - end) < size / FAR:
            limits[label] = f"{end:.6g}"
    if limits:
        return "as " + " and ".join(f"`{label}` goes to {end}" for label, end in list(limits.items())[:4])
    return "towards " + ", ".join(f"`{label}` = {value:.6g}" for label, value in zip(labels[:8], point, strict=False))


def unbounded(objective: Objective, pole: np.ndarray, other: Peak | None = None) -> NoAnswer:
    """`other` is the best that was found away from the pole."""
    where = describe_pole(objective, pole)
    message = f"{objective.target.subject} grows without bound {where}, and has no regular maximum"
    if other is not None and other.outcome == Outcome.NOT_ATTAINED:
        message += f": away from there, it keeps rising as {_leaving(objective, other)}"
    advice = "Bound the unknowns away from there, fix one of them, or add data that the model can't fit exactly."
    return NoAnswer("unbounded", f"{message}. {advice}")


def _leaving(objective: Objective, peak: Peak) -> str:
    verb = "go" if peak.is_undetermined.sum() > 1 else "goes"
    return f"{objective.unknowns.named(peak.is_undetermined)} {verb} off to infinity"


def failure_at(objective: Objective, peak: Peak) -> Failure:
    """Why the highest peak is no answer."""
    subject, names = objective.target.subject, objective.unknowns.named(peak.is_undetermined)
    are_several = peak.is_undetermined.sum() != 1
    if peak.outcome == Outcome.NOT_ATTAINED:
        them = "them" if are_several else "it"
        return NoAnswer(
            "not_attained",
            f"{subject} keeps rising as {_leaving(objective, peak)}, so it has no maximum. That happens when the"
            " outcomes are perfectly separated, or the data fit a limiting case of the model."
            f" Bound {them}, or give {them} a proper prior and use `map` or `mmse`.",
        )
    if peak.outcome == Outcome.NOT_IDENTIFIED:
        message = (
            f"{subject} stays at its maximum as {names} change together, so the data don't tell them apart. Fix one"
            if are_several
            else f"{subject} is at its maximum over a whole range of {names}, so the data don't determine it. Fix it"
        )
        return NoAnswer("not_identified", f"{message}, or give a prior that isn't flat and use `map` or `mmse`.")
    return NotConverged(
        f"The search reached a log value of {peak.value:.8g}, but could not confirm a maximum there."
        " Give values near the answer under `start`, or narrow the ranges of the unknowns."
    )
