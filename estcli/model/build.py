"""Spec -> Problem. Each part is compiled when a command first asks for it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from estcli.errors import Inapplicable, Invalid, Location
from estcli.graph.expr import Expr, Shape, constant
from estcli.model.assembly import Assembler
from estcli.model.labels import MICROSECONDS_IN_A_DAY
from estcli.model.mentions import mentions
from estcli.model.model import Model
from estcli.model.scope import Scope
from estcli.spec import syntax
from estcli.spec.overrides import Setting
from estcli.spec.suggestions import Mistakes

if TYPE_CHECKING:
    from estcli.inference.optimize import Maxima
    from estcli.model.levels import Levels
    from estcli.model.predictions import Predictions
    from estcli.model.problem import Hypothesis, Moments, Risk, Test

ON_THE_PRIOR_ALONE = ("map", "mmse")
RECURSION_LIMIT = 30_000  # a name is worked out inside the first one that uses it, so chains of them nest


class Problem:
    def __init__(self, spec: syntax.Spec, earlier: Problem | None = None) -> None:
        self.spec, self.title, self.side = spec, spec.title, spec.side
        self._assembler: Assembler = Assembler(spec, earlier._assembler if earlier else None)
        self.data = self._assembler.data
        self.maxima: dict[str, Maxima] = {}  # by command, where they were found together with other problems'
        self._notes = list(self.data.notes)
        self._predicted_shapes: Mapping[str, Shape] = {}
        if spec.moments and spec.moments.samples:
            self._notes += self._assembler.samples(spec.moments).notes

    @property
    def notes(self) -> list[str]:
        """What happened in reading the data, and in compiling the parts asked for so far."""
        return [*self._notes, *self._assembler.labels.notes]

    @property
    def levels(self) -> Mapping[str, Levels]:
        """Those of each name with an entry for each label, in the parts asked for so far."""
        return self._assembler.levels

    @cached_property
    def _scope(self) -> Scope:
        return self._assembler.scope()

    def scope(self, hypothesis: str | None = None) -> Scope:
        """What the names mean as written, or under one of the listed hypotheses."""
        names = list(self.spec.hypotheses)
        return self._hypotheses_and_scopes[1][names.index(hypothesis)] if hypothesis in names else self._scope

    def value_of(self, name: str, location: Location) -> Expr:
        """What a name in the spec stands for."""
        return self._scope.resolve(name, location)

    @property
    def complex_shapes(self) -> dict[str, Shape]:
        """Of each complex name in the parts asked for so far. The model has real pairs in their place."""
        return {**self._assembler.complex_shapes, **self._predicted_shapes}

    def holds_labels(self, x: Expr) -> bool:
        """Whether the numbers in x only stand for labels or dates."""
        return bool(self._assembler.labels.of(x))

    def days(self, x: Expr) -> np.ndarray | None:
        """Since the earliest, if x holds dates."""
        labels = self._assembler.labels
        if not labels.are_dates(x):
            return None
        with suppress(Invalid):
            times = labels.instants(x, lambda _, complaint: Invalid(complaint)).ravel()
            return ((times - times.min()) / MICROSECONDS_IN_A_DAY).reshape(x.shape)
        return None

    def compiled(self, formula: syntax.Formula) -> Expr:
        """A formula of real numbers, which may use the spec's names."""
        return self._scope.numbers(formula)

    def number(self, formula: syntax.Formula) -> float:
        """The value of a fixed formula, which may use the spec's names."""
        return self._scope.number(formula, "This")

    def expected(self, formula: syntax.Formula, names: Mapping[str, Setting]) -> float:
        """The same under `expect`, where a variable is what was seen of it, and these further names have values."""
        scope, known = self._scope, dict[str, Expr]()
        for name in mentions(formula):
            if name in self.spec.observed_names and self.model.observation:
                variable = scope.resolve(name, formula.location)
                known[name] = scope.labels.mark(self.model.at_observation(variable), scope.labels.of(variable))
            elif name in names:
                value = names[name]
                known[name] = scope.labels.encode(value) if isinstance(value, str) else constant(value)
        with scope.binding(known):
            return self.number(formula)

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
        if spec.hypotheses and self.hypotheses and not self._is_complete_as_written():
            raise Inapplicable(
                "This spec's model is complete only under its `hypotheses`, so only `lrt` fits it.",
                self._assembler.place("hypotheses"),
            )
        if not (spec.joint or spec.prior):
            message = "The spec has no `prior`. Add one, with an entry such as `x: flat`."
            raise Invalid(message, self._assembler.place("prior"))
        mistakes = Mistakes()
        with mistakes:
            model = self._assembler.model(self._scope)
        with mistakes:
            _ = self.level
        mistakes.raise_any()
        return model

    def check_likelihood(self, command: str) -> None:
        """A spec may have none, if it gives no data to be explained and the command can work on the prior alone."""
        spec = self.spec
        if spec.likelihood or spec.joint or spec.moments or spec.hypotheses:
            return
        message = "The spec has no `likelihood`. Add one, with an entry such as `y: normal(mean=x, sd=1)`."
        if spec.observation or not spec.prior or (spec.data.files and not self.data.used):
            raise Invalid(message, self._assembler.place("likelihood"))
        if command not in ON_THE_PRIOR_ALONE:
            raise Inapplicable(f"{message} Without one, `mmse` propagates the prior.", self._assembler.place("prior"))

    @cached_property
    def predictions(self) -> Predictions | None:
        if not self.spec.predict:
            return None
        from estcli.model.predictions import compile_predictions

        model = self.model
        found = compile_predictions(self.spec, self._assembler.later, self._scope, model)
        self._assembler.levels |= found.levels
        self._predicted_shapes = found.complex_shapes
        return found

    def _is_complete_as_written(self) -> bool:
        """Whether there is a model that needs no name that only a hypothesis defines."""
        spec = self.spec
        used = mentions((spec.prior, spec.latent, spec.likelihood, spec.let, spec.derived))
        needed = self._assembler.given_names.intersection(used)
        return bool(spec.joint or (spec.prior and spec.likelihood)) and all(map(self._scope.defines, needed))

    @cached_property
    def _hypotheses_and_scopes(self) -> tuple[tuple[Hypothesis, ...], list[Scope]]:
        from estcli.model.hypotheses import listed_hypotheses, table_hypotheses

        if self.spec.hypotheses:
            return listed_hypotheses(self._assembler)
        return table_hypotheses(self.spec, self.model), [self._scope]

    @property
    def hypotheses(self) -> tuple[Hypothesis, ...]:
        return self._hypotheses_and_scopes[0]

    @cached_property
    def one_draw(self) -> Problem:
        """The problem of a single draw, whose shape the likelihood alone gives."""
        problem = Problem(self.spec, self)
        problem._assembler = self._assembler.without_observation()
        return problem

    @cached_property
    def test(self) -> Test:
        from estcli.model.hypotheses import compile_test

        return compile_test(self._assembler, *self._hypotheses_and_scopes)

    @cached_property
    def moments(self) -> Moments | None:
        if self.spec.moments is None:
            return None
        from estcli.model.moments import compile_moments

        return compile_moments(self._assembler, self.spec.moments)

    @cached_property
    def risk(self) -> Risk:
        from estcli.model.risk import compile_risk

        return compile_risk(self._assembler, self._scope, self.model)


def build_problem(spec: syntax.Spec, earlier: Problem | None = None) -> Problem:
    """`earlier` is the same spec with other settings. Only what uses those is compiled again."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    return Problem(spec, earlier)
