"""Recognising that there is no maximum, and saying why in the user's terms."""

from __future__ import annotations

import itertools

import numpy as np

from estcli.errors import Failure, NoAnswer, NotConverged
from estcli.formula.program import Program
from estcli.inference.maxima.barrier import Outcome
from estcli.inference.maxima.landscape import Landscape
from estcli.inference.maxima.lattice import FARTHEST
from estcli.inference.maxima.settle import Peak
from estcli.inference.maxima.starts import MOST_CENTRED
from estcli.inference.maxima.survey import Survey

REMEDY = "Bound {0}, or give {0} a proper prior and use `map` or `mmse`."


def objective_name(landscape: Landscape) -> str:
    priors = [factor for factor in landscape.target.factors if factor.prior_of and factor.distribution]
    return "The posterior density" if priors else "The likelihood"


def nothing_found(survey: Survey) -> Failure:
    """No point has a positive density."""
    landscape = survey.landscape
    ((_, most),) = Program(landscape.objective).bounds(*map(landscape.layout.split, landscape.box))
    is_listed = survey.exploration.is_listed and not landscape.space.size
    if (
        most == -np.inf
        or is_listed
        or (landscape.has_convex_region and survey.exploration.is_listed and landscape.margins)
    ):
        return NoAnswer(
            "impossible_observation", "No value of the unknowns that the prior allows can give this observation."
        )
    return NotConverged(
        "No value of the unknowns was found at which the observation is possible. If you know one, give it under `start`."
    )


def fault_of(survey: Survey, peak: Peak) -> Failure:
    landscape, subject = survey.landscape, objective_name(survey.landscape)
    if peak.outcome == Outcome.SPIKE:
        return NoAnswer(
            "unbounded",
            f"{subject} grows without bound {describe_spike(survey, peak.point)}, and has no regular maximum."
            " The model can fit these data exactly there: bound the unknown away from that limit, fix it, or add data.",
        )
    names = landscape.name_all(peak.is_loose)
    if peak.outcome == Outcome.RUNAWAY:
        return NoAnswer(
            "not_attained",
            f"{subject} keeps rising as {names} {'go' if peak.is_loose.sum() > 1 else 'goes'} off to infinity or to a limit,"
            " so it has no maximum. That happens when the outcomes are perfectly separated, or the data fit a limiting"
            f" case of the model. {REMEDY.format('them' if peak.is_loose.sum() > 1 else 'it')}",
        )
    if peak.outcome == Outcome.FLAT:
        return _unidentified(landscape, peak.is_loose)
    ends = survey.ends.take(survey.ends.is_level & survey.ends.is_wide & (survey.ends.values > peak.value - 1e-7))
    if len(ends.points) >= 3:
        return _unidentified(landscape, np.ptp(ends.points, axis=0) > 1e-3 * np.abs(ends.points).max(0))
    return NotConverged(
        f"The search reached a log value of {peak.value:.8g}, but could not confirm a maximum there."
        " Give values near the answer under `start`, or narrow the ranges of the unknowns."
    )


def _unidentified(landscape: Landscape, is_loose: np.ndarray) -> NoAnswer:
    names, subject = landscape.name_all(is_loose), objective_name(landscape)
    if is_loose.sum() == 1:
        message = f"{subject} is at its maximum over a whole range of {names}, so the data don't determine it. Fix it"
    else:
        message = (
            f"{subject} stays at its maximum as {names} change together, so the data don't tell them apart. Fix one"
        )
    return NoAnswer("not_identified", f"{message}, or give a prior that isn't flat and use `map` or `mmse`.")


def describe_spike(survey: Survey, point: np.ndarray) -> str:
    """Which components have gone to an end of their range."""
    landscape, scale, limits = survey.landscape, survey.starts.scale, {}
    for label, value, size, *ends in zip(landscape.unknowns.labels, point, scale, *landscape.box, strict=True):
        if abs(value) > 1e7 * size:
            limits[label] = "infinity" if value > 0 else "minus infinity"
        limits |= {label: f"{end:.6g}" for end in ends if abs(value - end) < 1e-7 * size}
    if limits:
        return "as " + " and ".join(f"`{label}` goes to {end}" for label, end in list(limits.items())[:4])
    return "towards " + ", ".join(
        f"`{label}` = {value:.6g}" for label, value in zip(landscape.unknowns.labels[:8], point, strict=False)
    )


def hidden_spike(survey: Survey, best: np.ndarray) -> np.ndarray | None:
    """A spike too thin for any climb to enter: one component at an end of its range, perhaps with another on a data point."""
    landscape, starts, places = survey.landscape, survey.starts, survey.terrain.places
    if landscape.is_concave or survey.is_least_squares or not 0 < len(places) <= MOST_CENTRED:
        return None
    bases = [best[None]]
    for x in landscape.continuous:
        for place in landscape.places([x]):
            bases.append(np.tile(best, (2, 1)))
            bases[-1][:, place] = starts.centres(bases[-1], x, place)
    centred = np.concatenate(bases)
    centred = centred[np.isfinite(centred).all(1)]
    for place, (side, ends) in itertools.product(places, zip((1, -1), landscape.box, strict=True)):
        if np.isfinite(end := ends[place]):
            gaps = (
                abs(end) * np.array([1e-9, 1e-12, 1e-15])
                if end
                else starts.scale[place] * np.array([1e-30, 1e-60, 1e-90])
            )
            trials = np.repeat(centred[:, None], 3, 1)
            trials[:, :, place] = end + side * gaps
            rises = np.diff(survey.terrain.screen(trials.reshape(-1, best.size)).reshape(-1, 3))
            is_pole = np.isfinite(rises).all(1) & (rises[:, 0] > 0.05) & (rises[:, 1] > 0.9 * rises[:, 0])
            if is_pole.any():
                return trials[is_pole.argmax(), -1]
    return None


def check_repeats(survey: Survey, ties: list[Peak]) -> None:
    """Two ties may be two of an endless row, as when a phase has no bounds."""
    natural = survey.settler.natural
    for first, second in itertools.permutations(ties[:24], 2):
        far = first.point + np.array([[7], [100]]) * (step := second.point - first.point)
        if (survey.settler.surface.value(far[:, natural.places], far[:, natural.fixed]) > first.value - 1e-4).all():
            is_moved = np.abs(step) > 100 * (first.error + second.error)
            if not np.isfinite(np.where(step > 0, *survey.landscape.box[::-1])[is_moved]).any():
                names = survey.landscape.name_all(is_moved)
                raise NoAnswer(
                    "not_identified", f"The maximum repeats without end along {names}. Bound the range to one period."
                )


def check_endless_lattice(survey: Survey, best: Peak) -> None:
    """Along an integer with no end, the value must fall again."""
    lattice, landscape = survey.starts.lattice, survey.landscape
    for place, axis in zip(lattice.places, lattice.axes, strict=True):
        index = axis.index(best.point[place])
        for side in [side for side, end in ((-1, axis.first), (1, axis.last)) if abs(end) >= FARTHEST]:
            points = np.tile(best.point, (5, 1))
            points[:, place] = axis.value(
                np.array([index, index / 2 - side, *(index + side * (abs(index) + 8) * np.array([1, 8, 64]))])
            )
            here, inward, *outward = survey.terrain.ascend(survey.starts.admitted(points)).values
            if min(outward) < here - 1e-9 - 10 * best.noise:
                continue
            is_place = np.arange(best.point.size) == place
            if here > inward + 1e-3 and abs(index) > FARTHEST / 4:
                raise fault_of(survey, best._replace(outcome=Outcome.SPIKE))
            is_flat = (
                (survey.ends.values[survey.ends.points[:, place] * side < best.point[place] * side] > here - 1e-9).all()
                and not -np.inf < inward < here - 1e-9
                and abs(index) < 1e6
            )
            raise fault_of(
                survey, best._replace(outcome=Outcome.FLAT if is_flat else Outcome.RUNAWAY, is_loose=is_place)
            )
