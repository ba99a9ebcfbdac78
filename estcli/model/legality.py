"""Whether a prior puts real mass where some parameter is illegal, as a normal prior on an sd does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from estcli.graph.arithmetic import strict_guard
from estcli.graph.arrays import concatenate, order_statistic
from estcli.graph.budget import Exhausted, budget
from estcli.graph.expr import Array, Expr, walk
from estcli.graph.program import Program
from estcli.inference.target import Variable, ancestors_first, is_single, support_box

if TYPE_CHECKING:
    from estcli.distributions.stepwise import Stepwise

FEW_STATES = 64
REAL_MASS = 1e-9
INTEGRAL_WORK = 5e7
DRAWN_NUMBERS = 400_000
ROUNDING = 1e-12  # a margin such as 1 - sum(p) is 0 only up to this


def illegal_variable(variables: Sequence[Variable]) -> Variable | None:
    """The first variable whose parameters the prior may make illegal."""
    for x in variables:
        margins = [margin for margin in x.distribution.margins() if margin.names]
        if margins:
            parents = ancestors_first(variables, of=x.distribution.names)
            holds_in_probability = _holds_by_integral if is_single(parents) else _holds_on_draws
            if not _holds_on_supports(margins, parents) and not holds_in_probability(margins, parents):
                return x
    return None


def is_always_legal(x: Variable, variables: Sequence[Variable]) -> bool:
    """Whether the supports of its ancestors, which are among these variables, prove it."""
    margins = [margin for margin in x.distribution.margins() if margin.names]
    return not margins or _holds_on_supports(margins, ancestors_first(variables, of=x.distribution.names))


def _holds_on_supports(margins: list[Expr], parents: list[Variable]) -> bool:
    return all((least >= 0).all() for least, _ in Program(*margins).bounds(*support_box(parents)))


def _holds_by_integral(margins: list[Expr], parents: list[Variable]) -> bool:
    from estcli.univariate.integrals import integrate
    from estcli.univariate.span import Span

    (x,) = parents
    shortfall = -order_statistic(concatenate(margins), 0) - ROUNDING
    illegal = strict_guard(x.distribution.log_density(x.symbol), shortfall)
    try:
        with budget(INTEGRAL_WORK):
            found = integrate(illegal, Span.of(x.symbol, x.distribution.support), {})
    except Exhausted:  # a margin that rounding makes flicker about 0
        return _holds_on_draws(margins, parents)
    return not found.log_total[0] > np.log(REAL_MASS)


def _holds_on_draws(margins: list[Expr], parents: list[Variable]) -> bool:
    program, rng = Program(*margins), np.random.default_rng(0)
    cost = max((node.op.cost for node in walk(margins) if node.op), default=1)
    count = max(200, int(DRAWN_NUMBERS / cost / max(program.width, *(x.symbol.size for x in parents))))
    steps = max(x.shape[0] if x.distribution.is_sequence else 1 for x in parents)
    count = min(count, max(2, DRAWN_NUMBERS // steps))  # each step of a long path is a draw
    values: dict[str, Array] = {}
    for x in parents:
        law = x.distribution
        if law.is_sequence and law.support.listed(FEW_STATES) is not None:
            values[x.name] = cast("Stepwise", law).scattered_paths(rng, count)
        else:
            values[x.name] = law.draw(rng, values, count, x.shape)
    return all((margin >= -ROUNDING).all() for margin in program(values))
