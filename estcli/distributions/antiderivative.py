"""The tail of a written density in closed form, where the density holds the derivative of one of its own parts.

Lifetimes are written so: a hazard times exp(-H), or u' / (1 + u)^k. This is the derivative-divides step of symbolic
integration (Moses, 1967). A candidate is accepted only if its derivative is the density at many random values of the
variable and the parameters, which for analytic formulas makes the two identical.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estcli.distributions.support import ZERO, is_infinite
from estcli.graph.analysis.affine import affine_top
from estcli.graph.analysis.entrywise import rebuilt
from estcli.graph.arithmetic import chain, log, multiply
from estcli.graph.arrays import broadcast
from estcli.graph.derivatives import derivative, rounding
from estcli.graph.expr import Array, Expr, common_shape, fresh_variable
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import entry, rewrite, substitute, variables

TRIALS, LEAST_AGREEING = 512, 32
RESOLVED, AGREEMENT = 1e-12, 1e-10  # of a log density: the rounding at which a trial counts, and the gap allowed there
MOST_TERMS = 16


class Tail(NamedTuple):
    """log P(Y > y), or else log P(Y <= y), as a formula of the density's own variable."""

    log_value: Expr
    is_upper: bool


@lru_cache(maxsize=64)
def closed_tail(log_density: Expr, exponent: Expr, y: Expr, low: Expr, high: Expr) -> Tail | None:
    """For an analytic, elementwise density. `exponent` is the part of its log that is a sum of terms.

    It is 1 at the end where it starts, and falls by the density. So it is a tail if the density totals 1.
    """
    for candidate in _candidates(exponent, y):
        for end, is_upper in ((low, True), (high, False)):
            at_end = ZERO if is_infinite(end) else rebuilt(candidate, y, end, {})
            tail = Tail(candidate - at_end, is_upper)
            if _is_tail_of(log_density, tail, y, low, high):
                return tail
    return None


def log_left_over(tail: Tail, y: Expr, low: Expr, high: Expr) -> Expr | None:
    """The tail's log at its far end, which is that of 1 less the density's total. None if no limit shows there."""
    # A term whose coefficient is 0 stays 0 at an infinite end.
    (log_tail,) = rewrite([tail.log_value], lambda node: chain(*node.args) if node.op is multiply else node)
    left = rebuilt(log_tail, y, high if tail.is_upper else low, {})
    values = evaluate(left, _trial_values([left], y))  # some overflow, as the density does
    return None if (values > -np.inf).any() or (values == -np.inf).mean() < 0.5 else left


def _candidates(exponent: Expr, y: Expr) -> Iterator[Expr]:
    """Each partial sum of the exponent, for exp(-H), and each term w log u as (w + 1) log u, for the power u^w."""
    steps, parts = affine_top(exponent, y.names)
    if len(parts) > MOST_TERMS:
        return
    for node in (*steps[::-1], *parts):
        stand_in = fresh_variable()
        weight = substitute(derivative(rebuilt(exponent, y, y, {node: stand_in}), stand_in), {stand_in.name: 0})
        if y.name not in weight.names:
            yield weight * node
            if node in parts:
                yield (weight + 1) * node


def _is_tail_of(log_density: Expr, tail: Tail, y: Expr, low: Expr, high: Expr) -> bool:
    """Whether the tail's slope is the density, and the tail is 1 at its end, in the first and the last entry."""
    formulas = (log_density, tail.log_value, low, high)
    shape = common_shape(*(x.shape for x in formulas))
    for index in {0, int(np.prod(shape)) - 1}:
        log_f, log_tail, first, last = (entry(broadcast(x, shape), index) for x in formulas)
        slope = derivative(log_tail, y)
        gap = log_tail + log(-slope if tail.is_upper else slope) - log_f
        values = _trial_values([log_f, first, last], y)
        ends = Program(first, last)(values)
        values[y.name] = _between(*ends)
        density, gaps = Program(log_f, gap, over=[y])(values)
        is_resolved = np.isfinite(density)
        if LEAST_AGREEING <= (is_resolved & (np.abs(gaps) < AGREEMENT)).sum() < is_resolved.sum():
            is_resolved &= Program(rounding(gap) + rounding(log_f), over=[y])(values)[0] < RESOLVED
        if is_resolved.sum() < LEAST_AGREEING or not (np.abs(gaps[is_resolved]) < AGREEMENT).all():
            return False
        (whole,) = Program(log_tail, over=[y])(values | {y.name: np.broadcast_to(ends[not tail.is_upper], TRIALS)})
        if not (np.abs(whole[is_resolved]) < AGREEMENT).all():
            return False
    return True


def _trial_values(formulas: list[Expr], y: Expr) -> dict[str, Array]:
    """Positive, and spread over the scales at which rates per day, per year or per unit leave exponentials finite."""
    rng = np.random.default_rng(0)
    symbols = [x for name, x in variables(*formulas).items() if name != y.name]
    return {x.name: 10 ** (1 - 7 * rng.random((TRIALS, *x.shape)) ** 2) for x in symbols}


def _between(low: Array, high: Array) -> Array:
    share = np.random.default_rng(1).random(TRIALS)
    odds = share / (1 - share)
    one_sided = np.where(np.isfinite(low), low + odds, np.where(np.isfinite(high), high - odds, np.log(odds)))
    return np.where(np.isfinite(high - low), low + share * (high - low), one_sided)
