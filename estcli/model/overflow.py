"""Products and quotients that hold where their factors are too large for a double."""

from __future__ import annotations

from estcli.distributions.factored import factored
from estcli.formula.arithmetic import cosh, divide, exp, multiply, power, sinh
from estcli.formula.expr import Expr, walk
from estcli.formula.sizes import either, is_vast
from estcli.formula.special import bessel_i, choose, factorial
from estcli.formula.structure import rewrite


def past_factorials(product: Expr) -> Expr:
    """Any product with a factorial in it, since those overflow at everyday sizes."""
    has_factorial = any(arg.op in (factorial, choose, either) or is_vast(arg) for arg in product.args)
    return _through_logarithms(product) if has_factorial else product


def past_overflow(quantity: Expr) -> Expr:
    """Also each one of two fast-growing parts. It doubles the work, so it is for quantities that are only reported."""

    def change(node: Expr) -> Expr:
        is_product = node.op in (multiply, divide)
        return _through_logarithms(node) if is_product and all(map(_grows_fast, node.args)) else node

    return rewrite([quantity], change)[0]


def _grows_fast(x: Expr) -> bool:
    return any(
        node.op in (exp, sinh, cosh, bessel_i) or (node.op is power and not _is_low_power(node)) for node in walk([x])
    )


def _is_low_power(x: Expr) -> bool:
    return x.args[1].is_constant and bool(abs(x.args[1].value).max() < 20)


def _through_logarithms(product: Expr) -> Expr:
    c, t = factored(product)
    return either(product, c * exp(t))
