"""Log densities that differ only in their numbers, solved as one batch with the full search and its proof.

Only a plain answer is given, as a value and its error: one smooth peak, or a finite mean, proved by interval bounds.
Anything else is NaN, and is left to `find_maximum` and `Mass`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from estcli.graph.expr import Expr
from estcli.graph.structure import rewrite
from estcli.univariate.forms.curve import Curve
from estcli.univariate.forms.form import Form
from estcli.univariate.integrals import TOLERANCE, summarize
from estcli.univariate.quadrature.refinement import refine
from estcli.univariate.quadrature.survey import survey
from estcli.univariate.sampling.ends import rises_for_ever
from estcli.univariate.sampling.scan import scan
from estcli.univariate.search.branching import branch_and_bound
from estcli.univariate.search.maximizers import find_maximizers

_SIDES = np.array([[-1], [1]])
_MOST_STACKED = 32  # each may spend a whole proof's memory, and more are hardly faster
_COSTLIEST = 2000  # beyond this, the arithmetic outweighs the calls that a batch saves
_NOISIEST = 1e-9  # a log density's rounding; more may hide a pole or a tie


def solve_alike(curves: Sequence[Curve], solve: Callable[[Curve], np.ndarray]) -> np.ndarray:
    """A row (value, error) for each curve of one problem."""
    groups: dict[Form, list[int]] = {}
    for i, curve in enumerate(curves):
        if not curve.is_discrete and curve.form.has_bounds and curve.form.cost < _COSTLIEST:
            groups.setdefault(curve.form, []).append(i)
    found = np.full((len(curves), 2), np.nan)
    for group in (group for group in groups.values() if len(group) > 1):
        for rows in np.array_split(group, -(-len(group) // _MOST_STACKED)):
            found[rows] = solve(_stacked([curves[i] for i in rows]))
    return found


def _stacked(curves: list[Curve]) -> Curve:
    first = curves[0]
    return replace(
        first,
        form=_with_batch_axes(first.form),
        shared={},
        own={name: np.stack([curve.shared[name] for curve in curves]) for name in first.shared},
        low=np.concatenate([curve.low for curve in curves]),
        high=np.concatenate([curve.high for curve in curves]),
    )


@lru_cache(maxsize=64)
def _with_batch_axes(form: Form) -> Form:
    """Parameters that were constants have no room for a batch axis. Applying each operation again makes it."""

    def padded(node: Expr) -> Expr:
        return node.op(*node.args) if node.op and node.op.partials else node

    return Form(rewrite(form.outputs, padded))


def plain_modes(curve: Curve) -> np.ndarray:
    rays, _, cells, tips = scan(curve)
    found = np.full((curve.count, 2), np.nan)
    if rises_for_ever(rays, tips).any():
        return found
    searched = branch_and_bound(rays, cells)
    maximizers = find_maximizers(rays, searched)
    is_plain = searched.is_proved & searched.is_finished & (searched.tolerance < _NOISIEST)
    is_plain &= np.bincount(maximizers.owner, minlength=curve.count) == 1
    is_plain[rays.owner[searched.cells.ray[(searched.cells.value == np.inf).any(0)]]] = False
    is_peak = is_plain[maximizers.owner] & ~maximizers.is_endless & np.isnan(maximizers.plateau[0])
    place = rays.origin[maximizers.ray] + maximizers.offset
    # A batch samples its peaks coarsely. The error is far less, if f certainly rises and falls within that.
    coarse = np.abs(maximizers.flanks - place).max(0)
    error = coarse
    for share in (1e-5, 1e-11):
        fine = np.maximum(coarse * share, 4 * np.spacing(np.abs(place)))
        (slope,) = rays.at(curve.form.slopes, maximizers.ray, maximizers.offset + _SIDES * fine)
        error = np.where((-_SIDES * slope > maximizers.noise).all(0), fine, error)
    error = error + np.spacing(np.abs(place))
    found[maximizers.owner[is_peak]] = np.column_stack([place, error])[is_peak]
    return found


def plain_means(curve: Curve) -> np.ndarray:
    surveyed = survey(curve, 2, TOLERANCE)
    found = summarize(surveyed, refine(surveyed, TOLERANCE)[1])
    is_plain = surveyed.is_proved & found.is_converged & np.isfinite(found.log_total + found.mean)
    return np.where(is_plain[:, None], np.column_stack([found.mean, found.mean_error]), np.nan)
