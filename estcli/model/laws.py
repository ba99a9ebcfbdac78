"""A distribution's syntax -> its Distribution."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.catalogue import FAMILIES, make_family
from estcli.errors import Invalid
from estcli.graph import pairs
from estcli.graph.arithmetic import exp, negative
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.model.formulas import Formulas, is_family, located, real_only
from estcli.spec import syntax
from estcli.spec.suggestions import each, listed, quote, suggest

COMPLEX_NOISE = " Complex noise is `complex_normal(mean, var)`. Or take the `abs`, `real`, `imag` or `angle`."


def parts_of(law: syntax.Law) -> Iterator[syntax.Law]:
    """The law and those inside it."""
    yield law
    match law.form:
        case syntax.Mixture(parts=inner):
            for part in inner:
                yield from parts_of(part)
        case syntax.Cases(rows=rows):
            for row in rows:
                yield from parts_of(row.value)
        case syntax.Chain(first=first, rule=rule):
            for key in (*first, rule):
                yield from parts_of(key.value)


def labels_of(law: syntax.Law) -> list[str]:
    tables = [part.form for part in parts_of(law) if isinstance(part.form, syntax.Table)]
    return [row.key.text for table in tables for row in table.rows if isinstance(row.key, syntax.Label)]


def has_complex_vectors(law: syntax.Law) -> bool:
    calls = (x for part in parts_of(law) if isinstance(part.form, syntax.Formula) for x in syntax.walk(part.form))
    return any(isinstance(x, syntax.Call) and x.function == "multivariate_complex_normal" for x in calls)


def families_in(formula: syntax.Formula, scope: Formulas) -> list[syntax.Formula]:
    """Its calls of a family, and the bare `flat`s that the spec hasn't made names."""
    return [
        part
        for part in syntax.walk(formula)
        if is_family(part)
        or (
            isinstance(part, syntax.Name)
            and part.text in ("flat", "flat_integer", "complex_flat")
            and not scope.defines(part.text)
        )
    ]


def is_random(law: syntax.Law, scope: Formulas) -> bool:
    return not isinstance(law.form, syntax.Formula) or bool(families_in(law.form, scope))


def compile_law(scope: Formulas, name: str, law: syntax.Law) -> Distribution:
    with located(law.location):
        low, high = (
            (scope.numbers(law.support.low), scope.numbers(law.support.high))
            if law.support
            else (constant(-np.inf), constant(np.inf))
        )
        if low.is_constant and high.is_constant and (low > high).value.any():
            raise Invalid("The support is [low, high], but here low is above high.", (law.support or law).location)
        form = law.form
        assert not isinstance(form, syntax.Chain)
        if isinstance(form, syntax.Density):
            from estcli.distributions.custom import custom

            symbol = fresh_variable()
            with scope.binding({name: symbol}):
                formula = scope.numbers(form.formula)
            return custom(symbol, formula, form.is_log, form.is_discrete, low, high, law.normalize)
        distribution = _whole(scope, name, form, law.normalize)
        if law.support is None:
            return distribution
        if distribution.is_complex:
            raise Invalid("Complex values have no order, so they take no `support`.", law.support.location)
        from estcli.distributions.truncation import truncated

        return truncated(distribution, low, high)


def _whole(
    scope: Formulas, name: str, form: syntax.Formula | syntax.Table | syntax.Mixture | syntax.Cases, normalize: bool
) -> Distribution:
    match form:
        case syntax.Table():
            from estcli.distributions.tables import table

            chances = [scope.numbers(row.value) for row in form.rows]
            values = [real_only(scope.compile(row.key), row.key.location) for row in form.rows]
            return table(values, [exp(p) for p in chances] if form.is_log else chances, normalize)
        case syntax.Mixture():
            from estcli.distributions.mixtures import Mixture

            weights = [scope.numbers(weight) for weight in form.weights]
            whole = sum(weights) if normalize else 1
            return Mixture([w / whole for w in weights], each(lambda part: compile_law(scope, name, part), form.parts))
        case syntax.Cases():
            return _cases(scope, name, form)
    families = families_in(form, scope)
    if len(families) > 1:
        raise Invalid(
            "One formula holds one distribution. Give the other a name of its own under `latent`,"
            " or choose between them with `mixture` or `by`.",
            families[1].location,
        )
    if not families:
        return _exact(scope.compile(form))
    distribution = _family(scope, families[0])
    if form is families[0]:
        return distribution
    if (placement := _placement(scope, form, families[0])) is None:
        return _image(scope, form, families[0], distribution)
    if not distribution.is_complex and any(isinstance(x, pairs.Complex) for x in placement):
        raise Invalid(f"This is complex, but its distribution is real.{COMPLEX_NOISE}", families[0].location)
    return _placed(distribution, *placement)


def _exact(value: Expr) -> Distribution:
    if isinstance(value, pairs.Complex):
        from estcli.distributions.complex_laws import ComplexExact

        return ComplexExact(value)
    from estcli.distributions.tables import Exact

    return Exact(value)


def _placed(law: Distribution, offset: Expr, scale: Expr) -> Distribution:
    if law.is_complex:
        from estcli.distributions.complex_laws import ComplexFamily

        assert isinstance(law, ComplexFamily)
        return law.placed(offset, scale)
    from estcli.distributions.shifts import shifted

    return shifted(law, offset, scale)


def _family(scope: Formulas, call: syntax.Formula) -> Distribution:
    with located(call.location):
        if isinstance(call, syntax.Name):
            return make_family(call.text, [], {})
        assert isinstance(call, syntax.Call)
        values = each(scope.any_numbers, syntax.children(call))
        if not FAMILIES.get(call.function, Distribution).is_complex:
            for argument, x in zip(syntax.children(call), values, strict=True):
                if isinstance(x, pairs.Complex):
                    raise Invalid(f"This is complex, but `{call.function}` is real.{COMPLEX_NOISE}", argument.location)
        count = len(call.arguments)
        try:
            return make_family(call.function, values[:count], dict(zip(call.named, values[count:], strict=True)))
        except Invalid as mistake:
            blamed = (call.named[word] for word in re.findall(r"`(\w+)`", mistake.message) if word in call.named)
            mistake.location = mistake.location or next((argument.location for argument in blamed), None)
            raise


def _placement(scope: Formulas, formula: syntax.Formula, family: syntax.Formula) -> tuple[Expr, Expr] | None:
    """(a, b) such that the formula is a + b * family, if it is written so."""
    if formula is family:
        return constant(0), constant(1)
    if isinstance(formula, syntax.Call) and formula.function in ("+", "-", "*", "/", "neg"):
        side = next(i for i, x in enumerate(formula.arguments) if any(part is family for part in syntax.walk(x)))
        if (inner := _placement(scope, formula.arguments[side], family)) is None:
            return None
        a, b = inner
        if formula.function == "neg":
            return pairs.linear(negative, a), pairs.linear(negative, b)
        other = scope.any_numbers(formula.arguments[1 - side])
        with located(formula.location):
            match formula.function, side:
                case "+", _:
                    return pairs.plus(a, other), b
                case "-", _:
                    return (pairs.minus(other, a), pairs.linear(negative, b)) if side else (pairs.minus(a, other), b)
                case "*", _:
                    return pairs.times(a, other), pairs.times(b, other)
                case "/", 0:
                    return a if a.equals(0) else pairs.over(a, other), pairs.over(b, other)
    return None


def _image(scope: Formulas, formula: syntax.Formula, family: syntax.Formula, law: Distribution) -> Distribution:
    """The law of a function of the family."""
    from estcli.distributions.images import image_of

    z = fresh_variable(law.shape)

    def named(part: syntax.Formula) -> syntax.Formula:
        if part is family:
            return syntax.Name(z.name, family.location)
        if isinstance(part, syntax.Call):
            return replace(part, arguments=tuple(map(named, part.arguments)))
        return part

    with located(formula.location):
        if law.is_complex or families_in(written := named(formula), scope):
            raise Invalid("This distribution may only be shifted and scaled, as in `a + b*normal(0, sd=1)`.")
        with scope.binding({z.name: z}):
            value = scope.numbers(written)
        return image_of(law, z, value) if z.name in value.names else _exact(value)


def _cases(scope: Formulas, name: str, form: syntax.Cases) -> Distribution:
    from estcli.distributions.mixtures import cases

    selector = real_only(scope.compile(form.by), form.by.location)
    by = next(x for x in syntax.walk(form.by) if isinstance(x, syntax.Name))
    keys = [real_only(scope.compile(row.key), row.key.location) for row in form.rows]
    known = scope.labels.of(selector)
    for i, row in enumerate(form.rows):
        if known and row.text in known:
            keys[i] = scope.labels.encode(row.text)
        elif scope.labels.of(keys[i]) and not (known and selector.is_constant):
            advice = suggest(row.text, known) or (f" It is one of {listed(known)}." if known else " It is a number.")
            raise Invalid(f"`{by.text}` is never {quote(row.text)}.{advice}", row.key.location)
    given = {float(key.value) for key in keys if key.is_constant and not key.shape}
    decoding = scope.labels.decoding(known) or {}
    if missing := [decoding.get(x, f"{x:g}") for x in scope.values_of(selector, by) if x not in given]:
        raise Invalid(f"There is no case for `{by.text}` = {listed(missing, 'or', 8)}.", form.location)
    return cases(selector, keys, each(lambda row: compile_law(scope, name, row.value), form.rows))
