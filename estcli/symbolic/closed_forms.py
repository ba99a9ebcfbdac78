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
from estcli.symbolic.products import Powers, logarithm, merged, powers_of
from estcli.symbolic.regions import Region
from estcli.symbolic.translation import power

SYMPY_CALLS = 500_000  # for one of SymPy's own integrals. The elementary ones that it finds take under half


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
    integrals = [_Integral(term, x, low, high, region) for term in terms_of(f, x, region)]
    values = [integral.classical() for integral in integrals]
    total = ZERO
    for integral, value in zip(integrals, values, strict=True):
        found = _by_sympy(integral.term.moving, x, low, high, region) if value is None else value
        if is_undefined(found) or found.has(sp.oo, -sp.oo):
            raise Divergent
        total += integral.term.factor * found
    return total


class _Integral:
    def __init__(self, term: Term, x: sp.Symbol, low: Formula, high: Formula, region: Region) -> None:
        self.term, self.x, self.low, self.high, self.region = term, x, low, high, region

    def classical(self) -> Formula | None:
        """None leaves it to SymPy."""
        methods = self._of_power, self._gauss, self._gamma, self._beta, self._of_parabola
        for method in (*methods, self._of_fractions, self._lognormal, self._by_parts):
            found = method()
            if found is not None:
                return found
        if self._is_hopeless():
            raise NoFormula("an integral has no closed form")
        return None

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
            weight / (side * line[1])
            for weight in coefficients(self.term.polynomial.xreplace({self.x: x}), self.x) or ()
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
        sd = merged(sp.sqrt(variance), self.region)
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
        logs = term.powers.get(sp.log(x), ZERO)
        if not (logs.is_Integer and logs >= 0):
            return None
        if set(term.powers) - {x, sp.log(x)} or uses(exponent, [x]) or parabola is None or len(parabola) != 3:
            return None
        ends = [logarithm(end, self.region) if end != sp.oo else end for end in (self.low, self.high)]
        total = ZERO
        for degree, weight in enumerate(coefficients(term.polynomial, x) or ()):
            slope = parabola[1] + term.powers.get(x, ZERO) + degree + 1
            part = self._gaussian(x**logs, [parabola[0], slope, parabola[2]], *ends) if weight != 0 else ZERO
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
        multiples, shapes = zip(
            *(summand.as_independent(x, as_Add=False) for summand in sp.Add.make_args(moving)), strict=True
        )
        root, m = merged(shapes[0], self.region).as_base_exp()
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

    def _of_parabola(self) -> Formula | None:
        """With u = t^2 about its vertex, t^j (c + a t^2)^k is a beta integral, out to a root or to infinity."""
        x, exponents = self.x, list(self.term.powers.values())
        parabola = coefficients(sp.Mul(*self.term.powers), x)
        if self.term.exponent != 0 or parabola is None or len(parabola) != 3:
            return None
        if not (exponents[0] - exponents[-1]).is_Integer:
            return None
        k, a = min(exponents, key=lambda exponent: exponent - exponents[0]), parabola[2]
        polynomial = self.term.polynomial * sp.Mul(
            *(base ** (exponent - k) for base, exponent in self.term.powers.items())
        )
        centre = cancelled(-parabola[1] / (2 * a))
        c, side = cancelled(parabola[0] - a * centre**2), self.region.sign(a)
        ends = [end if end.is_infinite else cancelled(end - centre) for end in (self.low, self.high)]
        is_whole = all(end == 0 or (end.is_infinite if side > 0 else cancelled(c + a * end**2) == 0) for end in ends)
        if not (side and is_whole and self.region.sign(c) > 0):
            return None
        total = ZERO
        for j, weight in enumerate(coefficients(polynomial.xreplace({x: x + centre}), x) or ()):
            first = sp.Rational(j + 1, 2)
            second = -k - first if side > 0 else k + 1
            if cancelled(weight) != 0:
                self._require_positive(second)
                halves = int(ends[1] != 0) + (-1) ** j * int(ends[0] != 0)
                beta = Gamma(first) * Gamma(second) / Gamma(first + second)
                total += weight * halves * c**k * (c / (side * a)) ** first * beta / 2
        return total

    def _of_fractions(self) -> Formula | None:
        found = partial_fractions(self.term, self.x)
        if found is None:
            return None
        if (self.low.is_infinite or self.high.is_infinite) and not found.falls_fast:
            raise Divergent
        total = definite(found.quotient, self.x, self.low, self.high, self.region) if found.quotient != 0 else ZERO
        for side, end in ((1, self.high), (-1, self.low)):
            for weight, pole, k in found.of_lines if not end.is_infinite else ():
                gap = cancelled(end - pole)
                total += side * weight * (logarithm(gap, self.region) if k == 1 else gap ** (1 - k) / (1 - k))
            for slope, offset, centre, c in found.of_parabolas:
                total += side * self._over_parabola(slope, offset, centre, c, end)
        return total

    def _over_parabola(self, slope: Formula, offset: Formula, centre: Formula, c: Formula, end: Formula) -> Formula:
        """An antiderivative of (slope t + offset)/(t^2 + c), with t = x - centre. Its logarithms cancel at infinity."""
        t, side = end - centre, self.region.sign(c)
        if not side:
            raise NoFormula("an integral has no closed form")
        root = merged(sp.sqrt(side * c), self.region)
        if end.is_infinite:
            return offset * sp.sign(end) * sp.pi / (2 * root) if side > 0 else ZERO
        angle = sp.atan(t / root) if side > 0 else sp.log(self.region.sign(t**2 + c) * (t - root) / (t + root)) / 2
        return slope * logarithm(t**2 + c, self.region) / 2 + offset * angle / root

    def _by_parts(self) -> Formula | None:
        """A polynomial times a power of the logarithm of a line, or times Phi of a line."""
        x, term = self.x, self.term
        if len(term.powers) != 1 or term.exponent != 0:
            return None
        ((base, k),) = term.powers.items()
        along = self._along(base.args[0]) if base.func in (sp.log, Phi) else None
        if along is None or not (k == 1 or (k.is_Integer and k > 0 and base.func is sp.log)):
            return None
        weights, _, ends = along
        primitive = sp.Add(*(weight * x ** (j + 1) / (j + 1) for j, weight in enumerate(weights)))
        if sp.oo in ends or (-sp.oo in ends and base.func is sp.log):
            return None
        outer = base.func(x) ** k
        edges = [ZERO if end in (0, -sp.oo) else (primitive * outer).xreplace({x: end}) for end in ends]
        inner = base.args[0]
        slope = (primitive * outer.diff(x)).xreplace({x: inner}) * self.region.sign(inner.diff(x)) * inner.diff(x)
        return edges[1] - edges[0] - definite(slope, x, self.low, self.high, self.region)

    def _is_hopeless(self) -> bool:
        """Kinds whose integrals need functions that the spec language lacks, such as the incomplete gamma and beta."""
        x, powers = self.x, self.term.powers
        algebraic = [k for base, k in powers.items() if base.is_polynomial(x)]
        divisors = [base for base, k in powers.items() if k.could_extract_minus_sign()]
        line = coefficients(self.term.exponent, x)
        return (
            any(base.has(Phi, Gamma, sp.floor) or uses(k, [x]) for base, k in powers.items())
            or any(not part.exp.is_Rational for base in powers for part in base.atoms(sp.Pow) if uses(part.base, [x]))
            or any(base.has(sp.log) for base in divisors)
            or (
                any(base.has(sp.exp) for base in divisors)
                and (self.term.polynomial != 1 or len(line or ()) not in (1, 2) or bool(algebraic))
            )
            or (self.term.exponent != 0 and (bool(algebraic) or len(line or ()) not in (1, 2)))
            or sum(not (2 * k).is_Integer for k in algebraic) > (len(powers) == 1 or len(algebraic) < len(powers))
        )


class Fractions(NamedTuple):
    """A rational function as a polynomial plus partial fractions."""

    quotient: Formula
    of_lines: list[tuple[Formula, Formula, int]]  # (weight, pole, k) for weight/(x - pole)^k
    of_parabolas: list[tuple[Formula, ...]]  # (slope, offset, centre, c) for (slope t + offset)/(t^2 + c)

    @property
    def falls_fast(self) -> bool:
        """Whether it is at most a multiple of 1/x^2, far out."""
        residues = [weight for weight, _, k in self.of_lines if k == 1] + [
            fraction[0] for fraction in self.of_parabolas
        ]
        return self.quotient == 0 and cancelled(sp.Add(*residues)) == 0


def partial_fractions(term: Term, x: sp.Symbol) -> Fractions | None:
    """If the term's divisors are powers of lines, and parabolas."""
    divisors = {base: coefficients(base, x) or [] for base in term.powers}
    is_rational = all(k.is_Integer and -MOST_DEGREE <= k < 0 for k in term.powers.values())
    is_simple = all(
        len(divisor) == 2 or (len(divisor) == 3 and term.powers[base] == -1) for base, divisor in divisors.items()
    )
    if term.exponent != 0 or not (is_rational and is_simple):
        return None
    found, parts = Fractions(ZERO, [], []), []
    for base, divisor in divisors.items():
        order = -int(term.powers[base])
        rest = term._replace(powers=term.powers | {base: ZERO}).moving / divisor[-1] ** order
        if len(divisor) == 3:
            centre = cancelled(-divisor[1] / (2 * divisor[2]))
            c = cancelled(divisor[0] / divisor[2] - centre**2)
            slope, offset = _modulo_parabola(rest.xreplace({x: x + centre}), x, c)
            found.of_parabolas.append((slope, offset, centre, c))
            parts.append((slope * (x - centre) + offset) / ((x - centre) ** 2 + c))
            continue
        pole = -divisor[0] / divisor[1]
        for j in range(order):
            found.of_lines.append((cancelled(rest.xreplace({x: pole}) / math.factorial(j)), pole, order - j))
            parts.append(found.of_lines[-1][0] / (x - pole) ** (order - j))
            rest = rest.diff(x)
    degree = sum(-term.powers[base] * (len(divisor) - 1) for base, divisor in divisors.items())
    is_improper = len(coefficients(term.polynomial, x) or ()) > degree
    return found._replace(quotient=cancelled(term.moving - sp.Add(*parts))) if is_improper else found


def _modulo_parabola(f: Formula, t: sp.Symbol, c: Formula) -> tuple[Formula, Formula]:
    """(slope, offset) such that a rational function is slope t + offset where t^2 = -c."""

    def reduced(polynomial: Formula) -> list[Formula]:
        terms = coefficients(polynomial, t) or []
        return [sp.Add(*(coefficient * (-c) ** i for i, coefficient in enumerate(terms[start::2]))) for start in (0, 1)]

    (a, b), (p, q) = map(reduced, f.as_numer_denom())
    norm = p**2 + c * q**2
    return cancelled((b * p - a * q) / norm), cancelled((a * p + c * b * q) / norm)


def _by_sympy(f: Formula, x: sp.Symbol, low: Formula, high: Formula, region: Region) -> Formula:
    """SymPy's `integrate`, told the signs of the symbols, and within a budget."""
    whole = sp.Tuple(f, low, high)
    fixed = [part for part in whole.atoms(sp.Function) if not uses(part, [x])] + list(whole.free_symbols)
    plain = {
        part: sp.Symbol(f"#{i}", real=True, positive=True if part != x and region.sign(part) > 0 else None)
        for i, part in enumerate(sorted(fixed, key=sp.default_sort_key))
    }
    whole = whole.xreplace(plain).replace(Phi, lambda z: (1 + sp.erf(z / sp.sqrt(2))) / 2).replace(Gamma, sp.gamma)
    try:
        with limited(SYMPY_CALLS):
            found = sp.integrate(whole[0], (plain[x], *whole[1:]))
    except Exhausted:
        raise
    except Exception as fault:  # SymPy reports what it can't do by many kinds of exception
        raise NoFormula("an integral has no closed form") from fault
    found = found.replace(sp.Piecewise, lambda first, *_: first[0]).replace(sp.erfc, lambda z: 1 - sp.erf(z))
    found = found.replace(sp.erf, lambda z: 2 * Phi(sp.sqrt(2) * z) - 1).replace(sp.gamma, Gamma)
    if found.has(sp.Integral, sp.Limit) or is_undefined(found):
        raise NoFormula("an integral has no closed form")
    return found.replace(sp.Abs, absolute).xreplace({symbol: part for part, symbol in plain.items()})
