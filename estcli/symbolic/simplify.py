"""A formula's shortest form. Each rewriting offers an equal formula, and the one with the shortest text is kept."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import sympy as sp

from estcli.symbolic.budget import Exhausted, limited
from estcli.symbolic.functions import (
    ONE,
    ZERO,
    Extreme,
    Formula,
    Gamma,
    IfZero,
    NoFormula,
    Phi,
    Switch,
    Where,
    absolute,
    inside_absolute,
    is_undefined,
    on_leaves,
    symbols_of,
    uses,
)
from estcli.symbolic.notation import Text, call
from estcli.symbolic.piecewise import Piece, are_same, essential, rejoined, resolved, smooth_parts
from estcli.symbolic.polynomials import Generators, cancelled, coefficients, fraction
from estcli.symbolic.products import Powers, factors_of, is_log, linear_terms, logarithm, powers_of, product_of
from estcli.symbolic.regions import Region, at

MOSTLY = 0.8  # of the samples must show a symmetry. The rest lie so close to a root, or so far out, that digits cancel
CALLS = 600_000  # for the forms of one formula
PREFERENCE = 4  # characters that another form must save, to be shown in the place of a product


class Simplifier:
    """Forms that are equal over one region."""

    def __init__(self, region: Region) -> None:
        self.region, self.symbols, self.text = region, region.symbols, Text(region.symbols)
        self._smooth: dict[Formula, Formula] = {}

    def shortest(self, forms: Iterable[Formula]) -> Formula:
        """The first of the shortest."""
        return min(dict.fromkeys(forms), key=lambda f: len(self.text(f)))

    def __call__(self, f: Formula) -> Formula:
        """The simplest form on which more algebra can be done."""
        f = resolved(f, self.region)
        if not f.has(Switch):
            return self.smooth(f)
        parts, cuts = smooth_parts(f, self.region)
        parts = [
            Piece(Simplifier(self.region.where(*piece.margins)).smooth(piece.value), piece.margins) for piece in parts
        ]
        try:
            joined = self.with_simple_tests(rejoined(parts, cuts, self.region))
        except NoFormula:
            return self.smooth(f)
        return joined if f.has(Where) else self.shortest([joined, self.smooth(f)])

    def with_simple_tests(self, f: Formula) -> Formula:
        return Where(self.test(f.args[0]), *map(self.with_simple_tests, f.args[1:])) if f.func is Where else f

    def test(self, margin: Formula) -> Formula:
        """A margin of the same sign, as a statistic of the data less a threshold."""
        variables = self.symbols.variables
        terms = self._collected(essential(margin, self.region), variables)
        constant = terms.pop(ONE, ZERO)
        if not terms:
            return self.smooth(margin)
        scales = [self.region.sign(multiple) * multiple for multiple in terms.values() if self.region.sign(multiple)]
        forms = []
        for scale in scales[:2] if len(terms) == 1 and scales else [ONE, *scales[:2]]:
            statistic = sp.Add(*(part * self.smooth(multiple / scale) for part, multiple in terms.items()))
            threshold = self.smooth(-constant / scale)
            if threshold.is_number and self.symbols.is_whole(statistic):
                threshold = sp.ceiling(threshold)
            forms.append(statistic - threshold)
        return self.shortest(forms)

    def smooth(self, f: Formula) -> Formula:
        """The simplest form in which each function, with its branches, stays whole."""
        if f.is_Atom or is_undefined(f) or f in (sp.oo, -sp.oo):
            return f
        if f not in self._smooth:
            self._smooth[f] = f  # a form that leads back to f ends there
            factored, *others = self._forms_within_limit(f)
            other = self.shortest([factored, *others])
            is_shorter = len(self.text(other)) + PREFERENCE * factored.is_Mul < len(self.text(factored))
            self._smooth[f] = other if is_shorter else factored
            self._smooth[self._smooth[f]] = self._smooth[f]
        return self._smooth[f]

    def _forms_within_limit(self, f: Formula) -> list[Formula]:
        """A formula that is too costly to simplify is still right."""
        forms: list[Formula] = []
        with suppress(Exhausted), limited(CALLS):
            f = self._inner(f)
            for form in self._forms(f):
                forms.append(form)
        return forms or [f]

    def _inner(self, f: Formula) -> Formula:
        """f with each function's arguments simplified."""
        if f.is_Add or f.is_Mul or (f.is_Pow and f.exp.is_Integer):
            return f.func(*map(self._inner, f.args))
        if f.func is Gamma:
            return Gamma(cancelled(f.args[0]))
        if f.func in (Where, IfZero):
            return f.func(f.args[0], *map(self.smooth, f.args[1:]))
        inner = inside_absolute(f)
        if inner is not None:
            content, inner = self.smooth(inner).as_content_primitive()
            fixed, moving = inner.as_independent(*self.symbols.variables, as_Add=False)
            fixed *= content
            side = self.region.sign(fixed)
            return side * fixed * absolute(moving) if side else absolute(fixed * moving)
        return f.func(*map(self.smooth, f.args)) if f.args else f

    def _forms(self, f: Formula) -> Iterator[Formula]:
        if f.has(sp.oo, -sp.oo) or is_undefined(f) or not (f.is_Add or f.is_Mul or f.is_Pow or is_log(f)):
            yield f
            return
        factored = self._factored(f, splits_exponents=True)
        yield factored
        if f.has(sp.exp) and any(part.has(sp.exp) for part in f.atoms(sp.Add)):
            yield self._factored(f, splits_exponents=False)
        yield f
        if f.has(sp.log):
            yield from self._with_logs_gathered(f)
        if any(factor.is_Add for factor in sp.Mul.make_args(factored)):
            yield from self._as_sum(f)
        if f.has(Phi):
            yield from self._with_other_tails(f)

    def _factored(self, f: Formula, splits_exponents: bool) -> Formula:
        """Factors that are powers already stay out of the polynomial algebra."""
        sums = [arg for arg in sp.Mul.make_args(f) if _is_rational_part(arg)]
        rest = [arg for arg in sp.Mul.make_args(f) if not _is_rational_part(arg)]
        factors = [sp.Pow(factor, times) for factor, times in factors_of(sp.Mul(*sums), splits_exponents)]
        powers = powers_of(sp.Mul(*factors, *rest, evaluate=False), self.region, factors_sums=False)
        mixed = [base for base, k in powers.items() if base.is_Add and k.is_odd and not self.region.sign(base)]
        if mixed and powers.get(-ONE, ZERO).is_odd:
            del powers[-ONE]
            powers[-mixed[0]] = powers.pop(mixed[0])
        logs = [
            base for base, k in powers.items() if is_log(base) and k.is_odd and base.args[0].as_numer_denom()[1] != 1
        ]
        if logs and powers.get(-ONE, ZERO).is_odd:  # -log(a/b) is log(b/a)
            del powers[-ONE]
            powers[sp.log(1 / logs[0].args[0])] = powers.pop(logs[0])
        tidy: Powers = defaultdict(lambda: ZERO)
        for base, k in self._with_factorials_whole(powers).items():
            tidy[self._polynomial(base) if base.is_Add else base] += self.smooth(k)
        return self.shortest(map(product_of, [tidy, *self._with_bases_joined(tidy)]))

    def _with_bases_joined(self, powers: Powers) -> Iterator[Powers]:
        """(1 - y)(1 + y) as 1 - y^2."""
        alike: dict[tuple[Formula, frozenset[sp.Symbol]], list[Formula]] = defaultdict(list)
        for base, k in powers.items():
            if base.is_Add:
                alike[k, symbols_of(base)].append(base)
        for (k, _), bases in alike.items():
            joined = sp.expand(sp.Mul(*bases)) if len(bases) > 1 else ONE
            if len(joined.args) == 2:
                yield {base: exponent for base, exponent in powers.items() if base not in bases} | {joined: k}

    def _with_factorials_whole(self, powers: Powers) -> Powers:
        """z Gamma(z) as Gamma(z + 1)."""
        powers = defaultdict(lambda: ZERO, powers)
        pending = [base for base in powers if base.func is Gamma]
        while pending:
            gamma = pending.pop()
            z, k = gamma.args[0], powers[gamma]
            for factor, step in ((z, 1), (z - 1, -1)):
                if k.is_Integer and k and powers[factor].is_Integer and step * powers[factor] / k >= 1:
                    powers[factor] -= step * k
                    powers[gamma] -= k
                    powers[Gamma(z + step)] += k
                    pending += [Gamma(z + step)] * (Gamma(z + step).func is Gamma)
                    break
        return {base: k for base, k in powers.items() if k != 0}

    def _polynomial(self, f: Formula) -> Formula:
        """A sum with no common factor, perhaps gathered by the variables or by its functions."""
        f = sp.Add(*(self._term(term) for term in f.args))
        forms = [f, *(self._with_logs_gathered(f) if f.has(sp.log) else ())]
        if len(f.args) > 2:
            functions = [part for part in f.atoms(sp.Function) if symbols_of(part)]
            for parts in (self.symbols.variables_in(f), functions, *([x] for x in self._letters_in(f))):
                terms = self._collected(f, parts)
                if 1 < len(terms) < len(f.args):
                    forms.append(sp.Add(*(part * self.smooth(multiple) for part, multiple in terms.items())))
        return self.shortest(forms)

    def _letters_in(self, f: Formula) -> list[sp.Symbol]:
        return [letter for letter in self.symbols.letters if letter in symbols_of(f)] if len(f.args) <= 6 else []

    def _term(self, term: Formula) -> Formula:
        if not any(part.func is sp.exp or (part.is_Pow and not part.exp.is_Integer) for part in sp.Mul.make_args(term)):
            return term
        powers = powers_of(term, self.region, factors_sums=False)
        return product_of({base: self.smooth(k) for base, k in powers.items()})

    def _collected(self, f: Formula, parts: Iterable[Formula]) -> dict[Formula, Formula]:
        """f as a sum of multiples of products of these parts, or of functions of them."""
        parts = list(parts)
        terms: dict[Formula, Formula] = defaultdict(lambda: ZERO)
        for term in _terms(f, parts):
            factors = sp.Mul.make_args(term)
            moving = sp.Mul(*(factor for factor in factors if factor.has(*parts)))
            terms[moving] += sp.Mul(*(factor for factor in factors if not factor.has(*parts)))
        return dict(terms)

    def _as_sum(self, f: Formula) -> Iterator[Formula]:
        """Term by term in the variables, or as a quotient and a remainder."""
        generators = Generators(f, splits_exponents=False)
        above, below = fraction(generators.rational)
        restored = generators.restored
        variables = self.symbols.variables_in(f)
        if not uses(restored(below), variables):
            for parts in (variables, list(f.atoms(sp.log, Phi, sp.atan)) or [sp.pi]):
                terms = self._collected(restored(above), parts)
                if 1 < len(terms) <= 8:
                    yield sp.Add(*(part * self.smooth(multiple / restored(below)) for part, multiple in terms.items()))
        functions = [symbol for symbol, meaning in generators.meanings.items() if meaning.func in (Phi, sp.exp)]
        for symbol in [symbol for symbol in functions if uses(below, [symbol])][:2]:
            top, bottom = coefficients(above, symbol), coefficients(below, symbol)
            if top and bottom and len(top) == len(bottom) == 2:
                quotient = cancelled(top[1] / bottom[1])
                if not uses(quotient, functions):
                    remainder = cancelled(top[0] - quotient * bottom[0]) / below
                    yield self.smooth(restored(quotient)) + self._factored(restored(remainder), splits_exponents=False)

    def _with_logs_gathered(self, f: Formula) -> Iterator[Formula]:
        """Each logarithm is taken apart, so that terms cancel, and then those with like multiples are joined."""
        apart = f.xreplace({part: logarithm(part.args[0], self.region) for part in f.atoms(sp.log)})
        if is_undefined(apart) or apart.has(sp.oo, -sp.oo):
            return
        terms = {part: cancelled(multiple) for part, multiple in linear_terms(apart, is_log).items()}
        rest = terms.pop(ONE, ZERO)
        if rest.has(sp.log):
            return
        groups: dict[Formula, Formula] = {}
        for part, weight in sorted(terms.items(), key=lambda term: (term[0].is_number, len(self.text(term[1])))):
            ratios = {multiple: cancelled(weight / multiple) for multiple in groups}
            like = [multiple for multiple, ratio in ratios.items() if ratio.is_Rational and abs(ratio.p) * ratio.q <= 4]
            if like:
                groups[like[0]] *= part.args[0] ** ratios[like[0]]
            elif weight != 0:
                groups[weight] = part.args[0]
        logs = [
            self.shortest(
                self.smooth(side * multiple) * sp.log(self.smooth(inner**side), evaluate=False) for side in (1, -1)
            )
            for multiple, inner in groups.items()
        ]
        yield sp.Add(self.smooth(rest), *logs)

    def _with_other_tails(self, f: Formula) -> Iterator[Formula]:
        """Phi(z) is 1 - Phi(-z)."""
        for part in sorted(f.atoms(Phi), key=self.text)[:4]:
            yield self._factored(f.xreplace({part: 1 - Phi(self.smooth(-part.args[0]))}), splits_exponents=False)

    def finished(self, *forms: Formula) -> Formula:
        """The shortest form to show, which may use means, `sign` and `tanh`. No more algebra is done on it."""
        best = self.shortest([*forms, *(self.smooth(form) for form in forms if not form.has(Switch))])
        for alias in self.symbols.aliases:
            if uses(best, alias):
                best = self.shortest([best, *(self._aliased(form, alias) for form in (best, *forms))])
        best = best.replace(sp.exp, self._with_products) if uses(best, self.symbols.products) else best
        best = self.shortest([*self._as_logistic(best), best, *self._by_symmetry(best)])
        tails = {part: call("Q", self.smooth(-part.args[0])) for part in best.atoms(Phi)}
        is_upper = not any(self.text(tail.args[1]).startswith("-") for tail in tails.values())
        return best.xreplace(self.symbols.shorthands | (tails if is_upper else {}))

    def _with_products(self, exponent: Formula) -> Formula:
        """exp(-sum(log(y))) as 1/prod(y)."""
        terms = linear_terms(exponent, self.symbols.products.__contains__)
        whole = {total: k for total, k in terms.items() if total != 1 and not uses(k, self.symbols.variables)}
        if not whole:
            return sp.exp(exponent)
        rest = self.smooth(sp.Add(*(total * k for total, k in terms.items() if total not in whole)))
        return sp.exp(rest) * sp.Mul(*(self.symbols.products[total] ** k for total, k in whole.items()))

    def _aliased(self, f: Formula, alias: dict[sp.Symbol, Formula]) -> Formula:
        if f.func is Where:
            return Where(self.test(f.args[0].xreplace(alias)), *(self._aliased(arg, alias) for arg in f.args[1:]))
        return self.smooth(f.xreplace(alias))

    def _as_logistic(self, f: Formula) -> Iterator[Formula]:
        """(a u + b v)/(u + v) is a + (b - a) sigmoid(log(v/u)), and b tanh(log(v/u)/2) if a = -b."""
        if not f.has(sp.exp) or f.has(Switch, IfZero, Phi) or uses(f, self.symbols.products.values()):
            return
        generators = Generators(f, splits_exponents=False)
        above, below = fraction(generators.rational)
        parts = [symbol for symbol, meaning in generators.meanings.items() if meaning.func is sp.exp]
        top, bottom = self._collected(above, parts), self._collected(below, parts)
        if len(bottom) != 2 or not set(top) <= set(bottom):
            return
        for first, second in itertools.permutations(bottom):
            a, b = (self.smooth(generators.restored(top.get(term, ZERO) / bottom[term])) for term in (first, second))
            odds = generators.restored(second * bottom[second] / (first * bottom[first]))
            if self.region.sign(odds) > 0:
                log_odds = logarithm(odds, self.region)
                if cancelled(a + b) == 0:
                    yield b * call("tanh", self.smooth(log_odds / 2))
                yield a + self.smooth(b - a) * call("sigmoid", self.smooth(log_odds))

    def _by_symmetry(self, f: Formula) -> Iterator[Formula]:
        """An even or odd function of y with a kink, through abs(y) and sign(y)."""
        variables = self.symbols.variables_in(f)
        is_sampled = not uses(f, self.symbols.products.values())
        if len(variables) != 1 or not (is_sampled and f.has(Where, Extreme)) or self.region.sign(variables[0]):
            return
        (y,) = variables
        points = self.region.points(smooth_parts(f, self.region)[1])
        values, mirrored = at(f, points), at(f, {**points, y: -points[y]})
        for side, factor in ((1, ONE), (-1, call("sign", y))):
            if np.mean(are_same(values, side * mirrored) | np.isnan(values)) > MOSTLY:
                half = Simplifier(self.region.where(y))(f)
                squares = {part: part for part in half.atoms(sp.Pow) if part.base == y and part.exp.is_even}
                whole = on_leaves(half.xreplace(squares | {y: absolute(y)}), factor.__mul__)
                yield whole.subs(call("sign", y) * absolute(y), y)


def _is_rational_part(factor: Formula) -> bool:
    base, k = factor.as_base_exp()
    return k.is_Integer and (base.func is Gamma or (base.is_Add and abs(k) <= 2))


def _terms(f: Formula, parts: list[Formula]) -> list[Formula]:
    """The terms of f, with only the sums that hold these parts multiplied out."""
    if f.is_Add and f.has(*parts):
        return [term for arg in f.args for term in _terms(arg, parts)]
    if f.is_Mul and f.has(*parts):
        return [sp.Mul(*factors) for factors in itertools.product(*(_terms(arg, parts) for arg in f.args))]
    return [f]
