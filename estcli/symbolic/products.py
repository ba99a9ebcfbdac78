"""A formula as a product of powers, which is the form in which densities are multiplied, integrated and shown.

(a b)^k = a^k b^k and log(a b) = log a + log b need positive factors, so each factor is turned to be positive over the
region. x - 1 becomes 1 - x on [0, 1].
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import sympy as sp

from estcli.symbolic.functions import (
    ONE,
    ZERO,
    Formula,
    Gamma,
    IfZero,
    Where,
    absolute,
    inside_absolute,
    is_undefined,
)
from estcli.symbolic.polynomials import Generators, cancelled, irreducible_factors
from estcli.symbolic.regions import Region
from estcli.symbolic.translation import power

Powers = dict[Formula, Formula]  # base -> exponent. The base e holds what is no logarithm of anything.
MOST_FACTORED = 10**6  # a whole number up to this is split into primes


def linear_terms(f: Formula, is_part: Callable[[Formula], bool]) -> dict[Formula, Formula]:
    """f as a sum of multiples of the parts that pass the test, and of 1. A product of two parts counts with 1."""
    if is_part(f):
        return {f: ONE}
    if f.is_Add:
        terms: dict[Formula, Formula] = defaultdict(lambda: ZERO)
        for arg in f.args:
            for part, multiple in linear_terms(arg, is_part).items():
                terms[part] += multiple
        return dict(terms)
    if f.is_Mul:
        holders = [arg for arg in f.args if any(map(is_part, sp.preorder_traversal(arg)))]
        if len(holders) == 1:
            rest = sp.Mul(*(arg for arg in f.args if arg is not holders[0]))
            return {part: rest * multiple for part, multiple in linear_terms(holders[0], is_part).items()}
    return {ONE: f}


def is_log(f: Formula) -> bool:
    return f.func is sp.log


class _Product:
    def __init__(self, region: Region, factors_sums: bool) -> None:
        self.region, self.factors_sums = region, factors_sums
        self.exponents: Powers = defaultdict(lambda: ZERO)

    def multiply(self, f: Formula, k: Formula, is_irreducible: bool = False) -> None:
        """By f^k."""
        if f.is_Mul:
            for arg in f.args:
                self.multiply(arg, k, is_irreducible)
        elif f.func is sp.exp:
            self.multiply_by_exp(f.args[0], k)
        elif f.is_Pow:
            is_even_root = f.exp.is_even and not k.is_Integer
            self.multiply(absolute(f.base) if is_even_root else f.base, k * f.exp, is_irreducible)
        elif f.is_Rational:
            self._multiply_by_number(f, k)
        elif f.is_Add and not is_irreducible and (self.factors_sums or not k.is_Integer) and not is_undefined(f):
            self._multiply_by_sum(f, k)
        else:
            self._multiply_by_base(f, k)

    def multiply_by_exp(self, exponent: Formula, k: Formula) -> None:
        for part, multiple in linear_terms(exponent, _is_log_or_choice).items():
            if is_log(part):
                self.multiply(part.args[0], k * multiple)
            elif part != 1 and multiple == 1 and part.has(sp.log, -sp.oo):
                test, *options = part.args
                self.exponents[part.func(test, *(exponential(option, self.region) for option in options))] += k
            else:
                self.exponents[sp.E] += k * multiple * part

    def _multiply_by_number(self, number: Formula, k: Formula) -> None:
        if number <= 0 and (k.is_Integer or number == 0):
            self.exponents[sp.sign(number)] += k
        for side, whole in ((1, abs(number.p)), (-1, number.q)):
            for prime, times in (sp.factorint(whole) if 0 < whole <= MOST_FACTORED else {whole or 1: 1}).items():
                self.exponents[sp.Integer(prime)] += side * times * k

    def _multiply_by_sum(self, f: Formula, k: Formula) -> None:
        factors = factors_of(f)
        if not k.is_Integer and any(times % 2 and not self.region.sign(factor) for factor, times in factors):
            self.exponents[f] += k
            return
        for factor, times in factors:
            self.multiply(factor**times if times % 2 == 0 else factor, k if times % 2 == 0 else k * times, True)

    def _multiply_by_base(self, base: Formula, k: Formula) -> None:
        inner = inside_absolute(base)
        if inner is not None and (k.is_even or self.region.sign(inner)):
            self.multiply(inner if k.is_even else self.region.sign(inner) * inner, k)
        elif inner is not None and inner.is_Mul:
            for factor in inner.args:
                self.multiply(absolute(factor), k)
        elif (base.is_Add or not k.is_Integer) and self.region.sign(base) < 0:
            self.exponents[-base] += k
            self._multiply_by_number(-ONE, k)
        else:
            self.exponents[base] += k

    def powers(self) -> Powers:
        tidy = {base: k if base is sp.E or k.is_Atom else cancelled(k) for base, k in self.exponents.items()}
        return {base: k for base, k in tidy.items() if k != 0 and base != 1}


def _is_log_or_choice(f: Formula) -> bool:
    return f.func in (sp.log, Where, IfZero)


def factors_of(f: Formula, splits_exponents: bool = True) -> list[tuple[Formula, int]]:
    """Its irreducible factors and their powers, but that 1 - exp(-2 y) is left whole."""
    generators = Generators(f, splits_exponents)
    number, factors = irreducible_factors(generators.rational)
    powers = [symbol for symbol, meaning in generators.meanings.items() if meaning.is_Pow or meaning.func is sp.exp]
    found: list[tuple[Formula, int]] = [(number, 1)]
    joined: dict[int, Formula] = defaultdict(lambda: ONE)
    for factor, times in factors:
        if factor.is_Add and factor.free_symbols <= set(powers):
            joined[times] = sp.expand(joined[times] * factor)
        else:
            found.append((factor, times))
    found += [(factor, times) for times, factor in joined.items()]
    return [(generators.restored(factor), times) for factor, times in found]


def powers_of(f: Formula, region: Region, factors_sums: bool = True) -> Powers:
    product = _Product(region, factors_sums)
    product.multiply(f, ONE)
    return product.powers()


def product_of(powers: Powers) -> Formula:
    return sp.Mul(*(sp.exp(k) if base is sp.E else power(base, k) for base, k in powers.items()))


def merged(f: Formula, region: Region, factors_sums: bool = True) -> Formula:
    """f, with each base in one place."""
    return product_of(powers_of(f, region, factors_sums))


def exponential(log_value: Formula, region: Region) -> Formula:
    if log_value == -sp.oo:
        return ZERO
    product = _Product(region, True)
    product.multiply_by_exp(log_value, ONE)
    return product_of(product.powers())


def logarithm(f: Formula, region: Region) -> Formula:
    """log |f|, as a sum."""
    if f == 0:
        return -sp.oo
    terms = []
    for base, k in powers_of(f, region).items():
        if base.func in (Where, IfZero):
            terms.append(k * base.func(base.args[0], *(logarithm(option, region) for option in base.args[1:])))
        elif base != -1:
            is_signed = base.func is not Gamma and not region.sign(base)
            terms.append(k * sp.log(absolute(base) if is_signed else base))
    return sp.Add(*terms)
