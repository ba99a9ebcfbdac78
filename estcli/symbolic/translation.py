"""The expression graph -> SymPy. A list is an array of formulas, and a number gets back its exact form."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction

import numpy as np
import sympy as sp

from estcli.distributions.support import ROUNDING
from estcli.graph.expr import Expr, Operation
from estcli.symbolic.functions import (
    NAMES,
    ZERO,
    Decimal,
    Formula,
    Gamma,
    Greatest,
    IfZero,
    Least,
    NoFormula,
    Phi,
    Where,
    absolute,
    chosen,
    inside_absolute,
    signum,
)

MOST_ENTRIES = 400  # of a list or a matrix whose entries are written out
TYPED_DIGITS = 11  # a decimal this short is taken as typed: it is one of 1e4 doubles or more that lie so near
# Fractions with denominators up to D lie 1/D^2 apart, so one matches a double to 4e-15 by chance about once in 1e6.
MOST_DENOMINATOR, MATCH = 10_000, 4e-15
MOST_BITS = 4000  # of a power of a number, which Python works out in one step that no budget can interrupt


def _fraction(x: float) -> Formula | None:
    if not 1e-6 < abs(x) < 1e6:
        return None
    ratio = Fraction(x).limit_denominator(int(MOST_DENOMINATOR / math.sqrt(max(1, abs(x)))))
    return sp.Rational(ratio) if abs(ratio - x) <= MATCH * abs(x) else None


def _algebraic_in_pi(x: float) -> Formula | None:
    """x as r pi^k, or as the square root of that, for a fraction r."""
    for root in (1, 2):
        for k in (0, 1, -1, 2, -2):
            ratio = _fraction(abs(x) ** root / math.pi**k)
            if ratio is not None:
                return (1 if x > 0 else -1) * (ratio * sp.pi**k) ** sp.Rational(1, root)
    return None


@functools.lru_cache(maxsize=4096)
def exact(x: float) -> Formula:
    """The number that a double stands for. The graph folds constants, so log(2) and sqrt(2 pi) arrive as doubles."""
    if not math.isfinite(x):
        return sp.sympify(x)
    if abs(x) == ROUNDING:  # the slack with which the graph compares discrete values
        return ZERO
    short = f"{x:.{TYPED_DIGITS}g}"
    if abs(float(short) - x) <= MATCH * abs(x):
        return sp.Rational(short)
    if 1e-100 < abs(x) < 1e100:
        forms: list[tuple[float, Callable[[Formula], Formula]]] = [
            (x, lambda number: number),
            (1 - x, lambda number: 1 - number),
        ]
        forms += [(2 - x, lambda number: 2 - number)]
        forms += [(math.exp(x), sp.log)] if abs(x) < 14 else []
        forms += [(math.log(x), sp.exp)] if x > 0 else []
        for inner, outer in forms:
            found = _algebraic_in_pi(inner)
            if found is not None:
                return outer(found)
    return Decimal(repr(x)) if x > 0 else -Decimal(repr(-x))


def power(base: Formula, exponent: Formula) -> Formula:
    coefficient = base.as_coeff_Mul()[0]
    is_number = exponent.is_Rational and coefficient.is_Rational
    if is_number and abs(exponent) * math.log2(max(abs(coefficient.p), coefficient.q)) > MOST_BITS:
        raise NoFormula("its numbers are too long to write")
    return base**exponent


def _log(z: Formula) -> Formula:
    return -sp.oo if z == 0 else z.args[0] if isinstance(z, sp.exp) else sp.log(z)


def _exp(z: Formula) -> Formula:
    return ZERO if z == -sp.oo else sp.exp(z)


def _lgamma(z: Formula) -> Formula:
    return sp.log(Gamma(z))


def _at_most(a: Formula, b: Formula) -> Formula:
    gap = inside_absolute(a) if b == 0 else None
    return Where(b - a, 1, 0) if gap is None else IfZero(gap, 1, 0)


def _chain(a: Formula, b: Formula) -> Formula:
    return ZERO if a == 0 or b == 0 else a * b


def _erf(z: Formula) -> Formula:
    return 2 * Phi(sp.sqrt(2) * z) - 1


def _log_bessel_reduced(order: Formula, z: Formula) -> Formula:
    return sp.log(sp.besseli(order, z)) - z + _lgamma(order + 1) + _chain(order, sp.log(2 / z))


# The mathematics of each elementwise operation, by its name.
ELEMENTWISE: dict[str, Callable[..., Formula]] = {
    **{name: function for function, name in NAMES.items()},
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "negative": lambda a: -a,
    "multiply": lambda a, b: a * b,
    "chain": _chain,
    "divide": lambda a, b: a / b,
    "square": lambda a: a**2,
    "power": power,
    "sqrt": sp.sqrt,
    "exp": _exp,
    "expm1": lambda z: _exp(z) - 1,
    "log": _log,
    "log1p": lambda z: _log(1 + z),
    "log2": lambda z: _log(z) / sp.log(2),
    "log10": lambda z: _log(z) / sp.log(10),
    "log1mexp": lambda z: _log(1 - _exp(z)),
    "log_size": lambda z: _log(absolute(z)),
    "logaddexp": lambda a, b: _log(_exp(a) + _exp(b)),
    "log_mix": lambda *pairs: _log(sum(w * _exp(z) for w, z in zip(pairs[::2], pairs[1::2], strict=True))),
    "sigmoid": lambda z: 1 / (1 + _exp(-z)),
    "softplus": lambda z: _log(1 + _exp(z)),
    "sinh": lambda z: (_exp(z) - _exp(-z)) / 2,
    "cosh": lambda z: (_exp(z) + _exp(-z)) / 2,
    "tanh": lambda z: (_exp(2 * z) - 1) / (_exp(2 * z) + 1),
    "sinc": lambda z: IfZero(z, 1, sp.sin(sp.pi * z) / (sp.pi * z)),
    "abs": absolute,
    "sign": signum,
    "sign_of": signum,
    "round": lambda z: sp.floor(z + sp.S.Half),
    "remainder": lambda a, b: a - b * sp.floor(a / b),
    "less": lambda a, b: Where(a - b, 0, 1),
    "less_equal": _at_most,
    "equal": lambda a, b: IfZero(a - b, 1, 0),
    "where": chosen,
    "either": lambda plain, _: plain,
    "finite": lambda z: z,
    "erf": _erf,
    "erfc": lambda z: 1 - _erf(z),
    "log_Phi": lambda z: _log(Phi(z)),
    "lgamma": _lgamma,
    "factorial": lambda z: Gamma(z + 1),
    "choose": lambda n, k: Gamma(n + 1) / (Gamma(k + 1) * Gamma(n - k + 1)),
    "log_beta": lambda a, b: _lgamma(a) + _lgamma(b) - _lgamma(a + b),
    "log_gamma_density": lambda shape, z: _chain(shape - 1, _log(z)) - z - _lgamma(shape),
    "deviance": lambda k, m: _chain(k, _log(k) - _log(m)) + m - k,
    "deviance_of_log": lambda k, log_m: _chain(k, _log(k) - log_m) + _exp(log_m) - k,
    "log_bessel_reduced": _log_bessel_reduced,
    "guard": lambda log_value, margin: Where(margin, log_value, -sp.oo),
}


def _matrix(method: Callable[[sp.Matrix], sp.Matrix]) -> Callable[[Expr, np.ndarray], np.ndarray]:
    return lambda _, m: np.array(method(sp.Matrix(m)).applyfunc(sp.factor).tolist(), dtype=object)


def _order_statistic(node: Expr, entries: np.ndarray) -> Formula:
    assert node.op is not None
    rank = node.op.value(np.arange(float(entries.size)))
    if rank not in (0, entries.size - 1):
        raise NoFormula("the model uses a median or another order statistic")
    return (Least if rank == 0 else Greatest)(*entries)


# The other operations that are not linear.
WHOLE: dict[str, Callable[..., np.ndarray]] = {
    "matmul": lambda _, a, b: a @ b,
    "det": lambda _, m: sp.Matrix(m).det(),
    "logsumexp": lambda _, rows: np.frompyfunc(_log, 1, 1)(np.frompyfunc(_exp, 1, 1)(rows).sum(-1)),
    "convolve": lambda _, long, short: np.convolve(long, short, "valid"),
    "prod": lambda _, entries: sp.Mul(*entries),
    "order_statistic": _order_statistic,
    "inv": _matrix(lambda m: m.inv()),
    "log_det": lambda _, m, __: _log(sp.Matrix(m).det()),
    "precision": lambda _, m, __: np.array(sp.Matrix(m).inv()),
    "solved": lambda _, rows, m, __: rows @ np.array(sp.Matrix(m).inv()),
    "cholesky": _matrix(lambda m: (m.lower_triangular() + m.lower_triangular(-1).T).cholesky(hermitian=False)),
}


def _linear(op: Operation, args: list[np.ndarray]) -> np.ndarray:
    """Any linear operation, such as a sum or an index: its values at the unit vectors are its matrix."""
    entries = np.concatenate([arg.ravel() for arg in args])
    units = np.split(np.eye(entries.size), np.cumsum([arg.size for arg in args])[:-1], axis=1)
    images = op.value(*(unit.reshape(-1, *arg.shape) for unit, arg in zip(units, args, strict=True)))
    rows = images.reshape(entries.size, -1).T
    sums = [sp.Add(*(exact(float(row[i])) * entries[i] for i in np.flatnonzero(row))) for row in rows]
    return np.array(sums, dtype=object)


def elementwise(op: Operation) -> Callable[..., Formula]:
    if op.name not in ELEMENTWISE:
        raise NoFormula(f"the model uses `{op.name}`, which has no formula")
    return ELEMENTWISE[op.name]


class Translator:
    """`symbols` gives each of the graph's variables as a formula, or as an array of them."""

    def __init__(self, symbols: Mapping[str, Formula | np.ndarray]) -> None:
        self.symbols = symbols
        self._found: dict[Expr, np.ndarray] = {}

    def number(self, node: Expr) -> Formula:
        return self.array(node).item()

    def array(self, node: Expr) -> np.ndarray:
        if node not in self._found:
            if node.size > MOST_ENTRIES:
                raise NoFormula(f"it has a list of {node.size:,} entries, which are too many to write out")
            self._found[node] = np.asarray(self._translated(node), dtype=object).reshape(node.shape)
        return self._found[node]

    def _translated(self, node: Expr) -> Formula | np.ndarray:
        if node.is_constant:
            return [exact(x) for x in np.ravel(node.value).tolist()]
        if node.op is None:
            if node.name not in self.symbols:
                raise NoFormula(f"the model uses the list `{node.name}` as a whole")
            return self.symbols[node.name]
        args = [self.array(arg) for arg in node.args]
        if node.op.name in WHOLE:
            return WHOLE[node.op.name](node, *args)
        if node.op.is_linear and node.op.name not in ELEMENTWISE:
            return _linear(node.op, args)
        return np.frompyfunc(elementwise(node.op), len(args), 1)(*args)
