"""The linear estimator of some quantities, from a model or from given moments."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estcli.errors import Inapplicable, NoAnswer, NotConverged
from estcli.graph.derivatives import EPSILON
from estcli.graph.expr import Expr
from estcli.inference.space import Layout
from estcli.method import Method, joined
from estcli.model.joint import JointModel
from estcli.model.legality import illegal_variable
from estcli.model.model import Model, Observed
from estcli.model.problem import Moments
from estcli.options import Options
from estcli.solvers.lmmse.expansion import (
    Expansion,
    NoVariance,
    aligned,
    check_loadings,
    covariance_root,
    expand,
    features,
)
from estcli.solvers.lmmse.propagation import Propagation, RelativeErrors
from estcli.solvers.lmmse.readings import Reading
from estcli.solvers.lmmse.regression import Fit, Rows, regress

MAX_DRAWN = 500  # values in one draw of the whole model
MAX_GAINS = 10_000_000  # past this many, the repeats that `counts` stands for share one listed gain
EXACT = Method("exact moments", "The model is affine or polynomial, so its moments follow from those of its parts.")
GIVEN = Method("given moments", "The spec gives the means and covariances.")
INTEGRATED = Method("moments by", "Some mean or variance is no low polynomial, so it is averaged over the prior.")


class Estimator(NamedTuple):
    """gain @ y + offset, with a row for each entry of each quantity. With no observation, `value` is that at E[Y]."""

    value: np.ndarray
    error: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    error_root: np.ndarray  # R, with R R' the covariance of its error
    observed: Mapping[str, int]  # how many columns of the gain each observed variable has
    method: Method
    notes: Sequence[str]
    is_sampled: bool  # whether any of its moments are


def from_model(model: Model, quantities: Sequence[Expr], options: Options) -> Estimator:
    _check_applies(model)
    if isinstance(model, JointModel) and not any(map(features, quantities)) and (exact := model.exact_moments()):
        return from_moments(exact, quantities)._replace(method=EXACT)
    try:
        moments, parts = _propagated(model, quantities, options)
    except NoVariance as lack:
        subject = f"`{lack.quantity.name}`" if lack.quantity.name else "The quantity"
        raise NoAnswer(
            "no_variance",
            f"{subject} has no finite variance under this model, so there is no linear estimator. `map` and `mmse`"
            " don't need one. Lighter tails or a narrower prior may give it one.",
        ) from None
    seen = model.observation or {}
    readings = {name: Reading(*own, moments.errors.noise, seen.get(name)) for name, own in parts.items()}
    method = joined(" ", [INTEGRATED, joined(" and ", moments.methods)]) if moments.methods else EXACT
    return _estimator([moments.expand(x) for x in quantities], readings, method, moments.errors)


def _propagated(
    model: Model, quantities: Sequence[Expr], options: Options, *, draws_data: bool = False
) -> tuple[Propagation, dict[str, tuple[Expansion, np.ndarray]]]:
    """With each observed variable's signal and noise. Where those can't be integrated, a few data are drawn too."""
    try:
        moments = Propagation(model, quantities, options, draws_data=draws_data)
        return moments, {y.name: moments.signal_and_noise(y) for y in model.observed}
    except NotConverged:
        has_counts = any(seen.counts is not None for seen in (model.observation or {}).values())
        is_few = sum(x.symbol.size for x in model.unknowns + model.observed) <= MAX_DRAWN
        if draws_data or has_counts or not is_few or isinstance(model, JointModel):
            raise
    return _propagated(model, quantities, options, draws_data=True)


def from_moments(moments: Moments, quantities: Sequence[Expr]) -> Estimator:
    """The quantities are affine."""
    layout, root = Layout(moments.unknowns + moments.observed), covariance_root(moments.cov)
    root = root[root.any(axis=1)]
    means, loadings, terms = layout.split(moments.mean), layout.split(root), np.arange(len(root))
    known = {name: Expansion(mean, EPSILON * np.abs(mean), terms, loadings[name]) for name, mean in means.items()}
    seen = {name: Observed(values) for name, values in (moments.observation or {}).items()}
    readings = {y.name: Reading(known[y.name], np.zeros((1, 1)), 0.0, seen.get(y.name)) for y in moments.observed}
    targets = [expand(x, lambda leaf: known[leaf.name]) for x in quantities]
    return _estimator(targets, readings, GIVEN, RelativeErrors(16 * EPSILON * len(moments.cov)))


def _check_applies(model: Model) -> None:
    for x in model.unknowns:
        if not x.distribution.is_proper:
            message = f"lmmse needs the mean and variance of `{x.name}`, and an improper prior has none."
            raise Inapplicable(f"{message} Give it a proper prior, or use `ml` or `mmse`.", x.location)
    for y in model.observed:
        if y.labels:
            raise Inapplicable(
                f"lmmse is linear in the observation, and `{y.name}` is a label, not a number.", y.location
            )
        if model.observation and model.observation[y.name].is_censored:
            raise Inapplicable(f"lmmse needs the values of `{y.name}`, and some are censored.", y.location)
    if not model.prior_is_whole() and (illegal := illegal_variable(model)):
        raise Inapplicable(
            f"The prior has real mass where a parameter of `{illegal.name}` is illegal, so the moments that lmmse"
            " needs are undefined. Keep the prior to legal values, with `support`.",
            illegal.location,
        )


def _estimator(
    targets: list[Expansion], readings: dict[str, Reading], method: Method, relative: RelativeErrors
) -> Estimator:
    ys = list(readings.values())
    terms, loadings = aligned([*targets, *(y.signal for y in ys)])
    flat = [part.reshape(len(terms), math.prod(part.shape[1:])) for part in loadings]
    b, signals = np.hstack(flat[: len(targets)]).T, flat[len(targets) :]
    check_loadings(len(b), (sum(y.size for y in ys),))
    doubt = min(relative.integrated + relative.noise, 1e-6)
    fit = regress(b, Rows(*map(np.concatenate, zip(*map(Reading.rows, ys, signals), strict=True))), doubt)
    gains = list(map(Reading.gain, ys, np.split(fit.gain, np.cumsum([y.size for y in ys])[:-1], axis=1)))

    mean = np.concatenate([x.mean.ravel() for x in targets])
    error = np.concatenate([x.error.ravel() for x in targets]) + fit.rounding
    value, offset, reach = mean, mean, np.linalg.norm(b, axis=1)
    for y, gain, signal in zip(ys, gains, signals, strict=True):
        value, offset = value + gain @ (y.seen - y.mean), offset - gain @ y.mean
        error += np.abs(gain) @ y.error + EPSILON * np.abs(value)
        reach += np.abs(gain) @ np.linalg.norm(signal, axis=0)
    # A change dC in the covariances moves the estimate by [1, -gain] dC [0, Cov(Y)^-1 (y - E[Y])].
    error += relative.integrated * reach * (1 + fit.surprise + fit.tension)
    moved = relative.sampled * (1 + fit.surprise) + relative.noise * (1 + fit.surprise + fit.misfit)
    error += moved * np.linalg.norm(fit.error_root, axis=1)

    listed, notes = _listed_gains(ys, gains, fit)
    widths = {name: gain.shape[1] for name, gain in zip(readings, listed, strict=True)}
    return Estimator(
        value, error, np.hstack(listed), offset, fit.error_root, widths, method, notes, relative.sampled > 0
    )


def _listed_gains(ys: list[Reading], gains: list[np.ndarray], fit: Fit) -> tuple[list[np.ndarray], list[str]]:
    notes = []
    if fit.rank < sum(y.size for y in ys):
        notes.append("Cov(Y) is singular, so many gains give this estimator. This is the one of least norm.")
    repeated = len(fit.gain) * sum(y.counts.sum() * y.width for y in ys if y.counts is not None) <= MAX_GAINS
    if not repeated:
        notes.append("Each listed value has one gain, which applies to every one of its repeats.")
    return [y.gain_of_each_repeat(gain, repeated=repeated) for y, gain in zip(ys, gains, strict=True)], notes
