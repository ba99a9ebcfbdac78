"""What `mmse` and `lmmse` ask of a chain itself: its filter, and its best linear estimates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Inapplicable
from estcli.graph.expr import Expr
from estcli.graph.structure import degree
from estcli.inference.chains import chain_in
from estcli.inference.chains.posterior import ChainMeasure
from estcli.inference.integrate.measure import Measure
from estcli.inference.transforms import Layout
from estcli.method import Method, joined
from estcli.model.model import Model, Observed
from estcli.options import Options
from estcli.results import Covariance, Estimate, LmmseResult

if TYPE_CHECKING:
    from estcli.model.build import Problem

BY_MOMENTS = Method("on the moments", "A linear estimate needs only each step's mean and variance.")


def filtered_posterior(problem: Problem, model: Model, options: Options, quantities: Sequence[Expr]) -> Measure:
    chain, place = chain_in(model.log_joint(), is_filtered=True), problem.spec.keys["filtered"].location
    if chain is None:
        raise Inapplicable(
            "`filtered` needs a linear normal chain or a finite one. Without it, `mmse` estimates each step from all"
            " the readings.",
            place,
        )
    if chain.others:
        raise Inapplicable(
            f"`filtered` needs a chain whose parameters are known, and `{chain.others[0].name}` is not. Estimate it"
            " first, with the chain under `latent`, and fix it under `let`.",
            place,
        )
    return ChainMeasure(chain, quantities, options)


def linear_estimates(
    problem: Problem, model: Model, unknowns: Sequence[Expr], derived: Mapping[str, Expr]
) -> LmmseResult:
    """Kalman's recursions on the means and variances. With no observation, they still give each MSE."""
    is_seen, names = model.observation is not None, {y.name for y in model.observed}
    blank = {y.name: Observed(np.zeros(y.shape)) for y in model.observed}
    target = (model if is_seen else replace(model, observation=blank)).log_joint()
    chain = chain_in(target, is_filtered=problem.spec.filtered, by_moments=True)
    uses_readings = any(
        y.distribution.names & names or getattr(y.distribution, "uses_itself", 0) for y in model.observed
    )
    if chain is None or chain.others or uses_readings:
        raise Inapplicable(
            "With a sequence, lmmse needs a linear chain: each mean linear in the unknowns of a few neighbouring steps,"
            " and each variance free of them. Use `map` or `mmse`.",
            model.location,
        )
    posterior, notes = ChainMeasure(chain), []
    estimates: dict[str, Estimate | None] = {}
    for name, quantity in {**{x.name: x for x in unknowns}, **derived}.items():
        estimates[name] = None
        if degree(quantity, chain.window.names) > 1 or not posterior.has_closed_form(quantity):
            notes.append(f"`{name}` has no estimate: it must be linear, in a few steps or with a few entries.")
            continue
        mean, error, sd, _ = posterior.expect(quantity)
        estimates[name] = Estimate(mean if is_seen else None, error, mse=np.square(sd) + np.zeros(quantity.shape))
    plain = [x for x in unknowns if x.shape[:1] != (model.steps,)]
    covariance = Covariance(Layout(plain).labels, posterior.covariance(plain).value) if plain else None
    return LmmseResult(estimates, joined(" ", [chain.method, BY_MOMENTS]), notes, covariance)
