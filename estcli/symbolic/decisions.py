"""The log likelihood ratio of two simple hypotheses, and where it passes a threshold."""

from __future__ import annotations

from functools import cached_property

import sympy as sp

from estcli.symbolic.estimators import by_values
from estcli.symbolic.expectations import averaged, node_of_statistic
from estcli.symbolic.functions import (
    ONE,
    ZERO,
    Decimal,
    Formula,
    IfZero,
    NoFormula,
    Phi_inv,
    Where,
    evaluate,
    is_undefined,
    on_leaves,
    symbols_of,
    uses,
)
from estcli.symbolic.integrals import integral
from estcli.symbolic.model import Model, Node, product
from estcli.symbolic.piecewise import Piece, as_cuts, pieces, rejoined, smooth_parts
from estcli.symbolic.polynomials import cancelled, monomials
from estcli.symbolic.products import logarithm
from estcli.symbolic.regions import Region
from estcli.symbolic.roots import roots
from estcli.symbolic.simplify import Simplifier
from estcli.symbolic.translation import exact
from estcli.symbolic.working import Answer, Both, Writer

THRESHOLD_DIGITS = 10  # of one that only the numerical solver finds


class Test:
    """Each hypothesis is a model, with the values that it gives to that model's unknowns."""

    def __init__(self, models: list[Model], values: list[dict[sp.Symbol, Formula]]) -> None:
        self.symbols, self.write = models[0].symbols, Writer(models[0].symbols)
        self.few_values = models[0].few_values | models[1].few_values
        self.nodes = [
            [self._given(node, given) for node in model.likelihoods]
            for model, given in zip(models, values, strict=True)
        ]
        supports = [[margin for node in nodes if node.draws is None for margin in node.margins] for nodes in self.nodes]
        self.region = Region(self.symbols, [margin for margin in supports[0] if margin in supports[1]])

    def _given(self, node: Node, values: dict[sp.Symbol, Formula]) -> Node:
        if not values:
            return node
        density = node.density.given(values)
        region = Region(self.symbols, Piece(ONE, node.region.margins).given(values).margins)
        return Node(node.symbols, region, density.margins, lambda: density, draws=node.draws, is_normal=node.is_normal)

    def _log_ratio_of(self, first: Piece, second: Piece, region: Region) -> Formula:
        """Of two densities, wherever either is positive."""
        tables = {
            y: self.symbols.values[y]
            for y in self.few_values
            if y in self.symbols.values and uses(first.value * second.value, [y])
        }
        if tables:
            return by_values(tables, lambda values: self._at(first.given(values), second.given(values), region))[0]
        parts = []
        for part in pieces(Piece(sp.Tuple(first.everywhere, second.everywhere)), region):
            below, above = part.value
            inside = region.where(*part.margins)
            if below == 0 and above == 0:
                continue
            value = sp.oo if below == 0 else Simplifier(inside).smooth(logarithm(above / below, inside))
            parts.append(Piece(value, part.margins))
        if not parts:
            return sp.nan
        joined = rejoined(parts, as_cuts([margin for part in parts for margin in part.margins], region), region)
        simplest = Simplifier(region)
        forms = [simplest.with_simple_tests(joined)]
        if (
            len(parts) > 1
            and first.margins == second.margins
            and not first.value.has(Where)
            and not second.value.has(Where)
        ):
            forms.append(simplest.smooth(logarithm(second.value / first.value, region)))
        return simplest.shortest(forms)

    def _at(self, first: Piece, second: Piece, region: Region) -> list[Formula]:
        found = self._log_ratio_of(first, second, region)
        return [] if is_undefined(found) else [found]

    @cached_property
    def _ratio(self) -> tuple[Formula, Region]:
        """The log ratio, and the region of the data."""
        region, terms = self.region, []
        singles: list[list[Piece]] = [[], []]
        for first, second in zip(*self.nodes, strict=True):
            if first.draws is not None and set(first.margins) == set(second.margins):
                inside = self.region.where(*first.margins)
                each = self._log_ratio_of(first.density, second.density, inside)
                if each.has(sp.oo, -sp.oo):
                    raise NoFormula("a draw can rule a hypothesis out")
                forms = [
                    first.draws.total(each, apart) for apart in (self.symbols.letters.keys() | {first.draws.y}, ())
                ]
                terms.append(Simplifier(region).shortest(map(Simplifier(region).smooth, forms)))
                region = region.where(*first.draws.ranges(terms[-1], inside))
                continue
            for densities, node in zip(singles, (first, second), strict=True):
                densities.append(
                    node.density if node.draws is None else node.draws.likelihood(node.density, region, True)
                )
        if singles[0]:
            null, other = map(product, singles)
            region = region.where(*(margin for margin in null.margins if margin in other.margins))
            terms.append(self._log_ratio_of(null, other, region))
        total = sp.Add(*terms)
        return (total if len(terms) == 1 else Simplifier(region)(total)), region

    def log_ratio(self) -> Answer:
        ratio, region = self._ratio
        steps = []
        for i, nodes in enumerate(self.nodes):
            for node in nodes:
                value = Simplifier(region.where(*node.margins)).smooth(node.density.value)
                y = self.write.listed(node.symbols)
                steps.append(self.write.filled(f"f{i}(<y>) = <f>", f"f_{i}(<y>) = <f>", y=y, f=value))
        words = ", summed over the draws" * any(node.draws for node in self.nodes[0])
        steps.append(Both(f"log L = log f1 - log f0{words}", rf"\log L = \log f_1 - \log f_0 \text{{{words}}}"))
        return Answer([ratio], [self.write(ratio if ratio.has(IfZero) else Simplifier(region).finished(ratio))], steps)

    def rule(self, log_threshold: Formula) -> Answer:
        """log L > log T. A tie goes to the first hypothesis."""
        ratio, region = self._ratio
        log_threshold = Simplifier(region).smooth(log_threshold)
        step = self.write.filled("log L > <t>", r"\log L > <t>", t=_folded(log_threshold))
        return self._condition(on_leaves(ratio, lambda value: _exceeds(value, log_threshold)), [step])

    def _condition(self, truth: Formula, steps: list[Both]) -> Answer:
        region = self._ratio[1]
        simplest = Simplifier(region)
        tables = {
            y: few
            for y, few in self.few_values.items()
            if uses(truth, [y]) and (y in self.symbols.values or len(few) == 2)
        }
        tables = {y: self.symbols.values.get(y, few) for y, few in tables.items()}
        if tables:
            forms = by_values(tables, lambda values: [simplest(truth.xreplace(values))])
        else:
            parts, cuts = smooth_parts(truth, region)
            forms = [simplest.with_simple_tests(rejoined(parts, cuts, region))]
            forms += [simplest.with_simple_tests(truth)] * (truth.func is Where and not forms[0].is_number)
            forms = [self._strict(simplest.finished(form)) for form in forms]
        written = min(
            (self.write.condition(_folded(form)) for form in forms), key=lambda condition: len(condition.text)
        )
        return Answer([truth], [written], steps)

    def _strict(self, f: Formula) -> Formula:
        """A boundary goes to the first hypothesis, as a tie does, unless it is known which counts lie on it."""
        if f.func is not Where:
            return f
        margin, yes, no = f.args[0], self._strict(f.args[1]), self._strict(f.args[2])
        is_discrete = any(
            y in self.symbols.integers or y in self.symbols.values for node in self.nodes[0] for y in node.symbols
        )
        return (
            Where(-margin, no, yes)
            if (yes == 1 or no == 0) and not (is_discrete and not uses(margin, self.symbols.letters))
            else Where(margin, yes, no)
        )

    def rule_of_size(self, alpha: Formula) -> Answer:
        """Neyman-Pearson: the statistic in the log ratio passes the value that it passes with chance alpha under H0."""
        ratio, region = self._ratio
        margin = Simplifier(region).test(ratio)
        statistic = sp.Add(*(term for term in sp.Add.make_args(margin) if uses(term, self.symbols.variables)))
        if ratio.has(Where, IfZero) or statistic == 0:
            raise NoFormula("the threshold has no closed form")
        threshold = Simplifier(region).smooth(self._upper_quantile(statistic, alpha))
        step = self.write.filled(
            "log L rises with <s>, which under the first hypothesis exceeds <t> with probability <alpha>",
            r"P_0\left(<s> > <t>\right) = <alpha>",
            s=statistic,
            t=threshold,
            alpha=alpha,
        )
        return self._condition(Where(threshold - statistic, 0, 1), [step])

    def _upper_quantile(self, statistic: Formula, alpha: Formula) -> Formula:
        null = self.nodes[0]
        variables = self.symbols.variables_in(statistic)
        sums = {total: part for node in null if node.draws for total, part in node.draws.sums.items()}
        observed = [y for node in null for y in node.symbols]
        terms = monomials(statistic.xreplace(sums), observed)
        if terms is not None and max(map(sum, terms)) == 1 and all(node.is_normal for node in null):
            mean = averaged(statistic, null)
            return mean + sp.sqrt(cancelled(averaged(statistic**2, null) - mean**2)) * Phi_inv(1 - alpha)
        if len(null) > 1 or len(variables) > 1 or variables[0] in self.symbols.integers:
            raise NoFormula("the threshold has no closed form")
        node = null[0] if null[0].draws is None else node_of_statistic(null[0], null[0].draws, statistic)
        t = sp.Symbol("#threshold")
        self.symbols.add_variable(t, is_first=True)
        tail = integral(node.density.times(Piece(ONE, (statistic - t,))), node.symbols, node.region)
        for part in pieces(Piece(tail), node.region):
            for root in roots(part.value - alpha, t) or ():
                misses = node.region.values(tail.xreplace({t: root}) - alpha)
                if misses.size and (abs(misses) < 1e-9).all():
                    return root
        raise NoFormula("the threshold has no closed form")


def _exceeds(value: Formula, log_threshold: Formula) -> Formula:
    return (ONE if value == sp.oo else ZERO) if value.is_infinite else Where(log_threshold - value, 0, 1)


def _folded(f: Formula) -> Formula:
    """f with each part that holds a number known only by its digits, and no letter, as one such number."""
    symbols = symbols_of(f)
    if not any(isinstance(symbol, Decimal) for symbol in symbols):
        return f
    if all(isinstance(symbol, Decimal) for symbol in symbols):
        value = float(f"{float(evaluate(f, {})):.{THRESHOLD_DIGITS}g}")
        return exact(value) if value.is_integer() else (1 if value > 0 else -1) * Decimal(repr(abs(value)))
    if f.is_Add:
        fixed = [term for term in f.args if all(isinstance(symbol, Decimal) for symbol in symbols_of(term))]
        return _folded(sp.Add(*fixed)) + sp.Add(*(_folded(term) for term in f.args if term not in fixed))
    return f.func(*map(_folded, f.args))
