"""The maximum of a concentrated likelihood, in which every snapshot's amplitudes are at their best.

It has the maximisers, the profiles and the covariance V of the other unknowns that the whole likelihood has. With J the
slopes of the best amplitudes, their own covariance is J V J' plus what it is given the others.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from estcli.distributions.catalogue import make_family
from estcli.errors import Failure, NoAnswer, NotConverged
from estcli.graph.arrays import concatenate
from estcli.graph.expr import MAX_ELEMENTS, Expr, constant, fresh_variable
from estcli.graph.program import evaluate
from estcli.graph.structure import entry, substitute
from estcli.inference.gaussian.recognize import Jacobian
from estcli.inference.gaussian.snapshots import Snapshots, snapshots_in
from estcli.inference.optimize.centred import maximize_centred
from estcli.inference.optimize.maxima import Maxima, Point
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.starts import Starts
from estcli.inference.target import Target, Variable, prior_factor
from estcli.inference.transforms import Layout
from estcli.method import Method, joined
from estcli.numerics.precision import EPSILON

WORST_CONDITION = 1e4  # of the design. Its square times the rounding is the error of the amplitudes
MOST_SEARCHED_WHOLE = 200  # unknowns, for the interval of a function of the amplitudes

CONCENTRATED = Method(
    "amplitudes concentrated out", "Each snapshot has linear unknowns of its own, which one small solve fits for all."
)


def find_snapshots(target: Target) -> Snapshots | None:
    """Those that share a design of full rank."""
    for snapshots in snapshots_in(target):
        objective = Objective(snapshots.profile)
        points = objective.unknowns.split(Starts(objective).draw(16))
        if snapshots.is_shared(points) and snapshots.condition(points).min() < WORST_CONDITION:
            return snapshots
    return None


def maximize_concentrated(target: Target, snapshots: Snapshots) -> Maxima:
    objective = Objective(snapshots.profile)
    layout, own, others = Layout([x.symbol for x in target.unknowns]), snapshots.layout, objective.unknowns
    names = " and ".join(f"`{name}`" for name in snapshots.best)
    if layout.size**2 > MAX_ELEMENTS:
        raise NotConverged(
            f"With {names} there are {layout.size:,} unknown numbers, too many for their covariance."
            " Take fewer snapshots, or take the amplitudes as random and state the covariance of a snapshot."
        )
    found = maximize_centred(objective)
    point, condition = found.points[0], snapshots.condition(found.points[0])
    if not condition < WORST_CONDITION:
        raise NoAnswer(
            "not_attained",
            f"{target.subject} keeps rising as the terms in {names} merge or vanish, and their amplitudes grow without"
            " bound. The data don't resolve so many parts.",
        )
    best = concatenate(list(snapshots.best.values()))
    slopes = np.nan_to_num(Jacobian(best, others).at(point).T)
    rounding = 8 * EPSILON * condition**2 * np.abs(evaluate(best, point)[snapshots.places]).max(1)
    error = np.abs(slopes) @ others.pack(found.error)
    error[snapshots.places] += rounding[:, None]

    of_others = np.full((others.size, 0), np.nan) if found.covariance_root is None else found.covariance_root
    root, rows = np.zeros((layout.size, of_others.shape[1] + own.size)), layout.places(own.symbols)
    root[rows[snapshots.places][:, :, None], snapshots.places[:, None]] = snapshots.root(point)
    root[rows, own.size :] = slopes @ np.nan_to_num(of_others)
    root[layout.places(others.symbols), own.size :] = of_others
    if found.covariance_root is None:
        root[layout.places(others.symbols)] = np.nan

    def whole(tie: Point) -> Point:
        return layout.split(layout.pack({**tie, **own.split(evaluate(best, tie))}))

    return found._replace(
        points=[{name: x[()] for name, x in whole(tie).items()} for tie in found.points],
        error={**found.error, **own.split(error)},
        method=joined(", ", [found.method, CONCENTRATED]),
        covariance_root=root,
        extent=partial(_extent, replace(target, start=whole(point)), snapshots, found),
    )


def _extent(target: Target, snapshots: Snapshots, found: Maxima, quantities: Expr, depth: float) -> np.ndarray:
    """Given the others, an amplitude z sd from its best costs z^2 / 2. So one more unknown stands for them all."""
    size, profile = sum(x.symbol.size for x in target.unknowns), snapshots.profile
    entries = [entry(quantities, i) for i in range(quantities.size)]
    has_amplitude = np.array([not x.names.isdisjoint(snapshots.best) for x in entries])
    is_component, ends = np.arange(quantities.size) < size, np.full((quantities.size, 2), np.nan)

    def fill(is_chosen: np.ndarray, over: Target, maxima: Maxima | None, values: dict[str, Expr]) -> None:
        if not is_chosen.any():
            return
        try:
            extent = (maxima or maximize_centred(Objective(over))).extent
        except Failure:
            return
        assert extent is not None
        chosen = substitute(concatenate([entries[i] for i in np.flatnonzero(is_chosen)]), values)
        listed = [constant(np.zeros(x.shape)) if x.name in snapshots.best else x.symbol for x in over.unknowns]
        ends[is_chosen] = extent(concatenate([*listed, chosen]), depth)[-chosen.size :]

    fill(~has_amplitude & np.array([bool(x.names) for x in entries]), profile, found, {})
    for i in (i for i, x in enumerate(entries) if x.is_constant):
        ends[i] = entries[i].value
    z = Variable(fresh_variable(), make_family("normal", [constant(0), constant(1)], {}))
    with_z = Target((*profile.unknowns, z), (*profile.factors, prior_factor(z)), found.points[0])
    moved = {name: snapshots.best[name] + z.symbol * sd for name, sd in snapshots.sds.items()}
    fill(has_amplitude & is_component, with_z, None, moved)
    if size <= MOST_SEARCHED_WHOLE:
        fill(has_amplitude & ~is_component, target, None, {})
    return ends
