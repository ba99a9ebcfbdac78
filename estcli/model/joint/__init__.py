"""A `joint` section as an ordinary model: by the chain rule, each variable has a law given those before it.

`density` and `table` give those laws for the two forms, and `total` checks both.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, fields, replace
from functools import cached_property

from estcli.distributions.base import Distribution
from estcli.graph.expr import Expr, Operand
from estcli.inference.target import Factor, Target
from estcli.model.formulas import Formulas
from estcli.model.joint.density import JointDensity
from estcli.model.joint.table import conditional_of_table
from estcli.model.model import Model
from estcli.model.problem import Moments
from estcli.record import record
from estcli.spec import syntax


def joint_law(scope: Formulas, joint: syntax.JointDensity | syntax.JointTable, name: str) -> Distribution:
    names = _names(joint)
    place = names.index(name)
    earlier = [scope.resolve(other, joint.location) for other in names[:place]]
    if isinstance(joint, syntax.JointTable):
        return conditional_of_table(scope, joint, earlier)
    return _density(scope, joint).conditional(earlier)


@record
class JointModel(Model):
    """A model that keeps the density as written, which is cheaper than its conditionals and can be bounded."""

    density: JointDensity = field(kw_only=True)

    @cached_property
    def log_density(self) -> Expr:
        return self.density.log_density([x.symbol for x in (*self.unknowns, *self.observed)])

    def prior_is_whole(self) -> bool:
        return True

    def before_observing(self) -> JointModel:
        """Every variable as an unknown, with the joint density as their prior."""
        return replace(self, unknowns=self.unknowns + self.observed, observed=(), observation={})

    def log_prior(self) -> Target:
        return super().log_prior() if self.observed else self.log_joint()

    def exact_moments(self) -> Moments | None:
        """Those of a polynomial density."""
        if (found := self.density.moments()) is None:
            return None
        unknowns, observed = (tuple(x.symbol for x in own) for own in (self.unknowns, self.observed))
        seen = {name: own.values for name, own in (self.observation or {}).items()} or None
        return Moments(unknowns, observed, *found, seen, self.derived)

    def log_joint(self, *, of_new_data: bool = False) -> Target:
        if not of_new_data and self.observation is None:
            return super().log_joint()
        log_value = self.log_density if of_new_data else self.at_observation(self.log_density)
        return Target(self.unknowns, (Factor(log_value),), self.start)

    def log_likelihood(self, *, of_new_data: bool = False) -> Target:
        if of_new_data or self.observation is None:
            return super().log_likelihood(of_new_data=of_new_data)
        log_value = self.density.log_likelihood([x.symbol for x in (*self.unknowns, *self.observed)])
        return Target(self.unknowns, (Factor(self.at_observation(log_value)),), self.start)

    def given(self, values: Mapping[str, Operand]) -> Model:
        return Model(**_fields(self)).given(values)

    def without_idle_unknowns(self) -> Model:
        return replace(self, derived={})


def with_joint_density(model: Model, scope: Formulas, joint: syntax.JointDensity | syntax.JointTable) -> Model:
    """The model with its density, where that is of the whole observation: one exact value of each variable."""
    variables = model.unknowns + model.observed
    is_plain = all(seen.counts is None and not seen.is_censored for seen in (model.observation or {}).values())
    is_as_written = all(scope.law_of(name) is joint for name in _names(joint))
    if isinstance(joint, syntax.JointTable) or not (is_plain and is_as_written) or any(x.shape for x in variables):
        return model
    if [x.name for x in variables] != _names(joint):
        return model
    return JointModel(**_fields(model), density=_density(scope, joint))


def _names(joint: syntax.JointDensity | syntax.JointTable) -> list[str]:
    return [*joint.unknown, *joint.observed]


def _fields(model: Model) -> dict:
    return {own.name: getattr(model, own.name) for own in fields(Model)}


def _density(scope: Formulas, joint: syntax.JointDensity) -> JointDensity:
    """One for all the variables of a scope, so that it is checked and totalled once."""
    return scope.once(joint, set(_names(joint)), lambda: JointDensity(scope, joint))
