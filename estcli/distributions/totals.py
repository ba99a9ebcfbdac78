"""Checking a formula that claims to be a density."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from estcli.distributions.entries import one_each
from estcli.distributions.tables import TOLERANCE, at_values
from estcli.errors import Invalid, NotConverged
from estcli.formula.arithmetic import absolute, log, strict_guard
from estcli.formula.expr import Array, Expr
from estcli.formula.program import Program
from estcli.formula.special.logs import is_nonnegative
from estcli.line.span import Span

if TYPE_CHECKING:
    from estcli.distributions.custom import Custom

MOST_TRIED = 64  # of the entries of a list, over all the rows


class Trials:
    """One formula of a law, as a batch of problems on its support."""

    def __init__(self, law: Custom, formula: Expr, values: Mapping[str, Array]) -> None:
        roots, given, rows = one_each([formula, law.low, law.high], law.symbol, values, law.shape)
        self.formula, self.low, self.high = roots
        self.span = Span(law.symbol, self.low, self.high, step=1 if law.is_discrete else None)
        count = rows * int(np.prod(law.shape))
        chosen = (
            np.unique(np.linspace(0, count - 1, MOST_TRIED).astype(int)) if count > MOST_TRIED else np.arange(count)
        )
        self.given = {name: x[chosen] if np.ndim(x) and len(x) == count else x for name, x in given.items()}
        self._law, self._values, self._rows = law, values, chosen * rows // count

    def place(self, problem: int) -> str:
        return at_values(self._values, self._law.names, self._rows[problem])


def check_sign(law: Custom, values: Mapping[str, Array]) -> None:
    if is_nonnegative(law.factor):
        return
    trials, name = Trials(law, law.factor, values), law.symbol.name
    low, high = Program(trials.low, trials.high)(trials.given)
    ((least, _),) = Program(trials.formula).bounds({**trials.given, name: low}, {name: high})
    if (least >= 0).all():
        return
    from estcli.line.integrals import integrate
    from estcli.line.signs import find_signs

    signs = find_signs(trials.formula, trials.span, trials.given)
    if not (signs.sign < 0).any():
        return
    # Rounding makes a formula negative beside its roots, so only a negative part with some mass counts.
    log_size = law.exponent + log(absolute(law.factor))
    both = Trials(law, log_size, values), Trials(law, strict_guard(log_size, -law.factor), values)
    log_whole, log_negative = (integrate(x.formula, x.span, x.given, tolerance=1e-4).log_total for x in both)
    is_real = log_negative > np.minimum(log_whole, 0) + np.log(1e-12)
    places = np.flatnonzero(
        (signs.sign < 0) & (is_real[signs.owner] if len(is_real) == len(signs.is_complete) else is_real.any())
    )
    for i in places[np.argsort(signs.low[places] - signs.high[places], kind="stable")[:1]]:
        raise Invalid(
            f"The {law.word} is negative from {signs.low[i]:.6g} to {signs.high[i]:.6g}{trials.place(signs.owner[i])}."
            " Correct the formula, or its `support`."
        )


def check_unit_total(law: Custom, values: Mapping[str, Array]) -> None:
    """Where the support is empty the parameters are illegal, and there is no total to check."""
    from estcli.line.integrals import integrate

    trials = Trials(law, law.log_formula, values)
    found = integrate(trials.formula, trials.span, trials.given, tolerance=TOLERANCE / 100)
    low, high = Program(trials.low, trials.high)(trials.given)
    totals, errors = np.exp(found.log_total), np.where(np.isfinite(found.log_total), found.error, 0)
    is_off = (low <= high if law.is_discrete else low < high) & ~(np.abs(totals - 1) <= TOLERANCE + errors)
    for i in np.flatnonzero(is_off)[:1]:
        if not found.is_converged[i]:
            raise NotConverged(f"The total of the {law.word} couldn't be found{trials.place(i)}.")
        total = "has an infinite total" if totals[i] == np.inf else f"totals {totals[i]:.7g}"
        raise Invalid(
            f"The {law.word} {total}{trials.place(i)}, not 1. Correct it or its `support`, or add `normalize: true`."
        )
