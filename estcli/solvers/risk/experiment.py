"""The experiment that a spec asks for: the law of a fresh sample, and the true values that are estimated from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from estcli.errors import Inapplicable, Invalid
from estcli.graph.expr import Expr, variable
from estcli.graph.structure import substitute
from estcli.inference.circular import circles_of
from estcli.inference.montecarlo.draws import Values, draw_variables
from estcli.inference.montecarlo.importance import Parts
from estcli.model import problem as asked
from estcli.model.legality import illegal_variable
from estcli.model.model import Model

PILOT_DRAWS = 48  # data sets, on which each estimator is tried before the work starts


class Experiment:
    """`variables` are all that is drawn, and `truth` has each quantity in terms of them."""

    def __init__(self, model: Model, risk: asked.Risk) -> None:
        self.model, self.at, self.formulas = _of_new_data(model, risk), risk.at, risk.estimators
        self.quantities = _quantities(self.model, risk.estimators or {})
        self.circles = circles_of([x for x in self.model.unknowns if x.name in self.quantities])
        self.truth = {name: substitute(x, risk.at or {}) for name, x in self.quantities.items()}
        drawn = self.model.given(risk.at) if risk.at else self.model
        self.variables = drawn.variables
        self.pilot = draw_variables(self.variables, np.random.default_rng(0), PILOT_DRAWS)
        if illegal := [y.name for y in drawn.observed if np.isnan(self.pilot[y.name]).any()]:
            raise Invalid(f"At these true values a parameter of `{illegal[0]}` is illegal.", risk.location)

    def error(self, name: str, estimate: Expr) -> Expr:
        """The estimate less the truth: on a circle, by the shorter way round."""
        difference = estimate - self.truth[name]
        return self.circles[name].arc(difference) if name in self.circles else difference

    def proposals(self, errors: Sequence[Values]) -> list[Parts]:
        """Data on which estimators err most look like those of another true value. From each one's pilot errors."""
        if self.at is None or self.model.latent:
            return []
        from estcli.inference.montecarlo.neighbours import neighbouring_laws

        unknowns = [x for x in self.model.unknowns if not x.labels]
        guides = [each for each in errors if all(x.name in each for x in unknowns)]
        guide = min(guides, key=lambda each: np.abs(each[unknowns[0].name]).mean(), default={}) if unknowns else {}
        return neighbouring_laws(self.model.unknowns, self.model.observed, self.at, guide)


def _of_new_data(model: Model, risk: asked.Risk) -> Model:
    """The model of a fresh sample. Of the observation, only its size matters."""
    if risk.at is None:
        _require_proper_prior(model)
    for u in model.latent:
        if not u.distribution.is_proper:
            raise Inapplicable(
                f"`{u.name}` is latent and flat, so no data can be drawn. Move it to `prior`.", u.location
            )
    users = [z.distribution.names for z in model.observed]
    users += [x.names for own in (risk.estimators or {}).values() for x in (own or {}).values()]
    observed = list(model.observed)
    for i, y in enumerate(observed):
        seen = (model.observation or {}).get(y.name)
        if seen and seen.is_censored:
            raise Inapplicable(
                f"`{y.name}` is censored, and the spec doesn't say how a new sample would be.", y.location
            )
        if seen and seen.counts is not None:
            if y.distribution.shape != y.distribution.event_shape or any(y.name in names for names in users):
                raise Inapplicable(f"For `risk`, give the `size` of `{y.name}` in place of `counts`.", y.location)
            observed[i] = replace(y, symbol=variable(y.name, (int(seen.counts.sum()), *y.distribution.event_shape)))
    return replace(model, observed=tuple(observed), observation=None)


def _require_proper_prior(model: Model) -> None:
    advice = f"or give a true value, as in `risk: {{at: {{{model.unknowns[0].name}: 1}}}}`."
    for x in model.unknowns:
        if not x.distribution.is_proper:
            raise Inapplicable(
                f"An improper prior can't be averaged over. Give `{x.name}` a proper one, {advice}", x.location
            )
    if not model.prior_is_whole() and (illegal := illegal_variable(model.variables)):
        message = f"The prior has real mass where a parameter of `{illegal.name}` is illegal. Narrow it, {advice}"
        raise Inapplicable(message, illegal.location)


def _quantities(model: Model, formulas: Mapping[str, Mapping[str, Expr] | None]) -> dict[str, Expr]:
    """The unknowns that are numbers, and the derived quantities that some formula estimates."""
    named = {name for own in formulas.values() for name in own or ()}
    quantities = {x.name: x.symbol for x in model.unknowns if not x.labels}
    quantities |= {name: x for name, x in model.derived.items() if name in named}
    if not quantities or named - quantities.keys():
        x = next(x for x in model.unknowns if x.labels)
        raise Inapplicable(
            f"`{x.name}` is a label, which has no squared error. `lrt` gives its error rates.", x.location
        )
    for name, quantity in quantities.items():
        if not quantity.names.isdisjoint(y.name for y in model.observed):
            raise Inapplicable(f"`{name}` uses the data, so it has no true value to estimate.", model.location)
    return quantities
