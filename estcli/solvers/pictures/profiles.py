"""The profile log likelihood of each estimate of `ml`: the most that the others can make of it, at each of its values.

The ends of the profile intervals at several depths are points of the curve. Against the signed root of twice the depth
they lie nearly on a line (Bates and Watts, Nonlinear Regression Analysis, 1988, section 6.1), and are joined there.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from estcli.errors import Failure
from estcli.graph.arrays import concatenate
from estcli.graph.budget import budget
from estcli.graph.expr import Expr, variable
from estcli.graph.program import evaluate
from estcli.graph.structure import entry
from estcli.inference.optimize import maximize_each
from estcli.inference.target import Variable, is_single
from estcli.inference.transforms import Layout
from estcli.picture import Picture, Series
from estcli.solvers.pictures.axes import axis_over
from estcli.solvers.pictures.fitted import Fitted

MOST_PROFILES = 8
ROOTS = np.array([0.25, 0.5, 0.75, 1.0, 1.2, 1.4])  # of twice the depth, in units of that at the intervals' level
LEAST_ROOT, FEWEST_DEPTHS = 1.6, 3
WORK = 5e9
FARTHEST = 4  # times the reach of the interval: an arm that runs farther is cut off
DEEPEST = 12.0  # of a dip that is drawn
SKEWED = 30  # the ratio of a positive axis's ends, from which it is logarithmic


class Entry(NamedTuple):
    """One number of an estimate."""

    name: str
    place: int
    label: str
    quantity: Expr


def profile_pictures(fit: Fitted) -> list[Picture]:
    maxima, entries = fit.maxima, _entries(fit)
    critical = abs(NormalDist().inv_cdf(fit.level if "side" in fit.result else (1 + fit.level) / 2))
    if not entries or maxima.unbounded or maxima.extent is None:
        return []
    layout, found = Layout([x.symbol for x in fit.model.unknowns]), []
    others = [x for x in entries if x.label not in layout.labels]
    listed, labels = (
        concatenate([*layout.symbols, *(x.quantity for x in others)]),
        layout.labels + [x.label for x in others],
    )
    roots = max(critical, LEAST_ROOT) * ROOTS
    with suppress(Failure), budget(WORK):
        for root in roots:
            found.append(maxima.extent(listed, root**2 / 2))
    if len(found) < FEWEST_DEPTHS:
        return []
    ends, roots = np.array(found), roots[: len(found)]
    pictures = (_profile(fit, x, ends[:, labels.index(x.label)], roots, critical) for x in entries)
    return [picture for picture in pictures if picture]


def _profile(fit: Fitted, own: Entry, ends: np.ndarray, roots: np.ndarray, critical: float) -> Picture | None:
    """`ends` are [depth, 2]. An exact interval is marked, since it isn't where the profile crosses a line."""
    estimate = float(evaluate(own.quantity, fit.maxima.points[0]))
    places, roots = np.concatenate([ends[::-1, 0], [estimate], ends[:, 1]]), np.concatenate([-roots[::-1], [0], roots])
    is_kept, is_log = _in_view(places)
    if is_kept.sum() < FEWEST_DEPTHS or not np.ptp(places[is_kept]):
        return None
    fields, level = fit.result["estimates"][own.name], f"{100 * fit.level:g}%"
    is_exact = fields.get("interval_method") == "exact"
    limits = np.reshape(np.array(fields["interval"], float), (-1, 2))[own.place] if is_exact else np.empty(0)
    limits = limits[{"lower": slice(1), "upper": slice(1, 2)}.get(fit.result.get("side", ""), slice(2))]
    x = next((x for x in fit.model.unknowns if x.symbol is own.quantity), None)
    if x and (is_single(fit.model.unknowns) or x.distribution.support.is_discrete):
        curve = _value_by_value(fit, x, np.union1d(places[is_kept], limits[np.isfinite(limits)]))
    else:
        curve = _joined(places[is_kept], roots[is_kept], is_log)
    guide = [] if is_exact else [Series(f"{level} level", curve.x[[0, -1]], np.full(2, -(critical**2) / 2), "guide")]
    markers = [
        (name, at) for name, at in (("ML", estimate), *((f"exact {level}", end) for end in limits)) if np.isfinite(at)
    ]
    title = f"Profile of {own.label}"
    return Picture(title, own.label, "log likelihood ratio", [curve, *guide], markers, is_log_x=is_log, is_small=True)


def _in_view(places: np.ndarray) -> tuple[np.ndarray, bool]:
    """Which points, of those on either side of the estimate, leave the peak some room; and whether in logarithms."""
    finite = places[np.isfinite(places)]
    is_log = bool(finite.size and finite.min() > 0 and finite.max() > SKEWED * finite.min())
    middle, along = len(places) // 2, np.log(places) if is_log else places
    distances = np.abs(along - along[middle])
    inner = distances[np.abs(np.arange(len(places)) - middle) <= np.count_nonzero(ROOTS <= 1)]
    is_near = distances <= FARTHEST * inner.max(initial=0, where=np.isfinite(inner))
    return np.isfinite(along) & (is_near | np.isinf(places[middle])), is_log


def _entries(fit: Fitted) -> list[Entry]:
    """Where they are too many, the later entries of lists are left out."""
    model = fit.model
    skipped = model.events | {x.name for x in model.unknowns if x.labels}
    shown = {name: x for name, x in model.reported.items() if model.shows(name) and name not in skipped and x.names}
    places = [(name, i) for name, x in shown.items() for i in range(min(x.size, MOST_PROFILES))]
    kept = sorted(places, key=lambda place: place[1])[:MOST_PROFILES]
    labels = {name: Layout([variable(name, shown[name].shape)]).labels for name, _ in kept}
    return [
        Entry(name, i, labels[name][i], entry(shown[name], i) if shown[name].shape else shown[name])
        for name, i in places
        if (name, i) in kept
    ]


def _joined(places: np.ndarray, roots: np.ndarray, is_log: bool) -> Series:
    """By a monotone cubic. At an end of the range the profile drops straight down."""
    from scipy.interpolate import PchipInterpolator

    fine = np.union1d(np.linspace(roots[0], roots[-1], 121), roots)
    along = PchipInterpolator(roots, np.log(places) if is_log else places)(fine)
    return Series("profile", np.exp(along) if is_log else along, -(fine**2) / 2)


def _value_by_value(fit: Fitted, x: Variable, places: np.ndarray) -> Series:
    """Of a lone unknown, or a discrete one. This shows any dips between its peaks."""
    axis, target = axis_over(x, places), fit.model.log_likelihood()
    values = axis.values
    if not axis.is_discrete:
        values = np.union1d(values, np.geomspace(places[0], places[-1], 200)) if places[0] > 0 else values
        values = values[(places[0] <= values) & (values <= places[-1])]
    if others := tuple(other for other in target.unknowns if other is not x):
        heights = maximize_each(replace(target, unknowns=others), {x.name: values}).log_value
    else:
        heights = evaluate(target.log_value, {x.name: values})
    falls = heights - fit.maxima.log_value
    return Series(
        "profile", values, np.where(falls > -DEEPEST, falls, np.nan), "points" if axis.kind == "bars" else "line"
    )
