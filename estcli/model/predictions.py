"""The variables under `predict`, and an observed variable's law at other values of the names that it uses.

They are compiled in scopes of their own, on top of the model's, so that asking for one changes no estimate.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Invalid, Location
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Expr, constant, describe_shape
from estcli.graph.pairs import as_real, linear
from estcli.graph.rewrite.stable import past_overflow
from estcli.inference.target import Variable, ancestors_first
from estcli.model.formulas import located
from estcli.model.laws import compile_law, is_random, labels_of
from estcli.model.levels import Levels
from estcli.model.mentions import names_behind, names_using
from estcli.model.model import Model
from estcli.model.observations import fits, read_values
from estcli.model.scope import Declared, Scope
from estcli.record import record
from estcli.spec import syntax
from estcli.spec.suggestions import each, listed, quote, suggest

SUMMARIES = ("mean", "median", "sd", "var", "min", "max", "quantile")  # by which a covariate is centred and scaled


@record
class Predictions:
    """`quantities` are those that are reported: the variables' symbols, then the derived quantities that use them."""

    variables: tuple[Variable, ...]
    quantities: Mapping[str, Expr]
    events: frozenset[str]
    levels: Mapping[str, Levels]
    complex_shapes: Mapping[str, tuple[int, ...]]

    def behind(self, name: str) -> tuple[Variable, ...]:
        """Those that one quantity needs, each after its parents."""
        return tuple(ancestors_first(self.variables, of=self.quantities[name].names))


class _Overlay(Scope):
    """A scope with more definitions, or other ones. It shares its base's variables, and all that is unchanged."""

    def __init__(self, base: Scope, changes: Mapping[str, syntax.Formula | Expr | Declared]) -> None:
        super().__init__(base.data, base.labels, {**base.definitions, **changes})
        self.base, self.changed = base, names_using(changes, base.formulas)
        self._known = {name: x for name, x in base._known.items() if name not in self.changed}
        self.variables, self._columns, self.steps = dict(base.variables), base._columns, base.steps


class Elsewhere(_Overlay):
    """Some names have other values. What was taken from the rows as a whole stays: `mean(dose)`, or `index(site)`."""

    def __init__(self, base: Scope, values: Mapping[str, Expr], has_rows: bool) -> None:
        super().__init__(base, values)
        self.has_rows = has_rows

    def _call(self, call: syntax.Call) -> Expr:
        is_of_a_list = len(call.arguments) == 1 + (call.function == "quantile")
        if self.has_rows and call.function in SUMMARIES and is_of_a_list and not self._bound:
            axis = call.named.get("axis")
            if axis is None or self.number(axis.value, "`axis`") == 0:
                return self.base.compile(call)
        if call.function == "index" and is_of_a_list:
            return self._numbered(call)
        return super()._call(call)

    def _numbered(self, call: syntax.Call) -> Expr:
        old, new = (np.asarray(scope.groups(call.arguments[0]).value) for scope in (self.base, self))
        numbers = dict(zip(old.ravel().tolist(), np.ravel(self.base.compile(call).value).tolist(), strict=True))
        if not np.isin(new, old).all():
            raise Invalid("`index` numbers the groups in the data, and `at` gives one that isn't among them.")
        return constant(np.vectorize(numbers.get)(new))


def law_elsewhere(scope: Scope, name: str, values: Mapping[str, Expr]) -> Distribution:
    """That of an observed variable."""
    law, y = scope.law_of(name), scope.variables[name]
    if not isinstance(law, syntax.Law) or isinstance(law.form, syntax.Chain):
        raise Invalid(f"`like` needs a law that is written in one line of `likelihood`, and that of `{name}` isn't.")
    has_rows = y.distribution.shape != y.distribution.event_shape
    return compile_law(Elsewhere(scope, values, has_rows), name, law)


class _Forecast(_Overlay):
    def __init__(self, base: Scope, spec: syntax.Spec, formulas: syntax.Section[syntax.Formula]) -> None:
        self.likes = {name: x.value for name, x in spec.predict.items() if isinstance(x.value, syntax.Like)}
        changes: dict[str, syntax.Formula | Declared] = {name: x.value for name, x in formulas.items()}
        for name, entry in spec.predict.items():
            law = entry.value if isinstance(entry.value, syntax.Law) else _plain_law(spec, entry.value)
            changes[name] = Declared(law, entry.location, tuple(labels_of(law)))
        super().__init__(base, changes)

    def _law(self, name: str, law: syntax.Law) -> Distribution:
        if name not in self.likes:
            if not is_random(law, self):
                raise Invalid(f"`{name}` has no distribution. A formula goes under `derived`.", law.location)
            return compile_law(self, name, law)
        like = self.likes[name]
        used = set(names_behind(law, self.base.formulas)) - {like.variable}
        values = dict(zip(like.at, each(lambda x: self._value(x, like, used), like.at.values()), strict=True))
        self._check_rows(like, values, law)
        with located(like.location):
            return law_elsewhere(self.base, like.variable, values)

    def _value(self, entry: syntax.Entry[syntax.Formula], like: syntax.Like, used: set[str]) -> Expr:
        name, formula = entry.name, entry.value
        if name not in used:
            advice = suggest(name, used) or (f" It uses {listed(sorted(used))}." if used else "")
            raise Invalid(f"The law of `{like.variable}` doesn't use {quote(name)}.{advice}", entry.location)
        old = self.base.groups(syntax.Name(name, entry.location))
        labels = self.labels.of(old)
        if labels and not self.labels.are_dates(old):
            return self.labels.mark(constant(read_values(self, formula, name, labels, "A label under `at`")), labels)
        new, levels = self.compile(formula), self.labels.levels(old)
        if name not in self.base.variables or self.base.observation.get(name):
            return new
        if not fits(new.shape, old.shape):
            message = f"`{name}` is {describe_shape(old.shape)}, but this is {describe_shape(new.shape)}."
            raise Invalid(message, formula.location)
        return self.labels.per(linear(lambda x: broadcast(x, old.shape), new), levels)

    def _check_rows(self, like: syntax.Like, values: Mapping[str, Expr], law: syntax.Law) -> None:
        """New rows for one column need new rows, or one value, for the others."""
        rows = self.base.variables[like.variable].written_shape[:1]
        old = {name: self.base.groups(syntax.Name(name, like.location)).shape[:1] for name in values}
        counts = {x.shape[:1] for name, x in values.items() if old[name] == rows} - {(), (1,), rows}
        if not counts:
            return
        try:
            law_elsewhere(self.base, like.variable, values)
        except Invalid:
            formulas = {name: x for name, x in self.base.formulas.items() if name not in values}
            names = [x for x in names_behind(law, formulas) if x not in values and x not in self.base.variables]
            plain = [x for x in names if self.base.defines(x) and not names_behind(formulas.get(x), {})]
            if left := [x for x in plain if self.base.groups(syntax.Name(x, like.location)).shape[:1] == rows]:
                message = f"`at` gives {min(counts)[0]:,} new rows, but leaves the {rows[0]:,} of {listed(left)}."
                raise Invalid(f"{message} Give each one value, or as many.", like.location) from None


def _plain_law(spec: syntax.Spec, like: syntax.Like) -> syntax.Law:
    """The observed variable's law, for one draw at each set of its parameters."""
    if like.variable not in spec.likelihood:
        names = list(spec.likelihood)
        advice = suggest(like.variable, names) or (f" This spec has {listed(names)}." if names else "")
        raise Invalid(f"`like` names a variable under `likelihood`, not {quote(like.variable)}.{advice}", like.location)
    return replace(spec.likelihood[like.variable].value, size=None)


def compile_predictions(spec: syntax.Spec, later: set[str], base: Scope, model: Model) -> Predictions:
    """`later` are the predicted names, and those under `let` and `derived` that use them."""
    formulas = {name: x for name, x in {**spec.let, **spec.derived}.items() if name in later}
    scope = _Forecast(base, spec, formulas)
    entries = {**spec.predict, **formulas}
    values = dict(zip(entries, each(lambda x: scope.resolve(x.name, x.location), entries.values()), strict=True))
    seen = {name: y.values for name, y in (model.observation or {}).items()}
    variables = [scope.variables[name] for name in spec.predict]
    for x in variables:
        if not x.distribution.is_proper:
            raise Invalid(f"`{x.name}` has an improper distribution, which predicts nothing.", x.location)
    quantities = {x.name: x.symbol for x in variables}
    for name in filter(later.__contains__, spec.derived):
        quantity = scope.any_numbers(syntax.Name(name, Location(spec.file)))
        quantities[name] = model.at_observation(past_overflow(as_real(quantity)))
    report = {name.text for name in spec.report}
    return Predictions(
        tuple(replace(x, distribution=x.distribution.given(seen)) for x in variables),
        {name: x for name, x in quantities.items() if name in report or not report},
        frozenset(name for name, x in formulas.items() if scope.is_condition(x.value)),
        {name: levels for name, x in values.items() if (levels := scope.labels.levels(x))},
        scope.complex_shapes,
    )
