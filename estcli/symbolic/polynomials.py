"""Any formula as a rational function of its generators, so that SymPy's exact polynomial algebra applies to it.

A generator is a symbol, or a part that is no sum, product or whole power: exp(y), x^a, sqrt(s), Phi(z). Related parts
share one, so that x^(a + 1) is x times x^a, and Gamma(a + 1) is a Gamma(a).
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import sympy as sp
from sympy.polys.matrices import DomainMatrix

from estcli.symbolic.functions import ONE, Formula, Gamma

MOST_TERMS = 300  # of a power of a sum that is multiplied out
MOST_SPLIT = 6  # terms of an exponent that each get a generator: the cost of factoring grows steeply with those
MOST_DEGREE = 12  # to which a shared generator is raised, or of the product that relates two gamma functions


def _parts(f: Formula) -> Iterator[Formula]:
    if f.is_Add or f.is_Mul or f.func is sp.Tuple:
        for arg in f.args:
            yield from _parts(arg)
    elif f.is_Pow and f.exp.is_Integer and not _is_high_power(f):
        yield from _parts(f.base)
    elif not (f.is_Rational or f.is_Symbol):
        yield f


def _is_high_power(f: Formula) -> bool:
    """Of a sum, which would be too long multiplied out."""
    return f.base.is_Add and f.exp.is_Integer and math.comb(abs(f.exp) + len(f.base.args) - 1, abs(f.exp)) > MOST_TERMS


def _is_power(part: Formula) -> bool:
    return (part.is_Pow and not _is_high_power(part)) or part.func is sp.exp or part is sp.E


@functools.lru_cache(maxsize=4096)
def _is_short(exponent: Formula) -> bool:
    return len(sp.Add.make_args(sp.expand(exponent))) <= MOST_SPLIT


class Generators:
    """`rational` is the formula, with new symbols for the generators that `meanings` lists.

    With `splits_exponents`, exp(a + b) is exp(a) exp(b). That shows more common factors, but breaks up a square.
    """

    def __init__(self, f: Formula, splits_exponents: bool = True) -> None:
        self.meanings: dict[sp.Symbol, Formula] = {}
        self._symbols: dict[Formula, sp.Symbol] = {}
        parts = list(dict.fromkeys(_parts(f)))
        powers = [
            part
            for part in parts
            if _is_power(part) and (part.func is not sp.exp or (splits_exponents and _is_short(part.args[0])))
        ]
        gammas = [part for part in parts if part.func is Gamma]
        self._replacements = self._of_powers(powers) | self._of_gammas(gammas)
        self._replacements |= {part: self._symbol(part) for part in parts if part not in self._replacements}
        self.rational = self._replaced(f)

    def restored(self, f: Formula) -> Formula:
        return f.xreplace(self.meanings)

    def _symbol(self, meaning: Formula) -> sp.Symbol:
        if meaning not in self._symbols:
            self._symbols[meaning] = sp.Symbol(f"#{len(self._symbols)}")
            self.meanings[self._symbols[meaning]] = meaning
        return self._symbols[meaning]

    def _replaced(self, f: Formula) -> Formula:
        if f in self._replacements:
            return self._replacements[f]
        return f.func(*map(self._replaced, f.args)) if f.args else f

    def _of_powers(self, powers: list[Formula]) -> dict[Formula, Formula]:
        uses: dict[tuple[Formula, Formula], list[tuple[Formula, Formula]]] = defaultdict(list)
        found = dict.fromkeys(powers, ONE)
        for part in powers:
            base, exponent = part.as_base_exp()
            for term in sp.Add.make_args(sp.expand(exponent)):
                multiple, unit = term.as_coeff_Mul()
                if unit == 1 and not any(_parts(base)) and not base.is_Symbol:
                    whole = int(multiple) if multiple.is_Integer else multiple.p // multiple.q
                    found[part] *= base**whole
                    multiple -= whole
                if multiple:
                    uses[base, unit].append((part, multiple))
        for (base, unit), users in uses.items():
            if unit == 1 and (base.is_Symbol or base is sp.pi):  # beside sqrt(s), s is its square
                users.append((base, ONE))
                found[base] = ONE
            common = functools.reduce(sp.gcd, [abs(multiple) for _, multiple in users])
            for part, multiple in users:
                step = common if abs(multiple / common) <= MOST_DEGREE else abs(multiple)
                found[part] *= self._symbol(base ** (step * unit)) ** (multiple / step)
        return found

    def _of_gammas(self, gammas: list[Formula]) -> dict[Formula, Formula]:
        found: dict[Formula, Formula] = {}
        least: dict[tuple[Formula, Formula], Formula] = {}
        for part in sorted(gammas, key=lambda part: part.args[0].as_coeff_Add()[0]):
            shift, rest = part.args[0].as_coeff_Add()
            start: Formula = least.setdefault((rest, shift % 1), part.args[0])
            steps = part.args[0] - start
            if steps <= MOST_DEGREE and not any(_parts(start)):
                found[part] = self._symbol(Gamma(start)) * sp.Mul(*(start + k for k in range(steps)))
        return found


def fraction(rational: Formula) -> tuple[Formula, Formula]:
    """The numerator and denominator of a rational function, multiplied out and in lowest terms."""
    if rational.is_Rational:
        return rational.as_numer_denom()
    element = _in_field(rational)
    return element.numer.as_expr(), element.denom.as_expr()


def _in_field(rational: Formula) -> sp.polys.fields.FracElement:
    return sp.field(sorted(rational.free_symbols, key=str), sp.ZZ)[0].from_expr(rational)


@functools.lru_cache(maxsize=4096)
def irreducible_factors(rational: Formula) -> tuple[Formula, tuple[tuple[Formula, int], ...]]:
    """A rational function's numerical coefficient, and each factor with its power, which is negative in a divisor."""
    if rational.is_Rational:
        return rational, ()
    element = _in_field(rational)
    coefficient, factors = ONE, []
    for side, polynomial in ((1, element.numer), (-1, element.denom)):
        number, factored = _factors(polynomial)
        coefficient *= sp.Integer(number) ** side
        factors += [(factor, side * count) for factor, count in factored]
    return coefficient, tuple(factors)


def _factors(polynomial: sp.polys.rings.PolyElement) -> tuple[int, list[tuple[Formula, int]]]:
    """Monomials and unused symbols are set aside first, since SymPy's work grows steeply with the symbols' count."""
    if polynomial.is_ground:
        return int(polynomial.LC), []
    symbols = polynomial.ring.symbols
    least = [min(powers) for powers in zip(*polynomial.monoms(), strict=True)]
    monomials = [(symbol, count) for symbol, count in zip(symbols, least, strict=True) if count]
    used = [i for i, degree in enumerate(polynomial.degrees()) if degree > least[i]]
    if not used:
        return int(polynomial.LC), monomials
    terms = {tuple(powers[i] - least[i] for i in used): number for powers, number in polynomial.terms()}
    rest = sp.ring([symbols[i] for i in used], sp.ZZ)[0].from_dict(terms)
    if any(rest.degree(x) == 1 and len(rest.coeff_wrt(x, 1)) == 1 for x in rest.ring.gens):
        number, primitive = rest.primitive()  # of degree 1 in a symbol whose coefficient is a monomial: irreducible
        side = 1 if primitive.LC > 0 else -1
        return side * int(number), [*monomials, ((side * primitive).as_expr(), 1)]
    number, factors = rest.factor_list()
    return int(number), monomials + [(factor.as_expr(), count) for factor, count in factors]


def coefficients(f: Formula, x: sp.Symbol) -> list[Formula] | None:
    """Those of 1, x, x^2 and so on, if f is written as a polynomial in x. They are not multiplied out."""
    if not f.has(x):
        return [f]
    if f == x:
        return [sp.S.Zero, ONE]
    if f.is_Pow and f.exp.is_Integer and 0 < f.exp <= 10 * MOST_DEGREE:
        parts = [coefficients(f.base, x)] * int(f.exp)
    elif f.is_Add or f.is_Mul:
        parts = [coefficients(arg, x) for arg in f.args]
    else:
        return None
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    if f.is_Add:
        return [sp.Add(*(part[k] for part in known if k < len(part))) for k in range(max(map(len, known)))]
    return functools.reduce(_convolved, known)


def _convolved(a: list[Formula], b: list[Formula]) -> list[Formula]:
    places = range(len(a) + len(b) - 1)
    return [sp.Add(*(a[i] * b[k - i] for i in range(len(a)) if 0 <= k - i < len(b))) for k in places]


@functools.lru_cache(maxsize=4096)
def cancelled(f: Formula) -> Formula:
    """f over one denominator, multiplied out. It is 0 if its terms cancel."""
    if f.is_Atom:
        return f
    generators = Generators(f)
    above, below = fraction(generators.rational)
    return generators.restored(above) / generators.restored(below)


def monomials(f: Formula, symbols: Sequence[sp.Symbol]) -> dict[tuple[int, ...], Formula] | None:
    """The coefficient of each product of their powers, if f is written as a polynomial in these symbols."""
    terms: dict[tuple[int, ...], Formula] = {(): f}
    for symbol in symbols:
        split: dict[tuple[int, ...], Formula] = {}
        for degrees, term in terms.items():
            in_symbol = coefficients(term, symbol)
            if in_symbol is None:
                return None
            split |= {(*degrees, k): coefficient for k, coefficient in enumerate(in_symbol) if coefficient != 0}
        terms = split
    return terms


def solved(matrix: Sequence[Sequence[Formula]], sides: Sequence[Sequence[Formula]]) -> list[list[Formula]]:
    """For each right side, one solution of the linear equations. Where the matrix is singular, free entries are 0."""
    size = len(matrix)
    generators = Generators(sp.Tuple(*(sp.Tuple(*row, *(side[i] for side in sides)) for i, row in enumerate(matrix))))
    rows = [list(row) for row in generators.rational]
    reduced, pivots = DomainMatrix.from_list_sympy(size, size + len(sides), rows).to_field().rref()
    entries = generators.restored(reduced.to_Matrix())
    return [
        [entries[pivots.index(i), size + j] if i in pivots else sp.S.Zero for i in range(size)]
        for j in range(len(sides))
    ]
