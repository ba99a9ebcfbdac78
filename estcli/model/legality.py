"""Whether a prior puts real mass where some parameter is illegal, as a normal prior on an sd does."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from estcli.formula.expr import Array, Expr
from estcli.formula.program import Program
from estcli.inference.target import Variable, ancestors_first, support_box

if TYPE_CHECKING:
    from estcli.model.model import Model

DRAWN_NUMBERS = 400_000
ROUNDING = 1e-12  # a margin such as 1 - sum(p) is 0 only up to this


def illegal_variable(model: Model) -> Variable | None:
    """The first variable whose parameters the prior may make illegal."""
    variables = model.unknowns + model.observed
    for x in variables:
        margins = [margin for margin in x.distribution.margins() if margin.names]
        if margins:
            parents = ancestors_first(variables, of=x.distribution.names)
            if not _holds_on_supports(margins, parents) and not _holds_on_draws(margins, parents):
                return x
    return None


def _holds_on_supports(margins: list[Expr], parents: list[Variable]) -> bool:
    return all((least >= 0).all() for least, _ in Program(*margins).bounds(*support_box(parents)))


def _holds_on_draws(margins: list[Expr], parents: list[Variable]) -> bool:
    program, rng = Program(*margins), np.random.default_rng(0)
    count = max(200, DRAWN_NUMBERS // max(program.width, *(x.symbol.size for x in parents)))
    values: dict[str, Array] = {}
    for x in parents:
        values[x.name] = x.distribution.draw(rng, values, count, x.shape)
    return all((margin >= -ROUNDING).all() for margin in program(values))
