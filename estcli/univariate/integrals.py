"""The total, mean, variance and quantiles of exp(f), for each problem of a batch."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.breakpoints import breakpoints
from estcli.graph.analysis.signs import is_nonnegative
from estcli.graph.arithmetic import divide, power
from estcli.graph.expr import Expr, Operation, Singularity
from estcli.graph.rewrite.factored import sign_and_log_size
from estcli.numerics.precision import EPSILON, SLACK
from estcli.univariate.batch import Batch, Listing, by_length, groups_by_length, listing, make_density
from estcli.univariate.cdf import ListedCdf, PanelCdf
from estcli.univariate.panels import Totals
from estcli.univariate.quadrature import Moments
from estcli.univariate.span import Given, Span

TOLERANCE = 2e-11  # on the polynomial through a panel's nodes; its integral is far better
_QUANTILE_TOLERANCE = 1e-9
_MOST_SOLVED = 20_000  # quantiles of one problem; more are read from a fine table
_ACCEPTED = 1e-5  # the relative error of a result that is still reported, with that error
_ACCEPTED_OF_LOG = 1e-12  # and more for a huge logarithm, which is known only in relative terms


# The logarithm of a quotient's size shows no breakpoint at the denominator's zeros, so its sign carries them.
_with_pole = Operation(
    "with_pole", lambda sign, _: sign, lambda *_: (None, None), lambda sign, _: sign, breaks=lambda _, zero: (zero,)
)


class Integrals(NamedTuple):
    """With a factor, `log_total` is the log of the integral's absolute value. It is inf where that diverges.

    A mean that doesn't exist is NaN, and a variance that doesn't is inf.
    """

    log_total: np.ndarray
    sign: np.ndarray
    error: np.ndarray  # relative to the integral of the absolute value
    log_size: np.ndarray  # of the integral of the absolute value
    mean: np.ndarray
    mean_error: np.ndarray
    variance: np.ndarray
    is_converged: np.ndarray
    is_complete: np.ndarray  # every value was added, or interval bounds show that no mass that matters was missed
    underflows: np.ndarray  # it didn't converge because the formula is lost where there is mass


def log_terms(log_f: Expr, factor: Expr | None = None) -> list[Expr]:
    """The logarithm of the size of factor * exp(log_f), and with a factor, its sign."""
    if factor is None:
        return [log_f]
    sign, log_size = sign_and_log_size(factor)
    for zero, _, source in breakpoints([factor], factor.names, {Singularity.POLE}):
        is_denominator = source.op is divide or (source.op is power and not is_nonnegative(source.args[1]))
        if is_denominator and not zero.shape:
            sign = _with_pole(sign, zero)
    return [log_f + log_size, sign]


def integrate(
    log_f: Expr,
    span: Span,
    given: Given,
    moments: int = 0,
    factor: Expr | None = None,
    tolerance: float = TOLERANCE,
) -> Integrals:
    """The integral or sum of factor * exp(log_f), and the first `moments` of x under it."""
    return integrate_batch(make_density(log_terms(log_f, factor), span, given), moments, tolerance)


def integrate_batch(batch: Batch, moments: int, tolerance: float) -> Integrals:
    def solve(problems: Batch) -> Integrals:
        return by_length(problems, _sum_listing, lambda long: Integration(long, False, moments, tolerance).integrals)

    return batch.solve_each(solve)


def quantiles(log_f: Expr, span: Span, given: Given, p: np.ndarray) -> np.ndarray:
    """The least x with F(x) >= p, for a row of probabilities for each problem. NaN where there is no finite total."""
    batch = make_density([log_f], span, given)
    shares = p.reshape(batch.count, -1)
    found = np.full(shares.shape, np.nan)
    for numbers, group, is_listed in groups_by_length(batch):
        integration = Integration(group, is_listed, 0, _QUANTILE_TOLERANCE)
        (rows,) = np.isfinite(integration.integrals.log_total).nonzero()
        if not len(rows):
            continue
        cdf, wanted, owner = integration.cdf, shares[numbers[rows]], rows.repeat(shares.shape[1])
        if isinstance(cdf, PanelCdf) and group.count == 1 and wanted.size > _MOST_SOLVED and not group.is_discrete:
            found[numbers] = cdf.read_off(wanted)
        else:
            origin, offset = cdf.invert(owner, wanted.ravel())
            found[numbers[rows]] = group.position(owner, origin + offset).reshape(wanted.shape)
    return found.reshape(p.shape)


class Integration:
    """Of problems whose ranges are all short enough to list, or all not."""

    def __init__(self, batch: Batch, is_listed: bool, moments: int, tolerance: float) -> None:
        self.batch, self.is_listed = batch, is_listed
        if is_listed:
            self.integrals = _sum_listing(listing(batch))
        else:
            self._integrand = Moments(batch, moments, tolerance)
            self._quadrature = self._integrand.integrate()
            self.integrals = _summarize(self._integrand, self._quadrature.totals)

    @cached_property
    def cdf(self) -> ListedCdf | PanelCdf:
        if self.is_listed:
            return ListedCdf(listing(self.batch))
        return PanelCdf(self._integrand, self._quadrature.sums, self._quadrature.nodes)


def _sum_listing(listing: Listing) -> Integrals:
    value, *factor = listing.values()
    if not listing.batch.is_discrete:
        value = np.full(value.shape, -np.inf)
    top = value.max(1)
    shift = np.where(np.isfinite(top), top, 0)
    sizes = np.exp(value - shift[:, None])
    weights = np.where(factor[0] < 0, -sizes, sizes) if factor else sizes
    total, size = weights.sum(1), sizes.sum(1)
    positions = np.nan_to_num(listing.positions)
    centre = positions[np.arange(len(top)), value.argmax(1)]
    lever = positions - centre[:, None]
    lead = (weights * lever).sum(1) / total
    variance = (weights * (lever - lead[:, None]) ** 2).sum(1) / total
    error = SLACK * (1 + np.abs(shift))
    mean_error = error * np.sqrt(np.abs(variance)) + EPSILON * np.abs(centre + lead)
    log_total = np.where(top == np.inf, top, shift + np.log(np.abs(total)))
    yes = np.ones(len(top), bool)
    return Integrals(
        log_total, np.sign(total), error, shift + np.log(size), centre + lead, mean_error, variance, yes, yes, ~yes
    )


def _left_out(integrand: Moments, log_scale: np.ndarray) -> np.ndarray:
    """A bound on what no panel covers. A sliver at a jump counts, but one at an origin belongs to the remainders."""
    segment, edges, log_mass, is_point = integrand.left_out
    batch, owner = integrand.segments.batch, integrand.segments.owner[segment]
    is_empty = is_point & (batch.is_discrete | (edges == 0).any(0) | ~(log_mass < np.inf))
    mass = np.where(is_empty, 0, np.exp(log_mass - log_scale[:, owner]))
    return np.array([np.bincount(owner, row, batch.count) for row in mass])


def _summarize(integrand: Moments, totals: Totals) -> Integrals:
    batch, every = integrand.segments.batch, np.arange(integrand.segments.batch.count)
    log_scale, total, size, error = totals
    error = error + _left_out(integrand, log_scale) + SLACK / 2 * (1 + np.abs(log_scale[0])) * size
    accepted = _ACCEPTED + _ACCEPTED_OF_LOG * np.abs(log_scale[0])
    is_converged = integrand.is_finished & ~integrand.underflows
    is_converged &= ((error <= accepted * size) | integrand.diverges | (size == 0)).all(0)
    mean, mean_error, variance = np.full((3, batch.count), np.nan)
    if len(total) > 1:
        step = 1.0 if batch.lattice is None else batch.lattice[:, 1]
        unit = np.exp(log_scale - log_scale[0]) / total[0]
        lead = np.where(integrand.diverges[1], np.nan, total[1] * unit[1])
        mean = batch.position(every, integrand.centre + lead)
        spread = (error[1] + error[0] * size[1] / size[0]) * np.abs(unit[1])
        mean_error = step * spread + EPSILON * np.abs(mean)
        if len(total) > 2:
            variance = np.where(integrand.diverges[2], np.inf, step**2 * np.maximum(total[2] * unit[2] - lead**2, 0))
    log_total, log_size = np.where(integrand.diverges[0], np.inf, log_scale[0] + np.log(np.abs([total[0], size[0]])))
    relative = np.where(size[0] > 0, error[0] / size[0], 0)
    sign = np.where(integrand.diverges[0], np.nan if len(batch.formula.outputs) > 1 else 1, np.sign(total[0]))
    flags = is_converged | integrand.diverges[0], integrand.is_proved, integrand.underflows & ~integrand.diverges[0]
    return Integrals(log_total, sign, relative, log_size, mean, mean_error, variance, *flags)
