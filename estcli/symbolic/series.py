"""The sum of a smooth formula over whole numbers.

The ratio of a term to the one before tells which series it is: geometric, exponential or binomial (Petkovšek, Wilf and
Zeilberger, "A = B", 1996, chapter 3). A rational function is summed by partial fractions.
"""

from __future__ import annotations

import math

import sympy as sp

from estcli.symbolic.closed_forms import Divergent, Term, partial_fractions, terms_of
from estcli.symbolic.functions import ONE, ZERO, Formula, NoFormula, uses
from estcli.symbolic.polynomials import cancelled, coefficients
from estcli.symbolic.products import merged
from estcli.symbolic.regions import Region

MOST_TERMS = 64  # that are added one by one


def summed(f: Formula, k: sp.Symbol, low: Formula, high: Formula, region: Region) -> Formula:
    """The sum of f over k from low to high."""
    count = high - low + 1
    if count.is_Integer and count <= MOST_TERMS:
        return sp.Add(*(f.xreplace({k: low + i}) for i in range(count)))
    total = ZERO
    for term in terms_of(f, k, region):
        found = None if low.is_infinite else _rational(term, k, low, high)
        if found is None and not low.is_infinite:
            found = _hypergeometric(term, k, low, high, region)
        if found is None:
            raise NoFormula("a sum has no closed form")
        total += term.factor * found
    return total


def step_ratio(f: Formula, k: sp.Symbol, region: Region) -> Formula:
    """f(k + 1)/f(k)."""
    return cancelled(merged(f.xreplace({k: k + 1}) / f, region, factors_sums=False))


def _rational(term: Term, k: sp.Symbol, low: Formula, high: Formula) -> Formula | None:
    """The sum of 1/(k + a)^s from k = 0 on is Hurwitz's zeta(s, a), and for s = 1 counts as -digamma(a)."""
    if not term.powers and term.exponent == 0 and high != sp.oo:  # Faulhaber's formula
        weights = enumerate(coefficients(term.polynomial, k) or (), start=1)
        return sp.Add(*(weight * (sp.bernoulli(j, high + 1) - sp.bernoulli(j, low)) / j for j, weight in weights))
    if high == sp.oo and any(exponent.is_Integer and exponent < -2 for exponent in term.powers.values()):
        raise NoFormula("a sum needs the zeta function, which the spec language lacks")
    found = partial_fractions(term, k) if high == sp.oo else None
    if found is None or found.of_parabolas:
        return None
    if not found.falls_fast:
        raise Divergent
    total = ZERO
    for weight, pole, s in found.of_lines:
        total += weight * (-1) ** s * sp.expand_func(sp.polygamma(s - 1, low - pole)) / math.factorial(s - 1)
    return cancelled(total)


def _hypergeometric(term: Term, k: sp.Symbol, low: Formula, high: Formula, region: Region) -> Formula | None:
    """With j = k - low, the series F(z) = sum of c_j z^j is known, and a factor j is the operator z d/dz."""
    kernel = term._replace(polynomial=ONE).moving
    ratio = step_ratio(kernel, k, region).xreplace({k: k + low})
    z = sp.Dummy()
    line = coefficients(cancelled(ratio * (k + 1)), k)
    if not uses(ratio, [k]):
        if ratio == 1:
            return None
        rate, series = ratio, (1 - (ZERO if high == sp.oo else z ** (high - low + 1))) / (1 - z)
    elif line is None or len(line) > 2 or high != sp.oo and cancelled(ratio.xreplace({k: high - low})) != 0:
        return None
    elif len(line) == 1:
        rate, series = line[0], sp.exp(z)
    else:
        rate, series = line[1], (1 - z) ** cancelled(-line[0] / line[1])
    if high == sp.oo and series.func is not sp.exp and not region.is_mostly_positive(1 - rate**2):
        raise Divergent
    total = ZERO
    for weight in coefficients(term.polynomial.xreplace({k: k + low}), k) or ():
        total += weight * series.xreplace({z: rate})
        series = z * series.diff(z)
    return kernel.xreplace({k: low}) * total
