"""What each estimator says of the variables under `predict`, and of the derived quantities that use them.

`mmse` and `lmmse` take each as one more unknown, in a model of its own, so that the other estimates share neither its
cost nor its fate. `map` and `ml` take its mean given the unknowns, as one more derived quantity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from estcli.errors import Failure, NotConverged
from estcli.graph.analysis.entrywise import is_elementwise, rebuilt
from estcli.graph.arithmetic import exp
from estcli.graph.arrays import broadcast, stack
from estcli.graph.expr import Expr, constant
from estcli.graph.program import evaluate
from estcli.graph.structure import degree, substitute
from estcli.inference.integrate.collapsed import conditional_chance
from estcli.inference.integrate.measure import Measure
from estcli.inference.normalize import normalize_on_circles
from estcli.inference.optimize import Point
from estcli.inference.target import Variable
from estcli.model.legality import REAL_MASS, is_always_legal
from estcli.model.model import Model
from estcli.options import Options
from estcli.results import Estimate

if TYPE_CHECKING:
    from estcli.model.predictions import Predictions


def estimated_apart(
    predictions: Predictions, model: Model, estimate: Callable[[str, Model], Estimate | None], notes: list[str]
) -> dict[str, Estimate | None]:
    """`estimate` is given a name, and a model with that derived quantity alone, and its variables as unknowns."""
    found = dict[str, Estimate | None]()
    for name, quantity in predictions.quantities.items():
        plain = model.complete.given({})  # a joint density has no place for more variables
        unknowns, derived = plain.unknowns + predictions.behind(name), {name: quantity}
        try:
            found[name] = estimate(name, replace(plain, unknowns=unknowns, derived=derived, events=predictions.events))
        except Failure as failure:
            found[name] = None
            notes.append(f"`{name}` has no estimate. {failure.message}")
    return found


def illegal_share(predicted: Sequence[Variable], model: Model, without: Measure, with_them: Measure) -> float:
    """The posterior probability that their parameters are illegal, which is what they take from the total."""
    if not all(is_always_legal(x, model.unknowns) for x in predicted):
        with suppress(NotConverged):
            whole, legal = without.log_total(), with_them.log_total()
            if whole.value - legal.value > REAL_MASS + 2 * (whole.error + legal.error):
                return float(-np.expm1(legal.value - whole.value))
    return 0.0


class PluggedIn:
    """The predictions of `map` and `ml`. `model` has their means among its derived quantities, where it can."""

    def __init__(self, predictions: Predictions, model: Model) -> None:
        self.predictions, self.variables = predictions, {x.name: x for x in predictions.variables}
        self.means = {name: self._mean(name) for name in predictions.quantities}
        latent = {x.name for x in model.latent}
        self.plain = {
            name: mean
            for name, mean in self.means.items()
            if mean is not None and not self._labels(name) and mean.names.isdisjoint(latent)
        }
        self.model = replace(model, derived={**model.derived, **self.plain})

    def _labels(self, name: str) -> dict[float, str]:
        return dict(self.variables[name].labels or {}) if name in self.variables else {}

    def _mean(self, name: str) -> Expr | None:
        """By iterated expectation, from the last variable to the first. Of labels: [label, *shape] probabilities."""
        mean, behind = self.predictions.quantities[name], self.predictions.behind(name)
        if labels := self._labels(name):
            law = self.variables[name].distribution
            mean = stack([broadcast(exp(law.log_density(constant(value))), mean.shape) for value in labels])
        for x in reversed(behind):
            if (given_parents := _averaged(mean, x)) is None:
                return None
            mean = given_parents
        return mean

    def completed(self, fields: dict[str, Any], point: Point, options: Options) -> dict[str, Any]:
        """A result's fields, with what the derived quantities couldn't give, and a note on what they mean."""
        estimates = {name: x for name, x in fields["estimates"].items() if name not in self.means}
        notes = list(fields["notes"])
        for name, mean in self.means.items():
            estimates[name] = None
            if mean is None:
                notes.append(f"The mean of `{name}` has no formula in the unknowns. `mmse` estimates it.")
            elif not all(_is_legal(x, point) for x in self.predictions.behind(name)):
                notes.append(f"`{name}` has no estimate: its parameters are illegal at the fit.")
            elif name in self.plain:
                estimates[name] = fields["estimates"][name]
            else:
                try:
                    estimates[name] = self._at(name, point, options)
                except Failure as failure:
                    notes.append(f"`{name}` has no estimate. {failure.message}")
        return fields | {"estimates": estimates, "notes": [*notes, *self._meanings(estimates)]}

    def _at(self, name: str, point: Point, options: Options) -> Estimate:
        """Any latent variables are averaged over, given the data."""
        mean = self.means[name]
        assert mean is not None
        mean = substitute(mean, point)
        if mean.is_constant:
            value, error = np.asarray(mean.value), None
        else:
            given = replace(self.model.complete.given(point), start={})
            value, error = normalize_on_circles(given.log_joint(), options, [mean]).expect(mean)[:2]
        if not (labels := self._labels(name)):
            return Estimate(value, error)
        tables = [dict(zip(labels.values(), row, strict=True)) for row in np.reshape(value, (len(labels), -1)).T]
        return Estimate(probabilities=tables if self.variables[name].shape else tables[0])

    def _meanings(self, estimates: dict[str, Estimate | None]) -> Iterator[str]:
        found = {name: x for name in self.means if (x := estimates[name]) and x.value is not None}
        if names := ", ".join(f"`{name}`" for name in found if name in self.plain):
            has_interval = any(x.interval is not None for x in found.values())
            spread = ", and the interval is the mean's" * has_interval
            yield f"The prediction of {names} is the mean at the fit{spread}. For a new value's own spread, use `mmse`."
        if names := ", ".join(f"`{name}`" for name in found if name not in self.plain):
            yield f"The prediction of {names} is the mean given the data and the fit. For its spread, use `mmse`."


def _averaged(quantity: Expr, x: Variable) -> Expr | None:
    """E[quantity] over x, given its parents."""
    law = x.distribution
    if degree(quantity, [x.name]) <= 1:
        return substitute(quantity, {x.name: broadcast(law.mean(), x.shape)})
    if (chance := conditional_chance(quantity, x)) is not None:
        return chance
    if law.event_shape or (x.shape and not is_elementwise(quantity, x.symbol)):
        return None
    return broadcast(law.expectation(lambda value: rebuilt(quantity, x.symbol, value, {})), quantity.shape)


def _is_legal(x: Variable, point: Point) -> bool:
    margins = [margin for margin in x.distribution.margins() if margin.names <= point.keys()]
    return all((evaluate(margin, point) >= -REAL_MASS).all() for margin in margins)
