"""The global maximum of each problem of a batch."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Expr
from estcli.numerics.precision import EPSILON
from estcli.univariate.forms.curve import Curve, make_density
from estcli.univariate.sampling.cells import take
from estcli.univariate.sampling.ends import rises_for_ever
from estcli.univariate.sampling.listed import Listing, by_length
from estcli.univariate.sampling.scan import scan
from estcli.univariate.search.branching import branch_and_bound
from estcli.univariate.search.maximizers import Maximizers, find_maximizers, lattice_ties
from estcli.univariate.span import Given, Span


class Outcome(IntEnum):
    FOUND = 0
    POLE = 1  # f grows without bound at a finite place
    IMPOSSIBLE = 2  # f is -inf or undefined everywhere
    UNBOUNDED = 3  # f grows without bound toward infinity
    NOT_ATTAINED = 4  # f approaches its supremum only at infinity
    NOT_IDENTIFIED = 5  # f is at its maximum on an unbounded interval
    NOT_CONVERGED = 6
    UNDERFLOWS = 7  # f is highest where its formula rounds to 0


class Peaks(NamedTuple):
    """The first of any ties, or the middle of a plateau. `log_value` is the supremum, whatever the outcome."""

    position: np.ndarray
    log_value: np.ndarray
    outcome: np.ndarray


def find_peaks(log_f: Expr, span: Span, given: Given) -> Peaks:
    return make_density([log_f], span, given).solve_each(lambda curve: by_length(curve, _of_listing, _of_search))


def listed_ties(listing: Listing) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's highest value, and which of its points have it, up to rounding."""
    curve, values = listing.curve, listing.values()[0]
    every, best = np.arange(curve.count), values.argmax(1)
    top = values[every, best]
    size = np.where(np.isfinite(top), np.maximum(np.abs(top), 1), 0)
    is_tied = values >= (top - 1e-6 * size)[:, None]
    close = ((is_tied.sum(1) > 1) & (size > 0)).nonzero()[0]
    if len(close):
        (noise,) = curve.at(curve.form.noise, close, listing.points[close, best[close]], np.zeros(len(close)))
        tolerance = 4 * EPSILON * size[close] + np.where(noise < np.inf, 4 * noise, 1e-12 * size[close])
        is_tied[close] &= values[close] >= (top[close] - tolerance)[:, None]
    return top, is_tied


def _of_listing(listing: Listing) -> Peaks:
    top, is_tied = listed_ties(listing)
    outcome = np.select([top == -np.inf, top == np.inf], [Outcome.IMPOSSIBLE, Outcome.POLE], Outcome.FOUND)
    return Peaks(listing.positions[np.arange(len(top)), is_tied.argmax(1)], top, outcome)


def outcomes(maximizers: Maximizers) -> np.ndarray:
    is_plateau = maximizers.plateau[0] == maximizers.plateau[0]
    endless = np.where(is_plateau, Outcome.NOT_IDENTIFIED, Outcome.NOT_ATTAINED)
    return np.where(maximizers.is_endless, endless, Outcome.FOUND)


def _of_search(curve: Curve) -> Peaks:
    rays, _, cells, tips = scan(curve)
    position, outcome = np.full(curve.count, np.nan), np.full(curve.count, Outcome.IMPOSSIBLE)
    rising = take(tips, rises_for_ever(rays, tips))
    is_bounded = np.ones(curve.count, bool)
    is_bounded[rays.owner[rising.ray]] = False
    searched = branch_and_bound(rays, take(cells, is_bounded[rays.owner[cells.ray]]))
    maximizers = find_maximizers(rays, searched)
    places = rays.origin[maximizers.ray] + maximizers.offset
    if curve.is_discrete:
        places = lattice_ties(rays, maximizers)[0]
    else:
        places = np.where(np.isnan(maximizers.plateau[0]), places, maximizers.plateau.mean(0))

    # Later entries overwrite earlier ones: an attained maximum beats a limit, and the first of several wins.
    kinds = outcomes(maximizers)
    order = np.lexsort((-np.arange(len(kinds)), kinds == Outcome.NOT_IDENTIFIED, kinds != Outcome.NOT_ATTAINED))
    position[maximizers.owner[order]], outcome[maximizers.owner[order]] = places[order], kinds[order]
    outcome[~searched.is_finished] = Outcome.NOT_CONVERGED
    for is_outer, kind in ((False, Outcome.POLE), (True, Outcome.UNBOUNDED)):
        ray = rising.ray[rising.is_outer == is_outer][::-1]
        position[rays.owner[ray]], outcome[rays.owner[ray]] = rays.length[ray] if is_outer else rays.origin[ray], kind
    return Peaks(curve.position(np.arange(curve.count), position), np.where(is_bounded, searched.top, np.inf), outcome)
