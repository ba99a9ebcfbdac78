"""The definite integral of a smooth formula.

It is split into terms of the form polynomial * powers * exp(...), and each is matched with one of the classical
integrals: a power, Gauss's, Euler's gamma and beta, or partial fractions. Only the rest goes to SymPy's `integrate`,
which is slow and writes its answers at length.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp

from estcli.symbolic.budget import Exhausted, limited
from estcli.symbolic.functions import ONE, ZERO, Formula, Gamma, NoFormula, Phi, absolute, is_undefined, uses
from estcli.symbolic.polynomials import MOST_DEGREE, cancelled, coefficients
from estcli.symbolic.products import Powers, logarithm, powers_of
from estcli.symbolic.regions import Region
from estcli.symbolic.translation import power

SYMPY_CALLS = 500_000  # for one of SymPy's own integrals or sums. The elementary ones that it finds take under half


class Divergent(NoFormula):
    def __init__(self) -> None:
        super().__init__("an integral that it needs is infinite")


class Term(NamedTuple):
    """factor * polynomial * the product of the powers * exp(exponent), of which only the factor is free of x."""

    factor: Formula
    polynomial: Formula
    powers: Powers
    exponent: Formula

    @property
    def moving(self) -> Formula:
        return self.polynomial * sp.Mul(*(base**k for base, k in self.powers.items())) * sp.exp(self.exponent)


def terms_of(f: Formula, x: sp.Symbol, region: Region) -> Iterator[Term]:
    factor, f = f.as_independent(x, as_Add=False)
    if f.is_Add and coefficients(f, x) is None and f.has(sp.exp, sp.log, Phi):
        for arg in f.args:
            yield from (term._replace(factor=factor * term.factor) for term in terms_of(arg, x, region))
        return
    polynomial, powers, exponent = ONE, {}, ZERO
    for base, k in powers_of(f, region, factors_sums=not f.is_polynomial(x)).items():
        if not uses(base, [x]):
            fixed, moving = sp.expand_mul(k).as_independent(x, as_Add=True)
            factor *= sp.exp(fixed) if base is sp.E and not moving else ONE if base is sp.E else power(base, fixed)
            exponent += k if base is sp.E and moving else moving * sp.log(base)
        elif k.is_Integer and 0 < k <= MOST_DEGREE and coefficients(base, x) is not None:
            polynomial *= base**k
        else:
            powers[base] = k
    for base, k in powers.items():
        if base.is_Add and k.is_Integer and k > 0 and coefficients(base, x) is None:
            rest = Term(ONE, polynomial, powers | {base: k - 1}, exponent).moving
            for arg in base.args:
                yield from terms_of(factor * arg * rest, x, region)
            return
    yield Term(factor, polynomial, powers, exponent)


def definite(f: Formula, x: sp.Symbol, low: Formula, high: Formula, region: Region) -> Formula:
    """The integral of f over x from low to high. The region says which signs the other symbols have."""
    total = ZERO
    for term in terms_of(f, x, region):
        value = _Integral(term, x, low, high, region).value()
        if is_undefined(value) or value.has(sp.oo, -sp.oo):
            raise Divergent
        total += term.factor * value
    return total


class _Integral:
    def __init__(self, term: Term, x: sp.Symbol, low: Formula, high: Formula, region: Region) -> None:
        self.term, self.x, self.low, self.high, self.region = term, x, low, high, region

    def value(self) -> Formula:
        for method in (self._of_power, self._gauss, self._gamma, self._beta, self._of_fractions, self._lognormal):
            found = method()
            if found is not None:
                return found
        return self._by_sympy()

    def _require_positive(self, *formulas: Formula) -> None:
        if not all(map(self.region.is_mostly_positive, formulas)):
            raise Divergent

    def _along(self, base: Formula) -> tuple[list[Formula], Formula, list[Formula]] | None:
        """With t = base, a line in x: the polynomial's coefficients times |dx/dt|, x in t, and t's ends in order."""
        line = coefficients(base, self.x)
        side = self.region.sign(line[1]) if line is not None and len(line) == 2 else 0
        if line is None or not side:
            return None
        x = (self.x - line[0]) / line[1]
        weights = [
            own / (side * line[1]) for own in coefficients(self.term.polynomial.xreplace({self.x: x}), self.x) or ()
        ]
        ends = [side * end if end.is_infinite else cancelled(line[0] + line[1] * end) for end in (self.low, self.high)]
        return weights, x, ends[::side]

    def _of_power(self) -> Formula | None:
        """The integral of t^k is t^(k + 1)/(k + 1), or log t."""
        if self.term.exponent != 0 or len(self.term.powers) > 1:
            return None
        base, k = next(iter(self.term.powers.items()), (self.x, ZERO))
        along = self._along(base)
        if along is None:
            return None
        weights, _, (low, high) = along
        total = ZERO
        for degree, weight in enumerate(weights):
            order = k + degree + 1
            if cancelled(weight) == 0:
                continue
            if order == 0:
                total += weight * (logarithm(high, self.region) - logarithm(low, self.region))
                continue
            for side, end in ((1, high), (-1, low)):
                if end == 0 or end.is_infinite:
                    self._require_positive(order if end == 0 else -order)
                else:
                    total += side * weight * power(end, order) / order
        return total

    def _gauss(self) -> Formula | None:
        parabola = coefficients(self.term.exponent, self.x)
        if self.term.powers or parabola is None or len(parabola) != 3 or cancelled(parabola[2]) == 0:
            return None
        return self._gaussian(self.term.polynomial, parabola, self.low, self.high)

    def _gaussian(self, polynomial: Formula, parabola: list[Formula], low: Formula, high: Formula) -> Formula | None:
        """By completing the square. With m_k the integral of t^k exp(-t^2/(2 v)), integration by parts gives
        m_k = (k - 1) v m_(k - 2) - [v t^(k - 1) exp(-t^2/(2 v))].
        """
        c, b, a = parabola
        if self.region.sign(a) != -1:
            return None
        variance, centre = cancelled(-1 / (2 * a)), cancelled(-b / (2 * a))
        sd = sp.Mul(*(base**k for base, k in powers_of(sp.sqrt(variance), self.region).items()))
        ends = [(side, end - centre) for side, end in ((1, high), (-1, low)) if not end.is_infinite]
        if high.is_infinite:
            mass = ONE if low.is_infinite else Phi((centre - low) / sd)
        else:
            mass = sp.Add(*(side * Phi(end / sd) for side, end in ends))
        weights = coefficients(polynomial.xreplace({self.x: self.x + centre}), self.x) or []
        moments = [sp.sqrt(2 * sp.pi) * sd * mass]
        for k in range(1, len(weights)):
            edge = sp.Add(*(side * end ** (k - 1) * sp.exp(-(end**2) / (2 * variance)) for side, end in ends))
            moments.append(variance * ((k - 1) * moments[k - 2] - edge))
        peak = cancelled(c + b * centre / 2)
        return sp.exp(peak) * sp.Add(*(weight * moment for weight, moment in zip(weights, moments, strict=True)))

    def _lognormal(self) -> Formula | None:
        """With u = log x, a power times the exponential of a parabola in log x is Gauss's integral."""
        x, term, u = self.x, self.term, sp.Dummy()
        exponent = term.exponent.xreplace({sp.log(x): u})
        parabola = coefficients(exponent, u)
        if set(term.powers) - {x} or uses(exponent, [x]) or parabola is None or len(parabola) != 3:
            return None
        ends = [logarithm(end, self.region) if end != sp.oo else end for end in (self.low, self.high)]
        total = ZERO
        for degree, weight in enumerate(coefficients(term.polynomial, x) or ()):
            slope = parabola[1] + term.powers.get(x, ZERO) + degree + 1
            part = self._gaussian(ONE, [parabola[0], slope, parabola[2]], *ends) if weight != 0 else ZERO
            if part is None:
                return None
            total += weight * part
        return total

    def _gamma(self) -> Formula | None:
        """With u = r t^m, the integral of t^k exp(-r t^m) is that of u^(s - 1) exp(-u), for s = (k + 1)/m."""
        x, term = self.x, self.term
        if term.exponent == 0 or len(term.powers) > 1:
            return None
        base, k = next(iter(term.powers.items()), (x, ZERO))
        along = self._along(base)
        if along is None:
            return None
        weights, inverse, ends = along
        fixed, moving = sp.expand(term.exponent.xreplace({x: inverse})).as_independent(x, as_Add=True)
        multiples, shapes = zip(*(own.as_independent(x, as_Add=False) for own in sp.Add.make_args(moving)), strict=True)
        root, m = shapes[0].as_base_exp()
        if len(set(shapes)) > 1 or root != x or uses(m, [x]) or not self.region.sign(m):
            return None
        rate, side = -cancelled(sp.Add(*multiples)), self.region.sign(m)
        total = ZERO
        for degree, weight in enumerate(weights):
            if cancelled(weight) != 0:
                order = cancelled((k + degree + 1) / m)
                part = self._incomplete_gamma(order, rate, m, ends[::side])
                if part is None:
                    return None
                total += weight * part / (side * m)
        return sp.exp(fixed) * total

    def _incomplete_gamma(self, order: Formula, rate: Formula, m: Formula, ends: list[Formula]) -> Formula | None:
        """The integral of u^(order - 1) exp(-rate u) between the ends' mth powers."""
        vanishing = sp.oo if self.region.sign(m) < 0 else ZERO
        low, high = (ZERO if end == vanishing else sp.oo if end in (0, sp.oo) else end**m for end in ends)
        if high == sp.oo or low == -sp.oo:
            self._require_positive(rate if high == sp.oo else -rate)
        if (low, high) == (0, sp.oo):
            self._require_positive(order)
            return Gamma(order) * power(rate, -order)
        if not (order.is_Integer and 0 < order <= 5 * MOST_DEGREE):
            return None

        def upper_tail(u: Formula) -> Formula:
            if u.is_infinite:
                return ZERO
            terms = (math.perm(order - 1, j) * u ** (order - 1 - j) / rate ** (j + 1) for j in range(order))
            return sp.exp(-rate * u) * sp.Add(*terms)

        return upper_tail(low) - upper_tail(high)

    def _beta(self) -> Formula | None:
        """t^(a - 1) (c - t)^(b - 1) from 0 to c, or t^(a - 1) (c + t)^(-a - b) from 0 on."""
        powers = list(self.term.powers.items())
        if self.term.exponent != 0 or len(powers) != 2:
            return None
        for (base, k), (other, j) in (powers, powers[::-1]):
            along = self._along(base)
            line = along and coefficients(other.xreplace({self.x: along[1]}), self.x)
            if not along or not line or len(line) != 2 or along[2][0] != 0:
                continue
            weights, _, (_, high) = along
            c, slope = map(cancelled, line)
            is_endless = high == sp.oo
            if not is_endless and cancelled(c + slope * high) != 0:
                continue
            total = ZERO
            for degree, weight in enumerate(weights):
                a = k + degree + 1
                b = -j - a if is_endless else j + 1
                if cancelled(weight) != 0:
                    self._require_positive(a, b)
                    width = c / slope if is_endless else high
                    total += weight * power(width, a) * power(c, j) * Gamma(a) * Gamma(b) / Gamma(a + b)
            return total
        return None

    def _of_fractions(self) -> Formula | None:
        found = partial_fractions(self.term, self.x)
        if found is None:
            return None
        quotient, fractions = found
        if (self.low.is_infinite or self.high.is_infinite) and not falls_fast(quotient, fractions):
            raise Divergent
        total = definite(quotient, self.x, self.low, self.high, self.region) if quotient != 0 else ZERO
        for side, end in ((1, self.high), (-1, self.low)):
            for weight, pole, k in fractions if not end.is_infinite else ():
                gap = cancelled(end - pole)
                total += side * weight * (logarithm(gap, self.region) if k == 1 else gap ** (1 - k) / (1 - k))
        return total

    def _by_sympy(self) -> Formula:
        if self._is_hopeless():
            raise NoFormula("an integral has no closed form")
        return by_sympy(sp.integrate, self.term.moving, self.x, self.low, self.high, self.region)

    def _is_hopeless(self) -> bool:
        """Kinds whose integrals need functions that the spec language lacks, such as the incomplete gamma and beta."""
        x, powers = self.x, self.term.powers
        algebraic = [k for base, k in powers.items() if base.is_polynomial(x)]
        divisors = [base for base, k in powers.items() if k.could_extract_minus_sign()]
        line = coefficients(self.term.exponent, x)
        return (
            any(base.has(Phi, Gamma) or uses(k, [x]) for base, k in powers.items())
            or any(base.has(sp.log) for base in divisors)
            or (
                any(base.has(sp.exp) for base in divisors)
                and (self.term.polynomial != 1 or len(line or ()) not in (1, 2))
            )
            or (self.term.exponent != 0 and bool(algebraic))
            or sum(not (2 * k).is_Integer for k in algebraic) > (len(powers) == 1 or len(algebraic) < len(powers))
        )


def partial_fractions(term: Term, x: sp.Symbol) -> tuple[Formula, list[tuple[Formula, Formula, int]]] | None:
    """A polynomial, and the (weight, pole, k) of each weight/(x - pole)^k, if the term's divisors are all lines."""
    lines = {base: coefficients(base, x) or [] for base in term.powers}
    is_rational = all(k.is_Integer and -MOST_DEGREE <= k < 0 for k in term.powers.values())
    if term.exponent != 0 or not is_rational or any(len(line) != 2 for line in lines.values()):
        return None
    fractions = []
    for base, (offset, slope) in lines.items():
        pole, order = -offset / slope, -int(term.powers[base])
        rest = term._replace(powers=term.powers | {base: ZERO}).moving / slope**order
        for j in range(order):
            fractions.append((cancelled(rest.xreplace({x: pole}) / math.factorial(j)), pole, order - j))
            rest = rest.diff(x)
    quotient = ZERO
    if len(coefficients(term.polynomial, x) or ()) > -sum(term.powers.values()):
        quotient = cancelled(term.moving - sp.Add(*(weight / (x - pole) ** k for weight, pole, k in fractions)))
    return quotient, fractions


def falls_fast(quotient: Formula, fractions: list[tuple[Formula, Formula, int]]) -> bool:
    """Whether those partial fractions total at most a multiple of 1/x^2, far out."""
    return quotient == 0 and cancelled(sp.Add(*(weight for weight, _, k in fractions if k == 1))) == 0


def by_sympy(method: Formula, f: Formula, x: sp.Symbol, low: Formula, high: Formula, region: Region) -> Formula:
    """SymPy's `integrate` or `summation`, told the signs of the symbols, and within a budget."""
    whole = sp.Tuple(f, low, high)
    fixed = [part for part in whole.atoms(sp.Function) if not uses(part, [x])] + list(whole.free_symbols)
    plain = {
        part: sp.Symbol(f"#{i}", real=True, positive=True if part != x and region.sign(part) > 0 else None)
        for i, part in enumerate(sorted(fixed, key=sp.default_sort_key))
    }
    whole = whole.xreplace(plain).replace(Phi, lambda z: (1 + sp.erf(z / sp.sqrt(2))) / 2).replace(Gamma, sp.gamma)
    try:
        with limited(SYMPY_CALLS):
            found = method(whole[0], (plain[x], *whole[1:]))
    except Exhausted:
        raise
    except Exception as fault:  # SymPy reports what it can't do by many kinds of exception
        raise NoFormula("an integral or a sum has no closed form") from fault
    found = found.replace(sp.Piecewise, lambda first, *_: first[0]).replace(sp.erfc, lambda z: 1 - sp.erf(z))
    found = found.replace(sp.erf, lambda z: 2 * Phi(sp.sqrt(2) * z) - 1).replace(sp.gamma, Gamma)
    if found.has(sp.Integral, sp.Sum, sp.Limit) or is_undefined(found):
        raise NoFormula("an integral or a sum has no closed form")
    return found.replace(sp.Abs, absolute).xreplace({symbol: part for part, symbol in plain.items()})
