"""The true values and the estimators that a spec lists under `risk`."""

from __future__ import annotations

from estcli.errors import Invalid
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Expr, describe_shape, reshape
from estcli.graph.pairs import Complex, promoted
from estcli.model.assembly import Assembler
from estcli.model.model import Model
from estcli.model.observations import fits
from estcli.model.problem import Risk
from estcli.model.scope import Scope
from estcli.spec import syntax
from estcli.spec.suggestions import listed, quote, suggest


def compile_risk(assembler: Assembler, scope: Scope, model: Model) -> Risk:
    risk = assembler.spec.risk
    if risk is None:
        return Risk(location=assembler.place("prior"))
    at = assembler.values_of_unknowns(scope, risk.at, "at")
    if at and (missing := [x.name for x in model.unknowns if x.name not in at]):
        raise Invalid(f"`at` gives no true value for {listed(missing)}.", risk.location)
    estimators = {
        name: {x: _estimate(formula, scope, model) for x, formula in entry.value.items()} if entry.value else None
        for name, entry in risk.estimators.items()
    }
    return Risk(at or None, estimators or None, risk.location)


def _estimate(entry: syntax.Entry[syntax.Formula], scope: Scope, model: Model) -> Expr:
    reported, observed = model.reported, [y.name for y in model.observed]
    if entry.name not in reported:
        raise Invalid(f"{quote(entry.name)} is no unknown.{suggest(entry.name, reported)}", entry.location)
    quantity = scope.resolve(entry.name, entry.location)
    estimate = scope.any_numbers(entry.value) if isinstance(quantity, Complex) else scope.numbers(entry.value)
    shape = quantity.shape
    if unseen := sorted(estimate.names.difference(observed)):
        raise Invalid(f"An estimator can use {listed(observed)}, but not {listed(unseen)}.", entry.value.location)
    if not fits(estimate.shape, shape):
        message = f"`{entry.name}` is {describe_shape(shape)}, but this is {describe_shape(estimate.shape)}."
        raise Invalid(message, entry.value.location)
    if isinstance(quantity, Complex):
        return reshape(broadcast(promoted(estimate).pairs, (*shape, 2)), reported[entry.name].shape)
    return broadcast(estimate, shape)
