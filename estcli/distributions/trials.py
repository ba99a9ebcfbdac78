"""The densities of trials and proportions, which several families share.

Written directly, each loses about eps times its smaller count. Past MODEST it is written as a ratio of Poisson
or gamma densities near their modes, where nothing cancels.
"""

from __future__ import annotations

from estcli.graph.arithmetic import chain, exp, log, log1p, sigmoid
from estcli.graph.expr import Expr
from estcli.graph.rewrite.factored import log_complement, log_of
from estcli.graph.rewrite.identities import complement
from estcli.graph.special.deviance import log_gamma_density, log_poisson
from estcli.graph.special.gamma import log_beta, log_choose
from estcli.graph.special.normal import Phi

MODEST = 1000


def is_modest(*counts: Expr) -> bool:
    """Whether one of them is known to be small."""
    return any(count.is_constant and (count.value <= MODEST).all() for count in counts)


def _expected(n: Expr, p: Expr) -> Expr:
    return exp(log(n) + log_of(p)) if p.op in (sigmoid, Phi) else n * p


def log_sequence(successes: Expr, failures: Expr, p: Expr) -> Expr:
    """log(p^successes (1 - p)^failures)."""
    return chain(successes, log_of(p)) + chain(failures, log_complement(p))


def log_binomial(successes: Expr, failures: Expr, n: Expr, p: Expr) -> Expr:
    if is_modest(successes, failures, n):
        return log_sequence(successes, failures, p) + log_choose(n, successes)
    parts = log_poisson(successes, _expected(n, p)) + log_poisson(failures, _expected(n, complement(p)))
    return parts - log_poisson(n, n)


def log_multisets(kinds: Expr, k: Expr) -> Expr:
    """log choose(kinds + k - 1, k)."""
    return -log_beta(kinds, k + 1) - log(kinds + k)


def log_negative_binomial(failures: Expr, successes: Expr, p: Expr) -> Expr:
    if is_modest(successes, failures):
        return log_sequence(successes, failures, p) + log_multisets(successes, failures)
    return log_binomial(successes, failures, successes + failures, p) - log1p(failures / successes)


def log_beta_density(y: Expr, a: Expr, b: Expr) -> Expr:
    if is_modest(a, b):
        return log_sequence(a - 1, b - 1, y) - log_beta(a, b)
    n = a + b
    return log_gamma_density(a, n * y) + log_gamma_density(b, n * (1 - y)) + (log(n) - log_gamma_density(n, n))
