"""The mean of a formula of the unknowns and the data, over the whole model.

It is the tower rule: the last variable is averaged out given those before it, and so on up. A polynomial of degree
two needs only each law's mean and variance, and a polynomial in sums of draws needs only one draw's cumulants.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import sympy as sp
from sympy.utilities.iterables import multiset_partitions

from estcli.symbolic.budget import Exhausted
from estcli.symbolic.closed_forms import Divergent
from estcli.symbolic.draws import Draws
from estcli.symbolic.functions import ONE, Formula, Gamma, NoFormula, Phi, uses
from estcli.symbolic.integrals import integral
from estcli.symbolic.model import Model, Node, product
from estcli.symbolic.piecewise import Piece
from estcli.symbolic.polynomials import cancelled, coefficients, monomials
from estcli.symbolic.products import logarithm
from estcli.symbolic.regions import Region
from estcli.symbolic.roots import roots
from estcli.symbolic.simplify import Simplifier

MOST_FACTORS = 4  # in a product of sums: the square of a sample variance has four


def expectation(f: Formula, model: Model) -> Formula:
    everywhere = Region(model.symbols)
    if model.written is not None:
        return _over_all(f, model.written, [x for node in model.nodes for x in node.symbols], model)
    if all(monomials(f, _variables(node, f)) is not None for node in model.likelihoods):
        return Simplifier(everywhere)(averaged(f, model.nodes))
    nodes = [node if node.draws is None else node_of_statistic(node, node.draws, f) for node in model.nodes]
    return _over_all(f, product([node.density for node in nodes]), [x for node in nodes for x in node.symbols], model)


def _over_all(f: Formula, joint: Piece, variables: list[sp.Symbol], model: Model) -> Formula:
    """An estimator is awkward in the data, so the unknowns go first if the ranges' own order leads nowhere."""
    everywhere, piece = Region(model.symbols), joint.times(Piece(f))
    observed = [x for x in variables if x not in model.unknowns]
    divisors = [part.base for part in f.atoms(sp.Pow) if part.exp.is_negative]
    continuous = [x for x in observed if x not in model.symbols.values and x not in model.few_values]
    if any(uses(part, continuous) for base in divisors for part in base.atoms(sp.exp, sp.log, Phi)):
        raise NoFormula("an integral has no closed form")  # as with the ratio in a truncated normal's mean
    orders = [variables, observed + [x for x in variables if x not in observed]]
    first, second = orders if monomials(f, observed) is not None else orders[::-1]
    try:
        found = integral(piece, first, everywhere)
    except (Exhausted, Divergent):
        raise
    except NoFormula:
        found = integral(piece, second, everywhere)
    return Simplifier(everywhere)(found)


def _variables(node: Node, f: Formula) -> list[sp.Symbol]:
    return [x for x in (node.draws.statistics if node.draws else node.symbols) if uses(f, [x])]


def averaged(f: Formula, nodes: Sequence[Node]) -> Formula:
    """The mean over these nodes, given any before them."""
    for node in reversed(nodes):
        if _variables(node, f):
            f = of_one_draw(f, node) if node.draws is None else _of_draws(f, node, node.draws)
    return f


def of_one_draw(f: Formula, node: Node) -> Formula:
    terms = monomials(f, node.symbols)
    if terms is None or max(map(sum, terms), default=0) > 2 or node.moments is None:
        return Simplifier(node.region)(integral(node.density.times(Piece(f)), node.symbols, node.region))
    mean, covariance = node.moments
    total = []
    for degrees, coefficient in terms.items():
        places = tuple(i for i, degree in enumerate(degrees) for _ in range(degree))
        total.append(
            coefficient * (sp.Mul(*(mean[i] for i in places)) + (covariance[places] if len(places) == 2 else 0))
        )
    return cancelled(sp.Add(*total))


def _of_draws(f: Formula, node: Node, draws: Draws) -> Formula:
    """The mean of a product of sums is a sum over its partitions of products of cumulants, and cumulants add."""
    plain = f.xreplace(draws.spreads)
    sums = [total for total in draws.sums if uses(plain, [total])]
    terms = None if uses(f, draws.extremes.values()) else monomials(plain, sums)
    if terms is None or max(map(sum, terms), default=0) > MOST_FACTORS:
        return of_one_draw(f, node_of_statistic(node, draws, f))

    def cumulant(parts: list[Formula]) -> Formula:
        total = []
        for blocks in _partitions(parts):
            means = [of_one_draw(sp.Mul(*block), node) for block in blocks]
            total.append((-1) ** (len(blocks) - 1) * math.factorial(len(blocks) - 1) * sp.Mul(*means))
        return draws.total(cancelled(sp.Add(*total)), draws.symbols.letters.keys() | draws.symbols.variables)

    total = []
    for degrees, coefficient in terms.items():
        parts = [draws.sums[total_of] for total_of, degree in zip(sums, degrees, strict=True) for _ in range(degree)]
        total += [coefficient * sp.Mul(*map(cumulant, blocks)) for blocks in _partitions(parts)]
    return cancelled(sp.Add(*total))


def _partitions(parts: list[Formula]) -> list[list[list[Formula]]]:
    if not parts:
        return [[]]
    return [[[parts[i] for i in block] for block in blocks] for blocks in multiset_partitions(len(parts))]


def node_of_statistic(node: Node, draws: Draws, f: Formula) -> Node:
    """The law of the one statistic of these draws that f uses."""
    used = _variables(node, f)
    if not used:
        return Node((), node.region, (), lambda: Piece(ONE))
    if len(used) > 1 or draws.y in draws.symbols.integers or draws.y in draws.symbols.values or draws.columns:
        raise NoFormula("the law of the draws' statistics has no formula")
    (statistic,) = used
    if statistic in draws.sums:
        density = _density_of_sum(node, draws, statistic)
    elif statistic in draws.spreads:
        raise NoFormula("the law of the draws' statistics has no formula")
    else:
        side = 1 if statistic == draws.extremes.get(1) else -1
        at_statistic = node.density.given({draws.y: statistic})
        region = node.region.where(*at_statistic.margins)
        tail = integral(node.density.times(Piece(ONE, (side * (statistic - draws.y),))), [draws.y], region)
        density = at_statistic.times(Piece(draws.n * Simplifier(region)(tail) ** (draws.n - 1)))
    return Node((statistic,), node.region, density.margins, lambda: density)


def _density_of_sum(node: Node, draws: Draws, total: sp.Symbol) -> Piece:
    """Two kernels keep their form under convolution: t^(k - 1) exp(-r t), and exp(-(t - m)^2/(2 v)).

    The slope of the log density of one term t shows if it has either.
    """
    t, n, inside = total, draws.n, node.region.where(*node.margins)
    part = draws.sums[total]
    for y in (roots(part - t, draws.y) or ())[:1]:
        slope = logarithm(node.density.value, inside).diff(draws.y).xreplace({draws.y: y}) * y.diff(t)
        terms = coefficients(cancelled(t * (slope + y.diff(t, 2) / y.diff(t))), t)
        side = inside.sign(part)
        if terms is not None and len(terms) == 2 and side:
            k, rate, size = n * (terms[0] + 1), -side * terms[1], side * t
            return Piece(rate**k * size ** (k - 1) * sp.exp(-rate * size) / Gamma(k), (size,))
        if terms is not None and len(terms) == 3 and terms[0] == 0 and not node.margins:
            variance, mean = -n / terms[2], -n * terms[1] / terms[2]
            return Piece(sp.exp(-((t - mean) ** 2) / (2 * variance)) / sp.sqrt(2 * sp.pi * variance))
    raise NoFormula("the law of the draws' sum has no formula")
