"""The posterior, the estimators and their mean square errors, each worked from its definition."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import sympy as sp

from estcli.symbolic.budget import Exhausted, first_found
from estcli.symbolic.draws import NotSummable
from estcli.symbolic.expectations import averaged, expectation, of_one_draw
from estcli.symbolic.functions import ONE, ZERO, Formula, IfZero, NoFormula, Switch, Where, is_undefined, uses
from estcli.symbolic.integrals import integral
from estcli.symbolic.linear import Linear
from estcli.symbolic.maxima import MOST_ORDERS, maximum
from estcli.symbolic.model import Model, product
from estcli.symbolic.piecewise import Piece, by_value, resolved
from estcli.symbolic.polynomials import cancelled
from estcli.symbolic.products import logarithm
from estcli.symbolic.regions import Region
from estcli.symbolic.simplify import Simplifier
from estcli.symbolic.working import Answer, Both, Writer

MOST_CASES = 32  # observations that are worked one by one
FEW_CASES = 4  # that a book would list, though it had one formula for them all
PLATEAU = "Where the top is level, any value along it is a maximum, and the formula gives its middle."


class Posterior:
    """Bayes' rule on one joint density, in which the data are symbols or have been given values."""

    def __init__(self, joint: Piece, model: Model) -> None:
        self.joint, self.model = joint, model
        self.region = Region(model.symbols, joint.margins)
        self.simplest = Simplifier(self.region)
        self.unknowns = [x for node in model.priors for x in node.symbols]
        moving = [factor for factor in sp.Mul.make_args(joint.value) if uses(factor, self.unknowns)]
        self.kernel = Piece(sp.Mul(*moving), joint.margins)  # the rest cancels in a posterior
        self.constant = sp.Mul(*(factor for factor in sp.Mul.make_args(joint.value) if factor not in moving))

    def integral(self, weight: Formula) -> Formula:
        orders = list(itertools.islice(itertools.permutations(self.unknowns), MOST_ORDERS))
        found = first_found(
            partial(integral, self.kernel.times(Piece(weight)), order, Region(self.model.symbols)) for order in orders
        )
        return resolved(found, self.region)

    @cached_property
    def total(self) -> Formula:
        return self.integral(ONE)

    def evidence(self) -> Formula:
        return self.simplest(self.constant * self.total)

    def mean(self, x: sp.Symbol) -> Formula:
        return self.simplest(self.integral(x) / self.total)

    def density(self) -> Formula:
        """A table of probabilities is written value by value."""
        forms = []
        if not self.kernel.value.has(IfZero):
            totals = [self.simplest(self.total), *[self.total] * (not self.total.has(Where))]
            forms += [self.simplest.smooth(resolved(self.kernel.value, self.region) / total) for total in totals]
        if all(x in self.model.symbols.values for x in self.unknowns):
            cases = {x: self.model.symbols.values[x] for x in self.unknowns}
            forms.append(by_values(cases, lambda values: [self._probability(values)])[0])
        return self.simplest.shortest(forms or [self.kernel.value / self.simplest(self.total)])

    def _probability(self, values: dict[sp.Symbol, Formula]) -> Formula:
        return self.simplest.finished(self.simplest(self.kernel.given(values).everywhere / self.total))


def by_values(
    cases: Mapping[sp.Symbol, Sequence[Formula]], work: Callable[[dict[sp.Symbol, Formula]], list[Formula]]
) -> list[Formula]:
    """Formulas that choose by the value of each of these variables. `work` gives none for values that can't occur."""
    if math.prod(map(len, cases.values())) > MOST_CASES:
        raise NoFormula("it has too many cases to write out")
    if not cases:
        return work({})
    x, *later = cases
    rest = {other: cases[other] for other in later}
    found = {value: by_values(rest, lambda others, value=value: work({x: value} | others)) for value in cases[x]}  # type: ignore[misc]
    found = {value: formulas for value, formulas in found.items() if formulas}
    return [by_value(x, dict(zip(found, options, strict=True))) for options in zip(*found.values(), strict=True)]


class Estimators:
    def __init__(self, model: Model) -> None:
        self.model, self.symbols, self.write = model, model.symbols, Writer(model.symbols)
        self._posteriors: dict[tuple[Formula, ...], Posterior] = {}
        self.x = self.write.listed(model.unknowns)
        observed = [x for node in model.likelihoods for x in node.symbols]
        self.y = Both(self.write.listed(observed).text, self.write.listed(observed).latex.replace("_i", ""))

    def _posterior(self, values: Mapping[sp.Symbol, Formula]) -> Posterior:
        key = tuple(values.values())
        if key not in self._posteriors:
            self._posteriors[key] = Posterior(self.model.joint.given(dict(values)), self.model)
        return self._posteriors[key]

    def _for_any_data(self, work: Callable[[Posterior, dict[sp.Symbol, Formula]], list[Formula]]) -> list[Formula]:
        """With the data as symbols, or value by value where they have few."""
        scalars = [x for node in self.model.likelihoods if node.draws is None for x in node.symbols]
        few = {y: self.model.few_values[y] for y in scalars if y in self.model.few_values}
        tables = {y: values for y, values in few.items() if y in self.symbols.values}

        def at(values: dict[sp.Symbol, Formula]) -> list[Formula]:
            posterior = self._posterior(values)
            is_impossible = posterior.joint.value == 0 or posterior.region.is_empty
            if values and (is_impossible or not posterior.region.values(posterior.joint.value).any()):
                return []
            return work(posterior, values)

        try:
            found = by_values(tables, at)
        except Exhausted:
            raise
        except NoFormula:
            if few == tables:
                raise
            return by_values(few, at)
        if few != tables and math.prod(map(len, few.values())) <= FEW_CASES and any(_is_awkward(f, few) for f in found):
            return by_values(few, at)
        return found

    def _answer(self, formulas: Sequence[Formula], steps: Sequence[Both], note: str | None = None) -> Answer:
        simplest = self._posterior({}).simplest
        written = [self.write(f if f.has(IfZero) else simplest.finished(f)) for f in formulas]
        return Answer(formulas, written, steps, note=note)

    def _density(self, formulas: Sequence[Formula], steps: Sequence[Both]) -> Answer:
        """Where a product's factors overflow, the exponential of the sum of their logarithms may not."""
        (f,), region = formulas, self._posterior({}).region

        def in_logs() -> Sequence[Both]:
            return [self.write(sp.exp(logarithm(f, region), evaluate=False))]

        return self._answer(formulas, steps)._replace(rewritten=in_logs if f.is_Mul else None)

    def _step(self, text: str, latex: str, **parts: Formula | Both) -> Both:
        return self.write.filled(text, latex, x=self.x, y=self.y, **parts)

    def _density_step(self, text: str, latex: str, density: Piece) -> Both:
        value = self._posterior({}).simplest.smooth(resolved(density.value, self._posterior({}).region))
        return self._step(text + " = <value>", latex + " = <value>", value=value)

    @cached_property
    def _ends(self) -> dict[sp.Symbol, tuple[Formula, Formula]]:
        """The range of each unknown, given the data and the unknowns before it."""
        posterior, ends = self._posterior({}), {}
        for i, x in enumerate(posterior.unknowns):
            earlier = [margin for margin in posterior.joint.margins if not uses(margin, posterior.unknowns[i + 1 :])]
            found = None if x in self.symbols.values else self.write.ends(earlier, x, posterior.region)
            if found is not None:
                ends[x] = (posterior.simplest.smooth(found[0]), posterior.simplest.smooth(found[1]))
        return ends

    def _integral_of(self, text: str, latex: str) -> Both:
        x, *others = self.model.unknowns
        is_sum = x in self.symbols.values or x in self.symbols.integers
        words = f"the {'sum' if is_sum else 'integral'} of {text} over <x>"
        if others or x not in self._ends:
            return self._step(words, rf"\sum_{{<x>}} {latex}" if is_sum else rf"\int {latex} \, d(<x>)")
        low, high = self._ends[x]
        sign = rf"\sum_{{<x> = <low>}}^{{<high>}} {latex}" if is_sum else rf"\int_{{<low>}}^{{<high>}} {latex} \, d<x>"
        return self._step(words + " from <low> to <high>", sign, low=low, high=high)

    def _joint_step(self) -> Both:
        return self._density_step("f(<x>, <y>)", "f(<x>, <y>)", self.model.joint)

    def evidence(self) -> Answer:
        found = self._for_any_data(lambda posterior, _: [posterior.evidence()])
        step = self._step("f(<y>) = ", "f(<y>) = ") + self._integral_of("f(<x>, <y>)", "f(<x>, <y>)")
        return self._density(found, [self._joint_step(), step])

    def posterior(self) -> Answer:
        found = self._for_any_data(lambda posterior, _: [posterior.density()])
        total = self._integral_of("f(<x>, <y>)", "f(<x>, <y>)")
        step = self._step(
            "f(<x> | <y>) = f(<x>, <y>) divided by <total>",
            r"f(<x> \mid <y>) = \frac{f(<x>, <y>)}{<total>}",
            total=total,
        )
        ranges = [stretch for stretch in itertools.starmap(self._range, self._ends.items()) if stretch is not None]
        where = self.write.listed(ranges, " and ", r", \; ") if ranges else None
        return self._density(found, [self._joint_step(), step])._replace(where=where)

    def _range(self, x: sp.Symbol, ends: tuple[Formula, Formula]) -> Both | None:
        return self.write.range(x, *ends)

    def map(self) -> Answer:
        """The argmax of f(x, y) over x."""
        return self._argmax(self.model.prior, "f(<x>, <y>)", "f(<x>, <y>)", self.model.written)

    def ml(self) -> Answer:
        """The argmax of f(y | x), over the prior's support."""
        allowed = Piece(_indicator(self.model.prior.value), self.model.prior.margins)
        return self._argmax(allowed, "f(<y> | <x>)", r"f(<y> \mid <x>)")

    def _at_median(self, weight: Piece) -> Answer:
        """For draws whose log density is a distance from their centre."""
        nodes = self.model.likelihoods
        densities = [
            node.density if node.draws is None else node.draws.likelihood_near_median(node.density, node.region)
            for node in nodes
        ]
        objective = product([weight, *densities])
        if uses(weight.value, self.model.unknowns):
            raise NotSummable(True)
        region = Region(self.symbols, objective.margins)
        places = maximum(objective, self.model.unknowns, region).places
        words = "A sum of distances from a point is least when that point is their median."
        found = [places[x] for x in self.model.unknowns]
        return Answer(
            found, [self.write(Simplifier(region).finished(f)) for f in found], [Both(words, rf"\text{{{words}}}")]
        )

    def _argmax(self, weight: Piece, text: str, latex: str, objective: Piece | None = None) -> Answer:
        """Of the likelihood times a weight, which is the objective."""
        try:
            objective = objective or weight.times(self.model.likelihood)
        except NotSummable:
            return self._at_median(weight)
        slopes, levels = [], []

        def work(posterior: Posterior, values: dict[sp.Symbol, Formula]) -> list[Formula]:
            found = maximum(objective.given(values), self.model.unknowns, posterior.region)
            slopes.extend([] if values else found.slopes)
            levels.append(found.has_plateau)
            return [
                found.places[x] if x.is_Symbol else posterior.simplest(x.xreplace(found.places))
                for x in self.model.entries
            ]

        found = self._for_any_data(work)
        steps = [self._density_step(text, latex, objective)]
        simplest = self._posterior({}).simplest
        for x, slope in dict.fromkeys(slopes):
            objective_name = self.write.filled(text, latex, x=self.x, y=self.y)
            steps.append(
                self._step(
                    "d/d<one> log <f> = <slope>",
                    r"\frac{\partial}{\partial <one>} \log <f> = <slope>",
                    one=x,
                    f=objective_name,
                    slope=simplest.shortest([slope, simplest.smooth(slope)]),
                )
            )
        words = (
            "the highest among the derivative's roots and each piece's ends" if slopes else "the highest of its values"
        )
        steps.append(Both(f"The maximum is {words}.", rf"\text{{The maximum is {words}.}}"))
        answer = self._answer(found, steps, PLATEAU if any(levels) else None)
        written = [
            self.write(self.model.labelled(x, f)) if x in self.symbols.labels else shown
            for x, f, shown in zip(self.model.entries, found, answer.written, strict=True)
        ]
        return answer._replace(written=written)

    def mmse(self) -> Answer:
        """E[X | Y = y]."""
        found = self._for_any_data(lambda posterior, _: [posterior.mean(x) for x in self.model.entries])
        steps = [self._joint_step()]
        for x in self.model.unknowns:
            one = self.write(x)
            start = self._step("E[<one> | <y>] = ", r"E[<one> \mid <y>] = ", one=x)
            steps.append(start + self._integral_of(f"{one.text}*f(<x> | <y>)", rf"{one.latex} \, f(<x> \mid <y>)"))
        return self._answer(found, steps)

    @cached_property
    def linear(self) -> Linear:
        model = self.model
        variables = [*model.entries, *self._readings()]
        mean = [expectation(x, model) for x in variables]
        covariance = np.zeros((len(variables), len(variables)), dtype=object)
        for i, j in itertools.combinations_with_replacement(range(len(variables)), 2):
            entry = cancelled(expectation(variables[i] * variables[j], model) - mean[i] * mean[j])
            covariance[i, j] = covariance[j, i] = entry
        return Linear(self.symbols, variables, len(model.entries), mean, covariance)

    def _readings(self) -> list[sp.Symbol]:
        """The observed numbers. Draws count through one sum for each term of their mean, weighted by precision."""
        found: list[sp.Symbol] = []
        for i, node in enumerate(self.model.likelihoods):
            if node.draws is None:
                found += node.symbols
                continue
            y, mean = node.draws.y, of_one_draw(node.draws.y, node)
            weights = [ONE]
            if node.draws.columns:
                noise = averaged(
                    cancelled(of_one_draw(y**2, node) - mean**2), self.model.nodes[: len(self.model.priors) + i]
                )
                noise = noise if uses(noise, node.draws.columns) else ONE
                weights = [part / noise for part in node.draws.moving_parts(mean)]
            totals = sp.Tuple(*(node.draws.total(weight * y) for weight in weights))
            found += [total for total in node.draws.sums if uses(totals, [total])]
        return found

    @staticmethod
    def are_equal(first: Sequence[Formula], second: Sequence[Formula]) -> bool:
        return all(cancelled(a - b) == 0 for a, b in zip(first, second, strict=True))

    def mse(self, estimates: Sequence[Formula]) -> Answer:
        """E[(estimate - X)^2], over the prior and the data."""
        simplest = Simplifier(Region(self.symbols))
        pairs = list(zip(self.model.entries, estimates, strict=True))
        found = [simplest(expectation((estimate - x) ** 2, self.model)) for x, estimate in pairs]
        if any(is_undefined(f) or uses(f, self.symbols.variables) for f in found):
            raise NoFormula("its integral has no closed form")
        step = Both(
            "the mean of (estimate - <x>)^2 under f(<x>, <y>)",
            r"\text{the mean of } (\hat{<x>} - <x>)^2 \text{ under } f(<x>, <y>)",
        )
        steps = [self.write.filled(*step, x=x, y=self.y) for x in self.model.unknowns] if len(pairs) == 1 else []
        return Answer(found, [self.write(simplest.finished(f)) for f in found], steps)


def _is_awkward(f: Formula, observed: Collection[sp.Symbol]) -> bool:
    """Whether it has pieces, or has the data in an exponent."""
    return f.has(Switch) or any(uses(part.exp, observed) for part in f.atoms(sp.Pow))


def _indicator(density: Formula) -> Formula:
    """1 where a density is positive, as far as its branches show."""
    if not density.has(Switch, IfZero):
        return ZERO if density == 0 else ONE
    if density.is_Mul:
        return sp.Mul(*map(_indicator, density.args))
    if density.func in (Where, IfZero):
        return density.func(density.args[0], *map(_indicator, density.args[1:]))
    for choice in density.atoms(sp.Function):
        if choice.func in (Where, IfZero):
            return choice.func(
                choice.args[0], *(_indicator(density.xreplace({choice: option})) for option in choice.args[1:])
            )
    for choice in density.atoms(Switch):
        if ZERO in choice.args:
            margin, *options = choice.branches()
            return Where(margin, *(_indicator(density.xreplace({choice: option})) for option in options))
    return ONE
