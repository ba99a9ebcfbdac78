"""Checking a formula that claims to be a density."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estcli.distributions.entries import one_each
from estcli.distributions.support import ROUNDING
from estcli.distributions.tables import TOLERANCE, at_values
from estcli.errors import Invalid, NotConverged
from estcli.graph.analysis.signs import is_nonnegative
from estcli.graph.arithmetic import absolute, log, strict_guard
from estcli.graph.derivatives import rounding
from estcli.graph.expr import Array, Expr, Shape
from estcli.graph.program import Program
from estcli.univariate.span import Span

if TYPE_CHECKING:
    from estcli.univariate.integrals import Integrals

NEGLIGIBLE = 1e-12  # a share of the mass that rounding may make negative
MOST_TRIED = 64  # of the entries of a list, over all the rows


class Written(NamedTuple):
    """The density factor * exp(exponent) of `symbol`, from `low` to `high`, with its other variables' `names`."""

    symbol: Expr
    factor: Expr
    exponent: Expr
    log_formula: Expr
    low: Expr
    high: Expr
    is_discrete: bool
    shape: Shape
    names: frozenset[str]
    word: str  # "pdf" or "pmf"


class Problems:
    """Some formulas of a law, as a batch of problems on its support."""

    def __init__(self, law: Written, values: Mapping[str, Array], *formulas: Expr) -> None:
        roots, given, rows = one_each([law.low, law.high, *formulas], law.symbol, values, law.shape)
        low, high, *self.formulas = roots
        self.span = Span(law.symbol, low, high, step=1 if law.is_discrete else None)
        count = rows * int(np.prod(law.shape))
        chosen = np.linspace(0, count - 1, min(count, MOST_TRIED)).round().astype(int)
        self.given = {name: x[chosen] if np.ndim(x) and len(x) == count else x for name, x in given.items()}
        self.ends = Program(low, high)(self.given)
        self._symbol, self._names, self._values, self._rows = law.symbol, law.names, values, chosen * rows // count

    def totals(self, log_f: Expr) -> Integrals:
        from estcli.univariate.integrals import integrate

        return integrate(log_f, self.span, self.given, tolerance=TOLERANCE / 100)

    def are_resolved(self, log_f: Expr) -> np.ndarray:
        """Whether rounding leaves the formula its digits, as it doesn't in exp(b*y) - exp(b*y0) for a large b."""
        low, high = self.ends
        inside = np.where(np.isfinite(low), low + np.minimum(1, (high - low) / 2), np.minimum(high - 1, 0))
        points = np.stack(np.broadcast_arrays(*np.atleast_1d(inside, low, high)))
        value, error = Program(log_f, rounding(log_f), over=[self._symbol])({**self.given, self._symbol.name: points})
        is_swamped = np.isfinite(value) & (error > TOLERANCE + ROUNDING * np.abs(value)) & np.isfinite(points)
        return np.asarray(~is_swamped.any(0) & ~np.isnan(value[0]))

    def place(self, problem: int) -> str:
        return at_values(self._values, self._names, self._rows[problem])


def check_sign(law: Written, values: Mapping[str, Array]) -> None:
    if is_nonnegative(law.factor):
        return
    problems, name = Problems(law, values, law.factor, law.exponent), law.symbol.name
    (factor, exponent), (low, high) = problems.formulas, problems.ends
    ((least, _),) = Program(factor).bounds({**problems.given, name: low}, {name: high})
    if (least >= 0).all():
        return
    from estcli.univariate.signs import find_signs

    signs = find_signs(factor, problems.span, problems.given)
    if not (signs.sign < 0).any():
        return
    # Rounding makes a formula negative beside its roots, so only a negative part with some mass counts.
    log_size = exponent + log(absolute(factor))
    log_whole, log_negative = (problems.totals(x).log_total for x in (log_size, strict_guard(log_size, -factor)))
    is_real = log_negative > np.minimum(log_whole, 0) + np.log(NEGLIGIBLE)
    if not is_real.all():  # where it is nowhere positive, as with a negative rate, the parameters are just illegal
        is_real &= np.isin(np.arange(len(is_real)), signs.owner[signs.sign > 0])
    if (faults := (signs.sign < 0) & is_real[signs.owner]).any():
        i = np.where(faults, signs.high - signs.low, -1).argmax()
        stretch = f"from {signs.low[i]:.6g} to {signs.high[i]:.6g}{problems.place(signs.owner[i])}"
        advice = "Correct the formula or its `support`" + (", or narrow the prior" if law.names else "")
        raise Invalid(f"The {law.word} is negative {stretch}. {advice}.")


def check_unit_total(law: Written, values: Mapping[str, Array]) -> None:
    """Where the support is empty or the density nowhere positive, the parameters are illegal, with no total."""
    problems = Problems(law, values, law.log_formula)
    found, (low, high) = problems.totals(*problems.formulas), problems.ends
    totals, errors = np.exp(found.log_total), np.where(np.isfinite(found.log_total), found.error, 0)
    is_right = found.is_converged & (np.abs(totals - 1) <= TOLERANCE + errors)
    is_tried = (low <= high) if law.is_discrete else (low < high)
    faults = is_tried & found.is_converged & ~is_right & ~((totals == 0) & is_right.any())
    if faults.any() and law.names:
        faults &= problems.are_resolved(*problems.formulas)
    if faults.any():
        i = int(faults.argmax())
        total = "has an infinite total" if totals[i] == np.inf else f"totals {totals[i]:.7g}"
        raise Invalid(
            f"The {law.word} {total}{problems.place(i)}, not 1. Correct it or its `support`, or add `normalize: true`."
        )
    if is_tried.any() and not is_right.any():
        raise NotConverged(f"The total of the {law.word} couldn't be found, so it can't be checked.")
