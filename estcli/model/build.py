"""Spec -> Problem. Each part is compiled when a command first asks for it."""

from __future__ import annotations

import sys
from functools import cached_property

from estcli.errors import Inapplicable, Invalid, Location
from estcli.formula.arrays import broadcast
from estcli.formula.expr import Expr, describe_shape
from estcli.model.assembly import Assembler
from estcli.model.mentions import mentions
from estcli.model.model import Model
from estcli.model.observations import fits
from estcli.model.problem import Hypothesis, Moments, Risk, Test
from estcli.model.scope import Scope
from estcli.spec import syntax
from estcli.spec.suggestions import Mistakes, listed, quote, suggest

RECURSION_LIMIT = 30_000  # a name is worked out inside the first one that uses it, so chains of them nest


class Problem:
    def __init__(self, spec: syntax.Spec) -> None:
        self.spec, self.title, self.side = spec, spec.title, spec.side
        self._assembler = Assembler(spec)
        self.notes = self._assembler.data.notes  # what happened in reading the data
        if spec.moments and spec.moments.samples:
            self.notes += spec.moments.samples.using(x.text for x in spec.moments.unknown + spec.moments.observed).notes

    @cached_property
    def _scope(self) -> Scope:
        return self._assembler.scope()

    def value_of(self, name: str, location: Location) -> Expr:
        """What a name in the spec stands for."""
        return self._scope.resolve(name, location)

    def number(self, formula: syntax.Formula) -> float:
        """The value of a fixed formula, which may use the spec's names."""
        return self._scope.number(formula, "This")

    @cached_property
    def level(self) -> float | None:
        if self.spec.level is None:
            return None
        level = self._scope.number(self.spec.level, "`level`")
        if not 0 < level < 1:
            example = level / 100 if 1 < level < 100 else 0.95
            raise Invalid(f"`level` is between 0 and 1, such as {example:g}, not {level:g}.", self.spec.level.location)
        return level

    @cached_property
    def model(self) -> Model:
        spec = self.spec
        if spec.moments is not None:
            raise Inapplicable(
                "A spec with `moments` has no densities, so only `lmmse` fits it.", self._assembler.place("moments")
            )
        if spec.hypotheses and self.hypotheses:
            introduced = {name for entry in spec.hypotheses.values() for name in entry.value.given}
            if not (spec.joint or (spec.prior and spec.likelihood)) or self._needs(introduced):
                raise Inapplicable(
                    "This spec's model is complete only under its `hypotheses`, so only `lrt` fits it.",
                    self._assembler.place("hypotheses"),
                )
        for key, advice in (("likelihood", "`y: normal(mean=x, sd=1)`"), ("prior", "`x: flat`")):
            if not (spec.joint or getattr(spec, key)):
                raise Invalid(
                    f"The spec has no `{key}`. Add one, with an entry such as {advice}.", self._assembler.place(key)
                )
        mistakes = Mistakes()
        with mistakes:
            model = self._assembler.model(self._scope)
        with mistakes:
            _ = self.level
        mistakes.raise_any()
        return model

    def _needs(self, names: set[str]) -> bool:
        """Whether the model as written uses one of these names, and doesn't define it."""
        used = mentions((self.spec.prior, self.spec.likelihood, self.spec.let, self.spec.derived))
        return any(name in names and not self._scope.defines(name) for name in used)

    @cached_property
    def _hypotheses_and_scope(self) -> tuple[tuple[Hypothesis, ...], Scope]:
        from estcli.model.hypotheses import listed_hypotheses, table_hypotheses

        if self.spec.hypotheses:
            return listed_hypotheses(self._assembler)
        return table_hypotheses(self.spec, self.model), self._scope

    @property
    def hypotheses(self) -> tuple[Hypothesis, ...]:
        return self._hypotheses_and_scope[0]

    @cached_property
    def test(self) -> Test:
        from estcli.model.hypotheses import compile_test

        hypotheses, scope = self._hypotheses_and_scope
        if self.spec.test is None:
            return Test(location=self._assembler.place("hypotheses"))
        return compile_test(self.spec.test, scope, hypotheses)

    @cached_property
    def moments(self) -> Moments | None:
        from estcli.model.moments import compile_moments

        return compile_moments(self._assembler, self.spec.moments) if self.spec.moments else None

    @cached_property
    def risk(self) -> Risk:
        model, risk = self.model, self.spec.risk
        if risk is None:
            return Risk(location=self._assembler.place("prior"))
        at = self._assembler.values_of_unknowns(self._scope, risk.at, "at")
        if at and (missing := [x.name for x in model.unknowns if x.name not in at]):
            raise Invalid(f"`at` gives no true value for {listed(missing)}.", risk.location)
        estimators = {
            name: {x: self._estimate(formula) for x, formula in entry.value.items()} if entry.value else None
            for name, entry in risk.estimators.items()
        }
        return Risk(at or None, estimators or None, risk.location)

    def _estimate(self, entry: syntax.Entry[syntax.Formula]) -> Expr:
        reported, observed = self.model.reported, [y.name for y in self.model.observed]
        if entry.name not in reported:
            raise Invalid(f"{quote(entry.name)} is no unknown.{suggest(entry.name, reported)}", entry.location)
        estimate, shape = self._scope.numbers(entry.value), reported[entry.name].shape
        if unseen := sorted(estimate.names.difference(observed)):
            raise Invalid(f"An estimator can use {listed(observed)}, but not {listed(unseen)}.", entry.value.location)
        if not fits(estimate.shape, shape):
            message = f"`{entry.name}` is {describe_shape(shape)}, but this is {describe_shape(estimate.shape)}."
            raise Invalid(message, entry.value.location)
        return broadcast(estimate, shape)


def build_problem(spec: syntax.Spec) -> Problem:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    return Problem(spec)
