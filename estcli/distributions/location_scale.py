"""Reading a location and a scale off a written density."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from estcli.distributions.support import ONE, ZERO
from estcli.graph.analysis.entrywise import is_elementwise, only_pads, rebuilt
from estcli.graph.arithmetic import absolute, add, divide, exp, log, multiply, negative, power, square, subtract, where
from estcli.graph.expr import Expr, Operation, walk
from estcli.graph.special.logs import mixed_terms
from estcli.graph.structure import is_same, rewrite


def written_as(op: Operation, y: Expr, z: Expr, formulas: list[Expr]) -> tuple[Expr | None, list[Expr]]:
    """a, and the formulas in terms of z = op(y, a), if they use y only as z or -z. `op` subtracts or divides."""
    steps, others = {}, []
    for node in (node for node in walk(formulas) if node.op is op):
        first, second = node.args
        if _is_symbol(first, y) or (op is divide and first.op is negative and _is_symbol(first.args[0], y)):
            steps[node] = -z if first.op is negative else z
            others.append(second)
        elif op is subtract and _is_symbol(second, y):
            steps[node] = -z
            others.append(first)
    if not others or y.name in others[0].names or not all(is_same(a, others[0]) for a in others):
        return None, formulas
    if not all(is_elementwise(f, y) for f in formulas):
        return None, formulas
    changed = [rebuilt(f, y, y, steps) for f in formulas]
    return (None, formulas) if any(y.name in f.names for f in changed) else (others[0], changed)


class _Monomial(NamedTuple):
    """coefficient * unit. The unit uses z alone, and scaling z by b > 0 scales it by b to this degree."""

    coefficient: Expr
    unit: Expr
    degree: float


def without_scale(z: Expr, log_density: Expr) -> tuple[Expr, Expr] | None:
    """b, and the log density of z / b up to a constant, as a formula of z. b is NaN where it isn't positive.

    z must enter through one monomial, as in -rate*abs(z), beside any multiples of the logs of others.
    """
    if not is_elementwise(log_density, z):
        return None
    (log_density,) = rewrite([log_density], lambda node: _with_weighted_exponents(node, z))
    monomials, found = _monomials(log_density, z), list[_Monomial]()

    def standard(x: Expr, is_term: bool) -> Expr:
        """A term of the whole may change by a constant."""
        if z.name not in x.names:
            return ZERO if is_term else x
        if x in monomials:
            found.append(monomials[x])
            return monomials[x].unit
        if only_pads(x):
            return standard(x.args[0], is_term)
        assert x.op is not None
        if is_term and x.op is log and x.args[0] in monomials:
            return log(monomials[x.args[0]].unit)
        if x.op is multiply and any(arg.is_constant for arg in x.args):
            return multiply(*(arg if arg.is_constant else standard(arg, is_term) for arg in x.args))
        return x.op(*(standard(arg, is_term and x.op in (add, subtract, negative)) for arg in x.args))

    shape = standard(log_density, True)
    if not found or any(x.degree != found[0].degree or not is_same(x.coefficient, found[0].coefficient) for x in found):
        return None
    coefficient, _, degree = found[0]
    return where(coefficient > 0, coefficient ** (-1 / degree), np.nan), shape


def _with_weighted_exponents(node: Expr, z: Expr) -> Expr:
    """The stable form of log(1 + z^2 / exp(t)) keeps t apart from z. Here they are one product again."""
    terms = mixed_terms(node)
    if not terms or any(z.name in t.names for _, t in terms):
        return node
    return log(reduce(add, (w * exp(t) for w, t in terms)))


def _monomials(f: Expr, z: Expr) -> dict[Expr, _Monomial]:
    """Each node that is one."""
    found: dict[Expr, _Monomial] = {}
    for node in walk([f]):
        if node.name == z.name:
            found[node] = _Monomial(ONE, z, 1)
        inner = [arg for arg in node.args if z.name in arg.names]
        if len(inner) != 1 or inner[0] not in found or node.op is None:
            continue
        op, is_first = node.op, node.args[0] is inner[0]
        (coefficient, unit, degree), other = found[inner[0]], node.args[-1 if is_first else 0]
        if only_pads(node) or op is negative:
            found[node] = _Monomial(coefficient, -unit if op is negative else unit, degree)
        elif op in (absolute, square):
            found[node] = _Monomial(op(coefficient), op(unit), degree * op.homogeneity[0])
        elif op is power and node.args[1].is_constant and not other.shape and other.value:
            found[node] = _Monomial(coefficient**other, unit**other, degree * float(other.value))
        elif op in (multiply, divide):
            sign, rest = _parted(other)
            if is_first or op is multiply:
                found[node] = _Monomial(op(coefficient, rest), sign * unit, degree)
            else:
                found[node] = _Monomial(rest / coefficient, sign / unit, -degree)
    return found


def _parted(x: Expr) -> tuple[float, Expr]:
    """The sign that a product shows, and the rest of it."""
    if x.op is negative:
        sign, rest = _parted(x.args[0])
        return -sign, rest
    if x.op in (multiply, divide) and x.op is not None:
        (first_sign, first), (second_sign, second) = map(_parted, x.args)
        return first_sign * second_sign, x.op(first, second)
    return (-1, -x) if x.is_constant and (x.value < 0).all() else (1, x)


def varying_terms(x: Expr, y: Expr) -> Expr:
    """A sum, less its terms that don't use y."""
    if y.name not in x.names:
        return ZERO
    return x.op(*(varying_terms(arg, y) for arg in x.args)) if x.op in (add, subtract, negative) else x


def _is_symbol(node: Expr, y: Expr) -> bool:
    return (node.args[0] if only_pads(node) else node).name == y.name
