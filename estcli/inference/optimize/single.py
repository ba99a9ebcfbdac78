"""Maxima of one scalar unknown."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.errors import Failure, NoAnswer, NotConverged
from estcli.graph.expr import Array
from estcli.inference.optimize.maxima import EachMaximum, Maxima
from estcli.inference.target import Target
from estcli.inference.unknown import impossible, span_of
from estcli.method import Method, joined
from estcli.univariate.maximum import Maximum, Outcome, find_maximum, find_peaks
from estcli.univariate.tails import UNDERFLOWS

GLOBAL = Method("global search", "With one unknown, its whole range can be searched.")
COMPLETE = Method("complete by interval bounds", "Bounds on the formula show that no higher peak lies elsewhere.")
INCOMPLETE = Method(
    "not proved complete", "The formula couldn't be bounded tightly enough to rule out a very narrow peak."
)
POLE = Method(
    "pole of the density", "The posterior is proper and its density grows without bound there, so that is its mode."
)


def maximize_single(target: Target) -> Maxima:
    (x,) = target.unknowns
    best = find_maximum(target.log_value, span_of(target))
    notes, is_unbounded = [], best.outcome is Outcome.POLE
    if is_unbounded:
        best, note = _despite_poles(target, best)
        notes.append(note)
    elif best.outcome is not Outcome.FOUND:
        raise _failure(target, best)
    curvature = np.nan if target.is_posterior else best.curvature()
    return Maxima(
        points=[{x.name: np.float64(position)} for position in best.positions],
        error={x.name: np.float64(best.error)},
        log_value=best.log_value,
        method=_method(best),
        notes=notes,
        plateau=best.plateau,
        on_boundary=bool(best.on_boundary),
        unbounded=is_unbounded,
        covariance_root=np.array([[(-curvature) ** -0.5]]) if curvature < 0 else None,
    )


def maximize_single_each(target: Target, values: Mapping[str, Array]) -> EachMaximum:
    peaks = find_peaks(target.log_value, span_of(target), values)
    is_found = (peaks.outcome == Outcome.FOUND) | ((peaks.outcome == Outcome.POLE) & target.is_posterior)
    return EachMaximum({target.unknowns[0].name: peaks.position}, peaks.log_value, ~is_found)


def _method(best: Maximum) -> Method:
    if best.is_listed:
        return Method("every value compared (complete)", "The unknown has few enough values to compare them all.")
    if best.outcome is Outcome.POLE:
        return POLE
    return joined(", ", [GLOBAL, COMPLETE if best.is_complete else INCOMPLETE])


def _despite_poles(target: Target, best: Maximum) -> tuple[Maximum, str]:
    """The pole of a proper posterior is its mode. Otherwise only a regular maximum means anything."""
    from estcli.univariate.integrals import integrate  # most maxima need no quadrature, and start sooner without it

    name = f"`{target.unknowns[0].name}`"
    where = f"{name} = " + " and ".join(f"{position:.6g}" for position in best.positions[:3])
    if target.is_posterior and (
        best.is_listed or np.isfinite(integrate(target.log_value, span_of(target), {}).log_total[0])
    ):
        return best, f"The posterior density is infinite at {where}; `mmse` gives a steadier estimate."
    regular = best.regular()
    if regular is None:
        raise NoAnswer(
            "unbounded",
            f"{target.subject} grows without bound at {where}, and has no other maximum. "
            f"Keep the prior of {name} away from there, or add observations.",
        )
    return regular, f"{target.subject} grows without bound at {where}; this is its best regular maximum."


def _failure(target: Target, best: Maximum) -> Failure:
    name, objective = f"`{target.unknowns[0].name}`", target.subject
    advice = f"Give {name} a prior with finite ends, or add observations that limit it."
    if best.outcome is Outcome.IMPOSSIBLE:
        return impossible(target)
    if best.outcome is Outcome.NOT_CONVERGED:
        return NotConverged(f"{objective} has too many peaks to search them all. Narrow the prior of {name}.")
    if best.outcome is Outcome.UNDERFLOWS:
        return NotConverged(UNDERFLOWS)
    if best.plateau is not None:
        low, high = best.plateau
        return NoAnswer(
            "not_identified",
            f"{objective} is at its maximum for every {name} from {low:.6g} to {high:.6g}, "
            f"so the observation doesn't determine {name}. {advice}",
        )
    if best.outcome is Outcome.NOT_IDENTIFIED:
        return NoAnswer("not_identified", f"{objective} has the same maximum again and again along {name}. {advice}")
    limit = f"as {name} goes to {best.positions[0]:g}"
    if best.outcome is Outcome.UNBOUNDED:
        return NoAnswer("unbounded", f"{objective} grows without bound {limit}. {advice}")
    return NoAnswer("not_attained", f"{objective} keeps rising {limit}, so no finite value is best. {advice}")
