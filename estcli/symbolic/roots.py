"""The real roots of a formula in one symbol, by factoring it and inverting functions.

The list may hold extra roots, and roots that are real only for some values of the other symbols. Callers try each.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import sympy as sp

from estcli.symbolic.functions import ONE, ZERO, Formula, NoFormula, Phi, Phi_inv, Switch, is_undefined, uses
from estcli.symbolic.polynomials import Generators, cancelled, coefficients, irreducible_factors


def first_switch(f: Formula, symbols: frozenset[sp.Symbol] | None = None) -> Switch | None:
    """One whose margin holds no other, and uses one of these symbols if any are given."""
    if symbols is not None and not uses(f, symbols):
        return None
    if isinstance(f, Switch):
        margin = f.branches()[0]
        if symbols is None or uses(margin, symbols):
            return first_switch(margin, symbols) or f
    for arg in f.args:
        found = first_switch(arg, symbols)
        if found is not None:
            return found
    return None


@functools.lru_cache(maxsize=4096)
def roots(f: Formula, x: sp.Symbol) -> tuple[Formula, ...] | None:
    """Where f is 0, or may jump. None if that can't be solved for."""
    try:
        return tuple(dict.fromkeys(root for root in _roots(f, x) if not is_undefined(root) and not root.has(sp.oo)))
    except NoFormula:
        return None


def _roots(f: Formula, x: sp.Symbol) -> Iterator[Formula]:
    if not uses(f, [x]) or is_undefined(f):
        return
    switch = first_switch(f, frozenset([x]))
    if switch is not None:
        margin, *options = switch.branches()
        for branch in (margin, *(f.xreplace({switch: option}) for option in options)):
            yield from _roots(branch, x)
        return
    if f.has(sp.oo, -sp.oo):
        return
    line = coefficients(f, x)
    if line is not None and len(line) == 2 and line[1].is_Rational and line[1]:
        yield -line[0] / line[1]
        return
    generators = Generators(f)
    moving = [x, *(symbol for symbol, meaning in generators.meanings.items() if uses(meaning, [x]))]
    for factor, count in irreducible_factors(generators.rational)[1]:
        used = [symbol for symbol in moving if uses(factor, [symbol])]
        if count > 0 and len(used) == 1:
            terms = [generators.restored(term) for term in sp.Poly(factor, used[0]).all_coeffs()[::-1]]
            for value in _polynomial_roots(terms):
                yield from _solutions(generators.restored(used[0]), value, x)
        elif count > 0 and used:
            yield from _of_several_generators(factor, used, generators, x)


def _polynomial_roots(terms: list[Formula]) -> list[Formula]:
    """From the coefficients, lowest first: of a line or a parabola, in x or in a power of x."""
    degrees = [k for k, term in enumerate(terms) if term != 0]
    if degrees == [1]:
        return [ZERO]
    step = functools.reduce(sp.igcd, degrees)
    match terms[::step]:
        case [c, b]:
            found = [-c / b]
        case [c, b, a]:
            found = [(-b + side * sp.sqrt(cancelled(b**2 - 4 * a * c))) / (2 * a) for side in (1, -1)]
        case _:
            raise NoFormula
    if step == 1:
        return found
    return [
        side * sp.root(radicand, step) for value in found for side, radicand in ((1, value), (-1, (-1) ** step * value))
    ]


def _solutions(part: Formula, value: Formula, x: sp.Symbol) -> Iterator[Formula]:
    """The x at which a generator has this value."""
    if part == x:
        yield value
        return
    inner = part.args[0]
    if part.is_Pow and not uses(part.exp, [x]):
        targets = [value ** (1 / part.exp) if value else ZERO]
    elif part.is_Pow and not uses(inner, [x]):
        inner, targets = part.exp, [sp.log(value) / sp.log(inner)]
    elif part.func in (sp.sin, sp.cos):
        offset = sp.pi / 2 if part.func is sp.sin else ZERO
        targets = [offset + side * sp.acos(value) + 2 * sp.pi * turn for side in (1, -1) for turn in (0, 1, -1)]
    elif part.func in _INVERSES:
        targets = [_INVERSES[part.func](value)]
    else:
        raise NoFormula
    for target in targets:
        yield from _roots(inner - target, x)


_INVERSES = {sp.exp: sp.log, sp.log: sp.exp, Phi: Phi_inv, Phi_inv: Phi, sp.atan: sp.tan, sp.tan: sp.atan}


def _of_several_generators(
    factor: Formula, used: list[sp.Symbol], generators: Generators, x: sp.Symbol
) -> Iterator[Formula]:
    """Two terms are equal where their logarithms are. A sum of logarithms is the logarithm of a product."""
    polynomial = sp.Poly(factor, *used)
    parts = [generators.restored(symbol) for symbol in used]
    terms = [(powers, generators.restored(number)) for powers, number in polynomial.terms()]
    if len(terms) == 2 and all(part.func is sp.exp or (part.is_Pow and not uses(part.base, [x])) for part in parts):
        (first, a), (second, b) = terms
        logs = [exponent * sp.log(base) for base, exponent in (part.as_base_exp() for part in parts)]
        yield from _roots(sum((i - j) * log for i, j, log in zip(first, second, logs, strict=True)) - sp.log(-b / a), x)
    elif len(terms) == 2 and all(part == x or (part.is_Pow and part.base == x) for part in parts):
        (first, a), (second, b) = terms
        exponents = [part.as_base_exp()[1] for part in parts]
        yield (-b / a) ** (1 / sum((i - j) * k for i, j, k in zip(first, second, exponents, strict=True)))
    elif polynomial.is_linear and all(part.func is sp.log for part in parts):
        weights = [polynomial.coeff_monomial(symbol) for symbol in (*used, ONE)]
        ratios = [generators.restored(cancelled(weight / weights[0])) for weight in weights]
        if not all(ratio.is_Integer for ratio in ratios[:-1]):
            raise NoFormula
        product = sp.Mul(*(part.args[0] ** ratio for part, ratio in zip(parts, ratios, strict=False)))
        yield from _roots(product - sp.exp(-ratios[-1]), x)
    elif len(parts) == 2 and parts[0] == x and parts[1].is_Pow and parts[1].exp == sp.S.Half:
        free, multiple = coefficients(factor, used[1])[:2]  # type: ignore[index]
        yield from _roots(generators.restored(free**2) - generators.restored(multiple**2) * parts[1].base, x)
    else:
        raise NoFormula
